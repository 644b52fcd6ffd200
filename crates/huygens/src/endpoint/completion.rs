//! Turning the NIC's events into completions.

use std::fmt;
use std::sync::Arc;

use huygens_cassini::event::InitiatorShortEvent;
use huygens_cassini::{AtomicType, EventType, NodeId, ReturnCode};
use huygens_objects::Mapping;

use super::Endpoint;
use crate::agent::message::Reason;
use crate::error::Lift;
use crate::operation::Verb;
use crate::{AtomicValue, Digest, Error, ErrorKind};

/// Where in a slot's part of the bounce buffer a fetched value goes. The operand comes first.
pub(super) const FETCHED_OFFSET: usize = 16;

/// Names one posted operation among those of its endpoint. Later ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId(pub(super) u64);

impl OperationId {
    /// The id travels through the NIC as the user pointer, so it says where to find the rest.
    #[inline]
    pub(super) fn new(sequence: u64, slot: u16) -> Self {
        Self(sequence << 16 | u64::from(slot))
    }

    #[inline]
    pub(super) fn slot(self) -> u16 {
        self.0 as u16
    }

    pub(super) fn sequence(self) -> u64 {
        self.0 >> 16
    }
}

/// The end of an operation. Its local buffer is free again, whether or not it succeeded.
#[derive(Debug)]
#[must_use = "the operation may have failed"]
#[non_exhaustive]
pub struct Completion {
    /// What posting the operation returned.
    pub id: OperationId,
    /// The operation's [context](crate::Operation::with_context).
    pub context: u64,
    /// Whether it succeeded.
    pub result: Result<(), Error>,
    pub(super) returned: Returned,
}

/// What a successful operation brought back.
#[derive(Clone, Copy, Debug)]
pub(super) enum Returned {
    Nothing,
    Fetched(AtomicType, [u8; 16]),
    Digest(Digest),
}

impl Completion {
    /// The old value, if this was a successful fetching atomic on a `T`.
    #[inline]
    pub fn fetched<T: AtomicValue>(&self) -> Option<T> {
        match self.returned {
            Returned::Fetched(fetched_type, bytes) if fetched_type == T::TYPE => {
                Some(T::from_bits(u128::from_le_bytes(bytes)))
            }
            _ => None,
        }
    }

    /// The digest that a successful operation computed, or the last one if it was a chain.
    pub fn digest(&self) -> Option<Digest> {
        match self.returned {
            Returned::Digest(digest) => Some(digest),
            _ => None,
        }
    }
}

/// An operation that is under way.
#[derive(Debug)]
pub(super) struct Pending {
    pub(super) id: OperationId,
    pub(super) context: u64,
    pub(super) is_quiet: bool,
    pub(super) ends_when_sent: bool,
    pub(super) summary: Summary,
    pub(super) fetches: Option<AtomicType>,
    pub(super) counters: Option<Box<super::counted::Counters>>,
    /// Keeps the local buffer mapped, whatever becomes of its region.
    pub(super) _buffer: Option<Arc<Mapping>>,
}

/// Enough about an operation to explain its failure.
#[derive(Clone, Copy, Debug)]
pub(super) struct Summary {
    pub(super) verb: Verb,
    pub(super) node: NodeId,
    pub(super) offset: u64,
    pub(super) length: u64,
}

impl Endpoint {
    /// The next completion that the NIC has reported. Quiet successes are passed over.
    #[inline(always)]
    pub(super) fn take_from_nic(&mut self) -> Result<Option<Completion>, Error> {
        if self.queues.is_silent() && !self.has_open_chains() {
            Ok(None)
        } else if self.layer.is_idle() {
            self.take_plain()
        } else {
            self.take_through_layer()
        }
    }

    #[inline(never)]
    pub(super) fn take_plain(&mut self) -> Result<Option<Completion>, Error> {
        if !self.is_armed
            && let Some(answer) = self.queues.take_short_answer()
        {
            return self.complete(answer, Self::take_any);
        }
        self.take_any()
    }

    #[inline(never)]
    fn take_any(&mut self) -> Result<Option<Completion>, Error> {
        while let Some(event) = self.queues.take().lift()? {
            if self.is_armed {
                self.disarm();
            }
            let completion = match event.initiator() {
                Some(sent) if sent.event_type() == EventType::SEND => self.complete_early(&sent),
                Some(answer) => self.complete(answer, |_| Ok(None))?,
                None => None,
            };
            if completion.is_some() {
                return Ok(completion);
            }
        }
        Ok(if self.has_open_chains() { self.tend_chains() } else { None })
    }

    /// Only a write until inject asks for a SEND. One that reports a failure is followed by the
    /// answer, which says the same.
    fn complete_early(&mut self, sent: &InitiatorShortEvent) -> Option<Completion> {
        let id = OperationId(sent.user_ptr());
        let pending = self.slots.get_mut(usize::from(id.slot()))?.as_mut()?;
        if pending.id != id || !pending.ends_when_sent || sent.return_code() != ReturnCode::OK {
            return None;
        }
        pending.is_quiet = true;
        Some(Completion {
            id,
            context: pending.context,
            result: Ok(()),
            returned: Returned::Nothing,
        })
    }

