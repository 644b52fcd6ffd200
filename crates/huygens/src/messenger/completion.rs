//! What a messenger tells its caller, and where that waits to be taken.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use huygens_bus::Signal;
use huygens_cassini::ReturnCode;

use super::Peer;
use super::description::Buffer;
use super::layer::{Layer, Passage};
use crate::{Counter, Error, ErrorKind};

/// Names one send or receive among those of its messenger. Later ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(pub(super) u64);

/// What a message says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// Who sent it.
    pub source: Peer,
    /// Its tag, unless it is a plain message.
    pub tag: Option<u64>,
    /// Its size in bytes as it was sent.
    pub length: usize,
    /// What the sender [attached](crate::Outgoing::with_data).
    pub data: Option<u64>,
}

/// A message that only [`Incoming::claimed`](crate::Incoming::claimed) can receive, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the message is kept until it is received"]
pub struct Claim {
    /// The message.
    pub envelope: Envelope,
    pub(super) number: u64,
}

/// What a completion is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageEvent {
    /// A send has ended.
    Sent,
    /// A receive has met a message. That ends it, unless it is for
    /// [multiple](crate::Incoming::multiple) messages.
    Received {
        /// The message.
        envelope: Envelope,
        /// Where in the buffer it starts.
        offset: usize,
        /// How many of its bytes are there.
        length: usize,
    },
    /// A receive has ended without a message: it was cancelled or could not be posted, or was
    /// for multiple messages and will have no more.
    Released,
    /// A peer's [write](crate::Outgoing::write) is visible. Its context is 0, and its id is new.
    Written(Envelope),
}

/// News of a send or receive. Once that has ended its buffer is free, whether or not it succeeded.
#[derive(Debug)]
#[must_use = "the send or receive may have failed"]
#[non_exhaustive]
pub struct MessageCompletion {
    /// What posting it returned.
    pub id: MessageId,
    /// The context that it was given.
    pub context: u64,
    /// Whether it succeeded.
    pub result: Result<(), Error>,
    /// What happened.
    pub event: MessageEvent,
}

/// How a send or receive is to be reported.
#[derive(Debug)]
pub(super) struct Ticket {
    pub(super) id: MessageId,
    pub(super) context: u64,
    pub(super) is_quiet: bool,
    pub(super) counter: Option<Counter>,
}

/// Something whose drop waits for the NIC, which a chore must not.
pub(super) type Leftover = Arc<dyn Any + Send + Sync>;

#[derive(Debug, Default)]
pub(super) struct Completions {
    pub(super) ready: VecDeque<MessageCompletion>,
    /// Those that a blocking call waits for, which no other thread may take.
    pub(super) reserved: BTreeMap<MessageId, Option<MessageCompletion>>,
    pub(super) leftovers: Vec<Leftover>,
    /// Raised, and forgotten, at the next completion.
    pub(super) listener: Option<Arc<Signal>>,
    /// Something has happened that a blocking call may be waiting for.
    pub(super) has_news: bool,
    pub(super) layer: Layer,
    issued: u64,
    /// How many there have been, quiet ones included.
    pub(super) made: u64,
}

impl Completions {
    #[inline]
    pub(super) fn ticket(&mut self, context: u64) -> Ticket {
        self.issued += 1;
        Ticket { id: MessageId(self.issued), context, is_quiet: false, counter: None }
    }

    /// A completion that `is_reserved` will be kept for the caller that posts.
    #[inline(always)]
    pub(super) fn note_posted(
        &mut self,
        id: MessageId,
        passage: Option<Passage<'_>>,
        is_reserved: bool,
    ) {
        if let Some(passage) = passage {
            self.layer.note_posted(id, passage);
        }
        if is_reserved {
            self.reserved.insert(id, None);
        }
    }

    /// Lets go of what a send or receive held. Whatever that would free is left for a caller's thread.
    #[inline(always)]
    pub(super) fn keep(&mut self, ticket: Ticket, buffer: Option<Buffer>) {
        if let Some(mapping) = buffer.and_then(|buffer| Arc::into_inner(buffer.mapping)) {
            self.leftovers.push(Arc::new(mapping));
        }
        if let Some(counter) = ticket.counter {
            self.leftovers.push(counter.0);
        }
    }

    /// [`Self::report`] for a success, which is quick where only the queue is to hear of it.
    #[inline(always)]
    pub(super) fn report_success(&mut self, ticket: &Ticket, event: MessageEvent) {
        if ticket.counter.is_some()
            || self.listener.is_some()
            || !self.layer.is_idle()
            || !self.reserved.is_empty()
        {
            return self.report(ticket, event, Ok(()));
        }
        (self.has_news, self.made) = (true, self.made + 1);
        if !ticket.is_quiet {
            let Ticket { id, context, .. } = *ticket;
            self.ready.push_back(MessageCompletion { id, context, result: Ok(()), event });
        }
    }

    pub(super) fn report(
        &mut self,
        ticket: &Ticket,
        event: MessageEvent,
        result: Result<(), Error>,
    ) {
        self.layer.note_event(ticket.id, event, result.as_ref().copied(), &mut self.leftovers);
        if let Some(counter) = &ticket.counter
            && (event != MessageEvent::Released || result.is_err())
        {
            counter.count(result.is_ok());
        }
        (self.has_news, self.made) = (true, self.made + 1);
        let is_wanted = !ticket.is_quiet || result.is_err();
        let completion =
            MessageCompletion { id: ticket.id, context: ticket.context, result, event };
        if let Some(place) = self.reserved.get_mut(&ticket.id) {
            *place = Some(completion);
        } else if is_wanted {
            self.ready.push_back(completion);
            if let Some(listener) = self.listener.take() {
                listener.raise();
            }
        }
    }
}

/// Explains why a message to or from `peer` has failed. `what` ends in a preposition.
#[cold]
pub(super) fn explain(what: &str, peer: Peer, code: ReturnCode) -> Error {
    let (kind, reason) = match code {
        ReturnCode::UNDELIVERABLE | ReturnCode::CANCELED | ReturnCode::CONN_CLOSED => (
            ErrorKind::Unreachable,
            "it did not answer; check that its process is running, or raise peer_timeout",
        ),
        ReturnCode::VNI_NOT_FOUND => (
            ErrorKind::Unreachable,
            "it has no open domain in this virtual network; give both sides the same one",
        ),
        ReturnCode::PTLTE_NOT_FOUND | ReturnCode::MST_CANCELLED => {
            (ErrorKind::Unreachable, "it has no open messenger on that port; keep one open")
        }
        ReturnCode::ENTRY_NOT_FOUND => (ErrorKind::Unreachable, "it has given up on the message"),
        ReturnCode::NO_SPACE => {
            (ErrorKind::Exhausted, "the NIC has no list entry left; close some regions")
        }
        _ => (ErrorKind::Device, "the NIC could not carry it out"),
    };
    Error::from_nic(kind, code, format_args!("{what} {peer} failed: {reason}"))
}
