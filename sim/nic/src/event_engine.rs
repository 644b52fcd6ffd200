//! The event engine: gathers events into 64-byte blocks and writes them to their queues.
//!
//! A block is written at the end of the step that began it, which is the first legal moment.

use huygens_cassini::csr::event_engine::{self as engine, QueueDescriptor, QueueInit};
use huygens_cassini::csr::{errors, telemetry};
use huygens_cassini::event::{
    self, BLOCK_BYTES, BLOCK_WORDS, EventQueueStatus, FIRST_BLOCK, RESERVED_BLOCKS,
};
use huygens_cassini::translation::PAGE_SHIFT;
use huygens_cassini::{EventQueueId, Layout, NicAddress, ReturnCode};
use huygens_sim_host::Host;

use crate::Nic;
use crate::dma::{Direction, Fault};
use crate::registers::Location;

#[derive(Debug, Default)]
pub(crate) struct EventEngine {
    /// By queue, up to the highest one used.
    queues: Vec<Queue>,
    /// Blocks that have their place in a queue and wait to be written, oldest first.
    pending: Vec<Block>,
    /// A planted fault: no queue has room.
    is_jammed: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Queue {
    /// The place of the next block, counted from the first that holds events.
    next: usize,
    /// Blocks promised to requests that are still arriving.
    reserved: usize,
    /// It has interrupted, and will not again until software stores its state word.
    is_interrupt_blocked: bool,
    /// Counts the status blocks written, and serves as their timestamp.
    reports: u32,
    /// The sequence number of its latest loss, which software echoes to acknowledge it.
    loss: Option<bool>,
}

#[derive(Debug)]
struct Block {
    queue: EventQueueId,
    /// Which block of the buffer it is. Block 0 is the status.
    place: usize,
    words: [u64; BLOCK_WORDS],
    used: usize,
}

/// Whose events a queue's long-format override applies to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Side {
    Initiator,
    Target,
}

impl EventEngine {
    #[inline(always)]
    fn queue(&mut self, id: EventQueueId) -> &mut Queue {
        if id.index() >= self.queues.len() {
            self.add_queues_through(id);
        }
        &mut self.queues[id.index()]
    }

    #[cold]
    fn add_queues_through(&mut self, id: EventQueueId) {
        self.queues.resize(id.index() + 1, Queue::default());
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, id: EventQueueId, blocks: usize) {
        if blocks > 0 {
            let queue = self.queue(id);
            queue.reserved = queue.reserved.saturating_sub(blocks);
        }
    }
}

impl Block {
    #[inline(always)]
    fn starting_with(queue: EventQueueId, place: usize, event: &impl Layout) -> Self {
        let mut words = [0; BLOCK_WORDS];
        // Padding is aligned to its own size, like any event, and so gives way to one exactly.
        event::write_padding(&mut words[2..4]);
        event::write_padding(&mut words[4..]);
        words[..event.words().len()].copy_from_slice(event.words());
        Self { queue, place, words, used: event.words().len() }
    }

    /// Adds an event at its alignment, if it fits. What follows it stays padding.
    #[inline(always)]
    fn append(&mut self, event: &[u64]) -> bool {
        let start = (self.used + event.len() - 1) & !(event.len() - 1);
        let fits = start + event.len() <= BLOCK_WORDS;
        if fits {
            self.words[start..][..event.len()].copy_from_slice(event);
            self.used = start + event.len();
            if self.used == BLOCK_WORDS - 2 {
                event::write_padding(&mut self.words[BLOCK_WORDS - 2..]);
            }
        }
        fits
    }
}

impl Nic {
    /// Plants a fault, or takes it away: every event finds its queue full.
    pub fn set_event_queues_full(&mut self, are_full: bool) {
        self.blocks.events.is_jammed = are_full;
    }

    /// Queues an event. It is lost if the queue is disabled or full.
    #[inline(always)]
    pub(crate) fn post_event(&mut self, id: EventQueueId, event: &impl Layout) {
        if id == EventQueueId::ZERO {
            return;
        }
        let descriptor = self.registers.get(engine::QUEUES.at(id));
        if !descriptor.eq_enable() {
            return self.raise(errors::EVENT_QUEUE_DISABLED);
        }
        let open = self.blocks.events.pending.last_mut().filter(|block| block.queue == id);
        if !open.is_some_and(|block| block.append(event.words())) {
            if self.free_blocks(id, &descriptor) == 0 {
                return self.lose_event(id, &descriptor);
            }
            let queue = self.blocks.events.queue(id);
            let place = FIRST_BLOCK + queue.next;
            queue.next = if place + 1 < total_blocks(&descriptor) { queue.next + 1 } else { 0 };
            self.blocks.events.pending.push(Block::starting_with(id, place, event));
            if descriptor.eq_sts_thld_shift() != engine::NO_THRESHOLDS {
                self.check_thresholds(id, &descriptor);
            }
        }
        self.count(telemetry::EVENTS);
    }

