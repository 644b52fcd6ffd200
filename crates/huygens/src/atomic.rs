//! Atomic operations, and the types that they work on.

use huygens_cassini::atomic::AtomicFunction;
use huygens_cassini::{self as cassini, AtomicOperation, AtomicType};

/// What to do to one element of remote memory. The element must be aligned to its size.
///
/// Atomics are indivisible among those that one NIC serves, but not against the target's CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Atomic<T> {
    /// Keeps the smaller. Not for complex numbers or `u128`.
    Min(T),
    /// Keeps the larger. Not for complex numbers or `u128`.
    Max(T),
    /// Adds. Integers wrap. Not for `u128`.
    Sum(T),
    /// Stores 1 if either is non-zero, else 0. For integers up to 64 bits.
    LogicalOr(T),
    /// Stores 1 if both are non-zero, else 0. For integers up to 64 bits.
    LogicalAnd(T),
    /// Stores 1 if exactly one is non-zero, else 0. For integers up to 64 bits.
    LogicalXor(T),
    /// For integers up to 64 bits.
    BitwiseOr(T),
    /// For integers up to 64 bits.
    BitwiseAnd(T),
    /// For integers up to 64 bits.
    BitwiseXor(T),
    /// Replaces. Not for `u128`.
    Swap(T),
    /// Stores `new` if `operand` stands in that relation to the target. Complex numbers have only
    /// the two equalities, and `u128` only [`Comparison::Equal`].
    CompareSwap {
        /// The left side of the comparison.
        operand: T,
        /// The relation.
        comparison: Comparison,
        /// What to store.
        new: T,
    },
    /// Stores `(target & !clear) ^ toggle`. For integers up to 64 bits.
    ClearAndToggle {
        /// The bits to clear first.
        clear: T,
        /// The bits to invert after that.
        toggle: T,
    },
}

/// How a compare-and-swap's operand, on the left, must relate to the target, on the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `operand == target`
    Equal,
    /// `operand != target`
    NotEqual,
    /// `operand <= target`
    LessOrEqual,
    /// `operand < target`
    Less,
    /// `operand >= target`
    GreaterOrEqual,
    /// `operand > target`
    Greater,
}

/// A complex number, laid out as in C.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Complex<T> {
    /// The real part.
    pub real: T,
    /// The imaginary part.
    pub imaginary: T,
}

/// A type that the NIC can do atomics on: the integers up to 64 bits, `u128`, `f32`, `f64`, and
/// [`Complex`] of the last two.
pub trait AtomicValue: sealed::Bits {}

pub(crate) mod sealed {
    /// The value as it lies in memory, in the low bytes of a `u128`.
    pub trait Bits: Copy {
        const TYPE: huygens_cassini::AtomicType;
        fn into_bits(self) -> u128;
        fn from_bits(bits: u128) -> Self;
    }
}

use sealed::Bits;

macro_rules! scalars {
    ($($type:ty = $code:ident),*) => {$(
        impl AtomicValue for $type {}

        impl Bits for $type {
            const TYPE: AtomicType = AtomicType::$code;

            #[inline]
            fn into_bits(self) -> u128 {
                let mut bytes = [0; 16];
                bytes[..size_of::<Self>()].copy_from_slice(&self.to_le_bytes());
                u128::from_le_bytes(bytes)
            }

            #[inline]
            fn from_bits(bits: u128) -> Self {
                Self::from_le_bytes(std::array::from_fn(|byte| bits.to_le_bytes()[byte]))
            }
        }
    )*};
}
scalars!(i8 = INT8, u8 = UINT8, i16 = INT16, u16 = UINT16, i32 = INT32, u32 = UINT32);
scalars!(i64 = INT64, u64 = UINT64, u128 = UINT128, f32 = FLOAT, f64 = DOUBLE);

macro_rules! complex_numbers {
    ($($part:ty = $code:ident),*) => {$(
        impl AtomicValue for Complex<$part> {}

        impl Bits for Complex<$part> {
            const TYPE: AtomicType = AtomicType::$code;

            fn into_bits(self) -> u128 {
                self.imaginary.into_bits() << (8 * size_of::<$part>()) | self.real.into_bits()
            }

            fn from_bits(bits: u128) -> Self {
                let imaginary = Bits::from_bits(bits >> (8 * size_of::<$part>()));
                Self { real: Bits::from_bits(bits), imaginary }
            }
        }
    )*};
}
complex_numbers!(f32 = FLOAT_COMPLEX, f64 = DOUBLE_COMPLEX);

/// An atomic with its type erased, as the NIC takes it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RawAtomic {
    pub(crate) function: AtomicFunction,
    pub(crate) bytes: usize,
    pub(crate) first: u128,
    pub(crate) second: u128,
}

impl<T: AtomicValue> Atomic<T> {
    #[inline]
    pub(crate) fn into_raw(self) -> RawAtomic {
        let (mut second, mut condition) = (0, cassini::Comparison::EQ);
        let (operation, first) = match self {
            Self::Min(value) => (AtomicOperation::MIN, value),
            Self::Max(value) => (AtomicOperation::MAX, value),
            Self::Sum(value) => (AtomicOperation::SUM, value),
            Self::LogicalOr(value) => (AtomicOperation::LOR, value),
            Self::LogicalAnd(value) => (AtomicOperation::LAND, value),
            Self::LogicalXor(value) => (AtomicOperation::LXOR, value),
            Self::BitwiseOr(value) => (AtomicOperation::BOR, value),
            Self::BitwiseAnd(value) => (AtomicOperation::BAND, value),
            Self::BitwiseXor(value) => (AtomicOperation::BXOR, value),
            // Under HPE's driver, a target runs this SWAP as a PCIe fetch-and-add. Storing the
            // value unless it is there already comes to the same as a swap.
            Self::Swap(value) if matches!(T::TYPE, AtomicType::UINT32 | AtomicType::UINT64) => {
                (second, condition) = (value.into_bits(), cassini::Comparison::NE);
                (AtomicOperation::CSWAP, value)
            }
            Self::Swap(value) => (AtomicOperation::SWAP, value),
            Self::CompareSwap { operand, comparison, new } => {
                (second, condition) = (operand.into_bits(), comparison.code());
                (AtomicOperation::CSWAP, new)
            }
            Self::ClearAndToggle { clear, toggle } => {
                second = clear.into_bits();
                (AtomicOperation::AXOR, toggle)
            }
        };
        let function = AtomicFunction { operation, operand_type: T::TYPE, comparison: condition };
        RawAtomic { function, bytes: size_of::<T>(), first: first.into_bits(), second }
    }
}

impl Comparison {
    fn code(self) -> cassini::Comparison {
        match self {
            Self::Equal => cassini::Comparison::EQ,
            Self::NotEqual => cassini::Comparison::NE,
            Self::LessOrEqual => cassini::Comparison::LE,
            Self::Less => cassini::Comparison::LT,
            Self::GreaterOrEqual => cassini::Comparison::GE,
            Self::Greater => cassini::Comparison::GT,
        }
    }
}
