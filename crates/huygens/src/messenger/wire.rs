//! What two messengers agree on: portal indices, the use of match bits, and the notices of flow
//! control.
//!
//! | Match bits of a message | |
//! |---|---|
//! | 63 | it is tagged |
//! | 62 | its header data is the caller's |
//! | 61 to 56 | the upper part of a rendezvous id, which the NIC copies to its get; 61 asks for a receipt |
//! | 55 to 0 | the tag; untagged, 0 for a message, or bit 55 and a length for word of a write |

use huygens_cassini::event::TargetLongEvent;
use huygens_cassini::rendezvous::GetMatchBits;
use huygens_cassini::{Layout, MatchId, PortalIndex};
use huygens_driver::Device;

use super::{Envelope, MessageId, Messenger, Peer, Selector};

pub(super) const MESSAGE_INDEX: PortalIndex = PortalIndex::wrapping(4);
pub(super) const NOTICE_INDEX: PortalIndex = PortalIndex::wrapping(5);
/// How much of a rendezvous goes with its header: one packet.
pub(super) const RENDEZVOUS_EAGER_BYTES: u32 = 2048;

const TAGGED: u64 = 1 << 63;
const HAS_DATA: u64 = 1 << 62;
const ID_SHIFT: u32 = 56;
const ID_UPPER: u64 = 0x3f << ID_SHIFT;
const WRITTEN: u64 = 1 << 55;

pub(super) fn message_bits(tag: Option<u64>, has_data: bool) -> u64 {
    tag.map_or(0, |tag| TAGGED | tag) | if has_data { HAS_DATA } else { 0 }
}

pub(super) fn written_bits(length: u32, has_data: bool) -> u64 {
    message_bits(None, has_data) | WRITTEN | u64::from(length)
}

#[inline(always)]
pub(super) fn envelope(header: &TargetLongEvent) -> Envelope {
    let bits = header.match_bits();
    let is_word_of_write = bits & (TAGGED | WRITTEN) == WRITTEN;
    Envelope {
        source: Peer::from_id(header.initiator()),
        tag: (bits & TAGGED != 0).then_some(bits & Messenger::MAX_TAG),
        length: if is_word_of_write { bits as u32 } else { header.rlength() } as usize,
        data: (bits & HAS_DATA != 0).then(|| header.header_data()),
    }
}

/// Names a rendezvous among its sender's. It has 14 bits, of which a command holds 8. The highest
/// asks the receiver for a [receipt](Notice::Receipt).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RendezvousId(u16);

impl RendezvousId {
    const WANTS_RECEIPT: u16 = 1 << 13;

    pub(super) fn of(header: &TargetLongEvent) -> Self {
        let upper = (header.match_bits() & ID_UPPER) >> ID_SHIFT;
        Self((upper as u16) << 8 | u16::from(header.rendezvous_id()))
    }

    pub(super) fn wrapping(number: u64) -> Self {
        Self((number % (1 << 14)) as u16)
    }

    pub(super) fn next(self, wants_receipt: bool) -> Self {
        let number = (self.0 + 1) % Self::WANTS_RECEIPT;
        Self(if wants_receipt { number | Self::WANTS_RECEIPT } else { number })
    }

    pub(super) fn wants_receipt(self) -> bool {
        self.0 & Self::WANTS_RECEIPT != 0
    }

    pub(super) fn in_command(self) -> u8 {
        self.0 as u8
    }

    pub(super) fn in_message_bits(self) -> u64 {
        u64::from(self.0 >> 8) << ID_SHIFT
    }

    /// The match bits of the get for a message that has `message_bits`, this id among them.
    pub(super) fn get_bits(self, message_bits: u64) -> u64 {
        let transaction = Device::RENDEZVOUS_TRANSACTION_TYPE;
        GetMatchBits::of_put(message_bits, self.in_command(), transaction).words()[0]
    }
}

/// What a list entry matches. Software matches by the same rule.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pattern {
    pub(super) bits: u64,
    pub(super) ignored: u64,
    pub(super) sender: MatchId,
}

impl Pattern {
    pub(super) const ANY: Self = Self { bits: 0, ignored: u64::MAX, sender: MatchId::ANY };
    pub(super) const WRITTEN: Self =
        Self { bits: WRITTEN, ignored: HAS_DATA | u32::MAX as u64, sender: MatchId::ANY };

    pub(super) fn of(selector: &Selector) -> Self {
        let ignored = selector.tag.map_or(0, |_| selector.ignored & Messenger::MAX_TAG);
        Self {
            bits: message_bits(selector.tag, false),
            ignored: ignored | HAS_DATA | ID_UPPER,
            sender: selector.source.map_or(MatchId::ANY, Peer::id),
        }
    }

    pub(super) fn accepts(&self, bits: u64, sender: MatchId) -> bool {
        (self.bits ^ bits) & !self.ignored == 0
            && self.sender.accepts(sender, Device::PROCESS_BITS, false)
    }
}

/// An empty put to the portal that flow control never closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Notice {
    /// The sender has stopped, and nothing of its is on the way. It has not yet told of `drops`
    /// refused messages, and the next that it would send has the match bits `next`.
    Stalled { drops: u32, next: u64 },
    /// The sender may go on.
    Resume,
    /// Asks whether the peer is still there, and still means to get the rest of this message.
    Ping(MessageId, RendezvousId),
    /// Answers a ping: the message went to an earlier messenger, or its get has ended.
    Forgotten(MessageId),
    /// All that fits of a long message is in its receive. The get's own event at the sender says
    /// only that the data has left.
    Receipt(RendezvousId),
}

impl Notice {
    /// Its match bits and header data.
    pub(super) fn encode(self) -> (u64, u64) {
        match self {
            Self::Ping(send, id) => (id.0.into(), send.0),
            Self::Resume => (1 << 32, 0),
            Self::Stalled { drops, next } => (2 << 32 | u64::from(drops), next),
            Self::Forgotten(send) => (3 << 32, send.0),
            Self::Receipt(id) => (4 << 32 | u64::from(id.0), 0),
        }
    }

    pub(super) fn decode(event: &TargetLongEvent) -> Option<Self> {
        let (bits, data) = (event.match_bits(), event.header_data());
        Some(match bits >> 32 {
            0 => Self::Ping(MessageId(data), RendezvousId::wrapping(bits)),
            1 => Self::Resume,
            2 => Self::Stalled { drops: bits as u32, next: data },
            3 => Self::Forgotten(MessageId(data)),
            4 => Self::Receipt(RendezvousId::wrapping(bits)),
            _ => return None,
        })
    }
}
