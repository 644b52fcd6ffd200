//! The library in real time, on shared-memory rings, within one process.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

use std::time::{Duration, Instant};
use std::{process, thread};

use huygens::{Access, Atomic, Domain, Endpoint, ErrorKind, Operation};
use nix::poll::{PollFd, PollFlags, poll};

const PATIENCE: Duration = Duration::from_secs(30);
/// Long enough for both NICs' threads to have gone to sleep.
const NAP: Duration = Duration::from_millis(20);

fn open(fabric: &str) -> Domain {
    Domain::builder().device("sim").fabric(format!("{fabric}-{}", process::id())).open().unwrap()
}

fn is_readable(endpoint: &Endpoint, milliseconds: u16) -> bool {
    let mut watched = [PollFd::new(endpoint.wait_descriptor().unwrap(), PollFlags::POLLIN)];
    poll(&mut watched, milliseconds).unwrap() == 1
}

#[test]
fn operations_finish_while_neither_side_calls_the_library() {
    let (initiator, target) = (open("unattended"), open("unattended"));
    let bytes = 8 << 20;
    let region = target.allocate(bytes + 8, Access::REMOTE_WRITE).unwrap();
    let remote = initiator.connect(&region.descriptor()).unwrap();
    let source = initiator.allocate(bytes, Access::NONE).unwrap();
    let mut endpoint = initiator.endpoint().unwrap();
    for round in 1..=5 {
        source.write(0, &vec![round; bytes]).unwrap();
        thread::sleep(NAP);
        endpoint.post(Operation::put(&source, remote.at(0)).quiet()).unwrap();
        endpoint
            .post(Operation::atomic_write(round.into(), remote.at(bytes as u64)).quiet())
            .unwrap();
        let deadline = Instant::now() + PATIENCE;
        while region.load_u64(bytes).unwrap() != u64::from(round) {
            assert!(Instant::now() < deadline);
            thread::sleep(Duration::from_millis(1));
        }
        let mut arrived = vec![0; bytes];
        region.read(0, &mut arrived).unwrap();
        assert!(arrived.iter().all(|&byte| byte == round));
        endpoint.wait_until_idle().unwrap();
    }
}

/// A sweep rescues a lost wake-up after a second, so it takes many in a row to show one.
#[test]
fn a_sleeping_target_is_woken_by_every_request() {
    let (initiator, target) = (open("waking"), open("waking"));
    let region = target.allocate(8, Access::REMOTE_WRITE).unwrap();
    let remote = initiator.connect(&region.descriptor()).unwrap();
    let mut endpoint = initiator.endpoint().unwrap();
    let deadline = Instant::now() + PATIENCE;
    for round in 0..120 {
        thread::sleep(Duration::from_millis(3));
        endpoint.atomic_write(round, remote.at(0)).unwrap();
        assert!(Instant::now() < deadline, "only {round} rounds were done");
    }
}

#[test]
fn every_payload_size_around_the_rings_boundaries_survives_a_round_trip() {
    let (initiator, target) = (open("sizes"), open("sizes"));
    let region = target.allocate(8192, Access::REMOTE_READ | Access::REMOTE_WRITE).unwrap();
    let remote = initiator.connect(&region.descriptor()).unwrap();
    let [source, sink] = [(); 2].map(|()| initiator.allocate(8192, Access::NONE).unwrap());
    let mut endpoint = initiator.endpoint().unwrap();
    for size in (0..=130).chain(2040..=2180).chain([4096, 8191]) {
        let bytes: Vec<u8> = (0..size).map(|index| (index * 7 + size) as u8).collect();
        source.write(0, &bytes).unwrap();
        endpoint.put(source.slice(..size), remote.at(1)).unwrap();
        endpoint.get(sink.slice(..size), remote.at(1)).unwrap();
        let mut returned = vec![0; size];
        sink.read(0, &mut returned).unwrap();
        assert_eq!(returned, bytes);
    }
}

