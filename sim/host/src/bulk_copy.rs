//! Choosing how to copy a burst into a cable.
//!
//! If the core that reads it shares a cache with this one, ordinary stores are the faster by far.
//! If not, each must first take its line back from that core, and stores that go straight to
//! memory are twice as fast. Threads and virtual CPUs move, so the choice is timed as it goes.

use std::time::{Duration, Instant};

use huygens_bus::{VolatileSlice, cpu_cache};

/// Smaller copies are not worth the fence, and too short to time.
const LEAST_BYTES: usize = 16 << 10;
/// In each round of this many copies, both ways are timed once.
const ROUND: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    ThroughCache,
    PastCache,
}

/// Copies by whichever way has lately been faster. Only the speed depends on the clock.
#[derive(Debug, Default)]
pub(crate) struct BulkCopier {
    place_in_round: u8,
    /// By way, in nanoseconds for [`LEAST_BYTES`]. Zero until it has been timed.
    costs: [u32; 2],
}

impl BulkCopier {
    #[inline(always)]
    pub(crate) fn copy(&mut self, from: VolatileSlice<'_>, to: VolatileSlice<'_>) {
        if from.len() < LEAST_BYTES { cpu_cache::copy(from, to) } else { self.copy_large(from, to) }
    }

    #[inline(never)]
    fn copy_large(&mut self, from: VolatileSlice<'_>, to: VolatileSlice<'_>) {
        self.place_in_round = (self.place_in_round + 1) % ROUND;
        let trial = match ROUND - self.place_in_round {
            1 => Some(Way::ThroughCache),
            2 => Some(Way::PastCache),
            _ => None,
        };
        let (way, start) = (trial.unwrap_or_else(|| self.better()), trial.map(|_| Instant::now()));
        match way {
            Way::ThroughCache => cpu_cache::copy(from, to),
            Way::PastCache => cpu_cache::copy_past_cache(from, to),
        }
        if let Some(start) = start {
            self.note(way, start.elapsed(), from.len());
        }
    }

    /// Going past the cache slows the reader, which is not timed, so it has to win clearly.
    fn better(&self) -> Way {
        let [through, past] = self.costs;
        if past + past / 4 < through { Way::PastCache } else { Way::ThroughCache }
    }

    /// Nothing makes a copy look faster than it is, but an interrupt makes it look slower. So a
    /// cost falls at once, and rises by steps.
    fn note(&mut self, way: Way, took: Duration, bytes: usize) {
        let measured = (took.as_nanos() * LEAST_BYTES as u128 / bytes as u128).min(1 << 30) as u32;
        let cost = &mut self.costs[way as usize];
        *cost = if *cost == 0 { measured } else { measured.min(*cost + *cost / 4 + 1) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_choice_follows_a_lasting_change_and_not_one_slow_copy() {
        let mut copier = BulkCopier::default();
        let mut round = |through, past: u64| {
            copier.note(Way::ThroughCache, Duration::from_nanos(through), LEAST_BYTES);
            copier.note(Way::PastCache, Duration::from_nanos(2 * past), 2 * LEAST_BYTES);
            copier.better()
        };
        assert_eq!(round(700, 1400), Way::ThroughCache);
        assert_eq!(round(5_000_000, 1400), Way::ThroughCache);
        assert_eq!([(); 8].map(|()| round(2800, 1400))[7], Way::PastCache);
        assert_eq!(round(1500, 1400), Way::ThroughCache, "too close to be worth it");
    }
}
