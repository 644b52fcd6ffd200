//! The layer between a caller and plain messages. It reports to hooks, and gathers and scatters,
//! which the NIC cannot, through a region of its own.

use std::collections::BTreeMap;
use std::iter::once;

use super::completion::Leftover;
use super::description::{Buffer, Content, Sink, Wanted};
use super::{Incoming, MessageEvent, MessageId, Messenger, Outgoing};
use crate::hooks::Reporter;
use crate::{Access, Call, Domain, Error, ErrorKind, OperationKind, Region, Registration, Slice};

#[derive(Debug, Default)]
pub(super) struct Layer {
    pub(super) reporter: Option<Reporter>,
    /// The sends and receives that it must see end.
    open: BTreeMap<MessageId, Passage<'static>>,
}

/// A send or receive that the layer has let through.
#[derive(Debug)]
pub(super) struct Passage<'memory> {
    call: Option<Call<'memory>>,
    is_multiple: bool,
    /// Where a message in parts is received, and then those parts.
    scatter: Vec<Buffer>,
}

impl<'memory> Outgoing<'memory> {
    /// Makes the message go on with the bytes of `rest`. All its parts are then copied when it is
    /// posted, and must be memory that the CPU can read. It is for [`Self::new`] alone.
    #[inline]
    pub fn followed_by(self, rest: &'memory [Slice<'memory>]) -> Self {
        Self { rest, ..self }
    }

    /// The same, from the region that [`Messenger::gather`] gave.
    #[inline]
    pub(super) fn staged_in(self, stage: Option<&'memory Region>) -> Self {
        stage.map_or(self, |stage| Self { content: Content::Region(stage.into()), ..self })
    }
}

impl<'memory> Incoming<'memory> {
    /// Lets what does not fit the buffer go on into `rest`. The message is then copied to them all
    /// when it completes, so they must be memory that the CPU can write. Not for multiple messages.
    #[inline]
    pub fn followed_by(self, rest: &'memory [Slice<'memory>]) -> Self {
        Self { rest, ..self }
    }
}

impl Messenger {
    /// Copies a message's parts into one region, if it has several.
    pub(super) fn gather(&self, outgoing: &Outgoing<'_>) -> Result<Option<Region>, Error> {
        let first = match outgoing.content {
            _ if outgoing.rest.is_empty() => return Ok(None),
            Content::Region(first) => first,
            _ => return Err(Error::invalid("an inject or a write has one part; post them apart")),
        };
        let stage = self.stage_for(first, outgoing.rest)?;
        let (mut bytes, mut offset) = (Vec::new(), 0);
        for (region, span) in once(&first).chain(outgoing.rest).map(|part| part.parts()) {
            bytes.resize(span.length() as usize, 0);
            region.read(span.start as usize, &mut bytes)?;
            stage.write(offset, &bytes)?;
            offset += bytes.len();
        }
        Ok(Some(stage))
    }

    /// What the NIC is to receive into, which stands in for the parts if there are several.
    #[inline(always)]
    pub(super) fn sink_of(&self, incoming: &Incoming<'_>) -> Result<Buffer, Error> {
        if incoming.rest.is_empty() {
            incoming.sink.buffer(&self.handle.domain)
        } else {
            self.stage(incoming)
        }
    }

    fn stage(&self, incoming: &Incoming<'_>) -> Result<Buffer, Error> {
        let (Sink::Region(first), None) = (incoming.sink, incoming.min_free) else {
            return Err(Error::invalid(
                "a receive for multiple messages, or into cached memory, has one part; give one",
            ));
        };
        once(&first).chain(incoming.rest).try_for_each(|part| part.check_writable())?;
        Buffer::of((&self.stage_for(first, incoming.rest)?).into(), &self.handle.domain)
    }

    fn stage_for(&self, first: Slice<'_>, rest: &[Slice<'_>]) -> Result<Region, Error> {
        let (domain, mut bytes) = (&self.handle.domain, 0_u64);
        domain.check_process()?;
        for part in once(&first).chain(rest) {
            if part.parts().0.placement.memory.is_peer() {
                let message = "a part is another device's memory; make it a message of its own";
                return Err(Error::new(ErrorKind::AccessDenied, message));
            }
            bytes = bytes.saturating_add(part.resolve(domain)?.2);
        }
        let bytes = u32::try_from(bytes).map_err(|_| {
            Error::invalid(format_args!(
                "a message has less than 4 GiB, not {bytes} bytes; split it"
            ))
        })?;
        domain.allocate(bytes as usize, Registration::new(Access::NONE).internal())
    }
}

