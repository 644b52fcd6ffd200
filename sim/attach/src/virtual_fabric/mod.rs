//! NICs in one thread on a virtual clock.
//!
//! Nothing runs by itself. A node that polls and finds nothing gives a turn to every NIC and
//! [`Program`] that has work, and when none has the clock jumps to the next moment at which one will.

mod agenda;
mod faults;
mod member;
mod program;
mod world;

use std::sync::Arc;
use std::time::Duration;

use agenda::Party;
use huygens_bus::{Bus, BusError, Platform, Timestamp, lock};
use huygens_cassini::{Chip, NodeId};
use huygens_sim_fabric::switch::{Crossing, Links};
use huygens_sim_fabric::{Cable, Departure, Filling, Request, Response};
use huygens_sim_host::{
    DirectHost, HostSystem, Loss, Posted, Posting, Steering, Storage, Timeline,
};
use huygens_sim_nic::Defects;
use member::{Member, SwitchPort};
use program::StoragePace;
pub use program::{Pause, Program};
use world::World;

use crate::card::{Card, Machine, Slot};
use crate::hesitation::Hesitation;

/// A switch, a clock, and the NICs plugged into them. Clones refer to the same fabric.
///
/// Used from one thread, it does the same for the same seed and the same calls.
#[derive(Clone, Debug)]
pub struct VirtualFabric(Arc<World>);

/// What surrounds one NIC of a [`VirtualFabric`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct VirtualHost {
    /// What its storage is. A host keeps the storage that it first had. The default is `Cached`.
    pub platform: Platform,
    /// How it holds the NIC's writes back. By default it does not.
    pub posting: Posting,
    /// A write-back, a store or a sync takes between half of this and all of it.
    pub storage_step: Duration,
}

impl Default for VirtualHost {
    fn default() -> Self {
        let storage_step = Duration::from_nanos(500);
        Self { platform: Platform::Cached, posting: Posting::default(), storage_step }
    }
}

