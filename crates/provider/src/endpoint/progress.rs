//! Turning the library's completions into libfabric's.

use huygens::{Completion, Envelope, MessageCompletion, MessageEvent};
use huygens_bus::lock;

use super::ledger::{Detail, Pending};
use super::{Active, Endpoint};
use crate::abi::{Code, Context, Flags, TaggedEntry};
use crate::completion_queue::Entry;
use crate::error::{Error, Result};
use crate::waiter::{Rest, Source, Waiter};

/// While RMA keeps completing, the messenger is asked only this often.
const ROUNDS_PER_MESSAGE_TURN: u8 = 8;
/// So that a flood of messages meets the library's flow control, and does not grow a queue.
const MESSAGES_PER_TURN: usize = 64;

/// The library's context for an injected write that nothing counts, and that is therefore not in
/// the ledger. These are followed by the flags of its completion.
pub(super) const UNTRACKED: u64 = 1 << 63;

impl Source for Endpoint {
    fn progress(&self) {
        if let Some(active) = lock(&self.active).as_mut() {
            active.progress();
        }
    }

    fn prepare_to_sleep(&self) -> Rest {
        let mut active = lock(&self.active);
        let Some(Active { rma, messenger, ledger, backlog, .. }) = active.as_mut() else {
            return Rest::Sleep;
        };
        match rma.prepare_to_sleep().and_then(|may| Ok(may && messenger.prepare_to_sleep()?)) {
            Ok(true) if backlog.is_empty() => Rest::Sleep,
            // That may have taken the wake-up of a thread that sleeps on another queue.
            Ok(false) => {
                ledger.bindings.waiters().for_each(Waiter::wake);
                Rest::None
            }
            Ok(true) | Err(_) => Rest::Nap,
        }
    }
}

impl Active {
    /// Delivers what has ended. If nothing has, it lends this thread to the NIC, and looks again.
    #[inline]
    pub(super) fn progress(&mut self) {
        if self.groups.has_work() {
            self.tend_groups();
        }
        if let Err(error) = self.try_progress() {
            self.fail_all(&error.into());
        }
    }

    #[inline]
    fn try_progress(&mut self) -> std::result::Result<(), huygens::Error> {
        let mut has_news = self.take_accesses()?;
        if !has_news {
            self.domain.nic.progress()?;
            has_news = self.take_accesses()?;
        }
        self.rounds_without_messages += 1;
        if has_news && self.rounds_without_messages < ROUNDS_PER_MESSAGE_TURN {
            return Ok(());
        }
        self.rounds_without_messages = 0;
        let inbound = self.ledger.bindings.outlet(Flags::RECV);
        if inbound.is_some_and(|outlet| outlet.queue.is_full()) {
            return Ok(());
        }
        for _ in 0..MESSAGES_PER_TURN {
            let Some(completion) = self.messenger.take()? else { break };
            self.complete_message(completion);
            has_news = true;
        }
        if !self.backlog.is_empty() {
            self.tend_backlog(!has_news);
        }
        Ok(())
    }

    #[inline]
    fn take_accesses(&mut self) -> std::result::Result<bool, huygens::Error> {
        let mut has_news = false;
        while let Some(completion) = self.rma.take()? {
            self.complete_access(completion);
            has_news = true;
        }
        Ok(has_news)
    }

    /// The device has failed, so nothing else will end them.
    #[cold]
    fn fail_all(&mut self, error: &Error) {
        let all: Vec<_> = self.ledger.pending.drain().chain(self.backlog.drain()).collect();
        for pending in all {
            self.conclude(Pending { result: Err(error.clone()), ..pending });
        }
    }

    #[inline]
    fn complete_access(&mut self, completion: Completion) {
        if completion.context & UNTRACKED != 0 {
            let flags = Flags::from_bits_retain(completion.context & !UNTRACKED);
            let fields = TaggedEntry { flags, ..TaggedEntry::default() };
            return self.ledger.report(Entry::new(fields, completion.result.map_err(Error::from)));
        }
        let number = completion.context as usize;
        if let Some(Pending { detail: Detail::Fetch(result, store), .. }) =
            self.ledger.pending.get(number)
        {
            store(&completion, *result);
        }
        self.end_step(number, completion.result.map_err(Error::from));
    }

