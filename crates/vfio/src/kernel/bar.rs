//! BAR 0: loads and stores where the kernel lets it be mapped, and system calls elsewhere.

#![expect(unsafe_code, reason = "maps device registers, and loads and stores them")]

use std::fs::File;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

use huygens_bus::BusError;
use huygens_cassini::bar::BarOffset;
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::info::Region;

/// The mapping is uncached: every store is a PCIe write of its own, in program order.
#[derive(Debug)]
pub(super) struct MappedBar {
    device: File,
    region: Region,
    areas: Vec<Area>,
}

#[derive(Debug)]
struct Area {
    start: NonNull<u64>,
    offsets: Range<u64>,
}

// SAFETY: the mapping belongs to no thread, and is reached only by volatile accesses.
unsafe impl Send for Area {}
// SAFETY: as for `Send`. The device orders accesses that race.
unsafe impl Sync for Area {}

impl MappedBar {
    /// Without `PROT_WRITE` in `access`, a store kills the process.
    pub(super) fn new(device: &File, region: Region, access: ProtFlags) -> Result<Self, BusError> {
        let areas = region.mappable.iter().filter(|offsets| !offsets.is_empty());
        let areas =
            areas.map(|offsets| Area::map(device, region.file_offset, offsets.clone(), access));
        Ok(Self {
            areas: areas.collect::<Result<_, _>>().map_err(BusError::during("map BAR 0"))?,
            device: device.try_clone().map_err(BusError::during("duplicate a descriptor"))?,
            region,
        })
    }

    #[inline]
    pub(super) fn read(&self, offset: BarOffset) -> u64 {
        if let Some(word) = self.mapped_word(offset) {
            // SAFETY: the word is aligned, and lies in a mapping that `self` keeps.
            let value = unsafe { word.read_volatile() };
            order_with_device();
            return value;
        }
        let mut bytes = [0; 8];
        match self.file_offset(offset).map(|at| self.device.read_exact_at(&mut bytes, at)) {
            Some(Ok(())) => u64::from_le_bytes(bytes),
            _ => u64::MAX,
        }
    }

    #[inline]
    pub(super) fn write(&self, offset: BarOffset, value: u64) {
        order_with_device();
        if let Some(word) = self.mapped_word(offset) {
            // SAFETY: the word is aligned, and lies in a mapping that `self` keeps.
            unsafe { word.write_volatile(value) };
        } else if let Some(at) = self.file_offset(offset)
            && let Err(error) = self.device.write_all_at(&value.to_le_bytes(), at)
        {
            tracing::warn!("a store to {offset:?} was lost: {error}");
        }
    }

    #[inline]
    fn mapped_word(&self, offset: BarOffset) -> Option<NonNull<u64>> {
        let offset = Some(u64::from(offset.0)).filter(|offset| offset.is_multiple_of(8))?;
        let area = self.areas.iter().find(|area| area.offsets.contains(&offset))?;
        // SAFETY: the offset lies within the area, which is mapped in whole pages.
        Some(unsafe { area.start.add((offset - area.offsets.start) as usize / 8) })
    }

    fn file_offset(&self, offset: BarOffset) -> Option<u64> {
        let offset = u64::from(offset.0);
        (offset.is_multiple_of(8) && offset < self.region.bytes)
            .then(|| self.region.file_offset + offset)
    }
}

/// Keeps accesses to memory on their side of an access to the device.
#[inline]
fn order_with_device() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes no register and no memory.
    unsafe {
        std::arch::asm!("dmb osh", options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "aarch64"))]
    std::sync::atomic::fence(std::sync::atomic::Ordering::AcqRel);
}

impl Area {
    fn map(
        device: &File,
        region_start: u64,
        offsets: Range<u64>,
        access: ProtFlags,
    ) -> nix::Result<Self> {
        let length = NonZeroUsize::new((offsets.end - offsets.start) as usize);
        let (length, at) = (length.ok_or(Errno::EINVAL)?, region_start + offsets.start);
        // SAFETY: the kernel picks an unused address, so nothing is replaced.
        let start =
            unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, device, at.cast_signed()) }?;
        Ok(Self { start: start.cast(), offsets })
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        let length = (self.offsets.end - self.offsets.start) as usize;
        // SAFETY: we made this mapping, and no pointer into it outlives a call.
        if let Err(cause) = unsafe { munmap(self.start.cast(), length) } {
            tracing::warn!("cannot unmap BAR 0: {cause}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_reach_the_same_place_inside_and_between_sparse_areas() {
        const PAGE: u64 = 0x1_0000;
        let file = tempfile::tempfile().unwrap();
        file.set_len(5 * PAGE).unwrap();
        let mappable = vec![0..PAGE, 2 * PAGE..3 * PAGE];
        let bar = MappedBar::new(
            &file,
            Region { file_offset: PAGE, bytes: 3 * PAGE, mappable },
            ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
        );
        let bar = bar.unwrap();
        for offset in [PAGE - 8, PAGE, 2 * PAGE - 8, 2 * PAGE, 3 * PAGE - 8] {
            let mut stored = [0; 8];
            bar.write(BarOffset(offset as u32), offset);
            file.read_exact_at(&mut stored, PAGE + offset).unwrap();
            assert_eq!(u64::from_le_bytes(stored), offset);
            assert_eq!(bar.read(BarOffset(offset as u32)), offset);
        }
        for invalid in [4, 3 * PAGE as u32] {
            assert_eq!(bar.read(BarOffset(invalid)), u64::MAX);
        }
    }
}
