//! Registered memory.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use huygens_bus::{DmaAccess, Memory};
use huygens_driver::Translation;
use huygens_libcxi_abi::{self as abi, MapFlags};

use crate::error::{Error, Status};
use crate::handle::{Given, Made, Object, Surrendered, callers_pages};
use crate::interface::Interface;
use crate::system;

const HUGE_PAGE_SHIFT: i32 = 21;

#[derive(Debug)]
pub(crate) struct Mapping {
    pub(crate) pages: huygens_driver::Mapping,
    _interface: Arc<Interface>,
}

impl Object for Mapping {
    type Public = abi::MemoryDescriptor;
}

impl Mapping {
    /// Whether the NIC may write all of `memory` through it.
    pub(crate) fn lets_write(&self, memory: &Memory) -> bool {
        let own = self.pages.memory();
        let offset = memory.address().checked_sub(own.address());
        self.pages.access() == DmaAccess::ReadWrite
            && offset.is_some_and(|offset| own.part(offset as usize, memory.len()).is_some())
    }
}

/// The hints say which sizes of page to use, and the driver works that out for itself.
pub(crate) extern "C" fn create(
    interface: Given<'_, Interface>,
    start: *mut u8,
    bytes: usize,
    flags: MapFlags,
    _hints: *const abi::MappingHints,
    made: Made<'_, Mapping>,
) -> Status {
    static NEXT_ID: AtomicU32 = AtomicU32::new(1);
    made.make(|| {
        let (interface, nic) = interface.get()?;
        if flags.intersects(MapFlags::ATS | MapFlags::DEVICE) {
            return Err(Error::unsupported("mapping with CXI_MAP_ATS or CXI_MAP_DEVICE"));
        }
        let is_pinned = flags.contains(MapFlags::PIN);
        let is_contradictory = is_pinned && flags.intersects(MapFlags::FAULT | MapFlags::PREFETCH);
        Error::INVALID.unless(bytes > 0 && !is_contradictory)?;
        let memory = callers_pages(start, bytes)?;
        let access =
            if flags.contains(MapFlags::WRITE) { DmaAccess::ReadWrite } else { DmaAccess::Read };
        if is_pinned || flags.contains(MapFlags::FAULT) {
            system::populate(&memory, access)?;
        }
        let translation =
            if is_pinned { Translation::page_tables() } else { Translation::on_demand() };
        let context = interface.context((translation, access))?;
        let pages = context.map(memory, access)?;
        let public = abi::MemoryDescriptor {
            iova: pages.address().0,
            va: pages.memory().address(),
            len: pages.memory().len(),
            lac: context.local_id().get(),
            page_shift: system::page_bytes().ilog2().cast_signed(),
            huge_shift: HUGE_PAGE_SHIFT,
            id: NEXT_ID.fetch_add(1, Relaxed),
        };
        Ok((public, Mapping { pages, _interface: Arc::clone(interface) }, nic))
    })
}

pub(crate) extern "C" fn destroy(mapping: Surrendered<Mapping>) -> Status {
    mapping.destroy()
}
