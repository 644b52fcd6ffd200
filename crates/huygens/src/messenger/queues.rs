//! A messenger's objects in the NIC, and the room that it has in them.
//!
//! The NIC protects only the events of arriving requests. Each queue therefore withholds from them
//! enough for all that our own commands can cause, and those are rationed.

use huygens_cassini::command::{
    DmaCommand, InlineMessageCommand, InlineStateCommand, ListCommand, SetStateCommand,
};
use huygens_cassini::{
    BufferId, DmaOpcode, LocalContextId, PortalIndex, PortalList, PortalState, TargetOpcode,
};
use huygens_driver::rings::{CommandRing, EventRing, PushError, RingKind};
use huygens_driver::{EventQueueOptions, PortalOptions};
use huygens_objects::{EventQueue, Portal};

use super::Peer;
use super::wire::{MESSAGE_INDEX, Pattern};
use crate::error::Lift;
use crate::{Domain, Error};

/// The most transmit commands that are unanswered.
pub(super) const WINDOW: usize = 128;
/// The most appends and unlinks that are unanswered, for receives and for sends each.
pub(super) const LIST_WINDOW: usize = 32;
/// With this many headers on the NIC's unexpected list, software takes them over.
pub(super) const HEADERS_IN_NIC: usize = 128;
/// The most arrivals whose events can wait to be read.
const ARRIVALS: usize = 256;
/// While callers poll, the NIC gets its room back once this many blocks have been read.
pub(super) const BLOCKS_PER_ACKNOWLEDGEMENT: usize = 32;
/// For overflow buffers and changes of state, and for rounding a queue up to whole pages.
const SPARE_BLOCKS: usize = 158;
/// A search or an append can meet every header, with two events for each. There may be two
/// rounds of arrivals that software has not counted, and no more until it has been answered.
const BLOCKS_FOR_RECEIVES: usize =
    2 * (HEADERS_IN_NIC + 2 * ARRIVALS + LIST_WINDOW) + BLOCKS_PER_ACKNOWLEDGEMENT + SPARE_BLOCKS;
const BLOCKS_FOR_SENDS: usize = 2 * WINDOW + LIST_WINDOW + BLOCKS_PER_ACKNOWLEDGEMENT + 2;
const NOTICE_BLOCKS: usize = 254;

/// What a transmit command is for. It travels through the NIC as the user pointer.
#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    Send(usize),
    Notice(usize),
    /// A receive's slot, and the number of one of its messages.
    Get(usize, u32),
}

impl Purpose {
    fn encode(self) -> u64 {
        let (kind, slot, number) = match self {
            Self::Send(slot) => (0, slot, 0),
            Self::Notice(slot) => (1, slot, 0),
            Self::Get(slot, number) => (2, slot, number),
        };
        kind << 62 | (slot as u64) << 32 | u64::from(number)
    }

    pub(super) fn decode(pointer: u64) -> Self {
        let slot = (pointer << 2 >> 34) as usize;
        match pointer >> 62 {
            0 => Self::Send(slot),
            1 => Self::Notice(slot),
            _ => Self::Get(slot, pointer as u32),
        }
    }
}

/// A portal, and the queue of its events.
#[derive(Debug)]
pub(super) struct Station {
    pub(super) portal: Portal,
    pub(super) events: EventRing,
    pub(super) queue: EventQueue,
}

/// In the order of teardown.
#[derive(Debug)]
pub(super) struct Queues {
    transmit: CommandRing,
    /// What the NIC has last been told of the inline commands that follow.
    inline_state: InlineStateCommand,
    lists: CommandRing,
    /// Where messages arrive.
    pub(super) messages: Station,
    /// Where peers get the rest of our rendezvous. Our transmit commands are answered here too.
    pub(super) sources: Station,
    pub(super) notices: Station,
    pub(super) unanswered: usize,
    /// A transmit command has found no room since the last round began.
    pub(super) has_refused: bool,
    /// A target command did not fit its ring, which the rations rule out on a working device.
    pub(super) has_overrun: bool,
    /// For commands that name no memory, and must still name a context that exists.
    any_context: LocalContextId,
    pub(super) own: Peer,
}

impl Queues {
    /// The portals are still to be enabled and bound.
    pub(super) fn open(
        domain: &Domain,
        own: Peer,
        depth: usize,
        any_context: LocalContextId,
    ) -> Result<Self, Error> {
        let nic = &domain.0.nic;
        let station = |withheld: usize, arrivals: usize, has_flow_control| {
            let mut options = EventQueueOptions::with_blocks(withheld + arrivals);
            options.withheld_blocks = withheld;
            let (queue, events) = nic.create_event_queue(&options).lift()?;
            let mut options = PortalOptions::matching();
            (options.has_long_events, options.has_flow_control) = (true, has_flow_control);
            let portal = nic.create_portal(&queue, &options).lift()?;
            Ok::<_, Error>(Station { portal, events, queue })
        };
        let messages = station(BLOCKS_FOR_RECEIVES, ARRIVALS, true)?;
        let sources = station(BLOCKS_FOR_SENDS, BLOCKS_FOR_SENDS + depth, false)?;
        let errors = Some(&sources.queue);
        let mut transmit =
            nic.create_command_queue(RingKind::Transmit, 4 * WINDOW, errors).lift()?;
        let state = InlineStateCommand::new()
            .with_index_ext(own.destination(MESSAGE_INDEX).index_extension)
            .with_initiator(own.id())
            .with_event_send_disable(true)
            .with_eq(sources.queue.id());
        transmit.push_inline_state(state).map_err(huygens_driver::Error::from).lift()?;
        Ok(Self {
            transmit,
            inline_state: state,
            lists: nic.create_command_queue(RingKind::Target, 4 * LIST_WINDOW, errors).lift()?,
            notices: station(2, NOTICE_BLOCKS - 2, false)?,
            messages,
            sources,
            unanswered: 0,
            has_refused: false,
            has_overrun: false,
            any_context,
            own,
        })
    }

