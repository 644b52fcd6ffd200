//! Descriptions of the operations that an endpoint can post.

use crate::atomic::RawAtomic;
use crate::region::Span;
use crate::vectored::Vectors;
use crate::{
    Access, Algorithm, Atomic, AtomicValue, Comparison, Counter, Digest, OperationKind,
    RemotePlace, RemoteRange, RemoteRegion, Slice,
};

/// One operation on a peer's region, for [`Endpoint::post`](crate::Endpoint::post).
///
/// From one endpoint to one domain, writes land in the order posted (puts, injects, atomic writes
/// and atomics that do not fetch), and so are reads served (gets and fetching atomics). A read
/// and a write are ordered only by a [fence](crate::Endpoint::fence), or by waiting. An operation
/// that fails cancels nothing that follows it, except within a [chain](Self::chain).
///
/// ```
/// use huygens::{Access, Domain, Operation};
///
/// let domain = Domain::open()?;
/// let target = domain.allocate(64, Access::REMOTE_READ | Access::REMOTE_WRITE)?;
/// let (remote, echo) = (domain.connect(&target.descriptor())?, domain.allocate(8, Access::NONE)?);
/// let mut endpoint = domain.endpoint()?;
///
/// endpoint.post(Operation::inject(&7_u64.to_le_bytes(), remote.at(16)).until_visible().quiet())?;
/// endpoint.fence(); // Or the get could pass the write.
/// let id = endpoint.post(Operation::get(&echo, remote.at(16)).with_context(99))?;
///
/// endpoint.wait_until_idle()?;
/// let completion = endpoint.poll()?.expect("the get is not quiet");
/// assert_eq!((completion.id, completion.context), (id, 99));
/// completion.result?;
/// assert_eq!(echo.load_u64(0)?, 7);
/// # Ok::<(), huygens::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "an operation does nothing until it is posted"]
pub struct Operation<'memory> {
    pub(crate) work: Work<'memory>,
    pub(crate) place: RemotePlace<'memory>,
    pub(crate) context: u64,
    pub(crate) level: Level,
    pub(crate) is_quiet: bool,
    pub(crate) is_deferred: bool,
    pub(crate) counter: Option<&'memory Counter>,
    pub(crate) after: Option<(&'memory Counter, u64)>,
}

