//! The fastest host: DMA goes straight to this process's memory, and is visible at once.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU64, fence};

use huygens_bus::{BusAddress, DmaAccess, VolatileSlice, cpu_cache};
use huygens_cassini::InterruptVector;

use crate::bulk_copy::BulkCopier;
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
    copier: BulkCopier,
}

/// Copies `from` to `memory`, indivisibly if that is 1, 2, 4 or 8 aligned bytes.
#[inline(always)]
pub fn store_bytes(memory: VolatileSlice<'_>, from: VolatileSlice<'_>) {
    cpu_cache::copy(from, memory);
}

/// Copies as much of `data` as lies in each mapping in turn: from memory, if `access` only reads.
#[cold]
fn across_mappings(
    iommu: &mut IommuModel,
    mut address: BusAddress,
    mut data: VolatileSlice<'_>,
    access: DmaAccess,
) -> Result<(), DmaError> {
    while !data.is_empty() {
        let (memory, offset) = iommu.resolve(address, access).ok_or(DmaError::Refused)?;
        let length = data.len().min(memory.len() - offset);
        let memory = memory.bytes(offset, length).ok_or(DmaError::Refused)?;
        match access {
            DmaAccess::Read => cpu_cache::copy(memory, data),
            DmaAccess::ReadWrite => cpu_cache::copy(data, memory),
        }
        address = address.offset(length as u64);
        data = data.offset(length).map_err(|_| DmaError::Refused)?;
    }
    Ok(())
}

impl DirectHost {
    /// A host behind `iommu`.
    pub fn new(iommu: IommuModel) -> Self {
        Self { iommu, ..Self::default() }
    }

    #[inline(always)]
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
    #[inline(always)]
    fn read(&mut self, address: BusAddress, into: VolatileSlice<'_>) -> Result<(), DmaError> {
        let access = DmaAccess::Read;
        let (memory, offset) = self.iommu.resolve(address, access).ok_or(DmaError::Refused)?;
        match memory.bytes(offset, into.len()) {
            Some(memory) => self.copier.copy(memory, into),
            None => across_mappings(&mut self.iommu, address, into, access)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn write(&mut self, address: BusAddress, from: VolatileSlice<'_>) -> Result<(), DmaError> {
        // Pairs with the acquire load of whoever watches this memory.
        fence(Release);
        let access = DmaAccess::ReadWrite;
        let (memory, offset) = self.iommu.resolve(address, access).ok_or(DmaError::Refused)?;
        match memory.bytes(offset, from.len()) {
            Some(memory) => store_bytes(memory, from),
            None => across_mappings(&mut self.iommu, address, from, access)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn read_words(&mut self, address: BusAddress, into: &mut [u64]) -> Result<(), DmaError> {
        let words = self.words(address, into.len(), DmaAccess::Read)?;
        for (value, word) in into.iter_mut().zip(words) {
            *value = word.load(Acquire);
        }
        Ok(())
    }

    #[inline(always)]
    fn write_words(&mut self, address: BusAddress, from: &[u64]) -> Result<(), DmaError> {
        let words = self.words(address, from.len(), DmaAccess::ReadWrite)?;
        for (&value, word) in from.iter().zip(words) {
            word.store(value, Release);
        }
        Ok(())
    }

    #[inline(always)]
    fn flush(&mut self) -> Result<(), DmaError> {
        // Whoever learns of the flush does so from a later store.
        fence(Release);
        Ok(())
    }

    fn interrupt(&mut self, vector: InterruptVector) {
        if !self.interrupts.contains(&vector) {
            self.interrupts.push(vector);
        }
    }

    #[inline(always)]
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
