//! Multi-word bit layouts: typed accessors, and a description of each field for tools and tests.

use core::fmt;

/// What a store by software does to a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Holds what was written.
    ReadWrite,
    /// Ignores stores.
    ReadOnly,
    /// Takes stores and reads as zero.
    WriteOnly,
    /// A one sets the bit; a zero changes nothing.
    SetByOne,
    /// A one clears the bit; a zero changes nothing.
    ClearByOne,
    /// A store starts an action. Reads as zero.
    Trigger,
    /// A store starts an action, and can be read back.
    ReadableTrigger,
}

/// One field of a layout. No field crosses a 64-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    /// The vendor's name.
    pub name: &'static str,
    /// The lowest bit, counted across the whole layout.
    pub lsb: u16,
    /// The width in bits.
    pub width: u16,
    /// What a store does. Always [`Access::ReadWrite`] for layouts that live in host memory.
    pub access: Access,
    /// The value after a reset.
    pub reset: u64,
    /// Whether this is another reading of bits that other fields may also name.
    pub is_view: bool,
}

impl Field {
    /// The index of the word that holds the field.
    pub const fn word(&self) -> usize {
        self.lsb as usize / 64
    }

    /// The largest value that fits.
    pub const fn max(&self) -> u64 {
        low_bits(self.width as usize)
    }

    /// The field's bits within its word.
    pub const fn mask(&self) -> u64 {
        self.max() << (self.lsb % 64)
    }

    /// Extracts the field. Words beyond the end of `words` count as zero.
    pub fn get(&self, words: &[u64]) -> u64 {
        words.get(self.word()).map_or(0, |word| (word & self.mask()) >> (self.lsb % 64))
    }

    /// Replaces the field with the low bits of `value`, if `words` is long enough to hold it.
    pub fn set(&self, words: &mut [u64], value: u64) {
        if let Some(word) = words.get_mut(self.word()) {
            *word = *word & !self.mask() | (value & self.max()) << (self.lsb % 64);
        }
    }
}

/// The description of a layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LayoutInfo {
    /// The vendor's name for the structure. Empty for a register's layout, which goes by the
    /// register's name.
    pub name: &'static str,
    /// The size in 64-bit words.
    pub words: usize,
    /// The named fields. Other bits are reserved and written as zero.
    pub fields: &'static [Field],
}

impl LayoutInfo {
    /// Finds a field by the vendor's name.
    pub fn field(&self, name: &str) -> Option<&'static Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

/// A hardware structure made of little-endian 64-bit words.
pub trait Layout: Copy {
    /// Its size and fields.
    const INFO: LayoutInfo;
    /// The structure with every bit clear.
    const ZERO: Self;

    /// The words, lowest address first.
    fn words(&self) -> &[u64];

    /// The words, for filling in.
    fn words_mut(&mut self) -> &mut [u64];

    /// Builds the structure from a function that gives the word at each index.
    #[inline]
    fn from_fn(mut word_at: impl FnMut(usize) -> u64) -> Self {
        let mut layout = Self::ZERO;
        for (index, word) in layout.words_mut().iter_mut().enumerate() {
            *word = word_at(index);
        }
        layout
    }

    /// Builds the structure from the start of `words`. Missing words count as zero.
    #[inline]
    fn from_words(words: &[u64]) -> Self {
        Self::from_fn(|index| words.get(index).copied().unwrap_or(0))
    }
}

impl Layout for u64 {
    const INFO: LayoutInfo = LayoutInfo { name: "", words: 1, fields: &[] };
    const ZERO: Self = 0;

    #[inline]
    fn words(&self) -> &[u64] {
        core::slice::from_ref(self)
    }

