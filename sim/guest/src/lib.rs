//! What the harness on the host and the tests in the guest agree on.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use huygens::Region;

/// In the guest's environment: the PCI address of the Cassini.
pub const CARD_VARIABLE: &str = "GUEST_CARD";
/// In the guest's environment: the PCI address of another device that is bound to `vfio-pci`.
pub const OTHER_DEVICE_VARIABLE: &str = "GUEST_OTHER_DEVICE";
/// In the guest's environment: the descriptor of the host's region for the file.
pub const HOST_INBOX_VARIABLE: &str = "GUEST_HOST_INBOX";
/// In the guest's environment: the address of the host's `huygens selftest --listen`.
pub const SELFTEST_PEER_VARIABLE: &str = "GUEST_SELFTEST_PEER";
/// In the guest's environment: the file by which another device's BAR can be mapped.
pub const PEER_BAR_VARIABLE: &str = "GUEST_PEER_BAR";
/// The file that goes to the host and back.
pub const TRAVELLING_FILE: &str = "/busybox";

/// The layout of either side's region for the file.
pub mod inbox {
    /// A word that the sender writes last: the length of the return descriptor, or 1 for none.
    pub const ARRIVED: usize = 0;
    /// The descriptor of the region to which the file should come back.
    pub const RETURN_DESCRIPTOR: usize = 8;
    /// The file's bytes, up to the region's end.
    pub const FILE: usize = 4096;
}

/// The layout of the other device's BAR.
pub mod peer {
    /// Its size.
    pub const BAR_BYTES: usize = 1 << 20;
    /// Where the host puts some bytes before the guest starts.
    pub const ORIGINAL: usize = 5000;
    /// Where the guest has the NIC copy them.
    pub const COPY: usize = 600_001;
    /// How many there are.
    pub const BYTES: usize = 300_000;

    /// All of the BAR, with those bytes at each of `offsets`.
    pub fn contents(offsets: &[usize]) -> Vec<u8> {
        let mut bar = vec![0; BAR_BYTES];
        for &offset in offsets {
            let pattern = (1..=251).cycle();
            bar[offset..][..BYTES].iter_mut().zip(pattern).for_each(|(byte, value)| *byte = value);
        }
        bar
    }
}

/// Waits for a file to arrive in `region`, and gives it with the value of [`inbox::ARRIVED`].
///
/// # Errors
/// If none arrives in time.
pub fn receive_file(region: &Region, timeout: Duration) -> Result<(Vec<u8>, u64)> {
    let start = Instant::now();
    while region.load_u64(inbox::ARRIVED)? == 0 {
        ensure!(start.elapsed() < timeout, "no file arrived in {timeout:?}");
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut file = vec![0; region.len() - inbox::FILE];
    region.read(inbox::FILE, &mut file)?;
    Ok((file, region.load_u64(inbox::ARRIVED)?))
}
