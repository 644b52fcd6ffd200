//! Every atomic, against a reference that computes in Rust's own types.

use huygens_cassini::atomic::AtomicFunction;
use huygens_cassini::command::InlineAtomicCommand;
use huygens_cassini::{
    AtomicOperation as Operation, AtomicType, Chip, Comparison, DmaOpcode, EventType, ReturnCode,
};

use crate::rig::{Pair, TARGET, destination, load, store};

/// The target lies in the middle of this many bytes, so that a write too wide is seen.
const SURROUNDINGS: usize = 48;
const TARGET_AT: usize = 16;
const FETCHED_AT: usize = 64;
const FILLER: u8 = 0xa5;

/// A type that atomics work on. Each method gives `None` where the hardware has no such thing.
trait Operand: Copy + PartialEq {
    fn edges() -> Vec<Self>;
    fn bytes(self) -> Vec<u8>;

    fn combine(self, _: Operation, _first: Self, _second: Self) -> Option<Self> {
        None
    }

    fn relates(self, comparison: Comparison, target: Self) -> Option<bool> {
        (comparison == Comparison::EQ).then_some(self == target)
    }
}

fn ordered<T: PartialOrd>(left: &T, comparison: Comparison, right: &T) -> Option<bool> {
    Some(match comparison {
        Comparison::EQ => left == right,
        Comparison::NE => left != right,
        Comparison::LE => left <= right,
        Comparison::LT => left < right,
        Comparison::GE => left >= right,
        Comparison::GT => left > right,
        _ => return None,
    })
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Operand for $type {
            fn edges() -> Vec<Self> {
                vec![0, 1, 2, !0, Self::MIN, Self::MAX, Self::MAX / 2 + 1, Self::MAX / 3]
            }

            fn bytes(self) -> Vec<u8> {
                self.to_le_bytes().into()
            }

            fn combine(self, operation: Operation, first: Self, second: Self) -> Option<Self> {
                Some(match operation {
                    Operation::MIN => self.min(first),
                    Operation::MAX => self.max(first),
                    Operation::SUM => self.wrapping_add(first),
                    Operation::LOR => ((self != 0) | (first != 0)).into(),
                    Operation::LAND => ((self != 0) & (first != 0)).into(),
                    Operation::LXOR => ((self != 0) ^ (first != 0)).into(),
                    Operation::BOR => self | first,
                    Operation::BAND => self & first,
                    Operation::BXOR => self ^ first,
                    Operation::SWAP => first,
                    Operation::AXOR => (self & !second) ^ first,
                    _ => return None,
                })
            }

            fn relates(self, comparison: Comparison, target: Self) -> Option<bool> {
                ordered(&self, comparison, &target)
            }
        }
    )*};
}
integers!(i8, u8, i16, u16, i32, u32, i64, u64);

/// A complex number is a pair. MIN and MAX keep the target unless the operand compares better.
macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Operand for $type {
            fn edges() -> Vec<Self> {
                let smallest = Self::from_bits(1);
                vec![0.0, -0.0, 1.5, -2.25, smallest, Self::MAX, Self::NEG_INFINITY, Self::NAN]
            }

            fn bytes(self) -> Vec<u8> {
                self.to_le_bytes().into()
            }

            fn combine(self, operation: Operation, first: Self, _: Self) -> Option<Self> {
                Some(match operation {
                    Operation::MIN if first < self => first,
                    Operation::MAX if first > self => first,
                    Operation::MIN | Operation::MAX => self,
                    Operation::SUM => self + first,
                    Operation::SWAP => first,
                    _ => return None,
                })
            }

            fn relates(self, comparison: Comparison, target: Self) -> Option<bool> {
                ordered(&self, comparison, &target)
            }
        }

        impl Operand for ($type, $type) {
            fn edges() -> Vec<Self> {
                let (large, nan) = (<$type>::MAX, <$type>::NAN);
                vec![(0.0, 0.0), (-0.0, -0.0), (1.5, 0.0), (1.5, -2.25), (large, 1.5), (0.0, nan)]
            }

            fn bytes(self) -> Vec<u8> {
                [self.0.bytes(), self.1.bytes()].concat()
            }

            fn combine(self, operation: Operation, first: Self, _: Self) -> Option<Self> {
                match operation {
                    Operation::SUM => Some((self.0 + first.0, self.1 + first.1)),
                    Operation::SWAP => Some(first),
                    _ => None,
                }
            }

            fn relates(self, comparison: Comparison, target: Self) -> Option<bool> {
                ordered(&self, comparison, &target).filter(|_| comparison.0 <= Comparison::NE.0)
            }
        }
    )*};
}
floats!(f32, f64);

impl Operand for u128 {
    fn edges() -> Vec<Self> {
        vec![0, 1, 1 << 64, 1 << 64 | 1, Self::MAX]
    }

    fn bytes(self) -> Vec<u8> {
        self.to_le_bytes().into()
    }
}

/// One request: its operands as bytes, and the target's new value if it is supported.
struct Case {
    function: AtomicFunction,
    target: Vec<u8>,
    first: Vec<u8>,
    second: Vec<u8>,
    result: Option<Vec<u8>>,
}

