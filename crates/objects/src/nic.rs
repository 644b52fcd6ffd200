//! What the library needs of whoever makes its objects.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use huygens_bus::{DmaAccess, Host, Interrupts, Memory};
use huygens_cassini::csr::telemetry::Counter;
use huygens_cassini::{Chip, NodeId, ProcessId, VirtualNetworkId};
use huygens_driver::rings::{CommandRing, CountingEvent, EventRing, RingKind, Supervisor};
use huygens_driver::{Error, EventQueueOptions, PortalOptions, Translation};

use crate::{EventQueue, Mapping, Portal, TriggerBudget};

/// How many process ids, from [`Nic::process_id`] on, are sure to be the opener's. Where the NIC
/// is shared, others may have those that follow.
pub const SURE_PROCESS_IDS: u16 = 4;

/// How to open a [`Nic`].
#[derive(Clone, Debug)]
pub struct NicOptions {
    /// How it finds the memory of mappings.
    pub translation: Translation,
    /// The virtual network in which it sends and is reached, in place of the device's default.
    pub network: Option<VirtualNetworkId>,
    /// How long a peer may let nothing through before it is given up.
    pub peer_timeout: Duration,
}

/// One user's share of a NIC: a resource group, in one virtual network.
///
/// Each object keeps alive those that it depends on and is destroyed when dropped. In a forked
/// child, making one fails and dropping one does nothing.
pub trait Nic: Supervisor + Debug + Send + Sync {
    /// What surrounds it.
    fn host(&self) -> &Host;

    /// Its generation.
    fn chip(&self) -> Chip;

    /// Its address on the fabric.
    fn node_id(&self) -> NodeId;

    /// The first of this user's process ids.
    fn process_id(&self) -> ProcessId;

    /// Allocates zeroed, page-aligned memory of the kind that it maps best.
    ///
    /// # Errors
    /// If the host has no room.
    fn allocate_memory(&self, bytes: usize) -> Result<Memory, Error>;

    /// Maps the pages that cover `memory`.
    ///
    /// # Errors
    /// If the NIC, the IOMMU or the host has no room.
    fn map(&self, memory: Memory, access: DmaAccess) -> Result<Mapping, Error>;

    /// Whether a [revoked](Mapping::revoke) mapping keeps its addresses. If not, a command that
    /// still names them reaches whatever is mapped there when it runs.
    fn keeps_revoked_addresses(&self) -> bool;

    /// Creates an event queue, and the ring from which to read it.
    ///
    /// # Errors
    /// If the options are out of range, or no queue or memory is left.
    fn create_event_queue(
        &self,
        options: &EventQueueOptions,
    ) -> Result<(EventQueue, EventRing), Error>;

    /// Creates a command queue of at least `slots` 64-byte slots. A command that it cannot run is
    /// reported on `errors`. Dropping the ring waits for what has been sent to be answered.
    ///
    /// # Errors
    /// If `slots` is over 65536, `errors` is another NIC's, or no queue or memory is left.
    fn create_command_queue(
        &self,
        kind: RingKind,
        slots: usize,
        errors: Option<&EventQueue>,
    ) -> Result<CommandRing, Error>;

    /// Creates a disabled portal whose events go to `events`.
    ///
    /// # Errors
    /// If `events` is another NIC's, or no portal is left.
    fn create_portal(&self, events: &EventQueue, options: &PortalOptions) -> Result<Portal, Error>;

    /// Creates a counting event at zero. Dropping it discards the commands that wait for it.
    ///
    /// # Errors
    /// If no counting event or memory is left.
    fn create_counting_event(&self) -> Result<CountingEvent, Error>;

    /// How many triggered commands may wait.
    fn triggers(&self) -> &TriggerBudget;

    /// A telemetry counter of the whole NIC, summed over its pools or priorities.
    ///
    /// # Errors
    /// If the device has gone.
    fn counter(&self, counter: Counter) -> Result<u64, Error>;

    /// Returns once every doorbell that has been rung has arrived, and with it all that the NIC
    /// had written to memory by then.
    fn flush(&self);

    /// Stops the reuse of addresses. Call it when a list entry may still be linked although its
    /// memory is about to be unmapped, so that its requests cannot reach the next mapping.
    fn stop_reuse(&self);

    /// The interrupts of a device that one user at a time can open, and that a running chore may
    /// therefore keep from being opened again.
    fn exclusive_interrupts(&self) -> Option<Arc<dyn Interrupts>>;
}
