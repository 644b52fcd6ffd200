//! Requests and responses, and their encoding as words.

use bitfield_struct::bitfield;
use huygens_cassini::atomic::AtomicFunction;
use huygens_cassini::{
    AtomicOperation, AtomicType, Comparison, Destination, FabricAddress, MatchId, NodeId,
    PACKET_PAYLOAD_BYTES, PacketSlot, PortalList, ReturnCode, VirtualNetworkId,
};

use crate::Sequence;

/// Pairs a response with its request.
#[bitfield(u32)]
#[derive(PartialEq, Eq)]
pub struct PacketTag {
    #[bits(11)]
    slot_number: u16,
    /// How often the slot has been used, so that a late response finds no taker.
    #[bits(21)]
    generation: u32,
}

impl PacketTag {
    /// The tag of a slot's first use in one `life` of its NIC. Lives start far apart, since a
    /// response can outlast a reset or a restart.
    pub const fn first(slot: PacketSlot, life: u32) -> Self {
        const GOLDEN_RATIO: u32 = 0x9e37_79b9;
        let generation = life.wrapping_mul(GOLDEN_RATIO) >> Self::GENERATION_OFFSET;
        Self::new().with_slot_number(slot.get()).with_generation(generation)
    }

    /// The tag of the same slot's next use.
    #[must_use]
    pub const fn next(self) -> Self {
        Self::from_bits(self.into_bits().wrapping_add(1 << Self::GENERATION_OFFSET))
    }

    /// The sender's tracking slot.
    pub const fn slot(self) -> PacketSlot {
        PacketSlot::wrapping(self.slot_number() as usize)
    }
}

/// Groups the packets of one message among those from one NIC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MessageTag(u16);

impl MessageTag {
    /// A tag for the message in `slot`, of 2048, which no other live message has. `count` of the
    /// messages sent so far tells it from the slot's recent ones.
    pub const fn new(slot: usize, count: u16) -> Self {
        Self((count << 11) | (slot % PacketSlot::COUNT) as u16)
    }

    /// The tag as a number.
    pub const fn get(self) -> u16 {
        self.0
    }

    /// Another tag.
    #[must_use]
    pub const fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    /// Write the payload.
    Put,
    /// Read, and answer with the bytes.
    Get,
    /// Combine the payload, which is one or two operands, with the target.
    Atomic,
    /// The same, and answer with the old value.
    FetchingAtomic,
}

impl RequestKind {
    /// Whether it changes the target's memory.
    pub const fn writes(self) -> bool {
        !matches!(self, Self::Get)
    }

    /// Whether its response carries data.
    pub const fn fetches(self) -> bool {
        matches!(self, Self::Get | Self::FetchingAtomic)
    }
}

/// Which of the headers for a put a request has. Other requests are [`Self::Plain`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PutForm {
    /// The usual one.
    #[default]
    Plain,
    /// The shorter one of an inline message.
    Small,
    /// The message is only the eager part, of under 1 MiB, and the target gets the rest.
    Rendezvous {
        /// The sender's number for it.
        id: u8,
        /// The size of both parts.
        total_bytes: u32,
        /// The remote offset says where the sender has the data, and not where it lands.
        offset_is_for_get: bool,
    },
}

/// The most packets in a burst.
pub const MAX_BURST_PACKETS: u8 = 16;

/// The header of a request packet, or of a *burst*: consecutive packets of one message that
/// travel, and are answered, together. A burst lets a cable move them with one copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// Echoed in the response.
    pub tag: PacketTag,
    /// Its place on its ordered connection. A restricted request has none.
    pub sequence: Sequence,
    /// The sender.
    pub source: NodeId,
    /// The virtual network that the sender's queue is in.
    pub network: VirtualNetworkId,
    /// The endpoint.
    pub destination: Destination,
    /// What to do.
    pub kind: RequestKind,
    /// It stands alone: it has no match bits and no place in an order.
    pub restricted: bool,
    /// Make the data visible before answering.
    pub flush: bool,
    /// The sender could not read its buffer. There is no payload, and the message ends here.
    pub source_error: bool,
    /// What sort of put it is.
    pub form: PutForm,
    /// The message that it is part of.
    pub message: MessageTag,
    /// The size of the whole message.
    pub message_bytes: u32,
    /// Where in the message this packet starts.
    pub message_offset: u32,
    /// How many packets it stands for, from 1 to [`MAX_BURST_PACKETS`].
    pub packets: u8,
    /// The size of the payload.
    pub payload_bytes: u16,
    /// Where in the list entry the message starts.
    pub remote_offset: u64,
    /// Who the sender's software says it is.
    pub initiator: MatchId,
    /// Picks the list entry on a matching portal.
    pub match_bits: u64,
    /// Passed on to the target's event.
    pub header_data: u64,
    /// For an atomic, what it computes.
    pub function: AtomicFunction,
}

