//! PCIe address translation services (ATS): the device names memory by this process's own
//! addresses, and keeps the IOMMU's answers in a cache of its own.

use std::fmt::Debug;
use std::sync::Arc;

use huygens_cassini::AddressSpaceId;

use crate::{Bus, BusError, DmaAccess, ForkGuard, Iommu, Memory};

/// An IOMMU that answers a device's translation and page requests. [`AddressSpace`] uses it.
pub trait TranslationServices: Debug + Send + Sync {
    /// Gives this process's addresses a PASID.
    ///
    /// # Errors
    /// If the backend cannot reach the IOMMU.
    fn bind(&self) -> Result<AddressSpaceId, BusError>;

    /// Gives up a PASID under which nothing is shared.
    fn unbind(&self, space: AddressSpaceId);

    /// Lets the device ask for the pages of `memory`, and keeps a handle to it.
    ///
    /// # Errors
    /// If `space` is not bound.
    fn share(
        &self,
        space: AddressSpaceId,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<(), BusError>;

    /// Undoes one [`Self::share`], and waits until the device has invalidated its translations.
    /// It polls, so a chore must not call it. Once it returns, no DMA reaches the memory.
    ///
    /// # Errors
    /// If the device does not confirm the invalidation in time.
    fn withdraw(
        &self,
        space: AddressSpaceId,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<(), BusError>;
}

/// This process's addresses under one PASID. Clones share it.
#[derive(Clone, Debug)]
pub struct AddressSpace(Arc<Binding>);

#[derive(Debug)]
struct Binding {
    id: AddressSpaceId,
    iommu: Arc<dyn Iommu>,
    fork_guard: ForkGuard,
}

/// Memory that the device can reach at its address in this process, until this is dropped.
#[derive(Debug)]
pub struct SharedRange {
    space: AddressSpace,
    memory: Memory,
    access: DmaAccess,
}

impl AddressSpace {
    /// Takes a PASID from the IOMMU of `bus`.
    ///
    /// # Errors
    /// [`BusError::NoTranslationServices`] if it has none to give.
    pub fn bind(bus: &Bus) -> Result<Self, BusError> {
        let id = bus.iommu.translation_services().ok_or(BusError::NoTranslationServices)?.bind()?;
        let (iommu, fork_guard) = (Arc::clone(&bus.iommu), bus.fork_guard.clone());
        Ok(Self(Arc::new(Binding { id, iommu, fork_guard })))
    }

    /// The PASID.
    pub fn id(&self) -> AddressSpaceId {
        self.0.id
    }

    /// Lets the device ask for the pages of `memory`. Nothing is pinned.
    ///
    /// # Errors
    /// If the backend cannot reach the IOMMU.
    pub fn share(&self, memory: Memory, access: DmaAccess) -> Result<SharedRange, BusError> {
        self.0.services()?.share(self.id(), &memory, access)?;
        Ok(SharedRange { space: self.clone(), memory, access })
    }
}

impl Binding {
    fn services(&self) -> Result<&dyn TranslationServices, BusError> {
        self.fork_guard.check()?;
        self.iommu.translation_services().ok_or(BusError::NoTranslationServices)
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        if let Ok(services) = self.services() {
            services.unbind(self.id);
        }
    }
}

impl Drop for SharedRange {
    fn drop(&mut self) {
        if let Ok(services) = self.space.0.services()
            && let Err(error) = services.withdraw(self.space.id(), &self.memory, self.access)
        {
            tracing::warn!("the device may hold stale translations: {error}");
        }
    }
}
