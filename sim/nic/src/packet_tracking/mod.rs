//! Packet tracking: every request is remembered until it is answered, by its target or by
//! software. A message completes when all its packets have been.
//!
//! The block never resends by itself. It reports a packet that times out or is refused, and
//! [software decides](recovery). Unrestricted packets are numbered on a [connection](connections),
//! so that the target can [run each one once](sequencing), and in turn.

mod connections;
mod recovery;
mod sequencing;

use std::collections::VecDeque;

use huygens_bus::{Timestamp, VolatileSlice};
use huygens_cassini::csr::telemetry;
use huygens_cassini::{ConnectionSlot, NodeId, PacketSlot, PortalList, ReturnCode};
use huygens_sim_fabric::{MessageTag, PacketTag, Reception, Request, Response};
use huygens_sim_host::Host;
pub(crate) use recovery::SWEEPS_TO_TIME_OUT;
use smallvec::SmallVec;

use crate::Nic;
use crate::completion::{Completion, Outcome};
use crate::counting::Tally;
use crate::dma::{Direction, Fault};
use crate::outbound::Buffer;

#[derive(Clone, Copy, Debug)]
pub(crate) struct MessageSlot(usize);

#[derive(Debug)]
struct Message {
    completion: Completion,
    /// Its unanswered packets, and one more until the last has been sent.
    holds: u32,
    /// The first failure, and whether the target reported it.
    failure: Option<(ReturnCode, bool)>,
    accepted_bytes: u32,
    list: PortalList,
    /// Software has given up on one of its packets.
    is_cancelled: bool,
}

impl Message {
    #[inline(always)]
    fn opened(completion: Completion) -> Self {
        let list = PortalList::PRIORITY;
        Self { completion, holds: 1, failure: None, accepted_bytes: 0, list, is_cancelled: false }
    }
}

/// A packet or burst, with all that it takes to send it again. A burst has one slot and one fate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet {
    pub(crate) request: Request,
    pub(crate) message: MessageSlot,
    pub(crate) connection: Option<ConnectionSlot>,
    /// Where the part of its payload that is not [kept](Slot::kept) is read again.
    pub(crate) source: Option<Buffer>,
    /// Where its reply goes.
    pub(crate) sink: Option<Buffer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    UnderWay,
    /// It timed out or was refused, and waits for software. A late response still ends it.
    Halted,
    /// Software has asked for it to be resent.
    Queued,
    /// A get to which software has given the first of its two answers.
    HalfAnswered(ReturnCode),
}

#[derive(Debug)]
struct Slot {
    /// That of its current or next packet.
    tag: PacketTag,
    packet: Option<Packet>,
    /// The end of the payload, as far as host memory will not give it again. The card keeps all
    /// of every packet, but here that would be one more copy of all data.
    kept: SmallVec<[u8; 32]>,
    stage: Stage,
    sweeps: u8,
    /// It could not leave or has been halted, and its connection sends nothing new until it ends.
    is_in_trouble: bool,
    /// Software has been told of it.
    is_reported: bool,
}

#[derive(Debug, Default)]
pub(crate) struct PacketTracking {
    /// Up to the highest one used.
    messages: Vec<Message>,
    free_messages: Vec<MessageSlot>,
    messages_opened: u16,
    /// Up to the highest one used.
    slots: Vec<Slot>,
    free: Vec<PacketSlot>,
    /// Answered, but held back until software recycles them.
    held: Vec<PacketSlot>,
    /// The packets to resend, in the order asked for.
    replays: VecDeque<PacketSlot>,
    outbound: connections::Connections,
    inbound: sequencing::Connections,
    now: Timestamp,
    next_sweep: Timestamp,
    /// Tells its tags from those that it gave before a reset.
    life: u32,
}

impl PacketTracking {
    /// The block as a reset leaves it.
    pub(crate) fn next_life(&self) -> Self {
        Self { life: self.life.wrapping_add(1), ..Self::default() }
    }

    /// The tag that the next tracked packet gets, if a slot is free.
    #[inline(always)]
    pub(crate) fn next_tag(&mut self) -> Option<PacketTag> {
        if self.free.is_empty() {
            self.add_slot()?;
        }
        self.free.last().map(|slot| self.slots[slot.index()].tag)
    }

