//! What is known about one register, with and without its type.

use core::fmt;
use core::marker::PhantomData;

use super::{Block, CatalogIndex};
use crate::bar::BarOffset;
use crate::{Chip, Field, Layout, LayoutInfo};

/// The description of a register or a table of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterInfo {
    /// The vendor's name. Its prefix says which chips have the register.
    pub name: &'static str,
    /// Where entry 0 starts.
    pub offset: BarOffset,
    /// How many entries there are.
    pub entries: usize,
    /// The bytes from one entry to the next. It may exceed the layout's size.
    pub stride: usize,
    /// One entry's size and fields.
    pub layout: LayoutInfo,
}

impl RegisterInfo {
    /// A single register of `words` words, of which only `fields` are named.
    pub(super) const fn untyped(
        name: &'static str,
        offset: u32,
        words: usize,
        fields: &'static [Field],
    ) -> Self {
        let layout = LayoutInfo { name: "", words, fields };
        Self { name, offset: BarOffset(offset), entries: 1, stride: 8 * words, layout }
    }

    /// Whether `chip` has this register.
    pub const fn exists_on(&self, chip: Chip) -> bool {
        chip.has_register(self.name)
    }

    /// Where an entry starts.
    #[inline]
    pub const fn entry_offset(&self, entry: usize) -> BarOffset {
        BarOffset(self.offset.0 + (entry * self.stride) as u32)
    }

    /// The block that it belongs to.
    pub fn block(&self) -> Option<Block> {
        Block::containing(self.offset)
    }
}

/// One register, or one entry of a table, whose contents are an `L`.
#[derive(Clone, Copy)]
pub struct Register<L> {
    index: CatalogIndex,
    entry: usize,
    /// The size of the table's own layout, kept here so that it is a constant where it is used.
    words_per_entry: usize,
    layout: PhantomData<L>,
}

impl<L: Layout> Register<L> {
    pub(super) const fn named(name: &str) -> Self {
        Self {
            index: CatalogIndex::of(name),
            entry: 0,
            words_per_entry: L::INFO.words,
            layout: PhantomData,
        }
    }

    /// The entry of this table at `index`.
    #[inline]
    #[must_use]
    pub fn at(self, index: impl Into<usize>) -> Self {
        let entry = index.into();
        debug_assert!(entry < self.info().entries, "{} has no entry {entry}", self.info().name);
        Self { entry, ..self }
    }

    /// Every entry of this table.
    pub fn each(self) -> impl Iterator<Item = Self> {
        (0..self.info().entries).map(move |entry| self.at(entry))
    }

    /// The same register read through another layout, such as `u64` for its bare first word.
    #[inline]
    pub const fn viewed_as<Other: Layout>(self) -> Register<Other> {
        let Self { index, entry, words_per_entry, .. } = self;
        Register { index, entry, words_per_entry, layout: PhantomData }
    }

    /// Which entry of its table this is.
    #[inline]
    pub const fn entry(self) -> usize {
        self.entry
    }

    /// How many words of its table come before it, leaving out any gaps between entries.
    #[inline]
    pub const fn words_before(self) -> usize {
        self.entry * self.words_per_entry
    }

    /// The table's place in the catalog.
    #[inline]
    pub const fn index(self) -> CatalogIndex {
        self.index
    }

    /// The table's description.
    #[inline]
    pub fn info(self) -> &'static RegisterInfo {
        self.index.info()
    }

    /// Where this entry starts.
    #[inline]
    pub fn offset(self) -> BarOffset {
        self.info().entry_offset(self.entry)
    }
}

impl<L: Layout> fmt::Debug for Register<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}[{}]", self.info().name, self.entry)
    }
}

/// Defines a module's registers: `NAME: Layout = "vendor_name" at OFFSET [ENTRIES * STRIDE];`.
macro_rules! registers {
    ($(
        $(#[$doc:meta])*
        $name:ident: $layout:ident = $vendor:literal at $offset:literal
            $([$entries:literal * $stride:literal])?;
    )*) => {
        $(
            $(#[$doc])*
            #[doc = concat!("\n\nThe vendor calls it `", $vendor, "`.")]
            #[doc(alias = $vendor)]
            pub const $name: $crate::csr::Register<$layout> = $crate::csr::Register::named($vendor);
        )*

        pub(super) const REGISTERS: &[$crate::csr::RegisterInfo] = &[$(
            $crate::csr::RegisterInfo {
                name: $vendor,
                offset: $crate::bar::BarOffset($offset),
                entries: first!($($entries,)? 1),
                stride: first!($($stride,)? 8 * <$layout as $crate::Layout>::INFO.words),
                layout: <$layout as $crate::Layout>::INFO,
            },
        )*];
    };
}
