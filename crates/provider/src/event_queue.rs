//! Event queues, which tell of joins, and carry a program's own events.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use huygens_bus::lock;

use crate::abi::{Code, EventEntry, EventKind, EventQueueAttributes, Flags};
use crate::domain::Fabric;
use crate::error::{Error, LastExplanation, Result};
use crate::waiter::Waiter;

#[derive(Debug)]
pub(crate) struct EventQueue {
    events: Mutex<VecDeque<(EventKind, Vec<u8>)>>,
    /// They come before any event.
    failures: Mutex<VecDeque<(EventEntry, Error)>>,
    pub(crate) last_explanation: LastExplanation,
    pub(crate) waiter: Waiter,
    _fabric: Arc<Fabric>,
}

impl EventQueue {
    pub(crate) fn new(fabric: Arc<Fabric>, attributes: &EventQueueAttributes) -> Result<Self> {
        attributes.flags.only(Flags::WRITE | Flags::AFFINITY, "an event queue")?;
        Ok(Self {
            events: Mutex::default(),
            failures: Mutex::default(),
            last_explanation: LastExplanation::default(),
            waiter: Waiter::new(attributes.wait_obj)?,
            _fabric: fabric,
        })
    }

    pub(crate) fn write(&self, kind: EventKind, bytes: &[u8]) {
        lock(&self.events).push_back((kind, bytes.to_vec()));
        self.waiter.wake();
    }

    /// Tells of the end of something that an object was asked to do.
    pub(crate) fn report(&self, kind: EventKind, entry: EventEntry, result: Result) {
        let words = [entry.fid as u64, entry.context.0 as u64, entry.data];
        match result {
            Ok(()) => self.write(kind, words.map(u64::to_ne_bytes).as_flattened()),
            Err(error) => {
                lock(&self.failures).push_back((entry, error));
                self.waiter.wake();
            }
        }
    }

    /// The next event, if it has at most `room` bytes. With no timeout this waits for ever.
    pub(crate) fn read(
        &self,
        room: usize,
        flags: Flags,
        timeout: Option<Duration>,
    ) -> Result<(EventKind, Vec<u8>)> {
        let is_peek = !flags.only(Flags::PEEK, "reading an event")?.is_empty();
        let attempt = || {
            if !lock(&self.failures).is_empty() {
                return Some(Err(Error::routine(Code::EAVAIL)));
            }
            let mut events = lock(&self.events);
            match events.front()? {
                (_, bytes) if bytes.len() > room => Some(Err(Error::routine(Code::ETOOSMALL))),
                event if is_peek => Some(Ok(event.clone())),
                _ => events.pop_front().map(Ok),
            }
        };
        self.waiter.block(timeout, attempt).unwrap_or(Err(Error::AGAIN))
    }

    pub(crate) fn read_failure(&self, flags: Flags) -> Result<(EventEntry, Error)> {
        let is_peek = !flags.only(Flags::PEEK, "reading an error")?.is_empty();
        let mut failures = lock(&self.failures);
        if is_peek { failures.front().cloned() } else { failures.pop_front() }.ok_or(Error::AGAIN)
    }

    pub(crate) fn may_sleep(&self) -> Result<bool> {
        let may_sleep = self.waiter.can_leave_it_to_the_descriptor()?;
        let has_no_event = lock(&self.events).is_empty();
        Ok(may_sleep && has_no_event && lock(&self.failures).is_empty())
    }
}
