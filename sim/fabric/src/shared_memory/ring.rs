//! The two rings of a link, in memory that both ends map.
//!
//! The end that opened the link writes requests, and the other writes responses. They run in
//! lock step: response n answers request n, and frees its slot. So there are no read pointers to
//! share, and a target always has room to answer.
//!
//! A slot is two cache lines: the header, then the payload if it is small. A larger payload goes
//! in the slot's own cell, and a burst's in the next of a few large cells. The header's first word carries a stamp that changes with every lap,
//! so a reader polls the slot itself, and a small packet costs one cache line. To keep it so, a
//! request's sequence is left out if it follows from the one before. Any other is the slot's last
//! word.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use huygens_bus::{PAGE_BYTES, VolatileSlice, Words};
use huygens_cassini::PACKET_PAYLOAD_BYTES;

use crate::packet::{CABLE_BITS, SPARE_BITS_SHIFT};
use crate::{MAX_BURST_PACKETS, Request, Response, Sequence};

pub(super) const SLOTS: u64 = 128;
/// Enough for both ends to be copying at once, and few enough to stay in a core's cache.
pub(super) const BURST_CELLS: u64 = 8;
const SLOT_BYTES: usize = 128;
const BURST_BYTES: usize = MAX_BURST_PACKETS as usize * PACKET_PAYLOAD_BYTES;
const CELLS_START: usize = SLOTS as usize * SLOT_BYTES;
const BURST_CELLS_START: usize = CELLS_START + SLOTS as usize * PACKET_PAYLOAD_BYTES;
const RING_BYTES: usize = BURST_CELLS_START + BURST_CELLS as usize * BURST_BYTES;
/// A page for the two ends' parking words, then the rings.
pub(super) const LINK_BYTES: NonZeroUsize = NonZeroUsize::new(PAGE_BYTES + 2 * RING_BYTES).unwrap();

/// The words of a request that lie at the start of its slot.
const SHORT_REQUEST_WORDS: usize = Request::WORDS - 1;
/// Those and a word of payload: the slot's first cache line.
pub(super) type RequestLine = [u64; SHORT_REQUEST_WORDS + 1];

/// What the spare bits of a request say of its sequence.
const NO_SEQUENCE: u64 = 0;
const NEXT_SEQUENCE: u64 = 1;
const NEXT_AND_OLDEST: u64 = 2;
const OTHER_SEQUENCE: u64 = 3;

/// The peer wrote something that no correct peer would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Garbage;

/// Which ring, and so which end writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Requests,
    Responses,
}

/// How far a link has come. Both ends count alike, so no header says where its payload is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Position {
    pub(super) packets: u64,
    pub(super) bursts: u64,
    /// The one that follows that of the last request that had one.
    next_sequence: Sequence,
}

impl Position {
    #[inline]
    pub(super) fn advance(&mut self, is_burst: bool) {
        self.packets += 1;
        self.bursts += u64::from(is_burst);
    }

    #[inline]
    pub(super) fn note_sequence(&mut self, sequence: Sequence) {
        if !sequence.is_none() {
            self.next_sequence = sequence.next();
        }
    }
}

/// All that it takes to see that a link is still idle, so that polling many costs a load each.
#[derive(Debug, Default)]
pub(super) struct Watch {
    /// With none, the link always wants a closer look.
    words: Option<Words>,
    word: usize,
    idle_stamp: u64,
}

impl Watch {
    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        let word = self.words.as_ref().and_then(|words| words.get(self.word));
        word.is_some_and(|word| word.load(Relaxed) & CABLE_BITS == self.idle_stamp)
    }

    /// From now on, it watches for packet `number`. All calls must name the same `rings`.
    #[inline(always)]
    pub(super) fn aim(&mut self, rings: &Rings, direction: Direction, number: u64) {
        self.words.get_or_insert_with(|| rings.0.clone());
        (self.word, self.idle_stamp) =
            (slot_word(direction, number), stamp(number.wrapping_sub(SLOTS)));
    }
}

/// A link's memory, of [`LINK_BYTES`].
#[derive(Debug)]
pub(super) struct Rings(pub(super) Words);

impl Rings {
    /// Non-zero while the reader of `direction` is not polling it: the bit to set in its bell.
    #[inline(always)]
    pub(super) fn parking_word(&self, direction: Direction) -> &AtomicU64 {
        &self.0[direction as usize * SLOT_BYTES / 8]
    }

    /// The header of packet `number`, if it has been written.
    #[inline(always)]
    pub(super) fn peek<const WORDS: usize>(
        &self,
        direction: Direction,
        number: u64,
    ) -> Result<Option<[u64; WORDS]>, Garbage> {
        let slot = self.header::<WORDS>(direction, number);
        // Pairs with the release store in `publish`.
        let first = slot[0].load(Acquire);
        if first & CABLE_BITS == stamp(number) {
            // Each word is read once, so the peer cannot change it after it has been checked.
            Ok(Some(std::array::from_fn(|i| if i == 0 { first } else { slot[i].load(Relaxed) })))
        } else if first & CABLE_BITS == stamp(number.wrapping_sub(SLOTS)) {
            Ok(None)
        } else {
            Err(Garbage)
        }
    }

