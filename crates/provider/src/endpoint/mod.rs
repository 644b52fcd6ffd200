//! Reliable datagram endpoints. Each is one of the library's endpoints, for RMA and atomics, and
//! one of its messengers.

mod atomics;
mod attendant;
mod backlog;
mod bindings;
mod directory;
mod express;
mod flushes;
mod groups;
mod ledger;
mod messages;
mod ordering;
mod progress;
mod request;
mod rma;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

pub(crate) use atomics::{AtomicCall, Family, element_bytes};
use backlog::Backlog;
pub(crate) use bindings::Binding;
use bindings::Bindings;
use directory::Directory;
pub(crate) use flushes::Extent;
use groups::Groups;
pub(crate) use groups::Membership;
use huygens::{Claim, Messenger};
use huygens_bus::{BiasedLock, lock};
use ledger::Ledger;
pub(crate) use messages::Match;
use ordering::Sequencer;
pub(crate) use request::{Request, Style, Target};

use crate::abi::{Code, Context, Flags};
use crate::addresses::Name;
use crate::domain::{Domain, PortLease};
use crate::error::{Error, Result};
use crate::offer::{MAX_RECEIVES, RECEIVE_DEFAULTS, TRANSMIT_DEFAULTS, Terms};
use crate::reader::Reader;

const DEFAULT_MIN_MULTI_RECV: usize = 64;
/// A list entry has 24 bits for it.
const MAX_MIN_MULTI_RECV: usize = (1 << 24) - 1;

#[derive(Debug)]
pub(crate) struct Endpoint {
    /// Set from when it is enabled until it is closed.
    active: BiasedLock<Option<Active>>,
    /// Taken before `active`, and held while it is enabled or closed.
    bindings: Mutex<Bindings>,
    transmit_defaults: AtomicU64,
    receive_defaults: AtomicU64,
    min_multi_recv: AtomicUsize,
    capabilities: Flags,
    order: crate::abi::Order,
    transmit_depth: usize,
    lease: PortLease,
    pub(crate) domain: Arc<Domain>,
}

/// An endpoint that has been enabled.
#[derive(Debug)]
pub(crate) struct Active {
    rma: huygens::Endpoint,
    messenger: Messenger,
    groups: Groups,
    ledger: Ledger,
    sequencer: Sequencer,
    backlog: Backlog,
    /// The messages that have been claimed and not yet received.
    claims: BTreeMap<Context, Claim>,
    /// `rma` may have a completion, now or later.
    has_accesses: bool,
    /// Rounds of progress since the messenger had its turn.
    rounds_without_messages: u8,
    /// The last access may still wait for its doorbell.
    has_deferred: bool,
    capabilities: Flags,
    addresses: Directory,
    domain: Arc<Domain>,
}

impl Endpoint {
    pub(crate) fn new(domain: Arc<Domain>, terms: &Terms) -> Result<Self> {
        Ok(Self {
            active: BiasedLock::new(None),
            bindings: Mutex::default(),
            transmit_defaults: terms.transmit.op_flags.bits().into(),
            receive_defaults: terms.receive.op_flags.bits().into(),
            min_multi_recv: DEFAULT_MIN_MULTI_RECV.into(),
            capabilities: terms.capabilities,
            order: terms.transmit.msg_order,
            transmit_depth: terms.transmit.size,
            lease: domain.lease_port()?,
            domain,
        })
    }

    pub(crate) fn name(&self) -> Result<Name> {
        Name::new(&self.domain.nic.address(), self.lease.number)
    }

    pub(crate) fn bind(&self, binding: Binding, flags: Flags) -> Result {
        let mut bindings = lock(&self.bindings);
        if self.active.lock().is_some() {
            return Err(Error::new(Code::EOPBADSTATE, "bind an endpoint before enabling it"));
        }
        bindings.add(binding, flags, &self.domain)
    }

