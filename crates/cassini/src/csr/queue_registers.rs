//! The registers that transmit and target queues have alike, picked by queue.

use super::Register;
use super::command_queues::{self as queues, PrefetchPointer, ReadPointer, WritePointer};
use crate::CommandQueueId;

/// One command queue's registers. Where the two kinds of queue differ only in fields that
/// neither driver nor model needs, the transmit queue's layout stands for both.
#[derive(Clone, Copy, Debug)]
pub struct QueueRegisters {
    /// Its ring and owner. The profile fields mean nothing on a target queue.
    pub descriptor: Register<queues::TransmitQueue>,
    /// Resets its internal state. Shared by all queues of its kind.
    pub init: Register<queues::TransmitInit>,
    /// Starts or drains it.
    pub enable: Register<queues::TransmitEnable>,
    /// Its last doorbell value.
    pub write_pointer: Register<WritePointer>,
    /// How far it has been fetched.
    pub prefetch_pointer: Register<PrefetchPointer>,
    /// How far it has been executed.
    pub read_pointer: Register<ReadPointer>,
    /// Its commands that are still under way.
    pub unanswered: Register<queues::TransmitUnanswered>,
}

impl QueueRegisters {
    /// The registers of `queue`.
    #[inline(always)]
    pub fn of(queue: CommandQueueId) -> Self {
        match queue {
            CommandQueueId::Transmit(id) => Self {
                descriptor: queues::TRANSMIT_QUEUES.at(id),
                init: queues::TRANSMIT_INIT,
                enable: queues::TRANSMIT_ENABLE.at(id),
                write_pointer: queues::TRANSMIT_WRITE_POINTER.at(id),
                prefetch_pointer: queues::TRANSMIT_PREFETCH_POINTER.at(id),
                read_pointer: queues::TRANSMIT_READ_POINTER.at(id),
                unanswered: queues::TRANSMIT_UNANSWERED.at(id),
            },
            CommandQueueId::Target(id) => Self {
                descriptor: queues::TARGET_QUEUES.at(id).viewed_as(),
                init: queues::TARGET_INIT.viewed_as(),
                enable: queues::TARGET_ENABLE.at(id).viewed_as(),
                write_pointer: queues::TARGET_WRITE_POINTER.at(id),
                prefetch_pointer: queues::TARGET_PREFETCH_POINTER.at(id),
                read_pointer: queues::TARGET_READ_POINTER.at(id),
                unanswered: queues::TARGET_UNANSWERED.at(id).viewed_as(),
            },
        }
    }
}
