//! What happens to packets that have a multicast address. All others pass untouched.
//!
//! The parts of the switch answer each other with requests, never with responses, so every
//! response on the cable is the NIC's.

use huygens_bus::VolatileSlice;
use huygens_cassini::reduction::{PACKET_BYTES, Packet};
use huygens_cassini::{FabricAddress, MulticastAddress, NodeId, PortalList, ReturnCode};

use super::{Branch, Trees};
use crate::{
    Cable, Departure, Filling, PacketTag, Receiver, Reception, Request, RequestKind, Response,
};

/// Packets beyond this many are lost, and their NICs send them again.
const MAX_BACKLOG: usize = 1 << 16;

/// What a packet between parts of the switch is. It travels as the header data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Contribution = 1,
    Result,
    /// Its remote offset is the return code for the leaf's NIC.
    ContributionTaken,
    /// Its remote offset is the result's sequence number.
    ResultTaken,
}

/// A packet of the switch's own.
#[derive(Debug)]
pub(super) struct Outgoing {
    to: NodeId,
    request: Request,
    payload: [u8; PACKET_BYTES],
}

/// A cable with a NIC's [`Trees`] at its end, for one step.
#[derive(Debug)]
pub struct TreeCable<'step, C> {
    pub(super) trees: &'step mut Trees,
    pub(super) cable: &'step mut C,
}

/// A NIC behind its trees, as the cable sees it.
struct Edge<'step, R> {
    trees: &'step mut Trees,
    nic: &'step mut R,
}

impl Role {
    fn of(request: &Request) -> Option<Self> {
        [Self::Contribution, Self::Result, Self::ContributionTaken, Self::ResultTaken]
            .into_iter()
            .find(|&role| request.restricted && request.header_data == role as u64)
    }
}

impl Outgoing {
    pub(super) fn is_result_of(&self, tree: u64) -> bool {
        self.request.match_bits == tree && Role::of(&self.request) == Some(Role::Result)
    }
}

impl<C: Cable> TreeCable<'_, C> {
    /// Takes a packet from the NIC: a leaf's goes to the root, and the root's to every leaf.
    #[cold]
    fn send_to_tree(
        &mut self,
        request: &Request,
        fill: impl FnOnce(VolatileSlice<'_>) -> Filling,
    ) -> Departure {
        let address = address_of(request);
        let (id, reduction) = (address.multicast_id(), usize::from(address.reduction_id()));
        let is_sound = request.restricted
            && request.kind == RequestKind::Put
            && usize::from(request.payload_bytes) == PACKET_BYTES;
        let Trees { by_id, backlog, answering, .. } = self.trees;
        let Some(Branch { tree, engines }) = by_id.get_mut(&id).filter(|_| is_sound) else {
            return Departure::Unroutable;
        };
        let named = |role| Request { match_bits: tree.name, header_data: role as u64, ..*request };
        if engines.is_empty() {
            return self.cable.send(tree.root, &named(Role::Contribution), fill);
        }
        let Some(engine) = engines.get_mut(reduction) else { return Departure::Unroutable };
        let mut payload = [0; PACKET_BYTES];
        match fill(payload.as_mut_slice().into()) {
            Filling::Done => {}
            Filling::Failed => return Departure::Unroutable,
            Filling::Later => return Departure::Withheld,
        }
        engine.start_multicast(request.tag, &Packet::from_bytes(&payload));
        answering.extend(engine.take_answer().map(|tag| (request.destination.address, tag)));
        let (request, room) = (named(Role::Result), MAX_BACKLOG.saturating_sub(backlog.len()));
        let leaves = tree.leaves.iter().enumerate();
        let unreached = leaves.filter(|&(leaf, _)| !engine.reached.contains(leaf));
        backlog.extend(unreached.take(room).map(|(_, &to)| Outgoing { to, request, payload }));
        self.send_backlog();
        Departure::Sent
    }

    /// Says whether any packet left. One that has no route is lost.
    #[cold]
    fn send_backlog(&mut self) -> bool {
        let before = self.trees.backlog.len();
        self.trees.backlog.retain(|Outgoing { to, request, payload }| {
            let departure = self.cable.send(*to, request, |room| {
                room.copy_from(payload);
                Filling::Done
            });
            matches!(departure, Departure::Blocked { .. })
        });
        self.cable.finish_sending();
        self.trees.backlog.len() < before
    }
}

