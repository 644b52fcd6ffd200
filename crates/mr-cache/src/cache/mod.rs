//! The cache.
//!
//! A monitor never touches it. It only adds to a journal of changed pages, which needs no lock, so
//! code in here may allocate and free wherever it likes. A hit checks the part of the journal that
//! has not been applied yet.
//!
//! A hit takes no lock. The ledger's lock comes before the table's, and neither is held while a
//! registration is made or dropped.

mod index;
mod ledger;
mod readers;
mod table;
#[cfg(test)]
mod tests;
mod upkeep;

use std::convert::Infallible;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::{fmt, mem};

use index::{Index, Key, Record};
use ledger::{Ledger, Removal};

use crate::monitor::{Monitor, Verdict};
use crate::pages::{Pages, page_bytes};
use crate::process::Birthmark;
use crate::{History, MonitorStatus, Settings};

/// What a NIC may do to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Only read it.
    Read,
    /// Read and write it.
    ReadWrite,
}

/// An error in registering memory.
pub trait Refusal {
    /// Whether dropping other registrations might cure it, as when the IOMMU's limit on mappings or
    /// the limit on locked memory has been reached.
    fn is_shortage(&self) -> bool;
}

impl Refusal for Infallible {
    fn is_shortage(&self) -> bool {
        match *self {}
    }
}

/// A registration that covers the bytes asked for.
#[derive(Debug)]
#[non_exhaustive]
pub struct Lease<T> {
    /// It is in use, and so is not evicted, for as long as this handle or a clone of it lives.
    pub registration: Arc<T>,
    /// How far into it those bytes start.
    pub offset: usize,
}

/// A registration that the cache holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its addresses.
    pub bytes: Range<usize>,
    /// What the NIC may do there.
    pub access: Access,
    /// How many handles to it are out.
    pub users: usize,
}

/// What a cache holds, and what it has done since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Requests that an entry served.
    pub hits: u64,
    /// Requests that were served by a new registration.
    pub misses: u64,
    /// The misses whose registration was not kept.
    pub uncached: u64,
    /// Entries dropped to make room, or to release their pins.
    pub evictions: u64,
    /// Entries dropped because their pages changed.
    pub invalidations: u64,
    /// The entries now.
    pub entries: usize,
    /// Their sizes together.
    pub bytes: usize,
}

/// Keeps registrations for their next use. Any thread may use it.
///
/// A `T` keeps memory within a NIC's reach until it is dropped, which may be long after that memory
/// was freed.
///
/// In a forked child it is empty and stays so, and dropping it does nothing.
pub struct Cache<T>(Arc<Shared<T>>);

struct Shared<T> {
    index: Index<T>,
    /// Started by the first miss, so that a cache that is never used costs no thread and no patch.
    monitor: OnceLock<Monitor>,
    /// How much of the monitor's journal has been applied to the index.
    applied: AtomicU64,
    /// Hits only read it, so that they share no cache line. They are thus ordered only against
    /// misses, and not among themselves.
    clock: AtomicU64,
    /// Entries that were found and then not trusted.
    rejections: AtomicU64,
    ledger: Mutex<Ledger>,
    birthmark: Birthmark,
    page_bytes: usize,
    settings: Settings,
}

