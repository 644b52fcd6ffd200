//! Reading a messenger's events, and handing each to the half that it concerns.

use huygens_cassini::event::Event;
use huygens_cassini::{EventType, ReturnCode};

use super::Peer;
use super::engine::Engine;
use super::queues::{BLOCKS_PER_ACKNOWLEDGEMENT, Purpose, Queues, Station};
use super::receiver::WRITTEN_HANDLE;
use super::wire::Notice;
use crate::error::Lift;
use crate::{Error, ErrorKind};

impl Engine {
    /// Says whether there were any. Notices are read before the changes of state that caused them.
    pub(super) fn read_events(&mut self) -> Result<bool, Error> {
        let mut found = self.read(|queues| &mut queues.notices, Self::read_notice)?;
        found |= self.read(|queues| &mut queues.sources, Self::read_source_event)?;
        if !self.is_backed_up() {
            found |= self.read(|queues| &mut queues.messages, Self::read_message_event)?;
            self.shop.readings += 1;
        }
        Ok(found)
    }

    /// Reads one queue to its end, and unless callers are polling, leaves it armed.
    #[inline(always)]
    fn read(
        &mut self,
        station: impl Fn(&mut Queues) -> &mut Station,
        read_one: impl Fn(&mut Self) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        let mut found = false;
        loop {
            while !station(&mut self.shop.queues).events.is_empty() && read_one(self)? {
                found = true;
            }
            if !found {
                return Ok(false);
            }
            self.shop.completions.has_news = true;
            let events = &mut station(&mut self.shop.queues).events;
            if self.polling.is_on() {
                self.polling.note_reading();
                if events.unacknowledged() < BLOCKS_PER_ACKNOWLEDGEMENT {
                    return Ok(true);
                }
                break;
            }
            if events.arm_without_acknowledging() {
                break;
            }
        }
        let messages = self.shop.queues.messages.portal.id();
        let station = station(&mut self.shop.queues);
        if station.portal.id() != messages || !self.receiver.is_in_bulk_command() {
            station.events.acknowledge();
        }
        Ok(true)
    }

    fn read_notice(&mut self) -> Result<bool, Error> {
        self.read_any(|queues| &mut queues.notices, Self::take_notice)
    }

    #[inline(always)]
    fn read_source_event(&mut self) -> Result<bool, Error> {
        let Some(answer) = self.shop.queues.sources.events.take_short_answer() else {
            return self.read_any(|queues| &mut queues.sources, Self::take_source_event);
        };
        if let Purpose::Send(slot) = Purpose::decode(answer.user_ptr())
            && answer.return_code() == ReturnCode::OK
            && !self.shop.queues.has_refused
            && self.sender.take_plain_answer(slot, &mut self.shop)
        {
            self.shop.queues.unanswered = self.shop.queues.unanswered.saturating_sub(1);
            return Ok(true);
        }
        self.take_any(&Event::InitiatorShort(answer), Self::take_source_event)
    }

    #[inline(always)]
    fn read_message_event(&mut self) -> Result<bool, Error> {
        match self.shop.queues.messages.events.take_long_put_or_link() {
            Some(event) if self.receiver.take_plain_event(&event, &mut self.shop) => Ok(true),
            Some(event) => self.take_any(&Event::TargetLong(event), Self::take_message_event),
            None => self.read_any(|queues| &mut queues.messages, Self::take_message_event),
        }
    }

    #[inline(never)]
    fn read_any(
        &mut self,
        station: fn(&mut Queues) -> &mut Station,
        take: fn(&mut Self, &Event),
    ) -> Result<bool, Error> {
        let event = station(&mut self.shop.queues).events.take().lift()?;
        event.map_or(Ok(false), |event| self.take_any(&event, take))
    }

    /// Any event but the two or three commonest calls for a round.
    #[inline(never)]
    fn take_any(&mut self, event: &Event, take: fn(&mut Self, &Event)) -> Result<bool, Error> {
        self.needs_round = true;
        self.check_setup(event)?;
        take(self, event);
        Ok(true)
    }

    fn check_setup(&mut self, event: &Event) -> Result<(), Error> {
        let is_setup = self.unanswered_setup > 0
            && matches!(event, Event::TargetLong(it) if it.event_type() == EventType::STATE_CHANGE || it.buffer_id() == WRITTEN_HANDLE);
        self.unanswered_setup -= usize::from(is_setup);
        match event.return_code() {
            code if code != ReturnCode::OK
                && (is_setup || matches!(event, Event::CommandFailure(_))) =>
            {
                Err(Error::from_nic(ErrorKind::Device, code, "the NIC refused a command"))
            }
            _ => Ok(()),
        }
    }

    fn take_notice(&mut self, event: &Event) {
        let Event::TargetLong(event) = event else { return };
        if (event.event_type(), event.return_code()) == (EventType::PUT, ReturnCode::OK) {
            let peer = Peer::from_id(event.initiator());
            match Notice::decode(event) {
                Some(Notice::Stalled { drops, next }) => {
                    self.receiver.gate.note_stalled(peer, drops, next);
                }
                Some(Notice::Resume) => self.sender.resume(peer),
                Some(Notice::Ping(send, id)) => self.receiver.note_ping(peer, send, id),
                Some(Notice::Forgotten(send)) => {
                    self.sender.take_forgotten(peer, send, &mut self.shop);
                }
                Some(Notice::Receipt(id)) => self.sender.take_receipt(peer, id, &mut self.shop),
                None => {}
            }
        }
    }

    fn take_source_event(&mut self, event: &Event) {
        let shop = &mut self.shop;
        if let Event::TargetLong(event) = event {
            return self.sender.take_source_event(event, shop);
        }
        let Some(answer) = event.initiator().filter(|it| it.event_type() != EventType::SEND) else {
            return;
        };
        shop.queues.unanswered = shop.queues.unanswered.saturating_sub(1);
        let code = answer.return_code();
        match Purpose::decode(answer.user_ptr()) {
            Purpose::Send(slot) => self.sender.take_answer(slot, code, shop),
            Purpose::Get(slot, number) => self.receiver.take_own_reply(slot, number, code, shop),
            Purpose::Notice(slot) => {
                if let Some(peer) = shop.notices.take_answer(slot, code, &mut shop.timer) {
                    self.sender.give_up_on(peer, code, shop);
                }
            }
        }
    }

    fn take_message_event(&mut self, event: &Event) {
        if let Event::TargetLong(event) = event {
            self.receiver.take_event(event, &mut self.shop);
        } else if let Some(reply) =
            event.initiator().filter(|it| it.event_type() == EventType::REPLY)
        {
            self.receiver.take_nics_reply(&reply, &mut self.shop);
        }
    }
}
