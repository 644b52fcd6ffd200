//! The command queue block (CQ): queue descriptors, profiles and who owns what.

use crate::{
    ContextId, CountingEventId, EventQueueId, LocalProfileId, ProfileId, ResourceGroupId,
    VirtualNetworkId,
};

registers! {
    /// A store resets one transmit queue's internal state.
    TRANSMIT_INIT: TransmitInit = "c_cq_cfg_init_txq_hw_state" at 0x4000_0400;
    /// A store resets one target queue's internal state.
    TARGET_INIT: TargetInit = "c_cq_cfg_init_tgq_hw_state" at 0x4000_0440;
    /// A store resets one counting event, or discards the commands that wait for it.
    COUNTING_EVENT_INIT: CountingEventInit = "c_cq_cfg_init_ct_hw_state" at 0x4000_0480;
    /// Each pool's share of the entries for triggered operations.
    TRIGGER_POOLS: TriggerPool = "c_cq_cfg_tle_pool" at 0x4000_0500 [4 * 8];
    /// The entries for triggered operations that all pools share.
    TRIGGER_SHARED: TriggerShared = "c_cq_cfg_sts_tle_shared" at 0x4000_0520;
    /// Four choices of how often a ring's read pointer is written back.
    WRITE_BACK_POLICIES: WriteBackPolicies = "c_cq_cfg_cq_policy" at 0x4000_0640;
    /// How many triggered operations wait in each pool.
    TRIGGERS_IN_USE: TriggersInUse = "c_cq_sts_tle_in_use" at 0x4000_0850 [4 * 8];
    /// Starts or drains each transmit queue.
    TRANSMIT_ENABLE: TransmitEnable = "c_cq_txq_enable" at 0x4000_2000 [1024 * 8];
    /// Starts or drains each target queue.
    TARGET_ENABLE: TargetEnable = "c_cq_tgq_enable" at 0x4000_4000 [512 * 8];
    /// Each transmit queue's ring, owner and profile.
    TRANSMIT_QUEUES: TransmitQueue = "c_cq_txq_base_table" at 0x4001_0000 [1024 * 16];
    /// Each transmit queue's traffic class and kind.
    TRANSMIT_CLASS: TransmitClass = "c_cq_txq_tc_table" at 0x4001_6000 [1024 * 8];
    /// Each transmit queue's last doorbell value.
    TRANSMIT_WRITE_POINTER: WritePointer = "c_cq_txq_wrptr_table" at 0x4001_8000 [1024 * 8];
    /// Each target queue's ring and owner.
    TARGET_QUEUES: TargetQueue = "c_cq_tgq_table" at 0x4001_a000 [512 * 16];
    /// Each target queue's last doorbell value.
    TARGET_WRITE_POINTER: WritePointer = "c_cq_tgq_wrptr_table" at 0x4001_c000 [512 * 8];
    /// The communication profiles: a virtual network and two service codes each.
    PROFILES: Profile = "c_cq_cfg_cp_table" at 0x4001_d000 [256 * 8];
    /// Each profile's prefetch queue and traffic class.
    PROFILE_FLOWS: ProfileFlow = "c_cq_cfg_cp_fl_table" at 0x4001_d800 [256 * 8];
    /// How full each prefetch queue may get.
    PREFETCH_THRESHOLD: PrefetchThreshold = "c_cq_cfg_pfq_thresh_table" at 0x4001_e000 [48 * 8];
    /// Each prefetch queue's traffic class.
    PREFETCH_CLASS: PrefetchClass = "c_cq_cfg_pfq_tc_map" at 0x4001_e400 [48 * 8];
    /// The outbound channels in each set.
    CHANNEL_SETS: ChannelSet = "c_cq_cfg_ocuset_ocu_table" at 0x4001_e800 [48 * 8];
    /// How many flow queues each set of channels may use.
    CHANNEL_SET_FLOWS: ChannelSetFlows = "c_cq_cfg_ocuset_fq_table" at 0x4001_f000 [48 * 8];
    /// The resource group that owns each counting event.
    COUNTING_EVENT_OWNER: Owner = "c_cq_cfg_ct_rgid_table" at 0x4002_0000 [2048 * 8];
    /// The resource group that owns each portal.
    PORTAL_OWNER: Owner = "c_cq_cfg_ptlte_rgid_table" at 0x4002_8000 [2048 * 8];
    /// The resource group that owns each event queue.
    EVENT_QUEUE_OWNER: Owner = "c_cq_cfg_eq_rgid_table" at 0x4003_0000 [2048 * 8];
    /// Four limits on the appends that a target queue may have pending.
    TARGET_THRESHOLDS: TargetThresholds = "c_cq_cfg_tg_thresh" at 0x4003_8000;
    /// The flow queues that each traffic class may hold.
    FLOW_RESERVATION: FlowReservation = "c_cq_cfg_fq_resrv" at 0x4003_9000 [8 * 8];
    /// Which bits of a destination pick its outbound channel.
    CHANNEL_HASH: ChannelHash = "c_cq_cfg_ocu_hash_mask" at 0x4003_9050;
    /// Which of [`TARGET_THRESHOLDS`] applies to each target queue.
    TARGET_THRESHOLD_CHOICE: TargetThresholdChoice = "c_cq_cfg_thresh_map" at 0x4004_0000 [512 * 8];
    /// Whether the block has left reset.
    INIT_DONE: InitDone = "c_cq_sts_init_done" at 0x4004_9ff8;
    /// The profile behind each local profile id, 16 to a resource group.
    GROUP_PROFILES: GroupProfile = "c_cq_cfg_cid_array" at 0x4005_0000 [4096 * 8];
    /// The context behind each local context id, 8 to a resource group.
    GROUP_CONTEXTS: GroupContext = "c_cq_cfg_ac_array" at 0x4006_0000 [2048 * 8];
    /// How far each transmit ring has been fetched.
    TRANSMIT_PREFETCH_POINTER: PrefetchPointer = "c_cq_txq_preptr_table" at 0x4007_0000 [1024 * 8];
    /// How far each target ring has been fetched.
    TARGET_PREFETCH_POINTER: PrefetchPointer = "c_cq_tgq_preptr_table" at 0x4007_2000 [512 * 8];
    /// Where each counting event is copied to in host memory.
    COUNTING_EVENT_WRITE_BACK: CountingEventWriteBack
        = "c_cq_cfg_ct_wb_mem_addr" at 0x4008_0000 [2048 * 8];
    /// Whether each counting event counts.
    COUNTING_EVENT_ENABLE: CountingEventEnable = "c_cq_cfg_ct_enable" at 0x4008_8000 [2048 * 8];
    /// How far each transmit ring has been executed.
    TRANSMIT_READ_POINTER: ReadPointer = "c_cq_txq_rdptr_table" at 0x4009_0000 [1024 * 8];
    /// How far each target ring has been executed.
    TARGET_READ_POINTER: ReadPointer = "c_cq_tgq_rdptr_table" at 0x4009_2000 [512 * 8];
    /// Each transmit queue's commands that are still under way.
    TRANSMIT_UNANSWERED: TransmitUnanswered = "c_cq_txq_ack_ctr" at 0x4009_4000 [1024 * 8];
    /// Each target queue's commands that are still under way.
    TARGET_UNANSWERED: TargetUnanswered = "c_cq_tgq_ack_ctr" at 0x4009_6000 [512 * 8];
}

