//! One line of a report.

use std::fmt;
use std::str::FromStr;

use huygens_bus::{BusAddress, DmaAccess};
use huygens_cassini::NodeId;
use huygens_cassini::bar::{self, BarOffset};
use huygens_cassini::pci::ConfigOffset;

use crate::input::{self, BadInput, bad_input};

/// No table has more entries.
const MAX_RUN: u64 = 1 << 16;

/// Stores whose offsets and values each grow by a fixed step, as those that fill a table do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Progression {
    offset: BarOffset,
    value: u64,
    count: u64,
    offset_step: u64,
    value_step: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    /// For the reader only.
    Note(String),
    Stage(String),
    Step(String),
    /// The status of the stage, and its detail.
    Outcome(String, String),
    /// The node id that the NIC goes by.
    Node(NodeId),
    /// Part of configuration space as it was found, in 16-bit words.
    ConfigSpace(ConfigOffset, Vec<u16>),
    ConfigRead(ConfigOffset, u16),
    ConfigWrite(ConfigOffset, u16),
    Read(BarOffset, u64),
    /// This many more reads gave what the last read of that offset did.
    Reread(BarOffset, u64),
    Write(Progression),
    Map(BusAddress, u64, DmaAccess),
    Unmap(BusAddress, u64),
    /// Words of mapped memory that have changed since the last store to a register.
    Memory(BusAddress, Vec<u64>),
    /// The mapping is an event queue, whose events are recorded in place of its memory.
    EventQueue(BusAddress),
    /// The next event of the queue that is mapped there.
    Event(BusAddress, Vec<u64>),
    /// Only the NIC writes the mapping, so it has [`Self::Found`] in place of [`Self::Memory`].
    Inbox(BusAddress),
    Found(BusAddress, Vec<u64>),
    /// From here on another NIC takes part, and neither its packets nor memory are recorded.
    Peer,
    End,
}

impl Progression {
    pub(super) fn of(offset: BarOffset, value: u64) -> Self {
        Self { offset, value, count: 1, offset_step: 0, value_step: 0 }
    }

    pub(super) fn first_offset(&self) -> BarOffset {
        self.offset
    }

    fn store(&self, index: u64) -> (BarOffset, u64) {
        let offset = u64::from(self.offset.0) + index * self.offset_step;
        (BarOffset(offset as u32), self.value.wrapping_add(index.wrapping_mul(self.value_step)))
    }

    pub(crate) fn stores(self) -> impl Iterator<Item = (BarOffset, u64)> {
        (0..self.count).map(move |index| self.store(index))
    }

    /// Adds a store, if it is the next of the progression. Any two would make one, so the second
    /// must have the first's offset or its value.
    pub(super) fn extend(&mut self, offset: BarOffset, value: u64) -> bool {
        if self.count == 1
            && let Some(step @ ..=64) = offset.0.checked_sub(self.offset.0)
            && (step == 0 || value == self.value)
        {
            (self.offset_step, self.value_step) = (step.into(), value.wrapping_sub(self.value));
        }
        let fits = self.count < MAX_RUN && self.store(self.count) == (offset, value);
        self.count += u64::from(fits);
        fits
    }
}

impl fmt::Display for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| serde_json::Value::from(text);
        let (keyword, first, rest): (_, u64, Vec<u64>) = match *self {
            Self::Note(ref text) => return write!(formatter, "note {}", quoted(text)),
            Self::Stage(ref name) => return write!(formatter, "stage {name}"),
            Self::Step(ref name) => return write!(formatter, "step {name}"),
            Self::Outcome(ref status, ref detail) => {
                return write!(formatter, "outcome {status} {}", quoted(detail));
            }
            Self::Peer => return formatter.write_str("peer"),
            Self::End => return formatter.write_str("end"),
            Self::Node(node) => ("node", node.index() as u64, vec![]),
            Self::ConfigSpace(at, ref words) => {
                ("config-space", at.0.into(), words.iter().map(|&word| word.into()).collect())
            }
            Self::ConfigRead(at, value) => ("config-read", at.0.into(), vec![value.into()]),
            Self::ConfigWrite(at, value) => ("config-write", at.0.into(), vec![value.into()]),
            Self::Read(at, value) => ("read", at.0.into(), vec![value]),
            Self::Reread(at, count) => ("reread", at.0.into(), vec![count]),
            Self::Write(Progression { offset, value, count: 1, .. }) => {
                ("write", offset.0.into(), vec![value])
            }
            Self::Write(Progression { offset, value, count, offset_step, value_step }) => {
                ("writes", offset.0.into(), vec![value, count, offset_step, value_step])
            }
            Self::Map(at, bytes, DmaAccess::Read) => ("map-read-only", at.0, vec![bytes]),
            Self::Map(at, bytes, DmaAccess::ReadWrite) => ("map", at.0, vec![bytes]),
            Self::Unmap(at, bytes) => ("unmap", at.0, vec![bytes]),
            Self::Memory(at, ref words) => ("memory", at.0, words.clone()),
            Self::EventQueue(at) => ("event-queue", at.0, vec![]),
            Self::Event(at, ref words) => ("event", at.0, words.clone()),
            Self::Inbox(at) => ("inbox", at.0, vec![]),
            Self::Found(at, ref words) => ("found", at.0, words.clone()),
        };
        write!(formatter, "{keyword} {first:#x}")?;
        rest.iter().try_for_each(|number| write!(formatter, " {number:#x}"))
    }
}