    #[cold]
    fn add_slot(&mut self) -> Option<()> {
        let slot = PacketSlot::new(self.slots.len() as u16)?;
        self.slots.push(Slot {
            tag: PacketTag::first(slot, self.life),
            packet: None,
            kept: SmallVec::new(),
            stage: Stage::UnderWay,
            sweeps: 0,
            is_in_trouble: false,
            is_reported: false,
        });
        self.free.push(slot);
        Some(())
    }

    #[cold]
    fn add_message_slot(&mut self) -> Option<MessageSlot> {
        let slot = PacketSlot::new(self.messages.len() as u16)?;
        self.messages.push(Message::opened(Completion::NONE));
        Some(MessageSlot(slot.index()))
    }

    fn has_open_messages(&self) -> bool {
        self.free_messages.len() < self.messages.len()
    }

    /// Tracks a packet that has the tag from [`Self::next_tag`].
    #[inline(always)]
    pub(crate) fn track(&mut self, packet: &Packet) -> &mut Packet {
        self.free.pop();
        self.messages[packet.message.0].holds += 1;
        if let Some(connection) = packet.connection {
            self.outbound[connection].note_sent(self.now);
        }
        let slot = &mut self.slots[packet.request.tag.slot().index()];
        (slot.stage, slot.sweeps) = (Stage::UnderWay, 0);
        slot.packet.insert(*packet)
    }

    /// Keeps the end of the payload of the packet that has this tag.
    #[inline(never)]
    pub(crate) fn keep(&mut self, tag: PacketTag, bytes: &[u8]) {
        self.slots[tag.slot().index()].kept = SmallVec::from_slice(bytes);
    }

    /// Keeps all of its payload.
    #[inline(never)]
    pub(crate) fn keep_all(&mut self, tag: PacketTag, payload: VolatileSlice<'_>) {
        let kept = &mut self.slots[tag.slot().index()].kept;
        kept.resize(payload.len(), 0);
        payload.copy_to(kept);
    }

    /// A tracked packet could not leave. It has as good as seen this many sweeps.
    #[cold]
    pub(crate) fn note_stranded(&mut self, tag: PacketTag, sweeps: u8) {
        self.slots[tag.slot().index()].sweeps = sweeps;
        self.note_trouble(tag.slot());
    }

    fn note_trouble(&mut self, slot: PacketSlot) {
        let slot = &mut self.slots[slot.index()];
        if !std::mem::replace(&mut slot.is_in_trouble, true)
            && let Some(connection) = slot.packet.and_then(|packet| packet.connection)
        {
            self.outbound[connection].in_trouble += 1;
        }
    }

    #[inline]
    pub(crate) fn is_cancelled(&self, message: MessageSlot) -> bool {
        self.messages[message.0].is_cancelled
    }

    /// Whether software may reuse the message's buffer before the message is answered.
    #[inline]
    pub(crate) fn frees_source_early(&self, message: MessageSlot) -> bool {
        let completion = &self.messages[message.0].completion;
        completion.reports_send || completion.send_tally != Tally::NONE
    }
}

impl Nic {
    /// Starts tracking a message, unless too many are under way.
    #[inline(always)]
    pub(crate) fn open_message(
        &mut self,
        completion: Completion,
    ) -> Option<(MessageSlot, MessageTag)> {
        let tracking = &mut self.blocks.tracking;
        let slot = tracking.free_messages.pop().or_else(|| tracking.add_message_slot())?;
        tracking.messages_opened = tracking.messages_opened.wrapping_add(1);
        let tag = MessageTag::new(slot.0, tracking.messages_opened);
        tracking.messages[slot.0] = Message::opened(completion);
        self.note_opened(&completion);
        Some((slot, tag))
    }

    /// No more packets of the message will be sent, perhaps because of a local `failure`.
    #[inline(always)]
    pub(crate) fn finish_sending(&mut self, slot: MessageSlot, failure: Option<ReturnCode>) {
        let message = &mut self.blocks.tracking.messages[slot.0];
        let completion = message.completion;
        if let Some(code) = failure {
            message.failure.get_or_insert((code, false));
        }
        self.report_sent(&completion, failure);
        self.drop_hold(slot);
    }

