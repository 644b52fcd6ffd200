//! Sends and receives.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod failures;
mod flow_control;
mod heap;
mod levels;
mod lossy;
mod matching;
mod polling;
mod receives;
mod replacement;

use std::time::Duration;

use huygens::{
    Access, Chip, Domain, DomainBuilder, Envelope, MessageCompletion, MessageEvent, Messenger,
    MessengerOptions, Peer, Region,
};
use huygens_sim_testkit::Cluster;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
/// Enough for all that is under way in a cluster to come to rest.
const SETTLE: Duration = Duration::from_millis(5);
const LONG: usize = Messenger::MAX_EAGER_BYTES + 1;

/// A domain with a messenger.
struct Party {
    messenger: Messenger,
    domain: Domain,
}

impl Party {
    fn new(domain: Domain, options: &MessengerOptions) -> Self {
        Self { messenger: domain.messenger_with(options).unwrap(), domain }
    }

    fn peer(&self, other: &Self) -> Peer {
        self.messenger.connect(&other.domain.address()).unwrap()
    }

    fn holding(&self, bytes: &[u8]) -> Region {
        self.domain.register(bytes, Access::NONE).unwrap()
    }

    fn room(&self, bytes: usize) -> Region {
        self.holding(&vec![0; bytes])
    }

    #[track_caller]
    fn next(&self) -> MessageCompletion {
        self.messenger.wait(PATIENCE).unwrap().expect("a completion")
    }
}

/// A sender and a receiver in one cluster.
struct Two {
    sender: Party,
    receiver: Party,
    /// The receiver, as the sender knows it.
    peer: Peer,
    cluster: Cluster,
}

impl Two {
    fn new() -> Self {
        Self::with(&Domain::builder(), &MessengerOptions::default())
    }

    fn with(settings: &DomainBuilder, options: &MessengerOptions) -> Self {
        let mut cluster = Cluster::new(1);
        let [sender, receiver] = [(); 2].map(|()| {
            Party::new(cluster.add_node_with(Chip::Cassini1, settings).unwrap(), options)
        });
        Self { peer: sender.peer(&receiver), sender, receiver, cluster }
    }
}

fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

/// The envelope, offset and length of the message that a completion is about.
#[track_caller]
fn received(completion: &MessageCompletion) -> (Envelope, usize, usize) {
    match completion.event {
        MessageEvent::Received { envelope, offset, length } => (envelope, offset, length),
        _ => panic!("no message in {completion:?}"),
    }
}

/// Bytes that are never zero, and that differ from one message to the next.
fn body(number: u64, length: usize) -> Vec<u8> {
    (0..length as u64).map(|index| ((index + index / 251 + 17 * number) % 255 + 1) as u8).collect()
}
