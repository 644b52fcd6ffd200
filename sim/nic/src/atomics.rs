//! The arithmetic of atomics. Values travel as little-endian bits in a `u128`.
//!
//! Floating point follows the host CPU, and never raises an exception.

use std::cmp::Ordering;

use huygens_cassini::atomic::AtomicFunction;
use huygens_cassini::{AtomicOperation as Operation, AtomicType, Comparison};

/// The target's new value. The function must be a supported one.
#[inline]
pub(crate) fn evaluate(function: AtomicFunction, target: u128, first: u128, second: u128) -> u128 {
    let kind = function.operand_type;
    let replace_if = |condition: bool| if condition { first } else { target };
    let new = match function.operation {
        Operation::MIN => replace_if(compare(kind, first, target) == Some(Ordering::Less)),
        Operation::MAX => replace_if(compare(kind, first, target) == Some(Ordering::Greater)),
        Operation::SUM => add(kind, target, first),
        Operation::LOR => (target != 0 || first != 0).into(),
        Operation::LAND => (target != 0 && first != 0).into(),
        Operation::LXOR => ((target != 0) != (first != 0)).into(),
        Operation::BOR => target | first,
        Operation::BAND => target & first,
        Operation::BXOR => target ^ first,
        Operation::AXOR => target & !second ^ first,
        Operation::CSWAP => replace_if(holds(function.comparison, compare(kind, second, target))),
        _ => first,
    };
    new & u128::MAX >> (128 - 8 * kind.bytes().unwrap_or(16))
}

/// `None` is the order of a NaN, and of complex numbers that differ.
fn holds(comparison: Comparison, order: Option<Ordering>) -> bool {
    match comparison {
        Comparison::EQ => order.is_some_and(Ordering::is_eq),
        Comparison::LE => order.is_some_and(Ordering::is_le),
        Comparison::LT => order.is_some_and(Ordering::is_lt),
        Comparison::GE => order.is_some_and(Ordering::is_ge),
        Comparison::GT => order.is_some_and(Ordering::is_gt),
        _ => order != Some(Ordering::Equal),
    }
}

fn compare(kind: AtomicType, left: u128, right: u128) -> Option<Ordering> {
    let signed = |bits: u32| {
        let extend = |value: u128| (value << (128 - bits)).cast_signed();
        Some(extend(left).cmp(&extend(right)))
    };
    match kind {
        AtomicType::INT8 => signed(8),
        AtomicType::INT16 => signed(16),
        AtomicType::INT32 => signed(32),
        AtomicType::INT64 => signed(64),
        AtomicType::FLOAT => single(left).partial_cmp(&single(right)),
        AtomicType::DOUBLE => double(left).partial_cmp(&double(right)),
        AtomicType::FLOAT_COMPLEX => compare_parts(AtomicType::FLOAT, 32, left, right),
        AtomicType::DOUBLE_COMPLEX => compare_parts(AtomicType::DOUBLE, 64, left, right),
        _ => Some(left.cmp(&right)),
    }
}

fn compare_parts(part: AtomicType, bits: u32, left: u128, right: u128) -> Option<Ordering> {
    let is_equal = |shift| compare(part, left >> shift, right >> shift) == Some(Ordering::Equal);
    (is_equal(0) && is_equal(bits)).then_some(Ordering::Equal)
}

#[inline]
fn add(kind: AtomicType, left: u128, right: u128) -> u128 {
    let by_parts =
        |part, bits| add(part, left >> bits, right >> bits) << bits | add(part, left, right);
    match kind {
        AtomicType::FLOAT => (single(left) + single(right)).to_bits().into(),
        AtomicType::DOUBLE => (double(left) + double(right)).to_bits().into(),
        AtomicType::FLOAT_COMPLEX => by_parts(AtomicType::FLOAT, 32),
        AtomicType::DOUBLE_COMPLEX => by_parts(AtomicType::DOUBLE, 64),
        _ => left.wrapping_add(right),
    }
}

fn single(bits: u128) -> f32 {
    f32::from_bits(bits as u32)
}

fn double(bits: u128) -> f64 {
    f64::from_bits(bits as u64)
}
