//! Packet tracking: every request is remembered until it is answered, by its target or, after a
//! timeout, by software. A message completes when all its packets have been.

use huygens_bus::{Timestamp, VolatileSlice};
use huygens_cassini::csr::packet_tracking::{
    self as block, PacketStatus, RecyclePacket, SimulatedResponse,
};
use huygens_cassini::csr::{Register, errors, telemetry};
use huygens_cassini::event::PacketEvent;
use huygens_cassini::{
    EventSize, EventType, FabricAddress, Layout, NodeId, PacketEventType, PacketSlot, PortalList,
    ReturnCode,
};
use huygens_sim_fabric::{MessageTag, PacketTag, Reception, Request, Response};
use huygens_sim_host::Host;
use slab::Slab;

use crate::Nic;
use crate::completion::{Completion, Outcome};
use crate::dma::{Direction, Fault};
use crate::outbound::Buffer;
use crate::registers::Location;

/// Packets carry no time, only a count of the sweeps that they have seen. So sending never reads
/// a clock, and a process that was itself stopped does not time out all its packets on waking.
const SWEEPS_PER_TIMEOUT: u8 = 8;
/// The first sweep may come at once, so it takes one more.
pub(crate) const SWEEPS_TO_TIME_OUT: u8 = SWEEPS_PER_TIMEOUT + 1;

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

#[derive(Clone, Copy, Debug)]
struct Packet {
    message: MessageSlot,
    destination: FabricAddress,
    /// Where its reply goes, and how long that may be.
    sink: Option<Buffer>,
    bytes: usize,
    /// More than one for a burst, which has one slot and one fate.
    packets: u8,
    is_ordered: bool,
    sweeps: u8,
    /// For a get that software is answering: the code of the first of its two answers.
    simulated_code: Option<ReturnCode>,
}

#[derive(Debug, Default)]
pub(crate) struct PacketTracking {
    messages: Slab<Message>,
    messages_opened: u16,
    /// By slot, up to the highest one used: the tag of its current or next packet.
    slots: Vec<(PacketTag, Option<Packet>)>,
    free: Vec<PacketSlot>,
    /// Answered, but held back until software recycles them.
    held: Vec<PacketSlot>,
    next_sweep: Timestamp,
}

impl PacketTracking {
    /// The tag that the next tracked packet gets, if a slot is free.
    #[inline]
    pub(crate) fn next_tag(&mut self) -> Option<PacketTag> {
        if self.free.is_empty() {
            let slot = PacketSlot::new(self.slots.len() as u16)?;
            self.slots.push((PacketTag::first(slot), None));
            self.free.push(slot);
        }
        self.free.last().map(|slot| self.slots[slot.index()].0)
    }

    /// Tracks a packet that has the tag from [`Self::next_tag`].
    #[inline]
    pub(crate) fn track(
        &mut self,
        message: MessageSlot,
        request: &Request,
        sink: Option<Buffer>,
        sweeps: u8,
    ) {
        self.free.pop();
        self.messages[message.0].holds += 1;
        self.slots[request.tag.slot().index()].1 = Some(Packet {
            message,
            destination: request.destination.address,
            sink,
            bytes: request.covered_bytes(),
            packets: request.packets,
            is_ordered: !request.restricted,
            sweeps,
            simulated_code: None,
        });
    }

    #[inline]
    pub(crate) fn is_cancelled(&self, message: MessageSlot) -> bool {
        self.messages[message.0].is_cancelled
    }
}

impl Packet {
    fn has_timed_out(&self) -> bool {
        self.sweeps >= SWEEPS_TO_TIME_OUT
    }
}