    /// If the answer makes no completion, `otherwise` may. Returning either's in place saves a copy.
    #[inline(always)]
    fn complete(
        &mut self,
        answer: InitiatorShortEvent,
        otherwise: impl FnOnce(&mut Self) -> Result<Option<Completion>, Error>,
    ) -> Result<Option<Completion>, Error> {
        let (id, code) = (OperationId(answer.user_ptr()), answer.return_code());
        let slot = self.slots.get_mut(usize::from(id.slot()));
        let Some(pending) = slot.and_then(|slot| slot.take_if(|pending| pending.id == id)) else {
            self.complete_step(answer)?;
            return otherwise(self);
        };
        self.free_slots.push(id.slot());
        self.bytes_in_flight -= pending.summary.length;
        self.fetching_atomics_in_flight -= usize::from(pending.fetches.is_some());
        let is_success = code == ReturnCode::OK;
        if is_success && pending.is_quiet {
            return otherwise(self);
        }
        let returned =
            pending.fetches.filter(|_| is_success).map_or(Returned::Nothing, |fetched_type| {
                let mut value = [0; 16];
                if let Some(bytes) = self.bounce_bytes(id.slot(), FETCHED_OFFSET, value.len()) {
                    bytes.copy_to_volatile_slice(value.as_mut_slice().into());
                }
                Returned::Fetched(fetched_type, value)
            });
        let result = if is_success { Ok(()) } else { Err(pending.summary.explain(code)) };
        if let Err(error) = &result
            && pending.summary.verb != Verb::Get
        {
            self.unsynced.note_failure(error);
        }
        Ok(Some(Completion { id, context: pending.context, result, returned }))
    }

    /// An answer that is no operation's must be for part of a chain.
    #[inline(never)]
    fn complete_step(&mut self, answer: InitiatorShortEvent) -> Result<(), Error> {
        self.answer_chain(answer.user_ptr(), answer.return_code()).ok_or_else(|| {
            let message =
                format_args!("the NIC answered an operation that is not under way: {answer:?}");
            Error::new(ErrorKind::Device, message)
        })
    }
}

impl Summary {
    #[cold]
    pub(super) fn explain(self, code: ReturnCode) -> Error {
        let (kind, reason) = self.meaning_of(code);
        Error::from_nic(kind, code, self.fail(kind, reason))
    }

    /// Explains an agent's refusal. `expected` is the digest that the step was to find.
    #[cold]
    pub(super) fn explain_reason(self, reason: Reason, expected: Option<Digest>) -> Error {
        let (kind, reason) = match reason {
            Reason::UnknownKey => {
                let (kind, reason) = self.meaning_of(ReturnCode::ENTRY_NOT_FOUND);
                (kind, reason + ", of one that gives a right to flush, persist or verify")
            }
            Reason::AccessDenied => self.meaning_of(ReturnCode::OP_VIOLATION),
            Reason::OutOfBounds => self.meaning_of(ReturnCode::NO_SPACE),
            Reason::Misaligned => self.meaning_of(ReturnCode::AMO_ALIGN_ERROR),
            Reason::NotForTheCpu => {
                (ErrorKind::AccessDenied, "the region is another device's memory, which only the NIC may touch".into())
            }
            Reason::Overtaken => (
                ErrorKind::Exhausted,
                "its agent had no room for the chain until a later one had run, and ran none of it; post it again".into(),
            ),
            Reason::Mismatch(found) => {
                let expected = expected.map(|digest| format!(", not {digest}")).unwrap_or_default();
                (ErrorKind::Mismatch, format!("what is stored there has {found}{expected}"))
            }
            Reason::Storage(failure) => (
                ErrorKind::Storage,
                format!("its storage has failed: {failure}; the owner must mend that, and open it again"),
            ),
        };
        self.fail(kind, reason)
    }

    pub(super) fn fail(self, kind: ErrorKind, reason: impl fmt::Display) -> Error {
        let Self { verb, node, offset, length } = self;
        let verb = verb.name();
        Error::new(
            kind,
            format_args!(
                "the {verb} of {length} bytes at offset {offset} failed on node {node}: {reason}"
            ),
        )
    }

    fn meaning_of(self, code: ReturnCode) -> (ErrorKind, String) {
        let Self { verb, length, .. } = self;
        match code {
            ReturnCode::ENTRY_NOT_FOUND => (
                ErrorKind::UnknownKey,
                "it has no region with that key; the region was closed or the peer restarted, so get a new descriptor".into(),
            ),
            ReturnCode::MST_CANCELLED => (ErrorKind::UnknownKey, "the region was closed part of the way through".into()),
            ReturnCode::OP_VIOLATION => {
                (ErrorKind::AccessDenied, format!("the region's owner must give it {}", verb.needs().describe()))
            }
            ReturnCode::NO_SPACE => (ErrorKind::OutOfBounds, "that reaches past the end of the region".into()),
            ReturnCode::AMO_ALIGN_ERROR => {
                (ErrorKind::Misaligned, format!("the element's address must be a multiple of {length}"))
            }
            ReturnCode::UNDELIVERABLE | ReturnCode::CANCELED => (
                ErrorKind::Unreachable,
                "it did not answer; check that its process is running, or raise peer_timeout".into(),
            ),
            ReturnCode::VNI_NOT_FOUND | ReturnCode::PTLTE_NOT_FOUND | ReturnCode::PT_DISABLED => (
                ErrorKind::Unreachable,
                "it has no open domain in this virtual network; give both sides the same one".into(),
            ),
            _ => (ErrorKind::Device, "the NIC could not carry it out".to_owned()),
        }
    }
}
