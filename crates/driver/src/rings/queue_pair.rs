//! A command ring that never has more outstanding than its event ring can hold.
//!
//! The NIC loses an event that finds its queue full, and protects only those of arriving
//! requests. So room for a command's events is reserved before the command is accepted.

use std::time::Duration;

use huygens_bus::Scheduler;
use huygens_cassini::EventType;
use huygens_cassini::event::{Event, InitiatorShortEvent};

use super::{CommandRing, EventRing, PushError};
use crate::{Device, Error};

/// What someone who waits for a NIC needs of it, whoever drives it.
pub trait Supervisor {
    /// How to wait.
    fn scheduler(&self) -> &(dyn Scheduler + 'static);

    /// Checks that the NIC is still there and sound.
    ///
    /// # Errors
    /// In a forked child, or if it has gone, failed or been reset.
    fn check(&self) -> Result<(), Error>;

    /// The error for a caller that has waited in vain, with what the NIC has to say about it.
    fn explain_timeout(&self, awaited: &'static str, waited: Duration) -> Error;
}

impl Supervisor for Device {
    fn scheduler(&self) -> &(dyn Scheduler + 'static) {
        &*self.bus().scheduler
    }

    fn check(&self) -> Result<(), Error> {
        Self::check(self)
    }

    fn explain_timeout(&self, awaited: &'static str, waited: Duration) -> Error {
        Self::explain_timeout(self, awaited, waited)
    }
}

/// A command ring, and the event ring on which its commands are answered.
///
/// Each submission must end in exactly one answer: an ACK, REPLY, LINK, UNLINK, SEARCH or
/// `STATE_CHANGE`. So it must not suppress its event on success.
#[derive(Debug)]
pub struct QueuePair {
    /// Dropped first: its last answers still need the event queue.
    commands: CommandRing,
    events: EventRing,
    outstanding: usize,
}

impl QueuePair {
    /// The event blocks reserved for each submission: its answer, and a SEND that may come first.
    pub const BLOCKS_PER_SUBMISSION: usize = 2;

    /// Pairs two rings that have not been used.
    pub fn new(commands: CommandRing, events: EventRing) -> Self {
        Self { commands, events, outstanding: 0 }
    }

    /// How many submissions have not been answered.
    #[inline]
    pub fn outstanding(&self) -> usize {
        self.outstanding
    }

    /// The event ring, for arming it.
    pub fn events(&mut self) -> &mut EventRing {
        &mut self.events
    }

    /// Whether this many submissions, with this many 64-byte slots between them, are sure to fit.
    pub fn has_room(&mut self, submissions: usize, slots: usize) -> bool {
        self.has_room_for_events(submissions) && self.commands.has_room(2 * slots as u32)
    }

    #[inline(always)]
    fn has_room_for_events(&mut self, submissions: usize) -> bool {
        let needed = (self.outstanding + submissions) * Self::BLOCKS_PER_SUBMISSION;
        let has_room = |events: &EventRing| needed + events.unacknowledged() <= events.capacity();
        has_room(&self.events) || {
            self.events.acknowledge();
            has_room(&self.events)
        }
    }

    /// Reserves room for the events, lets `push` add the commands, and launches them.
    ///
    /// # Errors
    /// [`PushError::Full`] if either ring is, and whatever else `push` returns.
    #[inline]
    pub fn submit(
        &mut self,
        push: impl FnOnce(&mut CommandRing) -> Result<(), PushError>,
    ) -> Result<(), PushError> {
        let pushed = self.enqueue(push);
        self.launch();
        pushed
    }

    /// Like [`Self::submit`], but leaves the commands for a later [`Self::launch`].
    ///
    /// # Errors
    /// As [`Self::submit`].
    #[inline(always)]
    pub fn enqueue(
        &mut self,
        push: impl FnOnce(&mut CommandRing) -> Result<(), PushError>,
    ) -> Result<(), PushError> {
        if !self.has_room_for_events(1) {
            return Err(PushError::Full);
        }
        push(&mut self.commands)?;
        self.outstanding += 1;
        Ok(())
    }

    /// Tells the NIC of every command so far.
    #[inline(always)]
    pub fn launch(&mut self) {
        self.commands.launch();
    }

    /// Whether [`Self::take`] has nothing to say. It costs two loads.
    #[inline(always)]
    pub fn is_silent(&self) -> bool {
        self.events.is_empty() && !self.events.has_loss()
    }

    /// Takes the next event if it is the usual answer to a transmit command. If not, there may be
    /// one for [`Self::take`].
    #[inline(always)]
    pub fn take_short_answer(&mut self) -> Option<InitiatorShortEvent> {
        let answer = self.events.take_short_answer()?;
        self.outstanding = self.outstanding.saturating_sub(1);
        Some(answer)
    }

    /// Takes the next event, whether or not it is an answer.
    ///
    /// # Errors
    /// If the command queue has stopped, the event is corrupt, or there is none and some were lost.
    #[inline]
    pub fn take(&mut self) -> Result<Option<Event>, Error> {
        let event = self.events.take()?;
        match &event {
            Some(Event::CommandFailure(failure)) => {
                return Err(Error::CommandFailed(failure.return_code()));
            }
            Some(event) if is_answer(event) => {
                self.outstanding = self.outstanding.saturating_sub(1);
            }
            None if self.events.has_loss() => return Err(Error::EventsLost),
            _ => {}
        }
        Ok(event)
    }

    /// Submits, waits until nothing is outstanding, and returns the last answer. Other events are
    /// discarded.
    ///
    /// # Errors
    /// If the command is refused, or no answer comes in time.
    pub fn execute(
        &mut self,
        device: &dyn Supervisor,
        timeout: Duration,
        push: impl FnOnce(&mut CommandRing) -> Result<(), PushError>,
    ) -> Result<Event, Error> {
        device.check()?;
        self.commands.failure().map_or(Ok(()), |code| Err(Error::CommandFailed(code)))?;
        self.submit(push)?;
        let answer = device.scheduler().poll_for(timeout, || {
            while let Some(event) = self.take().transpose() {
                if event.is_err() || self.outstanding == 0 {
                    return Some(event);
                }
            }
            None
        });
        answer.unwrap_or_else(|| Err(device.explain_timeout("the answer to a command", timeout)))
    }
}

#[inline]
fn is_answer(event: &Event) -> bool {
    match (event, event.event_type()) {
        (_, EventType::ACK | EventType::REPLY | EventType::LINK | EventType::SEARCH) => true,
        (Event::TargetLong(event), EventType::UNLINK) => !event.auto_unlinked(),
        (Event::TargetLong(event), EventType::STATE_CHANGE) => !event.sc_nic_auto(),
        _ => false,
    }
}
