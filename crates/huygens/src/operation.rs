//! Descriptions of the operations that an endpoint can post.

use crate::atomic::RawAtomic;
use crate::region::Span;
use crate::{Access, Atomic, AtomicValue, Comparison, RemotePlace, RemoteRange, Slice};

/// One operation on a peer's region, for [`Endpoint::post`](crate::Endpoint::post).
///
/// From one endpoint to one domain, writes land in the order posted (puts, injects, atomic writes
/// and atomics that do not fetch), and so are reads served (gets and fetching atomics). A read
/// and a write are ordered only by a [fence](crate::Endpoint::fence), or by waiting. An operation
/// that fails cancels nothing that follows it.
#[derive(Clone, Copy, Debug)]
#[must_use = "an operation does nothing until it is posted"]
pub struct Operation<'memory> {
    pub(crate) work: Work<'memory>,
    pub(crate) place: RemotePlace<'memory>,
    pub(crate) context: u64,
    pub(crate) until_visible: bool,
    pub(crate) is_quiet: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Work<'memory> {
    Put(Slice<'memory>),
    Get(Slice<'memory>),
    Inject(&'memory [u8]),
    Atomic(RawAtomic),
    FetchAtomic(RawAtomic),
    Flush(Span),
}

/// What an operation is, as far as rights and error messages care.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Put,
    Get,
    Atomic,
    FetchAtomic,
    Flush,
}

impl<'memory> Operation<'memory> {
    #[inline]
    fn new(work: Work<'memory>, place: RemotePlace<'memory>) -> Self {
        Self { work, place, context: 0, until_visible: false, is_quiet: false }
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
        Self::atomic(
            Atomic::CompareSwap { operand: value, comparison: Comparison::NotEqual, new: value },
            target,
        )
    }

    /// Completes once this endpoint's earlier successful writes to `range` are visible to the
    /// target's CPU. That does not make them persistent.
    pub fn flush(range: impl Into<RemoteRange<'memory>>) -> Self {
        let RemoteRange { region, span } = range.into();
        Self::new(Work::Flush(span), region.at(span.start)).until_visible()
    }

    /// Makes a write complete only when the target's CPU can see it. Otherwise it completes when
    /// the target's NIC has it. A fetching atomic cannot do this: flush after it.
    #[inline]
    pub fn until_visible(self) -> Self {
        Self { until_visible: true, ..self }
    }

    /// Gives a completion only if the operation fails.
    #[inline]
    pub fn quiet(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    /// Attaches a number of the caller's, which the completion gives back.
    #[inline]
    pub fn with_context(self, context: u64) -> Self {
        Self { context, ..self }
    }
}

impl Work<'_> {
    #[inline]
    pub(crate) fn verb(&self) -> Verb {
        match self {
            Self::Put(_) | Self::Inject(_) => Verb::Put,
            Self::Get(_) => Verb::Get,
            Self::Atomic(_) => Verb::Atomic,
            Self::FetchAtomic(_) => Verb::FetchAtomic,
            Self::Flush(_) => Verb::Flush,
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
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Get => "get",
            Self::Atomic => "atomic",
            Self::FetchAtomic => "fetching atomic",
            Self::Flush => "flush",
        }
    }
}