    /// Promises `blocks` to an arriving request, leaving alone those held back for flow control.
    pub(crate) fn reserve_events(&mut self, id: EventQueueId, blocks: usize) -> bool {
        let descriptor = self.registers.get(engine::QUEUES.at(id));
        let wanted = blocks + usize::from(descriptor.reserved_fc());
        let has_room = descriptor.eq_enable() && self.free_blocks(id, &descriptor) >= wanted;
        if has_room {
            self.blocks.events.queue(id).reserved += blocks;
        }
        has_room
    }

    #[inline(always)]
    pub(crate) fn forces_long_events(&self, id: EventQueueId, side: Side) -> bool {
        let word: u64 = self.registers.get(engine::LONG_EVENTS.at(id.index() / 32).viewed_as());
        word >> (2 * (id.index() % 32) + side as usize) & 1 != 0
    }

    #[inline(always)]
    fn free_blocks(&mut self, id: EventQueueId, descriptor: &QueueDescriptor) -> usize {
        let unused = self.unused_blocks(id, descriptor);
        let events = &mut self.blocks.events;
        if events.is_jammed { 0 } else { unused.saturating_sub(events.queue(id).reserved) }
    }

    /// Promised blocks count as unused.
    #[inline(always)]
    fn unused_blocks(&mut self, id: EventQueueId, descriptor: &QueueDescriptor) -> usize {
        let total = total_blocks(descriptor);
        let read = self.blocks_read(id);
        let queue = self.blocks.events.queue(id);
        let lap = if queue.next < read { total.saturating_sub(FIRST_BLOCK) } else { 0 };
        let used = (queue.next + lap).saturating_sub(read);
        total.saturating_sub(RESERVED_BLOCKS + used)
    }

    /// A fresh queue's read pointer is 0, which means the same as the first block.
    #[inline]
    fn blocks_read(&self, id: EventQueueId) -> usize {
        let state = self.registers.get(engine::SOFTWARE_STATE.at(id));
        (state.rd_ptr() as usize).saturating_sub(FIRST_BLOCK)
    }

    #[cold]
    fn lose_event(&mut self, id: EventQueueId, descriptor: &QueueDescriptor) {
        self.count(telemetry::EVENTS_DROPPED);
        self.raise(errors::EVENT_QUEUE_OVERFLOW);
        if !descriptor.eq_sts_dropped_en() {
            return;
        }
        let acknowledged = self.registers.get(engine::SOFTWARE_STATE.at(id)).event_drop_seq_no();
        self.blocks.events.queue(id).loss = Some(!acknowledged);
        self.report_status(id, descriptor, EventQueueStatus::new());
    }

    /// A block has just been taken. Thresholds count the unused ones, and the first is the lowest.
    #[inline(never)]
    fn check_thresholds(&mut self, id: EventQueueId, descriptor: &QueueDescriptor) {
        let unused = self.unused_blocks(id, descriptor);
        let is_reached = |&number: &u8| {
            let level = usize::from(descriptor.eq_sts_thld_base())
                + usize::from(number) * usize::from(descriptor.eq_sts_thld_offst());
            level << descriptor.eq_sts_thld_shift() == unused
        };
        if let Some(number) = (0..=descriptor.eq_sts_num_thld()).find(is_reached) {
            let cause = EventQueueStatus::new().with_thld_sts(true).with_thld_id(number);
            self.report_status(id, descriptor, cause);
        }
    }

