//! The registers of a card that another driver keeps, read through sysfs.

use std::fs::File;
use std::path::Path;

use huygens_bus::Bar;
use huygens_cassini::bar::{self, BarOffset};
use nix::sys::mman::ProtFlags;

use super::bar::MappedBar;
use super::info::Region;
use super::{KernelError, PciAddress};

/// BAR 0, mapped for reading only. The card is not reset, and its driver is not told.
#[derive(Debug)]
pub struct ObservedBar(MappedBar);

impl ObservedBar {
    /// Maps the function at `address` of the sysfs under `root`, which is `/` for this host.
    ///
    /// # Errors
    /// If it is not a physical function, or the kernel does not allow it.
    pub fn open(root: &Path, address: PciAddress) -> Result<Self, KernelError> {
        let path = root.join(format!("sys/bus/pci/devices/{address}/resource0"));
        let refused = |cause: &dyn ToString| KernelError::CannotObserve {
            path: path.clone(),
            cause: cause.to_string(),
        };
        let file = File::open(&path).map_err(|cause| refused(&cause))?;
        let bytes = file.metadata().map_err(|cause| refused(&cause))?.len();
        if bytes != bar::SIZE {
            return Err(KernelError::NotPhysicalFunction { address, bytes });
        }
        let registers = u64::from(bar::REGISTER_BASE)..bytes;
        let region = Region { file_offset: 0, bytes, mappable: vec![registers] };
        MappedBar::new(&file, region, ProtFlags::PROT_READ)
            .map(Self)
            .map_err(|cause| refused(&cause))
    }
}

impl Bar for ObservedBar {
    fn read(&self, offset: BarOffset) -> u64 {
        self.0.read(offset)
    }

    fn write(&self, offset: BarOffset, _: u64) {
        tracing::warn!("dropped a store to {offset:?} of a card that is only observed");
    }
}
