//! Turning the library's completions into libfabric's.

use huygens::{Completion, Envelope, MessageCompletion, MessageEvent};

use super::ledger::{Detail, Pending};
use super::{Active, Endpoint};
use crate::abi::{Code, Context, FabricAddress, Flags, TaggedEntry};
use crate::completion_queue::Entry;
use crate::error::{Error, Result};
use crate::reader::Reader;
use crate::waiter::{Rest, Source, Waiter};

/// While RMA keeps completing, the messenger is asked only this often.
const ROUNDS_PER_MESSAGE_TURN: u8 = 8;
/// So that a flood of messages meets the library's flow control, and does not grow a queue.
const MESSAGES_PER_TURN: usize = 64;

/// The library's context for an injected write that nothing counts, and that is therefore not in
/// the ledger. These are followed by the flags of its completion.
pub(super) const UNTRACKED: u64 = 1 << 63;
/// Marks the context of an operation that is among the ledger's briefs.
pub(super) const BRIEF: u64 = 1 << 62;

impl Source for Endpoint {
    fn progress(&self, reader: &mut Reader<'_>) {
        if let Some(active) = self.active.lock().as_mut() {
            active.progress(reader);
        }
    }

    fn prepare_to_sleep(&self) -> Rest {
        let mut active = self.active.lock();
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
    /// An entry that fills `reader` ends its turn, so that the program hears of it at once.
    #[inline(never)]
    pub(super) fn progress(&mut self, reader: &mut Reader<'_>) {
        if self.groups.has_work() {
            self.tend_groups();
        }
        if let Err(error) = self.try_progress(reader) {
            self.fail_all(&error.into());
        }
    }

    #[inline(always)]
    fn try_progress(&mut self, reader: &mut Reader<'_>) -> std::result::Result<(), huygens::Error> {
        let has_news = if self.has_accesses {
            self.take_accesses(reader)?
        } else {
            self.domain.nic.progress().map(|()| false)?
        };
        self.rounds_without_messages += 1;
        if has_news && self.rounds_without_messages < ROUNDS_PER_MESSAGE_TURN {
            return Ok(());
        }
        self.rounds_without_messages = 0;
        let inbound = self.ledger.bindings.outlet(Flags::RECV);
        if inbound.is_some_and(|outlet| outlet.queue.is_full()) {
            return Ok(());
        }
        let first = self.messenger.take();
        if matches!(first, Ok(None)) && self.backlog.is_empty() {
            return Ok(());
        }
        self.take_messages(first, has_news, reader)
    }

    /// Says whether there were any.
    #[inline(always)]
    fn take_accesses(
        &mut self,
        reader: &mut Reader<'_>,
    ) -> std::result::Result<bool, huygens::Error> {
        let (mut taken, had_room) = (self.rma.poll(), reader.has_room());
        let has_news = matches!(taken, Ok(Some(_)));
        loop {
            match taken {
                Ok(Some(Completion { context, result: Ok(()), .. })) if context >> 62 == 1 => {
                    self.end_brief_well((context - BRIEF) as usize, reader);
                }
                Ok(Some(ref completion)) => self.complete_access(completion, reader),
                Ok(None) => {
                    self.has_accesses = self.rma.in_flight() > 0;
                    return Ok(has_news);
                }
                Err(error) => return Err(error),
            }
            // Looking for more would only keep the program waiting.
            if reader.has_room() != had_room || self.rma.in_flight() == 0 && reader.taken() > 0 {
                return Ok(true);
            }
            taken = self.rma.take();
        }
    }

    #[inline(never)]
    fn take_messages(
        &mut self,
        mut taken: std::result::Result<Option<MessageCompletion>, huygens::Error>,
        has_accesses: bool,
        reader: &mut Reader<'_>,
    ) -> std::result::Result<(), huygens::Error> {
        let (is_idle, had_room) = (!has_accesses && matches!(taken, Ok(None)), reader.has_room());
        for turn in 1..=MESSAGES_PER_TURN {
            match taken {
                Ok(Some(ref completion)) => self.complete_message(completion, reader),
                Ok(None) => break,
                Err(error) => return Err(error),
            }
            if reader.has_room() != had_room || turn == MESSAGES_PER_TURN {
                break;
            }
            taken = self.messenger.take();
        }
        if !self.backlog.is_empty() {
            self.tend_backlog(is_idle);
        }
        Ok(())
    }

    /// The device has failed, so nothing else may end them.
    #[cold]
    pub(super) fn fail_all(&mut self, error: &Error) {
        let abandon = |(_, pending): (_, &mut Pending)| {
            let detail = std::mem::replace(&mut pending.detail, Detail::Abandoned);
            (!matches!(detail, Detail::Abandoned)).then(|| Pending { detail, ..pending.clone() })
        };
        let posted = self.ledger.pending.iter_mut().filter_map(abandon);
        let briefs = self
            .ledger
            .briefs
            .iter_mut()
            .filter_map(|(_, brief)| Some(brief.take()?.ending_in(Ok(()))));
        let all: Vec<_> = briefs.chain(posted).chain(self.backlog.drain()).collect();
        for pending in all {
            if let Detail::Receive(_, Some(id)) = pending.detail {
                self.messenger.cancel(id).ok();
            }
            self.conclude(Pending { result: Err(error.clone()), ..pending });
        }
    }

    #[inline(always)]
    fn end_brief_well(&mut self, number: usize, reader: &mut Reader<'_>) {
        if let Some(brief) = self.ledger.briefs.try_remove(number).flatten() {
            let fields = TaggedEntry {
                op_context: brief.context,
                flags: brief.flags(),
                ..TaggedEntry::default()
            };
            self.ledger.succeed(fields, FabricAddress::NONE, brief.is_reported, reader);
        }
    }

    #[inline(never)]
    fn complete_access(&mut self, completion: &Completion, reader: &mut Reader<'_>) {
        let (context, number) = (completion.context, completion.context as usize);
        if completion.result.is_err() || context >= BRIEF {
            return self.complete_unusually(context, result_of(&completion.result));
        }
        if let Some(Pending { detail: Detail::Fetch(result, store), .. }) =
            self.ledger.pending.get(number)
        {
            store(completion, *result);
        }
        self.end_step_well(number, reader);
    }

    #[cold]
    fn complete_unusually(&mut self, context: u64, result: Result) {
        if context & UNTRACKED != 0 {
            let flags = Flags::from_bits_retain(context & !UNTRACKED);
            self.ledger.report(Entry::new(TaggedEntry { flags, ..TaggedEntry::default() }, result));
        } else if context & BRIEF == 0 {
            self.end_step(context as usize, result);
        } else if let Some(brief) =
            self.ledger.briefs.try_remove((context - BRIEF) as usize).flatten()
        {
            self.ledger.conclude(brief.ending_in(result));
        }
    }

    /// [`Self::end_step`] for a success, which is quick where nothing else hangs on that.
    #[inline(always)]
    fn end_step_well(&mut self, number: usize, reader: &mut Reader<'_>) {
        let is_plain = |pending: &&Pending| match pending.detail {
            Detail::Access | Detail::Fetch(..) => true,
            Detail::Outgoing(_) => !pending.flags.contains(Flags::RMA),
            _ => false,
        };
        let Some(&Pending {
            context: op_context,
            flags,
            is_reported,
            steps: 1,
            result: Ok(()),
            ..
        }) = self.ledger.pending.get(number).filter(is_plain)
        else {
            return self.end_step(number, Ok(()));
        };
        self.ledger.pending.remove(number);
        let fields = TaggedEntry { op_context, flags, ..TaggedEntry::default() };
        self.ledger.succeed(fields, FabricAddress::NONE, is_reported, reader);
    }

    /// An operation ends with its last step, and has the result of the first that failed.
    #[inline(never)]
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

    fn conclude(&mut self, pending: Pending) {
        match pending.detail {
            Detail::Abandoned => return,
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

    #[inline(always)]
    fn complete_message(&mut self, completion: &MessageCompletion, reader: &mut Reader<'_>) {
        let (number, result) = (completion.context as usize, result_of(&completion.result));
        match completion.event {
            MessageEvent::Received { ref envelope, offset, length } => {
                self.complete_receive(number, envelope, offset..offset + length, result, reader);
            }
            MessageEvent::Released => self.release(number, result),
            MessageEvent::Written(envelope) => {
                let flags = Flags::RMA | Flags::REMOTE_WRITE;
                self.ledger.report(self.entry_for(&envelope, Context::default(), flags, result));
            }
            _ if result.is_ok() => self.end_step_well(number, reader),
            _ => self.end_step(number, result),
        }
    }

    #[inline(always)]
    fn complete_receive(
        &mut self,
        number: usize,
        envelope: &Envelope,
        place: std::ops::Range<usize>,
        result: Result,
        reader: &mut Reader<'_>,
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
        let buffer = match detail {
            Detail::Receive(buffer, _) => buffer,
            Detail::Discard => {
                let result =
                    result.or_else(|it| if it.code == Code::ETRUNC { Ok(()) } else { Err(it) });
                return self.ledger.report(self.entry_for(envelope, context, flags, result));
            }
            _ => return,
        };
        let mut entry = self.entry_for(envelope, context, flags, result);
        (entry.fields.buf, entry.fields.len) = (buffer + place.start, place.len());
        let Some(failure) = &mut entry.failure else {
            return self.ledger.succeed(entry.fields, entry.source, is_reported, reader);
        };
        failure.overflow = envelope.length - place.len();
        self.ledger.count_and_report(entry, is_reported);
    }

    /// A buffer for many messages is released by an entry of its own, which is never left out.
    #[inline(never)]
    fn release(&mut self, number: usize, result: Result) {
        let Some(pending) = self.ledger.pending.try_remove(number) else { return };
        self.backlog.posted -= 1;
        if matches!(pending.detail, Detail::Abandoned) {
            return;
        }
        if result.is_err() {
            return self.ledger.conclude(Pending { result, ..pending });
        }
        let (op_context, flags) = (pending.context, Flags::MULTI_RECV);
        self.ledger
            .report(Entry::new(TaggedEntry { op_context, flags, ..Default::default() }, result));
    }

    /// An entry that tells of a whole message.
    #[inline(always)]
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
            entry.source = self.addresses.vector.index_of(envelope.source);
        }
        entry
    }
}

#[inline(always)]
fn result_of(result: &std::result::Result<(), huygens::Error>) -> Result {
    result.as_ref().copied().map_err(Error::from)
}
