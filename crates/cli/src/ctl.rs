//! `huygens ctl`: talks to a running process.

use std::time::Duration;

use clap::{Subcommand, ValueEnum};
use huygens_ctl::{
    DomainRegions, OperationCounts, PowerCut, Regions, Request, Statistics, TrimAction, TrimStatus,
    Usage,
};
use indicatif::HumanBytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::input::{self, BadInput, bad_input};
use crate::{Common, output};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The id of a process of yours that has HUYGENS_CTL=1, or of a huygens command
    #[arg(value_name = "PID")]
    #[expect(clippy::doc_markdown, reason = "this is the text of --help")]
    process: u32,
    #[command(subcommand)]
    question: Question,
}

#[derive(Debug, Subcommand)]
enum Question {
    /// Show the registration cache's counters and monitor, and pinned and resident memory
    Stats,
    /// Show live regions, cached mappings, and what has lately happened to them
    Regions {
        /// Show only what holds this address, such as 0x7f3a5c001000
        #[arg(long, value_name = "A", value_parser = address)]
        address: Option<usize>,
    },
    /// Give free heap memory and idle pins back to the kernel
    Trim {
        #[arg(ignore_case = true)]
        action: Trim,
    },
    /// Kill a process on the simulator, and leave in its files only what was persistent
    PowerCut,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Trim {
    /// Trim at intervals, until the process exits
    Enable,
    /// Stop trimming at intervals
    Disable,
    /// Show the settings
    Status,
    /// Trim now
    Call,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    let process = arguments.process;
    match arguments.question {
        Question::Stats => ask(common, process, Request::Stats, describe_statistics),
        Question::Regions { address } => {
            ask(common, process, Request::Regions { address }, |regions: &Regions| {
                let lines: Vec<_> = regions.domains.iter().flat_map(describe_regions).collect();
                if lines.is_empty() { vec!["no NIC is open".into()] } else { lines }
            })
        }
        Question::Trim { action } => {
            let action = match action {
                Trim::Enable => TrimAction::Enable,
                Trim::Disable => TrimAction::Disable,
                Trim::Status => TrimAction::Status,
                Trim::Call => TrimAction::Call,
            };
            ask(common, process, Request::Trim(action), describe_trim)
        }
        Question::PowerCut => cut_power(common, process),
    }
}

fn cut_power(common: &Common, process: u32) -> anyhow::Result<()> {
    let PowerCut { files, failure } = huygens_ctl::cut_power(process)?;
    if let Some(failure) = failure {
        anyhow::bail!("process {process} has ended, but its files may hold too much: {failure}");
    }
    let left = files.iter().map(|file| format!("{file:?} holds only what was persistent"));
    output::result(
        common,
        || serde_json::json!({ "process": process, "files": files }),
        || [format!("process {process} has lost its power")].into_iter().chain(left),
    )
}

fn ask<Reply: Serialize + DeserializeOwned>(
    common: &Common,
    process: u32,
    request: Request,
    describe: impl FnOnce(&Reply) -> Vec<String>,
) -> anyhow::Result<()> {
    let reply: Reply = huygens_ctl::ask(process, request)?;
    output::result(common, || serde_json::json!(reply), || describe(&reply))
}

fn address(text: &str) -> Result<usize, BadInput> {
    match input::number(text)?[..] {
        [address] => Ok(address as usize),
        _ => Err(bad_input!("{text:?} is too long for an address; give at most 16 hex digits")),
    }
}

fn row(name: &str, value: impl std::fmt::Display) -> String {
    format!("{name:<16}{value}")
}

fn human(bytes: usize) -> String {
    HumanBytes(bytes as u64).to_string()
}

fn describe_usage(now: Usage, before: Option<Usage>) -> [String; 3] {
    let change = |name, field: fn(Usage) -> usize| match before {
        Some(before) => row(name, format!("{}, was {}", human(field(now)), human(field(before)))),
        None => row(name, human(field(now))),
    };
    [
        change("resident", |usage| usage.resident_bytes),
        change("pinned", |usage| usage.pinned_bytes),
        change("kernel's pins", |usage| usage.kernel_pinned_bytes),
    ]
}

fn describe_statistics(statistics: &Statistics) -> Vec<String> {
    let mut lines = vec![
        row("hits", statistics.hits),
        row("misses", format!("{}, of which {} not kept", statistics.misses, statistics.uncached)),
        row("evictions", statistics.evictions),
        row("invalidations", statistics.invalidations),
    ];
    lines.extend(describe_usage(statistics.usage, None));
    for domain in &statistics.domains {
        let of =
            |limit: Option<String>| limit.map_or(String::new(), |limit| format!(" of {limit}"));
        let max_count = of(domain.max_count.map(|count| count.to_string()));
        let max_size = of(domain.max_size.map(human));
        lines.extend([
            format!("node {}", domain.node),
            row("    monitor", format!("{} ({})", domain.monitor, domain.monitor_reason)),
            row("    entries", format!("{}{max_count}", domain.entries)),
            row("    cached", format!("{}{max_size}", human(domain.cached_bytes))),
            row("    regions", domain.regions),
        ]);
        lines.extend(domain.operations.iter().map(describe_operations));
    }
    lines
}

fn describe_operations(counts: &OperationCounts) -> String {
    let OperationCounts { operation, count, failures, bytes, .. } = counts;
    let [p50, p90, p99, max] =
        [counts.p50_ns, counts.p90_ns, counts.p99_ns, counts.max_ns].map(Duration::from_nanos);
    let totals = format!("{count}, {failures} failed, {}", HumanBytes(*bytes));
    let latencies = format!("p50 {p50:.1?}, p90 {p90:.1?}, p99 {p99:.1?}, max {max:.1?}");
    row(&format!("    {} ", operation.escape_debug()), format!("{totals}; {latencies}"))
}

fn describe_regions(domain: &DomainRegions) -> Vec<String> {
    let span = |address: usize, bytes: usize| {
        format!("{address:#014x}..{:#014x} {bytes:>11}", address.saturating_add(bytes))
    };
    let regions = domain.regions.iter().map(|region| {
        let name =
            if region.name.is_empty() { String::new() } else { format!("{:?} ", region.name) };
        let (span, caller) = (span(region.address, region.bytes), region.caller.escape_debug());
        format!("{span}  {}  {name}from {caller}", region.rights)
    });
    let cache = domain.cache.iter().map(|entry| {
        let access = if entry.writable { "read-write" } else { "read-only" };
        format!("{}  {access}  users: {}", span(entry.address, entry.bytes), entry.users)
    });
    let history = domain.history.iter().map(|event| {
        let time = event.unix_microseconds;
        let (span, seconds, rest) =
            (span(event.address, event.bytes), time / 1_000_000, time % 1_000_000);
        format!("{span}  {seconds}.{rest:06}  {}", event.kind)
    });
    let mut lines = vec![format!("node {}", domain.node)];
    let sections: [(_, Vec<_>); 3] = [
        ("regions", regions.collect()),
        ("cache", cache.collect()),
        ("history", history.collect()),
    ];
    for (heading, rows) in sections {
        lines.push(format!("  {heading}:{}", if rows.is_empty() { " none" } else { "" }));
        lines.extend(rows.iter().map(|row| format!("    {row}")));
    }
    lines
}

fn describe_trim(status: &TrimStatus) -> Vec<String> {
    let arenas =
        status.arena_max.map_or("glibc's own limit".into(), |max| format!("at most {max}"));
    let mut lines = vec![
        row("trimming", if status.enabled { "enabled" } else { "disabled" }),
        row("interval", format!("{} s", status.interval_seconds)),
        row("trims so far", status.calls),
        row("arenas", arenas),
    ];
    lines.extend(describe_usage(status.usage, status.before));
    lines
}
