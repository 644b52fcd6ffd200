//! A NIC's place on a fabric, and the upkeep that it needs in real time.

use std::time::Duration;

use huygens_bus::{BusError, Timestamp};
use huygens_cassini::NodeId;
use huygens_sim_fabric::Cables;
use huygens_sim_fabric::shared_memory::FabricId;
use huygens_sim_nic::Nic;

/// How often a busy NIC is told the time.
pub(crate) const TICK: Duration = Duration::from_millis(1);
/// How long polling goes on after the last work.
pub(crate) const LINGER: Duration = Duration::from_micros(50);
/// How often every link is looked at, hint or no hint. No sleep is longer.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// With a million ids to pick from, this many clashes in a row mean that something else is wrong.
const NODE_ID_ATTEMPTS: usize = 64;

#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) cable: Cables,
    pub(crate) node: NodeId,
    next_sweep: Timestamp,
}

impl Port {
    /// Joins `fabric` as `node`, or else under any id that is free.
    pub(crate) fn join(fabric: FabricId, node: Option<NodeId>) -> Result<Self, BusError> {
        let next_sweep = Timestamp::after_origin(SWEEP_PERIOD);
        let join = |node: NodeId| {
            if !node.is_unicast() {
                return Err(BusError::NodeIdNotUnicast(node));
            }
            Cables::join(fabric, node).map(|cable| Self { cable, node, next_sweep })
        };
        if let Some(node) = node {
            return join(node);
        }
        for _ in 0..NODE_ID_ATTEMPTS {
            let random = getrandom::u32().map_err(BusError::during("get random bytes"))?;
            match join(NodeId::wrapping(random as usize)) {
                Err(BusError::NodeIdInUse(_) | BusError::NodeIdNotUnicast(_)) => {}
                outcome => return outcome,
            }
        }
        join(NodeId::ZERO)
    }

    /// Tells the NIC the time, and tends the links.
    #[cold]
    pub(crate) fn tick(&mut self, nic: &mut Nic, now: Timestamp) {
        nic.set_time(now);
        self.cable.park_idle_links();
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_PERIOD;
            self.cable.sweep();
        }
    }

    /// When a sleeper must tick again.
    pub(crate) fn next_deadline(&self, nic: &Nic) -> Timestamp {
        nic.next_deadline().map_or(self.next_sweep, |deadline| deadline.min(self.next_sweep))
    }
}
