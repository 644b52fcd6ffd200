//! Placing commands in a ring, and launching them.
//!
//! A command is aligned to its own size, so none straddles the end of the ring. Software counts
//! in half slots of 32 bytes, and the hardware in slots of 64.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use huygens_bus::{Memory, Words};
use huygens_cassini::bar::{BarOffset, LowLatencyLaunch};
use huygens_cassini::command::{
    Command, CommandHeader, CommandQueueStatus, FIRST_SLOT, HALF_SLOT_BYTES, MAX_SLOTS, MIN_SLOTS,
    SLOT_BYTES,
};
use huygens_cassini::{CommandSize, CommandType, Layout, ReturnCode};

use super::Doorbell;
use crate::Error;
use crate::error::require;

const FIRST_HALF: u32 = 2 * FIRST_SLOT;
const HALF_WORDS: usize = HALF_SLOT_BYTES / 8;
const SLOT_WORDS: usize = SLOT_BYTES / 8;

/// What a ring's queue is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingKind {
    /// Operations to send.
    Transmit,
    /// Operations on counting events, and those that they trigger.
    Triggered,
    /// Changes to portals and their lists.
    Target,
}

/// Why a command was not put in its ring. Nothing of it has been written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PushError {
    /// There is no room until the NIC has done more.
    #[error("the queue is full; take some completions and try again")]
    Full,
    /// The payload is too long to go inline.
    #[error("{length} bytes do not fit in a command that holds {limit}; use a DMA command")]
    TooLong {
        /// The payload's length.
        length: usize,
        /// The most that fits.
        limit: usize,
    },
}

/// The writer's side of a command queue. Commands are pushed, and then launched together.
#[derive(Debug)]
pub struct CommandRing {
    words: Words,
    doorbell: Doorbell,
    kind: RingKind,
    /// The size in half slots, the status area included.
    halves: u32,
    /// Where the next command goes, in half slots.
    write: u32,
    /// How far the NIC has been told, in half slots.
    launched: u32,
    /// How far the NIC was last seen to have read, in half slots.
    read: u32,
}

impl CommandRing {
    /// A ring over the zeroed `memory` of a queue that has not been used.
    ///
    /// # Errors
    /// Unless the memory is aligned, and a power of two from 64 to 65536 slots.
    pub fn new(memory: Memory, doorbell: Doorbell, kind: RingKind) -> Result<Self, Error> {
        let slots = memory.words().len() / SLOT_WORDS;
        require(
            slots.is_power_of_two() && (MIN_SLOTS as usize..=MAX_SLOTS as usize).contains(&slots),
            || {
                format!(
                    "a command ring needs a power of two from {MIN_SLOTS} to {MAX_SLOTS} slots, not {slots}"
                )
            },
        )?;
        let status = CommandQueueStatus::new()
            .with_rd_ptr(FIRST_SLOT as u16)
            .with_return_code(ReturnCode::OK);
        memory.words()[0].store(status.words()[0], Relaxed);
        let halves = 2 * slots as u32;
        Ok(Self {
            words: memory.into(),
            doorbell,
            kind,
            halves,
            write: FIRST_HALF,
            launched: FIRST_HALF,
            read: FIRST_HALF,
        })
    }

    /// Adds a command exactly as given. Its first byte says how much room it takes.
    ///
    /// # Errors
    /// If the ring is full, or `words` is longer than that.
    #[inline(always)]
    pub fn push_words(&mut self, words: &[u64]) -> Result<(), PushError> {
        self.push_sized(Command::size_of(words.first().copied().unwrap_or(0)), words)
    }

    #[inline(always)]
    pub(super) fn push_sized(&mut self, size: CommandSize, words: &[u64]) -> Result<(), PushError> {
        if words.len() * 8 > size.bytes() {
            return Err(PushError::TooLong { length: words.len() * 8, limit: size.bytes() });
        }
        let halves = (size.bytes() / HALF_SLOT_BYTES) as u32;
        let padding = self.write.wrapping_neg() & (halves - 1);
        if !self.has_room(padding + halves) {
            return Err(PushError::Full);
        }
        self.pad(padding);
        self.store(words, halves);
        Ok(())
    }

    /// Tells the NIC of every command pushed so far.
    #[inline(always)]
    pub fn launch(&mut self) {
        self.pad(self.write % 2);
        if self.launched != self.write {
            self.launched = self.write;
            self.doorbell.ring((self.write / 2).into());
        }
    }