impl VirtualFabric {
    /// A fabric with no NICs, at time zero.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(World::new(seed)))
    }

    /// Powers a NIC on and plugs it in. It is unplugged when the last part of its bus is dropped.
    ///
    /// # Errors
    /// If the address is taken, or is not one that a NIC can have.
    pub fn attach(&self, chip: Chip, node: NodeId) -> Result<Bus, BusError> {
        self.attach_in(&VirtualHost::default(), chip, node)
    }

    /// Like [`Self::attach`], in a host of the caller's choice.
    ///
    /// # Errors
    /// As [`Self::attach`].
    pub fn attach_in(&self, host: &VirtualHost, chip: Chip, node: NodeId) -> Result<Bus, BusError> {
        let world = &self.0;
        let port = SwitchPort::plug(world, node)?;
        let fresh = Storage::new(host.platform, world.draw(), node, world.timeline.clone());
        let storage = lock(&world.storage).entry(node).or_insert(fresh).clone();
        let steering = Steering::new(DirectHost::default(), storage.clone());
        let slot = Slot::new(chip, node, port, Posted::new(steering, host.posting, world.draw()))?;
        lock(&world.slots).insert(node, Arc::downgrade(&slot));
        self.welcome(node);
        let persistence = storage.seam(Arc::new(StoragePace {
            world: Arc::downgrade(world),
            node,
            longest_step: host.storage_step,
            process: slot.fork_guard.clone(),
        }));
        Ok(Bus { persistence, ..Card { runtime: Member::new(world, node), slot }.into_bus() })
    }

    /// The virtual time.
    pub fn now(&self) -> Timestamp {
        self.0.now()
    }

    /// Lets every NIC and program run for `duration` of virtual time.
    pub fn run_for(&self, duration: Duration) {
        let until = self.now() + duration;
        if !self.0.suspend(Pause { until, or_work_on: None }) {
            while self.0.turn(until) || self.now() < until {}
        }
    }

    /// Lets the others run for a moment, which ends by `until`, and as soon as `node` has had work.
    pub fn wait_for_work(&self, node: NodeId, until: Timestamp) {
        self.0.wait(Pause { until, or_work_on: Some(node) });
    }

    /// Has `program` run on the host of `node`, from the next turn on.
    pub fn start_program(&self, node: NodeId, program: Arc<dyn Program>) {
        let (id, now) = (self.0.add_program(node, program), self.now());
        lock(&self.0.agenda).schedule(Party::Program(id), now);
    }

    /// Ends the process on `node`, with its NIC and its programs. The host's caches stay.
    pub fn kill(&self, node: NodeId) {
        self.stop(node, Posted::end_process, Storage::end_process);
    }

    /// Like [`Self::kill`], but the caches go too. Says what the storage lost.
    pub fn cut_power(&self, node: NodeId) -> Vec<Loss> {
        self.stop(node, Posted::cut_power, Storage::cut_power)
    }

    fn stop<T: Default>(
        &self,
        node: NodeId,
        with_nic: fn(&mut Posted<Steering>) -> T,
        without_nic: fn(&Storage) -> T,
    ) -> T {
        let outcome = match self.0.slot(node) {
            Some(slot) => {
                slot.fork_guard.end_process();
                let mut machine = lock(&slot.machine);
                machine.wiring.unplug();
                with_nic(&mut machine.host)
            }
            None => self.storage(node).as_ref().map(without_nic).unwrap_or_default(),
        };
        self.0.remove_programs_of(node);
        outcome
    }

    /// The storage of the host of `node`, if there has been one.
    pub fn storage(&self, node: NodeId) -> Option<Storage> {
        lock(&self.0.storage).get(&node).cloned()
    }

    /// What every host's storage has seen.
    pub fn timeline(&self) -> &Timeline {
        &self.0.timeline
    }

    /// Sets how long the packets that are sent from now on take.
    pub fn set_links(&self, links: Links) {
        lock(&self.0.switch).set_links(links);
    }

    /// Loses every packet to or from `node`, those under way included.
    pub fn cut_link(&self, node: NodeId) {
        lock(&self.0.switch).cut_link(node);
    }

    /// Undoes [`Self::cut_link`].
    pub fn restore_link(&self, node: NodeId) {
        lock(&self.0.switch).restore_link(node);
    }

    /// Makes the host of `node` answer "not yet" to this share of its NIC's DMA, picked by seed.
    /// At 100 percent the NIC stands still, and packets wait at its port.
    pub fn set_hesitation(&self, node: NodeId, percent: u32) {
        let seed = self.0.draw();
        let hesitation = (percent > 0).then(|| Hesitation::new(percent, seed));
        self.change(node, |machine| machine.wiring.hesitation = hesitation);
    }

    /// Plants a fault: from now on the host of `node` withdraws pages without an ATS invalidation.
    /// It keeps the old pages alive, so what a stale translation reaches was never freed.
    pub fn omit_invalidations(&self, node: NodeId) {
        self.change(node, |machine| machine.host.core().address_spaces.omits_invalidations = true);
    }

    /// Gives the NIC of `node` these defects, and resets it.
    pub fn plant(&self, node: NodeId, defects: Defects) {
        self.change(node, |machine| machine.nic.plant(defects));
    }

    fn change(&self, node: NodeId, change: impl FnOnce(&mut Machine<SwitchPort>)) {
        if let Some(slot) = self.0.slot(node) {
            change(&mut lock(&slot.machine));
            self.0.note_work(node, self.now());
        }
    }

    /// Sends any request to `node`, as if from the port of the request's `source`.
    pub fn inject(&self, node: NodeId, request: &Request, payload: &[u8]) -> Departure {
        lock(&self.0.switch).port(request.source).send(node, request, |room| {
            room.copy_from(payload);
            Filling::Done
        })
    }

    /// Sends any response to `to`, as if `from` had given it. Its payload is all ones.
    pub fn inject_response(&self, from: NodeId, to: NodeId, response: &Response) {
        lock(&self.0.switch).inject_response(from, to, response);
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
