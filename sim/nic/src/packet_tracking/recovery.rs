//! Packets that time out or are refused: their events, and the registers through which software
//! resends or answers them.

use huygens_bus::Timestamp;
use huygens_cassini::csr::connection_tables::{self as tables, SEQUENCE_MODULUS};
use huygens_cassini::csr::packet_tracking::{
    self as block, CELLS_PER_REPLAY_POINTER, PacketStatus, RecyclePacket, ReplayCell, ReplayGroup,
    SimulatedResponse,
};
use huygens_cassini::csr::{Register, errors, telemetry};
use huygens_cassini::event::PacketEvent;
use huygens_cassini::{
    DmaOpcode, EventSize, EventType, Layout, NodeId, PacketEventType, PacketSlot, ResponseStatus,
    ReturnCode,
};
use huygens_sim_fabric::{Cable, Departure, RequestKind};
use huygens_sim_host::Host;

use super::{Packet, Stage};
use crate::Nic;
use crate::registers::Location;

/// Packets carry no time, only a count of the sweeps that they have seen. So sending never reads
/// a clock, and a process that was itself stopped does not time out all its packets on waking.
const SWEEPS_PER_TIMEOUT: u8 = 2;
/// The first sweep may come at once, so it takes one more.
pub(crate) const SWEEPS_TO_TIME_OUT: u8 = SWEEPS_PER_TIMEOUT + 1;

impl Nic {
    pub(crate) fn packet_deadline(&self) -> Option<Timestamp> {
        let tracking = &self.blocks.tracking;
        tracking.has_open_messages().then_some(tracking.next_sweep)
    }

    pub(crate) fn age_packets(&mut self, now: Timestamp) {
        self.blocks.tracking.now = now;
        self.age_results(now);
        if self.packet_deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        let timeout = self.chip.epoch(self.registers.get(block::TIMING).spt_timeout_epoch_sel());
        self.blocks.tracking.next_sweep = now + timeout / SWEEPS_PER_TIMEOUT.into();
        self.blocks.stalls.age();
        for index in 0..self.blocks.tracking.slots.len() {
            let slot = &mut self.blocks.tracking.slots[index];
            let is_timed = matches!(slot.stage, Stage::UnderWay | Stage::Queued);
            let Some(packet) = slot.packet.as_mut().filter(|_| is_timed) else { continue };
            slot.sweeps += 1;
            if slot.sweeps >= SWEEPS_TO_TIME_OUT {
                let request = &mut packet.request;
                request.sequence.set_is_repeat(!request.restricted);
                let packets = request.packets;
                self.count_packets(telemetry::PACKET_TIMEOUTS, packets);
                self.halt(PacketSlot::wrapping(index), None);
            }
        }
        let tracking = &mut self.blocks.tracking;
        tracking.replays.retain(|slot| tracking.slots[slot.index()].stage == Stage::Queued);
    }

    #[cold]
    pub(super) fn take_refusal(&mut self, slot: PacketSlot, code: ReturnCode, packets: u8) {
        let reason = match code {
            ReturnCode::NO_TARGET_CONN => telemetry::CONNECTION_NACKS,
            ReturnCode::NO_TARGET_MST => telemetry::MESSAGE_NACKS,
            ReturnCode::NO_TARGET_TRS => telemetry::RESULT_NACKS,
            ReturnCode::NO_MATCHING_CONN => telemetry::UNKNOWN_CONNECTION_NACKS,
            _ => telemetry::SEQUENCE_NACKS,
        };
        for counter in [telemetry::PACKETS_RECEIVED, telemetry::RESPONSES, reason] {
            self.count_packets(counter, packets);
        }
        if self.blocks.tracking.slots[slot.index()].stage == Stage::UnderWay {
            self.halt(slot, Some(code));
        }
    }

    /// Hands a packet to software, after a `refusal` or else a timeout.
    fn halt(&mut self, index: PacketSlot, refusal: Option<ReturnCode>) {
        self.blocks.tracking.note_trouble(index);
        let slot = &mut self.blocks.tracking.slots[index.index()];
        let Some(packet) = slot.packet else { return };
        slot.stage = Stage::Halted;
        if !std::mem::replace(&mut slot.is_reported, true) {
            self.show_packet(index, &packet);
        }
        let (response, event) = match refusal {
            Some(_) => (ResponseStatus::NACK_RCVD, PacketEventType::REQUEST_NACK),
            None => (ResponseStatus::PEND, PacketEventType::REQUEST_TIMEOUT),
        };
        self.registers.update(self.packet_status(index), |status| {
            status
                .with_vld(true)
                .with_pkt_sent(true)
                .with_rsp_status(response)
                .with_to_flag(refusal.is_none())
        });
        self.tell_software(&packet, event, refusal.unwrap_or(ReturnCode::OK));
    }

