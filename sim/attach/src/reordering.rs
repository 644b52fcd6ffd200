//! A cable on which restricted packets, which have no place in any order, lose theirs.

use std::time::Duration;

use huygens_bus::{Timestamp, VolatileSlice};
use huygens_cassini::NodeId;
use huygens_sim_fabric::{Cable, Departure, Filling, Receiver, Request};

/// With this many held, the next packet goes straight out, and so overtakes them all.
const CAPACITY: usize = 16;

/// Holds restricted requests back for a while, and then sends them newest first.
#[derive(Debug)]
pub(crate) struct Reordering {
    delay: Duration,
    held: Vec<Held>,
    /// When they leave, if there are any.
    due: Option<Timestamp>,
}

#[derive(Debug)]
struct Held {
    node: NodeId,
    request: Request,
    payload: Vec<u8>,
}

/// The cable as the NIC sees it for one step.
pub(crate) struct ReorderingCable<'step, C> {
    cable: &'step mut C,
    reordering: &'step mut Reordering,
    now: Timestamp,
}

impl Reordering {
    pub(crate) fn new(delay: Duration) -> Self {
        Self { delay, held: Vec::new(), due: None }
    }

    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.due
    }

    /// Sends the packets if their time is up, and says whether any left. One that finds no room
    /// waits again, and one that has no route is lost.
    pub(crate) fn release(&mut self, cable: &mut impl Cable, now: Timestamp) -> bool {
        if self.due.is_none_or(|due| now < due) {
            return false;
        }
        let before = self.held.len();
        self.held.reverse();
        self.held.retain(|Held { node, request, payload }| {
            let departure = cable.send(*node, request, |room| {
                room.copy_from(payload);
                Filling::Done
            });
            matches!(departure, Departure::Blocked { .. })
        });
        cable.finish_sending();
        self.due = (!self.held.is_empty()).then(|| now + self.delay);
        self.held.len() < before
    }

    pub(crate) fn around<'step, C>(
        &'step mut self,
        cable: &'step mut C,
        now: Timestamp,
    ) -> ReorderingCable<'step, C> {
        ReorderingCable { cable, reordering: self, now }
    }
}

impl<C: Cable> Cable for ReorderingCable<'_, C> {
    fn burst_packets(&self) -> u8 {
        self.cable.burst_packets()
    }

    fn is_lossless(&self, node: NodeId) -> bool {
        self.cable.is_lossless(node)
    }

    fn send(
        &mut self,
        node: NodeId,
        request: &Request,
        fill: impl FnOnce(VolatileSlice<'_>) -> Filling,
    ) -> Departure {
        let Reordering { delay, held, due } = &mut *self.reordering;
        if !request.restricted || held.len() >= CAPACITY {
            return self.cable.send(node, request, fill);
        }
        let mut payload = vec![0; request.payload_bytes.into()];
        held.push(match fill(payload.as_mut_slice().into()) {
            Filling::Done => Held { node, request: *request, payload },
            Filling::Failed => {
                Held { node, request: request.without_source(), payload: Vec::new() }
            }
            Filling::Later => return Departure::Withheld,
        });
        due.get_or_insert(self.now + *delay);
        Departure::Sent
    }

    fn finish_sending(&mut self) {
        self.cable.finish_sending();
    }

    fn receive(&mut self, receiver: &mut impl Receiver) -> bool {
        self.cable.receive(receiver)
    }
}