impl<C: Cable> Cable for TreeCable<'_, C> {
    #[inline]
    fn burst_packets(&self) -> u8 {
        self.cable.burst_packets()
    }

    #[inline]
    fn is_lossless(&self, node: NodeId) -> bool {
        self.cable.is_lossless(node)
    }

    #[inline(always)]
    fn send(
        &mut self,
        node: NodeId,
        request: &Request,
        fill: impl FnOnce(VolatileSlice<'_>) -> Filling,
    ) -> Departure {
        if node.is_unicast() {
            self.cable.send(node, request, fill)
        } else {
            self.send_to_tree(request, fill)
        }
    }

    #[inline]
    fn finish_sending(&mut self) {
        self.cable.finish_sending();
    }

    #[inline(always)]
    fn receive(&mut self, receiver: &mut impl Receiver) -> bool {
        let mut edge = Edge { trees: self.trees, nic: receiver };
        let mut worked = self.cable.receive(&mut edge);
        if !edge.trees.holding.is_empty() || !edge.trees.answering.is_empty() {
            worked |= edge.serve_root();
        }
        if self.trees.has_backlog() {
            worked |= self.send_backlog();
        }
        worked
    }
}

impl<R: Receiver> Edge<'_, R> {
    /// Gives the NIC the answers and the reductions that are ready, and says whether any were.
    #[cold]
    fn serve_root(&mut self) -> bool {
        let Trees { by_id, holding, answering, .. } = self.trees;
        let mut worked = !answering.is_empty();
        for (address, tag) in answering.drain(..) {
            answer(self.nic, address, tag, ReturnCode::OK);
        }
        holding.retain(|&(id, reduction)| {
            let Some(branch) = by_id.get_mut(&id) else { return false };
            let engine = &mut branch.engines[reduction];
            if let Some((request, packet)) = engine.held.filter(|_| engine.is_due())
                && let Reception::Done(code) = deliver(self.nic, id, &request, &packet)
            {
                engine.note_offer(code == Some(ReturnCode::OK));
                worked = true;
            }
            engine.held.is_some()
        });
        worked
    }

    #[cold]
    fn take(&mut self, role: Role, request: &Request, payload: VolatileSlice<'_>) -> Reception<()> {
        let mut bytes = [0; PACKET_BYTES];
        payload.copy_to(&mut bytes);
        let packet = Packet::from_bytes(&bytes);
        let id = self.trees.ids.get(&request.match_bits).copied();
        let (role, code) = match (role, id) {
            (Role::Contribution, _) => {
                match id.and_then(|id| self.contribute(id, request, &packet)) {
                    Some(Reception::Done(Some(code))) => (Role::ContributionTaken, code.0.into()),
                    Some(Reception::Done(None)) => return Reception::Done(()),
                    Some(Reception::Later) => return Reception::Later,
                    None => (Role::ContributionTaken, ReturnCode::PTLTE_NOT_FOUND.0.into()),
                }
            }
            // A leaf that has left wants no result, and must not hold up the root.
            (Role::Result, _) => match id.map(|id| deliver(self.nic, id, request, &packet)) {
                None | Some(Reception::Done(Some(ReturnCode::OK))) => {
                    (Role::ResultTaken, packet.header.sequence().into())
                }
                Some(Reception::Done(_)) => return Reception::Done(()),
                Some(Reception::Later) => return Reception::Later,
            },
            (Role::ContributionTaken, _) => {
                let code = ReturnCode(request.remote_offset as u8 % 64);
                answer(self.nic, request.destination.address, request.tag, code);
                return Reception::Done(());
            }
            (Role::ResultTaken, _) => {
                id.and_then(|id| self.note_reached(id, request));
                return Reception::Done(());
            }
        };
        if self.trees.backlog.len() < MAX_BACKLOG {
            let (to, source) = (request.source, self.trees.node);
            let (header_data, remote_offset) = (role as u64, code);
            let request = Request { source, remote_offset, header_data, ..*request };
            self.trees.backlog.push_back(Outgoing { to, request, payload: bytes });
        }
        Reception::Done(())
    }

    /// Gives `None` unless this is the root of a tree that the sender is a leaf of.
    fn contribute(
        &mut self,
        id: u16,
        request: &Request,
        packet: &Packet,
    ) -> Option<Reception<Option<ReturnCode>>> {
        let Branch { tree, engines } = self.trees.by_id.get_mut(&id)?;
        let leaf = tree.leaves.binary_search(&request.source).ok()?;
        let reduction = usize::from(address_of(request).reduction_id());
        let engine = engines.get_mut(reduction)?;
        if !engine.is_armed_for(packet.header.sequence()) {
            return Some(deliver(self.nic, id, request, packet));
        }
        engine.contribute(leaf, request, packet);
        if !self.trees.holding.contains(&(id, reduction)) {
            self.trees.holding.push((id, reduction));
        }
        Some(Reception::Done(Some(ReturnCode::OK)))
    }

    fn note_reached(&mut self, id: u16, request: &Request) -> Option<()> {
        let Branch { tree, engines } = self.trees.by_id.get_mut(&id)?;
        let leaf = tree.leaves.binary_search(&request.source).ok()?;
        let engine = engines.get_mut(usize::from(address_of(request).reduction_id()))?;
        engine.note_reached(leaf, request.remote_offset as u16);
        self.trees.answering.push((request.destination.address, engine.take_answer()?));
        Some(())
    }
}

