//! Posting collectives and taking their completions.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::engine::{Engine, State};
use super::plan::Plan;
use super::request::switch_opcode;
use super::run::Run;
use super::seat::{Ending, GroupName, Seat};
use super::{Collective, ElementType, Elements, Members, Rank, Reduction};
use crate::endpoint::POLL_BEFORE_SLEEPING;
use crate::hooks::Reporter;
use crate::{Access, Call, Error, OperationKind, Region, Registration, Support};

/// Work areas are whole pages, so that most collectives can reuse any.
const WORK_AREA_STEP: usize = 4096;
/// Larger work areas are not kept for the next collective.
const LARGEST_SPARE: usize = 16 << 20;

/// Names one posted collective among those of its group. It is the same on every member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CollectiveId(pub(super) u64);

/// The end of a collective on this member.
#[derive(Debug)]
#[must_use = "the collective may have failed"]
#[non_exhaustive]
pub struct CollectiveCompletion {
    /// What posting it returned.
    pub id: CollectiveId,
    /// Its [context](Collective::with_context).
    pub context: u64,
    /// This member's output, which is empty if it has none.
    pub result: Result<Elements, Error>,
}

/// This domain's membership of a group, which [`Domain::join`](crate::Domain::join) gives.
///
/// Collectives move on while any group of the domain is polled or waited on. If one fails, so does
/// the group, on every member. Dropping it leaves at once, which fails what is still under way.
///
/// ```
/// use huygens::{Domain, Error, JoinOptions, Members, Reduction};
///
/// let domains = [Domain::open()?, Domain::open()?, Domain::open()?];
/// let members = Members::new(domains.iter().map(Domain::address))?;
///
/// // Each member is usually a process.
/// let take_part = |domain: &Domain| -> Result<u64, Error> {
///     let mut group = domain.join(&members, JoinOptions::default())?;
///     let mut sum = [10 * group.rank().0 as u64];
///     group.allreduce(&mut sum, Reduction::Sum)?;
///     group.leave().map(|()| sum[0])
/// };
/// let sums = std::thread::scope(|scope| {
///     let threads = domains.each_ref().map(|domain| scope.spawn(|| take_part(domain)));
///     threads.map(|thread| thread.join().unwrap())
/// });
/// for sum in sums {
///     assert_eq!(sum?, 30);
/// }
/// # Ok::<(), huygens::Error>(())
/// ```
#[derive(Debug)]
pub struct Group {
    name: GroupName,
    members: Members,
    rank: Rank,
    depth: usize,
    switch_bytes: usize,
    posted: u64,
    under_way: BTreeMap<CollectiveId, Posted>,
    pub(super) ready: VecDeque<CollectiveCompletion>,
    spare_work_areas: Vec<Region>,
    reporter: Option<Reporter>,
    engine: Arc<Engine>,
}

#[derive(Debug)]
struct Posted {
    element: ElementType,
    context: u64,
    has_output: bool,
    call: Option<Call<'static>>,
}

impl Group {
    /// One that can only vote, until it is [opened](Self::open).
    pub(super) fn new(
        engine: Arc<Engine>,
        name: GroupName,
        members: Members,
        rank: Rank,
        depth: usize,
    ) -> Self {
        let (under_way, ready, spare_work_areas) = Default::default();
        let (switch_bytes, posted, reporter) = (0, 0, None);
        Self {
            name,
            members,
            rank,
            depth,
            switch_bytes,
            posted,
            under_way,
            ready,
            spare_work_areas,
            reporter,
            engine,
        }
    }

    pub(super) fn open(&mut self, all_have_a_tree: bool) -> Result<(), Error> {
        let mut state = self.engine.lock()?;
        let offload = &mut state.seat(self.name).offload;
        let unwanted = offload.take_if(|_| !all_have_a_tree);
        self.switch_bytes = offload.as_ref().map_or(0, super::offload::Offload::capacity);
        drop(state);
        drop(unwanted);
        self.reporter = self.engine.domain.reporter();
        Ok(())
    }

    /// Its members.
    pub fn members(&self) -> &Members {
        &self.members
    }

    /// This member's rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The largest collective that is offloaded, in bytes. It is 0 if the group has no tree.
    pub fn switch_bytes(&self) -> usize {
        self.switch_bytes
    }

    /// How many collectives are under way.
    pub fn in_flight(&self) -> usize {
        self.under_way.len()
    }

    /// How it would do a collective on `count` elements: in the switch, in software, or not at all.
    pub fn support(
        &self,
        kind: OperationKind,
        reduction: Option<Reduction>,
        element: ElementType,
        count: usize,
    ) -> Support {
        let bytes = count.saturating_mul(element.bytes());
        match self.engine.domain.collective_support(kind, reduction, element) {
            _ if bytes > Collective::MAX_BYTES => Support::Absent,
            Support::Native if !self.offloads(bytes) => Support::FilledIn,
            support => support,
        }
    }

    fn offloads(&self, bytes: usize) -> bool {
        self.switch_bytes >= bytes.max(1)
    }

    /// Starts a collective without waiting for it. Its completion carries the id returned.
    ///
    /// # Errors
    /// [`QueueFull`](crate::ErrorKind::QueueFull) is back-pressure: take a completion, and post
    /// again. Any other error means that it is not valid, that a hook refuses it, or that there is
    /// no memory for it. Either way nothing has been sent, and the other members wait for it.
    pub fn post(&mut self, collective: &Collective) -> Result<CollectiveId, Error> {
        if self.under_way.len() + self.ready.len() >= self.depth {
            return Err(Error::QUEUE_FULL);
        }
        self.submit(collective)
    }

