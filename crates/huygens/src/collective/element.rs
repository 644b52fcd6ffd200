//! The types that collectives carry, and the arithmetic of reductions.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

use huygens_cassini::AtomicType;
use huygens_cassini::reduction::Opcode;

use crate::atomic::sealed::Bits;
use crate::{AtomicValue, Complex};

/// How two elements are combined into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The smaller. A number prevails over a NaN, and -0 over +0. Not for complex numbers.
    Min,
    /// The larger. A number prevails over a NaN, and +0 over -0. Not for complex numbers.
    Max,
    /// Integers wrap.
    Sum,
    /// Integers wrap.
    Product,
    /// 1 if any is non-zero, else 0. For integers, as are all that follow.
    LogicalOr,
    /// 1 if all are non-zero, else 0.
    LogicalAnd,
    /// 1 if an odd number are non-zero, else 0.
    LogicalXor,
    /// The bits that any has.
    BitwiseOr,
    /// The bits that all have.
    BitwiseAnd,
    /// The bits that an odd number have.
    BitwiseXor,
}

impl Reduction {
    /// Every one.
    pub const ALL: &[Self] = &[
        Self::Min,
        Self::Max,
        Self::Sum,
        Self::Product,
        Self::LogicalOr,
        Self::LogicalAnd,
        Self::LogicalXor,
        Self::BitwiseOr,
        Self::BitwiseAnd,
        Self::BitwiseXor,
    ];

    pub(crate) fn applies_to(self, element: ElementType) -> bool {
        use ElementType::{ComplexF32, ComplexF64, F32, F64};
        match element {
            F32 | F64 => matches!(self, Self::Min | Self::Max | Self::Sum | Self::Product),
            ComplexF32 | ComplexF64 => matches!(self, Self::Sum | Self::Product),
            _ => true,
        }
    }

    /// What a switch calls it, if it can do it. Narrow integers travel packed, so only bitwise
    /// reductions work on them.
    pub(crate) fn opcode(self, element: ElementType) -> Option<Opcode> {
        use ElementType::{F64, I64, U64};
        Some(match (self, element) {
            (Self::BitwiseOr, _) => Opcode::BIT_OR,
            (Self::BitwiseAnd, _) => Opcode::BIT_AND,
            (Self::BitwiseXor, _) => Opcode::BIT_XOR,
            (Self::Min, I64) => Opcode::INT_MIN,
            (Self::Max, I64) => Opcode::INT_MAX,
            (Self::Sum, I64 | U64) => Opcode::INT_SUM,
            (Self::Min, F64) => Opcode::FLT_MINNUM,
            (Self::Max, F64) => Opcode::FLT_MAXNUM,
            (Self::Sum, F64) => Opcode::FLT_SUM,
            _ => return None,
        })
    }

    /// Makes each element 0 or 1 if this is logical, which a group of one would otherwise skip.
    pub(super) fn normalise(self, element: ElementType, bytes: &mut [u8]) {
        if matches!(self, Self::LogicalOr | Self::LogicalAnd | Self::LogicalXor) {
            for value in bytes.chunks_exact_mut(element.bytes()) {
                let is_true = value.iter().any(|&byte| byte != 0);
                value.fill(0);
                value[0] = is_true.into();
            }
        }
    }
}

macro_rules! element_types {
    ($($name:ident: $type:ty = $code:ident,)*) => {
        /// The type of a collective's elements, for callers that know it only at run time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("`", stringify!($type), "`")] $name,)*
        }

        impl ElementType {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The one that stands for `T`.
            pub fn of<T: AtomicValue>() -> Self {
                match T::TYPE {
                    $(AtomicType::$code => Self::$name,)*
                    _ => unreachable!("`AtomicValue` is sealed"),
                }
            }

            /// The size of one element.
            pub fn bytes(self) -> usize {
                match self {
                    $(Self::$name => size_of::<$type>(),)*
                }
            }

            /// Replaces each element of `left` by its combination with that of `right`.
            pub(super) fn combine(self, reduction: Reduction, left: &mut [u8], right: &[u8]) {
                match self {
                    $(Self::$name => combine_all::<$type>(reduction, left, right),)*
                }
            }
        }
    };
}

element_types! {
    I8: i8 = INT8,
    U8: u8 = UINT8,
    I16: i16 = INT16,
    U16: u16 = UINT16,
    I32: i32 = INT32,
    U32: u32 = UINT32,
    I64: i64 = INT64,
    U64: u64 = UINT64,
    U128: u128 = UINT128,
    F32: f32 = FLOAT,
    F64: f64 = DOUBLE,
    ComplexF32: Complex<f32> = FLOAT_COMPLEX,
    ComplexF64: Complex<f64> = DOUBLE_COMPLEX,
}

#[inline]
pub(super) fn load<T: Bits>(bytes: &[u8]) -> T {
    let mut padded = [0; 16];
    padded[..size_of::<T>()].copy_from_slice(bytes);
    T::from_bits(u128::from_le_bytes(padded))
}

#[inline]
pub(super) fn store<T: Bits>(value: T, bytes: &mut [u8]) {
    bytes.copy_from_slice(&value.into_bits().to_le_bytes()[..size_of::<T>()]);
}

fn combine_all<T: Arithmetic>(reduction: Reduction, left: &mut [u8], right: &[u8]) {
    let size = size_of::<T>();
    for (left, right) in left.chunks_exact_mut(size).zip(right.chunks_exact(size)) {
        store(T::combine(reduction, load(left), load(right)), left);
    }
}

trait Arithmetic: Bits {
    /// The reduction is one that [applies](Reduction::applies_to).
    fn combine(reduction: Reduction, left: Self, right: Self) -> Self;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Arithmetic for $type {
            #[inline]
            fn combine(reduction: Reduction, left: Self, right: Self) -> Self {
                match reduction {
                    Reduction::Min => left.min(right),
                    Reduction::Max => left.max(right),
                    Reduction::Sum => left.wrapping_add(right),
                    Reduction::Product => left.wrapping_mul(right),
                    // What is logical has been normalised.
                    Reduction::LogicalOr | Reduction::BitwiseOr => left | right,
                    Reduction::LogicalAnd | Reduction::BitwiseAnd => left & right,
                    Reduction::LogicalXor | Reduction::BitwiseXor => left ^ right,
                }
            }
        }
    )*};
}
integers!(i8, u8, i16, u16, i32, u32, i64, u64, u128);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Arithmetic for $type {
            #[inline]
            fn combine(reduction: Reduction, left: Self, right: Self) -> Self {
                let order = match reduction {
                    Reduction::Min => Ordering::Less,
                    Reduction::Max => Ordering::Greater,
                    Reduction::Sum => return left + right,
                    _ => return left * right,
                };
                let is_right = !right.is_nan() && (left.is_nan() || right.total_cmp(&left) == order);
                if is_right { right } else { left }
            }
        }
    )*};
}
floats!(f32, f64);

impl<T> Arithmetic for Complex<T>
where
    Self: Bits,
    T: Copy + Add<Output = T> + Sub<Output = T> + Mul<Output = T>,
{
    #[inline]
    fn combine(reduction: Reduction, left: Self, right: Self) -> Self {
        if reduction == Reduction::Sum {
            Self { real: left.real + right.real, imaginary: left.imaginary + right.imaginary }
        } else {
            Self {
                real: left.real * right.real - left.imaginary * right.imaginary,
                imaginary: left.real * right.imaginary + left.imaginary * right.real,
            }
        }
    }
}
