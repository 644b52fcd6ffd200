//! Parts of a bus that tell the driver something else than the card and its host do. The driver
//! needs no option for any of it.

use std::sync::Arc;
use std::time::Duration;

use huygens_bus::{Bar, BusError, Network, Route, Scheduler, Signal, Timestamp};
use huygens_cassini::NodeId;
use huygens_cassini::bar::BarOffset;

use crate::csr::Patch;

/// Loads that have some of their bits replaced.
#[derive(Debug)]
pub(super) struct AssumingBar {
    pub(super) bar: Arc<dyn Bar>,
    pub(super) patches: Vec<Patch>,
}

impl Bar for AssumingBar {
    fn read(&self, offset: BarOffset) -> u64 {
        let patches = self.patches.iter().filter(|patch| patch.offset == offset);
        patches.fold(self.bar.read(offset), |word, patch| word & !patch.mask | patch.bits)
    }

    fn write(&self, offset: BarOffset, value: u64) {
        self.bar.write(offset, value);
    }

    fn write_all(&self, stores: &[(BarOffset, u64)]) {
        self.bar.write_all(stores);
    }
}

/// A clock that is slower by `scale`, which stretches every timeout.
#[derive(Debug)]
pub(super) struct ScaledClock {
    pub(super) scheduler: Arc<dyn Scheduler>,
    pub(super) scale: f64,
}

fn stretched(time: Timestamp, factor: f64) -> Timestamp {
    let seconds = time.since_origin().as_secs_f64() * factor;
    Timestamp::after_origin(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

impl Scheduler for ScaledClock {
    fn now(&self) -> Timestamp {
        stretched(self.scheduler.now(), self.scale.recip())
    }

    fn random(&self) -> u64 {
        self.scheduler.random()
    }

    fn poll(&self) {
        self.scheduler.poll();
    }

    fn hand_over(&self) {
        self.scheduler.hand_over();
    }

    fn sleep(&self, signal: &Signal, deadline: Timestamp) {
        self.scheduler.sleep(signal, stretched(deadline, self.scale));
    }
}

/// A fabric whose port dictates the node id.
#[derive(Debug)]
pub(super) struct AssignedNode {
    pub(super) network: Arc<dyn Network>,
    pub(super) node: Option<NodeId>,
}

impl Network for AssignedNode {
    fn node_id(&self) -> Option<NodeId> {
        self.node.or_else(|| self.network.node_id())
    }

    fn route(&self) -> Route {
        self.network.route()
    }

    fn connect(&self, node: NodeId, route: &Route) -> Result<(), BusError> {
        self.network.connect(node, route)
    }
}
