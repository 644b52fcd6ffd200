//! Opening a NIC, and making its objects.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use huygens_bus::{BusError, DmaAccess, Host, Interrupts, Memory, Scheduler};
use huygens_cassini::csr::telemetry::{COUNT_MASK, Counter};
use huygens_cassini::{Chip, NodeId, ProcessId, VirtualNetworkId};
use huygens_driver::rings::{CommandRing, CountingEvent, EventRing, RingKind, Supervisor};
use huygens_driver::{Device, Error, EventQueueOptions, PortalOptions};
use huygens_libcxi_abi::{ChipVersion, DeviceInfo, SONAME, Service};
use huygens_objects::{EventQueue, Mapping, Nic, NicOptions, Portal, TriggerBudget};
use nix::errno::Errno;

use crate::endpoints::Endpoints;
use crate::library::{Interface, Session};
use crate::mapping::Mapper;
use crate::queues::Queues;
use crate::service::{self, Credentials};
use crate::{Grant, OpenError, portal};

/// That of HPE's provider, under a service that allows any.
const FALLBACK_NETWORK: u16 = 10;
/// The `device_platform` of a real chip. Emulators run without a retry handler.
const ASIC: u32 = 0;
/// It is HPE's retry handler that gives up on a packet, whatever our peer timeout is.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);

/// Which NIC to open, and through what.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The `N` of `cxiN`.
    pub device: u32,
    /// The library, in place of the `libcxi.so.1` that the loader finds.
    pub library: Option<PathBuf>,
    /// The launcher's choice of service and virtual network.
    pub grant: Option<Grant>,
}

/// A share of a NIC that HPE's driver keeps.
#[derive(Debug)]
pub struct Hosted {
    queues: Queues,
    mapper: Mapper,
    endpoints: Arc<Endpoints>,
    interface: Interface,
    triggers: TriggerBudget,
    host: Host,
}

impl Hosted {
    /// Opens the NIC under a service, and takes process ids on it.
    ///
    /// # Errors
    /// If the library or the NIC is missing, or refuses this process.
    pub fn open(settings: &Settings, options: &NicOptions) -> Result<Self, OpenError> {
        let library = settings.library.as_deref().unwrap_or(SONAME.as_ref());
        let session = Session::open(library, settings.device)?;
        check_fit(settings.device, session.info())?;
        let service = find_service(&session, settings)?;
        let network = options.network.unwrap_or_else(|| {
            let number = (settings.grant.map(|grant| grant.network))
                .or_else(|| service::first_network(&service))
                .or_else(|| session.first_of_network_range(service.svc_id));
            VirtualNetworkId::wrapping(number.unwrap_or(FALLBACK_NETWORK).into())
        });
        let interface = Interface::open(&session, service.svc_id)
            .map_err(refusal(service.svc_id, "this process".into()))?;
        let profile = (interface.create_profile(network, service::traffic_class(&service)))
            .map_err(refusal(service.svc_id, format!("virtual network {network}")))?;
        let host = Host::real(session.fork_guard.clone())?;
        let patience = LEAST_PATIENCE.max(2 * options.peer_timeout);
        Ok(Self {
            queues: Queues::new(interface.clone(), profile, Arc::clone(&host.scheduler), patience)?,
            mapper: Mapper::new(interface.clone(), &options.translation)?,
            endpoints: Arc::new(Endpoints::claim(interface.clone(), network)?),
            interface,
            triggers: TriggerBudget::new(service::trigger_limit(&service)),
            host,
        })
    }

    fn session(&self) -> &Session {
        self.interface.session()
    }
}

/// Our commands are built for the vendor's defaults, which an administrator can change.
fn check_fit(device: u32, info: &DeviceInfo) -> Result<(), OpenError> {
    for (setting, found, needed) in [
        ("pid_bits", info.pid_bits, Device::PROCESS_BITS.get().into()),
        ("rdzv_get_idx", info.rdzv_get_idx, Device::RENDEZVOUS_INDEX.index() as u32),
        ("min_free_shift", info.min_free_shift, 0),
    ] {
        if found != needed {
            return Err(OpenError::Configuration { device, setting, found, needed });
        }
    }
    if info.device_platform == ASIC && info.pct_eq == 0 {
        return Err(OpenError::NoRetryHandler(device));
    }
    Ok(())
}

