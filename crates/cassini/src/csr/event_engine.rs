//! The event engine (EE): event queue descriptors and state.

use crate::{ContextId, EventQueueId, InterruptVector, ReturnCode};

registers! {
    /// How often timestamp events are sent.
    TIMESTAMP_PERIOD: TimestampPeriod = "c_ee_cfg_timestamp_freq" at 0x4880_0410;
    /// A store resets one event queue's internal state.
    QUEUE_INIT: QueueInit = "c_ee_cfg_init_eq_hw_state" at 0x4880_0418;
    /// How long events may be held back to fill a block.
    LATENCY_MONITOR: LatencyMonitor = "c_ee_cfg_latency_monitor" at 0x4880_0420;
    /// Whether the block has left reset.
    INIT_DONE: InitDone = "c_ee_sts_init_done" at 0x4880_0828;
    /// Two bits a queue: force long initiator events, and long target events.
    LONG_EVENTS: LongEvents = "c_ee_cfg_long_evnt_ovr_table" at 0x4880_1000 [64 * 8];
    /// One bit a queue: send it timestamp events.
    TIMESTAMP_ENABLE: TimestampEnable = "c_ee_cfg_periodic_tstamp_table" at 0x4880_1200 [32 * 8];
    /// Internal: where each event combining buffer goes.
    COMBINING_SIDEBAND: CombiningSideband = "c_ee_dbg_ecb_sideband" at 0x4880_1800 [256 * 8];
    /// Internal: each combining buffer's translated address.
    COMBINING_TRANSLATION: CombiningTranslation = "c_ee_dbg_trnsltn_rsp" at 0x4880_2000 [256 * 8];
    /// Internal: each combining buffer's queue.
    COMBINING_OWNER: CombiningOwner = "c_ee_dbg_lm_cb_to_eq_map" at 0x4880_2800 [256 * 8];
    /// How far software has read each queue, and its interrupt masks. Also a doorbell.
    SOFTWARE_STATE: SoftwareState = "c_ee_cfg_eq_sw_state" at 0x4880_4000 [2048 * 8];
    /// How far the NIC has written each queue.
    HARDWARE_STATE: HardwareState = "c_ee_cfg_sts_eq_hw_state" at 0x4880_8000 [2048 * 16];
    /// Internal: the blocks of events being gathered.
    COMBINING_BUFFERS: CombiningBuffer = "c_ee_dbg_ecb" at 0x4881_0000 [256 * 64];
    /// Each event queue's buffers and interrupts.
    QUEUES: QueueDescriptor = "c_ee_cfg_eq_descriptor" at 0x4882_0000 [2048 * 64];
}

