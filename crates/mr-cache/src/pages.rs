//! Ranges of whole pages.

use std::ops::Range;

use nix::unistd::{SysconfVar, sysconf};

/// The smallest page of any host.
pub(crate) const MIN_PAGE_SHIFT: u32 = 12;

/// The addresses of some whole pages of this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pages {
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl Pages {
    /// Every address that a process can have, with five levels of page tables too.
    pub(crate) const ALL: Self = Self { start: 0, end: 1 << 56 };

    /// The pages of `page_bytes` that `bytes` touch.
    #[inline]
    pub(crate) fn covering(bytes: &Range<usize>, page_bytes: usize) -> Self {
        let round_down = |address: usize| (address & !(page_bytes - 1)).min(Self::ALL.end);
        let start = round_down(bytes.start);
        let end = round_down(bytes.end.saturating_add(page_bytes - 1));
        Self { start, end: if bytes.is_empty() { start } else { end } }
    }

    /// Like [`Self::covering`], for an address and a length as the kernel takes them. It may stop
    /// short of the end of a larger page, and still overlaps whatever has that page.
    pub(crate) fn at(start: usize, length: usize) -> Self {
        Self::covering(&(start..start.saturating_add(length)), 1 << MIN_PAGE_SHIFT)
    }

    #[inline]
    pub(crate) fn bytes(self) -> usize {
        self.end - self.start
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.start == self.end
    }

    #[inline]
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start.max(other.start) < self.end.min(other.end)
    }
}

impl From<Pages> for Range<usize> {
    fn from(pages: Pages) -> Self {
        pages.start..pages.end
    }
}

/// The size of this host's pages.
pub(crate) fn page_bytes() -> usize {
    system_value(SysconfVar::PAGE_SIZE).unwrap_or(1 << MIN_PAGE_SHIFT)
}

pub(crate) fn system_value(name: SysconfVar) -> Option<usize> {
    sysconf(name).ok()??.try_into().ok()
}
