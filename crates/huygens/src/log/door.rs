//! How a writer is admitted. The server's *door* is a small region: a writer stores a random word
//! in it, its *knock*, and reads until the grant behind that bears the same word.

use std::fmt;
use std::str::FromStr;

use super::format::Position;
use crate::address::take;
use crate::{Error, RegionDescriptor};

pub(super) const DOOR_BYTES: usize = 256;
pub(super) const GRANT_OFFSET: usize = 8;
const TEXT_PREFIX: &str = "log:";

/// Where writers find a [`LogServer`](super::LogServer), for as long as that one runs. Whoever has
/// it can become the log's writer.
///
/// It travels as one line of text, through [`Display`](fmt::Display) and [`FromStr`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LogAddress(pub(super) RegionDescriptor);

/// What the server tells the writer that it has admitted.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grant {
    pub(super) knock: u64,
    pub(super) epoch: u64,
    pub(super) tail: Position,
    pub(super) region: RegionDescriptor,
}

impl Grant {
    /// It has a checksum, since a writer may read it while it is being replaced.
    pub(super) fn encode(&self) -> Vec<u8> {
        let Self { knock, epoch, tail, region } = *self;
        let (words, region) =
            ([knock, epoch, tail.offset, tail.records, tail.epoch], region.to_bytes());
        let mut body = words.map(u64::to_le_bytes).concat();
        body.push(region.len() as u8);
        body.extend(region);
        body.resize(DOOR_BYTES - GRANT_OFFSET - 4, 0);
        [&crc32c::crc32c(&body).to_le_bytes(), &body[..]].concat()
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        take(bytes).filter(|&checksum| u32::from_le_bytes(checksum) == crc32c::crc32c(bytes))?;
        let mut word = || take(bytes).map(u64::from_le_bytes);
        let (knock, epoch) = (word()?, word()?);
        let tail = Position { offset: word()?, records: word()?, epoch: word()? };
        let [length] = take(bytes)?;
        let region = RegionDescriptor::from_bytes(bytes.get(..length.into())?).ok()?;
        let is_possible = tail.offset < region.length() && tail.records <= tail.offset;
        is_possible.then_some(Self { knock, epoch, tail, region })
    }
}

impl fmt::Display for LogAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{TEXT_PREFIX}{}", self.0)
    }
}

/// Ignores white space around the address, such as the end of its line.
impl FromStr for LogAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let descriptor = text.trim().strip_prefix(TEXT_PREFIX).ok_or_else(|| {
            Error::invalid(format_args!(
                "that is not a log's address, which starts with {TEXT_PREFIX:?}; give the line that its server printed"
            ))
        })?;
        descriptor.parse().map(Self)
    }
}
