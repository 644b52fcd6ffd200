//! Packet and connection tracking (PCT): timeouts, and what software does about them.

use super::Register;
use crate::{
    Chip, ConnectionSlot, DmaOpcode, EventQueueId, NodeId, PacketSlot, PortalList, ResponseStatus,
    ReturnCode,
};

/// How many packets one replay group names.
pub const REPLAY_GROUP_PACKETS: usize = 4;
/// How many [`REPLAY_CELLS`] one step of a replay pointer covers.
pub const CELLS_PER_REPLAY_POINTER: usize = 4;

registers! {
    /// The event queue for packets that time out or are refused.
    RETRY_QUEUE: EventRoute = "c_pct_cfg_eq_retry_q_handle" at 0x4080_0300;
    /// The event queue for trouble on inbound connections.
    TARGET_QUEUE: EventRoute = "c_pct_cfg_eq_tgt_q_handle" at 0x4080_0308;
    /// The event queue for trouble on outbound connections.
    CONNECTION_QUEUE: EventRoute = "c_pct_cfg_eq_conn_ld_q_handle" at 0x4080_0310;
    /// The packets to resend: two an entry, and two entries a group.
    REPLAY_POINTERS: ReplayPointers = "c_pct_cfg_srb_retry_ptrs" at 0x4080_03e0 [4 * 8];
    /// How packets are resent from the replay buffer.
    REPLAY_CONTROL: ReplayControl = "c_pct_cfg_srb_retry_ctrl" at 0x4080_0400;
    /// Cassini 1: a store with `grp_loaded` resends a group's packets.
    REPLAY_GROUPS_1: ReplayGroup = "c1_pct_cfg_srb_retry_grp_ctrl" at 0x4080_0408 [2 * 8];
    /// Cassini 2: a store with `grp_loaded` resends a group's packets.
    REPLAY_GROUPS_2: ReplayGroup2 = "c2_pct_cfg_srb_retry_grp_ctrl" at 0x4080_0408 [2 * 8];
    /// This NIC's node id, as connection packets carry it.
    PACKET_OPTIONS: PacketOptions = "c_pct_cfg_pkt_misc" at 0x4080_0430;
    /// The timeouts, each as a power of two of core clocks.
    TIMING: Timing = "c_pct_cfg_timing" at 0x4080_0440;
    /// Cassini 1: the depths of internal queues for requests.
    REQUEST_FIFO_LIMITS: RequestFifoLimits = "c1_pct_cfg_ixe_req_fifo_limits" at 0x4080_0508;
    /// The depths of internal queues for responses.
    RESPONSE_FIFO_LIMITS: ResponseFifoLimits = "c_pct_cfg_ixe_rsp_fifo_limits" at 0x4080_0528;
    /// The depths of internal queues for clearing target state.
    CLEAR_FIFO_LIMITS: ClearFifoLimits = "c_pct_cfg_tgt_clr_req_fifo_limit" at 0x4080_0538;
    /// The request class behind each response's service code.
    RESPONSE_CLASS_MAP: ResponseClassMap = "c_pct_cfg_rsp_dscp_req_tc_map" at 0x4080_0800 [4 * 8];
    /// The service code of the response to each request's.
    RESPONSE_SERVICE_MAP: ResponseServiceMap
        = "c_pct_cfg_req_dscp_rsp_dscp_map" at 0x4080_0820 [8 * 8];
    /// The class that carries each request class's connection control.
    CONTROL_CLASS_MAP: ControlClassMap = "c_pct_cfg_req_tc_rsp_tc_map" at 0x4080_0860;
    /// Which bits of a destination pick its connection, four service codes an entry.
    CONNECTION_MASK: DestinationMasks = "c_pct_cfg_sct_tag_dfa_mask" at 0x4080_0878 [16 * 8];
    /// A store returns a packet slot that software had held back.
    RECYCLE_PACKET: RecyclePacket = "c_pct_cfg_sw_recycle_spt" at 0x4080_0908;
    /// A store with `loaded` answers a packet as its target would have.
    SIMULATED_RESPONSE: SimulatedResponse = "c_pct_cfg_sw_sim_src_rsp" at 0x4080_0918;
    /// What each tracked packet belongs to. `sw_recycle` keeps its slot from being reused.
    PACKETS: Packet = "c_pct_cfg_spt_ram0" at 0x408a_0000 [2048 * 64];
    /// Cassini 1: each tracked packet's state and try number.
    PACKET_STATUS_1: PacketStatus = "c1_pct_cfg_spt_misc_info" at 0x4091_8000 [2048 * 8];
    /// Cassini 2: each tracked packet's state and try number.
    PACKET_STATUS_2: PacketStatus = "c2_pct_cfg_spt_misc_info" at 0x4099_4000 [2048 * 8];
    /// The replay buffer: each tracked packet as it was sent. Read only a timed-out or refused one.
    REPLAY_CELLS: ReplayCell = "c_pct_cfg_srb_cell_data" at 0x40a0_0000 [8192 * 128];
}

