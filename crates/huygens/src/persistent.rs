//! Memory whose contents can outlast a power cut.

use std::ops::{Bound, Range, RangeBounds};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, OnceLock};
use std::{fmt, io};

use huygens_bus::{ForkGuard, Medium, Memory, Platform, VolatileSlice, lock};

use crate::error::Lift;
use crate::region::Span;
use crate::{Domain, Error, ErrorKind, Region, Registration};

/// A file or a device-DAX node as memory, or a part of one. Clones and parts share its bytes.
///
/// [Register](Domain::register_persistent) it to let peers write it and make their writes
/// persistent. The NIC may write it at any time, so it is never lent as a slice.
///
/// A file is copied to memory when it is opened. Only what is then persisted reaches the file:
/// closing it writes nothing. Once a write or a sync has failed, so does every later one, since the
/// kernel may have dropped what it could not write.
///
/// ```
/// use huygens::{Access, Domain};
///
/// # let directory = tempfile::tempdir().unwrap();
/// # let path = directory.path().join("state");
/// let domain = Domain::open()?;
/// let memory = domain.create_persistent(&path, 4096)?;
/// let region = domain.register_persistent(&memory, Access::REMOTE_WRITE | Access::REMOTE_PERSIST)?;
/// let (remote, mut endpoint) = (domain.connect(&region.descriptor())?, domain.endpoint()?);
/// let is_in_the_file = || std::fs::read(&path).unwrap().starts_with(b"saved");
///
/// endpoint.inject(b"saved", remote.at(0))?;
/// assert!(!is_in_the_file(), "visible is not persistent");
/// endpoint.persist(remote.range(..5))?;
/// assert!(is_in_the_file());
/// # Ok::<(), huygens::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PersistentMemory {
    whole: Arc<Whole>,
    /// Where in the whole this part starts.
    start: usize,
    memory: Memory,
    virtual_address: u64,
}

#[derive(Debug)]
struct Whole {
    medium: Box<dyn Medium>,
    path: PathBuf,
    failure: OnceLock<StorageFailure>,
    /// The kernel reports a failure to only one of two syncs that run at once.
    syncing: Mutex<()>,
    fork_guard: ForkGuard,
}

/// A failure of storage, as the error number that travels to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StorageFailure(pub(crate) i32);

impl From<io::Error> for StorageFailure {
    fn from(error: io::Error) -> Self {
        const EIO: i32 = 5;
        Self(error.raw_os_error().unwrap_or(EIO))
    }
}

impl fmt::Display for StorageFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        io::Error::from_raw_os_error(self.0).fmt(formatter)
    }
}

impl Domain {
    /// Opens a file, or persistent memory in devdax mode such as `/dev/dax0.0`. It cannot be opened
    /// again, by any process, until all that was made from it has been dropped.
    ///
    /// # Errors
    /// If `path` is anything else, is in use, or cannot be read and written.
    pub fn open_persistent(&self, path: impl AsRef<Path>) -> Result<PersistentMemory, Error> {
        self.check_process()?;
        let path = path.as_ref();
        let medium = self.0.host.persistence.open(path).map_err(cannot("open", path))?;
        Ok(PersistentMemory::new(self, path, medium))
    }

    /// Makes a file of `bytes` zeros, and opens it. Its name is persistent when this returns.
    ///
    /// # Errors
    /// If `path` exists, or the disk has no room.
    pub fn create_persistent(
        &self,
        path: impl AsRef<Path>,
        bytes: u64,
    ) -> Result<PersistentMemory, Error> {
        self.create_persistent_starting(path.as_ref(), bytes, &[])
    }

    /// The file never exists without `start`.
    pub(crate) fn create_persistent_starting(
        &self,
        path: &Path,
        bytes: u64,
        start: &[u8],
    ) -> Result<PersistentMemory, Error> {
        self.check_process()?;
        let medium = self.0.host.persistence.create(path, bytes, start);
        Ok(PersistentMemory::new(self, path, medium.map_err(cannot("create", path))?))
    }

    /// Makes a region of persistent memory, which alone can give
    /// [`REMOTE_PERSIST`](crate::Access::REMOTE_PERSIST).
    ///
    /// # Errors
    /// As [`Self::allocate`].
    #[track_caller]
    pub fn register_persistent(
        &self,
        memory: &PersistentMemory,
        how: impl Into<Registration>,
    ) -> Result<Region, Error> {
        let mut how = how.into();
        how.storage = Some(memory.clone());
        self.region_on(self.map(memory.memory.clone(), &how)?, memory.virtual_address, &how)
    }
}

/// For `map_err`: says what could not be done to which file.
pub(crate) fn cannot(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| {
        use io::ErrorKind::{AlreadyExists, InvalidInput, NotADirectory, NotFound};
        let kind = match cause.kind() {
            NotFound | NotADirectory | AlreadyExists | InvalidInput => ErrorKind::InvalidInput,
            _ => ErrorKind::Storage,
        };
        Error::new(kind, format_args!("cannot {action} {}: {cause}", path.display()))
    }
}

