//! The list engine's side that faces the fabric: matches a message to a list entry, and tells
//! the target's software what became of it.

use huygens_cassini::command::ListCommand;
use huygens_cassini::csr::list_engine::{self as engine, Portal};
use huygens_cassini::csr::{errors, telemetry};
use huygens_cassini::{
    BufferId, Chip, ContextId, EventQueueId, EventType, NicAddress, PortalId, PortalList,
    PortalState, ProcessBits, ReturnCode, StateChangeReason,
};
use huygens_sim_fabric::{PutForm, Request, RequestKind};

use crate::counting::Tally;
use crate::event_engine::Side;
use crate::lists::{Entry, EntryIndex};
use crate::target_events::{entry_event, match_event, request_event, shortened};
use crate::unexpected::Header;
use crate::{Nic, wire_header};

/// The short event's `length` has 20 bits.
const SHORT_EVENT_LIMIT: u32 = 1 << 20;

/// Where a message may land, and what to report when it has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Admission {
    pub(crate) portal: PortalId,
    pub(crate) list: PortalList,
    pub(crate) buffer: BufferId,
    pub(crate) context: ContextId,
    pub(crate) start: NicAddress,
    /// How much of its wire headers goes in front of it, on the request list.
    pub(crate) header_bytes: u32,
    /// How much of the message fits.
    pub(crate) bytes: u32,
    /// Whether its writes allow relaxed ordering: all packets but the last, and the last.
    pub(crate) is_relaxed: [bool; 2],
    was_unlinked: bool,
    /// The queue in which a block is reserved for its event, if it may have one.
    event_queue: Option<EventQueueId>,
    reports_success: bool,
    has_long_event: bool,
    tally: Tally,
}

/// How a message fits an entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fit {
    pub(crate) start: NicAddress,
    /// The room that it takes. On the priority list, that includes the rest of a rendezvous.
    pub(crate) taken: u32,
    /// The part of that which wire headers take.
    header_bytes: u32,
    pub(crate) is_truncated: bool,
}

impl Fit {
    /// A zero-length message fits at any offset.
    #[inline(always)]
    pub(crate) fn of(entry: &ListCommand, request: &Request) -> Self {
        let ignores_offset = entry.manage_local()
            || matches!(request.form, PutForm::Rendezvous { offset_is_for_get: true, .. });
        let offset = if ignores_offset { 0 } else { request.remote_offset };
        let (header_bytes, bytes) = match entry.ptl_list() {
            PortalList::PRIORITY => (0, request.requested_bytes()),
            PortalList::REQUEST => (wire_header::length(request) as u32, request.message_bytes),
            _ => (0, request.message_bytes),
        };
        let (wanted, room) =
            (bytes.saturating_add(header_bytes), entry.length().saturating_sub(offset));
        let taken = room.min(wanted.into()) as u32;
        Self {
            start: entry.start().offset(offset),
            taken,
            header_bytes: header_bytes.min(taken),
            is_truncated: taken < wanted,
        }
    }
}

impl Nic {
    /// Matches the first packet of a message.
    #[inline(always)]
    pub(crate) fn admit(
        &mut self,
        id: PortalId,
        request: &Request,
    ) -> Result<Admission, ReturnCode> {
        self.count(match request.kind {
            RequestKind::Put => telemetry::PUTS,
            RequestKind::Get => telemetry::GETS,
            RequestKind::Atomic => telemetry::ATOMICS,
            RequestKind::FetchingAtomic => telemetry::FETCHING_ATOMICS,
        });
        let portal = self.registers.get(engine::PORTALS.at(id));
        let admission = self.match_request(id, &portal, request);
        self.count(if admission.is_ok() { telemetry::MATCHES } else { telemetry::MATCH_FAILURES });
        admission
    }

