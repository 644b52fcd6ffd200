//! The IOMMU's side of PCIe address translation services (ATS), as a NIC sees it.

use std::ops::Range;

use huygens_bus::{BusAddress, DmaAccess, VolatileSlice};
use huygens_cassini::AddressSpaceId;

use crate::DmaError;

/// A 4 KiB page of an address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VirtualPage {
    /// The PASID.
    pub space: AddressSpaceId,
    /// The address of its first byte.
    pub address: u64,
}

/// The answer to a translation request for a page that is present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TranslatedPage {
    /// What to put in a translated request.
    pub address: BusAddress,
    /// What the device may do to it.
    pub access: DmaAccess,
}

/// The IOMMU tells the device to forget translations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalidation {
    /// What the completion must name.
    pub tag: u64,
    /// The PASID.
    pub space: AddressSpaceId,
    /// Whole pages, and at least one.
    pub addresses: Range<u64>,
}

/// Answers translation and page requests, and takes translated DMA.
#[expect(clippy::missing_errors_doc, reason = "`DmaError` lists them for every method")]
pub trait TranslationAgent {
    /// A translation request. `None` is a page that is not present, and a refusal is a PASID that
    /// is not bound.
    fn translate(&mut self, page: VirtualPage) -> Result<Option<TranslatedPage>, DmaError>;

    /// A page request. It answers "not yet" until the host has made the page present or refused.
    fn request_page(&mut self, page: VirtualPage) -> Result<(), DmaError>;

    /// Fills `into` from a translated address, without consulting any page table.
    fn read_translated(
        &mut self,
        address: BusAddress,
        into: VolatileSlice<'_>,
    ) -> Result<(), DmaError>;

    /// Copies `from` to a translated address, without consulting any page table.
    fn write_translated(
        &mut self,
        address: BusAddress,
        from: VolatileSlice<'_>,
    ) -> Result<(), DmaError>;

    /// The next invalidation request that the device has not seen.
    fn take_invalidation(&mut self) -> Option<Invalidation>;

    /// Says that no translation that the invalidation covers will be used again. Completions
    /// come in the order of their requests.
    fn complete_invalidation(&mut self, tag: u64) -> Result<(), DmaError>;
}
