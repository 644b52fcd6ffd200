//! Giving NICs and programs their turns, and moving the clock when none has work.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use huygens_bus::{Timestamp, lock};
use huygens_cassini::NodeId;
use huygens_sim_fabric::switch::Switch;
use huygens_sim_host::{Storage, Timeline};
use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

use super::agenda::{Agenda, Party};
use super::faults::Newcomers;
use super::member::SwitchPort;
use super::program::{Pause, Program, ProgramId};
use crate::card::{Slot, Wiring};
use crate::faults::Saboteur;

/// The locks are taken in this order: a node's machine, `switch`, `agenda`. No other is taken while
/// one of the rest is held, and none is held while a program runs.
#[derive(Debug)]
pub(super) struct World {
    pub(super) switch: Mutex<Switch>,
    pub(super) agenda: Mutex<Agenda>,
    /// The NICs that have power.
    pub(super) slots: Mutex<BTreeMap<NodeId, Weak<Slot<SwitchPort>>>>,
    /// That of each host that there has been.
    pub(super) storage: Mutex<BTreeMap<NodeId, Storage>>,
    pub(super) random: Mutex<ChaCha8Rng>,
    pub(super) timeline: Timeline,
    pub(super) newcomers: Mutex<Newcomers>,
    programs: Mutex<Programs>,
}

#[derive(Debug, Default)]
struct Programs {
    alive: BTreeMap<ProgramId, Entry>,
    started: u64,
    running: Option<Arc<dyn Program>>,
}

#[derive(Debug)]
struct Entry {
    node: NodeId,
    program: Arc<dyn Program>,
    watches: Option<NodeId>,
}

/// Puts back the program that was running, even if the one that took over panics.
struct Interlude<'world>(&'world World, Option<Arc<dyn Program>>);

