//! Posted writes: data that the NIC has sent over PCIe, and that the CPU cannot see yet.
//!
//! A data write waits here until something pushes it, or its time is up. As on PCIe, writes land
//! in order, and a read, an event or an interrupt pushes those ahead of it. There are two
//! exceptions, and a [flush](Host::flush) pushes everything in spite of both:
//!
//! - Anything but a read may pass a write with relaxed ordering. Only its own bytes keep their order.
//! - With two virtual channels a read passes every write. It still returns the newest data.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use huygens_bus::{BusAddress, BusError, DmaAccess, Memory, Timestamp, VolatileSlice};
use huygens_cassini::InterruptVector;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::{
    DirectHost, DmaError, Host, HostSystem, Invalidation, TranslatedPage, TranslationAgent,
    VirtualPage,
};

/// With this many writes waiting, the oldest lands to make room for the next.
const CAPACITY: usize = 128;

/// How a host treats posted writes. The default holds none back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Posting {
    /// A write that nothing pushes stays invisible for between half of this and all of it.
    pub delay: Duration,
    /// Reads have a virtual channel of their own, and so wait for no write.
    pub has_two_channels: bool,
    /// Writes keep their order even if the NIC relaxes it.
    pub ignores_relaxed_ordering: bool,
}

/// Where a write goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WriteTarget {
    /// The address of its first byte.
    pub address: BusAddress,
    /// Whether that came from ATS.
    pub is_translated: bool,
}

/// A write that has not landed.
#[derive(Debug)]
pub struct PostedWrite {
    /// Where it goes.
    pub target: WriteTarget,
    /// What it carries.
    pub bytes: Vec<u8>,
    /// When the NIC sent it.
    pub posted_at: Timestamp,
    due: Timestamp,
    is_relaxed: bool,
}

/// The stage that holds writes back, in front of `H`. It has no clock: tell it the
/// [time](Self::set_time), real or virtual.
///
/// A posted write has no completion, so one that `H` refuses is lost without the NIC's knowing.
#[derive(Debug)]
pub struct Posted<H> {
    /// The host behind it.
    pub host: H,
    posting: Posting,
    /// Oldest first.
    waiting: VecDeque<PostedWrite>,
    spare_buffers: Vec<Vec<u8>>,
    is_relaxed: bool,
    now: Timestamp,
    random: ChaCha8Rng,
}

impl WriteTarget {
    fn span(self, bytes: usize) -> Range<u64> {
        self.address.0..self.address.0.saturating_add(bytes as u64)
    }

    fn write(self, host: &mut impl Host, from: VolatileSlice<'_>) -> Result<(), DmaError> {
        if self.is_translated {
            agent_of(host)?.write_translated(self.address, from)
        } else {
            host.write(self.address, from)
        }
    }
}

impl PostedWrite {
    /// The addresses that it shares with `bytes` bytes at `other`.
    fn overlap(&self, other: WriteTarget, bytes: usize) -> Option<Range<u64>> {
        let (ours, theirs) = (self.target.span(self.bytes.len()), other.span(bytes));
        let shared = ours.start.max(theirs.start)..ours.end.min(theirs.end);
        (self.target.is_translated == other.is_translated && !shared.is_empty()).then_some(shared)
    }
}

