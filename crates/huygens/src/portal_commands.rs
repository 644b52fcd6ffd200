//! The target commands that the regions' portal, the agent and a tree's port have in common.

use std::time::Duration;

use huygens_cassini::command::{ListCommand, SetStateCommand};
use huygens_cassini::event::TargetLongEvent;
use huygens_cassini::{BufferId, MatchId, PortalList, PortalState, TargetOpcode};
use huygens_objects::{Mapping, Portal};

/// How long the NIC may take over a command that needs no peer.
pub(crate) const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn enable(portal: &Portal) -> SetStateCommand {
    SetStateCommand::new().with_ptlte_index(portal.id()).with_ptlte_state(PortalState::ENABLED)
}

/// A command on an entry of the priority list.
pub(crate) fn on_entry(opcode: TargetOpcode, portal: &Portal, buffer: BufferId) -> ListCommand {
    ListCommand::new()
        .with_opcode(opcode)
        .with_ptlte_index(portal.id())
        .with_ptl_list(PortalList::PRIORITY)
        .with_buffer_id(buffer)
}

/// Offers one of the equal buffers in `mapping`. The NIC packs anyone's puts into it, each whole,
/// until it has no room for the `longest`. Handle 0 is left out, as it stands for no entry.
pub(crate) fn offer_buffer(
    portal: &Portal,
    mapping: &Mapping,
    buffer: usize,
    buffer_bytes: usize,
    longest: usize,
) -> ListCommand {
    on_entry(TargetOpcode::APPEND, portal, BufferId::wrapping(buffer + 1))
        .with_lac(mapping.context())
        .with_start(mapping.address().offset((buffer * buffer_bytes) as u64))
        .with_length(buffer_bytes as u64)
        .with_match_id(MatchId::ANY)
        .with_op_put(true)
        .with_manage_local(true)
        .with_no_truncate(true)
        .with_min_free(longest as u32)
        .with_event_link_disable(true)
        .with_event_unlink_disable(true)
}

/// Which of that many [offered](offer_buffer) `buffers` a put has landed in, and where in `mapping`.
pub(crate) fn landing_place(
    put: &TargetLongEvent,
    mapping: &Mapping,
    buffers: usize,
) -> Option<(usize, usize)> {
    let buffer = put.buffer_id().index().checked_sub(1).filter(|&buffer| buffer < buffers)?;
    Some((buffer, put.start().0.wrapping_sub(mapping.address().0) as usize))
}
