//! Events, and the geometry of the queues that hold them.

mod layouts;

pub use layouts::*;

use crate::{EventSize, EventType, Layout, LayoutInfo, ReturnCode};

/// The NIC writes events in blocks of this size, and the read pointer counts in them.
pub const BLOCK_BYTES: usize = 64;
/// [`BLOCK_BYTES`] in 64-bit words. It is also the size of the largest event.
pub const BLOCK_WORDS: usize = BLOCK_BYTES / 8;
/// Block 0 holds the status. Events start here and wrap to here.
pub const FIRST_BLOCK: usize = 1;
/// Blocks that hold no events: the status, and one kept free to tell full from empty.
pub const RESERVED_BLOCKS: usize = 2;

/// The size and type that every event has in its second word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventHeader {
    /// The length of the event.
    pub size: EventSize,
    /// What it reports.
    pub event_type: EventType,
}

impl EventHeader {
    /// Reads the header from an event's second word.
    #[inline]
    pub fn from_second_word(word: u64) -> Self {
        let common = QueueSwitchEvent::from_words(&[0, word]);
        Self { size: common.event_size(), event_type: common.event_type() }
    }
}

/// The return code that every event has in its last word.
#[inline]
pub fn return_code_in(last_word: u64) -> ReturnCode {
    QueueSwitchEvent::from_words(&[0, last_word]).return_code()
}

/// Fills `gap`, which is 2, 4 or 8 words long, with one event that readers skip.
#[inline]
pub fn write_padding(gap: &mut [u64]) {
    let size = EventSize(gap.len().trailing_zeros() as u8);
    let header =
        QueueSwitchEvent::new().with_event_size(size).with_event_type(EventType::NULL_EVENT);
    gap.fill(0);
    gap[1] = header.words()[1];
    gap[gap.len() - 1] |= QueueSwitchEvent::new().with_return_code(ReturnCode::OK).words()[1];
}

macro_rules! events {
    ($($(#[$doc:meta])* $variant:ident($layout:ty) = $size:ident, $types:pat,)*) => {
        /// An event of any kind but Ethernet.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Event {
            $($(#[$doc])* $variant($layout),)*
        }

        impl Event {
            /// Parses the complete event at the start of `words`. Padding gives `None`.
            ///
            /// # Errors
            /// If no layout has that type and size.
            #[inline]
            pub fn parse(words: &[u64]) -> Result<Option<Self>, UnknownEvent> {
                let header = EventHeader::from_second_word(words.get(1).copied().unwrap_or(0));
                match (header.size, header.event_type) {
                    (_, EventType::NULL_EVENT) => Ok(None),
                    $((EventSize::$size, $types) => {
                        Ok(Some(Self::$variant(Layout::from_words(words))))
                    })*
                    _ => Err(UnknownEvent(header)),
                }
            }

            /// The event's words.
            #[inline]
            pub fn words(&self) -> &[u64] {
                match self {
                    $(Self::$variant(event) => event.words(),)*
                }
            }

            /// The description of the event's layout.
            pub fn layout(&self) -> LayoutInfo {
                match self {
                    $(Self::$variant(_) => <$layout>::INFO,)*
                }
            }
        }
    };
}

macro_rules! initiator_types {
    () => {
        EventType::SEND | EventType::ACK | EventType::REPLY
    };
}

macro_rules! target_types {
    () => {
        EventType::PUT
            | EventType::GET
            | EventType::ATOMIC
            | EventType::FETCH_ATOMIC
            | EventType::PUT_OVERFLOW
            | EventType::GET_OVERFLOW
            | EventType::ATOMIC_OVERFLOW
            | EventType::FETCH_ATOMIC_OVERFLOW
            | EventType::LINK
            | EventType::SEARCH
            | EventType::STATE_CHANGE
            | EventType::UNLINK
            | EventType::RENDEZVOUS
            | EventType::MATCH
    };
}

events! {
    /// SEND, ACK or REPLY.
    InitiatorShort(InitiatorShortEvent) = BYTES_16, initiator_types!(),
    /// SEND, ACK or REPLY, with a timestamp.
    InitiatorLong(InitiatorLongEvent) = BYTES_32, initiator_types!(),
    /// A request's arrival.
    TargetShort(TargetShortEvent) = BYTES_32, target_types!(),
    /// A request's arrival, or the outcome of a target command.
    TargetLong(TargetLongEvent) = BYTES_64, target_types!(),
    /// A threshold was reached.
    TriggeredShort(TriggeredShortEvent) = BYTES_16, EventType::TRIGGERED_OP,
    /// A threshold was reached, with a timestamp.
    TriggeredLong(TriggeredLongEvent) = BYTES_32, EventType::TRIGGERED_OP,
    /// A command queue has stopped.
    CommandFailure(CommandFailureEvent) = BYTES_16, EventType::COMMAND_FAILURE,
    /// A packet or connection needs software.
    Packet(PacketEvent) = BYTES_16, EventType::PCT,
    /// The NIC's time.
    Timestamp(TimestampEvent) = BYTES_16, EventType::TIMESTAMP,
    /// The queue moves to its other buffer.
    QueueSwitch(QueueSwitchEvent) = BYTES_16, EventType::EQ_SWITCH,
}

impl Event {
    /// What the event reports.
    #[inline]
    pub fn event_type(&self) -> EventType {
        EventHeader::from_second_word(self.words()[1]).event_type
    }

    /// Whether it went well.
    #[inline]
    pub fn return_code(&self) -> ReturnCode {
        let words = self.words();
        return_code_in(words[words.len() - 1])
    }

    /// The part that both forms of SEND, ACK and REPLY share, if this is one.
    #[inline]
    pub fn initiator(&self) -> Option<InitiatorShortEvent> {
        match self {
            Self::InitiatorShort(event) => Some(*event),
            Self::InitiatorLong(event) => Some(
                InitiatorShortEvent::from_words(event.words())
                    .with_return_code(event.return_code()),
            ),
            _ => None,
        }
    }
}

/// An event whose type and size belong to no known layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no RDMA event of type {} is {} bytes long", .0.event_type, .0.size.words() * 8)]
pub struct UnknownEvent(pub EventHeader);
