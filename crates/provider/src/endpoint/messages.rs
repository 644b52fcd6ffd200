//! Sends and receives, plain and tagged.

use huygens::{Access, Incoming, Level, Outgoing, Selector};

use super::ledger::{Detail, Pending};
use super::ordering::Kinds;
use super::request::Call;
use super::{Active, Endpoint, Request, Style};
use crate::abi::{Code, Context, FabricAddress, Flags, TaggedEntry};
use crate::completion_queue::Entry;
use crate::error::{Error, Result};
use crate::offer::MAX_INJECT_BYTES;
use crate::region::{Part, Usage, length_of, with_bytes, with_slices};

/// The tags that a receive takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Match {
    pub(crate) tag: u64,
    pub(crate) ignored: u64,
}

fn kind_of(is_tagged: bool) -> Flags {
    if is_tagged { Flags::TAGGED } else { Flags::MSG }
}

impl Endpoint {
    pub(crate) fn send(&self, parts: &[Part<'_>], tag: Option<u64>, request: Request) -> Result {
        if let Style::Flagged(flags) = request.style
            && flags & (Flags::COMMIT_COMPLETE | Flags::FENCE) == Flags::COMMIT_COMPLETE
        {
            let reason = "a message cannot be made persistent; write to a region that can";
            return Err(Error::new(Code::EOPNOTSUPP, reason));
        }
        let call = self.transmit_call(request)?;
        self.attempt(|active| active.send(parts, tag, &call))
    }

    pub(crate) fn receive(
        &self,
        parts: &[Part<'_>],
        tags: Option<Match>,
        request: Request,
    ) -> Result {
        let call = self.receive_call(request)?;
        let flags = kind_of(tags.is_some()) | Flags::RECV;
        // As a default, this is for plain receives alone.
        let is_multiple = call.flags.contains(Flags::MULTI_RECV)
            && (tags.is_none() || matches!(request.style, Style::Flagged(_)));
        let min_free = is_multiple.then(|| self.min_multi_recv().max(1));
        self.attempt(|active| {
            if call.flags.contains(Flags::PEEK) {
                active.peek(active.selector(tags, call.peer)?, &call, flags)
            } else if call.flags.contains(Flags::CLAIM) {
                active.receive_claimed(parts, &call, flags)
            } else if call.flags.contains(Flags::DISCARD) {
                Err(Error::new(Code::EBADFLAGS, "FI_DISCARD goes with FI_PEEK or FI_CLAIM"))
            } else {
                active.receive(parts, active.selector(tags, call.peer)?, min_free, &call, flags)
            }
        })
    }

    /// Cancels one receive that has this context, if there is any. Nothing else can be.
    pub(crate) fn cancel(&self, context: Context) -> Result {
        self.attempt(|active| {
            let id = active.ledger.pending.iter().find_map(|(_, pending)| match pending.detail {
                Detail::Receive(_, id) if pending.context == context => id,
                _ => None,
            });
            Ok(id.map_or(Ok(()), |id| active.messenger.cancel(id))?)
        })
    }
}

impl Active {
    fn send(&mut self, parts: &[Part<'_>], tag: Option<u64>, call: &Call) -> Result {
        let (peer, length) = (self.addresses.destination(call.peer)?.peer, length_of(parts)?);
        let must_copy = call.must_copy(length)?;
        let flags = kind_of(tag.is_some()) | Flags::SEND;
        let pending = self.ledger.describe(call, flags, Detail::Outgoing(call.peer))?;
        let Some(pending) = self.admit(call, Kinds::SEND, pending)? else { return Ok(()) };
        let awaits_match = call.flags.contains(Flags::MATCH_COMPLETE);
        let post = |outgoing: Outgoing<'_>| {
            let outgoing = outgoing.until(call.level().min(Level::Delivery));
            let outgoing = if awaits_match { outgoing.until_matched() } else { outgoing };
            let outgoing = tag.map_or(outgoing, |tag| outgoing.tagged(tag));
            let outgoing = call.data.map_or(outgoing, |data| outgoing.with_data(data));
            let post = |number| self.messenger.post_send(outgoing.with_context(number));
            self.ledger.enter(pending, post).map(drop)
        };
        let is_unregistered = parts.iter().all(|part| part.region.is_none());
        if must_copy && awaits_match {
            let copy =
                with_bytes(parts, |bytes| Ok(self.domain.nic.register(bytes, Access::NONE)?))?;
            post(Outgoing::new(&copy, peer))
        } else if must_copy || length <= MAX_INJECT_BYTES && is_unregistered && !awaits_match {
            with_bytes(parts, |bytes| post(Outgoing::inject(bytes, peer)))
        } else {
            with_slices(parts, &self.domain, Usage::Source, |slices| {
                post(Outgoing::new(slices[0], peer).followed_by(&slices[1..]))
            })
        }
    }

    fn selector(&self, tags: Option<Match>, source: FabricAddress) -> Result<Selector> {
        let selector = tags.map_or(Selector::plain(), |Match { tag, ignored }| {
            Selector::tagged(tag & !ignored).ignoring(ignored)
        });
        if source == FabricAddress::NONE || !self.capabilities.contains(Flags::DIRECTED_RECV) {
            return Ok(selector);
        }
        Ok(selector.sent_by(self.addresses.destination(source)?.peer))
    }

    fn receive(
        &mut self,
        parts: &[Part<'_>],
        selector: Selector,
        min_free: Option<usize>,
        call: &Call,
        mut flags: Flags,
    ) -> Result {
        flags.set(Flags::MULTI_RECV, min_free.is_some());
        let pending = self.ledger.describe(call, flags, Detail::Receive(start_of(parts), None))?;
        let (number, id) = with_slices(parts, &self.domain, Usage::Sink, |slices| {
            let incoming = Incoming::new(slices[0], selector).followed_by(&slices[1..]);
            let incoming = min_free.map_or(incoming, |min_free| incoming.multiple(min_free));
            let post = |number| self.messenger.post_receive(incoming.with_context(number));
            self.ledger.enter(pending, post)
        })?;
        self.ledger.pending[number].detail = Detail::Receive(start_of(parts), Some(id));
        Ok(())
    }

    /// Its answer always has an entry, and is not counted.
    fn peek(&mut self, selector: Selector, call: &Call, flags: Flags) -> Result {
        let Pending { context, .. } = self.ledger.describe(call, flags, Detail::Discard)?;
        let is_discard = call.flags.contains(Flags::DISCARD);
        let found = if call.flags.contains(Flags::CLAIM) || is_discard {
            // A discard that found no room has left its claim here.
            let earlier = self.claims.get(&context).copied().filter(|_| is_discard);
            let claim =
                earlier.map_or_else(|| self.messenger.claim(selector), |it| Ok(Some(it)))?;
            self.claims.extend(claim.map(|claim| (context, claim)));
            claim.map(|claim| claim.envelope)
        } else {
            self.messenger.probe(selector)?
        };
        match found {
            Some(_) if is_discard => return self.receive_claimed(&[], call, flags),
            Some(envelope) => self.ledger.report(self.entry_for(&envelope, context, flags, Ok(()))),
            None => {
                let fields = TaggedEntry { op_context: context, flags, ..TaggedEntry::default() };
                self.ledger.report(Entry::new(fields, Err(Error::routine(Code::ENOMSG))));
            }
        }
        Ok(())
    }

    fn receive_claimed(&mut self, parts: &[Part<'_>], call: &Call, flags: Flags) -> Result {
        let &claim = self.claims.get(&call.context).ok_or_else(|| {
            Error::invalid("nothing is claimed under that context; use FI_PEEK | FI_CLAIM first")
        })?;
        let (parts, detail) = if call.flags.contains(Flags::DISCARD) {
            (&[][..], Detail::Discard)
        } else {
            (parts, Detail::Receive(start_of(parts), None))
        };
        let pending = self.ledger.describe(call, flags, detail)?;
        with_slices(parts, &self.domain, Usage::Sink, |slices| {
            let incoming = Incoming::claimed(slices[0], claim).followed_by(&slices[1..]);
            let post = |number| self.messenger.post_receive(incoming.with_context(number));
            self.ledger.enter(pending, post)
        })?;
        self.claims.remove(&call.context);
        Ok(())
    }
}

fn start_of(parts: &[Part<'_>]) -> usize {
    parts.first().map_or(0, |part| part.buffer.address())
}
