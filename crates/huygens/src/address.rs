//! Where a domain is.

use std::fmt;

use huygens_bus::Route;
use huygens_cassini::{Destination, NodeId, PortalIndex, ProcessId};
use huygens_driver::Device;

use crate::Error;

const FORMAT_VERSION: u8 = 1;

/// One life of one domain: a domain that is opened again has another address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub(crate) node: NodeId,
    pub(crate) process: ProcessId,
    pub(crate) incarnation: u64,
    pub(crate) route: Route,
}

impl Address {
    /// The NIC's address on its fabric.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// The same address on another NIC, which need not exist.
    #[must_use]
    #[doc(hidden)]
    pub fn with_node(self, node: NodeId) -> Self {
        Self { node, ..self }
    }

    /// The address in a versioned form that is the same on every host. With it, a peer can reach
    /// the domain's [scalable](crate::RegionDescriptor::scalable) regions.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![FORMAT_VERSION];
        self.encode_into(&mut bytes);
        bytes
    }

    /// The inverse of [`Self::to_bytes`].
    ///
    /// # Errors
    /// If `bytes` are not exactly one address, or are from a newer version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let fields = bytes.strip_prefix(&[FORMAT_VERSION]);
        let address =
            fields.and_then(|mut rest| Self::decode(&mut rest).filter(|_| rest.is_empty()));
        address.ok_or_else(|| {
            Error::invalid(
                "the address is damaged, or is from a newer Huygens; pass on all that its domain gave, or upgrade",
            )
        })
    }

    /// Whether its values fit the hardware's fields, which would otherwise cut them short.
    pub(crate) fn can_exist(&self) -> bool {
        self.node.is_unicast() && Device::PROCESS_BITS.can_address(self.process, PortalIndex::ZERO)
    }

    /// How commands name one of its portals.
    pub(crate) fn destination(&self, index: PortalIndex) -> Destination {
        Destination::unicast(self.node, self.process, index, Device::PROCESS_BITS)
    }

    pub(crate) fn encode_into(&self, bytes: &mut Vec<u8>) {
        let route = self.route.as_bytes();
        bytes.extend(self.node.get().to_le_bytes());
        bytes.extend(self.process.get().to_le_bytes());
        bytes.extend(self.incarnation.to_le_bytes());
        bytes.push(route.len() as u8);
        bytes.extend(route);
    }

    /// Takes an address off the front of `bytes`.
    pub(crate) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let node = NodeId::new(u32::from_le_bytes(take(bytes)?))?;
        let process = ProcessId::new(u16::from_le_bytes(take(bytes)?))?;
        let incarnation = u64::from_le_bytes(take(bytes)?);
        let [route_length] = take(bytes)?;
        let route = Route::new(bytes.split_off(..usize::from(route_length))?)?;
        Some(Self { node, process, incarnation, route })
    }
}

/// Takes `N` bytes off the front of `bytes`.
pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "node {}, process {}", self.node, self.process)
    }
}
