//! A packet as bytes of a stream: a prefix, the header's words, and the payload.
//!
//! The prefix is three little-endian `u32`: the length of the rest, a CRC-32C of that length and
//! the frame's number, and a CRC-32C of the rest. The length has a check of its own so that
//! garbage is found at once, and not after waiting for as many bytes as it claims. A prefix with
//! nothing after it is a farewell: its sender is closing for good.

use huygens_cassini::PACKET_PAYLOAD_BYTES;

use super::Breach;
use super::buffer::Buffer;
use crate::{MAX_BURST_PACKETS, Request};

const PREFIX_BYTES: usize = 12;
pub(super) const MAX_PAYLOAD_BYTES: usize = MAX_BURST_PACKETS as usize * PACKET_PAYLOAD_BYTES;
/// The largest frame that a TCP cable carries: one burst.
pub const MAX_FRAME_BYTES: usize = size(Request::WORDS, MAX_PAYLOAD_BYTES);

pub(super) const fn size(header_words: usize, payload_bytes: usize) -> usize {
    PREFIX_BYTES + 8 * header_words + payload_bytes
}

fn length_check(length: u32, number: u32) -> u32 {
    crc32c::crc32c(&(u64::from(number) << 32 | u64::from(length)).to_le_bytes())
}

/// A header and a payload.
type Frame<const WORDS: usize, Payload> = ([u64; WORDS], Payload);

/// The frames that go one way.
#[derive(Debug, Default)]
pub(super) struct Frames {
    pub(super) buffer: Buffer,
    /// Of the next frame to be written, or to be read.
    number: u32,
}

impl Frames {
    /// Where to put the payload of the next frame, whose header has `words`.
    pub(super) fn payload_room(&mut self, words: usize, bytes: usize) -> &mut [u8] {
        &mut self.buffer.room(size(words, bytes))[size(words, 0)..]
    }

    /// Completes the frame whose payload is in the first `bytes` of [`Self::payload_room`].
    pub(super) fn seal(&mut self, header: &[u64], bytes: usize) {
        let frame_bytes = size(header.len(), bytes);
        let (prefix, body) = self.buffer.room(frame_bytes).split_at_mut(PREFIX_BYTES);
        for (place, word) in body.as_chunks_mut().0.iter_mut().zip(header) {
            *place = word.to_le_bytes();
        }
        let length = body.len() as u32;
        let fields = [length, length_check(length, self.number), crc32c::crc32c(body)];
        prefix.copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
        self.buffer.commit(frame_bytes);
        self.number = self.number.wrapping_add(1);
    }

    /// The header and payload of the first frame, once all of it is there.
    pub(super) fn first<const WORDS: usize>(
        &mut self,
    ) -> Result<Option<Frame<WORDS, &mut [u8]>>, Breach> {
        let Some((prefix, rest)) = self.buffer.bytes_mut().split_at_mut_checked(PREFIX_BYTES)
        else {
            return Ok(None);
        };
        let [length, check, body_check] =
            std::array::from_fn(|field| u32::from_le_bytes(prefix.as_chunks().0[field]));
        if check != length_check(length, self.number) {
            return Err(Breach::Garbage);
        }
        if !(8 * WORDS..=8 * WORDS + MAX_PAYLOAD_BYTES).contains(&(length as usize)) {
            return Err(Breach::FrameSize);
        }
        let Some(body) = rest.get_mut(..length as usize) else { return Ok(None) };
        if body_check != crc32c::crc32c(body) {
            return Err(Breach::Garbage);
        }
        let (header, payload) = body.split_at_mut(8 * WORDS);
        let header = std::array::from_fn(|word| u64::from_le_bytes(header.as_chunks().0[word]));
        Ok(Some((header, payload)))
    }

    /// Whether the first frame is a farewell.
    pub(super) fn is_at_farewell(&self) -> bool {
        let farewell = [0, length_check(0, self.number), crc32c::crc32c(&[])];
        self.buffer.bytes().starts_with(farewell.map(u32::to_le_bytes).as_flattened())
    }

    /// Drops the first frame, which has a header of `words` and a payload of `bytes`.
    pub(super) fn pop(&mut self, words: usize, bytes: usize) {
        self.buffer.consume(size(words, bytes));
        self.number = self.number.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn received(bytes: &[u8]) -> Result<Option<Frame<2, Vec<u8>>>, Breach> {
        let mut frames = Frames::default();
        frames.buffer.push(bytes);
        Ok(frames.first()?.map(|(header, payload)| (header, payload.to_vec())))
    }

    fn sealed(payload: &[u8]) -> Vec<u8> {
        let mut frames = Frames::default();
        frames.payload_room(2, payload.len()).copy_from_slice(payload);
        frames.seal(&[1, 2], payload.len());
        frames.buffer.bytes().to_vec()
    }

    #[test]
    fn a_frame_counts_once_it_is_whole_and_never_with_a_bit_flipped() {
        let frame = sealed(b"payload");
        assert_eq!(received(&frame), Ok(Some(([1, 2], b"payload".to_vec()))));
        assert!((0..frame.len()).all(|length| received(&frame[..length]) == Ok(None)));
        for bit in 0..8 * frame.len() {
            let mut damaged = frame.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(received(&damaged), Err(Breach::Garbage), "bit {bit}");
        }
    }

    #[test]
    fn a_frame_over_the_limit_is_refused_from_its_prefix_alone() {
        assert_eq!(received(&sealed(&vec![0; MAX_PAYLOAD_BYTES])[..PREFIX_BYTES]), Ok(None));
        let frame = sealed(&vec![0; MAX_PAYLOAD_BYTES + 1]);
        assert_eq!(received(&frame[..PREFIX_BYTES]), Err(Breach::FrameSize));
    }
}
