//! The parts of the seam that are not the PCI function.

use std::sync::Arc;

use crate::clock::RealTime;
use crate::physical_fabric::PhysicalFabric;
use crate::{Bus, BusError, Findings, ForkGuard, HostStorage, Network, Persistence, Scheduler};

/// What surrounds a NIC, which is all of a [`Bus`] that the layers above the driver use. A NIC
/// whose registers are another driver's has one too.
#[derive(Clone, Debug)]
pub struct Host {
    /// Time, chance and waiting.
    pub scheduler: Arc<dyn Scheduler>,
    /// The fabric that the NIC is cabled to.
    pub network: Arc<dyn Network>,
    /// Where the program's bugs are reported.
    pub findings: Findings,
    /// Its storage.
    pub persistence: Arc<dyn Persistence>,
    /// Tells the process that opened the NIC from its children.
    pub fork_guard: ForkGuard,
}

impl Host {
    /// This machine, around a NIC that works by itself and is cabled by someone else.
    ///
    /// # Errors
    /// If the kernel gives no random bytes.
    pub fn real(fork_guard: ForkGuard) -> Result<Self, BusError> {
        Ok(Self {
            scheduler: Arc::new(RealTime::new()?),
            network: Arc::new(PhysicalFabric),
            findings: Findings::default(),
            persistence: HostStorage::shared(&fork_guard),
            fork_guard,
        })
    }
}

impl Bus {
    /// The host around the function.
    pub fn host(&self) -> Host {
        let Self { scheduler, network, findings, persistence, fork_guard, .. } = self.clone();
        Host { scheduler, network, findings, persistence, fork_guard }
    }
}
