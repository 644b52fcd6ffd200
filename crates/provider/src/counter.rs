//! Counters. An endpoint's own operations are counted here as they end, in 64 bits. Peers' accesses
//! are counted by the NIC, and added in when the counter is read.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::abi::{Code, CounterAttributes, Flags};
use crate::domain::Domain;
use crate::error::{Error, Result};
use crate::reader::Reader;
use crate::waiter::{Rest, Source, Waiter};

/// One of a counter's two values.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Tally {
    Successes,
    Failures,
}

#[derive(Debug)]
pub(crate) struct Counter {
    /// For each [`Tally`], what is added to the NIC's count. They wrap.
    tallies: [AtomicU64; 2],
    /// It has changed since it was last read.
    has_news: AtomicBool,
    /// Made when it is first bound to peers' accesses.
    in_nic: OnceLock<huygens::Counter>,
    pub(crate) waiter: Waiter,
    pub(crate) domain: Arc<Domain>,
}

/// The NIC's count changes with no word to any descriptor.
#[derive(Debug)]
struct SilentCount;

impl Source for SilentCount {
    fn progress(&self, _: &mut Reader<'_>) {}

    fn prepare_to_sleep(&self) -> Rest {
        Rest::Nap
    }
}

impl Counter {
    pub(crate) fn new(domain: Arc<Domain>, attributes: &CounterAttributes) -> Result<Self> {
        attributes.flags.only(Flags::empty(), "a counter")?;
        if attributes.events != 0 {
            return Err(Error::new(Code::ENOSYS, "a counter counts only FI_CNTR_EVENTS_COMP"));
        }
        Ok(Self {
            tallies: Default::default(),
            has_news: false.into(),
            in_nic: OnceLock::new(),
            waiter: Waiter::new(attributes.wait_obj)?,
            domain,
        })
    }

    pub(crate) fn in_nic(&self) -> Result<&huygens::Counter> {
        if let Some(counter) = self.in_nic.get() {
            return Ok(counter);
        }
        let fresh = self.domain.nic.counter()?;
        let counter = self.in_nic.get_or_init(|| fresh);
        self.waiter.attach(Arc::new(SilentCount));
        Ok(counter)
    }

    #[inline]
    pub(crate) fn add(&self, tally: Tally, amount: u64) {
        self.tallies[tally as usize].fetch_add(amount, SeqCst);
        self.announce();
    }

    pub(crate) fn set(&self, tally: Tally, value: u64) -> Result {
        let in_nic = self.nics_counts()?[tally as usize];
        self.tallies[tally as usize].store(value.wrapping_sub(in_nic), SeqCst);
        self.announce();
        Ok(())
    }

    pub(crate) fn read(&self, tally: Tally) -> Result<u64> {
        self.waiter.progress(&mut Reader::default());
        Ok(self.values()?[tally as usize])
    }

    /// Waits for `threshold` successes. A failure in the meantime ends that with `FI_EAVAIL`.
    pub(crate) fn wait(&self, threshold: u64, timeout: Option<Duration>) -> Result {
        let [_, earlier_failures] = self.values()?;
        let attempt = || match self.values() {
            Ok([successes, _]) if successes >= threshold => Some(Ok(())),
            Ok([_, failures]) if failures == earlier_failures => None,
            Ok(_) => Some(Err(Error::routine(Code::EAVAIL))),
            Err(error) => Some(Err(error)),
        };
        self.waiter.block(timeout, attempt).unwrap_or(Err(Error::routine(Code::ETIMEDOUT)))
    }

    pub(crate) fn may_sleep(&self) -> Result<bool> {
        let may_sleep = self.waiter.can_leave_it_to_the_descriptor()?;
        Ok(!self.has_news.swap(false, SeqCst) && may_sleep)
    }

    #[inline]
    fn announce(&self) {
        if self.waiter.can_sleep() {
            self.has_news.store(true, SeqCst);
            self.waiter.wake();
        }
    }

    fn values(&self) -> Result<[u64; 2]> {
        self.has_news.store(false, Relaxed);
        let in_nic = self.nics_counts()?;
        Ok([0, 1].map(|tally| self.tallies[tally].load(SeqCst).wrapping_add(in_nic[tally])))
    }

    fn nics_counts(&self) -> Result<[u64; 2]> {
        let count = self.in_nic.get().map(huygens::Counter::read).transpose()?.unwrap_or_default();
        Ok([count.successes, count.failures.into()])
    }
}
