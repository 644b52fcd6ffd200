//! `huygens bench`: measures through the library, the driver's rings and the NIC.

#[cfg(feature = "sim")]
mod allreduce;
mod append;
mod footprint;
mod mr_cache;
mod rma;
mod sampling;

use std::path::PathBuf;

use anyhow::Context;
use clap::ValueEnum;
use huygens::Access;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use sampling::Samples;
use serde_json::json;

use crate::input::bad_input;
use crate::partner::{Leader, Side};
use crate::{Common, output};

const MAX_SIZE: usize = 1 << 30;
/// Asking whether to stop is a system call, so the target does it only now and then.
const POLLS_BETWEEN_CHECKS: usize = 1 << 16;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// What to measure
    name: Measure,
    /// The bytes in each write or read, such as 4096, 4k or 1MiB [default: 8, 1MiB for bandwidth, 4k for append]
    #[arg(long, value_name = "N", value_parser = huygens_config::value::size)]
    size: Option<usize>,
    /// For allreduce: the nodes in the largest group [default: 64]
    #[arg(long, value_name = "N")]
    nodes: Option<usize>,
    /// For allreduce: draws the times to this file
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    side: Side,
    #[command(flatten)]
    cache: mr_cache::Arguments,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Measure {
    /// A write, from posting until it is known to be visible
    WriteLat,
    /// A read, from posting until the data is there
    ReadLat,
    /// A 64-bit fetch-add, from posting until the old value is there
    AtomicLat,
    /// Writes a second, posted 64 at a time
    WriteRate,
    /// Bytes a second, in writes posted 8 at a time
    WriteBw,
    /// Bytes a second, in reads posted 8 at a time
    ReadBw,
    /// Opening a domain, which resets and initialises its NIC
    OpenTime,
    /// The memory that an open domain takes
    OpenMemory,
    /// The share of a core that an open domain takes when nothing happens
    IdleCpu,
    /// A hit in the registration cache
    MrCache,
    /// An append to a log in a file under TMPDIR, beside the same writes and syncs done locally
    Append,
    /// An allreduce in the seeded cluster's virtual time, offloaded and in software
    #[cfg(feature = "sim")]
    Allreduce,
}

