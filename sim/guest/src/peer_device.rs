//! The memory of a second PCI device, QEMU's ivshmem, as the host sees it: a file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use huygens_sim_guest::peer;

/// Where the guest finds its BAR 2, which is the file.
pub(crate) const GUEST_PATH: &str = "/sys/bus/pci/devices/0000:00:06.0/resource2";

pub(crate) struct PeerDevice(PathBuf);

impl PeerDevice {
    pub(crate) fn create(file: &Path) -> Result<Self> {
        fs::write(file, peer::contents(&[peer::ORIGINAL]))?;
        Ok(Self(file.into()))
    }

    pub(crate) fn qemu_arguments(&self) -> [String; 4] {
        let (path, size) = (self.0.display().to_string().replace(',', ",,"), peer::BAR_BYTES);
        let memory = format!("memory-backend-file,id=peer,mem-path={path},size={size},share=on");
        ["-object".into(), memory, "-device".into(), "ivshmem-plain,memdev=peer,addr=6".into()]
    }

    /// The NIC must have copied the original, and touched nothing else.
    pub(crate) fn check(&self) -> Result<()> {
        let is_right = fs::read(&self.0)? == peer::contents(&[peer::ORIGINAL, peer::COPY]);
        ensure!(is_right, "the peer device's memory does not hold what the NIC was to write");
        Ok(())
    }
}

impl Drop for PeerDevice {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}
