//! Sends and receives, plain and tagged.

use huygens::{Access, Incoming, Level, Messenger, Outgoing, Selector, Slice};

use super::backlog::{Backlog, Wanted};
use super::ledger::{Detail, Ledger, Pending};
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

#[inline(always)]
pub(super) fn kind_of(is_tagged: bool) -> Flags {
    if is_tagged { Flags::TAGGED } else { Flags::MSG }
}

impl Endpoint {
    #[inline(never)]
    pub(super) fn send_any(
        &self,
        parts: &[Part<'_>],
        tag: Option<u64>,
        request: Request,
    ) -> Result {
        if let Style::Flagged(flags) = request.style
            && flags & (Flags::COMMIT_COMPLETE | Flags::FENCE) == Flags::COMMIT_COMPLETE
        {
            let reason = "a message cannot be made persistent; write to a region that can";
            return Err(Error::new(Code::EOPNOTSUPP, reason));
        }
        let call = self.transmit_call(request)?;
        self.attempt(|active| active.send(parts, tag, &call).map(|()| active.start_deferred()))
    }

    #[inline(never)]
    pub(super) fn receive_any(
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
                let wanted = active.wanted(tags, call.peer)?;
                active.peek(wanted.selector(), &call, flags)
            } else if call.flags.contains(Flags::CLAIM) {
                active.receive_claimed(parts, &call, flags)
            } else if call.flags.contains(Flags::DISCARD) {
                Err(Error::new(Code::EBADFLAGS, "FI_DISCARD goes with FI_PEEK or FI_CLAIM"))
            } else {
                let wanted = active.wanted(tags, call.peer)?;
                active.receive(parts, wanted, min_free, &call, flags)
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
            if let Some(id) = id {
                active.messenger.cancel(id)?;
            } else if let Some(pending) = active.backlog.cancel(context) {
                active.ledger.conclude(pending);
            }
            Ok(())
        })
    }
}

impl Active {
    fn send(&mut self, parts: &[Part<'_>], tag: Option<u64>, call: &Call) -> Result {
        let (peer, length) = (self.addresses.destination(call.peer)?.peer, length_of(parts)?);
        let must_copy = call.must_copy(length)?;
        let flags = kind_of(tag.is_some()) | Flags::SEND;
        let pending = self.ledger.describe(call, flags, Detail::Outgoing(call.peer))?;
        if !self.admit(call, Kinds::SEND, &pending)? {
            return Ok(());
        }
        let awaits_match = call.flags.contains(Flags::MATCH_COMPLETE);
        let is_short = length <= MAX_INJECT_BYTES && parts.iter().all(|part| part.region.is_none());
        let is_injected = (must_copy || is_short) && !awaits_match;
        let post = |outgoing: Outgoing<'_>| {
            post_outgoing(
                &self.messenger,
                &mut self.ledger,
                described(outgoing, tag, call),
                pending,
            )
        };
        if is_injected {
            with_bytes(parts, |bytes| post(Outgoing::inject(bytes, peer)))
        } else if must_copy {
            let copy =
                with_bytes(parts, |bytes| Ok(self.domain.nic.register(bytes, Access::NONE)?))?;
            post(Outgoing::new(&copy, peer))
        } else {
            with_slices(parts, &self.domain, Usage::Source, |slices| {
                post(Outgoing::new(slices[0], peer).followed_by(&slices[1..]))
            })
        }
    }

    #[inline(always)]
    pub(super) fn wanted(&mut self, tags: Option<Match>, source: FabricAddress) -> Result<Wanted> {
        if tags.is_some_and(|it| it.tag & !it.ignored > Messenger::MAX_TAG) {
            return Err(Error::invalid("a tag has 56 bits; clear or ignore the top 8"));
        }
        let is_directed =
            source != FabricAddress::NONE && self.capabilities.contains(Flags::DIRECTED_RECV);
        let source =
            if is_directed { Some(self.addresses.destination(source)?.peer) } else { None };
        Ok(Wanted { tags, source })
    }