    #[inline(always)]
    fn match_request(
        &mut self,
        id: PortalId,
        portal: &Portal,
        request: &Request,
    ) -> Result<Admission, ReturnCode> {
        if !matches!(portal.ptl_state(), PortalState::ENABLED | PortalState::SOFTWARE_MANAGED) {
            self.registers
                .set(engine::PORTALS.at(id), portal.with_drop_count(portal.drop_count() + 1));
            self.raise(errors::PORTAL_DISABLED);
            return Err(ReturnCode::PT_DISABLED);
        }
        if request.restricted && portal.is_matching() {
            return Err(ReturnCode::INVALID_ENDPOINT);
        }
        match self.search_list(id, PortalList::PRIORITY, portal, request) {
            Some((index, &entry)) => {
                if !portal.is_matching() && !portal.do_space_check() {
                    self.use_persistent_cache(index);
                }
                self.take_entry(portal, index, &entry, request)
            }
            None => self.match_unexpected_request(id, portal, request),
        }
    }

    /// The cache changes nothing but a counter, and has no limit here.
    fn use_persistent_cache(&mut self, index: EntryIndex) {
        let entry = self.blocks.lists.entry_mut(index);
        let entry = entry.filter(|it| !it.command.use_once() && !it.command.manage_local());
        if entry.is_some_and(|entry| std::mem::replace(&mut entry.is_cached, true)) {
            self.count(telemetry::PERSISTENT_CACHE_HITS);
        }
    }

    /// Nothing on the priority list matches.
    #[inline(never)]
    fn match_unexpected_request(
        &mut self,
        id: PortalId,
        portal: &Portal,
        request: &Request,
    ) -> Result<Admission, ReturnCode> {
        let (list, lack) = if portal.ptl_state() == PortalState::SOFTWARE_MANAGED {
            (PortalList::REQUEST, StateChangeReason::FC_REQUEST_FULL)
        } else {
            (PortalList::OVERFLOW, StateChangeReason::FC_NO_MATCH)
        };
        let Some((index, &entry)) = self.search_list(id, list, portal, request) else {
            return Err(self.miss(id, portal, request, lack));
        };
        if request.kind != RequestKind::Put {
            return Err(self.refuse(id, portal, None, request, ReturnCode::DELAYED));
        }
        let take_entry = |nic: &mut Self| nic.take_entry(portal, index, &entry, request);
        if list == PortalList::REQUEST || entry.command.unexpected_hdr_disable() {
            return take_entry(self);
        }
        let Some(place) = self.allocate_entry(portal) else {
            if self.leave_to_software(id, StateChangeReason::SM_UNEXPECTED_FAIL) {
                let portal = self.registers.get(engine::PORTALS.at(id));
                return self.match_unexpected_request(id, &portal, request);
            }
            return Err(self.miss(id, portal, request, StateChangeReason::FC_UNEXPECTED_FAIL));
        };
        let fit = Fit::of(&entry.command, request);
        let header = Header { request: *request, start: fit.start, bytes: fit.taken };
        self.blocks.lists.append_header(place, id, header, portal.le_pool());
        let admission = take_entry(self);
        self.show_list_ends((id, PortalList::UNEXPECTED));
        admission.inspect_err(|_| self.free_entry(place))
    }

