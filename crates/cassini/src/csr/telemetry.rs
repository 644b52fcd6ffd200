//! Telemetry counters: 56 bits each, one to a word. Only those that follow a request through the
//! NIC have names here.

use core::ops::Range;

use super::{CatalogIndex, RegisterInfo};
use crate::bar::BarOffset;
use crate::{Access, Field};

/// The bits of a word that hold a count.
pub const COUNT_MASK: u64 = (1 << 56) - 1;

/// The numbers that HPE's software gives each group of counters, and where its first word is.
const NUMBERED_GROUPS: [(Range<u32>, BarOffset); 5] = [
    (96..224, BarOffset(0x5100_6000)),
    (224..480, BarOffset(0x5002_0000)),
    (480..992, BarOffset(0x4010_0000)),
    (992..1504, BarOffset(0x4987_0000)),
    (1504..2528, BarOffset(0x4100_2000)),
];

/// Where the word lies that HPE's software knows by `number`, a `c_cntr_type`.
pub fn offset_of_number(number: u32) -> Option<BarOffset> {
    let (numbers, first) = NUMBERED_GROUPS.iter().find(|(numbers, _)| numbers.contains(&number))?;
    Some(first.word((number - numbers.start) as usize))
}

/// A telemetry counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    /// The vendor's name, which is unique within its register.
    pub name: &'static str,
    /// The register that holds it.
    pub register: CatalogIndex,
    /// Its first word in that register.
    pub word: usize,
    /// How many words it has: one, or one for each counter pool or priority.
    pub lanes: usize,
}

impl Counter {
    /// Where each of its words lies.
    pub fn offsets(self) -> impl Iterator<Item = BarOffset> {
        (0..self.lanes).map(move |lane| self.register.info().offset.word(self.word + lane))
    }

    /// The number by which HPE's software knows each of its words.
    pub fn vendor_numbers(self) -> impl Iterator<Item = u32> {
        self.offsets().filter_map(|offset| {
            NUMBERED_GROUPS.iter().find_map(|(numbers, first)| {
                let number = numbers.start + offset.0.checked_sub(first.0)? / 8;
                numbers.contains(&number).then_some(number)
            })
        })
    }
}

