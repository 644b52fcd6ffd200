//! A worker's heap memory, laid out alike on both sides: the payload, then one control word.

use std::iter;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::measure::Measure;

const PAGE_BYTES: usize = 4096;
pub(super) const WORD_BYTES: usize = size_of::<u64>();

/// The words are atomic because libfabric and the other process write them, and never freed so that
/// no operation can outlive them.
#[derive(Clone, Copy)]
pub(super) struct Memory(&'static [AtomicU64]);

impl Memory {
    /// Zeroed and page-aligned, which suits the provider's copies best.
    pub(super) fn allocate(measure: Measure) -> Self {
        let words = measure.payload_bytes() as usize / WORD_BYTES + 1;
        let padded = iter::repeat_with(AtomicU64::default).take(words + PAGE_BYTES / WORD_BYTES);
        let padded = padded.collect::<Vec<_>>().leak();
        Self(&padded[padded.as_ptr().align_offset(PAGE_BYTES)..][..words])
    }

    pub(super) fn words(self) -> &'static [AtomicU64] {
        self.0
    }

    pub(super) fn payload(self) -> Range<usize> {
        0..self.control()
    }

    /// The word that ends a run: the initiator writes its number of batches there.
    pub(super) fn control(self) -> usize {
        self.0.len() - 1
    }

    pub(super) fn get(self, word: usize) -> u64 {
        self.0[word].load(Relaxed)
    }

    pub(super) fn set(self, word: usize, value: u64) {
        self.0[word].store(value, Relaxed);
    }

    pub(super) fn fill_payload(self) {
        self.payload().for_each(|word| self.set(word, pattern(word)));
    }
}

/// What a filled payload holds: never zero, and different in every word.
pub(super) fn pattern(word: usize) -> u64 {
    (word as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
