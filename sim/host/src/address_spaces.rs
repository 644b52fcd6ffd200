//! The kernel's and the IOMMU's part in ATS: page tables by PASID, and the frames behind them.
//!
//! A page gets a *frame*, which stands for a physical page, when the device first asks for it.
//! Translated DMA names frames and consults no page table, so a frame outlives its page until the
//! device has completed the invalidation. It holds handles to its memory and its address is never
//! used again, so a stale translation cannot reach memory that was freed.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use huygens_bus::{BusAddress, BusError, DmaAccess, Memory, PAGE_BYTES, VolatileSlice};
use huygens_cassini::AddressSpaceId;

use crate::direct::store_bytes;
use crate::{DmaError, Invalidation, TranslatedPage, TranslationAgent, VirtualPage};

const PAGE: u64 = PAGE_BYTES as u64;
/// As many as a NIC can have page requests outstanding.
const MAX_REFUSALS: usize = 512;

#[derive(Clone, Debug)]
struct Share {
    memory: Memory,
    access: DmaAccess,
}

#[derive(Debug, Default)]
struct Space {
    /// By the address of the first byte. They may overlap.
    shares: BTreeMap<u64, Vec<Share>>,
    /// No share is longer, which bounds the search for those that touch a page.
    longest_share: u64,
    /// The frame of each page that is present.
    page_table: BTreeMap<u64, u64>,
}

#[derive(Debug)]
struct Frame {
    page: u64,
    /// Only their bytes can be reached: the rest of the page is someone else's.
    shares: Vec<Share>,
}

/// The address spaces that are bound to a device.
#[derive(Debug, Default)]
pub struct AddressSpaces {
    /// A planted fault: pages are withdrawn without telling the device, and their frames stay.
    pub omits_invalidations: bool,
    spaces: BTreeMap<AddressSpaceId, Space>,
    frames: BTreeMap<u64, Frame>,
    frames_made: u64,
    page_requests: Vec<VirtualPage>,
    refusals: VecDeque<VirtualPage>,
    unsent: VecDeque<Invalidation>,
    /// The frames that wait for each invalidation's completion, by its tag.
    retiring: BTreeMap<u64, Vec<u64>>,
    invalidations_made: u64,
}

impl AddressSpaces {
    /// Whether any space is bound.
    #[inline]
    pub(crate) fn is_in_use(&self) -> bool {
        !self.spaces.is_empty()
    }

    /// The address in the process of the byte that has this translated address.
    pub(crate) fn address_in_process(&self, address: BusAddress) -> Option<u64> {
        let within = address.0 % PAGE;
        Some(self.frames.get(&(address.0 - within))?.page + within)
    }

    /// Makes a space in which nothing is shared, under the lowest free PASID but zero.
    ///
    /// # Errors
    /// If there is none.
    pub fn bind(&mut self) -> Result<AddressSpaceId, BusError> {
        let mut ids = (1..AddressSpaceId::COUNT).map(AddressSpaceId::wrapping);
        let id = ids.find(|id| !self.spaces.contains_key(id));
        let id = id.ok_or(BusError::MappingLimit { limit: AddressSpaceId::COUNT - 1 })?;
        self.spaces.insert(id, Space::default());
        Ok(id)
    }

    /// Removes a space, and frees the frames that it still has.
    pub fn unbind(&mut self, id: AddressSpaceId) {
        if let Some(space) = self.spaces.remove(&id) {
            self.free(space.page_table.into_values());
        }
    }

