//! Doing without interrupts while callers poll.
//!
//! An interrupt, its chore and arming the queue again cost more than a short message does. So once
//! callers have been polling through a run of messages, the queues are left unarmed. A lookout on
//! a worker sees when no caller reads events any more, and has them armed again.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use huygens_bus::{Chore, Job, Persistence, Worker};

/// Messages wait for up to twice this when callers stop polling and do not say so.
const BETWEEN_LOOKS: Duration = Duration::from_millis(1);
/// How many completions begin a spell of polling.
const SHORTEST_RUN: u64 = 64;
const LONGEST_RUN: u64 = 1 << 16;
/// A spell with fewer completions has cost more than it saved, so the next needs a longer run.
const WORTHWHILE_SPELL: u64 = 1024;

#[derive(Debug)]
pub(super) struct Polling {
    is_on: bool,
    /// The number of completions when it last began or ended.
    changed_at: u64,
    run_needed: u64,
    /// Made for the first spell.
    lookout: Option<Arc<Lookout>>,
    workers: Arc<dyn Persistence>,
    engine: Weak<dyn Chore>,
}

/// It takes no lock while all is well, so it never holds up a poller.
#[derive(Debug)]
struct Lookout {
    worker: Box<dyn Worker>,
    has_seen_reading: AtomicBool,
    has_given_up: AtomicBool,
    engine: Weak<dyn Chore>,
}

impl Job for Lookout {
    fn step(&self) -> bool {
        if !self.has_seen_reading.swap(false, Relaxed) || self.worker.wake(BETWEEN_LOOKS).is_err() {
            self.has_given_up.store(true, Relaxed);
            self.engine.upgrade().inspect(|engine| engine.run());
        }
        false
    }
}

impl Polling {
    /// `engine` is run when it [must end](Self::must_end).
    pub(super) fn new(workers: Arc<dyn Persistence>, engine: Weak<dyn Chore>) -> Self {
        Self {
            is_on: false,
            changed_at: 0,
            run_needed: SHORTEST_RUN,
            lookout: None,
            workers,
            engine,
        }
    }

    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    /// Whether it is time for a spell, with this many `completions` made in all.
    #[inline]
    pub(super) fn is_due(&self, completions: u64) -> bool {
        !self.is_on && completions - self.changed_at >= self.run_needed
    }

    /// Begins a spell, unless there is no thread for the lookout.
    pub(super) fn begin(&mut self, completions: u64) {
        let lookout = self.lookout.get_or_insert_with(|| {
            Arc::new_cyclic(|lookout: &Weak<Lookout>| Lookout {
                worker: self.workers.worker(lookout.clone()),
                has_seen_reading: false.into(),
                has_given_up: false.into(),
                engine: self.engine.clone(),
            })
        });
        lookout.has_given_up.store(false, Relaxed);
        (self.is_on, self.changed_at) = (lookout.worker.wake(BETWEEN_LOOKS).is_ok(), completions);
    }

    /// Events have been read during a spell.
    #[inline]
    pub(super) fn note_reading(&self) {
        if let Some(lookout) = &self.lookout {
            lookout.has_seen_reading.store(true, Relaxed);
        }
    }

    pub(super) fn must_end(&self) -> bool {
        self.is_on && self.lookout.as_ref().is_some_and(|it| it.has_given_up.load(Relaxed))
    }

    /// Ends the run or the spell, and says whether it was a spell.
    pub(super) fn end(&mut self, completions: u64) -> bool {
        let length = completions - std::mem::replace(&mut self.changed_at, completions);
        if self.is_on {
            let longer = (2 * self.run_needed).min(LONGEST_RUN);
            self.run_needed = if length < WORTHWHILE_SPELL { longer } else { SHORTEST_RUN };
        }
        std::mem::take(&mut self.is_on)
    }
}
