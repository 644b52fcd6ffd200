//! The host as a driver sees it.

use std::fmt::Debug;

use huygens_bus::{BusAddress, BusError, DmaAccess, Memory};

use crate::{DirectHost, Host};

/// A [`Host`] with a kernel that maps memory for the NIC.
///
/// Every one is a [`DirectHost`], or a stage in front of another. A stage overrides the calls that
/// it must see, and passes them on.
pub trait HostSystem: Host + Debug + Send + 'static {
    /// The host behind every stage: its IOMMU, address spaces and pending interrupts.
    fn core(&mut self) -> &mut DirectHost;

    /// Maps the pages that cover `memory` from `address` on.
    ///
    /// # Errors
    /// As [`IommuModel::map`](crate::IommuModel::map).
    fn map(
        &mut self,
        address: BusAddress,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<(), BusError>;

    /// Removes one whole mapping. No write reaches its memory afterwards.
    ///
    /// # Errors
    /// As [`IommuModel::unmap`](crate::IommuModel::unmap).
    fn unmap(&mut self, address: BusAddress, bytes: u64) -> Result<(), BusError>;
}

impl HostSystem for DirectHost {
    #[inline]
    fn core(&mut self) -> &mut Self {
        self
    }

    fn map(
        &mut self,
        address: BusAddress,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<(), BusError> {
        self.iommu.map(address, memory, access)
    }

    fn unmap(&mut self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        self.iommu.unmap(address, bytes)
    }
}
