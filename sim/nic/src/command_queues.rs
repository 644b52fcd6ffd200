//! The command queue block: doorbells, fetching from the rings, and the status write-back.

use huygens_bus::BusAddress;
use huygens_cassini::bar::LowLatencyLaunch;
use huygens_cassini::command::{
    Command, CommandError, CommandHeader, CommandQueueStatus, FIRST_SLOT, HALF_SLOT_BYTES,
    InlineStateCommand, MAX_COMMAND_WORDS, SLOT_BYTES,
};
use huygens_cassini::csr::command_queues::{
    self as block, PrefetchPointer, ReadPointer, TargetInit, TransmitInit, TransmitQueue,
    WritePointer,
};
use huygens_cassini::csr::{QueueRegisters, errors, telemetry};
use huygens_cassini::event::CommandFailureEvent;
use huygens_cassini::translation::PAGE_SHIFT;
use huygens_cassini::{
    CommandQueueId, ContextId, EventSize, EventType, Layout, ReturnCode, TargetQueueId,
    TransmitQueueId,
};
use huygens_sim_fabric::Cable;
use huygens_sim_host::Host;

use crate::dma::Fault;
use crate::outbound::{Sending, Transmission};
use crate::registers::Location;
use crate::{Defect, Nic};

/// The most commands and packets that one queue handles in a step.
const TURN: usize = 64;
const HALF_SLOT_WORDS: usize = HALF_SLOT_BYTES / 8;

#[derive(Debug)]
pub(crate) struct CommandQueues {
    /// By launch index. A queue exists once software has initialised it.
    queues: Vec<Option<Box<Queue>>>,
    /// The queues that may have work, those that have waited longest first.
    active: Vec<CommandQueueId>,
    /// During a step, the active queues that have had their way and so go to the back.
    served: Vec<CommandQueueId>,
}

impl Default for CommandQueues {
    fn default() -> Self {
        let queues = std::iter::repeat_with(|| None).take(CommandQueueId::COUNT).collect();
        Self { queues, active: Vec::new(), served: Vec::new() }
    }
}

/// What the hardware keeps for one queue, apart from its registers.
#[derive(Debug)]
pub(crate) struct Queue {
    pub(crate) id: CommandQueueId,
    /// The next command, in half slots.
    read: u32,
    /// The status word, as it is or will be in host memory.
    status: CommandQueueStatus,
    is_status_stale: bool,
    is_active: bool,
    pub(crate) inline_state: InlineStateCommand,
    pub(crate) transmission: Transmission,
}

/// Why a command was not consumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    /// Fetch it again in a later step.
    Wait,
    /// It is wrong, and the queue stops.
    Refused(ReturnCode),
}

impl From<ReturnCode> for Halt {
    fn from(code: ReturnCode) -> Self {
        Self::Refused(code)
    }
}

impl From<Fault> for Halt {
    #[inline]
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::NotYet => Self::Wait,
            Fault::Failed(code) => Self::Refused(code),
        }
    }
}

impl Queue {
    fn has_failed(&self) -> bool {
        self.status.return_code() != ReturnCode::OK
    }
}

impl Nic {
    /// A store to a queue's launch page.
    #[inline(always)]
    pub(crate) fn launch(&mut self, id: CommandQueueId, offset: u32, value: u64) {
        let registers = QueueRegisters::of(id);
        let slots = u64::from(self.registers.get(registers.descriptor).mem_q_max_ptr()) + 1;
        let is_transmit = matches!(id, CommandQueueId::Transmit(_));
        let pointer = match LowLatencyLaunch::at(offset) {
            _ if !is_transmit && self.defects.has(Defect::DeafTargetQueues) => return,
            None if offset == 0 => value,
            // The copy is only a hint. Its last word moves the pointer, and the ring is read.
            Some(form) if is_transmit => {
                if !(offset + 8).is_multiple_of(form.slots_copied() * SLOT_BYTES as u32) {
                    return;
                }
                let current = self.registers.get(registers.write_pointer).mem_q_wr_ptr();
                let moved = u64::from(current) + u64::from(form.slots_launched());
                if moved >= slots { moved - slots + u64::from(FIRST_SLOT) } else { moved }
            }
            _ => return self.raise(errors::INVALID_LAUNCH_WRITE),
        };
        if !(FIRST_SLOT.into()..slots).contains(&pointer) {
            return self.raise(errors::BAD_WRITE_POINTER);
        }
        let pointer = WritePointer::new().with_mem_q_wr_ptr(pointer as u16);
        self.registers.set(registers.write_pointer, pointer);
        self.activate(id);
    }

