//! Using memory that is not a region.

use std::ptr::NonNull;
use std::time::Duration;

use huygens::{
    Access, CacheSettings, Domain, ErrorKind, Limit, MonitorChoice, Operation, Region,
    Registration, Translation,
};
use huygens_mr_cache::Kdreg2Model;
use huygens_sim_attach::{LockLimit, Strict};
use nix::libc;

use crate::memory::{ANONYMOUS, Span, call, page_bytes};
use crate::rig::{Rig, builder, fork, open_strict};
use crate::{Need, Test};

pub(crate) fn tests() -> Vec<Test> {
    crate::tests! {
        any_bytes_move_exactly_under_every_translation: [],
        read_only_memory_is_a_source: [],
        a_mapping_is_shared_but_keys_rights_and_bounds_are_not: [],
        a_posted_operation_outlives_its_region_and_its_entry: [],
        the_iommus_limit_on_mappings_evicts_and_retries: [],
        the_limit_on_locked_memory_evicts_and_retries: [],
        a_caller_can_report_what_the_monitor_misses: [Need::Pins],
        a_stale_mapping_is_blamed_on_the_line_that_first_sent_it: [Need::Pins],
        a_child_has_a_cache_of_its_own_under_userfaultfd: [Need::Pins, Need::Userfaultfd],
        a_child_has_a_cache_of_its_own_under_memhooks: [Need::Pins, Need::Memhooks],
    }
}

/// A monitor that every host has.
fn modelled() -> CacheSettings {
    CacheSettings::with_monitor(MonitorChoice::Kdreg2Model(Kdreg2Model::default()))
}

fn register(domain: &Domain, bytes: &mut [u8], how: impl Into<Registration>) -> Region {
    // SAFETY: the tests' memory is never unmapped, nor touched while the NIC uses it.
    unsafe { domain.register_cached(NonNull::from(&mut *bytes).cast(), bytes.len(), how) }.unwrap()
}

fn any_bytes_move_exactly_under_every_translation() {
    use Translation::{Ats, OnDemand, PageTables, PassThrough};
    for translation in [PageTables, PassThrough, OnDemand, Ats] {
        let mut rig =
            Rig::on(&builder().translation(translation).cache(modelled()).open().unwrap());
        let mut buffer: Vec<_> = (0..20_000_usize).map(|index| (index % 251) as u8).collect();
        for range in [7..7, 1..2, 3..259, 3..260, 4000..4400, 1..19_999, 8191..12_289] {
            assert!(rig.delivers(&buffer[range.clone()]));
            let mut expected = buffer.clone();
            expected[range.clone()].fill(range.len() as u8);
            assert!(rig.fetches(&mut buffer[range.clone()], range.len() as u8));
            assert_eq!(buffer, expected);
        }
        let beyond = rig.endpoint.put_bytes(&buffer, rig.remote.at(rig.inbox.len() as u64 - 1));
        assert_eq!(beyond.unwrap_err().kind(), ErrorKind::OutOfBounds);
        let statistics = rig.domain.cache_statistics();
        if translation == Ats {
            assert_eq!(statistics.hits + statistics.misses, 0, "a loan could not be taken back");
        } else {
            assert!(statistics.hits >= 5 && statistics.invalidations == 0, "{statistics:?}");
        }
    }
}

fn read_only_memory_is_a_source() {
    static CONSTANT: [u8; 5000] = [7; 5000];
    let mut rig = Rig::on(&open_strict(modelled(), |_| {}));
    assert!(rig.delivers(&CONSTANT) && rig.delivers(&CONSTANT));
    assert_eq!(rig.domain.cache_statistics().hits, 1);
    let span = Span::anonymous();
    let bytes = span.filled(8);
    call!(mprotect(span.start, span.length, libc::PROT_READ));
    assert!(rig.delivers(bytes));
    assert_eq!(rig.domain.cache_statistics().uncached, 1);
    // SAFETY: it is refused.
    let writable =
        unsafe { rig.domain.register_cached(NonNull::from(&CONSTANT).cast(), 9, Access::NONE) };
    assert_eq!(writable.unwrap_err().kind(), ErrorKind::InvalidInput);
}

fn a_mapping_is_shared_but_keys_rights_and_bounds_are_not() {
    let (domain, peer) = (open_strict(modelled(), |_| {}), builder().open().unwrap());
    let (mut endpoint, page) = (peer.endpoint().unwrap(), Span::anonymous().page(0));
    let first = register(&domain, &mut page.bytes()[100..108], Access::REMOTE_WRITE);
    let old = peer.connect(&first.descriptor()).unwrap();
    endpoint.inject(b"12345678", old.at(0)).unwrap();
    assert_eq!(&page.bytes()[99..109], b"\x0012345678\0");
    drop(first);
    let second = register(&domain, &mut page.bytes()[104..112], Access::REMOTE_READ);
    assert_eq!(domain.cache_statistics().hits, 1);
    assert_eq!(endpoint.inject(b"x", old.at(0)).unwrap_err().kind(), ErrorKind::UnknownKey);
    let new = peer.connect(&second.descriptor()).unwrap();
    assert_eq!(endpoint.inject(b"x", new.at(0)).unwrap_err().kind(), ErrorKind::AccessDenied);
    let mut read = [9; 8];
    endpoint.get_bytes(&mut read, new.at(0)).unwrap();
    assert_eq!(&read, b"5678\0\0\0\0");
}

