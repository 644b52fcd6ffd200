//! Which atomic operations exist for which types.

use crate::{AtomicOperation as Operation, AtomicType, Comparison};

impl AtomicType {
    /// The size of one operand in bytes, or `None` for an undefined type.
    #[inline]
    pub const fn bytes(self) -> Option<usize> {
        match self {
            Self::INT8 | Self::UINT8 => Some(1),
            Self::INT16 | Self::UINT16 => Some(2),
            Self::INT32 | Self::UINT32 | Self::FLOAT => Some(4),
            Self::INT64 | Self::UINT64 | Self::DOUBLE | Self::FLOAT_COMPLEX => Some(8),
            Self::DOUBLE_COMPLEX | Self::UINT128 => Some(16),
            _ => None,
        }
    }

    /// Whether this is an integer of at most 64 bits.
    #[inline]
    pub const fn is_word_integer(self) -> bool {
        self.0 <= Self::UINT64.0
    }
}

/// What an atomic request computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AtomicFunction {
    /// The operation.
    pub operation: Operation,
    /// The type of the target and of the operands.
    pub operand_type: AtomicType,
    /// For a compare-and-swap, how operand 2 must relate to the target.
    pub comparison: Comparison,
}

impl AtomicFunction {
    /// Whether the hardware has this combination.
    #[inline]
    pub const fn is_supported(self) -> bool {
        let integer = self.operand_type.is_word_integer();
        let ordered =
            integer || matches!(self.operand_type, AtomicType::FLOAT | AtomicType::DOUBLE);
        let number = ordered
            || matches!(self.operand_type, AtomicType::FLOAT_COMPLEX | AtomicType::DOUBLE_COMPLEX);
        match self.operation {
            Operation::MIN | Operation::MAX => ordered,
            Operation::SUM | Operation::SWAP => number,
            Operation::LOR
            | Operation::LAND
            | Operation::LXOR
            | Operation::BOR
            | Operation::BAND
            | Operation::BXOR
            | Operation::AXOR => integer,
            Operation::CSWAP => match self.comparison {
                Comparison::EQ => self.operand_type.bytes().is_some(),
                Comparison::NE => number,
                Comparison::LE | Comparison::LT | Comparison::GE | Comparison::GT => ordered,
                _ => false,
            },
            _ => false,
        }
    }

    /// Whether the operation takes a second operand.
    #[inline]
    pub const fn has_second_operand(self) -> bool {
        matches!(self.operation, Operation::CSWAP | Operation::AXOR)
    }
}
