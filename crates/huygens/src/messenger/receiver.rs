//! The receiving half of a messenger.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use huygens_cassini::command::DmaCommand;
use huygens_cassini::event::{InitiatorShortEvent, TargetLongEvent};
use huygens_cassini::rendezvous::GetUserPointer;
use huygens_cassini::{BufferId, EventType, Layout, PortalList, ReturnCode, TargetOpcode};
use slab::Slab;

use super::completion::explain;
use super::description::Buffer;
use super::engine::{Withdrawal, Workshop};
use super::gate::Gate;
use super::notices::MAX_ASKERS;
use super::queues::{HEADERS_IN_NIC, LIST_WINDOW, Purpose, buffer_id, slot_of};
use super::receive::{Receive, State};
use super::shelf::Shelf;
use super::unexpected::{Early, Unexpected};
use super::wire::{self, Notice, Pattern, RendezvousId};
use super::{MessageEvent, MessageId, Peer};
use crate::cache::Promised;
use crate::{Error, ErrorKind};

/// The entry that takes word of peers' writes.
pub(super) const WRITTEN_HANDLE: BufferId = BufferId::wrapping(0xffff);
/// The search that takes over the NIC's unexpected headers.
const SWEEP_HANDLE: BufferId = BufferId::wrapping(0xfffe);

#[derive(Debug)]
pub(super) struct Receiver {
    pub(super) receives: Slab<Receive>,
    pub(super) unexpected: Unexpected,
    pub(super) gate: Gate,
    shelf: Shelf,
    /// Those that are free.
    pub(super) pockets: Vec<Buffer>,
    /// The receives that have not been matched with early messages yet, oldest first.
    held: VecDeque<usize>,
    unlinks: VecDeque<usize>,
    gets: VecDeque<(Purpose, DmaCommand)>,
    /// The receives that wait for a parcel.
    hungry: BTreeSet<usize>,
    /// Those that the next round must look at, though they have no event.
    unsettled: BTreeSet<usize>,
    /// Each peer's latest, until the events of the messages that came before it have been read.
    pings: BTreeMap<Peer, (MessageId, RendezvousId)>,
    unanswered_commands: usize,
    /// The handle of the unanswered command that may meet every header in the NIC. Until it is
    /// answered, receives are held and arrivals get no more room.
    bulk_command: Option<BufferId>,
    sweeps_begun: u64,
    sweeps_wanted: u64,
}

impl Receiver {
    pub(super) fn new(unexpected: Unexpected, gate: Gate, shelf: Shelf) -> Self {
        Self {
            receives: Slab::new(),
            unexpected,
            gate,
            pockets: shelf.pockets(),
            shelf,
            held: VecDeque::new(),
            unlinks: VecDeque::new(),
            gets: VecDeque::new(),
            hungry: BTreeSet::new(),
            unsettled: BTreeSet::new(),
            pings: BTreeMap::new(),
            unanswered_commands: 0,
            bulk_command: None,
            sweeps_begun: 0,
            sweeps_wanted: 0,
        }
    }

    #[inline(always)]
    pub(super) fn post(&mut self, receive: Receive, claimed: Option<Early>) {
        let slot = self.receives.insert(receive);
        let Some(early) = claimed else { return self.held.push_back(slot) };
        self.receives[slot].take_early(early);
        self.unsettled.insert(slot);
    }

    pub(super) fn cancel(&mut self, id: MessageId, shop: &mut Workshop) {
        let found = self.receives.iter_mut().find(|(_, receive)| receive.ticket.id == id);
        let Some((slot, receive)) = found.filter(|(_, it)| it.is_open() && !it.is_cancelling)
        else {
            return;
        };
        receive.is_cancelling = true;
        if let Some(place) = self.held.iter().position(|&held| held == slot) {
            self.held.remove(place);
            (receive.state, receive.ending) = (State::Spent, Some(cancelled().into()));
            self.settle(slot, shop);
        } else {
            receive.unanswered_commands += 1;
            self.unlinks.push_back(slot);
        }
    }

