//! A page table whose entries are filled, and whose memory is pinned, when the NIC asks.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Mutex;

use huygens_bus::{DmaAccess, DmaMapping, DmaSpace, Memory, lock};
use huygens_cassini::ContextId;

use super::page_table::{HUGE_PAGE, PageTable};
use crate::Error;
use crate::hardware::Hardware;

/// The pager's chore takes its lock, so nothing polls while holding that.
#[derive(Debug)]
pub(super) struct PagedTable(Mutex<Contents>);

#[derive(Debug)]
struct Contents {
    table: PageTable,
    /// By the address of the first page.
    reservations: BTreeMap<u64, Reservation>,
}

/// Addresses that stand for some memory, whether or not it is present.
#[derive(Debug)]
struct Reservation {
    pages: Range<u64>,
    first_byte: u64,
    memory: Memory,
    access: DmaAccess,
    /// The parts that are present, by their first address. Each is what one root entry covers.
    present: BTreeMap<u64, DmaMapping>,
}

impl PagedTable {
    pub(super) fn new(table: PageTable) -> Self {
        Self(Mutex::new(Contents { table, reservations: BTreeMap::new() }))
    }

    /// Gives `memory` addresses: that of its first byte, and those of its whole pages.
    pub(super) fn reserve(
        &self,
        dma: &DmaSpace,
        memory: Memory,
        access: DmaAccess,
    ) -> Result<(u64, Range<u64>), Error> {
        let mut contents = lock(&self.0);
        let pages = contents.table.reserve(memory.covering_bytes(dma.page_bytes()))?;
        let first_byte = pages.start + memory.page_offset(dma.page_bytes());
        let present = BTreeMap::new();
        let reservation = Reservation { pages: pages.clone(), first_byte, memory, access, present };
        contents.reservations.insert(pages.start, reservation);
        Ok((first_byte, pages))
    }

    /// Makes `address` present if it can, and tells `answer` while that is still true.
    pub(super) fn serve(&self, dma: &DmaSpace, address: u64, answer: impl FnOnce(bool)) {
        let mut contents = lock(&self.0);
        answer(contents.make_present(dma, address).unwrap_or_else(|error| {
            tracing::warn!("refusing the NIC a page: {error}");
            false
        }));
    }

    /// Takes the memory at `pages` out of the device's reach, whether or not the NIC confirms it,
    /// and says whether it did.
    pub(super) fn unmap(
        &self,
        hardware: &Hardware,
        context: ContextId,
        pages: &Range<u64>,
    ) -> bool {
        let is_quiet = hardware.tear_down("a mapping", || hardware.wait_for_inbound());
        let mut unused = lock(&self.0).remove(pages.start);
        let is_forgotten =
            hardware.tear_down("a mapping", || hardware.invalidate(context, pages.clone()));
        let is_confirmed = is_quiet && is_forgotten;
        if !is_confirmed {
            unused.iter_mut().for_each(DmaMapping::retire_addresses);
        }
        is_confirmed
    }

    /// Makes the addresses of unmapped pages free for others.
    pub(super) fn release(&self, pages: &Range<u64>) {
        lock(&self.0).table.release(pages.clone());
    }

    pub(super) fn retire_addresses(&self) {
        lock(&self.0).table.retire_addresses();
    }
}

impl Contents {
    /// Says whether anything is mapped at `address`.
    fn make_present(&mut self, dma: &DmaSpace, address: u64) -> Result<bool, Error> {
        let below = self.reservations.range_mut(..=address).next_back();
        let found = below.filter(|(_, reservation)| reservation.pages.contains(&address));
        let Some((_, Reservation { pages, first_byte, memory, access, present })) = found else {
            return Ok(false);
        };
        let base = address - address % HUGE_PAGE;
        let part = pages.start.max(base)..pages.end.min(base + HUGE_PAGE);
        let Entry::Vacant(vacant) = present.entry(part.start) else { return Ok(true) };
        let start = part.start.saturating_sub(*first_byte) as usize;
        let end = memory.len().min((part.end - *first_byte) as usize);
        let Some(bytes) = memory.part(start, end - start) else { return Ok(false) };
        let mapping = dma.map(bytes, *access)?;
        self.table.fill(dma, &part, mapping.pages().start, *access)?;
        vacant.insert(mapping);
        Ok(true)
    }

    /// Returns the memory and the tables that must last until the invalidation.
    fn remove(&mut self, first_page: u64) -> Vec<DmaMapping> {
        let mut unused = Vec::new();
        let reservation = self.reservations.remove(&first_page);
        for (start, mapping) in reservation.into_iter().flat_map(|reserved| reserved.present) {
            let bytes = mapping.pages().end - mapping.pages().start;
            unused.extend(self.table.clear(&(start..start + bytes)));
            unused.push(mapping);
        }
        unused
    }
}
