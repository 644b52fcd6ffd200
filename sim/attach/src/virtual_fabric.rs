//! NICs in one thread on a virtual clock.
//!
//! Nothing runs by itself. A node that polls and finds nothing gives every node a turn, and when
//! none has work the clock jumps to the next moment at which one will.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use huygens_bus::{Bus, BusError, Network, Route, Scheduler, Signal, Timestamp, lock};
use huygens_cassini::{Chip, NodeId};
use huygens_sim_fabric::switch::{Crossing, Switch};
use huygens_sim_fabric::{Cable, Departure, Filling, Request};
use huygens_sim_host::DirectHost;
use huygens_sim_nic::{Defects, Nic};
use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

use crate::card::{Card, Slot, Wiring};
use crate::hesitation::Hesitation;

/// The furthest that one poll moves the clock, since the poller's own deadline is not known.
const LONGEST_POLL: Duration = Duration::from_micros(100);

/// A switch, a clock, and the NICs plugged into them. Clones refer to the same fabric.
///
/// Used from one thread, it does the same for the same seed and the same calls.
#[derive(Clone, Debug)]
pub struct VirtualFabric(Arc<World>);

#[derive(Debug)]
struct World {
    /// Taken after a node's machine.
    switch: Arc<Mutex<Switch>>,
    slots: Mutex<Vec<Weak<Slot<SwitchPort>>>>,
    random: Mutex<ChaCha8Rng>,
}

#[derive(Debug)]
struct SwitchPort {
    switch: Arc<Mutex<Switch>>,
    node: NodeId,
    hesitation: Option<Hesitation>,
}

#[derive(Debug)]
struct Member {
    world: Arc<World>,
    node: NodeId,
}

impl VirtualFabric {
    /// A fabric with no NICs, at time zero.
    pub fn new(seed: u64) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let switch = Arc::new(Mutex::new(Switch::new(random.next_u64())));
        Self(Arc::new(World { switch, slots: Mutex::default(), random: Mutex::new(random) }))
    }

    /// Powers a NIC on and plugs it in. It is unplugged when the last part of its bus is dropped.
    ///
    /// # Errors
    /// If the address is taken, or is not one that a NIC can have.
    pub fn attach(&self, chip: Chip, node: NodeId) -> Result<Bus, BusError> {
        if !node.is_unicast() {
            return Err(BusError::NodeIdNotUnicast(node));
        }
        if !lock(&self.0.switch).plug(node) {
            return Err(BusError::NodeIdInUse(node));
        }
        let port = SwitchPort { switch: Arc::clone(&self.0.switch), node, hesitation: None };
        let slot = Slot::new(chip, node, port, DirectHost::default())?;
        let mut slots = lock(&self.0.slots);
        slots.retain(|slot| slot.strong_count() > 0);
        slots.push(Arc::downgrade(&slot));
        Ok(Card { runtime: Member { world: Arc::clone(&self.0), node }, slot }.into_bus())
    }

    /// The virtual time.
    pub fn now(&self) -> Timestamp {
        self.0.now()
    }

    /// Lets every NIC run for `duration` of virtual time.
    pub fn run_for(&self, duration: Duration) {
        let deadline = self.now() + duration;
        while self.0.turn(deadline) || self.now() < deadline {}
    }

    /// Makes the host of `node` answer "not yet" to this share of its NIC's DMA, picked by seed.
    /// At 100 percent the NIC stands still, and packets wait at its port.
    pub fn set_hesitation(&self, node: NodeId, percent: u32) {
        let seed = lock(&self.0.random).next_u64();
        for slot in self.0.slots() {
            let port = &mut lock(&slot.machine).wiring;
            if port.node == node {
                port.hesitation = (percent > 0).then(|| Hesitation::new(percent, seed));
            }
        }
    }

    /// Plants a fault: from now on the host of `node` withdraws pages without an ATS invalidation.
    /// It keeps the old pages alive, so what a stale translation reaches was never freed.
    pub fn omit_invalidations(&self, node: NodeId) {
        for slot in self.0.slots() {
            let mut machine = lock(&slot.machine);
            if machine.wiring.node == node {
                machine.host.address_spaces.omits_invalidations = true;
            }
        }
    }

    /// Gives the NIC of `node` these defects, and resets it.
    pub fn plant(&self, node: NodeId, defects: Defects) {
        for slot in self.0.slots() {
            let mut machine = lock(&slot.machine);
            if machine.wiring.node == node {
                machine.nic.plant(defects);
            }
        }
    }

    /// Sends any request to `node`, as if from the port of the request's `source`.
    pub fn inject(&self, node: NodeId, request: &Request, payload: &[u8]) -> Departure {
        lock(&self.0.switch).port(request.source).send(node, request, |room| {
            room.copy_from(payload);
            Filling::Done
        })
    }

    /// Lets packets travel in bursts of up to this many, as they do on shared memory. At first
    /// each travels alone.
    pub fn set_burst_packets(&self, packets: u8) {
        lock(&self.0.switch).set_burst_packets(packets);
    }

    /// Starts keeping a copy of every packet.
    pub fn start_trace(&self) {
        lock(&self.0.switch).start_trace();
    }

    /// The packets sent since the trace was started or last taken.
    pub fn take_trace(&self) -> Vec<Crossing> {
        lock(&self.0.switch).take_trace()
    }
}

