//! Event queues, command queues and counting events.

use std::sync::Arc;
use std::time::Duration;

use huygens_bus::{InterruptTarget, Memory, PAGE_BYTES, Scheduler};
use huygens_cassini::ReturnCode;
use huygens_cassini::command::{MAX_SLOTS, MIN_SLOTS};
use huygens_cassini::event::{BLOCK_BYTES, RESERVED_BLOCKS};
use huygens_driver::rings::{CommandRing, CountingEvent, EventRing, RingKind};
use huygens_driver::{Error, EventQueueOptions};
use huygens_libcxi_abi::{
    self as abi, CommandQueueFlags, CommandQueueOptions, EventQueueAttributes, EventQueueFlags,
    WriteBackPolicy,
};
use huygens_objects::{EventQueue, EventQueueControl};
use nix::unistd::{SysconfVar, sysconf};

use crate::error::making;
use crate::library::{Flusher, Interface, Object};
use crate::watcher::Watcher;

/// From this size on, a ring's read pointer need not be written back often.
const LARGE_RING_SLOTS: usize = 1024;

/// What making queues takes.
#[derive(Debug)]
pub(crate) struct Queues {
    pub(crate) flusher: Arc<Flusher>,
    watcher: Arc<Watcher>,
    profile: Arc<Object<abi::CommunicationProfile>>,
    interface: Interface,
    scheduler: Arc<dyn Scheduler>,
    /// How long a command queue that is dropped gets to finish.
    patience: Duration,
}

#[derive(Debug)]
pub(crate) struct WatchedQueue {
    pub(crate) queue: Arc<Object<abi::EventQueue>>,
    wait: Arc<Object<abi::WaitObject>>,
    watcher: Arc<Watcher>,
}

/// Waits, when dropped, until a command queue has nothing under way. The library would destroy
/// it regardless, and a late reply could then land in whatever is next mapped at its address.
#[derive(Debug)]
struct Drain {
    queue: Arc<Object<abi::CommandQueue>>,
    scheduler: Arc<dyn Scheduler>,
    patience: Duration,
}

impl Queues {
    pub(crate) fn new(
        interface: Interface,
        profile: Object<abi::CommunicationProfile>,
        scheduler: Arc<dyn Scheduler>,
        patience: Duration,
    ) -> Result<Self, Error> {
        let (profile, options) = (Arc::new(profile), options_of(RingKind::Transmit, 0));
        let idle = interface.create_command_queue(options, &profile, None);
        let flusher = Arc::new(Flusher(idle.map_err(making("command queues"))?));
        let watcher = Arc::new(Watcher::start(&interface.session().fork_guard)?);
        Ok(Self { flusher, watcher, profile, interface, scheduler, patience })
    }

    pub(crate) fn create_event_queue(
        &self,
        options: &EventQueueOptions,
    ) -> Result<(EventQueue, EventRing), Error> {
        let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten();
        let page = page.and_then(|bytes| bytes.try_into().ok()).unwrap_or(PAGE_BYTES);
        let bytes = options.blocks.saturating_add(RESERVED_BLOCKS).saturating_mul(BLOCK_BYTES);
        let memory = Memory::zeroed(bytes.checked_next_multiple_of(page).unwrap_or(bytes))?;

        let wait = Arc::new(self.interface.create_wait_object().map_err(making("wait objects"))?);
        // A file in sysfs counts as changed until it is first read.
        wait.clear();
        let queue = self.interface.create_event_queue(&memory, attributes_of(options), &wait);
        let queue = Arc::new(queue.map_err(making("event queues"))?);
        let (id, doorbell) = (queue.id(), queue.doorbell(&self.flusher));
        let watched = Arc::new(WatchedQueue { queue, wait, watcher: Arc::clone(&self.watcher) });
        let ring = EventRing::new(memory, doorbell.keeping(watched.clone()))?;
        Ok((EventQueue::new(id, watched), ring))
    }

