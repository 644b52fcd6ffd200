//! Memory for tests, in an area of its own.

#![expect(unsafe_code, reason = "maps and unmaps")]

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};

use crate::pages::page_bytes;

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// Pages between two inaccessible ones, so that tests in other threads share no area with them.
/// They are never unmapped.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    start: usize,
    pages: usize,
}

impl Buffer {
    pub(crate) fn new(pages: usize) -> Self {
        let guarded = map(0, pages + 2, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE);
        let this = Self { start: guarded.addr().get() + page_bytes(), pages };
        this.replace();
        this
    }

    pub(crate) fn shared() -> Self {
        Self { start: map(0, 1, READ_WRITE, MapFlags::MAP_SHARED).addr().get(), pages: 1 }
    }

    /// Puts fresh pages at its addresses.
    pub(crate) fn replace(self) {
        map(self.start, self.pages, READ_WRITE, MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED);
    }

    pub(crate) fn page(self, number: usize) -> Range<usize> {
        self.span(number..number + 1)
    }

    pub(crate) fn span(self, numbers: Range<usize>) -> Range<usize> {
        self.start + numbers.start * page_bytes()..self.start + numbers.end * page_bytes()
    }
}

fn map(address: usize, pages: usize, protection: ProtFlags, flags: MapFlags) -> NonNull<c_void> {
    let length = NonZeroUsize::new(pages * page_bytes()).unwrap();
    let flags = flags | MapFlags::MAP_NORESERVE;
    // SAFETY: a fixed address is a buffer's, whose bytes nobody accesses.
    unsafe { mmap_anonymous(NonZeroUsize::new(address), length, protection, flags) }.unwrap()
}
