//! The sending half of a messenger.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use huygens_bus::Timestamp;
use huygens_cassini::event::TargetLongEvent;
use huygens_cassini::{EventType, PortalList, ReturnCode, TargetOpcode};
use slab::Slab;

use super::engine::Workshop;
use super::lane::Lane;
use super::queues::{LIST_WINDOW, Queues, buffer_id, slot_of};
use super::send::Send;
use super::wire::{Notice, RendezvousId};
use super::{MessageEvent, MessageId, Peer};

#[derive(Debug)]
pub(super) struct Sender {
    pub(super) sends: Slab<Send>,
    lanes: BTreeMap<Peer, Lane>,
    /// The lanes that may have something to send.
    turns: VecDeque<Peer>,
    list_commands: VecDeque<(usize, TargetOpcode)>,
    unanswered_list_commands: usize,
    /// Ids start anywhere and go round, so that a header that was given up on, by this messenger or
    /// an earlier one on its port, does not soon name another message.
    last_id: RendezvousId,
    /// With the slots of their sends.
    ids_in_use: BTreeMap<RendezvousId, usize>,
    /// When next to find out whether the peers that we wait for are still there.
    next_ping: Option<Timestamp>,
    last_ping_turn: u64,
    peer_timeout: Duration,
}

impl Sender {
    pub(super) fn new(peer_timeout: Duration, random: u64) -> Self {
        Self {
            sends: Slab::new(),
            lanes: BTreeMap::new(),
            turns: VecDeque::new(),
            list_commands: VecDeque::new(),
            unanswered_list_commands: 0,
            last_id: RendezvousId::wrapping(random),
            ids_in_use: BTreeMap::new(),
            next_ping: None,
            last_ping_turn: 0,
            peer_timeout,
        }
    }

    /// If nothing waits ahead of a send to `peer`, has `transmit` push it, given its slot, and
    /// launches that. The send must then be [adopted](Self::adopt) at once.
    #[inline(always)]
    pub(super) fn pass(
        &mut self,
        peer: Peer,
        queues: &mut Queues,
        transmit: impl FnOnce(usize, &mut Queues) -> bool,
    ) -> bool {
        let lane =
            self.lanes.get_mut(&peer).filter(|lane| self.turns.is_empty() && lane.is_clear());
        let Some(lane) = lane else { return false };
        if !transmit(self.sends.vacant_key(), queues) {
            return false;
        }
        lane.unanswered += 1;
        queues.launch_transmissions();
        true
    }

    /// Takes over a send. One that has not left needs a round of work.
    #[inline(always)]
    pub(super) fn adopt(&mut self, send: Send, has_left: bool) {
        if has_left {
            self.sends.insert(send);
        } else {
            self.enqueue(send);
        }
    }

    #[inline(never)]
    fn enqueue(&mut self, mut send: Send) {
        if send.needs_rendezvous() {
            self.last_id = self.last_id.next(send.awaits_delivery);
            while self.ids_in_use.contains_key(&self.last_id) {
                self.last_id = self.last_id.next(send.awaits_delivery);
            }
            self.ids_in_use.insert(self.last_id, self.sends.vacant_key());
            send.make_rendezvous(self.last_id);
            self.list_commands.push_back((self.sends.vacant_key(), TargetOpcode::APPEND));
        }
        let peer = send.peer;
        self.lanes.entry(peer).or_default().waiting.push_back(self.sends.insert(send));
        self.give_turn(peer);
    }

    /// Whether every send has at least reached its peer.
    pub(super) fn has_delivered_all(&self) -> bool {
        self.sends.iter().all(|(_, send)| send.result.is_some())
    }

    fn give_turn(&mut self, peer: Peer) {
        if let Some(lane) = self.lanes.get_mut(&peer).filter(|lane| !lane.waiting.is_empty())
            && !std::mem::replace(&mut lane.has_turn, true)
        {
            self.turns.push_back(peer);
        }
    }

    pub(super) fn advance(&mut self, shop: &mut Workshop) {
        while self.unanswered_list_commands < LIST_WINDOW
            && let Some((slot, opcode)) = self.list_commands.pop_front()
        {
            let queues = &mut shop.queues;
            let append = self.sends[slot]
                .source_entry(slot, queues)
                .filter(|_| opcode == TargetOpcode::APPEND);
            let unlink =
                queues.sources.command(TargetOpcode::UNLINK, PortalList::PRIORITY, buffer_id(slot));
            queues.list(append.unwrap_or(unlink));
            self.unanswered_list_commands += 1;
        }
        for _ in 0..self.turns.len() {
            let Some(peer) = self.turns.pop_front() else { return };
            let Some(lane) = self.lanes.get_mut(&peer) else { continue };
            while let Some(&slot) = lane.waiting.front()
                && lane.may_send(&mut shop.timer)
                && self.sends[slot].is_ready_to_go()
            {
                if !self.sends[slot].transmit(slot, &mut shop.queues) {
                    return self.turns.push_back(peer);
                }
                lane.note_departure();
            }
            // Whatever else holds a lane up ends with an event, which gives it a turn.
            lane.has_turn = lane.is_pausing() && !lane.waiting.is_empty();
            self.turns.extend(lane.has_turn.then_some(peer));
        }
    }

