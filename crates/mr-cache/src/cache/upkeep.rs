//! Changing what the cache holds, under its one wide lock.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, MutexGuard};

use super::Shared;
use super::index::{Key, Record};
use super::ledger::{Ledger, Removal};
use crate::lock;
use crate::monitor::Watch;
use crate::pages::Pages;

/// The right to add and remove entries.
pub(super) struct Upkeep<'cache, T> {
    /// Dropped first, so that nothing is deregistered under the lock.
    pub(super) ledger: MutexGuard<'cache, Ledger>,
    removed: Vec<Arc<T>>,
    cache: &'cache Shared<T>,
}

impl<T> Shared<T> {
    /// Takes the lock, and drops the entries whose pages have changed.
    pub(super) fn upkeep(&self) -> Upkeep<'_, T> {
        Upkeep::begin(self, lock(&self.ledger))
    }

    /// Does the same, unless that would mean waiting.
    #[cold]
    pub(super) fn try_upkeep(&self) {
        if let Ok(ledger) = self.ledger.try_lock() {
            Upkeep::begin(self, ledger);
        }
    }
}

impl<'cache, T> Upkeep<'cache, T> {
    fn begin(cache: &'cache Shared<T>, ledger: MutexGuard<'cache, Ledger>) -> Self {
        let mut this = Self { ledger, removed: Vec::new(), cache };
        if let Some(monitor) = cache.started_monitor() {
            monitor.collect();
            let (applied, head) = (cache.applied.load(Relaxed), monitor.journal().head());
            if monitor.is_blinded() {
                this.invalidate(Pages::ALL);
            } else if this.ledger.count() > 0 {
                monitor.journal().changes(applied..head).for_each(|pages| this.invalidate(pages));
            }
            // Pairs with the load in `look_up`: whoever sees this no longer finds those entries.
            cache.applied.store(head, Release);
        }
        this
    }

    /// Drops the entries that share a page with `pages`. Their users keep what they have.
    pub(super) fn invalidate(&mut self, pages: Pages) {
        let levels = self.cache.index.levels();
        let stale: Vec<_> =
            levels.flat_map(|level| self.ledger.overlapping(level, pages)).collect();
        for key in stale {
            self.remove(key, Removal::Invalidation);
        }
    }

    /// Adds an entry, if idle ones can make room for it.
    pub(super) fn admit(&mut self, key: Key, watch: Watch, registration: &Arc<T>) -> bool {
        let limits = &self.cache.settings;
        let is_full = |ledger: &Ledger| {
            ledger.count() >= limits.max_count
                || key.pages.bytes() > limits.max_bytes - ledger.bytes
        };
        if self.ledger.contains(key) {
            return false;
        }
        self.evict_while(is_full);
        if is_full(&self.ledger) {
            return false;
        }
        // A hit from now on counts as later than this.
        let now = self.cache.clock.fetch_add(1, Relaxed);
        let record = Record { key, watch, registration: Arc::clone(registration) };
        if !self.cache.index.insert(&record, now) {
            return false;
        }
        self.ledger.add(key, now);
        true
    }

    /// Evicts up to `count` idle entries, and returns whether any entry has gone in this upkeep.
    pub(super) fn evict(&mut self, count: usize) -> bool {
        let to_keep = self.ledger.count().saturating_sub(count);
        self.evict_while(|ledger| ledger.count() > to_keep);
        !self.removed.is_empty()
    }

    /// Evicts idle entries, the least recently used first.
    fn evict_while(&mut self, is_needed: impl Fn(&Ledger) -> bool) {
        let now = self.cache.clock.fetch_add(1, Relaxed) + 1;
        while is_needed(&self.ledger)
            && let Some((queued, key)) = self.ledger.oldest().filter(|&(queued, _)| queued < now)
        {
            let activity = self.cache.index.activity(key);
            if activity.users > 0 {
                self.ledger.enqueue(key, now);
            } else if activity.last_used > queued {
                self.ledger.enqueue(key, activity.last_used);
            } else {
                self.remove(key, Removal::Eviction);
            }
        }
    }

    pub(super) fn remove(&mut self, key: Key, removal: Removal) {
        self.ledger.remove(key, removal);
        if let Some(Record { watch, registration, .. }) = self.cache.index.remove(key) {
            self.cache.monitor().unwatch(watch);
            self.removed.push(registration);
        }
    }
}