impl World {
    fn now(&self) -> Timestamp {
        lock(&self.switch).now()
    }

    fn slots(&self) -> Vec<Arc<Slot<SwitchPort>>> {
        lock(&self.slots).iter().filter_map(Weak::upgrade).collect()
    }

    /// Steps every node, and says whether any had work. If none had, moves the clock, but not
    /// beyond `limit`.
    fn turn(&self, limit: Timestamp) -> bool {
        let slots = self.slots();
        let mut worked = false;
        for slot in &slots {
            worked |= step(slot);
        }
        if !worked {
            let deadlines = slots.iter().filter_map(|slot| lock(&slot.machine).nic.next_deadline());
            let next = deadlines.fold(limit, Timestamp::min);
            let mut switch = lock(&self.switch);
            let next = switch.next_arrival().map_or(next, |arrival| arrival.min(next));
            switch.advance_to(next);
        }
        worked
    }
}

/// A chore that has run counts as work, since it may have answered the NIC.
fn step(slot: &Slot<SwitchPort>) -> bool {
    let worked = slot.step(&mut lock(&slot.machine));
    let ran_chores = slot.run_chores() && !slot.has_due_chores();
    worked || ran_chores
}

impl Wiring for SwitchPort {
    type Host = DirectHost;

    fn step(&mut self, nic: &mut Nic, host: &mut DirectHost) -> bool {
        let mut switch = lock(&self.switch);
        nic.set_time(switch.now());
        let mut cable = switch.port(self.node);
        match &mut self.hesitation {
            Some(hesitation) => hesitation.step(nic, host, &mut cable),
            None => nic.step(host, &mut cable),
        }
    }
}

impl Drop for SwitchPort {
    fn drop(&mut self) {
        lock(&self.switch).unplug(self.node);
    }
}

impl Scheduler for Card<SwitchPort, Member> {
    fn now(&self) -> Timestamp {
        self.runtime.world.now()
    }

    fn random(&self) -> u64 {
        lock(&self.runtime.world.random).next_u64()
    }

    fn poll(&self) {
        if !step(&self.slot) {
            self.runtime.world.turn(self.now() + LONGEST_POLL);
        }
    }

    fn hand_over(&self) {}

    fn sleep(&self, signal: &Signal, deadline: Timestamp) {
        while !signal.wait(Duration::ZERO) && self.now() < deadline {
            self.runtime.world.turn(deadline);
        }
    }
}

impl Network for Card<SwitchPort, Member> {
    fn node_id(&self) -> Option<NodeId> {
        Some(self.runtime.node)
    }

    fn route(&self) -> Route {
        Route::LOCAL
    }

    fn connect(&self, node: NodeId, route: &Route) -> Result<(), BusError> {
        if *route == Route::LOCAL { Ok(()) } else { Err(BusError::OtherFabric(node)) }
    }
}
