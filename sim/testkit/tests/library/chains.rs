//! Chains: the atomic write happens once, and only after all before it has succeeded.

use std::num::NonZeroU64;
use std::time::Duration;

use huygens::{Access, Algorithm, Atomic, ErrorKind, Operation, Platform, Registration};
use huygens_sim_testkit::{Faults, Links, Packet, PacketKind};

use crate::persistence::{BYTES, Rig, machine};
use crate::{PLATFORMS, pattern};

const MICROSECOND: Duration = Duration::from_micros(1);

/// Each platform, with relaxed ordering off and on.
fn rigs() -> impl Iterator<Item = Rig> {
    let ordered = Registration::new(Access::all());
    let both = [ordered.clone(), ordered.relaxed_ordering()];
    PLATFORMS.into_iter().flat_map(move |it| both.clone().map(|how| Rig::with(&machine(it), how)))
}

impl Rig {
    /// Posts the chain that puts `length` bytes at offset 8, and publishes that number at offset 0.
    fn post_append(&mut self, length: usize) {
        let range = self.remote.range(8..8 + length as u64);
        let steps = [
            Operation::put(self.source.slice(..length), self.remote.at(8)),
            Operation::persist(range),
            Operation::atomic_write(length as u64, self.remote.at(0)),
            Operation::persist(self.remote.range(..8)),
        ];
        self.endpoint.post(Operation::chain(&self.remote, &steps)).unwrap();
    }

    fn outcome(&mut self) -> Result<(), ErrorKind> {
        let completion = self.endpoint.wait(Duration::from_secs(100)).unwrap().unwrap();
        completion.result.map_err(|error| error.kind())
    }

    /// The word at offset 0, long after all that could happen has.
    fn published(&self) -> u64 {
        self.cluster.run_for(Duration::from_secs(1));
        self.region.load_u64(0).unwrap()
    }

    fn stores(&self) -> usize {
        self.cluster.timeline().matches("the CPU stores").count()
    }
}

#[test]
fn the_data_is_persistent_before_the_atomic_write_is_visible() {
    for mut rig in rigs() {
        rig.post_append(9000);
        while rig.region.load_u64(0).unwrap() == 0 {
            assert!(rig.cluster.elapsed() < 100 * MICROSECOND);
            rig.cluster.run_for(Duration::from_nanos(100));
        }
        assert!(rig.media()[8..9008] == pattern(9000));
        assert_eq!(rig.outcome(), Ok(()));
        assert_eq!(rig.media()[..8], 9000_u64.to_le_bytes());
    }
}

#[test]
fn no_step_that_fails_is_followed_by_the_atomic_write() {
    for mut rig in rigs() {
        let end = BYTES as u64;
        let remote = rig.client.connect(&rig.region.descriptor().with_length(2 * end)).unwrap();
        let good = Operation::inject(b"good", remote.at(64));
        let flush = Operation::persist(remote.range(64..68));
        let verify =
            |bytes| Operation::verify(remote.range(64..68), Algorithm::Sha256.digest(bytes));
        let refused = Operation::put(rig.source.slice(..5000), remote.at(end - 100));
        let misaligned = Operation::atomic(Atomic::Sum(1_u64), remote.at(129));
        for (steps, kind) in [
            (vec![refused], ErrorKind::OutOfBounds),
            (vec![refused, good, flush], ErrorKind::OutOfBounds),
            (vec![good, refused, flush, verify(b"good")], ErrorKind::OutOfBounds),
            (vec![good, misaligned, flush], ErrorKind::Misaligned),
            (vec![good, flush, verify(b"evil")], ErrorKind::Mismatch),
            (vec![good, Operation::persist(remote.range(..=end))], ErrorKind::OutOfBounds),
        ] {
            let steps = [&steps[..], &[Operation::atomic_write(1, remote.at(0))]].concat();
            assert_eq!(
                rig.endpoint.run(Operation::chain(&remote, &steps)).unwrap_err().kind(),
                kind
            );
            assert_eq!(rig.published(), 0, "{kind:?}, in {} steps", steps.len());
        }
        rig.post_append(100);
        assert_eq!((rig.outcome(), rig.published()), (Ok(()), 100));
    }
}

#[test]
fn a_failed_sync_is_not_followed_by_the_atomic_write() {
    let mut rig = Rig::new(Platform::File);
    rig.server.fail_syncs(Some(5));
    rig.post_append(100);
    assert_eq!((rig.outcome(), rig.published()), (Err(ErrorKind::Storage), 0));
}

#[test]
fn a_write_that_loses_packets_is_never_published_torn() {
    let length = BYTES - 8;
    for (index, mut rig) in rigs().enumerate() {
        let mut links = Links::default();
        links.bytes_per_second = NonZeroU64::new(10_000_000_000);
        rig.cluster.set_links(links);
        rig.post_append(length);
        rig.cluster.run_for(10 * MICROSECOND);
        rig.server.cut_link();
        let is_for_good = index % 3 == 0;
        rig.cluster.run_for(if is_for_good { Duration::from_secs(60) } else { MICROSECOND });
        rig.server.restore_link();
        if rig.outcome().is_ok() {
            assert!(!is_for_good && rig.media()[8..] == pattern(length));
        } else {
            assert_eq!(rig.published(), 0);
        }
    }
}

