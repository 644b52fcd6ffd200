//! Checks a transmit command against what its queue's resource group owns, and turns every form
//! of put, get and atomic into one description of a message.

use huygens_cassini::atomic::AtomicFunction;
use huygens_cassini::command::{
    Command, DmaAtomicCommand, DmaCommand, InlineAtomicCommand, InlineHeader, InlineStateCommand,
    MAX_INLINE_UNRESTRICTED, QueueCommand, UnmatchedDmaCommand,
};
use huygens_cassini::csr::command_queues::{self as block, Profile};
use huygens_cassini::csr::outbound_engine;
use huygens_cassini::{
    ContextId, CountingEventId, Destination, DmaOpcode, EventQueueId, Layout, LocalContextId,
    LocalProfileId, NicAddress, QueueOpcode, ResourceGroupId, ReturnCode, TransmitQueueId,
};
use huygens_sim_fabric::{PacketTag, PutForm, Request, RequestKind, Sequence};

use crate::Nic;
use crate::command_queues::{Halt, Queue};
use crate::completion::Completion;
use crate::counting::Tally;
use crate::outbound::Buffer;
use crate::payload::Payload;

/// A command of any form that sends a message. Inline commands are recast as DMA commands.
struct Message {
    command: DmaCommand,
    function: Option<AtomicFunction>,
    is_small: bool,
    /// Where the payload or first operand is read, unless it is inline.
    source: Option<(LocalContextId, NicAddress)>,
    /// Where fetched data is written.
    sink: (LocalContextId, NicAddress),
}

impl Nic {
    #[inline(never)]
    pub(crate) fn run_transmit_command(
        &mut self,
        id: TransmitQueueId,
        queue: &mut Queue,
        command: &Command<'_>,
    ) -> Result<(), Halt> {
        let (state, inline) = (queue.inline_state, &mut queue.transmission.inline);
        inline.clear();
        let message = match *command {
            Command::Padding => return Ok(()),
            Command::Queue(command) => return self.run_queue_command(id, &command),
            Command::InlineState(state) => {
                queue.inline_state = state;
                return Ok(());
            }
            Command::CountingEvent(command) => return self.run_counting_command(id, command, None),
            Command::TriggeredDma(trigger, dma) => {
                return self.run_counting_command(id, trigger, Some(dma));
            }
            Command::Dma(command) => return self.run_dma(id, queue, command),
            Command::UnmatchedDma(command) => unmatched(&command),
            Command::DmaAtomic(command) => dma_atomic(&command, inline),
            Command::InlinePut(command, payload) => {
                if !state.restricted() && payload.bytes().len() > MAX_INLINE_UNRESTRICTED {
                    return Err(ReturnCode::CMD_INVALID_ARG.into());
                }
                inline.set(&payload);
                from_inline(&state, &InlineHeader::from_words(command.words()), inline.len())
            }
            Command::InlineMessage(command, payload) => {
                inline.set(&payload);
                let header =
                    InlineHeader::new().with_opcode(DmaOpcode::PUT).with_dfa(command.dfa());
                let mut message = from_inline(&state, &header, inline.len());
                message.command = (message.command.with_restricted(false))
                    .with_match_bits(command.match_bits())
                    .with_header_data(command.header_data())
                    .with_user_ptr(command.user_ptr());
                // Compiled knowing its form, it is spared most of the checks.
                return self.accept_message(id, queue, &Message { is_small: true, ..message });
            }
            Command::SmallAtomic(header, payload) => {
                let command = InlineAtomicCommand::from_words(header.words())
                    .with_atomic_op(payload.amo_op())
                    .with_atomic_type(payload.amo_type())
                    .with_op1_word1(payload.op1_word1());
                inline_atomic(&state, &command, inline)
            }
            Command::InlineAtomic(command) => inline_atomic(&state, &command, inline),
            // Target commands do not belong here.
            _ => return Err(ReturnCode::OP_VIOLATION.into()),
        };
        self.accept_message(id, queue, &message)
    }

    #[inline(always)]
    pub(crate) fn run_dma(
        &mut self,
        id: TransmitQueueId,
        queue: &mut Queue,
        command: DmaCommand,
    ) -> Result<(), Halt> {
        if command.opcode() == DmaOpcode::RENDEZVOUS_PUT && command.restricted() {
            return Err(ReturnCode::CMD_INVALID_ARG.into());
        }
        queue.transmission.inline.clear();
        self.accept_message(id, queue, &dma(command))
    }

