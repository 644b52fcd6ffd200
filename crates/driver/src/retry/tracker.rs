//! The register sequences that look at, resend and cancel a tracked packet.

use std::time::Duration;

use huygens_cassini::csr::Register;
use huygens_cassini::csr::connection_tables::{self as tables, PACKET_COUNT_MODULUS};
use huygens_cassini::csr::packet_tracking::{
    self as tracking, CELLS_PER_REPLAY_POINTER, PacketStatus, REPLAY_GROUP_PACKETS, ReplayPointers,
    SimulatedResponse,
};
use huygens_cassini::{ConnectionSlot, DmaOpcode, Layout, PacketSlot, ResponseStatus, ReturnCode};

use crate::Error;
use crate::hardware::Hardware;

const RESPONSE_TAKEN: Duration = Duration::from_secs(1);
const GROUP_SENT: Duration = Duration::from_secs(5);
const TRY_NUMBERS: u8 = 8;

/// How a slot's packet stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    UnderWay,
    Halted(Halt),
    Ended,
}

/// Why a packet waits for us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Halt {
    /// It may or may not have run.
    TimedOut,
    /// It has not run.
    Refused,
}

/// A packet whose slot we hold.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    pub(super) slot: PacketSlot,
    pub(super) connection: Option<ConnectionSlot>,
    pub(super) sequence: u16,
    /// None if its header is of an unknown form.
    pub(super) opcode: Option<DmaOpcode>,
    pub(super) fetches: bool,
    pub(super) replay_pointer: u16,
    pub(super) priority: u8,
    /// None while a resend is under way.
    pub(super) halt: Option<Halt>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tracker<'device>(pub(super) &'device Hardware);

