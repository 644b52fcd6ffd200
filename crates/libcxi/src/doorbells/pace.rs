//! How long the thread that polls doorbells pauses between looks. Nothing can wake it.

use std::thread;
use std::time::{Duration, Instant};

/// It only yields for this long after the last work. HPE's latency tools pause for 1 ms.
const EAGER_TIME: Duration = Duration::from_millis(2);
/// Then it sleeps for this share of the time that it has been idle, within these bounds.
const IDLE_TIME_PER_NAP: u32 = 64;
const SHORTEST_NAP: Duration = Duration::from_micros(10);
const LONGEST_NAP: Duration = Duration::from_micros(500);
/// A yield that takes this long went to a thread that spins until the end of its time slice. A
/// sleeper gets the core back sooner, or gets another, so yielding is given up for a while.
const LOST_SLICE: Duration = Duration::from_micros(300);
const CROWDED_TIME: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(super) struct Pace {
    last_work: Instant,
    crowded_until: Instant,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self { last_work: Instant::now(), crowded_until: Instant::now() }
    }

    /// Pauses, unless the last look found work.
    pub(super) fn follow(&mut self, found_work: bool) {
        let now = Instant::now();
        let idle = now - self.last_work;
        if found_work {
            self.last_work = now;
        } else if idle < EAGER_TIME && now >= self.crowded_until {
            thread::yield_now();
            if now.elapsed() > LOST_SLICE {
                self.crowded_until = now + CROWDED_TIME;
            }
        } else {
            thread::sleep((idle / IDLE_TIME_PER_NAP).clamp(SHORTEST_NAP, LONGEST_NAP));
        }
    }
}