    /// Lets the device ask for the pages of `memory`.
    ///
    /// # Errors
    /// If the space is not bound.
    pub fn share(
        &mut self,
        id: AddressSpaceId,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<(), BusError> {
        let space = self.spaces.get_mut(&id).ok_or(BusError::NoSuchAddressSpace(id))?;
        let share = Share { memory: memory.clone(), access };
        for (_, frame) in space.page_table.range(share.pages()) {
            if let Some(frame) = self.frames.get_mut(frame) {
                frame.shares.push(share.clone());
            }
        }
        space.longest_share = space.longest_share.max(memory.len() as u64);
        space.shares.entry(share.bytes().start).or_default().push(share);
        self.refusals.clear();
        Ok(())
    }

    /// Undoes one [`Self::share`], and makes its pages absent. If any was present, it sends an
    /// invalidation and returns the tag. Other shares of those pages have to ask for them again.
    pub fn withdraw(
        &mut self,
        id: AddressSpaceId,
        memory: &Memory,
        access: DmaAccess,
    ) -> Option<u64> {
        let space = self.spaces.get_mut(&id)?;
        let addresses = space.remove(&Share { memory: memory.clone(), access })?.pages();
        let present: Vec<u64> =
            space.page_table.range(addresses.clone()).map(|(&page, _)| page).collect();
        let frames: Vec<u64> =
            present.iter().filter_map(|page| space.page_table.remove(page)).collect();
        // A frame that another withdrawal is retiring may hold this memory too.
        if frames.is_empty() && self.retiring.is_empty() {
            return None;
        }
        if self.omits_invalidations {
            self.orphan(&frames);
            return None;
        }
        self.invalidations_made += 1;
        let tag = self.invalidations_made;
        self.retiring.insert(tag, frames);
        self.unsent.push_back(Invalidation { tag, space: id, addresses });
        Some(tag)
    }

    /// Whether the device has completed the invalidation with this tag.
    pub fn is_invalidated(&self, tag: u64) -> bool {
        !self.retiring.contains_key(&tag)
    }

    /// Frees the frames that wait for this invalidation or an earlier one. Translated DMA to them
    /// is refused from now on.
    pub fn retire_through(&mut self, tag: u64) {
        let later = self.retiring.split_off(&tag.saturating_add(1));
        let done = std::mem::replace(&mut self.retiring, later);
        self.free(done.into_values().flatten());
    }

    /// Does what the kernel's fault handler would, and says whether there were requests.
    #[inline]
    pub fn serve_page_requests(&mut self) -> bool {
        let has_requests = !self.page_requests.is_empty();
        if has_requests {
            self.serve_all();
        }
        has_requests
    }

    #[cold]
    fn serve_all(&mut self) {
        while let Some(page) = self.page_requests.pop() {
            self.serve(page);
        }
    }

    fn serve(&mut self, page: VirtualPage) {
        if self.make_present(page).is_none() {
            self.refusals.truncate(MAX_REFUSALS - 1);
            self.refusals.push_front(page);
        }
    }

    fn make_present(&mut self, page: VirtualPage) -> Option<()> {
        let space = self.spaces.get_mut(&page.space)?;
        let starts = page.address.saturating_sub(space.longest_share)..page.address + PAGE;
        let nearby = space.shares.range(starts).flat_map(|(_, shares)| shares);
        let shares: Vec<_> =
            nearby.filter(|share| share.pages().contains(&page.address)).cloned().collect();
        if shares.is_empty() {
            return None;
        }
        self.frames_made += 1;
        let frame = self.frames_made * PAGE;
        space.page_table.insert(page.address, frame);
        self.frames.insert(frame, Frame { page: page.address, shares });
        Some(())
    }

    fn free(&mut self, frames: impl Iterator<Item = u64>) {
        for frame in frames {
            self.frames.remove(&frame);
        }
    }

    /// Leaves frames within reach for good, but for the memory that a handle cannot keep alive.
    fn orphan(&mut self, frames: &[u64]) {
        for frame in frames {
            if let Some(frame) = self.frames.get_mut(frame) {
                frame.shares.retain(|share| !share.memory.is_borrowed());
            }
        }
    }

    /// Calls `copy` with host memory and the matching part of `data`, once for each frame.
    fn for_each_frame(
        &self,
        mut address: BusAddress,
        mut data: VolatileSlice<'_>,
        access: DmaAccess,
        copy: impl Fn(VolatileSlice<'_>, VolatileSlice<'_>),
    ) -> Result<(), DmaError> {
        while !data.is_empty() {
            let within = address.0 % PAGE;
            let frame = self.frames.get(&(address.0 - within)).ok_or(DmaError::Refused)?;
            let length = data.len().min((PAGE - within) as usize);
            let mut shares = frame.shares.iter();
            let memory = shares.find_map(|share| share.view(frame.page + within, length, access));
            let (head, tail) = data.split_at(length).map_err(|_| DmaError::Refused)?;
            copy(memory.ok_or(DmaError::Refused)?, head);
            (address, data) = (address.offset(length as u64), tail);
        }
        Ok(())
    }
}

impl TranslationAgent for AddressSpaces {
    fn translate(&mut self, page: VirtualPage) -> Result<Option<TranslatedPage>, DmaError> {
        let space = self.spaces.get(&page.space).ok_or(DmaError::Refused)?;
        Ok(space.page_table.get(&page.address).and_then(|&address| {
            let mut shares = self.frames.get(&address)?.shares.iter();
            let is_writable = shares.any(|share| share.access == DmaAccess::ReadWrite);
            let access = if is_writable { DmaAccess::ReadWrite } else { DmaAccess::Read };
            Some(TranslatedPage { address: BusAddress(address), access })
        }))
    }

