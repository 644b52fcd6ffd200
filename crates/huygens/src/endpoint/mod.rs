//! Posting operations and taking their completions.

mod blocking;
mod chain;
mod completion;
mod conversation;
mod counted;
mod layer;
mod post;
mod sync;
mod wait;

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use completion::Pending;
pub use completion::{Completion, OperationId};
use conversation::Conversations;
use huygens_bus::{DmaAccess, Signal};
use huygens_driver::EventQueueOptions;
use huygens_driver::rings::{CommandRing, QueuePair, RingKind};
use huygens_objects::{EventQueue, Mapping};
use layer::Layer;
use post::Prepared;
use sync::Unsynced;
pub(crate) use wait::POLL_BEFORE_SLEEPING;

use crate::error::Lift;
use crate::hooks::Reporter;
use crate::{Domain, Error};

const DEFAULT_DEPTH: usize = 256;
const MAX_DEPTH: usize = 4096;
/// A fence, padding, and the two slots of an atomic.
const SLOTS_PER_OPERATION: usize = 4;

/// A queue of operations, and of their completions. Use one for each thread that posts: it can
/// move between threads, and takes no lock of its own.
///
/// Dropping it waits for the operations under way, which a silent peer can make last its
/// [timeout](crate::DomainBuilder::peer_timeout).
///
/// ```
/// use std::time::Duration;
///
/// use huygens::{Access, Atomic, Domain, ErrorKind, Operation};
///
/// let domain = Domain::open()?;
/// let total = domain.allocate(8, Access::REMOTE_READ | Access::REMOTE_WRITE)?;
/// let remote = domain.connect(&total.descriptor())?;
/// let mut endpoint = domain.endpoint_with_depth(16)?;
///
/// // Post until the queue is full, and then make room by taking a completion.
/// let (mut posted, mut completed) = (0, 0);
/// while completed < 100 {
///     if posted < 100 {
///         match endpoint.post(Operation::atomic(Atomic::Sum(1_u64), remote.at(0))) {
///             Err(error) if error.kind() == ErrorKind::QueueFull => {}
///             outcome => {
///                 outcome?;
///                 posted += 1;
///                 continue;
///             }
///         }
///     }
///     endpoint.wait(Duration::from_secs(10))?.expect("it is late").result?;
///     completed += 1;
/// }
///
/// // The methods that are named after operations block.
/// assert_eq!(endpoint.fetch_atomic(Atomic::Sum(0_u64), remote.at(0))?, 100);
/// # Ok::<(), huygens::Error>(())
/// ```
#[derive(Debug)]
pub struct Endpoint {
    /// Dropped first, so that the NIC is done before the memory below goes.
    queues: QueuePair,
    /// Made for the first operation that waits for a counter.
    triggered: Option<Box<CommandRing>>,
    event_queue: EventQueue,
    /// The operation in each slot. A slot's number is also its part of `bounce`.
    slots: Vec<Option<Pending>>,
    free_slots: Vec<u16>,
    /// Injected bytes, atomics' operands, and the values that they fetch.
    bounce: Mapping,
    /// Completions that were read while looking for another.
    ready: VecDeque<Completion>,
    /// Made for the first chain.
    conversations: Option<Box<Conversations>>,
    /// Room for a chain's writes while the rest of it is checked.
    staged_writes: Vec<Prepared>,
    unsynced: Unsynced,
    layer: Layer,
    posted: u64,
    /// How many operations are in the ring, and wait for its doorbell.
    deferred: u8,
    bytes_in_flight: u64,
    fetching_atomics_in_flight: usize,
    must_fence: bool,
    empty_polls: u16,
    /// Made when someone first wants to sleep.
    signal: OnceLock<Arc<Signal>>,
    /// Whether the next event may interrupt. A new queue's does.
    is_armed: bool,
    domain: Domain,
}

impl Domain {
    /// Makes an endpoint that holds 256 operations.
    ///
    /// # Errors
    /// If the NIC has no queue left: it has 1024.
    pub fn endpoint(&self) -> Result<Endpoint, Error> {
        self.endpoint_with_depth(DEFAULT_DEPTH)
    }

    /// Makes an endpoint that holds `depth` operations, counting those whose completions have not
    /// been taken.
    ///
    /// # Errors
    /// If `depth` is not from 1 to 4096, or the NIC has no queue left.
    pub fn endpoint_with_depth(&self, depth: usize) -> Result<Endpoint, Error> {
        if !(1..=MAX_DEPTH).contains(&depth) {
            return Err(Error::invalid(format_args!(
                "an endpoint's depth must be from 1 to {MAX_DEPTH}, not {depth}"
            )));
        }
        self.with_room(|| self.make_endpoint(depth, self.reporter()))
    }

