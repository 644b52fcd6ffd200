//! The seam's part for what outlasts a power cut, and for the work that waits for it.
//!
//! Bytes become persistent in two steps on every platform: a [write-back](Medium::write_back) of
//! the range, then a [sync](Medium::sync). A model of the host sees each.

mod cache_lines;
mod dax;
mod file;
mod worker;

use std::fmt::{self, Debug};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, io};

use dax::DaxDevice;
use file::{FileMedium, StoredFile};
use worker::ThreadWorker;

use crate::{BusError, ForkGuard, Memory};

/// How memory that the NIC has written becomes persistent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Platform {
    /// Persistent memory in which a write that is visible is persistent too.
    Steered,
    /// Persistent memory behind a volatile cache, whose lines must be written back.
    Cached,
    /// An ordinary file. The NIC writes a copy in memory, which must be written out and synced.
    File,
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Steered => "steered",
            Self::Cached => "cached",
            Self::File => "file",
        })
    }
}

/// The host's storage.
#[expect(clippy::missing_errors_doc, reason = "they are the file system's")]
pub trait Persistence: Debug + Send + Sync {
    /// Opens `path` only to read what it holds, which others may be changing.
    fn inspect(&self, path: &Path) -> io::Result<Box<dyn Stored>>;

    /// Opens `path` for one user at a time. A second gets [`io::ErrorKind::ResourceBusy`].
    fn open(&self, path: &Path) -> io::Result<Box<dyn Medium>>;

    /// Makes a file of `bytes` bytes that begins with `start`, and opens it. After a crash the file
    /// is either whole or absent, and once this returns it is persistent, its name included.
    fn create(&self, path: &Path, bytes: u64, start: &[u8]) -> io::Result<Box<dyn Medium>>;

    /// Someone to run `job`, who holds up no other worker. It is idle until it is woken.
    fn worker(&self, job: Weak<dyn Job>) -> Box<dyn Worker>;

    /// On a simulated host, leaves in the open files only what a power cut would, and names them.
    /// They are of no further use, so the caller ends the process. A real host refuses, with
    /// [`io::ErrorKind::Unsupported`] and nothing changed.
    fn cut_power(&self) -> io::Result<Vec<PathBuf>> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "its NIC is not simulated in the process"))
    }
}

/// The contents of a file or a persistent-memory device.
pub trait Stored: Debug + Send + Sync {
    /// Which of them it is.
    fn platform(&self) -> Platform;

    /// Its size.
    fn bytes(&self) -> u64;

    /// Fills `into` from `offset` on. For a file it reads the file, and not the copy in memory.
    ///
    /// # Errors
    /// If that reaches past the end, or the storage fails.
    fn read_stored(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
}

/// Memory that can be made persistent. Offsets count from its start.
#[expect(clippy::missing_errors_doc, reason = "a range is outside it, or the storage fails")]
pub trait Medium: Stored {
    /// What the NIC and the CPU read and write.
    fn memory(&self) -> &Memory;

    /// Stores an aligned word indivisibly, after this thread's earlier writes.
    fn store(&self, offset: usize, value: u64) -> io::Result<()> {
        let word = self.memory().words_at(offset, 1).ok_or_else(outside)?;
        word[0].store(value, Release);
        Ok(())
    }

    /// Starts a range on its way: writes its cache lines back, or writes it to the file.
    fn write_back(&self, offset: usize, length: usize) -> io::Result<()>;

    /// Returns when all that this thread has written back is persistent.
    fn sync(&self) -> io::Result<()>;
}

/// Work that may wait for storage, cut into steps. A model lets time pass between two of them.
pub trait Job: Send + Sync {
    /// Does one step, and says whether there may be another.
    fn step(&self) -> bool;

    /// Called by a worker with a thread of its own, when it has run out of steps and before it
    /// sleeps. It may wait briefly for more work, which then needs no thread to be woken.
    fn linger(&self) {}
}

/// Runs a [`Job`]'s steps, one at a time. Dropping it waits for the step under way.
pub trait Worker: Debug + Send + Sync {
    /// After `delay` at the latest, steps the job until it has no more.
    ///
    /// # Errors
    /// If the process is out of threads.
    fn wake(&self, delay: Duration) -> Result<(), BusError>;

    /// Like waking it at once, for steps so brief that it may take them on the caller's thread.
    ///
    /// # Errors
    /// If the process is out of threads.
    fn wake_for_brief_work(&self) -> Result<(), BusError> {
        self.wake(Duration::ZERO)
    }
}

/// The files and the device-DAX nodes of the host that this process runs on.
#[derive(Debug)]
pub struct HostStorage(ForkGuard);

impl HostStorage {
    /// The storage, for the process that `fork_guard` lets pass.
    pub fn shared(fork_guard: &ForkGuard) -> Arc<dyn Persistence> {
        Arc::new(Self(fork_guard.clone()))
    }
}

impl Persistence for HostStorage {
    fn inspect(&self, path: &Path) -> io::Result<Box<dyn Stored>> {
        Ok(if is_device(path)? {
            Box::new(DaxDevice::inspect(path)?)
        } else {
            Box::new(StoredFile::new(fs::File::open(path)?)?)
        })
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Medium>> {
        Ok(if is_device(path)? {
            Box::new(DaxDevice::open(path)?)
        } else {
            Box::new(FileMedium::open(path)?)
        })
    }

    fn create(&self, path: &Path, bytes: u64, start: &[u8]) -> io::Result<Box<dyn Medium>> {
        Ok(Box::new(FileMedium::create(path, bytes, start)?))
    }

    fn worker(&self, job: Weak<dyn Job>) -> Box<dyn Worker> {
        Box::new(ThreadWorker::new(job, self.0.clone()))
    }
}

/// Decided before opening, since opening a pipe would block, and some devices act on it.
fn is_device(path: &Path) -> io::Result<bool> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_file() || kind.is_char_device() {
        Ok(kind.is_char_device())
    } else {
        Err(not_persistent("it is not an ordinary file"))
    }
}

fn not_persistent(reason: &str) -> io::Error {
    let message = format!("{reason}; name a file, or persistent memory in devdax mode");
    io::Error::new(io::ErrorKind::InvalidInput, message)
}

fn outside() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the range is misaligned, or reaches past the end")
}
