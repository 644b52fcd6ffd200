//! Memory that a device or another process may write at any time.

#![expect(unsafe_code, reason = "maps memory, and makes checked views of raw ranges")]

use std::fmt;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use vm_memory::VolatileSlice;

use crate::BusError;

/// The NIC's smallest page. The host's may be larger.
pub const PAGE_BYTES: usize = 4096;

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// A shared handle to a range of memory, which is freed when its last handle goes.
///
/// It is never lent as a slice, since its bytes may change at any moment. A backend keeps a
/// handle for as long as the range is mapped, so forgetting a mapping leaks the memory, and
/// cannot leave a device writing to memory that was freed.
#[derive(Clone)]
pub struct Memory {
    start: NonNull<u8>,
    length: usize,
    source: Arc<Source>,
}

/// What to give back when the last handle goes.
enum Source {
    Mapping { start: NonNull<u8>, length: usize, file: Option<OwnedFd> },
    Heap(NonNull<[u8]>),
    Caller,
}

// SAFETY: a `Source` only frees its range, which any thread may do.
unsafe impl Send for Source {}
// SAFETY: a shared `Source` gives no access to its range.
unsafe impl Sync for Source {}
// SAFETY: the range outlives every handle, and no reference to its plain bytes is ever made. Bulk
// copies may race with the device's or each other. Like `vm-memory`, we rely on such a race giving
// a mixture of old and new bytes, which Rust has no way yet to promise.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    /// Fresh zeroed memory, aligned to a page. Pages take up room only once they are touched.
    ///
    /// # Errors
    /// If the host will not give it.
    pub fn zeroed(length: usize) -> Result<Self, BusError> {
        let mapped = NonZeroUsize::new(length).unwrap_or(NonZeroUsize::MIN);
        // SAFETY: the kernel picks an unused address, so nothing is replaced.
        let start = unsafe { mmap_anonymous(None, mapped, READ_WRITE, MapFlags::MAP_PRIVATE) }
            .map_err(|cause| BusError::OutOfMemory { bytes: length, cause: cause.into() })?;
        let start = start.cast();
        let source = Source::Mapping { start, length: mapped.get(), file: None };
        Ok(Self { start, length, source: Arc::new(source) })
    }

    /// The first `length` bytes of `file`, shared with whoever else maps it. Touching a page
    /// beyond the file's end kills the process, so a file from a peer must be sealed against
    /// shrinking and its size checked first.
    ///
    /// # Errors
    /// If the file cannot be mapped for reading and writing.
    pub fn shared(file: impl AsFd, length: NonZeroUsize) -> Result<Self, BusError> {
        Self::map_file(file, length, |_| None)
    }

    /// Like [`Self::shared`], but keeps the descriptor open for [`Self::file`].
    ///
    /// # Errors
    /// If the file cannot be mapped for reading and writing.
    pub fn owning_file(file: OwnedFd, length: NonZeroUsize) -> Result<Self, BusError> {
        Self::map_file(file, length, Some)
    }

    fn map_file<File: AsFd>(
        file: File,
        length: NonZeroUsize,
        keep: fn(File) -> Option<OwnedFd>,
    ) -> Result<Self, BusError> {
        // SAFETY: the kernel picks an unused address, so nothing is replaced.
        let start = unsafe { mmap(None, length, READ_WRITE, MapFlags::MAP_SHARED, &file, 0) }
            .map_err(BusError::during("map shared memory"))?;
        let (start, length) = (start.cast(), length.get());
        let source = Source::Mapping { start, length, file: keep(file) };
        Ok(Self { start, length, source: Arc::new(source) })
    }

    /// Memory that belongs to the caller.
    ///
    /// # Safety
    /// The range must stay valid for reads and writes until the last handle is dropped, and no
    /// Rust reference to any part of it may be live while a handle or a device accesses that part.
    pub unsafe fn from_raw(start: NonNull<u8>, length: usize) -> Self {
        Self { start, length, source: Arc::new(Source::Caller) }
    }

    /// The size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Whether it came from [`Self::from_raw`], so that a handle does not keep it alive.
    pub fn is_borrowed(&self) -> bool {
        matches!(*self.source, Source::Caller)
    }

    /// Where it lies in this process.
    #[inline]
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.start
    }

    /// How far into a page of `page_bytes` it starts.
    pub fn page_offset(&self, page_bytes: u64) -> u64 {
        self.start.addr().get() as u64 % page_bytes
    }

    /// The size of the whole pages that cover it: at least one.
    pub fn covering_bytes(&self, page_bytes: u64) -> u64 {
        (self.page_offset(page_bytes) + self.length as u64).max(1).next_multiple_of(page_bytes)
    }

    /// The file behind it and its offset there, for a backend that maps by descriptor.
    pub fn file(&self) -> Option<(BorrowedFd<'_>, u64)> {
        match &*self.source {
            Source::Mapping { start, file: Some(file), .. } => {
                Some((file.as_fd(), (self.start.addr().get() - start.addr().get()) as u64))
            }
            _ => None,
        }
    }

    /// A handle to part of it, or `None` if that reaches outside.
    pub fn part(&self, offset: usize, length: usize) -> Option<Self> {
        let start = self.start_of(offset, length)?;
        Some(Self { start, length, source: Arc::clone(&self.source) })
    }

    /// A view for copying to and from part of it, or `None` if that reaches outside.
    #[inline]
    pub fn bytes(&self, offset: usize, length: usize) -> Option<VolatileSlice<'_>> {
        let start = self.start_of(offset, length)?;
        // SAFETY: the range lies within ours, which `self` keeps alive for the borrow, and no
        // other access to it goes through a reference to plain bytes.
        Some(unsafe { VolatileSlice::new(start.as_ptr(), length) })
    }

    /// All of it as words. Empty if it is not aligned to 8 bytes.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        self.words_at(0, self.length / 8).unwrap_or_default()
    }

    /// `count` words from byte `offset`, or `None` if they are misaligned or reach outside.
    #[inline]
    pub fn words_at(&self, offset: usize, count: usize) -> Option<&[AtomicU64]> {
        let start = self.start_of(offset, count.checked_mul(8)?)?.cast::<AtomicU64>();
        // SAFETY: the words are aligned and lie within our range, which `self` keeps alive for
        // the borrow. Any bits are a valid `AtomicU64`, and others may change one at any time.
        start.is_aligned().then(|| unsafe { NonNull::slice_from_raw_parts(start, count).as_ref() })
    }

    #[inline]
    fn start_of(&self, offset: usize, length: usize) -> Option<NonNull<u8>> {
        // SAFETY: the offset was just checked to lie within our range, or at its end.
        (offset.checked_add(length)? <= self.length).then(|| unsafe { self.start.add(offset) })
    }

    /// Asks that a child of a fork see zeros in a range from [`Self::zeroed`].
    pub(crate) fn wipe_on_fork(&self) -> bool {
        let Source::Mapping { start, length, .. } = *self.source else { return false };
        // SAFETY: the range is a mapping of our own, and zeros are valid contents for it.
        unsafe { madvise(start.cast(), length, MmapAdvise::MADV_WIPEONFORK) }.is_ok()
    }
}

