//! The map of BAR 0: doorbell windows first, then the control and status registers.

use core::fmt;

use crate::{CommandQueueId, CountingEventId, EventQueueId};

/// The size of BAR 0 on a physical function.
pub const SIZE: u64 = 2 << 30;

const PAGE_STRIDE: u32 = 0x1_0000;
const COUNTING_EVENT_BASE: u32 = 0x0800_0000;
const EVENT_QUEUE_BASE: u32 = 0x1000_0000;
const EVENT_QUEUE_END: u32 = EVENT_QUEUE_BASE + EventQueueId::COUNT as u32 * PAGE_STRIDE;
/// Where the control and status registers start.
pub const REGISTER_BASE: u32 = 0x4000_0000;
const REGISTER_END: u32 = REGISTER_BASE + 0x2800_0000;

/// A byte offset in BAR 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BarOffset(pub u32);

impl BarOffset {
    /// The launch page of a command queue. Its doorbell is the first word.
    pub const fn launch_page(queue: CommandQueueId) -> Self {
        Self(queue.launch_index() as u32 * PAGE_STRIDE)
    }

    /// The page of a counting event's [doorbells](CountingDoorbell).
    pub const fn counting_event(id: CountingEventId) -> Self {
        Self(COUNTING_EVENT_BASE + id.get() as u32 * PAGE_STRIDE)
    }

    /// The word in which software reports how far it has read an event queue.
    pub const fn event_queue_state(queue: EventQueueId) -> Self {
        Self(EVENT_QUEUE_BASE + queue.get() as u32 * PAGE_STRIDE)
    }

    /// The offset `words` 64-bit words further on.
    #[inline]
    #[must_use]
    pub const fn word(self, words: usize) -> Self {
        Self(self.0 + 8 * words as u32)
    }

    /// What lies at this offset.
    #[inline(always)]
    pub fn window(self) -> Window {
        let page = (self.0 / PAGE_STRIDE) as usize;
        let within = self.0 % PAGE_STRIDE;
        match self.0 {
            REGISTER_BASE..REGISTER_END => Window::Registers,
            ..COUNTING_EVENT_BASE => CommandQueueId::from_launch_index(page)
                .map_or(Window::Nothing, |queue| Window::Launch(queue, within)),
            COUNTING_EVENT_BASE..EVENT_QUEUE_BASE => {
                Window::CountingEvent(CountingEventId::wrapping(page), within)
            }
            EVENT_QUEUE_BASE..EVENT_QUEUE_END => {
                Window::EventQueue(EventQueueId::wrapping(page), within)
            }
            _ => Window::Nothing,
        }
    }
}

impl fmt::Debug for BarOffset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#010x}", self.0)
    }
}

/// A part of BAR 0. The doorbell windows come with the offset inside the object's page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// A command queue's launch page.
    Launch(CommandQueueId, u32),
    /// A counting event's doorbells.
    CountingEvent(CountingEventId, u32),
    /// An event queue's software state.
    EventQueue(EventQueueId, u32),
    /// The control and status registers.
    Registers,
    /// A gap.
    Nothing,
}

/// What a store to a counting event's page does, by its offset there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountingDoorbell {
    /// Adds the value to the successes.
    AddSuccesses = 0,
    /// Adds the value to the failures.
    AddFailures = 64,
    /// Sets the successes to zero.
    ClearSuccesses = 128,
    /// Sets the failures to zero.
    ClearFailures = 192,
}

impl CountingDoorbell {
    /// The doorbell at `offset` in the page, if there is one.
    pub fn at(offset: u32) -> Option<Self> {
        let all =
            [Self::AddSuccesses, Self::AddFailures, Self::ClearSuccesses, Self::ClearFailures];
        all.into_iter().find(|&doorbell| doorbell as u32 == offset)
    }
}

/// The ways to hand the NIC a copy of the first pending commands in place of a doorbell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LowLatencyLaunch {
    /// One slot.
    OneSlot,
    /// Two slots, from an even one.
    TwoSlots,
    /// Two slots, after an odd one that holds only padding.
    TwoSlotsAfterPadding,
}

impl LowLatencyLaunch {
    const AREA_BYTES: u32 = 0x400;

    /// Where in the launch page the copy goes, given the first slot copied.
    pub const fn offset(self, first_slot: u32) -> u32 {
        (self as u32 + 1) * Self::AREA_BYTES + (first_slot & 15) * 64
    }

    /// The form that a store at `offset` in a launch page belongs to.
    pub const fn at(offset: u32) -> Option<Self> {
        match offset / Self::AREA_BYTES {
            1 => Some(Self::OneSlot),
            2 => Some(Self::TwoSlots),
            3 => Some(Self::TwoSlotsAfterPadding),
            _ => None,
        }
    }

    /// How many slots are copied.
    pub const fn slots_copied(self) -> u32 {
        if matches!(self, Self::OneSlot) { 1 } else { 2 }
    }

    /// How many slots the write pointer moves.
    pub const fn slots_launched(self) -> u32 {
        self as u32 + 1
    }
}
