//! The time that each step of the demo takes, and progress while it runs.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{BinaryBytes, ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use crate::{Common, output};

/// Smaller files are done before a person could read about it.
const PROGRESS_FROM_BYTES: u64 = 64 << 20;

/// Adds the time that `step` takes to `total`.
pub(super) fn timed<T>(total: &mut Duration, step: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let value = step();
    *total += start.elapsed();
    value
}

/// Prints each step as it ends, and keeps them for the JSON result.
#[derive(Debug)]
pub(super) struct Steps<'run> {
    common: &'run Common,
    done: Vec<Value>,
}

impl<'run> Steps<'run> {
    pub(super) fn new(common: &'run Common) -> Self {
        Self { common, done: Vec::new() }
    }

    pub(super) fn report(&mut self, name: &str, time: Duration, detail: &str) {
        let line = format!("{name:<9}{:>10.3} ms  {detail}", time.as_secs_f64() * 1e3);
        if self.common.json {
            output::note(line);
        } else {
            // The copy is still made if nobody reads this. The last line reports the failure.
            let _ = output::line(line);
        }
        self.done.push(json!({ "name": name, "seconds": time.as_secs_f64() }));
    }

    pub(super) fn into_json(self) -> Value {
        self.done.into()
    }
}

/// A bar on a terminal, and otherwise a line for each tenth of the file.
#[derive(Debug)]
pub(super) struct Progress {
    total: Option<u64>,
    bar: Option<ProgressBar>,
    lines_printed: u64,
}

impl Progress {
    /// `total` is `None` for a pipe.
    pub(super) fn new(total: Option<u64>) -> Self {
        Self { total, bar: None, lines_printed: 0 }
    }

    pub(super) fn advance_to(&mut self, sent: u64) {
        if self.total.unwrap_or(sent) < PROGRESS_FROM_BYTES {
            return;
        }
        if io::stderr().is_terminal() {
            return self.bar.get_or_insert_with(|| new_bar(self.total)).set_position(sent);
        }
        let due = sent / self.total.map_or(4 * PROGRESS_FROM_BYTES, |total| total / 10);
        if due > self.lines_printed {
            self.lines_printed = due;
            let of_total = self.total.map(|total| format!(" of {}", BinaryBytes(total)));
            output::note(format_args!(
                "sent {}{}",
                BinaryBytes(sent),
                of_total.unwrap_or_default()
            ));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn new_bar(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => {
            (ProgressBar::new(total), "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}")
        }
        None => (ProgressBar::no_length(), "{bytes}, {bytes_per_sec}"),
    };
    bar.with_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    )
}
