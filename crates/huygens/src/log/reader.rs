//! Reading and checking a log's committed records.

use std::io::{self, BufReader, Read};
use std::path::Path;

use huygens_bus::{ForkGuard, HostStorage, Persistence, Stored};

use super::format::{
    self, HEADER_BYTES, Position, RECORD_HEADER_BYTES, TAIL_OFFSET, damaged, value_of, word_at,
};
use crate::error::Lift;
use crate::persistent::cannot;
use crate::{Domain, Error, PersistentMemory};

const BUFFER_BYTES: u64 = 256 << 10;

/// One committed record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Its place in the log. The first is 1.
    pub number: u64,
    /// That of its writer. Each writer that is admitted has a higher one.
    pub epoch: u64,
    /// What was appended.
    pub bytes: Vec<u8>,
}

/// What a log holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogSummary {
    /// How many records are committed.
    pub records: u64,
    /// That of the latest writer, or 0 if there has been none.
    pub epoch: u64,
    /// How much room those records take.
    pub used_bytes: u64,
    /// How much room there is for records in all.
    pub capacity_bytes: u64,
}

/// The records that were committed when it was opened, each checked as it is read. It ends after
/// its first error. It never writes, and can be used while a server has the log.
#[derive(Debug)]
pub struct LogReader {
    name: String,
    input: BufReader<Input>,
    pub(super) position: Position,
    tail_word: u64,
    epoch: u64,
    capacity: u64,
    has_ended: bool,
}

#[derive(Debug)]
pub(super) enum Source {
    Stored(Box<dyn Stored>),
    /// What is visible, which for a file may be ahead of what is stored.
    Visible(PersistentMemory),
    Copy(Vec<u8>),
}

/// The bytes of a source from `offset` to `end`.
#[derive(Debug)]
struct Input {
    source: Source,
    offset: u64,
    end: u64,
}

impl Source {
    fn bytes(&self) -> u64 {
        match self {
            Self::Stored(stored) => stored.bytes(),
            Self::Visible(memory) => memory.len() as u64,
            Self::Copy(bytes) => bytes.len() as u64,
        }
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        match self {
            Self::Stored(stored) => stored.read_stored(offset, into),
            Self::Visible(memory) => memory.read(offset as usize, into).map_err(io::Error::other),
            Self::Copy(bytes) => bytes.get(offset as usize..).unwrap_or_default().read_exact(into),
        }
    }
}

impl Read for Input {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = into.len().min(self.end.saturating_sub(self.offset) as usize);
        self.source.read(self.offset, &mut into[..length])?;
        self.offset += length as u64;
        Ok(length)
    }
}

impl LogReader {
    /// Opens a file or a device-DAX node of this host. It needs no NIC.
    ///
    /// # Errors
    /// If it cannot be read, is not a log, has a newer format, or has a damaged header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::inspect(&*HostStorage::shared(&ForkGuard::new().lift()?), path.as_ref())
    }

    /// Like [`Self::open`], in the storage of `domain`'s host, which may be simulated.
    ///
    /// # Errors
    /// As [`Self::open`].
    pub fn open_in(domain: &Domain, path: impl AsRef<Path>) -> Result<Self, Error> {
        domain.check_process()?;
        Self::inspect(&*domain.0.host.persistence, path.as_ref())
    }

    /// Reads a copy of a log's whole file.
    ///
    /// # Errors
    /// As [`Self::open`].
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self, Error> {
        Self::resume("in memory".into(), Source::Copy(bytes.into()), Position::default())
    }

    fn inspect(storage: &dyn Persistence, path: &Path) -> Result<Self, Error> {
        let stored = storage.inspect(path).map_err(cannot("open", path))?;
        Self::resume(path.display().to_string(), Source::Stored(stored), Position::default())
    }

    /// Reads on from `position`, up to which the log has been checked.
    pub(super) fn resume(name: String, source: Source, position: Position) -> Result<Self, Error> {
        let file_bytes = source.bytes();
        let (mut tail, mut start) = ([0; 8], vec![0; TAIL_OFFSET.min(file_bytes as usize)]);
        // The tail first, so that no record before it is newer than the epoch that we read.
        if file_bytes >= HEADER_BYTES as u64 {
            source.read(TAIL_OFFSET as u64, &mut tail).map_err(cannot("read", name.as_ref()))?;
        }
        source.read(0, &mut start).map_err(cannot("read", name.as_ref()))?;
        let epoch = format::check_header(&name, &start, file_bytes)?;
        let (tail_word, capacity) = (u64::from_le_bytes(tail), file_bytes - HEADER_BYTES as u64);
        if !(position.offset..=capacity).contains(&value_of(tail_word)) {
            return Err(damaged(&name, "its tail points outside its records"));
        }
        let [offset, end] =
            [position.offset, value_of(tail_word)].map(|at| HEADER_BYTES as u64 + at);
        let buffer_bytes = BUFFER_BYTES.min(end - offset) as usize;
        let input = BufReader::with_capacity(buffer_bytes, Input { source, offset, end });
        Ok(Self { name, input, position, tail_word, epoch, capacity, has_ended: false })
    }

    /// Checks the records that have not been read yet, and sums up the whole log.
    ///
    /// # Errors
    /// If any is damaged, or cannot be read.
    pub fn check(&mut self) -> Result<LogSummary, Error> {
        self.try_for_each(|record| record.map(drop))?;
        self.check_tail()?;
        let Position { offset: used_bytes, records, .. } = self.position;
        Ok(LogSummary { records, epoch: self.epoch, used_bytes, capacity_bytes: self.capacity })
    }

    fn check_tail(&self) -> Result<(), Error> {
        if self.position.tail_word() == self.tail_word {
            return Ok(());
        }
        let records = self.position.records;
        Err(damaged(&self.name, format_args!("its tail does not fit the {records} records read")))
    }

    fn read_record(&mut self) -> Result<Option<Record>, Error> {
        let (end, Position { offset, records, .. }) = (value_of(self.tail_word), self.position);
        if end - offset < RECORD_HEADER_BYTES as u64 {
            return self.check_tail().map(|()| None);
        }
        let (number, name) = (records + 1, &self.name);
        let fault = |what| {
            let byte = HEADER_BYTES as u64 + offset;
            damaged(name, format_args!("record {number}, at byte {byte}, {what}"))
        };
        let mut header = [0; RECORD_HEADER_BYTES];
        self.input.read_exact(&mut header).map_err(cannot("read", name.as_ref()))?;
        let (first, epoch) = (word_at(&header, 0), word_at(&header, 8));
        let (checksum, length) = (first as u32, (first >> 32) as usize);
        let next = self.position.after(length, epoch);
        if next.offset > end {
            return Err(fault("reaches past the tail"));
        }
        let mut bytes = vec![0; length.next_multiple_of(8)];
        self.input.read_exact(&mut bytes).map_err(cannot("read", name.as_ref()))?;
        if format::record_checksum(number, &header, &bytes) != checksum {
            return Err(fault("fails its checksum"));
        }
        if !(self.position.epoch.max(1)..=self.epoch).contains(&epoch) {
            return Err(fault("has its writer's epoch out of order"));
        }
        bytes.truncate(length);
        self.position = next;
        Ok(Some(Record { number, epoch, bytes }))
    }
}

impl Iterator for LogReader {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let item = (!self.has_ended).then(|| self.read_record().transpose()).flatten();
        self.has_ended = !matches!(item, Some(Ok(_)));
        item
    }
}
