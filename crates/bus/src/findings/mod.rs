//! Reports of a program's own bugs, from whichever layer can see them.

mod file;

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use huygens_cassini::NodeId;

use crate::{BusError, Memory, lock};

/// A program that has made this many gains nothing from more, and must not fill a disk.
const MAX_FINDINGS: usize = 256;

/// What kind of bug a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// The NIC used memory whose pages had been unmapped or replaced since they were registered.
    StaleMapping,
    /// The source of an operation was changed before that had completed.
    SourceChanged,
    /// A read or an atomic write depends on a write that nothing has flushed.
    UnflushedWrite,
}

/// A bug in the program that the NIC was working for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What kind it is.
    pub kind: FindingKind,
    /// The name of the region. It is empty if the region was given none.
    pub region: String,
    /// Where the region starts in its process.
    pub address: u64,
    /// The size of the region.
    pub bytes: u64,
    /// The code that registered the region.
    pub caller: String,
    /// What happened, and what to change.
    pub detail: String,
}

/// Where one device's findings go: to stderr, to a file if one is set, and to whoever asks.
/// Clones refer to the same list.
#[derive(Clone, Debug, Default)]
pub struct Findings(Arc<Mutex<Record>>);

#[derive(Debug, Default)]
struct Record {
    file: Option<PathBuf>,
    is_off_stderr: bool,
    findings: Vec<Finding>,
    unchecked: Vec<String>,
}

impl Finding {
    /// A finding about `memory`, named by its [label](Memory::set_label).
    #[doc(hidden)]
    pub fn new(kind: FindingKind, memory: &Memory, detail: String) -> Self {
        let label = memory.label();
        Self {
            kind,
            region: label.map(|label| label.name.to_string()).unwrap_or_default(),
            address: memory.address(),
            bytes: memory.len() as u64,
            caller: label.map_or("an unknown caller".into(), |label| label.caller.to_string()),
            detail,
        }
    }

    /// A finding about a region of the peer `node`, where it starts at `address`.
    #[doc(hidden)]
    pub fn remote(
        kind: FindingKind,
        node: NodeId,
        address: u64,
        bytes: u64,
        detail: String,
    ) -> Self {
        Self { kind, region: String::new(), address, bytes, caller: format!("node {node}"), detail }
    }
}

impl Findings {
    /// From now on findings also go to the JSON file at `path`, which other devices and processes
    /// may share. It is made if it does not exist, and what it holds is kept.
    ///
    /// # Errors
    /// If it cannot be written, or holds something else.
    pub fn copy_to_file(&self, path: &Path) -> Result<(), BusError> {
        // The program may change its directory later.
        let prepared =
            std::path::absolute(path).and_then(|path| file::prepare(&path).map(|()| path));
        let path = prepared.map_err(|cause| BusError::FindingsFile { path: path.into(), cause })?;
        lock(&self.0).file = Some(path);
        Ok(())
    }

    /// How many findings the file at `path` holds. It is made if it does not exist.
    ///
    /// # Errors
    /// As [`Self::copy_to_file`].
    pub fn count_in_file(path: &Path) -> Result<usize, BusError> {
        file::count_findings(path)
            .map_err(|cause| BusError::FindingsFile { path: path.into(), cause })
    }

    /// For a test that provokes findings by the hundred.
    pub fn keep_off_stderr(&self) {
        lock(&self.0).is_off_stderr = true;
    }

    /// Reports a bug.
    pub fn report(&self, finding: Finding) {
        let mut record = lock(&self.0);
        if record.findings.len() < MAX_FINDINGS {
            record.publish(&finding, |path| file::add_finding(path, &finding));
            record.findings.push(finding);
        } else {
            record.note_unchecked(&format!("findings after the first {MAX_FINDINGS} are dropped"));
        }
    }

    /// Says that a bug could go unseen, and why, unless that was said before.
    pub fn note_unchecked(&self, reason: &str) {
        lock(&self.0).note_unchecked(reason);
    }

    /// The findings so far, oldest first.
    pub fn list(&self) -> Vec<Finding> {
        lock(&self.0).findings.clone()
    }

