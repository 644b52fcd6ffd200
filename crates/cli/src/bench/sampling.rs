//! Taking samples, and summing them up.

use std::time::{Duration, Instant};

const WARM_UP: Duration = Duration::from_millis(100);
const MEASURING: Duration = Duration::from_millis(400);

/// At least one measurement.
#[derive(Debug)]
pub(super) struct Samples(Vec<f64>);

impl Samples {
    /// Repeats `sample` for 0.4 s, after 0.1 s of warming up.
    pub(super) fn over_time(
        mut sample: impl FnMut() -> anyhow::Result<f64>,
    ) -> anyhow::Result<Self> {
        let mut repeat_for = |duration| {
            let (start, mut values) = (Instant::now(), vec![sample()?]);
            while start.elapsed() < duration {
                values.push(sample()?);
            }
            anyhow::Ok(values)
        };
        repeat_for(WARM_UP)?;
        repeat_for(MEASURING).map(Self)
    }

    /// Repeats `sample` `count` times, and at least once.
    pub(super) fn repeated(
        count: usize,
        mut sample: impl FnMut() -> anyhow::Result<f64>,
    ) -> anyhow::Result<Self> {
        (0..count.max(1)).map(|_| sample()).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn map(self, convert: impl Fn(f64) -> f64) -> Self {
        Self(self.0.into_iter().map(convert).collect())
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    pub(super) fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
    }
}
