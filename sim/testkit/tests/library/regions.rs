//! The life of a region.

use std::ptr::NonNull;
use std::time::Duration;

use huygens::{Access, Chip, Domain, ErrorKind, NodeId, Operation, ReturnCode, Translation};
use huygens_sim_attach::VirtualFabric;

use crate::{EVERY_RIGHT, Pair, contents, pattern};

const LARGE: usize = 5 << 20;
pub(crate) const TRANSLATIONS: [(Chip, Translation); 4] = [
    (Chip::Cassini1, Translation::PageTables),
    (Chip::Cassini1, Translation::PassThrough),
    (Chip::Cassini1, Translation::OnDemand),
    (Chip::Cassini2, Translation::Ats),
];

#[test]
fn a_closed_region_is_unreachable_at_once() {
    let Pair { mut endpoint, remote, region, target, .. } = Pair::new(8);
    endpoint.atomic_write(1, remote.at(0)).unwrap();
    region.close().unwrap();
    // It gets the same addresses in the NIC, and must not be reached by the old key.
    let successor = target.allocate(8, EVERY_RIGHT).unwrap();
    assert_eq!(endpoint.atomic_write(2, remote.at(0)).unwrap_err().kind(), ErrorKind::UnknownKey);
    assert_eq!(contents(&successor), [0; 8]);
}

#[test]
fn closing_a_region_stops_a_put_that_is_already_landing() {
    for (chip, translation) in TRANSLATIONS {
        let pair = Pair::with(1, chip, &Domain::builder().translation(translation), LARGE);
        let source = pair.buffer(&pattern(LARGE));
        let Pair { mut endpoint, remote, region, target, cluster, .. } = pair;
        endpoint.post(Operation::put(&source, remote.at(0))).unwrap();
        cluster.run_for(Duration::from_micros(1));
        assert_ne!(region.load_u64(0).unwrap(), 0, "the put has begun");
        assert_eq!(region.load_u64(LARGE - 8).unwrap(), 0, "and has not ended");

        region.close().unwrap();
        let successor = target.allocate(LARGE, EVERY_RIGHT).unwrap();
        let error = endpoint.wait(Duration::from_secs(1)).unwrap().unwrap().result.unwrap_err();
        assert_eq!(error.return_code(), Some(ReturnCode::MST_CANCELLED), "{error}");
        assert!(contents(&successor).iter().all(|&byte| byte == 0));
    }
}

#[test]
fn a_buffer_that_is_dropped_in_flight_lasts_until_its_operation_ends() {
    let mut pair = Pair::new(LARGE);
    let source = pair.buffer(&pattern(LARGE));
    pair.endpoint.post(Operation::put(&source, pair.remote.at(0))).unwrap();
    drop(source);
    let _successor = pair.buffer(&vec![0; LARGE]);
    pair.endpoint.wait(Duration::from_secs(1)).unwrap().unwrap().result.unwrap();
    assert!(contents(&pair.region) == pattern(LARGE));
}

#[test]
#[expect(unsafe_code, reason = "tests the registration of a raw range")]
fn a_raw_range_has_byte_exact_bounds_at_any_alignment() {
    let mut pair = Pair::new(8);
    for (start, length) in [(1, 1), (4095, 2), (3, 9000), (17, 0)] {
        let mut memory = vec![0_u8; 12_000];
        let pointer = NonNull::from(&mut memory[start..]).cast();
        // SAFETY: the range is within `memory`, which is not touched until the region is dropped.
        let region = unsafe { pair.target.register_raw(pointer, length, EVERY_RIGHT) }.unwrap();
        let remote = pair.initiator.connect(&region.descriptor().with_length(12_000)).unwrap();
        pair.endpoint.put(&pair.buffer(&pattern(length)), remote.at(0)).unwrap();
        let error = pair.endpoint.inject(b"x", remote.at(length as u64)).unwrap_err();
        assert_eq!(error.return_code(), Some(ReturnCode::NO_SPACE));
        drop(region);
        assert_eq!(
            memory,
            [vec![0; start], pattern(length), vec![0; 12_000 - start - length]].concat()
        );
    }
}

#[test]
fn a_translation_that_the_chip_cannot_give_is_refused_with_the_reason() {
    let bus = VirtualFabric::new(1).attach(Chip::Cassini1, NodeId::ZERO).unwrap();
    let error = Domain::builder().translation(Translation::Ats).open_on(bus).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("ATS on Cassini 1"), "{error}");
}

#[test]
fn local_accesses_are_checked() {
    let region = Pair::new(20).region;
    let errors = [
        region.read(1, &mut [0; 20]).unwrap_err(),
        region.write(usize::MAX, &[1]).unwrap_err(),
        region.store_u64(16, 1).unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::OutOfBounds), "{errors:?}");
    assert_eq!(region.load_u64(4).unwrap_err().kind(), ErrorKind::Misaligned);
    assert_eq!(contents(&region), [0; 20]);
}

#[test]
fn running_out_of_regions_or_addresses_is_an_error_that_passes() {
    let mut pair = Pair::new(8);
    let mut regions = Vec::new();
    let error = loop {
        match pair.target.register([0; 8], EVERY_RIGHT) {
            Ok(region) => regions.push(region),
            Err(error) => break error,
        }
    };
    assert_eq!((regions.len() + 1, error.kind()), (16384, ErrorKind::Exhausted), "{error}");
    regions.swap_remove(5000).close().unwrap();
    let last = pair.target.allocate(8, EVERY_RIGHT).unwrap();
    pair.endpoint
        .atomic_write(9, pair.initiator.connect(&last.descriptor()).unwrap().at(0))
        .unwrap();
    assert_eq!(last.load_u64(0).unwrap(), 9);

    let error = pair.initiator.allocate(usize::MAX, Access::NONE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}");
}
