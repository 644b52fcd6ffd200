//! Compares Huygens with libfabric's shm provider, or its registration cache with UCX's, side by
//! side on this machine.
//!
//! ```text
//! cargo bench --bench peers -- [--rounds N] [--libfabric PATH] [MEASURE]...
//! cargo bench --bench peers -- [--rounds N] --ucx PATH
//! ```
//!
//! Timings drift with load and core placement, so every round runs both sides back to back and the
//! verdict rests on the ratios within rounds. Exits with 1 on a missed target and 2 on an error.

mod child;
mod comparison;
mod footprint;
mod huygens;
mod measure;
mod mr_cache;
mod report;
mod shm;
mod spread;
mod ucx;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::comparison::Samples;
use crate::measure::Measure;

/// Compares Huygens with libfabric's shm provider
#[derive(Parser)]
struct Arguments {
    /// What to measure [default: everything]
    measures: Vec<Measure>,

    /// How many times to run each side of each measure
    #[arg(long, value_name = "N", default_value = "10")]
    rounds: NonZeroUsize,

    /// The libfabric shared library to compare with
    #[arg(long, value_name = "PATH", default_value = "libfabric.so.1")]
    libfabric: PathBuf,

    /// Compare the registration cache instead, with that of this libucp.so.0
    #[arg(long, value_name = "PATH", conflicts_with_all = ["measures", "libfabric"])]
    ucx: Option<PathBuf>,

    #[arg(long, hide = true, requires = "ucx")]
    ucx_worker: Option<usize>,

    #[arg(long = "bench", hide = true)]
    _passed_by_cargo_bench: bool,

    #[arg(long, hide = true, requires = "measures")]
    worker: Option<shm::Role>,
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, with the test harness's arguments and no `--bench`.
    if !std::env::args_os().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let arguments = Arguments::parse();
    let outcome = match (arguments.worker, &arguments.ucx, arguments.ucx_worker) {
        (_, Some(libucp), Some(entries)) => ucx::hit_nanoseconds(libucp, entries).map(|median| {
            println!("{median}");
            ExitCode::SUCCESS
        }),
        (_, Some(libucp), None) => mr_cache::compare(libucp, arguments.rounds.get()).map(verdict),
        (Some(role), ..) => {
            shm::work(role, arguments.measures[0], &arguments.libfabric).map(|()| ExitCode::SUCCESS)
        }
        (None, ..) => compare(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn compare(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { measures, rounds, libfabric, .. } = arguments;
    let version = shm::Libfabric::load(libfabric)?.version();
    let [initiator_core, target_core] = shm::cores()?;
    println!(
        "libfabric {version} ({}), cores {initiator_core} and {target_core}, rounds: {rounds}",
        libfabric.display()
    );

    let mut samples: Vec<_> = Measure::value_variants()
        .iter()
        .filter(|measure| measures.is_empty() || measures.contains(measure))
        .map(|&measure| Samples::new(measure))
        .collect();
    for round in 1..=rounds.get() {
        eprintln!("round {round} of {rounds}");
        for of_measure in &mut samples {
            of_measure.run_round(libfabric)?;
        }
    }

    let comparisons: Vec<_> = samples.iter().map(Samples::compare).collect();
    report::print_table(&comparisons);
    let mut all_met = report::print_verdicts(&comparisons);
    if measures.is_empty() {
        all_met &= footprint::print_verdicts()?;
    }
    Ok(verdict(all_met))
}

fn verdict(all_met: bool) -> ExitCode {
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
