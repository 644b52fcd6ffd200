//! What a NIC costs before it does anything.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Context;
use nix::time::{ClockId, clock_gettime};

use super::sampling::Samples;
use crate::Common;

pub(super) fn open_milliseconds(common: &Common) -> anyhow::Result<Samples> {
    Samples::over_time(|| {
        let start = Instant::now();
        let _domain = common.open_domain()?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    })
}

/// The domains all stay open, so that none reuses another's memory.
pub(super) fn open_kibibytes(common: &Common) -> anyhow::Result<Samples> {
    let mut domains = Vec::new();
    Samples::repeated(15, || {
        let before = resident_kibibytes()?;
        domains.push(common.open_domain()?);
        Ok(resident_kibibytes()? - before)
    })
}

/// Each sample is longer than the NIC's thread ever sleeps.
pub(super) fn idle_percent(common: &Common) -> anyhow::Result<Samples> {
    let _domain = common.open_domain()?;
    let cpu_time = || clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from);
    Samples::repeated(3, || {
        let (start, before) = (Instant::now(), cpu_time()?);
        thread::sleep(Duration::from_millis(1100));
        Ok(100.0 * cpu_time()?.saturating_sub(before).div_duration_f64(start.elapsed()))
    })
}

/// From the page tables, since the quicker count in `statm` may lag by many pages.
fn resident_kibibytes() -> anyhow::Result<f64> {
    let summary = fs::read_to_string("/proc/self/smaps_rollup")
        .context("cannot read this process's memory use")?;
    let resident = summary
        .lines()
        .find_map(|line| line.strip_prefix("Rss:")?.trim().strip_suffix(" kB")?.parse().ok());
    resident.context("/proc/self/smaps_rollup has no Rss line")
}
