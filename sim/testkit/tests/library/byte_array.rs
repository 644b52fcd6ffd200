//! Random puts, gets and atomics, many in flight at once, against a plain byte array.

use std::collections::BTreeMap;
use std::time::Duration;

use huygens::{Atomic, Chip, Comparison, Completion, Domain, Operation, Translation};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Pair, contents, pattern};

const BYTES: usize = 5 * 4096 + 1;

/// What must hold of a step when it completes.
type Check = Box<dyn Fn(&Completion)>;

#[derive(Clone, Debug)]
enum Step {
    Put { from: usize, to: usize, length: usize },
    Get { from: usize, length: usize },
    Inject { to: usize, bytes: Vec<u8> },
    AtomicWrite { to: usize, value: u64 },
    Word { at: usize, atomic: Atomic<u64>, fetches: bool },
    Short { at: usize, atomic: Atomic<i16>, fetches: bool },
    Flush,
}

impl Step {
    /// Only steps on the same side are ordered without a fence.
    fn is_read(&self) -> bool {
        matches!(
            self,
            Self::Get { .. } | Self::Word { fetches: true, .. } | Self::Short { fetches: true, .. }
        )
    }
}

macro_rules! reference {
    ($strategy:ident, $apply:ident, $type:ty) => {
        fn $strategy() -> impl Strategy<Value = Atomic<$type>> {
            let value = || prop_oneof![Just(0), Just(1), any::<$type>()];
            let comparison = prop::sample::select(vec![
                Comparison::Equal,
                Comparison::NotEqual,
                Comparison::Less,
                Comparison::LessOrEqual,
                Comparison::Greater,
                Comparison::GreaterOrEqual,
            ]);
            let simple = prop::sample::select(vec![
                Atomic::Min as fn($type) -> Atomic<$type>,
                Atomic::Max,
                Atomic::Sum,
                Atomic::LogicalOr,
                Atomic::LogicalAnd,
                Atomic::LogicalXor,
                Atomic::BitwiseOr,
                Atomic::BitwiseAnd,
                Atomic::BitwiseXor,
                Atomic::Swap,
            ]);
            prop_oneof![
                4 => (simple, value()).prop_map(|(make, value)| make(value)),
                2 => (value(), comparison, value()).prop_map(|(operand, comparison, new)| Atomic::CompareSwap { operand, comparison, new }),
                1 => (value(), value()).prop_map(|(clear, toggle)| Atomic::ClearAndToggle { clear, toggle }),
            ]
        }

        /// Applies the atomic to the start of `bytes`, and returns the old value.
        fn $apply(atomic: Atomic<$type>, bytes: &mut [u8]) -> $type {
            let element = bytes.first_chunk_mut().unwrap();
            let old = <$type>::from_le_bytes(*element);
            let new = match atomic {
                Atomic::Min(value) => old.min(value),
                Atomic::Max(value) => old.max(value),
                Atomic::Sum(value) => old.wrapping_add(value),
                Atomic::LogicalOr(value) => (old != 0 || value != 0).into(),
                Atomic::LogicalAnd(value) => (old != 0 && value != 0).into(),
                Atomic::LogicalXor(value) => ((old != 0) ^ (value != 0)).into(),
                Atomic::BitwiseOr(value) => old | value,
                Atomic::BitwiseAnd(value) => old & value,
                Atomic::BitwiseXor(value) => old ^ value,
                Atomic::Swap(value) => value,
                Atomic::ClearAndToggle { clear, toggle } => (old & !clear) ^ toggle,
                Atomic::CompareSwap { operand, comparison, new } => {
                    let holds = match comparison {
                        Comparison::Equal => operand == old,
                        Comparison::NotEqual => operand != old,
                        Comparison::Less => operand < old,
                        Comparison::LessOrEqual => operand <= old,
                        Comparison::Greater => operand > old,
                        Comparison::GreaterOrEqual => operand >= old,
                    };
                    if holds { new } else { old }
                }
                other => panic!("no reference for {other:?}"),
            };
            *element = new.to_le_bytes();
            old
        }
    };
}
reference!(word_atomic, apply_to_word, u64);
reference!(short_atomic, apply_to_short, i16);

/// Half the steps crowd into the first bytes, where they meet each other.
fn offset(room: usize, alignment: usize) -> impl Strategy<Value = usize> {
    prop_oneof![0..=room.min(24), 0..=room].prop_map(move |offset| offset / alignment * alignment)
}