    fn request_page(&mut self, page: VirtualPage) -> Result<(), DmaError> {
        if self.translate(page)?.is_some() {
            return Ok(());
        }
        if let Some(place) = self.refusals.iter().position(|&refused| refused == page) {
            self.refusals.remove(place);
            return Err(DmaError::Refused);
        }
        if !self.page_requests.contains(&page) {
            self.page_requests.push(page);
        }
        Err(DmaError::NotYet)
    }

    fn read_translated(
        &mut self,
        address: BusAddress,
        into: VolatileSlice<'_>,
    ) -> Result<(), DmaError> {
        self.for_each_frame(address, into, DmaAccess::Read, |memory, into| {
            memory.copy_to_volatile_slice(into);
        })
    }

    fn write_translated(
        &mut self,
        address: BusAddress,
        from: VolatileSlice<'_>,
    ) -> Result<(), DmaError> {
        // Pairs with the acquire load of whoever watches this memory.
        fence(Release);
        self.for_each_frame(address, from, DmaAccess::ReadWrite, store_bytes)
    }

    fn take_invalidation(&mut self) -> Option<Invalidation> {
        self.unsent.pop_front()
    }

    fn complete_invalidation(&mut self, tag: u64) -> Result<(), DmaError> {
        self.retire_through(tag);
        Ok(())
    }
}

impl Space {
    fn remove(&mut self, wanted: &Share) -> Option<Share> {
        let start = wanted.bytes().start;
        let shares = self.shares.get_mut(&start)?;
        let is_wanted =
            |share: &Share| share.bytes() == wanted.bytes() && share.access == wanted.access;
        let place = shares.iter().position(is_wanted)?;
        let share = shares.swap_remove(place);
        if shares.is_empty() {
            self.shares.remove(&start);
        }
        Some(share)
    }
}

impl Share {
    fn bytes(&self) -> Range<u64> {
        let start = self.memory.as_ptr().addr().get() as u64;
        start..start + self.memory.len() as u64
    }

    fn pages(&self) -> Range<u64> {
        let first = self.bytes().start - self.memory.page_offset(PAGE);
        first..first + self.memory.covering_bytes(PAGE)
    }

    fn view(&self, address: u64, length: usize, access: DmaAccess) -> Option<VolatileSlice<'_>> {
        let is_allowed = access == DmaAccess::Read || self.access == DmaAccess::ReadWrite;
        let offset = address.checked_sub(self.bytes().start).filter(|_| is_allowed)?;
        self.memory.bytes(offset as usize, length)
    }
}