    /// What could not be checked so far.
    pub fn unchecked(&self) -> Vec<String> {
        lock(&self.0).unchecked.clone()
    }
}

impl Record {
    fn note_unchecked(&mut self, reason: &str) {
        if !self.unchecked.iter().any(|known| known == reason) {
            self.publish(&reason, |path| file::add_unchecked(path, reason));
            self.unchecked.push(reason.into());
        }
    }

    fn publish(&self, message: &dyn fmt::Display, add: impl FnOnce(&Path) -> io::Result<()>) {
        if !self.is_off_stderr {
            say(message);
        }
        if let Some(path) = &self.file
            && let Err(cause) = add(path)
        {
            say(&BusError::FindingsFile { path: path.clone(), cause });
        }
    }
}

/// One write, so that the lines of a job's processes do not mix. A closed stderr is no error.
fn say(message: &dyn fmt::Display) {
    let line = format!("huygens[{}]: {message}\n", std::process::id());
    io::stderr().write_all(line.as_bytes()).ok();
}

impl fmt::Display for FindingKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::StaleMapping => "stale-mapping",
            Self::SourceChanged => "source-changed",
            Self::UnflushedWrite => "unflushed-write",
        })
    }
}

/// One line, whatever the names hold.
impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, region, address, bytes, caller, detail } = self;
        write!(formatter, "{kind}: region ")?;
        if !region.is_empty() {
            write!(formatter, "{region:?} ")?;
        }
        let caller = caller.escape_debug();
        write!(formatter, "of {bytes} bytes at {address:#x}, registered by {caller}: {detail}")
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use serde_json::Value;

    use super::*;
    use crate::{Caller, Label};

    fn finding(name: &str) -> Finding {
        let memory = Memory::zeroed(24).unwrap();
        memory
            .set_label(Label { name: name.to_owned().into(), caller: Caller::Foreign("f".into()) });
        Finding::new(FindingKind::StaleMapping, &memory, "why".into())
    }

    fn writing_to(path: &Path) -> Findings {
        let findings = Findings::default();
        findings.keep_off_stderr();
        findings.copy_to_file(path).unwrap();
        findings
    }

    fn read(path: &Path) -> Value {
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    }

    #[test]
    fn format_1_is_extended_and_written_as_it_always_has() {
        const SAMPLE: &str = include_str!("format1.json");
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, SAMPLE).unwrap();
        let (findings, mut expected) = (writing_to(file.path()), read(file.path()));
        findings.report(Finding {
            address: 0x7f3a_2c00_0000,
            bytes: 65536,
            caller: "src/halo.rs:41:30".into(),
            ..finding("halo")
        });
        let mut added = expected["findings"][0].clone();
        (added["process"], added["detail"]) = (std::process::id().into(), "why".into());
        expected["findings"].as_array_mut().unwrap().push(added);
        assert_eq!(read(file.path()), expected);
    }

    #[test]
    fn writers_that_share_a_file_lose_nothing_and_names_stay_text() {
        const AWKWARD: &str = "\"],\n\u{1b}[2J é";
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("findings.json");
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let findings = writing_to(&path);
                    for _ in 0..3 {
                        findings.report(finding(AWKWARD));
                        findings.note_unchecked("a reason");
                    }
                });
            }
        });
        let document = read(&path);
        assert_eq!(document["findings"].as_array().unwrap().len(), 12);
        assert_eq!(document["findings"][11]["region"], AWKWARD);
        assert_eq!(document["unchecked"], serde_json::json!(["a reason"]));
        assert!(!finding(AWKWARD).to_string().contains(char::is_control));
    }

    #[test]
    fn a_file_that_holds_something_else_is_refused_and_left_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (contents, advice) in [
            ("my thesis", "name another file"),
            ("[1]", "name another file"),
            (r#"{"format": 1, "findings": 3, "unchecked": []}"#, "name another file"),
            (r#"{"format": 2, "findings": [], "unchecked": []}"#, "newer"),
        ] {
            fs::write(&file, contents).unwrap();
            let error = Findings::default().copy_to_file(file.path()).unwrap_err();
            assert!(error.to_string().contains(advice), "{error}");
            assert_eq!(fs::read_to_string(&file).unwrap(), contents);
        }
    }
}
