//! Addresses: of endpoints on the fabric, of senders, and of memory as commands name it.

use bitfield_struct::bitfield;

use crate::{NodeId, PortalIndex, ProcessId};

/// An address inside an address context, which the NIC translates to a bus address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NicAddress(pub u64);
newtype_field!(NicAddress);

impl NicAddress {
    /// The address `bytes` further on. Like the hardware's adder, it wraps.
    #[inline]
    #[must_use]
    pub const fn offset(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

/// How many of an endpoint's bits are its [`ProcessId`]. The whole fabric must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessBits(u8);

impl ProcessBits {
    /// Nine, as HPE's software uses.
    pub const STANDARD: Self = Self(9);

    /// Returns `None` outside 6 to 9.
    pub const fn new(bits: u8) -> Option<Self> {
        if matches!(bits, 6..=9) { Some(Self(bits)) } else { None }
    }

    /// The number of bits.
    pub const fn get(self) -> u8 {
        self.0
    }

    /// Whether `process` and `index` both fit. The highest process id is the wildcard.
    pub const fn can_address(self, process: ProcessId, index: PortalIndex) -> bool {
        process.get() < (1 << self.0) - 1 && index.get() < 1 << (17 - self.0)
    }
}

/// A destination fabric address (DFA) in its unicast form.
#[bitfield(u32, hash = true)]
#[derive(PartialEq, Eq)]
pub struct FabricAddress {
    /// The process id, and above it the upper bits of the portal index.
    #[bits(12)]
    pub endpoint: u16,
    #[bits(20)]
    nid: u32,
}
newtype_field!(FabricAddress);

impl FabricAddress {
    /// The NIC that it names.
    #[inline]
    pub const fn node(self) -> NodeId {
        NodeId::wrapping(self.nid() as usize)
    }

    /// The same endpoint on another NIC.
    #[must_use]
    pub const fn with_node(self, node: NodeId) -> Self {
        self.with_nid(node.get())
    }

    /// The process that it names.
    pub const fn process(self, bits: ProcessBits) -> ProcessId {
        ProcessId::wrapping(self.endpoint() as usize % (1 << bits.0))
    }

    /// The same address in its multicast form, if that is what it is.
    #[inline]
    pub const fn as_multicast(self) -> Option<MulticastAddress> {
        let (tree, blank) = (MulticastAddress::from_bits(self.0), MulticastAddress::new());
        if tree.format() == blank.format() && tree.action() == blank.action() {
            Some(tree)
        } else {
            None
        }
    }
}

/// A destination fabric address in its multicast form.
#[bitfield(u32)]
#[derive(PartialEq, Eq)]
pub struct MulticastAddress {
    #[bits(3, default = 7)]
    action: u8,
    /// The switches' multicast tree.
    #[bits(13)]
    pub multicast_id: u16,
    #[bits(2)]
    __: u8,
    /// Which of the tree's concurrent reductions.
    #[bits(3)]
    pub reduction_id: u8,
    #[bits(2)]
    __: u8,
    #[bits(9, default = 0x1ff)]
    format: u16,
}

/// An endpoint as a command names it: in two fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    /// The command's `dfa`.
    pub address: FabricAddress,
    /// The command's `index_ext`: the low five bits of the portal index.
    pub index_extension: u8,
}

impl Destination {
    /// One endpoint of one NIC. [`ProcessBits::can_address`] says whether the values fit.
    pub const fn unicast(
        node: NodeId,
        process: ProcessId,
        index: PortalIndex,
        bits: ProcessBits,
    ) -> Self {
        let endpoint = ((index.get() >> 5) << bits.0 | process.get()) & 0xfff;
        Self {
            address: FabricAddress::new().with_nid(node.get()).with_endpoint(endpoint),
            index_extension: (index.get() & 31) as u8,
        }
    }

    /// The endpoints at `index` on every member of a multicast tree.
    pub const fn multicast(tree: MulticastAddress, index: PortalIndex) -> Self {
        Self {
            address: FabricAddress::from_bits(tree.into_bits()),
            index_extension: (index.get() & 31) as u8,
        }
    }
}

/// A sender's identity, as it claims it in a command or as a list entry asks for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MatchId(pub u32);
newtype_field!(MatchId);

impl MatchId {
    /// Accepts every sender.
    pub const ANY: Self = Self(u32::MAX);

    /// The identity of a process on a NIC.
    pub const fn new(node: NodeId, process: ProcessId, bits: ProcessBits) -> Self {
        Self((process.get() as u32) << (32 - bits.0) | node.get())
    }

    /// Its node half.
    pub const fn node(self) -> NodeId {
        NodeId::wrapping(self.0 as usize)
    }

    /// Its process half.
    pub const fn process(self, bits: ProcessBits) -> ProcessId {
        ProcessId::wrapping((self.0 >> (32 - bits.0)) as usize)
    }

    /// Whether a list entry with this id takes a request from `sender`. The process half and the
    /// node half each have all ones as a wildcard. With `logical` the node half is a wider rank.
    #[inline]
    pub const fn accepts(self, sender: Self, bits: ProcessBits, logical: bool) -> bool {
        let process_mask = u32::MAX << (32 - bits.0);
        let node_mask = if logical { !process_mask } else { NodeId::COUNT as u32 - 1 };
        self.accepts_half(sender, process_mask) && self.accepts_half(sender, node_mask)
    }

    const fn accepts_half(self, sender: Self, mask: u32) -> bool {
        self.0 & mask == mask || (self.0 ^ sender.0) & mask == 0
    }
}
