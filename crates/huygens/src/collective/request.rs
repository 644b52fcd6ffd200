//! Descriptions of the collectives that a group can post.

use std::fmt;

use huygens_cassini::reduction::Opcode;

use super::element::{load, store};
use super::{ElementType, Reduction};
use crate::{AtomicValue, Error, OperationKind};

/// A member's place in its group's list, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub usize);

impl fmt::Display for Rank {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The input or output of a collective. A slice, array or vector of elements converts to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Elements {
    pub(super) element: ElementType,
    pub(super) bytes: Vec<u8>,
}

impl Elements {
    /// Elements as they lie in memory.
    ///
    /// # Errors
    /// If the bytes end in the middle of one.
    pub fn from_bytes(element: ElementType, bytes: impl Into<Vec<u8>>) -> Result<Self, Error> {
        let bytes = bytes.into();
        if !bytes.len().is_multiple_of(element.bytes()) {
            let (length, size) = (bytes.len(), element.bytes());
            return Err(Error::invalid(format_args!(
                "{length} bytes are no whole number of {element:?}; give a multiple of {size}"
            )));
        }
        Ok(Self { element, bytes })
    }

    /// Their type.
    pub fn element_type(&self) -> ElementType {
        self.element
    }

    /// The elements as they lie in memory.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The elements, if they are of type `T`.
    pub fn to_vec<T: AtomicValue>(&self) -> Option<Vec<T>> {
        let elements = self.bytes.chunks_exact(size_of::<T>());
        (self.element == ElementType::of::<T>()).then(|| elements.map(load).collect())
    }
}

impl<T: AtomicValue> From<&[T]> for Elements {
    fn from(values: &[T]) -> Self {
        let mut bytes = vec![0; size_of_val(values)];
        for (&value, place) in values.iter().zip(bytes.chunks_exact_mut(size_of::<T>())) {
            store(value, place);
        }
        Self { element: ElementType::of::<T>(), bytes }
    }
}

impl<T: AtomicValue, const N: usize> From<&[T; N]> for Elements {
    fn from(values: &[T; N]) -> Self {
        values.as_slice().into()
    }
}

impl<T: AtomicValue> From<&Vec<T>> for Elements {
    fn from(values: &Vec<T>) -> Self {
        values.as_slice().into()
    }
}

/// One collective, for [`Group::post`](super::Group::post).
///
/// All members post the same collectives in the same order, with the same root, reduction, type
/// and number of elements. A *share* is the number of elements divided by that of the members.
#[derive(Clone, Debug)]
#[must_use = "a collective does nothing until it is posted"]
pub struct Collective {
    pub(super) kind: OperationKind,
    pub(super) input: Elements,
    pub(super) reduction: Option<Reduction>,
    pub(super) root: Rank,
    pub(super) context: u64,
}

impl Collective {
    /// The most bytes in one member's input or output.
    pub const MAX_BYTES: usize = 1 << 30;
    /// The most members of a group.
    pub const MAX_MEMBERS: usize = 1 << 19;

    fn new(kind: OperationKind, input: impl Into<Elements>) -> Self {
        Self { kind, input: input.into(), reduction: None, root: Rank(0), context: 0 }
    }

    /// Completes once every member has posted it.
    pub fn barrier() -> Self {
        Self::new(OperationKind::Barrier, &[0_u8; 0])
    }

    /// Gives every member the root's input. Of the others' only the size counts.
    pub fn broadcast(input: impl Into<Elements>, root: Rank) -> Self {
        Self { root, ..Self::new(OperationKind::Broadcast, input) }
    }

    /// Gives the root all inputs, combined element by element.
    pub fn reduce(input: impl Into<Elements>, reduction: Reduction, root: Rank) -> Self {
        Self { root, reduction: Some(reduction), ..Self::new(OperationKind::Reduce, input) }
    }

    /// Gives every member all inputs, combined element by element. All get the very same bits.
    pub fn allreduce(input: impl Into<Elements>, reduction: Reduction) -> Self {
        Self { reduction: Some(reduction), ..Self::new(OperationKind::Allreduce, input) }
    }

    /// Gives the root all inputs, one after another by rank.
    pub fn gather(input: impl Into<Elements>, root: Rank) -> Self {
        Self { root, ..Self::new(OperationKind::Gather, input) }
    }

    /// Gives every member all inputs, one after another by rank.
    pub fn allgather(input: impl Into<Elements>) -> Self {
        Self::new(OperationKind::Allgather, input)
    }

    /// Gives each member its share of the root's input. Of the others' only the size counts.
    pub fn scatter(input: impl Into<Elements>, root: Rank) -> Self {
        Self { root, ..Self::new(OperationKind::Scatter, input) }
    }

    /// Gives each member its share of all inputs, combined element by element.
    pub fn reduce_scatter(input: impl Into<Elements>, reduction: Reduction) -> Self {
        Self { reduction: Some(reduction), ..Self::new(OperationKind::ReduceScatter, input) }
    }

    /// Gives each member its share of every input, one after another by rank.
    pub fn all_to_all(input: impl Into<Elements>) -> Self {
        Self::new(OperationKind::AllToAll, input)
    }

    /// Attaches a number of the caller's, which the completion gives back.
    pub fn with_context(self, context: u64) -> Self {
        Self { context, ..self }
    }

    pub(super) fn check(&self, members: usize) -> Result<(), Error> {
        let Self { kind, input: Elements { element, bytes }, root, .. } = self;
        let (name, count) = (kind.name(), bytes.len() / element.bytes());
        let is_gathered = matches!(kind, OperationKind::Gather | OperationKind::Allgather);
        let largest = bytes.len().saturating_mul(if is_gathered { members } else { 1 });
        let is_shared = matches!(
            kind,
            OperationKind::Scatter | OperationKind::ReduceScatter | OperationKind::AllToAll
        );
        let complaint = if root.0 >= members {
            format!("the {name}'s root is {root}; choose a rank below {members}")
        } else if let Some(reduction) = self.reduction.filter(|it| !it.applies_to(*element)) {
            format!("there is no {reduction:?} of {element:?}; see `Reduction` for its types")
        } else if is_shared && !count.is_multiple_of(members) {
            format!("the {name} cannot share {count} elements; give a multiple of {members}")
        } else if largest > Self::MAX_BYTES {
            format!("one {name} carries at most 1 GiB, not {largest} bytes; split it")
        } else {
            return Ok(());
        };
        Err(Error::invalid(complaint))
    }

    /// What all members must agree on, in a word.
    pub(super) fn signature(&self) -> u64 {
        let reduction = self.reduction.map_or(0, |reduction| reduction as u64 + 1);
        let what = (self.kind as u64) << 8 | reduction << 4 | self.input.element as u64;
        what << 50 | (self.root.0 as u64) << 31 | self.input.bytes.len() as u64
    }
}

/// How a switch does this kind of collective, if it can.
pub(super) fn switch_opcode(
    kind: OperationKind,
    reduction: Option<Reduction>,
    element: ElementType,
) -> Option<Opcode> {
    match kind {
        OperationKind::Barrier => Some(Opcode::BARRIER),
        // All but the root contribute zeros.
        OperationKind::Broadcast => Some(Opcode::BIT_OR),
        OperationKind::Reduce | OperationKind::Allreduce => reduction?.opcode(element),
        _ => None,
    }
}
