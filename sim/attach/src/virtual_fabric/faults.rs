//! Giving faults to the NICs of a virtual fabric.

use huygens_bus::{InterruptTarget, Timestamp, lock};
use huygens_cassini::csr::{Register, event_engine, packet_tracking};
use huygens_cassini::{Layout, NodeId};
use huygens_sim_nic::Nic;

use super::VirtualFabric;
use crate::faults::Saboteur;
use crate::{FaultCounts, Faults};

/// No NIC opens more connections in one life than lie between two lives' first ones.
const CONNECTIONS_PER_LIFE: u32 = 1 << 16;

/// What the NICs that are yet to be attached get.
#[derive(Debug, Default)]
pub(super) struct Newcomers {
    faults: Option<(Faults, Timestamp)>,
    lives: u32,
}

impl VirtualFabric {
    /// Gives every NIC these faults in place of any that it had, those attached later included.
    /// For them too, times count from now.
    pub fn set_faults(&self, faults: &Faults) {
        lock(&self.0.newcomers).faults = Some((faults.clone(), self.now()));
        self.nodes().into_iter().for_each(|node| self.set_faults_of(node, faults));
    }

    /// Gives the NIC of `node` these faults in place of any that it had.
    pub fn set_faults_of(&self, node: NodeId, faults: &Faults) {
        self.afflict(node, faults, self.now());
    }

    /// How many packets the faults of the NICs that have power have hit.
    pub fn fault_counts(&self) -> FaultCounts {
        let slots = self.nodes().into_iter().filter_map(|node| self.0.slot(node));
        let counts = slots
            .filter_map(|slot| lock(&slot.machine).wiring.saboteur.as_ref().map(Saboteur::counts));
        counts.fold(FaultCounts::default(), std::ops::Add::add)
    }

    /// Plants a fault: the interrupt that runs the retry handler of `node` goes nowhere.
    pub fn stop_retry_handler(&self, node: NodeId) {
        fn read<L: Layout>(nic: &mut Nic, register: Register<L>) -> L {
            L::from_fn(|word| nic.read(register.offset().word(word)))
        }
        self.change(node, |machine| {
            let queue = read(&mut machine.nic, packet_tracking::RETRY_QUEUE).eq_handle();
            let vector = read(&mut machine.nic, event_engine::QUEUES.at(queue)).event_int_idx();
            machine.targets.insert(vector, InterruptTarget::Ignore);
        });
    }

    /// Readies a NIC that has just been attached.
    pub(super) fn welcome(&self, node: NodeId) {
        let mut newcomers = lock(&self.0.newcomers);
        newcomers.lives += 1;
        let (life, faults) = (newcomers.lives, newcomers.faults.clone());
        drop(newcomers);
        let first = life.wrapping_mul(CONNECTIONS_PER_LIFE);
        self.change(node, |machine| machine.nic.number_connections_after(first));
        if let Some((faults, start)) = faults {
            self.afflict(node, &faults, start);
        }
    }

    fn afflict(&self, node: NodeId, faults: &Faults, start: Timestamp) {
        let seed = self.0.draw();
        self.change(node, |machine| {
            let saboteur = &mut machine.wiring.saboteur;
            saboteur.get_or_insert_with(|| Saboteur::new(node, seed)).set_faults(faults, start);
        });
    }

    fn nodes(&self) -> Vec<NodeId> {
        lock(&self.0.slots).keys().copied().collect()
    }
}
