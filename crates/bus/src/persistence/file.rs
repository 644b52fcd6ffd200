//! An ordinary file as a medium. The kernel will not pin a file's pages for a device to write, so
//! the NIC gets a copy in anonymous memory.

use std::fs::{File, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, fallocate, fcntl};
use nix::libc;
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

use super::{Medium, Platform, Stored, outside};
use crate::{Memory, lock};

/// How much one system call moves.
const CHUNK_BYTES: usize = 256 << 10;
/// Memory ahead of a writer that appends is taken in blocks of this size.
const AHEAD_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub(super) struct StoredFile {
    file: File,
    bytes: u64,
}

#[derive(Debug)]
pub(super) struct FileMedium {
    stored: StoredFile,
    memory: Memory,
    /// Held from the copy to the write, so that an older copy never overwrites a newer one.
    chunk: Mutex<Vec<u8>>,
    /// The furthest that a write-back has reached.
    frontier: AtomicUsize,
}

impl StoredFile {
    pub(super) fn new(file: File) -> io::Result<Self> {
        Ok(Self { bytes: file.metadata()?.len(), file })
    }
}

impl FileMedium {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        claim(&file)?;
        sync_name(path)?;
        let medium = Self::new(file)?;
        medium.load(medium.memory.len())?;
        Ok(medium)
    }

    pub(super) fn create(path: &Path, bytes: u64, start: &[u8]) -> io::Result<Self> {
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        let directory = directory.unwrap_or(Path::new("."));
        // Opened first, so that a missing directory is reported without the draft's name.
        let directory_file = File::open(directory)?;
        let (file, draft) = (tempfile::Builder::new().prefix(".huygens-"))
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(directory)?
            .into_parts();
        claim(&file)?;
        file.set_len(bytes)?;
        let medium = Self::new(file)?;
        let file = &medium.stored.file;
        // Taking the room now turns a full disk into an error here, and not in some later flush.
        match fallocate(file, FallocateFlags::empty(), 0, bytes.cast_signed()) {
            Ok(()) | Err(Errno::EOPNOTSUPP | Errno::EINVAL) => {}
            Err(cause) => return Err(cause.into()),
        }
        file.write_all_at(start, 0)?;
        medium.load(start.len())?;
        file.sync_all()?;
        draft.persist_noclobber(path).map_err(|failure| failure.error)?;
        directory_file.sync_all()?;
        Ok(medium)
    }

    fn new(file: File) -> io::Result<Self> {
        if fstatfs(&file).is_ok_and(|system| system.filesystem_type() == TMPFS_MAGIC) {
            tracing::warn!("a file on tmpfs outlasts its process, but not a power cut");
        }
        let stored = StoredFile::new(file)?;
        let memory = Memory::zeroed(stored.bytes as usize)
            .map_err(|error| io::Error::new(io::ErrorKind::OutOfMemory, error))?;
        let chunk = Mutex::new(vec![0; CHUNK_BYTES.min(memory.len())]);
        Ok(Self { stored, memory, chunk, frontier: AtomicUsize::new(0) })
    }

    /// A page that is first touched by the NIC costs an append a fault, which after a sync is slow.
    /// So a write that follows on from the last, and enters a block, takes that one and the next.
    fn ahead_of_appends(&self, offset: usize, length: usize) -> Option<Range<usize>> {
        let block = (offset + length) / AHEAD_BYTES;
        let follows_on = self.frontier.fetch_max(offset + length, Relaxed) == offset;
        (follows_on && block > offset / AHEAD_BYTES)
            .then_some(block * AHEAD_BYTES..(block + 2) * AHEAD_BYTES)
    }

    /// Zeros are not copied, so the unused part of a file takes no memory.
    fn load(&self, length: usize) -> io::Result<()> {
        let mut chunk = lock(&self.chunk);
        for offset in (0..length).step_by(CHUNK_BYTES) {
            let chunk = &mut chunk[..CHUNK_BYTES.min(length - offset)];
            self.read_stored(offset as u64, chunk)?;
            if chunk.iter().fold(0, |bits, byte| bits | byte) != 0 {
                self.memory.bytes(offset, chunk.len()).ok_or_else(outside)?.copy_from(chunk);
            }
        }
        Ok(())
    }
}

