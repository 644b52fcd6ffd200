//! The traps that are particular to userfaultfd.

use std::convert::Infallible;
use std::io::{Read, Write, pipe};
use std::sync::Barrier;
use std::{fs, thread};

use huygens::{CacheSettings, MonitorChoice};
use huygens_mr_cache::{Access, Cache};
use nix::libc;

use crate::memory::{ANONYMOUS, Span, call, page_bytes};
use crate::rig::{Rig, become_nobody};
use crate::{Need, Test};

pub(crate) fn tests() -> Vec<Test> {
    crate::tests! {
        it_needs_no_privilege: [Need::Userfaultfd, Need::Root, Need::Linux(5, 11)],
        an_address_that_is_reused_before_munmap_returns_is_not_trusted: [Need::Userfaultfd, Need::Pins],
        a_neighbours_watch_does_not_hide_a_change_that_had_no_event: [Need::Userfaultfd, Need::Pins],
        the_kernel_can_write_to_watched_pages_that_were_discarded: [Need::Userfaultfd],
        memory_that_another_userfaultfd_has_is_used_uncached: [Need::Userfaultfd, Need::Linux(5, 11)],
        watches_leave_three_quarters_of_the_areas: [Need::Userfaultfd, Need::FewAreas],
    }
}

pub(crate) fn max_map_count() -> usize {
    fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap()
}

/// Addresses that the kernel will not hand to anyone else while they are free.
fn out_of_the_way() -> Span {
    let span =
        Span { start: std::ptr::without_provenance_mut(0x20_0000_0000), ..Span::anonymous() };
    span.refill();
    span
}

fn it_needs_no_privilege() {
    become_nobody().unwrap();
    let (mut rig, span) = (Rig::new(MonitorChoice::Userfaultfd), Span::anonymous());
    assert!(rig.delivers(span.filled(1)) && rig.delivers(span.filled(2)));
    span.unmap();
    let statistics = rig.domain.cache_statistics();
    assert_eq!((statistics.hits, statistics.invalidations), (1, 1));
}

/// One thread unmaps, and sleeps until the event is read. The other takes the address at once.
fn an_address_that_is_reused_before_munmap_returns_is_not_trusted() {
    const ROUNDS: usize = 1000;
    let (mut rig, span) = (Rig::new(MonitorChoice::Userfaultfd), out_of_the_way().page(0));
    let is_cached = Barrier::new(2);
    let stale_rounds = thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..ROUNDS {
                is_cached.wait();
                span.unmap();
            }
        });
        let is_stale = |round: &usize| {
            let was_right = rig.delivers(span.filled(0));
            is_cached.wait();
            while !span.try_to_refill() {
                thread::yield_now();
            }
            !(was_right && rig.delivers(span.filled(*round as u8 | 1)))
        };
        (0..ROUNDS).filter(is_stale).count()
    });
    assert_eq!(stale_rounds, 0);
    assert!(rig.domain.cache_statistics().invalidations > 0);
}

fn a_neighbours_watch_does_not_hide_a_change_that_had_no_event() {
    let (mut rig, span) = (Rig::new(MonitorChoice::Userfaultfd), out_of_the_way());
    assert!(rig.delivers(span.page(0).filled(1)));
    call!(shmdt(span.attach_segment(libc::SHM_REMAP).start));
    span.refill();
    assert!(rig.delivers(span.page(2).filled(2)) && rig.delivers(span.page(0).filled(3)));
}

/// In the mode that libfabric uses, this `read` fails.
fn the_kernel_can_write_to_watched_pages_that_were_discarded() {
    let (mut rig, span) = (Rig::new(MonitorChoice::Userfaultfd), Span::anonymous());
    assert!(rig.delivers(span.filled(1)));
    span.advise(libc::MADV_DONTNEED);
    let (mut reader, mut writer) = pipe().unwrap();
    writer.write_all(b"abc").and_then(|()| reader.read_exact(&mut span.bytes()[..3])).unwrap();
    assert_eq!(&span.bytes()[..4], b"abc\0");
}

fn memory_that_another_userfaultfd_has_is_used_uncached() {
    let (mut rig, span) = (Rig::new(MonitorChoice::Userfaultfd), out_of_the_way());
    let theirs = call!(syscall(libc::SYS_userfaultfd, 1)) as libc::c_int;
    call!(ioctl(theirs, 0xc018_aa3f, [0xaa_u64, 0, 0].as_mut_ptr()));
    call!(ioctl(theirs, 0xc020_aa00, [span.start.addr(), span.length, 2, 0].as_mut_ptr()));
    assert!(rig.delivers(span.filled(1)));
    span.advise(libc::MADV_DONTNEED);
    assert!(rig.delivers(span.filled(2)));
    assert_eq!(rig.domain.cache_statistics().uncached, 2);
}

fn watches_leave_three_quarters_of_the_areas() {
    let mut settings = CacheSettings::with_monitor(MonitorChoice::Userfaultfd);
    (settings.max_count, settings.max_bytes) = (usize::MAX, usize::MAX);
    let cache = Cache::new(settings);
    let use_page = |page: Span| {
        let start = page.start.addr();
        cache.get(start..start + 1, Access::Read, |_, _| Ok::<_, Infallible>(())).unwrap();
    };
    let areas = || fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    let (before, count) = (areas(), max_map_count() / 2);

    let large = Span::map(2 * count * page_bytes(), ANONYMOUS, -1);
    (0..count).for_each(|number| use_page(large.page(2 * number)));
    assert_eq!(cache.statistics().entries, count);
    assert!(areas() < before + 50, "entries in one area share a watch");

    // These would all merge into one area, but each is watched before the next is mapped.
    let fresh_page = |_| {
        let page = Span::map(page_bytes(), ANONYMOUS, -1);
        page.filled(1);
        use_page(page);
        page
    };
    let pages: Vec<_> = (0..count).map(fresh_page).collect();
    assert!(areas() - before <= max_map_count() / 4, "{} areas", areas());
    let uncached = cache.statistics().uncached;
    assert!(uncached > 0);

    pages.into_iter().for_each(Span::unmap);
    use_page(out_of_the_way());
    assert_eq!(cache.statistics().uncached, uncached, "watches that are gone make room");
}
