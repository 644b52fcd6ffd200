//! The cable by itself, with a receiver that answers everything.

use std::sync::atomic::Ordering::Relaxed;

use huygens_cassini::{PortalList, ReturnCode};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::{PacketTag, Reception, Response};

#[derive(Debug, Default)]
struct Tally {
    requests: usize,
    responses: usize,
}

impl Receiver for Tally {
    fn request(
        &mut self,
        request: &Request,
        _: VolatileSlice<'_>,
        _: VolatileSlice<'_>,
    ) -> Reception<Option<Response>> {
        self.requests += 1;
        let (code, list) = (ReturnCode::OK, PortalList::PRIORITY);
        Reception::Done(Some(Response {
            tag: request.tag,
            code,
            list,
            accepted_bytes: 0,
            payload_bytes: 0,
        }))
    }

    fn response(&mut self, _: NodeId, _: &Response, _: VolatileSlice<'_>) -> Reception<()> {
        self.responses += 1;
        Reception::Done(())
    }
}

fn fabric(test: &str) -> FabricId {
    FabricId::named(format!("{test}-{}", std::process::id()).as_bytes())
}

fn cables<const COUNT: usize>(test: &str) -> [SharedMemoryCable; COUNT] {
    std::array::from_fn(|node| {
        SharedMemoryCable::join(fabric(test), NodeId::wrapping(node)).unwrap()
    })
}

fn send(from: &mut SharedMemoryCable, to: &SharedMemoryCable) -> Departure {
    let request = Request { source: from.node, ..Request::decode([0; Request::WORDS]) };
    let departure = from.send(to.node, &request, |_| Filling::Done);
    from.finish_sending();
    departure
}

/// The requests and the responses that arrive.
fn take(cable: &mut SharedMemoryCable) -> (usize, usize) {
    let mut tally = Tally::default();
    while cable.receive(&mut tally) {}
    (tally.requests, tally.responses)
}

fn connect(from: &mut SharedMemoryCable, to: &mut SharedMemoryCable) {
    assert_eq!(send(from, to), Departure::Sent);
    to.serve_sockets();
    assert_eq!(take(to), (1, 0));
    from.serve_sockets();
    assert_eq!(take(from), (0, 1));
}

fn has_socket_work(cable: &SharedMemoryCable) -> bool {
    cable.watcher().wait(&Signal::new().unwrap(), Duration::ZERO)
}

#[test]
fn a_node_id_has_one_holder_on_each_fabric() {
    let [first] = cables("clash");
    let second = SharedMemoryCable::join(fabric("clash"), NodeId::ZERO);
    assert!(matches!(second, Err(BusError::NodeIdInUse(NodeId::ZERO))));
    let [_elsewhere] = cables("no-clash");
    drop(first);
    let [_successor] = cables("clash");
}

#[test]
fn a_link_holds_as_many_requests_as_are_unanswered_over_many_laps() {
    let [mut sender, mut target] = cables("laps");
    connect(&mut sender, &mut target);
    let slots = ring::SLOTS as usize;
    for _ in 0..300 {
        assert!((0..slots).all(|_| send(&mut sender, &target) == Departure::Sent));
        assert_eq!(take(&mut target), (slots, 0));
        assert!(matches!(send(&mut sender, &target), Departure::Blocked { .. }));
        assert_eq!(take(&mut sender), (0, slots));
    }
}

/// Checks that each request comes in turn with its own payload, and sometimes puts one off.
struct InTurn {
    next: u32,
    random: ChaCha8Rng,
}

impl InTurn {
    fn take<T>(&mut self, tag: PacketTag, answer: T) -> Reception<T> {
        assert_eq!(tag.into_bits(), self.next);
        if self.random.random_ratio(1, 10) {
            return Reception::Later;
        }
        self.next += 1;
        Reception::Done(answer)
    }
}