    #[inline(always)]
    pub(crate) fn take_response(
        &mut self,
        host: &mut impl Host,
        from: NodeId,
        response: &Response,
        payload: VolatileSlice<'_>,
    ) -> Reception<()> {
        let slot = response.tag.slot();
        let tracked = self.blocks.tracking.slots.get(slot.index()).filter(|tracked| {
            tracked.tag == response.tag && !matches!(tracked.stage, Stage::HalfAnswered(_))
        });
        let packet = tracked.and_then(|tracked| tracked.packet.as_ref());
        let Some(packet) = packet.filter(|it| it.request.destination.address.node() == from) else {
            self.count(telemetry::LATE_RESPONSES);
            return Reception::Done(());
        };
        let (sink, message, packets) = (packet.sink, packet.message, packet.request.packets);
        let accepted = usize::from(response.accepted_bytes);
        let is_sound = accepted <= packet.request.covered_bytes()
            && sink.is_none_or(|_| payload.len() == accepted);
        let mut failure = match response.code {
            ReturnCode::OK if is_sound => None,
            // Neither may reach an event: success would be a lie, and zero would stall its reader.
            ReturnCode::OK | ReturnCode::NO_EVENT => Some((ReturnCode::ILLEGAL_OP, true)),
            code if code.is_nack() => {
                self.take_refusal(slot, code, packets);
                return Reception::Done(());
            }
            code => Some((code, true)),
        };
        if let Some(sink) = sink.filter(|_| failure.is_none()) {
            match self.transfer(host, sink.context, sink.address, Direction::Write, payload) {
                Ok(()) => {}
                Err(Fault::NotYet) => return Reception::Later,
                Err(Fault::Failed(code)) => failure = Some((code, false)),
            }
        }
        self.count_packets(telemetry::PACKETS_RECEIVED, packets);
        self.count_packets(telemetry::RESPONSES, packets);
        let message = &mut self.blocks.tracking.messages[message.0];
        if failure.is_some() {
            // When a first packet is refused the rest find no message, and may be answered first.
            let is_telling = |&(code, _): &_| code != ReturnCode::NO_MATCHING_MST;
            message.failure = message.failure.filter(is_telling).or(failure);
        }
        message.accepted_bytes += if failure.is_none() { accepted as u32 } else { 0 };
        message.list = response.list;
        self.retire(slot, ReturnCode::OK);
        Reception::Done(())
    }

    /// Ends a packet. `code` is for software, if it has been told of the packet.
    #[inline(always)]
    fn retire(&mut self, index: PacketSlot, code: ReturnCode) {
        let tracking = &mut self.blocks.tracking;
        let slot = &tracking.slots[index.index()];
        let Some(packet) = &slot.packet else { return };
        let message = packet.message;
        if let Some(connection) = packet.connection {
            tracking.outbound[connection].note_answered(packet.request.sequence);
        }
        let is_in_trouble = |connection| tracking.outbound[connection].in_trouble > 0;
        if slot.is_in_trouble || packet.connection.is_some_and(is_in_trouble) {
            self.retire_in_trouble(index, code);
        } else {
            tracking.free.push(index);
        }
        let slot = &mut self.blocks.tracking.slots[index.index()];
        (slot.tag, slot.packet) = (slot.tag.next(), None);
        slot.kept.clear();
        self.drop_hold(message);
    }

    #[inline(always)]
    fn drop_hold(&mut self, slot: MessageSlot) {
        let holds = &mut self.blocks.tracking.messages[slot.0].holds;
        *holds -= 1;
        if *holds == 0 {
            self.close_message(slot);
        }
    }

    #[inline(never)]
    fn close_message(&mut self, slot: MessageSlot) {
        let Message { completion, failure, accepted_bytes, list, .. } =
            self.blocks.tracking.messages[slot.0];
        self.blocks.tracking.free_messages.push(slot);
        self.report_answered(&completion, Outcome { failure, accepted_bytes, list });
    }
}
