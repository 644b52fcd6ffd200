//! Messages on a fabric that loses, reorders and duplicates packets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use huygens::{Chip, Domain, Incoming, Level, Messenger, Outgoing, Selector};
use huygens_sim_testkit::{Cluster, FaultCounts, Faults};

use super::flow_control::{refusals, small};
use super::{LONG, PATIENCE, Party, SETTLE, body};

const EACH: u64 = 60;
const LONGEST: usize = 20_000;
const PEER_TIMEOUT: Duration = Duration::from_secs(1);

fn length_of(number: u64) -> usize {
    [0, 100, 3000, LONG, Messenger::MAX_EAGER_BYTES, 1, LONGEST][number as usize % 7]
}

fn run(seed: u64) -> FaultCounts {
    let mut cluster = Cluster::new(seed);
    cluster.set_burst_packets(if seed.is_multiple_of(3) { 2 } else { 1 });
    cluster.set_faults(&Faults::none().loss(0.05).reordering(0.05).duplication(0.05));
    let (chip, settings) =
        (Chip::ALL[seed as usize % 2], Domain::builder().peer_timeout(PEER_TIMEOUT));
    let [receiver, senders @ ..] =
        [(); 3].map(|()| Party::new(cluster.add_node_with(chip, &settings).unwrap(), &small()));
    cluster.start_trace();
    for (sender, number) in senders.iter().flat_map(|it| (0..EACH).map(move |number| (it, number)))
    {
        let (bytes, peer) = (body(number, length_of(number)), sender.peer(&receiver));
        let region = (bytes.len() > 100).then(|| sender.holding(&bytes));
        let outgoing =
            region.as_ref().map_or(Outgoing::inject(&bytes, peer), |it| Outgoing::new(it, peer));
        let outgoing =
            outgoing.until(if number % 3 == 0 { Level::Delivery } else { Level::Transmit });
        sender.messenger.post_send(outgoing.with_data(number).with_context(number)).unwrap();
    }
    // The receiver fills up, and the senders stall and ping.
    cluster.run_for(2 * PEER_TIMEOUT);
    assert!(refusals(&cluster) > 0, "seed {seed}");

    let (sink, mut expected) = (receiver.room(LONGEST), BTreeMap::new());
    for turn in 1..=2 * EACH {
        // After a probe it is software that matches, and that gets the rest of a long message.
        if turn % 50 == 0 {
            receiver.messenger.probe(Selector::plain()).unwrap();
        }
        let outcome = receiver.messenger.receive(Incoming::new(&sink, Selector::plain()), PATIENCE);
        let envelope = outcome.unwrap_or_else(|error| panic!("seed {seed}, turn {turn}: {error}"));
        let number = expected.entry(envelope.source).or_insert(0);
        assert_eq!((envelope.data, envelope.length), (Some(*number), length_of(*number)), "{seed}");
        let mut bytes = vec![0; envelope.length];
        sink.read(0, &mut bytes).unwrap();
        assert!(bytes == body(*number, envelope.length), "seed {seed}, message {number}");
        *number += 1;
    }
    for sender in &senders {
        let ended = (0..EACH).map(|_| sender.next()).map(|it| it.result.map(|()| it.context));
        let ended: Result<BTreeSet<_>, _> = ended.collect();
        assert!(ended.unwrap().into_iter().eq(0..EACH), "seed {seed}");
        assert!(sender.messenger.wait(SETTLE).unwrap().is_none(), "seed {seed}");
    }
    assert_eq!(receiver.messenger.probe(Selector::plain()).unwrap(), None, "seed {seed}");
    cluster.fault_counts()
}

#[test]
fn messages_arrive_once_and_in_order_under_loss_reordering_and_duplication() {
    let seeds = if std::env::var_os("HUYGENS_SOAK").is_some() { 2000 } else { 40 };
    for seed in 0..seeds {
        let faults = run(seed);
        assert!(faults.lost.min(faults.reordered).min(faults.duplicated) > 0, "{faults:?}");
    }
}
