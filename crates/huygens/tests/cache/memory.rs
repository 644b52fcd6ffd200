//! Ranges of memory, and the system calls that change them.
//!
//! Nothing here is safe in general. Each test has its process to itself, and uses a range only
//! while it is mapped.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, ptr, slice};

use nix::libc;
use nix::unistd::{SysconfVar, sysconf};

pub(crate) const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
pub(crate) const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
/// The size of most tests' memory, in pages.
pub(crate) const PAGES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) start: *mut c_void,
    pub(crate) length: usize,
}

// SAFETY: it is only an address.
unsafe impl Send for Span {}
// SAFETY: as for `Send`.
unsafe impl Sync for Span {}

pub(crate) fn page_bytes() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).unwrap().unwrap().cast_unsigned() as usize
}

/// Calls a function of the C library, and checks that it did not return -1.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        // SAFETY: see the module `memory`.
        let result = unsafe { nix::libc::$function($($argument),*) };
        crate::memory::check(stringify!($function), result as isize);
        result
    }};
}
pub(crate) use call;

#[track_caller]
pub(crate) fn check(function: &str, result: isize) {
    assert!(result != -1, "{function}: {}", io::Error::last_os_error());
}

impl Span {
    pub(crate) fn anonymous() -> Self {
        Self::map(PAGES * page_bytes(), ANONYMOUS, -1)
    }

    pub(crate) fn of_file(file: &File, flags: c_int) -> Self {
        file.set_len((PAGES * page_bytes()) as u64).unwrap();
        Self::map(PAGES * page_bytes(), flags, file.as_raw_fd())
    }

    pub(crate) fn map(length: usize, flags: c_int, file: c_int) -> Self {
        Self { start: call!(mmap(ptr::null_mut(), length, READ_WRITE, flags, file, 0)), length }
    }

    /// [`PAGES`] whole pages from `start` on, where there is room for one more.
    pub(crate) fn aligned(start: *mut u8) -> Self {
        let start = start.map_addr(|address| address.next_multiple_of(page_bytes())).cast();
        Self { start, length: PAGES * page_bytes() }
    }

    pub(crate) fn page(self, number: usize) -> Self {
        Self { start: self.start.wrapping_byte_add(number * page_bytes()), length: page_bytes() }
    }

    pub(crate) fn bytes<'any>(self) -> &'any mut [u8] {
        // SAFETY: see the module's comment.
        unsafe { slice::from_raw_parts_mut(self.start.cast(), self.length) }
    }

    pub(crate) fn filled<'any>(self, value: u8) -> &'any [u8] {
        self.bytes().fill(value);
        self.bytes()
    }

    pub(crate) fn unmap(self) {
        call!(munmap(self.start, self.length));
    }

    /// Maps fresh pages where there are none. No monitor hears of that.
    pub(crate) fn refill(self) {
        assert!(self.try_to_refill(), "{self:?} is taken");
    }

    pub(crate) fn try_to_refill(self) -> bool {
        let flags = ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: nothing is replaced.
        unsafe { libc::mmap(self.start, self.length, READ_WRITE, flags, -1, 0) == self.start }
    }

    pub(crate) fn map_over(self) {
        call!(mmap(self.start, self.length, READ_WRITE, ANONYMOUS | libc::MAP_FIXED, -1, 0));
    }

    pub(crate) fn advise(self, advice: c_int) {
        call!(madvise(self.start, self.length, advice));
    }

    pub(crate) fn move_to(self, target: Self, flags: c_int) {
        let flags = flags | libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        call!(mremap(self.start, self.length, target.length, flags, target.start));
    }

    /// Attaches a new System V segment of its size, at its address unless that is null.
    pub(crate) fn attach_segment(self, flags: c_int) -> Self {
        let segment = call!(shmget(libc::IPC_PRIVATE, self.length, 0o600));
        let start = call!(shmat(segment, self.start, flags));
        call!(shmctl(segment, libc::IPC_RMID, ptr::null_mut()));
        Self { start, ..self }
    }
}
