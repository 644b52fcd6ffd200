//! Keys and addresses in the two modes of registration.

use huygens::{
    Access, Address, Chip, Domain, ErrorKind, NodeId, RegionDescriptor, Registration, RemoteKey,
    ReturnCode,
};
use huygens_sim_attach::VirtualFabric;

use crate::{EVERY_RIGHT, Pair, contents};

fn scalable(key: u64) -> Registration {
    Registration::new(EVERY_RIGHT).key(RemoteKey(key))
}

#[test]
fn in_basic_mode_exactly_the_regions_virtual_addresses_reach_it() {
    let mut pair = Pair::new(8);
    let region = pair.target.register([0; 5], EVERY_RIGHT).unwrap();
    let (descriptor, start) = (region.descriptor(), region.as_ptr().addr().get() as u64);
    assert!(descriptor.base() == start && descriptor.key() >= RemoteKey(1 << 63));
    let remote = pair.initiator.connect(&descriptor.with_length(1 << 20)).unwrap();
    let mut write = |address| pair.endpoint.inject(&[9], remote.at_address(address)?);
    write(start).and_then(|()| write(start + 4)).unwrap();
    for outside in [0, 4, start - 1, start + 5, u64::MAX] {
        assert_eq!(write(outside).unwrap_err().kind(), ErrorKind::OutOfBounds, "{outside:#x}");
    }
    assert_eq!(contents(&region), [9, 0, 0, 0, 9]);
}

#[test]
fn in_scalable_mode_an_address_and_a_key_are_enough() {
    let mut pair = Pair::new(8);
    let keys = [0, 1, u64::MAX];
    let regions = keys.map(|key| pair.target.allocate(2, scalable(key)).unwrap());
    let address = Address::from_bytes(&pair.target.address().to_bytes()).unwrap();
    let mut write = |key, offset, value| {
        let remote =
            pair.initiator.connect(&RegionDescriptor::scalable(address, RemoteKey(key)))?;
        pair.endpoint.inject(&[value], remote.at_address(offset)?)
    };
    keys.into_iter().zip(1..).try_for_each(|(key, value)| write(key, 1, value)).unwrap();
    assert_eq!(write(0, 2, 9).unwrap_err().return_code(), Some(ReturnCode::NO_SPACE));
    for unknown in [2, 1 << 32 | 1] {
        assert_eq!(write(unknown, 0, 9).unwrap_err().kind(), ErrorKind::UnknownKey);
    }
    assert_eq!(regions.each_ref().map(contents), [[0, 1], [0, 2], [0, 3]]);
}

#[test]
fn a_key_that_is_in_use_is_refused_and_its_owner_is_unharmed() {
    let mut pair = Pair::new(8);
    let owner = pair.target.allocate(8, scalable(7)).unwrap();
    let refusal = |key| pair.target.allocate(8, scalable(key)).unwrap_err();
    for taken in [7, pair.region.descriptor().key().0] {
        assert_eq!(refusal(taken).kind(), ErrorKind::KeyInUse);
    }
    let remote = pair.initiator.connect(&owner.descriptor()).unwrap();
    pair.endpoint.atomic_write(1, remote.at(0)).unwrap();
    assert_eq!(owner.load_u64(0).unwrap(), 1);

    drop(owner);
    let heir = pair.target.allocate(8, scalable(7)).unwrap();
    pair.endpoint.atomic_write(2, remote.at(0)).unwrap();
    assert_eq!(heir.load_u64(0).unwrap(), 2);
}

#[test]
fn a_descriptor_from_a_domains_earlier_life_misses_the_same_key() {
    let fabric = VirtualFabric::new(1);
    let open = |node| {
        let bus = fabric.attach(Chip::Cassini1, NodeId::wrapping(node)).unwrap();
        Domain::builder().open_on(bus).unwrap()
    };
    let (initiator, old) = (open(1), open(2).allocate(8, scalable(7)).unwrap().descriptor());
    let region = open(2).allocate(8, scalable(7)).unwrap();
    let write =
        |descriptor| initiator.endpoint()?.atomic_write(1, initiator.connect(&descriptor)?.at(0));
    assert_eq!(write(old).unwrap_err().kind(), ErrorKind::UnknownKey);
    assert_eq!(contents(&region), [0; 8]);
    write(region.descriptor()).unwrap();
}

#[test]
fn nothing_writes_a_read_only_region() {
    let mut pair = Pair::new(8);
    let read_only = |access| Registration::new(access).read_only();
    let error = pair.initiator.allocate(8, read_only(Access::REMOTE_WRITE)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);

    let region = pair.initiator.allocate(8, read_only(Access::NONE)).unwrap();
    let get = pair.endpoint.get(&region, pair.remote.at(0));
    for outcome in [get, region.write(0, &[1]), region.store_u64(0, 1)] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::AccessDenied);
    }
}
