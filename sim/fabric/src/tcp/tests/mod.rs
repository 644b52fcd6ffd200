//! The cable by itself, on loopback, with a receiver that answers everything.

mod places;
mod sessions;

use std::io::{Read, Write};
use std::net::TcpStream;

use huygens_cassini::{PortalList, ReturnCode};
use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use socket2::SockRef;

use super::*;
use crate::{Reception, RequestKind, Response};

const PATIENCE: Duration = Duration::from_secs(60);
const SECRET: &[u8] = b"sixteen or more bytes";

/// Keeps what arrives, and answers a get with its match bits' low byte.
#[derive(Debug, Default)]
struct Echo {
    requests: Vec<Vec<u8>>,
    responses: Vec<Vec<u8>>,
    is_stalled: bool,
    /// How often a request was told to wait.
    stalls: usize,
}

fn bytes_of(payload: VolatileSlice<'_>) -> Vec<u8> {
    let mut bytes = vec![0; payload.len()];
    payload.copy_to(&mut bytes);
    bytes
}

fn success(request: &Request, payload_bytes: u16) -> Response {
    let (code, list) = (ReturnCode::OK, PortalList::PRIORITY);
    Response { tag: request.tag, code, list, accepted_bytes: 0, payload_bytes }
}

impl Receiver for Echo {
    fn request(
        &mut self,
        request: &Request,
        payload: VolatileSlice<'_>,
        reply: VolatileSlice<'_>,
    ) -> Reception<Option<Response>> {
        if self.is_stalled {
            self.stalls += 1;
            return Reception::Later;
        }
        self.requests.push(bytes_of(payload));
        reply.copy_from(&vec![request.match_bits as u8; reply.len()]);
        Reception::Done(Some(success(request, reply.len() as u16)))
    }

    fn response(&mut self, _: NodeId, _: &Response, payload: VolatileSlice<'_>) -> Reception<()> {
        if self.is_stalled {
            return Reception::Later;
        }
        self.responses.push(bytes_of(payload));
        Reception::Done(())
    }
}

struct Node {
    cable: TcpCable,
    echo: Echo,
}

fn listen(node: usize, settings: &Settings) -> Result<TcpCable, BusError> {
    TcpCable::listen(FabricId::named(b"tcp"), NodeId::wrapping(node), settings)
}

impl Node {
    fn new(node: usize, secret: &[u8]) -> Self {
        let settings = Settings { secret: Secret::new(secret), ..Settings::default() };
        Self { cable: listen(node, &settings).unwrap(), echo: Echo::default() }
    }

    fn id(&self) -> NodeId {
        self.cable.own.node
    }

    fn meet(&mut self, other: &Self) {
        self.cable.connect(other.id(), other.cable.own.place).unwrap();
    }

    fn blank_request(&self) -> Request {
        Request { source: self.id(), ..Request::decode([0; Request::WORDS]) }
    }

    /// The largest get, whose reply is all `byte`.
    fn get(&self, byte: u8) -> Request {
        let (kind, message_bytes) = (RequestKind::Get, frame::MAX_PAYLOAD_BYTES as u32);
        Request {
            kind,
            packets: 16,
            message_bytes,
            match_bits: byte.into(),
            ..self.blank_request()
        }
    }

    fn send(&mut self, to: NodeId, request: &Request, payload: &[u8]) -> Departure {
        let request = Request { payload_bytes: payload.len() as u16, ..*request };
        let departure = self.cable.send(to, &request, |room| {
            room.copy_from(payload);
            Filling::Done
        });
        self.cable.finish_sending();
        departure
    }

    fn put(&mut self, to: NodeId, payload: &[u8]) -> Departure {
        self.send(to, &self.blank_request(), payload)
    }

    fn step(&mut self) {
        self.cable.serve_sockets();
        self.cable.receive(&mut self.echo);
    }
}

