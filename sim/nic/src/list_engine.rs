//! The list engine's side that faces the fabric: matches a message to a list entry, and tells
//! the target's software what became of it.

use huygens_cassini::command::ListCommand;
use huygens_cassini::csr::list_engine::{self as engine, Portal};
use huygens_cassini::csr::{errors, telemetry};
use huygens_cassini::event::{TargetLongEvent, TargetShortEvent};
use huygens_cassini::{
    BufferId, Chip, ContextId, EventQueueId, EventSize, EventType, NicAddress, PortalId,
    PortalList, PortalState, ProcessBits, ReturnCode, StateChangeReason,
};
use huygens_sim_fabric::{Request, RequestKind};

use crate::Nic;
use crate::event_engine::Side;
use crate::list_commands::{entry_event, target_event};
use crate::lists::{Entry, EntryIndex};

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
    /// How much of the message fits.
    pub(crate) bytes: u32,
    /// Whether its writes allow relaxed ordering: all packets but the last, and the last.
    pub(crate) is_relaxed: [bool; 2],
    was_unlinked: bool,
    /// The queue in which a block is reserved for its event, if it may have one.
    event_queue: Option<EventQueueId>,
    reports_success: bool,
    has_long_event: bool,
}

impl Nic {
    /// Matches the first packet of a message.
    #[inline]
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