layouts! {
    /// The fields of [`TRANSMIT_INIT`].
    pub struct TransmitInit[1] {
        word 0 { cq_handle: u16[10], _: 6, pending: bool[1] ReadOnly, _: 47, }
    }

    /// The fields of [`TARGET_INIT`].
    pub struct TargetInit[1] {
        word 0 { cq_handle: u16[9], _: 7, pending: bool[1] ReadOnly, _: 47, }
    }

    /// The fields of [`COUNTING_EVENT_INIT`].
    pub struct CountingEventInit[1] {
        word 0 {
            ct_handle: CountingEventId[11],
            init: bool[1],
            cancel: bool[1], _: 3,
            pending: bool[1] ReadOnly, _: 47,
        }
    }

    /// The fields of [`COUNTING_EVENT_ENABLE`].
    pub struct CountingEventEnable[1] {
        word 0 { ct_enable: bool[1], _: 63, }
    }

    /// The fields of [`TRIGGERS_IN_USE`].
    pub struct TriggersInUse[1] {
        word 0 { count: u16[12] ReadOnly, _: 52, }
    }

    /// The fields of [`TRIGGER_POOLS`].
    pub struct TriggerPool[1] {
        word 0 {
            num_reserved: u16[12] = 8, _: 4,
            in_use: u8[8] ReadOnly, _: 8,
            max_alloc: u16[12] = 0x200, _: 20,
        }
    }

    /// The fields of [`TRIGGER_SHARED`].
    pub struct TriggerShared[1] {
        word 0 {
            num_shared: u16[12] = 0x7e0, _: 20,
            num_shared_allocated: u16[12] ReadOnly, _: 4,
            num_total_allocated: u16[12] ReadOnly, _: 4,
        }
    }

    /// The fields of [`WRITE_BACK_POLICIES`].
    pub struct WriteBackPolicies[1] {
        word 0 {
            policy_0_shift: u8[4] = 4,
            policy_0_empty: bool[1], _: 3,
            policy_1_shift: u8[4] = 4,
            policy_1_empty: bool[1], _: 3,
            policy_2_shift: u8[4] = 4,
            policy_2_empty: bool[1], _: 3,
            policy_3_shift: u8[4] = 4,
            policy_3_empty: bool[1], _: 35,
        }
    }

    /// The fields of [`TRANSMIT_ENABLE`].
    pub struct TransmitEnable[1] {
        word 0 { txq_enable: bool[1], drain: bool[1], fence: bool[1] ReadOnly, _: 61, }
    }

    /// The fields of [`TARGET_ENABLE`].
    pub struct TargetEnable[1] {
        word 0 { tgq_enable: bool[1], drain: bool[1], _: 62, }
    }

    /// The fields of [`TRANSMIT_QUEUES`].
    pub struct TransmitQueue[2] {
        word 0 { mem_q_eq: EventQueueId[11], _: 1, mem_q_base: u64[45], _: 7, }
        word 1 {
            mem_q_max_ptr: u16[16],
            mem_q_rgid: ResourceGroupId[8],
            spare: bool[1], _: 1,
            mem_q_stat_cnt_pool: u8[2], _: 8,
            mem_q_pfq: u8[6], _: 2,
            mem_q_lcid: LocalProfileId[4],
            mem_q_acid: ContextId[10],
            mem_q_policy: u8[2], _: 4,
        }
    }

    /// The fields of [`TRANSMIT_CLASS`].
    pub struct TransmitClass[1] {
        word 0 { mem_q_tc: u8[3], mem_q_trig: bool[1], mem_q_eth: bool[1], _: 59, }
    }

    /// The fields of [`TRANSMIT_WRITE_POINTER`] and its like.
    pub struct WritePointer[1] {
        word 0 { mem_q_wr_ptr: u16[16] = 4, _: 48, }
    }

    /// The fields of [`TARGET_QUEUES`].
    pub struct TargetQueue[2] {
        word 0 { mem_q_eq: EventQueueId[11], _: 1, mem_q_base: u64[45], _: 7, }
        word 1 {
            mem_q_max_ptr: u16[16],
            mem_q_rgid: ResourceGroupId[8],
            spare: bool[1], _: 1,
            mem_q_stat_cnt_pool: u8[2],
            mem_q_tc_reg: u8[3], _: 17,
            mem_q_acid: ContextId[10],
            mem_q_policy: u8[2], _: 4,
        }
    }

    /// The fields of [`PROFILES`].
    pub struct Profile[1] {
        word 0 {
            vni: VirtualNetworkId[16],
            dscp_unrsto: u8[6], _: 2,
            dscp_rstuno: u8[6], _: 2,
            hrp_vld: bool[1],
            smt_disabled: bool[1],
            sct_disabled: bool[1],
            srb_disabled: bool[1],
            valid: bool[1], _: 27,
        }
    }

    /// The fields of [`PROFILE_FLOWS`].
    pub struct ProfileFlow[1] {
        word 0 { pfq: u8[6], _: 2, tc: u8[3], _: 53, }
    }

    /// The fields of [`PREFETCH_THRESHOLD`].
    pub struct PrefetchThreshold[1] {
        word 0 { high_thresh: u16[9], _: 7, buf_cnt: u16[10] ReadOnly, _: 38, }
    }

    /// The fields of [`PREFETCH_CLASS`].
    pub struct PrefetchClass[1] {
        word 0 { pfq_tc: u8[3], _: 61, }
    }

    /// The fields of [`CHANNEL_SETS`].
    pub struct ChannelSet[1] {
        word 0 { ocu_base: u8[8], ocu_count: u8[4], ocu_static: bool[1], _: 51, }
    }

    /// The fields of [`CHANNEL_SET_FLOWS`].
    pub struct ChannelSetFlows[1] {
        word 0 { fq_count: u8[4] = 1, _: 60, }
    }

    /// The fields of [`COUNTING_EVENT_OWNER`] and its like.
    pub struct Owner[1] {
        word 0 { rgid: ResourceGroupId[8], _: 56, }
    }

    /// The fields of [`TARGET_THRESHOLDS`].
    pub struct TargetThresholds[1] {
        word 0 {
            thresh_0: u16[14], _: 2,
            thresh_1: u16[14], _: 2,
            thresh_2: u16[14], _: 2,
            thresh_3: u16[14], _: 2,
        }
    }

    /// The fields of [`FLOW_RESERVATION`].
    pub struct FlowReservation[1] {
        word 0 {
            num_reserved: u8[8],
            max_alloc: u16[9] = 0x100, _: 3,
            num_alloc: u16[9] ReadOnly, _: 35,
        }
    }

    /// The fields of [`CHANNEL_HASH`].
    pub struct ChannelHash[1] {
        word 0 { dfa: u32[32] = 0xffff_f000, vni: u16[16] = 0xffff, dscp: u8[6] = 0x3f, _: 10, }
    }

    /// The fields of [`TARGET_THRESHOLD_CHOICE`].
    pub struct TargetThresholdChoice[1] {
        word 0 { thresh_id: u8[2], _: 62, }
    }

    /// The fields of [`INIT_DONE`].
    pub struct InitDone[1] {
        word 0 { cq_init_done: bool[1] ReadOnly, tou_init_done: bool[1] ReadOnly, _: 62, }
    }

    /// The fields of [`GROUP_PROFILES`].
    pub struct GroupProfile[1] {
        word 0 { cid: ProfileId[8], _: 56, }
    }

    /// The fields of [`GROUP_CONTEXTS`].
    pub struct GroupContext[1] {
        word 0 { ac: ContextId[10], _: 54, }
    }

    /// The fields of [`TRANSMIT_PREFETCH_POINTER`] and its like.
    pub struct PrefetchPointer[1] {
        word 0 { mem_q_pre_ptr: u16[16] ReadOnly = 4, mem_q_pre_ptr_par: bool[1] ReadOnly, _: 47, }
    }

    /// The fields of [`COUNTING_EVENT_WRITE_BACK`].
    pub struct CountingEventWriteBack[1] {
        word 0 { wb_mem_context: u16[10], wb_mem_addr: u64[54], }
    }

    /// The fields of [`TRANSMIT_READ_POINTER`] and its like.
    pub struct ReadPointer[1] {
        word 0 { mem_q_rd_ptr: u16[16] ReadOnly = 4, _: 48, }
    }

    /// The fields of [`TRANSMIT_UNANSWERED`].
    pub struct TransmitUnanswered[1] {
        word 0 { mem_q_ack_ctr: u16[12] ReadOnly, _: 52, }
    }

    /// The fields of [`TARGET_UNANSWERED`].
    pub struct TargetUnanswered[1] {
        word 0 { mem_q_ack_ctr: u16[12] ReadOnly, _: 4, append_ctr: u16[14] ReadOnly, _: 34, }
    }
}

/// How many triggered commands can wait in the NIC. Software must not give it more.
pub const TRIGGER_ENTRIES: usize = 2048;

impl WriteBackPolicies {
    /// A policy's period, as a power of two of slots, and whether an empty ring is written back.
    #[inline]
    pub fn policy(&self, number: u8) -> (u8, bool) {
        let as_first = Self([self.0[0] >> (8 * (number % 4))]);
        (as_first.policy_0_shift(), as_first.policy_0_empty())
    }
}
