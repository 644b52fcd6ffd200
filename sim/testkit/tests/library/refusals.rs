//! Each way of being refused has its own error, changes nothing, and leaves the endpoint usable.
//! Descriptors are forged, so that it is the NIC that refuses.

use std::time::Duration;

use huygens::{
    Access, Atomic, Chip, Domain, Error, ErrorKind, NodeId, Operation, Region, RegionDescriptor,
    RemoteKey, RemoteRegion, ReturnCode, Translation,
};

use crate::{EVERY_RIGHT, Pair, contents, pattern};

/// Several packets, so that a refusal that came late would show.
const BYTES: usize = 10_000;

type Attempt = for<'memory> fn(&'memory Region, &'memory RemoteRegion) -> Operation<'memory>;

const PUT: Attempt = |buffer, remote| Operation::put(buffer, remote.at(0));
const GET: Attempt = |buffer, remote| Operation::get(buffer, remote.at(0));
const INJECT: Attempt = |_, remote| Operation::inject(b"changed", remote.at(0));
const ADD: Attempt = |_, remote| Operation::atomic(Atomic::Sum(1_u32), remote.at(0));
const FETCH_ADD: Attempt = |_, remote| Operation::fetch_atomic(Atomic::Sum(1_u64), remote.at(0));
const ATOMIC_WRITE: Attempt = |_, remote| Operation::atomic_write(1, remote.at(0));
const FLUSH: Attempt = |_, remote| Operation::flush(remote);
const EVERY_ATTEMPT: [Attempt; 7] = [PUT, GET, INJECT, ADD, FETCH_ADD, ATOMIC_WRITE, FLUSH];

/// Makes each attempt on a region with `access`, through a descriptor changed by `forge`, on both
/// chips and with both translations.
fn assert_refused(
    access: Access,
    forge: impl Fn(RegionDescriptor) -> RegionDescriptor,
    attempts: &[Attempt],
    expected: (ErrorKind, Option<ReturnCode>),
    advice: &str,
) {
    for (chip, translation) in
        [(Chip::Cassini1, Translation::PageTables), (Chip::Cassini2, Translation::PassThrough)]
    {
        let mut pair = Pair::with(1, chip, &Domain::builder().translation(translation), 8);
        let guarded = pair.target.allocate(BYTES, access).unwrap();
        guarded.write(0, &pattern(BYTES)).unwrap();
        let forged = pair.initiator.connect(&forge(guarded.descriptor())).unwrap();
        let buffer = pair.buffer(&[0xee; BYTES]);
        for (number, attempt) in (1..).zip(attempts) {
            let error: Error = pair.endpoint.run(attempt(&buffer, &forged)).unwrap_err();
            assert_eq!((error.kind(), error.return_code()), expected, "{error}");
            assert!(error.to_string().contains(advice), "{error}");
            assert_eq!(contents(&guarded), pattern(BYTES), "{error}");
            assert_eq!(contents(&buffer), [0xee; BYTES], "{error}");

            pair.endpoint.atomic_write(number, pair.remote.at(0)).unwrap();
            assert_eq!(pair.region.load_u64(0).unwrap(), number);
        }
    }
}

#[test]
fn a_wrong_key_finds_no_entry() {
    let forge = |real: RegionDescriptor| real.with_key(RemoteKey(real.key().0 ^ 1 << 63));
    let expected = (ErrorKind::UnknownKey, Some(ReturnCode::ENTRY_NOT_FOUND));
    assert_refused(EVERY_RIGHT, forge, &EVERY_ATTEMPT, expected, "no region with that key");
}

#[test]
fn a_region_with_no_rights_is_not_there_at_all() {
    let expected = (ErrorKind::UnknownKey, Some(ReturnCode::ENTRY_NOT_FOUND));
    assert_refused(
        Access::NONE,
        |real| real.with_access(EVERY_RIGHT),
        &EVERY_ATTEMPT,
        expected,
        "key",
    );
}

#[test]
fn a_missing_right_is_an_operation_violation() {
    let forge = |real: RegionDescriptor| real.with_access(EVERY_RIGHT);
    let expected = (ErrorKind::AccessDenied, Some(ReturnCode::OP_VIOLATION));
    let writes = [PUT, INJECT, ADD, FETCH_ADD, ATOMIC_WRITE, FLUSH];
    assert_refused(Access::REMOTE_READ, forge, &writes, expected, "REMOTE_WRITE");
    assert_refused(Access::REMOTE_WRITE, forge, &[GET, FETCH_ADD], expected, "REMOTE_READ");
}

const ONE_BYTE_TOO_FAR: [Attempt; 4] = [
    |buffer, remote| Operation::put(buffer, remote.at(1)),
    |buffer, remote| Operation::get(buffer, remote.at(1)),
    |_, remote| Operation::inject(b"x", remote.at(BYTES as u64)),
    |_, remote| Operation::fetch_atomic(Atomic::Sum(1_u8), remote.at(BYTES as u64)),
];

#[test]
fn one_byte_out_of_bounds_has_no_space() {
    let forge = |real: RegionDescriptor| real.with_length(real.length() + 1);
    let expected = (ErrorKind::OutOfBounds, Some(ReturnCode::NO_SPACE));
    assert_refused(EVERY_RIGHT, forge, &ONE_BYTE_TOO_FAR, expected, "past the end");
}

#[test]
fn a_misaligned_atomic_is_an_alignment_error() {
    let attempts: [Attempt; 4] = [
        |_, remote| Operation::atomic(Atomic::Sum(1_u16), remote.at(1)),
        |_, remote| Operation::fetch_atomic(Atomic::Swap(1.0_f32), remote.at(2)),
        |_, remote| Operation::atomic_write(1, remote.at(4)),
        |_, remote| {
            Operation::atomic(
                Atomic::Sum(huygens::Complex { real: 1.0_f64, imaginary: 1.0 }),
                remote.at(8),
            )
        },
    ];
    let expected = (ErrorKind::Misaligned, Some(ReturnCode::AMO_ALIGN_ERROR));
    assert_refused(EVERY_RIGHT, |real| real, &attempts, expected, "must be a multiple of");
}

