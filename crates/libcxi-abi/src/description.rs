//! Defining a structure together with a description of it, which a test can hold to the vendor's.

/// Where a structure's fields lie.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    /// Its name in C.
    pub name: &'static str,
    /// Its size in bytes.
    pub size: usize,
    /// Its alignment in bytes.
    pub align: usize,
    /// Its fields.
    pub members: &'static [Member],
}

/// One field of a structure.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// Its name in C, unless it stands for several fields there.
    pub name: &'static str,
    /// Its first byte.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
}

/// A structure of the interface.
pub trait Described {
    /// Where its fields lie.
    const DESCRIPTION: Description;
}

macro_rules! structures {
    ($(
        $(#[$about:meta])*
        $name:ident = $c_name:literal { $($(#[$field_about:meta])* $field:ident: $kind:ty,)* }
    )*) => {$(
        $(#[$about])*
        #[doc = concat!("\n\nIn C, `", $c_name, "`.")]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(C)]
        pub struct $name {$(
            $(#[$field_about])*
            #[doc = concat!("\n\n`", stringify!($field), "`.")]
            pub $field: $kind,
        )*}

        impl $crate::Described for $name {
            const DESCRIPTION: $crate::Description = $crate::Description {
                name: $c_name,
                size: size_of::<Self>(),
                align: align_of::<Self>(),
                members: &[$($crate::Member {
                    name: stringify!($field),
                    offset: core::mem::offset_of!(Self, $field),
                    size: size_of::<$kind>(),
                }),*],
            };
        }
    )*};
}

/// Flags, each with its name in C.
macro_rules! flags {
    ($(
        $(#[$about:meta])*
        $name:ident: $bits:ty { $($(#[doc = $doc:literal])* $flag:ident = $c_name:literal $value:expr;)* }
    )*) => {$(
        bitflags::bitflags! {
            $(#[$about])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            #[repr(transparent)]
            pub struct $name: $bits {
                $($(#[doc = $doc])* const $flag = $value;)*
            }
        }

        impl $name {
            /// Each flag's name in C, and its bits.
            pub const NAMED: &[(&str, $bits)] = &[$(($c_name, $value)),*];
        }
    )*};
}

/// A C enumeration. Any value may come from the other side, so it is a number with named values.
macro_rules! enumerations {
    ($(
        $(#[$about:meta])*
        $name:ident { $($(#[doc = $doc:literal])* $variant:ident = $c_name:literal $value:expr;)* }
    )*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl $name {
            $($(#[doc = $doc])* pub const $variant: Self = Self($value);)*
            /// Each value's name in C.
            pub const NAMED: &[(&str, u32)] = &[$(($c_name, $value)),*];
        }
    )*};
}
