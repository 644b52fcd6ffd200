//! An event queue's state word, and its interrupt.
//!
//! A client that is about to sleep unmasks the interrupt and looks at the ring once more. Its store
//! reaches the NIC later than that, and an event in between would wake nobody. So the interrupt is
//! never masked, and is armed again each time it comes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex};

use huygens_bus::{Bar, Bus, Chore, Memory, lock};
use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::event_engine::SoftwareState;
use huygens_cassini::{EventQueueId, Layout};

use crate::error::Result;
use crate::wait::UrgentFlag;

#[derive(Debug)]
pub(crate) struct EventDoorbell {
    bar: Arc<dyn Bar>,
    offset: BarOffset,
    page: Memory,
    /// What the NIC was last given, until the queue is destroyed.
    forwarded: Mutex<Option<SoftwareState>>,
    waiters: Vec<Arc<UrgentFlag>>,
}

impl EventDoorbell {
    pub(crate) fn new(
        bus: &Bus,
        queue: EventQueueId,
        waiters: Vec<Arc<UrgentFlag>>,
    ) -> Result<Self> {
        Ok(Self {
            bar: Arc::clone(&bus.bar),
            offset: BarOffset::event_queue_state(queue),
            page: Memory::zeroed(size_of::<u64>())?,
            forwarded: Mutex::new(Some(SoftwareState::new())),
            waiters,
        })
    }

    /// Where the client stores its state.
    pub(crate) fn word(&self) -> &AtomicU64 {
        &self.page.words()[0]
    }

    pub(super) fn offset(&self) -> BarOffset {
        self.offset
    }

    /// Hands the NIC the client's state if that has changed, and says whether it had.
    pub(super) fn forward(&self) -> bool {
        let state = SoftwareState::from_words(&[self.word().load(Acquire)])
            .with_event_int_disable(false)
            .with_eq_sts_int_disable(false);
        let mut forwarded = lock(&self.forwarded);
        let has_changed = forwarded.is_some_and(|old| old != state);
        if has_changed {
            *forwarded = Some(state);
            self.bar.write(self.offset, state.words()[0]);
        }
        has_changed
    }

    pub(super) fn disconnect(&self) {
        *lock(&self.forwarded) = None;
    }
}

impl Chore for EventDoorbell {
    /// The flags are raised last, and so also stand for the events that came before the arming.
    fn run(&self) {
        if let Some(state) = &*lock(&self.forwarded) {
            self.bar.write(self.offset, state.words()[0]);
        }
        for waiter in &self.waiters {
            waiter.raise();
        }
    }
}
