//! The IOMMU's own answers: to maps and unmaps at any address, and to the DMA between them.
//!
//! DMA goes through a *window*: a region whose mapping was removed behind the driver's back, so
//! that it leads to whatever the sequence has mapped at its bus addresses.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use huygens::{Access, Chip, Domain, Endpoint, Region, RemoteRegion, Translation};
use huygens_bus::{Bus, BusAddress, BusError, DmaAccess, Memory};
use huygens_sim_attach::LockLimit;
use nix::errno::Errno;
use nix::sys::mman::ProtFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Uid, seteuid};
use proptest::prelude::*;
use proptest::sample::Index;

use super::arena::{Arena, Pinned};
use super::ledger::Ledger;
use super::{Subject, Tally, for_each_sequence};
use crate::rig::PAGE;

const WINDOW_PAGES: usize = 16;
const MAX_PAGES: usize = 4;
const ARENA_PAGES: usize = 12;
/// The most that one packet carries, so that the IOMMU alone decides how much of a write lands.
const MAX_DMA_BYTES: usize = 2048;
const LOCK_LIMIT: u64 = 4 << 20;
/// Where the mappings go that use up a limit.
const FILLER: BusAddress = BusAddress(1 << 38);

#[derive(Clone, Debug)]
enum Step {
    Map {
        at: Place,
        pages: usize,
        source: Source,
        access: DmaAccess,
    },
    /// One of the mappings there are, or more or less than that.
    Unmap {
        which: Index,
        pages_off: i64,
    },
    UnmapAt {
        at: Place,
        pages: usize,
    },
    Replace {
        page: usize,
    },
    Dma {
        offset: usize,
        bytes: usize,
        access: DmaAccess,
    },
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Window {
        page: usize,
    },
    /// Near an end of a usable range, or of all addresses.
    Edge {
        which: Index,
        pages_off: i64,
    },
    Misaligned,
}

#[derive(Clone, Copy, Debug)]
enum Source {
    Writable { page: usize },
    ReadOnly,
    Inaccessible,
}

fn step() -> impl Strategy<Value = Step> {
    let access = || prop_oneof![Just(DmaAccess::Read), Just(DmaAccess::ReadWrite)];
    let place = || {
        prop_oneof![
            8 => (0..=WINDOW_PAGES - MAX_PAGES).prop_map(|page| Place::Window { page }),
            7 => (any::<Index>(), -4..2_i64).prop_map(|(which, pages_off)| Place::Edge { which, pages_off }),
            1 => Just(Place::Misaligned),
        ]
    };
    let source = prop_oneof![
        6 => (0..=ARENA_PAGES - MAX_PAGES).prop_map(|page| Source::Writable { page }),
        1 => Just(Source::ReadOnly),
        1 => Just(Source::Inaccessible),
    ];
    let dma = (0..WINDOW_PAGES * PAGE - MAX_DMA_BYTES, 1..=MAX_DMA_BYTES, access());
    prop_oneof![
        8 => (place(), 1..=MAX_PAGES, source, access())
            .prop_map(|(at, pages, source, access)| Step::Map { at, pages, source, access }),
        2 => (any::<Index>(), prop_oneof![3 => Just(0), 1 => -1..=1_i64])
            .prop_map(|(which, pages_off)| Step::Unmap { which, pages_off }),
        1 => (place(), 1..=MAX_PAGES).prop_map(|(at, pages)| Step::UnmapAt { at, pages }),
        2 => (0..ARENA_PAGES).prop_map(|page| Step::Replace { page }),
        6 => dma.prop_map(|(offset, bytes, access)| Step::Dma { offset, bytes, access }),
    ]
}

/// What VFIO's type 1 does, in the order in which it checks.
struct Reference {
    ranges: Vec<Range<u64>>,
    room: Room,
    mappings: BTreeMap<u64, Mapping>,
}

#[derive(Clone, Copy)]
struct Room {
    mappings: usize,
    pages: usize,
}

