//! A switch for NICs that share one thread and a virtual clock. Its seed fixes every delay.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroU64;
use std::time::Duration;

use huygens_bus::{Timestamp, VolatileSlice};
use huygens_cassini::NodeId;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::{Cable, Departure, Filling, MAX_BURST_PACKETS, Receiver, Reception, Request, Response};

/// What a packet takes on the wire beside its payload.
const HEADER_BYTES: u64 = 64;
/// A port takes no more requests while this many wait at it.
const PORT_CAPACITY: usize = 256;

/// How long packets take from one NIC to another, in virtual time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Links {
    /// The least that a crossing takes. The default is 600 ns.
    pub latency: Duration,
    /// The most that the seed adds to that. The default is 400 ns.
    pub jitter: Duration,
    /// What each port can send, and also receive. By default there is no limit.
    pub bytes_per_second: Option<NonZeroU64>,
}

impl Default for Links {
    fn default() -> Self {
        let [latency, jitter] = [600, 400].map(Duration::from_nanos);
        Self { latency, jitter, bytes_per_second: None }
    }
}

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
    /// Those that found no room here.
    blocked_senders: BTreeSet<NodeId>,
    /// When the link is done with the packets that it has been given, in each direction.
    sends_until: Timestamp,
    receives_until: Timestamp,
}

/// The switch.
#[derive(Debug)]
pub struct Switch {
    now: Timestamp,
    random: ChaCha8Rng,
    ports: BTreeMap<NodeId, Queues>,
    trace: Option<Vec<Crossing>>,
    burst_packets: u8,
    links: Links,
    cut_links: BTreeSet<NodeId>,
    wake_ups: Vec<(NodeId, Timestamp)>,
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
            links: Links::default(),
            cut_links: BTreeSet::new(),
            wake_ups: Vec::new(),
        }
    }

    /// Sets how long the packets that are sent from now on take.
    pub fn set_links(&mut self, links: Links) {
        self.links = links;
    }

    /// Loses every packet to or from `node` without a word, those under way included.
    pub fn cut_link(&mut self, node: NodeId) {
        self.cut_links.insert(node);
        for (&to, port) in &mut self.ports {
            for queue in &mut port.waiting {
                queue.retain(|crossing| crossing.from != node && to != node);
            }
            self.wake_ups.extend(port.release_senders(self.now));
            self.wake_ups.push((to, self.now));
        }
    }

    /// Undoes [`Self::cut_link`].
    pub fn restore_link(&mut self, node: NodeId) {
        self.cut_links.remove(&node);
    }

    /// The nodes that have been given a reason to be stepped since the last call, and when.
    pub fn take_wake_ups(&mut self) -> impl Iterator<Item = (NodeId, Timestamp)> {
        self.wake_ups.drain(..)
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
        if let Some(mut port) = self.ports.remove(&node) {
            self.wake_ups.extend(port.release_senders(self.now));
        }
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

    /// When the next packet that is still under way arrives at `node`.
    pub fn next_arrival(&self, node: NodeId) -> Option<Timestamp> {
        let heads = self.ports.get(&node)?.waiting.iter().filter_map(VecDeque::front);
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

    /// Sends any response to `to`, as if `from` had given it. As on a cable, its payload is as
    /// long as it says, here of ones.
    pub fn inject_response(&mut self, from: NodeId, to: NodeId, response: &Response) {
        let payload = vec![u8::MAX; response.payload_bytes.into()];
        self.forward(from, to, Header::Response(*response), payload);
    }

    fn forward(&mut self, from: NodeId, to: NodeId, header: Header, payload: Vec<u8>) {
        if self.cut_links.contains(&from) || self.cut_links.contains(&to) {
            return;
        }
        let earliest = self.time_crossing(from, to, payload.len());
        let Some(queues) = self.ports.get_mut(&to) else { return };
        let queue = &mut queues.waiting[usize::from(matches!(header, Header::Response(_)))];
        let same_sender = queue.iter().rev().find(|crossing| crossing.from == from);
        let arrival = same_sender.map_or(earliest, |ahead| ahead.arrival.max(earliest));
        let crossing = Crossing { arrival, from, to, header, payload };
        if let Some(trace) = &mut self.trace {
            trace.push(crossing.clone());
        }
        queue.insert(queue.partition_point(|ahead| ahead.arrival <= arrival), crossing);
        self.wake_ups.push((to, arrival));
    }

    /// When a packet that is sent now arrives, having waited its turn on both links.
    fn time_crossing(&mut self, from: NodeId, to: NodeId, payload_bytes: usize) -> Timestamp {
        let Links { latency, jitter, bytes_per_second } = self.links;
        let jitter = self.random.random_range(0..(jitter.as_nanos() as u64).max(1));
        let flight = latency.saturating_add(Duration::from_nanos(jitter));
        let Some(rate) = bytes_per_second else { return self.now + flight };
        let bytes = HEADER_BYTES + payload_bytes as u64;
        let on_the_wire = Duration::from_nanos((bytes * 1_000_000_000).div_ceil(rate.get()));
        let mut start = self.now;
        if let Some(sender) = self.ports.get_mut(&from) {
            start = start.max(sender.sends_until);
            sender.sends_until = start + on_the_wire;
        }
        let Some(receiver) = self.ports.get_mut(&to) else { return start };
        receiver.receives_until = receiver.receives_until.max(start + flight) + on_the_wire;
        receiver.receives_until
    }
}

impl Queues {
    fn release_senders(&mut self, now: Timestamp) -> impl Iterator<Item = (NodeId, Timestamp)> {
        std::mem::take(&mut self.blocked_senders).into_iter().map(move |sender| (sender, now))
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
        self.switch.wake_ups.extend(port.release_senders(now));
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
        match self.switch.ports.get_mut(&node) {
            None => return Departure::Unroutable,
            // A tree's packets are on their way to an engine in the switch, and take no room here.
            Some(_) if request.destination.address.as_multicast().is_some() => {}
            Some(port) if port.waiting[0].len() >= PORT_CAPACITY => {
                port.blocked_senders.insert(self.node);
                return Departure::Blocked { progress: port.taken };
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
