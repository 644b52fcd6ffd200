//! The numbers that name things inside a NIC, each with a type of its own.

identifiers! {
    /// A NIC's address on the fabric (NID).
    pub struct NodeId(u32) < 1 << 20;
    /// A share of one NIC's endpoints, usually held by one process (PID).
    pub struct ProcessId(u16) < 512;
    /// One endpoint among those of a [`ProcessId`].
    pub struct PortalIndex(u16) < 2048;
    /// The key that keeps one job's traffic from another's (VNI). Zero is invalid.
    pub struct VirtualNetworkId(u16) < 1 << 16;
    /// The owner of a set of objects (RGID). Zero marks an object as unowned.
    pub struct ResourceGroupId(u8) < 256;
    /// An address context (ACID). Zero means none.
    pub struct ContextId(u16) < 1024;
    /// An address context as its resource group's commands name it (LAC).
    pub struct LocalContextId(u8) < 8;
    /// A process's address space, as the IOMMU names it (PASID).
    pub struct AddressSpaceId(u32) < 1 << 20;
    /// A communication profile (CID). Zero means none.
    pub struct ProfileId(u8) < 256;
    /// A communication profile as its resource group's queues name it (LCID).
    pub struct LocalProfileId(u8) < 16;
    /// A transmit command queue (TXQ).
    pub struct TransmitQueueId(u16) < 1024;
    /// A target command queue (TGQ).
    pub struct TargetQueueId(u16) < 512;
    /// An event queue (EQ). Zero means none.
    pub struct EventQueueId(u16) < 2048;
    /// A counting event (CT). Zero means none.
    pub struct CountingEventId(u16) < 2048;
    /// An entry of the portal table (PtlTE).
    pub struct PortalId(u16) < 2048;
    /// Software's handle for a list entry, echoed in events. Events without one report zero.
    pub struct BufferId(u16) < 1 << 16;
    /// The slot that tracks one packet until it is answered (SPT index).
    pub struct PacketSlot(u16) < 2048;
    /// The slot of an ordered connection at the NIC that sends on it (SCT index).
    pub struct ConnectionSlot(u16) < 4096;
    /// An MSI-X vector.
    pub struct InterruptVector(u16) < 2048;
}

impl NodeId {
    /// Whether a NIC can have this address. The highest ones read as multicast or the wildcard.
    pub const fn is_unicast(self) -> bool {
        self.0 >> 11 != 0x1ff
    }
}

impl InterruptVector {
    /// The lowest vector that the hardware does not assign to a fixed source.
    pub const FIRST_FREE: Self = Self(32);
}

/// A command queue of either kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CommandQueueId {
    /// A queue of operations to send.
    Transmit(TransmitQueueId),
    /// A queue of changes to portals and their lists.
    Target(TargetQueueId),
}

impl CommandQueueId {
    /// How many queues there are of both kinds.
    pub const COUNT: usize = TransmitQueueId::COUNT + TargetQueueId::COUNT;

    /// The queue's number among those of its kind.
    pub const fn index(self) -> usize {
        match self {
            Self::Transmit(id) => id.index(),
            Self::Target(id) => id.index(),
        }
    }

    /// The queue's number among both kinds: target queues follow transmit queues.
    pub const fn launch_index(self) -> usize {
        match self {
            Self::Transmit(id) => id.index(),
            Self::Target(id) => TransmitQueueId::COUNT + id.index(),
        }
    }

    /// The inverse of [`Self::launch_index`].
    pub(crate) const fn from_launch_index(index: usize) -> Option<Self> {
        if index < TransmitQueueId::COUNT {
            Some(Self::Transmit(TransmitQueueId::wrapping(index)))
        } else if index < Self::COUNT {
            Some(Self::Target(TargetQueueId::wrapping(index - TransmitQueueId::COUNT)))
        } else {
            None
        }
    }
}
