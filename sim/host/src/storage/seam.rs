//! The modelled storage as one process sees it.

use std::fmt::Debug;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, MutexGuard, Weak};

use huygens_bus::{BusError, Job, Medium, Memory, Persistence, Platform, Stored, Worker};
use nix::errno::Errno;

use super::contents::Contents;
use super::{State, Storage};

/// The model keeps three copies of each file in memory.
const MAX_FILE_BYTES: u64 = 1 << 30;

/// How time passes around the storage, on a real clock or a virtual one.
pub trait Pace: Debug + Send + Sync {
    /// As [`Persistence::worker`].
    fn worker(&self, job: Weak<dyn Job>) -> Box<dyn Worker>;

    /// Called after a write-back, with no lock held, so that the power can fail before the sync.
    fn let_time_pass(&self) {}
}

#[derive(Clone, Debug)]
pub(super) struct Process {
    pub(super) storage: Storage,
    pub(super) generation: u64,
    pub(super) pace: Arc<dyn Pace>,
}

#[derive(Debug)]
struct Handle {
    process: Process,
    file: usize,
    bytes: u64,
    platform: Platform,
    /// Only for whoever has opened it, and not merely inspects it.
    memory: Option<Memory>,
}

pub(super) fn busy() -> io::Error {
    let message = "it is already open for writing; stop whatever has it first";
    io::Error::new(io::ErrorKind::ResourceBusy, message)
}

impl Process {
    fn state(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.storage.state();
        if state.generation == self.generation {
            Ok(state)
        } else {
            Err(io::Error::other(BusError::ProcessEnded))
        }
    }

    fn handle(&self, state: &State, file: usize, memory: Option<Memory>) -> Handle {
        let bytes = state.files[file].media().len() as u64;
        Handle { process: self.clone(), file, bytes, platform: state.platform, memory }
    }

    fn claim(&self, state: &mut State, file: usize) -> io::Result<Box<dyn Medium>> {
        if state.files[file].is_open {
            return Err(busy());
        }
        let memory = state.files[file].open()?;
        Ok(Box::new(self.handle(state, file, Some(memory))))
    }
}

impl State {
    fn add(&mut self, path: &Path, media: Vec<u8>, mirror: Option<Box<dyn Medium>>) -> usize {
        self.files.push(Contents::new(path.into(), self.platform, media, mirror));
        self.files.len() - 1
    }

    fn load(&mut self, path: &Path) -> io::Result<usize> {
        let mirror = self.mirror.as_ref().ok_or(Errno::ENOENT)?.open(path)?;
        let mut media = zeros(mirror.bytes())?;
        mirror.read_stored(0, &mut media)?;
        Ok(self.add(path, media, Some(mirror)))
    }
}

fn zeros(bytes: u64) -> io::Result<Vec<u8>> {
    if bytes <= MAX_FILE_BYTES { Ok(vec![0; bytes as usize]) } else { Err(Errno::ENOSPC.into()) }
}

impl Persistence for Process {
    fn inspect(&self, path: &Path) -> io::Result<Box<dyn Stored>> {
        let state = self.state()?;
        match state.find(path) {
            Some(file) => Ok(Box::new(self.handle(&state, file, None))),
            None => state.mirror.as_ref().ok_or(Errno::ENOENT)?.inspect(path),
        }
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Medium>> {
        let mut state = self.state()?;
        let file = state.find(path).map_or_else(|| state.load(path), Ok)?;
        self.claim(&mut state, file)
    }

    fn create(&self, path: &Path, bytes: u64, start: &[u8]) -> io::Result<Box<dyn Medium>> {
        let mut state = self.state()?;
        if state.find(path).is_some() {
            return Err(Errno::EEXIST.into());
        }
        let mut media = zeros(bytes)?;
        media.get_mut(..start.len()).ok_or(Errno::EINVAL)?.copy_from_slice(start);
        let mirror =
            state.mirror.as_ref().map(|real| real.create(path, bytes, start)).transpose()?;
        let file = state.add(path, media, mirror);
        state.note(format_args!("{} is created, with {bytes} bytes", path.display()));
        self.claim(&mut state, file)
    }

    fn worker(&self, job: Weak<dyn Job>) -> Box<dyn Worker> {
        self.pace.worker(job)
    }

    fn cut_power(&self) -> io::Result<Vec<PathBuf>> {
        let paths = self.state()?.files.iter().map(|file| file.path.clone()).collect();
        self.storage.cut_power();
        Ok(paths)
    }
}

impl Stored for Handle {
    fn platform(&self) -> Platform {
        self.platform
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn read_stored(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.process.state()?.files[self.file].read(offset as usize, into)
    }
}

impl Medium for Handle {
    fn memory(&self) -> &Memory {
        self.memory.as_ref().expect("only an open file is handed out as a medium")
    }

    fn store(&self, offset: usize, value: u64) -> io::Result<()> {
        let mut state = self.process.state()?;
        self.memory().words_at(offset, 1).ok_or(Errno::EINVAL)?[0].store(value, Release);
        let (number, range) = (state.number_write(), offset..offset + 8);
        state.files[self.file].note_write(range.clone(), number);
        let path = state.files[self.file].path.display();
        state.note(format_args!("write {number}: the CPU stores {value} at {path}[{range:?}]"));
        Ok(())
    }

    fn write_back(&self, offset: usize, length: usize) -> io::Result<()> {
        let mut state = self.process.state()?;
        state.files[self.file].write_back(offset, length)?;
        let (path, range) = (state.files[self.file].path.display(), offset..offset + length);
        let whither = if self.platform == Platform::File { "to the file" } else { "back" };
        state.note(format_args!("{path}[{range:?}] is written {whither}"));
        drop(state);
        self.process.pace.let_time_pass();
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.process.state()?;
        let outcome = if let Some(error_number) = state.sync_failure {
            state.files[self.file].drop_pending();
            Err(io::Error::from_raw_os_error(error_number))
        } else {
            state.files[self.file].sync()
        };
        let path = state.files[self.file].path.display();
        let done = if self.platform == Platform::File { "synced" } else { "fenced" };
        match &outcome {
            Ok(()) => state.note(format_args!("{path} is {done}")),
            Err(error) => state.note(format_args!("{path} cannot be {done}: {error}")),
        }
        outcome
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.memory.is_some()
            && let Ok(mut state) = self.process.state()
        {
            state.files[self.file].close();
        }
    }
}
