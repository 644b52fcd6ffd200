//! The file of `csr run`: one access on each line.

use std::path::Path;

use crate::input::{self, BadInput, bad_input};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// One read or write, as the user wrote it.
#[derive(Debug)]
pub(super) struct Access {
    pub(super) name: String,
    /// What to write, unless it is a read.
    pub(super) value: Option<String>,
    /// Its file and line, unless it is from the command line.
    place: Option<String>,
}

impl Access {
    pub(super) fn new(name: &str, value: Option<&str>) -> Self {
        Self { name: name.into(), value: value.map(String::from), place: None }
    }

    /// Says where the access with this `problem` stands.
    pub(super) fn locate(&self, problem: BadInput) -> BadInput {
        match &self.place {
            Some(place) => bad_input!("{place}: {problem}"),
            None => problem,
        }
    }
}

pub(super) fn load(path: &Path) -> Result<Vec<Access>, BadInput> {
    let name = format!("{:?}", path.to_string_lossy());
    let text = input::file_text(path, MAX_FILE_BYTES, "save it as UTF-8")?;
    let mut accesses = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let place = format!("{name}, line {number}");
        let words: Vec<_> = line.split('#').next().unwrap_or(line).split_whitespace().collect();
        let (register, value) = match words[..] {
            [] => continue,
            [verb, name] if verb.eq_ignore_ascii_case("read") => (name, None),
            [verb, name, value] if verb.eq_ignore_ascii_case("write") => (name, Some(value)),
            _ => {
                return Err(bad_input!(
                    "{place}: expected `read NAME` or `write NAME VALUE`, with no spaces in either"
                ));
            }
        };
        accesses.push(Access { place: Some(place), ..Access::new(register, value) });
    }
    if accesses.is_empty() {
        return Err(bad_input!("{name} has no accesses; add a line such as `read c_mb_sts_rev`"));
    }
    Ok(accesses)
}
