//! What endpoints and agents say to each other, and its encoding. Numbers are little-endian.
//!
//! Whoever is in the virtual network can send these, so decoding trusts nothing.

use smallvec::SmallVec;

use crate::address::take;
use crate::persistent::StorageFailure;
use crate::{Address, Algorithm, Digest};

/// The most writes in a chain. Each has a bit in its [`ChainId::tag`].
pub(crate) const MAX_WRITES: usize = 64;
/// The most steps that follow them.
pub(crate) const MAX_STEPS: usize = 8;
/// Room for any request.
pub(crate) const MAX_REQUEST_BYTES: usize = 640;
/// Room for any reply.
pub(crate) const MAX_REPLY_BYTES: usize = 64;

/// The first byte. A later format must take new values.
const REQUEST: u8 = 1;
const REPLY: u8 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a box would allocate on the data path")]
pub(crate) enum Message {
    Request(Request),
    Reply(Reply),
}

/// Names a chain among all that any endpoint posts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ChainId {
    /// Drawn at random by the endpoint.
    pub(crate) session: u64,
    /// Counts the endpoint's chains.
    pub(crate) number: u64,
}

/// Asks an agent to finish a chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub(crate) chain: ChainId,
    /// The session has its answers for all this region's chains with lower numbers.
    pub(crate) oldest_unanswered: u64,
    pub(crate) sender: Address,
    /// The match bits of the region.
    pub(crate) region: u64,
    /// How many writes went ahead of the request.
    pub(crate) writes: u8,
    pub(crate) steps: Steps,
}

pub(crate) type Steps = SmallVec<[Step; MAX_STEPS]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Flush(Extent),
    Persist(Extent),
    Digest(Extent, Algorithm),
    Verify(Extent, Digest),
    Store { offset: u64, value: u64 },
}

/// Bytes of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) start: u64,
    /// [`Self::TO_THE_END`] from a sender that does not know the region's size.
    pub(crate) end: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reply {
    pub(crate) chain: ChainId,
    pub(crate) status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    /// Nothing was done, since there is no room or a write has not arrived. Ask again.
    NotYet,
    /// The chain is under way, and will be answered.
    Working,
    Ended(Outcome),
}

/// On success, the last digest that the chain computed.
pub(crate) type Outcome = Result<Option<Digest>, Failure>;

/// Why a chain stopped, and before which step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub(crate) step: u8,
    pub(crate) reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    UnknownKey,
    AccessDenied,
    OutOfBounds,
    Misaligned,
    /// The region is another device's memory.
    NotForTheCpu,
    /// A later chain has run, so this one's store would come out of order.
    Overtaken,
    /// What the stored bytes gave.
    Mismatch(Digest),
    Storage(StorageFailure),
}

impl ChainId {
    /// The header data of the chain's write with this index.
    pub(crate) fn tag(self, write: usize) -> u64 {
        self.session.wrapping_add(self.number) << MAX_WRITES.ilog2() | write as u64
    }

    /// The tag of a chain's first write, and the index of the write that has `tag`.
    pub(crate) fn split_tag(tag: u64) -> (u64, u64) {
        let index = tag % MAX_WRITES as u64;
        (tag - index, index)
    }
}

impl Extent {
    pub(crate) const TO_THE_END: u64 = u64::MAX;
}

impl Step {
    /// The bytes that it concerns.
    pub(crate) fn extent(self) -> Extent {
        match self {
            Self::Flush(extent)
            | Self::Persist(extent)
            | Self::Digest(extent, _)
            | Self::Verify(extent, _) => extent,
            Self::Store { offset, .. } => Extent { start: offset, end: offset.saturating_add(8) },
        }
    }
}

