//! The two-level page table that the NIC walks. A root entry covers 2 MiB: it is either a huge
//! page, or points to a table of 512 small ones.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::atomic::Ordering::Release;

use huygens_bus::{DmaAccess, DmaMapping, DmaSpace, PAGE_BYTES, RangeAllocator};
use huygens_cassini::csr::translation_unit::AddressContext as ContextEntry;
use huygens_cassini::translation::{PAGE_SHIFT, PageTableEntry, WINDOW_BASE_SHIFT};
use huygens_cassini::{Layout, TranslationMode};

use crate::Error;
use crate::error::require;

const PAGE: u64 = PAGE_BYTES as u64;
const TABLE_SHIFT: u8 = 9;
pub(super) const HUGE_PAGE: u64 = PAGE << TABLE_SHIFT;
/// The `ptg_mode` in which root entries may be huge pages.
const TWO_LEVELS_WITH_HUGE_PAGES: u8 = 3;

#[derive(Debug)]
pub(super) struct PageTable {
    window: Range<u64>,
    free: RangeAllocator,
    root: DmaMapping,
    /// By root index: each table, and how many of its entries are present.
    tables: BTreeMap<usize, (DmaMapping, u64)>,
}

/// The part of a range that one root entry covers.
struct Span {
    root_index: usize,
    /// Its entries in that root entry's table.
    entries: Range<u64>,
    /// How far into the range it starts.
    offset: u64,
}

impl Span {
    fn is_huge(&self) -> bool {
        self.entries == (0..1 << TABLE_SHIFT)
    }
}

impl PageTable {
    pub(super) fn new(dma: &DmaSpace, window: Range<u64>) -> Result<Self, Error> {
        let bytes = window.end.saturating_sub(window.start);
        let is_valid = bytes.is_power_of_two()
            && (8 * HUGE_PAGE..=1 << 40).contains(&bytes)
            && window.start.is_multiple_of(bytes)
            && window.end <= 1 << 56;
        require(is_valid, || {
            format!(
                "address window {window:#x?} must be a power of two from 16 MiB to 1 TiB, aligned to its size and below 2^56"
            )
        })?;
        let root = dma.allocate((bytes / HUGE_PAGE * 8) as usize, DmaAccess::Read)?;
        Ok(Self {
            free: RangeAllocator::new([window.clone()]),
            window,
            root,
            tables: BTreeMap::new(),
        })
    }

    /// The entry of an address context that uses this table.
    pub(super) fn context_entry(&self) -> ContextEntry {
        ContextEntry::new()
            .with_ta_mode(TranslationMode::NTA)
            // Set even while paging is off: a table that the NIC walks has no other way to page.
            .with_odp_mode(true)
            .with_mem_base(self.window.start >> WINDOW_BASE_SHIFT)
            .with_mem_size((self.window.end - self.window.start) >> PAGE_SHIFT)
            .with_pg_table_size(TABLE_SHIFT)
            .with_ptg_mode(TWO_LEVELS_WITH_HUGE_PAGES)
            .with_nta_root_ptr(self.root.address().0 >> PAGE_SHIFT)
    }

    /// Gives `bus_pages` addresses in the window. Entries were absent, so nothing is invalidated.
    pub(super) fn insert(
        &mut self,
        dma: &DmaSpace,
        bus_pages: Range<u64>,
        access: DmaAccess,
    ) -> Result<Range<u64>, Error> {
        let pages = self.reserve(bus_pages.end - bus_pages.start)?;
        let filled = self.fill(dma, &pages, bus_pages.start, access);
        filled.inspect_err(|_| self.release(pages.clone()))?;
        Ok(pages)
    }

    /// Takes `wanted` bytes of the window, whose entries are absent.
    pub(super) fn reserve(&mut self, wanted: u64) -> Result<Range<u64>, Error> {
        let window = self.window.end - self.window.start;
        // A range that can hold a huge page is aligned to one, here as on the bus.
        let alignment = if wanted >= HUGE_PAGE { HUGE_PAGE } else { PAGE };
        self.free.allocate(wanted, alignment).ok_or(Error::WindowFull { wanted, window })
    }

