//! Making memory reachable by the device.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::{Bus, BusError, ForkGuard, Iommu, Memory, RangeAllocator, lock};

/// Mappings at least this large are aligned to it, so that page tables can use huge pages.
const HUGE_PAGE_BYTES: u64 = 2 << 20;
/// The NIC puts 57 bits of an address on the bus.
const ADDRESS_LIMIT: u64 = 1 << 57;

/// An address as the device puts it on PCIe. Behind an IOMMU it is an I/O virtual address.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BusAddress(pub u64);

impl BusAddress {
    /// The address `bytes` further on. Like the hardware's adder, it wraps.
    #[inline]
    #[must_use]
    pub const fn offset(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl fmt::Debug for BusAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "BusAddress({:#x})", self.0)
    }
}

/// What the device may do to mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DmaAccess {
    /// Only read it.
    Read,
    /// Read and write it.
    ReadWrite,
}

/// A device's bus addresses, and who has which. Clones share one space.
#[derive(Clone, Debug)]
pub struct DmaSpace(Arc<Space>);

#[derive(Debug)]
struct Space {
    iommu: Arc<dyn Iommu>,
    page_bytes: u64,
    addresses: Mutex<RangeAllocator>,
    fork_guard: ForkGuard,
}

impl DmaSpace {
    /// Takes charge of all of `bus`'s addresses but the first page, so that zero stays invalid.
    ///
    /// # Errors
    /// If the IOMMU does not tell its limits.
    pub fn new(bus: &Bus) -> Result<Self, BusError> {
        let limits = bus.iommu.limits()?;
        let usable = limits.ranges.iter();
        let usable =
            usable.map(|range| range.start.max(limits.page_bytes)..range.end.min(ADDRESS_LIMIT));
        Ok(Self(Arc::new(Space {
            iommu: Arc::clone(&bus.iommu),
            page_bytes: limits.page_bytes,
            addresses: Mutex::new(RangeAllocator::new(usable)),
            fork_guard: bus.fork_guard.clone(),
        })))
    }

    /// The size of the pages that it maps.
    pub fn page_bytes(&self) -> u64 {
        self.0.page_bytes
    }

    /// Allocates zeroed memory and maps it.
    ///
    /// # Errors
    /// If the host or the IOMMU has no room.
    pub fn allocate(&self, bytes: usize, access: DmaAccess) -> Result<DmaMapping, BusError> {
        self.map(self.allocate_unmapped(bytes)?, access)
    }

    /// Allocates zeroed memory of the kind that the backend maps best.
    ///
    /// # Errors
    /// If the host has no room.
    pub fn allocate_unmapped(&self, bytes: usize) -> Result<Memory, BusError> {
        self.0.iommu.allocate(bytes)
    }

    /// Maps the pages that cover `memory` at contiguous bus addresses.
    ///
    /// # Errors
    /// If the IOMMU has no room, or refuses the memory.
    pub fn map(&self, memory: Memory, access: DmaAccess) -> Result<DmaMapping, BusError> {
        let space = &self.0;
        let bytes = memory.covering_bytes(space.page_bytes);
        let alignment = if bytes >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { space.page_bytes };
        let pages = lock(&space.addresses)
            .allocate(bytes, alignment)
            .ok_or(BusError::OutOfBusAddresses { bytes })?;
        if let Err(error) = space.iommu.map(BusAddress(pages.start), &memory, access) {
            lock(&space.addresses).release(pages);
            return Err(error);
        }
        Ok(DmaMapping {
            space: Arc::clone(space),
            memory,
            pages,
            is_mapped: true,
            is_retired: false,
        })
    }
}

/// Memory that the device can reach, until this is dropped.
#[derive(Debug)]
pub struct DmaMapping {
    space: Arc<Space>,
    memory: Memory,
    pages: Range<u64>,
    is_mapped: bool,
    is_retired: bool,
}

impl DmaMapping {
    /// The memory.
    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The bus address of the memory's first byte.
    pub fn address(&self) -> BusAddress {
        BusAddress(self.pages.start + self.memory.page_offset(self.space.page_bytes))
    }

    /// The bus addresses of the whole pages that cover the memory.
    pub fn pages(&self) -> Range<u64> {
        self.pages.clone()
    }

    /// Makes sure that its bus addresses are never used again, because the device may not be done
    /// with them. Once the mapping is dropped, the IOMMU refuses whatever the device still tries.
    pub fn retire_addresses(&mut self) {
        self.is_retired = true;
    }

    /// Takes the memory out of the device's reach now. Its bus addresses stay taken until this is
    /// dropped, so that whatever still names them is refused.
    pub fn unmap(&mut self) {
        if !std::mem::take(&mut self.is_mapped) {
            return;
        }
        let Range { start, end } = self.pages;
        if let Err(error) = self.space.iommu.unmap(BusAddress(start), end - start) {
            tracing::warn!("leaking a DMA mapping: {error}");
            self.retire_addresses();
        }
    }
}

impl Drop for DmaMapping {
    fn drop(&mut self) {
        if self.space.fork_guard.is_inherited() {
            return;
        }
        self.unmap();
        if !self.is_retired {
            lock(&self.space.addresses).release(self.pages());
        }
    }
}
