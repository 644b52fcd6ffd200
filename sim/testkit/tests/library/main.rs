//! The library, with the real driver and model under it, on the virtual clock.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod byte_array;
mod chains;
mod cluster;
mod collectives;
mod competition;
mod crashtest;
mod determinism;
mod endpoints;
mod failing_device;
mod faults;
mod fill_in;
mod hooks;
mod isolation;
mod keyed;
mod log;
mod lossy;
mod peer_memory;
mod persistence;
mod refusals;
mod regions;
mod registration;

use huygens::{Access, Chip, Domain, DomainBuilder, Endpoint, Platform, Region, RemoteRegion};
use huygens_sim_testkit::Cluster;

const EVERY_RIGHT: Access = Access::VOLATILE;
const PLATFORMS: [Platform; 3] = [Platform::Steered, Platform::Cached, Platform::File];

/// Two nodes, with an endpoint on one and a region on the other.
struct Pair {
    endpoint: Endpoint,
    remote: RemoteRegion,
    region: Region,
    initiator: Domain,
    target: Domain,
    cluster: Cluster,
}

impl Pair {
    fn new(bytes: usize) -> Self {
        Self::with(1, Chip::Cassini1, &Domain::builder(), bytes)
    }

    fn with(seed: u64, chip: Chip, settings: &DomainBuilder, bytes: usize) -> Self {
        let mut cluster = Cluster::new(seed);
        let [initiator, target] = [(); 2].map(|()| cluster.add_node_with(chip, settings).unwrap());
        let region = target.allocate(bytes, EVERY_RIGHT).unwrap();
        let remote = initiator.connect(&region.descriptor()).unwrap();
        Self { endpoint: initiator.endpoint().unwrap(), remote, region, initiator, target, cluster }
    }

    fn buffer(&self, bytes: &[u8]) -> Region {
        self.initiator.register(bytes, Access::NONE).unwrap()
    }
}

fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

/// Bytes that are never zero, and that repeat at no power of two.
fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8 + 1).collect()
}
