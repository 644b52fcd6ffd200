//! Who steps a NIC that runs in real time.
//!
//! Whoever rings a doorbell or polls steps the NIC. A standby thread looks once a millisecond
//! whether anyone still does. If not, it steps the NIC itself, and when there is nothing to do it
//! sleeps until a peer, a timeout or the application wakes it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use huygens_bus::{EmptyPolls, Signal, Timestamp, lock, try_lock};
use huygens_sim_fabric::shared_memory::SocketWatcher;
use huygens_sim_fabric::trees::Trees;
use huygens_sim_nic::Nic;

use crate::card::{Slot, Wiring};
use crate::faults::Saboteur;
use crate::port::{LINGER, Port, TICK};
use crate::temperament::Temperament;

/// What the application's threads and the standby thread share outside the machine's lock.
/// The flags are hints: whatever must not be missed is decided under that lock.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) origin: Instant,
    pub(crate) wake_up: Signal,
    /// The application has used the NIC since the standby thread last looked.
    pub(crate) is_polled: AtomicBool,
    /// Set by the standby thread, so that a poller need not read the clock to know.
    pub(crate) is_tick_due: AtomicBool,
    pub(crate) must_stop: AtomicBool,
    pub(crate) empty_polls: EmptyPolls,
}

impl Shared {
    pub(crate) fn now(&self) -> Timestamp {
        Timestamp::after_origin(self.origin.elapsed())
    }
}

#[derive(Debug)]
pub(crate) struct RealTime<T> {
    pub(crate) port: Port,
    pub(crate) trees: Trees,
    pub(crate) temperament: T,
    pub(crate) saboteur: Option<Box<Saboteur>>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) duty: Duty,
}

/// What the standby thread does, or will do as soon as it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    /// It steps the NIC.
    Working,
    /// It looks once a tick whether the application still does.
    StandingBy,
    /// The same, but the application has stopped, and a peer's packet wakes it.
    OnCall,
    /// It will not look again until it is woken.
    Asleep,
}

impl<T> RealTime<T> {
    #[cold]
    fn tick(&mut self, nic: &mut Nic) {
        let now = self.shared.now();
        self.port.tick(nic, now);
        self.trees.set_time(now);
    }

    /// Someone steps the NIC from now on, so peers need wake nobody.
    fn resume(&mut self, duty: Duty) {
        self.duty = duty;
        self.port.cable.stay_awake();
    }

    #[cold]
    fn relieve_sleeper(&mut self) {
        let was_asleep = self.duty == Duty::Asleep;
        self.resume(Duty::StandingBy);
        if was_asleep {
            self.shared.wake_up.raise();
        }
    }

    fn serve_sockets(&mut self) {
        self.port.cable.serve_sockets();
        if self.duty == Duty::OnCall {
            self.shared.is_polled.store(false, Relaxed);
        }
    }
}

impl<T: Temperament> RealTime<T> {
    #[inline(never)]
    fn step_with_faults(&mut self, nic: &mut Nic, host: &mut T::Host) -> bool {
        let Some(saboteur) = &mut self.saboteur else { return false };
        let now = self.shared.now();
        nic.set_time(now);
        saboteur.step(nic, &mut self.port.cable, now, |nic, cable| {
            self.temperament.step(nic, host, &mut self.trees.around(cable), || now)
        })
    }
}

impl<T: Temperament> Wiring for RealTime<T> {
    type Host = T::Host;

    #[inline]
    fn step(&mut self, nic: &mut Nic, host: &mut T::Host) -> bool {
        if self.saboteur.is_some() {
            return self.step_with_faults(nic, host);
        }
        let mut cable = self.trees.around(&mut self.port.cable);
        self.temperament.step(nic, host, &mut cable, || self.shared.now())
    }

    fn trees(&mut self) -> &mut Trees {
        &mut self.trees
    }

    #[inline(always)]
    fn note_use(&mut self, nic: &mut Nic) {
        self.shared.is_polled.store(true, Relaxed);
        if matches!(self.duty, Duty::OnCall | Duty::Asleep) {
            self.relieve_sleeper();
        }
        if self.shared.is_tick_due.load(Relaxed) {
            self.shared.is_tick_due.store(false, Relaxed);
            self.tick(nic);
        }
    }
}

/// The thread that takes over when the application is not polling.
pub(crate) struct Standby<T: Temperament> {
    pub(crate) slot: Arc<Slot<RealTime<T>>>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) watcher: SocketWatcher,
}

impl<T: Temperament> Standby<T> {
    pub(crate) fn run(&self) {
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
            lock(&self.slot.machine).wiring.serve_sockets();
        }
    }

    fn is_relieved(&self) -> bool {
        self.shared.is_polled.load(Relaxed) || self.shared.must_stop.load(Relaxed)
    }

    fn work_until_idle(&self) {
        lock(&self.slot.machine).wiring.resume(Duty::Working);
        let (mut last_work, mut last_tick) = (Instant::now(), Instant::now());
        while !self.is_relieved() {
            let now = Instant::now();
            let mut guard = lock(&self.slot.machine);
            let machine = &mut *guard;
            if now - last_tick >= TICK {
                last_tick = now;
                machine.wiring.serve_sockets();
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
            machine.wiring.duty = Duty::StandingBy;
            return;
        }
        machine.wiring.tick(&mut machine.nic);
        let is_idle = !self.slot.step(machine) && !self.slot.has_due_chores();
        if is_idle && machine.wiring.port.cable.prepare_to_sleep() {
            machine.wiring.duty = Duty::Asleep;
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
        if guard.wiring.duty != Duty::OnCall {
            guard.wiring.resume(Duty::StandingBy);
        }
        guard.wiring.serve_sockets();
    }
}

impl<T: Temperament> Slot<RealTime<T>> {
    /// Leaves an idle NIC to the standby thread without waking it, which would take a core from
    /// someone for longer than many a wait lasts. Returns false if it has to be woken after all.
    pub(crate) fn put_thread_on_call(&self) -> bool {
        let Some(mut guard) = try_lock(&self.machine) else { return false };
        let machine = &mut *guard;
        let can_wait = matches!(machine.wiring.duty, Duty::StandingBy | Duty::OnCall)
            && !self.step(machine)
            && !self.has_due_chores()
            // These have deadlines within a tick.
            && machine.wiring.saboteur.is_none()
            && machine.wiring.temperament.next_deadline(&machine.host).is_none();
        let is_on_call = can_wait && machine.wiring.port.cable.prepare_to_sleep();
        if is_on_call {
            machine.wiring.duty = Duty::OnCall;
        }
        is_on_call
    }
}