    /// Writes the header of packet `number`, whose payload is in place.
    #[inline(always)]
    pub(super) fn publish<const WORDS: usize>(
        &self,
        direction: Direction,
        number: u64,
        header: [u64; WORDS],
    ) {
        let slot = self.header::<WORDS>(direction, number);
        for word in 1..WORDS {
            slot[word].store(header[word], Relaxed);
        }
        slot[0].store(header[0] | stamp(number), Release);
    }

    /// Publishes `run`, which ends before packet `end`, and empties it. The first goes last, or the
    /// reader would follow, and take each line away as it is written.
    #[inline(never)]
    pub(super) fn publish_run<const WORDS: usize>(
        &self,
        direction: Direction,
        end: u64,
        run: &mut Vec<[u64; WORDS]>,
    ) {
        for (back, &words) in (1..).zip(run.iter().rev()) {
            self.publish(direction, end - back, words);
        }
        run.clear();
    }

    /// How far, within `numbers`, there is something to read. Looking at all of them first lets
    /// their lines cross between cores side by side.
    #[inline(always)]
    pub(super) fn written_up_to(&self, direction: Direction, numbers: Range<u64>) -> u64 {
        let mut end = numbers.start;
        while end < numbers.end && self.peek::<1>(direction, end) != Ok(None) {
            end += 1;
        }
        end
    }

    /// The words of the request at `position`, if it has been written.
    #[inline(always)]
    pub(super) fn peek_request(
        &self,
        position: &Position,
    ) -> Result<Option<[u64; Request::WORDS]>, Garbage> {
        let short = self.peek::<SHORT_REQUEST_WORDS>(Direction::Requests, position.packets)?;
        let Some(short) = short else { return Ok(None) };
        let sequence = match (short[0] >> SPARE_BITS_SHIFT) % 4 {
            NO_SEQUENCE => Sequence::NONE,
            OTHER_SEQUENCE => Sequence::from_bits(self.sequence_word(position).load(Relaxed)),
            named => position.next_sequence.with_is_oldest(named == NEXT_AND_OLDEST),
        };
        let mut words = [sequence.into_bits(); Request::WORDS];
        words[..SHORT_REQUEST_WORDS].copy_from_slice(&short);
        Ok(Some(words))
    }

    /// The header to [publish](Self::publish) for the request at `position`. An unlikely sequence
    /// is put in its slot.
    #[inline(always)]
    pub(super) fn request_header(
        &self,
        position: &Position,
        request: &Request,
    ) -> [u64; SHORT_REQUEST_WORDS] {
        let [mut short @ .., sequence] = request.encode();
        let named = if request.sequence.with_is_oldest(false) == position.next_sequence {
            if request.sequence.is_oldest() { NEXT_AND_OLDEST } else { NEXT_SEQUENCE }
        } else if request.sequence == Sequence::NONE {
            NO_SEQUENCE
        } else {
            self.sequence_word(position).store(sequence, Relaxed);
            OTHER_SEQUENCE
        };
        short[0] |= named << SPARE_BITS_SHIFT;
        short
    }

    #[inline]
    fn sequence_word(&self, position: &Position) -> &AtomicU64 {
        const SLOT_WORDS: usize = SLOT_BYTES / 8;
        &self.header::<SLOT_WORDS>(Direction::Requests, position.packets)[SLOT_WORDS - 1]
    }

    /// Where a payload of `bytes` lies for the packet or burst at `position`.
    #[inline(always)]
    pub(super) fn payload(
        &self,
        direction: Direction,
        position: Position,
        is_burst: bool,
        bytes: usize,
    ) -> Result<VolatileSlice<'_>, Garbage> {
        let header_bytes = 8 * match direction {
            Direction::Requests => SHORT_REQUEST_WORDS,
            Direction::Responses => Response::WORDS,
        };
        let index = (position.packets % SLOTS) as usize;
        let offset = match bytes {
            ..=BURST_BYTES if is_burst => {
                BURST_CELLS_START + (position.bursts % BURST_CELLS) as usize * BURST_BYTES
            }
            _ if header_bytes + bytes <= SLOT_BYTES - 8 => index * SLOT_BYTES + header_bytes,
            ..=PACKET_PAYLOAD_BYTES => CELLS_START + index * PACKET_PAYLOAD_BYTES,
            _ => return Err(Garbage),
        };
        self.0.memory().bytes(ring_start(direction) + offset, bytes).ok_or(Garbage)
    }

    #[inline(always)]
    fn header<const WORDS: usize>(&self, direction: Direction, number: u64) -> &[AtomicU64] {
        let first = slot_word(direction, number);
        &self.0[first..first + WORDS]
    }
}

/// The first word of the slot of packet `number`.
#[inline]
fn slot_word(direction: Direction, number: u64) -> usize {
    (ring_start(direction) + (number % SLOTS) as usize * SLOT_BYTES) / 8
}

#[inline]
fn ring_start(direction: Direction) -> usize {
    PAGE_BYTES + direction as usize * RING_BYTES
}

/// The lap before the first has stamp 0, which is what fresh memory holds.
#[inline]
fn stamp(number: u64) -> u64 {
    (number / SLOTS).wrapping_add(1) & CABLE_BITS
}