    /// An endpoint for the library's own operations.
    pub(crate) fn unhooked_endpoint(&self, depth: usize) -> Result<Endpoint, Error> {
        self.with_room(|| self.make_endpoint(depth, None))
    }

    fn make_endpoint(&self, depth: usize, reporter: Option<Reporter>) -> Result<Endpoint, Error> {
        let nic = &self.0.nic;
        // One block's worth more for each operation lets acknowledgements be batched.
        let options =
            EventQueueOptions::with_blocks(depth * (QueuePair::BLOCKS_PER_SUBMISSION + 1));
        let (event_queue, events) = nic.create_event_queue(&options).lift()?;
        let commands = nic
            .create_command_queue(
                RingKind::Transmit,
                (depth + 1) * SLOTS_PER_OPERATION,
                Some(&event_queue),
            )
            .lift()?;
        let bounce = nic.allocate_memory(depth * Endpoint::MAX_INJECT_BYTES).lift()?;
        Ok(Endpoint {
            queues: QueuePair::new(commands, events),
            triggered: None,
            event_queue,
            slots: std::iter::repeat_with(|| None).take(depth).collect(),
            free_slots: (0..depth as u16).rev().collect(),
            bounce: nic.map(bounce, DmaAccess::ReadWrite).lift()?,
            ready: VecDeque::with_capacity(depth),
            conversations: None,
            staged_writes: Vec::new(),
            unsynced: Unsynced::default(),
            layer: Layer::new(reporter),
            posted: 0,
            deferred: 0,
            bytes_in_flight: 0,
            fetching_atomics_in_flight: 0,
            must_fence: false,
            empty_polls: 0,
            signal: OnceLock::new(),
            is_armed: true,
            domain: self.clone(),
        })
    }
}

impl Endpoint {
    /// The most that one inject carries.
    pub const MAX_INJECT_BYTES: usize = 256;

    #[inline]
    pub(crate) fn domain(&self) -> &Domain {
        &self.domain
    }

    /// How many operations are under way, quiet ones included. A chain counts once for each of its
    /// writes, and at least once.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.slots.len() - self.free_slots.len()
    }

    /// Holds back the operations posted after this, to any peer, until all earlier ones have
    /// completed. It does not block, flushes nothing, and lets them go even if one failed.
    /// While it waits for what needs the target's agent, posting finds the queue full.
    pub fn fence(&mut self) {
        self.must_fence = true;
        self.layer.reporter.iter().for_each(Reporter::fenced);
    }

    /// Takes a completion if one is ready, after lending this thread to the NIC for a moment.
    ///
    /// # Errors
    /// If the device has failed. An operation's own failure is in its completion.
    #[inline]
    pub fn poll(&mut self) -> Result<Option<Completion>, Error> {
        self.domain.check_process()?;
        let taken = self.take_ready();
        if !matches!(taken, Ok(None)) {
            return taken;
        }
        self.note_empty_poll()?;
        self.domain.0.host.scheduler.poll();
        self.take_from_nic()
    }

    /// Like [`Self::poll`], without lending this thread: for a caller that polls several things.
    ///
    /// # Errors
    /// As [`Self::poll`].
    #[inline]
    pub fn take(&mut self) -> Result<Option<Completion>, Error> {
        self.domain.check_process()?;
        let taken = self.take_ready();
        if matches!(taken, Ok(None)) {
            self.note_empty_poll()?;
        }
        taken
    }

    #[inline(always)]
    pub(crate) fn take_ready(&mut self) -> Result<Option<Completion>, Error> {
        if self.deferred > 0 {
            self.launch_deferred();
        }
        if self.ready.is_empty() { self.take_from_nic() } else { Ok(self.ready.pop_front()) }
    }

    /// Moves every completion that the NIC has reported to `ready`.
    fn collect(&mut self) -> Result<(), Error> {
        self.launch_deferred();
        while let Some(completion) = self.take_from_nic()? {
            self.ready.push_back(completion);
        }
        Ok(())
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.in_flight() > 0
            && !self.domain.0.host.fork_guard.is_inherited()
            && let Err(error) = self.discard_triggered().and_then(|()| self.wait_until_idle())
        {
            tracing::warn!("dropping an endpoint with operations under way: {error}");
        }
    }
}
