//! Endpoints that compete for one link, and peers that compete for one endpoint.

use std::time::Duration;

use huygens::{Chip, Domain, ErrorKind, NodeId, Operation};
use huygens_sim_attach::VirtualFabric;

use crate::{EVERY_RIGHT, Pair, contents, pattern};

const MIB: usize = 1 << 20;

#[test]
fn a_long_put_outlasts_any_number_of_short_ones() {
    let mut pair = Pair::new(8);
    let large = pair.target.allocate(512 * MIB, EVERY_RIGHT).unwrap();
    let remote = pair.initiator.connect(&large.descriptor()).unwrap();
    let source = pair.initiator.allocate(512 * MIB, EVERY_RIGHT).unwrap();
    let mut slow = pair.initiator.endpoint().unwrap();
    slow.post(Operation::put(&source, remote.at(0))).unwrap();
    // More than a tag of 16 bits can count.
    let (short, mut posted) = (Operation::inject(b"short", pair.remote.at(0)).quiet(), 0);
    while posted < 70_000 {
        posted += u32::from(pair.endpoint.post(short).is_ok());
    }
    assert!(slow.poll().unwrap().is_none(), "the long put is still under way");
    slow.wait(Duration::from_secs(1)).unwrap().unwrap().result.unwrap();
}

#[test]
fn a_busy_endpoint_does_not_starve_another() {
    let mut pair = Pair::new(4 * MIB);
    let (source, mut busy) = (pair.buffer(&pattern(4 * MIB)), pair.initiator.endpoint().unwrap());
    for _ in 0..20 {
        busy.post(Operation::put(&source, pair.remote.at(0))).unwrap();
    }
    pair.cluster.run_for(Duration::from_micros(5));
    pair.endpoint.put(&source, pair.remote.at(0)).unwrap();
    let finished_first = std::iter::from_fn(|| busy.poll().unwrap()).count();
    assert!(finished_first <= 2, "{finished_first} of the busy endpoint's puts came first");
}

#[test]
fn a_stopped_peer_costs_one_timeout_however_its_operations_are_mixed_with_others() {
    let (fabric, timeout) = (VirtualFabric::new(1), Duration::from_secs(10));
    let [sender, live, stopped] = [1, 2, 3].map(|node| {
        Domain::builder()
            .open_on(fabric.attach(Chip::Cassini1, NodeId::wrapping(node)).unwrap())
            .unwrap()
    });
    let regions = [&live, &stopped].map(|peer| peer.allocate(MIB, EVERY_RIGHT).unwrap());
    let remotes = regions.each_ref().map(|region| sender.connect(&region.descriptor()).unwrap());
    let (source, mut endpoint) =
        (sender.register(pattern(MIB), EVERY_RIGHT).unwrap(), sender.endpoint().unwrap());
    fabric.set_hesitation(stopped.address().node(), 100);
    for peer in [0, 1].repeat(10) {
        endpoint
            .post(Operation::put(&source, remotes[peer].at(0)).with_context(peer as u64))
            .unwrap();
    }
    let deadline = fabric.now() + 2 * timeout;
    for _ in 0..20 {
        let completion = endpoint.wait(fabric.now().until(deadline)).unwrap().unwrap();
        let expected = (completion.context == 1).then_some(ErrorKind::Unreachable);
        assert_eq!(completion.result.err().map(|error| error.kind()), expected);
    }
    assert!(contents(&regions[0]) == pattern(MIB));
    fabric.set_hesitation(stopped.address().node(), 0);
}
