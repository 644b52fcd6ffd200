//! The cable by itself, on loopback, with a receiver that answers everything.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};

use huygens_cassini::{PortalList, ReturnCode};
use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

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
}

fn bytes_of(payload: VolatileSlice<'_>) -> Vec<u8> {
    let mut bytes = vec![0; payload.len()];
    payload.copy_to(&mut bytes);
    bytes
}

impl Receiver for Echo {
    fn request(
        &mut self,
        request: &Request,
        payload: VolatileSlice<'_>,
        reply: VolatileSlice<'_>,
    ) -> Reception<Option<Response>> {
        if self.is_stalled {
            return Reception::Later;
        }
        self.requests.push(bytes_of(payload));
        reply.copy_from(&vec![request.match_bits as u8; reply.len()]);
        Reception::Done(Some(Response {
            tag: request.tag,
            code: ReturnCode::OK,
            list: PortalList::PRIORITY,
            accepted_bytes: 0,
            payload_bytes: reply.len() as u16,
        }))
    }

    fn response(&mut self, _: NodeId, _: &Response, payload: VolatileSlice<'_>) -> Reception<()> {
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

/// All that one session has to say.
fn said(session: &mut Session) -> Vec<u8> {
    let mut bytes = Vec::new();
    session.write_to(&mut bytes).unwrap();
    bytes
}

fn hear(session: &mut Session, own: &Node, bytes: &[u8]) -> Result<bool, Breach> {
    session.read_from(bytes).unwrap();
    session.shake_hands(&own.cable.own)
}

#[test]
fn a_proof_serves_once_and_packets_wait_for_both_proofs() {
    let (target, sender) = (Node::new(0, SECRET), Node::new(1, SECRET));
    let mut answerer = Session::answering([1; 16]);
    let mut dialler = Session::dialling(target.id(), [2; 16]);
    dialler.send(&sender.blank_request(), |_| Filling::Done);
    assert!(said(&mut dialler).is_empty());
    let greeting = said(&mut answerer);
    assert_eq!(hear(&mut dialler, &sender, &greeting), Ok(false));
    let hello = said(&mut dialler);
    assert_eq!(hear(&mut answerer, &target, &hello), Ok(true));
    let verdict = said(&mut answerer);
    assert_eq!(hear(&mut dialler, &sender, &verdict), Ok(true));
    assert_eq!(said(&mut dialler).len(), frame::size(Request::WORDS, 0));

    assert_eq!(hear(&mut Session::answering([3; 16]), &target, &hello), Err(Breach::OtherSecret));
    let successor = Node::new(2, SECRET);
    assert_eq!(hear(&mut Session::answering([1; 16]), &successor, &hello), Err(Breach::OtherNode));
    let mut later = Session::dialling(target.id(), [4; 16]);
    assert_eq!(hear(&mut later, &sender, &greeting), Ok(false));
    assert_eq!(hear(&mut later, &sender, &verdict), Err(Breach::OtherSecret));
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

/// Both refusals come before any socket is made.
#[test]
fn nothing_beyond_loopback_is_listened_on_or_dialled_without_a_secret() {
    let documentation = IpAddr::from([192, 0, 2, 1]);
    let refusal = listen(0, &Settings { address: documentation, ..Settings::default() });
    assert!(refusal.unwrap_err().to_string().contains("shared secret"));

    let mut cable = listen(0, &Settings::default()).unwrap();
    let mut place = cable.own.place;
    assert!(place.address.ip().is_loopback());
    place.address.set_ip(documentation);
    assert!(matches!(cable.connect(NodeId::wrapping(1), place), Err(BusError::NoRoute { .. })));
    assert!(!cable.reaches(NodeId::wrapping(1)));
}

#[test]
fn a_route_survives_with_either_kind_of_address_and_not_when_cut_short() {
    let mut place = Node::new(0, SECRET).cable.own.place;
    for host in ["127.0.0.1", "::1"] {
        place.address.set_ip(host.parse().unwrap());
        let route = place.route();
        assert_eq!(Place::from_route(&route), Some(place));
        assert_eq!(
            Place::from_route(&Route::new(route.as_bytes().split_last().unwrap().1).unwrap()),
            None
        );
    }
}
