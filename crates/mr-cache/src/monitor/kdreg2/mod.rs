//! The monitor that uses HPE's kernel module, which is an MMU notifier.
//!
//! Each watch has a word in memory that the module shares with us. Any change to its pages ends the
//! watch and changes that word, so a hit costs one load. Events only serve to release pins early.

#![expect(unsafe_code, reason = "reads the module's memory, and vouches for its ioctls")]

#[cfg(any(test, feature = "testing"))]
mod model;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, Ordering, fence};

#[cfg(any(test, feature = "testing"))]
pub use model::Kdreg2Model;
use nix::libc;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::Journal;
use super::ioctl::{Request, ioctl};
use crate::pages::Pages;

const DEVICE: &str = "/dev/kdreg2";
const MAPPING_CHANGED: u32 = 1;
/// Room for misses that are under way while the cache is full.
const SPARE_WATCHES: usize = 256;
const MAX_WATCHES: usize = 1 << 20;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Configure {
    max_regions: usize,
    status: usize,
}

/// What the module maps for us to read.
#[repr(C)]
struct Status {
    version: u64,
    max_regions: usize,
    pending_events: u64,
    total_events: u64,
    active_regions: u64,
    states: usize,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Parameters {
    location: usize,
    generation: u32,
    padding: u32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct StartWatch {
    address: usize,
    length: usize,
    cookie: u64,
    parameters: Parameters,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct EndWatch {
    cookie: u64,
    parameters: Parameters,
}

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct Event {
    kind: u32,
    padding: u32,
    address: usize,
    length: usize,
    cookie: u64,
}

// SAFETY: `CONFIG_DATA` maps its status area at an unused address.
unsafe impl Request for Configure {
    const NUMBER: u32 = 0xc010_6b01;
}
// SAFETY: `MONITOR` only notes the addresses.
unsafe impl Request for StartWatch {
    const NUMBER: u32 = 0xc028_6b02;
}
// SAFETY: `UNMONITOR` holds no address.
unsafe impl Request for EndWatch {
    const NUMBER: u32 = 0x4018_6b03;
}

enum Device {
    Kernel(File),
    #[cfg(any(test, feature = "testing"))]
    Model(model::Context),
}

/// One cache's own context in the module.
pub(super) struct Kdreg2 {
    device: Device,
    pub(super) journal: Journal,
    /// The addresses of the [`Status`] and of its states, which last as long as `device`.
    status: usize,
    states: usize,
    capacity: usize,
    next_cookie: AtomicU32,
}

/// Names a watch, which lasts while the state at `location` is `generation`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    cookie: u32,
    location: u32,
    generation: u32,
}

impl Device {
    fn request(&self, request: &mut impl Request) -> nix::Result<()> {
        match self {
            Self::Kernel(file) => ioctl(file, request),
            #[cfg(any(test, feature = "testing"))]
            Self::Model(context) => context.request(request),
        }
    }

    fn read(&self, into: &mut [u8]) -> nix::Result<usize> {
        match self {
            Self::Kernel(file) => nix::unistd::read(file, into),
            #[cfg(any(test, feature = "testing"))]
            Self::Model(context) => context.read(into),
        }
    }
}

impl Kdreg2 {
    pub(super) fn open(max_entries: usize) -> Result<Self, String> {
        let file =
            File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(DEVICE);
        let file = file.map_err(|cause| format!("cannot open {DEVICE}: {cause}"))?;
        Self::configure(Device::Kernel(file), max_entries)
    }

    #[cfg(any(test, feature = "testing"))]
    pub(super) fn open_model(model: &Kdreg2Model, max_entries: usize) -> Result<Self, String> {
        Self::configure(Device::Model(model.open()), max_entries)
    }

    fn configure(device: Device, max_entries: usize) -> Result<Self, String> {
        let max_regions = max_entries.min(MAX_WATCHES) + SPARE_WATCHES;
        let mut request = Configure { max_regions, status: 0 };
        device
            .request(&mut request)
            .map_err(|cause| format!("it has no room for {max_regions} regions: {cause}"))?;
        // SAFETY: the module has just mapped its status there.
        let status =
            unsafe { ptr::with_exposed_provenance::<Status>(request.status).read_volatile() };
        Ok(Self {
            device,
            journal: Journal::new(),
            status: request.status,
            states: status.states,
            capacity: status.max_regions.min(max_regions),
            next_cookie: AtomicU32::new(0),
        })
    }

    pub(super) fn watch(&self, pages: Pages) -> Option<Ticket> {
        // Events of earlier watches on these pages must not be taken for this one's.
        self.collect();
        let cookie = self.next_cookie.fetch_add(1, Relaxed);
        let (address, length, parameters) = (pages.start, pages.bytes(), Parameters::new_zeroed());
        let mut request = StartWatch { address, length, cookie: cookie.into(), parameters };
        self.device.request(&mut request).ok()?;
        let Parameters { location, generation, .. } = request.parameters;
        (location < self.capacity).then_some(Ticket {
            cookie,
            location: location as u32,
            generation,
        })
    }

    pub(super) fn unwatch(&self, ticket: Ticket) {
        if self.is_watching(ticket) {
            let Ticket { cookie, location, generation } = ticket;
            let parameters = Parameters { location: location as usize, generation, padding: 0 };
            // It fails only if the module has ended the watch meanwhile.
            let _ = self.device.request(&mut EndWatch { cookie: cookie.into(), parameters });
        }
    }

    #[inline]
    pub(super) fn is_watching(&self, ticket: Ticket) -> bool {
        fence(Ordering::Acquire);
        let states = ptr::with_exposed_provenance::<u32>(self.states);
        // SAFETY: `watch` checked the location against the length of the array.
        unsafe { states.add(ticket.location as usize).read_volatile() == ticket.generation }
    }

    /// Moves the module's events to the journal.
    pub(super) fn collect(&self) {
        let status = ptr::with_exposed_provenance::<Status>(self.status);
        let mut events = [Event::new_zeroed(); 32];
        // SAFETY: the status stays mapped while the device is open.
        while unsafe { (&raw const (*status).pending_events).read_volatile() } > 0
            && let Ok(bytes @ 1..) = self.device.read(events.as_mut_bytes())
        {
            let events = events.iter().take(bytes / size_of::<Event>());
            for event in events.filter(|event| event.kind == MAPPING_CHANGED) {
                self.journal.add(Pages::at(event.address, event.length));
            }
        }
    }
}
