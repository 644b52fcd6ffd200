//! The targets that have no peer: what an open NIC costs, and a cache hit's system calls.

use std::fs;

use anyhow::{Context, Result};

use crate::command::{self, Output};
use crate::software::untuned;

/// A figure that is taken once, and must stay under `ceiling`.
pub(crate) struct Limit {
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) ceiling: f64,
    pub(crate) measure: fn() -> Result<f64>,
}

/// Starting the program makes some calls too, which are shared out among thousands of hits.
const OTHER_CALLS_PER_HIT: f64 = 0.05;

pub(crate) const ALL: [Limit; 5] = [
    Limit {
        name: "footprint/open-time",
        title: "Opening a NIC, ms",
        ceiling: 2.0,
        measure: || Output::of("open-time")?.number("median"),
    },
    Limit {
        name: "footprint/open-memory",
        title: "An open NIC's memory, KiB",
        ceiling: 2048.0,
        measure: || Output::of("open-memory")?.number("median"),
    },
    Limit {
        name: "footprint/idle-cpu",
        title: "An idle NIC, % of a core",
        ceiling: 1.0,
        measure: || Output::of("idle-cpu")?.number("median"),
    },
    Limit {
        name: "cache/calls-memhooks",
        title: "System calls in a cache hit under memhooks",
        ceiling: OTHER_CALLS_PER_HIT,
        measure: || system_calls_per_hit("memhooks"),
    },
    Limit {
        name: "cache/calls-userfaultfd",
        title: "System calls in a cache hit under userfaultfd",
        ceiling: 1.0 + OTHER_CALLS_PER_HIT,
        measure: || system_calls_per_hit("userfaultfd"),
    },
];

/// All the calls of a whole run, as strace counts them, divided by its hits.
fn system_calls_per_hit(monitor: &str) -> Result<f64> {
    let summary = tempfile::NamedTempFile::new()?;
    let mut strace = untuned("strace");
    strace.args(["-f", "-c", "-U", "calls", "-o"]).arg(summary.path()).arg(command::PROGRAM);
    let output = Output::through(strace, &format!("mr-cache --entries 1 --monitor {monitor}"));
    let hits =
        output.context("counting needs the package strace")?.under(monitor)?.number("hits")?;
    let summary = fs::read_to_string(summary)?;
    let total =
        summary.lines().find_map(|line| line.strip_suffix("total")?.trim().parse::<f64>().ok());
    Ok(total.with_context(|| format!("strace printed no total: {summary}"))? / hits)
}
