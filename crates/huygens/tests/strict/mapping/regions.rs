//! Regions over shared pages, through the library, the driver's tables and the IOMMU: DMA reaches
//! exactly the bytes of a live registration, and closing gives everything back.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use huygens::{
    Access, Chip, Domain, Endpoint, Error, ErrorKind, Limit, Region, RegionDescriptor,
    Registration, RemoteKey, RemoteRegion, ReturnCode, Translation,
};
use huygens_bus::Bus;
use proptest::prelude::*;
use proptest::sample::Index;

use super::arena::{Arena, Pinned};
use super::ledger::Ledger;
use super::{Subject, Tally, for_each_sequence};
use crate::rig::PAGE;

/// Room for a region of two huge pages and two ragged ends.
const ARENA_PAGES: usize = 1100;
const MAX_TRANSFER: usize = 40_000;
/// As many as a domain keeps.
const MAX_FINDINGS: usize = 256;

#[derive(Clone, Debug)]
enum Step {
    Register {
        start: usize,
        length: usize,
        key: Option<u64>,
        access: Access,
        is_read_only: bool,
    },
    Close(Index),
    /// Gives other pages to the addresses around a place in a region, open or closed.
    Replace(Index, Offset),
    FailMap {
        after: u8,
    },
    Transfer {
        which: Index,
        offset: Offset,
        length: usize,
        writes: bool,
        is_local: bool,
    },
}

#[derive(Clone, Copy, Debug)]
enum Offset {
    Start,
    Within(Index),
    /// So that the transfer ends this far past the region's end.
    EndingPast(isize),
}

fn step() -> impl Strategy<Value = Step> {
    let huge_pages = prop_oneof![500 * PAGE..530 * PAGE, 1020 * PAGE..1080 * PAGE];
    let length = prop_oneof![4 => 0..100_usize, 4 => 0..5 * PAGE, 1 => huge_pages];
    let start = prop_oneof![0..16 * PAGE, (0..16_usize).prop_map(|page| page * PAGE)];
    let access = prop_oneof![(0..4_u32).prop_map(Access::from_bits_retain), Just(Access::VOLATILE)];
    let (key, is_read_only) = (prop::option::of(0..6_u64), prop::bool::weighted(0.2));
    let offset = || {
        let ending = (-2..=2_isize).prop_map(Offset::EndingPast);
        prop_oneof![Just(Offset::Start), any::<Index>().prop_map(Offset::Within), ending]
    };
    let bytes = prop_oneof![3 => 0..40_usize, 2 => 0..2 * PAGE, 1 => 0..MAX_TRANSFER];
    let transfer = (any::<Index>(), offset(), bytes, any::<bool>(), prop::bool::weighted(0.3));
    prop_oneof![
        4 => (start, length, key, access, is_read_only).prop_map(
            |(start, length, key, access, is_read_only)| Step::Register { start, length, key, access, is_read_only }
        ),
        2 => any::<Index>().prop_map(Step::Close),
        1 => (any::<Index>(), offset()).prop_map(|(which, offset)| Step::Replace(which, offset)),
        1 => (0..3_u8).prop_map(|after| Step::FailMap { after }),
        10 => transfer.prop_map(
            |(which, offset, length, writes, is_local)| Step::Transfer { which, offset, length, writes, is_local }
        ),
    ]
}

/// A region that was made, and what the reference knows of it.
struct Entry {
    /// None once it is closed.
    region: Option<Region>,
    descriptor: RegionDescriptor,
    bytes: Range<usize>,
    pinned: Pinned,
    is_read_only: bool,
    is_reported: bool,
}

struct Rig {
    subject: Subject,
    translation: Translation,
    entries: Vec<Entry>,
    /// The other end of every transfer.
    staging: (Region, RemoteRegion),
    endpoint: Endpoint,
    domain: Domain,
    ledger: Arc<Ledger>,
    bus: Bus,
    arena: Arena,
}

pub(super) fn check(subject: Subject, translation: Translation, page_bytes: u64) {
    let mut rig = Rig::new(subject, translation, page_bytes);
    let (idle, first_fit) = (rig.ledger.mapped(), rig.addresses_of_a_probe());
    let tally = for_each_sequence(24, step(), |steps, tally| {
        rig.close_all();
        for step in steps {
            rig.play(step, tally);
        }
        rig.close_all();
        assert_eq!(rig.ledger.mapped(), idle, "a mapping has leaked");
        assert_eq!(rig.addresses_of_a_probe(), first_fit, "bus addresses have leaked");
    });
    tally.assert_reached(&["register: done", "register: KeyInUse", "register: InvalidInput"]);
    tally.assert_reached(&["transfer: done", "transfer: UnknownKey", "transfer: AccessDenied"]);
    tally.assert_reached(&["transfer: OutOfBounds", "replace"]);
    if translation != Translation::Ats {
        tally.assert_reached(&["a map failed"]);
    }
    if rig.keeps_old_pages() {
        tally.assert_reached(&["through a stale mapping"]);
    }
    let ledger = Arc::clone(&rig.ledger);
    drop(rig);
    assert_eq!(ledger.mapped(), BTreeMap::new(), "the domain has left mappings behind");
}

