//! What a process holds after long use. Both NICs are in this one, so both sides are counted.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use huygens::{Access, Atomic, Domain, Operation};

use super::{Fabric, entries};
use crate::child::PATIENCE;

/// Tables and buffers may settle at another size.
const HEAP_SLACK: usize = 16 << 10;
/// The allocator keeps pages that were freed.
const RESIDENT_SLACK: usize = 2 << 20;
/// Each of two NICs starts a worker if a loaded machine makes it resend. A thread has a stack and
/// perhaps an arena, each with a guard.
const THREAD_SLACK: usize = 2;
const MAPPING_SLACK: usize = 6 * THREAD_SLACK;
/// A NIC keeps the state of this many connections to it, and then reuses the idlest entry.
const REMEMBERED_CONNECTIONS: usize = 8192;
/// What a cycle adds to a NIC's tables until then, with room for their doubling.
const CONNECTION_BYTES: usize = 512;

struct Counting(AtomicUsize);

#[global_allocator]
static HEAP: Counting = Counting(AtomicUsize::new(0));

// SAFETY: every call goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[derive(Clone, Copy, Debug)]
struct Holdings {
    heap: usize,
    resident: usize,
    mappings: usize,
    descriptors: usize,
    threads: usize,
}

impl Holdings {
    fn now() -> Self {
        let heap = HEAP.0.load(Relaxed);
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let resident = status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap();
        Self {
            heap,
            resident: resident.parse::<usize>().unwrap() << 10,
            mappings: fs::read_to_string("/proc/self/maps").unwrap().lines().count(),
            descriptors: entries("/proc/self/fd"),
            threads: entries("/proc/self/task"),
        }
    }

    fn is_within(&self, before: &Self) -> bool {
        self.heap <= before.heap + HEAP_SLACK
            && self.resident <= before.resident + RESIDENT_SLACK
            && self.mappings <= before.mappings + MAPPING_SLACK
            && self.descriptors <= before.descriptors
            && self.threads <= before.threads + THREAD_SLACK
    }
}

fn is_soak() -> bool {
    env::var_os("HUYGENS_SOAK").is_some_and(|value| value == "1")
}

/// Does `work` a number of times, over which the heap may grow by `tables`.
fn assert_flat(warm_up: usize, times: usize, tables: usize, mut work: impl FnMut()) {
    (0..warm_up).for_each(|_| work());
    // A link's other end closes a moment after the first.
    thread::sleep(Duration::from_millis(100));
    let before = Holdings::now();
    let most = Holdings { heap: before.heap + tables, ..before };
    (0..times).for_each(|_| work());
    let (deadline, mut after) = (Instant::now() + PATIENCE, Holdings::now());
    while !after.is_within(&most) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(20));
        after = Holdings::now();
    }
    println!("{times} rounds, from {before:?} to {after:?}");
    assert!(after.is_within(&most));
}

/// A round is 100 operations of four kinds.
pub(super) fn operations_leave_the_process_flat(fabric: &Fabric) {
    let [initiator, target] = [(); 2].map(|()| fabric.settings().open().unwrap());
    let region = target.allocate(4096, Access::VOLATILE).unwrap();
    let buffer = initiator.allocate(256, Access::NONE).unwrap();
    let remote = initiator.connect(&region.descriptor()).unwrap();
    let (mut endpoint, mut added) = (initiator.endpoint().unwrap(), 0);
    assert_flat(250, if is_soak() { 100_000 } else { 1000 }, 0, || {
        for _ in 0..25 {
            endpoint.post(Operation::put(&buffer, remote.at(8))).unwrap();
            endpoint.post(Operation::get(&buffer, remote.at(8))).unwrap();
            endpoint.post(Operation::inject(b"inject", remote.at(8))).unwrap();
            endpoint.post(Operation::fetch_atomic(Atomic::Sum(1_u64), remote.at(0))).unwrap();
            added += 1;
        }
        while endpoint.in_flight() > 0 {
            target.progress().unwrap();
            if let Some(completion) = endpoint.poll().unwrap() {
                completion.result.unwrap();
            }
        }
    });
    assert_eq!(region.load_u64(0).unwrap(), added);
}

/// First both NICs of a pair close in each round. Then one stays, and meets a new one in each round.
/// Only the full run has the time to fill its table of connections beforehand.
pub(super) fn opening_and_closing_leaves_the_process_flat(fabric: &Fabric) {
    let settings = fabric.settings();
    let write = |from: &Domain, to: &Domain| {
        let region = to.allocate(8, Access::REMOTE_WRITE).unwrap();
        let (remote, mut endpoint) =
            (from.connect(&region.descriptor()).unwrap(), from.endpoint().unwrap());
        endpoint.post(Operation::atomic_write(1, remote.at(0))).unwrap();
        while endpoint.poll().unwrap().is_none() {
            to.progress().unwrap();
        }
        assert_eq!(region.load_u64(0).unwrap(), 1);
    };
    let meet_a_visitor = |host: &Domain| {
        let visitor = settings.open().unwrap();
        write(&visitor, host);
        write(host, &visitor);
    };
    let times = if is_soak() { 10_000 } else { 100 };
    assert_flat(10, times, 0, || meet_a_visitor(&settings.open().unwrap()));
    let (warm_up, tables) =
        if is_soak() { (REMEMBERED_CONNECTIONS + 500, 0) } else { (10, times * CONNECTION_BYTES) };
    let resident = settings.open().unwrap();
    assert_flat(warm_up, times, tables, || meet_a_visitor(&resident));
}
