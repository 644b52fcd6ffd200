//! Tells which command some ring bytes hold.

use super::{
    CommandHeader, CountingEventCommand, DmaAtomicCommand, DmaCommand, InlineAtomicCommand,
    InlineHeader, InlineMessageCommand, InlinePutCommand, InlineStateCommand, ListCommand,
    MAX_INLINE_RESTRICTED, MAX_INLINE_UNRESTRICTED, QueueCommand, SetStateCommand,
    SmallAtomicPayload, UnmatchedDmaCommand,
};
use crate::{
    CommandSize, CommandType, CountingEventOpcode, DmaOpcode, Layout, QueueOpcode, TargetOpcode,
};

/// A command of any kind but Ethernet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command<'ring> {
    /// A no-op of any family. These fill the gaps that alignment leaves.
    Padding,
    /// The state for later inline commands.
    InlineState(InlineStateCommand),
    /// An inline put.
    InlinePut(InlinePutCommand, InlinePayload<'ring>),
    /// An inline message.
    InlineMessage(InlineMessageCommand, InlinePayload<'ring>),
    /// An inline atomic in its small form.
    SmallAtomic(InlineHeader, SmallAtomicPayload),
    /// An inline atomic in its large form.
    InlineAtomic(InlineAtomicCommand),
    /// A put or get without matching.
    UnmatchedDma(UnmatchedDmaCommand),
    /// A put, get or rendezvous put.
    Dma(DmaCommand),
    /// An atomic whose first operand is in memory.
    DmaAtomic(DmaAtomicCommand),
    /// A fence or a change of profile.
    Queue(QueueCommand),
    /// An operation on a counting event.
    CountingEvent(CountingEventCommand),
    /// A DMA command that waits for a counting event.
    TriggeredDma(CountingEventCommand, TriggeredDma),
    /// An append, search or unlink.
    List(ListCommand),
    /// A change of a portal's state.
    SetState(SetStateCommand),
}

/// The command inside a triggered one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TriggeredDma {
    /// A put or get without matching.
    Unmatched(UnmatchedDmaCommand),
    /// A put or get.
    Dma(DmaCommand),
    /// An atomic.
    Atomic(DmaAtomicCommand),
}

/// The payload of an inline command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InlinePayload<'ring> {
    words: &'ring [u64],
    length: usize,
}

impl InlinePayload<'_> {
    /// The words that hold it, and how many of their bytes it has.
    #[inline]
    pub fn words(&self) -> (&[u64], usize) {
        (&self.words[..self.length.div_ceil(8)], self.length)
    }

    /// The payload, in memory order.
    pub fn bytes(&self) -> impl ExactSizeIterator<Item = u8> {
        (0..self.length).map(|index| self.words[index / 8].to_le_bytes()[index % 8])
    }
}

/// Why some bytes are not a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    /// The header promises more bytes than were given.
    #[error("the command takes {needed} bytes, but only {given} are there")]
    Truncated {
        /// The size in the header.
        needed: usize,
        /// The bytes given.
        given: usize,
    },
    /// The family has no such opcode, or it is an Ethernet one.
    #[error("command type {family} has no RDMA opcode {opcode}")]
    UnknownOpcode {
        /// The type in the header.
        family: CommandType,
        /// The opcode in the header.
        opcode: u8,
    },
    /// The size in the header is too small for the opcode.
    #[error("{layout} does not fit in the {size} bytes that its header gives it")]
    TooSmall {
        /// The layout that the opcode calls for.
        layout: &'static str,
        /// The size in the header.
        size: usize,
    },
    /// An inline command's `length` is impossible.
    #[error("inline length {length} is outside {least} to {most}")]
    BadLength {
        /// The `length` field.
        length: usize,
        /// The size of the command's header.
        least: usize,
        /// The most that this command can hold.
        most: usize,
    },
}

impl<'ring> Command<'ring> {
    /// The ring space of the command whose first word is `first_word`.
    #[inline]
    pub fn size_of(first_word: u64) -> CommandSize {
        CommandHeader::from_words(&[first_word]).cmd_size()
    }

    /// The command at the start of `words`, if [`Self::parse`] would make a [`Self::Dma`] of it.
    #[inline(always)]
    pub fn as_dma(words: &[u64]) -> Option<DmaCommand> {
        let header = CommandHeader::from_words(words);
        let words = words.get(..header.cmd_size().bytes() / 8)?;
        match (header.cmd_type(), DmaOpcode(header.opcode())) {
            (CommandType::DMA, DmaOpcode::PUT | DmaOpcode::GET | DmaOpcode::RENDEZVOUS_PUT) => {
                words.get(..DmaCommand::INFO.words).map(DmaCommand::from_words)
            }
            _ => None,
        }
    }

