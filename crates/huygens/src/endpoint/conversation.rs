//! Seeing chains through: the NIC's answers, the agent's reply, and asking again.
//!
//! The NIC vouches only for a request's arrival. So a chain that hears nothing repeats its request,
//! which an agent answers without running it twice, and gives up after the peer timeout.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use huygens_bus::{DmaAccess, Signal, Timestamp, Worker};
use huygens_cassini::ReturnCode;
use huygens_objects::Mapping;
use smallvec::SmallVec;

use super::completion::{Returned, Summary};
use super::{Completion, Endpoint, OperationId};
use crate::agent::message::{
    Extent, Failure, MAX_REQUEST_BYTES, MAX_WRITES, Reason, Reply, Request, Status, Step,
};
use crate::agent::{Agent, MESSAGE_INDEX, Mailbox, message_command};
use crate::error::Lift;
use crate::operation::Verb;
use crate::{Digest, Error, ErrorKind, Operation, RemoteRegion};

/// Bits of a user pointer, above any slot's number, that mark the commands of a chain.
pub(super) const CHAIN_WRITE: u64 = 1 << 14;
const CHAIN_REQUEST: u64 = 1 << 15;

/// How often a silent agent is asked within the peer timeout.
const ASKINGS: u32 = 4;
/// The first wait after "not yet". It doubles.
const FIRST_BACKOFF: Duration = Duration::from_micros(20);

/// An endpoint's dealings with agents.
#[derive(Debug)]
pub(super) struct Conversations {
    pub(super) session: u64,
    /// By rising number.
    open: VecDeque<OpenChain>,
    /// How many of them have ended.
    ended: usize,
    /// None of them is due before this.
    next_due: Option<Timestamp>,
    /// A request's place is that of its chain's first slot.
    bounce: Mapping,
    encoded: Vec<u8>,
    replies: Vec<Reply>,
    alarm: Box<dyn Worker>,
    mailbox: Arc<Mailbox>,
    agent: Arc<Agent>,
}

/// A chain that is under way.
#[derive(Debug)]
pub(super) struct OpenChain {
    id: OperationId,
    context: u64,
    is_quiet: bool,
    region: RemoteRegion,
    pub(super) request: Request,
    /// One for each write, and at least one. They are all held until it ends.
    pub(super) slots: SmallVec<[u16; MAX_WRITES]>,
    /// Its commands that the NIC has not answered. It neither ends nor asks again before they are.
    commands: usize,
    /// A write met no list entry: the key is unknown, or the agent's event queue was full.
    has_unmatched_write: bool,
    /// The wait before asking again, if the last word was "not yet".
    backoff: Option<Duration>,
    /// When it asks again, and how long it will then have waited since its last asking.
    due: Option<(Timestamp, Duration)>,
    /// Without a sign of progress. It adds up waits, so that being descheduled costs only one.
    waited: Duration,
    result: Option<Result<Option<Digest>, Error>>,
}

impl Conversations {
    pub(super) fn start(endpoint: &Endpoint) -> Result<Self, Error> {
        let domain = &endpoint.domain;
        let agent = domain.agent()?;
        let bounce = domain.0.nic.allocate_memory(endpoint.slots.len() * MAX_REQUEST_BYTES);
        let bounce = domain.0.nic.map(bounce.lift()?, DmaAccess::Read).lift()?;
        let (session, mailbox) = agent.start_session();
        let alarm = Arc::downgrade(&mailbox);
        Ok(Self {
            session,
            open: VecDeque::new(),
            ended: 0,
            next_due: None,
            bounce,
            encoded: Vec::with_capacity(MAX_REQUEST_BYTES),
            replies: Vec::new(),
            alarm: domain.0.host.persistence.worker(alarm),
            mailbox,
            agent,
        })
    }

    /// When the endpoint must look at its chains again, even if nothing has arrived.
    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.next_due.filter(|_| !self.open.is_empty())
    }

    /// Has the next reply raise `signal`. Returns false if one is there already.
    pub(super) fn arm(&self, signal: &Arc<Signal>) -> bool {
        self.open.is_empty() || self.mailbox.arm(signal)
    }

    /// Has the armed signal raised in time, for a sleeper whose timeout is not ours to set.
    pub(super) fn set_alarm(&self, now: Timestamp) -> Result<(), Error> {
        self.next_due().map_or(Ok(()), |due| self.alarm.wake(now.until(due)).lift())
    }

    /// Applies `change` to a chain, if it is open, and works out what comes next for it.
    fn update(
        &mut self,
        number: u64,
        clock: Clock,
        change: impl FnOnce(&mut OpenChain),
    ) -> Option<()> {
        let place = self.open.binary_search_by_key(&number, |chain| chain.request.chain.number);
        let chain = &mut self.open[place.ok()?];
        let had_ended = chain.has_ended();
        change(chain);
        self.ended += usize::from(chain.has_ended() && !had_ended);
        if chain.commands == 0 && chain.result.is_none() {
            let wait = chain.backoff.unwrap_or(Duration::MAX).min(clock.peer_timeout / ASKINGS);
            let (due, _) = *chain.due.get_or_insert((clock.now + wait, wait));
            self.next_due = Some(self.next_due.map_or(due, |other| other.min(due)));
        }
        Some(())
    }
}

