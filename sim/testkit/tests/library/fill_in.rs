//! Operations that the library makes of others, the query about them, and devices side by side.

use std::ops::Range;
use std::time::Duration;

use huygens::{
    Access, Atomic, ErrorKind, Incoming, Operation, OperationKind, Outgoing, Region, Selector,
    Slice, Support,
};
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::{Pair, contents, pattern};

const BYTES: usize = 8192;

/// Ranges that do not overlap, in any order, some empty, with `total` bytes between them.
fn ranges(random: &mut ChaCha8Rng, total: usize) -> Vec<Range<usize>> {
    let mut cuts =
        (0..random.random_range(0..8)).map(|_| random.random_range(0..=total)).collect::<Vec<_>>();
    cuts.extend([0, total]);
    cuts.sort_unstable();
    let spread = |(place, cut): (usize, &[usize])| cut[0] + 3 * place..cut[1] + 3 * place;
    let mut ranges = cuts.windows(2).enumerate().map(spread).collect::<Vec<_>>();
    ranges.shuffle(random);
    ranges
}

fn slices<'region>(region: &'region Region, ranges: &[Range<usize>]) -> Vec<Slice<'region>> {
    ranges.iter().map(|range| region.slice(range.clone())).collect()
}

#[test]
fn vectored_puts_and_gets_move_the_bytes_that_a_loop_would() {
    let (mut pair, mut random) = (Pair::new(BYTES), ChaCha8Rng::seed_from_u64(1));
    let local = pair.buffer(&[0; BYTES]);
    for round in 0..200 {
        let (total, is_put) = (random.random_range(0..6000) >> (round % 13), round % 2 == 0);
        let (here, there) = (ranges(&mut random, total), ranges(&mut random, total));
        let (from, to) = if is_put { (&local, &pair.region) } else { (&pair.region, &local) };
        from.write(0, &pattern(BYTES)).unwrap();
        to.write(0, &[0; BYTES]).unwrap();
        let (source, mut expected) = (contents(from), contents(to));
        for (near, far) in here.iter().cloned().flatten().zip(there.iter().cloned().flatten()) {
            let (from, to) = if is_put { (near, far) } else { (far, near) };
            expected[to] = source[from];
        }
        let here = slices(&local, &here);
        let there = there.iter().map(|it| it.start as u64..it.end as u64).collect::<Vec<_>>();
        let make = if is_put { Operation::put_vectored } else { Operation::get_vectored };
        let operation = make(&here, &pair.remote, &there).until_visible().with_context(round);
        assert_eq!(pair.endpoint.run(operation).unwrap().context, round);
        assert_eq!((pair.endpoint.in_flight(), contents(to)), (0, expected), "round {round}");
        assert!(pair.endpoint.poll().unwrap().is_none());
    }
}

#[test]
fn a_batch_is_posted_whole_or_not_at_all_and_fails_once() {
    let pair = Pair::new(16);
    let (mut endpoint, remote) = (pair.initiator.endpoint_with_depth(3).unwrap(), &pair.remote);
    let add = |offset| Operation::atomic(Atomic::Sum(1_u32), remote.at(offset));
    let mut refusal = |pieces: &[_]| endpoint.post(Operation::batch(remote, pieces)).unwrap_err();
    assert_eq!(refusal(&[add(0), add(16)]).kind(), ErrorKind::OutOfBounds);
    assert_eq!(refusal(&[add(0), Operation::flush(remote)]).kind(), ErrorKind::InvalidInput);
    assert_eq!(refusal(&[add(0); 4]).kind(), ErrorKind::InvalidInput);
    assert_eq!(refusal(&[]).kind(), ErrorKind::InvalidInput);

    let pieces = [add(1), add(4), add(2)];
    let id = endpoint.post(Operation::batch(remote, &pieces).quiet()).unwrap();
    let completion = endpoint.wait(Duration::from_secs(1)).unwrap().unwrap();
    assert_eq!((completion.id, completion.result.unwrap_err().kind()), (id, ErrorKind::Misaligned));
    assert_eq!((endpoint.in_flight(), endpoint.poll().unwrap().is_none()), (0, true));
    assert_eq!(pair.region.load_u64(0).unwrap(), 1 << 32, "only the sound piece, and only once");
}

