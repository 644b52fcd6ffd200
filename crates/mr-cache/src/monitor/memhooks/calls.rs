//! The system calls that take pages away, and which pages each takes.
//!
//! This runs inside `free`, with the allocator's locks held, and may run in a signal handler. It
//! must not allocate, take a lock, or change `errno`.

use std::ffi::{CStr, c_int, c_long};

use nix::libc;

use super::INSTALLED;
use crate::pages::Pages;

/// glibc's wrappers. `sbrk` calls `brk`, and what `shmdt` takes away is never cached.
pub(super) const WRAPPERS: [(&CStr, c_long); 6] = [
    (c"mmap", libc::SYS_mmap),
    (c"munmap", libc::SYS_munmap),
    (c"mremap", libc::SYS_mremap),
    (c"madvise", libc::SYS_madvise),
    (c"shmat", libc::SYS_shmat),
    (c"brk", libc::SYS_brk),
];

/// Any other advice is taken to discard pages, so that a new kind does no harm.
const HARMLESS_ADVICE: [c_int; 11] = [
    libc::MADV_NORMAL,
    libc::MADV_RANDOM,
    libc::MADV_SEQUENTIAL,
    libc::MADV_WILLNEED,
    libc::MADV_DONTFORK,
    libc::MADV_DOFORK,
    libc::MADV_HUGEPAGE,
    libc::MADV_NOHUGEPAGE,
    libc::MADV_DONTDUMP,
    libc::MADV_DODUMP,
    libc::MADV_POPULATE_WRITE,
];

/// Notes what the system call `number` is about to do.
pub(super) extern "C" fn before(number: c_long, arguments: &[usize; 6]) {
    let Some(hooks) = INSTALLED.get() else { return };
    let changes = |start, length| hooks.journal.add(Pages::at(start, length));
    let has = |flags: usize, flag: c_int| flags & flag.cast_unsigned() as usize != 0;
    match (number, *arguments) {
        (libc::SYS_munmap, [start, length, ..]) => changes(start, length),
        (libc::SYS_mmap, [start, length, _, flags, ..]) if has(flags, libc::MAP_FIXED) => {
            changes(start, length);
        }
        (libc::SYS_mremap, [start, length, new_length, flags, target, _]) => {
            changes(start, length);
            if has(flags, libc::MREMAP_FIXED) {
                changes(target, new_length);
            }
        }
        (libc::SYS_madvise, [start, length, advice, ..])
            if !HARMLESS_ADVICE.contains(&(advice as u32).cast_signed()) =>
        {
            changes(start, length);
        }
        // The segment's size is not among the arguments.
        (libc::SYS_shmat, [_, start, flags, ..]) if has(flags, libc::SHM_REMAP) => {
            changes(start, usize::MAX);
        }
        (libc::SYS_brk, [new_end, ..]) if new_end != 0 => {
            changes(new_end, program_break().saturating_sub(new_end));
        }
        _ => {}
    }
}

#[expect(unsafe_code, reason = "`sbrk` would come back to the hook")]
fn program_break() -> usize {
    // SAFETY: given 0, the call changes nothing and cannot fail.
    unsafe { libc::syscall(libc::SYS_brk, 0_usize) }.cast_unsigned() as usize
}
