//! The list processing engine (LPE): portals, their lists and the pools of entries.

use crate::{
    BufferId, ContextId, CountingEventId, EventQueueId, NodeId, PortalId, PortalList, PortalState,
    VirtualNetworkId,
};

registers! {
    /// The flow queues of each traffic class's rendezvous gets.
    FLOW_MAP: FlowMap = "c_lpe_cfg_fq_tc_map" at 0x4980_0410;
    /// How much work each stage of the block may have pending in the next.
    CREDITS: Credits = "c_lpe_cfg_cdt_limits" at 0x4980_0418;
    /// How the NIC addresses the gets that it issues by itself.
    RENDEZVOUS_GET: RendezvousGet = "c_lpe_cfg_get_ctrl" at 0x4980_0428;
    /// How many bits of a sender's identity are its process id.
    INITIATOR_FORMAT: InitiatorFormat = "c_lpe_cfg_initiator_ctrl" at 0x4980_0430;
    /// A list entry's `min_free` counts in 2^this bytes.
    MIN_FREE_UNIT: MinFreeUnit = "c_lpe_cfg_min_free_shft" at 0x4980_0440;
    /// How many list entries each pool may hold, 16 pools to an engine.
    POOL_LIMITS: PoolLimits = "c_lpe_cfg_pe_le_pools" at 0x4980_0480 [64 * 8];
    /// How many list entries each pool holds.
    POOL_USE: PoolUse = "c_lpe_sts_pe_le_alloc" at 0x4980_0800 [64 * 8];
    /// The list entries of each engine that its pools share.
    ENGINE_LIMITS: EngineLimits = "c_lpe_cfg_pe_le_shared" at 0x4980_0a00 [4 * 8];
    /// Cassini 2: where the virtual network goes when it takes part in matching.
    MATCH_SELECT: MatchSelect = "c2_lpe_cfg_match_sel" at 0x4980_0a20;
    /// Whether the block has left reset.
    INIT_DONE: InitDone = "c_lpe_sts_init_done" at 0x4980_0a28;
    /// A store credits one list entry back to a pool of that engine.
    POOL_FREE: PoolFree = "c_lpe_msc_le_pool_free" at 0x4980_0a40 [4 * 8];
    /// Cassini 2: which bits of a destination pick a rendezvous get's flow.
    GET_FLOW_MASK: DestinationMasks = "c2_lpe_cfg_get_fq_dfa_mask" at 0x4980_0b00 [16 * 8];
    /// The free list entries, 256 words to an engine: entry i is bit i / 256 of word i % 256.
    FREE_MASK: FreeMask = "c_lpe_sts_pe_free_mask" at 0x4980_1000 [1024 * 8];
    /// The portal table. Words 1 and 2 hold the ends of the lists and belong to the hardware.
    PORTALS: Portal = "c_lpe_cfg_ptl_table" at 0x4981_0000 [2048 * 32];
    /// Internal: requests waiting to be matched.
    MATCH_REQUESTS: MatchRequest = "c_lpe_dbg_mrr" at 0x4984_0000 [2560 * 64];
    /// Internal: rendezvous gets waiting to be issued.
    RENDEZVOUS_GETS: PendingGet = "c_lpe_dbg_rget_ram" at 0x4986_8000 [256 * 64];
    /// The list entries, 16384 to an engine.
    LIST_ENTRIES: ListEntryWords = "c_lpe_sts_list_entries" at 0x49c0_0000 [65536 * 64];
}