impl<R: Receiver> Receiver for Edge<'_, R> {
    #[inline(always)]
    fn request(
        &mut self,
        request: &Request,
        payload: VolatileSlice<'_>,
        reply: VolatileSlice<'_>,
    ) -> Reception<Option<Response>> {
        if !request.destination.address.node().is_unicast()
            && let Some(role) = Role::of(request)
        {
            return match self.take(role, request, payload) {
                Reception::Done(()) => Reception::Done(None),
                Reception::Later => Reception::Later,
            };
        }
        self.nic.request(request, payload, reply)
    }

    #[inline(always)]
    fn response(
        &mut self,
        node: NodeId,
        response: &Response,
        payload: VolatileSlice<'_>,
    ) -> Reception<()> {
        self.nic.response(node, response, payload)
    }
}

fn address_of(request: &Request) -> MulticastAddress {
    MulticastAddress::from_bits(request.destination.address.into_bits())
}

/// Offers the NIC a packet of the tree that it knows as `id`, and gives its answer.
fn deliver(
    nic: &mut impl Receiver,
    id: u16,
    request: &Request,
    packet: &Packet,
) -> Reception<Option<ReturnCode>> {
    let mut request = Request { match_bits: 0, header_data: 0, ..*request };
    request.destination.address =
        FabricAddress::from_bits(address_of(&request).with_multicast_id(id).into_bits());
    let (mut payload, mut reply) = (packet.to_bytes(), [0; 0]);
    (request.kind, request.payload_bytes) = (RequestKind::Put, PACKET_BYTES as u16);
    match nic.request(&request, payload.as_mut_slice().into(), reply.as_mut_slice().into()) {
        Reception::Done(response) => Reception::Done(response.map(|response| response.code)),
        Reception::Later => Reception::Later,
    }
}

/// Answers a packet that the NIC sent to a tree. The answer to a put never has to wait.
fn answer(nic: &mut impl Receiver, address: FabricAddress, tag: PacketTag, code: ReturnCode) {
    let accepted_bytes = if code == ReturnCode::OK { PACKET_BYTES as u16 } else { 0 };
    let response =
        Response { tag, code, list: PortalList::PRIORITY, accepted_bytes, payload_bytes: 0 };
    nic.response(address.node(), &response, [0; 0].as_mut_slice().into());
}
