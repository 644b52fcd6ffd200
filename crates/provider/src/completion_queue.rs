//! Completion queues. One grows as needed, so it is never overrun.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use huygens_bus::lock;

use crate::abi::{
    Code, CompletionQueueAttributes, ContextEntry, DataEntry, EntryFormat, FabricAddress, Flags,
    MessageEntry, TaggedEntry,
};
use crate::domain::Domain;
use crate::error::{Error, LastExplanation, Result};
use crate::waiter::Waiter;

/// How many unread entries hold up new operations, unless the program asks for more.
const MIN_CAPACITY: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) fields: TaggedEntry,
    pub(crate) source: FabricAddress,
    pub(crate) failure: Option<Box<Failure>>,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) error: Error,
    /// How many bytes of a message did not fit.
    pub(crate) overflow: usize,
}

impl Entry {
    #[inline]
    pub(crate) fn new(fields: TaggedEntry, result: Result) -> Self {
        let failure = result.err().map(|error| Box::new(Failure { error, overflow: 0 }));
        Self { fields, source: FabricAddress::NONE, failure }
    }
}

#[derive(Debug)]
pub(crate) struct CompletionQueue {
    entries: Mutex<VecDeque<Entry>>,
    /// The length of `entries`, for a look that takes no lock.
    length: AtomicUsize,
    capacity: usize,
    /// How much of a [`TaggedEntry`] its format has.
    pub(crate) entry_bytes: usize,
    is_signalled: AtomicBool,
    pub(crate) last_explanation: LastExplanation,
    pub(crate) waiter: Waiter,
    pub(crate) domain: Arc<Domain>,
}

impl CompletionQueue {
    pub(crate) fn new(domain: Arc<Domain>, attributes: &CompletionQueueAttributes) -> Result<Self> {
        attributes.flags.only(Flags::AFFINITY, "a completion queue")?;
        let entry_bytes = match attributes.format {
            EntryFormat::UNSPEC | EntryFormat::CONTEXT => size_of::<ContextEntry>(),
            EntryFormat::MSG => size_of::<MessageEntry>(),
            EntryFormat::DATA => size_of::<DataEntry>(),
            EntryFormat::TAGGED => size_of::<TaggedEntry>(),
            EntryFormat(other) => {
                return Err(Error::invalid(format_args!("there is no FI_CQ_FORMAT {other}")));
            }
        };
        Ok(Self {
            entries: Mutex::default(),
            length: 0.into(),
            capacity: attributes.size.max(MIN_CAPACITY),
            entry_bytes,
            is_signalled: false.into(),
            last_explanation: LastExplanation::default(),
            waiter: Waiter::new(attributes.wait_obj)?,
            domain,
        })
    }

    #[inline]
    pub(crate) fn push(&self, entry: Entry) {
        let mut entries = lock(&self.entries);
        entries.push_back(entry);
        self.length.store(entries.len(), Relaxed);
        drop(entries);
        self.waiter.wake();
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.length.load(Relaxed) >= self.capacity
    }

    /// Hands `store` up to `most` entries that are not failures, and says how many.
    #[inline]
    pub(crate) fn read(&self, most: usize, store: impl FnMut(usize, &Entry)) -> Result<usize> {
        if self.length.load(Relaxed) == 0 || most == 0 {
            self.waiter.progress();
        }
        if self.length.load(Relaxed) == 0 { Err(Error::AGAIN) } else { self.take(most, store) }
    }

    /// Like [`Self::read`], but gives `FI_EAGAIN` only after the timeout or a signal.
    pub(crate) fn read_blocking(
        &self,
        most: usize,
        timeout: Option<Duration>,
        mut store: impl FnMut(usize, &Entry),
    ) -> Result<usize> {
        let attempt = || match self.take(most, &mut store) {
            Err(error) if error.is_again() && !self.is_signalled.swap(false, SeqCst) => None,
            outcome => Some(outcome),
        };
        self.waiter.block(timeout, attempt).unwrap_or(Err(Error::AGAIN))
    }

    #[inline]
    fn take(&self, most: usize, mut store: impl FnMut(usize, &Entry)) -> Result<usize> {
        let mut entries = lock(&self.entries);
        if entries.front().ok_or(Error::AGAIN)?.failure.is_some() {
            return Err(Error::routine(Code::EAVAIL));
        }
        let mut taken = 0;
        while let Some(entry) = entries.front().filter(|it| taken < most && it.failure.is_none()) {
            store(taken, entry);
            entries.pop_front();
            taken += 1;
        }
        self.length.store(entries.len(), Relaxed);
        Ok(taken)
    }

    /// Takes the first failure, wherever it is.
    pub(crate) fn read_failure(&self) -> Result<(TaggedEntry, Failure)> {
        let mut entries = lock(&self.entries);
        let place = entries.iter().position(|entry| entry.failure.is_some());
        let entry = place.and_then(|place| entries.remove(place));
        self.length.store(entries.len(), Relaxed);
        entry.and_then(|entry| Some((entry.fields, *entry.failure?))).ok_or(Error::AGAIN)
    }

    /// Ends one blocking read: the present one, or else the next.
    pub(crate) fn signal(&self) {
        self.is_signalled.store(true, SeqCst);
        self.waiter.wake();
    }

    pub(crate) fn may_sleep(&self) -> Result<bool> {
        Ok(self.waiter.can_leave_it_to_the_descriptor()?
            && lock(&self.entries).is_empty()
            && !self.is_signalled.swap(false, SeqCst))
    }
}
