//! What a simulated NIC can tell of a message's way, and a card cannot.

use std::fmt::Debug;

use huygens_cassini::{NodeId, ReturnCode};

/// One step of a message through a NIC. A message has a number among those of its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Milestone {
    /// Software has rung the doorbell of a transmit queue.
    Doorbell,
    /// The NIC has read a command with this user pointer, and made a message of it.
    Command { message: u16, user_pointer: u64 },
    /// The NIC has served a node's packet or burst, and written or read this much host memory.
    Served {
        message: u16,
        from: NodeId,
        bytes: usize,
        writes: bool,
        is_last: bool,
        code: ReturnCode,
    },
}

/// Is told of milestones. It may read the time, and must use no other part of the bus.
pub trait Observer: Debug + Send + Sync {
    /// The NIC is about to be stepped.
    fn step_begins(&self);

    /// The NIC has passed a milestone in that step.
    fn see(&self, milestone: Milestone);
}
