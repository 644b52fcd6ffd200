//! Completion queues. One grows as needed, so it is never overrun.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use huygens_bus::BiasedLock;

use crate::abi::{
    Code, CompletionQueueAttributes, ContextEntry, DataEntry, EntryFormat, FabricAddress, Flags,
    MessageEntry, TaggedEntry,
};
use crate::domain::Domain;
use crate::error::{Error, LastExplanation, Result};
use crate::reader::Reader;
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
    #[inline(always)]
    pub(crate) fn new(fields: TaggedEntry, result: Result) -> Self {
        let failure = result.err().map(|error| Box::new(Failure { error, overflow: 0 }));
        Self { fields, source: FabricAddress::NONE, failure }
    }
}

#[derive(Debug)]
pub(crate) struct CompletionQueue {
    entries: BiasedLock<VecDeque<Entry>>,
    /// The length of `entries`, for a look that takes no lock.
    length: AtomicUsize,
    capacity: usize,
    /// How much of a [`TaggedEntry`] its format has.
    pub(crate) entry_words: usize,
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
            entries: BiasedLock::default(),
            length: 0.into(),
            capacity: attributes.size.max(MIN_CAPACITY),
            entry_words: entry_bytes / size_of::<u64>(),
            is_signalled: false.into(),
            last_explanation: LastExplanation::default(),
            waiter: Waiter::new(attributes.wait_obj)?,
            domain,
        })
    }

    /// Adds an entry for a success, which `reader` gets at once if that keeps them in order.
    #[inline(always)]
    pub(crate) fn deliver(
        &self,
        fields: TaggedEntry,
        source: FabricAddress,
        reader: &mut Reader<'_>,
    ) {
        if self.length.load(Relaxed) > 0 || !reader.store(self, &fields, source) {
            self.push(Entry { fields, source, failure: None });
        }
    }

    #[inline(never)]
    pub(crate) fn push(&self, entry: Entry) {
        let mut entries = self.entries.lock();
        entries.push_back(entry);
        self.length.store(entries.len(), Relaxed);
        drop(entries);
        self.waiter.wake();
    }

    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.length.load(Relaxed) >= self.capacity
    }

    /// Gives `reader` the entries before the first failure, as far as it has room.
    #[inline(always)]
    pub(crate) fn read(&self, reader: &mut Reader<'_>) -> Result<usize> {
        if self.length.load(Relaxed) == 0 || !reader.has_room() {
            self.waiter.progress(reader);
        }
        match (reader.taken(), self.length.load(Relaxed)) {
            (0, 0) => Err(Error::AGAIN),
            (0, _) => self.take(reader),
            (taken, _) => Ok(taken),
        }
    }

    /// Like [`Self::read`], but gives `FI_EAGAIN` only after the timeout or a signal.
    pub(crate) fn read_blocking(
        &self,
        reader: &mut Reader<'_>,
        timeout: Option<Duration>,
    ) -> Result<usize> {
        let attempt = || match self.take(reader) {
            Err(error) if error.is_again() && !self.is_signalled.swap(false, SeqCst) => None,
            outcome => Some(outcome),
        };
        self.waiter.block(timeout, attempt).unwrap_or(Err(Error::AGAIN))
    }

    #[inline(never)]
    fn take(&self, reader: &mut Reader<'_>) -> Result<usize> {
        let mut entries = self.entries.lock();
        if entries.front().ok_or(Error::AGAIN)?.failure.is_some() {
            return Err(Error::routine(Code::EAVAIL));
        }
        while let Some(Entry { fields, source, failure: None }) = entries.front()
            && reader.store(self, fields, *source)
        {
            entries.pop_front();
        }
        self.length.store(entries.len(), Relaxed);
        Ok(reader.taken())
    }

    /// Takes the first failure, wherever it is.
    pub(crate) fn read_failure(&self) -> Result<(TaggedEntry, Failure)> {
        let mut entries = self.entries.lock();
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
            && self.entries.lock().is_empty()
            && !self.is_signalled.swap(false, SeqCst))
    }
}