    /// Asks for every message that has landed to be taken over. [`Self::has_swept`] takes the result.
    pub(super) fn request_sweep(&mut self) -> u64 {
        if self.unexpected.headers_in_nic() > 0 {
            self.sweeps_wanted = self.sweeps_begun + 1;
        }
        self.sweeps_wanted
    }

    /// Also, every receive has had its pick of the messages.
    pub(super) fn has_swept(&self, request: u64) -> bool {
        let is_sweeping = self.bulk_command == Some(SWEEP_HANDLE);
        self.sweeps_begun - u64::from(is_sweeping) >= request && self.held.is_empty()
    }

    pub(super) fn is_in_bulk_command(&self) -> bool {
        self.bulk_command.is_some()
    }

    /// Whether the NIC has yet to finish something that writes to a receive's buffer.
    pub(super) fn is_busy(&self) -> bool {
        self.unanswered_commands > 0 || self.receives.iter().any(|(_, it)| it.awaits_reply())
    }

    pub(super) fn advance(&mut self, shop: &mut Workshop) {
        if !self.unsettled.is_empty() {
            self.look_at_unsettled(shop);
        }
        self.issue_list_commands(shop);
        while self.gets.front().is_some_and(|&(purpose, get)| shop.queues.transmit(purpose, get)) {
            self.gets.pop_front();
        }
        self.shelf.advance(!self.unexpected.is_full(), shop);
        let is_expected = |peer: Peer, bits| {
            let open = self.receives.iter().filter(|(_, receive)| receive.is_open());
            let mut patterns = open.map(|(_, receive)| &receive.pattern).chain([&Pattern::WRITTEN]);
            patterns.any(|pattern| pattern.accepts(bits, peer.id()))
        };
        self.gate.advance(self.shelf.has_room(), is_expected, shop);
        if !self.pings.is_empty() {
            self.answer_pings(shop);
        }
    }

    #[cold]
    fn look_at_unsettled(&mut self, shop: &mut Workshop) {
        for slot in std::mem::take(&mut self.unsettled) {
            let receive = &mut self.receives[slot];
            if let State::Withdrawn(withdrawal) = &mut receive.state
                && withdrawal.is_complete(PortalList::PRIORITY, buffer_id(slot), shop)
            {
                receive.state = State::Spent;
            }
            self.settle(slot, shop);
        }
    }

    pub(super) fn note_ping(&mut self, peer: Peer, send: MessageId, id: RendezvousId) {
        if self.pings.len() < MAX_ASKERS {
            self.pings.insert(peer, (send, id));
        }
    }

    fn answer_pings(&mut self, shop: &mut Workshop) {
        while !shop.notices.is_congested()
            && let Some((peer, (send, id))) = self.pings.pop_first()
        {
            if !self.unexpected.has_rendezvous(peer, id)
                && !self.receives.iter().any(|(_, receive)| receive.has_rendezvous(peer, id))
            {
                shop.notices.send(peer, Notice::Forgotten(send));
            }
        }
    }

    fn issue_list_commands(&mut self, shop: &mut Workshop) {
        while self.unanswered_commands < LIST_WINDOW && self.bulk_command.is_none() {
            let station = &shop.queues.messages;
            let command = if let Some(slot) = self.unlinks.pop_front() {
                station.command(TargetOpcode::UNLINK, PortalList::PRIORITY, buffer_id(slot))
            } else if self.unexpected.headers_in_nic() >= HEADERS_IN_NIC
                || self.sweeps_wanted > self.sweeps_begun
            {
                self.sweeps_begun += 1;
                self.bulk_command = Some(SWEEP_HANDLE);
                (station.append(PortalList::UNEXPECTED, SWEEP_HANDLE, &Pattern::ANY))
                    .with_opcode(TargetOpcode::SEARCH_AND_DELETE)
                    .with_length(u32::MAX.into())
            } else if let Some(slot) = self.held.pop_front() {
                let receive = &mut self.receives[slot];
                while receive.is_open()
                    && let Some(early) = self.unexpected.take(&receive.pattern)
                {
                    receive.take_early(early);
                }
                let entry = receive.is_open().then(|| receive.entry(slot, &shop.queues));
                receive.unanswered_commands += u8::from(entry.is_some());
                self.bulk_command = entry.filter(|it| !it.use_once()).map(|it| it.buffer_id());
                if !receive.is_untouched() {
                    self.settle(slot, shop);
                }
                let Some(entry) = entry else { continue };
                self.gate.must_reconsider = true;
                entry
            } else {
                return;
            };
            shop.queues.list(command);
            self.unanswered_commands += 1;
        }
    }