impl Offset {
    fn within(self, region_length: usize, length: usize) -> usize {
        match self {
            Self::Start => 0,
            Self::Within(index) => index.index(region_length + 1),
            Self::EndingPast(past) => {
                region_length.saturating_add_signed(past).saturating_sub(length)
            }
        }
    }
}

impl Entry {
    fn answers_to(&self, key: RemoteKey) -> bool {
        self.region.is_some()
            && self.descriptor.key() == key
            && !self.descriptor.access().is_empty()
    }
}

impl Rig {
    fn new(subject: Subject, translation: Translation, page_bytes: u64) -> Self {
        let chip = if translation == Translation::Ats { Chip::Cassini2 } else { Chip::Cassini1 };
        let bus = subject.attach(chip, |strict| strict.iommu.page_bytes = page_bytes);
        let (bus, ledger) = Ledger::watching(&bus);
        let domain = Domain::builder().translation(translation).open_on(bus.clone()).unwrap();
        let mut endpoint = domain.endpoint().unwrap();
        let staging = domain.allocate(MAX_TRANSFER, Access::VOLATILE).unwrap();
        let remote = domain.connect(&staging.descriptor()).unwrap();
        // On demand, this maps it now and not in the middle of a sequence.
        endpoint.put(&staging, remote.at(0)).unwrap();
        let (staging, arena) = ((staging, remote), Arena::new(ARENA_PAGES));
        Self {
            subject,
            translation,
            entries: Vec::new(),
            staging,
            endpoint,
            domain,
            ledger,
            bus,
            arena,
        }
    }

    fn keeps_old_pages(&self) -> bool {
        matches!(self.translation, Translation::PageTables | Translation::PassThrough)
            && self.subject.is_pinning(&self.bus)
    }

    fn close_all(&mut self) {
        self.entries.clear();
        self.ledger.fail_after(None);
        self.ledger.take_failure();
    }

    /// The lowest free addresses are handed out first, so any that were not given back move these.
    fn addresses_of_a_probe(&self) -> BTreeMap<u64, u64> {
        let probe = |pages| self.domain.allocate(pages * PAGE, Access::NONE).unwrap();
        let _regions = [1, 1, 2, 4, 8, 16, 600].map(probe);
        let mut mapped = self.ledger.mapped();
        if self.bus.iommu.limits().unwrap().page_bytes > PAGE as u64 {
            // How many larger pages cover a region depends on where the host puts it.
            mapped.clear();
        }
        mapped
    }

    fn play(&mut self, step: &Step, tally: &mut Tally) {
        let count = self.entries.len();
        match *step {
            Step::Register { start, length, key, access, is_read_only } => {
                self.register(
                    start..start + length,
                    key.map(RemoteKey),
                    access,
                    is_read_only,
                    tally,
                );
            }
            Step::FailMap { after } => self.ledger.fail_after(Some(after)),
            _ if count == 0 => {}
            Step::Close(which) => {
                let region = self.entries[which.index(count)].region.take();
                region.map(Region::close).transpose().unwrap();
            }
            Step::Replace(which, offset) => {
                let bytes = &self.entries[which.index(count)].bytes;
                let page = (bytes.start + offset.within(bytes.len(), 1)) / PAGE;
                let uses_it = |entry: &Entry| {
                    let pages = entry.bytes.start / PAGE..entry.bytes.end.div_ceil(PAGE);
                    entry.region.is_some() && pages.contains(&page)
                };
                if self.keeps_old_pages() || !self.entries.iter().any(uses_it) {
                    self.arena.replace(page..page + 1);
                    tally.count("replace");
                }
            }
            Step::Transfer { which, offset, length, writes, is_local } => {
                let named = which.index(count);
                let offset = offset.within(self.entries[named].bytes.len(), length);
                let is_local = is_local && self.entries[named].region.is_some();
                self.transfer(named, offset..offset + length, writes, is_local, tally);
            }
        }
    }

