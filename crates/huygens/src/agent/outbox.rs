//! Sending an agent's replies.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use huygens_bus::{Chore, DmaAccess, InterruptTarget, Network, lock};
use huygens_cassini::command::DmaCommand;
use huygens_cassini::{Destination, EventType, ReturnCode};
use huygens_driver::EventQueueOptions;
use huygens_driver::rings::{QueuePair, RingKind};
use huygens_objects::Mapping;

use super::message::{MAX_REPLY_BYTES, Reply, Request, Status};
use super::{MESSAGE_INDEX, message_command};
use crate::error::Lift;
use crate::{Domain, Error};

/// How many replies can be on their way.
const SLOTS: usize = 62;
/// Replies beyond this many are dropped, and their senders ask again.
const MAX_BACKLOG: usize = 8192;

#[derive(Debug)]
pub(super) struct Outbox {
    /// Never held while polling.
    state: Mutex<State>,
    network: Arc<dyn Network>,
}

#[derive(Debug)]
struct State {
    /// Dropped first, so that the NIC is done before the memory below goes.
    queues: QueuePair,
    bounce: Mapping,
    /// All of a reply's command but where it goes and what it carries.
    template: DmaCommand,
    free_slots: Vec<usize>,
    backlog: VecDeque<(Destination, Reply)>,
    encoded: Vec<u8>,
    is_armed: bool,
}

impl Outbox {
    pub(super) fn open(domain: &Domain) -> Result<Arc<Self>, Error> {
        let shared = &domain.0;
        let options =
            EventQueueOptions::with_blocks((SLOTS + 1) * QueuePair::BLOCKS_PER_SUBMISSION);
        let (event_queue, events) = shared.nic.create_event_queue(&options).lift()?;
        let commands =
            shared.nic.create_command_queue(RingKind::Transmit, 2 * SLOTS, Some(&event_queue));
        let queues = QueuePair::new(commands.lift()?, events);
        let bounce = shared.nic.allocate_memory(SLOTS * MAX_REPLY_BYTES).lift()?;
        let bounce = shared.nic.map(bounce, DmaAccess::Read).lift()?;
        let state = State {
            queues,
            template: message_command(&shared.address, &bounce, &event_queue),
            bounce,
            free_slots: (0..SLOTS).collect(),
            backlog: VecDeque::new(),
            encoded: Vec::with_capacity(MAX_REPLY_BYTES),
            is_armed: true,
        };
        let this =
            Arc::new(Self { state: Mutex::new(state), network: Arc::clone(&shared.host.network) });
        let chore = Arc::downgrade(&this);
        event_queue.set_interrupt(InterruptTarget::Run(chore)).lift()?;
        Ok(this)
    }

    /// A reply that is lost is made good by its sender's asking again.
    pub(super) fn answer(&self, request: &Request, status: Status) {
        let sender = &request.sender;
        if let Err(error) = self.network.connect(sender.node, &sender.route) {
            return tracing::debug!("cannot answer {sender}: {error}");
        }
        let mut state = lock(&self.state);
        if state.backlog.len() < MAX_BACKLOG {
            let reply = Reply { chain: request.chain, status };
            state.backlog.push_back((sender.destination(MESSAGE_INDEX), reply));
        }
        state.pump();
    }
}

impl Chore for Outbox {
    fn run(&self) {
        lock(&self.state).pump();
    }
}

impl State {
    /// Sends what it can. It asks for an interrupt only while something is left.
    fn pump(&mut self) {
        loop {
            self.reclaim_slots();
            while self.send_next().is_some() {}
            if self.backlog.is_empty() {
                if std::mem::take(&mut self.is_armed) {
                    self.queues.events().disarm();
                }
                return;
            }
            self.is_armed = true;
            if self.queues.events().arm() {
                return;
            }
        }
    }

    fn reclaim_slots(&mut self) {
        // A loss is reported again at every call.
        while let Some(event) = self.queues.take().transpose()
            && !matches!(event, Err(huygens_driver::Error::EventsLost))
        {
            let answer = event.as_ref().ok().and_then(huygens_cassini::event::Event::initiator);
            if answer.is_none_or(|answer| answer.return_code() != ReturnCode::OK) {
                tracing::debug!("a reply was lost: {event:?}");
            }
            let slot =
                answer.filter(|it| it.event_type() == EventType::ACK).map(|it| it.user_ptr());
            self.free_slots.extend(slot.map(|slot| slot as usize).filter(|&slot| slot < SLOTS));
        }
    }

    fn send_next(&mut self) -> Option<()> {
        let (&slot, (destination, reply)) = (self.free_slots.last()?, self.backlog.front()?);
        reply.encode(&mut self.encoded);
        let offset = slot * MAX_REPLY_BYTES;
        self.bounce.memory().bytes(offset, MAX_REPLY_BYTES)?.copy_from(&self.encoded);
        let command = (self.template.with_dfa(destination.address))
            .with_index_ext(destination.index_extension)
            .with_local_addr(self.bounce.address().offset(offset as u64))
            .with_request_len(self.encoded.len() as u32)
            .with_user_ptr(slot as u64);
        self.queues.submit(|ring| ring.push_dma(command)).ok()?;
        self.free_slots.pop();
        self.backlog.pop_front().map(drop)
    }
}