    #[inline(always)]
    pub(crate) fn activate(&mut self, id: CommandQueueId) {
        let commands = &mut self.blocks.commands;
        if let Some(queue) = &mut commands.queues[id.launch_index()]
            && !std::mem::replace(&mut queue.is_active, true)
        {
            commands.active.push(id);
        }
    }

    pub(crate) fn wake_transmit_queue(&mut self, at: Location, _: u64) {
        self.activate(CommandQueueId::Transmit(TransmitQueueId::wrapping(at.entry)));
    }

    pub(crate) fn wake_target_queue(&mut self, at: Location, _: u64) {
        self.activate(CommandQueueId::Target(TargetQueueId::wrapping(at.entry)));
    }

    pub(crate) fn init_transmit_queue(&mut self, _: Location, value: u64) {
        let index = TransmitInit::from_words(&[value]).cq_handle().into();
        self.init_queue(CommandQueueId::Transmit(TransmitQueueId::wrapping(index)));
    }

    pub(crate) fn init_target_queue(&mut self, _: Location, value: u64) {
        let index = TargetInit::from_words(&[value]).cq_handle().into();
        self.init_queue(CommandQueueId::Target(TargetQueueId::wrapping(index)));
    }

    fn init_queue(&mut self, id: CommandQueueId) {
        let fresh = Box::new(Queue {
            id,
            read: 2 * FIRST_SLOT,
            status: CommandQueueStatus::new()
                .with_rd_ptr(FIRST_SLOT as u16)
                .with_return_code(ReturnCode::OK),
            is_status_stale: false,
            is_active: false,
            inline_state: InlineStateCommand::new(),
            transmission: Transmission::default(),
        });
        self.show_pointers(&fresh);
        self.blocks.commands.active.retain(|&active| active != id);
        if let Some(mut old) = self.blocks.commands.queues[id.launch_index()].replace(fresh) {
            self.abandon(&mut old.transmission);
        }
    }

    #[inline(always)]
    pub(crate) fn run_command_queues(
        &mut self,
        host: &mut impl Host,
        cable: &mut impl Cable,
    ) -> bool {
        !self.blocks.commands.active.is_empty()
            && self.readiness().is_running
            && self.run_active_queues(host, cable)
    }

    #[inline(never)]
    fn run_active_queues(&mut self, host: &mut impl Host, cable: &mut impl Cable) -> bool {
        let (mut worked, mut unserved) = (false, 0);
        for turn in 0..self.blocks.commands.active.len() {
            let id = self.blocks.commands.active[turn];
            let Some(mut queue) = self.blocks.commands.queues[id.launch_index()].take() else {
                continue;
            };
            let was_served = self.take_turn(host, cable, &mut queue);
            worked |= was_served;
            let commands = &mut self.blocks.commands;
            if queue.is_active && was_served {
                commands.served.push(id);
            } else if queue.is_active {
                commands.active[unserved] = id;
                unserved += 1;
            }
            commands.queues[id.launch_index()] = Some(queue);
        }
        let CommandQueues { active, served, .. } = &mut self.blocks.commands;
        active.truncate(unserved);
        if !served.is_empty() {
            active.append(served);
        }
        cable.finish_sending();
        worked
    }