    #[inline(always)]
    fn take_entry(
        &mut self,
        portal: &Portal,
        index: EntryIndex,
        entry: &Entry,
        request: &Request,
    ) -> Result<Admission, ReturnCode> {
        let command = &entry.command;
        let (id, list, fit) =
            (command.ptlte_index(), command.ptl_list(), Fit::of(command, request));
        if let Err(code) = check_access(portal, command, request, &fit) {
            self.tally(Tally::new(command.ct(), command.event_ct_comm(), false), code, 0);
            return Err(self.refuse(id, portal, Some(command), request, code));
        }
        let will_unlink = self.is_spent_by(command, fit.taken);
        let is_rendezvous = matches!(request.form, PutForm::Rendezvous { .. });
        let gets_the_rest = is_rendezvous && list == PortalList::PRIORITY;
        let event_queue = portal.eq_handle();
        let has_queue = event_queue != EventQueueId::ZERO;
        let has_event = has_queue && !command.event_comm_disable();
        let reports_unlink = has_queue && will_unlink && !command.event_unlink_disable();
        let reports_match = has_event && portal.en_event_match();
        let at_once = usize::from(reports_unlink)
            + usize::from(reports_match)
            + usize::from(has_event && gets_the_rest);
        let blocks = usize::from(has_event) + at_once;
        if blocks > 0 && !self.reserve_events(event_queue, blocks) {
            return Err(self.run_out(id, portal, StateChangeReason::FC_EQ_FULL));
        }
        self.blocks.events.release(event_queue, at_once);
        if reports_match {
            self.post_event(event_queue, &match_event(command, request));
        }
        if will_unlink {
            self.free_entry(index);
        } else if command.manage_local()
            && let Some(entry) = self.blocks.lists.entry_mut(index)
        {
            take_room(&mut entry.command, fit.taken);
        }
        if reports_unlink {
            let event = entry_event(command, EventType::UNLINK, ReturnCode::OK);
            self.post_event(event_queue, &event.with_auto_unlinked(true));
        }
        let bytes = (fit.taken - fit.header_bytes).min(request.message_bytes);
        if gets_the_rest {
            self.continue_rendezvous(portal, (command, entry.context), request, &fit, bytes);
        }
        Ok(Admission {
            portal: id,
            list,
            buffer: command.buffer_id(),
            context: entry.context,
            start: fit.start,
            header_bytes: fit.header_bytes,
            bytes,
            is_relaxed: [command.unrestricted_body_ro(), command.unrestricted_end_ro()]
                .map(|allows| allows && !request.restricted),
            was_unlinked: will_unlink,
            event_queue: has_event.then_some(event_queue),
            reports_success: !command.event_success_disable(),
            has_long_event: portal.use_long_event()
                || is_rendezvous
                || list != PortalList::PRIORITY
                || command.manage_local() && !command.use_once(),
            tally: Tally::of_entry(command, command.event_ct_comm(), request),
        })
    }

    #[inline(always)]
    fn search_list(
        &mut self,
        id: PortalId,
        list: PortalList,
        portal: &Portal,
        request: &Request,
    ) -> Option<(EntryIndex, &Entry)> {
        let has_room = |command: &ListCommand| {
            let checks_space = if command.manage_local() || command.use_once() {
                command.no_truncate()
            } else {
                portal.do_space_check()
            };
            !checks_space || !Fit::of(command, request).is_truncated
        };
        if !portal.is_matching() {
            return self.blocks.lists.walk((id, list)).find(|(_, entry)| has_room(&entry.command));
        }
        let bits = self.process_bits();
        self.blocks.lists.first_match((id, list), request.match_bits, |command| {
            command.match_id().accepts(request.initiator, bits, portal.use_logical())
                && has_room(command)
        })
    }

    #[inline]
    pub(crate) fn process_bits(&self) -> ProcessBits {
        let bits = self.registers.get(engine::INITIATOR_FORMAT).pid_bits();
        ProcessBits::new(bits).unwrap_or(ProcessBits::STANDARD)
    }

    /// Whether a message that takes `bytes` of an entry is its last.
    #[inline]
    pub(crate) fn is_spent_by(&self, entry: &ListCommand, bytes: u32) -> bool {
        let unit = || self.registers.get(engine::MIN_FREE_UNIT).min_free_shft();
        entry.use_once()
            || entry.manage_local()
                && entry.length() - u64::from(bytes) < u64::from(entry.min_free()) << unit()
    }

    #[cold]
    fn miss(
        &mut self,
        id: PortalId,
        portal: &Portal,
        request: &Request,
        lack: StateChangeReason,
    ) -> ReturnCode {
        let code = self.run_out(id, portal, lack);
        if code == ReturnCode::PT_DISABLED {
            code
        } else {
            self.refuse(id, portal, None, request, code)
        }
    }