impl Drop for Conversations {
    fn drop(&mut self) {
        self.agent.end_session(self.session);
    }
}

#[derive(Clone, Copy)]
struct Clock {
    now: Timestamp,
    peer_timeout: Duration,
}

impl OpenChain {
    pub(super) fn new(id: OperationId, operation: &Operation<'_>, request: Request) -> Self {
        Self {
            id,
            context: operation.context,
            is_quiet: operation.is_quiet,
            region: *operation.place.region,
            commands: request.writes.into(),
            request,
            slots: SmallVec::new(),
            has_unmatched_write: false,
            backoff: None,
            due: None,
            waited: Duration::ZERO,
            result: None,
        }
    }

    fn has_ended(&self) -> bool {
        self.commands == 0 && self.result.is_some()
    }

    /// The bytes that its steps concern, where that is known.
    fn bytes(&self) -> u64 {
        (0..self.request.steps.len()).map(|step| self.summary(step).length).sum()
    }

    fn summary(&self, step: usize) -> Summary {
        let step = self.request.steps.get(step).copied();
        let Extent { start, end } = step.map_or(Extent { start: 0, end: 0 }, Step::extent);
        let length = if end == Extent::TO_THE_END { 0 } else { end - start };
        let verb = step.map_or(Verb::Chain, Step::verb);
        Summary { verb, node: self.region.node(), offset: start, length }
    }

    /// The first outcome stands.
    fn end(&mut self, result: Result<Option<Digest>, Error>) {
        self.result.get_or_insert(result);
    }

    fn hear_from_nic(&mut self, write: Option<Summary>, code: ReturnCode) {
        self.commands = self.commands.saturating_sub(1);
        let summary = write.unwrap_or_else(|| self.summary(0));
        match code {
            ReturnCode::OK => {}
            ReturnCode::ENTRY_NOT_FOUND if write.is_some() => self.has_unmatched_write = true,
            ReturnCode::ENTRY_NOT_FOUND => self.back_off(),
            // A domain that has no region for an agent has not started one.
            ReturnCode::PTLTE_NOT_FOUND => {
                self.end(Err(summary.explain_reason(Reason::UnknownKey, None)));
            }
            _ => self.end(Err(summary.explain(code))),
        }
    }

    fn hear_from_agent(&mut self, status: Status) {
        match status {
            Status::NotYet if self.has_unmatched_write => self.end(Err(self.overrun())),
            Status::NotYet => self.back_off(),
            Status::Working => (self.backoff, self.due, self.waited) = (None, None, Duration::ZERO),
            Status::Ended(outcome) => {
                let result = outcome.map_err(|Failure { step, reason }| {
                    let expected = match self.request.steps.get(usize::from(step)) {
                        Some(&Step::Verify(_, expected)) => Some(expected),
                        _ => None,
                    };
                    self.summary(step.into()).explain_reason(reason, expected)
                });
                self.end(result);
            }
        }
    }

    fn back_off(&mut self) {
        // Doubling the whole wait so far needs no count of the tries.
        (self.backoff, self.due) = (Some(self.waited.max(FIRST_BACKOFF)), None);
    }

    fn give_up(&mut self) {
        let error = if self.backoff.is_some() {
            self.overrun()
        } else {
            let reason = "its agent did not answer; check that its process is running, or raise peer_timeout";
            self.summary(0).fail(ErrorKind::Unreachable, reason)
        };
        self.end(Err(error));
    }

    fn overrun(&self) -> Error {
        let reason = "its agent had no room for the chain, and ran none of it; post it again";
        self.summary(0).fail(ErrorKind::Exhausted, reason)
    }
}

impl Endpoint {
    #[inline]
    pub(super) fn has_open_chains(&self) -> bool {
        self.conversations.as_ref().is_some_and(|conversations| !conversations.open.is_empty())
    }

    pub(super) fn has_open_chain_on(&self, region: &RemoteRegion) -> bool {
        let mut open = self.conversations.iter().flat_map(|conversations| &conversations.open);
        open.any(|chain| chain.region.identity() == region.identity())
    }

    fn clock(&self) -> Clock {
        Clock { now: self.domain.0.host.scheduler.now(), peer_timeout: self.domain.0.peer_timeout }
    }

    /// Sends the request of a chain whose writes have just been launched.
    pub(super) fn open_chain(&mut self, chain: OpenChain) {
        let number = chain.request.chain.number;
        self.bytes_in_flight += chain.bytes();
        if let Some(conversations) = &mut self.conversations {
            conversations.open.push_back(chain);
            let place = conversations.open.len() - 1;
            self.ask(place, number);
        }
    }