layouts! {
    /// The fields of [`RETRY_QUEUE`] and its like.
    pub struct EventRoute[1] {
        word 0 { eq_handle: EventQueueId[11], _: 53, }
    }

    /// The fields of [`REPLAY_CONTROL`].
    pub struct ReplayControl[1] {
        word 0 {
            pcp_pause_st: u8[8] ReadOnly,
            current_ptr: u8[3] ReadOnly, _: 5,
            grp_nxt: bool[1] ReadOnly, _: 7,
            error: bool[1] ReadOnly, _: 3,
            sw_abort: bool[1], _: 3,
            hw_sw_sync: bool[1], _: 3,
            pause_mode: bool[1], _: 27,
        }
    }

    /// The fields of [`REPLAY_POINTERS`].
    pub struct ReplayPointers[1] {
        word 0 {
            ptr0: u16[11], _: 1,
            ptr0_vld: bool[1], _: 3,
            ptr0_spt_idx: PacketSlot[11], _: 1,
            ptr0_try_num: u8[3], _: 1,
            ptr1: u16[11], _: 1,
            ptr1_vld: bool[1], _: 3,
            ptr1_spt_idx: PacketSlot[11], _: 1,
            ptr1_try_num: u8[3], _: 1,
        }
    }

    /// The fields of [`REPLAY_GROUPS_1`].
    pub struct ReplayGroup[1] {
        word 0 {
            grp_loaded: bool[1],
            grp_active: bool[1] ReadOnly,
            grp_paused: bool[1] ReadOnly,
            grp_sct_idx_vld: bool[1],
            grp_sct_idx: ConnectionSlot[12],
            grp_pcp: u8[3], _: 5,
            grp_unset_clr_seqnum: bool[1], _: 39,
        }
    }

    /// The fields of [`REPLAY_GROUPS_2`].
    pub struct ReplayGroup2[1] {
        word 0 {
            grp_loaded: bool[1],
            grp_active: bool[1] ReadOnly,
            grp_paused: bool[1] ReadOnly,
            grp_sct_idx_vld: bool[1],
            grp_sct_idx: ConnectionSlot[12],
            grp_pcp: u8[3], _: 5,
            grp_update_clr_seqnum_en: bool[1],
            grp_update_clr_seqnum: u16[12], _: 27,
        }
    }

    /// The fields of [`REPLAY_CELLS`]. The packet starts at the top of `word7`, and runs down.
    pub struct ReplayCell[9] {
        word 0 {
            byte_len: u16[14] ReadOnly, _: 2,
            fmt: bool[1] ReadOnly,
            eopb: bool[1] ReadOnly,
            eop: bool[1] ReadOnly,
            sop: bool[1] ReadOnly, _: 44,
        }
        word 1 { word0: u64[64] ReadOnly, }
        word 2 { word1: u64[64] ReadOnly, }
        word 3 { word2: u64[64] ReadOnly, }
        word 4 { word3: u64[64] ReadOnly, }
        word 5 { word4: u64[64] ReadOnly, }
        word 6 { word5: u64[64] ReadOnly, }
        word 7 { word6: u64[64] ReadOnly, }
        word 8 { word7: u64[64] ReadOnly, }
    }

    /// The fields of [`PACKET_OPTIONS`].
    pub struct PacketOptions[1] {
        word 0 {
            sm_fab_hdr: u8[4] = 3, _: 4,
            ptl_proto: u8[8] = 0x77,
            pktid_4000: bool[1], _: 7,
            simple_mode: bool[1], _: 3,
            trs_pend_rsp_nack_disable: bool[1], _: 15,
            sfa_nid: NodeId[20],
        }
    }

    /// The fields of [`TIMING`].
    pub struct Timing[1] {
        word 0 {
            stall_ctr: u8[5] = 4, _: 3,
            spt_timeout_epoch_sel: u8[6] = 0x10, _: 2,
            sct_idle_epoch_sel: u8[6] = 0x14, _: 2,
            sct_close_epoch_sel: u8[6] = 0x10, _: 2,
            tct_timeout_epoch_sel: u8[6] = 0x18, _: 2,
            put_get_same_sct_en: bool[1], _: 7,
            accept_late_spt_rsp: bool[1], _: 15,
        }
    }

    /// The fields of [`REQUEST_FIFO_LIMITS`].
    pub struct RequestFifoLimits[1] {
        word 0 {
            ixe_req_clr_limit: u8[6] = 0x20, _: 2,
            ixe_req_clr1_limit: u8[3] = 4, _: 5,
            ixe_req_clr2_limit: u8[3] = 4, _: 5,
            ixe_req_rsp_limit: u8[5] = 0x10, _: 35,
        }
    }

    /// The fields of [`RESPONSE_FIFO_LIMITS`].
    pub struct ResponseFifoLimits[1] {
        word 0 {
            clr_limit: u8[4] = 8,
            ee_limit: u8[5] = 0x10, _: 3,
            cq_limit: u8[5] = 0x10, _: 3,
            srb_dealloc_limit: u8[5] = 0x10, _: 3,
            smt_cdt_ack_limit: u8[4] = 8,
            spt_cdt_ack_limit: u8[4] = 8,
            sct_cdt_ack_limit: u8[4] = 8, _: 24,
        }
    }

    /// The fields of [`CLEAR_FIFO_LIMITS`].
    pub struct ClearFifoLimits[1] {
        word 0 { tgt_clr_req_limit: u8[6] = 0x20, _: 2, mst_dealloc_fifo_limit: u8[4] = 8, _: 52, }
    }

    /// The fields of [`RESPONSE_CLASS_MAP`].
    pub struct ResponseClassMap[1] {
        word 0 {
            dscp0_tc: u8[3], _: 1,
            dscp1_tc: u8[3], _: 1,
            dscp2_tc: u8[3], _: 1,
            dscp3_tc: u8[3], _: 1,
            dscp4_tc: u8[3], _: 1,
            dscp5_tc: u8[3], _: 1,
            dscp6_tc: u8[3], _: 1,
            dscp7_tc: u8[3], _: 1,
            dscp8_tc: u8[3], _: 1,
            dscp9_tc: u8[3], _: 1,
            dscp10_tc: u8[3], _: 1,
            dscp11_tc: u8[3], _: 1,
            dscp12_tc: u8[3], _: 1,
            dscp13_tc: u8[3], _: 1,
            dscp14_tc: u8[3], _: 1,
            dscp15_tc: u8[3], _: 1,
        }
    }

    /// The fields of [`RESPONSE_SERVICE_MAP`].
    pub struct ResponseServiceMap[1] {
        word 0 {
            rsp_dscp0: u8[6], _: 2,
            rsp_dscp1: u8[6], _: 2,
            rsp_dscp2: u8[6], _: 2,
            rsp_dscp3: u8[6], _: 2,
            rsp_dscp4: u8[6], _: 2,
            rsp_dscp5: u8[6], _: 2,
            rsp_dscp6: u8[6], _: 2,
            rsp_dscp7: u8[6], _: 2,
        }
    }

    /// The fields of [`CONTROL_CLASS_MAP`].
    pub struct ControlClassMap[1] {
        word 0 {
            req_tc0: u8[3], _: 1,
            req_tc1: u8[3], _: 1,
            req_tc2: u8[3], _: 1,
            req_tc3: u8[3], _: 1,
            req_tc4: u8[3], _: 1,
            req_tc5: u8[3], _: 1,
            req_tc6: u8[3], _: 1,
            req_tc7: u8[3], _: 33,
        }
    }

    /// The fields of [`CONNECTION_MASK`].
    pub struct DestinationMasks[1] {
        word 0 {
            dscp0_dfa_mask: u16[12] = 0xfff, _: 4,
            dscp1_dfa_mask: u16[12] = 0xfff, _: 4,
            dscp2_dfa_mask: u16[12] = 0xfff, _: 4,
            dscp3_dfa_mask: u16[12] = 0xfff, _: 4,
        }
    }

    /// The fields of [`RECYCLE_PACKET`].
    pub struct RecyclePacket[1] {
        word 0 { spt_idx: PacketSlot[11], _: 5, bc: u8[4], _: 44, }
    }

    /// The fields of [`SIMULATED_RESPONSE`].
    pub struct SimulatedResponse[1] {
        word 0 {
            spt_sct_idx: u16[12], _: 12,
            return_code: ReturnCode[6], _: 2,
            opcode: DmaOpcode[4], _: 4,
            rsp_not_gcomp: bool[1], _: 7,
            loaded: bool[1], _: 15,
        }
    }

    /// The fields of [`PACKETS`].
    pub struct Packet[6] {
        word 0 {
            sw_recycle: bool[1],
            hrp: bool[1],
            req_mp: bool[1],
            req_order: bool[1],
            eom: bool[1], _: 11,
            mlength: u32[32],
            ptl_list: PortalList[2], _: 14,
        }
        view 0 {
            _: 8,
            event_send_disable: bool[1],
            event_success_disable: bool[1],
            event_ct_send: bool[1],
            event_ct_reply: bool[1],
            event_ct_ack: bool[1],
            event_ct_bytes: bool[1],
            lpe_gen_rndzvs_get: bool[1], _: 49,
        }
        word 1 { comp_data: u64[64], }
        word 2 { comp_cq: u16[11], _: 5, comp_ct: u16[11], _: 5, comp_eq: EventQueueId[11], _: 21, }
        word 3 { smt_idx: u8[8], _: 56, }
        word 4 { get_addr: u64[57], _: 6, get_with_local_flag: bool[1], }
        word 5 {
            get_atc: u16[10], _: 2,
            get_vld: bool[1], _: 3,
            pcp: u8[3], _: 1,
            bc: u8[4],
            mcu: u8[7], _: 1,
            timestamp: u32[20], _: 12,
        }
    }

    /// The fields of [`PACKET_STATUS_1`] and its like.
    pub struct PacketStatus[1] {
        word 0 {
            start_epoch: u8[2], _: 6,
            to_flag: bool[1], _: 7,
            req_try: u8[3], _: 5,
            rsp_status: ResponseStatus[2], _: 6,
            sw_retry: bool[1], _: 7,
            pkt_sent: bool[1], _: 7,
            vld: bool[1], _: 15,
        }
    }
}

