//! How far apart the two cores are. In a virtual machine that changes, and many ratios with it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use crate::child::TIME_LIMIT;
use crate::pair::{Role, pin};
use crate::statistics::Sample;

const BATCHES: u32 = 11;
const TRIPS: u32 = 200;
/// Between cores that share a cache, a trip takes less.
pub(crate) const NEAR_NANOSECONDS: f64 = 200.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Distance {
    Near,
    Far,
}

pub(crate) fn distance() -> Result<Distance> {
    Ok(if nanoseconds()? < NEAR_NANOSECONDS { Distance::Near } else { Distance::Far })
}

/// The nanoseconds that a cache line takes to go from one core to the other and back.
fn nanoseconds() -> Result<f64> {
    let (turn, begun) = (AtomicU32::new(0), Instant::now());
    let take_turns = |role: Role| {
        pin(role)?;
        let batches = (0..BATCHES).map(|batch| {
            let start = Instant::now();
            for own in (batch * TRIPS..(batch + 1) * TRIPS).map(|trip| 2 * trip + role as u32) {
                while !(0..1 << 20).any(|_| turn.load(Relaxed) == own) {
                    ensure!(begun.elapsed() < TIME_LIMIT, "the other core does not answer");
                }
                turn.store(own + 1, Relaxed);
            }
            Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(TRIPS))
        });
        Ok(Sample::of(batches.collect::<Result<Vec<_>>>()?).median())
    };
    thread::scope(|scope| {
        scope.spawn(|| take_turns(Role::Target));
        scope.spawn(|| take_turns(Role::Initiator)).join().map_err(|_| anyhow!("it panicked"))?
    })
}
