//! What happened on which host, and when, for someone who must find out why a run failed.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};

use huygens_bus::{Timestamp, lock};
use huygens_cassini::NodeId;

/// Older lines are forgotten.
const MAX_LINES: usize = 10_000;

/// Lines of text in the order of their times. Clones refer to the same one.
#[derive(Clone, Debug, Default)]
pub struct Timeline(Arc<Mutex<Lines>>);

#[derive(Debug, Default)]
struct Lines {
    now: Timestamp,
    kept: VecDeque<(Timestamp, NodeId, String)>,
    forgotten: u64,
}

impl Timeline {
    /// Sets the time of the lines that follow.
    pub fn set_time(&self, now: Timestamp) {
        lock(&self.0).now = now;
    }

    /// Adds a line.
    pub fn note(&self, node: NodeId, text: impl fmt::Display) {
        let text = text.to_string();
        let mut lines = lock(&self.0);
        if lines.kept.len() >= MAX_LINES {
            lines.kept.pop_front();
            lines.forgotten += 1;
        }
        let now = lines.now;
        lines.kept.push_back((now, node, text));
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = lock(&self.0);
        if lines.forgotten > 0 {
            writeln!(formatter, "({} earlier lines are left out)", lines.forgotten)?;
        }
        lines.kept.iter().try_for_each(|(time, node, text)| {
            let microseconds = time.since_origin().as_secs_f64() * 1e6;
            writeln!(formatter, "{microseconds:12.3} µs  node {node}  {text}")
        })
    }
}