impl PersistentMemory {
    fn new(domain: &Domain, path: &Path, medium: Box<dyn Medium>) -> Self {
        let memory = medium.memory().clone();
        let whole = Whole {
            medium,
            path: path.into(),
            failure: OnceLock::new(),
            syncing: Mutex::new(()),
            fork_guard: domain.0.host.fork_guard.clone(),
        };
        Self { whole: Arc::new(whole), start: 0, virtual_address: memory.address(), memory }
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.memory.len()
    }

    /// Whether its size is zero.
    pub fn is_empty(&self) -> bool {
        self.memory.is_empty()
    }

    /// How it becomes persistent.
    pub fn platform(&self) -> Platform {
        self.whole.medium.platform()
    }

    /// A part of it, whose offsets count from the part's start.
    ///
    /// # Errors
    /// If that reaches outside it.
    pub fn part(&self, range: impl RangeBounds<usize>) -> Result<Self, Error> {
        let range = self.resolve(range)?;
        let memory = self.memory.part(range.start, range.len()).ok_or_else(outside)?;
        let virtual_address = self.virtual_address.wrapping_add(range.start as u64);
        let (whole, start) = (Arc::clone(&self.whole), self.start + range.start);
        Ok(Self { whole, start, memory, virtual_address })
    }

    /// The address by which peers know its first byte in basic mode, for a caller that has its own
    /// mapping of the same device. The default is [`Self::as_ptr`].
    #[must_use]
    pub fn at_address(self, virtual_address: u64) -> Self {
        Self { virtual_address, ..self }
    }

    /// Where it lies in this process, for code that accesses it in place at its own risk.
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.memory.as_ptr()
    }

    /// Copies from it, starting at `offset`, until `into` is full.
    ///
    /// # Errors
    /// If that reaches outside it.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        self.bytes(offset, into.len())?.copy_to(into);
        Ok(())
    }

    /// Copies `from` to it at `offset`. That is visible, and not yet [persistent](Self::persist).
    ///
    /// # Errors
    /// If that reaches outside it.
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<(), Error> {
        self.bytes(offset, from.len())?.copy_from(from);
        Ok(())
    }

    /// Returns when what is visible in `range` is persistent.
    ///
    /// # Errors
    /// If that reaches outside it, or its storage fails or has failed before.
    pub fn persist(&self, range: impl RangeBounds<usize>) -> Result<(), Error> {
        let range = self.resolve(range)?;
        self.write_back(range).and_then(|()| self.sync()).map_err(|failure| self.explain(failure))
    }

    /// Stores an aligned word so that no power cut can tear it.
    pub(crate) fn store_u64(&self, offset: usize, value: u64) -> Result<(), Error> {
        self.resolve(offset..offset + 8)?;
        self.store(offset, value).map_err(|failure| self.explain(failure))
    }

    fn explain(&self, failure: StorageFailure) -> Error {
        let path = self.whole.path.display();
        let message =
            format_args!("cannot make {path} persistent: {failure}; mend that, and reopen it");
        Error::new(ErrorKind::Storage, message)
    }

    pub(crate) fn store(&self, offset: usize, value: u64) -> Result<(), StorageFailure> {
        Ok(self.whole.medium.store(self.start + offset, value)?)
    }

    pub(crate) fn read_stored(&self, offset: usize, into: &mut [u8]) -> Result<(), StorageFailure> {
        Ok(self.whole.medium.read_stored((self.start + offset) as u64, into)?)
    }

    pub(crate) fn write_back(&self, range: Range<usize>) -> Result<(), StorageFailure> {
        self.unless_failed(|medium| medium.write_back(self.start + range.start, range.len()))
    }

    pub(crate) fn sync(&self) -> Result<(), StorageFailure> {
        let _syncing = lock(&self.whole.syncing);
        self.unless_failed(|medium| medium.sync())
    }

    pub(crate) fn check_healthy(&self) -> Result<(), StorageFailure> {
        self.whole.failure.get().map_or(Ok(()), |&failure| Err(failure))
    }

    fn unless_failed(
        &self,
        action: impl FnOnce(&dyn Medium) -> io::Result<()>,
    ) -> Result<(), StorageFailure> {
        self.check_healthy()?;
        action(&*self.whole.medium)
            .map_err(|cause| *self.whole.failure.get_or_init(|| cause.into()))
    }

    fn bytes(&self, offset: usize, length: usize) -> Result<VolatileSlice<'_>, Error> {
        self.resolve(offset..offset.saturating_add(length))?;
        self.memory.bytes(offset, length).ok_or_else(outside)
    }

    fn resolve(&self, range: impl RangeBounds<usize>) -> Result<Range<usize>, Error> {
        self.whole.fork_guard.check().lift()?;
        let (widen, whole) = (|bound: Bound<&usize>| bound.map(|&at| at as u64), self.len() as u64);
        let span = Span::from_bounds(widen(range.start_bound()), widen(range.end_bound()), whole);
        let length = span.length_within(whole, "persistent")?;
        Ok(span.start as usize..(span.start + length) as usize)
    }
}

fn outside() -> Error {
    Error::new(ErrorKind::OutOfBounds, "the range is not within the persistent memory")
}
