//! Groups and their collectives, with each member's program a task.

mod agreement;
mod failures;
mod joining;
mod lossy;
mod reference;

use std::time::Duration;

use huygens::{Domain, Group, JoinOptions, Members, Offloading};
use huygens_sim_testkit::{Cluster, Machine, Node, Task};

const PEER_TIMEOUT: Duration = Duration::from_millis(50);
const BOTH_WAYS: [Offloading; 2] = [Offloading::Required, Offloading::Never];

struct Job {
    nodes: Vec<Node>,
    cluster: Cluster,
}

impl Job {
    fn new(seed: u64, nodes: usize) -> Self {
        Self::with_peer_timeout(seed, nodes, PEER_TIMEOUT)
    }

    fn with_peer_timeout(seed: u64, nodes: usize, peer_timeout: Duration) -> Self {
        let mut cluster = Cluster::new(seed);
        let machine = Machine::default().settings(Domain::builder().peer_timeout(peer_timeout));
        let nodes = (0..nodes).map(|_| cluster.start(&machine).unwrap()).collect();
        Self { nodes, cluster }
    }

    fn members(&self, places: impl IntoIterator<Item = usize>) -> Members {
        Members::new(places.into_iter().map(|place| self.nodes[place].address())).unwrap()
    }

    fn everyone(&self) -> Members {
        self.members(0..self.nodes.len())
    }

    /// Starts `program` on every node, and gives it that node's place in the job.
    fn spawn<T: 'static>(
        &self,
        program: impl Fn(Node, usize) -> T + Clone + 'static,
    ) -> Vec<Task<T>> {
        let spawn = |(place, node): (usize, &Node)| {
            let program = program.clone();
            node.spawn(move |node| program(node, place))
        };
        self.nodes.iter().enumerate().map(spawn).collect()
    }

    fn run<T: 'static>(&self, program: impl Fn(Node, usize) -> T + Clone + 'static) -> Vec<T> {
        self.spawn(program).into_iter().map(|task| task.join().unwrap()).collect()
    }

    /// Has every node join one group, and then run `program`.
    fn run_in_group<T: 'static>(
        &self,
        offloading: Offloading,
        program: impl Fn(&Node, Group) -> T + Clone + 'static,
    ) -> Vec<T> {
        let (members, options) = (self.everyone(), JoinOptions::default().offloading(offloading));
        self.run(move |node, _| program(&node, node.join(&members, options).unwrap()))
    }
}
