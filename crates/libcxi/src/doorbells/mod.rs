//! Carries a client's doorbells to the NIC.
//!
//! On a card they are stores to BAR 0, compiled into the client, so no function of ours runs. A
//! queue's doorbell holds a position, of which only the last matters, so it is plain memory that a
//! thread polls. Every store to a counting event matters, so those are [trapped](trap).

mod commands;
mod events;
mod pace;
#[cfg(target_arch = "x86_64")]
mod store;
mod trap;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex};

use commands::CommandDoorbell;
pub(crate) use events::EventDoorbell;
use huygens_bus::{BackgroundThread, Bus, Memory, lock};
use huygens_cassini::bar::BarOffset;
use huygens_cassini::{CommandQueueId, CountingEventId};
use pace::Pace;
use trap::Trap;

use crate::error::Result;
use crate::once::Once;
use crate::system;

#[derive(Debug)]
pub(crate) struct Doorbells {
    bus: Bus,
    /// Held from reading a doorbell to ringing it, so that no position overtakes a later one.
    watched: Mutex<Watched>,
    trap: Once<&'static Trap>,
    /// Wakes the thread when there is something to watch.
    has_grown: Condvar,
    /// A call has found or made work, so more is likely to follow.
    is_astir: AtomicBool,
}

#[derive(Debug, Default)]
struct Watched {
    commands: BTreeMap<BarOffset, CommandDoorbell>,
    events: BTreeMap<BarOffset, Arc<EventDoorbell>>,
    /// How many doorbells there are, those of counting events included.
    count: usize,
    launches: Vec<(BarOffset, u64)>,
}

/// A doorbell reaches the NIC until this is dropped.
#[derive(Debug)]
pub(crate) struct Watch {
    offset: BarOffset,
    doorbells: Arc<Doorbells>,
}

impl Doorbells {
    /// Starts the thread, which lasts as long as the process.
    pub(crate) fn start(bus: &Bus) -> Result<Arc<Self>> {
        let doorbells = Arc::new(Self {
            bus: bus.clone(),
            watched: Mutex::default(),
            trap: Once::default(),
            has_grown: Condvar::new(),
            is_astir: AtomicBool::new(false),
        });
        let relay = Arc::clone(&doorbells);
        BackgroundThread::spawn("huygens-bells", &bus.fork_guard, move || relay.run())?;
        Ok(doorbells)
    }

    /// `public` is the caller's `cxi_cq`.
    pub(crate) fn watch_commands(
        self: &Arc<Self>,
        queue: CommandQueueId,
        launch_page: Memory,
        public: Memory,
    ) -> Watch {
        let offset = BarOffset::launch_page(queue);
        lock(&self.watched).commands.insert(offset, CommandDoorbell::new(launch_page, public));
        self.watch(offset)
    }

    pub(crate) fn watch_events(self: &Arc<Self>, doorbell: Arc<EventDoorbell>) -> Watch {
        let offset = doorbell.offset();
        lock(&self.watched).events.insert(offset, doorbell);
        self.watch(offset)
    }

    /// Also gives the page that the caller is to store to.
    pub(crate) fn watch_counts(self: &Arc<Self>, id: CountingEventId) -> Result<(Watch, *mut u64)> {
        let trap = self.trap.get_or_make(|| Trap::set(&self.bus.fork_guard))?;
        Ok((self.watch(BarOffset::counting_event(id)), trap.page(id)))
    }

    fn watch(self: &Arc<Self>, offset: BarOffset) -> Watch {
        lock(&self.watched).count += 1;
        self.is_astir.store(true, Relaxed);
        self.has_grown.notify_one();
        Watch { offset, doorbells: Arc::clone(self) }
    }

    /// Returns once the NIC has every doorbell that was rung before the call, as a register read
    /// does on a card.
    pub(crate) fn catch_up(&self) {
        if self.forward(&mut lock(&self.watched)) {
            self.bus.scheduler.step();
            self.is_astir.store(true, Relaxed);
        }
    }

    /// Commands are read first and launched last, so that the NIC runs none before it has the
    /// acknowledgements and counts that the client stored earlier. In the same way transmit queues
    /// are read before target queues and launched after them, so no send overtakes an append.
    fn forward(&self, Watched { commands, events, launches, .. }: &mut Watched) -> bool {
        let moved = commands.iter_mut().filter_map(|(&offset, bell)| Some((offset, bell.take()?)));
        launches.extend(moved);
        let mut was_rung = !launches.is_empty();
        for doorbell in events.values() {
            was_rung |= doorbell.forward();
        }
        if let Some(trap) = self.trap.get() {
            was_rung |= trap.drain(|offset, value| self.bus.bar.write(offset, value));
        }
        launches.drain(..).rev().for_each(|(offset, slot)| self.bus.bar.write(offset, slot));
        was_rung
    }

    fn run(&self) {
        system::sleep_precisely();
        let mut pace = Pace::new();
        loop {
            let watched = self.has_grown.wait_while(lock(&self.watched), |it| it.count == 0);
            let was_rung = watched.is_ok_and(|mut watched| self.forward(&mut watched));
            let worked = self.bus.scheduler.step();
            pace.follow(self.is_astir.swap(false, Relaxed) || was_rung || worked);
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watched = lock(&self.doorbells.watched);
        watched.commands.remove(&self.offset);
        if let Some(doorbell) = watched.events.remove(&self.offset) {
            doorbell.disconnect();
        }
        watched.count -= 1;
    }
}