    /// With flow control, a portal that lacks something disables itself.
    #[cold]
    fn run_out(&mut self, id: PortalId, portal: &Portal, reason: StateChangeReason) -> ReturnCode {
        if !portal.en_flowctrl() {
            self.raise(errors::ENTRY_NOT_FOUND);
            return ReturnCode::ENTRY_NOT_FOUND;
        }
        let drops = u32::from(self.chip == Chip::Cassini2);
        // The lists' ends may have moved since `portal` was read.
        let portal = self.registers.get(engine::PORTALS.at(id));
        self.change_own_state(
            id,
            portal.with_ptl_state(PortalState::DISABLED).with_drop_count(drops),
            reason,
        );
        ReturnCode::PT_DISABLED
    }

    /// A refused request leaves an error event if there is room, unless its entry forbids events.
    /// Bounds are checked only after the match, so a request that breaks them has its MATCH too.
    #[cold]
    fn refuse(
        &mut self,
        id: PortalId,
        portal: &Portal,
        entry: Option<&ListCommand>,
        request: &Request,
        code: ReturnCode,
    ) -> ReturnCode {
        if code == ReturnCode::OP_VIOLATION {
            self.raise(errors::OPERATION_VIOLATION);
        }
        let queue = portal.eq_handle();
        let matched = entry.filter(|_| code == ReturnCode::NO_SPACE && portal.en_event_match());
        let blocks = 1 + usize::from(matched.is_some());
        if !entry.is_some_and(ListCommand::event_comm_disable) && self.reserve_events(queue, blocks)
        {
            self.blocks.events.release(queue, blocks);
            if let Some(entry) = matched {
                self.post_event(queue, &match_event(entry, request));
            }
            let buffer = entry.map(ListCommand::buffer_id).unwrap_or_default();
            self.post_event(queue, &request_event(id, request, code).with_buffer_id(buffer));
        }
        code
    }

    /// An admitted message has ended with `code`. `request` is any of its packets.
    #[inline(always)]
    pub(crate) fn conclude(&mut self, admission: &Admission, request: &Request, code: ReturnCode) {
        self.tally(admission.tally, code, admission.bytes);
        let Some(queue) = admission.event_queue else { return };
        self.blocks.events.release(queue, 1);
        if code != ReturnCode::OK || admission.reports_success {
            self.report_arrival(queue, admission, request, code);
        }
    }

    #[inline(never)]
    fn report_arrival(
        &mut self,
        queue: EventQueueId,
        admission: &Admission,
        request: &Request,
        code: ReturnCode,
    ) {
        let event = request_event(admission.portal, request, code)
            .with_ptl_list(admission.list)
            .with_buffer_id(admission.buffer)
            .with_auto_unlinked(admission.was_unlinked)
            .with_start(admission.start)
            .with_mlength(admission.header_bytes + admission.bytes);
        let fits_short = matches!(request.kind, RequestKind::Put | RequestKind::Get)
            && admission.bytes == request.message_bytes
            && admission.bytes < SHORT_EVENT_LIMIT;
        if fits_short && !admission.has_long_event && !self.forces_long_events(queue, Side::Target)
        {
            self.post_event(queue, &shortened(&event));
        } else {
            self.post_event(queue, &event);
        }
    }
}

/// Checks the entry's rights and bounds.
#[inline(always)]
fn check_access(
    portal: &Portal,
    entry: &ListCommand,
    request: &Request,
    fit: &Fit,
) -> Result<(), ReturnCode> {
    if request.kind.writes() && !entry.op_put() || request.kind.fetches() && !entry.op_get() {
        return Err(ReturnCode::OP_VIOLATION);
    }
    if request.restricted && entry.manage_local() && !portal.en_restricted_unicast_lm() {
        return Err(ReturnCode::RESTRICTED_UNICAST);
    }
    let may_truncate = (entry.manage_local() || entry.use_once())
        && matches!(request.kind, RequestKind::Put | RequestKind::Get);
    if fit.is_truncated && !may_truncate { Err(ReturnCode::NO_SPACE) } else { Ok(()) }
}

/// Moves a locally managed entry past a message.
pub(crate) fn take_room(entry: &mut ListCommand, bytes: u32) {
    if entry.manage_local() {
        let (start, length) =
            (entry.start().offset(bytes.into()), entry.length() - u64::from(bytes));
        *entry = entry.with_start(start).with_length(length);
    }
}