impl<H: Host> Posted<H> {
    /// A stage with nothing in it, at time zero. The seed fixes every delay.
    pub fn new(host: H, posting: Posting, seed: u64) -> Self {
        Self {
            host,
            posting,
            waiting: VecDeque::new(),
            spare_buffers: Vec::new(),
            is_relaxed: false,
            now: Timestamp::default(),
            random: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    /// Lands the writes whose time is up, and says whether there were any.
    pub fn set_time(&mut self, now: Timestamp) -> bool {
        self.now = now;
        let before = self.waiting.len();
        while let Some(index) = self.waiting.iter().position(|write| write.due <= now)
            && self.land(index).is_ok()
        {}
        self.waiting.len() < before
    }

    /// When the next write's time is up, if any is waiting.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.waiting.iter().map(|write| write.due).min()
    }

    /// The power fails while the writes are landing, at a point that the seed picks. Returns what
    /// never landed. Ordered writes have landed up to some word, and relaxed ones in any order.
    pub fn interrupt_landing(&mut self) -> Vec<PostedWrite> {
        let mut steps = self.random.random_range(0..=self.waiting.len());
        while steps > 0 && !self.waiting.is_empty() {
            let index = self.random.random_range(0..self.waiting.len());
            let _ = self.land(if self.waiting[index].is_relaxed { index } else { 0 });
            steps -= 1;
        }
        if let Some(torn) = self.waiting.front_mut() {
            let cut = torn.target.address.0 + self.random.random_range(0..torn.bytes.len() as u64);
            let landed = (cut & !7).saturating_sub(torn.target.address.0) as usize;
            if landed > 0 {
                let _ = torn.target.write(&mut self.host, (&mut torn.bytes[..landed]).into());
                torn.bytes.drain(..landed);
                torn.target.address = torn.target.address.offset(landed as u64);
            }
        }
        self.waiting.drain(..).collect()
    }

    fn post(&mut self, target: WriteTarget, from: VolatileSlice<'_>) -> Result<(), DmaError> {
        let delay = self.posting.delay;
        if delay.is_zero() || from.is_empty() {
            return target.write(&mut self.host, from);
        }
        if self.waiting.len() >= CAPACITY {
            self.land(0)?;
        }
        let mut bytes = self.spare_buffers.pop().unwrap_or_default();
        bytes.resize(from.len(), 0);
        from.copy_to(&mut bytes);
        let due = self.now + self.random.random_range(delay / 2..=delay);
        let (posted_at, is_relaxed) = (self.now, self.is_relaxed);
        self.waiting.push_back(PostedWrite { target, bytes, posted_at, due, is_relaxed });
        Ok(())
    }

    /// Lands one write, after all those that it may not pass.
    fn land(&mut self, mut index: usize) -> Result<(), DmaError> {
        let holds_back = |earlier: &PostedWrite, write: &PostedWrite| {
            !earlier.is_relaxed && !write.is_relaxed
                || earlier.overlap(write.target, write.bytes.len()).is_some()
        };
        while let Some(earlier) =
            self.waiting.range(..index).position(|it| holds_back(it, &self.waiting[index]))
        {
            let before = self.waiting.len();
            self.land(earlier)?;
            index -= before - self.waiting.len();
        }
        let write = &mut self.waiting[index];
        match write.target.write(&mut self.host, write.bytes.as_mut_slice().into()) {
            Err(DmaError::NotYet) => return Err(DmaError::NotYet),
            Ok(()) | Err(DmaError::Refused) => {}
        }
        self.spare_buffers.extend(self.waiting.remove(index).map(|write| write.bytes));
        Ok(())
    }

    fn push_all(&mut self) -> Result<(), DmaError> {
        while !self.waiting.is_empty() {
            self.land(0)?;
        }
        Ok(())
    }

    fn push_ordered(&mut self) -> Result<(), DmaError> {
        while let Some(index) = self.waiting.iter().position(|write| !write.is_relaxed) {
            self.land(index)?;
        }
        Ok(())
    }

    /// Runs `read`, which fills `into` from `source`, in its place behind the writes.
    fn read_behind_writes(
        &mut self,
        source: WriteTarget,
        into: VolatileSlice<'_>,
        read: impl FnOnce(&mut H) -> Result<(), DmaError>,
    ) -> Result<(), DmaError> {
        if !self.posting.has_two_channels {
            self.push_all()?;
        }
        read(&mut self.host)?;
        for write in &self.waiting {
            let Some(shared) = write.overlap(source, into.len()) else { continue };
            let newer = &write.bytes[(shared.start - write.target.address.0) as usize..];
            if let Ok(rest) = into.offset((shared.start - source.address.0) as usize) {
                rest.copy_from(newer);
            }
        }
        Ok(())
    }
}

fn agent_of(host: &mut impl Host) -> Result<&mut dyn TranslationAgent, DmaError> {
    host.translation_agent().ok_or(DmaError::Refused)
}

impl<H: Host> Host for Posted<H> {
    fn read(&mut self, address: BusAddress, into: VolatileSlice<'_>) -> Result<(), DmaError> {
        let source = WriteTarget { address, is_translated: false };
        self.read_behind_writes(source, into, |host| host.read(address, into))
    }

    fn write(&mut self, address: BusAddress, from: VolatileSlice<'_>) -> Result<(), DmaError> {
        self.post(WriteTarget { address, is_translated: false }, from)
    }

