//! Regions: which memory the NIC reaches, with which rights, and until when.

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

use huygens::{Access, Atomic, ErrorKind, PeerMemory, RegionDescriptor, Registration, RemoteKey};
use huygens_bus::{Memory, sealed_file};

use crate::rig::{Pair, assert_holds, pattern};

crate::cases![
    heap_memory_can_be_source_sink_and_target,
    atomics_reach_heap_memory,
    small_regions_that_share_a_page_stay_apart,
    a_closed_region_is_unreachable_and_its_successor_is_not_stale,
    the_nic_enforces_rights_and_bounds,
    peers_use_virtual_addresses_or_a_chosen_key,
    every_random_bit_of_a_basic_key_varies,
    constants_and_nothing_at_all_can_be_sources,
    a_descriptor_and_offset_are_reached_until_they_are_revoked,
    a_mapped_bar_may_be_unmapped_once_it_is_revoked,
];

fn heap_memory_can_be_source_sink_and_target(pair: &Pair) {
    for length in [1, 4097, 200_001] {
        let bytes = pattern(length, length);
        let source = pair.initiator.register(bytes.clone(), Access::NONE).unwrap();
        let sink = pair.initiator.register(vec![0; length], Access::NONE).unwrap();
        let (window, remote) =
            pair.connected(pair.target.register(vec![0; length], Access::VOLATILE).unwrap());
        let mut endpoint = pair.endpoint();
        endpoint.put(&source, remote.at(0)).unwrap();
        assert_holds(&window, &bytes);
        endpoint.get(&sink, remote.at(0)).unwrap();
        assert_holds(&sink, &bytes);
    }
}

fn atomics_reach_heap_memory(pair: &Pair) {
    let (window, remote) = pair.connected(pair.target.register([0; 32], Access::VOLATILE).unwrap());
    let (offset, mut endpoint) = (window.as_ptr().align_offset(8), pair.endpoint());
    endpoint.atomic_write(40, remote.at(offset as u64)).unwrap();
    assert_eq!(endpoint.fetch_atomic(Atomic::Sum(2_u64), remote.at(offset as u64)).unwrap(), 40);
    endpoint.flush(&remote).unwrap();
    assert_eq!(window.load_u64(offset).unwrap(), 42);
}

fn small_regions_that_share_a_page_stay_apart(pair: &Pair) {
    let register = |_| pair.connected(pair.target.register([0; 24], Access::VOLATILE).unwrap());
    let (windows, mut endpoint) = ((0..16).map(register).collect::<Vec<_>>(), pair.endpoint());
    for (seed, (_, remote)) in windows.iter().enumerate() {
        endpoint.inject(&pattern(24, seed), remote.at(0)).unwrap();
    }
    for (seed, (window, _)) in windows.iter().enumerate() {
        assert_holds(window, &pattern(24, seed));
    }
}

/// Each successor gets the addresses of the region before it, so a stale translation would show.
fn a_closed_region_is_unreachable_and_its_successor_is_not_stale(pair: &Pair) {
    let mut endpoint = pair.endpoint();
    for seed in 0..4 {
        let (bytes, (window, remote)) = (pattern(9000, seed), pair.window(9000));
        let source = pair.buffer(&bytes);
        endpoint.put(&source, remote.at(0)).unwrap();
        assert_holds(&window, &bytes);
        window.close().unwrap();
        assert_eq!(endpoint.put(&source, remote.at(0)).unwrap_err().kind(), ErrorKind::UnknownKey);
    }
}

fn the_nic_enforces_rights_and_bounds(pair: &Pair) {
    let (source, mut endpoint) = (pair.buffer(&pattern(64, 1)), pair.endpoint());
    for (access, offset, kind) in [
        (Access::REMOTE_READ, 0, ErrorKind::AccessDenied),
        (Access::VOLATILE, 4096, ErrorKind::OutOfBounds),
    ] {
        let window = pair.target.allocate(4096, access).unwrap();
        let forged = window.descriptor().with_access(Access::VOLATILE).with_length(8192);
        let remote = pair.initiator.connect(&forged).unwrap();
        let error = endpoint.put(&source, remote.at(offset)).unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(error.return_code().is_some(), "the library refused it, not the NIC");
        assert_holds(&window, &[0; 4096]);
    }
}

