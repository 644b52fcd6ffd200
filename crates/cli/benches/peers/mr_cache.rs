//! The targets for a hit in the registration cache: its time beside UCX's, and its system calls.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::child::Child;
use crate::huygens;
use crate::spread::Spread;

const ENTRIES: [usize; 2] = [1024, 524_288];
/// Starting the program makes some calls too, which are shared out among thousands of hits.
const OTHER_CALLS_PER_HIT: f64 = 0.05;

/// Measures and prints, and returns whether every target was met.
pub(crate) fn compare(libucp: &Path, rounds: usize) -> Result<bool> {
    let mut all_met = true;
    let mut judge = |is_met| {
        all_met &= is_met;
        if is_met { "met" } else { "missed" }
    };
    for entries in ENTRIES {
        let (mut hooked, mut ucx, mut probed) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..rounds {
            hooked.push(run_ours(Command::new(huygens::PROGRAM), "memhooks", entries)?.0);
            ucx.push(run_ucx(libucp, entries)?);
            probed.push(run_ours(Command::new(huygens::PROGRAM), "userfaultfd", entries)?.0);
        }
        let ratios: Vec<_> = hooked.iter().zip(&ucx).map(|(ours, theirs)| ours / theirs).collect();
        let [hooked, ucx, probed, ratio] = [hooked, ucx, probed, ratios].map(|it| Spread::of(&it));
        println!(
            "mr-cache, {entries} entries, ns: memhooks {hooked}, UCX {ucx}, userfaultfd {probed}"
        );
        println!(
            "mr-cache, {entries} entries: {ratio} x UCX's, target at most 1x: {}",
            judge(ratio.median <= 1.0)
        );
    }
    for (monitor, allowed) in [("memhooks", 0.0), ("userfaultfd", 1.0)] {
        let calls = system_calls_per_hit(monitor)?;
        let verdict = judge(calls <= allowed + OTHER_CALLS_PER_HIT);
        println!("mr-cache, {monitor}: {calls:.2} system calls a hit, target {allowed}: {verdict}");
    }
    Ok(all_met)
}

/// Adds our benchmark's arguments to `command`, and returns the median and the number of hits.
fn run_ours(mut command: Command, monitor: &str, entries: usize) -> Result<(f64, f64)> {
    command.args([
        "bench",
        "mr-cache",
        "--json",
        "--monitor",
        monitor,
        "--entries",
        &entries.to_string(),
    ]);
    let output = Child::spawn(format!("{command:?}"), command)?.finish()?;
    let result: serde_json::Value = serde_json::from_str(&output)?;
    let figures = result["median"].as_f64().zip(result["hits"].as_f64());
    figures
        .filter(|_| result["monitor"] == monitor)
        .with_context(|| format!("{monitor} did not run: {output}"))
}

fn run_ucx(libucp: &Path, entries: usize) -> Result<f64> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["--bench", "--ucx-worker", &entries.to_string(), "--ucx"]).arg(libucp);
    Ok(Child::spawn("UCX's side".into(), command)?.finish()?.trim().parse()?)
}

/// All the calls of a whole run, as strace counts them, divided by its hits.
fn system_calls_per_hit(monitor: &str) -> Result<f64> {
    let summary = tempfile::NamedTempFile::new()?;
    let mut strace = Command::new("strace");
    strace.args(["-f", "-c", "-U", "calls", "-o"]).arg(summary.path()).arg(huygens::PROGRAM);
    let (_, hits) = run_ours(strace, monitor, 1).context("counting needs the package strace")?;
    let summary = std::fs::read_to_string(summary)?;
    let total =
        summary.lines().find_map(|line| line.strip_suffix("total")?.trim().parse::<f64>().ok());
    Ok(total.with_context(|| format!("strace printed no total: {summary}"))? / hits)
}
