//! Memory that a device or another process may write at any time.

#![expect(unsafe_code, reason = "maps memory, and makes checked views of raw ranges")]

use std::fmt;
use std::num::NonZeroUsize;
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use vm_memory::VolatileSlice;

use crate::{BusError, Label};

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
    whole: Arc<Whole>,
}

/// What all parts of one range have in common.
struct Whole {
    source: Source,
    is_peer: bool,
    label: OnceLock<Label>,
}

/// What to give back when the last handle goes.
enum Source {
    Mapping { start: NonNull<u8>, length: usize, file: Option<(OwnedFd, u64)> },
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
    fn new(start: NonNull<u8>, length: usize, source: Source, is_peer: bool) -> Self {
        Self { start, length, whole: Arc::new(Whole { source, is_peer, label: OnceLock::new() }) }
    }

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
        Ok(Self::new(start, length, source, false))
    }

    /// The first `length` bytes of `file`, shared with whoever else maps it. Touching a page
    /// beyond the file's end kills the process, so a file from a peer must be sealed against
    /// shrinking and its size checked first.
    ///
    /// # Errors
    /// If the file cannot be mapped for reading and writing.
    pub fn shared(file: impl AsFd, length: NonZeroUsize) -> Result<Self, BusError> {
        Self::map_file(file, 0, length, false, |_| None)
            .map_err(BusError::during("map shared memory"))
    }

    /// Like [`Self::shared`], but keeps the descriptor open for [`Self::file`].
    ///
    /// # Errors
    /// If the file cannot be mapped for reading and writing.
    pub fn owning_file(file: OwnedFd, length: NonZeroUsize) -> Result<Self, BusError> {
        Self::map_file(file, 0, length, false, Some).map_err(BusError::during("map shared memory"))
    }

    /// Maps `file` from `offset`, a multiple of the host's page size.
    pub(crate) fn map_file<File: AsFd>(
        file: File,
        offset: u64,
        length: NonZeroUsize,
        is_peer: bool,
        keep: impl FnOnce(File) -> Option<OwnedFd>,
    ) -> nix::Result<Self> {
        let at = offset.cast_signed();
        // SAFETY: the kernel picks an unused address, so nothing is replaced.
        let start = unsafe { mmap(None, length, READ_WRITE, MapFlags::MAP_SHARED, &file, at) }?;
        let (start, length) = (start.cast(), length.get());
        let file = keep(file).map(|file| (file, offset));
        Ok(Self::new(start, length, Source::Mapping { start, length, file }, is_peer))
    }

    /// Memory that belongs to the caller.
    ///
    /// # Safety
    /// The range must be valid for each read and write that a handle or a device makes, and no
    /// Rust reference to any part of it may be live while one of them writes that part, nor a
    /// mutable one while it reads.
    pub unsafe fn from_raw(start: NonNull<u8>, length: usize) -> Self {
        Self::new(start, length, Source::Caller, false)
    }

    /// Like [`Self::from_raw`], for another device's memory that the caller has mapped.
    ///
    /// # Safety
    /// As for [`Self::from_raw`].
    pub unsafe fn from_raw_peer(start: NonNull<u8>, length: usize) -> Self {
        Self::new(start, length, Source::Caller, true)
    }

    /// Names it, and every other part of the range that it came from. The first label stays.
    pub fn set_label(&self, label: Label) {
        self.whole.label.get_or_init(|| label);
    }

    /// What it is called in findings.
    pub fn label(&self) -> Option<&Label> {
        self.whole.label.get()
    }

    /// Whether it is another device's. Such memory has no pages to pin, and is not for the CPU.
    #[inline]
    pub fn is_peer(&self) -> bool {
        self.whole.is_peer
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
        matches!(self.whole.source, Source::Caller)
    }

    /// Where it lies in this process.
    #[inline]
    pub fn as_ptr(&self) -> NonNull<u8> {
        self.start
    }

    /// The same as a number.
    #[inline]
    pub fn address(&self) -> u64 {
        self.start.addr().get() as u64
    }

    /// How far into a page of `page_bytes` it starts.
    pub fn page_offset(&self, page_bytes: u64) -> u64 {
        self.address() % page_bytes
    }

    /// The size of the whole pages that cover it: at least one.
    pub fn covering_bytes(&self, page_bytes: u64) -> u64 {
        (self.page_offset(page_bytes) + self.length as u64).max(1).next_multiple_of(page_bytes)
    }

    /// The file behind it and its offset there, for a backend that maps by descriptor.
    pub fn file(&self) -> Option<(BorrowedFd<'_>, u64)> {
        match &self.whole.source {
            Source::Mapping { start, file: Some((file, offset)), .. } => {
                Some((file.as_fd(), offset + (self.address() - start.addr().get() as u64)))
            }
            _ => None,
        }
    }

    /// A handle to part of it, or `None` if that reaches outside.
    pub fn part(&self, offset: usize, length: usize) -> Option<Self> {
        let start = self.start_of(offset, length)?;
        Some(Self { start, length, whole: Arc::clone(&self.whole) })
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

    /// Asks for the pages of `range` now, and not one by one as they are first written. The range
    /// must start on a page, and is cut off at our end. Kernels before 5.14 ignore the request.
    pub(crate) fn populate(&self, range: Range<usize>) {
        let length = range.end.min(self.length).saturating_sub(range.start);
        let Some(start) = self.start_of(range.start, length) else { return };
        // SAFETY: the range is ours, and this advice changes none of its contents.
        let _ = unsafe { madvise(start.cast(), length, MmapAdvise::MADV_POPULATE_WRITE) };
    }

    /// Asks that a child of a fork see zeros in a range from [`Self::zeroed`].
    pub(crate) fn wipe_on_fork(&self) -> bool {
        let Source::Mapping { start, length, .. } = self.whole.source else { return false };
        // SAFETY: the range is a mapping of our own, and zeros are valid contents for it.
        unsafe { madvise(start.cast(), length, MmapAdvise::MADV_WIPEONFORK) }.is_ok()
    }
}

/// [`Memory`] whose alignment has been checked once, for a ring that is polled.
#[derive(Clone, Debug)]
pub struct Words {
    start: NonNull<AtomicU64>,
    count: usize,
    memory: Memory,
}

// SAFETY: as for `Memory`, into which it points.
unsafe impl Send for Words {}
// SAFETY: as for `Send`.
unsafe impl Sync for Words {}

impl Words {
    /// The memory that they lie in.
    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.memory
    }
}

impl From<Memory> for Words {
    /// The same words as [`Memory::words`] gives.
    fn from(memory: Memory) -> Self {
        let words = memory.words();
        Self { start: NonNull::from(words).cast(), count: words.len(), memory }
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: this is the slice that `memory` gave, and its range does not move with the handle.
        unsafe { NonNull::slice_from_raw_parts(self.start, self.count).as_ref() }
    }
}

impl From<Box<[u8]>> for Memory {
    fn from(bytes: Box<[u8]>) -> Self {
        let bytes = NonNull::from(Box::leak(bytes));
        Self::new(bytes.cast(), bytes.len(), Source::Heap(bytes), false)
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
