//! A worker's heap memory.

use std::iter;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};

const PAGE_BYTES: usize = 4096;
pub(crate) const WORD_BYTES: usize = size_of::<u64>();

/// The words are atomic because libraries and the other process write them, and never freed so that
/// no operation can outlive them.
#[derive(Clone, Copy)]
pub(crate) struct Memory(&'static [AtomicU64]);

impl Memory {
    /// Zeroed and page-aligned, which suits everybody's copies best.
    pub(crate) fn allocate(bytes: usize) -> Self {
        let words = bytes / WORD_BYTES;
        let padded = iter::repeat_with(AtomicU64::default).take(words + PAGE_BYTES / WORD_BYTES);
        let padded = padded.collect::<Vec<_>>().leak();
        let memory = Self(&padded[padded.as_ptr().align_offset(PAGE_BYTES)..][..words]);
        // Zeroes from the allocator may all be one page, until they are written.
        memory.fill(|_| 0);
        memory
    }

    pub(crate) fn part(self, words: Range<usize>) -> Self {
        Self(&self.0[words])
    }

    /// It may be written through this.
    pub(crate) fn start(self) -> *mut u8 {
        self.0.as_ptr().cast_mut().cast()
    }

    pub(crate) fn bytes(self) -> usize {
        size_of_val(self.0)
    }

    pub(crate) fn last_word(self) -> usize {
        self.0.len() - 1
    }

    pub(crate) fn set(self, word: usize, value: u64) {
        self.0[word].store(value, Relaxed);
    }

    pub(crate) fn fill(self, value_of: impl Fn(usize) -> u64) {
        (0..self.0.len()).for_each(|word| self.set(word, value_of(word)));
    }

    pub(crate) fn check(self, word: usize, expected: u64) -> Result<()> {
        let found = self.0[word].load(Relaxed);
        ensure!(found == expected, "word {word} is {found:#x}, not {expected:#x}");
        Ok(())
    }

    pub(crate) fn check_all(self, value_of: impl Fn(usize) -> u64) -> Result<()> {
        (0..self.0.len()).try_for_each(|word| self.check(word, value_of(word)))
    }
}

/// Data to move: never zero, and different in every word.
pub(crate) fn pattern(word: usize) -> u64 {
    (word as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