fn a_posted_operation_outlives_its_region_and_its_entry() {
    let (mut rig, span) =
        (Rig::on(&open_strict(modelled(), |_| {})), Span::map(1 << 20, ANONYMOUS, -1));
    span.filled(5);
    let region = register(&rig.domain, span.bytes(), Access::NONE);
    rig.endpoint.post(Operation::put(&region, rig.remote.at(0)).until_visible()).unwrap();
    rig.domain.invalidate_cached(region.as_ptr(), 1);
    drop(region);
    rig.endpoint.wait(Duration::from_secs(60)).unwrap().unwrap().result.unwrap();
    assert_eq!(rig.inbox.load_u64(span.length - 8).unwrap(), u64::from_ne_bytes([5; 8]));
}

fn the_iommus_limit_on_mappings_evicts_and_retries() {
    evicts_and_retries(Limit::Mappings, |strict| strict.iommu.max_mappings = 64);
}

fn the_limit_on_locked_memory_evicts_and_retries() {
    evicts_and_retries(Limit::LockedMemory, |strict| strict.lock_limit = LockLimit::Bytes(4 << 20));
}

/// Idle mappings make way for new ones, for regions and for endpoints. Those in use do not.
fn evicts_and_retries(limit: Limit, adjust: fn(&mut Strict)) {
    let mut rig = Rig::on(&open_strict(modelled(), adjust));
    let buffers = [(); 200].map(|()| Span::map(8 * page_bytes(), ANONYMOUS, -1));
    for (value, buffer) in (1..).zip(buffers) {
        assert!(rig.delivers(buffer.filled(value)));
    }
    let statistics = rig.domain.cache_statistics();
    assert!(statistics.evictions > 0 && statistics.uncached == 0, "{statistics:?}");
    let _others =
        (rig.domain.allocate(1 << 18, Access::NONE).unwrap(), rig.domain.endpoint().unwrap());
    let in_use = buffers.iter().map(|buffer| {
        let start = NonNull::new(buffer.start.cast()).unwrap();
        // SAFETY: the memory is never unmapped.
        unsafe { rig.domain.register_cached(start, buffer.length, Access::NONE) }
    });
    assert_eq!(in_use.collect::<Result<Vec<_>, _>>().unwrap_err().limit(), Some(limit));
}

fn a_caller_can_report_what_the_monitor_misses() {
    let (mut rig, span) = (Rig::new(MonitorChoice::Blind), Span::anonymous());
    assert!(rig.fetches(span.bytes(), 1));
    span.map_over();
    rig.domain.invalidate_cached(NonNull::new(span.page(2).start.cast()).unwrap(), 1);
    assert!(rig.delivers(span.filled(2)));
}

fn a_stale_mapping_is_blamed_on_the_line_that_first_sent_it() {
    let (mut rig, span) = (Rig::new(MonitorChoice::Blind), Span::anonymous());
    let (got, line) = (rig.endpoint.get_bytes(span.bytes(), rig.remote.at(0)), line!());
    span.map_over();
    assert!(got.is_ok() && !rig.delivers(span.filled(2)));
    let finding = rig.domain.findings().unwrap()[0].to_string();
    assert!(finding.contains(&format!("{}:{line}:", file!())), "{finding}");
}

fn a_child_has_a_cache_of_its_own_under_userfaultfd() {
    a_child_has_a_cache_of_its_own(&MonitorChoice::Userfaultfd);
}

fn a_child_has_a_cache_of_its_own_under_memhooks() {
    a_child_has_a_cache_of_its_own(&MonitorChoice::Memhooks);
}

fn a_child_has_a_cache_of_its_own(monitor: &MonitorChoice) {
    let span = Span::anonymous();
    let notices_a_change = |rig: &mut Rig| {
        assert!(rig.delivers(span.filled(1)));
        let before = rig.domain.cache_statistics();
        assert!(rig.delivers(span.filled(2)));
        span.advise(libc::MADV_DONTNEED);
        assert!(rig.delivers(span.filled(3)));
        let after = rig.domain.cache_statistics();
        assert_eq!((after.hits - before.hits, after.invalidations - before.invalidations), (1, 1));
    };
    let mut parents = Some(Rig::new(monitor.clone()));
    notices_a_change(parents.as_mut().unwrap());
    fork(|| {
        let mut inherited = parents.take().unwrap();
        let put = inherited.endpoint.put_bytes(span.bytes(), inherited.remote.at(0));
        assert_eq!(put.unwrap_err().kind(), ErrorKind::Forked);
        assert_eq!(inherited.domain.cache_statistics().entries, 0);
        drop(inherited);
        notices_a_change(&mut Rig::new(monitor.clone()));
    })();
    notices_a_change(parents.as_mut().unwrap());
}
