//! Finding an entry that contains a range, in constant time and with no lock.
//!
//! Each entry has a *level*: the smallest grid, of cells 4, 16, 64 ... KiB long, whose cells are as
//! long as it is. So it touches one cell or two, and has a slot under each in a hash table. A
//! search looks in the cell of its first byte, on each level that is in use and long enough.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Access;
use super::table::{Table, Tag};
use crate::monitor::Watch;
use crate::pages::{MIN_PAGE_SHIFT, Pages};

const BITS_PER_LEVEL: u32 = 2;

/// Names an entry. Those of one level sort by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) level: Level,
    pub(super) pages: Pages,
    pub(super) access: Access,
}

/// Its cells are 2 to this power bytes long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Level(u8);

/// A reading of the cache's clock, which moves on at each miss and each round of evictions.
pub(super) type Tick = u64;

pub(super) struct Index<T> {
    table: Table<T>,
    /// A bit for each level that has had an entry.
    levels: AtomicU64,
}

/// An entry, as the table holds it and as a search or a removal gives it.
pub(super) struct Record<T> {
    pub(super) key: Key,
    pub(super) watch: Watch,
    pub(super) registration: Arc<T>,
}

/// How an entry is being used.
pub(super) struct Activity {
    pub(super) last_used: Tick,
    pub(super) users: usize,
}

impl Level {
    fn of(pages: Pages) -> Self {
        let bits = (pages.bytes() >> MIN_PAGE_SHIFT).next_power_of_two().trailing_zeros();
        Self((MIN_PAGE_SHIFT + bits.next_multiple_of(BITS_PER_LEVEL)) as u8)
    }

    pub(super) fn cell_bytes(self) -> usize {
        1 << self.0
    }

    /// Names the cell that holds `address`.
    #[inline]
    fn tag(self, address: usize) -> Tag {
        (address >> self.0) as u64 | u64::from(self.0) << 56
    }
}

impl Key {
    pub(super) fn new(pages: Pages, access: Access) -> Self {
        Self { level: Level::of(pages), pages, access }
    }

    /// The tags of its one or two slots.
    fn tags(self) -> impl Iterator<Item = Tag> + Clone {
        let [first, last] = [self.pages.start, self.pages.end - 1].map(|at| self.level.tag(at));
        std::iter::once(first).chain((last != first).then_some(last))
    }
}

impl<T> Clone for Record<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self { registration: Arc::clone(&self.registration), ..*self }
    }
}

impl<T> Index<T> {
    pub(super) fn new() -> Self {
        Self { table: Table::new(), levels: AtomicU64::new(0) }
    }

    /// An entry that contains `bytes` and allows `access`, which is marked as used `now`.
    #[inline]
    pub(super) fn find(&self, bytes: Range<usize>, access: Access, now: Tick) -> Option<Record<T>> {
        let Range { start, end } = bytes;
        let last_offset = end.checked_sub(start)?.checked_sub(1)?;
        let levels = self.levels().filter(|level| last_offset >> level.0 == 0);
        let serves =
            |key: Key| key.pages.start <= start && end <= key.pages.end && key.access >= access;
        self.table.find(levels.map(|level| level.tag(start)), serves, now)
    }

    /// Adds an entry whose key is not in use, unless the host has no memory for that.
    pub(super) fn insert(&self, record: &Record<T>, now: Tick) -> bool {
        self.levels.fetch_or(1 << record.key.level.0, Relaxed);
        self.table.writer().insert(record.key.tags(), record, now)
    }

    pub(super) fn remove(&self, key: Key) -> Option<Record<T>> {
        let mut writer = self.table.writer();
        key.tags().filter_map(|tag| writer.remove(tag, key)).last()
    }

    pub(super) fn activity(&self, key: Key) -> Activity {
        let (writer, mut last_used, mut handles) = (self.table.writer(), 0, 0);
        for (record, used) in key.tags().filter_map(|tag| writer.get(tag, key)) {
            last_used = last_used.max(used);
            handles = Arc::strong_count(&record.registration);
        }
        Activity { last_used, users: handles.saturating_sub(key.tags().count()) }
    }

    /// How many searches have found something.
    pub(super) fn finds(&self) -> u64 {
        self.table.finds()
    }

    /// Frees the room that removed entries have left.
    pub(super) fn shrink(&self) {
        self.table.writer().shrink();
    }

    /// The levels that may have entries.
    #[inline]
    pub(super) fn levels(&self) -> impl Iterator<Item = Level> {
        let mut left = self.levels.load(Relaxed);
        std::iter::from_fn(move || {
            let level = (left != 0).then(|| Level(left.trailing_zeros() as u8))?;
            left &= left - 1;
            Some(level)
        })
    }
}
