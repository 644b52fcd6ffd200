//! An IOMMU with the rules and error numbers of VFIO's type 1, version 2.

use std::collections::BTreeMap;

use huygens_bus::{BusAddress, BusError, DmaAccess, IommuLimits, Memory, PAGE_BYTES};
use nix::errno::Errno;
use slab::Slab;

const PAGE: u64 = PAGE_BYTES as u64;
const LEAST_HINTS: usize = 256;

#[derive(Debug)]
struct Mapping {
    /// The bus address of the memory's first byte.
    first_byte: u64,
    memory: Memory,
    access: DmaAccess,
}

/// Translates bus addresses to memory of this process.
///
/// It is stricter than hardware in one way: it refuses the bytes that only share a page with a
/// mapping's memory, since those belong to someone else in the same process.
#[derive(Debug)]
pub struct IommuModel {
    limits: IommuLimits,
    mappings: Slab<Mapping>,
    /// The place of each, by the address of its first page.
    places: BTreeMap<u64, usize>,
    /// By a hash of the page, the place to try first, so that most accesses need no search. There
    /// are at least two for each mapping.
    hints: Vec<u32>,
}

/// The limits of VT-d with 48 address bits, whose MSI window leaves a hole.
impl Default for IommuModel {
    fn default() -> Self {
        Self::new(IommuLimits {
            ranges: vec![0..0xfee0_0000, 0xfef0_0000..1 << 48],
            page_bytes: PAGE,
            max_mappings: 65535,
        })
    }
}

impl IommuModel {
    /// An IOMMU with nothing mapped.
    pub fn new(limits: IommuLimits) -> Self {
        Self { limits, mappings: Slab::new(), places: BTreeMap::new(), hints: vec![0; LEAST_HINTS] }
    }

    /// What it can map.
    pub fn limits(&self) -> &IommuLimits {
        &self.limits
    }

    /// How many mappings it holds.
    #[cfg(test)]
    fn mapping_count(&self) -> usize {
        self.mappings.len()
    }

    /// Maps the pages that cover `memory`.
    ///
    /// # Errors
    /// In the kernel's order: `EINVAL` for a misaligned address, `EEXIST` for any overlap,
    /// [`BusError::MappingLimit`], and `EINVAL` for addresses outside the ranges.
    pub fn map(
        &mut self,
        address: BusAddress,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<(), BusError> {
        let page = self.limits.page_bytes;
        let (start, bytes) = (address.0, memory.covering_bytes(page));
        let last = start.checked_add(bytes - 1).filter(|_| start % page == 0);
        let last = last.ok_or_else(|| refusal(address, bytes, Errno::EINVAL))?;
        if let Some((below, &place)) = self.places.range(..=last).next_back()
            && below + self.mappings[place].memory.covering_bytes(page) > start
        {
            return Err(refusal(address, bytes, Errno::EEXIST));
        }
        if self.mappings.len() >= self.limits.max_mappings {
            return Err(BusError::MappingLimit { limit: self.limits.max_mappings });
        }
        if !self.limits.ranges.iter().any(|range| range.contains(&start) && range.contains(&last)) {
            return Err(refusal(address, bytes, Errno::EINVAL));
        }
        let first_byte = start + memory.page_offset(page);
        let place = self.mappings.insert(Mapping { first_byte, memory: memory.clone(), access });
        self.places.insert(start, place);
        if self.hints.len() < 2 * self.mappings.len() {
            self.hints = vec![0; 2 * self.hints.len()];
        }
        Ok(())
    }

    /// Removes one whole mapping.
    ///
    /// # Errors
    /// `EINVAL` if the range is anything else.
    pub fn unmap(&mut self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        let page = self.limits.page_bytes;
        let place = (self.places.get(&address.0).copied())
            .filter(|&place| self.mappings[place].memory.covering_bytes(page) == bytes)
            .ok_or_else(|| refusal(address, bytes, Errno::EINVAL))?;
        self.places.remove(&address.0);
        self.mappings.remove(place);
        Ok(())
    }

    /// The memory that holds the byte at `address` and that byte's offset, if `access` is allowed.
    #[inline(always)]
    pub(crate) fn resolve(
        &mut self,
        address: BusAddress,
        access: DmaAccess,
    ) -> Option<(&Memory, usize)> {
        let Self { mappings, places, hints, .. } = self;
        let hint = hint_for(address, hints.len());
        let hint = &mut hints[hint];
        let mapping = match mappings.get(*hint as usize) {
            Some(mapping) if mapping.holds(address) => mapping,
            _ => search(mappings, places, address, hint)?,
        };
        (access == DmaAccess::Read || mapping.access == DmaAccess::ReadWrite)
            .then_some((&mapping.memory, (address.0 - mapping.first_byte) as usize))
    }
}

/// The mapping that holds `address`, whose place is left in `hint`.
#[cold]
#[inline(never)]
fn search<'a>(
    mappings: &'a Slab<Mapping>,
    places: &BTreeMap<u64, usize>,
    address: BusAddress,
    hint: &mut u32,
) -> Option<&'a Mapping> {
    let (_, &place) = places.range(..=address.0).next_back()?;
    *hint = place as u32;
    Some(&mappings[place]).filter(|mapping| mapping.holds(address))
}