impl Nic {
    /// Starts tracking a message, unless too many are under way.
    #[inline]
    pub(crate) fn open_message(
        &mut self,
        completion: Completion,
    ) -> Option<(MessageSlot, MessageTag)> {
        let tracking = &mut self.blocks.tracking;
        if tracking.messages.len() >= PacketSlot::COUNT {
            return None;
        }
        tracking.messages_opened = tracking.messages_opened.wrapping_add(1);
        let tag = MessageTag::new(tracking.messages.vacant_key(), tracking.messages_opened);
        let message = Message {
            completion,
            holds: 1,
            failure: None,
            accepted_bytes: 0,
            list: PortalList::PRIORITY,
            is_cancelled: false,
        };
        let slot = MessageSlot(tracking.messages.insert(message));
        self.note_opened(&completion);
        Some((slot, tag))
    }

    /// No more packets of the message will be sent, perhaps because of a local `failure`.
    #[inline]
    pub(crate) fn finish_sending(&mut self, slot: MessageSlot, failure: Option<ReturnCode>) {
        let message = &mut self.blocks.tracking.messages[slot.0];
        let completion = message.completion;
        message.failure = message.failure.or(failure.map(|code| (code, false)));
        self.report_sent(&completion, failure);
        self.drop_hold(slot);
    }

    #[inline]
    pub(crate) fn take_response(
        &mut self,
        host: &mut impl Host,
        from: NodeId,
        response: &Response,
        payload: VolatileSlice<'_>,
    ) -> Reception<()> {
        let slot = response.tag.slot();
        let tracked = self.blocks.tracking.slots.get(slot.index());
        let packet = tracked.and_then(|&(tag, packet)| packet.filter(|_| tag == response.tag));
        let Some(packet) =
            packet.filter(|packet| packet.destination.node() == from && !packet.has_timed_out())
        else {
            self.count(telemetry::LATE_RESPONSES);
            return Reception::Done(());
        };
        let accepted = usize::from(response.accepted_bytes);
        let is_sound =
            accepted <= packet.bytes && packet.sink.is_none_or(|_| payload.len() == accepted);
        let mut failure = match response.code {
            ReturnCode::OK if is_sound => None,
            // Neither may reach an event: success would be a lie, and zero would stall its reader.
            ReturnCode::OK | ReturnCode::NO_EVENT => Some((ReturnCode::ILLEGAL_OP, true)),
            code => Some((code, true)),
        };
        if let Some(sink) = packet.sink.filter(|_| failure.is_none()) {
            match self.transfer(host, sink.context, sink.address, Direction::Write, payload) {
                Ok(()) => {}
                Err(Fault::NotYet) => return Reception::Later,
                Err(Fault::Failed(code)) => failure = Some((code, false)),
            }
        }
        self.count_packets(telemetry::PACKETS_RECEIVED, packet.packets);
        self.count_packets(telemetry::RESPONSES, packet.packets);
        let message = &mut self.blocks.tracking.messages[packet.message.0];
        message.failure = message.failure.or(failure);
        message.accepted_bytes += if failure.is_none() { accepted as u32 } else { 0 };
        message.list = response.list;
        self.blocks.tracking.free.push(slot);
        self.retire(slot, packet.message);
        Reception::Done(())
    }

    #[inline]
    fn retire(&mut self, slot: PacketSlot, message: MessageSlot) {
        let (tag, packet) = &mut self.blocks.tracking.slots[slot.index()];
        (*tag, *packet) = (tag.next(), None);
        self.drop_hold(message);
    }

    #[inline]
    fn drop_hold(&mut self, slot: MessageSlot) {
        let messages = &mut self.blocks.tracking.messages;
        messages[slot.0].holds -= 1;
        if messages[slot.0].holds > 0 {
            return;
        }
        let Message { completion, failure, accepted_bytes, list, .. } = messages.remove(slot.0);
        self.report_answered(&completion, Outcome { failure, accepted_bytes, list });
    }

    pub(crate) fn packet_deadline(&self) -> Option<Timestamp> {
        let tracking = &self.blocks.tracking;
        (!tracking.messages.is_empty()).then_some(tracking.next_sweep)
    }

