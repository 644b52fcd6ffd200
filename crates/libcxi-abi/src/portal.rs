//! Portals.

structures! {
    /// An entry of the portal table.
    Portal = "cxil_pte" {
        ptn: u32,
    }

    /// A portal's state, and the unexpected headers that it holds.
    PortalStatus = "cxi_pte_status" {
        drop_count: u32,
        state: u8,
        les_reserved: u16,
        les_allocated: u16,
        les_max: u16,
        /// Where to store each header's remote offset. It may be null.
        ule_offsets: *mut u64,
        /// The room there, and afterwards the number of headers.
        ule_count: u16,
    }
}

/// What leads one endpoint to a portal: `cxil_pte_map`. Callers only hold pointers to it.
#[derive(Debug)]
#[repr(C)]
pub struct PortalBinding([u8; 0]);

flags! {
    /// How to make a portal: `cxi_pt_alloc_opts`.
    PortalOptions: u64 {
        /// A request gives a MATCH event when it begins.
        MATCH_EVENTS = "en_event_match" 1;
        /// Remote offsets are taken as zero.
        CLEAR_REMOTE_OFFSET = "clr_remote_offset" 1 << 1;
        /// It disables itself when it runs out of something.
        FLOW_CONTROL = "en_flowctrl" 1 << 2;
        /// Its events have their long form.
        LONG_EVENTS = "use_long_event" 1 << 3;
        /// It pauses its traffic class instead of dropping.
        LOSSLESS = "lossless" 1 << 4;
        /// Its locally managed entries take restricted requests.
        PACKS_RESTRICTED = "en_restricted_unicast_lm" 1 << 5;
        /// Senders are named by rank.
        LOGICAL = "use_logical" 1 << 6;
        /// Requests pick their entry by match bits.
        MATCHING = "is_matching" 1 << 7;
        /// A request passes over a persistent entry that it does not fit in.
        SPACE_CHECK = "do_space_check" 1 << 8;
        /// Locally managed entries align each message.
        ALIGNS_MESSAGES = "en_align_lm" 1 << 9;
        /// When list entries run out, it becomes software-managed.
        FALLS_BACK_TO_SOFTWARE = "en_sw_hw_st_chng" 1 << 10;
        /// It receives Ethernet frames.
        ETHERNET = "ethernet" 1 << 11;
        /// An invalid floating-point atomic is an error.
        SIGNAL_INVALID = "signal_invalid" 1 << 12;
        /// So is one that underflows.
        SIGNAL_UNDERFLOW = "signal_underflow" 1 << 13;
        /// So is one that overflows.
        SIGNAL_OVERFLOW = "signal_overflow" 1 << 14;
        /// So is an inexact one.
        SIGNAL_INEXACT = "signal_inexact" 1 << 15;
        /// Entries match on the virtual network too.
        MATCHES_NETWORK = "en_match_on_vni" 1 << 16;
    }
}
