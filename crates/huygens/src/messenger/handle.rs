//! Sharing an engine among threads, chores and its alarm; waiting for it; and closing it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use huygens_bus::{BiasedLock, Chore, InterruptTarget, Job, Scheduler, Signal};

use super::engine::Engine;
use super::{MessengerOptions, Port};
use crate::endpoint::POLL_BEFORE_SLEEPING;
use crate::error::Lift;
use crate::{Domain, Error, ErrorKind};

/// On a card a check takes a few microseconds.
const EMPTY_POLLS_PER_CHECK: u32 = 4096;
const SETUP_TIMEOUT: Duration = Duration::from_secs(10);

/// What the clones of a messenger share.
#[derive(Debug)]
pub(super) struct Handle {
    pub(super) domain: Domain,
    /// Made when someone first wants a descriptor.
    pub(super) listener: OnceLock<Arc<Signal>>,
    empty_polls: AtomicU32,
    cell: Arc<Cell>,
}

/// A chore may hold the last reference to this, but must not drop the engine. The handle takes it
/// out first.
#[derive(Debug, Default)]
struct Cell(BiasedLock<Option<Engine>>);

impl Chore for Cell {
    fn run(&self) {
        if let Some(engine) = self.0.lock().as_mut() {
            if engine.polling.must_end() {
                engine.rely_on_interrupts();
            }
            engine.tend();
        }
    }
}

impl Job for Cell {
    fn step(&self) -> bool {
        if let Some(engine) = self.0.lock().as_mut() {
            engine.forget_alarm();
            engine.tend();
        }
        false
    }
}

impl Handle {
    pub(super) fn open(domain: &Domain, options: &MessengerOptions) -> Result<Self, Error> {
        let cell = Arc::new(Cell::default());
        let weak = Arc::downgrade(&cell);
        let mut engine = Engine::open(domain, options, weak.clone(), weak.clone())?;
        if options.port != Port::COLLECTIVES {
            engine.shop.completions.layer.reporter = domain.reporter();
        }
        for station in engine.shop.queues.stations() {
            station.queue.set_interrupt(InterruptTarget::Run(weak.clone())).lift()?;
        }
        *cell.0.lock() = Some(engine);
        let this =
            Self { domain: domain.clone(), listener: OnceLock::new(), empty_polls: 0.into(), cell };
        let is_set_up = |engine: &mut Engine| (engine.unanswered_setup == 0).then_some(());
        this.block(SETUP_TIMEOUT, is_set_up)?
            .ok_or_else(|| this.silence("a messenger to open", SETUP_TIMEOUT))?;
        match this.with(|engine| Ok(engine.bind()))? {
            Err(huygens_driver::Error::InvalidArgument(_)) => Err(Error::invalid(format_args!(
                "the domain has a messenger on {} already; clone that, or choose another port",
                options.port
            ))),
            bound => bound.lift().map(|()| this),
        }
    }

    pub(super) fn scheduler(&self) -> &(dyn Scheduler + 'static) {
        &*self.domain.0.host.scheduler
    }

    pub(super) fn silence(&self, awaited: &'static str, waited: Duration) -> Error {
        Error::new(ErrorKind::TimedOut, self.domain.0.nic.explain_timeout(awaited, waited))
    }

    /// Now and then, finds out whether there is nothing because the device has failed.
    #[inline(always)]
    pub(super) fn note_empty_poll(&self) -> Result<(), Error> {
        // Threads may lose each other's counts, which only delays a check.
        let polls = self.empty_polls.load(Relaxed).wrapping_add(1);
        self.empty_polls.store(polls, Relaxed);
        if polls.is_multiple_of(EMPTY_POLLS_PER_CHECK) {
            self.domain.0.nic.check().lift()
        } else {
            Ok(())
        }
    }

    /// Whether there is no completion, and no work.
    #[inline(always)]
    pub(super) fn is_at_rest(&self) -> bool {
        !self.domain.0.host.fork_guard.is_inherited()
            && self.cell.0.lock().as_ref().is_some_and(Engine::is_at_rest)
    }

