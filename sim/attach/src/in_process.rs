//! A NIC in this process, in real time.
//!
//! Whoever rings a doorbell or polls steps the NIC. A standby thread looks once a millisecond
//! whether anyone still does. If not, it steps the NIC itself, and when there is nothing to do it
//! sleeps until a peer, a timeout or the application wakes it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use huygens_bus::{
    BackgroundThread, Bus, BusError, EmptyPolls, FabricManager, Findings, Network, Observer,
    RandomSource, Route, Scheduler, Signal, Timestamp, lock, try_lock,
};
use huygens_cassini::{Chip, NodeId};
use huygens_sim_fabric::shared_memory::{FabricId, SocketWatcher};
use huygens_sim_fabric::tcp;
use huygens_sim_fabric::trees::Trees;
use huygens_sim_host::DirectHost;
use huygens_sim_nic::{Defects, Nic};

use crate::card::{Card, Slot, Wiring};
use crate::faults::{Faults, Saboteur};
use crate::files::Files;
use crate::port::{LINGER, Port, TICK};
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
            is_thread_asleep: false,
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

/// What the application's threads and the standby thread share outside the machine's lock.
/// The flags are hints: whatever must not be missed is decided under that lock.
#[derive(Debug)]
struct Shared {
    origin: Instant,
    wake_up: Signal,
    /// The application has used the NIC since the standby thread last looked.
    is_polled: AtomicBool,
    /// Set by the standby thread, so that a poller need not read the clock to know.
    is_tick_due: AtomicBool,
    must_stop: AtomicBool,
    empty_polls: EmptyPolls,
}

impl Shared {
    fn now(&self) -> Timestamp {
        Timestamp::after_origin(self.origin.elapsed())
    }
}

#[derive(Debug)]
struct RealTime<T> {
    port: Port,
    trees: Trees,
    temperament: T,
    saboteur: Option<Box<Saboteur>>,
    shared: Arc<Shared>,
    /// The standby thread will not look again until it is woken.
    is_thread_asleep: bool,
}

impl<T> RealTime<T> {
    #[cold]
    fn tick(&mut self, nic: &mut Nic) {
        let now = self.shared.now();
        self.port.tick(nic, now);
        self.trees.set_time(now);
    }

    fn note_thread_awake(&mut self) {
        self.is_thread_asleep = false;
        self.port.cable.stay_awake();
    }
}

impl<T: Temperament> Wiring for RealTime<T> {
    type Host = T::Host;

    #[inline]
    fn step(&mut self, nic: &mut Nic, host: &mut T::Host) -> bool {
        let Some(saboteur) = &mut self.saboteur else {
            let mut cable = self.trees.around(&mut self.port.cable);
            return self.temperament.step(nic, host, &mut cable, || self.shared.now());
        };
        let now = self.shared.now();
        nic.set_time(now);
        saboteur.step(nic, &mut self.port.cable, now, |nic, cable| {
            self.temperament.step(nic, host, &mut self.trees.around(cable), || now)
        })
    }

    fn trees(&mut self) -> &mut Trees {
        &mut self.trees
    }

    #[inline]
    fn note_use(&mut self, nic: &mut Nic) {
        self.shared.is_polled.store(true, Relaxed);
        if self.is_thread_asleep {
            self.note_thread_awake();
            self.shared.wake_up.raise();
        }
        if self.shared.is_tick_due.load(Relaxed) {
            self.shared.is_tick_due.store(false, Relaxed);
            self.tick(nic);
        }
    }
}

/// The thread that takes over when the application is not polling.
struct Standby<T: Temperament> {
    slot: Arc<Slot<RealTime<T>>>,
    shared: Arc<Shared>,
    watcher: SocketWatcher,
}

impl<T: Temperament> Standby<T> {
    fn run(&self) {
        while !self.shared.must_stop.load(Relaxed) {
            if self.shared.is_polled.swap(false, Relaxed) {
                self.stand_by();
            } else {
                self.work_until_idle();
                self.sleep();
            }
        }
    }

    fn stand_by(&self) {
        self.shared.is_tick_due.store(true, Relaxed);
        if self.watcher.wait(&self.shared.wake_up, TICK) {
            lock(&self.slot.machine).wiring.port.cable.serve_sockets();
        }
    }

    fn is_relieved(&self) -> bool {
        self.shared.is_polled.load(Relaxed) || self.shared.must_stop.load(Relaxed)
    }

    fn work_until_idle(&self) {
        let (mut last_work, mut last_tick) = (Instant::now(), Instant::now());
        while !self.is_relieved() {
            let now = Instant::now();
            let mut guard = lock(&self.slot.machine);
            let machine = &mut *guard;
            if now - last_tick >= TICK {
                last_tick = now;
                machine.wiring.port.cable.serve_sockets();
                machine.wiring.tick(&mut machine.nic);
            }
            let worked = self.slot.step(machine);
            drop(guard);
            let ran_chores = self.slot.run_chores();
            if ran_chores {
                // Their use of the NIC was this thread's own. A poller will say so again.
                self.shared.is_polled.store(false, Relaxed);
            }
            if ran_chores || worked {
                last_work = now;
            } else if now - last_work < LINGER {
                thread::yield_now();
            } else {
                return;
            }
        }
    }

    fn sleep(&self) {
        let mut guard = lock(&self.slot.machine);
        let machine = &mut *guard;
        if self.is_relieved() {
            return;
        }
        machine.wiring.tick(&mut machine.nic);
        let is_idle = !self.slot.step(machine) && !self.slot.has_due_chores();
        if is_idle && machine.wiring.port.cable.prepare_to_sleep() {
            machine.wiring.is_thread_asleep = true;
            let until = machine.wiring.port.next_deadline(&machine.nic);
            let held_until = machine.wiring.temperament.next_deadline(&machine.host);
            let engines_until = machine.wiring.trees.set_time(self.shared.now());
            let mishap = machine.wiring.saboteur.as_ref().and_then(|it| it.next_deadline());
            let until =
                [held_until, engines_until, mishap].into_iter().flatten().fold(until, Ord::min);
            drop(guard);
            self.watcher.wait(&self.shared.wake_up, self.shared.now().until(until));
            guard = lock(&self.slot.machine);
        }
        guard.wiring.note_thread_awake();
        guard.wiring.port.cable.serve_sockets();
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

    #[inline]
    fn step(&self) -> bool {
        if self.slot.fork_guard.is_inherited() {
            return false;
        }
        self.runtime.shared.is_polled.store(true, Relaxed);
        let worked = try_lock(&self.slot.machine).is_some_and(|mut guard| {
            let machine = &mut *guard;
            machine.wiring.note_use(&mut machine.nic);
            self.slot.step(machine)
        });
        self.slot.run_chores();
        worked
    }

    fn hand_over(&self) {
        if !self.slot.fork_guard.is_inherited() {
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
