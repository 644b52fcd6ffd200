//! The storage of a real process whose NIC is simulated.

use std::sync::{Arc, Weak};

use huygens_bus::{Job, Persistence, Platform, Worker};
use huygens_cassini::NodeId;
use huygens_sim_host::{Pace, RealStorage, Storage, Timeline};

/// What a real process's files stand for, which decides what a power cut leaves in them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Files {
    /// Themselves. They are really written and synced, and a cut loses all that was not.
    #[default]
    Real,
    /// Persistent memory behind a volatile cache. A cut keeps or loses each word that was not
    /// written back and fenced.
    CachedMemory,
}

/// Time passes by itself, and workers are the host's threads.
#[derive(Debug)]
struct RealPace(Arc<dyn Persistence>);

impl Files {
    pub(crate) fn on_top_of(
        self,
        host: Arc<dyn Persistence>,
        node: NodeId,
        seed: u64,
    ) -> Arc<dyn Persistence> {
        match self {
            Self::Real => RealStorage::around(host),
            Self::CachedMemory => {
                let storage = Storage::new(Platform::Cached, seed, node, Timeline::default());
                storage.mirror_to(Arc::clone(&host));
                storage.seam(Arc::new(RealPace(host)))
            }
        }
    }
}

impl Pace for RealPace {
    fn worker(&self, job: Weak<dyn Job>) -> Box<dyn Worker> {
        self.0.worker(job)
    }
}