#[test]
fn the_query_says_absent_of_just_what_a_region_refuses() {
    let mut pair = Pair::new(8);
    let buffer = pair.buffer(&[1; 8]);
    let (slices, ranges) = ([buffer.slice(..)], [0..4, 4..8]);
    let flushable = Access::REMOTE_WRITE | Access::REMOTE_FLUSH;
    for rights in [Access::REMOTE_READ, Access::REMOTE_WRITE, flushable, Access::VOLATILE] {
        let region = pair.target.allocate(8, rights).unwrap();
        let remote = &pair.initiator.connect(&region.descriptor()).unwrap();
        let (place, steps) = (remote.at(0), [Operation::atomic_write(1, remote.at(0))]);
        for (kind, operation, if_present) in [
            (OperationKind::Put, Operation::put(&buffer, place), Support::Native),
            (OperationKind::Get, Operation::get(&buffer, place), Support::Native),
            (
                OperationKind::FetchAtomic,
                Operation::fetch_atomic(Atomic::Sum(1_u8), place),
                Support::Native,
            ),
            (OperationKind::Flush, Operation::flush(remote), Support::Native),
            (OperationKind::Persist, Operation::persist(remote), Support::FilledIn),
            (
                OperationKind::Verify,
                Operation::digest(remote, huygens::Algorithm::Crc32c),
                Support::FilledIn,
            ),
            (OperationKind::Chain, Operation::chain(remote, &steps), Support::FilledIn),
            (
                OperationKind::PutVectored,
                Operation::put_vectored(&slices, remote, &ranges),
                Support::FilledIn,
            ),
            (
                OperationKind::GetVectored,
                Operation::get_vectored(&slices, remote, &ranges),
                Support::FilledIn,
            ),
        ] {
            let expected =
                if pair.endpoint.run(operation).is_ok() { if_present } else { Support::Absent };
            assert_eq!(remote.support(kind), expected, "{kind} with {rights:?}");
            assert_eq!(pair.initiator.support(kind), if_present);
        }
    }
}

#[test]
fn the_objects_of_two_devices_do_not_mix() {
    let mut pair = Pair::new(8);
    let (own, foreign) =
        (pair.buffer(&[1; 4]), pair.target.register([2; 4], Access::NONE).unwrap());
    let foreign_remote = pair.target.connect(&pair.region.descriptor()).unwrap();
    let (mixed, sound, ranges) =
        ([own.slice(..), foreign.slice(..)], [own.slice(..); 2], [0..3, 3..8]);
    for operation in [
        Operation::put(&foreign, pair.remote.at(0)),
        Operation::put(&own, foreign_remote.at(0)),
        Operation::put_vectored(&mixed, &pair.remote, &ranges),
        Operation::put_vectored(&sound, &foreign_remote, &ranges),
    ] {
        let error = pair.endpoint.post(operation).unwrap_err();
        assert!(error.to_string().contains("another domain"), "{error}");
    }
    pair.cluster.run_for(Duration::from_millis(1));
    assert_eq!(contents(&pair.region), [0; 8]);
}

#[test]
fn a_message_is_gathered_and_scattered_as_a_loop_would() {
    let (pair, mut random) = (Pair::new(4 * BYTES), ChaCha8Rng::seed_from_u64(2));
    let [sender, receiver] = [&pair.initiator, &pair.target].map(|it| it.messenger().unwrap());
    let (source, patience) = (pattern(4 * BYTES), Duration::from_secs(1));
    let (local, peer) = (pair.buffer(&source), sender.connect(&pair.target.address()).unwrap());
    for round in 0..60 {
        let total = random.random_range(0..3 * BYTES) >> (round % 12);
        let (from, into) = (ranges(&mut random, total), ranges(&mut random, total + round % 3));
        let mut expected = vec![0; 4 * BYTES];
        pair.region.write(0, &expected).unwrap();
        for (from, into) in from.iter().cloned().flatten().zip(into.iter().cloned().flatten()) {
            expected[into] = source[from];
        }
        let (from, into) = (slices(&local, &from), slices(&pair.region, &into));
        sender.post_send(Outgoing::new(from[0], peer).followed_by(&from[1..]).quiet()).unwrap();
        let incoming = Incoming::new(into[0], Selector::plain()).followed_by(&into[1..]);
        assert_eq!(receiver.receive(incoming, patience).unwrap().length, total);
        assert!(contents(&pair.region) == expected, "round {round}");
    }
}