    /// Gives `act` the engine. Buffers that have ended are let go before this returns.
    #[inline(always)]
    pub(super) fn with<T>(
        &self,
        act: impl FnOnce(&mut Engine) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.domain.check_process()?;
        let mut guard = self.cell.0.lock();
        let engine = guard.as_mut().ok_or_else(|| Error::invalid("the messenger is closed"))?;
        let outcome = act(engine);
        if !engine.shop.completions.leftovers.is_empty() {
            let leftovers = std::mem::take(&mut engine.shop.completions.leftovers);
            drop(guard);
            drop(leftovers);
        }
        outcome
    }

    /// Makes one attempt, after a look at the events.
    pub(super) fn attempt<T>(
        &self,
        attempt: impl FnOnce(&mut Engine) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        self.with(|engine| {
            engine.poll();
            attempt(engine)
                .map_or_else(|| engine.check_healthy().map(|()| None), |value| Ok(Some(value)))
        })
    }

    /// Polls for a short while, and then sleeps, until `attempt` gives a value.
    pub(super) fn block<T>(
        &self,
        timeout: Duration,
        mut attempt: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let (scheduler, polling) = (self.scheduler(), timeout.min(POLL_BEFORE_SLEEPING));
        let (mut deadline, mut signal) = (None, None);
        loop {
            if let Some(outcome) =
                scheduler.poll_for(polling, || self.attempt(&mut attempt).transpose())
            {
                return outcome.map(Some);
            }
            self.domain.0.nic.check().lift()?;
            let now = scheduler.now();
            let deadline = *deadline.get_or_insert(now + timeout.saturating_sub(polling));
            if now >= deadline {
                return Ok(None);
            }
            // With no descriptor to be had, polling on still works.
            let Ok(signal) = signal.get_or_insert_with(|| Signal::new().map(Arc::new)) else {
                continue;
            };
            let mut due = None;
            let outcome = self.attempt(|engine| {
                engine.rely_on_interrupts();
                engine.tend();
                attempt(engine).or_else(|| {
                    signal.take();
                    engine.sleepers.push(Arc::clone(signal));
                    // A device that has gone, or was reset, does not interrupt to say so.
                    let check = (!engine.is_idle()).then(|| now + self.domain.0.peer_timeout / 4);
                    due = engine.shop.timer.next.into_iter().chain(check).min();
                    None
                })
            })?;
            if outcome.is_some() {
                return Ok(outcome);
            }
            scheduler.sleep(signal, due.map_or(deadline, |due| due.min(deadline)));
            self.with(|engine| {
                engine.sleepers.retain(|it| !Arc::ptr_eq(it, signal));
                Ok(())
            })?;
        }
    }

    /// Lets the sends arrive, shuts peers out, waits for the gets that they have set off, and gives
    /// the receipts for those.
    fn quiesce(&self) -> Result<(), Error> {
        let patience = self.domain.0.peer_timeout;
        let until = |timeout, is_done: fn(&Engine) -> bool| {
            self.block(timeout, |engine| {
                let was_backed_up = engine.is_backed_up();
                engine.shop.completions.ready.clear();
                engine.needs_round = true;
                (!was_backed_up && is_done(engine)).then_some(())
            })
        };
        until(patience, |engine| engine.sender.has_delivered_all())?;
        drop(self.with(|engine| Ok(std::mem::take(&mut engine.bindings)))?);
        self.domain.0.nic.flush();
        let timeout = 3 * patience + SETUP_TIMEOUT;
        until(timeout, |engine| !engine.receiver.is_busy())?
            .ok_or_else(|| self.silence("a rendezvous to end", timeout))?;
        until(patience, |engine| !engine.shop.notices.owes_receipt())?;
        // One that has failed reads no events, and so does not know of every get.
        self.with(|engine| engine.check_healthy())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.domain.0.host.fork_guard.is_inherited() {
            return std::mem::forget(Arc::clone(&self.cell));
        }
        if let Err(error) = self.quiesce() {
            tracing::warn!("dropping a messenger with messages under way: {error}");
            self.domain.0.nic.stop_reuse();
        }
        let engine = self.cell.0.lock().take();
        drop(engine);
    }
}