    fn run_queue_command(
        &mut self,
        id: TransmitQueueId,
        command: &QueueCommand,
    ) -> Result<(), Halt> {
        if command.opcode() == QueueOpcode::FENCE {
            let unanswered = self.registers.get(block::TRANSMIT_UNANSWERED.at(id)).mem_q_ack_ctr();
            return if unanswered == 0 { Ok(()) } else { Err(Halt::Wait) };
        }
        let descriptor = self.registers.get(block::TRANSMIT_QUEUES.at(id));
        self.profile_of(descriptor.mem_q_rgid(), command.lcid())?;
        self.registers
            .set(block::TRANSMIT_QUEUES.at(id), descriptor.with_mem_q_lcid(command.lcid()));
        Ok(())
    }

    #[inline(always)]
    fn accept_message(
        &mut self,
        id: TransmitQueueId,
        queue: &mut Queue,
        message: &Message,
    ) -> Result<(), Halt> {
        let command = &message.command;
        let descriptor = self.registers.get(block::TRANSMIT_QUEUES.at(id));
        let group = descriptor.mem_q_rgid();
        let profile = self.profile_of(group, descriptor.mem_q_lcid())?;
        self.check_event_queue(group, command.eq())?;
        self.check_counting_event(group, command.ct())?;
        let kind = match command.opcode() {
            DmaOpcode::GET => RequestKind::Get,
            DmaOpcode::ATOMIC => RequestKind::Atomic,
            DmaOpcode::FETCHING_ATOMIC => RequestKind::FetchingAtomic,
            _ => RequestKind::Put,
        };
        // A zero-length message needs no local buffer.
        let has_data = command.request_len() > 0;
        let source = self.buffer_at(group, message.source.filter(|_| has_data && kind.writes()))?;
        let sink = self.buffer_at(group, (has_data && kind.fetches()).then_some(message.sink))?;
        // A triggered queue has its pool in place of a prefetch queue.
        let is_triggered = || self.registers.get(block::TRANSMIT_CLASS.at(id)).mem_q_trig();
        let prefetch_queue = Some(descriptor.mem_q_pfq()).filter(|&it| it == 0 || !is_triggered());
        if !self.readiness().can_send(prefetch_queue.unwrap_or(0)) {
            return Err(Halt::Wait);
        }
        let (form, bytes) = form_of(message);
        let tally = |is_wanted| Tally::new(command.ct(), is_wanted, command.event_ct_bytes());
        let counts_answer =
            if kind.fetches() { command.event_ct_reply() } else { command.event_ct_ack() };
        let completion = Completion {
            queue: Some(id),
            event_queue: command.eq(),
            user_pointer: command.user_ptr(),
            kind,
            reports_send: kind.writes() && !command.event_send_disable(),
            reports_success: !command.event_success_disable(),
            is_high_rate: profile.hrp_vld() && command.restricted() && !kind.fetches(),
            send_tally: tally(kind.writes() && command.event_ct_send()),
            answer_tally: tally(counts_answer),
            bytes,
        };
        let (slot, tag) = self.open_message(completion).ok_or(Halt::Wait)?;
        self.note_command(tag, command.user_ptr());
        let request = Request {
            tag: PacketTag::new(),
            sequence: Sequence::NONE,
            source: self.registers.get(outbound_engine::SOURCE_NODE).nid(),
            network: profile.vni(),
            destination: Destination {
                address: command.dfa(),
                index_extension: command.index_ext(),
            },
            kind,
            restricted: command.restricted(),
            flush: command.flush(),
            source_error: false,
            form,
            message: tag,
            message_bytes: bytes,
            message_offset: 0,
            packets: 1,
            payload_bytes: 0,
            remote_offset: command.remote_offset(),
            initiator: command.initiator(),
            match_bits: command.match_bits(),
            header_data: command.header_data(),
            function: message.function.unwrap_or(DmaAtomicCommand::new().function()),
        };
        queue.transmission.start(slot, request, source, sink);
        Ok(())
    }

    #[inline(always)]
    fn buffer_at(
        &self,
        group: ResourceGroupId,
        place: Option<(LocalContextId, NicAddress)>,
    ) -> Result<Option<Buffer>, ReturnCode> {
        let Some((local, address)) = place else { return Ok(None) };
        Ok(Some(Buffer { context: self.context_of(group, local)?, address }))
    }

    #[inline(always)]
    fn profile_of(
        &self,
        group: ResourceGroupId,
        local: LocalProfileId,
    ) -> Result<Profile, ReturnCode> {
        let slot = group.index() * LocalProfileId::COUNT + local.index();
        let id = self.registers.get(block::GROUP_PROFILES.at(slot)).cid();
        let profile = self.registers.get(block::PROFILES.at(id));
        owned(id.get() != 0 && profile.valid()).map(|()| profile)
    }

