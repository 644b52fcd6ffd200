//! The kernel's interface, from `linux/userfaultfd.h`.

#![expect(unsafe_code, reason = "makes the system call, and vouches for its ioctls")]

use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::monitor::ioctl::{Request, ioctl};
use crate::pages::Pages;

/// From Linux 5.11 on. With it the call needs no privilege.
const USER_MODE_ONLY: libc::c_int = 1;
const API_VERSION: u64 = 0xaa;
/// `EVENT_REMAP`, `EVENT_REMOVE` and `EVENT_UNMAP`.
const FEATURE_EVENTS: u64 = 1 << 2 | 1 << 3 | 1 << 6;
/// From Linux 6.7 on. With it any kind of area can be registered, static data included.
const FEATURE_WP_ASYNC: u64 = 1 << 15;
const REGISTER_MODE_WP: u64 = 2;
const WRITEPROTECT_MODE_DONTWAKE: u64 = 2;
const CONTINUE_MODE_DONTWAKE: u64 = 1;
const EVENT_REMAP: u8 = 0x14;
const EVENT_REMOVE: u8 = 0x15;
const EVENT_UNMAP: u8 = 0x16;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Handshake {
    version: u64,
    features: u64,
    ioctls: u64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Span {
    start: usize,
    length: usize,
    mode: u64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Register(Span, u64);

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Unprotect(Span);

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Continue(Span, i64);

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Message {
    event: u8,
    reserved: [u8; 7],
    arguments: [usize; 3],
}

// SAFETY: it holds no address.
unsafe impl Request for Handshake {
    const NUMBER: u32 = 0xc018_aa3f;
}
// SAFETY: it only sets a flag on areas.
unsafe impl Request for Register {
    const NUMBER: u32 = 0xc020_aa00;
}
// SAFETY: it only changes bits in page tables.
unsafe impl Request for Unprotect {
    const NUMBER: u32 = 0xc018_aa06;
}
// SAFETY: at most it maps a page of a file, as reading there would.
unsafe impl Request for Continue {
    const NUMBER: u32 = 0xc020_aa07;
}

/// A way to ask whether pages are in registered areas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    /// `UFFDIO_CONTINUE`, which the kernel refuses for anonymous memory only once it has found all
    /// the pages in one registered area. It costs the same for any number of pages.
    OneArea,
    /// `UFFDIO_WRITEPROTECT`, to lift a protection that was never set. It visits every page.
    EachPage,
}

/// What a [`Probe`] finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Registered,
    NotRegistered,
    /// Some thread is in the middle of a change that has an event.
    Busy,
}

pub(super) struct Descriptor(OwnedFd);

impl Descriptor {
    pub(super) fn open() -> nix::Result<Self> {
        let open = |flags: libc::c_int| {
            let flags = flags | libc::O_CLOEXEC | libc::O_NONBLOCK;
            // SAFETY: the call takes no pointer, and only makes a descriptor.
            let number = Errno::result(unsafe { libc::syscall(libc::SYS_userfaultfd, flags) })?;
            // SAFETY: the descriptor is new, so nothing else owns it.
            Ok(unsafe { OwnedFd::from_raw_fd(number as RawFd) })
        };
        let with_features = |features| {
            let file = match open(USER_MODE_ONLY) {
                Err(Errno::EINVAL) => open(0),
                opened => opened,
            }?;
            ioctl(&file, &mut Handshake { version: API_VERSION, features, ioctls: 0 })?;
            Ok(Self(file))
        };
        with_features(FEATURE_EVENTS | FEATURE_WP_ASYNC)
            .or_else(|_: Errno| with_features(FEATURE_EVENTS))
    }

    /// Registers in write-protect mode. Nothing is ever protected, so there are events but no
    /// faults to serve. It fails if another userfaultfd has the pages.
    pub(super) fn register(&self, pages: Pages) -> nix::Result<()> {
        ioctl(&self.0, &mut Register(Span::new(pages, REGISTER_MODE_WP), 0))
    }

    #[inline]
    pub(super) fn probe(&self, probe: Probe, pages: Pages) -> Answer {
        let outcome = match probe {
            Probe::OneArea => {
                ioctl(&self.0, &mut Continue(Span::new(pages, CONTINUE_MODE_DONTWAKE), 0))
            }
            Probe::EachPage => {
                ioctl(&self.0, &mut Unprotect(Span::new(pages, WRITEPROTECT_MODE_DONTWAKE)))
            }
        };
        match (probe, outcome) {
            (Probe::OneArea, Err(Errno::EINVAL)) | (Probe::EachPage, Ok(())) => Answer::Registered,
            (_, Err(Errno::EAGAIN)) => Answer::Busy,
            _ => Answer::NotRegistered,
        }
    }

    /// Sleeps until there may be an event.
    pub(super) fn wait(&self) {
        // If this fails, the read that follows says why.
        let _ = poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
    }

    /// Reads one event, which lets the thread that caused it go on, and passes on what changed.
    pub(super) fn read(&self, mut changed: impl FnMut(Pages)) -> nix::Result<()> {
        let mut message = Message::new_zeroed();
        nix::unistd::read(&self.0, message.as_mut_bytes())?;
        match (message.event, message.arguments) {
            (EVENT_REMOVE | EVENT_UNMAP, [start, end, _]) => changed(Pages { start, end }),
            (EVENT_REMAP, [from, to, length]) => {
                changed(Pages::at(from, length));
                changed(Pages::at(to, length));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Span {
    #[inline]
    fn new(pages: Pages, mode: u64) -> Self {
        Self { start: pages.start, length: pages.bytes(), mode }
    }
}