/// How far a write has come when it completes. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Level {
    /// Its source can be changed. If it then fails, a second completion with the same id says so.
    Inject,
    /// The target's NIC has it.
    #[default]
    Transmit,
    /// The target's CPU can see it.
    Delivery,
    /// It will outlast a power cut. The region must give
    /// [`REMOTE_PERSIST`](Access::REMOTE_PERSIST).
    Commit,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Work<'memory> {
    Put(Slice<'memory>),
    Get(Slice<'memory>),
    Inject(&'memory [u8]),
    Atomic(RawAtomic),
    FetchAtomic(RawAtomic),
    AtomicWrite(RawAtomic),
    Flush(Span),
    Digest(Span, Algorithm),
    Verify(Span, Digest),
    Chain(&'memory [Operation<'memory>]),
    PutVectored(Vectors<'memory>),
    GetVectored(Vectors<'memory>),
    Batch(&'memory [Operation<'memory>]),
}

/// What an operation is, as far as rights and error messages care.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Put,
    Get,
    Atomic,
    FetchAtomic,
    Flush,
    Persist,
    Verify,
    Chain,
}

impl<'memory> Operation<'memory> {
    #[inline]
    pub(crate) fn new(work: Work<'memory>, place: RemotePlace<'memory>) -> Self {
        Self {
            work,
            place,
            context: 0,
            level: Level::Transmit,
            is_quiet: false,
            is_deferred: false,
            counter: None,
            after: None,
        }
    }

    /// Copies `source`, of under 4 GiB, to `target`. The source must not change until the
    /// operation completes.
    #[inline]
    pub fn put(source: impl Into<Slice<'memory>>, target: RemotePlace<'memory>) -> Self {
        Self::new(Work::Put(source.into()), target)
    }

    /// Fills `sink`, of under 4 GiB, from `source`.
    #[inline]
    pub fn get(sink: impl Into<Slice<'memory>>, source: RemotePlace<'memory>) -> Self {
        Self::new(Work::Get(sink.into()), source)
    }

    /// A put of at most [`Endpoint::MAX_INJECT_BYTES`](crate::Endpoint::MAX_INJECT_BYTES) that
    /// needs no region: the bytes are copied when it is posted.
    #[inline]
    pub fn inject(bytes: &'memory [u8], target: RemotePlace<'memory>) -> Self {
        Self::new(Work::Inject(bytes), target)
    }

    /// Applies `atomic` to the element at `target`.
    #[inline]
    pub fn atomic<T: AtomicValue>(atomic: Atomic<T>, target: RemotePlace<'memory>) -> Self {
        Self::new(Work::Atomic(atomic.into_raw()), target)
    }

    /// Applies `atomic` to the element at `target`, and brings its old value back in the
    /// [completion](crate::Completion::fetched).
    #[inline]
    pub fn fetch_atomic<T: AtomicValue>(atomic: Atomic<T>, target: RemotePlace<'memory>) -> Self {
        Self::new(Work::FetchAtomic(atomic.into_raw()), target)
    }

    /// Stores 8 aligned bytes so that the target sees all of them or none, which a put does not
    /// promise.
    #[inline]
    pub fn atomic_write(value: u64, target: RemotePlace<'memory>) -> Self {
        // Not a swap, which HPE's driver turns into a fetch-add on its NICs.
        let swap =
            Atomic::CompareSwap { operand: value, comparison: Comparison::NotEqual, new: value };
        Self::new(Work::AtomicWrite(swap.into_raw()), target)
    }

    /// Completes once this endpoint's earlier successful writes to `range` are visible to the
    /// target's CPU. That does not make them persistent.
    pub fn flush(range: impl Into<RemoteRange<'memory>>) -> Self {
        Self::on_range(range.into(), Work::Flush)
    }

    /// Completes once this endpoint's earlier successful writes to `range` are persistent.
    pub fn persist(range: impl Into<RemoteRange<'memory>>) -> Self {
        Self::flush(range).until(Level::Commit)
    }

    /// Brings back in the [completion](crate::Completion::digest) the digest of `range` as it is
    /// stored, after this endpoint's earlier writes. A file holds only what has been persisted.
    pub fn digest(range: impl Into<RemoteRange<'memory>>, algorithm: Algorithm) -> Self {
        Self::on_range(range.into(), |span| Work::Digest(span, algorithm))
    }

    /// Like [`Self::digest`], but fails with [`Mismatch`](crate::ErrorKind::Mismatch) unless the
    /// digest is the one expected.
    pub fn verify(range: impl Into<RemoteRange<'memory>>, expected: Digest) -> Self {
        Self::on_range(range.into(), |span| Work::Verify(span, expected))
    }

    fn on_range(range: RemoteRange<'memory>, work: impl FnOnce(Span) -> Work<'memory>) -> Self {
        Self::new(work(range.span), range.region.at(range.span.start))
    }

    /// Runs `steps` on `region` in one round trip, with one completion. First come up to 64 puts,
    /// injects and atomics that do not fetch. Then come up to 8 flushes, verifies and atomic writes,
    /// each of which happens only if every step before it has succeeded and is visible. A step
    /// [until](Self::until) commit counts as a flush too.
    ///
    /// The region must give one of the rights to flush, persist or verify. An endpoint's chains on
    /// one region make their atomic writes in the order posted, but the failure of one chain does
    /// not stop the next. Operations posted later can pass a chain's steps, unless they are
    /// flushes of its region, or follow a [fence](crate::Endpoint::fence).
    ///
    /// ```
    /// use huygens::{Access, Algorithm, Domain, Operation};
    ///
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let path = directory.path().join("notes");
    /// let domain = Domain::open()?;
    /// let region = domain.register_persistent(&domain.create_persistent(&path, 4096)?, Access::all())?;
    /// let remote = domain.connect(&region.descriptor())?;
    ///
    /// // After any crash, the length at offset 0 announces only bytes that are there.
    /// let (text, place) = (b"durable", remote.range(8..15));
    /// let steps = [
    ///     Operation::inject(text, remote.at(8)),
    ///     Operation::persist(place),
    ///     Operation::verify(place, Algorithm::Crc32c.digest(text)),
    ///     Operation::atomic_write(7, remote.at(0)),
    ///     Operation::persist(remote.range(..8)),
    /// ];
    /// domain.endpoint()?.run(Operation::chain(&remote, &steps))?;
    /// assert!(std::fs::read(&path).unwrap().starts_with(b"\x07\0\0\0\0\0\0\0durable"));
    /// # Ok::<(), huygens::Error>(())
    /// ```
    pub fn chain(region: &'memory RemoteRegion, steps: &'memory [Self]) -> Self {
        Self::new(Work::Chain(steps), region.at(0))
    }

    /// Sets how far a write must come before it completes. A flush is always until delivery at
    /// least. Other operations have no levels, and refuse those that would promise more than they
    /// do: commit, and for a fetching atomic delivery too. Flush after them.
    #[inline]
    pub fn until(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// Short for [`Self::until`] with [`Level::Delivery`].
    #[inline]
    pub fn until_visible(self) -> Self {
        self.until(Level::Delivery)
    }

    /// Gives a completion only if the operation fails.
    #[inline]
    pub fn quiet(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    /// Says that more operations follow at once, so that one doorbell can serve several. It may
    /// then not start until the endpoint posts one that is not deferred, or is polled or waited on.
    #[inline]
    pub fn deferred(self) -> Self {
        Self { is_deferred: true, ..self }
    }

    /// Has the NIC count its end. Only a put, get, inject or atomic by itself can be counted, and
    /// not one until commit.
    pub fn counted_by(self, counter: &'memory Counter) -> Self {
        Self { counter: Some(counter), ..self }
    }

    /// Makes it wait in the NIC until the [total](crate::Count::total) of `counter` is at least
    /// `threshold`. It must be one that can be [counted](Self::counted_by), and has no order with
    /// the endpoint's others, nor with a fence or flush. All that wait for one counter must be one
    /// endpoint's, and dropping that discards them.
    pub fn after(self, counter: &'memory Counter, threshold: u64) -> Self {
        Self { after: Some((counter, threshold)), ..self }
    }

    /// Attaches a number of the caller's, which the completion gives back.
    #[inline]
    pub fn with_context(self, context: u64) -> Self {
        Self { context, ..self }
    }

    pub(crate) fn kind(&self) -> OperationKind {
        match self.work {
            Work::Put(_) => OperationKind::Put,
            Work::Get(_) => OperationKind::Get,
            Work::Inject(_) => OperationKind::Inject,
            Work::Atomic(_) => OperationKind::Atomic,
            Work::FetchAtomic(_) => OperationKind::FetchAtomic,
            Work::AtomicWrite(_) => OperationKind::AtomicWrite,
            Work::Flush(_) if self.level == Level::Commit => OperationKind::Persist,
            Work::Flush(_) => OperationKind::Flush,
            Work::Digest(..) | Work::Verify(..) => OperationKind::Verify,
            Work::Chain(_) => OperationKind::Chain,
            Work::PutVectored(_) => OperationKind::PutVectored,
            Work::GetVectored(_) => OperationKind::GetVectored,
            Work::Batch(_) => OperationKind::Batch,
        }
    }

    /// The local bytes that the NIC reads after it has been posted.
    pub(crate) fn source(&self) -> Option<Slice<'memory>> {
        if let Work::Put(source) = self.work { Some(source) } else { None }
    }

    /// The remote bytes that it concerns, if it moves `length` of them.
    #[inline(always)]
    pub(crate) fn span(&self, length: u64) -> Span {
        match self.work {
            Work::Flush(span) | Work::Digest(span, _) | Work::Verify(span, _) => span,
            _ => Span::new(self.place.offset, length),
        }
    }

    #[inline(always)]
    pub(crate) fn verb(&self) -> Verb {
        match self.work {
            Work::Put(_) | Work::Inject(_) | Work::PutVectored(_) => Verb::Put,
            Work::Get(_) | Work::GetVectored(_) => Verb::Get,
            Work::Atomic(_) | Work::AtomicWrite(_) => Verb::Atomic,
            Work::FetchAtomic(_) => Verb::FetchAtomic,
            Work::Flush(_) if self.level == Level::Commit => Verb::Persist,
            Work::Flush(_) => Verb::Flush,
            Work::Digest(..) | Work::Verify(..) => Verb::Verify,
            Work::Chain(_) | Work::Batch(_) => Verb::Chain,
        }
    }
}

impl Verb {
    #[inline]
    pub(crate) fn needs(self) -> Access {
        match self {
            Self::Put | Self::Atomic => Access::REMOTE_WRITE,
            Self::Get => Access::REMOTE_READ,
            Self::FetchAtomic => Access::REMOTE_READ | Access::REMOTE_WRITE,
            Self::Flush => Access::REMOTE_WRITE | Access::REMOTE_FLUSH,
            Self::Persist => Access::REMOTE_WRITE | Access::REMOTE_PERSIST,
            Self::Verify => Access::REMOTE_VERIFY,
            Self::Chain => Access::NONE,
        }
    }

    #[inline]
    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Put | Self::Atomic | Self::FetchAtomic)
    }

    #[inline]
    pub(crate) fn flushes(self) -> bool {
        matches!(self, Self::Flush | Self::Persist)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Get => "get",
            Self::Atomic => "atomic",
            Self::FetchAtomic => "fetching atomic",
            Self::Flush => "flush",
            Self::Persist => "persistent flush",
            Self::Verify => "verify",
            Self::Chain => "chain",
        }
    }
}