impl Layer {
    /// Whether it has no interest in a send or receive that has these further parts.
    #[inline]
    pub(super) fn ignores(&self, rest: &[Slice<'_>]) -> bool {
        self.reporter.is_none() && rest.is_empty()
    }

    pub(super) fn allow_send<'memory>(
        &self,
        outgoing: &Outgoing<'memory>,
    ) -> Result<Option<Passage<'memory>>, Error> {
        let Some(reporter) = &self.reporter else { return Ok(None) };
        let (source, bytes) = match outgoing.content {
            Content::Region(source) | Content::Write(source, _) => {
                (Some(source), source.parts().1.length())
            }
            Content::Inject(bytes) => (None, bytes.len() as u64),
        };
        let is_whole = outgoing.rest.is_empty();
        let kind = if is_whole { OperationKind::Send } else { OperationKind::SendVectored };
        let (peer, context) = (Some(outgoing.peer.node), outgoing.context);
        let call = Call { peer, bytes, context, source, ..reporter.call(kind) };
        reporter.allow(&call)?;
        Ok(Some(Passage { call: Some(call), is_multiple: false, scatter: Vec::new() }))
    }

    pub(super) fn allow_receive(
        &self,
        incoming: &Incoming<'_>,
        sink: &Buffer,
        domain: &Domain,
    ) -> Result<Option<Passage<'static>>, Error> {
        let (mut kind, mut scatter) = (OperationKind::Receive, Vec::new());
        if let (Sink::Region(first), [_, ..]) = (incoming.sink, incoming.rest) {
            let parts = once(&first).chain(incoming.rest).map(|&part| Buffer::of(part, domain));
            scatter = once(Ok(sink.clone())).chain(parts).collect::<Result<_, _>>()?;
            kind = OperationKind::ReceiveVectored;
        }
        let call = self.reporter.as_ref().map(|reporter| {
            let peer = match incoming.wanted {
                Wanted::Selected(selector) => selector.source,
                Wanted::Claimed(claim) => Some(claim.envelope.source),
            };
            let (bytes, context) = (sink.length, incoming.context);
            let call = Call { peer: peer.map(|it| it.node), bytes, context, ..reporter.call(kind) };
            reporter.allow(&call).map(|()| call)
        });
        let (call, is_multiple) = (call.transpose()?, incoming.min_free.is_some());
        Ok((call.is_some() || !scatter.is_empty()).then_some(Passage {
            call,
            is_multiple,
            scatter,
        }))
    }

    pub(super) fn note_posted(&mut self, id: MessageId, passage: Passage<'_>) {
        let Passage { call, is_multiple, scatter } = passage;
        let call = self.reporter.as_mut().zip(call).map(|(it, call)| it.posted(&call));
        self.open.insert(id, Passage { call, is_multiple, scatter });
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// Call before anyone is told of the event.
    pub(super) fn note_event(
        &mut self,
        id: MessageId,
        event: MessageEvent,
        result: Result<(), &Error>,
        leftovers: &mut Vec<Leftover>,
    ) {
        let is_last = |it: &Passage<'_>| !it.is_multiple || event == MessageEvent::Released;
        if !self.open.get(&id).is_some_and(is_last) {
            return;
        }
        let Some(Passage { mut call, scatter, .. }) = self.open.remove(&id) else { return };
        if let MessageEvent::Received { envelope, length, .. } = event {
            copy_out(&scatter, length);
            call = call.map(|it| Call {
                peer: Some(envelope.source.node),
                bytes: length as u64,
                ..it
            });
        }
        leftovers.extend(scatter.into_iter().map(|buffer| buffer.mapping as Leftover));
        if let Some((reporter, call)) = self.reporter.as_ref().zip(call) {
            reporter.completed(&call, result);
        }
    }
}

/// Spreads the first `length` bytes of the first buffer over the others.
fn copy_out(buffers: &[Buffer], length: usize) {
    let Some((stage, parts)) = buffers.split_first() else { return };
    let mut done = 0;
    for part in parts {
        let bytes = (length - done).min(part.length as usize);
        let into = part.bytes(0, bytes).filter(|_| !part.mapping.is_revoked());
        if let Some((from, into)) = stage.bytes(done as u64, bytes).zip(into) {
            from.copy_to_volatile_slice(into);
        }
        done += bytes;
    }
}
