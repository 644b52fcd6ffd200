//! Handles to a NIC's objects. Each has what commands need in plain fields, and leaves the rest
//! to its maker.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use huygens_bus::{InterruptTarget, Memory};
use huygens_cassini::{
    BufferId, EventQueueId, LocalContextId, MulticastAddress, NicAddress, PortalId, PortalIndex,
    PortalList, ProcessId,
};
use huygens_driver::Error;

/// An event queue, as other objects name it. It lasts as long as its clones and its ring.
#[derive(Clone, Debug)]
pub struct EventQueue {
    id: EventQueueId,
    control: Arc<dyn EventQueueControl>,
}

/// The maker's side of an [`EventQueue`].
pub trait EventQueueControl: Any + Debug + Send + Sync {
    /// See [`EventQueue::set_interrupt`].
    ///
    /// # Errors
    /// If the host cannot deliver the interrupt.
    fn set_interrupt(&self, target: InterruptTarget) -> Result<(), Error>;
}

impl EventQueue {
    /// A handle to the queue that `control` keeps alive.
    pub fn new(id: EventQueueId, control: Arc<dyn EventQueueControl>) -> Self {
        Self { id, control }
    }

    /// How commands name it.
    #[inline]
    pub fn id(&self) -> EventQueueId {
        self.id
    }

    /// Decides what happens when an event arrives while its ring is armed.
    ///
    /// # Errors
    /// If the host cannot deliver the interrupt.
    pub fn set_interrupt(&self, target: InterruptTarget) -> Result<(), Error> {
        self.control.set_interrupt(target)
    }

    /// What its maker gave to [`Self::new`].
    ///
    /// # Errors
    /// If another kind of NIC made it.
    pub fn control<Control: EventQueueControl>(&self) -> Result<Arc<Control>, Error> {
        let control: Arc<dyn Any + Send + Sync> = self.control.clone();
        control.downcast().map_err(|_| {
            Error::InvalidArgument("the event queue is another NIC's; create it on this one".into())
        })
    }
}

/// A portal. A target command enables it, and others fill its lists. Clones refer to the same
/// portal, and dropping the last frees the entries that are still linked.
#[derive(Clone, Debug)]
pub struct Portal {
    id: PortalId,
    control: Arc<dyn PortalControl>,
}

/// What can be done with a [`Portal`], besides sending it commands.
pub trait PortalControl: Debug + Send + Sync {
    /// Leads the requests for an endpoint of this NIC here.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the endpoint is out of range or already bound. Also if the
    /// process id is someone else's, or no lookup entry is left.
    fn bind(&self, process: ProcessId, index: PortalIndex) -> Result<PortalBinding, Error>;

    /// Leads the packets of a multicast tree here, if they are for `index`, which is below 32.
    ///
    /// # Errors
    /// If those are already bound, or no lookup entry is left.
    fn bind_tree(&self, tree: MulticastAddress, index: PortalIndex)
    -> Result<PortalBinding, Error>;

    /// Whether a message that matched an unlinked entry may still be arriving. Ask until it says
    /// no. A chore may ask.
    fn has_arrivals(&self, list: PortalList, buffer: BufferId) -> bool;

    /// Stops the messages that matched an entry before it was unlinked and are still arriving.
    /// Once this returns, none of their data moves.
    ///
    /// # Errors
    /// If the device does not answer.
    fn cancel_arrivals(&self, list: PortalList, buffer: BufferId) -> Result<(), Error>;
}

impl Portal {
    /// A handle to the portal that `control` keeps alive.
    pub fn new(id: PortalId, control: impl PortalControl + 'static) -> Self {
        Self { id, control: Arc::new(control) }
    }

    /// How target commands and events name it.
    #[inline]
    pub fn id(&self) -> PortalId {
        self.id
    }
}

impl std::ops::Deref for Portal {
    type Target = dyn PortalControl;

    fn deref(&self) -> &Self::Target {
        &*self.control
    }
}

/// Leads the requests for one endpoint to a portal, until it is dropped.
#[derive(Debug)]
pub struct PortalBinding {
    _route: Box<dyn Debug + Send + Sync>,
}

impl PortalBinding {
    /// A binding that ends when `route` is dropped.
    pub fn new(route: impl Debug + Send + Sync + 'static) -> Self {
        Self { _route: Box::new(route) }
    }
}

/// Memory that commands can name, until this is dropped. Unlink the list entries that expose it
/// first.
///
/// Each use counts itself in an `Arc` of it. The alignment gives that count a cache line of its own.
#[derive(Debug)]
#[repr(align(64))]
pub struct Mapping {
    address: NicAddress,
    context: LocalContextId,
    is_revoked: AtomicBool,
    control: Box<dyn MappingControl>,
    memory: Memory,
}

/// The maker's side of a [`Mapping`]. It keeps the memory alive for as long as the NIC reaches it.
pub trait MappingControl: Debug + Send + Sync {
    /// See [`Mapping::revoke`]. It may be called more than once, or never.
    fn revoke(&self);
}

impl Mapping {
    /// `memory`, whose first byte commands name by `context` and `address`.
    pub fn new(
        memory: Memory,
        context: LocalContextId,
        address: NicAddress,
        control: impl MappingControl + 'static,
    ) -> Self {
        let (is_revoked, control) = (AtomicBool::new(false), Box::new(control));
        Self { address, context, is_revoked, control, memory }
    }

    /// The address of the memory's first byte, in its context.
    #[inline]
    pub fn address(&self) -> NicAddress {
        self.address
    }

    /// The address context that it is in. One NIC's mappings need not all be in the same.
    #[inline]
    pub fn context(&self) -> LocalContextId {
        self.context
    }

    /// The memory.
    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Takes the memory out of the device's reach now, as dropping would. Commands that still
    /// name it fail, where the NIC [keeps its addresses](crate::Nic::keeps_revoked_addresses).
    pub fn revoke(&self) {
        self.is_revoked.store(true, Relaxed);
        self.control.revoke();
    }

    /// Whether [`Self::revoke`] has been called.
    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }
}
