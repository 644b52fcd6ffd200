//! Commands, and the geometry of the rings that hold them.

mod control;
mod dma;
mod inline;
mod parse;

pub use control::*;
pub use dma::*;
pub use inline::*;
pub use parse::{Command, CommandError, InlinePayload, TriggeredDma};

use crate::atomic::AtomicFunction;

/// The unit in which the hardware's ring pointers count.
pub const SLOT_BYTES: usize = 64;
/// The size of the smallest command, and the unit in which software counts.
pub const HALF_SLOT_BYTES: usize = 32;
/// The size of the largest command, in 64-bit words.
pub const MAX_COMMAND_WORDS: usize = 32;
/// Slots below this one hold the status. Both pointers start here and wrap to here.
pub const FIRST_SLOT: u32 = 4;
/// The fewest slots that a ring can have: one page.
pub const MIN_SLOTS: u32 = 64;
/// The most slots that a ring can have.
pub const MAX_SLOTS: u32 = 65536;
/// The largest inline payload of a restricted put.
pub const MAX_INLINE_RESTRICTED: usize = 224;
/// The largest inline payload of an unrestricted put or a message.
pub const MAX_INLINE_UNRESTRICTED: usize = 192;
/// The largest `remote_offset`, and the largest list entry.
pub const MAX_REMOTE_OFFSET: u64 = (1 << 56) - 1;

macro_rules! atomic_commands {
    ($($command:ty),*) => {$(
        impl $command {
            /// What the atomic computes.
            #[inline]
            pub fn function(&self) -> AtomicFunction {
                AtomicFunction {
                    operation: self.atomic_op(),
                    operand_type: self.atomic_type(),
                    comparison: self.cswap_op(),
                }
            }

            /// Sets what the atomic computes.
            #[inline]
            #[must_use]
            pub fn with_function(self, function: AtomicFunction) -> Self {
                self.with_atomic_op(function.operation)
                    .with_atomic_type(function.operand_type)
                    .with_cswap_op(function.comparison)
            }

            /// Operand 2, in the low bits.
            #[inline]
            pub fn second_operand(&self) -> u128 {
                u128::from(self.op2_word2()) << 64 | u128::from(self.op2_word1())
            }

            /// Sets operand 2.
            #[inline]
            #[must_use]
            pub fn with_second_operand(self, operand: u128) -> Self {
                self.with_op2_word1(operand as u64).with_op2_word2((operand >> 64) as u64)
            }
        }
    )*};
}
atomic_commands!(InlineAtomicCommand, DmaAtomicCommand);

impl InlineAtomicCommand {
    /// Operand 1, in the low bits.
    pub fn first_operand(&self) -> u128 {
        u128::from(self.op1_word2()) << 64 | u128::from(self.op1_word1())
    }

    /// Sets operand 1.
    #[must_use]
    pub fn with_first_operand(self, operand: u128) -> Self {
        self.with_op1_word1(operand as u64).with_op1_word2((operand >> 64) as u64)
    }
}
