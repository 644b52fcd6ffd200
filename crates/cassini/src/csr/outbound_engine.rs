//! The outbound engine (OXE): channels, buffers and the arbiter that shares the link.

use crate::{ContextId, NodeId};

registers! {
    /// Options of the whole block.
    COMMON: Common = "c_oxe_cfg_common" at 0x4a80_0400;
    /// Which packet formats are sent.
    PACKET_FORMAT: PacketFormat = "c_oxe_cfg_fab_param" at 0x4a80_0410;
    /// This NIC's node id, as its packets carry it.
    SOURCE_NODE: SourceNode = "c_oxe_cfg_fab_sfa" at 0x4a80_0418;
    /// A readable page for reads whose data does not matter.
    DUMMY_PAGE: DummyPage = "c_oxe_cfg_dummy_addr" at 0x4a80_0420;
    /// Flow control for single flows.
    FINE_FLOW_CONTROL: FineFlowControl = "c_oxe_cfg_fgfc" at 0x4a80_0440;
    /// Each buffer class's share of the transmit buffer.
    BUFFER_CLASSES: BufferClass = "c_oxe_cfg_buf_bc_param" at 0x4a80_0500 [10 * 8];
    /// Each buffer class's share of the packet-tracking tables.
    TRACKING_CREDITS: TrackingCredits = "c_oxe_cfg_pct_bc_cdt" at 0x4a80_0600 [10 * 8];
    /// Each outbound channel's buffer class, arbiter leaf and priority.
    CHANNELS: Channel = "c_oxe_cfg_mcu_param" at 0x4a80_1000 [96 * 8];
    /// How much buffer each channel may occupy.
    CHANNEL_LIMITS: ChannelLimits = "c_oxe_cfg_mcu_priority_limit" at 0x4a80_1400 [96 * 8];
    /// How fast the arbiter's token buckets refill.
    ARBITER: Arbiter = "c_oxe_cfg_arb_config" at 0x4a80_1808;
    /// The largest frames that the arbiter allows for, outbound.
    FRAME_SIZES_OUT: FrameSizes = "c_oxe_cfg_arb_mfs_out" at 0x4a80_1810;
    /// The largest frames that the arbiter allows for, inbound.
    FRAME_SIZES_IN: FrameSizes = "c_oxe_cfg_arb_mfs_in" at 0x4a80_1818;
    /// The round-robin quanta, outbound.
    QUANTA_OUT: Quanta = "c_oxe_cfg_arb_drr_out" at 0x4a80_1820;
    /// The round-robin quanta, inbound.
    QUANTA_IN: Quanta = "c_oxe_cfg_arb_drr_in" at 0x4a80_1828;
    /// The most that the whole NIC may send.
    HEAD_CEILING_OUT: Ceiling = "c_oxe_cfg_arb_head_out_c" at 0x4a80_1830;
    /// The most that the whole NIC may ask for.
    HEAD_CEILING_IN: Ceiling = "c_oxe_cfg_arb_head_in_c" at 0x4a80_1838;
    /// The leaves that stop when each priority is paused.
    PRIORITY_LEAVES: PriorityLeaves = "c_oxe_cfg_arb_pcp_mask" at 0x4a80_1840 [8 * 8];
    /// Each arbiter leaf's branch and rank. Branch 7 means none.
    LEAVES: Leaf = "c_oxe_cfg_arb_leaf" at 0x4a80_18a0 [10 * 8];
    /// The outbound rate that each leaf is sure of.
    LEAF_ASSURED_OUT: Assured = "c_oxe_cfg_arb_leaf_out_a" at 0x4a80_1900 [10 * 8];
    /// The most that each leaf may send.
    LEAF_CEILING_OUT: Ceiling = "c_oxe_cfg_arb_leaf_out_c" at 0x4a80_1980 [10 * 8];
    /// The inbound rate that each leaf is sure of.
    LEAF_ASSURED_IN: Assured = "c_oxe_cfg_arb_leaf_in_a" at 0x4a80_1a00 [10 * 8];
    /// The most that each leaf may ask for.
    LEAF_CEILING_IN: Ceiling = "c_oxe_cfg_arb_leaf_in_c" at 0x4a80_1a80 [10 * 8];
    /// Each arbiter branch's rank.
    BRANCHES: Branch = "c_oxe_cfg_arb_branch" at 0x4a80_1b00 [5 * 8];
    /// The outbound rate that each branch is sure of.
    BRANCH_ASSURED_OUT: Assured = "c_oxe_cfg_arb_branch_out_a" at 0x4a80_1b40 [5 * 8];
    /// The most that each branch may send.
    BRANCH_CEILING_OUT: Ceiling = "c_oxe_cfg_arb_branch_out_c" at 0x4a80_1b80 [5 * 8];
    /// The inbound rate that each branch is sure of.
    BRANCH_ASSURED_IN: Assured = "c_oxe_cfg_arb_branch_in_a" at 0x4a80_1bc0 [5 * 8];
    /// The most that each branch may ask for.
    BRANCH_CEILING_IN: Ceiling = "c_oxe_cfg_arb_branch_in_c" at 0x4a80_1c00 [5 * 8];
    /// Which virtual networks the flow-control counters watch.
    FINE_FLOW_COUNTING: FineFlowCounting = "c_oxe_cfg_fgfc_cnt" at 0x4a80_1c40 [4 * 8];
    /// Whether the block has left reset.
    INIT_DONE: InitDone = "c_oxe_sts_common" at 0x4a80_2000;
}

