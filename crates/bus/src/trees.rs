//! Multicast trees, which a fabric's manager makes in its switches. No register has a part in it.

use std::fmt::Debug;
use std::time::Duration;

use huygens_cassini::{MulticastAddress, NodeId};

use crate::BusError;

/// A tree, as one of its members asks for it.
#[derive(Clone, Debug)]
pub struct Tree {
    /// The same for all its members, and for no other tree.
    pub name: u64,
    /// The member at which contributions meet, and from which results go out.
    pub root: NodeId,
    /// The other members. Only the root need list them.
    pub leaves: Vec<NodeId>,
    /// How many reductions it runs at once, up to eight. Each takes a buffer in the switch.
    pub reductions: usize,
    /// How long a switch waits for further contributions before it passes on what it has.
    pub timeout: Duration,
}

/// Makes and removes the multicast trees that one NIC is in.
pub trait FabricManager: Debug + Send + Sync {
    /// Puts the NIC in `tree`, and gives the address by which it knows the tree. Packets flow once
    /// every member has done so.
    ///
    /// # Errors
    /// [`BusError::SwitchFull`].
    fn graft(&self, tree: Tree) -> Result<MulticastAddress, BusError>;

    /// Takes the NIC out of a tree, and frees what that had reserved.
    fn prune(&self, tree: MulticastAddress);
}
