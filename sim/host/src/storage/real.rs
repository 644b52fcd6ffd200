//! The real host's files, with a power switch.
//!
//! Every write and sync is real. What a write replaces is kept until a sync has covered it, so that
//! a power cut can take back what only the page cache held.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::{io, thread};

use huygens_bus::{Job, Medium, Memory, Persistence, Platform, Stored, Worker, lock};

/// A piece that was all zeros takes no room, so appending to a log costs no memory.
const PIECE_BYTES: usize = 256 << 10;

/// Real storage whose power can be [cut](Persistence::cut_power).
#[derive(Debug)]
pub struct RealStorage {
    host: Arc<dyn Persistence>,
    open: Mutex<Vec<Weak<Journal>>>,
}

#[derive(Debug)]
struct Journal {
    path: PathBuf,
    /// For taking writes back. Real persistent memory has none.
    file: Option<File>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Oldest first.
    unsynced: Vec<Replaced>,
    writes: u64,
    is_cut: bool,
}

#[derive(Debug)]
struct Replaced {
    write: u64,
    offset: u64,
    length: usize,
    /// `None` if they were zeros.
    bytes: Option<Vec<u8>>,
}

#[derive(Debug)]
struct Journalled {
    medium: Box<dyn Medium>,
    journal: Arc<Journal>,
}

impl RealStorage {
    /// The files of `host`.
    pub fn around(host: Arc<dyn Persistence>) -> Arc<dyn Persistence> {
        Arc::new(Self { host, open: Mutex::default() })
    }

    fn watch(&self, path: &Path, medium: Box<dyn Medium>) -> io::Result<Box<dyn Medium>> {
        let is_file = medium.platform() == Platform::File;
        let file = is_file.then(|| File::options().write(true).open(path)).transpose()?;
        let journal = Arc::new(Journal { path: path.into(), file, state: Mutex::default() });
        let mut open = lock(&self.open);
        open.retain(|earlier| earlier.strong_count() > 0);
        open.push(Arc::downgrade(&journal));
        Ok(Box::new(Journalled { medium, journal }))
    }
}

impl Persistence for RealStorage {
    fn inspect(&self, path: &Path) -> io::Result<Box<dyn Stored>> {
        self.host.inspect(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Medium>> {
        self.watch(path, self.host.open(path)?)
    }

    fn create(&self, path: &Path, bytes: u64, start: &[u8]) -> io::Result<Box<dyn Medium>> {
        self.watch(path, self.host.create(path, bytes, start)?)
    }

    fn worker(&self, job: Weak<dyn Job>) -> Box<dyn Worker> {
        self.host.worker(job)
    }

    fn cut_power(&self) -> io::Result<Vec<PathBuf>> {
        let journals: Vec<_> = lock(&self.open).iter().filter_map(Weak::upgrade).collect();
        if let Some(device) = journals.iter().find(|journal| journal.file.is_none()) {
            let path = device.path.display();
            let reason = format!("{path} is real persistent memory, whose caches are not modelled");
            return Err(io::Error::new(io::ErrorKind::Unsupported, reason));
        }
        // All stop at one moment, or a later write to one could outlast an earlier one to another.
        let mut states: Vec<_> = journals.iter().map(|journal| lock(&journal.state)).collect();
        for state in &mut states {
            state.is_cut = true;
        }
        for (journal, state) in journals.iter().zip(&mut states) {
            let Some(file) = &journal.file else { continue };
            for Replaced { offset, length, bytes, .. } in state.unsynced.drain(..).rev() {
                file.write_all_at(&bytes.unwrap_or_else(|| vec![0; length]), offset)?;
            }
        }
        Ok(journals.iter().map(|journal| journal.path.clone()).collect())
    }
}

impl Journal {
    /// After a cut it does not return: a host without power reports neither success nor failure.
    fn while_powered(&self) -> MutexGuard<'_, State> {
        let state = lock(&self.state);
        if state.is_cut {
            drop(state);
            loop {
                thread::park();
            }
        }
        state
    }
}

impl Stored for Journalled {
    fn platform(&self) -> Platform {
        self.medium.platform()
    }

    fn bytes(&self) -> u64 {
        self.medium.bytes()
    }

    fn read_stored(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.medium.read_stored(offset, into)
    }
}

impl Medium for Journalled {
    fn memory(&self) -> &Memory {
        self.medium.memory()
    }

    fn store(&self, offset: usize, value: u64) -> io::Result<()> {
        self.medium.store(offset, value)
    }

    fn write_back(&self, offset: usize, length: usize) -> io::Result<()> {
        if self.journal.file.is_none() || self.memory().bytes(offset, length).is_none() {
            return self.medium.write_back(offset, length);
        }
        let mut state = self.journal.while_powered();
        state.writes += 1;
        for done in (0..length).step_by(PIECE_BYTES) {
            let (offset, length) = ((offset + done) as u64, PIECE_BYTES.min(length - done));
            let mut old = vec![0; length];
            self.medium.read_stored(offset, &mut old)?;
            let bytes = (old.iter().fold(0, |bits, byte| bits | byte) != 0).then_some(old);
            let write = state.writes;
            state.unsynced.push(Replaced { write, offset, length, bytes });
        }
        self.medium.write_back(offset, length)
    }

    /// The power may fail while it waits for the disk.
    fn sync(&self) -> io::Result<()> {
        let covered = self.journal.while_powered().writes;
        self.medium.sync()?;
        self.journal.while_powered().unsynced.retain(|replaced| replaced.write > covered);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use huygens_bus::{ForkGuard, HostStorage};

    use super::*;

    #[test]
    fn a_cut_takes_back_every_write_that_no_sync_has_covered() {
        let directory = tempfile::tempdir().unwrap();
        let (path, bytes) = (directory.path().join("data"), 2 * PIECE_BYTES + 5);
        let storage = RealStorage::around(HostStorage::shared(&ForkGuard::new().unwrap()));
        let medium = storage.create(&path, bytes as u64, &[]).unwrap();
        let write = |offset, length, value: u8| {
            medium.memory().bytes(offset, length).unwrap().copy_from(&vec![value; length]);
            medium.write_back(offset, length).unwrap();
        };
        write(3, 100, 1);
        medium.sync().unwrap();
        let synced = fs::read(&path).unwrap();
        write(50, bytes - 50, 2);
        write(0, 70, 3);
        assert_eq!(fs::read(&path).unwrap()[69..71], [3, 2]);

        assert_eq!(storage.cut_power().unwrap(), [path.as_path()]);
        assert!(fs::read(&path).unwrap() == synced && synced[102] == 1);
    }
}