    #[inline]
    fn words_mut(&mut self) -> &mut [u64] {
        core::slice::from_mut(self)
    }
}

pub(crate) const fn low_bits(count: usize) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

/// Prints the fields that are not zero, which are usually the interesting ones.
pub(crate) fn debug(
    type_name: &str,
    info: &LayoutInfo,
    words: &[u64],
    formatter: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let mut output = formatter.debug_struct(type_name);
    for field in info.fields.iter().filter(|field| field.get(words) != 0) {
        output.field(field.name, &format_args!("{:#x}", field.get(words)));
    }
    output.finish_non_exhaustive()
}

/// Expands to its first argument, so that an optional macro argument can have a default.
macro_rules! first {
    ($first:expr $(, $rest:expr)*) => {
        $first
    };
}

/// Defines layouts. Each 64-bit word becomes a `bitfield-struct`, and both the accessors and the
/// [`Field`] table are derived from it, so a test of the table is a test of the accessors.
///
/// ```text
/// pub struct Name[WORDS] as "vendor_name" {
///     word 0 { _: GAP, field as "vendor.name": Type[WIDTH] Access = RESET, _: GAP, }
///     view 0 { ... }      // any label but `word` is another reading of that word
/// }
/// ```
///
/// Like a C bit-field, a setter keeps the low bits of a value that is too wide. Code that takes
/// a value from outside checks its range first.
macro_rules! layouts {
    ($(
        $(#[$doc:meta])*
        pub struct $name:ident[$words:literal] $(as $vendor:literal)? {$(
            $label:ident $index:literal {
                $(_: $lead:literal,)?
                $(
                    $field:ident $(as $alias:literal)?: $type:ident[$width:literal]
                        $($access:ident)? $(= $reset:literal)?,
                    $(_: $gap:literal,)?
                )*
            }
        )*}
    )*) => { pastey::paste! {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Default)]
        pub struct $name([u64; $words]);

        const _: () = {
            use $crate::layout::{Access, Field, Layout, LayoutInfo, low_bits};
            use $crate::value::FieldValue;

            $(
                #[bitfield_struct::bitfield(u64, debug = false, default = false, new = false)]
                struct [<$label:camel $index>] {
                    $(#[bits($lead)] __: u64,)?
                    $(
                        #[bits($width)] [<raw_ $field>]: u64,
                        $(#[bits($gap)] __: u64,)?
                    )*
                }
            )*

            impl $name {
                /// The structure with every bit clear.
                pub const fn new() -> Self {
                    Self([0; $words])
                }

                $($(
                    #[doc = concat!("Reads `", stringify!($field), "`.")]
                    #[inline]
                    pub fn $field(&self) -> $type {
                        let word = [<$label:camel $index>]::from_bits(self.0[$index]);
                        FieldValue::from_field(word.[<raw_ $field>]())
                    }

                    #[doc = concat!("Sets `", stringify!($field), "` to the low ", $width, " bits of `value`.")]
                    #[inline]
                    #[must_use]
                    pub fn [<with_ $field>](mut self, value: $type) -> Self {
                        // Not the generated setter, which is not inlined into other crates.
                        let shift = [<$label:camel $index>]::[<RAW_ $field:upper _OFFSET>];
                        let bits = value.into_field() & low_bits($width);
                        self.0[$index] = self.0[$index] & !(low_bits($width) << shift) | bits << shift;
                        self
                    }
                )*)*
            }

            impl Layout for $name {
                const INFO: LayoutInfo = LayoutInfo {
                    name: first!($($vendor,)? ""),
                    words: $words,
                    fields: &[$($(
                        Field {
                            name: first!($($alias,)? stringify!($field)),
                            lsb: [<$label:camel $index>]::[<RAW_ $field:upper _OFFSET>] as u16 + 64 * $index,
                            width: [<$label:camel $index>]::[<RAW_ $field:upper _BITS>] as u16,
                            access: first!($(Access::$access,)? Access::ReadWrite),
                            reset: first!($($reset,)? 0),
                            is_view: !matches!(stringify!($label).as_bytes(), b"word"),
                        },
                    )*)*],
                };
                const ZERO: Self = Self::new();

                #[inline]
                fn words(&self) -> &[u64] {
                    &self.0
                }

                #[inline]
                fn words_mut(&mut self) -> &mut [u64] {
                    &mut self.0
                }
            }

            impl core::fmt::Debug for $name {
                fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                    $crate::layout::debug(stringify!($name), &Self::INFO, &self.0, formatter)
                }
            }
        };
    )*}};
}