    #[inline(always)]
    pub(crate) fn context_of(
        &self,
        group: ResourceGroupId,
        local: LocalContextId,
    ) -> Result<ContextId, ReturnCode> {
        let slot = group.index() * LocalContextId::COUNT + local.index();
        let context = self.registers.get(block::GROUP_CONTEXTS.at(slot)).ac();
        owned(context != ContextId::ZERO).map(|()| context)
    }

    #[inline(always)]
    pub(crate) fn check_event_queue(
        &self,
        group: ResourceGroupId,
        id: EventQueueId,
    ) -> Result<(), ReturnCode> {
        owned(id.get() == 0 || self.registers.get(block::EVENT_QUEUE_OWNER.at(id)).rgid() == group)
    }

    #[inline(always)]
    pub(crate) fn check_counting_event(
        &self,
        group: ResourceGroupId,
        id: CountingEventId,
    ) -> Result<(), ReturnCode> {
        owned(
            id.get() == 0 || self.registers.get(block::COUNTING_EVENT_OWNER.at(id)).rgid() == group,
        )
    }
}

#[inline]
pub(crate) fn owned(is_owned: bool) -> Result<(), ReturnCode> {
    if is_owned { Ok(()) } else { Err(ReturnCode::PERM_VIOLATION) }
}

/// The form of a message's header, and how many bytes it sends or asks for.
#[inline(always)]
fn form_of(Message { command, is_small, .. }: &Message) -> (PutForm, u32) {
    let total_bytes = command.request_len();
    if command.opcode() != DmaOpcode::RENDEZVOUS_PUT {
        return (if *is_small { PutForm::Small } else { PutForm::Plain }, total_bytes);
    }
    let (id, offset_is_for_get) = (command.rendezvous_id(), command.use_offset_for_get());
    (
        PutForm::Rendezvous { id, total_bytes, offset_is_for_get },
        command.eager_length().min(total_bytes),
    )
}

#[inline(always)]
fn dma(command: DmaCommand) -> Message {
    let buffer = (command.lac(), command.local_addr());
    Message { command, function: None, is_small: false, source: Some(buffer), sink: buffer }
}

/// HPE's header says that only its failures give events, but HPE's tools wait for its ACK.
fn unmatched(command: &UnmatchedDmaCommand) -> Message {
    let is_get = command.opcode() == DmaOpcode::NOMATCH_GET;
    dma(DmaCommand::from_words(command.words())
        .with_opcode(if is_get { DmaOpcode::GET } else { DmaOpcode::PUT })
        .with_restricted(true))
}

#[inline]
fn dma_atomic(command: &DmaAtomicCommand, inline: &mut Payload) -> Message {
    let function = command.function();
    if function.has_second_operand() {
        push_operand(inline, command.second_operand(), function);
    }
    Message {
        function: Some(function),
        sink: (command.write_lac(), command.local_write_addr()),
        ..dma(DmaCommand::from_words(command.words()))
    }
}

#[inline(always)]
fn from_inline(state: &InlineStateCommand, header: &InlineHeader, length: usize) -> Message {
    let command = DmaCommand::new()
        .with_opcode(header.opcode())
        .with_dfa(header.dfa())
        .with_remote_offset(header.remote_offset())
        .with_request_len(length as u32)
        .with_index_ext(state.index_ext())
        .with_event_send_disable(state.event_send_disable())
        .with_event_success_disable(state.event_success_disable())
        .with_restricted(state.restricted())
        .with_flush(state.flush())
        .with_initiator(state.initiator())
        .with_user_ptr(state.user_ptr())
        .with_ct(state.ct())
        .with_event_ct_send(state.event_ct_send())
        .with_event_ct_ack(state.event_ct_ack())
        .with_event_ct_reply(state.event_ct_reply())
        .with_event_ct_bytes(state.event_ct_bytes())
        .with_eq(state.eq());
    Message { source: None, ..dma(command) }
}

fn inline_atomic(
    state: &InlineStateCommand,
    command: &InlineAtomicCommand,
    inline: &mut Payload,
) -> Message {
    let function = command.function();
    push_operand(inline, command.first_operand(), function);
    let length = inline.len();
    if function.has_second_operand() {
        push_operand(inline, command.second_operand(), function);
    }
    Message {
        function: Some(function),
        sink: (state.write_lac(), command.local_addr()),
        ..from_inline(state, &InlineHeader::from_words(command.words()), length)
    }
}

#[inline]
fn push_operand(inline: &mut Payload, operand: u128, function: AtomicFunction) {
    inline.push_operand(operand, function.operand_type.bytes().unwrap_or(0));
}
