//! What all groups of a domain share. Polling any of them moves them all, so members of
//! overlapping groups can wait in different orders.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use huygens_bus::{Signal, Timestamp, lock};

use super::run::MAX_LENT_SENDS;
use super::seat::{GroupName, Seat};
use super::wire::Wire;
use crate::{Domain, Error, ErrorKind};

/// How many collectives in flight the groups of one domain can reserve between them.
pub(super) const MAX_IN_FLIGHT: usize = 256;
/// Each may wait with a receive and its lent sends. What ends by itself shares the one left over.
const QUEUE_DEPTH: usize = MAX_IN_FLIGHT * (1 + MAX_LENT_SENDS + 1);
/// One thread sleeps on the NIC's interrupts. Any other looks this often.
const NAP: Duration = Duration::from_millis(1);

/// What a domain keeps for its groups, present and past.
#[derive(Debug, Default)]
pub(crate) struct GroupBook {
    engine: Weak<Engine>,
    /// An engine has the port of the collectives, though it may be still opening or now closing.
    is_port_taken: bool,
    /// How often it has joined each list of members under each tag.
    joins: BTreeMap<(u64, u64), u64>,
}

#[derive(Debug)]
pub(super) struct Engine {
    /// No chore takes it, and it is not held across a sleep.
    state: Mutex<State>,
    pub(super) domain: Domain,
    /// After `state`, which has the port open.
    _lease: PortLease,
}

/// Keeps [`GroupBook::is_port_taken`] set.
#[derive(Debug)]
struct PortLease(Domain);

#[derive(Debug)]
pub(super) struct State {
    pub(super) seats: BTreeMap<GroupName, Seat>,
    pub(super) wire: Wire,
    /// The signal on which a thread sleeps, which only that thread may lower.
    sleeper: Option<Arc<Signal>>,
}

impl Domain {
    /// Counts a join of these members under this tag, and says how many came before it.
    pub(super) fn count_join(&self, members: u64, tag: u64) -> u64 {
        let mut book = lock(&self.0.groups);
        let joins = book.joins.entry((members, tag)).or_default();
        std::mem::replace(joins, *joins + 1)
    }
}

impl Engine {
    /// It lasts as long as any group does.
    pub(super) fn of(domain: &Domain) -> Result<Arc<Self>, Error> {
        // Opening and closing wait for the NIC, so the book is not held meanwhile.
        let share_or_lease = || {
            let mut book = lock(&domain.0.groups);
            book.engine.upgrade().map(ControlFlow::Break).or_else(|| {
                let was_taken = std::mem::replace(&mut book.is_port_taken, true);
                (!was_taken).then(|| ControlFlow::Continue(PortLease(domain.clone())))
            })
        };
        let patience = 6 * domain.0.peer_timeout + Duration::from_secs(30);
        let lease = match domain.0.host.scheduler.poll_for(patience, share_or_lease) {
            Some(ControlFlow::Break(engine)) => return Ok(engine),
            Some(ControlFlow::Continue(lease)) => lease,
            None => {
                let reason = "another thread is stuck in joining or leaving a group; join later";
                return Err(Error::new(ErrorKind::TimedOut, reason));
            }
        };
        let state =
            State { seats: BTreeMap::new(), wire: Wire::open(domain, QUEUE_DEPTH)?, sleeper: None };
        let engine =
            Arc::new(Self { state: Mutex::new(state), domain: domain.clone(), _lease: lease });
        lock(&domain.0.groups).engine = Arc::downgrade(&engine);
        Ok(engine)
    }

    pub(super) fn now(&self) -> Timestamp {
        self.domain.0.host.scheduler.now()
    }

    pub(super) fn lock(&self) -> Result<MutexGuard<'_, State>, Error> {
        self.domain.check_process()?;
        Ok(lock(&self.state))
    }

    /// Sleeps until `group` may have a completion, or at the latest until `deadline`.
    pub(super) fn sleep(&self, group: GroupName, deadline: Timestamp) -> Result<(), Error> {
        let (scheduler, mut state, now) = (&self.domain.0.host.scheduler, self.lock()?, self.now());
        if let Some(signal) = state.sleeper.clone() {
            drop(state);
            scheduler.sleep(&signal, deadline.min(now + NAP));
            return Ok(());
        }
        // With no descriptor or interrupt to be had, polling on still works.
        let Ok(Some(signal)) = state.arm(group, now) else { return Ok(()) };
        let times = state.seats.values().filter_map(|seat| seat.next_time(now));
        let until = times.fold(deadline, Timestamp::min);
        state.sleeper = Some(Arc::clone(&signal));
        drop(state);
        scheduler.sleep(&signal, until);
        self.lock()?.sleeper = None;
        Ok(())
    }
}

impl Drop for PortLease {
    fn drop(&mut self) {
        if self.0.check_process().is_ok() {
            lock(&self.0.0.groups).is_port_taken = false;
        }
    }
}

impl State {
    /// Takes all that the NIC has reported, and moves every group as far as it can go.
    pub(super) fn advance(&mut self, now: Timestamp) {
        let Self { seats, wire, sleeper } = self;
        while let Some(report) = wire.take().transpose() {
            match report {
                Ok((label, outcome)) => {
                    if let Some(seat) = seats.get_mut(&label.group) {
                        seat.hear(wire, label, outcome, now);
                    }
                }
                Err(error) => {
                    let failure = super::failure::Failure::from(error);
                    let sound = seats.values_mut().filter(|seat| seat.failure.is_none());
                    sound.for_each(|seat| seat.fail(wire, failure.clone()));
                    break;
                }
            }
        }
        for seat in seats.values_mut() {
            seat.advance(wire, now);
        }
        if let Some(signal) = sleeper
            && seats.values().any(|seat| !seat.ended.is_empty())
        {
            signal.raise();
        }
    }

    /// Gives the signal to sleep on, unless there is something to do first.
    fn arm(&mut self, group: GroupName, now: Timestamp) -> Result<Option<Arc<Signal>>, Error> {
        self.advance(now);
        let (signal, mut may_sleep) = self.wire.arm()?;
        for seat in
            self.seats.values_mut().filter(|seat| seat.is_waiting() && seat.failure.is_none())
        {
            may_sleep &= seat.offload.as_mut().map_or(Ok(true), |offload| offload.arm(&signal))?;
        }
        may_sleep &= self.seats.get(&group).is_none_or(|seat| seat.ended.is_empty());
        Ok(may_sleep.then_some(signal))
    }
}
