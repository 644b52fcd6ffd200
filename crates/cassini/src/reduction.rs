//! The packet on which Slingshot's switches compute, and their arithmetic.
//!
//! To a NIC it is the payload of a restricted put to a [`MulticastAddress`](crate::MulticastAddress).
//! A switch may pass on a partial result, so a tree's root needs the same arithmetic.

use bitfield_struct::bitfield;

/// How many reductions one tree can run at once.
pub const REDUCTIONS_PER_TREE: usize = 8;
/// The data in one packet, as 64-bit words.
pub const DATA_WORDS: usize = 4;
/// The data in one packet, in bytes.
pub const DATA_BYTES: usize = 8 * DATA_WORDS;
/// The size of a packet.
pub const PACKET_BYTES: usize = DATA_OFFSET + DATA_BYTES;

const HEADER_OFFSET: usize = 5;
const DATA_OFFSET: usize = HEADER_OFFSET + 12;

open_enums! {
    /// What a reduction computes. The other rounding modes, the minimum and maximum with their
    /// locations, and the reproducible sum are left out.
    pub enum Opcode {
        BARRIER = 0x00,
        BIT_AND = 0x01,
        BIT_OR = 0x02,
        BIT_XOR = 0x03,
        INT_MIN = 0x10,
        INT_MAX = 0x11,
        INT_SUM = 0x14,
        FLT_MINNUM = 0x24,
        FLT_MAXNUM = 0x25,
        FLT_SUM = 0x28,
    }

    /// How a reduction went. Of two codes, the higher prevails.
    pub enum ResultCode {
        SUCCESS = 0,
        OP_MISMATCH = 8,
    }
}

/// The header, of which the low 96 bits travel.
#[bitfield(u128)]
#[derive(PartialEq, Eq)]
pub struct Header {
    /// The round that it contributes to, or that it arms the tree for.
    #[bits(10)]
    pub sequence: u16,
    /// From the root: the switches are to combine the packets of this sequence number.
    pub arm: bool,
    /// An [`Opcode`].
    #[bits(6)]
    pub opcode: u8,
    /// How many members' data it holds.
    #[bits(20)]
    pub contributions: u32,
    /// From the root: the round whose result it carries.
    #[bits(10)]
    pub result_number: u16,
    /// A [`ResultCode`].
    #[bits(4)]
    pub result_code: u8,
    #[bits(13)]
    __: u16,
    /// Software's own. Combining keeps the first packet's.
    pub cookie: u32,
    __: u32,
}

impl Header {
    /// How many sequence numbers there are.
    pub const SEQUENCES: u32 = 1 << Self::SEQUENCE_BITS;
}

/// One member's contribution, several combined, or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    /// The header.
    pub header: Header,
    /// The data.
    pub data: [u64; DATA_WORDS],
}

impl Packet {
    /// The packet as it travels: padding, and then the header and each word, all big-endian.
    pub fn to_bytes(&self) -> [u8; PACKET_BYTES] {
        let mut bytes = [0; PACKET_BYTES];
        bytes[HEADER_OFFSET..DATA_OFFSET].copy_from_slice(&self.header.0.to_be_bytes()[4..]);
        bytes[DATA_OFFSET..].copy_from_slice(self.data.map(u64::to_be_bytes).as_flattened());
        bytes
    }

    /// The inverse of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8; PACKET_BYTES]) -> Self {
        let mut header = [0; 16];
        header[4..].copy_from_slice(&bytes[HEADER_OFFSET..DATA_OFFSET]);
        let (words, _) = bytes[DATA_OFFSET..].as_chunks();
        Self {
            header: Header(u128::from_be_bytes(header)),
            data: core::array::from_fn(|word| u64::from_be_bytes(words[word])),
        }
    }

    /// Combines `other` into this one.
    pub fn absorb(&mut self, other: &Self) {
        let (ours, theirs) = (self.header, other.header);
        let opcode = Opcode(ours.opcode());
        let mut code = ours.result_code().max(theirs.result_code());
        if ours.opcode() != theirs.opcode() || opcode.name().is_none() {
            code = code.max(ResultCode::OP_MISMATCH.0);
        }
        let most = (1 << Header::CONTRIBUTIONS_BITS) - 1;
        let contributions = (ours.contributions() + theirs.contributions()).min(most);
        self.header = ours.with_result_code(code).with_contributions(contributions);
        for (word, other) in self.data.iter_mut().zip(other.data) {
            *word = combine(opcode, *word, other);
        }
    }
}

fn combine(opcode: Opcode, left: u64, right: u64) -> u64 {
    let (left_float, right_float) = (f64::from_bits(left), f64::from_bits(right));
    // A number prevails over a NaN, and -0 is less than +0.
    let pick = |order| {
        let is_right = !right_float.is_nan()
            && (left_float.is_nan() || right_float.total_cmp(&left_float) == order);
        if is_right { right } else { left }
    };
    match opcode {
        Opcode::BIT_AND => left & right,
        Opcode::BIT_OR => left | right,
        Opcode::BIT_XOR => left ^ right,
        Opcode::INT_MIN => left.cast_signed().min(right.cast_signed()).cast_unsigned(),
        Opcode::INT_MAX => left.cast_signed().max(right.cast_signed()).cast_unsigned(),
        Opcode::INT_SUM => left.wrapping_add(right),
        Opcode::FLT_MINNUM => pick(core::cmp::Ordering::Less),
        Opcode::FLT_MAXNUM => pick(core::cmp::Ordering::Greater),
        Opcode::FLT_SUM => (left_float + right_float).to_bits(),
        _ => left,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_lie_where_the_vendor_documents_them() {
        let header = (Header::new().with_sequence(0x201).with_arm(true))
            .with_opcode(Opcode::INT_SUM.0)
            .with_contributions(3)
            .with_result_number(1)
            .with_result_code(8)
            .with_cookie(0xa1b2_c3d4);
        let packet = Packet { header, data: [1, 2, 3, 0x0102_0304_0506_0708] };
        let bytes = packet.to_bytes();
        assert_eq!(bytes.len(), 49);
        assert_eq!(bytes[..17], *b"\0\0\0\0\0\xa1\xb2\xc3\xd4\x00\x04\x00\x20\x00\x06\xa6\x01");
        assert_eq!((bytes[24], &bytes[41..]), (1, &[1, 2, 3, 4, 5, 6, 7, 8][..]));
        assert_eq!(Packet::from_bytes(&bytes), packet);
    }
}
