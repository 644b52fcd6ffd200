//! One send: checking it, and the commands that carry it out.

use huygens_cassini::command::{DmaCommand, ListCommand};
use huygens_cassini::{DmaOpcode, PortalList, ProcessId, ReturnCode};
use smallvec::SmallVec;

use super::completion::{Ticket, explain};
use super::description::{Buffer, Content, check_tag};
use super::queues::{Purpose, Queues, buffer_id};
use super::wire::{self, MESSAGE_INDEX, Pattern, RENDEZVOUS_EAGER_BYTES, RendezvousId};
use super::{Messenger, Outgoing, Peer};
use crate::region::Span;
use crate::{Access, Arrivals, Domain, Error, ErrorKind, Level, RemoteRegion};

const ANY_PROCESS: ProcessId = ProcessId::wrapping(ProcessId::COUNT - 1);

#[derive(Debug)]
pub(super) struct Send {
    pub(super) ticket: Ticket,
    pub(super) peer: Peer,
    pub(super) bits: u64,
    data: u64,
    /// Kept, like a buffer, in case the message is refused.
    injected: SmallVec<[u8; 32]>,
    pub(super) buffer: Option<Buffer>,
    /// Where the buffer goes, until it is there. What is then sent is an empty message.
    pub(super) write: Option<Box<(RemoteRegion, u64)>>,
    pub(super) rendezvous: Option<Rendezvous>,
    /// Set when it will not be transmitted again.
    pub(super) result: Option<Result<(), Error>>,
    /// An eager message then has the NIC's flush, and a long one waits for its receipt.
    pub(super) awaits_delivery: bool,
    awaits_match: bool,
    sends_buffer: bool,
}

/// The list entry from which the peer's NIC, and no other, gets the data once.
#[derive(Debug)]
pub(super) struct Rendezvous {
    pub(super) id: RendezvousId,
    pub(super) is_linked: bool,
    /// The entry has been read, or can no longer be.
    pub(super) is_spent: bool,
    /// Why the get failed, if it did.
    pub(super) failure: Option<ReturnCode>,
    /// The peer has said that it has the message, which outweighs any answer that was lost.
    pub(super) has_receipt: bool,
    pub(super) unanswered_commands: u8,
    /// Of those that wait for one peer, a ping asks about the lowest.
    pub(super) ping_turn: u64,
}

impl Send {
    #[inline(always)]
    pub(super) fn new(
        outgoing: &Outgoing<'_>,
        ticket: Ticket,
        domain: &Domain,
    ) -> Result<Self, Error> {
        let Outgoing { content, peer, tag, data, level, awaits_match, .. } = *outgoing;
        check_tag(tag)?;
        if level == Level::Commit {
            return Err(Error::invalid(
                "a message cannot be committed; put the bytes with an endpoint, and then send word of them",
            ));
        }
        let sends_buffer = matches!(content, Content::Region(_));
        if awaits_match && !sends_buffer {
            return Err(Error::invalid(
                "an inject or a write cannot wait to be matched; send the bytes from a region",
            ));
        }
        let send = Self {
            ticket,
            peer,
            bits: wire::message_bits(tag, data.is_some()),
            data: data.unwrap_or(0),
            injected: SmallVec::new(),
            buffer: None,
            write: None,
            rendezvous: None,
            result: None,
            awaits_delivery: level == Level::Delivery,
            awaits_match,
            sends_buffer,
        };
        match content {
            Content::Inject(bytes) if bytes.len() <= Messenger::MAX_INJECT_BYTES => {
                Ok(Self { injected: SmallVec::from_slice(bytes), ..send })
            }
            _ => send.with_buffer(outgoing, domain),
        }
    }

