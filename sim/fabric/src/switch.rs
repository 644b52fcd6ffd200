//! A switch for NICs that share one thread and a virtual clock. Its seed fixes every delay.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use huygens_bus::{Timestamp, VolatileSlice};
use huygens_cassini::NodeId;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::{Cable, Departure, Filling, MAX_BURST_PACKETS, Receiver, Reception, Request, Response};

/// A packet takes between these to cross the switch.
const LATENCY_NANOSECONDS: std::ops::Range<u64> = 600..1000;
/// A port takes no more requests while this many wait at it.
const PORT_CAPACITY: usize = 256;

/// The header of either kind of packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// A request's.
    Request(Request),
    /// A response's.
    Response(Response),
}

/// One packet's crossing of the switch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crossing {
    /// When it reaches its port.
    pub arrival: Timestamp,
    /// The node that sent it.
    pub from: NodeId,
    /// The node that it goes to.
    pub to: NodeId,
    /// Its header.
    pub header: Header,
    /// Its payload.
    pub payload: Vec<u8>,
}

/// What waits to be taken by one NIC.
#[derive(Debug, Default)]
struct Queues {
    /// Requests, then responses, each in order of arrival.
    waiting: [VecDeque<Crossing>; 2],
    taken: u64,
}

/// The switch.
#[derive(Debug)]
pub struct Switch {
    now: Timestamp,
    random: ChaCha8Rng,
    ports: BTreeMap<NodeId, Queues>,
    trace: Option<Vec<Crossing>>,
    burst_packets: u8,
}

impl Switch {
    /// A switch with nothing plugged in, at time zero.
    pub fn new(seed: u64) -> Self {
        let random = ChaCha8Rng::seed_from_u64(seed);
        Self {
            now: Timestamp::default(),
            random,
            ports: BTreeMap::new(),
            trace: None,
            burst_packets: 1,
        }
    }

    /// Lets packets travel in bursts of up to this many, as they do on shared memory. At first
    /// each travels alone.
    pub fn set_burst_packets(&mut self, packets: u8) {
        self.burst_packets = packets.clamp(1, MAX_BURST_PACKETS);
    }

    /// Gives `node` a port. Returns false if it has one.
    pub fn plug(&mut self, node: NodeId) -> bool {
        let is_new = !self.ports.contains_key(&node);
        self.ports.entry(node).or_default();
        is_new
    }

    /// Takes `node`'s port away, with all that waits at it.
    pub fn unplug(&mut self, node: NodeId) {
        self.ports.remove(&node);
    }

    /// The cable of `node`.
    pub fn port(&mut self, node: NodeId) -> Port<'_> {
        Port { switch: self, node }
    }

    /// The virtual time.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Moves the virtual time forwards.
    pub fn advance_to(&mut self, time: Timestamp) {
        self.now = self.now.max(time);
    }

    /// When the next packet that is still under way arrives.
    pub fn next_arrival(&self) -> Option<Timestamp> {
        let heads = self.ports.values().flat_map(|port| &port.waiting).filter_map(VecDeque::front);
        heads.map(|crossing| crossing.arrival).filter(|&arrival| arrival > self.now).min()
    }

    /// Starts keeping a copy of every packet.
    pub fn start_trace(&mut self) {
        self.trace.get_or_insert_default();
    }

    /// The packets sent since the trace was started or last taken.
    pub fn take_trace(&mut self) -> Vec<Crossing> {
        self.trace.as_mut().map(std::mem::take).unwrap_or_default()
    }

    fn forward(&mut self, from: NodeId, to: NodeId, header: Header, payload: Vec<u8>) {
        let Some(queues) = self.ports.get_mut(&to) else { return };
        let queue = &mut queues.waiting[usize::from(matches!(header, Header::Response(_)))];
        let earliest =
            self.now + Duration::from_nanos(self.random.random_range(LATENCY_NANOSECONDS));
        let same_sender = queue.iter().rev().find(|crossing| crossing.from == from);
        let arrival = same_sender.map_or(earliest, |ahead| ahead.arrival.max(earliest));
        let crossing = Crossing { arrival, from, to, header, payload };
        if let Some(trace) = &mut self.trace {
            trace.push(crossing.clone());
        }
        queue.insert(queue.partition_point(|ahead| ahead.arrival <= arrival), crossing);
    }
}

/// One NIC's cable to the [`Switch`].
#[derive(Debug)]
pub struct Port<'switch> {
    switch: &'switch mut Switch,
    node: NodeId,
}

impl Port<'_> {
    /// Offers the first packet of one queue, if it has arrived. Returns whether it was taken.
    fn deliver(&mut self, queue: usize, receiver: &mut impl Receiver) -> bool {
        let now = self.switch.now;
        let Some(port) = self.switch.ports.get_mut(&self.node) else { return false };
        let queue = &mut port.waiting[queue];
        let Some(crossing) = queue.front_mut().filter(|crossing| crossing.arrival <= now) else {
            return false;
        };
        let (from, payload) = (crossing.from, crossing.payload.as_mut_slice().into());
        let mut reply = Vec::new();
        let answer = match &crossing.header {
            Header::Request(request) => {
                reply.resize(request.reply_bytes(), 0);
                match receiver.request(request, payload, reply.as_mut_slice().into()) {
                    Reception::Done(answer) => answer,
                    Reception::Later => return false,
                }
            }
            Header::Response(response) => match receiver.response(from, response, payload) {
                Reception::Done(()) => None,
                Reception::Later => return false,
            },
        };
        queue.pop_front();
        port.taken += 1;
        if let Some(response) = answer {
            reply.truncate(response.payload_bytes.into());
            self.switch.forward(self.node, from, Header::Response(response), reply);
        }
        true
    }
}

impl Cable for Port<'_> {
    fn burst_packets(&self) -> u8 {
        self.switch.burst_packets
    }

    fn send(
        &mut self,
        node: NodeId,
        request: &Request,
        fill: impl FnOnce(VolatileSlice<'_>) -> Filling,
    ) -> Departure {
        match self.switch.ports.get(&node) {
            None => return Departure::Unroutable,
            Some(Queues { waiting: [requests, _], taken }) if requests.len() >= PORT_CAPACITY => {
                return Departure::Blocked { progress: *taken };
            }
            Some(_) => {}
        }
        let mut payload = vec![0; request.payload_bytes.into()];
        let request = match fill(payload.as_mut_slice().into()) {
            Filling::Done => *request,
            Filling::Failed => request.without_source(),
            Filling::Later => return Departure::Withheld,
        };
        payload.truncate(request.payload_bytes.into());
        // A switch port passes only what carries the address it was assigned.
        if request.source == self.node {
            self.switch.forward(self.node, node, Header::Request(request), payload);
        }
        Departure::Sent
    }

    fn finish_sending(&mut self) {}

    fn receive(&mut self, receiver: &mut impl Receiver) -> bool {
        let mut took_any = false;
        for queue in [1, 0] {
            while self.deliver(queue, receiver) {
                took_any = true;
            }
        }
        took_any
    }
}
