//! Creating and destroying event queues.

use std::sync::{Arc, Mutex};

use huygens_bus::{DmaAccess, DmaMapping, InterruptTarget, Memory, PAGE_BYTES, lock};
use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::command_queues::EVENT_QUEUE_OWNER;
use huygens_cassini::csr::event_engine::{self as engine, QueueDescriptor};
use huygens_cassini::event::{BLOCK_BYTES, RESERVED_BLOCKS};
use huygens_cassini::translation::PAGE_SHIFT;
use huygens_cassini::{EventQueueId, InterruptVector, ResourceGroupId};

use crate::error::require;
use crate::hardware::{BRIEF, DRIVER_CONTEXT, Hardware};
use crate::rings::{Doorbell, EventRing};
use crate::{AddressContext, Error, Mapping, ResourceGroup};

/// The buffer must stay under 4 GiB.
const MAX_BLOCKS: usize = ((1 << 32) - PAGE_BYTES) / BLOCK_BYTES - RESERVED_BLOCKS;
const MAX_WITHHELD_BLOCKS: usize = 16383;
/// A threshold shift that turns the reports of fill levels off.
const NO_THRESHOLDS: u8 = 0x1f;

/// How to make an event queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EventQueueOptions {
    /// The least number of 64-byte blocks that it holds. Any event may take a whole block.
    pub blocks: usize,
    /// How many of them arriving requests may not use, so that other events still fit.
    pub withheld_blocks: usize,
    /// Gives SEND, ACK and REPLY their long form.
    pub long_initiator_events: bool,
    /// Gives target events their long form.
    pub long_target_events: bool,
}

impl EventQueueOptions {
    /// A queue of at least `blocks` blocks, with short events where possible.
    pub fn with_blocks(blocks: usize) -> Self {
        Self { blocks, withheld_blocks: 0, long_initiator_events: false, long_target_events: false }
    }
}

/// An event queue, as other objects name it. It lasts as long as its clones and its ring.
#[derive(Clone, Debug)]
pub struct EventQueue(Arc<Queue>);

#[derive(Debug)]
struct Queue {
    id: EventQueueId,
    descriptor: QueueDescriptor,
    vector: Mutex<Option<InterruptVector>>,
    buffer: Buffer,
    /// The driver's own queue has none.
    group: Option<ResourceGroup>,
    hardware: Arc<Hardware>,
}

#[derive(Debug)]
enum Buffer {
    /// In the driver's own context, by bus address.
    Direct(DmaMapping),
    Translated(Mapping),
}

impl Buffer {
    fn memory(&self) -> &Memory {
        match self {
            Self::Direct(buffer) => buffer.memory(),
            Self::Translated(buffer) => buffer.memory(),
        }
    }
}

impl ResourceGroup {
    /// Creates an event queue, and the ring from which to read it.
    ///
    /// # Errors
    /// If the options are out of range, or no queue or memory is left.
    pub fn create_event_queue(
        &self,
        options: &EventQueueOptions,
    ) -> Result<(EventQueue, EventRing), Error> {
        EventQueue::create(self.hardware(), Some(self), None, options)
    }

    /// Like [`Self::create_event_queue`], with the ring behind the translation of `context`.
    ///
    /// # Errors
    /// Also if `context` is another group's, or does not pin its memory: the NIC cannot wait for
    /// the page of an event.
    pub fn create_event_queue_in(
        &self,
        context: &AddressContext,
        options: &EventQueueOptions,
    ) -> Result<(EventQueue, EventRing), Error> {
        self.check_owns(Some(context.group()), "address context")?;
        require(context.pins(), || {
            "an event queue needs a context with page tables or pass-through".into()
        })?;
        EventQueue::create(self.hardware(), Some(self), Some(context), options)
    }
}