    /// If the ring is full, the chain tries again as after "not yet".
    fn ask(&mut self, place: usize, number: u64) -> Option<()> {
        let clock = self.clock();
        let conversations = self.conversations.as_mut()?;
        let Conversations { open, bounce, encoded, .. } = &mut **conversations;
        let region = open[place].region;
        let oldest = open.iter().find(|chain| chain.region.identity() == region.identity())?;
        open[place].request.oldest_unanswered = oldest.request.chain.number;
        let chain = &open[place];
        chain.request.encode(encoded);
        let offset = usize::from(chain.id.slot()) * MAX_REQUEST_BYTES;
        bounce.memory().bytes(offset, MAX_REQUEST_BYTES)?.copy_from(encoded);
        let destination = region.destination(MESSAGE_INDEX);
        let command = message_command(&self.domain.0.address, bounce, &self.event_queue)
            .with_dfa(destination.address)
            .with_index_ext(destination.index_extension)
            .with_local_addr(bounce.address().offset(offset as u64))
            .with_request_len(encoded.len() as u32)
            // Where the writes keep their order and visible means persistent, the events of their
            // success say all that a flush would.
            .with_flush(!region.traits.is_steered || region.traits.is_relaxed)
            .with_user_ptr(chain.id.0 | CHAIN_REQUEST);
        // A fence that is pending when a request is repeated belongs to a later operation.
        let must_fence = self.must_fence && chain.waited.is_zero();
        let pushed = self.queues.submit(|ring| {
            if must_fence {
                ring.push_fence()?;
            }
            ring.push_dma(command)
        });
        self.must_fence &= !must_fence;
        conversations.update(number, clock, |chain| match pushed {
            Ok(()) => (chain.commands, chain.backoff) = (chain.commands + 1, None),
            Err(_) => chain.back_off(),
        })
    }

    /// Takes the NIC's answer to a command of a chain. `None` if `user_pointer` names none.
    #[cold]
    pub(super) fn answer_chain(&mut self, user_pointer: u64, code: ReturnCode) -> Option<()> {
        let id = OperationId(user_pointer & !(CHAIN_WRITE | CHAIN_REQUEST));
        let write = match user_pointer ^ id.0 {
            CHAIN_WRITE => Some(self.slots.get(usize::from(id.slot()))?.as_ref()?.summary),
            CHAIN_REQUEST => None,
            _ => return None,
        };
        let clock = self.clock();
        self.conversations
            .as_mut()?
            .update(id.sequence(), clock, |chain| chain.hear_from_nic(write, code))
    }

    /// Takes the agents' replies, repeats the requests that are due, and gives the next completion.
    #[inline(never)]
    pub(super) fn tend_chains(&mut self) -> Option<Completion> {
        let clock = self.clock();
        let conversations = self.conversations.as_mut()?;
        let mut replies = std::mem::take(&mut conversations.replies);
        conversations.mailbox.collect(&mut replies);
        for Reply { chain, status } in replies.drain(..) {
            conversations.update(chain.number, clock, |chain| chain.hear_from_agent(status));
        }
        conversations.replies = replies;
        if conversations.next_due.take_if(|due| *due <= clock.now).is_some() {
            for place in 0..conversations.open.len() {
                self.ask_again_if_due(place, clock);
            }
        }
        loop {
            let conversations = self.conversations.as_mut().filter(|it| it.ended > 0)?;
            conversations.ended -= 1;
            let place = conversations.open.iter().position(OpenChain::has_ended)?;
            let chain = conversations.open.remove(place)?;
            if let Some(completion) = self.complete_chain(chain) {
                return Some(completion);
            }
        }
    }

    fn ask_again_if_due(&mut self, place: usize, clock: Clock) -> Option<()> {
        let conversations = self.conversations.as_mut()?;
        let chain = &mut conversations.open[place];
        let (number, is_waiting) = (chain.request.chain.number, chain.result.is_none());
        let Some((_, wait)) = chain.due.take_if(|&mut (due, _)| is_waiting && due <= clock.now)
        else {
            return conversations.update(number, clock, |_| {});
        };
        chain.waited += wait;
        if chain.waited >= clock.peer_timeout {
            return conversations.update(number, clock, OpenChain::give_up);
        }
        self.ask(place, number)
    }

    fn complete_chain(&mut self, chain: OpenChain) -> Option<Completion> {
        self.bytes_in_flight -= chain.bytes();
        for &slot in &chain.slots {
            let write = self.slots[usize::from(slot)].take();
            self.bytes_in_flight -= write.map_or(0, |write| write.summary.length);
            self.free_slots.push(slot);
        }
        let changes_memory = chain.request.writes > 0
            || chain.request.steps.iter().any(|step| step.verb() != Verb::Verify);
        let (result, returned) = match chain.result? {
            Ok(_) if chain.is_quiet => return None,
            Ok(digest) => (Ok(()), digest.map_or(Returned::Nothing, Returned::Digest)),
            Err(error) => {
                if changes_memory {
                    self.unsynced.note_failure(&error);
                }
                (Err(error), Returned::Nothing)
            }
        };
        Some(Completion { id: chain.id, context: chain.context, result, returned })
    }
}
