//! The cache of page-table entries and of the IOMMU's answers. Nothing but an invalidation, a reset
//! or an eviction removes one, so it goes stale exactly when software forgets to invalidate.

use std::ops::Range;

use huygens_bus::BusAddress;
use huygens_cassini::{ContextId, NicAddress};

use crate::dma::Direction;

/// The hardware's size and policy are not public. This one is direct-mapped.
const LINES: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Page {
    pub(crate) context: ContextId,
    /// The address shifted right by `shift`.
    pub(crate) number: u64,
    pub(crate) shift: u8,
    pub(crate) bus_address: BusAddress,
    pub(crate) is_readable: bool,
    pub(crate) is_writable: bool,
}

impl Page {
    #[inline]
    pub(crate) fn allows(&self, direction: Direction) -> bool {
        match direction {
            Direction::Read => self.is_readable,
            Direction::Write => self.is_writable,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct TranslationCache {
    /// Empty until the first walk.
    lines: Vec<Option<Page>>,
}

impl TranslationCache {
    /// The page of 2^`shift` bytes that holds `address`.
    #[inline(always)]
    pub(crate) fn find(&self, context: ContextId, address: NicAddress, shift: u8) -> Option<Page> {
        let number = address.0 >> shift;
        let page = (*self.lines.get(line_of(context, number, shift))?)?;
        (page.number == number && page.context == context && page.shift == shift).then_some(page)
    }

    pub(crate) fn insert(&mut self, page: Page) {
        self.lines.resize(LINES, None);
        self.lines[line_of(page.context, page.number, page.shift)] = Some(page);
    }

    /// Forgets every page of the affected contexts that overlaps `addresses`.
    pub(crate) fn invalidate(
        &mut self,
        is_affected: impl Fn(ContextId) -> bool,
        addresses: Range<u64>,
    ) {
        let (first, last) = (addresses.start, addresses.end.saturating_sub(1));
        for line in &mut self.lines {
            line.take_if(|page| {
                (first >> page.shift..=last >> page.shift).contains(&page.number)
                    && is_affected(page.context)
            });
        }
    }
}

#[inline]
fn line_of(context: ContextId, number: u64, shift: u8) -> usize {
    (number as usize).wrapping_add(context.index() * 131 + usize::from(shift) * 57) % LINES
}