    #[inline(always)]
    fn take_turn(
        &mut self,
        host: &mut impl Host,
        cable: &mut impl Cable,
        queue: &mut Queue,
    ) -> bool {
        let registers = QueueRegisters::of(queue.id);
        let enable = self.registers.get(registers.enable);
        if !enable.txq_enable() || enable.drain() {
            // Draining discards what has not been sent. What has is still answered.
            self.abandon(&mut queue.transmission);
            if let CommandQueueId::Transmit(id) = queue.id {
                self.blocks.counting.discard_fired(id);
            }
            queue.is_active = false;
            return false;
        }
        let descriptor = self.registers.get(registers.descriptor);
        let end = 2 * u32::from(self.registers.get(registers.write_pointer).mem_q_wr_ptr());
        let (mut done, mut buffer) = (0, [0; MAX_COMMAND_WORDS]);
        while done < TURN {
            let went_on = if queue.transmission.is_under_way() {
                self.send_packet(host, cable, &mut queue.transmission) == Sending::Sent
            } else if self.blocks.counting.has_fired()
                && let Some(went_on) = self.run_fired_command(queue, &descriptor)
            {
                went_on
            } else {
                queue.read != end
                    && !queue.has_failed()
                    && self.run_next_command(host, queue, &descriptor, end, &mut buffer)
            };
            if !went_on {
                break;
            }
            done += 1;
        }
        self.show_pointers(queue);
        self.write_back_status(host, queue, &descriptor, end);
        let has_commands = queue.read != end && !queue.has_failed();
        queue.is_active =
            has_commands || queue.is_status_stale || queue.transmission.is_under_way();
        done > 0
    }

    /// Like [`Self::run_next_command`], for a triggered command whose time has come, if any has.
    #[cold]
    fn run_fired_command(&mut self, queue: &mut Queue, descriptor: &TransmitQueue) -> Option<bool> {
        let CommandQueueId::Transmit(id) = queue.id else { return None };
        let command = self.blocks.counting.next_fired(id)?;
        match self.run_transmit_command(id, queue, &command.into()) {
            Ok(()) => {}
            Err(Halt::Wait) => return Some(false),
            Err(Halt::Refused(code)) => self.stop_queue(queue, descriptor, 0, code),
        }
        self.blocks.counting.take_fired(id);
        Some(true)
    }

    /// Returns false if the command has to wait.
    #[inline(always)]
    fn run_next_command(
        &mut self,
        host: &mut impl Host,
        queue: &mut Queue,
        descriptor: &TransmitQueue,
        end: u32,
        buffer: &mut [u64; MAX_COMMAND_WORDS],
    ) -> bool {
        buffer[0] = 0;
        let outcome = match self.fetch(host, queue.read, descriptor, end, buffer) {
            Ok(halves) => self.run_command(queue, descriptor, buffer).map(|()| halves),
            halt => halt,
        };
        let is_target = matches!(queue.id, CommandQueueId::Target(_));
        match outcome {
            Ok(halves) => {
                self.count(if is_target {
                    telemetry::TARGET_COMMANDS
                } else {
                    telemetry::TRANSMIT_COMMANDS
                });
                queue.read += halves;
                if queue.read / 2 > descriptor.mem_q_max_ptr().into() {
                    queue.read = 2 * FIRST_SLOT;
                }
            }
            Err(Halt::Wait) => return false,
            Err(Halt::Refused(code)) => self.stop_queue(queue, descriptor, buffer[0], code),
        }
        true
    }

    #[inline(never)]
    fn run_command(
        &mut self,
        queue: &mut Queue,
        descriptor: &TransmitQueue,
        words: &[u64; MAX_COMMAND_WORDS],
    ) -> Result<(), Halt> {
        // The commonest command is spared the detour that serves all forms.
        if let (CommandQueueId::Transmit(id), Some(command)) = (queue.id, Command::as_dma(words)) {
            return self.run_dma(id, queue, command);
        }
        self.run_any_command(queue, descriptor, words)
    }

    #[inline(never)]
    fn run_any_command(
        &mut self,
        queue: &mut Queue,
        descriptor: &TransmitQueue,
        words: &[u64; MAX_COMMAND_WORDS],
    ) -> Result<(), Halt> {
        let command = Command::parse(words).map_err(|error| match error {
            CommandError::UnknownOpcode { .. } => ReturnCode::OP_VIOLATION,
            _ => ReturnCode::CMD_INVALID_ARG,
        })?;
        match queue.id {
            CommandQueueId::Transmit(id) => self.run_transmit_command(id, queue, &command),
            CommandQueueId::Target(_) => self.run_target_command(descriptor.mem_q_rgid(), &command),
        }
    }

