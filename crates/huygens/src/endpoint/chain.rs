//! Posting a chain: its writes, and behind them one request for the target's agent.
//!
//! Whatever else needs the agent is posted as a chain too: a write until commit, a flush to
//! persistence, a digest.

use huygens_cassini::command::MAX_REMOTE_OFFSET;

use super::conversation::{CHAIN_WRITE, Conversations, OpenChain};
use super::post::Prepared;
use super::{Endpoint, OperationId};
use crate::agent::CHAIN_INDEX;
use crate::agent::message::{ChainId, Extent, MAX_STEPS, MAX_WRITES, Request, Step, Steps};
use crate::operation::{Verb, Work};
use crate::region::Span;
use crate::{Access, Error, ErrorKind, Level, Operation, RemoteRegion};

/// The most slots of the command ring that a write takes: padding, and the two of an atomic.
pub(super) const RING_SLOTS_PER_WRITE: usize = 3;

/// A chain that has been checked, and of which nothing has been sent.
struct Plan<'scratch> {
    region: RemoteRegion,
    writes: &'scratch mut Vec<Prepared>,
    steps: Steps,
}

impl Endpoint {
    /// Whether the NIC alone cannot do `operation`.
    #[inline(always)]
    pub(super) fn needs_agent(&self, operation: &Operation<'_>) -> bool {
        match operation.work {
            Work::Chain(_) | Work::Digest(..) | Work::Verify(..) => true,
            // The NIC's flush would pass the stores that an agent has still to make.
            Work::Flush(_) if self.has_open_chain_on(operation.place.region) => true,
            _ => operation.level == Level::Commit && !operation.place.region.traits.is_steered,
        }
    }

    #[inline(never)]
    pub(super) fn submit_chain(&mut self, operation: &Operation<'_>) -> Result<OperationId, Error> {
        let mut writes = std::mem::take(&mut self.staged_writes);
        let mut plan =
            Plan { region: *operation.place.region, writes: &mut writes, steps: Steps::new() };
        let posted =
            self.plan(operation, &mut plan).and_then(|()| self.launch_chain(operation, plan));
        writes.clear();
        self.staged_writes = writes;
        posted
    }

