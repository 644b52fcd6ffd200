//! Regions that a peer knows only by key, and counters for one kind of access.

use std::time::Duration;

use huygens::{
    Access, Arrivals, Atomic, Counter, ErrorKind, Level, LocatingKey, Operation, Outgoing,
    Registration, RemoteKey,
};

use crate::persistence::{BYTES, Rig, machine};
use crate::{EVERY_RIGHT, PLATFORMS, Pair, contents, pattern};

#[test]
fn a_locating_key_reaches_exactly_the_regions_virtual_addresses() {
    let mut pair = Pair::new(8);
    let peer = pair.initiator.connect_domain(&pair.target.address()).unwrap();
    assert_eq!(pair.region.locating_key(), None);
    for length in [1, 5, 4096, 70_001] {
        let how = Registration::new(EVERY_RIGHT).locatable();
        let region = pair.target.register(vec![0; length], how).unwrap();
        let (key, start) = (region.locating_key().unwrap(), region.as_ptr().addr().get() as u64);
        let mut write = |key, address| {
            let remote = peer.locate(key, address, EVERY_RIGHT)?;
            pair.endpoint.inject(&[9], remote.at_address(address)?)
        };
        let end = start + length as u64;
        let aliases = (0..64).map(|bit| start.wrapping_add(1 << bit)).filter(|&it| it >= end);
        for outside in aliases.chain([0, start - 1, end, u64::MAX]) {
            let kind = write(key, outside).unwrap_err().kind();
            assert!(matches!(kind, ErrorKind::OutOfBounds | ErrorKind::UnknownKey), "{outside:#x}");
        }
        assert_eq!(
            write(LocatingKey(key.0 ^ 1 << 50), start).unwrap_err().kind(),
            ErrorKind::UnknownKey
        );
        assert_eq!(contents(&region), vec![0; length]);

        write(key, start).and_then(|()| write(key, end - 1)).unwrap();
        let mut expected = vec![0; length];
        (expected[0], expected[length - 1]) = (9, 9);
        assert_eq!(contents(&region), expected);
    }
}

#[test]
fn a_key_alone_is_enough_to_commit_on_every_platform() {
    for (platform, is_scalable) in PLATFORMS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let (how, key) = (Registration::new(Access::all()), RemoteKey(u64::MAX));
        let how = if is_scalable { how.key(key) } else { how.locatable() };
        let mut rig = Rig::with(&machine(platform), how);
        let peer = rig.client.connect_domain(&rig.server.address()).unwrap();
        let remote = match rig.region.locating_key() {
            Some(key) => {
                peer.locate(key, rig.region.descriptor().base() + 70, Access::all()).unwrap()
            }
            None => peer.scalable(key, Access::all()),
        };
        let put = |offset| Operation::put(rig.source.slice(..100), remote.at(offset));
        drop(rig.endpoint.run(put(70).until(Level::Commit)).unwrap());
        assert_eq!(rig.media()[70..170], pattern(100), "{platform:?}");
        drop(rig.endpoint.run(put(BYTES as u64 - 100)).unwrap());
        rig.endpoint.persist(remote.at(BYTES as u64 - 100).range(100)).unwrap();
        let too_long = rig.endpoint.persist(remote.at(BYTES as u64 - 100).range(101));
        assert_eq!(too_long.unwrap_err().kind(), ErrorKind::OutOfBounds);
        drop(rig.endpoint.run(put(4000)).unwrap());
        rig.endpoint.persist(remote.at(4000).onwards()).unwrap();
        assert_eq!(rig.media()[4000..4100], pattern(100), "{platform:?}");
        assert_eq!(rig.media()[BYTES - 100..], pattern(100), "{platform:?}");
    }
}

#[test]
fn the_target_refuses_to_commit_ordinary_memory_whatever_is_claimed() {
    let mut pair = Pair::new(8);
    let peer = pair.initiator.connect_domain(&pair.target.address()).unwrap();
    let remote = peer.scalable(RemoteKey(7), Access::all());
    for (rights, refusal) in
        [(EVERY_RIGHT, ErrorKind::AccessDenied), (Access::REMOTE_WRITE, ErrorKind::UnknownKey)]
    {
        let _region = pair.target.allocate(8, Registration::new(rights).key(RemoteKey(7))).unwrap();
        let commit = Operation::inject(&[1], remote.at(0)).until(Level::Commit);
        for operation in [commit, Operation::persist(&remote)] {
            assert_eq!(pair.endpoint.run(operation).unwrap_err().kind(), refusal);
        }
    }
}