    /// Reads the command at half slot `at`, and returns its size in half slots.
    #[inline(always)]
    fn fetch(
        &mut self,
        host: &mut impl Host,
        at: u32,
        descriptor: &TransmitQueue,
        end: u32,
        buffer: &mut [u64; MAX_COMMAND_WORDS],
    ) -> Result<u32, Halt> {
        let address = ring_address(descriptor).offset(u64::from(at) * HALF_SLOT_BYTES as u64);
        // Software launches whole slots, so the rest of this one can be read with its start.
        let context = descriptor.mem_q_acid();
        let read_words = if at.is_multiple_of(2) {
            self.read_ring(host, context, address, &mut buffer[..2 * HALF_SLOT_WORDS])?;
            2 * HALF_SLOT_WORDS
        } else {
            self.read_ring(host, context, address, &mut buffer[..HALF_SLOT_WORDS])?;
            HALF_SLOT_WORDS
        };
        let words = Command::size_of(buffer[0]).bytes() / 8;
        let halves = (words / HALF_SLOT_WORDS) as u32;
        if at & (halves - 1) != 0 {
            return Err(ReturnCode::CMD_ALIGN_ERROR.into());
        }
        if at < end && end < at + halves {
            return Err(Halt::Wait);
        }
        if words > read_words {
            let rest = address.offset(8 * read_words as u64);
            self.read_ring(host, context, rest, &mut buffer[read_words..words])?;
        }
        Ok(halves)
    }

    #[inline(always)]
    fn read_ring(
        &mut self,
        host: &mut impl Host,
        context: ContextId,
        address: BusAddress,
        words: &mut [u64],
    ) -> Result<(), Fault> {
        self.check_bus(context)?;
        self.judge_access(host.read_words(address, words), errors::RING_ACCESS_FAILED)
    }

    #[cold]
    fn stop_queue(
        &mut self,
        queue: &mut Queue,
        descriptor: &TransmitQueue,
        first_word: u64,
        code: ReturnCode,
    ) {
        let is_target = matches!(queue.id, CommandQueueId::Target(_));
        self.count(if is_target {
            telemetry::TARGET_COMMAND_FAILURES
        } else {
            telemetry::TRANSMIT_COMMAND_FAILURES
        });
        queue.status = queue
            .status
            .with_return_code(code)
            .with_fail_command(first_word as u8)
            .with_fail_loc_32(queue.read % 2 == 1);
        queue.is_status_stale = true;
        let header = CommandHeader::from_words(&[first_word]);
        let event = CommandFailureEvent::new()
            .with_event_size(EventSize::BYTES_16)
            .with_event_type(EventType::COMMAND_FAILURE)
            .with_return_code(code)
            .with_cq_id(queue.id.index() as u16)
            .with_is_target(is_target)
            .with_fail_loc((queue.read / 2) as u16)
            .with_fail_cmd_type(header.cmd_type())
            .with_fail_cmd_size(header.cmd_size())
            .with_fail_opcode(header.opcode());
        self.post_event(descriptor.mem_q_eq(), &event);
    }

    #[inline(always)]
    fn show_pointers(&mut self, queue: &Queue) {
        let (registers, slot) = (QueueRegisters::of(queue.id), (queue.read / 2) as u16);
        self.registers.set(registers.read_pointer, ReadPointer::new().with_mem_q_rd_ptr(slot));
        self.registers
            .set(registers.prefetch_pointer, PrefetchPointer::new().with_mem_q_pre_ptr(slot));
    }

    #[inline(always)]
    fn write_back_status(
        &mut self,
        host: &mut impl Host,
        queue: &mut Queue,
        descriptor: &TransmitQueue,
        end: u32,
    ) {
        let policies = self.registers.get(block::WRITE_BACK_POLICIES);
        let (shift, when_empty) = policies.policy(descriptor.mem_q_policy());
        let (slot, shown) = ((queue.read / 2) as u16, queue.status.rd_ptr());
        let is_due =
            slot >> shift != shown >> shift || slot < shown || when_empty && queue.read == end;
        if queue.is_status_stale || is_due && slot != shown {
            queue.status = queue.status.with_rd_ptr(slot);
            let write = || host.write_words(ring_address(descriptor), queue.status.words());
            let outcome = self.on_bus(descriptor.mem_q_acid(), errors::RING_ACCESS_FAILED, write);
            queue.is_status_stale = outcome == Err(Fault::NotYet);
        }
    }
}

/// Rings are addressed by bus address: the translation unit does not serve this block.
#[inline]
fn ring_address(descriptor: &TransmitQueue) -> BusAddress {
    BusAddress(descriptor.mem_q_base() << PAGE_SHIFT)
}
