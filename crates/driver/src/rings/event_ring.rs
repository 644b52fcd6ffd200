//! Reading events from a ring.
//!
//! There is no phase bit: the reader zeroes what it has read, and an event is there when both its
//! size and its return code are non-zero.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use huygens_bus::{Memory, PAGE_BYTES, Words};
use huygens_cassini::csr::event_engine::SoftwareState;
use huygens_cassini::event::{
    self, BLOCK_WORDS, Event, EventHeader, EventQueueStatus, FIRST_BLOCK, InitiatorShortEvent,
    RESERVED_BLOCKS, TargetLongEvent,
};
use huygens_cassini::{EventSize, EventType, Layout, ReturnCode};

use super::Doorbell;
use crate::Error;
use crate::error::require;

const FIRST_WORD: usize = FIRST_BLOCK * BLOCK_WORDS;

/// The reader's side of an event queue.
#[derive(Debug)]
pub struct EventRing {
    words: Words,
    doorbell: Doorbell,
    /// Where the next event starts, in words.
    read: usize,
    /// The blocks begun since the NIC was last told how far we are.
    unacknowledged: usize,
    /// The word last stored. It cannot be read back, and holds more than the pointer.
    state: SoftwareState,
}

impl EventRing {
    /// A ring over the zeroed `memory` of a queue that has not been used.
    ///
    /// # Errors
    /// Unless the memory is aligned, and whole pages.
    pub fn new(memory: Memory, doorbell: Doorbell) -> Result<Self, Error> {
        let bytes = memory.words().len() * 8;
        require(bytes > 0 && bytes.is_multiple_of(PAGE_BYTES), || {
            format!("an event ring needs whole, aligned pages, not {memory:?}")
        })?;
        Ok(Self {
            words: memory.into(),
            doorbell,
            read: FIRST_WORD,
            unacknowledged: 0,
            state: SoftwareState::new(),
        })
    }

    /// The memory that the NIC writes the events to.
    pub fn memory(&self) -> &Memory {
        self.words.memory()
    }

