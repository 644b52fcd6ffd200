//! Who sends and receives messages.

use std::fmt;

use huygens_cassini::{Destination, MatchId, NodeId, PortalIndex, ProcessId};
use huygens_driver::Device;

use crate::{Address, Error};

/// Tells the messengers of one domain apart. The default is port 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port(u16);

impl Port {
    /// The library's own, which no caller can name.
    pub(crate) const COLLECTIVES: Self = Self(256);

    /// The port of this number.
    pub const fn new(number: u8) -> Self {
        Self(number as u16)
    }

    /// How far its process id is from its domain's. Those that most programs use come first,
    /// since on a shared NIC only the first few are sure to be free.
    fn offset(self) -> u16 {
        match self {
            Self(0) => 0,
            Self::COLLECTIVES => 1,
            Self(number) => number + 1,
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "port {}", self.0)
    }
}

/// A messenger as others know it: one that was [connected](crate::Messenger::connect), or the
/// [source](crate::Envelope::source) of a message. The sender's library states it, so it
/// identifies and does not authenticate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer {
    pub(super) node: NodeId,
    pub(super) process: ProcessId,
}

impl Peer {
    /// The address of its NIC.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// Each port is a process to the NIC, since a process has only one place for rendezvous gets.
    pub(super) fn at(address: &Address, port: Port) -> Result<Self, Error> {
        let process = ProcessId::new(address.process.get() + port.offset());
        let process = process.filter(|&process| Address { process, ..*address }.can_exist());
        process.map(|process| Self { node: address.node, process }).ok_or_else(|| {
            Error::invalid(format_args!("{address} cannot have {port}; check the address"))
        })
    }

    pub(super) fn from_id(id: MatchId) -> Self {
        Self { node: id.node(), process: id.process(Device::PROCESS_BITS) }
    }

    pub(super) fn id(self) -> MatchId {
        MatchId::new(self.node, self.process, Device::PROCESS_BITS)
    }

    pub(super) fn destination(self, index: PortalIndex) -> Destination {
        Destination::unicast(self.node, self.process, index, Device::PROCESS_BITS)
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "node {}, process {}", self.node, self.process)
    }
}
