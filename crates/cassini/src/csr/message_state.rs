//! The message state table (MST): multi-packet messages that are still arriving.

use crate::{
    BufferId, ContextId, CountingEventId, EventQueueId, MatchId, PortalId, PortalList, ReturnCode,
    VirtualNetworkId,
};

registers! {
    /// A store gives one message an error, if it belongs to the portal, list and buffer named.
    CANCEL: Cancel = "c_mst_cfg_rc_update" at 0x4a00_0400;
    /// Whether the last [`CANCEL`] has finished, and whether it hit.
    CANCEL_STATUS: CancelStatus = "c_mst_sts_rc_sts" at 0x4a01_0000;
    /// How many messages are arriving.
    MESSAGE_COUNT: MessageCount = "c_mst_sts_num_req" at 0x4a01_0018;
    /// What each arriving message matched.
    MESSAGES: Message = "c_mst_dbg_mst_table" at 0x4a02_0000 [2048 * 64];
    /// Store an index, then read whether that entry is in use.
    MESSAGE_PROBE: MessageProbe = "c_mst_dbg_match_done" at 0x4a06_4100;
}

layouts! {
    /// The fields of [`CANCEL`].
    pub struct Cancel[1] {
        word 0 {
            return_code: ReturnCode[6] ReadableTrigger, _: 2,
            mst_idx: u16[11] ReadableTrigger, _: 5,
            buffer_idx: BufferId[16] ReadableTrigger,
            portal_idx: PortalId[11] ReadableTrigger, _: 1,
            ptl_list: PortalList[2] ReadableTrigger, _: 2,
            ptl_vld: bool[1] ReadableTrigger,
            portal_vld: bool[1] ReadableTrigger,
            buffer_vld: bool[1] ReadableTrigger, _: 5,
        }
    }

    /// The fields of [`CANCEL_STATUS`].
    pub struct CancelStatus[1] {
        word 0 { done: bool[1], matched as "match": bool[1], _: 62, }
    }

    /// The fields of [`MESSAGE_COUNT`].
    pub struct MessageCount[1] {
        word 0 { cnt: u16[12] ReadOnly, _: 52, }
    }

    /// The fields of [`MESSAGES`].
    pub struct Message[8] {
        word 0 {
            cntr_pool_id: u8[2], _: 2,
            rendezvous: bool[1], _: 3,
            rendezvous_id: u8[8],
            vni: VirtualNetworkId[16],
            lpe_stat_1: u16[16],
            lpe_stat_2: u16[16],
        }
        word 1 {
            auto_unlinked: bool[1], _: 7,
            dma_hdr_len: u8[6], _: 11,
            acid: ContextId[10], _: 5,
            ct_handle: CountingEventId[11], _: 1,
            eq_handle: EventQueueId[11], _: 1,
        }
        view 1 {
            _: 16,
            event_ct_bytes: bool[1],
            event_ct_comm: bool[1],
            event_success_disable: bool[1],
            event_comm_disable: bool[1],
            use_once: bool[1],
            event_use_long_fmt: bool[1],
            event_start_at_base: bool[1],
            unrestricted_end_ro: bool[1],
            unrestricted_body_ro: bool[1], _: 39,
        }
        word 2 {
            portal_index: PortalId[11], _: 1,
            ptl_list: PortalList[2], _: 2,
            buffer_id: BufferId[16],
            initiator: MatchId[32],
        }
        word 3 { hdr_data: u64[64], }
        word 4 { match_bits: u64[64], }
        word 5 { mlength: u32[32], rlength: u32[32], }
        word 6 { remote_offset: u64[56], return_code: ReturnCode[6], _: 2, }
        word 7 { start_addr: u64[57], _: 7, }
    }

    /// The fields of [`MESSAGE_PROBE`].
    pub struct MessageProbe[1] {
        word 0 { mst_idx: u16[11], _: 5, wr_en: bool[1], _: 3, mst_idx_st: bool[1], _: 43, }
    }
}