/// Every encodable operation, with each pair of edge values if it is supported.
fn cases_of<T: Operand>(operand_type: AtomicType) -> Vec<Case> {
    let (edges, mut cases) = (T::edges(), Vec::new());
    for operation in (0..16).map(Operation) {
        let is_conditional = operation == Operation::CSWAP;
        for comparison in (0..if is_conditional { 8 } else { 1 }).map(Comparison) {
            let function = AtomicFunction { operation, operand_type, comparison };
            for pair in 0..edges.len().pow(2) {
                let (row, column) = (pair / edges.len(), pair % edges.len());
                let (target, operand) = (edges[row], edges[column]);
                // It differs from the target, so that a swap shows.
                let third = edges[(row + 1 + column % 2) % edges.len()];
                let (first, second) =
                    if is_conditional { (third, operand) } else { (operand, third) };
                let result = if is_conditional {
                    second
                        .relates(comparison, target)
                        .map(|holds| if holds { first } else { target })
                } else {
                    target.combine(operation, first, second)
                };
                let [target, first, second] = [target, first, second].map(T::bytes);
                cases.push(Case { function, target, first, second, result: result.map(T::bytes) });
                if result.is_none() {
                    break;
                }
            }
        }
    }
    cases
}

fn all_cases() -> Vec<Case> {
    let undefined = (13..16).flat_map(|number| cases_of::<u128>(AtomicType(number)));
    [
        cases_of::<i8>(AtomicType::INT8),
        cases_of::<u8>(AtomicType::UINT8),
        cases_of::<i16>(AtomicType::INT16),
        cases_of::<u16>(AtomicType::UINT16),
        cases_of::<i32>(AtomicType::INT32),
        cases_of::<u32>(AtomicType::UINT32),
        cases_of::<i64>(AtomicType::INT64),
        cases_of::<u64>(AtomicType::UINT64),
        cases_of::<f32>(AtomicType::FLOAT),
        cases_of::<(f32, f32)>(AtomicType::FLOAT_COMPLEX),
        cases_of::<f64>(AtomicType::DOUBLE),
        cases_of::<(f64, f64)>(AtomicType::DOUBLE_COMPLEX),
        cases_of::<u128>(AtomicType::UINT128),
        undefined.map(|case| Case { result: None, ..case }).collect(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The bytes beyond the operand's size are not zero, and must not count.
fn widened(operand: &[u8]) -> u128 {
    let mut bytes = [FILLER; 16];
    bytes[..operand.len()].copy_from_slice(operand);
    u128::from_le_bytes(bytes)
}

fn surrounded(value: &[u8]) -> Vec<u8> {
    let mut bytes = vec![FILLER; SURROUNDINGS];
    bytes[TARGET_AT..][..value.len()].copy_from_slice(value);
    bytes
}

fn check(pair: &mut Pair, case: &Case, opcode: DmaOpcode, is_inline: bool) {
    store(&pair.target.memory, 0, &surrounded(&case.target));
    store(&pair.initiator.memory, 0, &widened(&case.first).to_le_bytes());
    store(&pair.initiator.memory, FETCHED_AT - TARGET_AT, &surrounded(&[]));
    let state = pair.inline_state();
    let dma = (pair.atomic(opcode, case.function).with_remote_offset(TARGET_AT as u64))
        .with_second_operand(widened(&case.second));
    let inline = InlineAtomicCommand::new()
        .with_opcode(opcode)
        .with_dfa(destination(TARGET).address)
        .with_remote_offset(TARGET_AT as u64)
        .with_local_addr(dma.local_write_addr())
        .with_function(case.function)
        .with_first_operand(widened(&case.first))
        .with_second_operand(widened(&case.second));
    let event = pair.initiator.answer(|ring| {
        if is_inline {
            ring.push_inline_state(state)?;
            ring.push_inline_atomic(inline)
        } else {
            ring.push_dma_atomic(dma)
        }
    });
    let fetches = opcode == DmaOpcode::FETCHING_ATOMIC;
    let actual = (
        (event.event_type(), event.return_code()),
        load(&pair.target.memory, 0, SURROUNDINGS),
        load(&pair.initiator.memory, FETCHED_AT - TARGET_AT, SURROUNDINGS),
    );
    let code = if case.result.is_some() { ReturnCode::OK } else { ReturnCode::AMO_INVAL_OP_ERROR };
    let expected = (
        (if fetches { EventType::REPLY } else { EventType::ACK }, code),
        surrounded(case.result.as_ref().unwrap_or(&case.target)),
        surrounded(if fetches && case.result.is_some() { &case.target } else { &[] }),
    );
    let Case { function, target, first, second, .. } = case;
    assert_eq!(actual, expected, "{function:?} of {target:x?}, {first:x?}, {second:x?}");
}

fn check_all(is_inline: bool) {
    let (mut pair, cases) = (Pair::with_window(Chip::Cassini1), all_cases());
    let mut supported: Vec<_> =
        cases.iter().filter(|case| case.result.is_some()).map(|case| case.function).collect();
    supported.dedup();
    assert_eq!(supported.len(), 8 * 17 + 2 * 10 + 2 * 4 + 1);
    for case in &cases {
        check(&mut pair, case, DmaOpcode::ATOMIC, is_inline);
        check(&mut pair, case, DmaOpcode::FETCHING_ATOMIC, is_inline);
    }
}

#[test]
fn inline_atomics_of_both_forms_agree_with_native_arithmetic_or_are_refused() {
    check_all(true);
}

#[test]
fn dma_atomics_agree_with_native_arithmetic_or_are_refused() {
    check_all(false);
}