    /// Words are commands and table entries, which no posted write touches.
    fn read_words(&mut self, address: BusAddress, into: &mut [u64]) -> Result<(), DmaError> {
        if !self.posting.has_two_channels {
            self.push_all()?;
        }
        self.host.read_words(address, into)
    }

    /// Words are events and markers, which someone is waiting for, so they are not held back.
    fn write_words(&mut self, address: BusAddress, from: &[u64]) -> Result<(), DmaError> {
        self.push_ordered()?;
        self.host.write_words(address, from)
    }

    fn flush(&mut self) -> Result<(), DmaError> {
        self.push_all()?;
        self.host.flush()
    }

    fn relax_ordering(&mut self, is_relaxed: bool) {
        self.is_relaxed = is_relaxed && !self.posting.ignores_relaxed_ordering;
    }

    fn interrupt(&mut self, vector: InterruptVector) {
        // The event that it announces has already pushed all that it must follow.
        let _ = self.push_ordered();
        self.host.interrupt(vector);
    }

    fn translation_agent(&mut self) -> Option<&mut dyn TranslationAgent> {
        self.host.translation_agent()?;
        Some(self)
    }
}

impl<H: Host> TranslationAgent for Posted<H> {
    fn translate(&mut self, page: VirtualPage) -> Result<Option<TranslatedPage>, DmaError> {
        agent_of(&mut self.host)?.translate(page)
    }

    fn request_page(&mut self, page: VirtualPage) -> Result<(), DmaError> {
        agent_of(&mut self.host)?.request_page(page)
    }

    fn read_translated(
        &mut self,
        address: BusAddress,
        into: VolatileSlice<'_>,
    ) -> Result<(), DmaError> {
        let source = WriteTarget { address, is_translated: true };
        self.read_behind_writes(source, into, |host| agent_of(host)?.read_translated(address, into))
    }

    fn write_translated(
        &mut self,
        address: BusAddress,
        from: VolatileSlice<'_>,
    ) -> Result<(), DmaError> {
        self.post(WriteTarget { address, is_translated: true }, from)
    }

    fn take_invalidation(&mut self) -> Option<Invalidation> {
        self.host.translation_agent()?.take_invalidation()
    }

    /// The completion follows every write that used the old translation.
    fn complete_invalidation(&mut self, tag: u64) -> Result<(), DmaError> {
        self.push_all()?;
        agent_of(&mut self.host)?.complete_invalidation(tag)
    }
}

impl<H: HostSystem> HostSystem for Posted<H> {
    fn core(&mut self) -> &mut DirectHost {
        self.host.core()
    }

