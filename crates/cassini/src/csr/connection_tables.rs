//! The tables of the PCT block that hold connections, and each traffic class's share of them.

use crate::{ConnectionSlot, PortalList, ReturnCode};

/// A connection's counts of packets sent and answered wrap at this.
pub const PACKET_COUNT_MODULUS: u16 = 1 << 11;
/// The sequence numbers that registers and events show wrap at this.
pub const SEQUENCE_MODULUS: u16 = 1 << 12;

registers! {
    /// Cassini 1: the stored results that each class is sure of.
    RESULTS_DEDICATED_1: Dedicated12 = "c1_pct_cfg_trs_tc_ded_limit" at 0x4080_0600 [8 * 8];
    /// Cassini 2: the stored results that each class is sure of.
    RESULTS_DEDICATED_2: Dedicated14 = "c2_pct_cfg_trs_tc_ded_limit" at 0x4080_0600 [8 * 8];
    /// Cassini 1: the most stored results that each class may hold.
    RESULTS_MAXIMUM_1: Maximum12 = "c1_pct_cfg_trs_tc_max_limit" at 0x4080_0640 [8 * 8];
    /// Cassini 2: the most stored results that each class may hold.
    RESULTS_MAXIMUM_2: Maximum14 = "c2_pct_cfg_trs_tc_max_limit" at 0x4080_0640 [8 * 8];
    /// Cassini 1: the stored results in all, and those shared.
    RESULT_TOTALS_1: Totals12 = "c1_pct_cfg_trs_crdt_limits" at 0x4080_0680;
    /// Cassini 2: the stored results in all, and those shared.
    RESULT_TOTALS_2: ResultTotals2 = "c2_pct_cfg_trs_crdt_limits" at 0x4080_0680;
    /// The arriving messages that each class is sure of.
    MESSAGES_DEDICATED: Dedicated12 = "c_pct_cfg_mst_tc_ded_limit" at 0x4080_0690 [8 * 8];
    /// The most arriving messages that each class may hold.
    MESSAGES_MAXIMUM: Maximum12 = "c_pct_cfg_mst_tc_max_limit" at 0x4080_06d0 [8 * 8];
    /// The arriving messages in all, and those shared.
    MESSAGE_TOTALS: Totals12 = "c_pct_cfg_mst_crdt_limits" at 0x4080_0710;
    /// The inbound connections that each class is sure of.
    CONNECTIONS_DEDICATED: ConnectionsDedicated
        = "c_pct_cfg_tct_tc_ded_limit" at 0x4080_0720 [8 * 8];
    /// The most inbound connections that each class may hold.
    CONNECTIONS_MAXIMUM: Maximum14 = "c_pct_cfg_tct_tc_max_limit" at 0x4080_0760 [8 * 8];
    /// The inbound connections in all, and those shared.
    CONNECTION_TOTALS: ConnectionTotals = "c_pct_cfg_tct_crdt_limits" at 0x4080_07a0;
    /// Internal: outbound connections' pending requests.
    SOURCE_CONNECTIONS_0: SourceConnections0 = "c_pct_cfg_sct_ram0" at 0x4082_8000 [4096 * 8];
    /// Internal: outbound connections' channels.
    SOURCE_CONNECTIONS_1: SourceConnections1 = "c_pct_cfg_sct_ram1" at 0x4083_0000 [4096 * 8];
    /// Internal: outbound connections' sequence numbers.
    SOURCE_CONNECTIONS_2: SourceConnections2 = "c_pct_cfg_sct_ram2" at 0x4084_0000 [4096 * 8];
    /// Internal: outbound connections' attempts to close.
    SOURCE_CONNECTIONS_3: SourceConnections3 = "c_pct_cfg_sct_ram3" at 0x4085_0000 [4096 * 8];
    /// Internal: outbound connections' finished gets.
    SOURCE_CONNECTIONS_4: SourceConnections4 = "c_pct_cfg_sct_ram4" at 0x4086_0000 [4096 * 8];
    /// Internal: outbound messages' results.
    SOURCE_MESSAGES_0: SourceMessages0 = "c_pct_cfg_smt_ram0" at 0x4088_0000 [256 * 8];
    /// Internal: outbound messages' pending packets.
    SOURCE_MESSAGES_1: SourceMessages1 = "c_pct_cfg_smt_ram1" at 0x4088_8000 [256 * 8];
    /// Internal: each tracked packet's connection.
    PACKET_CONNECTIONS: PacketConnections = "c_pct_cfg_spt_ram1" at 0x408c_0000 [2048 * 8];
    /// Internal: each tracked packet's sequence number and replay buffer.
    PACKET_SEQUENCES: PacketSequences = "c_pct_cfg_spt_ram2" at 0x408c_8000 [2048 * 8];
    /// Internal: inbound connections' sequence numbers.
    TARGET_CONNECTIONS: TargetConnections = "c_pct_cfg_tct_ram" at 0x408d_0000 [8192 * 8];
    /// Internal, Cassini 1: the message of each stored result.
    RESULT_OWNERS_1: ResultOwner = "c1_pct_cfg_trs_ram0" at 0x408f_0000 [2048 * 8];
    /// Internal, Cassini 2: the message of each stored result.
    RESULT_OWNERS_2: ResultOwner = "c2_pct_cfg_trs_ram0" at 0x408f_0000 [8192 * 8];
    /// Internal, Cassini 1: results kept to answer a repeated request.
    RESULTS_1: StoredResult = "c1_pct_cfg_trs_ram1" at 0x4090_0000 [2048 * 32];
    /// Internal, Cassini 2: results kept to answer a repeated request.
    RESULTS_2: StoredResult = "c2_pct_cfg_trs_ram1" at 0x4090_0000 [8192 * 32];
}

