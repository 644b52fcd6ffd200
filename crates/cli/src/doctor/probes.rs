//! What only a system call can tell, since a seccomp filter or an access list shows in no file.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::libc;
use nix::unistd::{AccessFlags, access};

/// `UFFD_USER_MODE_ONLY`, from Linux 5.11 on. With it the call needs no privilege.
const USER_MODE_ONLY: libc::c_int = 1;

#[derive(Debug)]
pub(super) struct Probes {
    pub(super) read_and_write: fn(&Path) -> io::Result<()>,
    pub(super) userfaultfd: fn() -> io::Result<()>,
    pub(super) io_uring: fn() -> io::Result<()>,
}

impl Probes {
    pub(super) const OF_THIS_PROCESS: Self = Self {
        read_and_write: |path| Ok(access(path, AccessFlags::R_OK | AccessFlags::W_OK)?),
        userfaultfd: || match userfaultfd(USER_MODE_ONLY) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => userfaultfd(0),
            outcome => outcome,
        },
        io_uring: || io_uring::IoUring::new(1).map(drop),
    };

    #[cfg(test)]
    pub(super) const DENIED: Self = Self {
        read_and_write: |_| Err(io::ErrorKind::PermissionDenied.into()),
        userfaultfd: || Err(io::ErrorKind::PermissionDenied.into()),
        io_uring: || Err(io::ErrorKind::PermissionDenied.into()),
    };
}

#[expect(unsafe_code, reason = "the only safe wrapper needs libclang to build")]
fn userfaultfd(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointer, and only makes a descriptor.
    let descriptor = unsafe { libc::syscall(libc::SYS_userfaultfd, flags | libc::O_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    drop(unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) });
    Ok(())
}
