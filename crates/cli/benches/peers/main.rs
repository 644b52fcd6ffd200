//! Measures Huygens beside libfabric, UCX and itself, and judges the ratios. `just bench` installs
//! the peers and runs this.
//!
//! Timings drift with load and with where the cores are, so each round runs both sides of a row
//! back to back, and a verdict rests on the ratios within rounds.

mod cache;
mod child;
mod command;
mod limits;
mod line_trip;
mod memory;
#[path = "../../tests/ofi/network.rs"]
#[allow(dead_code, clippy::unwrap_used, reason = "the provider's tests use the rest of it")]
mod network;
mod pair;
mod pingpong;
mod plot;
mod report;
mod rma;
mod rounds;
mod rows;
mod run;
mod scale;
mod software;
mod statistics;

use std::env;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::pair::Role;
use crate::rounds::Figures;
use crate::rows::Row;
use crate::run::Run;
use crate::software::Software;

const FULL_ROUNDS: NonZeroUsize = NonZeroUsize::new(30).unwrap();

/// Measures Huygens beside its peers, and prints the results as Markdown.
///
/// Exits with 1 if a target that must be reached is missed or cannot be measured, and with 2 on an
/// error.
#[derive(Parser)]
#[command(bin_name = "just bench")]
struct Arguments {
    /// Run only the rows whose names hold one of these, such as shm/ or write-bw
    filters: Vec<String>,

    /// How many times to run each side of each row
    #[arg(long, value_name = "N", default_value_t = FULL_ROUNDS)]
    rounds: NonZeroUsize,

    /// Where to draw the plot [default: docs/speed.svg after a full run, and else nowhere]
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,

    /// Print the names of the rows, and measure nothing
    #[arg(long)]
    list: bool,

    /// The folder whose lib holds libfabric 2 and UCX [default: the one that `just bench` installs]
    #[arg(long, value_name = "FOLDER")]
    peers: Option<PathBuf>,

    #[arg(long = "bench", hide = true)]
    _passed_by_cargo_bench: bool,

    /// Be one process of a run.
    #[arg(long, hide = true, value_parser = |text: &str| serde_json::from_str::<(Run, Role)>(text))]
    worker: Option<(Run, Role)>,
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, with the test harness's arguments and no `--bench`.
    if !env::args_os().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let arguments = Arguments::parse();
    let software = Software::at(arguments.peers.as_deref());
    let outcome = match arguments.worker {
        Some((run, role)) => run.work(role, &software).map(|()| true),
        None => compare(&arguments, &software),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Returns whether every target that must be reached was.
fn compare(arguments: &Arguments, software: &Software) -> Result<bool> {
    let Arguments { filters, rounds, .. } = arguments;
    let is_wanted = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(it));
    let rows: Vec<_> = rows::all().into_iter().filter(|row| is_wanted(&row.name)).collect();
    let limits: Vec<_> = limits::ALL.iter().filter(|limit| is_wanted(limit.name)).collect();
    let names: Vec<_> =
        rows.iter().map(|row| &*row.name).chain(limits.iter().map(|limit| limit.name)).collect();
    for filter in filters {
        let is_used = names.iter().any(|name| name.contains(filter));
        ensure!(is_used, "no row's name holds {filter:?}; --list prints the names");
    }
    if arguments.list {
        println!("{}", names.join("\n"));
        return Ok(true);
    }

    // This process must still have one thread.
    network::leave_the_hosts();
    let no_namespace = network::lack();
    let (left_out, rows): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row: &Row| no_namespace.is_some() && row.listens_everywhere());

    let ([first, second], versions) = (pair::cores()?, software.versions()?);
    let figures = Figures::collect(&rows, rounds.get(), software)?;
    let comparisons: Vec<_> = rows.iter().map(|row| figures.compare(row)).collect();
    println!("Rounds: {rounds}. Cores: {first} and {second}. Peers: {versions}.");
    let mut all_met = report::print_comparisons(&comparisons);
    all_met &= report::print_limits(&limits)?;
    for row in &left_out {
        println!(
            "\n**{} was not measured.** fi_pingpong listens on every address, so it runs only in a \
             network namespace that has nothing but loopback; {}.",
            row.name,
            no_namespace.as_deref().unwrap_or_default()
        );
    }

    let is_full = filters.is_empty() && left_out.is_empty() && *rounds >= FULL_ROUNDS;
    if let Some(path) = arguments.plot.as_deref().or(is_full.then_some(Path::new("docs/speed.svg")))
    {
        plot::draw(&comparisons, rounds.get(), &software::in_tree(path))?;
        eprintln!("The plot is in {}.", path.display());
    }
    Ok(all_met && left_out.is_empty())
}