    fn with_buffer(mut self, outgoing: &Outgoing<'_>, domain: &Domain) -> Result<Self, Error> {
        let buffer = match outgoing.content {
            Content::Region(slice) | Content::Write(slice, _) => Buffer::of(slice, domain)?,
            Content::Inject(bytes) => {
                let (length, limit) = (bytes.len(), Messenger::MAX_INJECT_BYTES);
                return Err(Error::invalid(format_args!(
                    "cannot inject {length} bytes, only {limit}; send them from a region"
                )));
            }
        };
        let length = u32::try_from(buffer.length).map_err(|_| {
            Error::invalid(format_args!(
                "a message has less than 4 GiB, not {} bytes; split it",
                buffer.length
            ))
        })?;
        if let Content::Write(_, place) = outgoing.content {
            check_write(outgoing, place.region, domain)?;
            Span::new(place.offset, buffer.length).length_within(place.region.length, "remote")?;
            self.write = Some(Box::new((*place.region, place.offset)));
            self.bits = wire::written_bits(length, outgoing.data.is_some());
        }
        Ok(Self { buffer: Some(buffer), ..self })
    }

    /// The bytes of an inject, if [`Self::new`] is sure to take it.
    #[inline(always)]
    pub(super) fn valid_inject<'memory>(outgoing: &Outgoing<'memory>) -> Option<&'memory [u8]> {
        let Outgoing { content: Content::Inject(bytes), tag, level, awaits_match: false, .. } =
            *outgoing
        else {
            return None;
        };
        let is_valid = bytes.len() <= Messenger::MAX_INJECT_BYTES
            && level != Level::Commit
            && tag.is_none_or(|tag| tag <= Messenger::MAX_TAG);
        is_valid.then_some(bytes)
    }

    /// Like [`Self::transmit`], for such an inject before its send has been made.
    #[inline(always)]
    pub(super) fn transmit_inject(
        outgoing: &Outgoing<'_>,
        bytes: &[u8],
        slot: usize,
        queues: &mut Queues,
    ) -> bool {
        let put = (queues.command(DmaOpcode::PUT, outgoing.peer, MESSAGE_INDEX))
            .with_match_bits(wire::message_bits(outgoing.tag, outgoing.data.is_some()))
            .with_header_data(outgoing.data.unwrap_or(0))
            .with_flush(outgoing.level == Level::Delivery);
        queues.transmit_inline(Purpose::Send(slot), put, bytes)
    }

    pub(super) fn needs_rendezvous(&self) -> bool {
        let is_long = |buffer: &Buffer| buffer.length > Messenger::MAX_EAGER_BYTES as u64;
        self.awaits_match || self.sends_buffer && self.buffer.as_ref().is_some_and(is_long)
    }

    #[inline]
    pub(super) fn ends_on_arrival(&self) -> bool {
        self.rendezvous.is_none() && self.write.is_none() && self.result.is_none()
    }

    pub(super) fn make_rendezvous(&mut self, id: RendezvousId) {
        self.bits |= id.in_message_bits();
        self.rendezvous = Some(Rendezvous {
            id,
            is_linked: false,
            is_spent: false,
            failure: None,
            has_receipt: false,
            unanswered_commands: 1,
            ping_turn: 0,
        });
    }

    pub(super) fn is_ready_to_go(&self) -> bool {
        self.rendezvous.as_ref().is_none_or(|it| it.is_linked)
    }

    /// It has arrived, and waits for a receive or for the receipt.
    pub(super) fn awaits_get(&self) -> bool {
        let lacks_receipt =
            |it: &Rendezvous| self.awaits_delivery && !it.has_receipt && it.failure.is_none();
        matches!(self.result, Some(Ok(())))
            && self.rendezvous.as_ref().is_some_and(|it| !it.is_spent || lacks_receipt(it))
    }

    /// Its turn, if a ping may ask about it.
    pub(super) fn ping_turn(&self) -> Option<u64> {
        let rendezvous = self.rendezvous.as_ref().filter(|it| it.unanswered_commands == 0)?;
        self.awaits_get().then_some(rendezvous.ping_turn)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.result.is_some()
            && !self.awaits_get()
            && self.rendezvous.as_ref().is_none_or(|it| it.is_spent && it.unanswered_commands == 0)
    }

    pub(super) fn source_entry(&self, slot: usize, queues: &Queues) -> Option<ListCommand> {
        let (buffer, rendezvous) = self.buffer.as_ref().zip(self.rendezvous.as_ref())?;
        // Whose process a NIC's own get claims to be is not public.
        let sender = Peer { process: ANY_PROCESS, ..self.peer }.id();
        let pattern = Pattern { bits: rendezvous.id.get_bits(self.bits), ignored: 0, sender };
        let entry = queues.sources.append(PortalList::PRIORITY, buffer_id(slot), &pattern);
        Some(
            entry
                .with_lac(buffer.mapping.context())
                .with_start(buffer.address)
                .with_length(buffer.length)
                .with_op_get(true)
                .with_use_once(true),
        )
    }

    /// Returns false if there is no room.
    pub(super) fn transmit(&self, slot: usize, queues: &mut Queues) -> bool {
        let put = queues.command(DmaOpcode::PUT, self.peer, MESSAGE_INDEX);
        let put = put.with_match_bits(self.bits).with_header_data(self.data);
        let put = put.with_flush(self.awaits_delivery && self.rendezvous.is_none());
        let Some(buffer) =
            self.buffer.as_ref().filter(|_| self.sends_buffer || self.write.is_some())
        else {
            return queues.transmit_inline(Purpose::Send(slot), put, &self.injected);
        };
        let put = put
            .with_lac(buffer.mapping.context())
            .with_local_addr(buffer.address)
            .with_request_len(buffer.length as u32);
        queues.transmit(Purpose::Send(slot), self.aimed(put))
    }

    fn aimed(&self, put: DmaCommand) -> DmaCommand {
        match (self.write.as_deref(), &self.rendezvous) {
            (Some((region, offset)), _) => put
                .with_dfa(region.writes.address)
                .with_index_ext(region.writes.index_extension)
                .with_match_bits(region.match_bits)
                .with_initiator(Arrivals::Writes.sent_from(put.initiator().node()))
                .with_remote_offset(*offset)
                .with_flush(true),
            (_, Some(rendezvous)) => put
                .with_opcode(DmaOpcode::RENDEZVOUS_PUT)
                .with_rendezvous_id(rendezvous.id.in_command())
                .with_eager_length(RENDEZVOUS_EAGER_BYTES.min(put.request_len()))
                .with_use_offset_for_get(true),
            _ => put,
        }
    }

    pub(super) fn explain(&self, code: ReturnCode) -> Error {
        let (kind, reason) = match code {
            _ if self.write.is_none() => return explain("a message to", self.peer, code),
            ReturnCode::ENTRY_NOT_FOUND | ReturnCode::MST_CANCELLED => {
                (ErrorKind::UnknownKey, "it has no region with that key; get a new descriptor")
            }
            ReturnCode::OP_VIOLATION => {
                (ErrorKind::AccessDenied, "the region's owner must give it REMOTE_WRITE")
            }
            ReturnCode::NO_SPACE => {
                (ErrorKind::OutOfBounds, "that reaches past the end of the region")
            }
            _ => return explain("a write to", self.peer, code),
        };
        Error::from_nic(kind, code, format_args!("a write to {} failed: {reason}", self.peer))
    }
}

fn check_write(
    outgoing: &Outgoing<'_>,
    region: &RemoteRegion,
    domain: &Domain,
) -> Result<(), Error> {
    if outgoing.tag.is_some() {
        return Err(Error::invalid("a write has no tag; give it data in its place"));
    }
    if region.connected_by != domain.0.address.incarnation || region.node() != outgoing.peer.node {
        return Err(Error::invalid(
            "a write needs a remote region of its peer's, connected from this messenger's domain",
        ));
    }
    if !region.access.contains(Access::REMOTE_WRITE) {
        let gives = region.access.describe();
        let message =
            format_args!("the write needs REMOTE_WRITE, but the remote region gives {gives}");
        return Err(Error::new(ErrorKind::AccessDenied, message));
    }
    Ok(())
}