/// Whoever made, copied or moved the file may have been stopped before its name was persistent, and
/// a power cut would then take the file with all that was synced to it.
fn sync_name(path: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied};
    let directory = path.canonicalize()?.with_file_name(".");
    match File::open(directory).and_then(|directory| directory.sync_all()) {
        // We may not read the directory, or its file system cannot sync one.
        Err(error) if matches!(error.kind(), PermissionDenied | InvalidInput) => {
            tracing::warn!("cannot sync the directory of {}: {error}", path.display());
            Ok(())
        }
        outcome => outcome,
    }
}

/// Takes a lock that lasts until the file is closed. Nothing unlocks it by hand, which a forked
/// child would do for its parent too.
pub(super) fn claim(file: &File) -> io::Result<()> {
    let all_of_it = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    match fcntl(file, FcntlArg::F_OFD_SETLK(&all_of_it)) {
        Ok(_) => Ok(()),
        Err(Errno::EAGAIN | Errno::EACCES) => Err(io::Error::new(
            io::ErrorKind::ResourceBusy,
            "it is already open for writing; stop whatever has it first",
        )),
        Err(cause) => Err(cause.into()),
    }
}

impl Stored for StoredFile {
    fn platform(&self) -> Platform {
        Platform::File
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn read_stored(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(into, offset)
    }
}

impl Stored for FileMedium {
    fn platform(&self) -> Platform {
        Platform::File
    }

    fn bytes(&self) -> u64 {
        self.stored.bytes
    }

    fn read_stored(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.stored.read_stored(offset, into)
    }
}

impl Medium for FileMedium {
    fn memory(&self) -> &Memory {
        &self.memory
    }

    fn write_back(&self, offset: usize, length: usize) -> io::Result<()> {
        let source = self.memory.bytes(offset, length).ok_or_else(outside)?;
        if let Some(ahead) = self.ahead_of_appends(offset, length) {
            self.memory.populate(ahead);
        }
        let mut chunk = lock(&self.chunk);
        for done in (0..length).step_by(CHUNK_BYTES) {
            let chunk = &mut chunk[..CHUNK_BYTES.min(length - done)];
            source.offset(done).map_err(|_| outside())?.copy_to(chunk);
            self.stored.file.write_all_at(chunk, (offset + done) as u64)?;
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.stored.file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_what_is_written_back_reaches_the_file() {
        let directory = tempfile::tempdir().unwrap();
        let (path, bytes) = (directory.path().join("medium"), 2 * CHUNK_BYTES + 5);
        let medium = FileMedium::create(&path, bytes as u64, b"start").unwrap();
        medium.memory.bytes(5, bytes - 5).unwrap().copy_from(&vec![7_u8; bytes]);
        medium.write_back(9, bytes - 10).unwrap();
        medium.sync().unwrap();
        let expected = [&b"start\0\0\0\0"[..], &vec![7; bytes - 10], &[0]].concat();
        assert!(fs::read(&path).unwrap() == expected);

        assert_eq!(FileMedium::open(&path).unwrap_err().kind(), io::ErrorKind::ResourceBusy);
        drop(medium);
        let mut loaded = vec![1_u8; bytes];
        FileMedium::open(&path).unwrap().memory.bytes(0, bytes).unwrap().copy_to(&mut loaded);
        assert!(loaded == expected);
    }

    #[test]
    fn memory_is_taken_ahead_of_appends_and_of_nothing_else() {
        let directory = tempfile::tempdir().unwrap();
        let medium = FileMedium::create(&directory.path().join("medium"), 1 << 20, &[]).unwrap();
        let (block, end) = (AHEAD_BYTES, AHEAD_BYTES + 16);
        let writes = [(8, block), (block + 8, 8), (0, 8), (end, block), (4 * block, block)];
        let ahead = writes.map(|(offset, length)| medium.ahead_of_appends(offset, length));
        assert_eq!(ahead, [None, None, None, Some(2 * block..4 * block), None]);
    }

    #[test]
    fn a_creation_that_fails_leaves_nothing_behind_and_replaces_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("medium");
        FileMedium::create(&path, 1 << 62, b"").unwrap_err();
        fs::write(&path, "precious").unwrap();
        let error = FileMedium::create(&path, 4096, b"").unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(fs::read(&path).unwrap(), b"precious");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }
}
