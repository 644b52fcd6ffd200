//! A ring of changed pages. Anyone may add to it, from inside `free` or a signal handler too,
//! since that takes no lock, allocates nothing and never waits. Each reader keeps its own place.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::thread;

use crate::pages::{MIN_PAGE_SHIFT, Pages};

/// A reader that falls further behind must assume that everything has changed.
const CAPACITY: u64 = 8192;
/// A word is a page number, under the low bits of the lap in which it was written. So a reader can
/// tell each word from an older or a newer one, whatever writers do to each other.
const LAP_SHIFT: u32 = 45;
/// How often a reader yields to a writer that has taken a place and not yet filled it.
const PATIENCE: usize = 64;

pub(crate) struct Journal {
    head: AtomicU64,
    ring: Box<[[AtomicU64; 2]]>,
}

impl Journal {
    pub(super) fn new() -> Self {
        Self::with_capacity(CAPACITY)
    }

    /// One for a monitor that has nothing to say.
    pub(super) fn unused() -> Self {
        Self::with_capacity(1)
    }

    fn with_capacity(capacity: u64) -> Self {
        let ring = (0..capacity).map(|_| Default::default()).collect();
        // Counting starts in the second lap, so that a word never written belongs to none.
        Self { head: AtomicU64::new(capacity), ring }
    }

    pub(super) fn add(&self, pages: Pages) {
        if !pages.is_empty() {
            let (words, lap) = self.place(self.head.fetch_add(1, SeqCst));
            for (word, address) in words.iter().zip([pages.start, pages.end]) {
                word.store(lap | (address >> MIN_PAGE_SHIFT) as u64, Release);
            }
        }
    }

    /// The number that the next change will have.
    #[inline]
    pub(crate) fn head(&self) -> u64 {
        self.head.load(SeqCst)
    }

    /// The changes with these numbers. In place of any that cannot be read comes [`Pages::ALL`].
    pub(crate) fn changes(&self, numbers: Range<u64>) -> impl Iterator<Item = Pages> {
        let mut is_lost = numbers.end - numbers.start > self.ring.len() as u64;
        let mut is_done = false;
        numbers.map_while(move |number| {
            let change = if is_lost { None } else { self.read(number) };
            is_lost = change.is_none();
            (!std::mem::replace(&mut is_done, is_lost)).then(|| change.unwrap_or(Pages::ALL))
        })
    }

    /// Whether a change from number `since` on may have touched `pages`.
    pub(crate) fn has_changed(&self, pages: Pages, since: u64) -> bool {
        self.changes(since..self.head()).any(|change| change.overlaps(pages))
    }

    fn read(&self, number: u64) -> Option<Pages> {
        let (words, lap) = self.place(number);
        (0..PATIENCE).find_map(|_| {
            let [start, end] = [&words[0], &words[1]].map(|word| word.load(Acquire) ^ lap);
            if (start | end) >> LAP_SHIFT != 0 {
                thread::yield_now();
                return None;
            }
            let [start, end] = [start, end].map(|page| (page as usize) << MIN_PAGE_SHIFT);
            Some(Pages { start, end })
        })
    }

    fn place(&self, number: u64) -> (&[AtomicU64; 2], u64) {
        let capacity = self.ring.len() as u64;
        (&self.ring[(number % capacity) as usize], (number / capacity) << LAP_SHIFT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(number: usize) -> Pages {
        Pages::at(number << MIN_PAGE_SHIFT, 1)
    }

    #[test]
    fn a_reader_that_falls_behind_hears_that_everything_changed() {
        let journal = Journal::with_capacity(4);
        let first = journal.head();
        for pages in [page(1), Pages::ALL, page(3), page(4)] {
            journal.add(pages);
        }
        let read = |numbers| journal.changes(numbers).collect::<Vec<_>>();
        assert_eq!(read(first..journal.head()), [page(1), Pages::ALL, page(3), page(4)]);
        journal.add(page(5));
        assert_eq!(read(first..journal.head()), [Pages::ALL]);
        assert_eq!(read(first..first + 1), [Pages::ALL], "overwritten after the head was read");
        assert_eq!(read(first + 2..journal.head()), [page(3), page(4), page(5)]);
    }

    #[test]
    fn a_writer_that_never_finishes_holds_nobody_up() {
        let journal = Journal::with_capacity(4);
        let abandoned = journal.head.fetch_add(1, SeqCst);
        journal.add(page(1));
        assert!(journal.has_changed(page(9), abandoned));
        assert!(!journal.has_changed(page(9), abandoned + 1));
    }
}