struct Mapping {
    pages: usize,
    pinned: Pinned,
    access: DmaAccess,
}

impl Reference {
    fn map(&mut self, start: u64, mapping: Mapping, is_pinnable: bool) -> Result<(), Errno> {
        let last = start.checked_add((mapping.pages * PAGE) as u64 - 1);
        let last = last.filter(|_| start.is_multiple_of(PAGE as u64)).ok_or(Errno::EINVAL)?;
        let pages: usize = self.mappings.values().map(|mapping| mapping.pages).sum();
        let refusals = [
            ((start..=last).step_by(PAGE).any(|page| self.find(page).is_some()), Errno::EEXIST),
            (self.mappings.len() >= self.room.mappings, Errno::ENOSPC),
            (
                !self.ranges.iter().any(|it| it.contains(&start) && it.contains(&last)),
                Errno::EINVAL,
            ),
            (!is_pinnable, Errno::EFAULT),
            (pages + mapping.pages > self.room.pages, Errno::ENOMEM),
        ];
        if let Some((_, errno)) = refusals.into_iter().find(|&(applies, _)| applies) {
            return Err(errno);
        }
        self.mappings.insert(start, mapping);
        Ok(())
    }

    fn unmap(&mut self, start: u64, pages: usize) -> Result<(), Errno> {
        self.mappings.get(&start).filter(|mapping| mapping.pages == pages).ok_or(Errno::EINVAL)?;
        self.mappings.remove(&start);
        Ok(())
    }

    fn find(&self, address: u64) -> Option<(&Mapping, usize)> {
        let (start, mapping) = self.mappings.range(..=address).next_back()?;
        Some((mapping, (address - start) as usize)).filter(|&(_, at)| at < mapping.pages * PAGE)
    }

    fn read(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let byte = |address| self.find(address).map(|(it, at)| it.pinned.read(at..at + 1)[0]);
        addresses.map(byte).collect()
    }

    /// Stops at the first byte that is refused.
    fn write(&self, start: u64, bytes: &[u8]) -> Option<()> {
        (start..).zip(bytes).try_for_each(|(address, &byte)| {
            let found = self.find(address).filter(|(it, _)| it.access == DmaAccess::ReadWrite);
            found.map(|(mapping, offset)| mapping.pinned.write(offset, &[byte]))
        })
    }
}

struct Rig {
    subject: Subject,
    bus: Bus,
    window: u64,
    remote: RemoteRegion,
    buffer: Region,
    endpoint: Endpoint,
    writable: Arena,
    read_only: Arena,
    inaccessible: Arena,
    _window: Region,
}

/// Plays the sequences with no limit near, then with room for few mappings, then for few pages.
pub(super) fn check(subject: Subject) {
    const AMPLE: Room = Room { mappings: usize::MAX, pages: usize::MAX };
    let mut rig = Rig::new(subject, LockLimit::Bytes(u64::MAX));
    let tally = rig.play_all(AMPLE);
    tally.assert_reached(&["map: done", "map: EEXIST", "map: EINVAL", "map: EFAULT"]);
    tally.assert_reached(&["unmap: done", "unmap: EINVAL"]);
    tally.assert_reached(&["read: done", "read: refused", "write: done", "write: refused"]);
    rig.crowded(Errno::ENOSPC, 4, Room { mappings: 4, ..AMPLE });

    let room = Room { pages: 9, ..AMPLE };
    if subject == Subject::Kernel {
        let (soft, hard) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap();
        setrlimit(Resource::RLIMIT_MEMLOCK, LOCK_LIMIT, hard.max(LOCK_LIMIT)).unwrap();
        // The limit does not bind root.
        seteuid(Uid::from_raw(65534)).unwrap();
        rig.crowded(Errno::ENOMEM, room.pages, room);
        seteuid(Uid::from_raw(0)).unwrap();
        setrlimit(Resource::RLIMIT_MEMLOCK, soft, hard).unwrap();
    } else {
        Rig::new(subject, LockLimit::Bytes(LOCK_LIMIT)).crowded(Errno::ENOMEM, room.pages, room);
    }
}

