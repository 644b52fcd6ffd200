//! The types that a field can have, and macros that define more of them.

/// Converts between a field's bits and its type.
pub(crate) trait FieldValue {
    fn from_field(bits: u64) -> Self;
    fn into_field(self) -> u64;
}

impl FieldValue for bool {
    #[inline]
    fn from_field(bits: u64) -> Self {
        bits != 0
    }

    #[inline]
    fn into_field(self) -> u64 {
        self.into()
    }
}

macro_rules! integer_fields {
    ($($type:ty),*) => {$(
        impl FieldValue for $type {
            #[inline]
            fn from_field(bits: u64) -> Self {
                bits as Self
            }

            #[inline]
            fn into_field(self) -> u64 {
                self.into()
            }
        }
    )*};
}
integer_fields!(u8, u16, u32, u64);

/// Lets a one-member tuple struct be a field's type.
macro_rules! newtype_field {
    ($name:ident) => {
        impl $crate::value::FieldValue for $name {
            #[inline]
            fn from_field(bits: u64) -> Self {
                Self($crate::value::FieldValue::from_field(bits))
            }

            #[inline]
            fn into_field(self) -> u64 {
                self.0.into()
            }
        }
    };
}

/// Defines enumerations that can hold any value, since a device or a peer may supply any.
macro_rules! open_enums {
    ($(
        $(#[$doc:meta])*
        pub enum $name:ident { $($variant:ident = $value:literal,)* }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub struct $name(pub u8);

        impl $name {
            $(
                #[doc = concat!("Value ", stringify!($value), ".")]
                pub const $variant: Self = Self($value);
            )*

            /// Every value that has a name.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The value's name, if it has one.
            pub const fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$variant => Some(stringify!($variant)),)*
                    _ => None,
                }
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self.name() {
                    Some(name) => formatter.write_str(name),
                    None => write!(formatter, "undefined value {}", self.0),
                }
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(self, formatter)
            }
        }

        newtype_field!($name);
    )*};
}

/// Defines identifiers that are always below a limit.
macro_rules! identifiers {
    ($($(#[$doc:meta])* pub struct $name:ident($repr:ty) < $count:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name($repr);

        impl $name {
            /// How many values there are.
            pub const COUNT: usize = $count;
            /// The value zero.
            pub const ZERO: Self = Self(0);

            /// Returns `None` if `value` is not below [`Self::COUNT`].
            #[inline]
            pub const fn new(value: $repr) -> Option<Self> {
                if (value as usize) < Self::COUNT { Some(Self(value)) } else { None }
            }

            /// The identifier for `index` modulo [`Self::COUNT`].
            #[inline]
            pub const fn wrapping(index: usize) -> Self {
                Self((index % Self::COUNT) as $repr)
            }

            /// The number.
            #[inline]
            pub const fn get(self) -> $repr {
                self.0
            }

            /// The number, as an index into a table.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl From<$name> for usize {
            #[inline]
            fn from(id: $name) -> usize {
                id.index()
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                self.0.fmt(formatter)
            }
        }

        newtype_field!($name);
    )*};
}
