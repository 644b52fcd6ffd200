//! Host software on the virtual clock: the seam's workers, and whatever a test kit runs.

use std::fmt::Debug;
use std::sync::{Arc, Weak};
use std::time::Duration;

use huygens_bus::{BusError, ForkGuard, Job, Timestamp, Worker, lock};
use huygens_cassini::NodeId;
use huygens_sim_host::Pace;
use rand::RngExt;

use super::agenda::Party;
use super::world::World;

/// Code that takes turns with the NICs, as a thread of its node would.
pub trait Program: Debug + Send + Sync {
    /// Runs until it has to wait, or with `None` has ended.
    fn resume(&self, now: Timestamp) -> Option<Pause>;

    /// Called from within [`Self::resume`] when its code has to wait. Makes that call return
    /// `pause`, and returns at the next one. If it cannot do so, it returns false at once.
    fn suspend(&self, _pause: Pause) -> bool {
        false
    }

    /// Its process is gone, and it will not be resumed again.
    fn abandon(&self) {}
}

/// What a [`Program`] waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    /// It goes on at this time.
    pub until: Timestamp,
    /// Or as soon as this node's NIC, chores or workers have done anything.
    pub or_work_on: Option<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ProgramId(pub(super) u64);

/// The pace of one process's storage.
#[derive(Clone, Debug)]
pub(super) struct StoragePace {
    pub(super) world: Weak<World>,
    pub(super) node: NodeId,
    pub(super) longest_step: Duration,
    pub(super) process: ForkGuard,
}

#[derive(Debug)]
struct VirtualWorker {
    pace: StoragePace,
    id: Option<ProgramId>,
}

#[derive(Debug)]
struct Steps {
    pace: StoragePace,
    job: Weak<dyn Job>,
}

impl StoragePace {
    fn step_time(&self, world: &World) -> Duration {
        lock(&world.random).random_range(self.longest_step / 2..=self.longest_step)
    }
}

impl Pace for StoragePace {
    fn worker(&self, job: Weak<dyn Job>) -> Box<dyn Worker> {
        let world = self.world.upgrade().filter(|_| !self.process.is_inherited());
        let steps = Arc::new(Steps { pace: self.clone(), job });
        let id = world.map(|world| world.add_program(self.node, steps));
        Box::new(VirtualWorker { pace: self.clone(), id })
    }

    fn let_time_pass(&self) {
        if let Some(world) = self.world.upgrade() {
            world.suspend(Pause { until: world.now() + self.step_time(&world), or_work_on: None });
        }
    }
}

impl Program for Steps {
    fn resume(&self, now: Timestamp) -> Option<Pause> {
        let (world, job) = (self.pace.world.upgrade()?, self.job.upgrade()?);
        let has_more = job.step();
        lock(&world.agenda).wake_watchers(self.pace.node, now);
        let wait = if has_more { self.pace.step_time(&world) } else { Duration::MAX };
        Some(Pause { until: now + wait, or_work_on: None })
    }
}

impl Worker for VirtualWorker {
    fn wake(&self, delay: Duration) -> Result<(), BusError> {
        if let (Some(world), Some(id)) = (self.pace.world.upgrade(), self.id) {
            let time =
                world.now() + if delay.is_zero() { self.pace.step_time(&world) } else { delay };
            lock(&world.agenda).schedule(Party::Program(id), time);
        }
        Ok(())
    }
}

impl Drop for VirtualWorker {
    fn drop(&mut self) {
        if let (Some(world), Some(id)) = (self.pace.world.upgrade(), self.id) {
            world.remove_program(id);
        }
    }
}
