//! The extension's interface, which is that of `include/fi_ext_huygens.h`. It must never change,
//! except at the end of a structure.

use super::Fid;

/// `FI_HUYGENS_TO_THE_END`.
pub(crate) const TO_THE_END: u64 = u64::MAX;

enumerations! {
    FileFlags(u64) = "FI_HUYGENS_" { CREATE = 1 }
    DigestKind(u32) = "FI_HUYGENS_" { CRC32C = 1, SHA256 = 2 }
    Offload(u64) = "FI_HUYGENS_OFFLOAD_" { PREFERRED = 0, REQUIRED = 1, NEVER = 2 }
}

structures! {
    FidFile = "fid_huygens_file" { fid: Fid, size: usize, base: *mut u8, length: usize }
    Reservation = "fi_huygens_reservation" {
        size: usize, in_flight: usize, switch_bytes: usize, offload: Offload, timeout_ms: u64,
    }
}
