//! The monitor that has the kernel report on registered areas.
//!
//! A thread that unmaps or discards registered pages sleeps until ours has *read* the event. Two
//! races follow from that, and a hit closes both:
//!
//! - That thread goes on before the event is in the journal. So ours says when it is between the
//!   two steps, and a hit waits for it.
//! - While that thread sleeps the address is already free, and a third thread can map and use it.
//!   So a hit probes: the new area is not registered. That also exposes `shmat` with `SHM_REMAP`,
//!   which has no event. Before an area is registered, all entries in it are invalidated.

mod budget;
mod descriptor;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use budget::Budget;
pub(crate) use descriptor::Probe;
use descriptor::{Answer, Descriptor};
use nix::errno::Errno;

use super::areas::Area;
use super::{Journal, Verdict};
use crate::lock;
use crate::pages::{Pages, page_bytes};
use crate::process::{PerProcess, Scratch, spawn_service};

/// How often a probe is repeated while other threads unmap, before the cache is bypassed.
const PROBE_ATTEMPTS: usize = 16;
/// How long a hit waits for the reading thread to get a core, before the cache is bypassed.
const READER_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Userfaultfd {
    descriptor: Descriptor,
    pub(super) journal: Journal,
    /// Odd from before an event is read until it is in the journal.
    reads: AtomicU64,
    has_failed: AtomicBool,
    has_quick_probe: AtomicBool,
    /// Also held while an area is registered.
    budget: Mutex<Budget>,
}

impl Userfaultfd {
    /// There is one for each process, since an area can be registered with only one. It is never
    /// closed: a forked child would keep it open, and with no reader `munmap` would never return.
    pub(super) fn of_process() -> Result<&'static Self, String> {
        static CURRENT: PerProcess<Result<Arc<Userfaultfd>, String>> = PerProcess::new();
        let started = CURRENT.get_or_init(|| Self::new(Budget::of_host())?.start());
        started.as_deref().map_err(String::clone)
    }

    fn new(budget: Budget) -> Result<Self, String> {
        Ok(Self {
            descriptor: Descriptor::open().map_err(|cause| format!("the kernel says {cause}"))?,
            journal: Journal::new(),
            reads: AtomicU64::new(0),
            has_failed: AtomicBool::new(false),
            has_quick_probe: AtomicBool::new(false),
            budget: Mutex::new(budget),
        })
    }

    fn start(self) -> Result<Arc<Self>, String> {
        let this = Arc::new(self);
        let is_running = Arc::new(Barrier::new(2));
        let (reader, barrier) = (Arc::clone(&this), Arc::clone(&is_running));
        spawn_service("huygens-uffd", move || {
            barrier.wait();
            reader.read_events();
        })
        .map_err(|cause| format!("cannot start its thread: {cause}"))?;
        // A thread allocates as it starts, which it must not do once anything is registered.
        is_running.wait();
        this.has_quick_probe.store(this.try_probes()?, SeqCst);
        Ok(this)
    }

    /// It must never allocate, free or take a lock: whoever holds that may be waiting for it.
    fn read_events(&self) {
        while !self.has_failed() {
            self.descriptor.wait();
            self.reads.fetch_add(1, SeqCst);
            let outcome = self.descriptor.read(|pages| self.journal.add(pages));
            let is_harmless = matches!(outcome, Ok(()) | Err(Errno::EAGAIN | Errno::EINTR));
            self.has_failed.store(!is_harmless, SeqCst);
            self.reads.fetch_add(1, SeqCst);
        }
    }

    /// Checks the probes on pages of our own, and returns whether [`Probe::OneArea`] works. It
    /// rests on the order of the kernel's checks, which is not promised.
    fn try_probes(&self) -> Result<bool, String> {
        let scratch = Scratch::new(2 * page_bytes());
        let both = scratch.as_ref().map_err(|cause| format!("cannot map a page: {cause}"))?.pages();
        let first = Pages { end: both.start + page_bytes(), ..both };
        let second = Pages { start: first.end, ..both };
        self.descriptor
            .register(first)
            .map_err(|cause| format!("write-protect mode, of Linux 5.7, gives {cause}"))?;
        let works = |probe| {
            [first, second, both].map(|pages| self.descriptor.probe(probe, pages))
                == [Answer::Registered, Answer::NotRegistered, Answer::NotRegistered]
        };
        let why_not = || "the kernel does not tell which pages are registered".into();
        works(Probe::EachPage).then(|| works(Probe::OneArea)).ok_or_else(why_not)
    }

    /// Whether the descriptor can no longer be read, as when the application has closed it.
    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    /// Watches `pages`, which lie in `areas`, and returns how to probe them.
    pub(super) fn watch(&self, pages: Pages, areas: &[Area]) -> Option<Probe> {
        let mut budget = lock(&self.budget);
        for area in areas {
            let sample = Pages::at(area.pages.start.max(pages.start), page_bytes());
            match self.probe(self.probe_for(area), sample) {
                Answer::Registered => {}
                Answer::NotRegistered if budget.take(area.pages, |old| self.is_alive(old)) => {
                    self.journal.add(area.pages);
                }
                _ => return None,
            }
            // Even if it is registered, that may be with another library's descriptor.
            self.descriptor.register(area.pages).ok()?;
        }
        drop(budget);
        let probe = if let [area] = areas { self.probe_for(area) } else { Probe::EachPage };
        (self.check(probe, pages) == Verdict::Unchanged).then_some(probe)
    }

    /// After [`Verdict::Unchanged`], any change to `pages` so far is in the journal.
    pub(super) fn check(&self, probe: Probe, pages: Pages) -> Verdict {
        match self.probe(probe, pages) {
            Answer::Registered if self.wait_for_reader() && !self.has_failed() => {
                Verdict::Unchanged
            }
            Answer::NotRegistered => Verdict::Changed,
            _ => Verdict::Unknown,
        }
    }

    /// Returns true once every event that has been read is in the journal.
    #[inline]
    pub(super) fn wait_for_reader(&self) -> bool {
        let reads = self.reads.load(SeqCst);
        let mut deadline = None;
        while reads % 2 == 1 && self.reads.load(SeqCst) == reads {
            if Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + READER_PATIENCE) {
                return false;
            }
            thread::yield_now();
        }
        true
    }

    #[inline]
    fn probe(&self, probe: Probe, pages: Pages) -> Answer {
        for _ in 0..PROBE_ATTEMPTS {
            match self.descriptor.probe(probe, pages) {
                Answer::Busy => thread::yield_now(),
                answer => return answer,
            }
        }
        Answer::Busy
    }

    fn probe_for(&self, area: &Area) -> Probe {
        let is_quick = area.is_anonymous && self.has_quick_probe.load(SeqCst);
        if is_quick { Probe::OneArea } else { Probe::EachPage }
    }

    /// Whether either end of an earlier watch may still be there.
    fn is_alive(&self, watch: Pages) -> bool {
        [watch.start, watch.end - page_bytes()].into_iter().any(|address| {
            let page = Pages::at(address, page_bytes());
            self.descriptor.probe(Probe::EachPage, page) != Answer::NotRegistered
        })
    }
}
