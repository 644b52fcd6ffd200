//! A flag that can be slept on.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::BusError;

/// An eventfd, which is what VFIO delivers an interrupt to. It is readable while raised.
#[derive(Debug)]
pub struct Signal(EventFd);

impl Signal {
    /// A signal that is not raised.
    ///
    /// # Errors
    /// If the process is out of descriptors.
    pub fn new() -> Result<Self, BusError> {
        EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map(Self)
            .map_err(BusError::during("create an eventfd"))
    }

    /// Raises it. It stays raised until taken.
    pub fn raise(&self) {
        // The only failure is a full counter, which is raised already.
        let _ = self.0.write(1);
    }

    /// Lowers it, and says whether it was raised.
    pub fn take(&self) -> bool {
        self.0.read().is_ok()
    }

    /// Sleeps until it is raised, `timeout` passes or a signal handler runs, and says whether it
    /// is raised. The timeout is rounded up to milliseconds.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut descriptors = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        poll(&mut descriptors, Self::poll_timeout(timeout)).is_ok_and(|ready| ready > 0)
    }

    /// `timeout` for `poll` or `epoll`, rounded up so that a short wait does not become a spin.
    pub fn poll_timeout(timeout: Duration) -> PollTimeout {
        PollTimeout::try_from(timeout.as_nanos().div_ceil(1_000_000)).unwrap_or(PollTimeout::MAX)
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
