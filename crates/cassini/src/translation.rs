//! The structures in host memory through which the NIC translates addresses.

use crate::ContextId;

layouts! {
    /// An entry at either level of a page table: a page, or a pointer to a table of pages.
    pub struct PageTableEntry[1] as "c_page_table_entry" {
        word 0 { _: 6, ptr: u64[51], r: bool[1], w: bool[1], leaf: bool[1], p: bool[1], _: 3, }
    }

    /// The NIC asks for a page that is not present.
    pub struct PageRequest[1] as "c_page_request_entry" {
        word 0 { addr: u64[45], index: u16[9], acid: ContextId[10], }
    }
}

/// The smallest page is 2^this bytes. Descriptors hold addresses and sizes shifted by it.
pub const PAGE_SHIFT: u32 = 12;

/// An address context's `mem_base` is its window's address shifted right by this.
pub const WINDOW_BASE_SHIFT: u32 = 15;

/// The size of the ring of [`PageRequest`]s, and how many can be outstanding.
pub const PAGE_REQUEST_SLOTS: usize = 512;

impl PageTableEntry {
    const POINTER_SHIFT: u32 = 6;

    /// The bus address of the page or table.
    #[inline]
    pub fn address(&self) -> u64 {
        self.ptr() << Self::POINTER_SHIFT
    }

    /// Sets the bus address of the page or table.
    #[must_use]
    pub fn with_address(self, bus_address: u64) -> Self {
        self.with_ptr(bus_address >> Self::POINTER_SHIFT)
    }
}
