//! The nodes that a TCP cable knows the way to.

use std::time::Instant;

use huygens_bus::BusError;
use huygens_cassini::NodeId;
use rustc_hash::FxHashMap;

use super::{Identity, Place};

#[derive(Debug)]
pub(super) struct Peer {
    pub(super) place: Place,
    /// Shared memory reaches it.
    pub(super) is_beside_us: bool,
    /// The links that carry our requests to it, and its requests to us.
    pub(super) outgoing: Option<usize>,
    pub(super) incoming: Option<usize>,
    pub(super) redial_at: Option<Instant>,
    /// A warning has been given about it.
    pub(super) was_reported: bool,
    /// It has said farewell, and is forgotten with its last link.
    pub(super) has_left: bool,
}

/// A node that does not say farewell is never forgotten, since it may only be cut off. There is at
/// most one entry for each node id.
#[derive(Debug, Default)]
pub(super) struct Peers(FxHashMap<NodeId, Peer>);

impl Peers {
    #[inline]
    pub(super) fn get(&self, node: NodeId) -> Option<&Peer> {
        self.0.get(&node)
    }

    pub(super) fn get_mut(&mut self, node: NodeId) -> Option<&mut Peer> {
        self.0.get_mut(&node)
    }

    /// Notes that `node` is at `place`, and returns the links to an earlier life of it. An earlier
    /// life's place changes nothing: its keys go to the later one, which refuses them.
    pub(super) fn learn(
        &mut self,
        own: &Identity,
        node: NodeId,
        place: Place,
    ) -> Result<[Option<usize>; 2], BusError> {
        if place.fabric != own.place.fabric {
            return Err(BusError::OtherFabric(node));
        }
        if let Some(problem) = own.place.obstacle_to(&place) {
            return Err(BusError::NoRoute { node, problem });
        }
        let known =
            if node == own.node { Some(own.place) } else { self.get(node).map(|p| p.place) };
        if let Some(known) = known {
            let hosts = [known, place].map(|place| place.address.ip());
            if hosts[0] != hosts[1] {
                return Err(BusError::NodeIdClash { node, hosts });
            }
            if node == own.node || known.opened_at >= place.opened_at {
                return Ok([None; 2]);
            }
        }
        let peer = Peer {
            place,
            is_beside_us: own.place.is_beside(&place),
            outgoing: None,
            incoming: None,
            redial_at: None,
            was_reported: false,
            has_left: false,
        };
        Ok(self.0.insert(node, peer).map_or([None; 2], |old| [old.outgoing, old.incoming]))
    }

    pub(super) fn forget_link(&mut self, node: NodeId, index: usize) {
        if let Some(peer) = self.get_mut(node) {
            for link in [&mut peer.outgoing, &mut peer.incoming] {
                link.take_if(|link| *link == index);
            }
            if peer.has_left && peer.outgoing.or(peer.incoming).is_none() {
                self.0.remove(&node);
            }
        }
    }
}
