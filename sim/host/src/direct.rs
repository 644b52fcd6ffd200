//! The fastest host: DMA goes straight to this process's memory, and is visible at once.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use huygens_bus::{BusAddress, DmaAccess, VolatileSlice};
use huygens_cassini::InterruptVector;

use crate::{AddressSpaces, DmaError, Host, IommuModel, TranslationAgent};

/// A host that makes the NIC wait for nothing but a page request.
#[derive(Debug, Default)]
pub struct DirectHost {
    /// Stands between the NIC and memory.
    pub iommu: IommuModel,
    /// What the NIC can reach by ATS.
    pub address_spaces: AddressSpaces,
    /// The vectors raised and not yet delivered, each once.
    pub interrupts: Vec<InterruptVector>,
}

/// A copy from here to an aligned target is a single store.
#[repr(align(8))]
struct AlignedWord([u8; 8]);

/// Copies `from` to `memory`, indivisibly if that is 1, 2, 4 or 8 aligned bytes.
#[inline]
pub fn store_bytes(memory: VolatileSlice<'_>, from: VolatileSlice<'_>) {
    let mut aligned = AlignedWord([0; 8]);
    match aligned.0.get_mut(..from.len()) {
        Some(word) => {
            from.copy_to(word);
            memory.copy_from(word);
        }
        None => from.copy_to_volatile_slice(memory),
    }
}

impl DirectHost {
    /// Calls `copy` with host memory and the matching part of `data`, once for each mapping.
    #[inline]
    fn for_each_mapping(
        &mut self,
        mut address: BusAddress,
        mut data: VolatileSlice<'_>,
        access: DmaAccess,
        copy: impl Fn(VolatileSlice<'_>, VolatileSlice<'_>),
    ) -> Result<(), DmaError> {
        loop {
            let (memory, offset) = self.iommu.resolve(address, access).ok_or(DmaError::Refused)?;
            if let Some(target) = memory.bytes(offset, data.len()) {
                copy(target, data);
                return Ok(());
            }
            let length = memory.len() - offset;
            let (head, tail) = data.split_at(length).map_err(|_| DmaError::Refused)?;
            copy(memory.bytes(offset, length).ok_or(DmaError::Refused)?, head);
            (address, data) = (address.offset(length as u64), tail);
        }
    }

    #[inline]
    fn words(
        &mut self,
        address: BusAddress,
        count: usize,
        access: DmaAccess,
    ) -> Result<&[AtomicU64], DmaError> {
        let (memory, offset) = self.iommu.resolve(address, access).ok_or(DmaError::Refused)?;
        memory.words_at(offset, count).ok_or(DmaError::Refused)
    }
}

impl Host for DirectHost {
    #[inline]
    fn read(&mut self, address: BusAddress, into: VolatileSlice<'_>) -> Result<(), DmaError> {
        self.for_each_mapping(address, into, DmaAccess::Read, |memory, into| {
            memory.copy_to_volatile_slice(into);
        })
    }

    #[inline]
    fn write(&mut self, address: BusAddress, from: VolatileSlice<'_>) -> Result<(), DmaError> {
        // Pairs with the acquire load of whoever watches this memory.
        fence(Release);
        self.for_each_mapping(address, from, DmaAccess::ReadWrite, store_bytes)
    }

    #[inline]
    fn read_words(&mut self, address: BusAddress, into: &mut [u64]) -> Result<(), DmaError> {
        let words = self.words(address, into.len(), DmaAccess::Read)?;
        for (value, word) in into.iter_mut().zip(words) {
            *value = word.load(Acquire);
        }
        Ok(())
    }

    #[inline]
    fn write_words(&mut self, address: BusAddress, from: &[u64]) -> Result<(), DmaError> {
        let words = self.words(address, from.len(), DmaAccess::ReadWrite)?;
        for (&value, word) in from.iter().zip(words) {
            word.store(value, Release);
        }
        Ok(())
    }

    #[inline]
    fn flush(&mut self) -> Result<(), DmaError> {
        fence(SeqCst);
        Ok(())
    }

    fn interrupt(&mut self, vector: InterruptVector) {
        if !self.interrupts.contains(&vector) {
            self.interrupts.push(vector);
        }
    }

    #[inline]
    fn translation_agent(&mut self) -> Option<&mut dyn TranslationAgent> {
        if self.address_spaces.is_in_use() { Some(&mut self.address_spaces) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use huygens_bus::{Memory, PAGE_BYTES};

    use super::*;

    #[test]
    fn an_access_may_run_from_one_mapping_into_the_next_but_not_beyond() {
        let mut host = DirectHost::default();
        let pages = [(); 2].map(|()| Memory::zeroed(PAGE_BYTES).unwrap());
        for (address, page) in [0x1000, 0x2000].into_iter().zip(&pages) {
            host.iommu.map(BusAddress(address), page, DmaAccess::ReadWrite).unwrap();
        }
        let (mut written, mut read) = (*b"across the boundary", [0; 19]);
        host.write(BusAddress(0x1ff8), written.as_mut_slice().into()).unwrap();
        host.read(BusAddress(0x1ff8), read.as_mut_slice().into()).unwrap();
        assert_eq!(read, written);
        assert_eq!(pages[1].words()[0].load(Acquire).to_le_bytes(), *b"he bound");
        assert_eq!(
            host.read(BusAddress(0x2ff8), read.as_mut_slice().into()),
            Err(DmaError::Refused)
        );
    }
}