fn find_service(session: &Session, settings: &Settings) -> Result<Service, OpenError> {
    if let Some(Grant { service, .. }) = settings.grant {
        return session.service(service).map_err(refusal(service, "to describe itself".into()));
    }
    let services = session.services().map_err(BusError::during("list the NIC's services"))?;
    let chosen = Credentials::of_process().choose(services, |id| session.admitted_namespace(id));
    chosen.ok_or(OpenError::NoService(settings.device))
}

fn refusal(service: u32, what: String) -> impl FnOnce(Errno) -> OpenError {
    move |cause| OpenError::Service { service, what, cause: cause.into() }
}

impl Supervisor for Hosted {
    fn scheduler(&self) -> &(dyn Scheduler + 'static) {
        &*self.host.scheduler
    }

    /// The NIC's health is its driver's business, and shows only in operations that fail.
    fn check(&self) -> Result<(), Error> {
        Ok(self.host.fork_guard.check()?)
    }

    fn explain_timeout(&self, awaited: &'static str, waited: Duration) -> Error {
        let message =
            format!("waited {waited:?} for {awaited}; see `cxi_stat` and the kernel's log");
        let cause = io::Error::new(io::ErrorKind::TimedOut, message);
        BusError::System { action: "get an answer from the NIC", cause }.into()
    }
}

impl Nic for Hosted {
    fn host(&self) -> &Host {
        &self.host
    }

    fn chip(&self) -> Chip {
        let is_second = self.session().info().cassini_version.0 >= ChipVersion::CASSINI_2_0.0;
        if is_second { Chip::Cassini2 } else { Chip::Cassini1 }
    }

    fn node_id(&self) -> NodeId {
        NodeId::wrapping(self.session().info().nid as usize)
    }

    fn process_id(&self) -> ProcessId {
        self.endpoints.first
    }

    fn allocate_memory(&self, bytes: usize) -> Result<Memory, Error> {
        self.check()?;
        Ok(Memory::zeroed(bytes)?)
    }

    fn map(&self, memory: Memory, access: DmaAccess) -> Result<Mapping, Error> {
        self.check()?;
        self.mapper.map(memory, access)
    }

    fn keeps_revoked_addresses(&self) -> bool {
        false
    }

    fn create_event_queue(
        &self,
        options: &EventQueueOptions,
    ) -> Result<(EventQueue, EventRing), Error> {
        self.check()?;
        self.queues.create_event_queue(options)
    }

    fn create_command_queue(
        &self,
        kind: RingKind,
        slots: usize,
        errors: Option<&EventQueue>,
    ) -> Result<CommandRing, Error> {
        self.check()?;
        self.queues.create_command_queue(kind, slots, errors)
    }

    fn create_portal(&self, events: &EventQueue, options: &PortalOptions) -> Result<Portal, Error> {
        self.check()?;
        let (endpoints, scheduler) =
            (Arc::clone(&self.endpoints), Arc::clone(&self.host.scheduler));
        portal::create(&self.interface, endpoints, scheduler, events, *options)
    }

    fn create_counting_event(&self) -> Result<CountingEvent, Error> {
        self.check()?;
        self.queues.create_counting_event()
    }

    fn triggers(&self) -> &TriggerBudget {
        &self.triggers
    }

    fn counter(&self, counter: Counter) -> Result<u64, Error> {
        self.check()?;
        let read = |number| self.session().counter(number).map(|count| count & COUNT_MASK);
        let total: Result<u64, Errno> = counter.vendor_numbers().map(read).sum();
        Ok(total.map_err(BusError::during("read a counter through libcxi"))?)
    }

    fn flush(&self) {
        self.queues.flusher.flush();
    }

    fn stop_reuse(&self) {
        self.session().taint();
    }

    fn exclusive_interrupts(&self) -> Option<Arc<dyn Interrupts>> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nic_that_our_commands_do_not_fit_is_refused() {
        let usual =
            DeviceInfo { pid_bits: 9, rdzv_get_idx: 255, pct_eq: 1, ..DeviceInfo::default() };
        assert!(check_fit(2, &usual).is_ok());
        for (info, advice) in [
            (DeviceInfo { pid_bits: 8, ..usual }, "cxi2 has pid_bits 8, and Huygens needs 9"),
            (DeviceInfo { rdzv_get_idx: 7, ..usual }, "rdzv_get_idx 7"),
            (DeviceInfo { min_free_shift: 6, ..usual }, "min_free_shift 6"),
            (DeviceInfo { pct_eq: 0, ..usual }, "cxi_rh@cxi2"),
        ] {
            let message = check_fit(2, &info).unwrap_err().to_string();
            assert!(message.contains(advice), "{message}");
        }
    }
}