    pub(crate) fn create_command_queue(
        &self,
        kind: RingKind,
        slots: usize,
        errors: Option<&EventQueue>,
    ) -> Result<CommandRing, Error> {
        if slots > MAX_SLOTS as usize {
            let message = format!("a command queue has at most {MAX_SLOTS} slots, not {slots}");
            return Err(Error::InvalidArgument(message));
        }
        let errors = errors.map(EventQueue::control::<WatchedQueue>).transpose()?;
        let errors = errors.as_ref().map(|watched| &watched.queue);
        let queue =
            self.interface.create_command_queue(options_of(kind, slots), &self.profile, errors);
        let queue = Arc::new(queue.map_err(making("command queues"))?);
        let (scheduler, patience) = (Arc::clone(&self.scheduler), self.patience);
        let drain = Drain { queue: Arc::clone(&queue), scheduler, patience };
        queue.ring(kind, &self.flusher, Arc::new(drain))
    }

    pub(crate) fn create_counting_event(&self) -> Result<CountingEvent, Error> {
        let write_back = Memory::zeroed(PAGE_BYTES)?;
        let event = self.interface.create_counting_event(&write_back);
        let event = Arc::new(event.map_err(making("counting events"))?);
        Ok(CountingEvent::new(event.id(), write_back, event.doorbell(&self.flusher)))
    }
}

fn attributes_of(options: &EventQueueOptions) -> EventQueueAttributes {
    let mut flags = EventQueueFlags::NO_GATHERING;
    flags.set(EventQueueFlags::LONG_INITIATOR_EVENTS, options.long_initiator_events);
    flags.set(EventQueueFlags::LONG_TARGET_EVENTS, options.long_target_events);
    let reserved_slots = options.withheld_blocks.try_into().unwrap_or(u32::MAX);
    let (status_thresh_base, status_thresh_delta, status_thresh_count) = options
        .thresholds
        .map_or((0, 0, 0), |levels| (levels.highest, levels.spacing, levels.count));
    EventQueueAttributes {
        flags,
        status_thresh_base,
        status_thresh_delta,
        status_thresh_count,
        reserved_slots,
        ..Default::default()
    }
}

/// Either policy writes the read pointer back when the ring is empty, which [`Drain`] relies on.
fn options_of(kind: RingKind, slots: usize) -> CommandQueueOptions {
    let flags = match kind {
        RingKind::Transmit => CommandQueueFlags::TRANSMIT,
        RingKind::Triggered => CommandQueueFlags::TRANSMIT | CommandQueueFlags::TRIGGERED,
        RingKind::Target => CommandQueueFlags::empty(),
    };
    let policy = if slots >= LARGE_RING_SLOTS {
        WriteBackPolicy::SELDOM_AND_WHEN_EMPTY
    } else {
        WriteBackPolicy::OFTEN_AND_WHEN_EMPTY
    };
    let count = (slots as u32).max(MIN_SLOTS);
    CommandQueueOptions { count, policy, flags, ..Default::default() }
}

impl EventQueueControl for WatchedQueue {
    fn set_interrupt(&self, target: InterruptTarget) -> Result<(), Error> {
        Ok(self.watcher.route(&self.wait, target)?)
    }
}

impl Drop for WatchedQueue {
    /// This fails only in a forked child, which has nothing to undo.
    fn drop(&mut self) {
        let _ = self.watcher.route(&self.wait, InterruptTarget::Ignore);
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        let session = self.queue.session();
        if session.fork_guard.is_inherited() {
            return;
        }
        let outcome = self.scheduler.poll_for(self.patience, || {
            let (status, launched) = self.queue.progress();
            let takes_no_more =
                u64::from(status.rd_ptr()) == launched || status.return_code() != ReturnCode::OK;
            takes_no_more
                .then(|| self.queue.unfinished())
                .filter(|count| matches!(count, Ok(0) | Err(_)))
        });
        if outcome != Some(Ok(0)) {
            tracing::warn!(
                "destroying a command queue that has not finished; no more can be mapped"
            );
            session.taint();
        }
    }
}

#[cfg(test)]
mod tests {
    use huygens_driver::FillThresholds;

    use super::*;

    #[test]
    fn fill_thresholds_are_passed_on() {
        let mut options = EventQueueOptions::with_blocks(64);
        options.thresholds = Some(FillThresholds { highest: 90, spacing: 20, count: 3 });
        let asked = attributes_of(&options);
        assert_eq!(
            (asked.status_thresh_base, asked.status_thresh_delta, asked.status_thresh_count),
            (90, 20, 3)
        );
    }
}
