//! The events that tell a target's software of requests and of its own commands.

use huygens_cassini::command::ListCommand;
use huygens_cassini::event::{TargetLongEvent, TargetShortEvent};
use huygens_cassini::{EventSize, EventType, PortalId, ReturnCode};
use huygens_sim_fabric::{PutForm, Request, RequestKind};

#[inline(always)]
pub(crate) fn target_event(
    portal: PortalId,
    event_type: EventType,
    code: ReturnCode,
) -> TargetLongEvent {
    TargetLongEvent::new()
        .with_event_size(EventSize::BYTES_64)
        .with_event_type(event_type)
        .with_return_code(code)
        .with_ptlte_index(portal)
}

/// An event about the entry that `command` made or names.
#[inline(always)]
pub(crate) fn entry_event(
    command: &ListCommand,
    event_type: EventType,
    code: ReturnCode,
) -> TargetLongEvent {
    target_event(command.ptlte_index(), event_type, code)
        .with_ptl_list(command.ptl_list())
        .with_buffer_id(command.buffer_id())
}

#[inline(always)]
pub(crate) fn request_event(
    portal: PortalId,
    request: &Request,
    code: ReturnCode,
) -> TargetLongEvent {
    let event_type = match request.kind {
        RequestKind::Put => EventType::PUT,
        RequestKind::Get => EventType::GET,
        RequestKind::Atomic => EventType::ATOMIC,
        RequestKind::FetchingAtomic => EventType::FETCH_ATOMIC,
    };
    let rendezvous_id = match request.form {
        PutForm::Rendezvous { id, .. } => Some(id),
        _ => None,
    };
    target_event(portal, event_type, code)
        .with_header_data(request.header_data)
        .with_initiator(request.initiator)
        .with_match_bits(request.match_bits)
        .with_vni(request.network)
        .with_rlength(request.requested_bytes())
        .with_rendezvous(rendezvous_id.is_some())
        .with_rendezvous_id(rendezvous_id.unwrap_or(0))
        .with_remote_offset(request.remote_offset)
        .with_atomic_op(request.function.operation)
        .with_atomic_type(request.function.operand_type)
        .with_cswap_op(request.function.comparison)
}

pub(crate) fn match_event(entry: &ListCommand, request: &Request) -> TargetLongEvent {
    request_event(entry.ptlte_index(), request, ReturnCode::OK)
        .with_event_type(EventType::MATCH)
        .with_ptl_list(entry.ptl_list())
        .with_buffer_id(entry.buffer_id())
}

pub(crate) fn shortened(event: &TargetLongEvent) -> TargetShortEvent {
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
