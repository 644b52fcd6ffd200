//! Files with one instruction on each line, such as that of `csr run`.

use std::path::Path;

use super::Access;
use crate::input::{self, BadInput, bad_input};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Gives `take` the words of each line that has any, in lower case, and where the line stands.
pub(crate) fn for_each_line(
    path: &Path,
    mut take: impl FnMut(&[&str], &str) -> Result<(), BadInput>,
) -> Result<(), BadInput> {
    let text = input::file_text(path, MAX_FILE_BYTES, "save it as UTF-8")?.to_ascii_lowercase();
    for (number, line) in (1..).zip(text.lines()) {
        let place = format!("{:?}, line {number}", path.to_string_lossy());
        let words: Vec<_> = line.split('#').next().unwrap_or(line).split_whitespace().collect();
        if !words.is_empty() {
            take(&words, &place).map_err(|problem| bad_input!("{place}: {problem}"))?;
        }
    }
    Ok(())
}

pub(super) fn load(path: &Path) -> Result<Vec<Access>, BadInput> {
    let mut accesses = Vec::new();
    for_each_line(path, |words, place| {
        accesses.push(Access::parse(words, place).ok_or_else(|| {
            bad_input!("expected `read NAME` or `write NAME VALUE`, with no spaces in either")
        })?);
        Ok(())
    })?;
    if accesses.is_empty() {
        return Err(bad_input!("{path:?} has no accesses; add a line such as `read c_mb_sts_rev`"));
    }
    Ok(accesses)
}
