//! The kernel's limits, which a caller can tell apart and recover from.

use huygens::{Access, Domain, ErrorKind, Limit, Region};
use huygens_sim_attach::LockLimit;

use crate::rig::{PAGE, Pages, open_with};

crate::cases![ANYWHERE:
    the_mapping_limit_is_named_and_closing_a_region_makes_room,
    a_page_that_is_registered_twice_is_charged_twice,
];

/// Registers the same pages until that fails, and shows that one fewer then makes room.
fn fill(domain: &Domain, pages: &Pages, limit: Limit) -> usize {
    let mut regions: Vec<Region> = Vec::new();
    let error = loop {
        match pages.register(domain, Access::NONE) {
            Ok(region) => regions.push(region),
            Err(error) => break error,
        }
        assert!(regions.len() < 1000, "there is no limit");
    };
    assert_eq!((error.kind(), error.limit()), (ErrorKind::Exhausted, Some(limit)), "{error}");
    regions.pop().unwrap();
    regions.push(pages.register(domain, Access::NONE).unwrap());
    regions.len()
}

fn the_mapping_limit_is_named_and_closing_a_region_makes_room() {
    let pages = Pages::filled(PAGE, 0);
    let [fewer, more] = [50, 60].map(|limit| {
        fill(&open_with(|strict| strict.iommu.max_mappings = limit), &pages, Limit::Mappings)
    });
    assert_eq!(more - fewer, 10);
}

fn a_page_that_is_registered_twice_is_charged_twice() {
    let pages = Pages::filled(16 * PAGE, 0);
    let [fewer, more] = [1, 2].map(|mebibytes| {
        let domain = open_with(|strict| strict.lock_limit = LockLimit::Bytes(mebibytes << 20));
        let first = fill(&domain, &pages, Limit::LockedMemory);
        assert_eq!(fill(&domain, &pages, Limit::LockedMemory), first, "a refusal was charged");
        first
    });
    assert_eq!(more - fewer, 16);
}
