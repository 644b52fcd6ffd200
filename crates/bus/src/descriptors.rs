//! The two ways in which a backend gets a descriptor that `nix` does not wrap as owned.

#![expect(unsafe_code, reason = "takes ownership of descriptors that the kernel has just made")]

use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

/// The most descriptors that the kernel lets one message carry, so that none is ever cut off.
const MAX_DESCRIPTORS: usize = 253;
const CONTROL_BYTES: usize =
    size_of::<libc::cmsghdr>() + size_of::<[RawFd; MAX_DESCRIPTORS]>().next_multiple_of(8);

/// Room for a message's descriptors. It is on the stack, so that a wake-up allocates nothing.
#[repr(align(8))]
struct Control([u8; CONTROL_BYTES]);

/// Receives one message without blocking: its length, and the descriptors that came with it.
///
/// # Errors
/// Those of `recvmsg`: `EAGAIN` if nothing is waiting.
pub fn receive_with_descriptors(
    socket: BorrowedFd<'_>,
    into: &mut [u8],
) -> nix::Result<(usize, Vec<OwnedFd>)> {
    let mut control = Control([0; CONTROL_BYTES]);
    let mut buffers = [IoSliceMut::new(into)];
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut control.0), flags)?;
    let mut descriptors = Vec::new();
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(received) = control {
            // SAFETY: the kernel has just installed each of these for us alone.
            descriptors
                .extend(received.into_iter().map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }));
        }
    }
    Ok((message.bytes, descriptors))
}

/// A descriptor that becomes readable when `process` exits.
///
/// # Errors
/// As for `pidfd_open`.
pub fn watch_process(process: libc::pid_t) -> nix::Result<OwnedFd> {
    // SAFETY: `pidfd_open` takes two integers and touches no memory.
    let raw = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, process, 0) })?;
    // SAFETY: the kernel has just made this descriptor for us alone.
    Ok(unsafe { OwnedFd::from_raw_fd(raw as RawFd) })
}
