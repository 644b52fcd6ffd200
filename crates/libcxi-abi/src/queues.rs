//! Command queues, event queues and counting events, which callers use without calling the library.

use core::ffi::c_void;

structures! {
    /// A ring of commands. Its pointers count 32-byte halves of slots.
    CommandQueue = "cxi_cq" {
        /// In slots.
        size: u32,
        /// The launch page, whose first word is the doorbell.
        wp_addr: *mut u64,
        ll_64: *mut u8,
        ll_128a: *mut u8,
        ll_128u: *mut u8,
        /// The ring, which starts with its status.
        cmds32: *mut u8,
        rp32: u64,
        /// Its launch index: target queues follow transmit queues.
        idx: u32,
        size32: u32,
        wp32: u64,
        /// How far the NIC has been told that it is written.
        hw_wp32: u64,
    }

    /// How to make a command queue.
    CommandQueueOptions = "cxi_cq_alloc_opts" {
        /// The least number of slots.
        count: u32,
        policy: WriteBackPolicy,
        stat_cnt_pool: u32,
        flags: CommandQueueFlags,
        lcid: u32,
        lpe_cdt_thresh_id: u32,
    }

    /// A ring of events.
    EventQueue = "cxi_eq" {
        byte_size: u32,
        /// The caller's copy of the word at `sw_state_addr`.
        sw_state: u64,
        sw_state_addr: *mut u64,
        last_ts_sec: u64,
        last_ts_ns: u64,
        rd_offset: u32,
        prev_rd_offset: u32,
        eqn: u32,
        /// The caller's own.
        context: *mut c_void,
        /// The ring, which starts with its status.
        events: *mut u8,
    }

    /// How to make an event queue.
    EventQueueAttributes = "cxi_eq_attr" {
        /// Whole pages of the caller's.
        queue: *mut c_void,
        queue_len: usize,
        flags: EventQueueFlags,
        /// The highest fill level that is reported, in percent.
        status_thresh_base: u32,
        /// How far each further level lies below the last.
        status_thresh_delta: u32,
        status_thresh_count: u32,
        ec_delay: u32,
        cpu_affinity: u32,
        /// The blocks that arriving requests may not use.
        reserved_slots: u32,
    }

    /// A counting event.
    CountingEvent = "cxi_ct" {
        /// The page of its doorbells.
        doorbell: *mut u64,
        ctn: u32,
        /// The word to which the NIC copies it.
        wb: *mut u64,
    }
}

/// What an event queue's interrupt signals: `cxil_wait_obj`. Callers only hold pointers to it.
#[derive(Debug)]
#[repr(C)]
pub struct WaitObject([u8; 0]);

flags! {
    /// What kind of command queue to make. With none, it is a target queue.
    CommandQueueFlags: u32 {
        /// A transmit queue.
        TRANSMIT = "CXI_CQ_IS_TX" 1 << 1;
        /// One for Ethernet frames.
        ETHERNET = "CXI_CQ_TX_ETHERNET" 1 << 2;
        /// One that takes triggered commands.
        TRIGGERED = "CXI_CQ_TX_WITH_TRIG_CMDS" 1 << 3;
    }

    /// The options of an event queue.
    EventQueueFlags: u64 {
        /// The NIC reaches the ring without translating, so it needs no memory descriptor.
        PASS_THROUGH = "CXI_EQ_PASSTHROUGH" 1 << 1;
        /// SEND, ACK and REPLY have their long form.
        LONG_INITIATOR_EVENTS = "CXI_EQ_INIT_LONG" 1 << 2;
        /// Target events have their long form.
        LONG_TARGET_EVENTS = "CXI_EQ_TGT_LONG" 1 << 3;
        /// A lost event is not reported in the status.
        NO_DROP_STATUS = "CXI_EQ_DROP_STATUS_DISABLE" 1 << 4;
        /// It gets timestamp events.
        TIMESTAMPS = "CXI_EQ_TIMESTAMP_EVENTS" 1 << 5;
        /// Events are written at once, and not gathered.
        NO_GATHERING = "CXI_EQ_EC_DISABLE" 1 << 6;
        /// It is the retry handler's.
        RETRY_HANDLER = "CXI_EQ_REGISTER_PCT" 1 << 7;
    }
}

enumerations! {
    /// When the NIC writes a command queue's read pointer back.
    WriteBackPolicy {
        /// On every advance.
        ALWAYS = "CXI_CQ_UPDATE_ALWAYS" 0;
        /// Every 16 slots, and when the ring is empty.
        OFTEN_AND_WHEN_EMPTY = "CXI_CQ_UPDATE_HIGH_FREQ_EMPTY" 1;
        /// Every 256 slots, and when the ring is empty.
        SELDOM_AND_WHEN_EMPTY = "CXI_CQ_UPDATE_LOW_FREQ_EMPTY" 2;
        /// Every 256 slots.
        SELDOM = "CXI_CQ_UPDATE_LOW_FREQ" 3;
    }
}
