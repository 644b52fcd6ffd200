//! The cache's own rules. The library's tests hold the monitors to real pins.

use std::sync::atomic::{AtomicBool, AtomicUsize};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::test_memory::Buffer;
use crate::{EventKind, Kdreg2Model, MonitorChoice};

/// Holds at most `room` registrations.
struct Nic {
    room: usize,
    /// Each registration has a clone.
    live: Arc<()>,
    made: AtomicUsize,
}

#[derive(Debug)]
struct Pin {
    bytes: Range<usize>,
    access: Access,
    serial: usize,
    _live: Arc<()>,
}

#[derive(Debug, PartialEq)]
enum Failure {
    NoRoom,
    Other,
}

impl Refusal for Failure {
    fn is_shortage(&self) -> bool {
        *self == Self::NoRoom
    }
}

impl Nic {
    fn new(room: usize) -> Self {
        Self { room, live: Arc::default(), made: AtomicUsize::new(0) }
    }

    fn get(
        &self,
        cache: &Cache<Pin>,
        bytes: Range<usize>,
        access: Access,
    ) -> Result<Lease<Pin>, Failure> {
        cache.get(bytes, access, |bytes, access| {
            if Arc::strong_count(&self.live) > self.room {
                return Err(Failure::NoRoom);
            }
            let serial = self.made.fetch_add(1, Relaxed);
            Ok(Pin { bytes, access, serial, _live: Arc::clone(&self.live) })
        })
    }
}

struct Rig {
    nic: Nic,
    cache: Cache<Pin>,
    module: Kdreg2Model,
    buffer: Buffer,
}

impl Rig {
    fn new(max_count: usize, max_pages: usize, room: usize) -> Self {
        let module = Kdreg2Model::default();
        let monitor = MonitorChoice::Kdreg2Model(module.clone());
        let settings = Settings { max_count, max_bytes: max_pages * page_bytes(), monitor };
        Self { nic: Nic::new(room), cache: Cache::new(settings), module, buffer: Buffer::new(256) }
    }

    fn lease(&self, bytes: Range<usize>, access: Access) -> Result<Lease<Pin>, Failure> {
        self.nic.get(&self.cache, bytes, access)
    }

    fn get(&self, pages: Range<usize>) -> Lease<Pin> {
        self.lease(self.buffer.span(pages), Access::Read).unwrap()
    }

    fn touch(&self, pages: impl IntoIterator<Item = usize>) {
        pages.into_iter().for_each(|page| drop(self.get(page..page + 1)));
    }

    /// The first page of each entry.
    fn held(&self) -> Vec<usize> {
        let page = |entry: Entry| (entry.bytes.start - self.buffer.page(0).start) / page_bytes();
        self.cache.entries().into_iter().map(page).collect()
    }

    fn live(&self) -> usize {
        Arc::strong_count(&self.nic.live) - 1
    }
}

#[test]
fn an_entry_serves_any_bytes_of_its_pages_and_no_others() {
    let rig = Rig::new(8, 0, usize::MAX);
    let whole = rig.buffer.span(3..9);
    let first = rig.lease(whole.start + 5..whole.end - 7, Access::Read).unwrap();
    assert_eq!((&first.registration.bytes, first.offset), (&whole, 5));
    let last_byte = rig.lease(whole.end - 1..whole.end, Access::ReadWrite).unwrap();
    assert_eq!((last_byte.registration.serial, last_byte.offset), (0, whole.len() - 1));
    let beyond = rig.lease(whole.start..whole.end + 1, Access::Read).unwrap();
    assert_eq!(beyond.registration.serial, 1);
    let Statistics { hits, misses, uncached, entries, bytes, .. } = rig.cache.statistics();
    assert_eq!((hits, misses, uncached, entries, bytes), (1, 2, 0, 2, 13 * page_bytes()));
}

#[test]
fn constants_are_cached_for_reading_only() {
    static CONSTANT: [u8; 3] = *b"abc";
    let (rig, start) = (Rig::new(8, 0, usize::MAX), CONSTANT.as_ptr().addr());
    let get = |access| rig.lease(start..start + 3, access).unwrap().registration;
    assert_eq!([get(Access::Read).serial, get(Access::Read).serial], [0, 0]);
    assert_eq!(get(Access::Read).access, Access::Read);
    assert_eq!(get(Access::ReadWrite).bytes, start..start + 3, "left to the NIC to refuse");
}