fn until<const COUNT: usize>(
    nodes: &mut [Node; COUNT],
    mut holds: impl FnMut(&mut [Node; COUNT]) -> bool,
) {
    let deadline = Instant::now() + PATIENCE;
    while !holds(nodes) {
        assert!(Instant::now() < deadline, "it never happened");
        nodes.iter_mut().for_each(Node::step);
        std::thread::yield_now();
    }
}

/// Nodes that know the way to the first, and have each had one answer from it.
fn star<const COUNT: usize>() -> [Node; COUNT] {
    let mut nodes: [Node; COUNT] = std::array::from_fn(|node| Node::new(node, SECRET));
    let (hub, others) = nodes.split_first_mut().unwrap();
    for node in others {
        node.meet(hub);
        assert_eq!(node.put(hub.id(), b"first"), Departure::Sent);
    }
    until(&mut nodes, |nodes| nodes[1..].iter().all(|node| node.echo.responses.len() == 1));
    for node in &mut nodes {
        node.echo = Echo::default();
    }
    nodes
}

fn round_trip<const COUNT: usize>(nodes: &mut [Node; COUNT], from: usize, to: usize) {
    let (to, before) = (nodes[to].id(), nodes[from].echo.responses.len());
    until(nodes, |nodes| nodes[from].put(to, b"again") == Departure::Sent);
    until(nodes, |nodes| nodes[from].echo.responses.len() > before);
}

#[test]
fn bursts_cross_in_order_both_ways_within_a_window() {
    const BURSTS: usize = 200;
    const BYTES: usize = 32 << 10;
    let mut nodes = star::<2>();
    let put = Request { packets: 16, message_bytes: BYTES as u32, ..nodes[1].blank_request() };
    let (mut sent, mut was_blocked) = (0, false);
    nodes[0].echo.is_stalled = true;
    until(&mut nodes, |[target, sender]| {
        let get = Request { kind: RequestKind::Get, match_bits: sent as u64, ..put };
        let (request, bytes) = if sent % 2 == 0 { (put, BYTES) } else { (get, 0) };
        if sent < BURSTS {
            if sender.send(target.id(), &request, &vec![sent as u8; bytes]) == Departure::Sent {
                sent += 1;
            } else {
                (was_blocked, target.echo.is_stalled) = (true, false);
            }
        }
        sender.echo.responses.len() == BURSTS
    });
    assert!(was_blocked);
    for number in 0..BURSTS {
        let carried = [&nodes[0].echo.requests, &nodes[1].echo.responses][number % 2];
        assert!(carried[number] == vec![number as u8; BYTES], "burst {number}");
    }
}

#[test]
fn a_node_that_was_dialled_can_dial_back_unasked() {
    let mut nodes = star::<2>();
    assert!(nodes[0].cable.reaches(nodes[1].id()));
    round_trip(&mut nodes, 0, 1);
}

#[test]
fn a_node_that_closes_is_forgotten() {
    let mut nodes = star::<2>();
    round_trip(&mut nodes, 0, 1);
    let [hub, leaver] = nodes;
    let id = leaver.id();
    drop(leaver);
    until(&mut [hub], |[hub]| !hub.cable.reaches(id) && hub.cable.links.is_empty());
}

/// Epoll tells of both at once, and the read that gets the bytes is a short one.
#[test]
fn an_end_of_stream_that_comes_with_the_last_bytes_is_noticed() {
    let mut nodes = star::<2>();
    let [hub, leaver] = &mut nodes;
    assert_eq!(leaver.put(hub.id(), b"last"), Departure::Sent);
    let (_, link) = leaver.cable.links.iter().next().unwrap();
    SockRef::from(link).shutdown(Shutdown::Write).unwrap();
    let [hub, _leaver] = nodes;
    let mut alone = [hub];
    until(&mut alone, |[hub]| hub.cable.links.is_empty());
    assert_eq!(alone[0].echo.requests, [b"last"]);
}