impl From<Box<[u8]>> for Memory {
    fn from(bytes: Box<[u8]>) -> Self {
        let bytes = NonNull::from(Box::leak(bytes));
        Self { start: bytes.cast(), length: bytes.len(), source: Arc::new(Source::Heap(bytes)) }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        match *self {
            Self::Mapping { start, length, .. } => {
                // SAFETY: we made this mapping, and the last handle to it is gone.
                if let Err(cause) = unsafe { munmap(start.cast(), length) } {
                    tracing::warn!("leaking {length} bytes that could not be unmapped: {cause}");
                }
            }
            // SAFETY: the pointer came from `Box::leak`, and the last handle to it is gone.
            Self::Heap(bytes) => drop(unsafe { Box::from_raw(bytes.as_ptr()) }),
            Self::Caller => {}
        }
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Memory({} bytes at {:p})", self.length, self.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_never_reach_outside() {
        let memory = Memory::zeroed(64).unwrap().part(8, 20).unwrap();
        assert!(memory.bytes(0, 20).is_some() && memory.bytes(20, 0).is_some());
        assert!(memory.bytes(1, 20).is_none() && memory.bytes(usize::MAX, 2).is_none());
        assert_eq!(memory.words().len(), 2);
        assert!(memory.words_at(4, 1).is_none(), "misaligned");
        assert!(memory.words_at(16, 1).is_none(), "half outside");
        assert!(memory.words_at(0, usize::MAX / 4).is_none());
    }

    #[test]
    fn covering_pages_include_both_ragged_ends() {
        let memory = Memory::zeroed(3 * PAGE_BYTES).unwrap();
        assert_eq!(memory.part(4095, 2).unwrap().covering_bytes(4096), 8192);
        assert_eq!(memory.part(4096, 4096).unwrap().covering_bytes(4096), 4096);
        assert_eq!(memory.part(0, 0).unwrap().covering_bytes(4096), 4096);
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(matches!(Memory::zeroed(usize::MAX), Err(BusError::OutOfMemory { .. })));
    }
}
