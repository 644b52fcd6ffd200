//! A short way for the commonest calls: one buffer at hand, no order to keep, no fence, no commit
//! and no data. Whatever it declines takes the general way, which also explains errors.

use huygens::{Access, ErrorKind, LocatingKey, Operation, Outgoing, RemoteKey, Slice};

use super::ledger::{Brief, Detail};
use super::messages::{described, kind_of, post_incoming, post_outgoing};
use super::ordering::Kinds;
use super::progress::{BRIEF, UNTRACKED};
use super::request::Call;
use super::rma::{READ, WRITE, paced};
use super::{Active, Endpoint, Match, Request, Style, Target};
use crate::abi::Flags;
use crate::domain::Addressing;
use crate::error::{Error, Result};
use crate::ffi::Buffer;
use crate::offer::MAX_INJECT_BYTES;
use crate::region::{Part, Usage};

impl Endpoint {
    #[inline(always)]
    pub(crate) fn write(&self, parts: &[Part<'_>], target: Target, request: Request) -> Result {
        if let ([part], Some(call)) = (parts, self.plain_call(request))
            && let Some(active) = self.active.lock().as_mut()
            && let Some(outcome) = active.write_express(part, target, &call)
        {
            return Ok(outcome?);
        }
        self.write_any(parts, target, request)
    }

    #[inline(always)]
    pub(crate) fn read(&self, parts: &[Part<'_>], target: Target, request: Request) -> Result {
        if let ([part], Some(call)) = (parts, self.plain_call(request))
            && let Some(sink) = part.registered(Usage::Sink)
            && let Some(active) = self.active.lock().as_mut()
            && let Some(outcome) = active.post_express(Local::Sink(sink), target, &call)
        {
            return Ok(outcome?);
        }
        self.read_any(parts, target, request)
    }

    #[inline(always)]
    pub(crate) fn send(&self, parts: &[Part<'_>], tag: Option<u64>, request: Request) -> Result {
        // A message's data asks nothing of the provider.
        if let [Part { buffer, region: None }] = parts
            && buffer.len() <= MAX_INJECT_BYTES
            && let Some(call) = self.plain_call(Request { data: None, ..request })
            && let Some(active) = self.active.lock().as_mut()
            && let Some(outcome) =
                active.send_express(buffer.bytes(), tag, &Call { data: request.data, ..call })
        {
            return outcome;
        }
        self.send_any(parts, tag, request)
    }

    #[inline(always)]
    pub(crate) fn receive(
        &self,
        parts: &[Part<'_>],
        tags: Option<Match>,
        request: Request,
    ) -> Result {
        if let ([Part { buffer, region: None }], Style::Plain) = (parts, request.style)
            && buffer.len() > 0
            && let Ok(call) = self.receive_call(request)
            && !call.flags.contains(Flags::MULTI_RECV)
            && let Some(active) = self.active.lock().as_mut()
            && let Some(outcome) = active.receive_express(*buffer, tags, &call)
        {
            return outcome;
        }
        self.receive_any(parts, tags, request)
    }
}

#[derive(Clone, Copy)]
enum Local<'call> {
    Bytes(&'call [u8]),
    Source(Slice<'call>),
    Sink(Slice<'call>),
}

/// `None` if it has declined.
type Outcome = Option<std::result::Result<(), huygens::Error>>;

impl Active {
    #[inline(always)]
    fn send_express(&mut self, bytes: &[u8], tag: Option<u64>, call: &Call) -> Option<Result> {
        if self.has_deferred || !self.sequencer.admits_message_at_once() {
            return None;
        }
        let (peer, flags) =
            (self.addresses.copy_of(call.peer)?.peer, kind_of(tag.is_some()) | Flags::SEND);
        let pending = self.ledger.describe(call, flags, Detail::Outgoing(call.peer)).ok()?;
        let outgoing = described(Outgoing::inject(bytes, peer), tag, call);
        unless_full(post_outgoing(&self.messenger, &mut self.ledger, outgoing, pending))
    }

    #[inline(always)]
    fn receive_express(
        &mut self,
        sink: Buffer,
        tags: Option<Match>,
        call: &Call,
    ) -> Option<Result> {
        let selector =
            self.wanted(tags, call.peer).ok().filter(|_| !self.backlog.is_needed())?.selector();
        let (flags, detail) =
            (kind_of(tags.is_some()) | Flags::RECV, Detail::Receive(sink.address(), None));
        let pending = self.ledger.describe(call, flags, detail).ok()?;
        let Self { messenger, ledger, backlog, .. } = self;
        unless_full(post_incoming(messenger, ledger, backlog, sink.incoming(selector), pending))
    }

    #[inline(always)]
    fn write_express(&mut self, part: &Part<'_>, target: Target, call: &Call) -> Outcome {
        if self.capabilities.contains(Flags::RMA_PMEM) {
            None
        } else if part.region.is_none() && part.buffer.len() <= MAX_INJECT_BYTES {
            self.post_express(Local::Bytes(part.buffer.bytes()), target, call)
        } else {
            let source =
                part.registered(Usage::Source).filter(|_| !call.flags.contains(Flags::INJECT))?;
            self.post_express(Local::Source(source), target, call)
        }
    }

    #[inline(always)]
    fn post_express(&mut self, local: Local<'_>, target: Target, call: &Call) -> Outcome {
        let (kind, flags) =
            if matches!(local, Local::Sink(_)) { (Kinds::GET, READ) } else { (Kinds::PUT, WRITE) };
        let is_reported =
            self.ledger.is_reported(call, flags).filter(|_| self.sequencer.admits_at_once(kind))?;
        let domain = &self.addresses.copy_of(call.peer)?.domain;
        let region = match self.domain.addressing {
            Addressing::Basic => {
                domain.locate(LocatingKey(target.key), target.address, Access::VOLATILE).ok()?
            }
            Addressing::Scalable => domain.scalable(RemoteKey(target.key), Access::VOLATILE),
        };
        let place = region.at_address(target.address).ok()?;
        let operation = match local {
            Local::Bytes(bytes) => Operation::inject(bytes, place).until(call.level()),
            Local::Source(source) => Operation::put(source, place).until(call.level()),
            Local::Sink(sink) => Operation::get(sink, place),
        };
        let is_tracked = is_reported || self.ledger.must_track(call.context, flags);
        let operation = if is_tracked {
            operation.with_context(BRIEF | self.ledger.briefs.vacant_key() as u64)
        } else {
            operation.quiet().with_context(UNTRACKED | flags.bits())
        };
        if let Err(error) = self.rma.post(paced(operation, call, &mut self.has_deferred)) {
            return (error.kind() != ErrorKind::QueueFull).then_some(Err(error));
        }
        self.has_accesses = true;
        if is_tracked {
            let is_read = kind == Kinds::GET;
            self.ledger.briefs.insert(Some(Brief { context: call.context, is_read, is_reported }));
        }
        Some(Ok(()))
    }
}

#[inline(always)]
fn unless_full(outcome: Result) -> Option<Result> {
    (!outcome.as_ref().is_err_and(Error::is_again)).then_some(outcome)
}