    fn plan(&self, operation: &Operation<'_>, plan: &mut Plan<'_>) -> Result<(), Error> {
        let (members, is_chain) = match operation.work {
            Work::Chain(members) => (members, true),
            _ => (std::slice::from_ref(operation), false),
        };
        let is_write = |member: &&Operation<'_>| match member.work {
            Work::Put(_) | Work::Inject(_) | Work::Atomic(_) => true,
            Work::AtomicWrite(_) => !is_chain,
            _ => false,
        };
        let (writes, rest) = members.split_at(members.iter().take_while(is_write).count());
        if is_chain {
            self.check_chain(operation, members, writes.len())?;
        }
        let mut slots = self.free_slots.iter().rev();
        for write in writes {
            let &slot = slots.next().ok_or(Error::QUEUE_FULL)?;
            let prepared = self.prepare(write, slot)?;
            if write.level == Level::Commit {
                plan.steps.push(Step::Persist(plan.extent(prepared.span())));
            }
            plan.writes.push(prepared);
        }
        rest.iter().try_for_each(|member| self.plan_step(member, plan))?;
        if plan.steps.len() > MAX_STEPS {
            return Err(Error::invalid(format_args!(
                "a chain holds at most {MAX_STEPS} flushes, verifies and atomic writes; split it"
            )));
        }
        Ok(())
    }

    fn check_chain(
        &self,
        chain: &Operation<'_>,
        members: &[Operation<'_>],
        writes: usize,
    ) -> Result<(), Error> {
        let region = chain.place.region;
        self.check_connected(region)?;
        if !region.access.intersects(Access::SERVED_BY_AGENT) {
            let (needs, gives) = (Access::SERVED_BY_AGENT.describe(), region.access.describe());
            let message =
                format_args!("a chain needs one of {needs}, but the remote region gives {gives}");
            return Err(Error::new(ErrorKind::AccessDenied, message));
        }
        let most_writes = MAX_WRITES.min(self.slots.len());
        if writes > most_writes {
            return Err(Error::invalid(format_args!(
                "a chain on this endpoint holds at most {most_writes} writes, not {writes}; split it"
            )));
        }
        if chain.level == Level::Commit {
            return Err(Error::invalid("a chain has no level of its own; give its steps theirs"));
        }
        if members.iter().any(|member| member.place.region.identity() != region.identity()) {
            return Err(Error::invalid("a chain's steps must all be on its region; split it"));
        }
        Ok(())
    }

    fn plan_step(&self, member: &Operation<'_>, plan: &mut Plan<'_>) -> Result<(), Error> {
        let (offset, is_commit) = (member.place.offset, member.level == Level::Commit);
        let (step, length) = match member.work {
            Work::Flush(span) if is_commit => (Step::Persist(plan.extent(span)), 0),
            Work::Flush(span) => (Step::Flush(plan.extent(span)), 0),
            Work::Digest(span, algorithm) => (Step::Digest(plan.extent(span), algorithm), 0),
            Work::Verify(span, expected) => (Step::Verify(plan.extent(span), expected), 0),
            Work::AtomicWrite(atomic) => (Step::Store { offset, value: atomic.first as u64 }, 8),
            Work::Put(_) | Work::Inject(_) | Work::Atomic(_) => {
                return Err(Error::invalid(
                    "a chain's puts, injects and atomics must come first, since nothing can hold them back; start another chain",
                ));
            }
            Work::PutVectored(_) | Work::GetVectored(_) | Work::Batch(_) => {
                return Err(Error::invalid(format_args!(
                    "a {} cannot be part of a chain; make a step of each of its pieces",
                    member.kind()
                )));
            }
            Work::Get(_) | Work::FetchAtomic(_) | Work::Chain(_) => {
                return Err(Error::invalid(format_args!(
                    "a {} cannot be part of a chain; post it by itself",
                    member.verb().name()
                )));
            }
        };
        self.check_remote(member, length)?;
        plan.steps.push(step);
        if is_commit && matches!(step, Step::Store { .. }) {
            plan.steps.push(Step::Persist(step.extent()));
        }
        Ok(())
    }

    fn launch_chain(
        &mut self,
        operation: &Operation<'_>,
        plan: Plan<'_>,
    ) -> Result<OperationId, Error> {
        let Plan { region, writes, steps } = plan;
        let head = *self.free_slots.last().ok_or(Error::QUEUE_FULL)?;
        if self.conversations.is_none() {
            let conversations = self.domain.with_room(|| Conversations::start(self))?;
            self.conversations = Some(Box::new(conversations));
        }
        // One slot for the request, and one for a fence.
        if !self.queues.has_room(writes.len() + 1, writes.len() * RING_SLOTS_PER_WRITE + 2) {
            return Err(Error::QUEUE_FULL);
        }
        let id = OperationId::new(self.posted, head);
        let session = self.conversations.as_ref().map_or(0, |it| it.session);
        let request = Request {
            chain: ChainId { session, number: self.posted },
            oldest_unanswered: self.posted,
            sender: self.domain.0.address,
            region: region.match_bits,
            writes: writes.len() as u8,
            steps,
        };
        let spans = writes.iter().map(Prepared::span);
        self.unsynced.note_chain(&region, spans, &request.steps);
        // Fetching atomics write on another connection, which the request does not follow.
        self.must_fence |= self.fetching_atomics_in_flight > 0;
        let mut chain = OpenChain::new(id, operation, request);
        let destination = region.destination(CHAIN_INDEX);
        for (index, mut write) in writes.drain(..).enumerate() {
            let slot = write.pending.id.slot();
            write.command = (write.command.with_dfa(destination.address))
                .with_index_ext(destination.index_extension)
                .with_header_data(chain.request.chain.tag(index))
                .with_flush(false)
                .with_event_send_disable(true)
                .with_user_ptr(write.pending.id.0 | CHAIN_WRITE);
            self.launch(write)?;
            chain.slots.push(slot);
        }
        if chain.slots.is_empty() {
            chain.slots.extend(self.free_slots.pop());
        }
        self.posted += 1;
        self.open_chain(chain);
        Ok(id)
    }
}

impl Plan<'_> {
    /// A descriptor that claims the greatest length does not know where its region ends.
    fn extent(&self, span: Span) -> Extent {
        let is_open = span.end == MAX_REMOTE_OFFSET && self.region.length == MAX_REMOTE_OFFSET;
        Extent { start: span.start, end: if is_open { Extent::TO_THE_END } else { span.end } }
    }
}

impl Step {
    pub(crate) fn verb(self) -> Verb {
        match self {
            Self::Flush(_) => Verb::Flush,
            Self::Persist(_) => Verb::Persist,
            Self::Digest(..) | Self::Verify(..) => Verb::Verify,
            Self::Store { .. } => Verb::Atomic,
        }
    }
}
