//! Results go to standard output, and everything else to standard error.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::Context;
use serde_json::Value;

use crate::Common;

/// Whoever reads our output has stopped, as `head` does. That is no failure.
#[derive(Debug)]
pub(crate) struct ReaderLeft;

impl Display for ReaderLeft {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("standard output was closed")
    }
}

impl std::error::Error for ReaderLeft {}

/// Prints one line of a result.
pub(crate) fn line(text: impl Display) -> anyhow::Result<()> {
    written(writeln!(io::stdout(), "{text}"))
}

/// Explains the outcome of a write to standard output.
pub(crate) fn written(outcome: io::Result<()>) -> anyhow::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints one line that is not part of a result.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Prints a result in the form that was asked for.
pub(crate) fn result<Lines: IntoIterator<Item: Display>>(
    common: &Common,
    json: impl FnOnce() -> Value,
    text: impl FnOnce() -> Lines,
) -> anyhow::Result<()> {
    if common.json { line(json()) } else { text().into_iter().try_for_each(line) }
}

/// One field of a structure or a register, as a line of text.
pub(crate) fn field(name: &str, value: u64) -> String {
    if value < 10 {
        format!("    {name:<28} {value}")
    } else {
        format!("    {name:<28} {value:#x} ({value})")
    }
}
