//! A member's end of a multicast tree: the queues through which reduction packets come and go.

use std::sync::Arc;

use huygens_bus::{DmaAccess, InterruptTarget, Signal, Tree};
use huygens_cassini::command::{InlinePutCommand, InlineStateCommand};
use huygens_cassini::event::{Event, TargetLongEvent};
use huygens_cassini::reduction::{PACKET_BYTES, Packet, REDUCTIONS_PER_TREE};
use huygens_cassini::{Destination, EventType, MulticastAddress, PortalIndex, ReturnCode};
use huygens_driver::rings::{CommandRing, QueuePair, RingKind};
use huygens_driver::{EventQueueOptions, PortalOptions};
use huygens_objects::{EventQueue, Mapping, Portal, PortalBinding};

use crate::endpoint::POLL_BEFORE_SLEEPING;
use crate::error::Lift;
use crate::portal_commands::{self, COMMAND_TIMEOUT};
use crate::{Domain, Error, ErrorKind};

const BUFFERS: usize = 2;
/// A leaf gets one packet for each reduction, and perhaps repeats. A root may get one from every
/// leaf, but a switch keeps and combines what finds no room.
const PACKETS_PER_BUFFER: std::ops::RangeInclusive<usize> = 64..=1024;
/// Arrivals must not crowd out the answers to our packets.
const BLOCKS_FOR_ANSWERS: usize = (REDUCTIONS_PER_TREE + 1) * QueuePair::BLOCKS_PER_SUBMISSION;
/// Padding, a state, and an inline put.
const SLOTS_PER_PACKET: usize = 4;

#[derive(Debug)]
pub(super) enum Arrival {
    Packet(Packet),
    /// To the packet last sent for this reduction.
    Answer(usize, ReturnCode),
}

#[derive(Debug)]
pub(super) struct TreePort {
    /// In the order of teardown: unbind, stop the commands, free the entries, and only then unmap.
    _binding: PortalBinding,
    queues: QueuePair,
    target_commands: CommandRing,
    portal: Portal,
    buffers: Mapping,
    buffer_bytes: usize,
    /// How much of each buffer has been read.
    taken: [usize; BUFFERS],
    event_queue: EventQueue,
    is_armed: bool,
    graft: Graft,
}

/// The NIC's place in a tree, until this is dropped.
#[derive(Debug)]
struct Graft {
    address: MulticastAddress,
    domain: Domain,
}

impl TreePort {
    pub(super) fn open(domain: &Domain, tree: Tree) -> Result<Self, Error> {
        let (shared, nic) = (&domain.0, &domain.0.nic);
        let packets = (tree.leaves.len() * tree.reductions)
            .clamp(*PACKETS_PER_BUFFER.start(), *PACKETS_PER_BUFFER.end());
        let manager = shared.host.network.manager().ok_or_else(|| {
            Error::new(ErrorKind::Exhausted, "this device has no switch that it can ask for a tree")
        })?;
        let graft = Graft { address: manager.graft(tree).lift()?, domain: domain.clone() };
        let mut options = EventQueueOptions::with_blocks(BUFFERS * packets + BLOCKS_FOR_ANSWERS);
        options.withheld_blocks = BLOCKS_FOR_ANSWERS;
        let (event_queue, events) = nic.create_event_queue(&options).lift()?;
        let slots = (REDUCTIONS_PER_TREE + 1) * SLOTS_PER_PACKET;
        let commands = nic.create_command_queue(RingKind::Transmit, slots, Some(&event_queue));
        let mut options = PortalOptions::default();
        (options.checks_space, options.packs_restricted) = (true, true);
        options.has_long_events = true;
        let portal = nic.create_portal(&event_queue, &options).lift()?;
        let memory = nic.allocate_memory(BUFFERS * packets * PACKET_BYTES).lift()?;
        let mut this = Self {
            _binding: portal.bind_tree(graft.address, PortalIndex::ZERO).lift()?,
            queues: QueuePair::new(commands.lift()?, events),
            target_commands: nic
                .create_command_queue(RingKind::Target, 2 * BUFFERS, Some(&event_queue))
                .lift()?,
            portal,
            buffers: nic.map(memory, DmaAccess::ReadWrite).lift()?,
            buffer_bytes: packets * PACKET_BYTES,
            taken: [0; BUFFERS],
            event_queue,
            is_armed: true,
            graft,
        };
        (0..BUFFERS).try_for_each(|buffer| this.offer(buffer))?;
        this.enable()?;
        Ok(this)
    }

    fn enable(&mut self) -> Result<(), Error> {
        let enable = portal_commands::enable(&self.portal);
        self.target_commands.push_set_state(enable).lift()?;
        self.target_commands.launch();
        let domain = &self.graft.domain;
        let timeout = domain.0.peer_timeout.max(COMMAND_TIMEOUT);
        match domain.0.host.scheduler.poll_for(timeout, || self.queues.take().transpose()) {
            Some(Ok(Event::TargetLong(event))) if event.return_code() == ReturnCode::OK => Ok(()),
            Some(answer) => Err(Error::new(
                ErrorKind::Device,
                format_args!("the NIC would not enable a tree's portal: {:?}", answer.lift()?),
            )),
            None => Err(domain.0.nic.explain_timeout("a portal to be enabled", timeout)).lift(),
        }
    }

