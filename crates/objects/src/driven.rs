//! A NIC that our own driver has to itself.

use std::sync::Arc;
use std::time::Duration;

use huygens_bus::{Bus, DmaAccess, Host, InterruptTarget, Interrupts, Memory, Scheduler};
use huygens_cassini::csr::command_queues::TRIGGER_ENTRIES;
use huygens_cassini::csr::telemetry::Counter;
use huygens_cassini::{
    BufferId, Chip, MulticastAddress, NodeId, PortalIndex, PortalList, ProcessId, VirtualNetworkId,
};
use huygens_driver::rings::{CommandRing, CountingEvent, EventRing, RingKind, Supervisor};
use huygens_driver::{
    self as driver, AddressContext, CommunicationProfile, Device, DeviceOptions, Error,
    EventQueueOptions, PortalOptions, ResourceGroup,
};

use crate::{
    EventQueue, EventQueueControl, Mapping, MappingControl, Nic, NicOptions, Portal, PortalBinding,
    PortalControl, TriggerBudget,
};

const DEFAULT_NETWORK: VirtualNetworkId = VirtualNetworkId::wrapping(1);

/// A NIC whose objects are made by our register sequences.
#[derive(Debug)]
pub struct Driven {
    context: AddressContext,
    profile: CommunicationProfile,
    group: ResourceGroup,
    network: VirtualNetworkId,
    triggers: TriggerBudget,
    host: Host,
}

impl Driven {
    /// Resets and initialises the NIC behind `bus`.
    ///
    /// # Errors
    /// If it fails, or cannot do what `options` ask.
    pub fn open(bus: Bus, options: &NicOptions) -> Result<Self, Error> {
        let mut device_options = DeviceOptions::default();
        device_options.peer_timeout = options.peer_timeout;
        let group = Device::open(bus, &device_options)?.create_group()?;
        let network = options.network.unwrap_or(DEFAULT_NETWORK);
        Ok(Self {
            context: group.create_context(&options.translation)?,
            profile: group.create_profile(network)?,
            host: group.device().bus().host(),
            group,
            network,
            triggers: TriggerBudget::new(TRIGGER_ENTRIES),
        })
    }

    fn device(&self) -> &Device {
        self.group.device()
    }
}

impl Supervisor for Driven {
    fn scheduler(&self) -> &(dyn Scheduler + 'static) {
        &*self.host.scheduler
    }

    fn check(&self) -> Result<(), Error> {
        self.device().check()
    }

    fn explain_timeout(&self, awaited: &'static str, waited: Duration) -> Error {
        self.device().explain_timeout(awaited, waited)
    }
}

impl Nic for Driven {
    fn host(&self) -> &Host {
        &self.host
    }

    fn chip(&self) -> Chip {
        self.device().identity().chip
    }

    fn node_id(&self) -> NodeId {
        self.device().node_id()
    }

    /// Nobody else is on the NIC, so any would do.
    fn process_id(&self) -> ProcessId {
        ProcessId::ZERO
    }

    fn allocate_memory(&self, bytes: usize) -> Result<Memory, Error> {
        self.device().allocate_memory(bytes)
    }

    fn map(&self, memory: Memory, access: DmaAccess) -> Result<Mapping, Error> {
        let mapping = self.context.map(memory.clone(), access)?;
        Ok(Mapping::new(memory, self.context.local_id(), mapping.address(), mapping))
    }

    fn keeps_revoked_addresses(&self) -> bool {
        !self.context.shares_addresses()
    }

    fn create_event_queue(
        &self,
        options: &EventQueueOptions,
    ) -> Result<(EventQueue, EventRing), Error> {
        let (queue, ring) = self.group.create_event_queue(options)?;
        Ok((EventQueue::new(queue.id(), Arc::new(queue)), ring))
    }

    fn create_command_queue(
        &self,
        kind: RingKind,
        slots: usize,
        errors: Option<&EventQueue>,
    ) -> Result<CommandRing, Error> {
        let errors = errors.map(EventQueue::control::<driver::EventQueue>).transpose()?;
        let errors = errors.as_deref();
        match kind {
            RingKind::Transmit => self.group.create_transmit_queue(slots, &self.profile, errors),
            RingKind::Triggered => self.group.create_triggered_queue(slots, &self.profile, errors),
            RingKind::Target => self.group.create_target_queue(slots, errors),
        }
    }

    fn create_portal(&self, events: &EventQueue, options: &PortalOptions) -> Result<Portal, Error> {
        let events = events.control::<driver::EventQueue>()?;
        let portal = self.group.create_portal(Some(&events), options)?;
        Ok(Portal::new(portal.id(), NetworkPortal { portal, network: self.network }))
    }

    fn create_counting_event(&self) -> Result<CountingEvent, Error> {
        self.group.create_counting_event()
    }

    fn triggers(&self) -> &TriggerBudget {
        &self.triggers
    }

    fn counter(&self, counter: Counter) -> Result<u64, Error> {
        self.device().counter(counter)
    }

    fn flush(&self) {
        self.device().bus().bar.flush();
    }

    fn stop_reuse(&self) {
        self.device().stop_reuse();
    }

    fn exclusive_interrupts(&self) -> Option<Arc<dyn Interrupts>> {
        Some(Arc::clone(&self.device().bus().interrupts))
    }
}

impl EventQueueControl for driver::EventQueue {
    fn set_interrupt(&self, target: InterruptTarget) -> Result<(), Error> {
        Self::set_interrupt(self, target)
    }
}

impl MappingControl for driver::Mapping {
    fn revoke(&self) {
        Self::revoke(self);
    }
}

#[derive(Debug)]
struct NetworkPortal {
    portal: driver::Portal,
    network: VirtualNetworkId,
}

impl PortalControl for NetworkPortal {
    fn bind(&self, process: ProcessId, index: PortalIndex) -> Result<PortalBinding, Error> {
        self.portal.bind(self.network, process, index).map(PortalBinding::new)
    }

    fn bind_tree(
        &self,
        tree: MulticastAddress,
        index: PortalIndex,
    ) -> Result<PortalBinding, Error> {
        self.portal.bind_tree(self.network, tree, index).map(PortalBinding::new)
    }

    fn has_arrivals(&self, list: PortalList, buffer: BufferId) -> bool {
        self.portal.has_arrivals(list, buffer)
    }

    fn cancel_arrivals(&self, list: PortalList, buffer: BufferId) -> Result<(), Error> {
        self.portal.cancel_arrivals(list, buffer)
    }
}