impl EventQueue {
    pub(crate) fn create(
        hardware: &Arc<Hardware>,
        group: Option<&ResourceGroup>,
        context: Option<&AddressContext>,
        options: &EventQueueOptions,
    ) -> Result<(Self, EventRing), Error> {
        hardware.check_usable()?;
        let EventQueueOptions { blocks, withheld_blocks, .. } = *options;
        require((1..=MAX_BLOCKS).contains(&blocks), || {
            format!("an event queue holds 1 to {MAX_BLOCKS} blocks, not {blocks}")
        })?;
        let most_withheld = blocks.min(MAX_WITHHELD_BLOCKS);
        require(withheld_blocks <= most_withheld, || {
            format!(
                "this event queue can withhold at most {most_withheld} blocks, not {withheld_blocks}"
            )
        })?;
        let bytes = ((blocks + RESERVED_BLOCKS) * BLOCK_BYTES).next_multiple_of(PAGE_BYTES);
        let memory = hardware.dma.allocate_unmapped(bytes)?;
        let (context, address, buffer) = if let Some(context) = context {
            let buffer = context.map(memory, DmaAccess::ReadWrite)?;
            (context.id(), buffer.address().0, Buffer::Translated(buffer))
        } else {
            let buffer = hardware.dma.map(memory, DmaAccess::ReadWrite)?;
            (DRIVER_CONTEXT, buffer.address().0, Buffer::Direct(buffer))
        };
        let descriptor = QueueDescriptor::new()
            .with_eq_enable(true)
            .with_acid(context)
            .with_buffer_a_en(true)
            .with_buffer_a_addr(address >> PAGE_SHIFT)
            .with_buffer_a_size((bytes >> PAGE_SHIFT) as u32)
            .with_reserved_fc(withheld_blocks as u16)
            .with_latency_tolerance(10)
            .with_eq_sts_dropped_en(true)
            .with_eq_sts_thld_shift(NO_THRESHOLDS);
        hardware.release_quarantined();
        let queue = Arc::new(Queue {
            id: hardware.pools.event_queues.take()?,
            descriptor,
            vector: Mutex::new(None),
            buffer,
            group: group.cloned(),
            hardware: Arc::clone(hardware),
        });
        queue.start(options)?;
        let doorbell =
            Doorbell::new(Arc::clone(&hardware.bus.bar), BarOffset::event_queue_state(queue.id));
        let ring = EventRing::new(queue.buffer.memory().clone(), doorbell.keeping(queue.clone()))?;
        Ok((Self(queue), ring))
    }

    /// How commands name it.
    pub fn id(&self) -> EventQueueId {
        self.0.id
    }

    /// Decides what happens when an event arrives while the ring is [armed](EventRing::arm).
    ///
    /// # Errors
    /// If no interrupt vector is left.
    pub fn set_interrupt(&self, target: InterruptTarget) -> Result<(), Error> {
        let Queue { id, descriptor, hardware, .. } = &*self.0;
        hardware.check_usable()?;
        let mut held = lock(&self.0.vector);
        let vector = match *held {
            Some(vector) => vector,
            None => *held.insert(hardware.pools.vectors.take()?),
        };
        hardware.bus.interrupts.route(vector, target)?;
        // The status is written when an event is lost.
        let interrupting = (descriptor.with_event_int_idx(vector).with_event_int_en(true))
            .with_eq_sts_int_idx(vector)
            .with_eq_sts_int_en(true);
        hardware.registers.shadow_write(engine::QUEUES.at(*id), |_| interrupting);
        hardware.registers.flush();
        Ok(())
    }

    pub(crate) fn group(&self) -> Option<&ResourceGroup> {
        self.0.group.as_ref()
    }
}

impl Queue {
    fn start(&self, options: &EventQueueOptions) -> Result<(), Error> {
        let (id, hardware, registers) = (self.id, &self.hardware, &self.hardware.registers);
        let owner = self.group.as_ref().map_or(ResourceGroupId::ZERO, ResourceGroup::id);
        {
            let _handshake = lock(&hardware.handshake);
            hardware.wait_for_register(engine::QUEUE_INIT, BRIEF, |init| !init.pending())?;
            registers.write(EVENT_QUEUE_OWNER.at(id), |entry| entry.with_rgid(owner));
            registers.clear(engine::SOFTWARE_STATE.at(id));
            registers.write(engine::QUEUE_INIT, |init| init.with_eq_handle(id));
        }
        registers.shadow_write(engine::QUEUES.at(id), |_| self.descriptor);
        let long_forms =
            u64::from(options.long_initiator_events) | u64::from(options.long_target_events) << 1;
        let shift = 2 * (id.index() % 32);
        registers.modify(engine::LONG_EVENTS.at(id.index() / 32).viewed_as(), |word: u64| {
            word & !(0b11 << shift) | long_forms << shift
        });
        registers.modify(engine::TIMESTAMP_ENABLE.at(id.index() / 64).viewed_as(), |word: u64| {
            word & !(1 << (id.index() % 64))
        });
        registers.flush();
        Ok(())
    }

    fn stop(&self) -> Result<(), Error> {
        let (hardware, registers) = (&self.hardware, &self.hardware.registers);
        registers.shadow_write(engine::QUEUES.at(self.id), |zero| zero);
        registers.clear(EVENT_QUEUE_OWNER.at(self.id));
        if let Some(vector) = *lock(&self.vector) {
            hardware.bus.interrupts.route(vector, InterruptTarget::Ignore)?;
        }
        hardware.wait_until_steady("an event queue to stop", || {
            registers.read(engine::HARDWARE_STATE.at(self.id)).wr_ptr()
        })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.hardware.tear_down("an event queue", || self.stop()) {
            lock(&self.hardware.quarantine).event_queues.push(self.id);
            if let Some(vector) = *lock(&self.vector) {
                self.hardware.pools.vectors.give_back(vector);
            }
        } else if let Buffer::Direct(buffer) = &mut self.buffer {
            buffer.retire_addresses();
        }
    }
}