#[test]
fn a_request_that_is_repeated_is_answered_again_and_not_run_again() {
    // The initiator asks again while the storage works.
    let slow = machine(Platform::File).storage_step(Duration::from_secs(4));
    let mut rig = Rig::with(&slow, Access::all());
    rig.cluster.start_trace();
    rig.post_append(8);
    assert_eq!((rig.outcome(), rig.stores()), (Ok(()), 1));
    let is_asking =
        |it: &&Packet| it.sender() == rig.client.id() && it.kind() != PacketKind::Response;
    let trace = rig.cluster.take_trace();
    assert!(trace.iter().filter(is_asking).count() > 4);

    // The reply is lost, and a local store that comes later must stand.
    let slow = machine(Platform::File).storage_step(10 * MICROSECOND);
    let mut rig = Rig::with(&slow, Access::all());
    let publish = [Operation::atomic_write(1, rig.remote.at(0))];
    rig.endpoint.post(Operation::chain(&rig.remote, &publish)).unwrap();
    rig.cluster.run_for(3 * MICROSECOND);
    rig.server.cut_link();
    rig.cluster.run_for(Duration::from_secs(60));
    assert_eq!(rig.region.load_u64(0).unwrap(), 1);
    rig.region.store_u64(0, 2).unwrap();
    rig.server.restore_link();
    assert_eq!((rig.outcome(), rig.published(), rig.stores()), (Ok(()), 2, 1));
}

#[test]
fn the_flush_is_dropped_only_where_writes_keep_their_order_and_visible_is_persistent() {
    let flushes = rigs().map(|mut rig| {
        rig.cluster.start_trace();
        rig.post_append(100);
        assert_eq!(rig.outcome(), Ok(()));
        let trace = rig.cluster.take_trace();
        trace.iter().any(Packet::flushes)
    });
    assert!(flushes.eq([false, true, true, true, true, true]));
}

#[test]
fn more_chains_than_the_agent_has_room_for_publish_in_order() {
    let mut rig = Rig::with(&machine(Platform::File).storage_step(MICROSECOND), Access::all());
    let mut endpoint = rig.client.endpoint_with_depth(4096).unwrap();
    for count in 1..=3000_u64 {
        let bytes = count.to_le_bytes();
        let steps = [
            Operation::inject(&bytes, rig.remote.at(8 * count)),
            Operation::persist(rig.remote.range(8 * count..8 * count + 8)),
            Operation::atomic_write(count, rig.remote.at(0)),
        ];
        endpoint.post(Operation::chain(&rig.remote, &steps).with_context(count)).unwrap();
    }
    let (mut latest, mut highest_success) = (0, 0);
    while endpoint.in_flight() > 0 {
        let completion = endpoint.wait(Duration::from_secs(100)).unwrap().unwrap();
        match completion.result {
            Ok(()) => highest_success = completion.context.max(highest_success),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}"),
        }
        let published = rig.region.load_u64(0).unwrap();
        assert!(published >= std::mem::replace(&mut latest, published));
    }
    assert!(highest_success >= 1000);
    assert_eq!(rig.published(), highest_success);
    rig.post_append(8);
    assert_eq!(rig.outcome(), Ok(()));
}

#[test]
fn an_agent_that_has_lost_the_event_of_a_reply_goes_on() {
    let mut rig = Rig::new(Platform::Cached);
    rig.post_append(100);
    assert_eq!(rig.outcome(), Ok(()));
    // The reply's acknowledgement is still on its way.
    let faults = Faults::none().overflow(Duration::ZERO..50 * MICROSECOND);
    rig.cluster.set_faults_of(rig.server.id(), &faults);
    rig.cluster.run_for(100 * MICROSECOND);
    rig.post_append(200);
    assert_eq!((rig.outcome(), rig.published()), (Ok(()), 200));
}

#[test]
fn closing_a_region_stops_its_chains() {
    let slow = machine(Platform::Cached).storage_step(Duration::from_millis(1));
    let mut rig = Rig::with(&slow, Access::all());
    rig.post_append(100);
    rig.post_append(200);
    rig.cluster.run_for(Duration::from_millis(1));
    let stand_in = rig.server.allocate(8, Access::NONE).unwrap();
    std::mem::replace(&mut rig.region, stand_in).close().unwrap();
    assert_eq!([rig.outcome(), rig.outcome()], [Err(ErrorKind::UnknownKey); 2]);
    rig.post_append(300);
    assert_eq!((rig.outcome(), rig.stores()), (Err(ErrorKind::UnknownKey), 0));
}

#[test]
fn a_chain_that_cannot_keep_its_promise_is_refused_before_anything_is_sent() {
    let mut rig = Rig::new(Platform::Cached);
    let other = rig.server.allocate(8, Access::VOLATILE).unwrap();
    let (remote, other) = (&rig.remote, rig.client.connect(&other.descriptor()).unwrap());
    let (write, flush) = (Operation::inject(b"x", remote.at(8)), Operation::flush(remote));
    rig.cluster.start_trace();
    for (steps, advice) in [
        (vec![write, flush, write], "must come first"),
        (vec![write, Operation::get(rig.source.slice(..8), remote.at(0))], "by itself"),
        (vec![write, Operation::atomic_write(1, other.at(0))], "on its region"),
        (vec![write; 65], "at most 64"),
        (vec![flush; 9], "at most 8"),
    ] {
        let error = rig.endpoint.post(Operation::chain(remote, &steps)).unwrap_err();
        assert!(error.to_string().contains(advice), "{error}");
    }
    assert!(rig.cluster.take_trace().is_empty());
    let longest = [vec![write; 64], vec![flush; 8]].concat();
    drop(rig.endpoint.run(Operation::chain(remote, &longest)).unwrap());
}