/// The header of a response packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    /// The request's.
    pub tag: PacketTag,
    /// How it went.
    pub code: ReturnCode,
    /// The list on which the request matched.
    pub list: PortalList,
    /// How many of the request's bytes were written or read.
    pub accepted_bytes: u16,
    /// The size of the payload.
    pub payload_bytes: u16,
}

impl Request {
    /// How many bytes of the message it covers.
    #[inline]
    pub fn covered_bytes(&self) -> usize {
        self.remaining_bytes().min(usize::from(self.packets) * PACKET_PAYLOAD_BYTES)
    }

    /// How many bytes of the message lie at and after its start.
    #[inline]
    pub fn remaining_bytes(&self) -> usize {
        self.message_bytes.saturating_sub(self.message_offset) as usize
    }

    /// The size that the sender gave, which for a rendezvous is more than it sends.
    #[inline]
    pub fn requested_bytes(&self) -> u32 {
        match self.form {
            PutForm::Rendezvous { total_bytes, .. } => total_bytes,
            _ => self.message_bytes,
        }
    }

    /// Whether the message ends with it.
    #[inline]
    pub fn is_last(&self) -> bool {
        self.source_error || self.covered_bytes() == self.remaining_bytes()
    }

    /// Whether the two differ at most in what a resend changes.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        Self { sequence: other.sequence, ..*self } == *other
            && self.sequence.next() == other.sequence.next()
    }

    /// The request that tells the target that the sender could not read its buffer.
    #[must_use]
    pub fn without_source(self) -> Self {
        Self { source_error: true, payload_bytes: 0, ..self }
    }

    /// The most data that its response can carry.
    #[inline]
    pub fn reply_bytes(&self) -> usize {
        if self.kind.fetches() { self.covered_bytes() } else { 0 }
    }
}

/// The low byte of a packet's first word is left to the cable.
pub(crate) const CABLE_BITS: u64 = 0xff;
/// So are the two bits from this one up, in a request's.
pub(crate) const SPARE_BITS_SHIFT: u32 = 30;

#[bitfield(u64)]
struct RequestWord {
    __: u8,
    payload_bytes: u16,
    #[bits(2)]
    kind: u8,
    restricted: bool,
    flush: bool,
    source_error: bool,
    #[bits(3)]
    __: u8,
    #[bits(32)]
    tag: PacketTag,
}

#[bitfield(u64)]
struct OffsetWord {
    #[bits(56)]
    remote_offset: u64,
    #[bits(4)]
    operation: u8,
    #[bits(4)]
    operand_type: u8,
}

/// The sizes of a rendezvous put. Its offset is always a whole number of packets.
#[bitfield(u64)]
struct RendezvousWord {
    total_bytes: u32,
    #[bits(20)]
    eager_bytes: u32,
    #[bits(12)]
    packets_before: u32,
}

/// A put has no use for an atomic's function, so its form goes in the comparison's place, and a
/// rendezvous id in that of the operation and type.
const SMALL: u8 = 1;
const RENDEZVOUS: u8 = 2;
const RENDEZVOUS_WITH_OFFSET: u8 = 3;

#[bitfield(u64)]
struct SenderWord {
    network: u16,
    #[bits(20)]
    source: u32,
    #[bits(3)]
    comparison: u8,
    #[bits(5)]
    index_extension: u8,
    #[bits(4)]
    more_packets: u8,
    message: u16,
}

#[bitfield(u64)]
struct ResponseWord {
    __: u8,
    payload_bytes: u16,
    accepted_bytes: u16,
    code: u8,
    list: u8,
    is_answer: bool,
    #[bits(7)]
    __: u8,
}

impl Request {
    /// The last is the sequence. Without it, a request with 8 bytes of payload is one cache line.
    pub(crate) const WORDS: usize = 8;