impl Receiver for InTurn {
    fn request(
        &mut self,
        request: &Request,
        payload: VolatileSlice<'_>,
        reply: VolatileSlice<'_>,
    ) -> Reception<Option<Response>> {
        let mut bytes = vec![0; payload.len()];
        payload.copy_to(&mut bytes);
        assert_eq!(bytes, vec![self.next as u8; request.message_bytes as usize]);
        let answer = Tally::default().request(request, payload, reply);
        let Reception::Done(response) = answer else { unreachable!() };
        self.take(request.tag, response)
    }

    fn response(&mut self, _: NodeId, response: &Response, _: VolatileSlice<'_>) -> Reception<()> {
        self.take(response.tag, ())
    }
}

#[test]
fn runs_of_mixed_sizes_arrive_whole_and_in_turn_once_they_are_finished() {
    let [mut sender, mut target] = cables("runs");
    connect(&mut sender, &mut target);
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let [mut requests, mut responses] =
        [2, 3].map(|seed| InTurn { next: 0, random: ChaCha8Rng::seed_from_u64(seed) });
    let mut sent = 0;
    for _ in 0..300 {
        for _ in 0..random.random_range(1..40) {
            let bytes = [0, 3, 8, 8, 8, 8, 9, 100, 5000][random.random_range(0..9)];
            let request = Request {
                tag: PacketTag::from_bits(sent),
                source: sender.node,
                message_bytes: bytes.into(),
                payload_bytes: bytes,
                packets: bytes.div_ceil(2048).max(1) as u8,
                ..Request::decode([0; Request::WORDS])
            };
            let departure = sender.send(target.node, &request, |room| {
                room.copy_from(&vec![sent as u8; bytes.into()]);
                Filling::Done
            });
            sent += u32::from(departure == Departure::Sent);
        }
        sender.finish_sending();
        for _ in 0..100 {
            target.receive(&mut requests);
            sender.receive(&mut responses);
        }
        assert_eq!((requests.next, responses.next), (sent, sent));
    }
}

#[test]
fn an_idle_link_is_not_polled_and_only_a_sleeper_costs_a_system_call() {
    let [mut sender, mut target] = cables("parking");
    connect(&mut sender, &mut target);
    target.park_idle_links();
    assert_eq!(target.hot.len(), 1, "it has just been used");
    target.park_idle_links();
    assert!(target.hot.is_empty());

    send(&mut sender, &target);
    assert!(!has_socket_work(&target));
    assert!(!target.prepare_to_sleep(), "the bell has been rung");
    assert_eq!(take(&mut target), (1, 0));

    assert!(target.prepare_to_sleep());
    send(&mut sender, &target);
    assert!(has_socket_work(&target));
    assert_eq!(take(&mut target), (1, 0));
}

#[test]
fn a_sweep_finds_a_packet_whose_bell_was_silenced() {
    let [mut sender, mut target] = cables("sweep");
    connect(&mut sender, &mut target);
    target.park_if(|_| true);
    send(&mut sender, &target);
    target.bell.take();
    assert_eq!(take(&mut target), (0, 0));
    target.sweep();
    assert_eq!(take(&mut target), (1, 0));
}

#[test]
fn responses_written_before_a_peer_left_are_still_delivered() {
    let [mut sender, mut target] = cables("leaving");
    connect(&mut sender, &mut target);
    send(&mut sender, &target);
    take(&mut target);
    drop(target);
    sender.serve_sockets();
    assert_eq!((take(&mut sender), sender.links.len()), ((0, 1), 0));
}

#[test]
fn garbage_in_a_ring_drops_that_link_and_no_other() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let [mut vandal, mut bystander, mut target] = cables("garbage");
    connect(&mut bystander, &mut target);
    for _ in 0..20 {
        connect(&mut vandal, &mut target);
        let (_, link) = vandal.links.iter().next().unwrap();
        link.memory().words().iter().for_each(|word| word.store(random.random(), Relaxed));
        take(&mut target);
        assert_eq!(target.links.len(), 1);
        send(&mut bystander, &target);
        assert_eq!((take(&mut target), take(&mut bystander)), ((1, 0), (0, 1)));
        vandal.serve_sockets();
        take(&mut vandal);
    }
}
