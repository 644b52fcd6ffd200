//! When a messenger next has something to do that no event announces.

use std::sync::Arc;
use std::time::Duration;

use huygens_bus::{Scheduler, Timestamp};

/// How soon to look again at what nothing will report.
pub(super) const RECHECK: Duration = Duration::from_millis(1);

/// The clock is read only when something waits for it.
#[derive(Debug)]
pub(super) struct Timer {
    scheduler: Arc<dyn Scheduler>,
    /// The earliest moment that has been asked about and had not come.
    pub(super) next: Option<Timestamp>,
}

impl Timer {
    pub(super) fn new(scheduler: Arc<dyn Scheduler>) -> Self {
        Self { scheduler, next: None }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.scheduler.now()
    }

    /// The moment `delay` from now, at which there will be another round of work.
    pub(super) fn after(&mut self, delay: Duration) -> Timestamp {
        let moment = self.now() + delay;
        self.wake_at(moment);
        moment
    }

    /// Whether `moment` has come. If not, there will be another round of work when it has.
    pub(super) fn has_reached(&mut self, moment: Timestamp) -> bool {
        let has_come = self.now() >= moment;
        if !has_come {
            self.wake_at(moment);
        }
        has_come
    }

    fn wake_at(&mut self, moment: Timestamp) {
        self.next = Some(self.next.map_or(moment, |next| next.min(moment)));
    }
}