impl Tracker<'_> {
    fn status(self, slot: PacketSlot) -> Register<PacketStatus> {
        tracking::packet_status(self.0.chip()).at(slot)
    }

    pub(super) fn standing(self, slot: PacketSlot) -> Standing {
        let status = self.0.registers.read(self.status(slot));
        match status.rsp_status() {
            _ if !status.vld() => Standing::Ended,
            ResponseStatus::OP_COMP => Standing::Ended,
            ResponseStatus::NACK_RCVD => Standing::Halted(Halt::Refused),
            ResponseStatus::PEND if status.to_flag() => Standing::Halted(Halt::TimedOut),
            _ => Standing::UnderWay,
        }
    }

    /// Keeps a halted packet's slot from any other until it is [released](Self::release).
    pub(super) fn hold(self, slot: PacketSlot, halt: Halt) -> Packet {
        let registers = &self.0.registers;
        let entry = registers.shadow_read(tracking::PACKETS.at(slot));
        self.store_first_word(slot, &entry.with_sw_recycle(true));
        let place = registers.read(tables::PACKET_SEQUENCES.at(slot));
        let cell = usize::from(place.srb_ptr()) * CELLS_PER_REPLAY_POINTER;
        let connection = || registers.read(tables::PACKET_CONNECTIONS.at(slot)).sct_idx();
        Packet {
            slot,
            connection: entry.req_order().then(connection),
            sequence: place.sct_seqno(),
            opcode: registers.read(tracking::REPLAY_CELLS.at(cell)).opcode(),
            fetches: entry.get_vld(),
            replay_pointer: place.srb_ptr(),
            priority: entry.pcp(),
            halt: Some(halt),
        }
    }

    /// Gives a slot back if it is held. Returns false if the NIC has not finished with it.
    pub(super) fn release(self, slot: PacketSlot) -> bool {
        let registers = &self.0.registers;
        // In this order: a slot that is seen to be held stays with its packet.
        let entry = registers.shadow_read(tracking::PACKETS.at(slot));
        if !entry.sw_recycle() {
            return true;
        }
        let is_free = !registers.read(self.status(slot)).vld();
        if is_free {
            self.store_first_word(slot, &entry.with_sw_recycle(false));
            registers.write(tracking::RECYCLE_PACKET, |recycle| {
                recycle.with_spt_idx(slot).with_bc(entry.bc())
            });
        }
        is_free
    }

    fn store_first_word(self, slot: PacketSlot, entry: &tracking::Packet) {
        self.0.registers.write(tracking::PACKETS.at(slot).viewed_as(), |_| entry.words()[0]);
    }

    /// How many of a connection's packets have not ended, whether or not we know of them.
    pub(super) fn unanswered_on(self, connection: ConnectionSlot) -> usize {
        let registers = &self.0.registers;
        let answered = registers.read(tables::SOURCE_CONNECTIONS_1.at(connection)).put_comp_cnt()
            + registers.read(tables::SOURCE_CONNECTIONS_4.at(connection)).get_comp_cnt();
        let sent = registers.read(tables::SOURCE_CONNECTIONS_0.at(connection)).req_pend_cnt();
        (sent.wrapping_sub(answered) % PACKET_COUNT_MODULUS).into()
    }

    /// Resends packets of one connection, or one that has none, in this order.
    pub(super) fn resend(self, packets: &[Packet]) -> Result<(), Error> {
        let (hardware, registers) = (self.0, &self.0.registers);
        for packets in packets.chunks(REPLAY_GROUP_PACKETS) {
            let number = usize::from(registers.read(tracking::REPLAY_CONTROL).grp_nxt());
            let group = tracking::replay_groups(hardware.chip()).at(number);
            hardware.wait_for_register(group, GROUP_SENT, |group| !group.grp_loaded())?;
            for half in 0..2 {
                let [first, second] = [0, 1].map(|place| {
                    packets.get(2 * half + place).map_or(0, |packet| self.pointer_to(packet))
                });
                let pair = tracking::REPLAY_POINTERS.at(2 * number + half);
                registers.write(pair.viewed_as(), |_| second << 32 | first);
            }
            registers.write(group, |group| {
                group
                    .with_grp_loaded(true)
                    .with_grp_pcp(packets[0].priority)
                    .with_grp_sct_idx_vld(packets[0].connection.is_some())
                    .with_grp_sct_idx(packets[0].connection.unwrap_or_default())
            });
            hardware.wait_for_register(group, GROUP_SENT, |group| !group.grp_loaded())?;
        }
        Ok(())
    }

    /// Half of a [`ReplayPointers`]. After a timeout, a response to the old try no longer counts.
    fn pointer_to(self, packet: &Packet) -> u64 {
        let status = self.0.registers.read(self.status(packet.slot));
        ReplayPointers::new()
            .with_ptr0_vld(true)
            .with_ptr0(packet.replay_pointer)
            .with_ptr0_spt_idx(packet.slot)
            .with_ptr0_try_num((status.req_try() + u8::from(status.to_flag())) % TRY_NUMBERS)
            .words()[0]
    }

    /// Answers a packet in its target's place, which fails its operation with `code`.
    pub(super) fn cancel(self, packet: &Packet, code: ReturnCode) -> Result<(), Error> {
        self.0.registers.modify(self.status(packet.slot), |status| {
            status.with_req_try((status.req_try() + 1) % TRY_NUMBERS)
        });
        let likely_opcode = if packet.fetches { DmaOpcode::GET } else { DmaOpcode::PUT };
        let response = SimulatedResponse::new()
            .with_spt_sct_idx(packet.slot.get())
            .with_return_code(code)
            .with_opcode(packet.opcode.unwrap_or(likely_opcode));
        self.simulate(response.with_rsp_not_gcomp(true))?;
        // A get also waits for its data to be written.
        if packet.fetches { self.simulate(response) } else { Ok(()) }
    }

    fn simulate(self, response: SimulatedResponse) -> Result<(), Error> {
        let register = tracking::SIMULATED_RESPONSE;
        self.0.registers.write(register, |_| response.with_loaded(true));
        self.0.wait_for_register(register, RESPONSE_TAKEN, |response| !response.loaded())
    }
}