    /// Puts an empty buffer on the list.
    fn offer(&mut self, buffer: usize) -> Result<(), Error> {
        let append = portal_commands::offer_buffer(
            &self.portal,
            &self.buffers,
            buffer,
            self.buffer_bytes,
            PACKET_BYTES,
        );
        self.target_commands.push_list(append).lift()?;
        self.target_commands.launch();
        Ok(())
    }

    /// A reduction may have one packet unanswered. Says whether there was room.
    pub(super) fn send(&mut self, reduction: usize, packet: &Packet) -> bool {
        let tree = self.graft.address.with_reduction_id(reduction as u8);
        let destination = Destination::multicast(tree, PortalIndex::ZERO);
        let state = InlineStateCommand::new()
            .with_restricted(true)
            .with_reduction(true)
            .with_event_send_disable(true)
            .with_index_ext(destination.index_extension)
            .with_eq(self.event_queue.id())
            .with_user_ptr(reduction as u64);
        let put = InlinePutCommand::new().with_dfa(destination.address);
        let pushed = self.queues.submit(|ring| {
            ring.push_inline_state(state)?;
            ring.push_inline_put(put, &packet.to_bytes())
        });
        pushed.is_ok()
    }

    pub(super) fn take(&mut self) -> Result<Option<Arrival>, Error> {
        while let Some(event) = self.queues.take().lift()? {
            if std::mem::take(&mut self.is_armed) {
                self.queues.events().disarm();
            }
            let arrival = match (event.initiator(), &event) {
                (Some(answer), _) if answer.event_type() == EventType::ACK => {
                    Some(Arrival::Answer(answer.user_ptr() as usize, answer.return_code()))
                }
                (_, Event::TargetLong(put)) if put.event_type() == EventType::PUT => {
                    self.read(put)?.map(Arrival::Packet)
                }
                _ => None,
            };
            if arrival.is_some() {
                return Ok(arrival);
            }
        }
        // The NIC refuses packets while it thinks that their events have no room.
        if self.queues.events().unacknowledged() >= BLOCKS_FOR_ANSWERS {
            self.queues.events().acknowledge();
        }
        Ok(None)
    }

    /// Copies out the packet that `put` announces, and frees its room.
    fn read(&mut self, put: &TargetLongEvent) -> Result<Option<Packet>, Error> {
        let Some((buffer, offset)) = portal_commands::landing_place(put, &self.buffers, BUFFERS)
        else {
            return Ok(None);
        };
        let is_sound = put.return_code() == ReturnCode::OK && put.mlength() == PACKET_BYTES as u32;
        let place = self.buffers.memory().bytes(offset, PACKET_BYTES).filter(|_| is_sound);
        let packet = place.map(|place| {
            let mut bytes = [0; PACKET_BYTES];
            place.copy_to(&mut bytes);
            Packet::from_bytes(&bytes)
        });
        self.taken[buffer] += put.mlength() as usize;
        if self.taken[buffer] + PACKET_BYTES > self.buffer_bytes {
            self.taken[buffer] = 0;
            self.offer(buffer)?;
        }
        Ok(packet)
    }

    /// Has `signal` raised by the next event. Returns false if there is one already.
    pub(super) fn arm(&mut self, signal: &Arc<Signal>) -> Result<bool, Error> {
        self.event_queue.set_interrupt(InterruptTarget::Raise(Arc::clone(signal))).lift()?;
        self.is_armed = true;
        Ok(self.queues.events().arm())
    }
}

/// A packet that the NIC has yet to send, or to send again, needs the tree.
impl Drop for TreePort {
    fn drop(&mut self) {
        let domain = self.graft.domain.clone();
        let (scheduler, mut signal) = (&domain.0.host.scheduler, None);
        let deadline = scheduler.now() + 2 * domain.0.peer_timeout;
        while domain.check_process().is_ok() && scheduler.now() < deadline {
            let is_answered = || {
                while let Ok(Some(_)) = self.queues.take() {}
                (self.queues.outstanding() == 0).then_some(())
            };
            if scheduler.poll_for(POLL_BEFORE_SLEEPING, is_answered).is_some() {
                return;
            }
            // With no descriptor or interrupt to be had, polling on still works.
            if let Ok(signal) = signal.get_or_insert_with(|| Signal::new().map(Arc::new)) {
                signal.take();
                if self.arm(signal).unwrap_or(false) {
                    scheduler.sleep(signal, deadline);
                }
            }
        }
    }
}

impl Drop for Graft {
    fn drop(&mut self) {
        if let Some(manager) = self.domain.0.host.network.manager() {
            manager.prune(self.address);
        }
    }
}
