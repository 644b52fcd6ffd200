//! Waiting for completions: polling for a short while, then sleeping on the queue's interrupt.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use huygens_bus::{InterruptTarget, Signal};

use super::{Completion, Endpoint};
use crate::error::Lift;
use crate::{Error, ErrorKind};

/// About what going to sleep and being woken costs both sides, many times over.
pub(crate) const POLL_BEFORE_SLEEPING: Duration = Duration::from_micros(200);
/// An agent's reply wakes two threads in turn, which after a fast disk's sync is much of the wait.
const POLL_FOR_AN_AGENT: Duration = Duration::from_millis(1);
/// On a card a check takes a few microseconds.
const EMPTY_POLLS_PER_CHECK: u16 = 4096;
/// Slower than any working fabric, in bytes a second.
const SLOWEST_TRANSFER: u64 = 1 << 20;

impl Endpoint {
    /// Takes a completion, sleeping until there is one. Gives `None` after `timeout`.
    ///
    /// # Errors
    /// If the device has failed. An operation's own failure is in its completion.
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Completion>, Error> {
        self.block(timeout, Self::take_ready)
    }

    /// Waits until no operation is under way, quiet ones included. Their completions are kept for
    /// [`Self::poll`].
    ///
    /// # Errors
    /// If the device has failed, or stays silent for far longer than the peer timeout.
    pub fn wait_until_idle(&mut self) -> Result<(), Error> {
        self.block_patiently(|endpoint| {
            endpoint.collect()?;
            Ok((endpoint.in_flight() == 0).then_some(()))
        })
    }

    /// A descriptor for `poll` or `epoll`. After [`Self::prepare_to_sleep`] has returned true, it
    /// becomes readable when there may be a completion. Do not read from it.
    ///
    /// # Errors
    /// If the process is out of descriptors, or the NIC of interrupts.
    pub fn wait_descriptor(&self) -> Result<BorrowedFd<'_>, Error> {
        Ok(self.signal()?.as_fd())
    }

    /// Call before each sleep on [`Self::wait_descriptor`]. If it returns false, do not sleep:
    /// poll until there is no completion, and ask again.
    ///
    /// # Errors
    /// As for [`Self::wait_descriptor`].
    pub fn prepare_to_sleep(&mut self) -> Result<bool, Error> {
        self.domain.check_process()?;
        self.collect()?;
        let may_sleep = self.ready.is_empty() && self.arm()?;
        if may_sleep {
            self.domain.0.nic.check().lift()?;
            let scheduler = &self.domain.0.host.scheduler;
            self.conversations.as_ref().map_or(Ok(()), |it| it.set_alarm(scheduler.now()))?;
            scheduler.hand_over();
        }
        Ok(may_sleep)
    }

    fn signal(&self) -> Result<&Arc<Signal>, Error> {
        self.domain.check_process()?;
        if let Some(signal) = self.signal.get() {
            return Ok(signal);
        }
        let fresh = Arc::new(Signal::new().lift()?);
        // Taking the vector is what can fail. If two threads race here, both then route the winner.
        self.event_queue.set_interrupt(InterruptTarget::Ignore).lift()?;
        let signal = self.signal.get_or_init(|| fresh);
        self.event_queue.set_interrupt(InterruptTarget::Raise(Arc::clone(signal))).lift()?;
        Ok(signal)
    }

    /// Returns false if the NIC or an agent has already reported something.
    fn arm(&mut self) -> Result<bool, Error> {
        let signal = self.signal()?;
        signal.take();
        let has_no_reply = self.conversations.as_ref().is_none_or(|it| it.arm(signal));
        self.is_armed = true;
        Ok(self.queues.events().arm() && has_no_reply)
    }

    /// Has someone else's `signal` raised by the next event. Returns false if there is one already.
    pub(crate) fn arm_for(&mut self, signal: &Arc<Signal>) -> Result<bool, Error> {
        self.event_queue.set_interrupt(InterruptTarget::Raise(Arc::clone(signal))).lift()?;
        self.launch_deferred();
        self.is_armed = true;
        Ok(self.ready.is_empty() && self.queues.events().arm())
    }

    /// Now and then, finds out whether there is nothing because the device has failed.
    #[inline]
    pub(super) fn note_empty_poll(&mut self) -> Result<(), Error> {
        self.empty_polls = self.empty_polls.wrapping_add(1);
        let is_due = self.empty_polls.is_multiple_of(EMPTY_POLLS_PER_CHECK);
        if is_due { self.domain.0.nic.check().lift() } else { Ok(()) }
    }

    /// An armed queue would cost a system call after every acknowledgement.
    #[cold]
    pub(super) fn disarm(&mut self) {
        self.is_armed = false;
        self.queues.events().disarm();
    }

    /// Blocks for as long as the operations under way could need. Each ends by itself, if only by
    /// timing out, so this deadline is met only when the NIC, or a peer's storage, does nothing.
    #[inline]
    pub(super) fn block_patiently<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        loop {
            let transfer = Duration::from_secs(self.bytes_in_flight / SLOWEST_TRANSFER + 1);
            let timeout = 3 * self.domain.0.peer_timeout + transfer;
            let before = self.in_flight();
            if let Some(value) = self.block(timeout, &mut attempt)? {
                return Ok(value);
            }
            if self.in_flight() >= before && self.has_open_chains() {
                let message = format_args!(
                    "a flush, verify or chain is still under way after {timeout:?}; check the peer's storage, or raise peer_timeout"
                );
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
            if self.in_flight() >= before {
                let explanation =
                    self.domain.0.nic.explain_timeout("an operation to complete", timeout);
                return Err(Error::new(ErrorKind::TimedOut, explanation));
            }
        }
    }

    #[inline]
    fn block<T>(
        &mut self,
        timeout: Duration,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        self.domain.check_process()?;
        let scheduler = Arc::clone(&self.domain.0.host.scheduler);
        let polling = if self.has_open_chains() { POLL_FOR_AN_AGENT } else { POLL_BEFORE_SLEEPING };
        let polling = timeout.min(polling);
        let mut deadline = None;
        loop {
            if let Some(outcome) = scheduler.poll_for(polling, || attempt(self).transpose()) {
                return outcome.map(Some);
            }
            self.domain.0.nic.check().lift()?;
            let now = scheduler.now();
            let deadline = *deadline.get_or_insert(now + timeout.saturating_sub(polling));
            if now >= deadline {
                return Ok(None);
            }
            // With no descriptor or interrupt to be had, polling on still works.
            if self.arm().unwrap_or(false)
                && let Some(signal) = self.signal.get()
            {
                let due = self.conversations.as_ref().and_then(|it| it.next_due());
                // A device that has gone, or was reset, does not interrupt to say so.
                let check = (self.in_flight() > 0).then(|| now + self.domain.0.peer_timeout / 4);
                scheduler.sleep(signal, due.into_iter().chain(check).fold(deadline, Ord::min));
            }
        }
    }
}
