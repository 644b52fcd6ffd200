//! Ordered connections, at the NIC that sends on them.
//!
//! While one of a connection's packets is in trouble, it sends nothing new. Its messages then step
//! out of their command queues, so that a peer that has stopped holds up nobody else's.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use huygens_bus::Timestamp;
use huygens_cassini::csr::connection_tables::{self as tables, PACKET_COUNT_MODULUS};
use huygens_cassini::csr::packet_tracking as block;
use huygens_cassini::{ConnectionSlot, FabricAddress, ReturnCode, VirtualNetworkId};
use huygens_sim_fabric::{Cable, Request, Sequence, WINDOW};
use huygens_sim_host::Host;
use rustc_hash::FxHashMap;

use crate::Nic;
use crate::outbound::{Sending, Transmission};

/// A connection that has been idle for this long gives its slot to a new one.
const IDLE: Duration = Duration::from_secs(1);
/// The most packets that one backlog sends in a step.
const TURN: usize = 64;

type Key = (VirtualNetworkId, FabricAddress);

#[derive(Debug)]
pub(super) struct Connection {
    key: Key,
    next: Sequence,
    /// A bit for each place in the window, set while its packet is unanswered.
    window: [u64; WINDOW as usize / 64],
    unanswered: u16,
    pub(super) in_trouble: u16,
    backlog: VecDeque<Transmission>,
    last_used: Timestamp,
}

#[derive(Debug, Default)]
pub(super) struct Connections {
    slots: Vec<Connection>,
    by_key: FxHashMap<Key, ConnectionSlot>,
    /// The one last looked up, by its unmasked destination.
    recent: Option<(Key, ConnectionSlot)>,
    /// Where the search for an idle one goes on.
    hand: usize,
    with_backlog: Vec<ConnectionSlot>,
}

impl Index<ConnectionSlot> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, slot: ConnectionSlot) -> &Connection {
        &self.slots[slot.index()]
    }
}

impl IndexMut<ConnectionSlot> for Connections {
    #[inline]
    fn index_mut(&mut self, slot: ConnectionSlot) -> &mut Connection {
        &mut self.slots[slot.index()]
    }
}

#[inline]
fn window_bit(number: u32) -> (usize, u64) {
    ((number % WINDOW / 64) as usize, 1 << (number % 64))
}

impl Connection {
    #[inline]
    fn awaits(&self, number: u32) -> bool {
        let (word, bit) = window_bit(number);
        self.window[word] & bit != 0
    }

    #[inline(always)]
    pub(super) fn note_sent(&mut self, now: Timestamp) {
        let (word, bit) = window_bit(self.next.number());
        self.window[word] |= bit;
        self.unanswered += 1;
        (self.next, self.last_used) = (self.next.next(), now);
    }

    #[inline(always)]
    pub(super) fn note_answered(&mut self, sequence: Sequence) {
        let (word, bit) = window_bit(sequence.number());
        self.window[word] &= !bit;
        self.unanswered -= 1;
    }

    pub(super) fn is_oldest(&self, sequence: Sequence) -> bool {
        let earlier_places = WINDOW - self.next.places_after(sequence).unsigned_abs();
        !(1..=earlier_places).any(|back| self.awaits(sequence.number().wrapping_sub(back)))
    }
}

impl Connections {
    /// A slot for a new connection. Its target is told nothing: the new one has another name.
    fn vacate(&mut self, now: Timestamp) -> Option<ConnectionSlot> {
        let unused = ConnectionSlot::new(self.slots.len() as u16);
        let (tries, idle) = if unused.is_some() { (2, IDLE) } else { (usize::MAX, Duration::ZERO) };
        for _ in 0..tries.min(self.slots.len()) {
            self.hand = (self.hand + 1) % self.slots.len();
            let old = &self.slots[self.hand];
            if old.unanswered == 0 && old.backlog.is_empty() && old.last_used + idle <= now {
                return self.by_key.remove(&old.key);
            }
        }
        unused
    }
}

impl Nic {
    /// Numbers its connections and packets from here on. A NIC that takes over another's node id
    /// must start elsewhere, or its peers would take its requests for repeats of the old one's, and
    /// it would take the old one's responses for its own.
    pub fn number_connections_after(&mut self, number: u32) {
        (self.last_connection, self.blocks.tracking.life) = (number, number);
    }

    /// The connection that carries `request`, unless all slots are busy.
    #[inline(always)]
    pub(crate) fn connection_for(&mut self, request: &Request) -> Option<ConnectionSlot> {
        let unmasked = (request.network, request.destination.address);
        match self.blocks.tracking.outbound.recent {
            Some((recent, slot)) if recent == unmasked => Some(slot),
            _ => self.look_up_connection(unmasked),
        }
    }

