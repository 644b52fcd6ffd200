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
    /// The fill levels at which the NIC rewrites its status.
    pub thresholds: Option<FillThresholds>,
}

/// Evenly spaced fill levels, in percent. The NIC keeps only six bits of each, and rounds down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FillThresholds {
    /// The highest.
    pub highest: u32,
    /// How far each further one lies below the last.
    pub spacing: u32,
    /// How many there are: 1 to 4.
    pub count: u32,
}

impl FillThresholds {
    /// The NIC counts the blocks that are free.
    fn add_to(self, descriptor: QueueDescriptor, blocks: usize) -> Result<QueueDescriptor, Error> {
        let Self { highest, spacing, count } = self;
        let is_valid = (1..=4).contains(&count) && highest.max(spacing) <= 100;
        require(is_valid && (count - 1) * spacing <= highest, || {
            format!("{self:?} must be 1 to 4 levels from 0 to 100 percent")
        })?;
        let [base, offset] = [100 - highest, spacing].map(|share| blocks * share as usize / 100);
        let shift = (usize::BITS - base.max(offset).leading_zeros()).saturating_sub(6);
        Ok(descriptor
            .with_eq_sts_num_thld(count as u8 - 1)
            .with_eq_sts_thld_base((base >> shift) as u8)
            .with_eq_sts_thld_offst((offset >> shift) as u8)
            .with_eq_sts_thld_shift(shift as u8))
    }
}

impl EventQueueOptions {
    /// A queue of at least `blocks` blocks, with short events where possible.
    pub fn with_blocks(blocks: usize) -> Self {
        Self {
            blocks,
            withheld_blocks: 0,
            long_initiator_events: false,
            long_target_events: false,
            thresholds: None,
        }
    }
}

/// An event queue, as other objects name it. It lasts as long as its clones and its ring.
#[derive(Clone, Debug)]
pub struct EventQueue(Arc<Queue>);

#[derive(Debug)]
struct Queue {
    id: EventQueueId,
    /// Taken after `vector`.
    descriptor: Mutex<QueueDescriptor>,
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
        self.check_ring_context(context)?;
        EventQueue::create(self.hardware(), Some(self), Some(context), options)
    }

    /// Creates an event queue in the caller's zeroed `memory`, whose size stands in for
    /// `options.blocks`. The ring is behind the translation of `context`, if there is one.
    ///
    /// # Errors
    /// As for [`Self::create_event_queue_in`], or if the memory is not whole pages.
    pub fn create_event_queue_over(
        &self,
        memory: Memory,
        context: Option<&AddressContext>,
        options: &EventQueueOptions,
    ) -> Result<(EventQueue, EventRing), Error> {
        context.map_or(Ok(()), |context| self.check_ring_context(context))?;
        let is_whole = memory.len().is_multiple_of(PAGE_BYTES) && !memory.is_empty();
        require(is_whole && memory.page_offset(PAGE_BYTES as u64) == 0, || {
            format!("an event queue needs whole pages, not {memory:?}")
        })?;
        let options =
            EventQueueOptions { blocks: memory.len() / BLOCK_BYTES - RESERVED_BLOCKS, ..*options };
        check_sizes(options.blocks, options.withheld_blocks)?;
        self.hardware().check_usable()?;
        EventQueue::create_over(self.hardware(), Some(self), context, memory, &options)
    }

    fn check_ring_context(&self, context: &AddressContext) -> Result<(), Error> {
        self.check_owns(Some(context.group()), "address context")?;
        require(context.pins(), || {
            "an event queue needs a context with page tables or pass-through".into()
        })
    }
}

fn check_sizes(blocks: usize, withheld_blocks: usize) -> Result<(), Error> {
    require((1..=MAX_BLOCKS).contains(&blocks), || {
        format!("an event queue holds 1 to {MAX_BLOCKS} blocks, not {blocks}")
    })?;
    let most = blocks.min(MAX_WITHHELD_BLOCKS);
    require(withheld_blocks <= most, || {
        format!("this event queue can withhold at most {most} blocks, not {withheld_blocks}")
    })
}

impl EventQueue {
    pub(crate) fn create(
        hardware: &Arc<Hardware>,
        group: Option<&ResourceGroup>,
        context: Option<&AddressContext>,
        options: &EventQueueOptions,
    ) -> Result<(Self, EventRing), Error> {
        hardware.check_usable()?;
        check_sizes(options.blocks, options.withheld_blocks)?;
        let bytes = ((options.blocks + RESERVED_BLOCKS) * BLOCK_BYTES).next_multiple_of(PAGE_BYTES);
        Self::create_over(hardware, group, context, hardware.dma.allocate_unmapped(bytes)?, options)
    }

    fn create_over(
        hardware: &Arc<Hardware>,
        group: Option<&ResourceGroup>,
        context: Option<&AddressContext>,
        memory: Memory,
        options: &EventQueueOptions,
    ) -> Result<(Self, EventRing), Error> {
        let bytes = memory.len();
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
            .with_reserved_fc(options.withheld_blocks as u16)
            .with_latency_tolerance(10)
            .with_eq_sts_dropped_en(true)
            .with_eq_sts_thld_shift(engine::NO_THRESHOLDS);
        let blocks = bytes / BLOCK_BYTES - RESERVED_BLOCKS;
        let descriptor = options
            .thresholds
            .map_or(Ok(descriptor), |levels| levels.add_to(descriptor, blocks))?;
        hardware.release_quarantined();
        let queue = Arc::new(Queue {
            id: hardware.pools.event_queues.take()?,
            descriptor: Mutex::new(descriptor),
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
        let hardware = &self.0.hardware;
        hardware.check_usable()?;
        let mut held = lock(&self.0.vector);
        let vector = match *held {
            Some(vector) => vector,
            None => *held.insert(hardware.pools.vectors.take()?),
        };
        hardware.bus.interrupts.route(vector, target)?;
        // The status is written when an event is lost.
        self.0.reconfigure(|descriptor| {
            (descriptor.with_event_int_idx(vector).with_event_int_en(true))
                .with_eq_sts_int_idx(vector)
                .with_eq_sts_int_en(true)
        });
        Ok(())
    }

    /// Changes how many of its blocks arriving requests may not use.
    ///
    /// # Errors
    /// If that is more than it has, or than 16383.
    pub fn set_withheld_blocks(&self, blocks: usize) -> Result<(), Error> {
        self.0.hardware.check_usable()?;
        check_sizes(self.0.buffer.memory().len() / BLOCK_BYTES - RESERVED_BLOCKS, blocks)?;
        self.0.reconfigure(|descriptor| descriptor.with_reserved_fc(blocks as u16));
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
        self.reconfigure(|descriptor| descriptor);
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

    fn reconfigure(&self, change: impl FnOnce(QueueDescriptor) -> QueueDescriptor) {
        let mut descriptor = lock(&self.descriptor);
        *descriptor = change(*descriptor);
        self.hardware.registers.shadow_write(engine::QUEUES.at(self.id), |_| *descriptor);
        self.hardware.registers.flush();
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