    /// Nothing else would tell of the death of a peer that owes us a get, or leave to go on.
    #[inline]
    pub(super) fn ping_if_due(&mut self, shop: &mut Workshop) {
        if self.next_ping.is_some_and(|moment| shop.timer.has_reached(moment)) {
            self.ping_all(shop);
        }
    }

    #[cold]
    fn ping_all(&mut self, shop: &mut Workshop) {
        self.next_ping = None;
        let mut owed: Vec<_> = (self.sends.iter())
            .filter_map(|(slot, send)| Some((send.peer, send.ping_turn()?, slot)))
            .collect();
        owed.sort_unstable();
        owed.dedup_by_key(|&mut (peer, ..)| peer);
        let mut is_waiting = !owed.is_empty();
        for (_, _, slot) in owed {
            self.ping(slot, shop);
        }
        for (&peer, lane) in self.lanes.iter().filter(|(_, lane)| lane.is_stalled()) {
            shop.notices.send(peer, self.stalled_notice(lane, 0));
            is_waiting = true;
        }
        if is_waiting {
            self.ping_later(shop);
        }
    }

    fn ping(&mut self, slot: usize, shop: &mut Workshop) {
        let send = &self.sends[slot];
        if let Some(rendezvous) = &send.rendezvous {
            shop.notices.send(send.peer, Notice::Ping(send.ticket.id, rendezvous.id));
        }
        self.queue_for_ping(slot);
    }

    /// The messages that a replaced peer had thus all come before those of its successor.
    fn queue_for_ping(&mut self, slot: usize) {
        if let Some(rendezvous) = &mut self.sends[slot].rendezvous {
            self.last_ping_turn += 1;
            rendezvous.ping_turn = self.last_ping_turn;
        }
    }

    /// Ends a send that its peer will not get, and asks about the next. It fails only if the unlink
    /// finds its entry or a receipt is missing, since the peer also forgets what it has received.
    pub(super) fn take_forgotten(&mut self, peer: Peer, id: MessageId, shop: &mut Workshop) {
        let owed =
            || self.sends.iter().filter(|(_, it)| it.peer == peer && it.ping_turn().is_some());
        let Some((slot, _)) = owed().find(|(_, send)| send.ticket.id == id) else { return };
        let next = owed().filter(|&(other, _)| other != slot).min_by_key(|(_, it)| it.ping_turn());
        if let Some((next, _)) = next {
            self.ping(next, shop);
        }
        if self.sends[slot].awaits_delivery {
            self.fail(slot, ReturnCode::ENTRY_NOT_FOUND, shop);
        } else {
            self.withdraw(slot);
        }
    }

    pub(super) fn take_receipt(&mut self, peer: Peer, id: RendezvousId, shop: &mut Workshop) {
        if let Some(&slot) = self.ids_in_use.get(&id).filter(|&&it| self.sends[it].peer == peer)
            && let Some(rendezvous) = &mut self.sends[slot].rendezvous
        {
            rendezvous.has_receipt = true;
            self.retire_if_ended(slot, shop);
        }
    }

    fn ping_later(&mut self, shop: &mut Workshop) {
        self.next_ping.get_or_insert_with(|| shop.timer.after(self.peer_timeout / 2));
    }

    fn stalled_notice(&self, lane: &Lane, drops: u32) -> Notice {
        Notice::Stalled {
            drops,
            next: lane.waiting.front().map_or(0, |&slot| self.sends[slot].bits),
        }
    }

    /// Takes the ACK of a send that has succeeded, if that ends it and no work follows.
    #[inline(always)]
    pub(super) fn take_plain_answer(&mut self, slot: usize, shop: &mut Workshop) -> bool {
        let send = self.sends.get(slot).filter(|send| send.ends_on_arrival());
        let Some(lane) =
            send.and_then(|send| self.lanes.get_mut(&send.peer)).filter(|it| it.is_clear())
        else {
            return false;
        };
        lane.unanswered = lane.unanswered.saturating_sub(1);
        lane.note_arrival();
        let send = self.sends.remove(slot);
        shop.completions.report_success(&send.ticket, MessageEvent::Sent);
        shop.completions.keep(send.ticket, send.buffer);
        true
    }

