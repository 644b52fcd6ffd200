//! The initiator: posts operations in batches and times them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::libfabric::{Endpoint, Posted};
use super::memory::{Memory, pattern};
use crate::measure::Measure;
use crate::spread::Spread;

const WARM_UP: Duration = Duration::from_millis(100);
const TIMED: Duration = Duration::from_millis(400);

/// The payload's first word: what is read or added to, and where a write carries its batch number.
const FIRST: usize = 0;

/// Returns the median batch's figure, having told the target to stop.
pub(super) fn run(measure: Measure, endpoint: &Endpoint, memory: Memory) -> Result<f64> {
    memory.fill_payload();
    let mut initiator = Initiator { measure, endpoint, memory, batches: 0 };
    initiator.run_batches(WARM_UP)?;
    let figures = initiator.run_batches(TIMED)?;
    initiator.stop_target()?;
    Ok(Spread::of(&figures).median)
}

struct Initiator<'a> {
    measure: Measure,
    endpoint: &'a Endpoint,
    memory: Memory,
    batches: u64,
}

impl Initiator<'_> {
    /// Returns a figure for each batch, of which there is at least one.
    fn run_batches(&mut self, period: Duration) -> Result<Vec<f64>> {
        let end = Instant::now() + period;
        let mut figures = Vec::new();
        loop {
            let start = Instant::now();
            match self.measure {
                Measure::WriteLat | Measure::WriteRate | Measure::WriteBw => self.write_batch()?,
                Measure::ReadLat => self.read_batch()?,
                Measure::AtomicLat => self.fetch_add_batch()?,
            }
            figures.push(self.measure.figure(start.elapsed()));
            self.batches += 1;
            if Instant::now() >= end {
                return Ok(figures);
            }
        }
    }

    /// Fills the window, then drains it: on shm 2.x that is a little faster than sliding it.
    fn write_batch(&self) -> Result<()> {
        self.memory.set(FIRST, self.batches + 1);
        let window = self.measure.in_flight();
        for _ in 0..self.measure.operations_per_batch() / window {
            self.complete(window, || self.endpoint.write(self.memory.payload()))?;
        }
        Ok(())
    }

    fn read_batch(&self) -> Result<()> {
        let expected = pattern(FIRST);
        for _ in 0..self.measure.operations_per_batch() {
            self.memory.set(FIRST, 0);
            self.complete(1, || self.endpoint.read(self.memory.payload()))?;
            let found = self.memory.get(FIRST);
            ensure!(found == expected, "a read returned {found:#x}, not {expected:#x}");
        }
        Ok(())
    }

    fn fetch_add_batch(&self) -> Result<()> {
        let count = u64::from(self.measure.operations_per_batch());
        for expected in self.batches * count..(self.batches + 1) * count {
            self.complete(1, || self.endpoint.fetch_increment(FIRST))?;
            let found = self.memory.get(FIRST);
            ensure!(found == expected, "a fetch-add returned {found}, not {expected}");
        }
        Ok(())
    }

    fn stop_target(&self) -> Result<()> {
        let control = self.memory.control();
        self.memory.set(control, self.batches);
        self.complete(1, || self.endpoint.write(control..control + 1))
    }

    /// Posts `count` operations and waits for all of them.
    fn complete(&self, count: u32, post: impl Fn() -> Result<Posted>) -> Result<()> {
        let mut completed = 0;
        for _ in 0..count {
            while post()? == Posted::TryAgain {
                completed += self.endpoint.poll()?;
            }
        }
        while completed < count {
            completed += self.endpoint.poll()?;
        }
        Ok(())
    }
}