#[test]
fn endpoints_move_between_threads_and_share_a_nic() {
    let (initiator, target) = (open("threads"), open("threads"));
    let counter = target.allocate(8, Access::REMOTE_READ | Access::REMOTE_WRITE).unwrap();
    let remote = initiator.connect(&counter.descriptor()).unwrap();
    let workers = [(); 4].map(|()| {
        let mut endpoint = initiator.endpoint().unwrap();
        thread::spawn(move || {
            let tickets =
                (0..1000).map(|_| endpoint.fetch_atomic(Atomic::Sum(1_u64), remote.at(0)).unwrap());
            (tickets.collect::<Vec<_>>(), endpoint)
        })
    });
    let mut all_tickets = Vec::new();
    for worker in workers {
        let (tickets, mut endpoint) = worker.join().unwrap();
        all_tickets.extend(tickets);
        endpoint.atomic(Atomic::Sum(0_u64), remote.at(0)).unwrap();
    }
    all_tickets.sort_unstable();
    assert!(all_tickets.into_iter().eq(0..4000));
}

#[test]
fn the_descriptor_becomes_readable_when_and_only_when_there_is_a_completion() {
    let (initiator, target) = (open("descriptor"), open("descriptor"));
    let region = target.allocate(1 << 20, Access::REMOTE_WRITE).unwrap();
    let remote = initiator.connect(&region.descriptor()).unwrap();
    let source = initiator.allocate(1 << 20, Access::NONE).unwrap();
    let mut endpoint = initiator.endpoint().unwrap();
    assert!(endpoint.prepare_to_sleep().unwrap());
    assert!(!is_readable(&endpoint, 20));
    for round in 0..300 {
        let id = endpoint.post(Operation::put(source.slice(..round * 3000), remote.at(0))).unwrap();
        if endpoint.prepare_to_sleep().unwrap() {
            assert!(is_readable(&endpoint, PATIENCE.as_millis() as u16), "a wake-up was lost");
        }
        assert_eq!(endpoint.poll().unwrap().unwrap().id, id);
    }
}

#[test]
fn a_target_with_more_peers_than_its_bell_has_bits_hears_them_all() {
    let target = open("crowd");
    let counter = target.allocate(8, Access::REMOTE_WRITE).unwrap();
    let mut peers: Vec<_> = (0..70)
        .map(|_| open("crowd"))
        .map(|peer| (peer.endpoint().unwrap(), peer.connect(&counter.descriptor()).unwrap()))
        .collect();
    for _ in 0..3 {
        thread::sleep(NAP);
        for (endpoint, remote) in &mut peers {
            endpoint.atomic(Atomic::Sum(1_u64), remote.at(0)).unwrap();
        }
    }
    assert_eq!(counter.load_u64(0).unwrap(), 210);
}

#[test]
fn another_fabric_is_named_as_the_reason() {
    let region = open("here").allocate(8, Access::REMOTE_WRITE).unwrap();
    let error = open("there").connect(&region.descriptor()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.to_string().contains("HUYGENS_FABRIC"), "{error}");
}

/// No signature shows these, so a private field could take one away unnoticed.
const _PROMISED_THREAD_SAFETY: () = {
    const fn moves<T: Send>() {}
    const fn is_shared<T: Send + Sync>() {}

    is_shared::<(Domain, huygens::DomainBuilder, huygens::Error)>();
    is_shared::<(huygens::Region, huygens::Registration, huygens::PersistentMemory)>();
    is_shared::<(huygens::RemoteRegion, huygens::RemoteDomain, huygens::Revoker)>();
    is_shared::<(huygens::Messenger, huygens::Counter, huygens::Members)>();
    moves::<(huygens::Endpoint, huygens::Group, huygens::Joining)>();
    moves::<(huygens::Completion, huygens::MessageCompletion, huygens::CollectiveCompletion)>();
    moves::<(huygens::log::LogServer, huygens::log::LogWriter, huygens::log::LogReader)>();
};