    /// How many 64-byte blocks it holds. Any event may take a whole one.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.words.len() / BLOCK_WORDS - RESERVED_BLOCKS
    }

    /// How many blocks have been read, and are still taken as far as the NIC knows.
    #[inline]
    pub fn unacknowledged(&self) -> usize {
        self.unacknowledged
    }

    /// Takes the next event, if a complete one is there.
    ///
    /// # Errors
    /// If it is not a valid event. It is skipped.
    #[inline]
    pub fn take(&mut self) -> Result<Option<Event>, Error> {
        let Some(length) = self.skip_to_event() else { return Ok(None) };
        let mut words = [0; BLOCK_WORDS];
        for (value, word) in words.iter_mut().zip(&self.words[self.read..][..length]) {
            *value = word.load(Relaxed);
        }
        self.consume(length);
        Ok(Event::parse(&words)?)
    }

    /// Whether the NIC has written nothing since all was taken. It costs one load.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.next_header().size == EventSize::NO_EVENT
    }

    /// Takes the next event if it is a complete, short ACK or REPLY. [`Self::take`] gives the same
    /// more slowly.
    #[inline(always)]
    pub fn take_short_answer(&mut self) -> Option<InitiatorShortEvent> {
        let [first, last] = self.words.get(self.read..)?.first_chunk()?;
        // The acquire pairs with the NIC's write of the last word, and makes the first valid.
        let last = last.load(Acquire);
        let event = InitiatorShortEvent::from_words(&[first.load(Relaxed), last]);
        let is_wanted = event.event_size() == EventSize::BYTES_16
            && matches!(event.event_type(), EventType::ACK | EventType::REPLY)
            && event.return_code() != ReturnCode::NO_EVENT;
        is_wanted.then(|| {
            self.consume(InitiatorShortEvent::INFO.words);
            event
        })
    }

    /// Like [`Self::take_short_answer`], for a long PUT or LINK.
    #[inline(always)]
    pub fn take_long_put_or_link(&mut self) -> Option<TargetLongEvent> {
        let header = self.next_header();
        let words: &[_; BLOCK_WORDS] = self.words.get(self.read..)?.first_chunk()?;
        let is_wanted = header.size == EventSize::BYTES_64
            && matches!(header.event_type, EventType::PUT | EventType::LINK)
            && self.read.is_multiple_of(BLOCK_WORDS)
            // The acquire pairs with the NIC's write of the last word, and makes the rest valid.
            && event::return_code_in(words[BLOCK_WORDS - 1].load(Acquire)) != ReturnCode::NO_EVENT;
        let event =
            is_wanted.then(|| TargetLongEvent::from_fn(|word| words[word].load(Relaxed)))?;
        self.consume(BLOCK_WORDS);
        Some(event)
    }

    #[inline(always)]
    fn next_header(&self) -> EventHeader {
        EventHeader::from_second_word(self.words[self.read + 1].load(Acquire))
    }

    /// Gives the whole blocks that have been read back to the NIC. The doorbell orders the
    /// zeroing before the NIC's next write.
    #[inline]
    pub fn acknowledge(&mut self) {
        self.note_acknowledged();
        self.doorbell.ring(self.state.words()[0]);
    }

    #[inline]
    fn note_acknowledged(&mut self) {
        self.unacknowledged = usize::from(!self.read.is_multiple_of(BLOCK_WORDS));
        self.state = self.state.with_rd_ptr((self.read / BLOCK_WORDS) as u32);
    }

    /// Acknowledges, and asks for an interrupt at the next event. Returns false if there is
    /// already something to [take](Self::take), for which none may come.
    pub fn arm(&mut self) -> bool {
        self.note_acknowledged();
        self.arm_without_acknowledging()
    }

    /// Like [`Self::arm`], but gives the NIC no more room.
    pub fn arm_without_acknowledging(&mut self) -> bool {
        self.state = self.state.with_event_int_disable(false);
        self.doorbell.ring(self.state.words()[0]);
        self.doorbell.bar.flush();
        self.skip_to_event().is_none()
    }

    /// Asks for no more interrupts.
    pub fn disarm(&mut self) {
        self.state = self.state.with_event_int_disable(true);
        self.acknowledge();
    }

    /// Hands every event to `handle`, and leaves the ring empty and armed.
    pub fn drain(&mut self, mut handle: impl FnMut(Result<Event, Error>)) {
        loop {
            while let Some(event) = self.take().transpose() {
                if self.unacknowledged >= self.capacity() / 4 {
                    self.acknowledge();
                }
                handle(event);
            }
            if self.arm() {
                return;
            }
        }
    }

    /// Whether the queue has overflowed since the last [`Self::take_loss`].
    #[inline(always)]
    pub fn has_loss(&self) -> bool {
        let status = self.words[1].load(Acquire);
        EventQueueStatus::from_words(&[0, status]).unackd_dropped_event()
    }

    /// Whether the queue has overflowed since the last call.
    pub fn take_loss(&mut self) -> bool {
        let word = &self.words[1];
        let status = EventQueueStatus::from_words(&[0, word.load(Acquire)]);
        if status.unackd_dropped_event() {
            word.store(status.with_unackd_dropped_event(false).words()[1], Relaxed);
            self.state = self.state.with_event_drop_seq_no(status.event_drop_seq_no());
            self.acknowledge();
        }
        status.unackd_dropped_event()
    }

    /// Consumes any padding, and gives the length in words of the complete event that follows.
    #[inline]
    fn skip_to_event(&mut self) -> Option<usize> {
        // The bound stops a device that keeps writing padding.
        for _ in 0..self.words.len() {
            let (header, words) = (self.next_header(), &self.words[self.read..]);
            if header.size == EventSize::NO_EVENT {
                break;
            }
            // A size that breaks the alignment is a broken device's, and must not cross the block.
            let length = header.size.words().min(1 << self.read.trailing_zeros().min(3));
            // The acquire pairs with the NIC's write of the last word, and makes the rest valid.
            if event::return_code_in(words[length - 1].load(Acquire)) == ReturnCode::NO_EVENT {
                break;
            }
            if header.event_type != EventType::NULL_EVENT {
                return Some(length);
            }
            self.consume(length);
        }
        None
    }

    #[inline(always)]
    fn consume(&mut self, length: usize) {
        for pair in self.words[self.read..][..length].chunks_exact(2) {
            pair[0].store(0, Relaxed);
            pair[1].store(0, Relaxed);
        }
        self.unacknowledged += usize::from(self.read.is_multiple_of(BLOCK_WORDS));
        self.read += length;
        if self.read == self.words.len() {
            self.read = FIRST_WORD;
        }
    }

    /// Puts the ring in the state that a test vector starts from.
    #[cfg(test)]
    pub(super) fn resume_at(&mut self, offset: usize) {
        self.read = offset / 8;
    }

    #[cfg(test)]
    pub(super) fn read_offset(&self) -> usize {
        self.read * 8
    }
}
