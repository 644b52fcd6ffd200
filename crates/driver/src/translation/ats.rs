//! Contexts that the IOMMU translates, by PCIe address translation services.

use huygens_bus::{AddressSpace, BusError};
use huygens_cassini::csr::translation_unit::AddressContext as ContextEntry;
use huygens_cassini::translation::PAGE_SHIFT;
use huygens_cassini::{Chip, TranslationMode};

use crate::Error;
use crate::hardware::Hardware;

/// The size of a process's address space under five-level paging.
const USER_ADDRESS_BYTES: u64 = 1 << 56;

/// Takes a PASID, if both the platform and the chip can be trusted with one.
pub(super) fn bind(hardware: &Hardware) -> Result<AddressSpace, Error> {
    if hardware.bus.iommu.translation_services().is_none() {
        return Err(BusError::NoTranslationServices.into());
    }
    if hardware.chip() == Chip::Cassini1 {
        return Err(Error::TranslationUnavailable(
            "the vendor does not support ATS on Cassini 1; use page tables or pass-through",
        ));
    }
    Ok(AddressSpace::bind(&hardware.bus)?)
}

/// Absent pages are asked for by PCIe page requests, which the kernel answers.
pub(super) fn context_entry(space: &AddressSpace) -> ContextEntry {
    ContextEntry::new()
        .with_ta_mode(TranslationMode::ATS)
        .with_mem_size(USER_ADDRESS_BYTES >> PAGE_SHIFT)
        .with_ats_pasid(space.id().get())
        .with_ats_pasid_en(true)
        .with_odp_en(true)
}

/// Here the process picks the addresses, so the driver cannot keep one from being used again.
pub(super) fn check_addresses_are_reusable(hardware: &Hardware) -> Result<(), Error> {
    if hardware.is_tainted() {
        return Err(Error::TranslationUnavailable(
            "the NIC may still name freed addresses, which ATS would reuse; close the device and open it again",
        ));
    }
    Ok(())
}
