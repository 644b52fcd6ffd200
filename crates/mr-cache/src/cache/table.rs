//! A hash table that is searched with no lock, and in one cache line.
//!
//! It probes linearly. A slot's record is written before its tag is, and stays as it is until the
//! tag has been taken away and [every search](Readers) that may have seen that has ended. To grow
//! or shrink, the records move to new slots, and the old ones are freed after the same wait.

#![expect(unsafe_code, reason = "searches read records that no lock guards")]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{ptr, slice};

use super::index::{Key, Record, Tick};
use super::readers::Readers;
use crate::lock;
use crate::process::Scratch;

/// What records are filed under. Several may have the same. It must be at least [`FIRST_TAG`].
pub(super) type Tag = u64;

/// A search ends at such a slot. There is always one.
const UNUSED: Tag = 0;
/// A search goes on past such a slot.
const VACATED: Tag = 1;
const FIRST_TAG: Tag = 2;
const MIN_SLOTS: usize = 64;
/// 2^64 divided by the golden ratio, which spreads neighbouring tags most evenly.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) struct Table<T> {
    /// From a `Box`, or null while there are no slots.
    slots: AtomicPtr<Slots<T>>,
    readers: Readers,
    load: Mutex<Load>,
    owns: PhantomData<Arc<T>>,
}

#[derive(Default)]
struct Load {
    filled: usize,
    vacated: usize,
}

/// The right to change a table.
pub(super) struct Writer<'table, T> {
    table: &'table Table<T>,
    load: MutexGuard<'table, Load>,
}

/// A power of two of them. Dropping it does not drop their records.
struct Slots<T> {
    memory: Scratch,
    count: usize,
    /// Turns a hash into a place.
    shift: u32,
    holds: PhantomData<Slot<T>>,
}

#[repr(align(64))]
struct Slot<T> {
    tag: AtomicU64,
    last_used: AtomicU64,
    record: UnsafeCell<MaybeUninit<Record<T>>>,
}

const _: () = assert!(size_of::<Slot<()>>() == 64);

impl<T> Table<T> {
    pub(super) fn new() -> Self {
        let (slots, load) = (AtomicPtr::default(), Mutex::default());
        Self { slots, readers: Readers::new(), load, owns: PhantomData }
    }

    /// The first record under any of `tags` whose key `serves`, which is marked as used `now`.
    #[inline]
    pub(super) fn find(
        &self,
        tags: impl Iterator<Item = Tag>,
        serves: impl Fn(Key) -> bool,
        now: Tick,
    ) -> Option<Record<T>> {
        let reading = self.readers.enter();
        // SAFETY: slots are freed only once the searches that may have this pointer have ended.
        let slots = unsafe { self.slots.load(SeqCst).as_ref() }?;
        for tag in tags {
            // SAFETY: likewise, records are taken only once this search has ended.
            if let Some((slot, record)) = unsafe { slots.search(tag, &serves) } {
                // A line that is only read stays in every core's cache.
                if slot.last_used.load(Relaxed) < now {
                    slot.last_used.store(now, Relaxed);
                }
                reading.count_find();
                return Some(record.clone());
            }
        }
        None
    }

    /// How many searches have found something.
    pub(super) fn finds(&self) -> u64 {
        self.readers.finds()
    }

    pub(super) fn writer(&self) -> Writer<'_, T> {
        Writer { table: self, load: lock(&self.load) }
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        let slots = *self.slots.get_mut();
        if !slots.is_null() {
            // SAFETY: it came from a box, and nobody else is left to use it.
            let slots = unsafe { Box::from_raw(slots) };
            // SAFETY: a filled slot owns its record, and is not looked at again.
            slots.filled().for_each(|slot| drop(unsafe { slot.take() }));
        }
    }
}

