//! A messenger's rounds of work: read the events, then issue the commands that have become due.
//!
//! Whoever holds the engine does the round, be it a caller, a chore or an alarm. Nothing in it
//! waits, so its lock is never held while polling.

use std::sync::{Arc, Weak};

use huygens_bus::{Chore, Job, Signal, Timestamp, Worker};
use huygens_cassini::{BufferId, PortalList};
use huygens_driver::Device;
use huygens_driver::rings::EventRing;
use huygens_objects::PortalBinding;

use super::completion::Completions;
use super::description::{Buffer, Wanted};
use super::gate::Gate;
use super::notices::Notices;
use super::polling::Polling;
use super::queues::{Queues, Station};
use super::receive::Receive;
use super::receiver::{Receiver, WRITTEN_HANDLE};
use super::send::Send;
use super::sender::Sender;
use super::shelf::Shelf;
use super::timer::{RECHECK, Timer};
use super::unexpected::Unexpected;
use super::wire::{MESSAGE_INDEX, NOTICE_INDEX, Pattern};
use super::{Incoming, MessageCompletion, MessageId, Messenger, MessengerOptions, Outgoing, Peer};
use crate::cache::Promised;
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
    pub(super) polling: Polling,
    /// Something has been posted or read that the next round has to act on.
    pub(super) needs_round: bool,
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
    pub(super) readings: u64,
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
        chore: Weak<dyn Chore>,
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
            polling: Polling::new(Arc::clone(&host.persistence), chore),
            needs_round: true,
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
    #[inline]
    pub(super) fn is_backed_up(&self) -> bool {
        self.shop.completions.ready.len() >= 4 * self.depth
    }

    pub(super) fn is_idle(&self) -> bool {
        self.sender.sends.is_empty() && self.receiver.receives.is_empty()
    }

    /// Posts, and sets the work going. A completion that `is_reserved` is kept for the caller.
    #[inline(always)]
    pub(super) fn post_send(
        &mut self,
        outgoing: &Outgoing<'_>,
        is_reserved: bool,
        domain: &Domain,
    ) -> Result<MessageId, Error> {
        self.make_room(|engine| engine.sender.sends.len())?;
        let Workshop { queues, completions, .. } = &mut self.shop;
        // An inject that nothing below can refuse leaves first, and is entered while it travels.
        let mut has_left = completions.layer.ignores(&[])
            && outgoing.counter.is_none()
            && Send::valid_inject(outgoing).is_some_and(
                #[inline(always)]
                |bytes| {
                    self.sender.pass(
                        outgoing.peer,
                        queues,
                        #[inline(always)]
                        |slot, queues| Send::transmit_inject(outgoing, bytes, slot, queues),
                    )
                },
            );
        let passage = if completions.layer.ignores(&[]) {
            None
        } else {
            completions.layer.allow_send(outgoing)?
        };
        let mut ticket = completions.ticket(outgoing.context);
        ticket.is_quiet = outgoing.is_quiet;
        ticket.counter = outgoing.counter.map(|it| it.for_use_in(domain)).transpose()?;
        let id = ticket.id;
        let send = Send::new(outgoing, ticket, domain)?;
        completions.note_posted(id, passage, is_reserved);
        if !has_left && !send.needs_rendezvous() {
            has_left =
                self.sender.pass(send.peer, queues, |slot, queues| send.transmit(slot, queues));
        }
        self.sender.adopt(send, has_left);
        if !has_left || self.needs_round {
            self.tend();
        }
        Ok(id)
    }

    /// Like [`Self::post_send`]. It takes `sink` only if it succeeds.
    #[inline(always)]
    pub(super) fn post_receive(
        &mut self,
        incoming: &Incoming<'_>,
        (sink, destination): (&mut Option<Buffer>, Option<Promised>),
        is_reserved: bool,
        domain: &Domain,
    ) -> Result<MessageId, Error> {
        self.make_room(|engine| engine.receiver.receives.len())?;
        let (pattern, completions) = (Receive::pattern_of(incoming)?, &mut self.shop.completions);
        let passage = match sink {
            Some(sink) if !completions.layer.ignores(incoming.rest) => {
                completions.layer.allow_receive(incoming, sink, domain)?
            }
            _ => None,
        };
        let mut ticket = completions.ticket(incoming.context);
        ticket.counter = incoming.counter.map(|it| it.for_use_in(domain)).transpose()?;
        let claimed = match &incoming.wanted {
            Wanted::Selected(_) => None,
            Wanted::Claimed(claim) => {
                Some(self.receiver.unexpected.take_claimed(claim).ok_or_else(|| {
                    Error::invalid("the claim has been received already, or is another messenger's")
                })?)
            }
        };
        let sink =
            sink.take().ok_or_else(|| Error::invalid("the receive has been posted already"))?;
        // A reply often follows a short receive, and then leaves before the NIC is told of that.
        let can_wait = self.polling.is_on()
            && !self.needs_round
            && sink.length <= Messenger::MAX_EAGER_BYTES as u64;
        let id = ticket.id;
        completions.note_posted(id, passage, is_reserved);
        let mut receive = Receive::new(ticket, sink, pattern, incoming.min_free);
        receive.destination = destination;
        self.receiver.post(receive, claimed);
        self.needs_round = true;
        if !can_wait {
            self.tend();
        }
        Ok(id)
    }

    /// Posts a receive that a pocket can stand in for, unless there is none or no room.
    #[inline(always)]
    pub(super) fn post_in_pocket(
        &mut self,
        incoming: &Incoming<'_>,
        destination: Promised,
        domain: &Domain,
    ) -> Result<Option<MessageId>, Error> {
        let Some(pocket) = self.receiver.pockets.pop() else { return Ok(None) };
        let mut sink = Some(Buffer { length: destination.len() as u64, ..pocket });
        let outcome = self.post_receive(incoming, (&mut sink, Some(destination)), false, domain);
        if let Some(unused) = sink {
            self.receiver.pockets.push(unused);
        }
        match outcome {
            Err(error) if error.kind() == ErrorKind::QueueFull => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Whether [`Self::take_completion`] is sure to find nothing, and to have nothing to do.
    #[inline(always)]
    pub(super) fn is_at_rest(&self) -> bool {
        let Workshop { queues, completions, .. } = &self.shop;
        !self.needs_round
            && completions.ready.is_empty()
            && completions.leftovers.is_empty()
            && self.failure.is_none()
            && queues.has_no_event()
    }

    #[inline(always)]
    pub(super) fn take_completion(&mut self) -> Result<Option<MessageCompletion>, Error> {
        if self.shop.completions.ready.is_empty() || self.needs_round {
            self.poll();
        } else {
            self.note_caller();
        }
        if self.is_backed_up() {
            return Ok(self.take_from_full_queue());
        }
        match self.shop.completions.ready.pop_front() {
            None => self.check_healthy().map(|()| None),
            completion => Ok(completion),
        }
    }

    #[cold]
    fn take_from_full_queue(&mut self) -> Option<MessageCompletion> {
        let completion = self.shop.completions.ready.pop_front();
        self.tend();
        completion
    }

    /// A caller's look at the events. It does a round only if there is a reason for one.
    #[inline]
    pub(super) fn poll(&mut self) {
        if self.failure.is_some() {
            return;
        }
        match self.read_events() {
            Ok(found) if self.needs_round || found && !self.sleepers.is_empty() => self.tend(),
            Ok(_) => {}
            Err(error) => self.fail(&error),
        }
        self.note_caller();
    }

    #[inline(always)]
    fn note_caller(&mut self) {
        if self.polling.is_due(self.shop.completions.made) {
            self.leave_events_to_callers();
        }
    }

    #[cold]
    fn leave_events_to_callers(&mut self) {
        // Disarming gives room back, which a bulk command forbids.
        if self.receiver.is_in_bulk_command() || self.is_backed_up() {
            return;
        }
        if !self.sleepers.is_empty() || self.shop.completions.listener.is_some() {
            return self.rely_on_interrupts();
        }
        self.polling.begin(self.shop.completions.made);
        if self.polling.is_on() {
            self.shop.queues.event_rings().into_iter().for_each(EventRing::disarm);
        }
    }

    /// Callers have stopped polling, or are about to. What has come meanwhile needs a round.
    pub(super) fn rely_on_interrupts(&mut self) {
        if self.polling.end(self.shop.completions.made) {
            for events in self.shop.queues.event_rings() {
                events.arm_without_acknowledging();
            }
            self.tend();
        }
    }

    #[inline]
    fn make_room(&mut self, under_way: impl Fn(&Self) -> usize) -> Result<(), Error> {
        self.check_healthy()?;
        if under_way(self) >= self.depth || self.is_backed_up() {
            self.tend();
            return Err(Error::QUEUE_FULL);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn check_healthy(&self) -> Result<(), Error> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(Error::new(ErrorKind::Device, failure)))
    }

    /// Does the work that is ready.
    #[inline(never)]
    pub(super) fn tend(&mut self) {
        if self.failure.is_none()
            && let Err(error) = self.do_rounds()
        {
            self.fail(&error);
        }
        if std::mem::take(&mut self.shop.completions.has_news) && !self.sleepers.is_empty() {
            self.wake_sleepers();
        }
    }

    #[cold]
    fn fail(&mut self, error: &Error) {
        self.failure = Some(format!("the messenger has failed: {error}"));
        self.shop.completions.listener.take().inspect(|listener| listener.raise());
        self.wake_sleepers();
    }

    fn wake_sleepers(&mut self) {
        self.sleepers.drain(..).for_each(|sleeper| sleeper.raise());
    }

    fn do_rounds(&mut self) -> Result<(), Error> {
        let mut rounds = 0..ROUNDS_AT_ONCE;
        self.read_events()?;
        loop {
            (self.shop.timer.next, self.shop.queues.has_refused) = (None, false);
            self.needs_round = false;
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
            // A chore or a poller will come for the events that are left.
            let wants_reading = std::mem::take(&mut self.shop.wants_reading);
            let goes_on = (wants_reading || rounds.next().is_some())
                && self.read_events()?
                && self.needs_round;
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
}
