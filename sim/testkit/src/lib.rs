//! A cluster of simulated NICs for tests: many nodes in one thread, on a virtual clock, each with
//! the real driver and library. One seed and one sequence of calls give one run.
//!
//! ```
//! use huygens::Access;
//! use huygens_sim_testkit::Cluster;
//!
//! let mut cluster = Cluster::new(7);
//! let (initiator, target) = (cluster.add_node()?, cluster.add_node()?);
//! let region = target.allocate(8, Access::REMOTE_WRITE)?;
//! let remote = initiator.connect(&region.descriptor())?;
//!
//! cluster.start_trace();
//! initiator.endpoint()?.atomic_write(42, remote.at(0))?;
//! assert_eq!(region.load_u64(0)?, 42);
//! assert_eq!(cluster.take_trace().len(), 2, "a request and its response");
//! # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
//! ```
//!
//! Nothing runs by itself. Any node's polling or waiting moves all nodes and the clock, and so
//! does [`Cluster::run_for`]. A timeout of seconds passes in an instant.

#![forbid(unsafe_code)]

mod accelerator;

use std::error::Error;
use std::time::Duration;

pub use accelerator::{Accelerator, AcceleratorBuffer};
use huygens::{Chip, Domain, DomainBuilder, NodeId};
use huygens_sim_attach::VirtualFabric;
pub use huygens_sim_fabric::switch::{Crossing, Header};
pub use huygens_sim_fabric::{Request, RequestKind, Response};

/// The nodes' fabric and clock.
#[derive(Debug)]
pub struct Cluster {
    fabric: VirtualFabric,
    nodes_added: usize,
}

impl Cluster {
    /// A cluster with no nodes, at time zero. The seed fixes every delay and every key.
    pub fn new(seed: u64) -> Self {
        Self { fabric: VirtualFabric::new(seed), nodes_added: 0 }
    }

    /// Adds a Cassini 1 with the default settings. Nodes are numbered from 1, and one leaves the
    /// cluster when its domain and all made from it are dropped.
    ///
    /// # Errors
    /// If the host is out of memory.
    pub fn add_node(&mut self) -> Result<Domain, Box<dyn Error + Send + Sync>> {
        self.add_node_with(Chip::Cassini1, &Domain::builder())
    }

    /// Adds a node of either generation. The device and the fabric in `settings` are not used.
    ///
    /// # Errors
    /// If a setting is not valid, or the host is out of memory.
    pub fn add_node_with(
        &mut self,
        chip: Chip,
        settings: &DomainBuilder,
    ) -> Result<Domain, Box<dyn Error + Send + Sync>> {
        self.nodes_added += 1;
        Ok(settings.open_on(self.fabric.attach(chip, NodeId::wrapping(self.nodes_added))?)?)
    }

    /// The virtual time since the cluster was made.
    pub fn elapsed(&self) -> Duration {
        self.fabric.now().since_origin()
    }

    /// Lets every NIC run for `duration` of virtual time.
    pub fn run_for(&self, duration: Duration) {
        self.fabric.run_for(duration);
    }

    /// Lets packets travel in bursts of up to this many, as they do on shared memory. At first
    /// each travels alone, and so has its own place in a trace.
    pub fn set_burst_packets(&self, packets: u8) {
        self.fabric.set_burst_packets(packets);
    }

    /// Starts keeping a copy of every packet.
    pub fn start_trace(&self) {
        self.fabric.start_trace();
    }

    /// The packets sent since the trace was started or last taken, in the order sent.
    pub fn take_trace(&self) -> Vec<Crossing> {
        self.fabric.take_trace()
    }
}