    pub(crate) fn enable(self: &Arc<Self>) -> Result {
        let bindings = lock(&self.bindings);
        if self.active.lock().is_some() {
            return Ok(());
        }
        let (addresses, nic) = (bindings.check_complete()?, &self.domain.nic);
        let rma = nic.endpoint_with_depth(self.transmit_depth)?;
        let options = self.domain.settings.messenger().port(self.lease.port());
        let messenger = nic.messenger_with(&options.depth(MAX_RECEIVES))?;
        for waiter in bindings.waiters().filter(|waiter| waiter.can_sleep()) {
            waiter.watch(rma.wait_descriptor()?)?;
            waiter.watch(messenger.wait_descriptor()?)?;
        }
        *self.active.lock() = Some(Active {
            rma,
            messenger,
            groups: Groups::default(),
            ledger: Ledger::new(bindings.clone()),
            sequencer: Sequencer::new(self.order),
            backlog: Backlog::default(),
            claims: BTreeMap::new(),
            has_accesses: false,
            rounds_without_messages: 0,
            has_deferred: false,
            capabilities: self.capabilities,
            addresses: Directory::new(addresses),
            domain: Arc::clone(&self.domain),
        });
        bindings.waiters().for_each(|waiter| waiter.attach(Arc::<Self>::clone(self)));
        Ok(())
    }

    /// Waits for what it has sent to arrive. Nothing that is under way gets a completion.
    pub(crate) fn close(&self) {
        let mut bindings = lock(&self.bindings);
        bindings.waiters().for_each(|waiter| waiter.detach(self));
        let active = self.active.lock().take();
        drop(active);
        *bindings = Bindings::default();
    }

    /// The flags of the calls that take none, in the direction that `selector` names.
    pub(crate) fn defaults(&self, selector: Flags) -> Result<Flags> {
        Ok(Flags::from_bits_retain(self.defaults_for(selector)?.0.load(Relaxed)))
    }

    /// `flags` also name their direction.
    pub(crate) fn set_defaults(&self, flags: Flags) -> Result {
        let (defaults, known) = self.defaults_for(flags)?;
        let flags = (flags - Flags::SEND - Flags::RECV).only(known, "FI_SETOPSFLAG")?;
        defaults.store(flags.bits(), Relaxed);
        Ok(())
    }

    fn defaults_for(&self, selector: Flags) -> Result<(&AtomicU64, Flags)> {
        match (selector.contains(Flags::SEND), selector.contains(Flags::RECV)) {
            (true, false) => Ok((&self.transmit_defaults, TRANSMIT_DEFAULTS)),
            (false, true) => Ok((&self.receive_defaults, RECEIVE_DEFAULTS)),
            _ => Err(Error::invalid("name one of FI_TRANSMIT and FI_RECV")),
        }
    }

    pub(crate) fn min_multi_recv(&self) -> usize {
        self.min_multi_recv.load(Relaxed)
    }

    pub(crate) fn set_min_multi_recv(&self, bytes: usize) -> Result {
        if bytes > MAX_MIN_MULTI_RECV {
            return Err(Error::invalid("FI_OPT_MIN_MULTI_RECV must be under 16 MiB"));
        }
        self.min_multi_recv.store(bytes, Relaxed);
        Ok(())
    }

    /// Runs `post`, and if that finds no room, makes what room it can and runs it once more.
    #[inline(always)]
    fn attempt(&self, post: impl Fn(&mut Active) -> Result) -> Result {
        let mut active = self.active.lock();
        let Some(active) = active.as_mut() else {
            return Err(Error::new(Code::EOPBADSTATE, "the endpoint is not enabled; enable it"));
        };
        match post(active) {
            Err(error) if error.is_again() => active.attempt_again(post),
            outcome => outcome,
        }
    }
}

impl Active {
    #[cold]
    #[inline(never)]
    fn attempt_again(&mut self, post: impl Fn(&mut Self) -> Result) -> Result {
        self.progress(&mut Reader::default());
        post(self)
    }
}