    pub(crate) fn age_packets(&mut self, now: Timestamp) {
        if self.packet_deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        let timeout = self.chip.epoch(self.registers.get(block::TIMING).spt_timeout_epoch_sel());
        self.blocks.tracking.next_sweep = now + timeout / SWEEPS_PER_TIMEOUT.into();
        self.blocks.stalls.age();
        for index in 0..self.blocks.tracking.slots.len() {
            let packet = self.blocks.tracking.slots[index].1.as_mut();
            let Some(packet) = packet.filter(|packet| !packet.has_timed_out()) else { continue };
            packet.sweeps += 1;
            if packet.has_timed_out() {
                let packet = *packet;
                self.report_timeout(PacketSlot::wrapping(index), &packet);
            }
        }
    }

    /// The packet's table entries are filled in only now, when software has reason to read them.
    fn report_timeout(&mut self, slot: PacketSlot, packet: &Packet) {
        self.count_packets(telemetry::PACKET_TIMEOUTS, packet.packets);
        let completion = self.blocks.tracking.messages[packet.message.0].completion;
        let entry = block::Packet::new()
            .with_req_order(packet.is_ordered)
            .with_comp_data(completion.user_pointer)
            .with_comp_cq(completion.queue.unwrap_or_default().get())
            .with_comp_eq(completion.event_queue)
            .with_get_vld(completion.kind.fetches());
        self.registers.set(block::PACKETS.at(slot), entry);
        let status = self.packet_status(slot);
        self.registers
            .update(status, |status| status.with_vld(true).with_pkt_sent(true).with_to_flag(true));
        let event = PacketEvent::new()
            .with_event_size(EventSize::BYTES_16)
            .with_event_type(EventType::PCT)
            .with_return_code(ReturnCode::OK)
            .with_pct_event_type(PacketEventType::REQUEST_TIMEOUT)
            .with_spt_idx(slot)
            .with_dfa(packet.destination)
            .with_seq_num(self.registers.get(status).req_try().into());
        self.post_event(self.registers.get(block::RETRY_QUEUE).eq_handle(), &event);
    }

    fn packet_status(&self, slot: PacketSlot) -> Register<PacketStatus> {
        block::packet_status(self.chip).at(slot)
    }

    /// Software answers a packet. A get takes two answers: the response, then the data's arrival.
    pub(crate) fn simulate_response(&mut self, _: Location, value: u64) {
        let answer = SimulatedResponse::from_words(&[value]);
        if !answer.loaded() {
            return;
        }
        self.registers.set(block::SIMULATED_RESPONSE, answer.with_loaded(false));
        let slot = PacketSlot::wrapping(answer.spt_sct_idx().into());
        let tracking = &mut self.blocks.tracking;
        let packet = tracking.slots.get_mut(slot.index()).and_then(|(_, packet)| packet.as_mut());
        let is_expected = |packet: &&mut Packet| {
            packet.simulated_code.is_none() == answer.rsp_not_gcomp()
                && answer.return_code() != ReturnCode::NO_EVENT
        };
        let Some(packet) = packet.filter(is_expected) else {
            return self.raise(errors::RESPONSE_TO_UNUSED_SLOT);
        };
        let (code, message_slot) =
            (*packet.simulated_code.get_or_insert(answer.return_code()), packet.message);
        let message = &mut tracking.messages[message_slot.0];
        if answer.rsp_not_gcomp() && message.completion.kind.fetches() {
            return;
        }
        if code != ReturnCode::OK {
            message.failure = message.failure.or(Some((code, false)));
            message.is_cancelled = true;
        }
        let is_held = self.registers.get(block::PACKETS.at(slot)).sw_recycle();
        if is_held { &mut tracking.held } else { &mut tracking.free }.push(slot);
        let status = self.packet_status(slot);
        self.registers.update(status, |status| PacketStatus::new().with_req_try(status.req_try()));
        self.retire(slot, message_slot);
    }

    pub(crate) fn recycle_packet(&mut self, _: Location, value: u64) {
        let (tracking, slot) =
            (&mut self.blocks.tracking, RecyclePacket::from_words(&[value]).spt_idx());
        if let Some(position) = tracking.held.iter().position(|&held| held == slot) {
            tracking.free.push(tracking.held.swap_remove(position));
        }
    }
}
