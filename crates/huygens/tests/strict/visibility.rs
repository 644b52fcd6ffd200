//! Writes that nothing flushes.

use std::thread;
use std::time::{Duration, Instant};

use huygens::{Access, Domain, NodeId, Operation, Region};

use crate::rig::{PAGE, Pages, open, open_with};

const PATIENCE: Duration = Duration::from_secs(30);

crate::cases![ANYWHERE:
    a_completed_write_is_invisible_until_it_is_flushed,
    it_becomes_visible_by_itself_while_nobody_polls,
    none_lands_after_its_region_has_closed,
];

/// A NIC whose writes wait for longer than any test.
fn slow() -> Domain {
    open_with(|strict| strict.delay = Duration::from_secs(3600))
}

/// Writes from another NIC, whose events push nothing at the target, and awaits the completion.
fn write_unflushed(initiator: &Domain, region: &Region, value: u64) {
    let remote = initiator.connect(&region.descriptor()).unwrap();
    let mut endpoint = initiator.endpoint().unwrap();
    endpoint.post(Operation::atomic_write(value, remote.at(0))).unwrap();
    endpoint.wait(PATIENCE).unwrap().unwrap().result.unwrap();
}

/// Gives a value that was written and cannot be seen. The first may be pushed by the target's own
/// reading of a register, as it finishes making the region.
fn hide_a_write(initiator: &Domain, region: &Region) -> u64 {
    let is_hidden = |&value: &u64| {
        write_unflushed(initiator, region, value);
        region.load_u64(0).unwrap() != value
    };
    (1..=5).find(is_hidden).expect("every write was visible at once")
}

fn a_completed_write_is_invisible_until_it_is_flushed() {
    let (initiator, target) = (open(), slow());
    let region = target.allocate(8, Access::REMOTE_WRITE | Access::REMOTE_FLUSH).unwrap();
    let value = hide_a_write(&initiator, &region);
    let remote = initiator.connect(&region.descriptor()).unwrap();
    initiator.endpoint().unwrap().flush(&remote).unwrap();
    assert_eq!(region.load_u64(0).unwrap(), value);
}

fn it_becomes_visible_by_itself_while_nobody_polls() {
    let target = open_with(|strict| strict.delay = Duration::from_millis(50));
    let (initiator, region) = (open(), target.allocate(8, Access::REMOTE_WRITE).unwrap());
    for value in 1..=3 {
        write_unflushed(&initiator, &region, value);
        let deadline = Instant::now() + PATIENCE;
        while region.load_u64(0).unwrap() != value {
            assert!(Instant::now() < deadline, "it never landed");
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// An operation that is under way keeps the memory mapped, so no unmap drains the write.
fn none_lands_after_its_region_has_closed() {
    let (initiator, target, pages) = (open(), slow(), Pages::filled(PAGE, 0));
    let region = pages.register(&target, Access::REMOTE_WRITE).unwrap();
    let absent = target.address().with_node(NodeId::wrapping(1));
    let nowhere = target.connect(&region.descriptor().with_address(absent)).unwrap();
    let mut endpoint = target.endpoint().unwrap();
    endpoint.post(Operation::put(&region, nowhere.at(0))).unwrap();
    let value = hide_a_write(&initiator, &region);
    region.close().unwrap();
    assert_eq!(pages.contents()[..8], value.to_le_bytes(), "the write is still on its way");
}
