//! The switch's multicast trees and reduction engines, on any cable.
//!
//! Processes share no switch, so each NIC has the part of one that is next to it, and an engine
//! lives with its tree's root. Each part numbers its trees by itself. Between parts, a packet
//! names its tree in its match bits, for which a restricted packet has no other use.

mod engine;
mod routing;

use std::collections::{BTreeMap, VecDeque};

use engine::Engine;
use huygens_bus::{BusError, Timestamp, Tree};
use huygens_cassini::reduction::{DATA_BYTES, REDUCTIONS_PER_TREE};
use huygens_cassini::{FabricAddress, MulticastAddress, NodeId};
use routing::Outgoing;
pub use routing::TreeCable;

use crate::{Cable, PacketTag};

/// How many trees one NIC can be in.
const TREES_PER_PORT: usize = 256;
/// The buffer space for the trees that have one NIC as their root.
const BUFFER_BYTES_PER_PORT: usize = 4096;
const MULTICAST_IDS: u16 = 1 << 13;

/// The trees that one NIC is in.
#[derive(Debug)]
pub struct Trees {
    node: NodeId,
    by_id: BTreeMap<u16, Branch>,
    ids: BTreeMap<u64, u16>,
    last_id: u16,
    /// The tree and reduction of each engine that holds data.
    holding: Vec<(u16, usize)>,
    /// The root's packets that have reached every leaf, which its NIC has yet to be told.
    answering: Vec<(FabricAddress, PacketTag)>,
    /// Packets that have yet to find room on the cable.
    backlog: VecDeque<Outgoing>,
}

/// One NIC's part of a tree.
#[derive(Debug)]
struct Branch {
    /// Its leaves are sorted.
    tree: Tree,
    /// Only the root has any.
    engines: Vec<Engine>,
}

impl Trees {
    /// The part of the switch that is next to `node`, with no trees.
    pub fn new(node: NodeId) -> Self {
        Self {
            node,
            by_id: BTreeMap::new(),
            ids: BTreeMap::new(),
            last_id: 0,
            holding: Vec::new(),
            answering: Vec::new(),
            backlog: VecDeque::new(),
        }
    }

    /// Adds a tree, with its engines if this NIC is its root.
    ///
    /// # Errors
    /// [`BusError::SwitchFull`].
    pub fn graft(&mut self, mut tree: Tree) -> Result<MulticastAddress, BusError> {
        let full = |what, wanted, free| BusError::SwitchFull { what, wanted, free };
        if self.by_id.len() == TREES_PER_PORT || self.ids.contains_key(&tree.name) {
            return Err(full("multicast trees", 1, 0));
        }
        let is_root = tree.root == self.node;
        let engines = if is_root { tree.reductions.clamp(1, REDUCTIONS_PER_TREE) } else { 0 };
        let taken: usize = self.by_id.values().map(|branch| branch.engines.len()).sum();
        let (wanted, free) = (engines * DATA_BYTES, BUFFER_BYTES_PER_PORT - taken * DATA_BYTES);
        if wanted > free {
            return Err(full("bytes of buffer", wanted, free));
        }
        // Numbers are reused late, so that a packet that outlives its tree meets no other.
        loop {
            self.last_id = (self.last_id + 1) % MULTICAST_IDS;
            if !self.by_id.contains_key(&self.last_id) {
                break;
            }
        }
        tree.leaves.sort_unstable();
        tree.leaves.dedup();
        let engines = vec![Engine::new(tree.leaves.len()); engines];
        self.ids.insert(tree.name, self.last_id);
        self.by_id.insert(self.last_id, Branch { tree, engines });
        Ok(MulticastAddress::new().with_multicast_id(self.last_id))
    }

    /// Removes a tree, with what its engines hold.
    pub fn prune(&mut self, address: MulticastAddress) {
        let id = address.multicast_id();
        if let Some(branch) = self.by_id.remove(&id) {
            self.ids.remove(&branch.tree.name);
            self.holding.retain(|&(tree, _)| tree != id);
            self.backlog.retain(|packet| !packet.is_result_of(branch.tree.name));
        }
    }

    /// `cable` as the NIC sees it: with this part of the switch in between.
    #[inline]
    pub fn around<'step, C: Cable>(&'step mut self, cable: &'step mut C) -> TreeCable<'step, C> {
        TreeCable { trees: self, cable }
    }

    /// Tells the engines the time, and gives the moment at which one next needs to be told and the
    /// NIC stepped. An engine's timeout runs from the first call after it was given data.
    #[inline]
    pub fn set_time(&mut self, now: Timestamp) -> Option<Timestamp> {
        let deadlines = self.holding.iter().filter_map(|(id, reduction)| {
            let Branch { tree, engines } = self.by_id.get_mut(id)?;
            let engine = &mut engines[*reduction];
            engine.held.is_some().then(|| engine.set_time(now, tree.timeout))
        });
        deadlines.min()
    }

    /// Whether packets wait for room on the cable, so that the NIC must be stepped again.
    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }
}
