//! A messenger's rounds of work: read the events, then issue the commands that have become due.
//!
//! Whoever holds the engine does the round, be it a caller, a chore or an alarm. Nothing in it
//! waits, so its lock is never held while polling.

use std::sync::{Arc, Weak};

use huygens_bus::{Job, Signal, Timestamp, Worker};
use huygens_cassini::event::Event;
use huygens_cassini::{BufferId, EventType, PortalList, ReturnCode};
use huygens_driver::Device;
use huygens_objects::PortalBinding;

use super::completion::Completions;
use super::description::Wanted;
use super::gate::Gate;
use super::notices::Notices;
use super::queues::{Purpose, Queues, Station};
use super::receive::Receive;
use super::receiver::{Receiver, WRITTEN_HANDLE};
use super::send::Send;
use super::sender::Sender;
use super::shelf::Shelf;
use super::timer::{RECHECK, Timer};
use super::unexpected::Unexpected;
use super::wire::{MESSAGE_INDEX, NOTICE_INDEX, Notice, Pattern};
use super::{Incoming, MessageCompletion, MessageId, MessengerOptions, Outgoing, Peer};
use crate::error::Lift;
use crate::{Domain, Error, ErrorKind};

/// Lets other threads have the engine when peers keep it busy.
const ROUNDS_AT_ONCE: usize = 64;

/// In the order of teardown: the NIC lets go before any buffer does.
#[derive(Debug)]
pub(super) struct Engine {
    pub(super) bindings: Vec<PortalBinding>,
    alarm: Box<dyn Worker>,
    alarm_time: Option<Timestamp>,
    pub(super) shop: Workshop,
    pub(super) sender: Sender,
    pub(super) receiver: Receiver,
    /// Raised, and forgotten, whenever there is news.
    pub(super) sleepers: Vec<Arc<Signal>>,
    /// The answers that opening still waits for.
    pub(super) unanswered_setup: usize,
    depth: usize,
    failure: Option<String>,
}

/// What both halves work with.
#[derive(Debug)]
pub(super) struct Workshop {
    pub(super) queues: Queues,
    pub(super) notices: Notices,
    pub(super) completions: Completions,
    pub(super) timer: Timer,
    /// How often the message portal's events have been read to the end.
    readings: u64,
    wants_reading: bool,
}

/// The end of an entry that was unlinked while messages might still be arriving in it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Withdrawal {
    /// The number of readings at the moment when none was.
    quiet_since: Option<u64>,
}

impl Withdrawal {
    /// Whether the last of its events has been read.
    pub(super) fn is_complete(
        &mut self,
        list: PortalList,
        buffer: BufferId,
        shop: &mut Workshop,
    ) -> bool {
        if self.quiet_since.is_none() {
            if shop.queues.messages.portal.has_arrivals(list, buffer) {
                shop.timer.after(RECHECK);
            } else {
                (self.quiet_since, shop.wants_reading) = (Some(shop.readings), true);
            }
        }
        self.quiet_since.is_some_and(|readings| shop.readings > readings)
    }
}

impl Engine {
    /// Starts enabling the portals. Once that is answered they can be [bound](Self::bind).
    pub(super) fn open(
        domain: &Domain,
        options: &MessengerOptions,
        job: Weak<dyn Job>,
    ) -> Result<Self, Error> {
        let (host, peer_timeout) = (&domain.0.host, domain.0.peer_timeout);
        let shelf = Shelf::new(domain, options.unexpected_bytes)?;
        let own = Peer::at(&domain.address(), options.port)?;
        let mut queues = Queues::open(domain, own, options.depth, shelf.context())?;
        let standing = |station: &Station, pattern| {
            station.append(PortalList::PRIORITY, WRITTEN_HANDLE, pattern).with_op_put(true)
        };
        queues.list(standing(&queues.notices, &Pattern::ANY));
        queues.list(standing(&queues.messages, &Pattern::WRITTEN));
        let portals = queues.stations().map(|station| station.portal.id());
        for portal in portals {
            queues.enable(portal, 0);
        }
        let unexpected = Unexpected::new(options.unexpected_bytes, host.scheduler.random());
        Ok(Self {
            bindings: Vec::new(),
            alarm: host.persistence.worker(job),
            alarm_time: None,
            shop: Workshop {
                queues,
                notices: Notices::default(),
                completions: Completions::default(),
                timer: Timer::new(Arc::clone(&host.scheduler)),
                readings: 0,
                wants_reading: false,
            },
            sender: Sender::new(peer_timeout, host.scheduler.random()),
            receiver: Receiver::new(unexpected, Gate::new(domain.chip(), peer_timeout), shelf),
            sleepers: Vec::new(),
            unanswered_setup: 2 + portals.len(),
            depth: options.depth,
            failure: None,
        })
    }