impl Rig {
    fn new(subject: Subject, lock_limit: LockLimit) -> Self {
        // A write that is held back is refused too late for the NIC to hear of it.
        let bus = subject.attach(Chip::Cassini1, |strict| {
            (strict.lock_limit, strict.delay) = (lock_limit, Duration::ZERO);
        });
        let (watched, ledger) = Ledger::watching(&bus);
        let domain =
            Domain::builder().translation(Translation::PassThrough).open_on(watched).unwrap();
        let (endpoint, buffer) = (domain.endpoint(), domain.allocate(MAX_DMA_BYTES, Access::NONE));
        // Any more rights would start the agent, whose memory would be the last to be mapped.
        let rights = Access::REMOTE_READ | Access::REMOTE_WRITE;
        let region = domain.allocate(WINDOW_PAGES * PAGE, rights).unwrap();
        let window = ledger.last_mapped();
        bus.iommu.unmap(window, region.len() as u64).unwrap();
        let [writable, read_only, inaccessible] =
            [ARENA_PAGES, MAX_PAGES, MAX_PAGES].map(Arena::new);
        read_only.pages.protect(ProtFlags::PROT_READ);
        inaccessible.pages.protect(ProtFlags::PROT_NONE);
        Self {
            subject,
            bus,
            window: window.0,
            remote: domain.connect(&region.descriptor()).unwrap(),
            buffer: buffer.unwrap(),
            endpoint: endpoint.unwrap(),
            writable,
            read_only,
            inaccessible,
            _window: region,
        }
    }

    /// Maps single pages until the IOMMU answers `limit`, and plays with `spare` of them undone.
    fn crowded(&mut self, limit: Errno, spare: usize, room: Room) {
        let (iommu, page) = (self.bus.iommu.clone(), Memory::zeroed(PAGE).unwrap());
        let address = |index: usize| FILLER.offset((index * PAGE) as u64);
        let map = |index| iommu.map(address(index), &page, DmaAccess::ReadWrite).map_err(errno);
        let refusal = (0..1 << 17).find_map(|index| Some((index, map(index).err()?)));
        let (count, errno) = refusal.expect("there is no limit");
        assert_eq!(errno, limit);
        let unmap = |index| iommu.unmap(address(index), PAGE as u64).unwrap();
        (0..spare).for_each(unmap);
        self.play_all(room).assert_reached(&["map: done", &format!("map: {limit:?}")]);
        (spare..count).for_each(unmap);
    }

    fn play_all(&mut self, room: Room) -> Tally {
        let ranges = self.bus.iommu.limits().unwrap().ranges;
        let mut reference = Reference { ranges, room, mappings: BTreeMap::new() };
        for_each_sequence(48, step(), |steps, tally| {
            self.unmap_all(&mut reference);
            for step in steps {
                self.play(step, &mut reference, tally);
            }
            self.unmap_all(&mut reference);
        })
    }

    fn unmap_all(&self, reference: &mut Reference) {
        while let Some((start, mapping)) = reference.mappings.pop_first() {
            self.bus.iommu.unmap(BusAddress(start), (mapping.pages * PAGE) as u64).unwrap();
        }
    }

