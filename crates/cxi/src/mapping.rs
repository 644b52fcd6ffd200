//! Mappings. HPE's driver picks their addresses and their address contexts.

use std::sync::Mutex;

use huygens_bus::{BusError, DmaAccess, ForkGuard, Memory, PAGE_BYTES, lock};
use huygens_driver::{Error, Translation};
use huygens_libcxi_abi::{MapFlags, MemoryDescriptor};
use huygens_objects::{Mapping, MappingControl};
use nix::errno::Errno;

use crate::library::{Interface, Object};

/// Maps memory in one way.
#[derive(Debug)]
pub(crate) struct Mapper {
    interface: Interface,
    flags: MapFlags,
}

#[derive(Debug)]
struct Mapped {
    descriptor: Mutex<Option<Object<MemoryDescriptor>>>,
    fork_guard: ForkGuard,
}

impl Mapper {
    /// The driver tells whether it can translate like this only when asked to map something.
    pub(crate) fn new(interface: Interface, translation: &Translation) -> Result<Self, Error> {
        let flags = match translation {
            Translation::PageTables { .. } => MapFlags::PIN,
            Translation::OnDemand { .. } => MapFlags::empty(),
            Translation::Ats => MapFlags::ATS,
            _ => {
                return Err(Error::TranslationUnavailable(
                    "HPE's driver gives a process no pass-through; use page tables",
                ));
            }
        };
        let this = Self { interface, flags };
        this.map(Memory::zeroed(PAGE_BYTES)?, DmaAccess::ReadWrite)?;
        Ok(this)
    }

    pub(crate) fn map(&self, memory: Memory, access: DmaAccess) -> Result<Mapping, Error> {
        let session = self.interface.session();
        if session.is_tainted() {
            return Err(Error::TranslationUnavailable(
                "the NIC may still name freed addresses, which HPE's driver would reuse; close the device and open it again",
            ));
        }
        let mut flags = self.flags | MapFlags::READ;
        flags.set(MapFlags::WRITE, access == DmaAccess::ReadWrite);
        let descriptor =
            self.interface.map(&memory, flags).map_err(|cause| explain(cause, &memory))?;
        let (context, address) = descriptor.locate(&memory);
        let (descriptor, fork_guard) = (Mutex::new(Some(descriptor)), session.fork_guard.clone());
        Ok(Mapping::new(memory, context, address, Mapped { descriptor, fork_guard }))
    }
}

fn explain(cause: Errno, memory: &Memory) -> Error {
    let (address, bytes) = (memory.address(), memory.len());
    match cause {
        Errno::EOPNOTSUPP => Error::TranslationUnavailable(
            "HPE's driver does not offer this translation here; use page tables",
        ),
        Errno::EINVAL | Errno::EFAULT => BusError::Unpinnable { address, bytes }.into(),
        Errno::ENOSPC => BusError::OutOfBusAddresses { bytes: bytes as u64 }.into(),
        Errno::ENOMEM => BusError::OutOfMemory { bytes, cause: cause.into() }.into(),
        _ => BusError::during("map memory through libcxi")(cause).into(),
    }
}

impl MappingControl for Mapped {
    /// The lock is held while unmapping, so that a second caller does not return too soon.
    fn revoke(&self) {
        if !self.fork_guard.is_inherited() {
            *lock(&self.descriptor) = None;
        }
    }
}
