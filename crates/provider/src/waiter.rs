//! What queues and counters share: moving those that feed them along, and sleeping until they do.

use std::fmt::Debug;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use huygens_bus::{BiasedLock, Signal};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use crate::abi::{Code, WaitObject};
use crate::error::{Error, Result};
use crate::reader::Reader;

/// About what going to sleep and being woken costs both sides, many times over.
const POLL_BEFORE_SLEEPING: Duration = Duration::from_micros(200);
const NAP: Duration = Duration::from_millis(1);
/// A device that has failed does not interrupt to say so, and of several threads that sleep on one
/// descriptor, one may take another's wake-up.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// How long a thread may stay away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rest {
    /// There may be news already.
    None,
    /// News may come that no descriptor tells of.
    Nap,
    /// Until a descriptor is readable.
    Sleep,
}

/// Something that feeds a queue or a counter when a caller lends it a thread.
pub(crate) trait Source: Debug + Send + Sync {
    /// Delivers what has ended. It does not block.
    fn progress(&self, reader: &mut Reader<'_>);

    /// Arms the descriptors that it has had [watched](Waiter::watch).
    fn prepare_to_sleep(&self) -> Rest;
}

#[derive(Debug)]
pub(crate) struct Waiter {
    sources: BiasedLock<Vec<Arc<dyn Source>>>,
    /// Without one, waiting is polling.
    bed: Option<Bed>,
    /// Someone may be asleep, so the next news must ring the bell.
    is_armed: AtomicBool,
}

#[derive(Debug)]
struct Bed {
    descriptors: Epoll,
    bell: Signal,
}

impl Waiter {
    pub(crate) fn new(kind: WaitObject) -> Result<Self> {
        let bed = match kind {
            WaitObject::NONE | WaitObject::YIELD => None,
            WaitObject::UNSPEC | WaitObject::FD => Some(Bed {
                descriptors: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(no_descriptor)?,
                bell: Signal::new().map_err(no_descriptor)?,
            }),
            _ => {
                let reason = "the wait object must be FI_WAIT_NONE, _UNSPEC, _FD or _YIELD";
                return Err(Error::new(Code::ENOSYS, reason));
            }
        };
        let this = Self { sources: BiasedLock::default(), bed, is_armed: false.into() };
        this.bed.as_ref().map_or(Ok(()), |bed| this.watch(bed.bell.as_fd()))?;
        Ok(this)
    }

    pub(crate) fn can_sleep(&self) -> bool {
        self.bed.is_some()
    }

    /// For `FI_GETWAIT`.
    pub(crate) fn descriptor(&self) -> Result<RawFd> {
        self.bed().map(|bed| bed.descriptors.0.as_raw_fd())
    }

    /// Has sleepers woken while `descriptor` is readable, until it is closed.
    pub(crate) fn watch(&self, descriptor: BorrowedFd<'_>) -> Result {
        match self.bed()?.descriptors.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, 0)) {
            Ok(()) | Err(Errno::EEXIST) => Ok(()),
            Err(error) => Err(no_descriptor(error)),
        }
    }

    pub(crate) fn attach(&self, source: Arc<dyn Source>) {
        let mut sources = self.sources.lock();
        if !sources.iter().any(|known| Arc::ptr_eq(known, &source)) {
            sources.push(source);
        }
        self.wake();
    }

    pub(crate) fn detach(&self, source: &dyn Source) {
        let mut sources = self.sources.lock();
        sources.retain(|known| !std::ptr::addr_eq(Arc::as_ptr(known), source));
    }

    #[inline]
    pub(crate) fn progress(&self, reader: &mut Reader<'_>) {
        self.sources.lock().iter().for_each(|source| source.progress(reader));
    }

    /// Call after each piece of news has been stored.
    #[inline]
    pub(crate) fn wake(&self) {
        if let Some(bed) = &self.bed
            && self.is_armed.load(SeqCst)
            && self.is_armed.swap(false, SeqCst)
        {
            bed.bell.raise();
        }
    }

    /// For `fi_trywait`: whether the descriptor will tell of all news from now on.
    pub(crate) fn can_leave_it_to_the_descriptor(&self) -> Result<bool> {
        Ok(self.arm(self.bed()?) == Rest::Sleep)
    }

    /// Polls for a short while and then sleeps, until `attempt` gives a value or the time is up.
    pub(crate) fn block<T>(
        &self,
        timeout: Option<Duration>,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let start = Instant::now();
        let mut awake_since = start;
        loop {
            let now = Instant::now();
            let left = timeout.map_or(Duration::MAX, |it| it.saturating_sub(now - start));
            self.progress(&mut Reader::default());
            let outcome = attempt();
            if outcome.is_some() || left.is_zero() {
                return outcome;
            }
            if now - awake_since < POLL_BEFORE_SLEEPING {
                continue;
            }
            let Some(bed) = &self.bed else {
                std::thread::yield_now();
                continue;
            };
            let longest = match self.arm(bed) {
                Rest::None => continue,
                Rest::Nap => NAP,
                Rest::Sleep => LONGEST_SLEEP,
            };
            if let Some(outcome) = attempt() {
                return Some(outcome);
            }
            let timeout = Signal::poll_timeout(left.min(longest));
            if bed.descriptors.wait(&mut [EpollEvent::empty()], timeout) == Ok(1) {
                awake_since = Instant::now();
            }
        }
    }

    fn arm(&self, bed: &Bed) -> Rest {
        bed.bell.take();
        self.is_armed.store(true, SeqCst);
        self.progress(&mut Reader::default());
        let rest = self.sources.lock().iter().map(|source| source.prepare_to_sleep()).min();
        if self.is_armed.load(SeqCst) { rest.unwrap_or(Rest::Sleep) } else { Rest::None }
    }

    fn bed(&self) -> Result<&Bed> {
        let reason = "the object has no descriptor to wait on; open it with FI_WAIT_FD";
        self.bed.as_ref().ok_or_else(|| Error::new(Code::ENODATA, reason))
    }
}

fn no_descriptor(error: impl std::fmt::Display) -> Error {
    Error::new(Code::ENOSPC, format_args!("cannot make a wait object: {error}; raise `ulimit -n`"))
}
