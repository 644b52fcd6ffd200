//! A reduction engine: one of a tree's reductions, from the root's arming it to the next time.

use std::time::Duration;

use huygens_bus::Timestamp;
use huygens_cassini::reduction::Packet;

use crate::{PacketTag, Request};

#[derive(Clone, Debug)]
pub(super) struct Engine {
    /// The sequence number whose packets it combines.
    armed_for: Option<u16>,
    /// A packet whose answer was lost comes again, and must count once.
    contributors: LeafSet,
    /// What it has combined, under the header of the first contribution.
    pub(super) held: Option<(Request, Packet)>,
    deadline: Option<Timestamp>,
    /// It has stopped waiting for this round, and passes everything on.
    has_timed_out: bool,
    /// The root's packet, until all leaves have it.
    multicast: Option<PacketTag>,
    pub(super) reached: LeafSet,
}

/// Some of a tree's leaves, by their places in its list.
#[derive(Clone, Debug)]
pub(super) struct LeafSet {
    has: Vec<bool>,
    missing: usize,
}

impl Engine {
    pub(super) fn new(leaves: usize) -> Self {
        let none = LeafSet { has: vec![false; leaves], missing: leaves };
        Self {
            armed_for: None,
            contributors: none.clone(),
            held: None,
            deadline: None,
            has_timed_out: false,
            multicast: None,
            reached: none,
        }
    }

    pub(super) fn is_armed_for(&self, sequence: u16) -> bool {
        self.armed_for == Some(sequence)
    }

    /// Takes a packet from the root. One that is sent again changes only the tag to be answered.
    pub(super) fn start_multicast(&mut self, tag: PacketTag, packet: &Packet) {
        let sequence = packet.header.arm().then(|| packet.header.sequence());
        if sequence.is_none() || sequence != self.armed_for {
            *self = Self { armed_for: sequence, ..Self::new(self.reached.has.len()) };
        }
        self.multicast = Some(tag);
    }

    /// Notes that a leaf has the root's packet of this sequence number.
    pub(super) fn note_reached(&mut self, leaf: usize, sequence: u16) {
        if self.armed_for.is_none_or(|armed_for| armed_for == sequence) {
            self.reached.insert(leaf);
        }
    }

    /// The tag of the root's packet, once, when that has reached every leaf.
    pub(super) fn take_answer(&mut self) -> Option<PacketTag> {
        self.multicast.take_if(|_| self.reached.missing == 0)
    }

    pub(super) fn contribute(&mut self, leaf: usize, request: &Request, packet: &Packet) {
        if self.contributors.insert(leaf) {
            match &mut self.held {
                Some((_, held)) => held.absorb(packet),
                None => self.held = Some((*request, *packet)),
            }
        }
    }

    /// Whether the root should get what it holds.
    pub(super) fn is_due(&self) -> bool {
        self.deadline.is_none() && self.has_timed_out
            || self.contributors.missing == 0 && !self.has_timed_out
    }

    /// The root has been offered what it holds. If it had no room, that is kept for a timeout.
    pub(super) fn note_offer(&mut self, was_taken: bool) {
        if was_taken {
            (self.held, self.deadline) = (None, None);
        } else {
            (self.has_timed_out, self.deadline) = (true, Some(UNSET));
        }
    }

    /// Gives the time by which it needs to be looked at again.
    pub(super) fn set_time(&mut self, now: Timestamp, timeout: Duration) -> Timestamp {
        if self.is_due() {
            return now;
        }
        let deadline = self.deadline.filter(|&it| it != UNSET).unwrap_or(now + timeout);
        self.has_timed_out |= deadline <= now;
        self.deadline = (deadline > now).then_some(deadline);
        deadline
    }
}

/// A deadline that is to be counted from when the engine is next told the time.
const UNSET: Timestamp = Timestamp::after_origin(Duration::MAX);

impl LeafSet {
    pub(super) fn contains(&self, leaf: usize) -> bool {
        self.has[leaf]
    }

    /// Says whether it is new.
    fn insert(&mut self, leaf: usize) -> bool {
        let is_new = !std::mem::replace(&mut self.has[leaf], true);
        self.missing -= usize::from(is_new);
        is_new
    }
}
