//! One NIC's place in the world: its cable, and the parts of the seam that depend on time.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use huygens_bus::{
    BusError, FabricManager, Network, Observer, Route, Scheduler, Signal, Timestamp, lock,
};
use huygens_cassini::NodeId;
use huygens_sim_fabric::Cable;
use huygens_sim_fabric::trees::Trees;
use huygens_sim_host::{Posted, Steering};
use huygens_sim_nic::Nic;

use super::agenda::Party;
use super::program::Pause;
use super::world::World;
use crate::card::{Card, Wiring};
use crate::faults::Saboteur;
use crate::hesitation::Hesitation;

/// The furthest that one poll moves the clock, since the poller's own deadline is not known.
const LONGEST_POLL: Duration = Duration::from_micros(100);
/// Rounded down, about 4 ms on both chips: thousands of round trips.
const PACKET_TIMEOUT: Duration = Duration::from_millis(5);
/// A program may be going round several queues, so it waits only after this many empty polls.
const EMPTY_POLLS_PER_PAUSE: u32 = 4;

#[derive(Debug)]
pub(super) struct SwitchPort {
    world: Arc<World>,
    node: NodeId,
    trees: Trees,
    pub(super) hesitation: Option<Hesitation>,
    pub(super) saboteur: Option<Saboteur>,
    /// It has a turn at the present time. This spares a store to a register the agenda's lock.
    pub(super) is_on_agenda: bool,
    is_plugged: bool,
}

#[derive(Debug)]
pub(super) struct Member {
    world: Arc<World>,
    node: NodeId,
    empty_polls: AtomicU32,
}

impl SwitchPort {
    pub(super) fn plug(world: &Arc<World>, node: NodeId) -> Result<Self, BusError> {
        if !node.is_unicast() {
            return Err(BusError::NodeIdNotUnicast(node));
        }
        if !lock(&world.switch).plug(node) {
            return Err(BusError::NodeIdInUse(node));
        }
        let world = Arc::clone(world);
        Ok(Self {
            world,
            node,
            trees: Trees::new(node),
            hesitation: None,
            saboteur: None,
            is_on_agenda: false,
            is_plugged: true,
        })
    }

    /// The NIC does nothing from now on, and another may take its address.
    pub(super) fn unplug(&mut self) {
        if std::mem::take(&mut self.is_plugged) {
            lock(&self.world.switch).unplug(self.node);
            lock(&self.world.slots).remove(&self.node);
        }
    }
}

impl Wiring for SwitchPort {
    type Host = Posted<Steering>;

    fn step(&mut self, nic: &mut Nic, host: &mut Self::Host) -> bool {
        if !self.is_plugged {
            return false;
        }
        let mut switch = lock(&self.world.switch);
        let now = switch.now();
        nic.set_time(now);
        let landed = host.set_time(now);
        self.trees.set_time(now);
        let mut cable = switch.port(self.node);
        let hesitation = self.hesitation.as_mut();
        let worked = match &mut self.saboteur {
            Some(saboteur) => saboteur.step(nic, &mut cable, now, |nic, cable| {
                step(nic, host, &mut self.trees.around(cable), hesitation)
            }),
            None => step(nic, host, &mut self.trees.around(&mut cable), hesitation),
        };
        if worked || landed {
            self.world.note_work(self.node, now);
        }
        worked || landed
    }

    fn trees(&mut self) -> &mut Trees {
        &mut self.trees
    }

    fn note_use(&mut self, _: &mut Nic) {
        if !std::mem::replace(&mut self.is_on_agenda, true) {
            let now = self.world.now();
            lock(&self.world.agenda).schedule(Party::Nic(self.node), now);
        }
    }
}

fn step(
    nic: &mut Nic,
    host: &mut Posted<Steering>,
    cable: &mut impl Cable,
    hesitation: Option<&mut Hesitation>,
) -> bool {
    match hesitation {
        Some(hesitation) => hesitation.step(nic, host, cable),
        None => nic.step(host, cable),
    }
}

impl Drop for SwitchPort {
    fn drop(&mut self) {
        self.unplug();
    }
}

impl Member {
    pub(super) fn new(world: &Arc<World>, node: NodeId) -> Self {
        Self { world: Arc::clone(world), node, empty_polls: AtomicU32::new(0) }
    }

    fn wait(&self, until: Timestamp) {
        self.world.wait(Pause { until, or_work_on: Some(self.node) });
    }
}

impl Scheduler for Card<SwitchPort, Member> {
    fn now(&self) -> Timestamp {
        self.runtime.world.now()
    }

    fn random(&self) -> u64 {
        self.runtime.world.draw()
    }

    fn poll(&self) {
        let Member { world, node, empty_polls } = &self.runtime;
        if !self.slot.fork_guard.is_inherited() && world.step(&self.slot, *node) {
            return empty_polls.store(0, Relaxed);
        }
        let is_last = (empty_polls.fetch_add(1, Relaxed).wrapping_add(1))
            .is_multiple_of(EMPTY_POLLS_PER_PAUSE);
        if is_last || !world.is_in_program() {
            self.runtime.wait(self.now() + LONGEST_POLL);
        }
    }

    fn hand_over(&self) {}

    fn sleep(&self, signal: &Signal, deadline: Timestamp) {
        while !signal.wait(Duration::ZERO) && self.now() < deadline {
            self.runtime.wait(deadline);
        }
    }

    fn give_way(&self) -> bool {
        self.runtime.wait(self.now() + LONGEST_POLL);
        true
    }
}

impl Network for Card<SwitchPort, Member> {
    fn node_id(&self) -> Option<NodeId> {
        Some(self.runtime.node)
    }

    fn manager(&self) -> Option<&dyn FabricManager> {
        Some(self)
    }

    fn watch(&self, observer: Weak<dyn Observer>) {
        self.slot.watch(observer);
    }

    fn route(&self) -> Route {
        Route::LOCAL
    }

    fn packet_timeout(&self) -> Duration {
        PACKET_TIMEOUT
    }

    fn connect(&self, node: NodeId, route: &Route) -> Result<(), BusError> {
        if *route == Route::LOCAL { Ok(()) } else { Err(BusError::OtherFabric(node)) }
    }
}