layouts! {
    /// The fields of [`TIMESTAMP_PERIOD`].
    pub struct TimestampPeriod[1] {
        word 0 { clk_divider: u32[32], _: 32, }
    }

    /// The fields of [`QUEUE_INIT`].
    pub struct QueueInit[1] {
        word 0 {
            eq_handle: EventQueueId[11] ReadableTrigger, _: 5,
            pending: bool[1] ReadOnly, _: 47,
        }
    }

    /// The fields of [`LATENCY_MONITOR`].
    pub struct LatencyMonitor[4] {
        word 0 { granularity: u16[16] = 0x32, _: 16, lt_limit: u16[9] = 0x1ff, _: 23, }
        word 1 {
            granularity_a: u16[16] = 0x32,
            lt_reduction_a: u16[9], _: 7,
            lt_limit_a: u16[9] = 0x1ff, _: 23,
        }
        word 2 {
            granularity_b: u16[16] = 0x32,
            lt_reduction_b: u16[9], _: 7,
            lt_limit_b: u16[9] = 0x1ff, _: 23,
        }
        word 3 {
            thresh_a: u16[9] = 0x100, _: 7,
            hysteresis_a: u16[9], _: 7,
            thresh_b: u16[9] = 0x100, _: 7,
            hysteresis_b: u16[9], _: 7,
        }
    }

    /// The fields of [`INIT_DONE`].
    pub struct InitDone[1] {
        word 0 { init_done: bool[1] ReadOnly, warm_reset: bool[1] ReadOnly = 1, _: 62, }
    }

    /// The fields of [`LONG_EVENTS`].
    pub struct LongEvents[1] {
        word 0 {
            n0_use_long_fmt: u8[2],
            n1_use_long_fmt: u8[2],
            n2_use_long_fmt: u8[2],
            n3_use_long_fmt: u8[2],
            n4_use_long_fmt: u8[2],
            n5_use_long_fmt: u8[2],
            n6_use_long_fmt: u8[2],
            n7_use_long_fmt: u8[2],
            n8_use_long_fmt: u8[2],
            n9_use_long_fmt: u8[2],
            n10_use_long_fmt: u8[2],
            n11_use_long_fmt: u8[2],
            n12_use_long_fmt: u8[2],
            n13_use_long_fmt: u8[2],
            n14_use_long_fmt: u8[2],
            n15_use_long_fmt: u8[2],
            n16_use_long_fmt: u8[2],
            n17_use_long_fmt: u8[2],
            n18_use_long_fmt: u8[2],
            n19_use_long_fmt: u8[2],
            n20_use_long_fmt: u8[2],
            n21_use_long_fmt: u8[2],
            n22_use_long_fmt: u8[2],
            n23_use_long_fmt: u8[2],
            n24_use_long_fmt: u8[2],
            n25_use_long_fmt: u8[2],
            n26_use_long_fmt: u8[2],
            n27_use_long_fmt: u8[2],
            n28_use_long_fmt: u8[2],
            n29_use_long_fmt: u8[2],
            n30_use_long_fmt: u8[2],
            n31_use_long_fmt: u8[2],
        }
    }

    /// The fields of [`TIMESTAMP_ENABLE`].
    pub struct TimestampEnable[1] {
        word 0 { n63_n0_enable_periodic_tstamp: u64[64], }
    }

    /// The fields of [`COMBINING_SIDEBAND`].
    pub struct CombiningSideband[1] {
        word 0 {
            _: 6,
            addr_11_6: u8[6], _: 4,
            acid: ContextId[10], _: 4,
            trnsltn: bool[1],
            data_present: bool[1],
            eq_handle: EventQueueId[11], _: 5,
            int_idx: u16[11], _: 2,
            int_present: bool[1],
            block_tarb: bool[1],
            spare: bool[1],
        }
    }

    /// The fields of [`COMBINING_TRANSLATION`].
    pub struct CombiningTranslation[1] {
        word 0 {
            return_code: ReturnCode[6], _: 2,
            at_type: bool[1],
            nsa: bool[1],
            at_epoch: bool[1], _: 1,
            addr_pg: u64[45], _: 4,
            spare: u8[3],
        }
    }

    /// The fields of [`COMBINING_OWNER`].
    pub struct CombiningOwner[1] {
        word 0 { eq_handle: EventQueueId[11], _: 53, }
    }

    /// The fields of [`SOFTWARE_STATE`].
    pub struct SoftwareState[1] {
        word 0 {
            rd_ptr: u32[26], _: 5,
            reading_buffer_b: bool[1],
            event_int_disable: bool[1],
            eq_sts_int_disable: bool[1], _: 6,
            event_drop_seq_no: bool[1], _: 3,
            spare: u8[4], _: 16,
        }
    }

    /// The fields of [`HARDWARE_STATE`].
    pub struct HardwareState[2] {
        word 0 { wr_ptr: u32[26], _: 5, writing_buffer_b: bool[1], pending_events: u32[26], _: 6, }
        word 1 {
            ecb_idx: u8[8],
            ecb_state: u8[3], _: 5,
            eq_switch_dfrd: bool[1],
            eq_switch_pending: bool[1],
            prefetch_pending: bool[1],
            event_int_blkd: bool[1],
            event_dropped: bool[1],
            event_drop_seq_no: bool[1], _: 10,
            spare: u8[2], _: 30,
        }
    }

    /// The fields of [`COMBINING_BUFFERS`].
    pub struct CombiningBuffer[8] {
        word 0 { word_0: u64[64], }
        word 1 { word_1: u64[64], }
        word 2 { word_2: u64[64], }
        word 3 { word_3: u64[64], }
        word 4 { word_4: u64[64], }
        word 5 { word_5: u64[64], }
        word 6 { word_6: u64[64], }
        word 7 { word_7: u64[64], }
    }

    /// The fields of [`QUEUES`].
    pub struct QueueDescriptor[7] {
        word 0 {
            eq_enable: bool[1], _: 7,
            cntr_pool_id: u8[2], _: 6,
            reserved_fc: u16[14], _: 2,
            event_int_idx: InterruptVector[11], _: 4,
            event_int_en: bool[1],
            latency_tolerance: u16[9], _: 7,
        }
        word 1 {
            eq_sts_num_thld: u8[2], _: 6,
            eq_sts_thld_base: u8[6], _: 2,
            eq_sts_thld_offst: u8[6], _: 2,
            eq_sts_thld_shift: u8[5], _: 1,
            eq_sts_dropped_en: bool[1],
            use_buffer_b: bool[1],
            eq_sts_int_idx: InterruptVector[11], _: 4,
            eq_sts_int_en: bool[1], _: 16,
        }
        word 2 {
            buffer_a_size: u32[20], _: 11,
            buffer_a_en: bool[1],
            buffer_b_size: u32[20], _: 11,
            buffer_b_en: bool[1],
        }
        word 3 { _: 12, buffer_a_addr: u64[45], _: 7, }
        word 4 { _: 12, buffer_b_addr: u64[45], _: 7, }
        word 5 {
            acid: ContextId[10], _: 6,
            pf_match: u8[8],
            pf_match_shift: u8[6], _: 2,
            pf_mask_shift: u8[6], _: 26,
        }
        word 6 { spare: u8[3], _: 61, }
    }
}

/// The `eq_sts_thld_shift` that turns the reports of fill levels off.
pub const NO_THRESHOLDS: u8 = 0x1f;
