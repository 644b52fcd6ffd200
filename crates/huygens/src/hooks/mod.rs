//! Hooks: code that sees each operation begin and end, and may refuse it.

mod check;
pub(crate) mod exit;
mod settings;
mod stats;
mod trace;
mod trace_file;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use huygens_bus::Scheduler;
use huygens_cassini::NodeId;
pub use settings::BuiltinHook;
pub(crate) use settings::HookSettings;
pub use stats::OperationStatistics;
use stats::Stats;

use crate::{Domain, Error, ErrorKind, Operation, OperationKind, Region, Slice};

/// Intercepts the calls made on a domain. Every method does nothing unless it is overridden.
///
/// Hooks [stack](crate::DomainBuilder::hook): they hear of an operation in the order added, and of
/// its end in the opposite order. They must not wait, nor use the object that called them, and
/// the end of a message may come on any thread. They do not see the library's own operations.
///
/// ```
/// use huygens::{Access, Call, Domain, Error, ErrorKind, Hook};
///
/// struct NothingLarge;
/// impl Hook for NothingLarge {
///     fn allow(&self, call: &Call) -> Result<(), Error> {
///         if call.bytes > 16 { Err(Error::refused("that is too much")) } else { Ok(()) }
///     }
/// }
///
/// let domain = Domain::builder().hook(NothingLarge).open()?;
/// let region = domain.allocate(64, Access::REMOTE_WRITE)?;
/// let remote = domain.connect(&region.descriptor())?;
/// let refusal = domain.endpoint()?.inject(&[1; 17], remote.at(0)).unwrap_err();
/// assert_eq!(refusal.kind(), ErrorKind::AccessDenied);
/// # Ok::<(), Error>(())
/// ```
#[expect(unused_variables, reason = "the names are part of the documentation")]
pub trait Hook: Send + Sync + 'static {
    /// An operation is about to be posted. If its queue is full, this is asked again later.
    ///
    /// # Errors
    /// To refuse it. Nothing is sent, and the caller gets the error.
    fn allow(&self, call: &Call<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// An operation has been posted.
    fn posted(&self, call: &Call<'_>) {}

    /// The library has noticed that a posted operation has ended, even a quiet one.
    fn completed(&self, call: &Call<'_>, outcome: &Outcome<'_>) {}

    /// An endpoint has been [fenced](crate::Endpoint::fence).
    fn fenced(&self, queue: QueueId) {}

    /// An endpoint, messenger or group has been dropped.
    fn closed(&self, queue: QueueId) {}

    /// A region has been made.
    fn registered(&self, region: &Region) {}
}

/// So that whoever adds a hook can keep a handle to it.
impl<H: Hook + ?Sized> Hook for Arc<H> {
    fn allow(&self, call: &Call<'_>) -> Result<(), Error> {
        (**self).allow(call)
    }

    fn posted(&self, call: &Call<'_>) {
        (**self).posted(call);
    }

    fn completed(&self, call: &Call<'_>, outcome: &Outcome<'_>) {
        (**self).completed(call, outcome);
    }

    fn fenced(&self, queue: QueueId) {
        (**self).fenced(queue);
    }

    fn closed(&self, queue: QueueId) {
        (**self).closed(queue);
    }

    fn registered(&self, region: &Region) {
        (**self).registered(region);
    }
}

impl fmt::Debug for dyn Hook {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Hook")
    }
}

/// Names an endpoint, a messenger or a group among those of its domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(u32);

/// An operation, as a [`Hook`] sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call<'operation> {
    /// What it is.
    pub kind: OperationKind,
    /// The node that posts it.
    pub node: NodeId,
    /// What it is posted on.
    pub queue: QueueId,
    /// How many operations were posted there before it.
    pub number: u64,
    /// The node at its other end, if there is one and that is known.
    pub peer: Option<NodeId>,
    /// How many bytes it moves or covers. For a collective that is this member's input, and for a
    /// receive its buffer until it has met its one message.
    pub bytes: u64,
    /// The caller's own number for it.
    pub context: u64,
    /// When it was posted, on the domain's clock, which may be virtual.
    pub started: Duration,
    /// Only until it has been posted.
    pub(crate) operation: Option<&'operation Operation<'operation>>,
    /// The same, for a send.
    pub(crate) source: Option<Slice<'operation>>,
}

