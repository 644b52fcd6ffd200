//! A card that is bound to `vfio-pci`.

mod address;
mod bar;
mod container;
mod error;
mod group;
mod info;
mod ioctl;
mod observed;

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::FileExt;

pub use address::PciAddress;
use bar::MappedBar;
use container::Container;
pub use error::KernelError;
use huygens_bus::{
    Bar, Bus, BusAddress, BusError, ConfigSpace, DmaAccess, ForkGuard, Iommu, IommuLimits, Memory,
};
use huygens_cassini::InterruptVector;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::pci::{self, ConfigOffset};
use nix::errno::Errno;
use nix::sys::mman::ProtFlags;
pub use observed::ObservedBar;
use vfio_bindings::bindings::vfio::{
    VFIO_DEVICE_FLAGS_RESET, VFIO_PCI_BAR0_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX,
};

use crate::Triggers;

const NO_EVENTFD: RawFd = -1;

/// Takes the card at `address` from the kernel, which resets it. It is reset again and given back
/// when the last part of its bus is dropped.
///
/// # Errors
/// If it is not a Cassini, is not bound to `vfio-pci`, or is in use.
pub fn open(address: PciAddress) -> Result<Bus, KernelError> {
    let fork_guard = ForkGuard::new()?;
    let (group, container) = group::claim(address)?;
    let container = Container::new(container)?;
    let name = CString::new(address.to_string()).unwrap_or_default();
    let device = ioctl::open_device(&group, &name).map_err(BusError::during("open the device"))?;
    let flags = ioctl::device_flags(&device).map_err(BusError::during("describe the device"))?;
    let bar = region(&device, VFIO_PCI_BAR0_REGION_INDEX)?;
    if bar.bytes != huygens_cassini::bar::SIZE {
        return Err(KernelError::NotPhysicalFunction { address, bytes: bar.bytes });
    }
    let function = Function {
        bar: MappedBar::new(&device, bar, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE)?,
        config: region(&device, VFIO_PCI_CONFIG_REGION_INDEX)?,
        vector_count: enable_msix(&device).map_err(BusError::during("enable MSI-X"))?,
        can_reset: flags & VFIO_DEVICE_FLAGS_RESET != 0,
        device,
        _group: group,
        container,
        fork_guard: fork_guard.clone(),
    };
    function.write_config(pci::COMMAND, function.read_config(pci::COMMAND)?)?;
    Ok(crate::assemble(function, fork_guard)?)
}

fn region(device: &File, index: u32) -> Result<info::Region, BusError> {
    ioctl::region_info(device, index)
        .and_then(|info| info::region(&info).ok_or(Errno::EPROTO))
        .map_err(BusError::during("describe a region of the device"))
}

/// Takes all the vectors that the host will give, since before Linux 6.5 none can be added later.
fn enable_msix(device: &File) -> nix::Result<usize> {
    let mut count = ioctl::msix_count(device)?.min(InterruptVector::COUNT);
    while let Some(available) = ioctl::set_msix_triggers(device, 0, &vec![NO_EVENTFD; count])? {
        if available >= count {
            return Err(Errno::ENOSPC);
        }
        count = available;
    }
    Ok(count)
}

/// A forked child shares the descriptors, so every method first checks who is calling.
#[derive(Debug)]
struct Function {
    bar: MappedBar,
    config: info::Region,
    vector_count: usize,
    can_reset: bool,
    device: File,
    _group: File,
    container: Container,
    fork_guard: ForkGuard,
}

impl Bar for Function {
    #[inline]
    fn read(&self, offset: BarOffset) -> u64 {
        if self.fork_guard.is_inherited() { u64::MAX } else { self.bar.read(offset) }
    }

    #[inline]
    fn write(&self, offset: BarOffset, value: u64) {
        if !self.fork_guard.is_inherited() {
            self.bar.write(offset, value);
        }
    }
}

impl ConfigSpace for Function {
    fn read_config(&self, offset: ConfigOffset) -> Result<u16, BusError> {
        self.fork_guard.check()?;
        let mut word = [0; 2];
        self.device
            .read_exact_at(&mut word, self.config.file_offset + u64::from(offset.0))
            .map_err(BusError::during("read configuration space"))?;
        Ok(u16::from_le_bytes(word))
    }

    /// The BAR stays on, because the kernel answers an access to one that is off with `SIGBUS`.
    fn write_config(&self, offset: ConfigOffset, value: u16) -> Result<(), BusError> {
        self.fork_guard.check()?;
        let value = if offset == pci::COMMAND { value | pci::COMMAND_MEMORY_SPACE } else { value };
        self.device
            .write_all_at(&value.to_le_bytes(), self.config.file_offset + u64::from(offset.0))
            .map_err(BusError::during("write configuration space"))
    }
}

impl Iommu for Function {
    fn limits(&self) -> Result<IommuLimits, BusError> {
        Ok(self.container.limits.clone())
    }

    fn map(&self, address: BusAddress, memory: &Memory, access: DmaAccess) -> Result<(), BusError> {
        self.fork_guard.check()?;
        self.container.map(address, memory, access)
    }

    fn unmap(&self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        self.fork_guard.check()?;
        self.container.unmap(address, bytes)
    }
}

impl Triggers for Function {
    fn trigger_count(&self) -> usize {
        self.vector_count
    }

    fn set_trigger(
        &self,
        vector: InterruptVector,
        eventfd: Option<BorrowedFd<'_>>,
    ) -> Result<(), BusError> {
        self.fork_guard.check()?;
        let eventfd = eventfd.map_or(NO_EVENTFD, |eventfd| eventfd.as_raw_fd());
        ioctl::set_msix_triggers(&self.device, vector.index() as u32, &[eventfd])
            .map(drop)
            .map_err(BusError::during("connect an interrupt to an eventfd"))
    }
}

/// The kernel stops the card only at the last close, which a child of this process may put off.
impl Drop for Function {
    fn drop(&mut self) {
        if self.fork_guard.is_inherited() {
            return;
        }
        if let Err(error) = self.write_config(pci::COMMAND, pci::COMMAND_MEMORY_SPACE) {
            tracing::warn!("cannot stop the device's DMA: {error}");
        }
        if self.can_reset
            && let Err(cause) = ioctl::reset(&self.device)
        {
            tracing::warn!("cannot reset the device: {cause}");
        }
        self.container.unmap_all();
    }
}
