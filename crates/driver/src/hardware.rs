//! What every object of one device shares: its registers, its DMA space, and its free numbers.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use huygens_bus::{Bus, DmaAccess, DmaMapping, DmaSpace, PAGE_BYTES};
use huygens_cassini::csr::{Register, management, packet_tracking, portal_lookup};
use huygens_cassini::{
    Chip, ContextId, CountingEventId, EventQueueId, InterruptVector, Layout, NodeId, PortalId,
    ProfileId, ResourceGroupId, TargetQueueId, TransmitQueueId,
};

use crate::arrivals::Quarantine;
use crate::error_flags::ErrorMonitor;
use crate::lookup::Lookup;
use crate::pool::Pool;
use crate::registers::Registers;
use crate::retry::Timeouts;
use crate::{DeviceOptions, Error, Identity, identity};

/// The context through which the NIC reaches the driver's own memory, by bus address.
pub(crate) const DRIVER_CONTEXT: ContextId = ContextId::wrapping(ContextId::COUNT - 1);
/// For handshakes that take the hardware a few clocks.
pub(crate) const BRIEF: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Hardware {
    pub(crate) bus: Bus,
    pub(crate) identity: Identity,
    /// From the seam, or else from the board once it has been asked.
    pub(crate) node: OnceLock<NodeId>,
    pub(crate) registers: Registers,
    pub(crate) dma: DmaSpace,
    pub(crate) errors: Arc<ErrorMonitor>,
    pub(crate) pools: Pools,
    /// Taken before `handshake`.
    pub(crate) quarantine: Mutex<Quarantine>,
    pub(crate) lookup: Mutex<Lookup>,
    /// Zeros for the NIC to read when it has nothing to send.
    pub(crate) dummy_page: DmaMapping,
    /// Where the NIC marks the end of a wait. Its lock is that of the translation unit's queue.
    pub(crate) wait_marker: Mutex<DmaMapping>,
    /// Held across each handshake on a register that all objects of a kind share.
    pub(crate) handshake: Mutex<()>,
    pub(crate) timeouts: Timeouts,
    /// Initialisation is over, so registers that have lost their values tell of a reset.
    is_started: AtomicBool,
    /// Something in the NIC may still name what has been destroyed. No number or address is reused.
    is_tainted: AtomicBool,
}

#[derive(Debug)]
pub(crate) struct Pools {
    pub(crate) groups: Pool<ResourceGroupId>,
    pub(crate) contexts: Pool<ContextId>,
    pub(crate) profiles: Pool<ProfileId>,
    pub(crate) transmit_queues: Pool<TransmitQueueId>,
    pub(crate) target_queues: Pool<TargetQueueId>,
    pub(crate) event_queues: Pool<EventQueueId>,
    pub(crate) counting_events: Pool<CountingEventId>,
    pub(crate) portals: Pool<PortalId>,
    /// One for each portal that may keep its entry in the cache of persistent entries.
    pub(crate) unchecked_portals: Pool<usize>,
    pub(crate) network_entries: Pool<usize>,
    pub(crate) endpoint_entries: Pool<usize>,
    pub(crate) vectors: Pool<InterruptVector>,
}

impl Pools {
    /// Number 0 of most kinds means "none".
    fn new(vector_count: usize) -> Self {
        let vectors = InterruptVector::FIRST_FREE.index()..vector_count.min(InterruptVector::COUNT);
        let (networks, endpoints) =
            (portal_lookup::NETWORK_X.info(), portal_lookup::ENDPOINT_X.info());
        Self {
            groups: Pool::new(
                "resource groups",
                1..ResourceGroupId::COUNT,
                ResourceGroupId::wrapping,
            ),
            contexts: Pool::new("address contexts", 1..DRIVER_CONTEXT.index(), ContextId::wrapping),
            profiles: Pool::new("communication profiles", 1..ProfileId::COUNT, ProfileId::wrapping),
            transmit_queues: Pool::new(
                "transmit queues",
                0..TransmitQueueId::COUNT,
                TransmitQueueId::wrapping,
            ),
            target_queues: Pool::new(
                "target queues",
                0..TargetQueueId::COUNT,
                TargetQueueId::wrapping,
            ),
            event_queues: Pool::new("event queues", 1..EventQueueId::COUNT, EventQueueId::wrapping),
            counting_events: Pool::new(
                "counting events",
                1..CountingEventId::COUNT,
                CountingEventId::wrapping,
            ),
            portals: Pool::new("portals", 1..PortalId::COUNT, PortalId::wrapping),
            unchecked_portals: Pool::new("portals without a space check", 0..256, usize::from),
            network_entries: Pool::new("virtual network entries", 0..networks.entries, usize::from),
            endpoint_entries: Pool::new("portal bindings", 0..endpoints.entries, usize::from),
            vectors: Pool::new("interrupt vectors", vectors, InterruptVector::wrapping),
        }
    }
}