    #[inline(always)]
    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        let pair = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        let (mut function, mut sizes) =
            (self.function, pair(self.message_bytes, self.message_offset));
        match self.form {
            PutForm::Plain => {}
            PutForm::Small => function.comparison.0 = SMALL,
            PutForm::Rendezvous { id, total_bytes, offset_is_for_get } => {
                (function.operation.0, function.operand_type.0) = (id % 16, id / 16);
                function.comparison.0 = RENDEZVOUS + u8::from(offset_is_for_get);
                sizes = RendezvousWord::new()
                    .with_total_bytes(total_bytes)
                    .with_eager_bytes(self.message_bytes % (1 << RendezvousWord::EAGER_BYTES_BITS))
                    .with_packets_before(
                        self.message_offset / PACKET_PAYLOAD_BYTES as u32
                            % (1 << RendezvousWord::PACKETS_BEFORE_BITS),
                    )
                    .into_bits();
            }
        }
        [
            RequestWord::new()
                .with_payload_bytes(self.payload_bytes)
                .with_kind(self.kind as u8)
                .with_restricted(self.restricted)
                .with_flush(self.flush)
                .with_source_error(self.source_error)
                .with_tag(self.tag)
                .into_bits(),
            pair(self.destination.address.into_bits(), self.initiator.0),
            OffsetWord::new()
                .with_remote_offset(self.remote_offset % (1 << OffsetWord::REMOTE_OFFSET_BITS))
                .with_operation(function.operation.0)
                .with_operand_type(function.operand_type.0)
                .into_bits(),
            sizes,
            self.match_bits,
            self.header_data,
            SenderWord::new()
                .with_network(self.network.get())
                .with_source(self.source.get())
                .with_comparison(function.comparison.0)
                .with_index_extension(self.destination.index_extension)
                .with_more_packets(self.packets.wrapping_sub(1) % MAX_BURST_PACKETS)
                .with_message(self.message.0)
                .into_bits(),
            self.sequence.into_bits(),
        ]
    }

    /// Any words decode. The cable checks the payload size, and the NIC everything else.
    #[inline(always)]
    pub(crate) fn decode(words: [u64; Self::WORDS]) -> Self {
        let [first, addresses, offset, sizes, match_bits, header_data, sender, sequence] = words;
        let first = RequestWord::from_bits(first);
        let (offset, sender) = (OffsetWord::from_bits(offset), SenderWord::from_bits(sender));
        let request = Self {
            form: PutForm::Plain,
            tag: first.tag(),
            sequence: Sequence::from_bits(sequence),
            source: NodeId::wrapping(sender.source() as usize),
            network: VirtualNetworkId::wrapping(sender.network().into()),
            destination: Destination {
                address: FabricAddress::from_bits(addresses as u32),
                index_extension: sender.index_extension(),
            },
            kind: match first.kind() {
                0 => RequestKind::Put,
                1 => RequestKind::Get,
                2 => RequestKind::Atomic,
                _ => RequestKind::FetchingAtomic,
            },
            restricted: first.restricted(),
            flush: first.flush(),
            source_error: first.source_error(),
            message: MessageTag(sender.message()),
            message_bytes: sizes as u32,
            message_offset: (sizes >> 32) as u32,
            packets: sender.more_packets() + 1,
            payload_bytes: first.payload_bytes(),
            remote_offset: offset.remote_offset(),
            initiator: MatchId((addresses >> 32) as u32),
            match_bits,
            header_data,
            function: AtomicFunction {
                operation: AtomicOperation(offset.operation()),
                operand_type: AtomicType(offset.operand_type()),
                comparison: Comparison(sender.comparison()),
            },
        };
        if request.kind == RequestKind::Put && sender.comparison() != 0 {
            request.with_form_unpacked(sizes)
        } else {
            request
        }
    }

    #[inline(always)]
    fn with_form_unpacked(mut self, sizes: u64) -> Self {
        let AtomicFunction { operation, operand_type, comparison } = &mut self.function;
        match std::mem::take(&mut comparison.0) {
            SMALL => self.form = PutForm::Small,
            form @ (RENDEZVOUS | RENDEZVOUS_WITH_OFFSET) => {
                let sizes = RendezvousWord::from_bits(sizes);
                self.form = PutForm::Rendezvous {
                    id: std::mem::take(&mut operation.0) + 16 * std::mem::take(&mut operand_type.0),
                    total_bytes: sizes.total_bytes(),
                    offset_is_for_get: form == RENDEZVOUS_WITH_OFFSET,
                };
                self.message_bytes = sizes.eager_bytes();
                self.message_offset = sizes.packets_before() * PACKET_PAYLOAD_BYTES as u32;
            }
            _ => {}
        }
        self
    }
}

impl Response {
    pub(crate) const WORDS: usize = 2;

    /// `None` stands for a request that was discarded.
    #[inline(always)]
    pub(crate) fn encode(response: Option<&Self>) -> [u64; Self::WORDS] {
        let Some(response) = response else { return [0; Self::WORDS] };
        let first = ResponseWord::new()
            .with_is_answer(true)
            .with_payload_bytes(response.payload_bytes)
            .with_code(response.code.0)
            .with_list(response.list.0)
            .with_accepted_bytes(response.accepted_bytes);
        [first.into_bits(), response.tag.into_bits().into()]
    }

    #[inline(always)]
    pub(crate) fn decode([first, tag]: [u64; Self::WORDS]) -> Option<Self> {
        let first = ResponseWord::from_bits(first);
        first.is_answer().then(|| Self {
            tag: PacketTag::from_bits(tag as u32),
            code: ReturnCode(first.code() % 64),
            list: PortalList(first.list() % 4),
            accepted_bytes: first.accepted_bytes(),
            payload_bytes: first.payload_bytes(),
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn whatever_decodes_survives_encoding_and_leaves_the_cable_its_bits() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..1000 {
            let request = Request::decode(random.random());
            assert_eq!(Request::decode(request.encode()), request);
            assert_eq!(request.encode()[0] & CABLE_BITS, 0);
            let response = Response::decode(random.random());
            assert_eq!(Response::decode(Response::encode(response.as_ref())), response);
            assert_eq!(Response::encode(response.as_ref())[0] & CABLE_BITS, 0);
        }
    }
}