impl Mapping {
    #[inline]
    fn holds(&self, address: BusAddress) -> bool {
        address.0.wrapping_sub(self.first_byte) < self.memory.len() as u64
    }
}

/// Mappings tend to start at round addresses, so the page's low bits would not do.
#[inline(always)]
fn hint_for(address: BusAddress, hints: usize) -> usize {
    const GOLDEN_RATIO: u32 = 0x9e37_79b9;
    (((address.0 / PAGE) as u32).wrapping_mul(GOLDEN_RATIO) as usize * hints) >> 32
}

fn refusal(address: BusAddress, bytes: u64, cause: Errno) -> BusError {
    BusError::MappingRefused { address: address.0, bytes, cause: cause.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn errno(result: Result<(), BusError>) -> Option<Errno> {
        match result {
            Err(BusError::MappingRefused { cause, .. }) => {
                cause.raw_os_error().map(Errno::from_raw)
            }
            _ => None,
        }
    }

    #[test]
    fn refusals_carry_the_kernels_error_numbers() {
        let mut iommu = IommuModel::default();
        let memory = Memory::zeroed(2 * PAGE_BYTES).unwrap();
        let mut map = |address| iommu.map(BusAddress(address), &memory, DmaAccess::ReadWrite);
        map(0x10000).unwrap();
        for overlapping in [0xf000, 0x10000, 0x11000] {
            assert_eq!(errno(map(overlapping)), Some(Errno::EEXIST));
        }
        for invalid in [0x20010, 0xfedf_f000, 0xfee0_0000, 1 << 48, u64::MAX - 0xfff] {
            assert_eq!(errno(map(invalid)), Some(Errno::EINVAL), "{invalid:#x}");
        }
        map(0x12000).unwrap();
        assert_eq!(errno(iommu.unmap(BusAddress(0x10000), PAGE)), Some(Errno::EINVAL));
        assert_eq!(iommu.mapping_count(), 2);
    }

    #[test]
    fn the_mapping_limit_is_named() {
        let limits = IommuLimits { max_mappings: 1, ..IommuModel::default().limits };
        let (mut iommu, memory) = (IommuModel::new(limits), Memory::zeroed(1).unwrap());
        iommu.map(BusAddress(PAGE), &memory, DmaAccess::Read).unwrap();
        let second = iommu.map(BusAddress(2 * PAGE), &memory, DmaAccess::Read);
        assert!(matches!(second, Err(BusError::MappingLimit { limit: 1 })));
    }

    #[test]
    fn each_of_many_mappings_is_found_as_others_take_the_places_of_some() {
        let (mut iommu, memory) = (IommuModel::default(), Memory::zeroed(PAGE_BYTES).unwrap());
        // A mapping is known by its length.
        let address = |bytes: usize| BusAddress(bytes as u64 * PAGE);
        let map = |iommu: &mut IommuModel, bytes| {
            iommu.map(address(bytes), &memory.part(0, bytes).unwrap(), DmaAccess::Read).unwrap();
        };
        let found = |iommu: &mut IommuModel, bytes| {
            iommu.resolve(address(bytes), DmaAccess::Read).map(|(memory, _)| memory.len())
        };
        (1..=1000).for_each(|bytes| map(&mut iommu, bytes));
        assert!((1..=1000).all(|bytes| found(&mut iommu, bytes) == Some(bytes)));
        for bytes in (2..=1000).step_by(2) {
            iommu.unmap(address(bytes), PAGE).unwrap();
            map(&mut iommu, 1000 + bytes);
        }
        for bytes in 1..=2000 {
            let is_mapped = (bytes <= 1000) == (bytes % 2 == 1);
            assert_eq!(found(&mut iommu, bytes), is_mapped.then_some(bytes));
        }
    }

    #[test]
    fn an_unmapped_address_is_unreachable_however_recently_it_was_used() {
        let (mut iommu, memory) = (IommuModel::default(), Memory::zeroed(PAGE_BYTES).unwrap());
        let address = BusAddress(PAGE);
        iommu.map(address, &memory, DmaAccess::Read).unwrap();
        assert!(iommu.resolve(address, DmaAccess::Read).is_some());
        assert!(iommu.resolve(address, DmaAccess::ReadWrite).is_none());
        iommu.unmap(address, PAGE).unwrap();
        assert!(iommu.resolve(address, DmaAccess::Read).is_none());
    }
}