    fn play(&mut self, step: &Step, reference: &mut Reference, tally: &mut Tally) {
        match *step {
            Step::Map { at, pages, source, access } => {
                let (arena, page, is_pinnable) = match source {
                    Source::Writable { page } => (&self.writable, page, true),
                    Source::ReadOnly => (&self.read_only, 0, access == DmaAccess::Read),
                    Source::Inaccessible => (&self.inaccessible, 0, false),
                };
                let (start, bytes) =
                    (self.address(at, reference), page * PAGE..(page + pages) * PAGE);
                // SAFETY: only the kernel touches it, and it checks.
                let memory = unsafe { Memory::from_raw(arena.at(bytes.start), bytes.len()) };
                let answer = self.bus.iommu.map(BusAddress(start), &memory, access).map_err(errno);
                let mapping = Mapping { pages, pinned: arena.pin(bytes), access };
                agree("map", answer, reference.map(start, mapping, is_pinnable), tally);
            }
            Step::Unmap { which, pages_off } if !reference.mappings.is_empty() => {
                let mut mappings = reference.mappings.iter();
                let (&start, mapping) = mappings.nth(which.index(mappings.len())).unwrap();
                let pages = mapping.pages.saturating_add_signed(pages_off as isize);
                self.unmap(start, pages, reference, tally);
            }
            Step::UnmapAt { at, pages } => {
                self.unmap(self.address(at, reference), pages, reference, tally);
            }
            Step::Replace { page } if self.subject.is_pinning(&self.bus) => {
                self.writable.replace(page..page + 1);
            }
            Step::Unmap { .. } | Step::Replace { .. } => {}
            Step::Dma { offset, bytes, access } => {
                self.dma(offset, bytes, access, reference, tally);
            }
        }
    }

    fn address(&self, place: Place, reference: &Reference) -> u64 {
        match place {
            Place::Window { page } => self.window + (page * PAGE) as u64,
            Place::Misaligned => self.window + 0x10,
            Place::Edge { which, pages_off } => {
                // The driver's own mappings start at 0, so only the addresses below it are tried.
                let edges = reference.ranges.iter().flat_map(|range| [range.start, range.end]);
                let edge = *which.get(&edges.collect::<Vec<_>>());
                let pages_off = if edge == 0 { pages_off.min(-1) } else { pages_off };
                edge.wrapping_add_signed(pages_off * (PAGE as u64).cast_signed())
            }
        }
    }

    fn unmap(&self, start: u64, pages: usize, reference: &mut Reference, tally: &mut Tally) {
        let answer = self.bus.iommu.unmap(BusAddress(start), (pages * PAGE) as u64).map_err(errno);
        agree("unmap", answer, reference.unmap(start, pages), tally);
    }

    fn dma(
        &mut self,
        offset: usize,
        length: usize,
        access: DmaAccess,
        reference: &Reference,
        tally: &mut Tally,
    ) {
        let (local, remote) = (self.buffer.slice(..length), self.remote.at(offset as u64));
        let (start, mut bytes) = (self.window + offset as u64, self.writable.fresh_bytes(length));
        let (verb, is_done) = if access == DmaAccess::Read {
            let is_done = self.endpoint.get(local, remote).is_ok();
            self.buffer.read(0, &mut bytes).unwrap();
            assert!(is_done.then_some(bytes) == reference.read(start..start + length as u64));
            ("read", is_done)
        } else {
            self.buffer.write(0, &bytes).unwrap();
            let is_done = self.endpoint.put(local, remote).is_ok();
            assert_eq!(is_done, reference.write(start, &bytes).is_some());
            ("write", is_done)
        };
        self.writable.assert_intact();
        tally.count(format!("{verb}: {}", if is_done { "done" } else { "refused" }));
    }
}

#[track_caller]
fn agree(verb: &str, answer: Result<(), Errno>, expected: Result<(), Errno>, tally: &mut Tally) {
    assert_eq!(answer, expected, "{verb}");
    tally.count(
        answer.map_or_else(|errno| format!("{verb}: {errno:?}"), |()| format!("{verb}: done")),
    );
}

/// The number that the kernel backend makes each error of.
fn errno(error: BusError) -> Errno {
    match error {
        BusError::MappingLimit { .. } => Errno::ENOSPC,
        BusError::LockedMemoryLimit { .. } => Errno::ENOMEM,
        BusError::Unpinnable { .. } => Errno::EFAULT,
        BusError::MappingRefused { cause, .. } => Errno::from_raw(cause.raw_os_error().unwrap()),
        other => panic!("{other}"),
    }
}