    /// The message portal comes last, so that whoever can reach it can reach the others.
    pub(super) fn bind(&mut self) -> Result<(), huygens_driver::Error> {
        let queues = &self.shop.queues;
        let indices = [Device::RENDEZVOUS_INDEX, NOTICE_INDEX, MESSAGE_INDEX];
        for (station, index) in queues.stations().into_iter().zip(indices) {
            self.bindings.insert(0, station.portal.bind(queues.own.process, index)?);
        }
        Ok(())
    }

    /// So many completions wait to be taken that no more are made.
    pub(super) fn is_backed_up(&self) -> bool {
        self.shop.completions.ready.len() >= 4 * self.depth
    }

    pub(super) fn is_idle(&self) -> bool {
        self.sender.sends.is_empty() && self.receiver.receives.is_empty()
    }

    pub(super) fn post_send(
        &mut self,
        outgoing: &Outgoing<'_>,
        domain: &Domain,
    ) -> Result<MessageId, Error> {
        self.make_room(|engine| engine.sender.sends.len())?;
        let passage = self.shop.completions.layer.allow_send(outgoing)?;
        let mut ticket = self.shop.completions.ticket(outgoing.context);
        ticket.is_quiet = outgoing.is_quiet;
        ticket.counter = outgoing.counter.map(|it| it.for_use_in(domain)).transpose()?;
        let id = ticket.id;
        self.sender.post(Send::new(outgoing, ticket, domain)?);
        self.shop.completions.layer.note_posted(id, passage);
        Ok(id)
    }

    pub(super) fn post_receive(
        &mut self,
        incoming: &Incoming<'_>,
        domain: &Domain,
    ) -> Result<MessageId, Error> {
        self.make_room(|engine| engine.receiver.receives.len())?;
        let passage = self.shop.completions.layer.allow_receive(incoming, domain)?;
        let mut ticket = self.shop.completions.ticket(incoming.context);
        ticket.counter = incoming.counter.map(|it| it.for_use_in(domain)).transpose()?;
        let receive = Receive::new(incoming, ticket, domain)?;
        let claimed = match &incoming.wanted {
            Wanted::Selected(_) => None,
            Wanted::Claimed(claim) => {
                Some(self.receiver.unexpected.take_claimed(claim).ok_or_else(|| {
                    Error::invalid("the claim has been received already, or is another messenger's")
                })?)
            }
        };
        let id = receive.ticket.id;
        self.shop.completions.layer.note_posted(id, passage);
        self.receiver.post(receive, claimed);
        Ok(id)
    }

    /// Posts, and sets the work going. A completion that `is_reserved` is kept for the caller.
    pub(super) fn launch(
        &mut self,
        is_reserved: bool,
        post: impl Fn(&mut Self) -> Result<MessageId, Error>,
    ) -> Result<MessageId, Error> {
        let posted = post(self);
        if let Some(&id) = posted.as_ref().ok().filter(|_| is_reserved) {
            self.shop.completions.reserved.insert(id, None);
        }
        self.tend();
        posted
    }