impl<T> Cache<T> {
    /// An empty cache.
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(Shared {
            index: Index::new(),
            monitor: OnceLock::new(),
            applied: AtomicU64::new(0),
            clock: AtomicU64::new(0),
            rejections: AtomicU64::new(0),
            ledger: Mutex::default(),
            birthmark: Birthmark::new(),
            page_bytes: page_bytes(),
            settings: settings.resolved(),
        }))
    }

    /// A registration of the pages that are at `bytes` now. The caller must own those bytes, so
    /// that nobody unmaps them meanwhile.
    ///
    /// On a miss `register` makes it, either of `bytes` or of the whole pages around them, and with
    /// at least `access`.
    ///
    /// # Errors
    /// If `register` fails, and evicting every idle entry does not help.
    #[inline]
    pub fn get<E: Refusal>(
        &self,
        bytes: Range<usize>,
        access: Access,
        register: impl Fn(Range<usize>, Access) -> Result<T, E>,
    ) -> Result<Lease<T>, E> {
        match self.0.look_up(bytes.clone(), access) {
            Some((registration, start)) => Ok(Lease { registration, offset: bytes.start - start }),
            None => self.miss(bytes, access, register),
        }
    }

    /// Runs `attempt`, which needs the same resources as registrations do. As long as it fails for
    /// a [shortage](Refusal::is_shortage), idle entries are evicted and it runs again.
    ///
    /// # Errors
    /// Its last one.
    pub fn with_room<U, E: Refusal>(
        &self,
        mut attempt: impl FnMut() -> Result<U, E>,
    ) -> Result<U, E> {
        let mut batch = 1_usize;
        loop {
            match attempt() {
                Err(error)
                    if error.is_shortage()
                        && self.own().is_some_and(|cache| cache.upkeep().evict(batch)) => {}
                outcome => return outcome,
            }
            batch = batch.saturating_mul(2);
        }
    }

    /// Drops the entries that share a page with `bytes`, for a change that the monitor cannot see.
    pub fn invalidate(&self, bytes: Range<usize>) {
        if let Some(cache) = self.own() {
            cache.upkeep().invalidate(Pages::covering(&bytes, cache.page_bytes));
        }
    }

    /// Evicts every entry that is not in use.
    pub fn release_idle(&self) {
        if let Some(cache) = self.own() {
            cache.upkeep().evict(usize::MAX);
            cache.index.shrink();
        }
    }

    /// Its settings, with a number for `max_bytes`.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Which monitor it has, and why. This starts the monitor if no miss has yet.
    pub fn monitor(&self) -> MonitorStatus {
        self.own().map_or_else(MonitorStatus::inherited, |cache| cache.monitor().status())
    }

    /// Its counters.
    pub fn statistics(&self) -> Statistics {
        self.own().map_or_else(Statistics::default, |cache| {
            let ledger = &cache.upkeep().ledger;
            let rejections = cache.rejections.load(Relaxed);
            Statistics {
                hits: cache.index.finds().saturating_sub(rejections),
                misses: ledger.misses,
                uncached: ledger.uncached,
                evictions: ledger.evictions,
                invalidations: ledger.invalidations,
                entries: ledger.count(),
                bytes: ledger.bytes,
            }
        })
    }

    /// Its entries, by address.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        if let Some(cache) = self.own() {
            entries.extend(cache.upkeep().ledger.keys().map(|key| Entry {
                bytes: key.pages.into(),
                access: key.access,
                users: cache.index.activity(key).users,
            }));
        }
        entries.sort_by_key(|entry| (entry.bytes.start, entry.bytes.end));
        entries
    }

    /// Its latest registrations, invalidations and evictions.
    pub fn history(&self) -> History {
        self.own().map(|cache| cache.upkeep().ledger.history.clone()).unwrap_or_default()
    }

    /// A child takes no lock, since a thread that it does not have may hold it.
    fn own(&self) -> Option<&Shared<T>> {
        (!self.0.birthmark.is_inherited()).then_some(&self.0)
    }

    #[cold]
    fn miss<E: Refusal>(
        &self,
        bytes: Range<usize>,
        access: Access,
        register: impl Fn(Range<usize>, Access) -> Result<T, E>,
    ) -> Result<Lease<T>, E> {
        let register = |bytes: Range<usize>, access| {
            self.with_room(|| register(bytes.clone(), access)).map(Arc::new)
        };
        let Some(cache) = self.own() else {
            return Ok(Lease { registration: register(bytes, access)?, offset: 0 });
        };
        let (monitor, pages) = (cache.monitor(), Pages::covering(&bytes, cache.page_bytes));
        // Watching comes before pinning, so that no change can fall between the two.
        let may_keep = !pages.is_empty() && pages.bytes() <= cache.settings.max_bytes;
        let Some((watch, access)) = may_keep.then(|| monitor.watch(pages, access)).flatten() else {
            let registration = register(bytes.clone(), access)?;
            cache.upkeep().ledger.note_uncached(bytes);
            return Ok(Lease { registration, offset: 0 });
        };
        let watched_since = monitor.journal().head();
        let registration =
            register(pages.into(), access).inspect_err(|_| monitor.unwatch(watch))?;
        let mut upkeep = cache.upkeep();
        if monitor.journal().has_changed(pages, watched_since)
            || !upkeep.admit(Key::new(pages, access), watch, &registration)
        {
            monitor.unwatch(watch);
            upkeep.ledger.note_uncached(pages.into());
        }
        Ok(Lease { registration, offset: bytes.start - pages.start })
    }
}

impl<T> Shared<T> {
    /// An entry that can be trusted, and its first address.
    #[inline]
    fn look_up(&self, bytes: Range<usize>, access: Access) -> Option<(Arc<T>, usize)> {
        if self.birthmark.is_inherited() {
            return None;
        }
        let monitor = self.started_monitor()?;
        // Read before the search: an entry may be removed after we have found it.
        let applied = self.applied.load(Acquire);
        let Record { key, watch, registration } =
            self.index.find(bytes.clone(), access, self.clock.load(Relaxed))?;
        let (verdict, head) = monitor.check(watch, || Pages::covering(&bytes, self.page_bytes));
        (verdict == Verdict::Unchanged && head == applied
            || self.is_still_true(key.pages, key.access, verdict, applied))
        .then_some((registration, key.pages.start))
    }

    /// Judges an entry that its monitor doubts, or that was found while there were changes from
    /// number `applied` on.
    #[cold]
    fn is_still_true(
        &self,
        pages: Pages,
        access: Access,
        mut verdict: Verdict,
        applied: u64,
    ) -> bool {
        if verdict == Verdict::Unchanged {
            if !self.monitor().journal().has_changed(pages, applied) {
                self.try_upkeep();
                return true;
            }
            verdict = Verdict::Changed;
        }
        self.rejections.fetch_add(1, Relaxed);
        if verdict == Verdict::Changed {
            self.upkeep().remove(Key::new(pages, access), Removal::Invalidation);
        }
        false
    }

    fn monitor(&self) -> &Monitor {
        self.monitor.get_or_init(|| Monitor::start(&self.settings))
    }

    #[inline]
    fn started_monitor(&self) -> Option<&Monitor> {
        self.monitor.get()
    }
}

impl<T> Drop for Cache<T> {
    fn drop(&mut self) {
        if self.own().is_none() {
            // The fork may have caught another thread halfway through a change.
            mem::forget(Arc::clone(&self.0));
        }
    }
}

impl<T> fmt::Debug for Cache<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Cache").field("settings", self.settings()).finish_non_exhaustive()
    }
}