    /// The packet's table entries are filled in only now, when software has reason to read them.
    fn show_packet(&mut self, slot: PacketSlot, packet: &Packet) {
        let completion = self.blocks.tracking.messages[packet.message.0].completion;
        let entry = block::Packet::new()
            .with_sw_recycle(true)
            .with_req_order(packet.connection.is_some())
            .with_eom(packet.request.is_last())
            .with_comp_data(completion.user_pointer)
            .with_comp_cq(completion.queue.unwrap_or_default().get())
            .with_comp_eq(completion.event_queue)
            .with_get_vld(packet.request.kind.fetches());
        self.registers.set(block::PACKETS.at(slot), entry);
        self.registers.update(tables::PACKET_CONNECTIONS.at(slot), |entry| {
            entry.with_sct_idx(packet.connection.unwrap_or_default())
        });
        self.registers.update(tables::PACKET_SEQUENCES.at(slot), |entry| {
            entry.with_srb_ptr(slot.get()).with_sct_seqno(shown_sequence(packet))
        });
        let cell = ReplayCell::of_opcode(match packet.request.kind {
            RequestKind::Put => DmaOpcode::PUT,
            RequestKind::Get => DmaOpcode::GET,
            RequestKind::Atomic => DmaOpcode::ATOMIC,
            RequestKind::FetchingAtomic => DmaOpcode::FETCHING_ATOMIC,
        });
        self.registers.set(block::REPLAY_CELLS.at(slot.index() * CELLS_PER_REPLAY_POINTER), cell);
        if let Some(connection) = packet.connection {
            self.show_connection(connection);
        }
    }

    fn tell_software(&mut self, packet: &Packet, what: PacketEventType, code: ReturnCode) {
        let event = PacketEvent::new()
            .with_event_size(EventSize::BYTES_16)
            .with_event_type(EventType::PCT)
            .with_return_code(code)
            .with_pct_event_type(what)
            .with_spt_idx(packet.request.tag.slot())
            .with_sct_idx(packet.connection.unwrap_or_default().get())
            .with_dfa(packet.request.destination.address)
            .with_seq_num(shown_sequence(packet));
        self.post_event(self.registers.get(block::RETRY_QUEUE).eq_handle(), &event);
    }

    fn packet_status(&self, slot: PacketSlot) -> Register<PacketStatus> {
        block::packet_status(self.chip).at(slot)
    }

    /// Frees or holds the slot of an answered packet that is in trouble, or whose connection is.
    #[cold]
    pub(super) fn retire_in_trouble(&mut self, index: PacketSlot, code: ReturnCode) {
        let tracking = &mut self.blocks.tracking;
        let slot = &mut tracking.slots[index.index()];
        let Some(packet) = slot.packet else { return };
        let was_in_trouble = std::mem::take(&mut slot.is_in_trouble);
        let was_reported = std::mem::take(&mut slot.is_reported);
        if std::mem::replace(&mut slot.stage, Stage::UnderWay) == Stage::Queued {
            tracking.replays.retain(|&queued| queued != index);
        }
        let is_held = was_reported && self.registers.get(block::PACKETS.at(index)).sw_recycle();
        if is_held { &mut tracking.held } else { &mut tracking.free }.push(index);
        if let Some(connection) = packet.connection {
            tracking.outbound[connection].in_trouble -= u16::from(was_in_trouble);
            self.show_connection(connection);
        }
        if was_reported {
            self.registers.update(self.packet_status(index), |status| {
                PacketStatus::new().with_req_try(status.req_try())
            });
            self.tell_software(&packet, PacketEventType::RETRY_COMPLETE, code);
        }
    }

    /// Takes a replay group's packets. They leave in later steps, as the cable has room.
    pub(crate) fn load_replay_group(&mut self, at: Location, value: u64) {
        let group = ReplayGroup::from_words(&[value]);
        if !group.grp_loaded() {
            return;
        }
        self.registers.set_word(at, group.with_grp_loaded(false).words()[0]);
        self.registers.update(block::REPLAY_CONTROL, |control| control.with_grp_nxt(at.entry == 0));
        let connection = group.grp_sct_idx_vld().then(|| group.grp_sct_idx());
        let pairs = [0, 1].map(|half| block::REPLAY_POINTERS.at(2 * at.entry + half));
        let pointers = pairs.map(|pair| self.registers.get(pair)).map(|pair| {
            [
                (pair.ptr0_vld(), pair.ptr0(), pair.ptr0_spt_idx(), pair.ptr0_try_num()),
                (pair.ptr1_vld(), pair.ptr1(), pair.ptr1_spt_idx(), pair.ptr1_try_num()),
            ]
        });
        for &(is_valid, pointer, index, try_number) in pointers.as_flattened() {
            let tracking = &mut self.blocks.tracking;
            // A late response may have ended the packet since software looked.
            let Some(slot) = tracking.slots.get_mut(index.index()).filter(|slot| {
                let is_named = slot.packet.is_some_and(|packet| packet.connection == connection);
                is_valid && pointer == index.get() && is_named && slot.stage == Stage::Halted
            }) else {
                continue;
            };
            (slot.stage, slot.sweeps) = (Stage::Queued, 0);
            tracking.replays.push_back(index);
            let status = PacketStatus::new().with_vld(true).with_pkt_sent(true).with_sw_retry(true);
            self.registers.set(self.packet_status(index), status.with_req_try(try_number));
        }
    }

