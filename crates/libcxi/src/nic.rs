//! The one NIC of this process. It is plugged in at the first call and stays until the end, so that
//! its node id never changes.

use std::collections::BTreeSet;
use std::env;
use std::sync::{Arc, Mutex, OnceLock};

use huygens_backend::{DEVICE_VARIABLE, DeviceName};
use huygens_bus::ForkGuard;
use huygens_cassini::{ProcessId, VirtualNetworkId};
use huygens_driver::{Device, DeviceOptions};
use nix::errno::Errno;

use crate::device;
use crate::doorbells::Doorbells;
use crate::error::{Error, Result};
use crate::once::Once;
use crate::services::Services;

#[derive(Debug)]
pub(crate) struct Nic {
    pub(crate) device: Device,
    pub(crate) doorbells: Arc<Doorbells>,
    pub(crate) services: Mutex<Services>,
    pub(crate) claimed_processes: Mutex<BTreeSet<(VirtualNetworkId, ProcessId)>>,
}

/// One process's NIC. A child leaves its parent's alone, and takes the next place in the chain.
#[derive(Debug, Default)]
struct Place {
    owner: Once<ForkGuard>,
    nic: Once<Nic>,
    next: OnceLock<Box<Place>>,
}

impl Nic {
    pub(crate) fn of_this_process() -> Result<&'static Self> {
        static FIRST: OnceLock<Place> = OnceLock::new();
        let mut place = FIRST.get_or_init(Place::default);
        loop {
            if !place.owner.get_or_make(|| Ok(ForkGuard::new()?))?.is_inherited() {
                return place.nic.get_or_make(Self::open);
            }
            place = place.next.get_or_init(Box::default);
        }
    }

    fn open() -> Result<Self> {
        // That name leads to this very library.
        let is_ourselves = env::var(DEVICE_VARIABLE)
            .is_ok_and(|name| name.trim().to_ascii_lowercase().starts_with("cxi:"));
        let bus = DeviceName::resolve(is_ourselves.then_some("sim"))
            .and_then(|name| name.open(None))
            .map_err(|error| Error::explained(Errno::ENODEV, error))?;
        let device = Device::open(bus, &DeviceOptions::default())?;
        device::apply_atomic_remap(&device)?;
        Ok(Self {
            doorbells: Doorbells::start(device.bus())?,
            services: Mutex::new(Services::new(&device::describe(&device))),
            claimed_processes: Mutex::default(),
            device,
        })
    }

    /// Begins a call on one of its objects.
    pub(crate) fn enter(&self) -> Result {
        self.device.bus().fork_guard.check()?;
        self.doorbells.catch_up();
        Ok(())
    }
}