impl<T> Writer<'_, T> {
    /// Files `record` under each of `tags`, unless the host has no memory for that.
    pub(super) fn insert(
        &mut self,
        tags: impl Iterator<Item = Tag> + Clone,
        record: &Record<T>,
        now: Tick,
    ) -> bool {
        let filled = self.load.filled + tags.clone().count();
        if filled + self.load.vacated > self.capacity() / 4 * 3 && !self.rebuild(filled) {
            return false;
        }
        let Some(slots) = self.slots() else { return false };
        // SAFETY: there is one writer, and `remove` waits for searches before it lets another in.
        let put = |&tag: &Tag| unsafe { slots.put(tag, record.clone(), now) } == VACATED;
        self.load.vacated -= tags.filter(put).count();
        self.load.filled = filled;
        true
    }

    pub(super) fn remove(&mut self, tag: Tag, key: Key) -> Option<Record<T>> {
        // SAFETY: only a writer takes records, and this one is not used.
        let (slot, _) = unsafe { self.slots()?.search(tag, |it| it == key) }?;
        slot.tag.store(VACATED, SeqCst);
        self.table.readers.wait_for_earlier();
        // SAFETY: the slot was filled, and no search can still take it to be.
        let record = unsafe { slot.take() };
        self.load.filled -= 1;
        self.load.vacated += 1;
        Some(record)
    }

    /// A record, and when it was last used.
    pub(super) fn get(&self, tag: Tag, key: Key) -> Option<(&Record<T>, Tick)> {
        // SAFETY: only a writer takes records, which it cannot while it is borrowed.
        let (slot, record) = unsafe { self.slots()?.search(tag, |it| it == key) }?;
        Some((record, slot.last_used.load(Relaxed)))
    }

    /// Frees the room that removed records have left.
    pub(super) fn shrink(&mut self) {
        if slots_for(self.load.filled) < self.capacity() {
            self.rebuild(self.load.filled);
        }
    }

    /// Moves the records to slots with room for `filled`, if there is memory for those.
    fn rebuild(&mut self, filled: usize) -> bool {
        let Some(fresh) = Slots::new(slots_for(filled)) else { return false };
        for slot in self.slots().into_iter().flat_map(Slots::filled) {
            // SAFETY: nobody else has the new slots. Searches go on reading the old copy of the
            // record, which is never dropped, and have ended before the new one can be.
            unsafe { fresh.put(slot.tag.load(Relaxed), slot.take(), slot.last_used.load(Relaxed)) };
        }
        let old = self.table.slots.swap(Box::into_raw(Box::new(fresh)), SeqCst);
        self.load.vacated = 0;
        if !old.is_null() {
            self.table.readers.wait_for_earlier();
            // SAFETY: it came from a box, and no search has it any more.
            drop(unsafe { Box::from_raw(old) });
        }
        true
    }

    fn capacity(&self) -> usize {
        self.slots().map_or(0, |slots| slots.count)
    }

    fn slots(&self) -> Option<&Slots<T>> {
        // SAFETY: only a writer frees them, which it cannot while it is borrowed.
        unsafe { self.table.slots.load(Relaxed).as_ref() }
    }
}

/// At most half are then filled, so a quarter can be used up before the next rebuild.
fn slots_for(filled: usize) -> usize {
    (2 * filled).next_power_of_two().max(MIN_SLOTS)
}

impl<T> Slots<T> {
    fn new(count: usize) -> Option<Self> {
        let memory = Scratch::new(count.checked_mul(size_of::<Slot<T>>())?).ok()?;
        memory.prefer_huge_pages();
        Some(Self { memory, count, shift: u64::BITS - count.ilog2(), holds: PhantomData })
    }

    #[inline]
    fn all(&self) -> &[Slot<T>] {
        // SAFETY: the pages hold that many and have no other use, and zeros are an unused slot.
        unsafe { slice::from_raw_parts(self.memory.start().cast().as_ptr(), self.count) }
    }

    fn filled(&self) -> impl Iterator<Item = &Slot<T>> {
        self.all().iter().filter(|slot| slot.tag.load(Relaxed) >= FIRST_TAG)
    }

    #[inline]
    fn home(&self, tag: Tag) -> usize {
        debug_assert!(tag >= FIRST_TAG);
        (tag.wrapping_mul(SPREAD) >> self.shift) as usize
    }

    /// # Safety
    /// No record that has a tag during the call may be dropped or overwritten until the result is.
    #[inline]
    unsafe fn search(
        &self,
        tag: Tag,
        serves: impl Fn(Key) -> bool,
    ) -> Option<(&Slot<T>, &Record<T>)> {
        let (all, mut place) = (self.all(), self.home(tag));
        loop {
            let slot = &all[place];
            match slot.tag.load(SeqCst) {
                UNUSED => return None,
                found if found == tag => {
                    // SAFETY: it was written before the tag, and the caller vouches that it stays.
                    let record = unsafe { (*slot.record.get()).assume_init_ref() };
                    if serves(record.key) {
                        return Some((slot, record));
                    }
                }
                _ => {}
            }
            place = (place + 1) & (all.len() - 1);
        }
    }

    /// Fills the first free slot for `tag`, and returns the tag that it had.
    ///
    /// # Safety
    /// Nobody else may be writing, or still reading the record of a slot that has been vacated.
    unsafe fn put(&self, tag: Tag, record: Record<T>, last_used: Tick) -> Tag {
        let (all, mut place) = (self.all(), self.home(tag));
        while all[place].tag.load(Relaxed) >= FIRST_TAG {
            place = (place + 1) & (all.len() - 1);
        }
        let slot = &all[place];
        // SAFETY: by the caller's promise, nothing refers to the record of a free slot.
        unsafe { slot.record.get().write(MaybeUninit::new(record)) };
        slot.last_used.store(last_used, Relaxed);
        slot.tag.swap(tag, SeqCst)
    }
}

impl<T> Slot<T> {
    /// # Safety
    /// It must hold a record, which the caller then owns.
    unsafe fn take(&self) -> Record<T> {
        // SAFETY: the caller's promise is the same.
        unsafe { ptr::read(self.record.get()).assume_init() }
    }
}