#[derive(Debug, clap::Args)]
pub(crate) struct TargetArguments {
    size: usize,
    cpu: Option<usize>,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    let measure = arguments.name;
    let name =
        measure.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    let size = match (measure, arguments.size) {
        (Measure::Append, size) => Some(size.unwrap_or(append::DEFAULT_SIZE)),
        #[cfg(feature = "sim")]
        (Measure::Allreduce, _) => None,
        (Measure::WriteBw | Measure::ReadBw, None) => Some(1 << 20),
        (Measure::WriteLat | Measure::ReadLat | Measure::WriteRate | Measure::AtomicLat, None)
        | (Measure::AtomicLat, Some(8)) => Some(8),
        (_, None) => None,
        (
            Measure::WriteLat
            | Measure::ReadLat
            | Measure::WriteRate
            | Measure::WriteBw
            | Measure::ReadBw,
            Some(size),
        ) => Some(
            (1..=MAX_SIZE)
                .contains(&size)
                .then_some(size)
                .ok_or_else(|| bad_input!("--size must be from 1 byte to 1 GiB, not {size}"))?,
        ),
        (_, Some(_)) => {
            return Err(bad_input!("{name} has no choice of size; leave --size out").into());
        }
    };
    let Side { listen, peer } = &arguments.side;
    if size.is_none() && (*listen || peer.is_some()) {
        return Err(bad_input!("{name} runs in one process; leave --listen and --peer out").into());
    }
    if measure == Measure::Append && (*listen || peer.is_some()) {
        return Err(
            bad_input!("append starts its own server; leave --listen and --peer out").into()
        );
    }
    if measure != Measure::MrCache && arguments.cache.are_given() {
        return Err(bad_input!("--entries and --monitor are for mr-cache; leave them out").into());
    }
    if name != "allreduce" && (arguments.nodes.is_some() || arguments.plot.is_some()) {
        return Err(bad_input!("--nodes and --plot are for allreduce; leave them out").into());
    }
    let bytes = size.unwrap_or_default();
    let role = format!("bench {name} --size {bytes}");
    if *listen {
        let cpu = two_cores().map(|[_, second]| second);
        return hold_region(common, &TargetArguments { size: bytes, cpu }, Some(&role));
    }
    let pair = || rma::Pair::start(common, bytes, peer.as_ref(), &role);
    let gigabytes = f64::from(bytes as u32) / 1e9;
    let (samples, unit): (Samples, _) = match measure {
        Measure::WriteLat => (pair()?.writes(1, 256)?.map(|seconds| seconds * 1e6), "us"),
        Measure::ReadLat => (pair()?.reads(1, 256)?.map(|seconds| seconds * 1e6), "us"),
        Measure::AtomicLat => (pair()?.fetch_adds()?.map(|seconds| seconds * 1e6), "us"),
        Measure::WriteRate => (pair()?.writes(64, 4096)?.map(|seconds| 1e-6 / seconds), "M/s"),
        Measure::WriteBw => (pair()?.writes(8, 64)?.map(|seconds| gigabytes / seconds), "GB/s"),
        Measure::ReadBw => (pair()?.reads(8, 64)?.map(|seconds| gigabytes / seconds), "GB/s"),
        Measure::OpenTime => (footprint::open_milliseconds(common)?, "ms"),
        Measure::OpenMemory => (footprint::open_kibibytes(common)?, "KiB"),
        Measure::IdleCpu => (footprint::idle_percent(common)?, "%"),
        #[cfg(feature = "sim")]
        Measure::Allreduce => {
            let Arguments { size, nodes, plot, .. } = arguments;
            return allreduce::run(common, *size, *nodes, plot.as_deref());
        }
        Measure::Append => return append::run(common, bytes),
        Measure::MrCache => return mr_cache::run(common, &arguments.cache),
    };
    let [low, median, high] = [10, 50, 90].map(|percent| samples.percentile(percent));
    let count = samples.count();
    let of_size = size.map(|size| format!(", {size} bytes")).unwrap_or_default();
    output::result(
        common,
        || json!({ "name": name, "size": size, "median": median, "unit": unit, "p10": low, "p90": high, "samples": count }),
        || {
            [format!(
                "{name}{of_size}: {median:.3} {unit} (median of {count}; 10% to 90%: {low:.3} to {high:.3})"
            )]
        },
    )
}

pub(crate) fn run_target(common: &Common, arguments: &TargetArguments) -> anyhow::Result<()> {
    hold_region(common, arguments, None)
}

/// The second process only polls. It has a `role` if it is a listener.
fn hold_region(
    common: &Common,
    arguments: &TargetArguments,
    role: Option<&str>,
) -> anyhow::Result<()> {
    arguments.cpu.map_or(Ok(()), pin)?;
    let domain = common.open_domain()?;
    let region = domain.allocate(arguments.size, Access::REMOTE_READ | Access::REMOTE_WRITE)?;
    let mut initiator = Leader::share(common, &domain, &region, role)?;
    while !initiator.is_done()? {
        (0..POLLS_BETWEEN_CHECKS).try_for_each(|_| domain.progress())?;
    }
    Ok(())
}

/// The first two cores that this process may use, if it may use two.
fn two_cores() -> Option<[usize; 2]> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).ok()?;
    let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    Some([cores.next()?, cores.next()?])
}

/// Pins this thread, and the threads that it goes on to start.
fn pin(core: usize) -> anyhow::Result<()> {
    let mut only = CpuSet::new();
    only.set(core)
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &only))
        .with_context(|| format!("cannot pin to core {core}"))
}
