//! What an endpoint is bound to.

use std::sync::Arc;

use huygens_bus::lock;

use crate::abi::{Code, Flags};
use crate::addresses::AddressVector;
use crate::completion_queue::CompletionQueue;
use crate::counter::Counter;
use crate::domain::Domain;
use crate::error::{Error, Result};
use crate::event_queue::EventQueue;
use crate::waiter::Waiter;

/// What counters can be bound for. The endpoint counts the first four itself.
const COUNTED: [Flags; 6] =
    [Flags::SEND, Flags::RECV, Flags::READ, Flags::WRITE, Flags::REMOTE_READ, Flags::REMOTE_WRITE];
const COUNTED_HERE: usize = 4;

#[derive(Debug)]
pub(crate) enum Binding {
    Addresses(Arc<AddressVector>),
    Completions(Arc<CompletionQueue>),
    Counter(Arc<Counter>),
    Events(Arc<EventQueue>),
}

/// Where the completions of one direction go.
#[derive(Clone, Debug)]
pub(super) struct Outlet {
    pub(super) queue: Arc<CompletionQueue>,
    pub(super) is_selective: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Bindings {
    addresses: Option<Arc<AddressVector>>,
    pub(super) events: Option<Arc<EventQueue>>,
    transmits: Option<Outlet>,
    receives: Option<Outlet>,
    counters: [Option<Arc<Counter>>; COUNTED.len()],
}

impl Bindings {
    /// One that is refused changes nothing.
    pub(super) fn add(&mut self, binding: Binding, flags: Flags, domain: &Arc<Domain>) -> Result {
        let mut changed = self.clone();
        changed.add_in_steps(binding, flags, domain).map(|()| *self = changed)
    }

    fn add_in_steps(&mut self, binding: Binding, flags: Flags, domain: &Arc<Domain>) -> Result {
        match binding {
            Binding::Addresses(addresses) => {
                domain.check_is(&addresses.domain)?;
                fill(&mut self.addresses, addresses, "an address vector")
            }
            Binding::Events(events) => fill(&mut self.events, events, "an event queue"),
            Binding::Completions(queue) => {
                domain.check_is(&queue.domain)?;
                self.add_queue(queue, flags)
            }
            Binding::Counter(counter) => {
                domain.check_is(&counter.domain)?;
                self.add_counter(&counter, flags)
            }
        }
    }

    fn add_queue(&mut self, queue: Arc<CompletionQueue>, flags: Flags) -> Result {
        let directions = Flags::SEND | Flags::RECV;
        let known = directions | Flags::SELECTIVE_COMPLETION | Flags::COMPLETION;
        if !flags.only(known, "binding a completion queue")?.intersects(directions) {
            return Err(Error::new(Code::EBADFLAGS, "bind a queue for FI_TRANSMIT or FI_RECV"));
        }
        let outlet = Outlet { queue, is_selective: flags.contains(Flags::SELECTIVE_COMPLETION) };
        [(Flags::SEND, &mut self.transmits), (Flags::RECV, &mut self.receives)]
            .into_iter()
            .filter(|(direction, _)| flags.contains(*direction))
            .try_for_each(|(_, place)| fill(place, outlet.clone(), "a queue for that direction"))
    }

    fn add_counter(&mut self, counter: &Arc<Counter>, flags: Flags) -> Result {
        flags.only(COUNTED.into_iter().collect(), "binding a counter")?;
        for (kind, place) in COUNTED.into_iter().zip(&mut self.counters) {
            if flags.contains(kind) {
                fill(place, Arc::clone(counter), "a counter for that")?;
            }
        }
        lock(&counter.domain.arrivals).add_counter(flags, counter)
    }

    /// Gives the address vector, if all that an endpoint needs is there.
    pub(super) fn check_complete(&self) -> Result<Arc<AddressVector>> {
        let addresses = self.addresses.clone();
        let addresses =
            addresses.ok_or_else(|| Error::new(Code::ENOAV, "bind an address vector first"))?;
        if self.waiters().next().is_none() && self.counters.iter().all(Option::is_none) {
            return Err(Error::new(Code::ENOCQ, "bind a completion queue or a counter first"));
        }
        Ok(addresses)
    }

    /// Those that the endpoint feeds, some perhaps more than once.
    pub(super) fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        let outlets = [&self.transmits, &self.receives].into_iter().flatten();
        let counters = self.counters[..COUNTED_HERE].iter().flatten();
        outlets.map(|outlet| &outlet.queue.waiter).chain(counters.map(|counter| &counter.waiter))
    }

    /// Where a completion with these flags goes.
    #[inline]
    pub(super) fn outlet(&self, flags: Flags) -> Option<&Outlet> {
        let is_inbound = flags.intersects(Flags::RECV | Flags::MULTI_RECV | Flags::REMOTE_WRITE);
        if is_inbound { self.receives.as_ref() } else { self.transmits.as_ref() }
    }

    /// What counts a completion with these flags.
    #[inline]
    pub(super) fn counter(&self, flags: Flags) -> Option<&Counter> {
        let kind = COUNTED[..COUNTED_HERE].iter().position(|&kind| flags.contains(kind))?;
        self.counters[kind].as_deref()
    }
}

fn fill<T>(place: &mut Option<T>, value: T, what: &str) -> Result {
    if place.is_some() {
        return Err(Error::invalid(format_args!("the endpoint has {what} already")));
    }
    *place = Some(value);
    Ok(())
}
