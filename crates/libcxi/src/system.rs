//! The few things that are asked of the kernel directly.

#![expect(unsafe_code, reason = "system calls that have no safe wrapper here")]

use huygens_bus::{DmaAccess, Memory};
use nix::errno::Errno;
use nix::libc;

use crate::error::{Error, Result};

/// The effective user and group.
pub(crate) fn credentials() -> (u32, u32) {
    // SAFETY: neither takes an argument or can fail.
    unsafe { (libc::geteuid(), libc::getegid()) }
}

/// HPE's driver asks for `CAP_SYS_ADMIN`.
pub(crate) fn check_privileged() -> Result {
    Error::FORBIDDEN.unless(credentials().0 == 0)
}

pub(crate) fn page_bytes() -> usize {
    // SAFETY: it only reads a constant.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(4096)
}

/// Has the calling thread's sleeps end on time, and not up to 50 µs later.
pub(crate) fn sleep_precisely() {
    // SAFETY: it takes a number, and changes only this thread's timers.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, libc::c_ulong::from(1_u8)) };
}

/// Faults in whole pages as pinning them would, and so finds out whether they allow `access`.
pub(crate) fn populate(pages: &Memory, access: DmaAccess) -> Result {
    let advice = match access {
        DmaAccess::Read => libc::MADV_POPULATE_READ,
        DmaAccess::ReadWrite => libc::MADV_POPULATE_WRITE,
    };
    // SAFETY: this advice changes no byte and no mapping.
    let try_on = |bytes| unsafe { libc::madvise(pages.as_ptr().as_ptr().cast(), bytes, advice) };
    match Errno::result(try_on(pages.len())) {
        Ok(_) => Ok(()),
        // A kernel before 5.14 refuses the advice itself, and cannot tell.
        Err(Errno::EINVAL) if try_on(0) != 0 => Ok(()),
        Err(Errno::EINVAL) => Err(Error::INVALID),
        Err(_) => Err(Error(Errno::EFAULT)),
    }
}

/// Makes stores to whole pages of our own fault.
pub(crate) fn forbid_stores(pages: &Memory) -> Result {
    // SAFETY: the callers never store to these pages.
    let outcome =
        unsafe { libc::mprotect(pages.as_ptr().as_ptr().cast(), pages.len(), libc::PROT_READ) };
    Errno::result(outcome).map(drop).map_err(Error)
}