#[test]
fn polling_alone_moves_packets_with_few_links_and_with_many() {
    fn exchange<const COUNT: usize>() {
        let (mut nodes, deadline) = (star::<COUNT>(), Instant::now() + PATIENCE);
        let hub = nodes[0].id();
        for sent in 1..=3 {
            for node in &mut nodes[1..] {
                assert_eq!(node.put(hub, b"next"), Departure::Sent);
            }
            while nodes[1..].iter().any(|node| node.echo.responses.len() < sent) {
                assert!(Instant::now() < deadline, "a packet was left in its socket");
                for node in &mut nodes {
                    node.cable.receive(&mut node.echo);
                }
            }
        }
    }
    exchange::<2>();
    exchange::<{ 2 * EVENTS_PER_LOOK + 2 }>();
}

#[test]
fn a_wrong_secret_lets_no_packet_through() {
    let mut nodes = [Node::new(0, SECRET), Node::new(1, b"another sixteen bytes")];
    let [target, sender] = &mut nodes;
    sender.meet(target);
    assert_eq!(sender.put(target.id(), b"never"), Departure::Sent);
    until(&mut nodes, |[_, sender]| sender.cable.links.is_empty());
    let [target, sender] = &nodes;
    assert!(sender.cable.peers.get(target.id()).unwrap().was_reported);
    assert!(target.echo.requests.is_empty() && !target.cable.reaches(sender.id()));
}

#[test]
fn garbage_from_either_end_drops_that_link_and_no_other() {
    let mut nodes = star::<3>();
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for round in 0..10 {
        let mut garbage = vec![0; 12 << round];
        random.fill_bytes(&mut garbage);
        let link = match round % 2 {
            0 => nodes[1].cable.peers.get(nodes[0].id()).unwrap().outgoing,
            _ => nodes[0].cable.peers.get(nodes[1].id()).unwrap().incoming,
        };
        let socket = nodes[1 - round % 2].cable.links[link.unwrap()].as_fd();
        TcpStream::from(socket.try_clone_to_owned().unwrap()).write_all(&garbage).unwrap();
        until(&mut nodes, |[hub, broken, _]| {
            (hub.cable.links.len(), broken.cable.links.len()) == (1, 0)
        });
        assert_eq!(
            (nodes[0].echo.requests.len(), nodes[1].echo.responses.len()),
            (2 * round, round)
        );
        round_trip(&mut nodes, 2, 0);
        round_trip(&mut nodes, 1, 0);
    }
}

#[test]
fn callers_that_prove_nothing_are_limited_in_number_and_in_time() {
    let mut nodes = star::<2>();
    let address = nodes[0].cable.own.place.address;
    let mut callers = Vec::new();
    for _ in 0..=MAX_UNPROVED {
        callers.push(TcpStream::connect(address).unwrap());
        nodes[0].step();
    }
    until(&mut nodes, |[hub, _]| hub.cable.links.len() == 1 + MAX_UNPROVED);
    callers[0].set_read_timeout(Some(PATIENCE)).unwrap();
    callers[0].read_to_end(&mut Vec::new()).unwrap();
    callers[1].write_all(b"GET").unwrap();
    until(&mut nodes, |[hub, _]| hub.cable.links.len() == MAX_UNPROVED);

    for (_, link) in &mut nodes[0].cable.links {
        link.made_at -= HANDSHAKE_LIMIT;
    }
    nodes[0].cable.sweep();
    assert_eq!(nodes[0].cable.links.len(), 1);
    round_trip(&mut nodes, 1, 0);
}

#[test]
fn the_later_life_of_a_node_wins_and_another_host_may_not_share_its_id() {
    let mut nodes = star::<2>();
    let earlier = std::mem::replace(&mut nodes[0], Node::new(0, SECRET));
    let [later, sender] = &mut nodes;
    sender.meet(later);
    sender.meet(&earlier);
    round_trip(&mut nodes, 1, 0);

    let mut elsewhere = earlier.cable.own.place;
    elsewhere.address.set_ip([127, 0, 0, 2].into());
    for node in [nodes[0].id(), nodes[1].id()] {
        let refusal = nodes[1].cable.connect(node, elsewhere);
        assert!(matches!(refusal, Err(BusError::NodeIdClash { .. })), "{refusal:?}");
    }
}

