//! A NIC in this process, in real time.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use huygens_bus::{
    BackgroundThread, Bus, BusError, EmptyPolls, FabricManager, Findings, Network, Observer,
    RandomSource, Route, Scheduler, Signal, Timestamp, lock, try_lock,
};
use huygens_cassini::{Chip, NodeId};
use huygens_sim_fabric::shared_memory::FabricId;
use huygens_sim_fabric::tcp;
use huygens_sim_fabric::trees::Trees;
use huygens_sim_host::DirectHost;
use huygens_sim_nic::Defects;

use crate::card::{Card, Slot, Wiring};
use crate::faults::{Faults, Saboteur};
use crate::files::Files;
use crate::port::{Port, TICK};
use crate::standby::{Duty, RealTime, Shared, Standby};
use crate::temperament::{Prompt, Strict, Temperament};

/// Where nothing is made to be lost, a peer that has not answered is most likely just not running.
const PACKET_TIMEOUT: Duration = Duration::from_millis(150);

/// How to make a NIC in this process.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InProcess {
    /// The generation to model.
    pub chip: Chip,
    /// The fabric to join. NICs meet only within one fabric of one user.
    pub fabric: FabricId,
    /// The NIC's address. `None` picks one that is free.
    pub node: Option<NodeId>,
    /// The settings of its TCP cable. With none, it reaches only this host.
    pub tcp: Option<tcp::Settings>,
    /// The settings of strict mode. With none, the NIC is as fast as it can be.
    pub strict: Option<Strict>,
    /// What is wrong with the NIC.
    pub defects: Defects,
    /// What goes wrong while it runs.
    pub faults: Faults,
    /// What the files that it makes persistent stand for.
    pub files: Files,
    /// Fixes the choices that the faults, strict mode and a power cut leave to chance. `None`
    /// picks one.
    pub seed: Option<u64>,
}

impl InProcess {
    /// A Cassini 1 with any free address on the fabric of this name.
    pub fn on_fabric(name: &[u8]) -> Self {
        Self {
            chip: Chip::Cassini1,
            fabric: FabricId::named(name),
            node: None,
            tcp: None,
            strict: None,
            defects: Defects::default(),
            faults: Faults::none(),
            files: Files::default(),
            seed: None,
        }
    }

    /// Powers the NIC on and plugs it in. It is unplugged when the last part of its bus is dropped.
    ///
    /// # Errors
    /// If the address is taken, the TCP cable cannot listen, or the process is out of descriptors,
    /// memory or threads.
    pub fn attach(&self) -> Result<Bus, BusError> {
        tracing::debug!("simulating {self:?}");
        let random = RandomSource::new()?;
        let seed = self.seed.unwrap_or_else(|| random.draw());
        let Some(strict) = &self.strict else {
            return self.attach_with(Prompt, DirectHost::default(), random, seed);
        };
        let findings = Findings::default();
        let (temperament, host) = strict.build(&findings, seed)?;
        Ok(Bus { findings, ..self.attach_with(temperament, host, random, seed)? })
    }

    fn attach_with<T: Temperament>(
        &self,
        temperament: T,
        host: T::Host,
        random: RandomSource,
        seed: u64,
    ) -> Result<Bus, BusError> {
        let mut port = Port::join(self.fabric, self.node)?;
        if let Some(settings) = &self.tcp {
            port.cable.listen(settings)?;
        }
        let (node, route, watcher) = (port.node, port.cable.route(), port.cable.watcher());
        let shared = Arc::new(Shared {
            origin: Instant::now(),
            wake_up: Signal::new()?,
            is_polled: AtomicBool::new(false),
            is_tick_due: AtomicBool::new(false),
            must_stop: AtomicBool::new(false),
            empty_polls: EmptyPolls::default(),
        });
        let saboteur = Saboteur::if_needed(node, &self.faults, seed, shared.now()).map(Box::new);
        let packet_timeout =
            if saboteur.is_some() { self.faults.packet_timeout(TICK) } else { PACKET_TIMEOUT };
        let wiring = RealTime {
            port,
            temperament,
            trees: Trees::new(node),
            saboteur,
            shared: Arc::clone(&shared),
            duty: Duty::Working,
        };
        let slot = Slot::new(self.chip, node, wiring, host)?;
        lock(&slot.machine).nic.plant(self.defects);
        lock(&slot.machine).nic.number_connections_after(random.draw() as u32);
        let standby = Standby { slot: Arc::clone(&slot), shared: Arc::clone(&shared), watcher };
        let runtime = Runtime {
            thread: BackgroundThread::spawn("huygens-nic", &slot.fork_guard, move || {
                standby.run();
            })?,
            shared,
            random,
            node,
            route,
            packet_timeout,
        };
        let bus = Card { runtime, slot }.into_bus();
        Ok(Bus { persistence: self.files.on_top_of(bus.persistence, node, seed), ..bus })
    }
}

#[derive(Debug)]
struct Runtime {
    thread: BackgroundThread,
    shared: Arc<Shared>,
    random: RandomSource,
    node: NodeId,
    route: Route,
    packet_timeout: Duration,
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.thread.stop(|| {
            self.shared.must_stop.store(true, Relaxed);
            self.shared.wake_up.raise();
        });
    }
}

impl<T: Temperament> Scheduler for Card<RealTime<T>, Runtime> {
    fn now(&self) -> Timestamp {
        self.runtime.shared.now()
    }

    fn random(&self) -> u64 {
        self.runtime.random.draw()
    }

    fn poll(&self) {
        self.runtime.shared.empty_polls.note(Scheduler::step(self));
    }

    #[inline(always)]
    fn step(&self) -> bool {
        if self.slot.fork_guard.is_inherited() {
            return false;
        }
        self.runtime.shared.is_polled.store(true, Relaxed);
        let mut worked = false;
        if let Some(machine) = try_lock(&self.slot.machine).as_deref_mut() {
            machine.wiring.note_use(&mut machine.nic);
            worked = self.slot.step(machine);
        }
        self.slot.run_chores();
        worked
    }

    fn hand_over(&self) {
        if !self.slot.fork_guard.is_inherited() && !self.slot.put_thread_on_call() {
            self.runtime.shared.is_polled.store(false, Relaxed);
            self.runtime.shared.wake_up.raise();
        }
    }

    fn sleep(&self, signal: &Signal, deadline: Timestamp) {
        self.hand_over();
        signal.wait(self.now().until(deadline));
    }
}

impl<T: Temperament> Network for Card<RealTime<T>, Runtime> {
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
        self.runtime.route
    }

    fn packet_timeout(&self) -> Duration {
        self.runtime.packet_timeout
    }

    fn connect(&self, node: NodeId, route: &Route) -> Result<(), BusError> {
        // An agent connects for each reply, and on one host that need not take the lock.
        if *route == self.runtime.route {
            return Ok(());
        }
        self.slot.fork_guard.check()?;
        lock(&self.slot.machine).wiring.port.cable.connect(node, route)
    }
}
