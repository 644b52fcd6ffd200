//! The operations that are under way, and telling queues and counters of their ends.

use huygens::{Completion, MessageId};
use slab::Slab;

use super::bindings::Bindings;
use super::ordering::Commit;
use super::request::Call;
use super::rma::{READ, WRITE};
use crate::abi::{Context, FabricAddress, Flags, TaggedEntry};
use crate::completion_queue::Entry;
use crate::counter::Tally;
use crate::error::{Error, Result};
use crate::ffi::Buffer;
use crate::reader::Reader;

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
    /// Its failure has been reported. It keeps its number from others until the library ends it.
    Abandoned,
}

/// A read or write that took the express way, which needs no more remembered than this.
#[derive(Clone, Copy, Debug)]
pub(super) struct Brief {
    pub(super) context: Context,
    pub(super) is_read: bool,
    pub(super) is_reported: bool,
}

impl Brief {
    #[inline(always)]
    pub(super) fn flags(self) -> Flags {
        if self.is_read { READ } else { WRITE }
    }

    pub(super) fn ending_in(self, result: Result) -> Pending {
        let Self { context, is_reported, .. } = self;
        Pending {
            context,
            flags: self.flags(),
            is_reported,
            steps: 1,
            result,
            detail: Detail::Access,
        }
    }
}

#[derive(Debug)]
pub(super) struct Ledger {
    /// `None` stands for one that has been [abandoned](Detail::Abandoned).
    pub(super) briefs: Slab<Option<Brief>>,
    pub(super) pending: Slab<Pending>,
    pub(super) bindings: Bindings,
}

impl Ledger {
    pub(super) fn new(bindings: Bindings) -> Self {
        Self { briefs: Slab::new(), pending: Slab::new(), bindings }
    }

    /// What to remember of a call whose completion will have `flags`.
    #[inline(always)]
    pub(super) fn describe(&self, call: &Call, flags: Flags, detail: Detail) -> Result<Pending> {
        let Some(is_reported) = self.is_reported(call, flags) else { return Err(Error::AGAIN) };
        Ok(Pending { context: call.context, flags, is_reported, steps: 1, result: Ok(()), detail })
    }

    /// Whether its success will give an entry, or `None` if its queue has no room.
    #[inline(always)]
    pub(super) fn is_reported(&self, call: &Call, flags: Flags) -> Option<bool> {
        let Some(outlet) = self.bindings.outlet(flags) else { return Some(false) };
        let is_asked_for = call.flags.contains(Flags::COMPLETION) || !outlet.is_selective;
        (!outlet.queue.is_full()).then_some(is_asked_for && !call.is_silent)
    }

    /// Whether an operation must be remembered even if its success gives no entry.
    #[inline(always)]
    pub(super) fn must_track(&self, context: Context, flags: Flags) -> bool {
        context.0 != 0 || self.bindings.counter(flags).is_some()
    }

    /// Enters an operation if `post` succeeds, which gets the library's context for it.
    #[inline(always)]
    pub(super) fn enter<T>(
        &mut self,
        pending: Pending,
        post: impl FnOnce(u64) -> std::result::Result<T, huygens::Error>,
    ) -> Result<(usize, T)> {
        let posted = post(self.pending.vacant_key() as u64)?;
        Ok((self.pending.insert(pending), posted))
    }

    /// Counts the end of an operation, and gives it an entry if it is due one.
    pub(super) fn conclude(&self, pending: Pending) {
        let Pending { context: op_context, flags, is_reported, result, .. } = pending;
        let fields = TaggedEntry { op_context, flags, ..TaggedEntry::default() };
        self.count_and_report(Entry::new(fields, result), is_reported);
    }

    /// The same for a success, whose entry may go straight to `reader`.
    #[inline(always)]
    pub(super) fn succeed(
        &self,
        fields: TaggedEntry,
        source: FabricAddress,
        is_reported: bool,
        reader: &mut Reader<'_>,
    ) {
        if let Some(counter) = self.bindings.counter(fields.flags) {
            counter.add(Tally::Successes, 1);
        }
        if is_reported && let Some(outlet) = self.bindings.outlet(fields.flags) {
            outlet.queue.deliver(fields, source, reader);
        }
    }

    pub(super) fn count_and_report(&self, entry: Entry, is_reported: bool) {
        let has_failed = entry.failure.is_some();
        if let Some(counter) = self.bindings.counter(entry.fields.flags) {
            counter.add(if has_failed { Tally::Failures } else { Tally::Successes }, 1);
        }
        if is_reported || has_failed {
            self.report(entry);
        }
    }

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
