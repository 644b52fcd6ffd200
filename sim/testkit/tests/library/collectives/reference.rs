//! What each collective should give, worked out by one who has all the inputs.

use std::fmt::Debug;
use std::ops::Range;

use huygens::{AtomicValue, Collective, Complex, OperationKind as Kind, Rank, Reduction};

pub(super) trait Element: AtomicValue + Debug + PartialEq + 'static {
    /// Floating-point values are such that no order of combining them rounds.
    fn from_noise(noise: u64) -> Self;
    fn reduce(reduction: Reduction, values: &[Self]) -> Option<Self>;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Element for $type {
            fn from_noise(noise: u64) -> Self {
                let bytes = std::array::from_fn(|byte| noise.to_le_bytes()[byte % 8]);
                if noise.is_multiple_of(7) { 0 } else { Self::from_le_bytes(bytes) }
            }

            fn reduce(reduction: Reduction, values: &[Self]) -> Option<Self> {
                let all = values.iter().copied();
                let true_ones = all.clone().filter(|&value| value != 0).count();
                match reduction {
                    Reduction::Min => all.min(),
                    Reduction::Max => all.max(),
                    Reduction::Sum => all.reduce(Self::wrapping_add),
                    Reduction::Product => all.reduce(Self::wrapping_mul),
                    Reduction::LogicalOr => Some((true_ones > 0).into()),
                    Reduction::LogicalAnd => Some((true_ones == values.len()).into()),
                    Reduction::LogicalXor => Some((true_ones % 2 == 1).into()),
                    Reduction::BitwiseOr => all.reduce(|left, right| left | right),
                    Reduction::BitwiseAnd => all.reduce(|left, right| left & right),
                    _ => all.reduce(|left, right| left ^ right),
                }
            }
        }
    )*};
}
integers!(i8, u8, i16, u16, i32, u32, i64, u64, u128);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Element for $type {
            fn from_noise(noise: u64) -> Self {
                [-4.0, -1.0, -0.5, 0.25, 1.0, 2.0, 8.0][noise as usize % 7]
            }

            fn reduce(reduction: Reduction, values: &[Self]) -> Option<Self> {
                let all = values.iter().copied();
                match reduction {
                    Reduction::Min => all.reduce(Self::min),
                    Reduction::Max => all.reduce(Self::max),
                    Reduction::Sum => Some(all.sum()),
                    Reduction::Product => Some(all.product()),
                    _ => None,
                }
            }
        }

        impl Element for Complex<$type> {
            fn from_noise(noise: u64) -> Self {
                let real = [-1.0, 1.0][noise as usize % 2];
                Self { real, imaginary: [-1.0, 0.0, 1.0][noise as usize % 3] }
            }

            fn reduce(reduction: Reduction, values: &[Self]) -> Option<Self> {
                let all = values.iter().map(|value| (value.real, value.imaginary));
                let (real, imaginary) = match reduction {
                    Reduction::Sum => all.reduce(|(a, b), (c, d)| (a + c, b + d)),
                    Reduction::Product => all.reduce(|(a, b), (c, d)| (a * c - b * d, a * d + b * c)),
                    _ => None,
                }?;
                Some(Self { real, imaginary })
            }
        }
    )*};
}
floats!(f32, f64);

/// One collective of a group, from which each member can make its input and its expected output.
#[derive(Clone, Copy, Debug)]
pub(super) struct Case {
    pub(super) kind: Kind,
    pub(super) reduction: Option<Reduction>,
    pub(super) members: usize,
    /// The elements in an input, or in a share where inputs are shared out.
    pub(super) count: usize,
    pub(super) seed: u64,
}

impl Case {
    /// Every kind, with every reduction if it takes one.
    pub(super) fn kinds() -> impl Iterator<Item = (Kind, Option<Reduction>)> {
        let plain = [
            Kind::Barrier,
            Kind::Broadcast,
            Kind::Gather,
            Kind::Allgather,
            Kind::Scatter,
            Kind::AllToAll,
        ];
        let reducing = [Kind::Reduce, Kind::Allreduce, Kind::ReduceScatter].into_iter();
        let reducing =
            reducing.flat_map(|kind| Reduction::ALL.iter().map(move |&it| (kind, Some(it))));
        plain.into_iter().map(|kind| (kind, None)).chain(reducing)
    }

    fn root(self) -> usize {
        self.seed as usize % self.members
    }

    pub(super) fn input_count(self) -> usize {
        match self.kind {
            Kind::Barrier => 0,
            Kind::Scatter | Kind::ReduceScatter | Kind::AllToAll => self.count * self.members,
            _ => self.count,
        }
    }

    /// Any element of any input can be had without the rest.
    fn input<T: Element>(self, rank: usize, elements: Range<usize>) -> Vec<T> {
        let stir = |word: u64| (word ^ word >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let noise =
            |element| stir(stir(stir(self.seed << 40 | (rank as u64) << 32 | element as u64)));
        elements.map(|element| T::from_noise(noise(element).rotate_left(32))).collect()
    }

    pub(super) fn collective<T: Element>(self, Rank(rank): Rank) -> Collective {
        let (input, root) = (&self.input::<T>(rank, 0..self.input_count()), Rank(self.root()));
        match (self.kind, self.reduction) {
            (Kind::Reduce, Some(reduction)) => Collective::reduce(input, reduction, root),
            (Kind::Allreduce, Some(reduction)) => Collective::allreduce(input, reduction),
            (_, Some(reduction)) => Collective::reduce_scatter(input, reduction),
            (Kind::Broadcast, _) => Collective::broadcast(input, root),
            (Kind::Gather, _) => Collective::gather(input, root),
            (Kind::Allgather, _) => Collective::allgather(input),
            (Kind::Scatter, _) => Collective::scatter(input, root),
            (Kind::AllToAll, _) => Collective::all_to_all(input),
            _ => Collective::barrier(),
        }
    }

    /// `None` if the reduction is not for this type.
    pub(super) fn expected<T: Element>(self, Rank(rank): Rank) -> Option<Vec<T>> {
        let (whole, share) = (0..self.input_count(), rank * self.count..(rank + 1) * self.count);
        let of_all = |elements: Range<usize>| {
            (0..self.members)
                .flat_map(|rank| self.input(rank, elements.clone()))
                .collect::<Vec<_>>()
        };
        let reduced = |elements: Range<usize>| -> Option<Vec<T>> {
            elements.map(|it| T::reduce(self.reduction?, &of_all(it..it + 1))).collect()
        };
        match self.kind {
            Kind::Reduce if rank != self.root() => reduced(0..1).and(Some(Vec::new())),
            Kind::Reduce | Kind::Allreduce => reduced(whole),
            Kind::ReduceScatter => reduced(share),
            Kind::Broadcast => Some(self.input(self.root(), whole)),
            Kind::Gather if rank != self.root() => Some(Vec::new()),
            Kind::Scatter => Some(self.input(self.root(), share)),
            Kind::AllToAll => Some(of_all(share)),
            _ => Some(of_all(whole)),
        }
    }
}
