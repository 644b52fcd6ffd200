//! The cache's books: its entries by address and by age. A hit never opens them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Access;
use super::index::{Key, Level, Tick};
use crate::pages::Pages;
use crate::{EventKind, History};

#[derive(Default)]
pub(super) struct Ledger {
    /// Each entry's place in `queue`.
    by_address: BTreeMap<Key, Tick>,
    /// Oldest first. An entry may have been used since, which is found out when its turn comes.
    queue: BTreeSet<(Tick, Key)>,
    pub(super) bytes: usize,
    pub(super) misses: u64,
    pub(super) uncached: u64,
    pub(super) evictions: u64,
    pub(super) invalidations: u64,
    pub(super) history: History,
}

/// Why an entry goes.
#[derive(Clone, Copy)]
pub(super) enum Removal {
    Eviction,
    Invalidation,
}

impl Ledger {
    pub(super) fn count(&self) -> usize {
        self.by_address.len()
    }

    pub(super) fn contains(&self, key: Key) -> bool {
        self.by_address.contains_key(&key)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        self.by_address.keys().copied()
    }

    /// The entries of `level` that share a page with `pages`.
    pub(super) fn overlapping(&self, level: Level, pages: Pages) -> impl Iterator<Item = Key> {
        let before = |start| Key { level, pages: Pages { start, end: 0 }, access: Access::Read };
        let nearby = before(pages.start.saturating_sub(level.cell_bytes()))..before(pages.end);
        self.by_address
            .range(nearby)
            .map(|(&key, _)| key)
            .filter(move |key| key.pages.overlaps(pages))
    }

    pub(super) fn oldest(&self) -> Option<(Tick, Key)> {
        self.queue.first().copied()
    }

    pub(super) fn add(&mut self, key: Key, now: Tick) {
        self.enqueue(key, now);
        self.bytes += key.pages.bytes();
        self.misses += 1;
        self.history.note(EventKind::Cached, key.pages.into());
    }

    /// Counts a miss whose registration is not kept.
    pub(super) fn note_uncached(&mut self, bytes: Range<usize>) {
        self.misses += 1;
        self.uncached += 1;
        self.history.note(EventKind::Registered, bytes);
    }

    /// Gives an entry the place in the queue that goes with `tick`.
    pub(super) fn enqueue(&mut self, key: Key, tick: Tick) {
        if let Some(earlier) = self.by_address.insert(key, tick) {
            self.queue.remove(&(earlier, key));
        }
        self.queue.insert((tick, key));
    }

    pub(super) fn remove(&mut self, key: Key, removal: Removal) {
        let Some(tick) = self.by_address.remove(&key) else { return };
        self.queue.remove(&(tick, key));
        self.bytes -= key.pages.bytes();
        let (counter, kind) = match removal {
            Removal::Eviction => (&mut self.evictions, EventKind::Evicted),
            Removal::Invalidation => (&mut self.invalidations, EventKind::Invalidated),
        };
        *counter += 1;
        self.history.note(kind, key.pages.into());
    }
}