    pub(super) fn stations(&self) -> [&Station; 3] {
        [&self.sources, &self.notices, &self.messages]
    }

    #[inline(always)]
    pub(super) fn has_no_event(&self) -> bool {
        self.messages.events.is_empty()
            && self.sources.events.is_empty()
            && self.notices.events.is_empty()
    }

    pub(super) fn event_rings(&mut self) -> [&mut EventRing; 3] {
        [&mut self.sources.events, &mut self.notices.events, &mut self.messages.events]
    }

    /// A put or get with no local memory yet.
    #[inline(always)]
    pub(super) fn command(&self, opcode: DmaOpcode, peer: Peer, index: PortalIndex) -> DmaCommand {
        let destination = peer.destination(index);
        DmaCommand::new()
            .with_opcode(opcode)
            .with_dfa(destination.address)
            .with_index_ext(destination.index_extension)
            .with_lac(self.any_context)
            .with_initiator(self.own.id())
            .with_event_send_disable(true)
            .with_eq(self.sources.queue.id())
    }

    /// Returns false if there is no room until an answer has come.
    pub(super) fn transmit(&mut self, purpose: Purpose, command: DmaCommand) -> bool {
        self.ration(|ring| ring.push_dma(command.with_user_ptr(purpose.encode())))
    }

    /// Like [`Self::transmit`], for a put to the message portal that carries its own bytes.
    #[inline(always)]
    pub(super) fn transmit_inline(
        &mut self,
        purpose: Purpose,
        put: DmaCommand,
        bytes: &[u8],
    ) -> bool {
        if self.inline_state.flush() != put.flush() {
            let state = self.inline_state.with_flush(put.flush());
            if self.unanswered >= WINDOW || self.transmit.push_inline_state(state).is_err() {
                self.has_refused = true;
                return false;
            }
            self.inline_state = state;
        }
        let command = InlineMessageCommand::new()
            .with_dfa(put.dfa())
            .with_match_bits(put.match_bits())
            .with_header_data(put.header_data())
            .with_user_ptr(purpose.encode());
        self.ration(
            #[inline(always)]
            |ring| ring.push_inline_message(command, bytes),
        )
    }

    #[inline(always)]
    fn ration(&mut self, push: impl FnOnce(&mut CommandRing) -> Result<(), PushError>) -> bool {
        let is_pushed = self.unanswered < WINDOW && push(&mut self.transmit).is_ok();
        self.unanswered += usize::from(is_pushed);
        self.has_refused |= !is_pushed;
        is_pushed
    }

    pub(super) fn list(&mut self, command: ListCommand) {
        self.has_overrun |= self.lists.push_list(command).is_err();
    }

    pub(super) fn enable(&mut self, portal: huygens_cassini::PortalId, drop_count: u32) {
        let command = SetStateCommand::new()
            .with_ptlte_index(portal)
            .with_ptlte_state(PortalState::ENABLED)
            .with_drop_count(drop_count);
        self.has_overrun |= self.lists.push_set_state(command).is_err();
    }

    pub(super) fn launch(&mut self) {
        self.lists.launch();
        self.launch_transmissions();
    }

    #[inline(always)]
    pub(super) fn launch_transmissions(&mut self) {
        self.transmit.launch();
    }
}

impl Station {
    pub(super) fn command(
        &self,
        opcode: TargetOpcode,
        list: PortalList,
        buffer: BufferId,
    ) -> ListCommand {
        ListCommand::new()
            .with_opcode(opcode)
            .with_ptlte_index(self.portal.id())
            .with_ptl_list(list)
            .with_buffer_id(buffer)
    }

    /// An append with no memory and no rights yet. Each stands alone: an earlier one's failure
    /// does not hold it back.
    pub(super) fn append(
        &self,
        list: PortalList,
        buffer: BufferId,
        pattern: &Pattern,
    ) -> ListCommand {
        self.command(TargetOpcode::APPEND, list, buffer)
            .with_match_bits(pattern.bits)
            .with_ignore_bits(pattern.ignored)
            .with_match_id(pattern.sender)
            .with_event_unlink_disable(true)
            .with_restart_seq(true)
    }
}

/// Handle 0 is left out, because events that have no entry report it.
pub(super) fn buffer_id(slot: usize) -> BufferId {
    BufferId::wrapping(slot + 1)
}

pub(super) fn slot_of(buffer: BufferId) -> usize {
    buffer.index().wrapping_sub(1)
}