    fn register(
        &mut self,
        bytes: Range<usize>,
        key: Option<RemoteKey>,
        access: Access,
        is_read_only: bool,
        tally: &mut Tally,
    ) {
        let mut how = Registration::new(access);
        if let Some(key) = key {
            how = how.key(key);
        }
        if is_read_only {
            how = how.read_only();
        }
        let start = self.arena.at(bytes.start);
        // SAFETY: the arena outlives every region, and changes under one only where it is pinned.
        let outcome = unsafe { self.domain.register_raw(start, bytes.len(), how) };
        let is_taken = |key| self.entries.iter().any(|entry| entry.answers_to(key));
        let expected = if is_read_only && access.contains(Access::REMOTE_WRITE) {
            Some(ErrorKind::InvalidInput)
        } else if self.ledger.take_failure() {
            assert_eq!(outcome.as_ref().err().and_then(Error::limit), Some(Limit::Mappings));
            tally.count("a map failed");
            Some(ErrorKind::Exhausted)
        } else {
            (!access.is_empty() && key.is_some_and(is_taken)).then_some(ErrorKind::KeyInUse)
        };
        agree("register", outcome.as_ref().err(), expected, tally);
        let Ok(region) = outcome else { return };
        let (descriptor, pinned) = (region.descriptor(), self.arena.pin(bytes.clone()));
        assert_eq!(descriptor.base(), key.map_or(start.addr().get() as u64, |_| 0));
        let region = Some(region);
        self.entries.push(Entry {
            region,
            descriptor,
            bytes,
            pinned,
            is_read_only,
            is_reported: false,
        });
    }

    /// The entry that a transfer reaches. A closed region's chosen key may have a new owner.
    fn judge(
        &self,
        named: usize,
        bytes: &Range<usize>,
        writes: bool,
        is_local: bool,
    ) -> Result<usize, ErrorKind> {
        let key = self.entries[named].descriptor.key();
        let reached = if is_local {
            Some(named)
        } else {
            self.entries.iter().position(|it| it.answers_to(key))
        };
        let reached = reached.ok_or(ErrorKind::UnknownKey)?;
        let entry = &self.entries[reached];
        let right = if writes { Access::REMOTE_WRITE } else { Access::REMOTE_READ };
        let is_allowed = if is_local {
            !(writes && entry.is_read_only)
        } else {
            entry.descriptor.access().contains(right)
        };
        if !is_allowed {
            return Err(ErrorKind::AccessDenied);
        }
        // To the NIC, no bytes fit at any offset.
        let fits = bytes.end <= entry.bytes.len() || bytes.is_empty() && !is_local;
        fits.then_some(reached).ok_or(ErrorKind::OutOfBounds)
    }

    /// A remote descriptor claims everything, so that the checks are the NIC's.
    fn send(
        &mut self,
        named: usize,
        bytes: &Range<usize>,
        writes: bool,
        is_local: bool,
    ) -> Result<(), Error> {
        let (Entry { region, descriptor, .. }, (staging, far_staging)) =
            (&self.entries[named], &self.staging);
        let forged =
            self.domain.connect(&descriptor.with_access(Access::VOLATILE).with_length(1 << 40))?;
        let (local, remote) = match region.as_ref().filter(|_| is_local) {
            Some(region) => (region.slice(bytes.clone()), far_staging.at(0)),
            None => (
                staging.slice(..bytes.len()),
                forged.at_address(descriptor.base() + bytes.start as u64)?,
            ),
        };
        if writes == is_local {
            self.endpoint.get(local, remote)
        } else {
            self.endpoint.put(local, remote)
        }
    }

    fn transfer(
        &mut self,
        named: usize,
        bytes: Range<usize>,
        writes: bool,
        is_local: bool,
        tally: &mut Tally,
    ) {
        let mut data = self.arena.fresh_bytes(bytes.len());
        self.staging.0.write(0, &data).unwrap();
        let findings_before = self.bus.findings.list().len();
        let mut outcome = self.send(named, &bytes, writes, is_local);
        if self.ledger.take_failure() {
            assert_eq!(outcome.unwrap_err().return_code(), Some(ReturnCode::PAGE_REQ_ERROR));
            tally.count("a map failed");
            outcome = self.send(named, &bytes, writes, is_local);
        }
        let expected = self.judge(named, &bytes, writes, is_local);
        agree("transfer", outcome.as_ref().err(), expected.err(), tally);

        let mut is_new_finding = false;
        if let Ok(reached) = expected {
            let entry = &mut self.entries[reached];
            if writes {
                entry.pinned.write(bytes.start, &data);
            }
            self.staging.0.read(0, &mut data).unwrap();
            assert!(data == entry.pinned.read(bytes.clone()), "other bytes have arrived");
            if data != self.arena.pin(entry.bytes.clone()).read(bytes) {
                tally.count("through a stale mapping");
                is_new_finding = !std::mem::replace(&mut entry.is_reported, true);
            }
        }
        self.arena.assert_intact();
        let is_kept =
            is_new_finding && self.subject == Subject::Strict && findings_before < MAX_FINDINGS;
        assert_eq!(self.bus.findings.list().len(), findings_before + usize::from(is_kept));
    }
}

#[track_caller]
fn agree(verb: &str, error: Option<&Error>, expected: Option<ErrorKind>, tally: &mut Tally) {
    assert_eq!(error.map(Error::kind), expected, "{verb}: {error:?}");
    tally.count(expected.map_or(format!("{verb}: done"), |kind| format!("{verb}: {kind:?}")));
}