    pub(super) fn take_completion(&mut self) -> Result<Option<MessageCompletion>, Error> {
        if self.shop.completions.ready.is_empty() {
            self.tend();
        }
        let was_backed_up = self.is_backed_up();
        let Some(completion) = self.shop.completions.ready.pop_front() else {
            return self.check_healthy().map(|()| None);
        };
        if was_backed_up {
            self.tend();
        }
        Ok(Some(completion))
    }

    fn make_room(&self, under_way: impl Fn(&Self) -> usize) -> Result<(), Error> {
        self.check_healthy()?;
        if under_way(self) >= self.depth || self.is_backed_up() {
            Err(Error::QUEUE_FULL)
        } else {
            Ok(())
        }
    }

    pub(super) fn check_healthy(&self) -> Result<(), Error> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(Error::new(ErrorKind::Device, failure)))
    }

    /// Does the work that is ready.
    pub(super) fn tend(&mut self) {
        if self.failure.is_none()
            && let Err(error) = self.do_rounds()
        {
            self.failure = Some(format!("the messenger has failed: {error}"));
            self.shop.completions.has_news = true;
            self.shop.completions.listener.take().inspect(|listener| listener.raise());
        }
        if std::mem::take(&mut self.shop.completions.has_news) {
            self.sleepers.drain(..).for_each(|sleeper| sleeper.raise());
        }
    }

    fn do_rounds(&mut self) -> Result<(), Error> {
        let mut rounds = 0..ROUNDS_AT_ONCE;
        self.read_events()?;
        loop {
            self.shop.timer.next = None;
            // A round that has not read all the receiver's events knows too little to act on.
            if !self.is_backed_up() {
                self.receiver.advance(&mut self.shop);
            }
            self.sender.ping_if_due(&mut self.shop);
            self.shop.notices.advance(&mut self.shop.queues, &mut self.shop.timer);
            self.sender.advance(&mut self.shop);
            self.shop.queues.launch();
            if self.shop.queues.has_overrun {
                return Err(Error::new(
                    ErrorKind::Device,
                    "the NIC has stopped reading its commands",
                ));
            }
            // Events that are left have raised an interrupt, so a chore will come for them.
            let wants_reading = std::mem::take(&mut self.shop.wants_reading);
            let goes_on = (wants_reading || rounds.next().is_some()) && self.read_events()?;
            if !goes_on && !wants_reading {
                return self.set_alarm();
            }
        }
    }

    pub(super) fn forget_alarm(&mut self) {
        self.alarm_time = None;
    }

    fn set_alarm(&mut self) -> Result<(), Error> {
        let timer = &self.shop.timer;
        if let Some(next) = timer.next.filter(|&next| self.alarm_time.is_none_or(|set| next < set))
        {
            self.alarm_time = Some(next);
            self.alarm.wake(timer.now().until(next)).lift()?;
        }
        Ok(())
    }

    /// Says whether there were any. Notices are read before the changes of state that caused them.
    fn read_events(&mut self) -> Result<bool, Error> {
        let mut found = self.read(|queues| &mut queues.notices, Self::take_notice)?;
        found |= self.read(|queues| &mut queues.sources, Self::take_source_event)?;
        if !self.is_backed_up() {
            found |= self.read(|queues| &mut queues.messages, Self::take_message_event)?;
            self.shop.readings += 1;
        }
        self.shop.completions.has_news |= found;
        Ok(found)
    }

    /// Reads one queue to its end, gives that room back, and leaves it armed.
    fn read(
        &mut self,
        station: fn(&mut Queues) -> &mut Station,
        take: fn(&mut Self, &Event),
    ) -> Result<bool, Error> {
        let mut found = false;
        loop {
            while let Some(event) = station(&mut self.shop.queues).events.take().lift()? {
                found = true;
                self.check_setup(&event)?;
                take(self, &event);
            }
            if !found {
                return Ok(false);
            }
            if station(&mut self.shop.queues).events.arm_without_acknowledging() {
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
