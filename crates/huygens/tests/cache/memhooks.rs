//! The traps that are particular to patching glibc.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::{c_int, c_long, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr, thread};

use huygens::MonitorChoice;
use nix::libc;

use crate::memory::{Span, call, page_bytes};
use crate::rig::Rig;
use crate::{Need, Test};

pub(crate) fn tests() -> Vec<Test> {
    crate::tests! {
        patching_is_safe_while_other_threads_make_the_calls: [Need::Memhooks],
        a_hook_allocates_nothing_and_leaves_errors_alone: [Need::Memhooks],
        more_changes_than_the_journal_holds_lose_none: [Need::Memhooks, Need::Pins],
        an_earlier_patcher_is_named_and_another_monitor_runs: [Need::Memhooks, Need::Userfaultfd, Need::Pins],
        a_later_patcher_is_named_and_caching_stops: [Need::Memhooks, Need::Pins],
        a_patcher_that_comes_and_goes_between_two_uses_is_a_blind_spot: [Need::Memhooks, Need::Pins],
    }
}

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub(crate) fn allocations_in(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

/// Does what libfabric and Open MPI do: `munmap` starts with a jump to their own. Gives a
/// function that takes the patch off again.
fn patch_as_others_do() -> impl FnOnce() {
    extern "C" fn theirs(start: *mut c_void, length: usize) -> c_long {
        call!(syscall(libc::SYS_munmap, start, length))
    }
    let munmap = call!(dlsym(libc::RTLD_DEFAULT, c"munmap".as_ptr()));
    let page = munmap.map_addr(|address| address / page_bytes() * page_bytes());
    call!(mprotect(page, 2 * page_bytes(), libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC));
    let target = (theirs as *const ()).addr().to_le_bytes();
    let jump = [&[0x49, 0xbb], &target[..], &[0x41, 0xff, 0xe3]].concat();
    let code = Span { start: munmap, length: jump.len() };
    let original = code.bytes().to_vec();
    code.bytes().copy_from_slice(&jump);
    move || code.bytes().copy_from_slice(&original)
}

fn survives_munmap(rig: &mut Rig, span: Span) -> bool {
    span.unmap();
    span.refill();
    rig.delivers(span.filled(2))
}

fn patching_is_safe_while_other_threads_make_the_calls() {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    let span = Span::anonymous();
                    span.map_over();
                    span.advise(libc::MADV_DONTNEED);
                    span.unmap();
                }
            });
        }
        let monitor = Rig::new(MonitorChoice::Memhooks).domain.cache_monitor();
        is_done.store(true, Relaxed);
        assert_eq!(monitor.name, "memhooks");
    });
}

fn a_hook_allocates_nothing_and_leaves_errors_alone() {
    let (mut rig, span) = (Rig::new(MonitorChoice::Memhooks), Span::anonymous());
    assert!(rig.delivers(span.filled(1)));
    assert_eq!(allocations_in(|| span.unmap()), 0);
    assert_ne!(allocations_in(|| assert_eq!(rig.domain.cache_statistics().invalidations, 1)), 0);
    let failure = |result: c_int| (result, io::Error::last_os_error().raw_os_error());
    // SAFETY: both calls fail.
    unsafe {
        let everything = libc::munmap(ptr::without_provenance_mut(usize::MAX), usize::MAX);
        assert_eq!(failure(everything), (-1, Some(libc::EINVAL)));
        assert_eq!(failure(libc::madvise(ptr::null_mut(), 1, 4)), (-1, Some(libc::ENOMEM)));
    }
}

fn more_changes_than_the_journal_holds_lose_none() {
    let (mut rig, [span, other]) =
        (Rig::new(MonitorChoice::Memhooks), [(); 2].map(|()| Span::anonymous()));
    assert!(rig.delivers(span.filled(1)));
    span.map_over();
    (0..50_000).for_each(|_| other.advise(libc::MADV_DONTNEED));
    assert!(rig.delivers(span.filled(2)));
}

fn an_earlier_patcher_is_named_and_another_monitor_runs() {
    let _kept = patch_as_others_do();
    let (mut rig, span) = (Rig::new(MonitorChoice::Memhooks), Span::anonymous());
    let monitor = rig.domain.cache_monitor();
    let culprit = format!("{} has patched glibc's munmap", std::env::args().next().unwrap());
    assert!(monitor.name != "memhooks" && monitor.reason.contains(&culprit), "{monitor}");
    assert!(rig.delivers(span.filled(1)) && survives_munmap(&mut rig, span));
    assert_eq!(rig.domain.cache_statistics().invalidations, 1);
}

fn a_later_patcher_is_named_and_caching_stops() {
    let (mut rig, span) = (Rig::new(MonitorChoice::Memhooks), Span::anonymous());
    assert!(rig.delivers(span.filled(1)));
    let _kept = patch_as_others_do();
    assert!(survives_munmap(&mut rig, span));
    let monitor = rig.domain.cache_monitor();
    assert!(monitor.name == "disabled" && monitor.reason.contains("glibc's munmap"), "{monitor}");
    assert_eq!(rig.domain.cache_statistics().entries, 0);
}

fn a_patcher_that_comes_and_goes_between_two_uses_is_a_blind_spot() {
    let (mut rig, span) = (Rig::new(MonitorChoice::Memhooks), Span::anonymous());
    assert!(rig.delivers(span.filled(1)));
    let unpatch = patch_as_others_do();
    span.unmap();
    span.refill();
    unpatch();
    assert!(!rig.delivers(span.filled(2)));
    assert_eq!(rig.domain.cache_monitor().name, "memhooks");
}