impl Request {
    pub(crate) fn stores(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Store { .. }))
    }

    pub(crate) fn encode(&self, into: &mut Vec<u8>) {
        encode_header(REQUEST, self.chain, into);
        encode_words([self.oldest_unanswered, self.region], into);
        self.sender.encode_into(into);
        into.push(self.writes);
        for &step in &self.steps {
            let Extent { start, end } = step.extent();
            let (kind, second) = match step {
                Step::Flush(_) => (0, end),
                Step::Persist(_) => (1, end),
                Step::Digest(_, Algorithm::Crc32c) => (2, end),
                Step::Digest(_, Algorithm::Sha256) => (3, end),
                Step::Verify(..) => (4, end),
                Step::Store { value, .. } => (5, value),
            };
            into.push(kind);
            encode_words([start, second], into);
            if let Step::Verify(_, expected) = step {
                encode_digest(expected, into);
            }
        }
    }

    fn decode(chain: ChainId, bytes: &mut &[u8]) -> Option<Self> {
        let (oldest_unanswered, region) = (word(bytes)?, word(bytes)?);
        let (sender, [writes]) = (Address::decode(bytes)?, take(bytes)?);
        let mut steps = Steps::new();
        while steps.len() < MAX_STEPS
            && let Some([kind]) = take(bytes)
        {
            let extent = Extent { start: word(bytes)?, end: word(bytes)? };
            steps.push(match kind {
                0 => Step::Flush(extent),
                1 => Step::Persist(extent),
                2 => Step::Digest(extent, Algorithm::Crc32c),
                3 => Step::Digest(extent, Algorithm::Sha256),
                4 => Step::Verify(extent, decode_digest(bytes)?),
                5 => Step::Store { offset: extent.start, value: extent.end },
                _ => return None,
            });
        }
        let is_sound = usize::from(writes) <= MAX_WRITES && oldest_unanswered <= chain.number;
        is_sound.then_some(Self { chain, oldest_unanswered, sender, region, writes, steps })
    }
}

impl Reply {
    pub(crate) fn encode(&self, into: &mut Vec<u8>) {
        encode_header(REPLY, self.chain, into);
        match self.status {
            Status::NotYet => into.push(0),
            Status::Working => into.push(1),
            Status::Ended(Ok(None)) => into.push(2),
            Status::Ended(Ok(Some(digest))) => {
                into.push(3);
                encode_digest(digest, into);
            }
            Status::Ended(Err(Failure { step, reason })) => {
                into.extend([4, step]);
                reason.encode(into);
            }
        }
    }

    fn decode(chain: ChainId, bytes: &mut &[u8]) -> Option<Self> {
        let status = match take(bytes)? {
            [0] => Status::NotYet,
            [1] => Status::Working,
            [2] => Status::Ended(Ok(None)),
            [3] => Status::Ended(Ok(Some(decode_digest(bytes)?))),
            [4] => {
                let [step] = take(bytes)?;
                Status::Ended(Err(Failure { step, reason: Reason::decode(bytes)? }))
            }
            _ => return None,
        };
        Some(Self { chain, status })
    }
}

impl Reason {
    fn encode(self, into: &mut Vec<u8>) {
        match self {
            Self::UnknownKey => into.push(0),
            Self::AccessDenied => into.push(1),
            Self::OutOfBounds => into.push(2),
            Self::Misaligned => into.push(3),
            Self::NotForTheCpu => into.push(4),
            Self::Overtaken => into.push(5),
            Self::Mismatch(found) => {
                into.push(6);
                encode_digest(found, into);
            }
            Self::Storage(StorageFailure(number)) => {
                into.push(7);
                into.extend(number.to_le_bytes());
            }
        }
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Some(match take(bytes)? {
            [0] => Self::UnknownKey,
            [1] => Self::AccessDenied,
            [2] => Self::OutOfBounds,
            [3] => Self::Misaligned,
            [4] => Self::NotForTheCpu,
            [5] => Self::Overtaken,
            [6] => Self::Mismatch(decode_digest(bytes)?),
            [7] => Self::Storage(StorageFailure(i32::from_le_bytes(take(bytes)?))),
            _ => return None,
        })
    }
}

impl Message {
    /// `None` unless `bytes` are exactly one message.
    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let [kind] = take(bytes)?;
        let chain = ChainId { session: word(bytes)?, number: word(bytes)? };
        let message = match kind {
            REQUEST => Self::Request(Request::decode(chain, bytes)?),
            REPLY => Self::Reply(Reply::decode(chain, bytes)?),
            _ => return None,
        };
        bytes.is_empty().then_some(message)
    }
}

/// Starts `into` afresh.
fn encode_header(kind: u8, chain: ChainId, into: &mut Vec<u8>) {
    into.clear();
    into.push(kind);
    encode_words([chain.session, chain.number], into);
}