#[test]
fn the_least_recently_used_goes_when_count_or_bytes_run_out() {
    for rig in [Rig::new(3, 0, usize::MAX), Rig::new(100, 3, usize::MAX)] {
        rig.touch([5, 4, 3, 5, 2]);
        assert_eq!(rig.held(), [2, 3, 5]);
        rig.touch([1]);
        assert_eq!(rig.held(), [1, 2, 5]);
        rig.touch([0]);
        assert_eq!(rig.held(), [0, 1, 2]);
        assert_eq!((rig.cache.statistics().evictions, rig.live(), rig.module.watches()), (3, 3, 3));
    }
}

#[test]
fn what_does_not_fit_or_cannot_be_watched_is_used_uncached() {
    let rig = Rig::new(2, 4, usize::MAX);
    let in_use = [rig.get(0..1), rig.get(1..2)];
    drop(rig.get(2..3));
    drop(in_use);
    drop(rig.get(10..15));
    drop(rig.get(7..7));
    drop(rig.lease(Buffer::shared().page(0), Access::Read).unwrap());
    drop(rig.lease(usize::MAX - 9..usize::MAX, Access::Read).unwrap());
    assert_eq!((rig.held(), rig.cache.statistics().uncached), (vec![0, 1], 5));
    assert_eq!((rig.live(), rig.module.watches()), (2, 2));

    let off = Rig::new(0, 0, usize::MAX);
    off.touch([0, 0]);
    assert_eq!((off.cache.statistics().uncached, off.cache.monitor().name), (2, "disabled"));
}

#[test]
fn a_shortage_evicts_idle_entries_and_retries() {
    let rig = Rig::new(100, 0, 3);
    let in_use = rig.get(0..1);
    rig.touch(1..10);
    assert_eq!(rig.held(), [0, 8, 9]);
    assert_eq!(rig.cache.with_room(|| Err::<(), _>(Failure::Other)), Err(Failure::Other));
    assert_eq!(rig.held(), [0, 8, 9], "no other error evicts");
    let all_in_use = [in_use, rig.get(8..9), rig.get(9..10)];
    assert_eq!(rig.lease(rig.buffer.page(20), Access::Read).unwrap_err(), Failure::NoRoom);
    assert_eq!(rig.module.watches(), 3);
    drop(all_in_use);
    rig.cache.release_idle();
    assert_eq!((rig.live(), rig.module.watches()), (0, 0));
}

#[test]
fn an_invalidated_entry_lasts_until_its_last_user_is_done() {
    let rig = Rig::new(8, 0, usize::MAX);
    let old = rig.get(0..4);
    rig.module.notify(rig.buffer.page(3));
    assert_eq!((rig.get(0..1).registration.serial, rig.live()), (1, 2));
    drop(old);
    assert_eq!(rig.live(), 1);
    let kinds: Vec<_> = rig.cache.history().events().map(|event| event.kind).collect();
    assert_eq!(kinds, [EventKind::Cached, EventKind::Invalidated, EventKind::Cached]);
}

#[test]
fn a_hit_does_not_wait_for_the_ledger() {
    let rig = Rig::new(8, 0, usize::MAX);
    rig.touch([0, 1]);
    let _ledger = rig.cache.0.upkeep();
    rig.module.notify(rig.buffer.page(1));
    rig.cache.0.monitor().collect();
    assert_eq!(rig.get(0..1).registration.serial, 0);
}

#[test]
fn half_a_million_entries_all_hit_and_the_history_stays_bounded() {
    const COUNT: usize = 524_288;
    let settings =
        Settings { max_count: COUNT, max_bytes: usize::MAX, monitor: MonitorChoice::Blind };
    let (nic, cache) = (Nic::new(usize::MAX), Cache::new(settings));
    for number in (0..COUNT).chain(0..=COUNT) {
        let start = (1 + number) * page_bytes();
        assert_eq!(
            nic.get(&cache, start..start + 1, Access::Read).unwrap().registration.serial,
            number
        );
    }
    let Statistics { hits, entries, evictions, .. } = cache.statistics();
    assert_eq!((hits, entries, evictions), (COUNT as u64, COUNT, 1));
    assert_eq!(cache.history().events().count(), History::CAPACITY);
}

