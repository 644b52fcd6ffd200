//! Time and waiting, for a device that needs no thread lent to it.

use std::time::Instant;

use crate::{BusError, EmptyPolls, RandomSource, Scheduler, Signal, Timestamp};

/// Chores have a thread of their own, so a poller only has to let it and the device run.
#[derive(Debug)]
pub(crate) struct RealTime {
    origin: Instant,
    random: RandomSource,
    empty_polls: EmptyPolls,
}

impl RealTime {
    pub(crate) fn new() -> Result<Self, BusError> {
        let random = RandomSource::new()?;
        Ok(Self { origin: Instant::now(), random, empty_polls: EmptyPolls::default() })
    }
}

impl Scheduler for RealTime {
    fn now(&self) -> Timestamp {
        Timestamp::after_origin(self.origin.elapsed())
    }

    fn random(&self) -> u64 {
        self.random.draw()
    }

    fn poll(&self) {
        self.empty_polls.note(false);
    }

    fn hand_over(&self) {}

    fn sleep(&self, signal: &Signal, deadline: Timestamp) {
        signal.wait(self.now().until(deadline));
    }
}