    #[inline(never)]
    fn look_up_connection(&mut self, (network, address): Key) -> Option<ConnectionSlot> {
        let mask = self.registers.get(block::CONNECTION_MASK).dscp2_dfa_mask();
        let key = (network, address.with_endpoint(address.endpoint() & mask));
        let known = self.blocks.tracking.outbound.by_key.get(&key).copied();
        let slot = known.or_else(|| self.open_connection(key))?;
        self.blocks.tracking.outbound.recent = Some(((network, address), slot));
        Some(slot)
    }

    #[cold]
    fn open_connection(&mut self, key: Key) -> Option<ConnectionSlot> {
        let (now, connections) = (self.blocks.tracking.now, &mut self.blocks.tracking.outbound);
        let slot = connections.vacate(now)?;
        self.last_connection = self.last_connection.wrapping_add(1).max(1);
        let fresh = Connection {
            key,
            next: Sequence::new().with_connection(self.last_connection).with_number(1),
            window: Default::default(),
            unanswered: 0,
            in_trouble: 0,
            backlog: VecDeque::new(),
            last_used: now,
        };
        match connections.slots.get_mut(slot.index()) {
            Some(old) => *old = fresh,
            None => connections.slots.push(fresh),
        }
        connections.by_key.insert(key, slot);
        Some(slot)
    }

    /// The place of a connection's next packet, unless its window is full.
    #[inline(always)]
    pub(crate) fn next_place(&self, slot: ConnectionSlot) -> Option<Sequence> {
        let connection = &self.blocks.tracking.outbound[slot];
        let has_room = !connection.awaits(connection.next.number());
        has_room.then(|| connection.next.with_is_oldest(connection.unanswered == 0))
    }

    /// Whether a message for this connection has to [join its backlog](Self::set_aside).
    #[inline(always)]
    pub(crate) fn is_held_up(&self, slot: ConnectionSlot) -> bool {
        let connection = &self.blocks.tracking.outbound[slot];
        connection.in_trouble > 0 || !connection.backlog.is_empty()
    }

    #[cold]
    pub(crate) fn set_aside(&mut self, slot: ConnectionSlot, transmission: &mut Transmission) {
        let connections = &mut self.blocks.tracking.outbound;
        connections[slot].backlog.push_back(std::mem::take(transmission));
        if !connections.with_backlog.contains(&slot) {
            connections.with_backlog.push(slot);
        }
    }

    /// Sends what software has asked to be resent, and then what has waited behind that.
    #[inline(always)]
    pub(crate) fn catch_up(&mut self, host: &mut impl Host, cable: &mut impl Cable) -> bool {
        let tracking = &self.blocks.tracking;
        let is_behind = !tracking.replays.is_empty() || !tracking.outbound.with_backlog.is_empty();
        is_behind && self.send_arrears(host, cable)
    }

    #[cold]
    #[inline(never)]
    fn send_arrears(&mut self, host: &mut impl Host, cable: &mut impl Cable) -> bool {
        let mut worked = self.send_replays(host, cable);
        let mut waiting = std::mem::take(&mut self.blocks.tracking.outbound.with_backlog);
        waiting.retain(|&slot| {
            worked |= self.send_backlog(host, cable, slot);
            !self.blocks.tracking.outbound[slot].backlog.is_empty()
        });
        self.blocks.tracking.outbound.with_backlog = waiting;
        cable.finish_sending();
        worked
    }

    fn send_backlog(
        &mut self,
        host: &mut impl Host,
        cable: &mut impl Cable,
        slot: ConnectionSlot,
    ) -> bool {
        let mut backlog = std::mem::take(&mut self.blocks.tracking.outbound[slot].backlog);
        let mut sent = 0;
        while sent < TURN
            && self.blocks.tracking.outbound[slot].in_trouble == 0
            && let Some(first) = backlog.front_mut()
            && self.send_on(host, cable, first, Some(slot)) == Sending::Sent
        {
            sent += 1;
            if !first.is_under_way() {
                backlog.pop_front();
            }
        }
        if !backlog.is_empty() {
            self.blocks.tracking.outbound[slot].backlog = backlog;
        }
        sent > 0
    }

    /// Software has given up on a packet, so the messages that waited behind it fail too.
    pub(super) fn fail_backlog(&mut self, slot: ConnectionSlot, code: ReturnCode) {
        for mut waiting in std::mem::take(&mut self.blocks.tracking.outbound[slot].backlog) {
            self.end_unsent(&mut waiting, code);
        }
    }

    /// The counts are filled in only while software has reason to read them.
    pub(super) fn show_connection(&mut self, slot: ConnectionSlot) {
        let connection = &self.blocks.tracking.outbound[slot];
        let sent = (connection.next.number() as u16).wrapping_sub(1);
        let answered = sent.wrapping_sub(connection.unanswered);
        self.registers.update(tables::SOURCE_CONNECTIONS_0.at(slot), |entry| {
            entry.with_req_pend_cnt(sent % PACKET_COUNT_MODULUS)
        });
        self.registers.update(tables::SOURCE_CONNECTIONS_1.at(slot), |entry| {
            entry.with_put_comp_cnt(answered % PACKET_COUNT_MODULUS)
        });
    }
}
