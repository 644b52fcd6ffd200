//! A file in Chrome's trace event format, which several processes add to. It is whole JSON after
//! every addition.
//!
//! Locks on two of its bytes do the sharing. Everyone who has it open holds a read lock on the
//! first, and whoever changes it a write lock on the second. They end with their process.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, F_RDLCK, F_UNLCK, F_WRLCK};

use crate::Error;

/// The events come first and alone: some versions of Perfetto stop reading at a key that they do
/// not know, and scale times by `displayTimeUnit`. So the signature is an event, which also lets
/// every other one start with a comma.
const HEAD: &str = r#"{"traceEvents":[{"name":"huygens","ph":"M","pid":0,"args":{"version":1}}"#;
const SIGNATURE: &[u8] = br#"{"traceEvents":[{"name":"huygens","#;
const TAIL: &str = "\n]}\n";
const IN_USE: i64 = 0;
const BEING_CHANGED: i64 = 1;

#[derive(Debug)]
pub(super) struct TraceFile {
    file: File,
    path: PathBuf,
}

impl TraceFile {
    /// Starts the file afresh, unless someone else has it open.
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            let file =
                File::options().read(true).write(true).create(true).truncate(false).open(path)?;
            let this = Self { file, path: path.into() };
            this.exclusively(|| this.start())?;
            Ok(this)
        };
        open().map_err(|cause: io::Error| {
            let path = path.display();
            Error::invalid(format_args!(
                "cannot write the trace to {path}: {cause}; name another file in HUYGENS_TRACE"
            ))
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Adds events, each of which starts with a comma.
    pub(super) fn add(&self, events: &str) -> io::Result<()> {
        self.exclusively(|| {
            let end = self.file.metadata()?.len().saturating_sub(TAIL.len() as u64);
            self.file.write_all_at([events, TAIL].concat().as_bytes(), end).inspect_err(|_| {
                // What a full disk has left half written would spoil the rest.
                self.file
                    .set_len(end)
                    .and_then(|()| self.file.write_all_at(TAIL.as_bytes(), end))
                    .ok();
            })
        })
    }

    fn start(&self) -> io::Result<()> {
        let mut start = [0; SIGNATURE.len()];
        if self.file.read_at(&mut start, 0)? > 0 && start != SIGNATURE {
            return Err(io::Error::other("it holds something else"));
        }
        if fcntl(&self.file, FcntlArg::F_OFD_SETLK(&byte_lock(F_WRLCK, IN_USE))).is_ok() {
            self.file.set_len(0)?;
            self.file.write_all_at([HEAD, TAIL].concat().as_bytes(), 0)?;
        }
        self.set_lock(F_RDLCK, IN_USE)
    }

    fn exclusively(&self, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.set_lock(F_WRLCK, BEING_CHANGED)?;
        change().and(self.set_lock(F_UNLCK, BEING_CHANGED))
    }

    fn set_lock(&self, kind: libc::c_int, byte: i64) -> io::Result<()> {
        loop {
            match fcntl(&self.file, FcntlArg::F_OFD_SETLKW(&byte_lock(kind, byte))) {
                Err(Errno::EINTR) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }
}

fn byte_lock(kind: libc::c_int, byte: i64) -> libc::flock {
    let (l_type, l_whence) = (kind as libc::c_short, libc::SEEK_SET as libc::c_short);
    libc::flock { l_type, l_whence, l_start: byte, l_len: 1, l_pid: 0 }
}
