//! Where a domain is.

use std::fmt;

use huygens_bus::Route;
use huygens_cassini::{NodeId, ProcessId};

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
    pub fn with_node(self, node: NodeId) -> Self {
        Self { node, ..self }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "node {}, process {}", self.node, self.process)
    }
}