impl Hardware {
    pub(crate) fn new(bus: Bus, options: &DeviceOptions) -> Result<Self, Error> {
        let identity = Identity::read(&bus)?;
        let dma = DmaSpace::new(&bus)?;
        let packet_timeout = (options.packet_timeout)
            .unwrap_or_else(|| bus.network.packet_timeout().min(options.peer_timeout / 8));
        Ok(Self {
            identity,
            node: bus.network.node_id().map(OnceLock::from).unwrap_or_default(),
            registers: Registers::new(Arc::clone(&bus.bar)),
            errors: Arc::new(ErrorMonitor::new(bus.clone(), identity.chip)),
            pools: Pools::new(bus.interrupts.vector_count()),
            quarantine: Mutex::default(),
            lookup: Mutex::default(),
            dummy_page: dma.allocate(PAGE_BYTES, DmaAccess::Read)?,
            wait_marker: Mutex::new(dma.allocate(PAGE_BYTES, DmaAccess::ReadWrite)?),
            handshake: Mutex::new(()),
            timeouts: Timeouts::new(identity.chip, packet_timeout, options.peer_timeout),
            is_started: AtomicBool::new(false),
            is_tainted: AtomicBool::new(false),
            dma,
            bus,
        })
    }

    pub(crate) fn chip(&self) -> Chip {
        self.identity.chip
    }

    pub(crate) fn node_id(&self) -> NodeId {
        self.node.get().copied().unwrap_or(NodeId::ZERO)
    }

    /// Every public function that touches the device starts with this.
    pub(crate) fn check_usable(&self) -> Result<(), Error> {
        self.check_ours()?;
        self.errors.check_healthy()
    }

    /// Whether registers can be read, as they still can after a fatal error flag.
    pub(crate) fn check_reachable(&self) -> Result<(), Error> {
        self.bus.fork_guard.check()?;
        let vendor = self.registers.read(management::REVISION).vendor_id();
        if vendor == self.chip().pci_id().vendor { Ok(()) } else { Err(Error::DeviceGone) }
    }

    /// Whether it is also as we set it up.
    fn check_ours(&self) -> Result<(), Error> {
        self.check_reachable()?;
        let has_no_retry_queue =
            || self.registers.read(packet_tracking::RETRY_QUEUE).eq_handle() == EventQueueId::ZERO;
        let was_reset = self.is_started.load(Relaxed) && has_no_retry_queue();
        if was_reset { Err(Error::DeviceWasReset) } else { Ok(()) }
    }

    /// The retry queue has been named, which is the last store of initialisation.
    pub(crate) fn note_started(&self) {
        self.registers.flush();
        self.is_started.store(true, Relaxed);
    }

    /// Longer than any packet can stay unanswered before it is cancelled.
    pub(crate) fn packet_lifetime(&self) -> Duration {
        self.timeouts
            .peer
            .max(self.timeouts.packet)
            .saturating_mul(2)
            .saturating_add(Duration::from_secs(1))
    }

    /// Polls until `is_done`, or the device has failed or gone. Giving up says why, as far as the
    /// device tells.
    pub(crate) fn wait_for(
        &self,
        awaited: &'static str,
        timeout: Duration,
        mut is_done: impl FnMut() -> bool,
    ) -> Result<(), Error> {
        let outcome = self.bus.scheduler.poll_for(timeout, || {
            if is_done() { Some(Ok(())) } else { self.check_usable().err().map(Err) }
        });
        outcome.unwrap_or_else(|| Err(self.explain_timeout(awaited, timeout)))
    }

    /// Polls a register until it reads as `is_done`. A vanished device's all ones never count.
    pub(crate) fn wait_for_register<L: Layout>(
        &self,
        register: Register<L>,
        timeout: Duration,
        is_done: impl Fn(&L) -> bool,
    ) -> Result<(), Error> {
        self.wait_for(register.info().name, timeout, || {
            let value = self.registers.read(register);
            value.words()[0] != u64::MAX && is_done(&value)
        })
    }

    /// Polls a pointer until two readings agree.
    pub(crate) fn wait_until_steady<T: PartialEq>(
        &self,
        awaited: &'static str,
        read: impl Fn() -> T,
    ) -> Result<(), Error> {
        let mut last = read();
        self.wait_for(awaited, BRIEF, || std::mem::replace(&mut last, read()) == last)
    }

    pub(crate) fn explain_timeout(&self, awaited: &'static str, waited: Duration) -> Error {
        if let Err(error) = self.check_ours() {
            return error;
        }
        let flags = self.errors.peek();
        self.errors.check_healthy().err().unwrap_or(Error::Timeout { awaited, waited, flags })
    }

    /// Destroys an object in a `Drop`, and says whether its numbers and addresses can be reused.
    /// In a forked child it does nothing.
    pub(crate) fn tear_down(
        &self,
        what: &str,
        destroy: impl FnOnce() -> Result<(), Error>,
    ) -> bool {
        if self.bus.fork_guard.is_inherited() {
            return false;
        }
        if let Err(error) = self.check_ours().and_then(|()| destroy()) {
            tracing::warn!(
                "cannot destroy {what}, so nothing that it used will be reused: {error}"
            );
            self.taint();
        }
        !self.is_tainted()
    }

    pub(crate) fn taint(&self) {
        self.is_tainted.store(true, Relaxed);
    }

    pub(crate) fn is_tainted(&self) -> bool {
        self.is_tainted.load(Relaxed)
    }
}

/// The device stops before the last of the driver's memory is unmapped.
impl Drop for Hardware {
    fn drop(&mut self) {
        if !self.bus.fork_guard.is_inherited() {
            self.registers.modify(management::RESET, |reset| reset.with_warm_reset(true));
            self.registers.flush();
            identity::disable_mastering(&self.bus);
        }
    }
}
