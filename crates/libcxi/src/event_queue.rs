//! Event queues, in the caller's memory.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use huygens_bus::{Chore, DmaAccess, InterruptTarget, Memory, lock};
use huygens_cassini::event::{BLOCK_BYTES, FIRST_BLOCK};
use huygens_driver::{EventQueueOptions, FillThresholds};
use huygens_libcxi_abi::{self as abi, EventQueueFlags, Resource};

use crate::doorbells::{EventDoorbell, Watch};
use crate::error::{Error, Result, Status};
use crate::handle::{Given, Made, Object, Surrendered, callers_memory};
use crate::interface::Interface;
use crate::mapping::Mapping;
use crate::services::Charge;
use crate::system;
use crate::wait::WaitObject;

const MOST_WITHHELD_BLOCKS: usize = 16383;

#[derive(Debug)]
pub(crate) struct EventQueue {
    /// It ends before the queue does, whose number may then be another's.
    _watch: Watch,
    pub(crate) queue: huygens_driver::EventQueue,
    blocks: usize,
    withheld_blocks: Mutex<usize>,
    _waiters: Vec<Arc<WaitObject>>,
    _owners: (Charge, Option<Arc<Mapping>>, Arc<Interface>),
}

impl Object for EventQueue {
    type Public = abi::EventQueue;
}

/// The two wait objects share one interrupt, so each is also signalled for the other's reason.
pub(crate) extern "C" fn create(
    interface: Given<'_, Interface>,
    mapping: Given<'_, Mapping>,
    asked: Option<&abi::EventQueueAttributes>,
    event_wait: Given<'_, WaitObject>,
    status_wait: Given<'_, WaitObject>,
    made: Made<'_, EventQueue>,
) -> Status {
    made.make(|| {
        let ((interface, nic), asked) = (interface.get()?, asked.ok_or(Error::INVALID)?);
        let mapping = mapping.optional()?;
        let waiters = [event_wait.optional()?, status_wait.optional()?];
        let waiters: Vec<_> = waiters.into_iter().flatten().cloned().collect();
        let (options, memory) = (translate(asked)?, prepare_ring(asked, mapping)?);
        let charge = interface.service.charge(Resource::EVENT_QUEUES)?;
        let context = mapping.map(|mapping| mapping.pages.context());
        let (queue, ring) = interface.group.create_event_queue_over(memory, context, &options)?;
        Error::INVALID.unless(options.withheld_blocks < ring.capacity())?;
        let flags = waiters.iter().map(|waiter| Arc::clone(&waiter.flag)).collect();
        let doorbell = Arc::new(EventDoorbell::new(nic.device.bus(), queue.id(), flags)?);
        if !waiters.is_empty() {
            let chore: Arc<dyn Chore> = doorbell.clone();
            queue.set_interrupt(InterruptTarget::Run(Arc::downgrade(&chore)))?;
        }
        let public = abi::EventQueue {
            byte_size: asked.queue_len as u32,
            sw_state_addr: doorbell.word().as_ptr(),
            rd_offset: (FIRST_BLOCK * BLOCK_BYTES) as u32,
            prev_rd_offset: (FIRST_BLOCK * BLOCK_BYTES) as u32,
            eqn: queue.id().get().into(),
            events: asked.queue.cast(),
            ..abi::EventQueue::default()
        };
        let queue = EventQueue {
            _watch: nic.doorbells.watch_events(doorbell),
            queue,
            blocks: ring.capacity(),
            withheld_blocks: Mutex::new(options.withheld_blocks),
            _waiters: waiters,
            _owners: (charge, mapping.cloned(), Arc::clone(interface)),
        };
        Ok((public, queue, nic))
    })
}

fn translate(asked: &abi::EventQueueAttributes) -> Result<EventQueueOptions> {
    if asked.flags.intersects(EventQueueFlags::TIMESTAMPS | EventQueueFlags::RETRY_HANDLER) {
        return Err(Error::unsupported("an event queue for timestamps or for a retry handler"));
    }
    let mut options = EventQueueOptions::with_blocks(asked.queue_len / BLOCK_BYTES);
    options.withheld_blocks = asked.reserved_slots as usize;
    options.long_initiator_events = asked.flags.contains(EventQueueFlags::LONG_INITIATOR_EVENTS);
    options.long_target_events = asked.flags.contains(EventQueueFlags::LONG_TARGET_EVENTS);
    options.thresholds = (asked.status_thresh_count > 0).then_some(FillThresholds {
        highest: asked.status_thresh_base,
        spacing: asked.status_thresh_delta,
        count: asked.status_thresh_count,
    });
    Ok(options)
}

/// Checks the caller's buffer, and zeroes it.
fn prepare_ring(
    asked: &abi::EventQueueAttributes,
    mapping: Option<&Arc<Mapping>>,
) -> Result<Memory> {
    let (memory, page) = (callers_memory(asked.queue, asked.queue_len)?, system::page_bytes());
    let is_whole = memory.page_offset(page as u64) == 0 && memory.len().is_multiple_of(page);
    let is_direct = asked.flags.contains(EventQueueFlags::PASS_THROUGH);
    Error::INVALID.unless(is_whole && mapping.map_or(is_direct, |it| it.lets_write(&memory)))?;
    system::populate(&memory, DmaAccess::ReadWrite)?;
    memory.words().iter().for_each(|word| word.store(0, Relaxed));
    Ok(memory)
}

pub(crate) extern "C" fn adjust_withheld(queue: Given<'_, EventQueue>, change: c_int) -> Status {
    Status::of_number(|| {
        let (queue, _) = queue.get()?;
        let mut withheld = lock(&queue.withheld_blocks);
        let total = withheld.checked_add_signed(change as isize);
        let total = total.filter(|&total| total <= MOST_WITHHELD_BLOCKS).ok_or(Error::INVALID)?;
        Error::EXHAUSTED.unless(total < queue.blocks)?;
        queue.queue.set_withheld_blocks(total)?;
        *withheld = total;
        Ok((total as u16).into())
    })
}

pub(crate) extern "C" fn destroy(queue: Surrendered<EventQueue>) -> Status {
    queue.destroy()
}