/// `"register" at OFFSET [WORDS] { COUNTER = "name" at WORD * LANES, }`
macro_rules! counters {
    ($(
        $register:literal at $offset:literal [$words:literal] {
            $($(#[$doc:meta])* $name:ident = $field:literal at $word:literal $(* $lanes:literal)?,)*
        }
    )*) => {
        $($(
            $(#[$doc])*
            pub const $name: Counter = Counter {
                name: $field,
                register: CatalogIndex::of($register),
                word: $word,
                lanes: first!($($lanes,)? 1),
            };
        )*)*

        /// Every counter that has a name here.
        pub const ALL: &[Counter] = &[$($($name,)*)*];

        pub(super) const REGISTERS: &[RegisterInfo] = &[$(
            RegisterInfo::untyped($register, $offset, $words, &[$(
                counter_field($field, $word, first!($($lanes,)? 1)),
            )*]),
        )*];
    };
}

const fn counter_field(name: &'static str, word: u16, lanes: u16) -> Field {
    let (lsb, width) = (64 * word, 64 * lanes);
    Field { name, lsb, width, access: Access::ReadOnly, reset: 0, is_view: false }
}

counters! {
    "c_cq_cntrs" at 0x4010_0000 [128] {
        /// Transmit commands accepted, fences and padding included.
        TRANSMIT_COMMANDS = "success_tx_cntr" at 0,
        /// Target commands accepted.
        TARGET_COMMANDS = "success_tgt_cntr" at 1,
        /// Transmit commands refused.
        TRANSMIT_COMMAND_FAILURES = "fail_tx_cntr" at 2,
        /// Target commands refused.
        TARGET_COMMAND_FAILURES = "fail_tgt_cntr" at 3,
    }
    "c_pct_cntrs" at 0x4010_0600 [128] {
        /// Unrestricted request packets sent.
        ORDERED_REQUESTS = "req_ordered" at 2,
        /// Restricted request packets sent.
        UNORDERED_REQUESTS = "req_unordered" at 3,
        /// Responses received.
        RESPONSES = "responses_received" at 8,
        /// Repeated requests, answered from the stored result and not run again.
        REPEATED_REQUESTS = "trs_hit_on_req" at 15,
        /// Responses that refused a packet for coming out of turn.
        SEQUENCE_NACKS = "bad_seq_nacks" at 22,
        /// Responses that refused a packet for want of a connection.
        CONNECTION_NACKS = "no_tct_nacks" at 23,
        /// Responses that refused a packet for want of room for its message.
        MESSAGE_NACKS = "no_mst_nacks" at 24,
        /// Responses that refused a packet for want of room for its result.
        RESULT_NACKS = "no_trs_nacks" at 25,
        /// Responses that refused a packet because its connection was not open.
        UNKNOWN_CONNECTION_NACKS = "no_matching_tct" at 26,
        /// Packets that got no response in time.
        PACKET_TIMEOUTS = "spt_timeouts" at 30,
        /// Packets sent again at software's request.
        RESENT_PACKETS = "retry_srb_requests" at 33,
        /// Responses dropped because their packet was no longer waiting.
        LATE_RESPONSES = "rsp_dropped_inactive" at 46,
    }
    "c_ee_cntrs" at 0x4010_0a00 [160] {
        /// Events queued.
        EVENTS = "events_enqueued_cntr" at 0 * 4,
        /// Events lost to a full queue.
        EVENTS_DROPPED = "events_dropped_ordinary_cntr" at 12 * 4,
    }
    "c_hni_cntrs" at 0x4100_2000 [160] {
        /// High-rate puts that a switch acknowledged.
        HIGH_RATE_ACKNOWLEDGEMENTS = "hrp_ack" at 78,
        /// Packets sent, requests and responses alike.
        PACKETS_SENT = "pkts_sent_by_tc" at 128 * 8,
        /// Packets received, requests and responses alike.
        PACKETS_RECEIVED = "pkts_recv_by_tc" at 136 * 8,
    }
    "c_lpe_cntrs" at 0x4987_0000 [160] {
        /// Requests that the list engine refused.
        MATCH_FAILURES = "fail_cntr" at 1,
        /// Puts that reached the list engine.
        PUTS = "put_cmds" at 5,
        /// Gets that reached the list engine.
        GETS = "get_cmds" at 7,
        /// Atomics that reached the list engine.
        ATOMICS = "amo_cmds" at 8,
        /// Fetching atomics that reached the list engine.
        FETCHING_ATOMICS = "famo_cmds" at 9,
        /// Entries that a register write evicted from the cache of persistent list entries.
        PERSISTENT_CACHE_EVICTIONS = "plec_frees_csr" at 46,
        /// Requests that found their entry in that cache.
        PERSISTENT_CACHE_HITS = "plec_hits" at 55,
        /// Requests that found a list entry.
        MATCHES = "net_match_success" at 76 * 4,
    }
    "c_ixe_cntrs" at 0x4987_0500 [168] {
        /// Packets discarded because they were for another NIC.
        WRONG_NODE_PACKETS = "port_dfa_mismatch" at 4,
        /// Restricted request packets received.
        RESTRICTED_PACKETS = "rx_ptl_restricted_pkt" at 26,
        /// Writes of inbound data to the host.
        HOST_WRITES = "dmawr_write_reqs" at 149,
        /// Fetching atomics that became PCIe atomics.
        HOST_FETCHING_ATOMICS = "dmawr_cpu_ftch_amo_reqs" at 152,
        /// Zero-length reads made to flush those writes.
        HOST_FLUSHES = "dmawr_flush_reqs" at 153,
    }
    "c_rmu_cntrs" at 0x4987_0a40 [16] {
        /// Requests that found a portal.
        LOOKUPS = "ptl_success_cntr" at 0,
        /// Requests for an unknown virtual network.
        UNKNOWN_NETWORKS = "ptl_invld_vni_cntr" at 5,
        /// Requests for an unknown endpoint.
        UNKNOWN_ENDPOINTS = "ptl_no_ptlte_cntr" at 6,
    }
    "c_atu_cntrs" at 0x5002_0400 [64] {
        /// Translations that walked a page table.
        TRANSLATION_MISSES = "cache_miss" at 2 * 4,
        /// Translations that failed.
        TRANSLATION_FAILURES = "client_rsp_not_ok" at 45 * 4,
        /// Invalidation commands run.
        INVALIDATIONS = "atucq_inval_cntr" at 53,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_has_a_number_that_leads_back_to_it() {
        for counter in ALL {
            let offsets = counter.vendor_numbers().filter_map(offset_of_number);
            assert!(offsets.eq(counter.offsets()), "{}", counter.name);
        }
    }
}
