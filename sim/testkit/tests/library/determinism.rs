//! One seed gives one run.

use std::time::Duration;

use huygens::{Atomic, Chip, Domain, NodeId, Operation};
use huygens_sim_testkit::Packet;

use crate::{EVERY_RIGHT, Pair, pattern};

/// Traffic in both directions at once, and a timeout.
fn run(seed: u64) -> (Vec<Packet>, Duration) {
    let mut pair = Pair::with(seed, Chip::Cassini1, &Domain::builder(), 20_000);
    let ours = pair.initiator.register(pattern(20_000), EVERY_RIGHT).unwrap();
    let back = pair.target.connect(&ours.descriptor()).unwrap();
    let nobody = ours.descriptor().address().with_node(NodeId::wrapping(9));
    let nowhere = pair.target.connect(&ours.descriptor().with_address(nobody)).unwrap();
    let mut reverse = pair.target.endpoint().unwrap();
    pair.cluster.start_trace();
    for round in 0..20 {
        pair.endpoint.post(Operation::put(ours.slice(..round * 1000), pair.remote.at(0))).unwrap();
        reverse.post(Operation::get(pair.region.slice(..5000), back.at(8))).unwrap();
        reverse.fetch_atomic(Atomic::Sum(1_u8), back.at(0)).unwrap();
    }
    reverse.inject(b"lost", nowhere.at(0)).unwrap_err();
    pair.endpoint.wait_until_idle().unwrap();
    (pair.cluster.take_trace(), pair.cluster.elapsed())
}

#[test]
fn one_seed_gives_one_packet_trace() {
    let (trace, elapsed) = run(7);
    assert!(trace.len() > 300, "{}", trace.len());
    assert!(elapsed > Duration::from_secs(8), "the timeout passed in virtual time: {elapsed:?}");
    assert!(run(7) == (trace.clone(), elapsed));
    let arrivals = |trace: &[Packet]| trace.iter().map(Packet::arrival).collect::<Vec<_>>();
    assert_ne!(arrivals(&run(8).0), arrivals(&trace));
}
