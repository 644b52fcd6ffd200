//! A cluster of simulated nodes for tests, in one thread and on a virtual clock, each with the real
//! driver and library. One seed and one sequence of calls give one run.
//!
//! Run a protocol as [tasks](Node::spawn), cut the [power](Node::cut_power) or a
//! [link](Node::cut_link), [restart](Node::restart) the node, and check what it holds:
//!
//! ```
//! use std::time::Duration;
//!
//! use huygens::{Access, Level, Operation};
//! use huygens_sim_testkit::{Cluster, Machine};
//!
//! for seed in 0..20 {
//!     let mut cluster = Cluster::new(seed);
//!     let client = cluster.start(&Machine::default())?;
//!     let server = cluster.start(&Machine::default())?;
//!     let counter = server.create_persistent("counter", 8)?;
//!     let region = server.register_persistent(&counter, Access::all())?;
//!     let remote = client.connect(&region.descriptor())?;
//!
//!     let counting = client.spawn(move |client| {
//!         let mut endpoint = client.endpoint().unwrap();
//!         let commit = |count| Operation::atomic_write(count, remote.at(0)).until(Level::Commit);
//!         (1..).take_while(|&count| endpoint.run(commit(count)).is_ok()).count() as u64
//!     });
//!     cluster.run_for(Duration::from_micros(10 + seed));
//!     server.cut_power();
//!     let acknowledged = counting.join().unwrap();
//!
//!     let mut count = [0; 8];
//!     server.restart()?.open_persistent("counter")?.read(0, &mut count)?;
//!     assert!(acknowledged > 0 && u64::from_le_bytes(count) >= acknowledged);
//! }
//! # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
//! ```
//!
//! If a test panics, its cluster prints its seed and its [timeline](Cluster::timeline).
//!
//! Nothing runs by itself. Any node's polling or waiting moves all nodes and the clock, and so
//! does [`Cluster::run_for`]. A timeout of seconds passes in an instant.

mod accelerator;
pub mod crashtest;
mod machine;
mod node;
mod packet;
mod task;

use std::error::Error;
use std::time::Duration;

pub use accelerator::{Accelerator, AcceleratorBuffer};
use huygens::{Chip, Domain, DomainBuilder, NodeId};
use huygens_sim_attach::VirtualFabric;
pub use huygens_sim_attach::{FaultCounts, Faults, Loss, Stage};
pub use huygens_sim_fabric::switch::Links;
pub use machine::Machine;
pub use node::Node;
pub use packet::{Packet, PacketKind};
pub use task::Task;

type BoxedError = Box<dyn Error + Send + Sync>;

/// The nodes' fabric and clock. Dropping it kills the nodes that it has [started](Self::start).
///
/// ```
/// use huygens::{Access, Atomic};
/// use huygens_sim_testkit::{Cluster, Faults};
///
/// let mut cluster = Cluster::new(7);
/// cluster.set_faults(&Faults::none().loss(0.2).duplication(0.2));
/// let (client, server) = (cluster.add_node()?, cluster.add_node()?);
/// let total = server.allocate(8, Access::REMOTE_WRITE)?;
/// let (remote, mut endpoint) = (client.connect(&total.descriptor())?, client.endpoint()?);
///
/// // Lost packets are resent, and repeated ones are not applied twice.
/// for _ in 0..50 {
///     endpoint.atomic(Atomic::Sum(1_u64), remote.at(0))?;
/// }
/// assert_eq!(total.load_u64(0)?, 50);
/// assert!(cluster.fault_counts().lost > 0);
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
#[derive(Debug)]
pub struct Cluster {
    fabric: VirtualFabric,
    seed: u64,
    nodes_added: usize,
    started: Vec<NodeId>,
}

impl Cluster {
    /// A cluster with no nodes, at time zero. The seed fixes every delay and every key.
    pub fn new(seed: u64) -> Self {
        Self { fabric: VirtualFabric::new(seed), seed, nodes_added: 0, started: Vec::new() }
    }

    /// Powers a host on, and opens its NIC. Nodes are numbered from 1.
    ///
    /// # Errors
    /// If a setting is not valid, or the real host is out of memory.
    pub fn start(&mut self, machine: &Machine) -> Result<Node, BoxedError> {
        let id = self.next_id();
        self.started.push(id);
        Node::boot(&self.fabric, machine, id)
    }

    /// Adds a bare Cassini 1, whose host holds no write back and never fails. It leaves the cluster
    /// when its domain and all made from it are dropped.
    ///
    /// # Errors
    /// If the host is out of memory.
    pub fn add_node(&mut self) -> Result<Domain, BoxedError> {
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
    ) -> Result<Domain, BoxedError> {
        let id = self.next_id();
        Ok(settings.open_on(self.fabric.attach(chip, id)?)?)
    }

    fn next_id(&mut self) -> NodeId {
        self.nodes_added += 1;
        NodeId::wrapping(self.nodes_added)
    }

    /// Sets the latency and the bandwidth of every link, for the packets sent from now on.
    pub fn set_links(&self, links: Links) {
        self.fabric.set_links(links);
    }

    /// Gives every node these faults in place of any that it had, those started later included.
    pub fn set_faults(&self, faults: &Faults) {
        self.fabric.set_faults(faults);
    }

    /// Gives one node these faults in place of any that it had, until it restarts.
    pub fn set_faults_of(&self, node: NodeId, faults: &Faults) {
        self.fabric.set_faults_of(node, faults);
    }

    /// How many packets the faults of the running nodes have hit.
    pub fn fault_counts(&self) -> FaultCounts {
        self.fabric.fault_counts()
    }

    /// A line for each write to storage, each write-back, sync, cut and [note](Node::note), and each
    /// write that a power cut destroyed, with the stage at which it did.
    pub fn timeline(&self) -> String {
        self.fabric.timeline().to_string()
    }

    /// The virtual time since the cluster was made.
    pub fn elapsed(&self) -> Duration {
        self.fabric.now().since_origin()
    }

    /// Lets every NIC and task run for `duration` of virtual time.
    pub fn run_for(&self, duration: Duration) {
        self.fabric.run_for(duration);
    }

    /// Lets packets travel in bursts of up to this many, as they do on shared memory. At first
    /// each travels alone, and so has its own place in a trace.
    #[doc(hidden)]
    pub fn set_burst_packets(&self, packets: u8) {
        self.fabric.set_burst_packets(packets);
    }

    /// Starts keeping a copy of every packet.
    pub fn start_trace(&self) {
        self.fabric.start_trace();
    }

    /// The packets sent since the trace was started or last taken, in the order sent.
    pub fn take_trace(&self) -> Vec<Packet> {
        self.fabric.take_trace().into_iter().map(Packet).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the cluster had seed {}\n{}", self.seed, self.timeline());
        }
        for &node in &self.started {
            self.fabric.kill(node);
        }
    }
}