    /// A packet that finds no room waits, with those for the same node, until it times out again.
    pub(super) fn send_replays(&mut self, host: &mut impl Host, cable: &mut impl Cable) -> bool {
        let mut replays = std::mem::take(&mut self.blocks.tracking.replays);
        let (before, mut blocked) = (replays.len(), Vec::<NodeId>::new());
        replays.retain(|&index| {
            let Some(packet) = self.blocks.tracking.slots[index.index()].packet else {
                return false;
            };
            let node = packet.request.destination.address.node();
            let waits = blocked.contains(&node) || !self.resend(host, cable, packet);
            blocked.extend(Some(node).filter(|node| waits && !blocked.contains(node)));
            waits
        });
        let worked = replays.len() < before;
        self.blocks.tracking.replays = replays;
        worked
    }

    /// Returns false if the packet has to wait.
    fn resend(&mut self, host: &mut impl Host, cable: &mut impl Cable, packet: Packet) -> bool {
        let (tracking, mut request) = (&mut self.blocks.tracking, packet.request);
        if let Some(connection) = packet.connection {
            let is_oldest = tracking.outbound[connection].is_oldest(request.sequence);
            request.sequence.set_is_oldest(is_oldest);
        }
        let index = request.tag.slot().index();
        let kept = std::mem::take(&mut tracking.slots[index].kept);
        let (departure, fault) = self.depart(host, cable, &request, packet.source, &kept, false);
        let tracking = &mut self.blocks.tracking;
        tracking.slots[index].kept = kept;
        if matches!(departure, Departure::Blocked { .. } | Departure::Withheld) {
            return false;
        }
        tracking.slots[index].stage = Stage::UnderWay;
        let failure = &mut tracking.messages[packet.message.0].failure;
        *failure = failure.or(fault.map(|code| (code, false)));
        self.count_packets(telemetry::PACKETS_SENT, request.packets);
        self.count_packets(telemetry::RESENT_PACKETS, request.packets);
        true
    }

    /// Software answers a packet. A get takes two answers: the response, then the data's arrival.
    pub(crate) fn simulate_response(&mut self, _: Location, value: u64) {
        let answer = SimulatedResponse::from_words(&[value]);
        if !answer.loaded() {
            return;
        }
        self.registers.set(block::SIMULATED_RESPONSE, answer.with_loaded(false));
        let index = PacketSlot::wrapping(answer.spt_sct_idx().into());
        let tracking = &mut self.blocks.tracking;
        if tracking.held.contains(&index) {
            // A late response has ended it since software looked.
            return;
        }
        let slot = tracking.slots.get_mut(index.index()).filter(|slot| {
            matches!(slot.stage, Stage::HalfAnswered(_)) != answer.rsp_not_gcomp()
                && answer.return_code() != ReturnCode::NO_EVENT
        });
        let Some((packet, slot)) = slot.and_then(|slot| Some((slot.packet?, slot))) else {
            return self.raise(errors::RESPONSE_TO_UNUSED_SLOT);
        };
        let code = match slot.stage {
            Stage::HalfAnswered(first_code) => first_code,
            _ => answer.return_code(),
        };
        slot.stage = Stage::HalfAnswered(code);
        tracking.replays.retain(|&queued| queued != index);
        if answer.rsp_not_gcomp() && packet.request.kind.fetches() {
            return;
        }
        let message = &mut tracking.messages[packet.message.0];
        if code != ReturnCode::OK {
            message.failure = message.failure.or(Some((code, false)));
            message.is_cancelled = true;
        }
        self.retire(index, code);
        let is_clear = |&slot: &_| self.blocks.tracking.outbound[slot].in_trouble == 0;
        if let Some(connection) = packet.connection.filter(is_clear)
            && code != ReturnCode::OK
        {
            self.fail_backlog(connection, code);
        }
    }

    pub(crate) fn recycle_packet(&mut self, _: Location, value: u64) {
        let (tracking, slot) =
            (&mut self.blocks.tracking, RecyclePacket::from_words(&[value]).spt_idx());
        if let Some(position) = tracking.held.iter().position(|&held| held == slot) {
            tracking.free.push(tracking.held.swap_remove(position));
        }
    }
}

fn shown_sequence(packet: &Packet) -> u16 {
    packet.request.sequence.number() as u16 % SEQUENCE_MODULUS
}
