//! Hands out aligned ranges of an address space that may have holes.

use std::collections::BTreeMap;
use std::ops::Range;

/// A first-fit allocator of address ranges.
#[derive(Debug, Default)]
pub struct RangeAllocator {
    /// The end of each free range, by its start. No two touch.
    free: BTreeMap<u64, u64>,
}

impl RangeAllocator {
    /// An allocator over `ranges`, which must not overlap.
    pub fn new(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut allocator = Self::default();
        for range in ranges {
            allocator.release(range);
        }
        allocator
    }

    /// Takes the lowest `bytes` that start at a multiple of `alignment`.
    pub fn allocate(&mut self, bytes: u64, alignment: u64) -> Option<Range<u64>> {
        let (free, taken) = self.free.iter().find_map(|(&start, &end)| {
            let first = start.checked_next_multiple_of(alignment)?;
            let last = first.checked_add(bytes).filter(|&last| last <= end)?;
            Some((start..end, first..last))
        })?;
        self.free.remove(&free.start);
        self.release(free.start..taken.start);
        self.release(taken.end..free.end);
        Some(taken)
    }

    /// Gives back a range that is not free.
    pub fn release(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        if let Some(end) = self.free.remove(&range.end) {
            range.end = end;
        }
        match self.free.range_mut(..range.start).next_back() {
            Some((_, end)) if *end == range.start => *end = range.end,
            _ => drop(self.free.insert(range.start, range.end)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SPACE: [Range<u64>; 2] = [16..1000, 1024..4096];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn ranges_are_aligned_disjoint_and_all_come_back(
            steps in prop::collection::vec((1..400_u64, 0..8_u32, any::<Option<prop::sample::Index>>()), 0..80),
        ) {
            let mut allocator = RangeAllocator::new(SPACE);
            let mut live: Vec<Range<u64>> = Vec::new();
            for (bytes, alignment_shift, victim) in steps {
                if let Some(new) = allocator.allocate(bytes, 1 << alignment_shift) {
                    prop_assert_eq!((new.end - new.start, new.start % (1 << alignment_shift)), (bytes, 0));
                    prop_assert!(SPACE.iter().any(|part| part.start <= new.start && new.end <= part.end));
                    prop_assert!(live.iter().all(|old| old.end <= new.start || new.end <= old.start));
                    live.push(new);
                }
                if let Some(victim) = victim.filter(|_| !live.is_empty()) {
                    allocator.release(live.swap_remove(victim.index(live.len())));
                }
            }
            for range in live {
                allocator.release(range);
            }
            prop_assert_eq!(allocator.free, RangeAllocator::new(SPACE).free);
        }
    }

    #[test]
    fn the_top_of_the_space_does_not_wrap() {
        let mut allocator = RangeAllocator::new(std::iter::once(u64::MAX - 100..u64::MAX));
        assert_eq!(allocator.allocate(8, 4096), None);
        assert_eq!(allocator.allocate(200, 1), None);
        assert_eq!(allocator.allocate(100, 1), Some(u64::MAX - 100..u64::MAX));
    }
}