    /// An operation ends with its last step, and has the result of the first that failed.
    #[inline]
    pub(super) fn end_step(&mut self, number: usize, result: Result) {
        let Some(pending) = self.ledger.pending.get_mut(number) else { return };
        if result.is_err() && pending.result.is_ok() {
            pending.result = result;
        }
        pending.steps -= 1;
        if pending.steps == 0 {
            let pending = self.ledger.pending.remove(number);
            self.conclude(pending);
        }
    }

    #[inline]
    fn conclude(&mut self, pending: Pending) {
        match pending.detail {
            Detail::Commit(commit) => {
                return self.sequencer.note_commit_ended(commit, pending.result);
            }
            Detail::Outgoing(_) if pending.flags.contains(Flags::RMA) => {
                self.sequencer.puts_with_data -= 1;
            }
            _ => {}
        }
        self.ledger.conclude(pending);
    }

    fn complete_message(&mut self, completion: MessageCompletion) {
        let (number, result) =
            (completion.context as usize, completion.result.map_err(Error::from));
        match completion.event {
            MessageEvent::Received { envelope, offset, length } => {
                self.complete_receive(number, &envelope, offset..offset + length, result);
            }
            MessageEvent::Released => self.release(number, result),
            MessageEvent::Written(envelope) => {
                let flags = Flags::RMA | Flags::REMOTE_WRITE;
                self.ledger.report(self.entry_for(&envelope, Context::default(), flags, result));
            }
            _ => self.end_step(number, result),
        }
    }

    fn complete_receive(
        &mut self,
        number: usize,
        envelope: &Envelope,
        place: std::ops::Range<usize>,
        result: Result,
    ) {
        let Some(&Pending { context, flags, is_reported, detail, .. }) =
            self.ledger.pending.get(number)
        else {
            return;
        };
        if !flags.contains(Flags::MULTI_RECV) {
            self.ledger.pending.remove(number);
            self.backlog.posted -= 1;
        }
        let flags = flags - Flags::MULTI_RECV;
        let Detail::Receive(buffer, _) = detail else {
            let result =
                result.or_else(|it| if it.code == Code::ETRUNC { Ok(()) } else { Err(it) });
            return self.ledger.report(self.entry_for(envelope, context, flags, result));
        };
        let mut entry = self.entry_for(envelope, context, flags, result);
        (entry.fields.buf, entry.fields.len) = (buffer + place.start, place.len());
        if let Some(failure) = &mut entry.failure {
            failure.overflow = envelope.length - place.len();
        }
        self.ledger.count_and_report(entry, is_reported);
    }

    /// A buffer for many messages is released by an entry of its own, which is never left out.
    fn release(&mut self, number: usize, result: Result) {
        let Some(pending) = self.ledger.pending.try_remove(number) else { return };
        self.backlog.posted -= 1;
        if result.is_err() {
            return self.ledger.conclude(Pending { result, ..pending });
        }
        let (op_context, flags) = (pending.context, Flags::MULTI_RECV);
        self.ledger
            .report(Entry::new(TaggedEntry { op_context, flags, ..Default::default() }, result));
    }

    /// An entry that tells of a whole message.
    pub(super) fn entry_for(
        &self,
        envelope: &Envelope,
        op_context: Context,
        mut flags: Flags,
        result: Result,
    ) -> Entry {
        flags.set(Flags::REMOTE_CQ_DATA, envelope.data.is_some());
        let (data, tag) = (envelope.data.unwrap_or(0), envelope.tag.unwrap_or(0));
        let fields = TaggedEntry { op_context, flags, len: envelope.length, buf: 0, data, tag };
        let mut entry = Entry::new(fields, result);
        if self.capabilities.contains(Flags::SOURCE) {
            entry.source = self.addresses.index_of(envelope.source);
        }
        entry
    }
}