/// How an operation has ended.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outcome<'error> {
    /// Whether it succeeded.
    pub result: Result<(), &'error Error>,
    /// How long it took, until the library was polled and noticed.
    pub latency: Duration,
}

/// A domain's hooks, of which there is at least one.
#[derive(Debug)]
pub(crate) struct Hooks {
    stack: Vec<Arc<dyn Hook>>,
    stats: Option<Arc<Stats>>,
    queues_made: AtomicU32,
    node: NodeId,
    clock: Arc<dyn Scheduler>,
}

/// How one endpoint or group reports to its domain's hooks.
#[derive(Debug)]
pub(crate) struct Reporter {
    domain: Domain,
    hooks: Arc<Hooks>,
    queue: QueueId,
    posted: u64,
}

impl Error {
    /// The error with which a hook [refuses](Hook::allow) an operation. Its kind is
    /// [`AccessDenied`](ErrorKind::AccessDenied).
    pub fn refused(reason: impl fmt::Display) -> Self {
        Self::new(ErrorKind::AccessDenied, format_args!("a hook refused the operation: {reason}"))
    }
}

impl Domain {
    /// What the hook [`Stats`](BuiltinHook::Stats) has counted so far, for each kind of operation
    /// that has completed. Without that hook there is nothing.
    ///
    /// # Errors
    /// In a forked child.
    pub fn operation_statistics(&self) -> Result<Vec<OperationStatistics>, Error> {
        self.check_process()?;
        let stats = self.0.hooks.as_ref().and_then(|hooks| hooks.stats.as_ref());
        Ok(stats.map(|stats| stats.summarise()).unwrap_or_default())
    }

    /// For a new endpoint or group, if there are any hooks.
    pub(crate) fn reporter(&self) -> Option<Reporter> {
        let hooks = Arc::clone(self.0.hooks.as_ref()?);
        let queue = QueueId(hooks.queues_made.fetch_add(1, Relaxed).wrapping_add(1));
        Some(Reporter { domain: self.clone(), hooks, queue, posted: 0 })
    }

    pub(crate) fn report_region(&self, region: &Region) {
        self.0.hooks.iter().flat_map(|hooks| &hooks.stack).for_each(|hook| hook.registered(region));
    }
}

impl Reporter {
    /// The next call, with no peer, size or context.
    pub(crate) fn call(&self, kind: OperationKind) -> Call<'static> {
        Call {
            kind,
            node: self.hooks.node,
            queue: self.queue,
            number: self.posted,
            peer: None,
            bytes: 0,
            context: 0,
            started: self.hooks.clock.now().since_origin(),
            operation: None,
            source: None,
        }
    }

    pub(crate) fn allow(&self, call: &Call<'_>) -> Result<(), Error> {
        self.hooks.stack.iter().try_for_each(|hook| hook.allow(call))
    }

    /// Gives the call back in the form that is kept until it completes.
    pub(crate) fn posted(&mut self, call: &Call<'_>) -> Call<'static> {
        self.posted += 1;
        self.hooks.stack.iter().for_each(|hook| hook.posted(call));
        let &Call { kind, node, queue, number, peer, bytes, context, started, .. } = call;
        Call {
            kind,
            node,
            queue,
            number,
            peer,
            bytes,
            context,
            started,
            operation: None,
            source: None,
        }
    }

    pub(crate) fn completed(&self, call: &Call<'_>, result: Result<(), &Error>) {
        let latency = self.hooks.clock.now().since_origin().saturating_sub(call.started);
        let outcome = Outcome { result, latency };
        self.hooks.stack.iter().rev().for_each(|hook| hook.completed(call, &outcome));
    }

    pub(crate) fn fenced(&self) {
        if self.domain.check_process().is_ok() {
            self.hooks.stack.iter().for_each(|hook| hook.fenced(self.queue));
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        if self.domain.check_process().is_ok() {
            self.hooks.stack.iter().rev().for_each(|hook| hook.closed(self.queue));
        }
    }
}
