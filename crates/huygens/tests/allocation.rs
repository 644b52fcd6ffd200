//! No operation allocates.

#![expect(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use huygens::{Access, Atomic, Domain, ErrorKind, Operation};

/// Counts for every thread, so the NICs' own are included. This is the binary's only test.
struct Counting(AtomicUsize);

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATIONS: Counting = Counting(AtomicUsize::new(0));

#[test]
fn no_operation_allocates_on_either_side() {
    let settings =
        Domain::builder().device("sim").fabric(format!("allocation-{}", std::process::id()));
    let (initiator, target) = (settings.open().unwrap(), settings.open().unwrap());
    let region = target.allocate(8192, Access::VOLATILE).unwrap();
    let remote = initiator.connect(&region.descriptor()).unwrap();
    let buffer = initiator.allocate(8192, Access::NONE).unwrap();
    let operations = [
        Operation::put(buffer.slice(..8), remote.at(0)).until_visible(),
        Operation::put(&buffer, remote.at(0)),
        Operation::get(&buffer, remote.at(0)),
        Operation::inject(b"inject", remote.at(0)),
        Operation::fetch_atomic(Atomic::Sum(1_u64), remote.at(0)),
        Operation::atomic_write(1, remote.at(0)),
        Operation::flush(&remote),
    ];
    let mut endpoint = initiator.endpoint_with_depth(operations.len()).unwrap();
    let mut allocations_in = |rounds| {
        let before = ALLOCATIONS.0.load(Relaxed);
        for _ in 0..rounds {
            for operation in operations {
                endpoint.post(operation).unwrap();
            }
            assert_eq!(endpoint.post(operations[0]).unwrap_err().kind(), ErrorKind::QueueFull);
            let mut left = operations.len();
            while left > 0 {
                target.progress().unwrap();
                if let Some(completion) = endpoint.poll().unwrap() {
                    completion.result.unwrap();
                    left -= 1;
                }
            }
        }
        ALLOCATIONS.0.load(Relaxed) - before
    };
    assert_ne!(allocations_in(200), 0, "the first use opens a link, so counting works");
    // A table may still double once or twice, when timing first lets more pile up in it.
    let mut allocations = allocations_in(5000);
    // Nor does waking a NIC that has fallen asleep.
    for _ in 0..50 {
        thread::sleep(Duration::from_millis(5));
        allocations += allocations_in(1);
    }
    assert!(allocations < 10, "{allocations} allocations in 35,350 operations");
}
