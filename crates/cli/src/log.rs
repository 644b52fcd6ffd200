//! `huygens log`: a durable log that another process appends to.

use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use clap::{Args, Subcommand};
use huygens::log::{LogAddress, LogReader, LogServer, LogSummary, LogWriter, Record};
use serde_json::{Value, json};

use crate::output::ReaderLeft;
use crate::{Common, output};

const DEFAULT_BYTES: usize = 64 << 20;
/// The lines that are waiting go into one commit, up to about this much.
const GROUP_BYTES: usize = 1 << 20;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Hold a log until interrupted. The first line of output is its address
    Serve {
        /// A log, a file to create, or a device-DAX node that holds only zeros
        file: PathBuf,
        /// The size of a file that is created, such as 64k or 1GiB [default: 64MiB]
        #[arg(long, value_name = "N", value_parser = huygens_config::value::size)]
        size: Option<usize>,
    },
    /// Append each line of standard input, and print its number once it is durable
    Append {
        /// The line that `log serve` printed
        address: LogAddress,
    },
    /// Print the committed records, a line each
    Cat { file: PathBuf },
    /// Check the header and every committed record
    Check { file: PathBuf },
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    match &arguments.action {
        Action::Serve { file, size } => serve(common, file, *size),
        Action::Append { address } => append(common, address),
        Action::Cat { file } => cat(common, file),
        Action::Check { file } => {
            let summary = LogReader::open(file)?.check()?;
            output::result(common, || summary_json(summary), || [describe(summary)])
        }
    }
}

fn summary_json(summary: LogSummary) -> Value {
    let LogSummary { records, epoch, used_bytes, capacity_bytes, .. } = summary;
    json!({ "records": records, "epoch": epoch, "used_bytes": used_bytes, "capacity_bytes": capacity_bytes })
}

fn describe(summary: LogSummary) -> String {
    let LogSummary { records, epoch, used_bytes, capacity_bytes, .. } = summary;
    let noun = if records == 1 { "record" } else { "records" };
    format!("{records} {noun} intact, in {used_bytes} of {capacity_bytes} bytes; epoch {epoch}")
}

fn serve(common: &Common, file: &Path, size: Option<usize>) -> anyhow::Result<()> {
    let (domain, existed) = (common.open_domain()?, file.exists());
    let mut server =
        LogServer::open_or_create(&domain, file, size.unwrap_or(DEFAULT_BYTES) as u64)?;
    let (address, platform) = (server.address(), server.platform());
    output::result(
        common,
        || json!({ "address": address.to_string(), "platform": platform.to_string(), "log": summary_json(server.recovered()) }),
        || [address],
    )?;
    output::note(format_args!("serving on platform {platform}: {}", describe(server.recovered())));
    if existed && size.is_some() {
        output::note("--size is only for a new file, so this log keeps its own");
    }
    loop {
        if server.admit(Duration::MAX)? {
            let LogSummary { records, epoch, .. } = server.recovered();
            output::note(format_args!(
                "admitted the writer of epoch {epoch}, after record {records}"
            ));
        }
    }
}

fn append(common: &Common, address: &LogAddress) -> anyhow::Result<()> {
    let mut writer = LogWriter::connect(&common.open_domain()?, address)?;
    let before = writer.committed();
    let outcome = append_lines(&mut writer, !common.json);
    if common.json {
        let (last, records) = (writer.committed(), writer.committed() - before);
        let [first, last] = [before + 1, last].map(|number| (records > 0).then_some(number));
        let result =
            json!({ "records": records, "first": first, "last": last, "epoch": writer.epoch() });
        return outcome.and(output::line(result));
    }
    outcome
}

fn append_lines(writer: &mut LogWriter, mut prints_numbers: bool) -> anyhow::Result<()> {
    let mut input = BufReader::with_capacity(GROUP_BYTES, io::stdin().lock());
    loop {
        // The lines before one that fails are committed all the same.
        let has_more = push_waiting_lines(&mut input, writer);
        let numbers: Vec<_> = writer.commit()?.map(|number| number.to_string()).collect();
        if prints_numbers && !numbers.is_empty() {
            match output::line(numbers.join("\n")) {
                // The rest of the input is still to be appended.
                Err(error) if error.is::<ReaderLeft>() => prints_numbers = false,
                printed => printed?,
            }
        }
        if !has_more? {
            return Ok(());
        }
    }
}

/// Waits for one line, and takes those that have come with it. Returns false at the input's end.
fn push_waiting_lines(
    input: &mut BufReader<impl Read>,
    writer: &mut LogWriter,
) -> anyhow::Result<bool> {
    let mut line = Vec::new();
    loop {
        line.clear();
        // A line that is cut short here is too long for the log either way.
        let longest = writer.room().min(LogWriter::MAX_COMMIT_BYTES);
        let read = input.by_ref().take(longest + 1).read_until(b'\n', &mut line);
        if read.context("cannot read standard input")? == 0 {
            return Ok(false);
        }
        writer.push(line.strip_suffix(b"\n").unwrap_or(&line))?;
        if !input.buffer().contains(&b'\n') {
            return Ok(true);
        }
    }
}

/// The records before any damage are printed, and in JSON the list is still closed.
fn cat(common: &Common, file: &Path) -> anyhow::Result<()> {
    let mut failure = None;
    let records =
        LogReader::open(file)?.map_while(|it| it.map_err(|error| failure = Some(error)).ok());
    let mut out = BufWriter::new(io::stdout().lock());
    let printed =
        if common.json { print_json(records, &mut out) } else { print_lines(records, &mut out) };
    output::written(printed.and_then(|()| out.flush()))?;
    failure.map_or(Ok(()), |error| Err(error.into()))
}

/// A terminal is shown control characters, and does not obey them.
fn print_lines(mut records: impl Iterator<Item = Record>, out: &mut impl Write) -> io::Result<()> {
    let is_terminal = io::stdout().is_terminal();
    records.try_for_each(|Record { bytes, .. }| {
        if is_terminal {
            return writeln!(out, "{}", escape_controls(&String::from_utf8_lossy(&bytes)));
        }
        out.write_all(&bytes).and_then(|()| out.write_all(b"\n"))
    })
}

fn escape_controls(text: &str) -> String {
    let escape = |c: char| {
        if c.is_control() && c != '\t' { c.escape_default().to_string() } else { c.to_string() }
    };
    text.chars().map(escape).collect()
}

fn print_json(records: impl Iterator<Item = Record>, out: &mut impl Write) -> io::Result<()> {
    write!(out, "[")?;
    for Record { number, epoch, bytes, .. } in records {
        let record = match str::from_utf8(&bytes) {
            Ok(text) => json!({ "number": number, "epoch": epoch, "text": text }),
            Err(_) => json!({ "number": number, "epoch": epoch, "hex": hex::encode(&bytes) }),
        };
        write!(out, "{}{record}", if number == 1 { "" } else { "," })?;
    }
    writeln!(out, "]")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_terminal_gets_no_control_characters() {
        assert_eq!(super::escape_controls("a\tü\x1b[2J\r\n"), "a\tü\\u{1b}[2J\\r\\n");
    }
}