    /// Points the absent entries of `pages` at the bus addresses from `bus_start` on.
    pub(super) fn fill(
        &mut self,
        dma: &DmaSpace,
        pages: &Range<u64>,
        bus_start: u64,
        access: DmaAccess,
    ) -> Result<(), Error> {
        // Every table is made before any entry is, so that a failure leaves nothing to undo.
        let mut new_tables = Vec::new();
        for span in self
            .spans(pages)
            .filter(|span| !span.is_huge() && !self.tables.contains_key(&span.root_index))
        {
            new_tables.push(
                dma.allocate(PAGE_BYTES, DmaAccess::Read)
                    .map(|table| (span.root_index, (table, 0))),
            );
        }
        self.tables.extend(new_tables.into_iter().collect::<Result<Vec<_>, _>>()?);
        let present = PageTableEntry::new().with_p(true).with_r(true);
        let leaf = present.with_leaf(true).with_w(access == DmaAccess::ReadWrite);
        for span in self.spans(pages) {
            let first = bus_start + span.offset;
            let mut root_entry = leaf.with_address(first);
            if let Some((table, count)) = self.tables.get_mut(&span.root_index) {
                for (page, index) in span.entries.clone().enumerate() {
                    store(table, index as usize, leaf.with_address(first + page as u64 * PAGE));
                }
                *count += span.entries.end - span.entries.start;
                root_entry = present.with_w(true).with_address(table.address().0);
            }
            store(&self.root, span.root_index, root_entry);
        }
        Ok(())
    }

    /// Clears the entries of `pages`. Tables left empty are freed only once
    /// `invalidate` has succeeded, since the NIC may be in the middle of a walk.
    pub(super) fn remove(
        &mut self,
        pages: &Range<u64>,
        invalidate: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut emptied = self.clear(pages);
        invalidate().inspect_err(|_| emptied.iter_mut().for_each(DmaMapping::retire_addresses))
    }

    /// Clears the present entries of `pages`, and returns the tables that this leaves empty.
    pub(super) fn clear(&mut self, pages: &Range<u64>) -> Vec<DmaMapping> {
        let mut emptied = Vec::new();
        for span in self.spans(pages) {
            if let Entry::Occupied(mut occupied) = self.tables.entry(span.root_index) {
                let (table, count) = occupied.get_mut();
                span.entries
                    .clone()
                    .for_each(|index| store(table, index as usize, PageTableEntry::new()));
                *count -= span.entries.end - span.entries.start;
                if *count > 0 {
                    continue;
                }
                emptied.push(occupied.remove().0);
            }
            store(&self.root, span.root_index, PageTableEntry::new());
        }
        emptied
    }

    /// Makes the addresses of removed pages free for others.
    pub(super) fn release(&mut self, pages: Range<u64>) {
        self.free.release(pages);
    }

    pub(super) fn retire_addresses(&mut self) {
        self.root.retire_addresses();
    }

    fn spans(&self, pages: &Range<u64>) -> impl Iterator<Item = Span> + use<> {
        let (start, end) = (pages.start - self.window.start, pages.end - self.window.start);
        (start / HUGE_PAGE..end.div_ceil(HUGE_PAGE)).map(move |root_index| {
            let base = root_index * HUGE_PAGE;
            let (first, last) = (start.max(base), end.min(base + HUGE_PAGE));
            Span {
                root_index: root_index as usize,
                entries: (first - base) / PAGE..(last - base) / PAGE,
                offset: first - start,
            }
        })
    }
}

/// The release makes a table's entries visible before the root entry that points to it.
fn store(table: &DmaMapping, index: usize, entry: PageTableEntry) {
    table.memory().words()[index].store(entry.words()[0], Release);
}