    /// Parses the command at the start of `words`.
    ///
    /// # Errors
    /// If they hold no command.
    #[inline(always)]
    pub fn parse(words: &'ring [u64]) -> Result<Self, CommandError> {
        let header = CommandHeader::from_words(words);
        let needed = header.cmd_size().bytes();
        let truncated = CommandError::Truncated { needed, given: words.len() * 8 };
        let words = words.get(..needed / 8).ok_or(truncated)?;
        let (family, opcode) = (header.cmd_type(), header.opcode());
        if opcode == 0 {
            return Ok(Self::Padding);
        }
        let parsed = match family {
            CommandType::IDC => Self::parse_inline(DmaOpcode(opcode), words)?,
            CommandType::DMA => parse_dma(DmaOpcode(opcode), words)?.map(Self::from),
            CommandType::CT => Self::parse_counting_event(CountingEventOpcode(opcode), words)?,
            _ => Self::parse_control(opcode, words)?,
        };
        parsed.ok_or(CommandError::UnknownOpcode { family, opcode })
    }

    fn parse_inline(opcode: DmaOpcode, words: &'ring [u64]) -> Parsed<Self> {
        Ok(Some(match opcode {
            DmaOpcode::CSTATE => Self::InlineState(fit(words)?),
            DmaOpcode::PUT => Self::InlinePut(
                fit(words)?,
                payload::<InlinePutCommand>(words, MAX_INLINE_RESTRICTED)?,
            ),
            DmaOpcode::SMALL_MESSAGE => Self::InlineMessage(
                fit(words)?,
                payload::<InlineMessageCommand>(words, MAX_INLINE_UNRESTRICTED)?,
            ),
            DmaOpcode::ATOMIC if words.len() < InlineAtomicCommand::INFO.words => {
                Self::SmallAtomic(fit(words)?, fit(&words[InlineHeader::INFO.words..])?)
            }
            DmaOpcode::ATOMIC | DmaOpcode::FETCHING_ATOMIC => Self::InlineAtomic(fit(words)?),
            _ => return Ok(None),
        }))
    }

    fn parse_counting_event(opcode: CountingEventOpcode, words: &[u64]) -> Parsed<Self> {
        let command = fit(words)?;
        if opcode != CountingEventOpcode::TRIG_DMA {
            return Ok(opcode.name().map(|_| Self::CountingEvent(command)));
        }
        let inner = &words[CountingEventCommand::INFO.words..];
        let opcode = CommandHeader::from_words(inner).opcode();
        let dma = parse_dma(DmaOpcode(opcode), inner)?
            .ok_or(CommandError::UnknownOpcode { family: CommandType::DMA, opcode })?;
        Ok(Some(Self::TriggeredDma(command, dma)))
    }

    fn parse_control(opcode: u8, words: &[u64]) -> Parsed<Self> {
        Ok(match TargetOpcode(opcode) {
            TargetOpcode::SETSTATE => Some(Self::SetState(fit(words)?)),
            list if list.name().is_some() => Some(Self::List(fit(words)?)),
            _ if QueueOpcode(opcode).name().is_some() => Some(Self::Queue(fit(words)?)),
            _ => None,
        })
    }
}

impl From<TriggeredDma> for Command<'_> {
    #[inline]
    fn from(dma: TriggeredDma) -> Self {
        match dma {
            TriggeredDma::Unmatched(command) => Self::UnmatchedDma(command),
            TriggeredDma::Dma(command) => Self::Dma(command),
            TriggeredDma::Atomic(command) => Self::DmaAtomic(command),
        }
    }
}

/// `Ok(None)` stands for an unknown opcode.
type Parsed<T> = Result<Option<T>, CommandError>;

#[inline(always)]
fn parse_dma(opcode: DmaOpcode, words: &[u64]) -> Parsed<TriggeredDma> {
    Ok(Some(match opcode {
        DmaOpcode::PUT | DmaOpcode::GET | DmaOpcode::RENDEZVOUS_PUT => {
            TriggeredDma::Dma(fit(words)?)
        }
        DmaOpcode::NOMATCH_PUT | DmaOpcode::NOMATCH_GET => TriggeredDma::Unmatched(fit(words)?),
        DmaOpcode::ATOMIC | DmaOpcode::FETCHING_ATOMIC => TriggeredDma::Atomic(fit(words)?),
        _ => return Ok(None),
    }))
}

#[inline(always)]
fn fit<L: Layout>(words: &[u64]) -> Result<L, CommandError> {
    words
        .get(..L::INFO.words)
        .map(L::from_words)
        .ok_or(CommandError::TooSmall { layout: L::INFO.name, size: words.len() * 8 })
}

fn payload<Header: Layout>(words: &[u64], limit: usize) -> Result<InlinePayload<'_>, CommandError> {
    let length = usize::from(InlineHeader::from_words(words).length());
    let least = Header::INFO.words * 8;
    let most = (least + limit).min(words.len() * 8);
    if !(least..=most).contains(&length) {
        return Err(CommandError::BadLength { length, least, most });
    }
    Ok(InlinePayload { words: &words[Header::INFO.words..], length: length - least })
}