layouts! {
    /// The fields of [`FLOW_MAP`].
    pub struct FlowMap[1] {
        word 0 {
            base0: u8[4],
            hash_mask0: u8[3], _: 1,
            base1: u8[4] = 1,
            hash_mask1: u8[3], _: 1,
            base2: u8[4] = 2,
            hash_mask2: u8[3], _: 1,
            base3: u8[4] = 3,
            hash_mask3: u8[3], _: 1,
            base4: u8[4] = 4,
            hash_mask4: u8[3], _: 1,
            base5: u8[4] = 5,
            hash_mask5: u8[3], _: 1,
            base6: u8[4] = 6,
            hash_mask6: u8[3], _: 1,
            base7: u8[4] = 7,
            hash_mask7: u8[3], _: 1,
        }
    }

    /// The fields of [`CREDITS`]. With no `rrq_cdts`, nothing reaches a matching engine.
    pub struct Credits[1] {
        word 0 {
            ixemrq_wc_cdts: u8[4] = 8,
            cqmrq_wc_cdts: u8[4] = 8,
            rdy_ple_cdts: u8[4] = 12,
            event_cdts: u8[5] = 16, _: 3,
            ixe_put_cdts: u8[4] = 8,
            ixe_get_cdts: u8[4] = 8,
            ixe_mst_cdts: u8[4] = 8,
            rrq_cdts: u8[3] = 7, _: 29,
        }
    }

    /// The fields of [`RENDEZVOUS_GET`].
    pub struct RendezvousGet[1] {
        word 0 {
            get_index: u16[12], _: 4,
            get_index_ext: u8[5],
            get_pid_shift: u8[3],
            transaction_type: u8[4], _: 3,
            get_en: bool[1],
            dfa_nid: NodeId[20], _: 12,
        }
    }

    /// The fields of [`INITIATOR_FORMAT`].
    pub struct InitiatorFormat[1] {
        word 0 { pid_bits: u8[4] = 8, _: 60, }
    }

    /// The fields of [`MIN_FREE_UNIT`].
    pub struct MinFreeUnit[1] {
        word 0 { min_free_shft: u8[4] = 6, _: 60, }
    }

    /// The fields of [`POOL_LIMITS`].
    pub struct PoolLimits[1] {
        word 0 { num_reserved: u16[15], _: 17, max_alloc: u16[15] = 0x400, _: 17, }
    }

    /// The fields of [`POOL_USE`].
    pub struct PoolUse[1] {
        word 0 { num_allocated: u16[15] ReadOnly, _: 49, }
    }

    /// The fields of [`ENGINE_LIMITS`].
    pub struct EngineLimits[1] {
        word 0 {
            num_shared_allocated: u16[15] ReadOnly, _: 1,
            num_total_allocated: u16[15] ReadOnly, _: 1,
            num_shared: u16[15] = 0x4000, _: 1,
            num_total: u16[15] = 0x4000, _: 1,
        }
    }

    /// The fields of [`MATCH_SELECT`].
    pub struct MatchSelect[1] {
        word 0 { vni_cfg: u8[2], _: 62, }
    }

    /// The fields of [`INIT_DONE`].
    pub struct InitDone[1] {
        word 0 { ptlte_init_done: bool[1] ReadOnly, free_mask_init_done: u8[4] ReadOnly, _: 59, }
    }

    /// The fields of [`POOL_FREE`].
    pub struct PoolFree[1] {
        word 0 { le_pool: u8[4] Trigger, free_en: bool[1] Trigger, _: 59, }
    }

    /// The fields of [`GET_FLOW_MASK`].
    pub struct DestinationMasks[1] {
        word 0 {
            dscp0_dfa_mask: u16[12] = 0xfff, _: 4,
            dscp1_dfa_mask: u16[12] = 0xfff, _: 4,
            dscp2_dfa_mask: u16[12] = 0xfff, _: 4,
            dscp3_dfa_mask: u16[12] = 0xfff, _: 4,
        }
    }

    /// The fields of [`FREE_MASK`].
    pub struct FreeMask[1] {
        word 0 { free_mask: u64[64] SetByOne = 0xffff_ffff_ffff_ffff, }
    }

    /// The fields of [`PORTALS`].
    pub struct Portal[4] {
        word 0 {
            clr_remote_offset: bool[1],
            en_flowctrl: bool[1],
            use_long_event: bool[1],
            lossless: bool[1],
            en_event_match: bool[1], _: 11,
            eq_handle: EventQueueId[11], _: 5,
            eq_handle_no_rget: EventQueueId[11], _: 5,
            le_pool: u8[4],
            en_restricted_unicast_lm: bool[1],
            use_logical: bool[1],
            is_matching: bool[1],
            do_space_check: bool[1],
            cntr_pool: u8[2],
            pe_num: u8[2],
            en_align_lm: bool[1],
            en_match_on_vni: bool[1], _: 1,
            en_sw_hw_st_chng: bool[1] = 1,
        }
        word 1 {
            prio_tail: u16[14], _: 2,
            prio_head: u16[14],
            prio_append_disabled: bool[1],
            prio_list_vld: bool[1],
            ovf_tail: u16[14], _: 2,
            ovf_head: u16[14],
            ovf_append_disabled: bool[1],
            ovf_list_vld: bool[1],
        }
        word 2 {
            swreq_tail: u16[14], _: 2,
            swreq_head: u16[14],
            swreq_append_disabled: bool[1],
            swreq_list_vld: bool[1],
            unexp_tail: u16[14], _: 2,
            unexp_head: u16[14], _: 1,
            unexp_list_vld: bool[1],
        }
        word 3 {
            ptl_state: PortalState[3], _: 29,
            drop_count: u32[24],
            signal_invalid: bool[1],
            signal_underflow: bool[1],
            signal_overflow: bool[1],
            signal_inexact: bool[1], _: 4,
        }
    }

    /// The fields of [`MATCH_REQUESTS`].
    pub struct MatchRequest[7] {
        word 0 { word0: u64[64], }
        word 1 { word1: u64[64], }
        word 2 { word2: u64[64], }
        word 3 { word3: u64[64], }
        word 4 { word4: u64[64], }
        word 5 { word5: u64[64], }
        word 6 { word6: u32[31], _: 33, }
    }

    /// The fields of [`RENDEZVOUS_GETS`].
    pub struct PendingGet[7] {
        word 0 {
            vni: VirtualNetworkId[16],
            buffer_id: BufferId[16],
            eq: EventQueueId[11],
            ct: CountingEventId[11],
            ac: ContextId[10],
        }
        word 1 {
            ptlte_index: PortalId[11], _: 1,
            sfa_nid: NodeId[20],
            eager_len: u32[20], _: 4,
            rendezvous_id: u8[8],
        }
        word 2 { hdr_data: u64[64], }
        word 3 { addr: u64[57], _: 7, }
        word 4 {
            remote_offset: u64[56],
            event_ct_reply: bool[1],
            event_ct_bytes: bool[1],
            dscp: u8[6],
        }
        word 5 { request_len: u32[32], _: 23, initiator_pid: u16[9], }
        word 6 { cmdq_id: u16[9], _: 39, match_bits_up: u16[16], }
    }

    /// The fields of [`LIST_ENTRIES`].
    pub struct ListEntryWords[6] {
        word 0 { word0: u64[64], }
        word 1 { word1: u64[64], }
        word 2 { word2: u64[64], }
        word 3 { word3: u64[64], }
        word 4 { word4: u64[64], }
        word 5 { word5: u64[64], }
    }
}

