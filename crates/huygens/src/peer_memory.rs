//! Another device's memory, which the NIC reaches over PCIe with no copy through the host.

use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use huygens_bus::Memory;
use huygens_objects::Mapping;

use crate::error::Lift;
use crate::exposure::Exposure;
use crate::{Domain, Error, Region, Registration};

/// Part of another device's memory, for [`Domain::register_peer`].
#[derive(Debug)]
pub struct PeerMemory {
    memory: Memory,
    virtual_address: u64,
}

/// Takes a region's memory away from the NIC when the device that owns it wants it back.
///
/// It keeps nothing alive, and does nothing once the NIC is done with the memory anyway.
#[derive(Clone, Debug)]
pub struct Revoker {
    exposure: Weak<Exposure>,
    mapping: Weak<Mapping>,
}

impl PeerMemory {
    /// `bytes` bytes from `offset` on in what a device has exported: a dma-buf, a VFIO device, or
    /// a BAR's `resource` file in sysfs. The descriptor need not stay open, but what is behind it
    /// must not shrink.
    ///
    /// # Errors
    /// If the range is empty or reaches past the end, or the descriptor cannot be mapped for
    /// reading and writing, which is how VFIO is told of memory.
    pub fn from_descriptor(file: BorrowedFd<'_>, offset: u64, bytes: usize) -> Result<Self, Error> {
        Ok(Self { memory: Memory::of_peer(file, offset, bytes).lift()?, virtual_address: 0 })
    }

    /// Part of a BAR that the caller has mapped.
    ///
    /// # Safety
    /// As for [`Domain::register_raw`], except that the range may go as soon as
    /// [`Revoker::revoke`] has returned. Under [`Translation::Ats`](crate::Translation::Ats),
    /// where commands name the range by its own addresses, nothing else may be mapped there until
    /// the operations posted with it have completed.
    #[expect(unsafe_code, reason = "passes the caller's promise on to the seam")]
    pub unsafe fn from_mapped_bar(start: NonNull<u8>, bytes: usize) -> Self {
        // SAFETY: only the NIC accesses peer memory, and only until it is unmapped or revoked.
        let memory = unsafe { Memory::from_raw_peer(start, bytes) };
        Self { virtual_address: memory.address(), memory }
    }

    /// The address by which peers know its first byte in basic mode, such as a pointer of the
    /// device's own. The default is where a BAR is mapped, and 0 for a descriptor.
    #[must_use]
    pub fn at_address(self, virtual_address: u64) -> Self {
        Self { virtual_address, ..self }
    }
}

impl Domain {
    /// Makes a region of another device's memory. It serves operations like any other, but this
    /// process's CPU never touches it: [`Region::read`] and its kin refuse.
    ///
    /// # Errors
    /// As [`Self::allocate`], and if the IOMMU refuses the memory.
    #[track_caller]
    pub fn register_peer(
        &self,
        memory: PeerMemory,
        how: impl Into<Registration>,
    ) -> Result<(Region, Revoker), Error> {
        let how = how.into();
        let placement = self.map(memory.memory, &how)?;
        let mapping = Arc::downgrade(&placement.mapping);
        let region = self.region_on(placement, memory.virtual_address, &how)?;
        let exposure = region.exposure.as_ref().map_or_else(Weak::new, Arc::downgrade);
        Ok((region, Revoker { exposure, mapping }))
    }
}

impl Revoker {
    /// Once this returns, the NIC no longer touches the memory. Peers get
    /// [`UnknownKey`](crate::ErrorKind::UnknownKey), and local operations that use the region
    /// fail, those under way included. It may be called from any thread, and more than once.
    ///
    /// # Errors
    /// In a forked child, or if the device has failed. Then the memory is unmapped all the same.
    pub fn revoke(&self) -> Result<(), Error> {
        let closed = self.exposure.upgrade().map_or(Ok(()), |exposure| exposure.revoke());
        if let Some(mapping) = self.mapping.upgrade() {
            mapping.revoke();
        }
        closed
    }
}
