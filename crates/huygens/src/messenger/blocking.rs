//! The forms of sending and receiving that wait.

use std::time::Duration;

use super::engine::Engine;
use super::{Envelope, Incoming, MessageCompletion, MessageEvent, MessageId, Messenger, Outgoing};
use crate::{Error, ErrorKind};

impl Messenger {
    /// Sends, and waits for the completion, which no other thread can take.
    ///
    /// # Errors
    /// If the send is not valid or fails. After [`ErrorKind::TimedOut`] it is still under way, and
    /// will have a completion. After [`ErrorKind::QueueFull`] there was no room for all of `timeout`.
    pub fn send(&self, outgoing: Outgoing<'_>, timeout: Duration) -> Result<(), Error> {
        let stage = self.gather(&outgoing)?;
        let outgoing = outgoing.staged_in(stage.as_ref());
        let (id, left) = self.post_patiently(timeout, |engine| {
            engine.post_send(&outgoing, true, &self.handle.domain)
        })?;
        let completion = self.finish(id, left)?;
        completion.map_or_else(|| Err(give_up("send", timeout)), |it| it.result)
    }

    /// Receives one message, and waits for it. No other thread can take the completion.
    ///
    /// # Errors
    /// If the receive is not valid or fails. [`ErrorKind::Cancelled`] means that no message came
    /// within `timeout`. Others are as for [`Self::send`].
    pub fn receive(&self, incoming: Incoming<'_>, timeout: Duration) -> Result<Envelope, Error> {
        let mut sink = Some(self.sink_of(&incoming)?);
        if incoming.min_free.is_some() {
            return Err(Error::invalid("a receive for multiple messages cannot block; post it"));
        }
        let (id, left) = self.post_patiently(timeout, |engine| {
            engine.post_receive(&incoming, (&mut sink, None), true, &self.handle.domain)
        })?;
        let has_ended =
            |engine: &mut Engine| engine.shop.completions.reserved.get(&id)?.as_ref().map(drop);
        if self.handle.block(left, has_ended)?.is_none() {
            self.cancel(id)?;
        }
        match self.finish(id, self.patience())?.map(|it| (it.event, it.result)) {
            Some((MessageEvent::Received { envelope, .. }, result)) => result.map(|()| envelope),
            Some((_, Err(error))) if error.kind() != ErrorKind::Cancelled => Err(error),
            Some(_) => Err(Error::new(
                ErrorKind::Cancelled,
                format_args!("no message came within {timeout:?}, so the receive was cancelled"),
            )),
            None => Err(give_up("receive", timeout)),
        }
    }

    /// Also returns what is left of `timeout`.
    fn post_patiently(
        &self,
        timeout: Duration,
        mut post: impl FnMut(&mut Engine) -> Result<MessageId, Error>,
    ) -> Result<(MessageId, Duration), Error> {
        let is_full = |outcome: &Result<_, Error>| {
            outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::QueueFull)
        };
        let first = self.post(&mut post);
        if !is_full(&first) {
            return Ok((first?, timeout));
        }
        let deadline = self.handle.scheduler().now() + timeout;
        let posted =
            self.handle.block(timeout, |engine| Some(post(engine)).filter(|it| !is_full(it)))?;
        Ok((posted.unwrap_or(first)?, self.handle.scheduler().now().until(deadline)))
    }

    /// Waits for a reserved completion. One that does not come in time is left for anyone to take.
    fn finish(&self, id: MessageId, timeout: Duration) -> Result<Option<MessageCompletion>, Error> {
        let waited = self
            .handle
            .block(timeout, |engine| engine.shop.completions.reserved.get(&id)?.as_ref().map(drop));
        let completion = self
            .handle
            .with(|engine| Ok(engine.shop.completions.reserved.remove(&id).flatten()))?;
        waited.map(|_| completion)
    }

    pub(super) fn patience(&self) -> Duration {
        3 * self.handle.domain.0.peer_timeout + Duration::from_secs(10)
    }
}

fn give_up(what: &str, timeout: Duration) -> Error {
    let message =
        format_args!("the {what} is still under way after {timeout:?}; poll for its completion");
    Error::new(ErrorKind::TimedOut, message)
}
