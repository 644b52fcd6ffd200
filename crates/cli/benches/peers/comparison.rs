//! Collects one measure's figures round by round, and sets ours against shm's best.

use std::path::Path;

use anyhow::{Context, Result};

use crate::huygens;
use crate::measure::Measure;
use crate::shm::{self, Setting};
use crate::spread::Spread;

/// One figure per round from each contender.
pub(crate) struct Samples {
    measure: Measure,
    ours: Vec<f64>,
    shm_default: Vec<f64>,
    shm_without_cma: Vec<f64>,
}

pub(crate) struct Comparison {
    pub(crate) measure: Measure,
    pub(crate) ours: Spread,
    pub(crate) shm: Spread,
    /// The setting with the better median, which `shm` and `ratio` are taken from.
    pub(crate) setting: Setting,
    /// Our figure divided by shm's in the same round.
    pub(crate) ratio: Spread,
}

impl Samples {
    pub(crate) fn new(measure: Measure) -> Self {
        Self { measure, ours: Vec::new(), shm_default: Vec::new(), shm_without_cma: Vec::new() }
    }

    /// Huygens runs in the middle, so it is next in time to whichever setting wins.
    pub(crate) fn run_round(&mut self, libfabric: &Path) -> Result<()> {
        let measure = self.measure;
        let run_shm = |setting| {
            shm::run(measure, setting, libfabric)
                .with_context(|| format!("{measure} on shm ({setting})"))
        };
        self.shm_default.push(run_shm(Setting::Default)?);
        self.ours.push(huygens::run(&measure.to_string(), measure.unit())?);
        self.shm_without_cma.push(run_shm(Setting::WithoutCma)?);
        Ok(())
    }

    pub(crate) fn compare(&self) -> Comparison {
        let default_is_lower =
            Spread::of(&self.shm_default).median < Spread::of(&self.shm_without_cma).median;
        let (setting, shm) = if default_is_lower == self.measure.lower_is_better() {
            (Setting::Default, &self.shm_default)
        } else {
            (Setting::WithoutCma, &self.shm_without_cma)
        };
        let ratios: Vec<_> = self.ours.iter().zip(shm).map(|(ours, shm)| ours / shm).collect();
        Comparison {
            measure: self.measure,
            ours: Spread::of(&self.ours),
            shm: Spread::of(shm),
            setting,
            ratio: Spread::of(&ratios),
        }
    }
}
