//! The inbound engine (IXE): parsing requests and writing their data.

use crate::{AtomicOperation, NodeId};

registers! {
    /// The write queues that each service code uses.
    WRITE_QUEUE_MAP: WriteQueueMap = "c_ixe_cfg_dscp_wrq_map" at 0x4280_0400 [64 * 8];
    /// The service code and priority of responses, for four request codes an entry.
    RESPONSE_MAP: ResponseMap = "c_ixe_cfg_dscp_dscp_tc_map" at 0x4280_0600 [16 * 8];
    /// The flow queues that each traffic class may answer on.
    FLOW_MAP: FlowMap = "c_ixe_cfg_tc_fq_map" at 0x4280_0700 [8 * 8];
    /// The flow queues of each traffic class's multi-packet messages.
    MESSAGE_FLOW_MAP: MessageFlowMap = "c_ixe_cfg_mp_tc_fq_map" at 0x4280_0740 [8 * 8];
    /// How much work the dispatcher may have pending in other blocks.
    DISPATCH_CREDITS: DispatchCredits = "c_ixe_cfg_disp_cdt_lim" at 0x4280_0788;
    /// Cassini 2: relaxed ordering of the reads that serve gets.
    DISPATCH_ORDER: DispatchOrder = "c2_ixe_cfg_disp_ord" at 0x4280_07a8;
    /// Which atomics become PCIe atomics.
    ATOMIC_OFFLOAD: AtomicOffload = "c_ixe_cfg_amo_offload_en" at 0x4280_0800;
    /// The PCIe atomic that each one-operand atomic becomes. Code 0 is a fetch-add.
    OFFLOAD_CODES: OffloadCodes = "c_ixe_cfg_amo_offload_code_1op" at 0x4280_0808;
    /// One bit a service code: a switch acknowledges its puts.
    HIGH_RATE_PUT: HighRatePut = "c_ixe_cfg_hrp" at 0x4280_0918;
    /// This NIC's node id, and for which priorities other destinations are discarded.
    NODE_CHECK: NodeCheck = "c_ixe_cfg_dfa" at 0x4280_0920;
}

layouts! {
    /// The fields of [`WRITE_QUEUE_MAP`].
    pub struct WriteQueueMap[1] {
        word 0 {
            mask0: u32[22] = 0x1f_ffff, _: 2,
            mask1: u32[22] = 0x5_5555, _: 2,
            hash_mask: u8[2], _: 6,
            base: u8[5], _: 3,
        }
    }

    /// The fields of [`RESPONSE_MAP`].
    pub struct ResponseMap[1] {
        word 0 {
            dscp_dscp_map0: u8[6], _: 2,
            dscp_tc_map0: u8[3], _: 5,
            dscp_dscp_map1: u8[6], _: 2,
            dscp_tc_map1: u8[3], _: 5,
            dscp_dscp_map2: u8[6], _: 2,
            dscp_tc_map2: u8[3], _: 5,
            dscp_dscp_map3: u8[6], _: 2,
            dscp_tc_map3: u8[3], _: 5,
        }
    }

    /// The fields of [`FLOW_MAP`].
    pub struct FlowMap[1] {
        word 0 {
            put_resp_mask: u32[24] = 0xff_ffff, _: 8,
            get_req_mask: u32[24] = 0xff_ffff, _: 8,
        }
    }

    /// The fields of [`MESSAGE_FLOW_MAP`].
    pub struct MessageFlowMap[1] {
        word 0 { num_fqs_mask: u8[2], _: 14, base: u8[5], _: 43, }
    }

    /// The fields of [`DISPATCH_CREDITS`].
    pub struct DispatchCredits[1] {
        word 0 {
            mst_match_cdts: u8[6] = 0x20, _: 2,
            wrq_ff_cdts: u8[2] = 3, _: 2,
            atu_req_cdts: u8[3] = 4, _: 1,
            rpu_err_cdts: u8[3] = 5, _: 1,
            rpu_resp_cdts: u8[3] = 5, _: 1,
            pct_gcomp_cdts: u8[6] = 0x20, _: 2,
            put_resp_cdts: u16[10] = 0x200, _: 6,
            put_atu_cdts: u16[9] = 0x100,
            ee_cdts: u8[5] = 0x10, _: 2,
        }
    }

    /// The fields of [`DISPATCH_ORDER`].
    pub struct DispatchOrder[1] {
        word 0 { wr_atomic_op: bool[1] = 1, get_ro_last: bool[1], get_ro_body: bool[1], _: 61, }
    }

    /// The fields of [`ATOMIC_OFFLOAD`].
    pub struct AtomicOffload[1] {
        word 0 {
            op_min: u8[4],
            op_max: u8[4],
            op_sum: u8[4],
            op_lor: u8[4],
            op_land: u8[4],
            op_bor: u8[4],
            op_band: u8[4],
            op_lxor: u8[4],
            op_bxor: u8[4],
            op_swap: u8[4],
            op_cswap_eq: u8[3], _: 1,
            op_cswap_ne: u8[2],
            op_cswap_le: u8[2],
            op_cswap_lt: u8[2],
            op_cswap_ge: u8[2],
            op_cswap_gt: u8[2],
            op_axor: u8[2], _: 8,
        }
    }

    /// The fields of [`OFFLOAD_CODES`].
    pub struct OffloadCodes[1] {
        word 0 {
            op_min_code: u8[4] = 1,
            op_max_code: u8[4] = 2,
            op_sum_code: u8[4] = 3,
            op_lor_code: u8[4] = 4,
            op_land_code: u8[4] = 5,
            op_bor_code: u8[4] = 6,
            op_band_code: u8[4] = 7,
            op_lxor_code: u8[4] = 8,
            op_bxor_code: u8[4] = 9,
            op_swap_code: u8[4] = 10, _: 24,
        }
    }

    /// The fields of [`HIGH_RATE_PUT`].
    pub struct HighRatePut[1] {
        word 0 { hrp_enable: u64[64], }
    }

    /// The fields of [`NODE_CHECK`].
    pub struct NodeCheck[1] {
        word 0 { _: 12, dfa_nid: NodeId[20], dfa_chk_en: u8[8], _: 24, }
    }
}

/// The lowest bit of a one-operand atomic's four, in both [`ATOMIC_OFFLOAD`] and [`OFFLOAD_CODES`].
#[inline]
pub const fn offload_shift(operation: AtomicOperation) -> Option<u32> {
    match operation.0 {
        code @ 0..=2 => Some(4 * code as u32),
        code @ 4..=10 => Some(4 * (code as u32 - 1)),
        _ => None,
    }
}
