//! The guest's memory, by physical address.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

use huygens_bus::{Memory, VolatileSlice};

use super::wire::RamSlot;

#[derive(Debug, Default)]
pub(super) struct GuestRam(pub(super) Vec<(u64, Memory)>);

impl GuestRam {
    pub(super) fn map(slots: Vec<RamSlot>) -> io::Result<Self> {
        let map = |slot: RamSlot| {
            let outside = || io::Error::other("guest memory reaches outside its file");
            let file = File::from(slot.file);
            let length = NonZeroUsize::new(file.metadata()?.len() as usize).ok_or_else(outside)?;
            let whole = Memory::shared(file, length).map_err(io::Error::other)?;
            let part = whole.part(slot.file_offset as usize, slot.bytes as usize);
            Ok((slot.address, part.ok_or_else(outside)?))
        };
        slots.into_iter().map(map).collect::<io::Result<_>>().map(Self)
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Option<VolatileSlice<'_>> {
        self.offsets_of(address).find_map(|(memory, offset)| memory.bytes(offset, length))
    }

    pub(super) fn word(&self, address: u64) -> Option<&AtomicU64> {
        self.offsets_of(address).find_map(|(memory, offset)| memory.words_at(offset, 1)?.first())
    }

    pub(super) fn load(&self, address: u64) -> Option<u64> {
        self.word(address).map(|word| word.load(Acquire))
    }

    fn offsets_of(&self, address: u64) -> impl Iterator<Item = (&Memory, usize)> {
        let slots = self.0.iter();
        slots.filter_map(move |(start, memory)| {
            Some((memory, address.checked_sub(*start)? as usize))
        })
    }
}
