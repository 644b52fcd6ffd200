//! Keeping watches from using up the areas that the application needs.
//!
//! A watch takes in a whole area, so it splits none. But it keeps that area from merging with its
//! two neighbours, and a process that reaches `vm.max_map_count` sees `malloc` fail.

use std::collections::BTreeMap;
use std::fs;

use crate::pages::Pages;

const DEFAULT_MAX_MAP_COUNT: usize = 65530;
const AREAS_PER_WATCH: usize = 2;
/// How many watches are checked for having been unmapped, each time that there is no room.
const CHECKS_WHEN_FULL: usize = 16;

pub(super) struct Budget {
    /// The end of each watch, by its start. They do not overlap.
    watches: BTreeMap<usize, usize>,
    limit: usize,
    next_to_check: usize,
}

impl Budget {
    /// A quarter of the host's limit.
    pub(super) fn of_host() -> Self {
        let text = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
        Self::new(text.trim().parse().unwrap_or(DEFAULT_MAX_MAP_COUNT) / 4 / AREAS_PER_WATCH)
    }

    pub(super) fn new(limit: usize) -> Self {
        Self { watches: BTreeMap::new(), limit, next_to_check: 0 }
    }

    /// Counts a watch on an area that has none, if there is room.
    pub(super) fn take(&mut self, area: Pages, is_alive: impl Fn(Pages) -> bool) -> bool {
        self.forget(area);
        for _ in 0..CHECKS_WHEN_FULL {
            if self.watches.len() < self.limit {
                break;
            }
            let next = self.watches.range(self.next_to_check..).chain(&self.watches).next();
            let Some((&start, &end)) = next else { break };
            self.next_to_check = end;
            if !is_alive(Pages { start, end }) {
                self.watches.remove(&start);
            }
        }
        let has_room = self.watches.len() < self.limit;
        if has_room {
            self.watches.insert(area.start, area.end);
        }
        has_room
    }

    /// Cuts `area` out of the watches, which must have been unmapped there.
    fn forget(&mut self, area: Pages) {
        while let Some((&start, &end)) = self.watches.range(..area.end).next_back()
            && end > area.start
        {
            self.watches.remove(&start);
            let ends = [(start, area.start), (area.end, end)];
            self.watches.extend(ends.into_iter().filter(|(start, end)| start < end));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_watches_that_are_gone_make_room() {
        let area = |start, end| Pages { start, end };
        let mut budget = Budget::new(2);
        assert!(budget.take(area(10, 20), |_| true) && budget.take(area(30, 40), |_| true));
        assert!(!budget.take(area(50, 60), |_| true));
        assert!(budget.take(area(30, 45), |_| true), "it takes the place of an earlier one");
        assert!(!budget.take(area(15, 25), |_| true), "part of the earlier one is left");
        assert!(budget.take(area(50, 60), |watch| watch != area(10, 15)));
        assert_eq!(budget.watches, [(30, 45), (50, 60)].into());
    }
}
