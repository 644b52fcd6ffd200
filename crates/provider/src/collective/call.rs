//! libfabric's collectives in terms of the library's.

use huygens::{Collective, ElementType, Elements, OperationKind, Rank, Reduction, Support};

use crate::abi::{Code, CollectiveKind, Datatype, Operator};
use crate::domain::Domain;
use crate::error::{Error, Result};
use crate::ffi::Buffer;

/// A collective that the library can do, apart from its data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    kind: OperationKind,
    element: ElementType,
    reduction: Option<Reduction>,
}

/// What a program has asked for. Only a group knows how long its buffers are, and whether this
/// member uses them, so it takes them from `input` and `result` by their length in bytes.
pub(crate) struct CollectiveCall<'call> {
    pub(crate) shape: Shape,
    pub(crate) count: usize,
    pub(crate) input: &'call dyn Fn(usize) -> Result<Buffer>,
    pub(crate) result: &'call dyn Fn(usize) -> Result<Buffer>,
}

impl Shape {
    /// `operator` counts only for a reduction, and `datatype` for all but a barrier.
    pub(crate) fn of(
        domain: &Domain,
        kind: CollectiveKind,
        datatype: Datatype,
        operator: Operator,
    ) -> Result<Self> {
        let shape = || {
            use OperationKind::{Allreduce, Barrier, Reduce, ReduceScatter};
            let kind = operation_kind(kind)?;
            let element = if kind == Barrier { ElementType::U8 } else { element_type(datatype)? };
            let reduces = matches!(kind, Reduce | Allreduce | ReduceScatter);
            let reduction = if reduces { Some(reduction(operator)?) } else { None };
            let support = domain.nic.collective_support(kind, reduction, element);
            (support != Support::Absent).then_some(Self { kind, element, reduction })
        };
        shape().ok_or(Error::routine(Code::EOPNOTSUPP))
    }

    pub(crate) fn element_bytes(self) -> usize {
        if self.kind == OperationKind::Barrier { 0 } else { self.element.bytes() }
    }

    /// The most elements in any one buffer.
    pub(crate) fn max_count(self) -> usize {
        Collective::MAX_BYTES.checked_div(self.element_bytes()).unwrap_or(0)
    }

    pub(crate) fn has_root(self) -> bool {
        use OperationKind::{Broadcast, Gather, Reduce, Scatter};
        matches!(self.kind, Broadcast | Reduce | Gather | Scatter)
    }
}

impl CollectiveCall<'_> {
    /// The library's form of it for the member at `rank`, and where that member's output goes.
    pub(crate) fn translate(
        &self,
        members: usize,
        rank: Rank,
        root: Rank,
    ) -> Result<(Collective, Buffer)> {
        use OperationKind as Kind;
        let (Shape { kind, element, reduction }, is_root) = (self.shape, rank == root);
        let bytes = self.count.saturating_mul(self.shape.element_bytes());
        let for_all = bytes.saturating_mul(members);
        let (input_bytes, result_bytes) = match kind {
            Kind::Allgather | Kind::Gather => (bytes, for_all),
            Kind::Scatter => (for_all, bytes),
            Kind::ReduceScatter => (bytes, bytes / members),
            _ => (bytes, bytes),
        };
        if input_bytes.max(result_bytes) > Collective::MAX_BYTES {
            let reason = format_args!("one {kind} carries at most 1 GiB; split it");
            return Err(Error::new(Code::EMSGSIZE, reason));
        }
        let (gives, takes) = match kind {
            Kind::Broadcast => (is_root, !is_root),
            Kind::Scatter => (is_root, true),
            Kind::Reduce | Kind::Gather => (true, is_root),
            _ => (true, true),
        };
        let result = (self.result)(if takes { result_bytes } else { 0 })?;
        let input =
            if gives { (self.input)(input_bytes)?.bytes().to_vec() } else { vec![0; input_bytes] };
        let input = Elements::from_bytes(element, input)?;
        let collective = match (kind, reduction) {
            (Kind::Reduce, Some(reduction)) => Collective::reduce(input, reduction, root),
            (Kind::Allreduce, Some(reduction)) => Collective::allreduce(input, reduction),
            (Kind::ReduceScatter, Some(reduction)) => Collective::reduce_scatter(input, reduction),
            (Kind::Broadcast, _) => Collective::broadcast(input, root),
            (Kind::Gather, _) => Collective::gather(input, root),
            (Kind::Allgather, _) => Collective::allgather(input),
            (Kind::Scatter, _) => Collective::scatter(input, root),
            (Kind::AllToAll, _) => Collective::all_to_all(input),
            _ => Collective::barrier(),
        };
        Ok((collective, result))
    }
}

fn operation_kind(kind: CollectiveKind) -> Option<OperationKind> {
    Some(match kind {
        CollectiveKind::BARRIER => OperationKind::Barrier,
        CollectiveKind::BROADCAST => OperationKind::Broadcast,
        CollectiveKind::ALLTOALL => OperationKind::AllToAll,
        CollectiveKind::ALLREDUCE => OperationKind::Allreduce,
        CollectiveKind::ALLGATHER => OperationKind::Allgather,
        CollectiveKind::REDUCE_SCATTER => OperationKind::ReduceScatter,
        CollectiveKind::REDUCE => OperationKind::Reduce,
        CollectiveKind::SCATTER => OperationKind::Scatter,
        CollectiveKind::GATHER => OperationKind::Gather,
        _ => return None,
    })
}

fn element_type(datatype: Datatype) -> Option<ElementType> {
    Some(match datatype {
        Datatype::INT8 => ElementType::I8,
        Datatype::UINT8 => ElementType::U8,
        Datatype::INT16 => ElementType::I16,
        Datatype::UINT16 => ElementType::U16,
        Datatype::INT32 => ElementType::I32,
        Datatype::UINT32 => ElementType::U32,
        Datatype::INT64 => ElementType::I64,
        Datatype::UINT64 => ElementType::U64,
        Datatype::UINT128 => ElementType::U128,
        Datatype::FLOAT => ElementType::F32,
        Datatype::DOUBLE => ElementType::F64,
        Datatype::FLOAT_COMPLEX => ElementType::ComplexF32,
        Datatype::DOUBLE_COMPLEX => ElementType::ComplexF64,
        _ => return None,
    })
}

fn reduction(operator: Operator) -> Option<Reduction> {
    Some(match operator {
        Operator::MIN => Reduction::Min,
        Operator::MAX => Reduction::Max,
        Operator::SUM => Reduction::Sum,
        Operator::PROD => Reduction::Product,
        Operator::LOR => Reduction::LogicalOr,
        Operator::LAND => Reduction::LogicalAnd,
        Operator::LXOR => Reduction::LogicalXor,
        Operator::BOR => Reduction::BitwiseOr,
        Operator::BAND => Reduction::BitwiseAnd,
        Operator::BXOR => Reduction::BitwiseXor,
        _ => return None,
    })
}