layouts! {
    /// The fields of [`COMMON`].
    pub struct Common[1] {
        word 0 {
            occ_bin0_sz: u16[10],
            occ_bin1_sz: u16[10],
            occ_bin2_sz: u16[10],
            occ_bin3_sz: u16[10],
            ioi_enable: bool[1],
            mcu_meas_unit: u8[2], _: 21,
        }
    }

    /// The fields of [`PACKET_FORMAT`].
    pub struct PacketFormat[1] {
        word 0 {
            ver: u8[4] = 3,
            req_32b_enabled: bool[1],
            rsp_32b_enabled: bool[1],
            req_40b_enabled: bool[1],
            rsp_40b_enabled: bool[1],
            ttl: u8[8] = 0x5a,
            protocol: u8[8] = 0x77,
            ecn_enable: u8[8],
            min_req_size: u8[6] = 0x3c, _: 2,
            min_rsp_size: u8[6] = 0x3c, _: 18,
        }
    }

    /// The fields of [`SOURCE_NODE`].
    pub struct SourceNode[1] {
        word 0 { nid: NodeId[20] = 0x5_55aa, _: 44, }
    }

    /// The fields of [`DUMMY_PAGE`].
    pub struct DummyPage[1] {
        word 0 { ac: ContextId[10], _: 2, subaddr: u64[45], _: 7, }
    }

    /// The fields of [`FINE_FLOW_CONTROL`].
    pub struct FineFlowControl[1] {
        word 0 {
            extra_bytes: u8[4] = 4,
            round_pos: u8[4] = 4,
            enable: bool[1], _: 7,
            cdt_adj: u16[14] = 0x843, _: 2,
            cdt_limit: u32[24] = 0xff_ffff, _: 8,
        }
    }

    /// The fields of [`BUFFER_CLASSES`].
    pub struct BufferClass[1] {
        word 0 { bc_reserv_buf_cdt: u16[11] = 0x28, _: 5, bc_max_mtu: u8[8] = 0x28, _: 40, }
    }

    /// The fields of [`TRACKING_CREDITS`].
    pub struct TrackingCredits[1] {
        word 0 {
            spt_cdt_rsvd: u16[11] = 4, _: 5,
            smt_cdt_rsvd: u16[9] = 4, _: 7,
            sct_cdt_rsvd: u16[13] = 4, _: 3,
            srb_cdt_rsvd: u16[12] = 0x10,
            ignore_spt: bool[1],
            ignore_smt: bool[1],
            ignore_sct: bool[1],
            ignore_srb: bool[1],
        }
    }

    /// The fields of [`CHANNELS`].
    pub struct Channel[1] {
        word 0 {
            bc_map: u8[4],
            tsc_map: u8[4],
            wdrr_out_sel: u8[2],
            wdrr_in_sel: u8[2],
            stall_cnt_en0: bool[1],
            stall_cnt_en1: bool[1],
            pcp_map: u8[3],
            limit_sel: u8[2], _: 45,
        }
    }

    /// The fields of [`CHANNEL_LIMITS`].
    pub struct ChannelLimits[1] {
        word 0 { occ_blimit: u16[11] = 0x80, _: 5, occ_climit: u16[11] = 0x80, _: 37, }
    }

    /// The fields of [`ARBITER`].
    pub struct Arbiter[1] {
        word 0 { fill_rate: u16[10], _: 2, mfs_out_sel: u8[2], mfs_in_sel: u8[2], _: 48, }
    }

    /// The fields of [`FRAME_SIZES_OUT`] and its like.
    pub struct FrameSizes[1] {
        word 0 {
            mfs0: u16[9] = 0x42, _: 3,
            mfs1: u16[9] = 0x120, _: 3,
            mfs2: u16[9] = 0x30, _: 3,
            mfs3: u16[9], _: 19,
        }
    }

    /// The fields of [`QUANTA_OUT`] and its like.
    pub struct Quanta[1] {
        word 0 {
            quanta_val0: u16[12],
            quanta_val1: u16[12],
            quanta_val2: u16[12],
            quanta_val3: u16[12], _: 16,
        }
    }

    /// The fields of [`HEAD_CEILING_OUT`] and its like.
    pub struct Ceiling[1] {
        word 0 { fill_qty: u16[11], _: 1, limit: u32[18], enable: bool[1], _: 33, }
    }

    /// The fields of [`PRIORITY_LEAVES`].
    pub struct PriorityLeaves[1] {
        word 0 { tsc_mask: u16[10], _: 54, }
    }

    /// The fields of [`LEAVES`].
    pub struct Leaf[1] {
        word 0 {
            pri: u8[3], _: 1,
            parent: u8[3] = 7, _: 1,
            mfs_out_sel: u8[2],
            mfs_in_sel: u8[2],
            enable_in: bool[1] = 1, _: 51,
        }
    }

    /// The fields of [`LEAF_ASSURED_OUT`] and its like.
    pub struct Assured[1] {
        word 0 { fill_qty: u16[11], _: 1, limit: u32[18], _: 34, }
    }

    /// The fields of [`BRANCHES`].
    pub struct Branch[1] {
        word 0 { pri: u8[3], _: 1, mfs_out_sel: u8[2], mfs_in_sel: u8[2], _: 56, }
    }

    /// The fields of [`FINE_FLOW_COUNTING`].
    pub struct FineFlowCounting[1] {
        word 0 { vni_match: u16[16], vni_mask: u16[16], _: 32, }
    }

    /// The fields of [`INIT_DONE`].
    pub struct InitDone[1] {
        word 0 { init_done: bool[1] ReadOnly, _: 63, }
    }
}
