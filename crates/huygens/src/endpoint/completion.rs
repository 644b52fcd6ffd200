//! Turning the NIC's events into completions.

use std::sync::Arc;

use huygens_cassini::event::InitiatorShortEvent;
use huygens_cassini::{AtomicType, EventType, NodeId, ReturnCode};
use huygens_driver::Mapping;

use super::Endpoint;
use crate::error::Lift;
use crate::operation::Verb;
use crate::{AtomicValue, Error, ErrorKind};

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
    fn slot(self) -> u16 {
        self.0 as u16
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
    fetched: Option<(AtomicType, [u8; 16])>,
}

impl Completion {
    /// The old value, if this was a successful fetching atomic on a `T`.
    #[inline]
    pub fn fetched<T: AtomicValue>(&self) -> Option<T> {
        let (_, bytes) = self.fetched.filter(|&(fetched_type, _)| fetched_type == T::TYPE)?;
        Some(T::from_bits(u128::from_le_bytes(bytes)))
    }
}

/// An operation that is under way.
#[derive(Debug)]
pub(super) struct Pending {
    pub(super) id: OperationId,
    pub(super) context: u64,
    pub(super) is_quiet: bool,
    pub(super) summary: Summary,
    pub(super) fetches: Option<AtomicType>,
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
    #[inline]
    pub(super) fn take_from_nic(&mut self) -> Result<Option<Completion>, Error> {
        while let Some(event) = self.queues.take().lift()? {
            if self.is_armed {
                self.disarm();
            }
            // A SEND only ever comes ahead of a failure, whose answer follows.
            let answer = event.initiator().filter(|event| event.event_type() != EventType::SEND);
            if let Some(answer) = answer
                && let Some(completion) = self.complete(&answer)?
            {
                return Ok(Some(completion));
            }
        }
        Ok(None)
    }

    #[inline]
    fn complete(&mut self, answer: &InitiatorShortEvent) -> Result<Option<Completion>, Error> {
        let (id, code) = (OperationId(answer.user_ptr()), answer.return_code());
        let slot = self.slots.get_mut(usize::from(id.slot()));
        let pending =
            slot.and_then(|slot| slot.take_if(|pending| pending.id == id)).ok_or_else(|| {
                Error::new(
                    ErrorKind::Device,
                    format_args!("the NIC answered an operation that is not under way: {answer:?}"),
                )
            })?;
        self.free_slots.push(id.slot());
        self.bytes_in_flight -= pending.summary.length;
        self.fetching_atomics_in_flight -= usize::from(pending.fetches.is_some());
        let is_success = code == ReturnCode::OK;
        if is_success && pending.is_quiet {
            return Ok(None);
        }
        let fetched = pending.fetches.filter(|_| is_success).map(|fetched_type| {
            let mut value = [0; 16];
            if let Some(bytes) = self.bounce_bytes(id.slot(), FETCHED_OFFSET, value.len()) {
                bytes.copy_to(&mut value);
            }
            (fetched_type, value)
        });
        let result = if is_success { Ok(()) } else { Err(pending.summary.explain(code)) };
        Ok(Some(Completion { id, context: pending.context, result, fetched }))
    }
}

impl Summary {
    #[cold]
    fn explain(self, code: ReturnCode) -> Error {
        let Self { verb, node, offset, length } = self;
        let (kind, reason) = match code {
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
        };
        let verb = verb.name();
        Error::from_nic(
            kind,
            code,
            format_args!(
                "the {verb} of {length} bytes at offset {offset} failed on node {node}: {reason}"
            ),
        )
    }
}
