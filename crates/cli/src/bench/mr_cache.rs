//! What a hit in the registration cache costs: finding a page's entry, and letting it go.
//!
//! No NIC takes part, since a hit never reaches one. A registration is just its range, which is
//! also how more entries fit than an IOMMU has mappings.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::Instant;

use anyhow::ensure;
use huygens_bus::{Memory, PAGE_BYTES};
use huygens_mr_cache::{Access, Cache, MonitorChoice, Settings};
use nix::unistd::{SysconfVar, sysconf};
use serde_json::json;

use super::sampling::Samples;
use crate::input::bad_input;
use crate::{Common, output};

const MAX_ENTRIES: usize = 1 << 22;
const HITS_PER_SAMPLE: u32 = 4096;

#[derive(Debug, Default, clap::Args)]
#[group(id = "cache")]
pub(super) struct Arguments {
    /// For mr-cache: how many entries the cache holds [default: 1024]
    #[arg(long, value_name = "N", value_parser = huygens_config::value::size)]
    entries: Option<usize>,
    /// For mr-cache: the monitor, in place of the variable FI_MR_CACHE_MONITOR
    #[arg(long, value_name = "NAME")]
    #[expect(clippy::doc_markdown, reason = "this is the text of --help")]
    monitor: Option<MonitorChoice>,
}

impl Arguments {
    pub(super) fn are_given(&self) -> bool {
        self.entries.is_some() || self.monitor.is_some()
    }
}

pub(super) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    let entries = arguments.entries.unwrap_or(1024);
    ensure!(
        (1..=MAX_ENTRIES).contains(&entries),
        bad_input!("--entries must be from 1 to {MAX_ENTRIES}, not {entries}")
    );
    let mut settings =
        Settings::default().changed_by_environment().map_err(|error| bad_input!("{error}"))?;
    (settings.max_count, settings.max_bytes) = (entries, usize::MAX);
    settings.monitor = arguments.monitor.clone().unwrap_or(settings.monitor);
    let cache = Cache::new(settings);
    let monitor = cache.monitor();

    // The pages are never touched. A gap after each keeps them apart where pages are larger.
    let stride = 2 * usize::try_from(sysconf(SysconfVar::PAGE_SIZE)?.unwrap_or(0))?.max(PAGE_BYTES);
    let memory = Memory::zeroed(entries * stride)?;
    let is_served = |entry: usize| {
        let start = memory.as_ptr().addr().get() + entry * stride;
        let register = |bytes, _| Ok::<_, Infallible>(bytes);
        let Ok(lease) =
            cache.get(black_box(start..start + PAGE_BYTES), Access::ReadWrite, register);
        lease.registration.start + lease.offset == start
    };
    let filling = Instant::now();
    ensure!((0..entries).all(is_served), "the cache gave a registration of other pages");
    let miss = filling.elapsed().as_secs_f64() * 1e9 / f64::from(entries as u32);
    ensure!(
        cache.statistics().entries == entries,
        "nothing is cached: the monitor is {monitor}; try another, such as --monitor memhooks"
    );

    let mut random = 1_u64;
    let samples = Samples::over_time(|| {
        let start = Instant::now();
        for _ in 0..HITS_PER_SAMPLE {
            random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            let entry = ((random >> 32) as usize * entries) >> 32;
            ensure!(is_served(entry), "the cache gave a registration of other pages");
        }
        Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(HITS_PER_SAMPLE))
    })?;
    let statistics = cache.statistics();
    ensure!(statistics.misses == entries as u64, "some of the timed requests missed");

    let [low, median, high] = [10, 50, 90].map(|percent| samples.percentile(percent));
    output::result(
        common,
        || {
            json!({
                "name": "mr-cache", "median": median, "unit": "ns", "p10": low, "p90": high,
                "samples": samples.count(), "entries": entries, "monitor": monitor.name,
                "hits": statistics.hits, "miss": miss,
            })
        },
        || {
            [
                format!(
                    "mr-cache, {entries} entries: {median:.1} ns a hit (median of {}; 10% to 90%: {low:.1} to {high:.1}), {miss:.0} ns a miss",
                    samples.count()
                ),
                format!("monitor: {monitor}"),
            ]
        },
    )
}