    /// Takes an event of the message portal if it is of the usual kind, from which no work follows.
    #[inline(always)]
    pub(super) fn take_plain_event(
        &mut self,
        event: &TargetLongEvent,
        shop: &mut Workshop,
    ) -> bool {
        let slot = slot_of(event.buffer_id());
        let receive = self.receives.get_mut(slot).filter(|_| event.return_code() == ReturnCode::OK);
        let Some(receive) = receive else { return false };
        match event.event_type() {
            EventType::PUT if receive.is_ended_by(event) => {
                let Receive { ticket, buffer, destination, .. } = self.receives.remove(slot);
                let envelope = wire::envelope(event);
                let buffer = self.empty_pocket(buffer, destination, envelope.length);
                let received =
                    MessageEvent::Received { envelope, offset: 0, length: envelope.length };
                shop.completions.report_success(&ticket, received);
                shop.completions.keep(ticket, buffer);
                true
            }
            // With room in the window, no command has been waiting for this answer.
            EventType::LINK if receive.is_untouched() && self.unanswered_commands < LIST_WINDOW => {
                receive.unanswered_commands = receive.unanswered_commands.saturating_sub(1);
                self.unanswered_commands = self.unanswered_commands.saturating_sub(1);
                true
            }
            _ => false,
        }
    }

    /// Takes any other event of the message portal.
    pub(super) fn take_event(&mut self, event: &TargetLongEvent, shop: &mut Workshop) {
        let is_success = event.return_code() == ReturnCode::OK;
        match (event.event_type(), event.buffer_id()) {
            (EventType::STATE_CHANGE, _) => self.gate.take_state_change(event, shop),
            (EventType::PUT_OVERFLOW, SWEEP_HANDLE) => self.unexpected.take_over(*event),
            (EventType::SEARCH, SWEEP_HANDLE) => self.note_answer(SWEEP_HANDLE),
            (EventType::PUT, WRITTEN_HANDLE) if is_success => {
                let (ticket, envelope) = (shop.completions.ticket(0), wire::envelope(event));
                shop.completions.report(&ticket, MessageEvent::Written(envelope), Ok(()));
            }
            (_, buffer) if Shelf::owns(buffer) => {
                let data = self.shelf.take_event(event, shop);
                if data.is_some_and(|data| self.unexpected.add_data(event, data)) {
                    for slot in std::mem::take(&mut self.hungry) {
                        self.settle(slot, shop);
                    }
                }
            }
            (_, buffer) => self.take_receives_event(slot_of(buffer), event, shop),
        }
    }

