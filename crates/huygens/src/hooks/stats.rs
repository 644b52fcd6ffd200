//! The hook `stats`.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hdrhistogram::Histogram;
use huygens_bus::{ForkGuard, Host, lock};
use huygens_cassini::NodeId;

use super::exit::Finish;
use super::{Call, Hook, Outcome};
use crate::OperationKind;

const SIGNIFICANT_DIGITS: u8 = 2;

/// The completed operations of one kind. The latencies are right to 1%.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperationStatistics {
    /// Their kind.
    pub kind: OperationKind,
    /// How many there were.
    pub count: u64,
    /// How many of them failed.
    pub failures: u64,
    /// The [bytes](Call::bytes) of those that succeeded.
    pub bytes: u64,
    /// Half took no longer than this.
    pub median: Duration,
    /// 90% took no longer than this.
    pub percentile_90: Duration,
    /// 99% took no longer than this.
    pub percentile_99: Duration,
    /// The longest that one took.
    pub longest: Duration,
}

#[derive(Debug)]
pub(super) struct Stats {
    tallies: Mutex<BTreeMap<OperationKind, Tally>>,
    has_printed: AtomicBool,
    node: NodeId,
    fork_guard: ForkGuard,
}

#[derive(Debug)]
struct Tally {
    failures: u64,
    bytes: u64,
    nanoseconds: Histogram<u64>,
}

impl Stats {
    pub(super) fn new(host: &Host, node: NodeId) -> Arc<Self> {
        let (tallies, has_printed) = Default::default();
        Arc::new(Self { tallies, has_printed, node, fork_guard: host.fork_guard.clone() })
    }

    pub(super) fn summarise(&self) -> Vec<OperationStatistics> {
        let summarise = |(&kind, tally): (&OperationKind, &Tally)| {
            let at = |quantile| Duration::from_nanos(tally.nanoseconds.value_at_quantile(quantile));
            OperationStatistics {
                kind,
                count: tally.nanoseconds.len(),
                failures: tally.failures,
                bytes: tally.bytes,
                median: at(0.5),
                percentile_90: at(0.9),
                percentile_99: at(0.99),
                longest: at(1.0),
            }
        };
        lock(&self.tallies).iter().map(summarise).collect()
    }

    fn table(&self) -> String {
        let title = format!("huygens[{}]: stats of node {}", std::process::id(), self.node);
        let rows = self.summarise();
        if rows.is_empty() {
            return title + ": no operations\n";
        }
        let mut table = title + "\n  operation             count  failed          bytes";
        table += "     p50 us     p90 us     p99 us     max us\n";
        for row in rows {
            let (name, OperationStatistics { count, failures, bytes, .. }) = (row.kind.name(), row);
            write!(table, "  {name:<16} {count:>10} {failures:>7} {bytes:>14}").ok();
            for latency in [row.median, row.percentile_90, row.percentile_99, row.longest] {
                write!(table, " {:>10.2}", latency.as_secs_f64() * 1e6).ok();
            }
            table.push('\n');
        }
        table
    }
}

impl Hook for Stats {
    fn completed(&self, call: &Call<'_>, outcome: &Outcome<'_>) {
        let mut tallies = lock(&self.tallies);
        let tally = tallies.entry(call.kind).or_insert_with(|| Tally {
            failures: 0,
            bytes: 0,
            nanoseconds: Histogram::new(SIGNIFICANT_DIGITS).expect("the digits are from 0 to 5"),
        });
        match outcome.result {
            Ok(()) => tally.bytes = tally.bytes.saturating_add(call.bytes),
            Err(_) => tally.failures += 1,
        }
        // It grows to hold any latency of under a century.
        tally.nanoseconds.record(outcome.latency.as_nanos() as u64).ok();
    }
}

impl Finish for Stats {
    /// One write, so that the tables of a job's processes do not mix.
    fn finish(&self) {
        if !self.fork_guard.is_inherited() && !self.has_printed.swap(true, Relaxed) {
            io::stderr().write_all(self.table().as_bytes()).ok();
        }
    }
}

impl Drop for Stats {
    fn drop(&mut self) {
        self.finish();
    }
}
