//! Real memory, and a reference that knows which page holds what, at an address or only in a pin.

use std::cell::RefCell;
use std::ops::Range;
use std::ptr::NonNull;
use std::rc::Rc;

use crate::rig::{PAGE, Pages};

/// What a physical page should hold.
pub(super) type Frame = Rc<RefCell<Vec<u8>>>;

pub(super) struct Arena {
    pub(super) pages: Pages,
    /// The frame that is at each page's address.
    frames: Vec<Frame>,
    fills: u8,
}

/// The frames that were behind a range of bytes when it was pinned.
#[derive(Clone)]
pub(super) struct Pinned {
    frames: Vec<Frame>,
    /// Where in the first frame the range starts.
    lead: usize,
}

impl Arena {
    pub(super) fn new(page_count: usize) -> Self {
        let frames = (0..page_count).map(|_| Frame::default()).collect();
        let mut arena = Self { pages: Pages::filled(page_count * PAGE, 0), frames, fills: 0 };
        arena.replace(0..page_count);
        arena
    }

    pub(super) fn at(&self, offset: usize) -> NonNull<u8> {
        self.pages.start().map_addr(|start| start.saturating_add(offset))
    }

    /// Bytes that differ from their neighbours, and from those of the last 250 calls.
    pub(super) fn fresh_bytes(&mut self, length: usize) -> Vec<u8> {
        self.fills = (self.fills + 1) % 251;
        (0..=250).cycle().skip(self.fills.into()).take(length).collect()
    }

    /// Maps other pages, with other contents, at the addresses of these.
    pub(super) fn replace(&mut self, pages: Range<usize>) {
        self.pages.replace_part(pages.start * PAGE..pages.end * PAGE);
        for page in pages {
            let bytes = self.fresh_bytes(PAGE);
            // SAFETY: the page lies in the arena, and no DMA is under way.
            unsafe { self.at(page * PAGE).as_ptr().copy_from(bytes.as_ptr(), PAGE) };
            self.frames[page] = Rc::new(bytes.into());
        }
    }

    pub(super) fn pin(&self, bytes: Range<usize>) -> Pinned {
        let frames = self.frames[bytes.start / PAGE..bytes.end.div_ceil(PAGE)].to_vec();
        Pinned { frames, lead: bytes.start % PAGE }
    }

    /// Every byte at every address is what the reference says, so no DMA has strayed.
    #[track_caller]
    pub(super) fn assert_intact(&self) {
        for (page, frame) in self.frames.iter().enumerate() {
            // SAFETY: as in `replace`.
            let real =
                unsafe { NonNull::slice_from_raw_parts(self.at(page * PAGE), PAGE).as_ref() };
            assert!(*real == **frame.borrow(), "page {page} differs from the reference");
        }
    }
}

impl Pinned {
    pub(super) fn read(&self, bytes: Range<usize>) -> Vec<u8> {
        let places = bytes.map(|offset| self.lead + offset);
        places.map(|place| self.frames[place / PAGE].borrow()[place % PAGE]).collect()
    }

    pub(super) fn write(&self, offset: usize, bytes: &[u8]) {
        for (place, &byte) in (self.lead + offset..).zip(bytes) {
            self.frames[place / PAGE].borrow_mut()[place % PAGE] = byte;
        }
    }
}
