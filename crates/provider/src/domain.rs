//! Fabrics and domains.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use huygens::{Access, Nic, Port, Region, Topology};
use huygens_backend::DeviceName;
use huygens_bus::lock;

use crate::abi::{Code, RegistrationMode};
use crate::error::{Error, Result};
use crate::offer::Terms;
use crate::persistent::Files;
use crate::region::Arrivals;
use crate::settings::Settings;

/// It stays open for as long as what was made from it.
#[derive(Debug, Default)]
pub(crate) struct Fabric {
    /// One that the program has handed over.
    topology: Mutex<Option<Topology>>,
}

/// How peers name a place in a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addressing {
    /// By our key and a virtual address.
    Basic,
    /// By the program's key and an offset.
    Scalable,
}

#[derive(Debug)]
pub(crate) struct Domain {
    pub(crate) nic: huygens::Domain,
    pub(crate) settings: Settings,
    pub(crate) addressing: Addressing,
    /// Stands for any buffer of no bytes, whose address may be null.
    pub(crate) empty: Region,
    pub(crate) arrivals: Mutex<Arrivals>,
    pub(crate) files: Mutex<Files>,
    device: Arc<Device>,
    _fabric: Arc<Fabric>,
}

/// An open NIC. Each domain has its own where it can. A card, or a node id that is fixed, can be
/// opened only once, and Open MPI opens two domains: those then share it, and so its regions' keys.
#[derive(Debug)]
struct Device {
    name: DeviceName,
    nic: huygens::Domain,
    ports_in_use: Mutex<BTreeSet<u8>>,
}

static DEVICES: Mutex<Vec<Weak<Device>>> = Mutex::new(Vec::new());

impl Device {
    fn open(name: DeviceName, settings: &Settings) -> Result<Arc<Self>> {
        let mut devices = lock(&DEVICES);
        devices.retain(|device| device.strong_count() > 0);
        // One that was inherited through a fork makes no progress.
        let is_usable = |it: &Arc<Self>| it.name == name && it.nic.progress().is_ok();
        let nic = match devices.iter().filter_map(Weak::upgrade).find(is_usable) {
            Some(open) if matches!(name, DeviceName::Vfio(_) | DeviceName::VfioUser(_)) => {
                return Ok(open);
            }
            Some(open) => match settings.domain(&name).open() {
                Ok(nic) => nic,
                Err(_) => return Ok(open),
            },
            None => settings.domain(&name).open()?,
        };
        let device = Arc::new(Self { name, nic, ports_in_use: Mutex::default() });
        devices.push(Arc::downgrade(&device));
        Ok(device)
    }
}

/// An endpoint's port, which is free again when this is dropped.
#[derive(Debug)]
pub(crate) struct PortLease {
    pub(crate) number: u8,
    domain: Arc<Domain>,
}

impl Fabric {
    /// Takes hwloc's file, if it has a card and `accept` takes the name of the nearest.
    pub(crate) fn use_topology(&self, path: &Path, accept: impl FnOnce(&str) -> Result) -> Result {
        let topology = Topology::from_hwloc(path)?;
        accept(&topology.nearest().and_then(Nic::device_name).ok_or_else(|| {
            let reason = "the topology has no Cassini; export it with its I/O devices";
            Error::new(Code::ENODEV, reason)
        })?)?;
        *lock(&self.topology) = Some(topology);
        Ok(())
    }

    /// The card that its topology has nearest to the calling thread.
    fn nearest_device(&self) -> Option<DeviceName> {
        lock(&self.topology).as_ref()?.nearest()?.device_name()?.parse().ok()
    }
}

impl Domain {
    pub(crate) fn open(fabric: Arc<Fabric>, terms: &Terms) -> Result<Self> {
        let settings = Settings::of_process()?;
        let nearest = fabric.nearest_device().filter(|_| !settings.names_a_device());
        let name =
            nearest.or_else(|| terms.device.clone()).map_or_else(|| settings.device(), Ok)?;
        let device = Device::open(name, &settings)?;
        let nic = device.nic.clone();
        let is_basic =
            terms.domain.mr_mode.intersects(RegistrationMode::BASIC | RegistrationMode::PROV_KEY);
        Ok(Self {
            empty: nic.allocate(0, Access::NONE)?,
            nic,
            settings,
            addressing: if is_basic { Addressing::Basic } else { Addressing::Scalable },
            arrivals: Mutex::default(),
            files: Mutex::default(),
            device,
            _fabric: fabric,
        })
    }

    /// The lowest that is free, since on a shared card only the first few are sure to be ours.
    pub(crate) fn lease_port(self: &Arc<Self>) -> Result<PortLease> {
        let mut in_use = lock(&self.device.ports_in_use);
        let number = (0..=u8::MAX).find(|&number| in_use.insert(number)).ok_or_else(|| {
            Error::new(Code::ENOSPC, "a domain has at most 256 endpoints; close some")
        })?;
        Ok(PortLease { number, domain: Arc::clone(self) })
    }

    /// Refuses to join objects of different domains.
    pub(crate) fn check_is(self: &Arc<Self>, other: &Arc<Self>) -> Result {
        Arc::ptr_eq(self, other).then_some(()).ok_or_else(|| {
            Error::new(Code::EDOMAIN, "the two objects are of different domains; open both in one")
        })
    }
}

impl PortLease {
    pub(crate) fn port(&self) -> Port {
        Port::new(self.number)
    }
}

impl Drop for PortLease {
    fn drop(&mut self) {
        lock(&self.domain.device.ports_in_use).remove(&self.number);
    }
}
