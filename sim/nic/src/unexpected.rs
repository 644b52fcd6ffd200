//! The unexpected list: the headers of puts that landed on the overflow list, until an append or
//! a search takes them.

use huygens_cassini::command::ListCommand;
use huygens_cassini::csr::list_engine::{self as engine, Portal};
use huygens_cassini::event::TargetLongEvent;
use huygens_cassini::{ContextId, EventType, NicAddress, PortalList, ReturnCode, TargetOpcode};
use huygens_sim_fabric::{PutForm, Request};

use crate::Nic;
use crate::counting::Tally;
use crate::list_engine::{Fit, take_room};
use crate::lists::EntryIndex;
use crate::target_events::request_event;

/// A put, and where in an overflow buffer its data is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) request: Request,
    pub(crate) start: NicAddress,
    pub(crate) bytes: u32,
}

impl Header {
    /// An entry has room for only one of the two.
    pub(crate) fn place(&self) -> u64 {
        match self.request.form {
            PutForm::Rendezvous { offset_is_for_get: true, .. } => self.request.remote_offset,
            _ => self.start.0,
        }
    }

    /// The vendor's software expects no remote offset in these events.
    fn event(&self, command: &ListCommand, event_type: EventType, room: u32) -> TargetLongEvent {
        request_event(command.ptlte_index(), &self.request, ReturnCode::OK)
            .with_event_type(event_type)
            .with_ptl_list(command.ptl_list())
            .with_buffer_id(command.buffer_id())
            .with_start(self.start)
            .with_mlength(self.bytes.min(room))
            .with_remote_offset(0)
    }
}

impl Nic {
    /// The headers whose match bits and senders suit `command`, oldest first.
    fn headers_for(&self, portal: &Portal, command: &ListCommand) -> Vec<(EntryIndex, Header)> {
        let bits = self.process_bits();
        let suits = |Header { request, .. }: &Header| {
            !portal.is_matching()
                || (command.match_bits() ^ request.match_bits) & !command.ignore_bits() == 0
                    && command.match_id().accepts(request.initiator, bits, portal.use_logical())
        };
        let most = if command.use_once() && !command.no_truncate() { 1 } else { usize::MAX };
        let headers = self.blocks.lists.headers(command.ptlte_index());
        headers.filter(|(_, header)| suits(header)).take(most).collect()
    }

    /// Gives a priority entry the headers that it matches, and returns what is left to link of it.
    pub(crate) fn match_unexpected(
        &mut self,
        portal: &Portal,
        mut entry: ListCommand,
        context: ContextId,
    ) -> Option<ListCommand> {
        for (index, header) in self.headers_for(portal, &entry) {
            let fit = Fit::of(&entry, &header.request);
            if entry.no_truncate() && fit.is_truncated {
                continue;
            }
            self.free_entry(index);
            let is_spent = self.is_spent_by(&entry, fit.taken);
            let delivered = header.bytes.min(fit.taken);
            if !entry.event_comm_disable() && !entry.event_success_disable() {
                let event = header.event(&entry, EventType::PUT_OVERFLOW, fit.taken);
                self.post_event(portal.eq_handle(), &event.with_auto_unlinked(is_spent));
            }
            let tally = Tally::of_entry(&entry, entry.event_ct_overflow(), &header.request);
            self.tally(tally, ReturnCode::OK, delivered);
            self.continue_rendezvous(portal, (&entry, context), &header.request, &fit, delivered);
            if is_spent {
                return None;
            }
            take_room(&mut entry, fit.taken);
        }
        Some(entry)
    }

    /// Runs a search, or a search that deletes.
    pub(crate) fn search_unexpected(&mut self, command: &ListCommand) {
        let portal = self.registers.get(engine::PORTALS.at(command.ptlte_index()));
        let deletes = command.opcode() == TargetOpcode::SEARCH_AND_DELETE;
        let event_type = if deletes { EventType::PUT_OVERFLOW } else { EventType::SEARCH };
        let room = command.length().min(u32::MAX.into()) as u32;
        if command.ptl_list() == PortalList::UNEXPECTED {
            for (index, header) in self.headers_for(&portal, command) {
                if deletes {
                    self.free_entry(index);
                }
                self.post_event(portal.eq_handle(), &header.event(command, event_type, room));
                if command.use_once() {
                    return;
                }
            }
        }
        self.report_list_command(command, EventType::SEARCH, ReturnCode::NO_MATCH);
    }
}