    #[inline]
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
        let Some((index, &entry)) = self.search_list(id, PortalList::PRIORITY, portal, request)
        else {
            return Err(self.miss(id, portal, request));
        };
        let command = &entry.command;
        let bytes = match check_access(portal, command, request) {
            Ok(bytes) => bytes,
            Err(code) => return Err(self.refuse(id, portal, Some(command), request, code)),
        };
        let will_unlink =
            command.use_once() || command.manage_local() && self.is_used_up(command, bytes);
        let reports_unlink = will_unlink && !command.event_unlink_disable();
        let event_queue = portal.eq_handle();
        let has_event = event_queue != EventQueueId::ZERO && !command.event_comm_disable();
        let blocks = usize::from(has_event)
            + usize::from(reports_unlink && event_queue != EventQueueId::ZERO);
        if blocks > 0 && !self.reserve_events(event_queue, blocks) {
            return Err(self.run_out(id, portal, StateChangeReason::FC_EQ_FULL));
        }
        if will_unlink {
            self.free_entry(index);
            self.blocks.events.release(event_queue, blocks - usize::from(has_event));
            if reports_unlink {
                let event = entry_event(command, EventType::UNLINK, ReturnCode::OK);
                self.post_event(event_queue, &event.with_auto_unlinked(true));
            }
        } else if command.manage_local() {
            self.consume(index, bytes);
        }
        Ok(Admission {
            portal: id,
            list: PortalList::PRIORITY,
            buffer: command.buffer_id(),
            context: entry.context,
            start: command.start().offset(offset_in(command, request)),
            bytes,
            is_relaxed: [command.unrestricted_body_ro(), command.unrestricted_end_ro()]
                .map(|allows| allows && !request.restricted),
            was_unlinked: will_unlink,
            event_queue: has_event.then_some(event_queue),
            reports_success: !command.event_success_disable(),
            has_long_event: portal.use_long_event()
                || command.manage_local() && !command.use_once(),
        })
    }

    #[inline]
    fn search_list(
        &self,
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
            !checks_space || room_in(command, request) >= request.message_bytes.into()
        };
        if !portal.is_matching() {
            return self.blocks.lists.walk((id, list)).find(|(_, entry)| has_room(&entry.command));
        }
        let bits = self.registers.get(engine::INITIATOR_FORMAT).pid_bits();
        let bits = ProcessBits::new(bits).unwrap_or(ProcessBits::STANDARD);
        self.blocks.lists.first_match((id, list), request.match_bits, |command| {
            command.match_id().accepts(request.initiator, bits, portal.use_logical())
                && has_room(command)
        })
    }

    fn is_used_up(&self, command: &ListCommand, bytes: u32) -> bool {
        let unit = self.registers.get(engine::MIN_FREE_UNIT).min_free_shft();
        command.length() - u64::from(bytes) < u64::from(command.min_free()) << unit
    }

    fn consume(&mut self, index: EntryIndex, bytes: u32) {
        if let Some(Entry { command, .. }) = self.blocks.lists.entry_mut(index) {
            let (start, length) =
                (command.start().offset(bytes.into()), command.length() - u64::from(bytes));
            *command = command.with_start(start).with_length(length);
        }
    }

    /// Nothing on the priority list matches. The other lists take no data in this model: a put
    /// that would match there fares as if no room were left for its header.
    #[cold]
    fn miss(&mut self, id: PortalId, portal: &Portal, request: &Request) -> ReturnCode {
        let lists = [PortalList::OVERFLOW, PortalList::REQUEST];
        let matches_later =
            lists.into_iter().any(|list| self.search_list(id, list, portal, request).is_some());
        let code = match (matches_later, request.kind) {
            (false, _) => self.run_out(id, portal, StateChangeReason::FC_NO_MATCH),
            (true, RequestKind::Put) => {
                self.run_out(id, portal, StateChangeReason::FC_UNEXPECTED_FAIL)
            }
            (true, _) => ReturnCode::DELAYED,
        };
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
        self.registers.set(
            engine::PORTALS.at(id),
            portal.with_ptl_state(PortalState::DISABLED).with_drop_count(drops),
        );
        let event = target_event(id, EventType::STATE_CHANGE, ReturnCode::OK)
            .with_ptlte_state(PortalState::DISABLED)
            .with_sc_nic_auto(true)
            .with_sc_reason(reason);
        self.post_event(portal.eq_handle(), &event);
        ReturnCode::PT_DISABLED
    }

    /// A refused request leaves an error event if there is room, unless its entry forbids events.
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
        if !entry.is_some_and(ListCommand::event_comm_disable) && self.reserve_events(queue, 1) {
            self.blocks.events.release(queue, 1);
            let buffer = entry.map(ListCommand::buffer_id).unwrap_or_default();
            self.post_event(queue, &request_event(id, request, code).with_buffer_id(buffer));
        }
        code
    }

    /// An admitted message has ended with `code`. `request` is any of its packets.
    #[inline]
    pub(crate) fn conclude(&mut self, admission: &Admission, request: &Request, code: ReturnCode) {
        let Some(queue) = admission.event_queue else { return };
        self.blocks.events.release(queue, 1);
        if code == ReturnCode::OK && !admission.reports_success {
            return;
        }
        let event = request_event(admission.portal, request, code)
            .with_ptl_list(admission.list)
            .with_buffer_id(admission.buffer)
            .with_auto_unlinked(admission.was_unlinked)
            .with_start(admission.start)
            .with_mlength(admission.bytes);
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

/// Checks the entry's rights and bounds, and returns how much of the message it takes.
#[inline]
fn check_access(
    portal: &Portal,
    entry: &ListCommand,
    request: &Request,
) -> Result<u32, ReturnCode> {
    if request.kind.writes() && !entry.op_put() || request.kind.fetches() && !entry.op_get() {
        return Err(ReturnCode::OP_VIOLATION);
    }
    if request.restricted && entry.manage_local() && !portal.en_restricted_unicast_lm() {
        return Err(ReturnCode::RESTRICTED_UNICAST);
    }
    let may_truncate = (entry.manage_local() || entry.use_once())
        && matches!(request.kind, RequestKind::Put | RequestKind::Get);
    match room_in(entry, request) {
        room if room >= request.message_bytes.into() => Ok(request.message_bytes),
        room if may_truncate => Ok(room as u32),
        _ => Err(ReturnCode::NO_SPACE),
    }
}

#[inline]
fn offset_in(entry: &ListCommand, request: &Request) -> u64 {
    if entry.manage_local() { 0 } else { request.remote_offset }
}

/// Zero beyond the entry's end, so a zero-length message fits at any offset.
#[inline]
fn room_in(entry: &ListCommand, request: &Request) -> u64 {
    entry.length().saturating_sub(offset_in(entry, request))
}

fn request_event(portal: PortalId, request: &Request, code: ReturnCode) -> TargetLongEvent {
    let event_type = match request.kind {
        RequestKind::Put => EventType::PUT,
        RequestKind::Get => EventType::GET,
        RequestKind::Atomic => EventType::ATOMIC,
        RequestKind::FetchingAtomic => EventType::FETCH_ATOMIC,
    };
    target_event(portal, event_type, code)
        .with_header_data(request.header_data)
        .with_initiator(request.initiator)
        .with_match_bits(request.match_bits)
        .with_vni(request.network)
        .with_rlength(request.message_bytes)
        .with_remote_offset(request.remote_offset)
        .with_atomic_op(request.function.operation)
        .with_atomic_type(request.function.operand_type)
        .with_cswap_op(request.function.comparison)
}

fn shortened(event: &TargetLongEvent) -> TargetShortEvent {
    TargetShortEvent::new()
        .with_event_size(EventSize::BYTES_32)
        .with_event_type(event.event_type())
        .with_return_code(event.return_code())
        .with_header_data(event.header_data())
        .with_initiator(event.initiator())
        .with_ptlte_index(event.ptlte_index())
        .with_ptl_list(event.ptl_list())
        .with_auto_unlinked(event.auto_unlinked())
        .with_match_bits(event.match_bits())
        .with_buffer_id(event.buffer_id())
        .with_vni(event.vni())
        .with_length(event.mlength())
}
