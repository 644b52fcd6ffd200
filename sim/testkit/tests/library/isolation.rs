//! What a peer cannot reach, however its packets are repeated or reordered.

use huygens::{
    Access, Algorithm, Atomic, Chip, Domain, ErrorKind, Operation, RegionDescriptor, RemoteKey,
};
use huygens_sim_testkit::{Cluster, Faults};

use crate::{contents, pattern};

const BYTES: usize = 5000;

fn unruly_cluster(seed: u64) -> Cluster {
    let cluster = Cluster::new(seed);
    cluster.set_faults(&Faults::none().loss(0.1).reordering(0.2).duplication(0.2));
    cluster
}

/// Tries to write, to read, and to have the agent look. Nothing may come back.
fn assert_reaches_nothing(intruder: &Domain, descriptor: &RegionDescriptor, expected: ErrorKind) {
    let remote = intruder.connect(descriptor).unwrap();
    let buffer = intruder.register([0xee; BYTES], Access::NONE).unwrap();
    let mut endpoint = intruder.endpoint().unwrap();
    for attempt in [
        Operation::put(&buffer, remote.at(0)),
        Operation::get(&buffer, remote.at(0)),
        Operation::inject(b"changed", remote.at(0)),
        Operation::fetch_atomic(Atomic::Swap(0_u64), remote.at(0)),
        Operation::flush(&remote),
        Operation::digest(&remote, Algorithm::Crc32c),
    ] {
        let error = endpoint.run(attempt).unwrap_err();
        assert_eq!(error.kind(), expected, "{error}");
    }
    assert_eq!(contents(&buffer), [0xee; BYTES]);
}

#[test]
fn the_right_key_reaches_nothing_from_another_virtual_network() {
    for seed in 0..8 {
        let mut cluster = unruly_cluster(seed);
        let [owner, friend, intruder] = [7, 7, 8].map(|network| {
            let settings = Domain::builder().virtual_network(network);
            cluster.add_node_with(Chip::ALL[seed as usize % 2], &settings).unwrap()
        });
        let secret = owner.register(pattern(BYTES), Access::VOLATILE).unwrap();
        assert_reaches_nothing(&intruder, &secret.descriptor(), ErrorKind::Unreachable);

        let copy = friend.allocate(BYTES, Access::NONE).unwrap();
        let remote = friend.connect(&secret.descriptor()).unwrap();
        friend.endpoint().unwrap().get(&copy, remote.at(0)).unwrap();
        assert_eq!(contents(&copy), pattern(BYTES));
    }
}

#[test]
fn a_guessed_key_reaches_nothing() {
    let mut cluster = unruly_cluster(1);
    let [owner, intruder] = [(); 2].map(|()| cluster.add_node().unwrap());
    let rights = Access::VOLATILE;
    let [shown, secret] = [(); 2].map(|()| owner.register(pattern(BYTES), rights).unwrap());
    let (known, real) = (shown.descriptor().key().0, secret.descriptor().key().0);
    let near_known = (1..9).flat_map(|step| [known.wrapping_add(step), known.wrapping_sub(step)]);
    let near_real = (0..64).map(|bit| real ^ 1 << bit);
    for guess in near_known.chain(near_real).chain([0, 1, u64::MAX]) {
        let forged = secret.descriptor().with_key(RemoteKey(guess));
        assert_reaches_nothing(&intruder, &forged, ErrorKind::UnknownKey);
    }
    assert_eq!([contents(&shown), contents(&secret)], [pattern(BYTES), pattern(BYTES)]);
}

#[test]
fn a_closed_key_reaches_nothing_nor_do_resends_of_what_was_under_way() {
    let mut refused = 0;
    for seed in 0..40 {
        let mut cluster = unruly_cluster(seed);
        let [owner, peer] = [(); 2].map(|()| cluster.add_node().unwrap());
        let rights = Access::VOLATILE;
        let region = owner.allocate(BYTES, rights).unwrap();
        let (descriptor, mut endpoint) = (region.descriptor(), peer.endpoint().unwrap());
        let (remote, data) =
            (peer.connect(&descriptor).unwrap(), peer.register([0xee; BYTES], rights).unwrap());
        for _ in 0..8 {
            endpoint.post(Operation::put(&data, remote.at(0))).unwrap();
        }
        cluster.run_for(std::time::Duration::from_micros(seed));
        region.close().unwrap();

        // It gets the addresses that the closed one had.
        let successor = owner.register(pattern(BYTES), rights).unwrap();
        endpoint.wait_until_idle().unwrap();
        while let Some(completion) = endpoint.poll().unwrap() {
            refused += usize::from(completion.result.is_err());
        }
        assert_reaches_nothing(&peer, &descriptor, ErrorKind::UnknownKey);
        assert_eq!(contents(&successor), pattern(BYTES));
    }
    assert!(refused > 40, "{refused}");
}
