//! The operations that are under way, and telling queues and counters of their ends.

use huygens::{Completion, MessageId};
use slab::Slab;

use super::bindings::Bindings;
use super::ordering::Commit;
use super::request::Call;
use crate::abi::{Context, FabricAddress, Flags, TaggedEntry};
use crate::completion_queue::Entry;
use crate::counter::Tally;
use crate::error::{Error, Result};
use crate::ffi::Buffer;

/// An operation that is under way. Its place in the ledger is the library's context.
#[derive(Clone, Debug)]
pub(super) struct Pending {
    pub(super) context: Context,
    /// Those of its completion.
    pub(super) flags: Flags,
    /// Whether its success gives an entry.
    pub(super) is_reported: bool,
    /// How many of the library's operations it still waits for.
    pub(super) steps: u8,
    pub(super) result: Result,
    pub(super) detail: Detail,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Detail {
    /// RMA, or an atomic that fetches nothing.
    Access,
    /// With where the old value goes, and how to copy it there.
    Fetch(Buffer, fn(&Completion, Buffer)),
    /// A send, or a write with data, to this peer.
    Outgoing(FabricAddress),
    /// With the address of its buffer, and once it is posted, its id.
    Receive(usize, Option<MessageId>),
    /// A receive into nothing.
    Discard,
    Commit(Commit),
}

#[derive(Debug)]
pub(super) struct Ledger {
    pub(super) pending: Slab<Pending>,
    pub(super) bindings: Bindings,
}

impl Ledger {
    pub(super) fn new(bindings: Bindings) -> Self {
        Self { pending: Slab::new(), bindings }
    }

    /// What to remember of a call whose completion will have `flags`.
    #[inline]
    pub(super) fn describe(&self, call: &Call, flags: Flags, detail: Detail) -> Result<Pending> {
        let outlet = self.bindings.outlet(flags);
        if outlet.is_some_and(|outlet| outlet.queue.is_full()) {
            return Err(Error::AGAIN);
        }
        let is_asked_for = call.flags.contains(Flags::COMPLETION);
        let is_reported =
            !call.is_silent && outlet.is_some_and(|outlet| is_asked_for || !outlet.is_selective);
        Ok(Pending { context: call.context, flags, is_reported, steps: 1, result: Ok(()), detail })
    }

    /// Enters an operation if `post` succeeds, which gets the library's context for it.
    #[inline]
    pub(super) fn enter<T>(
        &mut self,
        pending: Pending,
        post: impl FnOnce(u64) -> std::result::Result<T, huygens::Error>,
    ) -> Result<(usize, T)> {
        let place = self.pending.vacant_entry();
        let (number, posted) = (place.key(), post(place.key() as u64)?);
        place.insert(pending);
        Ok((number, posted))
    }

    /// Counts the end of an operation, and gives it an entry if it is due one.
    #[inline]
    pub(super) fn conclude(&self, pending: Pending) {
        let Pending { context: op_context, flags, is_reported, result, .. } = pending;
        let fields = TaggedEntry { op_context, flags, ..TaggedEntry::default() };
        self.count_and_report(Entry::new(fields, result), is_reported);
    }

    #[inline]
    pub(super) fn count_and_report(&self, entry: Entry, is_reported: bool) {
        let has_failed = entry.failure.is_some();
        if let Some(counter) = self.bindings.counter(entry.fields.flags) {
            counter.add(if has_failed { Tally::Failures } else { Tally::Successes }, 1);
        }
        if is_reported || has_failed {
            self.report(entry);
        }
    }

    #[inline]
    pub(super) fn report(&self, entry: Entry) {
        if let Some(outlet) = self.bindings.outlet(entry.fields.flags) {
            outlet.queue.push(entry);
        }
    }

    /// Whether a send to `peer`, or a write with data, is under way.
    pub(super) fn is_sending_to(&self, peer: FabricAddress) -> bool {
        self.pending.iter().any(|(_, it)| matches!(it.detail, Detail::Outgoing(to) if to == peer))
    }
}