layouts! {
    /// The fields of [`RESULTS_DEDICATED_1`] and its like.
    pub struct Dedicated12[1] {
        word 0 { ded_limit: u16[12] = 0x40, _: 52, }
    }

    /// The fields of [`RESULTS_DEDICATED_2`].
    pub struct Dedicated14[1] {
        word 0 { ded_limit: u16[14] = 0x200, _: 50, }
    }

    /// The fields of [`RESULTS_MAXIMUM_1`] and its like.
    pub struct Maximum12[1] {
        word 0 { max_limit: u16[12] = 0x640, _: 52, }
    }

    /// The fields of [`RESULTS_MAXIMUM_2`] and its like.
    pub struct Maximum14[1] {
        word 0 { max_limit: u16[14] = 0x1900, _: 50, }
    }

    /// The fields of [`RESULT_TOTALS_1`] and its like.
    pub struct Totals12[1] {
        word 0 { total_limit: u16[12] = 0x800, _: 4, shared_limit: u16[12] = 0x600, _: 36, }
    }

    /// The fields of [`RESULT_TOTALS_2`].
    pub struct ResultTotals2[1] {
        word 0 { total_limit: u16[14] = 0x2000, _: 2, shared_limit: u16[14] = 0x1000, _: 34, }
    }

    /// The fields of [`CONNECTIONS_DEDICATED`].
    pub struct ConnectionsDedicated[1] {
        word 0 { ded_limit: u16[14] = 0x100, _: 50, }
    }

    /// The fields of [`CONNECTION_TOTALS`].
    pub struct ConnectionTotals[1] {
        word 0 { total_limit: u16[14] = 0x2000, _: 2, shared_limit: u16[14] = 0x1800, _: 34, }
    }

    /// The fields of [`SOURCE_CONNECTIONS_0`].
    pub struct SourceConnections0[1] {
        word 0 { clr_tail: u16[11], _: 5, req_pend_cnt: u16[11], _: 37, }
    }

    /// The fields of [`SOURCE_CONNECTIONS_1`].
    pub struct SourceConnections1[1] {
        word 0 {
            put_comp_cnt: u16[11], _: 5,
            mcu: u8[7], _: 1,
            pcp: u8[3], _: 1,
            bc: u8[4], _: 8,
            sw_recycle: bool[1], _: 23,
        }
    }

    /// The fields of [`SOURCE_CONNECTIONS_2`].
    pub struct SourceConnections2[1] {
        word 0 { _: 16, clr_head: u16[11], _: 5, req_seqno: u16[12], _: 20, }
    }

    /// The fields of [`SOURCE_CONNECTIONS_3`].
    pub struct SourceConnections3[1] {
        word 0 { close_try: u8[3], hw_clr_cls_dis: bool[1], _: 60, }
    }

    /// The fields of [`SOURCE_CONNECTIONS_4`].
    pub struct SourceConnections4[1] {
        word 0 { get_comp_cnt: u16[11], _: 53, }
    }

    /// The fields of [`SOURCE_MESSAGES_0`].
    pub struct SourceMessages0[1] {
        word 0 {
            sw_retry: bool[1],
            return_code: ReturnCode[6],
            tgt_error: bool[1],
            req_comp_cnt: u16[11], _: 5,
            mcu: u8[7], _: 1,
            bc: u8[4], _: 4,
            unrestricted: bool[1], _: 23,
        }
    }

    /// The fields of [`SOURCE_MESSAGES_1`].
    pub struct SourceMessages1[1] {
        word 0 { last_req: bool[1], req_pend_cnt: u16[11], _: 52, }
    }

    /// The fields of [`PACKET_CONNECTIONS`].
    pub struct PacketConnections[1] {
        word 0 { clr_nxt: u16[11], _: 5, sct_idx: ConnectionSlot[12], _: 36, }
    }

    /// The fields of [`PACKET_SEQUENCES`].
    pub struct PacketSequences[1] {
        word 0 {
            srb_ptr: u16[11], _: 5,
            sct_seqno: u16[12], _: 4,
            return_code: ReturnCode[6], _: 26,
        }
    }

    /// The fields of [`TARGET_CONNECTIONS`].
    pub struct TargetConnections[1] {
        word 0 {
            last_active_mst: u16[11], _: 3,
            last_active_mst_is_put: bool[1] ReadOnly,
            last_active_mst_vld: bool[1] ReadOnly,
            clr_seqno: u16[12], _: 4,
            exp_seqno: u16[12], _: 4,
            tc: u8[3], _: 13,
        }
    }

    /// The fields of [`RESULT_OWNERS_1`] and its like.
    pub struct ResultOwner[1] {
        word 0 {
            mst_idx: u16[11], _: 5,
            put_not_get: bool[1] ReadOnly, _: 7,
            mst_idx_dealloc_vld: bool[1], _: 39,
        }
    }

    /// The fields of [`RESULTS_1`] and its like.
    pub struct StoredResult[3] {
        word 0 { data_lower: u64[64], }
        word 1 { data_upper: u64[64], }
        word 2 {
            famo_data_vld: bool[1], _: 7,
            return_code: ReturnCode[6], _: 2,
            ptl_list: PortalList[2], _: 6,
            rsp_len: u8[5], _: 3,
            pend_rsp: bool[1], _: 31,
        }
    }
}
