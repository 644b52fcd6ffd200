//! The log's file, version 1. Numbers are little-endian, and `docs/persistence.md` has the table.
//!
//! A writer's region starts at the tail word, so it reaches nothing else in the header.

use crate::{Error, ErrorKind};

const MAGIC: [u8; 8] = *b"HUYGLOG\n";
const VERSION: u32 = 1;
pub(super) const MAGIC_BYTES: usize = MAGIC.len();
/// The magic number, the version, a checksum and the file's size.
const LABEL_BYTES: usize = 24;
/// The two words that change each have a sector without the label.
pub(super) const EPOCH_OFFSET: usize = 512;
pub(super) const TAIL_OFFSET: usize = HEADER_BYTES - 8;
pub(super) const HEADER_BYTES: usize = 4096;
/// A checksum, the length and the epoch.
pub(super) const RECORD_HEADER_BYTES: usize = 16;

/// A sealed word holds a value of this many bits, and above it a checksum.
const VALUE_BITS: u32 = 40;
const MIN_FILE_BYTES: u64 = 2 * HEADER_BYTES as u64;
const MAX_FILE_BYTES: u64 = 1 << VALUE_BITS;

/// The end of a run of records that starts with the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    /// Counted from the end of the header.
    pub(super) offset: u64,
    pub(super) records: u64,
    /// That of the last record.
    pub(super) epoch: u64,
}

impl Position {
    /// Its checksum covers the last record's number and epoch, so that a tail does not fit records
    /// that an earlier writer left behind it.
    pub(super) fn tail_word(self) -> u64 {
        seal(self.offset, &[self.records, self.epoch])
    }

    /// The position after one more record, of `length` bytes.
    pub(super) fn after(self, length: usize, epoch: u64) -> Self {
        let stored = RECORD_HEADER_BYTES + length.next_multiple_of(8);
        Self { offset: self.offset + stored as u64, records: self.records + 1, epoch }
    }
}

fn seal(value: u64, context: &[u64]) -> u64 {
    let words = std::iter::once(&value).chain(context);
    let checksum = words.fold(0, |crc, word| crc32c::crc32c_append(crc, &word.to_le_bytes()));
    u64::from(checksum) << VALUE_BITS | value
}

/// What a sealed word claims to hold.
pub(super) fn value_of(word: u64) -> u64 {
    word % (1 << VALUE_BITS)
}

pub(super) fn epoch_word(epoch: u64) -> u64 {
    seal(epoch, &[])
}

pub(super) fn word_at(bytes: &[u8], offset: usize) -> u64 {
    bytes[offset..].first_chunk().copied().map_or(0, u64::from_le_bytes)
}

/// The header of an empty log in a file of this size.
pub(super) fn new_header(file_bytes: u64) -> Result<Vec<u8>, Error> {
    if !(MIN_FILE_BYTES..=MAX_FILE_BYTES).contains(&file_bytes) {
        return Err(Error::invalid(format_args!(
            "a log must have from {MIN_FILE_BYTES} bytes to 1 TiB, not {file_bytes}"
        )));
    }
    let mut header = vec![0; HEADER_BYTES];
    header[..LABEL_BYTES].copy_from_slice(&label(file_bytes));
    header[EPOCH_OFFSET..][..8].copy_from_slice(&epoch_word(0).to_le_bytes());
    header[TAIL_OFFSET..].copy_from_slice(&Position::default().tail_word().to_le_bytes());
    Ok(header)
}

fn label(file_bytes: u64) -> Vec<u8> {
    let size = file_bytes.to_le_bytes();
    let checksum = crc32c::crc32c(&size).to_le_bytes();
    [&MAGIC[..], &VERSION.to_le_bytes(), &checksum, &size].concat()
}

/// Checks the start of a file, up to the tail word, and gives the epoch.
pub(super) fn check_header(name: &str, start: &[u8], file_bytes: u64) -> Result<u64, Error> {
    if !start.starts_with(&MAGIC) {
        return Err(Error::invalid(format_args!(
            "{name} is not a Huygens log; name a log, or for a new one a file that does not exist"
        )));
    }
    let version = word_at(start, MAGIC_BYTES) as u32;
    if version > VERSION {
        return Err(Error::invalid(format_args!(
            "{name} is a log of format {version}, and this Huygens reads up to {VERSION}; upgrade it"
        )));
    }
    if start.len() < TAIL_OFFSET {
        return Err(damaged(name, "it ends within its header"));
    }
    let (size, epoch) = (word_at(start, LABEL_BYTES - 8), word_at(start, EPOCH_OFFSET));
    let mut unused = start[LABEL_BYTES..EPOCH_OFFSET].iter().chain(&start[EPOCH_OFFSET + 8..]);
    let is_intact = start.starts_with(&label(size))
        && size >= MIN_FILE_BYTES
        && epoch == epoch_word(value_of(epoch))
        && unused.all(|&byte| byte == 0);
    if !is_intact {
        return Err(damaged(name, "its header fails its checksum"));
    }
    if size != file_bytes {
        return Err(damaged(name, format_args!("it had {size} bytes, and now has {file_bytes}")));
    }
    Ok(value_of(epoch))
}

/// Appends the stored form of a record, which is shorter than 4 GiB.
pub(super) fn encode_record(into: &mut Vec<u8>, number: u64, epoch: u64, bytes: &[u8]) {
    let start = into.len();
    into.extend([0; 4]);
    into.extend((bytes.len() as u32).to_le_bytes());
    into.extend(epoch.to_le_bytes());
    into.extend(bytes);
    into.resize(start + RECORD_HEADER_BYTES + bytes.len().next_multiple_of(8), 0);
    let (header, padded) = into[start..].split_at(RECORD_HEADER_BYTES);
    let checksum = record_checksum(number, header, padded);
    into[start..][..4].copy_from_slice(&checksum.to_le_bytes());
}

/// The number is stored nowhere, so a record is valid in only one place.
pub(super) fn record_checksum(number: u64, header: &[u8], padded: &[u8]) -> u32 {
    [&number.to_le_bytes(), &header[4..], padded].into_iter().fold(0, crc32c::crc32c_append)
}

pub(super) fn damaged(name: &str, how: impl std::fmt::Display) -> Error {
    let message = format_args!("the log {name} is damaged: {how}; restore it from a copy");
    Error::new(ErrorKind::Damaged, message)
}