    fn map(
        &mut self,
        address: BusAddress,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<(), BusError> {
        self.host.map(address, memory, access)
    }

    /// An IOMMU drains writes before it completes an invalidation. What cannot land now is dropped,
    /// since it might later land in another mapping.
    fn unmap(&mut self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        if self.push_all().is_err() {
            let mapping = WriteTarget { address, is_translated: false };
            self.waiting.retain(|write| write.overlap(mapping, bytes as usize).is_none());
        }
        self.host.unmap(address, bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::atomic::Ordering::Acquire;

    use huygens_bus::PAGE_BYTES;

    use super::*;

    const PAGE: BusAddress = BusAddress(0x1000);
    const DELAY: Duration = Duration::from_micros(10);
    const SLOW: Posting =
        Posting { delay: DELAY, has_two_channels: false, ignores_relaxed_ordering: false };

    struct Rig {
        posted: Posted<DirectHost>,
        page: Memory,
    }

    impl Rig {
        fn new(posting: Posting, seed: u64) -> Self {
            let page = Memory::zeroed(PAGE_BYTES).unwrap();
            let mut posted = Posted::new(DirectHost::default(), posting, seed);
            posted.map(PAGE, &page, DmaAccess::ReadWrite).unwrap();
            Self { posted, page }
        }

        fn write(&mut self, word: u64, value: u64) {
            let mut bytes = value.to_le_bytes();
            self.posted.write(PAGE.offset(8 * word), bytes.as_mut_slice().into()).unwrap();
        }

        fn read(&mut self, offset: u64) -> u64 {
            let mut bytes = [0; 8];
            self.posted.read(PAGE.offset(offset), bytes.as_mut_slice().into()).unwrap();
            u64::from_le_bytes(bytes)
        }

        fn post_event(&mut self) {
            self.posted.write_words(PAGE.offset(2048), &[1]).unwrap();
        }

        fn visible(&self) -> [u64; 2] {
            [0, 1].map(|word| self.page.words()[word].load(Acquire))
        }

        /// Every state that the CPU sees as time passes.
        fn watch(&mut self) -> Vec<[u64; 2]> {
            let mut seen = vec![self.visible()];
            while let Some(deadline) = self.posted.next_deadline() {
                assert!((DELAY / 2..=DELAY).contains(&deadline.since_origin()));
                assert!(self.posted.set_time(deadline));
                seen.push(self.visible());
            }
            seen
        }
    }

    #[test]
    fn a_write_is_invisible_until_something_pushes_it() {
        let pushes: [fn(&mut Rig); 5] = [
            |rig| rig.posted.flush().unwrap(),
            |rig| assert_eq!(rig.read(64), 0),
            Rig::post_event,
            |rig| rig.posted.interrupt(InterruptVector::ZERO),
            |rig| rig.posted.unmap(PAGE, PAGE_BYTES as u64).unwrap(),
        ];
        for push in pushes {
            let mut rig = Rig::new(SLOW, 0);
            rig.write(0, 7);
            assert_eq!(rig.visible(), [0, 0]);
            push(&mut rig);
            assert_eq!(rig.visible(), [7, 0]);
        }
    }

    #[test]
    fn only_relaxed_writes_land_out_of_order() {
        let states = |posting, is_relaxed| {
            let runs = (0..20).flat_map(|seed| {
                let mut rig = Rig::new(posting, seed);
                rig.posted.relax_ordering(is_relaxed);
                rig.write(0, 1);
                rig.write(1, 2);
                rig.watch()
            });
            Vec::from_iter(runs.collect::<BTreeSet<_>>())
        };
        assert_eq!(states(SLOW, false), [[0, 0], [1, 0], [1, 2]]);
        assert_eq!(states(SLOW, true), [[0, 0], [0, 2], [1, 0], [1, 2]]);
        let ignoring = Posting { ignores_relaxed_ordering: true, ..SLOW };
        assert_eq!(states(ignoring, true), states(SLOW, false));
    }

    #[test]
    fn an_event_passes_relaxed_writes_which_keep_their_order_within_a_word() {
        for seed in 0..20 {
            let mut rig = Rig::new(SLOW, seed);
            rig.posted.relax_ordering(true);
            (1..=3).for_each(|value| rig.write(0, value));
            rig.post_event();
            let seen = rig.watch();
            assert!(seen.is_sorted() && seen[0] == [0, 0] && seen.ends_with(&[[3, 0]]), "{seen:?}");
        }
    }

    #[test]
    fn with_two_channels_a_read_returns_what_has_not_landed() {
        let mut rig = Rig::new(Posting { has_two_channels: true, ..SLOW }, 0);
        rig.write(0, 0x1111_1111_1111_1111);
        rig.write(0, 0x2222_2222_2222_2222);
        rig.write(1, 0x3333_3333_3333_3333);
        assert_eq!(rig.read(4), 0x3333_3333_2222_2222);
        assert_eq!(rig.visible(), [0, 0]);
    }

    #[test]
    fn a_power_cut_leaves_a_prefix_of_the_ordered_writes() {
        let outcomes = (0..40).map(|seed| {
            let mut rig = Rig::new(SLOW, seed);
            rig.posted.write(PAGE, [1_u8; 16].as_mut_slice().into()).unwrap();
            let lost: usize = rig.posted.interrupt_landing().iter().map(|it| it.bytes.len()).sum();
            (lost, rig.visible().map(|word| word != 0))
        });
        assert_eq!(
            Vec::from_iter(outcomes.collect::<BTreeSet<_>>()),
            [(0, [true, true]), (8, [true, false]), (16, [false, false])]
        );
    }

    #[test]
    fn the_stage_holds_a_bounded_number_of_writes() {
        let mut rig = Rig::new(SLOW, 0);
        (1..=1000).for_each(|value| rig.write(0, value));
        assert_eq!(rig.visible()[0], 1000 - CAPACITY as u64);
    }
}
