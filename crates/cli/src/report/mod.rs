//! The report that `selftest` writes and `replay` reads: all that passed between the driver and a
//! card. It is text, a record on each line, and `docs/bring-up.md` gives the format.

#![cfg_attr(not(feature = "sim"), expect(dead_code, reason = "only `replay` reads a report"))]

mod record;
mod recorder;
mod writer;

use std::path::Path;

pub(crate) use record::{Progression, Record};
pub(crate) use recorder::Recorder;

use crate::input::{self, BadInput, bad_input};
use crate::output;

const MAGIC: &str = "huygens-report";
const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 256 << 20;
const ADVICE: &str = "give a file that `huygens selftest --report` wrote";

/// Every record of the report at `path`, with its line number.
pub(crate) fn load(path: &Path) -> Result<Vec<(usize, Record)>, BadInput> {
    let text = input::file_text(path, MAX_FILE_BYTES, ADVICE)?;
    // A host that crashed may leave zeros where its last writes should be.
    let text = text.trim_end_matches('\0');
    let mut lines = (1..).zip(text.split_inclusive('\n')).filter(|(_, line)| !is_blank(line));
    let header = lines.next().and_then(|(_, line)| line.trim().strip_prefix(MAGIC));
    match header.and_then(|version| version.trim().parse::<u32>().ok()) {
        Some(VERSION) => {}
        Some(version) if version > VERSION => {
            return Err(bad_input!(
                "{path:?} has format {version}, and this Huygens reads up to {VERSION}; upgrade it"
            ));
        }
        _ => return Err(bad_input!("{path:?} is not a report; {ADVICE}")),
    }
    let mut records = Vec::new();
    for (number, line) in lines {
        match line.parse() {
            // Half of a number would still parse, so only the end needs no line break.
            Ok(record) if line.ends_with('\n') || record == Record::End => {
                records.push((number, record));
            }
            Err(problem) if line.ends_with('\n') => {
                return Err(bad_input!("{path:?}, line {number}: {problem}"));
            }
            _ => output::note(format_args!("note: line {number} was cut short, and is left out")),
        }
    }
    Ok(records)
}

fn is_blank(line: &str) -> bool {
    matches!(line.trim_start().chars().next(), None | Some('#'))
}