    fn take_receives_event(&mut self, slot: usize, event: &TargetLongEvent, shop: &mut Workshop) {
        let Some(receive) = self.receives.get_mut(slot) else { return };
        let (event_type, code) = (event.event_type(), event.return_code());
        match event_type {
            EventType::PUT | EventType::ATOMIC => receive.take_put(event),
            EventType::PUT_OVERFLOW => {
                receive.take_early_from_nic(self.unexpected.add_header(*event));
            }
            EventType::RENDEZVOUS => receive.take_rendezvous(event),
            EventType::LINK if code != ReturnCode::OK => {
                let error = explain("a receive at", shop.queues.own, code);
                (receive.state, receive.ending) =
                    (State::Spent, Some(Box::new((MessageEvent::Released, Err(error)))));
            }
            // One that finds nothing has been overtaken by the receive's last message.
            EventType::UNLINK if code == ReturnCode::OK => {
                let withdrawn = State::Withdrawn(Withdrawal::default());
                receive.state = receive.min_free.map_or(State::Spent, |_| withdrawn);
                receive.ending = Some(cancelled().into());
            }
            _ => {}
        }
        let ends_append = event_type == EventType::PUT_OVERFLOW && event.auto_unlinked();
        if ends_append || matches!(event_type, EventType::LINK | EventType::UNLINK) {
            receive.unanswered_commands = receive.unanswered_commands.saturating_sub(1);
            self.note_answer(event.buffer_id());
        }
        self.settle(slot, shop);
    }

    fn note_answer(&mut self, handle: BufferId) {
        self.unanswered_commands = self.unanswered_commands.saturating_sub(1);
        self.bulk_command.take_if(|bulk| *bulk == handle);
    }

    /// Takes the REPLY to a get that the NIC issued by itself.
    pub(super) fn take_nics_reply(&mut self, reply: &InitiatorShortEvent, shop: &mut Workshop) {
        let get = GetUserPointer::from_words(&[reply.user_ptr()]);
        let (slot, sender) =
            (slot_of(get.buffer_id()), Peer { node: get.src_nid(), process: get.src_pid() });
        if let Some(receive) = self.receives.get_mut(slot) {
            receive.take_nics_reply(sender, get.rendezvous_id(), reply.return_code());
            self.settle(slot, shop);
        }
    }

    pub(super) fn take_own_reply(
        &mut self,
        slot: usize,
        number: u32,
        code: ReturnCode,
        shop: &mut Workshop,
    ) {
        if let Some(receive) = self.receives.get_mut(slot) {
            receive.take_own_reply(number, code);
            self.settle(slot, shop);
        }
    }

    /// If `buffer` is a pocket, copies its message out and frees it. Otherwise gives it back.
    #[inline(always)]
    fn empty_pocket(
        &mut self,
        buffer: Buffer,
        destination: Option<Promised>,
        length: usize,
    ) -> Option<Buffer> {
        let Some(destination) = destination else { return Some(buffer) };
        if let Some(message) = buffer.bytes(0, length) {
            destination.fill_from(message);
        }
        self.pockets.push(buffer);
        None
    }

    /// Does all that follows from news of a receive, and retires it if it has ended.
    fn settle(&mut self, slot: usize, shop: &mut Workshop) {
        let (receive, completions) = (&mut self.receives[slot], &mut shop.completions);
        receive.take_gets(&shop.queues, |number, get| {
            self.gets.push_back((Purpose::Get(slot, number), get));
        });
        receive.take_whole(&mut self.unexpected, &mut shop.notices, |ticket, (event, result)| {
            completions.report(ticket, event, result);
        });
        self.hungry.extend(receive.awaits_parcel().then_some(slot));
        self.unsettled.extend(matches!(receive.state, State::Withdrawn(_)).then_some(slot));
        if receive.has_ended() {
            let Receive { ticket, buffer, destination, ending, .. } = self.receives.remove(slot);
            let (event, result) = ending.map_or((MessageEvent::Released, Ok(())), |ending| *ending);
            let has_data = result.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::Truncated);
            let length = match event {
                MessageEvent::Received { length, .. } if has_data => length,
                _ => 0,
            };
            let buffer = self.empty_pocket(buffer, destination, length);
            completions.report(&ticket, event, result);
            completions.keep(ticket, buffer);
            self.hungry.remove(&slot);
            self.unsettled.remove(&slot);
        }
    }
}

fn cancelled() -> super::receive::Report {
    (MessageEvent::Released, Err(Error::new(ErrorKind::Cancelled, "the receive was cancelled")))
}