    fn receive(
        &mut self,
        parts: &[Part<'_>],
        wanted: Wanted,
        min_free: Option<usize>,
        call: &Call,
        mut flags: Flags,
    ) -> Result {
        flags.set(Flags::MULTI_RECV, min_free.is_some());
        let pending = self.ledger.describe(call, flags, Detail::Receive(start_of(parts), None))?;
        if wanted.tags.is_some() && self.backlog.is_needed() {
            if min_free.is_some() {
                return Err(Error::AGAIN);
            }
            // The backlog forgets descriptors, and would take such an address for the host's.
            parts.iter().try_for_each(Part::check_is_the_hosts)?;
            self.backlog.push(parts, wanted, pending);
            return Ok(());
        }
        if let ([Part { buffer, region: None }], None) = (parts, min_free)
            && buffer.len() > 0
        {
            let incoming = buffer.incoming(wanted.selector());
            return post_incoming(
                &self.messenger,
                &mut self.ledger,
                &mut self.backlog,
                incoming,
                pending,
            );
        }
        self.post_receive(parts, pending, |sink| {
            let incoming = Incoming::new(sink, wanted.selector());
            min_free.map_or(incoming, |min_free| incoming.multiple(min_free))
        })
    }

    /// `describe` is given the first part.
    pub(super) fn post_receive(
        &mut self,
        parts: &[Part<'_>],
        pending: Pending,
        describe: impl FnOnce(Slice<'_>) -> Incoming<'_>,
    ) -> Result {
        with_slices(parts, &self.domain, Usage::Sink, |slices| {
            let incoming = describe(slices[0]).followed_by(&slices[1..]);
            post_incoming(&self.messenger, &mut self.ledger, &mut self.backlog, incoming, pending)
        })
    }

    /// Its answer always has an entry, and is not counted.
    fn peek(&mut self, selector: Selector, call: &Call, flags: Flags) -> Result {
        let Pending { context, .. } = self.ledger.describe(call, flags, Detail::Discard)?;
        let is_discard = call.flags.contains(Flags::DISCARD);
        // A discard that found no room has left its claim here.
        if is_discard && self.claims.contains_key(&context) {
            return self.receive_claimed(&[], call, flags);
        }
        let found = self.probe_past_backlog(selector)?;
        if found.is_some() && (is_discard || call.flags.contains(Flags::CLAIM)) {
            self.claims.extend(self.messenger.claim(selector)?.map(|claim| (context, claim)));
        }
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
        self.post_receive(parts, pending, |sink| Incoming::claimed(sink, claim))?;
        self.claims.remove(&call.context);
        Ok(())
    }
}

#[inline(always)]
pub(super) fn described<'memory>(
    outgoing: Outgoing<'memory>,
    tag: Option<u64>,
    call: &Call,
) -> Outgoing<'memory> {
    let mut outgoing = outgoing.until(call.level().min(Level::Delivery));
    if call.flags.contains(Flags::MATCH_COMPLETE) {
        outgoing = outgoing.until_matched();
    }
    if let Some(tag) = tag {
        outgoing = outgoing.tagged(tag);
    }
    if let Some(data) = call.data {
        outgoing = outgoing.with_data(data);
    }
    outgoing
}

#[inline(always)]
pub(super) fn post_outgoing(
    messenger: &Messenger,
    ledger: &mut Ledger,
    outgoing: Outgoing<'_>,
    pending: Pending,
) -> Result {
    messenger.post_send(outgoing.with_context(ledger.pending.vacant_key() as u64))?;
    ledger.pending.insert(pending);
    Ok(())
}

#[inline(always)]
pub(super) fn post_incoming(
    messenger: &Messenger,
    ledger: &mut Ledger,
    backlog: &mut Backlog,
    incoming: Incoming<'_>,
    mut pending: Pending,
) -> Result {
    let id = messenger.post_receive(incoming.with_context(ledger.pending.vacant_key() as u64))?;
    if let Detail::Receive(_, posted_as) = &mut pending.detail {
        *posted_as = Some(id);
    }
    ledger.pending.insert(pending);
    backlog.posted += 1;
    Ok(())
}

fn start_of(parts: &[Part<'_>]) -> usize {
    parts.first().map_or(0, |part| part.buffer.address())
}
