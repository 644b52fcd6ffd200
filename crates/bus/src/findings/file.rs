//! The findings file: one JSON document, which the processes of a job extend in turn.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use serde_json::{Value, json};

use super::Finding;

const FORMAT: u64 = 1;
const FINDINGS: &str = "findings";
const UNCHECKED: &str = "unchecked";
/// Far more than a job's findings, and little enough to refuse some other file quickly.
const MAX_BYTES: u64 = 64 << 20;
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// Makes sure that the file is a findings file, so that a run with none leaves an empty list.
/// Its time of modification then tells that a device has been opened.
pub(super) fn prepare(path: &Path) -> io::Result<()> {
    edit(path, FINDINGS, |_| {})?;
    // The kernel's own stamps are too coarse for that. Only the file's owner may set a finer one.
    File::open(path)?.set_modified(SystemTime::now()).ok();
    Ok(())
}

pub(super) fn count_findings(path: &Path) -> io::Result<usize> {
    let mut count = 0;
    edit(path, FINDINGS, |findings| count = findings.len()).map(|()| count)
}

pub(super) fn add_finding(path: &Path, finding: &Finding) -> io::Result<()> {
    let Finding { kind, region, address, bytes, caller, detail } = finding;
    edit(path, FINDINGS, |findings| {
        findings.push(json!({
            "kind": kind.to_string(),
            "process": std::process::id(),
            "region": region,
            "address": format!("{address:#x}"),
            "bytes": bytes,
            "caller": caller,
            "detail": detail,
        }));
    })
}

pub(super) fn add_unchecked(path: &Path, reason: &str) -> io::Result<()> {
    edit(path, UNCHECKED, |reasons| {
        if !reasons.iter().any(|known| known == reason) {
            reasons.push(reason.into());
        }
    })
}

/// The file is rewritten in place, since the lock would not follow a rename.
fn edit(path: &Path, list: &str, change: impl FnOnce(&mut Vec<Value>)) -> io::Result<()> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(foreign());
    }
    let (mut file, mut old) = (lock_exclusively(file)?, Vec::new());
    file.read_to_end(&mut old)?;
    let mut document = parse(&old)?;
    change(document[list].as_array_mut().ok_or_else(foreign)?);
    let new = format!("{document:#}\n");
    if new.as_bytes() != old {
        file.write_all_at(new.as_bytes(), 0)?;
        file.set_len(new.len() as u64)?;
    }
    Ok(())
}

fn parse(bytes: &[u8]) -> io::Result<Value> {
    if bytes.trim_ascii().is_empty() {
        return Ok(json!({ "format": FORMAT, FINDINGS: [], UNCHECKED: [] }));
    }
    let document: Value = serde_json::from_slice(bytes).map_err(|_| foreign())?;
    match document["format"].as_u64() {
        Some(FORMAT) if document[FINDINGS].is_array() && document[UNCHECKED].is_array() => {
            Ok(document)
        }
        Some(format) if format > FORMAT => Err(io::Error::other(format!(
            "it has format {format}, from a newer Huygens; upgrade this one, or name another file"
        ))),
        _ => Err(foreign()),
    }
}

fn foreign() -> io::Error {
    io::Error::other("it is not a findings file; name another file")
}

fn lock_exclusively(mut file: File) -> io::Result<Flock<File>> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
            Ok(locked) => return Ok(locked),
            Err((same, Errno::EWOULDBLOCK)) if Instant::now() < deadline => file = same,
            Err((_, Errno::EWOULDBLOCK)) => {
                let problem = format!("another process has kept it locked for {LOCK_TIMEOUT:?}");
                return Err(io::Error::other(problem));
            }
            Err((_, cause)) => return Err(cause.into()),
        }
        thread::sleep(Duration::from_millis(1));
    }
}