#[test]
fn a_link_that_breaks_while_a_window_of_responses_is_owed_is_dropped() {
    let mut nodes = star::<2>();
    let [hub, asker] = &mut nodes;
    let get = asker.get(1);
    while asker.cable.send(hub.id(), &get, |_| Filling::Done) == Departure::Sent {}
    hub.echo.is_stalled = true;
    until(&mut nodes, |[hub, _]| hub.echo.stalls > 0);
    let [mut hub, mut asker] = nodes;
    hub.echo.is_stalled = false;
    // As when a process is killed with input unread: the socket is reset.
    let index = asker.cable.peers.get(hub.id()).unwrap().outgoing.unwrap();
    SockRef::from(&asker.cable.links[index]).set_linger(Some(Duration::ZERO)).unwrap();
    asker.cable.remove(index);
    until(&mut [hub], |[hub]| hub.cable.links.is_empty());
}

/// Has `from` dial `to` anew without closing its link, and gives the new link's index.
fn dial_again(from: &mut Node, to: NodeId) -> usize {
    let peer = from.cable.peers.get_mut(to).unwrap();
    (peer.outgoing, peer.redial_at) = (None, None);
    assert_eq!(from.put(to, b"anew"), Departure::Sent);
    from.cable.peers.get(to).unwrap().outgoing.unwrap()
}

#[test]
fn of_two_links_from_one_node_the_later_stays_whichever_proves_itself_first() {
    let mut nodes = star::<2>();
    let hub = nodes[0].id();
    let later = dial_again(&mut nodes[1], hub);
    until(&mut nodes, |[_, node]| node.cable.links.len() == 1 && node.echo.responses.len() == 1);
    assert!(nodes[1].cable.links.contains(later));

    // The hub takes the next one to have been accepted before that.
    dial_again(&mut nodes[1], hub);
    for (_, link) in &mut nodes[0].cable.links {
        link.made_at += PATIENCE;
    }
    until(&mut nodes, |[_, node]| node.cable.links.len() == 1);
    assert!(nodes[1].cable.links.contains(later));
    assert_eq!(nodes[0].echo.requests.len(), 1);
}

#[test]
fn an_earlier_life_of_a_node_is_not_heard_once_a_later_one_is_known() {
    let mut nodes = star::<2>();
    let (hub, later) = (nodes[0].id(), Node::new(1, SECRET));
    nodes[0].meet(&later);
    until(&mut nodes, |[_, earlier]| earlier.cable.links.is_empty());
    dial_again(&mut nodes[1], hub);
    until(&mut nodes, |[_, earlier]| earlier.cable.links.is_empty());
    assert!(nodes[0].echo.requests.is_empty());
}

#[test]
fn each_caller_gets_another_challenge() {
    let mut hub = [Node::new(0, SECRET)];
    let [first, second] = [(); 2].map(|()| {
        let mut caller = TcpStream::connect(hub[0].cable.own.place.address).unwrap();
        caller.set_nonblocking(true).unwrap();
        let mut greeting = [0; 24];
        until(&mut hub, |_| caller.peek(&mut greeting).is_ok_and(|length| length == 24));
        caller.read_exact(&mut greeting).unwrap();
        greeting
    });
    assert_ne!(first, second);
}

#[test]
fn a_node_is_not_dialled_again_at_once() {
    let mut nodes = star::<2>();
    let [hub, sender] = &mut nodes;
    let start = Instant::now();
    let mut index = dial_again(sender, hub.id());
    for calls in 1..3 {
        sender.cable.remove(index);
        while sender.put(hub.id(), b"again") == Departure::Unroutable {
            assert!(start.elapsed() < PATIENCE);
            std::thread::sleep(REDIAL_DELAY / 4);
        }
        assert!(start.elapsed() >= calls * REDIAL_DELAY);
        index = sender.cable.peers.get(hub.id()).unwrap().outgoing.unwrap();
    }
}