fn step() -> impl Strategy<Value = Step> {
    let length = || prop_oneof![0..80_usize, 2040..2056_usize, 0..=BYTES];
    prop_oneof![
        3 => length()
            .prop_flat_map(|length| (0..=BYTES - length, offset(BYTES - length, 1), Just(length)))
            .prop_map(|(from, to, length)| Step::Put { from, to, length }),
        3 => length()
            .prop_flat_map(|length| (offset(BYTES - length, 1), Just(length)))
            .prop_map(|(from, length)| Step::Get { from, length }),
        2 => (offset(BYTES - 256, 1), prop::collection::vec(any::<u8>(), 0..=256)).prop_map(|(to, bytes)| Step::Inject { to, bytes }),
        1 => (offset(BYTES - 8, 8), any::<u64>()).prop_map(|(to, value)| Step::AtomicWrite { to, value }),
        3 => (offset(BYTES - 8, 8), word_atomic(), any::<bool>()).prop_map(|(at, atomic, fetches)| Step::Word { at, atomic, fetches }),
        3 => (offset(BYTES - 2, 2), short_atomic(), any::<bool>()).prop_map(|(at, atomic, fetches)| Step::Short { at, atomic, fetches }),
        1 => Just(Step::Flush),
    ]
}

fn check(seed: u64, chip: Chip, translation: Translation, steps: &[Step]) {
    let mut pair = Pair::with(seed, chip, &Domain::builder().translation(translation), BYTES);
    pair.cluster.set_burst_packets([1, 3, 16][seed as usize % 3]);
    let (source_bytes, mut array) = (pattern(BYTES), vec![0; BYTES]);
    let source = pair.buffer(&source_bytes);
    let mut checks: BTreeMap<_, Check> = BTreeMap::new();
    for (index, step) in steps.iter().enumerate() {
        if index > 0 && step.is_read() != steps[index - 1].is_read() {
            pair.endpoint.fence();
        }
        let at = |offset: &usize| pair.remote.at(*offset as u64);
        let mut post = |operation| pair.endpoint.post(operation).unwrap();
        macro_rules! atomic {
            ($apply:ident, $at:expr, $atomic:expr, $fetches:expr) => {{
                let old = Some($apply(*$atomic, &mut array[*$at..])).filter(|_| *$fetches);
                let make = if *$fetches { Operation::fetch_atomic } else { Operation::atomic };
                (
                    post(make(*$atomic, at($at))),
                    Box::new(move |done: &Completion| assert_eq!(done.fetched(), old)),
                )
            }};
        }
        let (id, check): (_, Check) = match step {
            Step::Put { from, to, length } => {
                array[*to..][..*length].copy_from_slice(&source_bytes[*from..][..*length]);
                (post(Operation::put(source.slice(*from..from + length), at(to))), Box::new(|_| {}))
            }
            Step::Get { from, length } => {
                let sink =
                    pair.initiator.register(vec![0xee; *length], huygens::Access::NONE).unwrap();
                let expected = array[*from..][..*length].to_vec();
                let id = pair.endpoint.post(Operation::get(&sink, at(from))).unwrap();
                (id, Box::new(move |_| assert_eq!(contents(&sink), expected)))
            }
            Step::Inject { to, bytes } => {
                array[*to..][..bytes.len()].copy_from_slice(bytes);
                (post(Operation::inject(bytes, at(to))), Box::new(|_| {}))
            }
            Step::AtomicWrite { to, value } => {
                array[*to..][..8].copy_from_slice(&value.to_le_bytes());
                (post(Operation::atomic_write(*value, at(to))), Box::new(|_| {}))
            }
            Step::Word { at, atomic, fetches } => atomic!(apply_to_word, at, atomic, fetches),
            Step::Short { at, atomic, fetches } => atomic!(apply_to_short, at, atomic, fetches),
            Step::Flush => (post(Operation::flush(&pair.remote)), Box::new(|_| {})),
        };
        checks.insert(id, check);
    }
    while !checks.is_empty() {
        let completion = pair.endpoint.wait(Duration::from_secs(1)).unwrap().unwrap();
        completion.result.as_ref().unwrap();
        checks.remove(&completion.id).unwrap()(&completion);
    }
    assert!(pair.endpoint.poll().unwrap().is_none());
    assert_eq!(contents(&pair.region), array);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(2), ..Default::default() })]

    #[test]
    fn remote_memory_behaves_as_a_byte_array(
        seed: u64,
        chip in prop::sample::select(Chip::ALL.to_vec()),
        translation in prop::sample::select(vec![Translation::PageTables, Translation::PassThrough]),
        steps in prop::collection::vec(step(), 1..100),
    ) {
        check(seed, chip, translation, &steps);
    }

    #[test]
    fn so_does_memory_whose_pages_the_nic_must_ask_for(
        seed: u64,
        translation in prop::sample::select(vec![Translation::OnDemand, Translation::Ats]),
        steps in prop::collection::vec(step(), 1..100),
    ) {
        check(seed, Chip::Cassini2, translation, &steps);
    }
}
