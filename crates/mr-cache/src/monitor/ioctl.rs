//! Requests to the kernel, each with the structure that it takes.

#![expect(unsafe_code, reason = "makes ioctl calls")]

use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::libc;
use zerocopy::{FromBytes, IntoBytes};

/// The argument of an ioctl.
///
/// # Safety
/// With any value of it, the request must write nothing but the argument itself, and must leave
/// the contents of all other memory as they are.
pub(super) unsafe trait Request: FromBytes + IntoBytes {
    const NUMBER: u32;
}

/// Sends `request` to `file`, which must be of the kind that it was defined for.
#[inline]
pub(super) fn ioctl<R: Request>(file: impl AsFd, request: &mut R) -> nix::Result<()> {
    const { assert!((R::NUMBER >> 16 & 0x3fff) as usize == size_of::<R>()) };
    #[allow(clippy::cast_lossless, reason = "the type differs between C libraries")]
    let number = R::NUMBER as libc::Ioctl;
    let (file, argument) = (file.as_fd().as_raw_fd(), std::ptr::from_mut(request));
    // SAFETY: the argument has the size that the number states, any bytes are a valid value of it,
    // and `Request` promises the rest.
    Errno::result(unsafe { libc::ioctl(file, number, argument) }).map(drop)
}
