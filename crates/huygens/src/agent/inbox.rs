//! The agent's side of the NIC: two portals that report to one event queue.
//!
//! One takes chains' writes. It has a second list entry for each region, which unlike the first
//! gives an event for each write. The other takes messages, packed one after another into buffers
//! that go back on its list when they have been read.

use huygens_bus::DmaAccess;
use huygens_cassini::command::SetStateCommand;
use huygens_cassini::event::{Event, TargetLongEvent};
use huygens_cassini::{EventType, MatchId, ReturnCode};
use huygens_driver::rings::{CommandRing, EventRing, PushError, RingKind};
use huygens_driver::{Device, EventQueueOptions, PortalOptions};
use huygens_objects::{EventQueue, Mapping, Portal, PortalBinding};

use super::message::{MAX_REQUEST_BYTES, Message};
use super::{CHAIN_INDEX, MESSAGE_INDEX};
use crate::error::Lift;
use crate::{Domain, Error, portal_commands};

const BUFFERS: usize = 8;
const BUFFER_BYTES: usize = 8192;
/// With the status blocks, 64 KiB. A chain takes one for each write, and one for its request.
const EVENT_BLOCKS: usize = 1022;
/// Arrivals must not crowd out the answers to our commands.
const BLOCKS_FOR_ANSWERS: usize = 2 * BUFFERS;

/// What an event has to tell.
#[expect(clippy::large_enum_variant, reason = "a box would allocate on the data path")]
pub(super) enum Arrival {
    /// A chain's write has succeeded.
    Write {
        region: u64,
        tag: u64,
    },
    Message(Message),
}

#[derive(Debug)]
pub(super) struct Inbox {
    /// In the order of teardown: unbind, stop the commands, free the entries, and only then unmap.
    _bindings: [PortalBinding; 2],
    commands: CommandRing,
    pub(super) chain_portal: Portal,
    shelf: Shelf,
    events: EventRing,
    /// The NIC's answer to the command last [given](Self::command).
    pub(super) answer: Option<ReturnCode>,
}

/// The buffers for messages.
#[derive(Debug)]
struct Shelf {
    portal: Portal,
    mapping: Mapping,
    /// For each buffer: how much has been read, and once it is unlinked how much it holds. Events
    /// may come in any order, so only the two together say that it is free.
    fill: [(usize, Option<usize>); BUFFERS],
}

impl Inbox {
    /// Both portals are still to be [enabled](Self::enabling_commands).
    pub(super) fn open(domain: &Domain) -> Result<(Self, EventQueue), Error> {
        let nic = &domain.0.nic;
        let mut options = EventQueueOptions::with_blocks(EVENT_BLOCKS);
        options.withheld_blocks = BLOCKS_FOR_ANSWERS;
        let (event_queue, events) = nic.create_event_queue(&options).lift()?;
        let mut commands =
            nic.create_command_queue(RingKind::Target, 4 * BUFFERS, Some(&event_queue)).lift()?;
        let memory = nic.allocate_memory(BUFFERS * BUFFER_BYTES).lift()?;
        let mapping = nic.map(memory, DmaAccess::ReadWrite).lift()?;
        let mut options = PortalOptions::matching();
        options.has_long_events = true;
        let open_portal = |index| {
            let portal = nic.create_portal(&event_queue, &options).lift()?;
            let binding = portal.bind(nic.process_id(), index).lift()?;
            Ok::<_, Error>((portal, binding))
        };
        let ((chain_portal, first), (portal, second)) =
            (open_portal(CHAIN_INDEX)?, open_portal(MESSAGE_INDEX)?);
        let shelf = Shelf { portal, mapping, fill: [(0, None); BUFFERS] };
        (0..BUFFERS).for_each(|buffer| shelf.offer(buffer, &mut commands));
        let inbox = Self {
            _bindings: [first, second],
            commands,
            chain_portal,
            shelf,
            events,
            answer: None,
        };
        Ok((inbox, event_queue))
    }

    pub(super) fn enabling_commands(&self) -> [SetStateCommand; 2] {
        [&self.chain_portal, &self.shelf.portal].map(portal_commands::enable)
    }

    /// Launches a command, whose [`Self::answer`] a later [`Self::drain`] finds.
    pub(super) fn command(
        &mut self,
        push: impl FnOnce(&mut CommandRing) -> Result<(), PushError>,
    ) -> Result<(), Error> {
        self.answer = None;
        push(&mut self.commands).lift()?;
        self.commands.launch();
        Ok(())
    }

    /// Hands over all that has arrived, and leaves the queue armed.
    pub(super) fn drain(&mut self, mut receive: impl FnMut(Arrival)) {
        let Self { commands, shelf, events, answer, .. } = self;
        events.drain(|event| match event {
            Ok(Event::TargetLong(event)) => {
                let is_for_shelf = event.ptlte_index() == shelf.portal.id();
                let is_success = event.return_code() == ReturnCode::OK;
                match event.event_type() {
                    EventType::STATE_CHANGE => *answer = Some(event.return_code()),
                    EventType::LINK | EventType::UNLINK if !is_for_shelf => {
                        *answer = Some(event.return_code());
                    }
                    EventType::PUT | EventType::ATOMIC if is_for_shelf => {
                        if let Some(message) = shelf.take(&event, commands) {
                            receive(Arrival::Message(message));
                        }
                    }
                    EventType::PUT | EventType::ATOMIC if is_success => {
                        receive(Arrival::Write {
                            region: event.match_bits(),
                            tag: event.header_data(),
                        });
                    }
                    _ => tracing::debug!("the agent has no use for {event:?}"),
                }
            }
            Ok(Event::CommandFailure(failure)) => *answer = Some(failure.return_code()),
            other => tracing::debug!("the agent has no use for {other:?}"),
        });
    }
}

impl Shelf {
    /// Puts an empty buffer on the list.
    fn offer(&self, buffer: usize, commands: &mut CommandRing) {
        let append = portal_commands::offer_buffer(
            &self.portal,
            &self.mapping,
            buffer,
            BUFFER_BYTES,
            MAX_REQUEST_BYTES,
        );
        match commands.push_list(append) {
            Ok(()) => commands.launch(),
            Err(error) => tracing::error!("the agent has lost a buffer: {error}"),
        }
    }

    /// Copies out the message that `event` announces, if it is one, and frees its room.
    fn take(&mut self, event: &TargetLongEvent, commands: &mut CommandRing) -> Option<Message> {
        let (buffer, offset) = portal_commands::landing_place(event, &self.mapping, BUFFERS)?;
        let length = event.mlength() as usize;
        let message = self.read(offset, length).filter(|message| {
            let is_honest = |sender: &crate::Address| {
                sender.can_exist()
                    && event.initiator()
                        == MatchId::new(sender.node, sender.process, Device::PROCESS_BITS)
            };
            event.return_code() == ReturnCode::OK
                && !matches!(message, Message::Request(request) if !is_honest(&request.sender))
        });
        let (read, held) = &mut self.fill[buffer];
        *read += length;
        if event.auto_unlinked() {
            *held = Some(offset % BUFFER_BYTES + length);
        }
        if held.is_some_and(|held| *read >= held) {
            self.fill[buffer] = (0, None);
            self.offer(buffer, commands);
        }
        message
    }

    fn read(&self, offset: usize, length: usize) -> Option<Message> {
        let mut bytes = [0; MAX_REQUEST_BYTES];
        let bytes = bytes.get_mut(..length)?;
        self.mapping.memory().bytes(offset, length)?.copy_to(bytes);
        Message::decode(bytes)
    }
}