impl Drop for Interlude<'_> {
    fn drop(&mut self) {
        std::mem::swap(&mut lock(&self.0.programs).running, &mut self.1);
    }
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        Self {
            switch: Mutex::new(Switch::new(random.next_u64())),
            agenda: Mutex::default(),
            slots: Mutex::default(),
            storage: Mutex::default(),
            random: Mutex::new(random),
            timeline: Timeline::default(),
            newcomers: Mutex::default(),
            programs: Mutex::default(),
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        lock(&self.switch).now()
    }

    pub(super) fn draw(&self) -> u64 {
        lock(&self.random).next_u64()
    }

    pub(super) fn slot(&self, node: NodeId) -> Option<Arc<Slot<SwitchPort>>> {
        lock(&self.slots).get(&node)?.upgrade()
    }

    /// Lets the others run: until the pause ends if the caller is a program, and else for one turn.
    pub(super) fn wait(&self, pause: Pause) {
        if !self.suspend(pause) {
            self.turn(pause.until);
        }
    }

    /// Returns false if the caller is not a program that can wait.
    pub(super) fn suspend(&self, pause: Pause) -> bool {
        let running = lock(&self.programs).running.clone();
        running.is_some_and(|program| program.suspend(pause))
    }

    pub(super) fn is_in_program(&self) -> bool {
        lock(&self.programs).running.is_some()
    }

    /// Steps all that are due, and says whether any had work. If none had, moves the clock, but not
    /// beyond `limit`.
    pub(super) fn turn(&self, limit: Timestamp) -> bool {
        let (mut switch, mut agenda) = (lock(&self.switch), lock(&self.agenda));
        let now = switch.now();
        switch.take_wake_ups().for_each(|(node, time)| agenda.schedule(Party::Nic(node), time));
        let due = agenda.due(now);
        drop((agenda, switch));
        let mut worked = false;
        for party in due {
            if !lock(&self.agenda).take_turn(party, now) {
                continue;
            }
            match party {
                Party::Nic(node) => worked |= self.step_nic(node, now),
                Party::Program(id) => {
                    self.resume(id, now);
                    worked = true;
                }
            }
        }
        if !worked {
            let mut switch = lock(&self.switch);
            let mut agenda = lock(&self.agenda);
            switch.take_wake_ups().for_each(|(node, time)| agenda.schedule(Party::Nic(node), time));
            switch.advance_to(agenda.next_time().map_or(limit, |next| next.min(limit)));
            self.timeline.set_time(switch.now());
        }
        worked
    }

    fn step_nic(&self, node: NodeId, now: Timestamp) -> bool {
        let Some(slot) = self.slot(node) else { return false };
        let worked = self.step(&slot, node);
        let mut machine = lock(&slot.machine);
        machine.wiring.is_on_agenda = worked;
        let arrival = lock(&self.switch).next_arrival(node);
        let engines = machine.wiring.trees().set_time(now);
        let mishap = machine.wiring.saboteur.as_ref().and_then(Saboteur::next_deadline);
        let deadlines =
            [machine.nic.next_deadline(), machine.host.next_deadline(), arrival, engines, mishap];
        let soonest = now + Duration::from_nanos(1);
        let next = deadlines.into_iter().flatten().min().map(|next| next.max(soonest));
        if let Some(next) = if worked { Some(now) } else { next } {
            lock(&self.agenda).schedule(Party::Nic(node), next);
        }
        worked
    }

    /// A chore that has run counts as work, since it may have answered the NIC.
    pub(super) fn step(&self, slot: &Slot<SwitchPort>, node: NodeId) -> bool {
        let worked = slot.step(&mut lock(&slot.machine));
        let ran_chores = slot.run_chores() && !slot.has_due_chores();
        if worked || ran_chores {
            self.note_work(node, self.now());
        }
        worked || ran_chores
    }

    /// The NIC of `node` may have more to do, and those who watch it something to see.
    pub(super) fn note_work(&self, node: NodeId, now: Timestamp) {
        let mut agenda = lock(&self.agenda);
        agenda.schedule(Party::Nic(node), now);
        agenda.wake_watchers(node, now);
    }

    fn resume(&self, id: ProgramId, now: Timestamp) {
        let mut programs = lock(&self.programs);
        let Some(entry) = programs.alive.get_mut(&id) else { return };
        let (program, watched) = (Arc::clone(&entry.program), entry.watches.take());
        let interlude = Interlude(self, programs.running.replace(Arc::clone(&program)));
        drop(programs);
        if let Some(node) = watched {
            lock(&self.agenda).unwatch(node, id);
        }
        let pause = program.resume(now);
        drop(interlude);
        let Some(Pause { until, or_work_on }) = pause else { return self.remove_program(id) };
        match lock(&self.programs).alive.get_mut(&id) {
            Some(entry) => entry.watches = or_work_on,
            None => return,
        }
        let mut agenda = lock(&self.agenda);
        agenda.schedule(Party::Program(id), until);
        if let Some(node) = or_work_on {
            agenda.watch(node, id);
        }
    }

    /// It has no turn until it is given one.
    pub(super) fn add_program(&self, node: NodeId, program: Arc<dyn Program>) -> ProgramId {
        let mut programs = lock(&self.programs);
        programs.started += 1;
        let id = ProgramId(programs.started);
        programs.alive.insert(id, Entry { node, program, watches: None });
        id
    }

    pub(super) fn remove_program(&self, id: ProgramId) {
        let Some(entry) = lock(&self.programs).alive.remove(&id) else { return };
        lock(&self.agenda).cancel(Party::Program(id));
        entry.program.abandon();
    }

    pub(super) fn remove_programs_of(&self, node: NodeId) {
        let programs = lock(&self.programs);
        let of_node = programs.alive.iter().filter(|(_, entry)| entry.node == node);
        let ids: Vec<_> = of_node.map(|(&id, _)| id).collect();
        drop(programs);
        for id in ids {
            self.remove_program(id);
        }
    }
}
