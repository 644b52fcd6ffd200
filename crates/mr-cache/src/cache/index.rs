//! Finding an entry that contains a range, in constant time and with no lock on the whole.
//!
//! Each entry has a *level*: the smallest grid, of cells 4, 16, 64 ... KiB long, whose cells are as
//! long as it is. So it touches one cell or two, and has a slot under each in a hash table. A
//! search looks in the cell of its first page, on each level that is in use and long enough.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use hashbrown::HashTable;

use super::Access;
use crate::lock;
use crate::monitor::Watch;
use crate::pages::{MIN_PAGE_SHIFT, Pages};

const SHARDS: usize = 64;
const BITS_PER_LEVEL: u32 = 2;

/// Names an entry. Those of one level sort by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) level: Level,
    pub(super) pages: Pages,
    pub(super) access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Level(u8);

/// A reading of the cache's clock, which moves on at each miss and each round of evictions.
pub(super) type Tick = u64;

pub(super) struct Index<T> {
    shards: Box<[Shard<T>; SHARDS]>,
    /// A bit for each level that has had an entry.
    levels: AtomicU32,
}

/// On a cache line of its own, so that threads with different buffers do not slow each other.
#[repr(align(64))]
struct Shard<T>(Mutex<Slots<T>>);

struct Slots<T> {
    table: HashTable<Slot<T>>,
    finds: u64,
}

struct Slot<T> {
    key: Key,
    hash: u64,
    last_used: Tick,
    watch: Watch,
    registration: Arc<T>,
}

/// An entry, as a search or a removal gives it.
pub(super) struct Found<T> {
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
    #[inline]
    fn of(pages: Pages) -> Self {
        let bits = (pages.bytes() >> MIN_PAGE_SHIFT).next_power_of_two().trailing_zeros();
        Self(bits.div_ceil(BITS_PER_LEVEL) as u8)
    }

    #[inline]
    pub(super) fn cell_bytes(self) -> usize {
        1 << self.cell_shift()
    }

    #[inline]
    fn cell_shift(self) -> u32 {
        MIN_PAGE_SHIFT + BITS_PER_LEVEL * u32::from(self.0)
    }

    /// The hash of the cell that holds `address`.
    #[inline]
    fn hash(self, address: usize) -> u64 {
        let cell = (address >> self.cell_shift()) as u64 | u64::from(self.0) << 56;
        let product = u128::from(cell) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    }
}

impl Key {
    pub(super) fn new(pages: Pages, access: Access) -> Self {
        Self { level: Level::of(pages), pages, access }
    }

    /// The hashes of its one or two slots.
    fn hashes(self) -> impl Iterator<Item = u64> {
        let [first, last] = [self.pages.start, self.pages.end - 1].map(|at| self.level.hash(at));
        std::iter::once(first).chain((last != first).then_some(last))
    }
}

impl<T> Index<T> {
    pub(super) fn new() -> Self {
        let shard = |_| Shard(Mutex::new(Slots { table: HashTable::new(), finds: 0 }));
        Self { shards: Box::new(std::array::from_fn(shard)), levels: AtomicU32::new(0) }
    }

    /// An entry that contains `pages` and allows `access`, which is marked as used `now`.
    #[inline]
    pub(super) fn find(&self, pages: Pages, access: Access, now: Tick) -> Option<Found<T>> {
        self.levels_from(Level::of(pages)).find_map(|level| {
            let hash = level.hash(pages.start);
            let slots = &mut *lock(self.shard(hash));
            let serves =
                |slot: &Slot<T>| slot.key.pages.contains(pages) && slot.key.access >= access;
            let slot = slots.table.find_mut(hash, serves)?;
            slot.last_used = now;
            slots.finds += 1;
            let registration = Arc::clone(&slot.registration);
            Some(Found { key: slot.key, watch: slot.watch, registration })
        })
    }

    /// Adds an entry whose key is not in use.
    pub(super) fn insert(&self, key: Key, watch: Watch, registration: &Arc<T>, now: Tick) {
        self.levels.fetch_or(1 << key.level.0, Relaxed);
        for hash in key.hashes() {
            let registration = Arc::clone(registration);
            let slot = Slot { key, hash, last_used: now, watch, registration };
            lock(self.shard(hash)).table.insert_unique(hash, slot, |slot| slot.hash);
        }
    }

    pub(super) fn remove(&self, key: Key) -> Option<Found<T>> {
        key.hashes().fold(None, |found, hash| {
            let table = &mut lock(self.shard(hash)).table;
            let slot = table.find_entry(hash, |slot| (slot.key, slot.hash) == (key, hash));
            let Ok((slot, _)) = slot.map(hashbrown::hash_table::OccupiedEntry::remove) else {
                return found;
            };
            Some(Found { key, watch: slot.watch, registration: slot.registration })
        })
    }

    pub(super) fn activity(&self, key: Key) -> Activity {
        let (mut last_used, mut handles) = (0, 0);
        for hash in key.hashes() {
            let table = &lock(self.shard(hash)).table;
            if let Some(slot) = table.find(hash, |slot| (slot.key, slot.hash) == (key, hash)) {
                last_used = last_used.max(slot.last_used);
                handles = Arc::strong_count(&slot.registration);
            }
        }
        Activity { last_used, users: handles.saturating_sub(key.hashes().count()) }
    }

    /// How many searches have found something.
    pub(super) fn finds(&self) -> u64 {
        self.shards.iter().map(|shard| lock(&shard.0).finds).sum()
    }

    /// Frees the room that removed entries have left.
    pub(super) fn shrink(&self) {
        for shard in self.shards.iter() {
            lock(&shard.0).table.shrink_to_fit(|slot| slot.hash);
        }
    }

    /// The levels that may have entries.
    pub(super) fn levels(&self) -> impl Iterator<Item = Level> {
        self.levels_from(Level(0))
    }

    #[inline]
    fn levels_from(&self, lowest: Level) -> impl Iterator<Item = Level> {
        let mut left = self.levels.load(Relaxed) >> lowest.0 << lowest.0;
        std::iter::from_fn(move || {
            let level = (left != 0).then(|| Level(left.trailing_zeros() as u8))?;
            left &= left - 1;
            Some(level)
        })
    }

    /// Picked by bits of the hash that the tables do not use.
    #[inline]
    fn shard(&self, hash: u64) -> &Mutex<Slots<T>> {
        &self.shards[(hash >> 48) as usize % SHARDS].0
    }
}