/// The table of packets' states, which lies in a different place on each chip.
pub fn packet_status(chip: Chip) -> Register<PacketStatus> {
    chip.choose(PACKET_STATUS_1, PACKET_STATUS_2)
}

/// The replay groups, as far as both chips have the same fields.
pub fn replay_groups(chip: Chip) -> Register<ReplayGroup> {
    chip.choose(REPLAY_GROUPS_1, REPLAY_GROUPS_2.viewed_as())
}

/// The top four bits of a packet tell the form of its fabric header, which the opcode follows.
impl ReplayCell {
    const FULL_HEADER: u64 = 4;
    const SMALL_HEADER: u64 = 3;

    /// The first cell of a packet that has the full header and this opcode, and is otherwise zero.
    pub fn of_opcode(opcode: DmaOpcode) -> Self {
        Self::new()
            .with_sop(true)
            .with_word7(Self::FULL_HEADER << 60)
            .with_word5(u64::from(opcode.0) << 24)
    }

    /// The opcode of the packet that starts in this cell, if it has a known header.
    pub fn opcode(&self) -> Option<DmaOpcode> {
        let low_half = |byte: u64| DmaOpcode(byte as u8 & 0xf);
        match (self.word7() >> 60, self.word6() >> 8) {
            (Self::FULL_HEADER, _) => Some(low_half(self.word5() >> 24)),
            // A small atomic has its operation in place of the opcode.
            (Self::SMALL_HEADER, byte) => Some(match (byte & 0x40 != 0, byte & 0x10 != 0) {
                (true, true) => DmaOpcode::FETCHING_ATOMIC,
                (true, false) => DmaOpcode::ATOMIC,
                (false, _) => low_half(byte),
            }),
            _ => None,
        }
    }
}
