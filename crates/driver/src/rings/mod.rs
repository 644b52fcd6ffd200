//! Using queues. A ring needs only its memory and its doorbell, and does not care who made them.
//! Nothing here allocates, locks or waits, apart from [`QueuePair::execute`].

mod command_ring;
mod count;
mod emit;
mod event_ring;
mod queue_pair;
#[cfg(test)]
mod vectors;

use std::fmt::Debug;
use std::sync::Arc;

pub use command_ring::{CommandRing, PushError, RingKind};
pub use count::CountingEvent;
pub use event_ring::EventRing;
use huygens_bus::Bar;
use huygens_cassini::bar::BarOffset;
pub use queue_pair::{QueuePair, Supervisor};

/// The place in BAR 0 where a ring tells the NIC of its progress.
#[derive(Clone, Debug)]
pub struct Doorbell {
    bar: Arc<dyn Bar>,
    offset: BarOffset,
    _owner: Option<Arc<dyn Debug + Send + Sync>>,
}

impl Doorbell {
    /// The doorbell at `offset`: a command queue's launch page, or an event queue's state word.
    pub fn new(bar: Arc<dyn Bar>, offset: BarOffset) -> Self {
        Self { bar, offset, _owner: None }
    }

    /// Keeps `owner` alive for as long as the doorbell can be rung, so that it is never another
    /// queue's.
    #[must_use]
    pub fn keeping(self, owner: Arc<dyn Debug + Send + Sync>) -> Self {
        Self { _owner: Some(owner), ..self }
    }

    #[inline]
    fn ring(&self, value: u64) {
        self.bar.write(self.offset, value);
    }
}