/// How many matching engines there are.
pub const ENGINES: usize = 4;
/// How many list entries each engine has.
pub const ENTRIES_PER_ENGINE: usize = 16384;
/// How many pools share each engine's entries.
pub const POOLS_PER_ENGINE: usize = 16;
/// How many words of [`FREE_MASK`] each engine has.
pub const FREE_WORDS_PER_ENGINE: usize = 256;

layouts! {
    /// The part of an entry of [`LIST_ENTRIES`] that leads to the next one in its list.
    pub struct ListLink[6] {
        word 5 { _: 38, addr: u16[14], vld: bool[1], _: 11, }
    }
}

layouts! {
    /// The part of an unexpected header's entry that says where its data is: the remote offset if
    /// that is for a rendezvous get, and else the address in the overflow buffer.
    pub struct HeaderPlace[6] {
        word 3 { _: 40, start_or_offset_low: u64[24], }
        word 4 { start_or_offset_high: u64[33], _: 31, }
    }
}

impl HeaderPlace {
    /// The entry that holds the 57 bits of `place`.
    pub fn of(place: u64) -> Self {
        Self::new().with_start_or_offset_low(place).with_start_or_offset_high(place >> 24)
    }

    /// The offset or address.
    pub fn get(&self) -> u64 {
        self.start_or_offset_high() << 24 | self.start_or_offset_low()
    }
}

layouts! {
    /// One list's part of a [`Portal`], moved down to bit 0.
    pub struct ListEnds[1] {
        word 0 { tail: u16[14], _: 2, head: u16[14], append_disabled: bool[1], list_vld: bool[1], _: 32, }
    }
}

impl Portal {
    /// The word and bit at which a list's ends start.
    fn place_of(list: PortalList) -> (usize, u32) {
        (1 + usize::from(list.0 / 2 % 2), 32 * u32::from(list.0 % 2))
    }

    /// The ends of one list.
    pub fn list(&self, list: PortalList) -> ListEnds {
        let (word, shift) = Self::place_of(list);
        ListEnds([self.0[word] >> shift & 0xffff_ffff])
    }

    /// Replaces the ends of one list.
    #[must_use]
    pub fn with_list(mut self, list: PortalList, ends: ListEnds) -> Self {
        let (word, shift) = Self::place_of(list);
        self.0[word] = self.0[word] & !(0xffff_ffff << shift) | ends.0[0] << shift;
        self
    }
}
