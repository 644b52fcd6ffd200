//! RMA to an accelerator's memory, and its revocation.

use std::os::fd::AsFd;
use std::time::Duration;

use huygens::{Access, Algorithm, Atomic, Domain, ErrorKind, Operation, PeerMemory};
use huygens_sim_testkit::Accelerator;

use crate::regions::TRANSLATIONS;
use crate::{EVERY_RIGHT, Pair, contents, pattern};

const LARGE: usize = 3 << 20;

#[test]
fn data_goes_from_one_accelerator_to_another_and_spares_the_neighbours() {
    for (chip, translation) in TRANSLATIONS {
        let mut pair = Pair::with(1, chip, &Domain::builder().translation(translation), 8);
        let [near, far] = [(); 2].map(|()| Accelerator::new(2 * LARGE).unwrap());
        let [before, sink, after] = [256, LARGE, 256].map(|bytes| far.allocate(bytes).unwrap());
        let source = near.allocate(LARGE).unwrap();
        source.upload(0, &pattern(LARGE)).unwrap();
        let local = source.register(&pair.initiator, Access::NONE).unwrap();
        let region = sink.register(&pair.target, EVERY_RIGHT).unwrap();
        let remote = pair.initiator.connect(&region.descriptor().with_length(1 << 30)).unwrap();

        pair.endpoint.put(&local, remote.at_address(sink.address()).unwrap()).unwrap();
        assert!(sink.download(0..LARGE).unwrap() == pattern(LARGE));
        let old = pair.endpoint.fetch_atomic(Atomic::Sum(40_u8), remote.at(1)).unwrap();
        pair.endpoint.get(local.slice(9..11), remote.at(0)).unwrap();
        assert_eq!((old, source.download(9..11).unwrap()), (2, vec![1, 42]));

        let error = pair.endpoint.inject(b"xy", remote.at(LARGE as u64 - 1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfBounds);
        assert_eq!([before, after].map(|it| it.download(0..256).unwrap()), [[0; 256]; 2]);
    }
}

#[test]
fn the_cpu_is_refused_it() {
    let (mut pair, buffer) = (Pair::new(8), Accelerator::new(8).unwrap().allocate(8).unwrap());
    let region = buffer.register(&pair.target, EVERY_RIGHT).unwrap();
    let remote = pair.initiator.connect(&region.descriptor()).unwrap();
    let outcomes = [
        pair.endpoint.digest(&remote, Algorithm::Crc32c).map(drop),
        region.read(0, &mut [0]),
        region.write(0, &[1]),
        region.load_u64(0).map(drop),
        region.store_u64(0, 1),
    ];
    assert_eq!(outcomes.map(|it| it.unwrap_err().kind()), [ErrorKind::AccessDenied; 5]);
    assert_eq!(region.as_ptr(), std::ptr::NonNull::dangling());
}

#[test]
fn a_revoke_stops_transfers_under_way_in_both_roles() {
    for ((chip, translation), is_local) in
        TRANSLATIONS.into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let mut pair = Pair::with(1, chip, &Domain::builder().translation(translation), LARGE);
        let (accelerator, source) =
            (Accelerator::new(LARGE).unwrap(), pair.buffer(&pattern(LARGE)));
        pair.region.write(0, &pattern(LARGE)).unwrap();
        let buffer = accelerator.allocate(LARGE).unwrap();
        let owner = if is_local { &pair.initiator } else { &pair.target };
        let region = buffer.register(owner, EVERY_RIGHT).unwrap();
        let remote = pair.initiator.connect(&region.descriptor()).unwrap();
        let write = if is_local {
            Operation::get(&region, pair.remote.at(0))
        } else {
            Operation::put(&source, remote.at(0))
        };
        pair.endpoint.post(write).unwrap();
        while buffer.download(0..1).unwrap() == [0] {
            assert!(pair.cluster.elapsed() < Duration::from_secs(1), "it never began");
            pair.cluster.run_for(Duration::from_nanos(100));
        }

        drop(buffer);
        // These get the accelerator's bytes, and would get the NIC's addresses if those were free.
        let successors =
            (accelerator.allocate(LARGE).unwrap(), owner.allocate(LARGE, Access::NONE).unwrap());
        successors.0.upload(0, &vec![0; LARGE]).unwrap();
        let completion = pair.endpoint.wait(Duration::from_secs(1)).unwrap().unwrap();
        assert!(completion.result.is_err(), "{translation:?}, {is_local}: it had already ended");
        assert!(successors.0.download(0..LARGE).unwrap() == vec![0; LARGE], "{translation:?}");
        assert!(contents(&successors.1) == vec![0; LARGE], "{translation:?}");

        let refusal = if is_local { ErrorKind::AccessDenied } else { ErrorKind::UnknownKey };
        let again = pair
            .endpoint
            .post(write)
            .and_then(|_| pair.endpoint.wait(Duration::from_secs(1))?.unwrap().result);
        assert_eq!(again.unwrap_err().kind(), refusal);
        region.close().unwrap();
    }
}

#[test]
fn a_range_or_a_descriptor_that_cannot_be_mapped_is_refused() {
    let buffer = Accelerator::new(4096).unwrap().allocate(4096).unwrap();
    let (file, (pipe, _writer)) = (buffer.export().0, std::io::pipe().unwrap());
    for (file, offset, bytes, advice) in [
        (file, 0, 0, "it has 4096 bytes"),
        (file, 1, 4096, "it has 4096 bytes"),
        (file, u64::MAX, 2, "it has 4096 bytes"),
        (pipe.as_fd(), 0, 8, "can be mapped"),
    ] {
        let error = PeerMemory::from_descriptor(file, offset, bytes).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(advice), "{error}");
    }
}
