//! One function for each kind of command. Each fills in the fields that follow from the kind: the
//! type, the size, any length, and the opcode where there is only one.

#![expect(clippy::missing_errors_doc, reason = "`PushError` lists them for every function")]

use huygens_cassini::command::{
    CommandHeader, CountingEventCommand, DmaAtomicCommand, DmaCommand, InlineAtomicCommand,
    InlineHeader, InlineMessageCommand, InlinePutCommand, InlineStateCommand, ListCommand,
    MAX_COMMAND_WORDS, MAX_INLINE_RESTRICTED, MAX_INLINE_UNRESTRICTED, QueueCommand,
    SetStateCommand, SmallAtomicPayload, TriggeredDma, UnmatchedDmaCommand,
};
use huygens_cassini::{
    AtomicType, CommandSize, CommandType, CountingEventOpcode, DmaOpcode, Layout, LocalProfileId,
    QueueOpcode, TargetOpcode,
};

use super::{CommandRing, PushError};

impl CommandRing {
    /// A put, get or rendezvous put, as its opcode says.
    #[inline(always)]
    pub fn push_dma(&mut self, command: DmaCommand) -> Result<(), PushError> {
        self.push_words(finish_dma(command).words())
    }

    /// A put or get without matching, as its opcode says. It is always restricted.
    pub fn push_unmatched_dma(&mut self, command: UnmatchedDmaCommand) -> Result<(), PushError> {
        self.push_words(finish_unmatched(command).words())
    }

    /// An atomic or a fetching one, as its opcode says, with its first operand in memory.
    #[inline(always)]
    pub fn push_dma_atomic(&mut self, command: DmaAtomicCommand) -> Result<(), PushError> {
        self.push_words(finish_dma_atomic(command).words())
    }

    /// The state for the inline commands that follow.
    pub fn push_inline_state(&mut self, command: InlineStateCommand) -> Result<(), PushError> {
        let command = command.with_opcode(DmaOpcode::CSTATE).with_length(32);
        self.push_words(typed(command, CommandType::IDC, CommandSize::BYTES_32).words())
    }

    /// An inline put. The NIC takes only 192 of the 224 bytes unless the state is restricted.
    pub fn push_inline_put(
        &mut self,
        command: InlinePutCommand,
        payload: &[u8],
    ) -> Result<(), PushError> {
        let command = command.with_opcode(DmaOpcode::PUT);
        self.push_inline(command.words(), payload, MAX_INLINE_RESTRICTED, CommandSize::BYTES_32)
    }

    /// An inline matched message.
    #[inline(always)]
    pub fn push_inline_message(
        &mut self,
        command: InlineMessageCommand,
        payload: &[u8],
    ) -> Result<(), PushError> {
        let command = command.with_opcode(DmaOpcode::SMALL_MESSAGE);
        let mut padded = [[0; 8]; 4];
        if let Some(room) = padded.as_flattened_mut().get_mut(..payload.len()) {
            room.copy_from_slice(payload);
            let header =
                InlineHeader::from_words(command.words()).with_length(32 + payload.len() as u8);
            let mut words = [0; 8];
            words[..4].copy_from_slice(command.words());
            words[4..].copy_from_slice(&padded.map(u64::from_le_bytes));
            words[0] = typed(header, CommandType::IDC, CommandSize::BYTES_64).words()[0];
            return self.push_sized(CommandSize::BYTES_64, &words);
        }
        self.push_inline(command.words(), payload, MAX_INLINE_UNRESTRICTED, CommandSize::BYTES_64)
    }

    /// An inline atomic or a fetching one, as its opcode says, in the smaller form that holds it.
    pub fn push_inline_atomic(&mut self, command: InlineAtomicCommand) -> Result<(), PushError> {
        let is_large = command.opcode() == DmaOpcode::FETCHING_ATOMIC
            || command.function().has_second_operand()
            || command.atomic_type() == AtomicType::DOUBLE_COMPLEX;
        if is_large {
            return self.push_words(
                typed(command.with_length(64), CommandType::IDC, CommandSize::BYTES_64).words(),
            );
        }
        let header = InlineHeader::from_words(command.words()).with_length(32);
        let payload = SmallAtomicPayload::new()
            .with_amo_op(command.atomic_op())
            .with_amo_type(command.atomic_type())
            .with_op1_word1(command.op1_word1());
        self.push_joined(
            typed(header, CommandType::IDC, CommandSize::BYTES_32).words(),
            payload.words(),
        )
    }

    /// Holds back the commands that follow until all earlier ones have been answered.
    #[inline]
    pub fn push_fence(&mut self) -> Result<(), PushError> {
        self.push_words(&queue_command(QueueOpcode::FENCE).words()[..1])
    }

