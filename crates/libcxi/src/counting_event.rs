//! Counting events.

use std::sync::Arc;

use huygens_bus::DmaAccess;
use huygens_driver::CountingEventEntry;
use huygens_libcxi_abi::{self as abi, Resource};
use nix::errno::Errno;

use crate::doorbells::Watch;
use crate::error::{Error, Result, Status};
use crate::handle::{Given, Made, Object, Surrendered, callers_memory, callers_pages};
use crate::interface::Interface;
use crate::services::Charge;
use crate::system;

#[derive(Debug)]
pub(crate) struct CountingEvent {
    _watch: Watch,
    entry: CountingEventEntry,
    _owners: (Charge, Arc<Interface>),
}

impl Object for CountingEvent {
    type Public = abi::CountingEvent;
}

pub(crate) extern "C" fn create(
    interface: Given<'_, Interface>,
    wb: *mut u64,
    made: Made<'_, CountingEvent>,
) -> Status {
    made.make(|| {
        let (interface, nic) = interface.get()?;
        let charge = interface.service.charge(Resource::COUNTING_EVENTS)?;
        let entry = interface.group.create_counting_event_entry()?;
        if !wb.is_null() {
            write_back_to(&entry, wb)?;
        }
        let (watch, doorbell) = nic.doorbells.watch_counts(entry.id())?;
        let public = abi::CountingEvent { doorbell, ctn: entry.id().get().into(), wb };
        let owners = (charge, Arc::clone(interface));
        Ok((public, CountingEvent { _watch: watch, entry, _owners: owners }, nic))
    })
}

fn write_back_to(entry: &CountingEventEntry, word: *mut u64) -> Result {
    Error::INVALID.unless(word.is_aligned())?;
    // Otherwise the first write-back would be a fault in the NIC's thread.
    let page = callers_pages(word, size_of::<u64>())?;
    system::populate(&page, DmaAccess::ReadWrite).map_err(|_| Error(Errno::EFAULT))?;
    Ok(entry.set_write_back(callers_memory(word, size_of::<u64>())?)?)
}

pub(crate) extern "C" fn move_write_back(event: Given<'_, CountingEvent>, wb: *mut u64) -> Status {
    Status::of(|| {
        write_back_to(&event.get()?.0.entry, wb)?;
        event.publish(|public| public.wb = wb);
        Ok(())
    })
}

pub(crate) extern "C" fn destroy(event: Surrendered<CountingEvent>) -> Status {
    event.destroy()
}