    #[cold]
    fn report_status(
        &mut self,
        id: EventQueueId,
        descriptor: &QueueDescriptor,
        cause: EventQueueStatus,
    ) {
        let acknowledged = self.registers.get(engine::SOFTWARE_STATE.at(id)).event_drop_seq_no();
        let unused = self.unused_blocks(id, descriptor);
        let events = &mut self.blocks.events;
        let queue = events.queue(id);
        queue.reports = queue.reports.wrapping_add(1);
        let status = cause
            .with_unackd_dropped_event(queue.loss == Some(!acknowledged))
            .with_event_drop_seq_no(queue.loss.unwrap_or(acknowledged))
            .with_event_slots_free(unused as u32)
            .with_event_slots_rsrvd(queue.reserved as u32)
            .with_wr_ptr((FIRST_BLOCK + queue.next) as u32)
            .with_timestamp_ns(queue.reports)
            .with_timestamp_ns_cpy(queue.reports);
        let words = std::array::from_fn(|word| status.words()[word]);
        events.pending.retain(|block| (block.queue, block.place) != (id, 0));
        events.pending.push(Block { queue: id, place: 0, words, used: BLOCK_WORDS });
    }

    #[inline(always)]
    pub(crate) fn write_events(&mut self, host: &mut impl Host) -> bool {
        !self.blocks.events.pending.is_empty() && self.write_pending_blocks(host)
    }

    #[inline(never)]
    fn write_pending_blocks(&mut self, host: &mut impl Host) -> bool {
        let mut pending = std::mem::take(&mut self.blocks.events.pending);
        let mut written = 0;
        for block in &mut pending {
            // A block that has been offered to the host takes no more events.
            block.used = BLOCK_WORDS;
            if self.write_block(host, block) == Err(Fault::NotYet) {
                break;
            }
            written += 1;
        }
        if written == pending.len() {
            pending.clear();
        } else {
            pending.drain(..written);
        }
        self.blocks.events.pending = pending;
        written > 0
    }

    #[inline(always)]
    fn write_block(&mut self, host: &mut impl Host, block: &Block) -> Result<(), Fault> {
        let descriptor = self.registers.get(engine::QUEUES.at(block.queue));
        if !descriptor.eq_enable() {
            return Ok(());
        }
        let (context, buffer) = (descriptor.acid(), descriptor.buffer_a_addr() << PAGE_SHIFT);
        let address = NicAddress(buffer).offset((block.place * BLOCK_BYTES) as u64);
        let extent = self.translate(host, context, address, Direction::Write)?;
        if extent.is_translated {
            // Event queues in ATS contexts are not modelled.
            return Err(self.translation_fault(ReturnCode::ATS_ERROR));
        }
        self.check_bus(context)?;
        let outcome = host.write_words(extent.start, &block.words);
        self.judge_access(outcome, errors::EVENT_WRITE_FAILED)?;
        let state = self.registers.get(engine::SOFTWARE_STATE.at(block.queue));
        if block.place == 0 {
            if descriptor.eq_sts_int_en() && !state.eq_sts_int_disable() {
                self.interrupt(descriptor.eq_sts_int_idx());
            }
            return Ok(());
        }
        let written =
            if block.place + 1 < total_blocks(&descriptor) { block.place + 1 } else { FIRST_BLOCK };
        let hardware_state = engine::HardwareState::new().with_wr_ptr(written as u32);
        self.registers.set(engine::HARDWARE_STATE.at(block.queue), hardware_state);
        if descriptor.event_int_en()
            && !state.event_int_disable()
            && !std::mem::replace(
                &mut self.blocks.events.queue(block.queue).is_interrupt_blocked,
                true,
            )
        {
            self.interrupt(descriptor.event_int_idx());
        }
        Ok(())
    }

    pub(crate) fn init_event_queue(&mut self, _: Location, value: u64) {
        let id = QueueInit::from_words(&[value]).eq_handle();
        *self.blocks.events.queue(id) = Queue::default();
        self.blocks.events.pending.retain(|block| block.queue != id);
        let state = engine::HardwareState::new().with_wr_ptr(FIRST_BLOCK as u32);
        self.registers.set(engine::HARDWARE_STATE.at(id), state);
    }

    /// Unmasking does not interrupt for events that are already there: software must look again.
    pub(crate) fn follow_event_reader(&mut self, at: Location, _: u64) {
        if let Some(queue) = self.blocks.events.queues.get_mut(at.entry) {
            queue.is_interrupt_blocked = false;
        }
    }
}

#[inline]
fn total_blocks(descriptor: &QueueDescriptor) -> usize {
    let pages = if descriptor.buffer_a_en() { descriptor.buffer_a_size() as usize } else { 0 };
    (pages << PAGE_SHIFT) / BLOCK_BYTES
}
