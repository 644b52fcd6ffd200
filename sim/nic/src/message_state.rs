//! The message state table: what a message matched, kept for its later packets.
//!
//! Unlinking a list entry does not reach in here. A message that has matched goes on landing
//! until it ends or software cancels it.

use huygens_bus::Timestamp;
use huygens_cassini::csr::message_state::{self as table, Cancel, CancelStatus, MessageProbe};
use huygens_cassini::csr::packet_tracking;
use huygens_cassini::{Layout, NodeId, ReturnCode};
use huygens_sim_fabric::{MessageTag, Request, RequestKind};
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::Nic;
use crate::list_engine::Admission;
use crate::registers::Location;

const SPARE_ENTRIES: usize = 64;

/// A message that has been admitted, and how far it has come.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) admission: Admission,
    /// What the entry's rights were checked for.
    pub(crate) kind: RequestKind,
    /// The first failure. Later packets get the same answer and move no data.
    pub(crate) code: ReturnCode,
    /// The offset of the packet that must come next.
    pub(crate) next_offset: u32,
    /// That packet's data has moved, and only its flush is left.
    pub(crate) is_awaiting_flush: bool,
    /// What an atomic found, kept so that waiting for the flush does not apply it twice.
    pub(crate) old_value: u128,
    /// No packet has come since the last sweep.
    pub(crate) is_stale: bool,
}

#[derive(Debug, Default)]
pub(crate) struct MessageTable {
    /// Each with its first packet's header.
    pub(crate) arrivals: Slab<(Arrival, Request)>,
    by_sender: FxHashMap<(NodeId, MessageTag), usize>,
    next_sweep: Timestamp,
}

impl MessageTable {
    /// Abandoned messages stay a long while, so they may not take the entries that a single
    /// packet needs while it waits for the host.
    #[inline(always)]
    pub(crate) fn has_room_for(&self, request: &Request) -> bool {
        let spare = if request.is_last() { 0 } else { SPARE_ENTRIES };
        self.arrivals.len() + spare < table::MESSAGES.info().entries
    }

    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        (!self.arrivals.is_empty()).then_some(self.next_sweep)
    }
}

impl Nic {
    /// The remembered message that a packet belongs to. A sender that was reset uses its tags
    /// again, so a first packet ends the old message, unless it is the one that was told to wait.
    #[inline(always)]
    pub(crate) fn message_continued_by(&mut self, request: &Request) -> Option<usize> {
        if self.blocks.messages.arrivals.is_empty() { None } else { self.find_message(request) }
    }

    #[inline(never)]
    fn find_message(&mut self, request: &Request) -> Option<usize> {
        let messages = &self.blocks.messages;
        let index = *messages.by_sender.get(&(request.source, request.message))?;
        let (arrival, first) = &messages.arrivals[index];
        if request.message_offset == 0 && (arrival.next_offset != 0 || !request.is_copy_of(first)) {
            self.end_message(index, ReturnCode::CONN_CLOSED);
            return None;
        }
        Some(index)
    }

    pub(crate) fn remember_message(&mut self, arrival: Arrival, request: &Request) {
        let messages = &mut self.blocks.messages;
        let index = messages.arrivals.insert((arrival, *request));
        messages.by_sender.insert((request.source, request.message), index);
        self.show_message_count();
    }

    /// Ends a remembered message, with `code` unless it has already failed.
    pub(crate) fn end_message(&mut self, index: usize, code: ReturnCode) {
        let messages = &mut self.blocks.messages;
        let (arrival, request) = messages.arrivals.remove(index);
        messages.by_sender.remove(&(request.source, request.message));
        self.show_message_count();
        let code = if arrival.code == ReturnCode::OK { code } else { arrival.code };
        self.conclude(&arrival.admission, &request, code);
    }

    fn show_message_count(&mut self) {
        let count = self.blocks.messages.arrivals.len() as u16;
        self.registers.set(table::MESSAGE_COUNT, table::MessageCount::new().with_cnt(count));
    }

    /// Drops the messages whose senders have been silent for a whole connection timeout.
    pub(crate) fn age_messages(&mut self, now: Timestamp) {
        if self.blocks.messages.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        let timeout = self.registers.get(packet_tracking::TIMING).tct_timeout_epoch_sel();
        self.blocks.messages.next_sweep = now + self.chip.epoch(timeout);
        for index in 0..self.blocks.messages.arrivals.capacity() {
            let arrival = self.blocks.messages.arrivals.get_mut(index);
            if arrival.is_some_and(|(arrival, _)| std::mem::replace(&mut arrival.is_stale, true)) {
                self.end_message(index, ReturnCode::CONN_CLOSED);
            }
        }
    }

    pub(crate) fn cancel_message(&mut self, _: Location, value: u64) {
        let cancel = Cancel::from_words(&[value]);
        let arrival = self.blocks.messages.arrivals.get_mut(cancel.mst_idx().into());
        let arrival =
            arrival.map(|(arrival, _)| arrival).filter(|Arrival { admission, .. }| {
                (!cancel.portal_vld() || cancel.portal_idx() == admission.portal)
                    && (!cancel.ptl_vld() || cancel.ptl_list() == admission.list)
                    && (!cancel.buffer_vld() || cancel.buffer_idx() == admission.buffer)
            });
        let status = CancelStatus::new().with_done(true).with_matched(arrival.is_some());
        if let Some(arrival) = arrival.filter(|_| cancel.return_code() != ReturnCode::NO_EVENT) {
            arrival.code = cancel.return_code();
        }
        self.registers.set(table::CANCEL_STATUS, status);
    }

    pub(crate) fn probe_message(&mut self, _: Location, value: u64) {
        let probe = MessageProbe::from_words(&[value]);
        let is_in_use = self.blocks.messages.arrivals.contains(probe.mst_idx().into());
        self.registers.set(table::MESSAGE_PROBE, probe.with_mst_idx_st(is_in_use));
    }

    /// An idle entry reads as zeros.
    pub(crate) fn message_word(&self, at: Location) -> u64 {
        self.blocks.messages.arrivals.get(at.entry).map_or(0, |(arrival, request)| {
            let entry = table::Message::new()
                .with_portal_index(arrival.admission.portal)
                .with_ptl_list(arrival.admission.list)
                .with_buffer_id(arrival.admission.buffer)
                .with_acid(arrival.admission.context)
                .with_start_addr(arrival.admission.start.0)
                .with_mlength(arrival.admission.bytes)
                .with_rlength(request.message_bytes)
                .with_initiator(request.initiator)
                .with_match_bits(request.match_bits)
                .with_return_code(arrival.code);
            entry.words()[at.word]
        })
    }
}
