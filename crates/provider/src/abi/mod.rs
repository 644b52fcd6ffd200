//! libfabric's binary interface as of version 1.17. Later versions only add to the end of a
//! structure, so each of these is a prefix of theirs. Fields keep their C names.

/// Declares C structures, and for the test, what C must say of them.
macro_rules! structures {
    ($($(#[$meta:meta])* $name:ident = $c:literal { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            $(#[$meta])*
            #[derive(Clone, Copy, Debug, Default)]
            #[repr(C)]
            #[allow(clippy::struct_field_names, reason = "they are C's")]
            pub(crate) struct $name { $(pub(crate) $field: $type),* }
        )*

        #[cfg(test)]
        pub(super) fn layouts() -> Vec<super::tests::Fact> {
            use super::tests::{field_facts, size_fact};
            [$(
                size_fact::<$name>($c),
                $(field_facts::<$type>($c, stringify!($field), std::mem::offset_of!($name, $field)),)*
            )*].concat()
        }
    };
}

/// Declares tables of functions: each is its own size, and then a pointer for each name.
macro_rules! tables {
    ($($name:ident = $c:literal { $($function:ident),* $(,)? })*) => {
        structures! {$($name = $c { size: usize, $($function: Function),* })*}

        $(impl $name {
            /// A table whose every function answers `FI_ENOSYS`.
            #[allow(dead_code, reason = "some tables are filled whole")]
            pub(crate) const UNSUPPORTED: Self =
                Self { size: size_of::<Self>(), $($function: Function::UNSUPPORTED),* };
        })*
    };
}

/// Declares a type for each of C's enumerations, with the prefix that their names have there.
macro_rules! enumerations {
    ($($(#[$meta:meta])* $name:ident($type:ty) = $prefix:literal { $($item:ident = $value:expr),* $(,)? })*) => {
        $(
            $(#[$meta])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            #[repr(transparent)]
            pub(crate) struct $name(pub(crate) $type);

            #[allow(dead_code, reason = "an enumeration is clearer whole")]
            impl $name { $(pub(crate) const $item: Self = Self($value);)* }
        )*

        #[cfg(test)]
        pub(super) fn values() -> Vec<super::tests::Fact> {
            vec![$($((concat!($prefix, stringify!($item)).into(), $name::$item.0.try_into().unwrap()),)*)*]
        }
    };
}

mod constants;
mod extension;
mod structures;
mod tables;
#[cfg(test)]
mod tests;

pub(crate) use constants::*;
pub(crate) use extension::*;
pub(crate) use structures::*;
pub(crate) use tables::*;

/// A caller's pointer that is only ever handed back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(crate) struct Context(pub(crate) usize);

/// `fi_addr_t`: a place in an address vector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(crate) struct FabricAddress(pub(crate) u64);

impl FabricAddress {
    /// Both `FI_ADDR_UNSPEC` and `FI_ADDR_NOTAVAIL`.
    pub(crate) const NONE: Self = Self(u64::MAX);
}

/// `FI_VERSION`.
pub(crate) const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}