impl FromStr for Record {
    type Err = BadInput;

    fn from_str(line: &str) -> Result<Self, BadInput> {
        let (keyword, rest) = first_word(line);
        let record = match keyword {
            "note" => unquoted(rest).map(Self::Note),
            "stage" => name(rest).map(Self::Stage),
            "step" => name(rest).map(Self::Step),
            "outcome" => {
                let (status, detail) = first_word(rest);
                name(status)
                    .zip(unquoted(detail))
                    .map(|(status, detail)| Self::Outcome(status, detail))
            }
            _ => {
                let words = rest.split('#').next().unwrap_or(rest).split_whitespace();
                let number = |word| <[u64; 1]>::try_from(input::number(word).ok()?).ok();
                let numbers: Option<Vec<_>> = words.map(number).collect();
                numbers.and_then(|numbers| Self::of_numbers(keyword, numbers.as_flattened()))
            }
        };
        record.ok_or_else(|| {
            let shown: String = line.trim().chars().take(60).collect();
            bad_input!("{shown:?} is not a record; undo any change to it, or delete the line")
        })
    }
}

impl Record {
    fn of_numbers(keyword: &str, numbers: &[u64]) -> Option<Self> {
        let register = |at: u64| (at < bar::SIZE).then_some(BarOffset(at as u32));
        let config = |at: u64| (at < 4096).then_some(ConfigOffset(at as u16));
        let half = |word: u64| u16::try_from(word).ok();
        Some(match (keyword, numbers) {
            ("peer", []) => Self::Peer,
            ("end", []) => Self::End,
            ("node", &[node]) if node < NodeId::COUNT as u64 => {
                Self::Node(NodeId::wrapping(node as usize))
            }
            ("config-space", &[at, ref words @ ..]) if words.len() <= 2048 => Self::ConfigSpace(
                config(at)?,
                words.iter().copied().map(half).collect::<Option<_>>()?,
            ),
            ("config-read", &[at, value]) => Self::ConfigRead(config(at)?, half(value)?),
            ("config-write", &[at, value]) => Self::ConfigWrite(config(at)?, half(value)?),
            ("read", &[at, value]) => Self::Read(register(at)?, value),
            ("reread", &[at, count]) => Self::Reread(register(at)?, count),
            ("write", &[at, value]) => Self::Write(Progression::of(register(at)?, value)),
            ("writes", &[at, value, count @ 1..=MAX_RUN, offset_step, value_step]) => {
                register(offset_step.checked_mul(count - 1)?.checked_add(at)?)?;
                let offset = register(at)?;
                Self::Write(Progression { offset, value, count, offset_step, value_step })
            }
            ("map", &[at, bytes]) => Self::Map(BusAddress(at), bytes, DmaAccess::ReadWrite),
            ("map-read-only", &[at, bytes]) => Self::Map(BusAddress(at), bytes, DmaAccess::Read),
            ("unmap", &[at, bytes]) => Self::Unmap(BusAddress(at), bytes),
            ("memory", &[at, ref words @ ..]) => Self::Memory(BusAddress(at), words.into()),
            ("event-queue", &[at]) => Self::EventQueue(BusAddress(at)),
            ("event", &[at, ref words @ ..]) if matches!(words.len(), 2 | 4 | 8) => {
                Self::Event(BusAddress(at), words.into())
            }
            ("inbox", &[at]) => Self::Inbox(BusAddress(at)),
            ("found", &[at, ref words @ ..]) => Self::Found(BusAddress(at), words.into()),
            _ => return None,
        })
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

fn name(text: &str) -> Option<String> {
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    (is_name && !text.is_empty()).then(|| text.into())
}

fn unquoted(text: &str) -> Option<String> {
    serde_json::from_str(text).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_stays_on_its_line() {
        let record = Record::Outcome("fail".into(), "a # \"b\"\nwrite 0x0 0x0\r".into());
        let line = record.to_string();
        assert_eq!((line.lines().count(), line.parse::<Record>().unwrap()), (1, record));
    }

    #[test]
    fn progressions_give_back_the_stores_that_went_in() {
        let table = (0..5).map(|entry| (0x100 + 8 * entry, 7));
        let shadow = (0..5).map(|entry| (0x38, 0x8000_0000 + 64 * entry));
        let stores: Vec<_> = (table.chain(shadow).chain([(0x38, 3), (0x38, 1), (0x30, 1)]))
            .map(|(offset, value)| (BarOffset(offset), value))
            .collect();
        let mut runs: Vec<Progression> = Vec::new();
        for &(offset, value) in &stores {
            if !runs.last_mut().is_some_and(|run| run.extend(offset, value)) {
                runs.push(Progression::of(offset, value));
            }
        }
        let reread = runs.iter().flat_map(|&run| match Record::Write(run).to_string().parse() {
            Ok(Record::Write(run)) => run.stores(),
            other => panic!("{other:?}"),
        });
        assert_eq!((runs.len(), reread.collect::<Vec<_>>()), (4, stores));
    }
}