#[test]
fn hits_stay_right_while_entries_come_and_go_and_the_table_is_rebuilt() {
    let settings =
        Settings { max_count: 600, max_bytes: usize::MAX, monitor: MonitorChoice::Blind };
    let (nic, cache, is_done) =
        (Nic::new(usize::MAX), Cache::new(settings), AtomicBool::new(false));
    let gets = AtomicU64::new(0);
    let get = |number: usize| {
        let bytes = (1 + number) * page_bytes()..(2 + number + number % 3) * page_bytes();
        let Lease { registration, offset } = nic.get(&cache, bytes.clone(), Access::Read).unwrap();
        assert!(
            registration.bytes.start + offset == bytes.start && bytes.end <= registration.bytes.end
        );
        gets.fetch_add(1, Relaxed);
        registration
    };
    let lasting = get(5000);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for number in (0..8).cycle().take_while(|_| !is_done.load(Relaxed)) {
                    drop(get(number));
                    assert_eq!(get(5000).serial, lasting.serial, "a rebuild hides no entry");
                }
            });
        }
        let changing = scope.spawn(|| {
            for _ in 0..20 {
                (0..1000).for_each(|number| drop(get(number)));
                cache.release_idle();
            }
        });
        let outcome = changing.join();
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
    let Statistics { hits, misses, entries, .. } = cache.statistics();
    assert_eq!((hits + misses, Arc::strong_count(&nic.live) - 1), (gets.load(Relaxed), entries));
    drop((cache, lasting));
    assert_eq!(Arc::strong_count(&nic.live), 1);
}

#[derive(Clone, Debug)]
enum Step {
    Get { keep: bool },
    Change,
    Invalidate,
    ReleaseIdle,
}

fn steps() -> impl Strategy<Value = Vec<(Step, Range<usize>)>> {
    let step = prop_oneof![
        12 => prop::bool::weighted(0.1).prop_map(|keep| Step::Get { keep }),
        2 => Just(Step::Change),
        1 => Just(Step::Invalidate),
        1 => Just(Step::ReleaseIdle),
    ];
    let pages = (0..48_usize, prop_oneof![1..4_usize, 1..70_usize]);
    prop::collection::vec((step, pages.prop_map(|(first, count)| first..first + count)), 0..150)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_lease_is_never_older_than_its_pages(steps in steps(), max_count in 1..20_usize) {
        let rig = Rig::new(max_count, 100, usize::MAX);
        // For each page, the first serial number that can have its present contents.
        let (mut valid_from, mut kept) = ([0; 256], Vec::new());
        for (step, pages) in steps {
            let (bytes, made) = (rig.buffer.span(pages.clone()), rig.nic.made.load(Relaxed));
            let contains = |outer: &Range<usize>| outer.start <= bytes.start && bytes.end <= outer.end;
            match step {
                Step::Get { keep } => {
                    let should_hit = rig.cache.entries().iter().any(|entry| contains(&entry.bytes));
                    let Lease { registration, offset } = rig.get(pages.clone());
                    prop_assert_eq!(registration.serial < made, should_hit);
                    prop_assert!(contains(&registration.bytes));
                    prop_assert_eq!(registration.bytes.start + offset, bytes.start);
                    prop_assert!(valid_from[pages].iter().all(|&first| first <= registration.serial));
                    kept.extend(keep.then_some(registration));
                }
                Step::Change => {
                    rig.module.notify(bytes);
                    valid_from[pages].fill(made);
                }
                Step::Invalidate => {
                    rig.cache.invalidate(bytes);
                    valid_from[pages].fill(made);
                }
                Step::ReleaseIdle => {
                    rig.cache.release_idle();
                    prop_assert!(rig.cache.entries().iter().all(|entry| entry.users > 0));
                }
            }
            let Statistics { entries, bytes, .. } = rig.cache.statistics();
            prop_assert!(entries <= max_count && bytes <= 100 * page_bytes());
            prop_assert_eq!(rig.module.watches(), entries);
        }
        drop(kept);
        prop_assert_eq!(rig.live(), rig.cache.statistics().entries);
    }
}