fn encode_words(words: [u64; 2], into: &mut Vec<u8>) {
    into.extend(words.map(u64::to_le_bytes).as_flattened());
}

fn word(bytes: &mut &[u8]) -> Option<u64> {
    take(bytes).map(u64::from_le_bytes)
}

fn encode_digest(digest: Digest, into: &mut Vec<u8>) {
    match digest {
        Digest::Crc32c(crc) => into.extend([0].into_iter().chain(crc.to_le_bytes())),
        Digest::Sha256(hash) => into.extend([1].into_iter().chain(hash)),
    }
}

fn decode_digest(bytes: &mut &[u8]) -> Option<Digest> {
    match take(bytes)? {
        [0] => Some(Digest::Crc32c(u32::from_le_bytes(take(bytes)?))),
        [1] => Some(Digest::Sha256(take(bytes)?)),
        _ => None,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use huygens_bus::Route;
    use huygens_cassini::{NodeId, ProcessId};

    use super::*;

    const EXTENT: Extent = Extent { start: 3, end: 900 };
    const SHA: Digest = Digest::Sha256([7; 32]);

    pub(in crate::agent) fn request(session: u64, number: u64, steps: &[Step]) -> Request {
        let route = Route::new(&[1; Route::MAX_BYTES]).unwrap();
        let sender =
            Address { node: NodeId::wrapping(5), process: ProcessId::ZERO, incarnation: 6, route };
        let (chain, steps) = (ChainId { session, number }, steps.into());
        Request { chain, oldest_unanswered: 0, sender, region: 4, writes: 0, steps }
    }

    fn encoded(message: &Message) -> Vec<u8> {
        let mut bytes = Vec::new();
        match message {
            Message::Request(request) => request.encode(&mut bytes),
            Message::Reply(reply) => reply.encode(&mut bytes),
        }
        bytes
    }

    fn samples() -> Vec<Message> {
        let every_step = [
            Step::Flush(EXTENT),
            Step::Persist(EXTENT),
            Step::Digest(EXTENT, Algorithm::Crc32c),
            Step::Digest(EXTENT, Algorithm::Sha256),
            Step::Verify(EXTENT, Digest::Crc32c(9)),
            Step::Store { offset: u64::MAX, value: 1 },
        ];
        let longest = [Step::Verify(EXTENT, SHA); MAX_STEPS];
        let requests = [&[][..], &every_step, &longest].map(|steps| request(1, 2, steps));
        let reasons = [
            Reason::UnknownKey,
            Reason::AccessDenied,
            Reason::OutOfBounds,
            Reason::Misaligned,
            Reason::NotForTheCpu,
            Reason::Overtaken,
            Reason::Mismatch(SHA),
            Reason::Storage(StorageFailure(28)),
        ];
        let outcomes = reasons.map(|reason| Err(Failure { step: 3, reason }));
        let outcomes = outcomes.into_iter().chain([Ok(None), Ok(Some(SHA))]);
        let statuses = outcomes.map(Status::Ended).chain([Status::NotYet, Status::Working]);
        let replies = statuses.map(|status| Reply { chain: requests[0].chain, status });
        replies.map(Message::Reply).chain(requests.clone().map(Message::Request)).collect()
    }

    #[test]
    fn every_message_fits_its_room_and_decodes_to_itself() {
        for message in samples() {
            let bytes = encoded(&message);
            let is_reply = matches!(message, Message::Reply(_));
            assert!(bytes.len() <= if is_reply { MAX_REPLY_BYTES } else { MAX_REQUEST_BYTES });
            assert_eq!(Message::decode(&bytes), Some(message));
        }
    }

    #[test]
    fn damaged_bytes_are_refused_or_are_exactly_some_other_message() {
        for bytes in samples().iter().map(encoded) {
            let shortened = (0..bytes.len()).map(|length| bytes[..length].to_vec());
            let flipped = (0..8 * bytes.len()).map(|bit| {
                let mut bytes = bytes.clone();
                bytes[bit / 8] ^= 1 << (bit % 8);
                bytes
            });
            for damaged in shortened.chain(flipped).chain([[&bytes[..], &[0]].concat()]) {
                assert!(Message::decode(&damaged).is_none_or(|other| encoded(&other) == damaged));
            }
        }
    }
}