    /// Like [`Self::launch`], but hands the NIC a copy of the first commands, which saves it a
    /// read of the ring. That pays only on an idle queue with a write-combined launch page.
    pub fn launch_low_latency(&mut self) {
        self.pad(self.write % 2);
        if let Some(form) = self.low_latency_form() {
            let first = self.launched / 2 + form.slots_launched() - form.slots_copied();
            let target = BarOffset(self.doorbell.offset.0 + form.offset(first));
            let source = &self.words[first as usize * SLOT_WORDS..];
            let mut stores = [(target, 0); 2 * SLOT_WORDS];
            let stores = &mut stores[..form.slots_copied() as usize * SLOT_WORDS];
            for (word, store) in stores.iter_mut().enumerate() {
                *store = (target.word(word), source[word].load(Relaxed));
            }
            self.doorbell.bar.write_all(stores);
            self.launched = self.after(self.launched, 2 * form.slots_launched());
        }
        self.launch();
    }

    /// Why the queue has stopped, if it has.
    pub fn failure(&self) -> Option<ReturnCode> {
        Some(self.status().return_code()).filter(|&code| code != ReturnCode::OK)
    }

    /// Whether the NIC has taken every command. It says so promptly only on a small ring.
    pub fn is_drained(&self) -> bool {
        2 * u32::from(self.status().rd_ptr()) == self.write
    }

    fn low_latency_form(&self) -> Option<LowLatencyLaunch> {
        if self.kind != RingKind::Transmit || self.launched == self.write {
            return None;
        }
        let header = |slot: u32| {
            CommandHeader::from_words(&[self.words[slot as usize * SLOT_WORDS].load(Relaxed)])
        };
        let is_too_large = |slot| header(slot).cmd_size() == CommandSize::BYTES_256;
        let slot = self.launched / 2;
        let end = if self.write > self.launched { self.write } else { self.halves };
        if is_too_large(slot) {
            None
        } else if end / 2 - slot == 1 || slot % 2 == 1 && header(slot).opcode() != 0 {
            Some(LowLatencyLaunch::OneSlot)
        } else if slot.is_multiple_of(2) {
            Some(LowLatencyLaunch::TwoSlots)
        } else {
            // The copy must end within what is pending, which padding of our own making ensures.
            (end / 2 - slot > 2 && !is_too_large(slot + 1))
                .then_some(LowLatencyLaunch::TwoSlotsAfterPadding)
        }
    }

    #[inline(always)]
    pub(super) fn has_room(&mut self, halves: u32) -> bool {
        if self.free_halves() < halves {
            let read = 2 * u32::from(self.status().rd_ptr());
            // A pointer outside the ring is a broken device's, and frees nothing.
            if (FIRST_HALF..self.halves).contains(&read) {
                self.read = read;
            }
        }
        self.free_halves() >= halves
    }

    /// One slot always stays unused, so that equal pointers mean empty.
    #[inline]
    fn free_halves(&self) -> u32 {
        let usable = self.halves - FIRST_HALF;
        let used = if self.write >= self.read {
            self.write - self.read
        } else {
            self.write + usable - self.read
        };
        (usable - 2).saturating_sub(used)
    }

    /// The acquire keeps our later stores from overtaking the NIC's reads of the freed slots.
    #[inline]
    fn status(&self) -> CommandQueueStatus {
        CommandQueueStatus::from_words(&[self.words[0].load(Acquire)])
    }

    #[inline]
    fn pad(&mut self, halves: u32) {
        if halves > 0 {
            self.store_padding(halves);
        }
    }

    #[inline(never)]
    fn store_padding(&mut self, mut halves: u32) {
        while halves > 0 {
            // A triggered queue takes only counting-event commands, which fill whole slots.
            let (no_op, size) = if self.kind == RingKind::Triggered && self.write.is_multiple_of(2)
            {
                (
                    CommandHeader::new()
                        .with_cmd_type(CommandType::CT)
                        .with_cmd_size(CommandSize::BYTES_64),
                    2,
                )
            } else {
                (CommandHeader::new(), 1)
            };
            self.store(no_op.words(), size);
            halves -= size;
        }
    }

    /// The doorbell orders these stores before the NIC's reads.
    #[inline(always)]
    fn store(&mut self, words: &[u64], halves: u32) {
        let slot = &self.words[self.write as usize * HALF_WORDS..][..words.len()];
        for (word, &value) in slot.iter().zip(words) {
            word.store(value, Relaxed);
        }
        self.write = self.after(self.write, halves);
    }

    #[inline]
    fn after(&self, position: u32, halves: u32) -> u32 {
        if position + halves == self.halves { FIRST_HALF } else { position + halves }
    }

    /// Puts the ring in the state that a test vector starts from.
    #[cfg(test)]
    pub(super) fn resume_at(&mut self, write: u32, read_slot: u16) {
        self.words[0].store(self.status().with_rd_ptr(read_slot).words()[0], Relaxed);
        (self.write, self.launched, self.read) = (write, write, 2 * u32::from(read_slot));
    }

    #[cfg(test)]
    pub(super) fn write_position(&self) -> u32 {
        self.write
    }
}