fn peers_use_virtual_addresses_or_a_chosen_key(pair: &Pair) {
    let ((basic, remote), mut endpoint) = (pair.window(4), pair.endpoint());
    let second_byte = basic.as_ptr().addr().get() as u64 + 1;
    endpoint.inject(&[1, 2], remote.at_address(second_byte).unwrap()).unwrap();
    assert_holds(&basic, &[0, 1, 2, 0]);

    let key = RemoteKey(7);
    let scalable = pair.target.allocate(4, Registration::new(Access::VOLATILE).key(key)).unwrap();
    let remote = pair.initiator.connect(&RegionDescriptor::scalable(pair.target.address(), key));
    endpoint.inject(&[3, 4], remote.unwrap().at_address(2).unwrap()).unwrap();
    assert_holds(&scalable, &[0, 0, 3, 4]);
}

/// A counter or an address would leave most bits alone. By chance it fails once in 2^57 runs.
fn every_random_bit_of_a_basic_key_varies(pair: &Pair) {
    let key = || pair.target.register([0], Access::NONE).unwrap().descriptor().key().0;
    let first = key();
    assert_eq!((0..63).fold(0, |varied, _| varied | (key() ^ first)), u64::MAX >> 1);
}

#[expect(unsafe_code, reason = "registers a constant")]
fn constants_and_nothing_at_all_can_be_sources(pair: &Pair) {
    static CONSTANT: [u8; 5000] = [0x5a; 5000];
    let (start, how) = (NonNull::from(&CONSTANT).cast(), Registration::default().read_only());
    // SAFETY: it lasts for ever, and is registered read-only.
    let source = unsafe { pair.initiator.register_raw(start, CONSTANT.len(), how) }.unwrap();
    let ((window, remote), mut endpoint) = (pair.window(CONSTANT.len()), pair.endpoint());
    endpoint.put(&source, remote.at(0)).unwrap();
    endpoint.put(&pair.initiator.register([], Access::NONE).unwrap(), remote.at(0)).unwrap();
    assert_holds(&window, &CONSTANT);
}

fn a_descriptor_and_offset_are_reached_until_they_are_revoked(pair: &Pair) {
    const OFFSET: usize = 70_001;
    let (bytes, mut found) = (pattern(9000, 5), vec![0; OFFSET + 9001]);
    let file = File::from(sealed_file(NonZeroUsize::new(1 << 17).unwrap()).unwrap());
    let memory = PeerMemory::from_descriptor(file.as_fd(), OFFSET as u64, bytes.len()).unwrap();
    let (region, revoker) = pair.target.register_peer(memory, Access::VOLATILE).unwrap();
    let ((_region, remote), mut endpoint) = (pair.connected(region), pair.endpoint());
    endpoint.put(&pair.buffer(&bytes), remote.at(0)).unwrap();
    revoker.revoke().unwrap();
    assert_eq!(endpoint.inject(&[0; 8], remote.at(0)).unwrap_err().kind(), ErrorKind::UnknownKey);
    file.read_exact_at(&mut found, 0).unwrap();
    assert!(found == [&vec![0; OFFSET][..], &bytes, &[0]].concat());
}

#[expect(unsafe_code, reason = "registers memory that stands for a BAR")]
fn a_mapped_bar_may_be_unmapped_once_it_is_revoked(pair: &Pair) {
    let (bar, bytes) = (Memory::zeroed(3 * 4096).unwrap(), pattern(5000, 6));
    let start = bar.part(4001, bytes.len()).unwrap().as_ptr();
    // SAFETY: `bar` keeps the range mapped until after the revocation.
    let memory = unsafe { PeerMemory::from_mapped_bar(start, bytes.len()) };
    let (region, revoker) = pair.initiator.register_peer(memory, Access::NONE).unwrap();
    let ((window, remote), mut endpoint) = (pair.window(bytes.len()), pair.endpoint());
    bar.bytes(4001, bytes.len()).unwrap().copy_from(&bytes);
    endpoint.put(&region, remote.at(0)).unwrap();
    revoker.revoke().unwrap();
    drop(bar);
    assert_eq!(endpoint.put(&region, remote.at(0)).unwrap_err().kind(), ErrorKind::AccessDenied);
    assert_holds(&window, &bytes);
}