    /// Makes the commands that follow use another of the group's profiles.
    pub fn push_profile_change(&mut self, profile: LocalProfileId) -> Result<(), PushError> {
        // The hardware wants it at the start of an aligned pair of slots, with a no-op after it.
        let change = queue_command(QueueOpcode::LCID).with_lcid(profile);
        let mut words = [0; 9];
        (words[0], words[8]) = (change.words()[0], queue_command(QueueOpcode::NOOP).words()[0]);
        self.push_sized(CommandSize::BYTES_128, &words)
    }

    /// An append, search or unlink, as its opcode says.
    #[inline]
    pub fn push_list(&mut self, command: ListCommand) -> Result<(), PushError> {
        self.push_words(typed(command, CommandType::CQ, CommandSize::BYTES_64).words())
    }

    /// A change of a portal's state.
    pub fn push_set_state(&mut self, command: SetStateCommand) -> Result<(), PushError> {
        let command = command.with_opcode(TargetOpcode::SETSTATE);
        self.push_words(typed(command, CommandType::CQ, CommandSize::BYTES_64).words())
    }

    /// An operation on a counting event, as its opcode says.
    pub fn push_counting_event(&mut self, command: CountingEventCommand) -> Result<(), PushError> {
        self.push_words(typed(command, CommandType::CT, CommandSize::BYTES_64).words())
    }

    /// A DMA command that waits until `trigger`'s counting event reaches its threshold.
    pub fn push_triggered(
        &mut self,
        trigger: CountingEventCommand,
        dma: TriggeredDma,
    ) -> Result<(), PushError> {
        let trigger = trigger.with_opcode(CountingEventOpcode::TRIG_DMA);
        let trigger = typed(trigger, CommandType::CT, CommandSize::BYTES_128);
        let mut push = |inner: &[u64]| self.push_joined(trigger.words(), inner);
        match dma {
            TriggeredDma::Unmatched(command) => push(finish_unmatched(command).words()),
            TriggeredDma::Dma(command) => push(finish_dma(command).words()),
            TriggeredDma::Atomic(command) => push(finish_dma_atomic(command).words()),
        }
    }

    fn push_joined(&mut self, head: &[u64], tail: &[u64]) -> Result<(), PushError> {
        let mut words = [0; MAX_COMMAND_WORDS];
        words[..head.len()].copy_from_slice(head);
        words[head.len()..][..tail.len()].copy_from_slice(tail);
        self.push_words(&words[..head.len() + tail.len()])
    }

    fn push_inline(
        &mut self,
        header: &[u64],
        payload: &[u8],
        limit: usize,
        least: CommandSize,
    ) -> Result<(), PushError> {
        let length = 8 * header.len() + payload.len();
        let size =
            CommandSize::holding(length.max(least.bytes())).filter(|_| payload.len() <= limit);
        let size = size.ok_or(PushError::TooLong { length: payload.len(), limit })?;
        let mut words = [0; MAX_COMMAND_WORDS];
        words[..header.len()].copy_from_slice(header);
        words[0] = typed(
            InlineHeader::from_words(header).with_length(length as u8),
            CommandType::IDC,
            size,
        )
        .words()[0];
        for (word, bytes) in words[header.len()..].iter_mut().zip(payload.chunks(8)) {
            let mut padded = [0; 8];
            padded[..bytes.len()].copy_from_slice(bytes);
            *word = u64::from_le_bytes(padded);
        }
        self.push_words(&words[..length.div_ceil(8)])
    }
}

/// Sets the type and size in a command's first byte.
#[inline]
fn typed<L: Layout>(mut command: L, family: CommandType, size: CommandSize) -> L {
    let header =
        CommandHeader::from_words(command.words()).with_cmd_type(family).with_cmd_size(size);
    command.words_mut()[0] = header.words()[0];
    command
}

#[inline]
fn queue_command(opcode: QueueOpcode) -> QueueCommand {
    typed(QueueCommand::new().with_opcode(opcode), CommandType::CQ, CommandSize::BYTES_64)
}

#[inline]
fn finish_dma(command: DmaCommand) -> DmaCommand {
    typed(command, CommandType::DMA, CommandSize::BYTES_64)
}

fn finish_unmatched(command: UnmatchedDmaCommand) -> UnmatchedDmaCommand {
    typed(command.with_restricted(true), CommandType::DMA, CommandSize::BYTES_32)
}

#[inline(always)]
fn finish_dma_atomic(command: DmaAtomicCommand) -> DmaAtomicCommand {
    let length = command.atomic_type().bytes().unwrap_or(0) as u32;
    typed(command.with_request_len(length), CommandType::DMA, CommandSize::BYTES_128)
}
