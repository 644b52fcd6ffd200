//! Making regions: where their memory comes from, how it is mapped, and how it gets a key.

use std::panic::Location;
use std::ptr::NonNull;
use std::sync::Arc;

use huygens_bus::{Memory, PAGE_BYTES};
use huygens_objects::Mapping;

use crate::agent::Subject;
use crate::control::Listing;
use crate::error::Lift;
use crate::registration::Mode;
use crate::{
    Access, Domain, Error, LocatingKey, Region, RegionDescriptor, Registration, RemoteKey,
};

impl Domain {
    /// Makes a region of fresh zeroed memory, aligned to a page.
    ///
    /// # Errors
    /// If the registration is not valid or its key is in use, or the host or the NIC has no room.
    #[track_caller]
    pub fn allocate(&self, bytes: usize, how: impl Into<Registration>) -> Result<Region, Error> {
        self.make_region(self.0.nic.allocate_memory(bytes).lift()?, &how.into())
    }

    /// Makes a region that takes over `bytes`, and frees them with it. Whether an atomic on it
    /// is aligned depends on where the allocator put them.
    ///
    /// # Errors
    /// As [`Self::allocate`].
    #[track_caller]
    pub fn register(
        &self,
        bytes: impl Into<Box<[u8]>>,
        how: impl Into<Registration>,
    ) -> Result<Region, Error> {
        self.make_region(bytes.into().into(), &how.into())
    }

    /// Makes a region of memory that the caller goes on owning. It may have any alignment.
    ///
    /// # Errors
    /// As [`Self::allocate`], and if the kernel will not pin the memory.
    ///
    /// # Safety
    /// The range must stay valid for reads, and for writes unless the registration is
    /// [read-only](Registration::read_only), until the region has been dropped and every operation
    /// or message posted with it has completed, or its endpoint or every clone of its messenger has
    /// been dropped. Forgetting either makes that forever. No Rust reference to a part of the range
    /// may be live while the NIC, a receive or the region's methods write that part, and no mutable
    /// one while they read it.
    #[expect(unsafe_code, reason = "passes the caller's promise on to the seam")]
    #[track_caller]
    pub unsafe fn register_raw(
        &self,
        start: NonNull<u8>,
        bytes: usize,
        how: impl Into<Registration>,
    ) -> Result<Region, Error> {
        // SAFETY: the region, and the operations posted with it, hold the only handles.
        self.make_region(unsafe { Memory::from_raw(start, bytes) }, &how.into())
    }

    /// Makes a region with a mapping of its own.
    #[track_caller]
    pub(crate) fn make_region(&self, memory: Memory, how: &Registration) -> Result<Region, Error> {
        let base = memory.address();
        self.region_on(self.map(memory, how)?, base, how)
    }

    /// Checks a registration, and maps memory for it.
    #[track_caller]
    pub(crate) fn map(&self, mut memory: Memory, how: &Registration) -> Result<Placement, Error> {
        how.check()?;
        if memory.is_empty() {
            // Its address may lie in no page at all, and a mapping has at least one.
            memory = self.0.nic.allocate_memory(0).lift()?;
        }
        let caller = Location::caller();
        memory.set_label(how.label(caller));
        let mapping = Arc::new(self.map_with_room(&memory, how.dma_access())?);
        let pinned = if memory.is_peer() { 0 } else { memory.covering_bytes(PAGE_BYTES as u64) };
        let listing = self.list(&memory, pinned as usize, how, caller);
        Ok(Placement { mapping, memory, _listing: listing })
    }

    /// Gives mapped memory a key and rights, which are the region's own even where its mapping is
    /// shared. In basic mode, peers know the first byte by `virtual_address`.
    pub(crate) fn region_on(
        &self,
        placement: Placement,
        virtual_address: u64,
        how: &Registration,
    ) -> Result<Region, Error> {
        let (address, length) = (self.address(), placement.memory.len() as u64);
        let (key, base) = match how.mode {
            Mode::Basic => {
                (RemoteKey::unguessable(self.0.host.scheduler.random()), virtual_address)
            }
            Mode::Locatable => (self.draw_locatable_key(length), virtual_address),
            Mode::Scalable(key) => (key, 0),
        };
        let locating_key =
            (how.mode == Mode::Locatable).then(|| LocatingKey::of(key, base)).transpose()?;
        let (access, traits) = (how.access, how.traits());
        let descriptor = RegionDescriptor { address, key, base, length, access, traits };
        let service = if access.intersects(Access::SERVED_BY_AGENT) {
            let (storage, watcher) = (how.storage.clone(), how.watcher.clone());
            Some((
                self.agent()?,
                Subject { memory: placement.memory.clone(), storage, access, watcher },
            ))
        } else {
            None
        };
        let counter = how.counter.as_ref().map(|counter| counter.for_use_in(self)).transpose()?;
        let exposure = (!access.is_empty())
            .then(|| self.0.portal.expose(&placement, &descriptor, service, counter))
            .transpose()?;
        let mut region = Region::new(self, placement, descriptor, exposure, how.dma_access());
        region.locating_key = locating_key;
        if !how.is_internal {
            self.report_region(&region);
        }
        Ok(region)
    }

    /// A large region has few enough random bits to meet another's key.
    fn draw_locatable_key(&self, length: u64) -> RemoteKey {
        let draw = || LocatingKey::draw(self.0.host.scheduler.random(), length);
        Some(draw()).filter(|&key| !self.0.portal.has_key(key)).unwrap_or_else(draw)
    }
}

/// A region's bytes, and the mapping that holds them and perhaps more.
#[derive(Debug)]
pub(crate) struct Placement {
    pub(crate) mapping: Arc<Mapping>,
    /// Lies within the mapping's memory.
    pub(crate) memory: Memory,
    pub(crate) _listing: Option<Listing>,
}

impl Placement {
    /// How the NIC names the first byte.
    #[inline]
    pub(crate) fn address(&self) -> huygens_cassini::NicAddress {
        self.mapping.address().offset(self.memory.address() - self.mapping.memory().address())
    }
}
