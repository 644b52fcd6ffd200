//! Regions: which memory the NIC reaches, with which rights, and until when.

use huygens::{Access, Atomic, ErrorKind};

use crate::rig::{Pair, assert_holds, pattern};

crate::cases![
    heap_memory_can_be_source_sink_and_target,
    atomics_reach_heap_memory,
    small_regions_that_share_a_page_stay_apart,
    a_closed_region_is_unreachable_and_its_successor_is_not_stale,
    the_nic_enforces_rights_and_bounds,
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