#[test]
fn each_counter_of_a_region_counts_only_its_own_kind() {
    let mut rig = Rig::new(huygens::Platform::Cached);
    let counters: [Counter; 3] = std::array::from_fn(|_| rig.server.counter().unwrap());
    let counts = || counters.each_ref().map(|counter| counter.read().unwrap().total());
    let (messenger, _listener) = (rig.client.messenger().unwrap(), rig.server.messenger().unwrap());
    let peer = messenger.connect(&rig.server.address()).unwrap();
    let (buffer, place) = (rig.source.slice(..5000), rig.remote.at(0));
    let mut one_of_each = || {
        for operation in [
            Operation::put(buffer, place),
            Operation::inject(&[1], place).until(Level::Commit),
            Operation::atomic(Atomic::Sum(1_u64), place).until_visible(),
            Operation::get(buffer, place),
            Operation::get(buffer, place),
            Operation::fetch_atomic(Atomic::Sum(1_u64), place),
            Operation::flush(&rig.remote),
            Operation::persist(&rig.remote),
        ] {
            drop(rig.endpoint.run(operation).unwrap());
        }
        messenger.send(Outgoing::write(buffer, place, peer), Duration::from_secs(60)).unwrap();
    };
    let kinds = [Arrivals::Writes, Arrivals::Reads, Arrivals::FetchingAtomics];
    for (kind, expected) in [[4, 0, 0], [8, 2, 0], [12, 4, 1]].into_iter().enumerate() {
        rig.region.count(kinds[kind], &counters[kind]).unwrap();
        one_of_each();
        assert_eq!(counts(), expected);
    }
    let again = rig.region.count(Arrivals::Reads, &counters[0]);
    assert_eq!(again.unwrap_err().kind(), ErrorKind::InvalidInput);

    rig.region.close().unwrap();
    for operation in [
        Operation::put(buffer, place),
        Operation::put(buffer, place).until(Level::Commit),
        Operation::get(buffer, place),
        Operation::fetch_atomic(Atomic::Sum(1_u64), place),
        Operation::flush(&rig.remote),
    ] {
        assert_eq!(rig.endpoint.run(operation).unwrap_err().kind(), ErrorKind::UnknownKey);
    }
}

#[test]
fn a_put_that_began_before_a_counter_came_goes_on_and_still_stops_when_the_region_closes() {
    const LONG: usize = 16 << 20;
    for closes in [false, true] {
        let mut pair = Pair::new(LONG);
        let (source, counter) = (pair.buffer(&vec![1; LONG]), pair.target.counter().unwrap());
        pair.endpoint.post(Operation::put(&source, pair.remote.at(0))).unwrap();
        while pair.region.load_u64(0).unwrap() == 0 {
            pair.target.progress().unwrap();
        }
        pair.region.count(Arrivals::Writes, &counter).unwrap();
        assert_eq!(pair.region.load_u64(LONG - 8).unwrap(), 0);
        let _kept = (!closes).then_some(pair.region);
        let ended = pair.endpoint.wait(Duration::from_secs(60)).unwrap().unwrap();
        assert_eq!(
            ended.result.map_err(|it| it.kind()).err(),
            closes.then_some(ErrorKind::UnknownKey)
        );
    }
}

#[test]
fn persistent_memory_goes_by_its_pointer_or_by_the_address_that_it_is_given() {
    let rig = Rig::new(huygens::Platform::Cached);
    let base_of_part = |memory: &huygens::PersistentMemory| {
        let region = rig.server.register_persistent(&memory.part(24..).unwrap(), Access::all());
        region.unwrap().descriptor().base()
    };
    assert_eq!(base_of_part(&rig.memory), rig.memory.as_ptr().addr().get() as u64 + 24);
    assert_eq!(base_of_part(&rig.memory.clone().at_address(0x5000)), 0x5018);
}

#[test]
fn a_chain_on_one_region_does_not_make_a_flush_of_another_need_an_agent() {
    let mut rig = Rig::new(huygens::Platform::File);
    let how = Registration::new(Access::REMOTE_WRITE).key(RemoteKey(7));
    let _plain = rig.server.allocate(8, how).unwrap();
    let peer = rig.client.connect_domain(&rig.server.address()).unwrap();
    rig.endpoint.post(Operation::persist(&rig.remote)).unwrap();
    rig.endpoint.flush(&peer.scalable(RemoteKey(7), EVERY_RIGHT)).unwrap();
}