    /// Takes any other ACK of a send.
    pub(super) fn take_answer(&mut self, slot: usize, code: ReturnCode, shop: &mut Workshop) {
        let Some(send) = self.sends.get_mut(slot) else { return };
        let peer = send.peer;
        let Some(lane) = self.lanes.get_mut(&peer) else { return };
        lane.unanswered = lane.unanswered.saturating_sub(1);
        match code {
            ReturnCode::OK if send.write.take().is_some() => lane.waiting.push_back(slot),
            _ if send.write.is_some() => self.fail(slot, code, shop),
            ReturnCode::OK => {
                lane.note_arrival();
                send.result.get_or_insert(Ok(()));
                if send.awaits_get() {
                    self.queue_for_ping(slot);
                    self.ping_later(shop);
                }
                self.retire_if_ended(slot, shop);
            }
            ReturnCode::PT_DISABLED => lane.refused.push(slot),
            ReturnCode::PTLTE_NOT_FOUND
                if lane.note_absence(&mut shop.timer, self.peer_timeout) =>
            {
                lane.waiting.push_front(slot);
            }
            _ => self.fail(slot, code, shop),
        }
        let is_gone = matches!(
            code,
            ReturnCode::UNDELIVERABLE | ReturnCode::VNI_NOT_FOUND | ReturnCode::PTLTE_NOT_FOUND
        );
        if is_gone && self.sends.get(slot).is_none_or(|send| send.result.is_some()) {
            self.give_up_on(peer, code, shop);
        }
        self.stall_if_refused(peer, shop);
        self.give_turn(peer);
    }

    fn stall_if_refused(&mut self, peer: Peer, shop: &mut Workshop) {
        let Some(lane) = self.lanes.get_mut(&peer) else { return };
        lane.refused.sort_unstable_by_key(|&slot| self.sends[slot].ticket.id);
        if let Some(drops) = lane.stall() {
            shop.notices.send(peer, self.stalled_notice(&self.lanes[&peer], drops));
            self.ping_later(shop);
        }
    }

    pub(super) fn resume(&mut self, peer: Peer) {
        if let Some(lane) = self.lanes.get_mut(&peer) {
            lane.resume();
            self.give_turn(peer);
        }
    }

    /// Fails the sends that wait for a peer that has gone. Those on their way end by themselves.
    pub(super) fn give_up_on(&mut self, peer: Peer, code: ReturnCode, shop: &mut Workshop) {
        let mut doomed = self.lanes.get_mut(&peer).map(Lane::reset).unwrap_or_default();
        let owed = self.sends.iter().filter(|(_, send)| send.peer == peer && send.awaits_get());
        doomed.extend(owed.map(|(slot, _)| slot));
        for slot in doomed {
            self.fail(slot, code, shop);
        }
    }

    /// Takes an event of the portal from which peers get the rest of a rendezvous.
    pub(super) fn take_source_event(&mut self, event: &TargetLongEvent, shop: &mut Workshop) {
        let (slot, code) = (slot_of(event.buffer_id()), event.return_code());
        let Some(send) = self.sends.get_mut(slot) else { return };
        let (peer, Some(rendezvous)) = (send.peer, &mut send.rendezvous) else { return };
        let is_success = code == ReturnCode::OK;
        if matches!(event.event_type(), EventType::LINK | EventType::UNLINK) {
            rendezvous.unanswered_commands = rendezvous.unanswered_commands.saturating_sub(1);
            self.unanswered_list_commands = self.unanswered_list_commands.saturating_sub(1);
        }
        match event.event_type() {
            EventType::LINK if is_success => rendezvous.is_linked = true,
            EventType::LINK => {
                rendezvous.is_spent = true;
                if let Some(lane) = self.lanes.get_mut(&peer) {
                    lane.waiting.retain(|&waiting| waiting != slot);
                }
                self.fail(slot, code, shop);
            }
            // An unlink that finds nothing has been overtaken by the get, which has its own event.
            EventType::UNLINK if is_success => {
                (rendezvous.is_spent, rendezvous.failure) =
                    (true, Some(ReturnCode::ENTRY_NOT_FOUND));
            }
            EventType::GET => {
                rendezvous.is_spent = true;
                rendezvous.failure = Some(code).filter(|_| !is_success);
            }
            _ => {}
        }
        self.retire_if_ended(slot, shop);
        self.give_turn(peer);
    }

    /// Fails a send that is neither in its lane nor on its way.
    fn fail(&mut self, slot: usize, code: ReturnCode, shop: &mut Workshop) {
        let send = &mut self.sends[slot];
        send.result = Some(Err(send.explain(code)));
        self.withdraw(slot);
        self.retire_if_ended(slot, shop);
    }

    /// Takes a rendezvous' data out of its peer's reach.
    fn withdraw(&mut self, slot: usize) {
        if let Some(rendezvous) = self.sends[slot].rendezvous.as_mut().filter(|it| !it.is_spent) {
            rendezvous.unanswered_commands += 1;
            self.list_commands.push_back((slot, TargetOpcode::UNLINK));
        }
    }

    fn retire_if_ended(&mut self, slot: usize, shop: &mut Workshop) {
        if !self.sends.get(slot).is_some_and(Send::has_ended) {
            return;
        }
        let mut send = self.sends.remove(slot);
        let mut result = send.result.take().unwrap_or(Ok(()));
        if let Some(rendezvous) = &send.rendezvous {
            self.ids_in_use.remove(&rendezvous.id);
            result = result.and(rendezvous.failure.map_or(Ok(()), |code| Err(send.explain(code))));
            if rendezvous.has_receipt {
                result = Ok(());
            }
        }
        shop.completions.report(&send.ticket, MessageEvent::Sent, result);
        shop.completions.keep(send.ticket, send.buffer);
    }
}