    pub(super) fn has_room(&self) -> bool {
        self.under_way.len() < self.depth
    }

    /// Posts however many completions wait to be taken.
    pub(super) fn submit(&mut self, collective: &Collective) -> Result<CollectiveId, Error> {
        self.engine.domain.check_process()?;
        collective.check(self.members.count())?;
        let &Collective { kind, reduction, root, context, ref input } = collective;
        let (element, mut bytes) = (input.element, input.bytes.clone());
        let call = self.reporter.as_ref().map(|reporter| {
            let call = Call { bytes: bytes.len() as u64, context, ..reporter.call(kind) };
            reporter.allow(&call).map(|()| call)
        });
        let (call, id) = (call.transpose()?, CollectiveId(self.posted));
        if kind == OperationKind::Broadcast && self.rank != root {
            bytes.fill(0);
        }
        reduction.inspect(|reduction| reduction.normalise(element, &mut bytes));
        let opcode = switch_opcode(kind, reduction, element).filter(|_| self.offloads(bytes.len()));
        let (run, packets) = if let Some(opcode) = opcode {
            (None, Some((opcode, bytes)))
        } else {
            let plan = Plan::new(collective, self.rank, self.members.count());
            let work = self.work_area(plan.work_bytes)?;
            (Some(Run::new(collective, bytes, self.rank, plan, work)?), None)
        };
        let call = self.reporter.as_mut().zip(call).map(|(reporter, call)| reporter.posted(&call));
        let has_output = kind != OperationKind::Reduce || self.rank == root;
        self.under_way.insert(id, Posted { element, context, has_output, call });
        self.posted += 1;

        let (mut state, now) = (self.engine.lock()?, self.engine.now());
        let seat = state.seat(self.name);
        if let Some((offload, (opcode, bytes))) = seat.offload.as_mut().zip(packets)
            && seat.failure.is_none()
        {
            offload.post(id, opcode, collective.signature(), bytes);
        }
        seat.start(id, run, now);
        state.advance(now);
        Ok(id)
    }

    fn work_area(&mut self, bytes: usize) -> Result<Region, Error> {
        if let Some(spare) = self.spare_work_areas.iter().position(|area| area.len() >= bytes) {
            return Ok(self.spare_work_areas.swap_remove(spare));
        }
        // One that was too small makes way, so there are never more than can be in use at once.
        self.spare_work_areas.pop();
        let bytes = bytes.max(1).next_multiple_of(WORK_AREA_STEP);
        self.engine.domain.allocate(bytes, Registration::new(Access::NONE).internal())
    }

    /// Takes a completion if one is ready, after lending this thread to the NIC for a moment.
    ///
    /// # Errors
    /// In a forked child. A collective's own failure is in its completion.
    pub fn poll(&mut self) -> Result<Option<CollectiveCompletion>, Error> {
        if let Some(completion) = self.take()? {
            return Ok(Some(completion));
        }
        self.engine.domain.progress()?;
        self.take()
    }

    /// Takes a completion, sleeping until there is one. Gives `None` after `timeout`.
    ///
    /// # Errors
    /// As [`Self::poll`].
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<CollectiveCompletion>, Error> {
        self.block(timeout, |group| group.ready.pop_front())
    }

    fn take(&mut self) -> Result<Option<CollectiveCompletion>, Error> {
        self.collect().map(|()| self.ready.pop_front())
    }

    /// Moves every group of the domain on, and this one's completions to `ready`.
    fn collect(&mut self) -> Result<(), Error> {
        let mut state = self.engine.lock()?;
        state.advance(self.engine.now());
        let ended = std::mem::take(&mut state.seat(self.name).ended);
        drop(state);
        for (id, ending) in ended {
            let Some(Posted { element, context, has_output, call }) = self.under_way.remove(&id)
            else {
                continue;
            };
            let output = match ending {
                Ending::Offloaded(bytes) => Ok(if has_output { bytes } else { Vec::new() }),
                Ending::Ran(run) => {
                    let output = run.output();
                    self.spare_work_areas
                        .extend(Some(run.work).filter(|it| it.len() <= LARGEST_SPARE));
                    output
                }
                Ending::Failed(failure, _work_area) => Err(failure.explain(&self.members)),
            };
            if let Some((reporter, call)) = self.reporter.as_ref().zip(call) {
                reporter.completed(&call, output.as_ref().map(drop));
            }
            let result = output.map(|bytes| Elements { element, bytes });
            self.ready.push_back(CollectiveCompletion { id, context, result });
        }
        Ok(())
    }

    pub(super) fn block<T>(
        &mut self,
        timeout: Duration,
        mut attempt: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let scheduler = Arc::clone(&self.engine.domain.0.host.scheduler);
        let (deadline, polling) = (scheduler.now() + timeout, timeout.min(POLL_BEFORE_SLEEPING));
        loop {
            let look = || self.collect().map(|()| attempt(self)).transpose();
            if let Some(outcome) = scheduler.poll_for(polling, look) {
                return outcome.map(Some);
            }
            if scheduler.now() >= deadline {
                return Ok(None);
            }
            self.engine.sleep(self.name, deadline)?;
        }
    }
}

impl State {
    fn seat(&mut self, name: GroupName) -> &mut Seat {
        self.seats.get_mut(&name).expect("a group has its seat until it is dropped")
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Ok(mut state) = self.engine.lock() {
            state.wire.abandon(self.name);
            let seat = state.seats.remove(&self.name);
            // Closing its beacon and its tree waits for the NIC.
            drop(state);
            drop(seat);
        }
    }
}
