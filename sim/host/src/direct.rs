//! The fastest host: DMA goes straight to this process's memory, and is visible at once.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use huygens_bus::{BusAddress, DmaAccess, VolatileSlice};
use huygens_cassini::InterruptVector;

use crate::{DmaError, Host, IommuModel};

/// A host that never makes the NIC wait.
#[derive(Debug, Default)]
pub struct DirectHost {
    /// Stands between the NIC and memory.
    pub iommu: IommuModel,
    /// The vectors raised and not yet delivered, each once.
    pub interrupts: Vec<InterruptVector>,
}

/// A copy from here to an aligned target is a single store.
#[repr(align(8))]
struct AlignedWord([u8; 8]);

impl DirectHost {
    #[inline]
    fn bytes(
        &mut self,
        address: BusAddress,
        length: usize,
        access: DmaAccess,
    ) -> Result<VolatileSlice<'_>, DmaError> {
        let (memory, offset) = self.iommu.resolve(address, access).ok_or(DmaError::Refused)?;
        memory.bytes(offset, length).ok_or(DmaError::Refused)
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
        self.bytes(address, into.len(), DmaAccess::Read)?.copy_to_volatile_slice(into);
        Ok(())
    }

    #[inline]
    fn write(&mut self, address: BusAddress, from: VolatileSlice<'_>) -> Result<(), DmaError> {
        let target = self.bytes(address, from.len(), DmaAccess::ReadWrite)?;
        // Pairs with the acquire load of whoever watches this memory.
        fence(Release);
        match AlignedWord([0; 8]).0.get_mut(..from.len()) {
            Some(word) => {
                from.copy_to(word);
                target.copy_from(word);
            }
            None => from.copy_to_volatile_slice(target),
        }
        Ok(())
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
}
