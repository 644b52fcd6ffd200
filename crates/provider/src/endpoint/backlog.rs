//! Tagged receives for which the NIC has no room. MPI cannot wait to post one, since what would
//! free a place may come only after it, so they wait here and go to the NIC in order.
//!
//! Until then their messages are unexpected ones, which are probed for. That is slow, but lets a
//! receive end while all those before it are still waiting.

use std::collections::VecDeque;

use huygens::{Claim, Envelope, Incoming, Peer, Selector};
use smallvec::SmallVec;

use super::ledger::Pending;
use super::{Active, Match};
use crate::abi::{Code, Context};
use crate::error::{Error, Result};
use crate::ffi::Buffer;
use crate::offer::{MAX_PARTS, MAX_RECEIVES};
use crate::region::Part;

/// The rest of the messenger's places are for plain receives, and for messages that are claimed.
const MAX_POSTED: usize = MAX_RECEIVES - 256;
const PROBES_PER_TURN: usize = 32;

/// The messages that a receive takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wanted {
    pub(super) tags: Option<Match>,
    pub(super) source: Option<Peer>,
}

impl Wanted {
    #[inline(always)]
    pub(super) fn selector(self) -> Selector {
        let selector = self.tags.map_or(Selector::plain(), |Match { tag, ignored }| {
            Selector::tagged(tag & !ignored).ignoring(ignored)
        });
        self.source.map_or(selector, |source| selector.sent_by(source))
    }

    fn takes(self, message: &Envelope) -> bool {
        self.tags.zip(message.tag).is_some_and(|(it, tag)| (it.tag ^ tag) & !it.ignored == 0)
            && self.source.is_none_or(|source| source == message.source)
    }
}

#[derive(Debug)]
struct Waiting {
    wanted: Wanted,
    /// A descriptor need not outlast its call, so these go through the cache.
    buffers: SmallVec<[Buffer; 1]>,
    /// Its message, if there was then no room to receive that.
    claim: Option<Claim>,
    pending: Pending,
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Oldest first.
    waiting: VecDeque<Waiting>,
    /// How many receives the messenger has.
    pub(super) posted: usize,
    /// The one to probe for next.
    cursor: usize,
}

impl Backlog {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether a new tagged receive must wait its turn.
    #[inline]
    pub(super) fn is_needed(&self) -> bool {
        self.posted >= MAX_POSTED || !self.is_empty()
    }

    pub(super) fn push(&mut self, parts: &[Part<'_>], wanted: Wanted, pending: Pending) {
        let buffers = parts.iter().map(|part| part.buffer).collect();
        self.waiting.push_back(Waiting { wanted, buffers, claim: None, pending });
    }

    /// Takes out a receive that has this context, and no message yet.
    pub(super) fn cancel(&mut self, context: Context) -> Option<Pending> {
        let is_it = |it: &Waiting| it.pending.context == context && it.claim.is_none();
        let Waiting { pending, .. } = self.waiting.remove(self.waiting.iter().position(is_it)?)?;
        Some(Pending { result: Err(Error::routine(Code::ECANCELED)), ..pending })
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Pending> {
        self.waiting.drain(..).map(|it| it.pending)
    }

    fn oldest_that_takes(&self, message: &Envelope) -> Option<usize> {
        self.waiting.iter().position(|it| it.claim.is_none() && it.wanted.takes(message))
    }
}

impl Active {
    /// Posts those that now have room, and if nothing else is happening, probes for a few others.
    #[cold]
    pub(super) fn tend_backlog(&mut self, is_idle: bool) {
        while self.backlog.posted < MAX_POSTED && !self.backlog.is_empty() {
            if self.post_waiting(0).is_err() {
                return;
            }
        }
        for _ in (0..PROBES_PER_TURN).filter(|_| is_idle) {
            let Some(place) = self.backlog.cursor.checked_rem(self.backlog.waiting.len()) else {
                return;
            };
            self.backlog.cursor = place + 1;
            if self.serve(place).is_err() {
                return;
            }
        }
    }

    /// Like a probe, but passes over the messages that are for receives in the backlog.
    pub(super) fn probe_past_backlog(&mut self, selector: Selector) -> Result<Option<Envelope>> {
        loop {
            let found = self.messenger.probe(selector)?;
            match found.and_then(|message| self.backlog.oldest_that_takes(&message)) {
                Some(place) => self.serve(place)?,
                None => return Ok(found),
            }
        }
    }

    /// If there is a message for the receive at `place`, ends its wait or an older one's.
    fn serve(&mut self, mut place: usize) -> Result {
        while self.backlog.waiting[place].claim.is_none() {
            let selector = self.backlog.waiting[place].wanted.selector();
            let Some(message) = self.messenger.probe(selector)? else { return Ok(()) };
            match self.backlog.oldest_that_takes(&message).filter(|&oldest| oldest < place) {
                // That one may in turn prefer an older message.
                Some(older) => place = older,
                None => self.backlog.waiting[place].claim = self.messenger.claim(selector)?,
            }
        }
        self.post_waiting(place)
    }

    /// Fails only for lack of room. Any other failure ends the receive.
    fn post_waiting(&mut self, place: usize) -> Result {
        let Waiting { wanted, ref buffers, claim, ref pending } = self.backlog.waiting[place];
        let parts: SmallVec<[_; MAX_PARTS]> =
            buffers.iter().map(|&buffer| Part { buffer, region: None }).collect();
        let pending = pending.clone();
        let result = self.post_receive(&parts, pending, |sink| match claim {
            Some(claim) => Incoming::claimed(sink, claim),
            None => Incoming::new(sink, wanted.selector()),
        });
        if result.as_ref().is_err_and(Error::is_again) {
            return result;
        }
        if let Some(Waiting { pending, .. }) = self.backlog.waiting.remove(place)
            && result.is_err()
        {
            self.ledger.conclude(Pending { result, ..pending });
        }
        Ok(())
    }
}