#[test]
fn an_absent_peer_is_undeliverable() {
    let forge =
        |real: RegionDescriptor| real.with_address(real.address().with_node(NodeId::wrapping(99)));
    let expected = (ErrorKind::Unreachable, Some(ReturnCode::UNDELIVERABLE));
    assert_refused(EVERY_RIGHT, forge, &EVERY_ATTEMPT, expected, "node 99: it did not answer");
}

#[test]
fn an_absent_peer_is_given_up_on_within_the_peer_timeout() {
    for (chip, seconds) in [(Chip::Cassini1, 10), (Chip::Cassini2, 10), (Chip::Cassini1, 1)] {
        let timeout = Duration::from_secs(seconds);
        let Pair { mut endpoint, remote, region, target, cluster, .. } =
            Pair::with(1, chip, &Domain::builder().peer_timeout(timeout), 8);
        drop((region, target));
        let start = cluster.elapsed();
        assert_eq!(
            endpoint.atomic_write(1, remote.at(0)).unwrap_err().kind(),
            ErrorKind::Unreachable
        );
        let waited = cluster.elapsed().saturating_sub(start);
        assert!((timeout * 4 / 9..=timeout).contains(&waited), "{chip}: {waited:?} of {timeout:?}");
    }
}

#[test]
fn another_virtual_network_reaches_nothing() {
    let mut pair = Pair::new(8);
    let outsider =
        pair.cluster.add_node_with(Chip::Cassini1, &Domain::builder().virtual_network(2)).unwrap();
    let remote = outsider.connect(&pair.region.descriptor()).unwrap();
    let error = outsider.endpoint().unwrap().atomic_write(1, remote.at(0)).unwrap_err();
    assert_eq!(
        (error.kind(), error.return_code()),
        (ErrorKind::Unreachable, Some(ReturnCode::VNI_NOT_FOUND))
    );
    assert_eq!(contents(&pair.region), [0; 8]);
}

#[test]
fn an_honest_descriptor_lets_the_library_refuse_before_sending() {
    let denied = (ErrorKind::AccessDenied, None);
    assert_refused(
        Access::REMOTE_READ,
        |real| real,
        &[PUT, FETCH_ADD],
        denied,
        "gives REMOTE_READ",
    );
    assert_refused(Access::REMOTE_WRITE, |real| real, &[GET, FLUSH], denied, "gives REMOTE_WRITE");
    let outside = (ErrorKind::OutOfBounds, None);
    assert_refused(
        EVERY_RIGHT,
        |real| real,
        &ONE_BYTE_TOO_FAR,
        outside,
        "not within the remote region",
    );
    let far: [Attempt; 4] = [
        |_, remote| Operation::flush(remote.range(..=BYTES as u64)),
        |_, remote| Operation::inject(b"wraps", remote.at(u64::MAX - 1)),
        |_, remote| Operation::inject(b"wraps in 56 bits", remote.at(1 << 56)),
        |buffer, remote| Operation::put(buffer.slice(1..=BYTES), remote.at(0)),
    ];
    assert_refused(EVERY_RIGHT, |real| real, &far, outside, "not within the");
    let invalid: [Attempt; 3] = [
        |_, remote| Operation::inject(&[1; 257], remote.at(0)),
        |_, remote| Operation::atomic(Atomic::BitwiseOr(1.0_f64), remote.at(0)),
        |_, remote| Operation::fetch_atomic(Atomic::Sum(1_u8), remote.at(0)).until_visible(),
    ];
    assert_refused(EVERY_RIGHT, |real| real, &invalid, (ErrorKind::InvalidInput, None), "cannot");
}

#[test]
fn a_flood_of_refusals_does_not_jam_the_target() {
    let mut pair = Pair::new(8);
    let forged = pair.initiator.connect(&pair.region.descriptor().with_key(RemoteKey(0))).unwrap();
    for _ in 0..1000 {
        assert_eq!(
            pair.endpoint.inject(b"x", forged.at(0)).unwrap_err().kind(),
            ErrorKind::UnknownKey
        );
    }
    pair.target.allocate(8, EVERY_RIGHT).unwrap().close().unwrap();
    let telemetry = pair.target.telemetry().unwrap();
    assert_eq!((telemetry["fail_cntr"], telemetry["events_dropped_ordinary_cntr"]), (1000, 0));
}

#[test]
fn objects_of_another_domain_and_impossible_settings_are_invalid() {
    let mut pair = Pair::new(8);
    let theirs = pair.target.connect(&pair.region.descriptor()).unwrap();
    let descriptor = pair.region.descriptor();
    let multicast = descriptor.address().with_node(NodeId::wrapping(0xfffff));
    let errors = [
        pair.endpoint.put(&pair.region, pair.remote.at(0)).unwrap_err(),
        pair.endpoint.inject(b"x", theirs.at(0)).unwrap_err(),
        pair.initiator.connect(&descriptor.with_length(1 << 56)).unwrap_err(),
        pair.initiator.connect(&descriptor.with_address(multicast)).unwrap_err(),
        pair.initiator.endpoint_with_depth(0).unwrap_err(),
        pair.initiator.endpoint_with_depth(4097).unwrap_err(),
        Domain::builder().device("cassini").open().unwrap_err(),
        Domain::builder().device("sim").virtual_network(0).open().unwrap_err(),
        Domain::builder().device("sim").peer_timeout(Duration::MAX).open().unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
}
