//! Reads the kernel's descriptions of a region and of the IOMMU, with their capability chains.

use std::mem::offset_of;
use std::ops::Range;

use huygens_bus::IommuLimits;
use vfio_bindings::bindings::vfio::{
    VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL,
    VFIO_REGION_INFO_CAP_SPARSE_MMAP, VFIO_REGION_INFO_FLAG_MMAP, vfio_info_cap_header,
    vfio_iommu_type1_info, vfio_iommu_type1_info_dma_avail, vfio_region_info,
    vfio_region_info_cap_sparse_mmap,
};

/// What every IOMMU can map, for a kernel that does not say: 39 bits, less x86's MSI window.
const SAFE_RANGES: [Range<u64>; 2] = [0..0xfee0_0000, 0xfef0_0000..1 << 39];
const DEFAULT_MAX_MAPPINGS: u32 = 65535;
/// More than any chain has, so one that loops ends.
const MAX_CAPABILITIES: usize = 64;

/// A BAR or configuration space, as part of the device's file.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Region {
    pub(super) file_offset: u64,
    pub(super) bytes: u64,
    pub(super) mappable: Vec<Range<u64>>,
}

pub(super) fn region(info: &[u8]) -> Option<Region> {
    let bytes = u64_at(info, offset_of!(vfio_region_info, size))?;
    let flags = u32_at(info, offset_of!(vfio_region_info, flags))?;
    let first = u32_at(info, offset_of!(vfio_region_info, cap_offset))?;
    let areas = match capability(info, first, VFIO_REGION_INFO_CAP_SPARSE_MMAP) {
        _ if flags & VFIO_REGION_INFO_FLAG_MMAP == 0 => Vec::new(),
        Some(sparse) => pairs(sparse)?,
        None => vec![(0, bytes)],
    };
    let within = |(start, size): (u64, u64)| {
        Some(start..start.checked_add(size).filter(|&end| end <= bytes)?)
    };
    Some(Region {
        file_offset: u64_at(info, offset_of!(vfio_region_info, offset))?,
        bytes,
        mappable: areas.into_iter().map(within).collect::<Option<_>>()?,
    })
}

/// The count of mappings is the room that is left, so ask before mapping anything.
pub(super) fn iommu_limits(info: &[u8]) -> Option<IommuLimits> {
    let page_sizes = u64_at(info, offset_of!(vfio_iommu_type1_info, iova_pgsizes))?;
    let first = u32_at(info, offset_of!(vfio_iommu_type1_info, cap_offset))?;
    let ranges = match capability(info, first, VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE) {
        Some(list) => {
            pairs(list)?.into_iter().map(|(first, last)| first..last.saturating_add(1)).collect()
        }
        None => SAFE_RANGES.to_vec(),
    };
    let room = capability(info, first, VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL)
        .and_then(|room| u32_at(room, offset_of!(vfio_iommu_type1_info_dma_avail, avail)));
    Some(IommuLimits {
        ranges,
        page_bytes: 1_u64.checked_shl(page_sizes.trailing_zeros())?,
        max_mappings: room.unwrap_or(DEFAULT_MAX_MAPPINGS) as usize,
    })
}

/// The bytes from the start of the capability with this id.
fn capability(info: &[u8], first: u32, id: u32) -> Option<&[u8]> {
    let at = |offset: u32| info.get(offset as usize..).filter(|_| offset != 0);
    let next = |header: &&[u8]| at(u32_at(header, offset_of!(vfio_info_cap_header, next))?);
    std::iter::successors(at(first), next)
        .take(MAX_CAPABILITIES)
        .find(|header| header.first_chunk().map(|id| u16::from_ne_bytes(*id).into()) == Some(id))
}

/// Sparse areas and address ranges are both listed as a count and that many pairs of numbers.
fn pairs(capability: &[u8]) -> Option<Vec<(u64, u64)>> {
    type List = vfio_region_info_cap_sparse_mmap;
    let count = u32_at(capability, offset_of!(List, nr_areas))? as usize;
    let offsets = (0..count).map(|index| offset_of!(List, areas) + 16 * index);
    offsets.map(|at| Some((u64_at(capability, at)?, u64_at(capability, at + 8)?))).collect()
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A region of 64 KiB whose chain has another capability, and then two sparse areas.
    fn sparse_region(last_area_bytes: u64) -> Vec<u8> {
        let head = [0xf << 32, 32 << 32, 0x1_0000, 0x500, 40 << 32 | 0x1_0003];
        let sparse = [0x1_0001, 2, 0, 0x2000, 0x3000, last_area_bytes];
        head.into_iter().chain(sparse).flat_map(u64::to_ne_bytes).collect()
    }

    #[test]
    fn sparse_areas_are_found_along_the_chain() {
        let mappable = vec![0..0x2000, 0x3000..0x1_0000];
        let expected = Region { file_offset: 0x500, bytes: 0x1_0000, mappable };
        assert_eq!(region(&sparse_region(0xd000)), Some(expected));
    }

    #[test]
    fn an_area_outside_its_region_or_a_short_list_is_refused() {
        assert_eq!(region(&sparse_region(0xe000)), None);
        assert_eq!(region(&sparse_region(0xd000)[..80]), None);
    }
}
