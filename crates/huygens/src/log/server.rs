//! Holding a log: recovering it, and admitting its writers.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use huygens_bus::{Platform, Signal};

use super::door::{DOOR_BYTES, GRANT_OFFSET, Grant, LogAddress};
use super::format::{self, EPOCH_OFFSET, HEADER_BYTES, MAGIC_BYTES, Position, TAIL_OFFSET};
use super::reader::{LogReader, LogSummary, Source};
use crate::error::Lift;
use crate::{Access, Domain, Error, PersistentMemory, Region, Registration};

/// How much of a blank device is looked at in one go.
const PIECE_BYTES: usize = 64 << 10;

/// The owner of a log's file. Appends need nothing of its program, but each new writer needs a call
/// of [`Self::admit`]. Dropping it shuts the writer out.
#[derive(Debug)]
pub struct LogServer {
    writer_region: Option<Region>,
    door: Region,
    knocked: Arc<Signal>,
    last_knock: u64,
    /// The log has been checked up to here.
    checked: Position,
    recovered: LogSummary,
    memory: PersistentMemory,
    name: String,
    domain: Domain,
}

impl LogServer {
    /// Opens a log, checks every record, and makes the tail persistent, so that no power cut can
    /// take back what it has found.
    ///
    /// # Errors
    /// If `path` is in use, is not a log, has a newer format or is damaged. It is left as it was.
    pub fn open(domain: &Domain, path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        // A file is copied to memory when it is opened, which a large stranger should be spared.
        LogReader::open_in(domain, path)?;
        Self::serve(domain, path, domain.open_persistent(path)?)
    }

    /// Like [`Self::open`], but if there is no such file, makes an empty log of `bytes` bytes. A
    /// device-DAX node that holds only zeros becomes a log of its whole size.
    ///
    /// # Errors
    /// As [`Self::open`], and if there is no room or `bytes` is under 8 KiB.
    pub fn open_or_create(
        domain: &Domain,
        path: impl AsRef<Path>,
        bytes: u64,
    ) -> Result<Self, Error> {
        domain.check_process()?;
        let path = path.as_ref();
        let memory = match domain.0.host.persistence.inspect(path).map(|it| it.platform()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                domain.create_persistent_starting(path, bytes, &format::new_header(bytes)?)?
            }
            Ok(Platform::File) | Err(_) => return Self::open(domain, path),
            Ok(_) => format_if_blank(domain.open_persistent(path)?)?,
        };
        Self::serve(domain, path, memory)
    }

    fn serve(domain: &Domain, path: &Path, memory: PersistentMemory) -> Result<Self, Error> {
        let name = path.display().to_string();
        let (checked, recovered) = recover(&name, &memory, Position::default())?;
        let knocked = Arc::new(Signal::new().lift()?);
        let rights = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_FLUSH;
        let mut how = Registration::new(rights).name("a log's door");
        how.watcher = Some(Arc::clone(&knocked));
        Ok(Self {
            writer_region: None,
            door: domain.allocate(DOOR_BYTES, how)?,
            knocked,
            last_knock: 0,
            checked,
            recovered,
            memory,
            name,
            domain: domain.clone(),
        })
    }

    /// What a writer needs in order to [connect](super::LogWriter::connect).
    pub fn address(&self) -> LogAddress {
        LogAddress(self.door.descriptor())
    }

    /// How the log becomes persistent.
    pub fn platform(&self) -> Platform {
        self.memory.platform()
    }

    /// What the log held when it was opened, or when a writer was last admitted.
    pub fn recovered(&self) -> LogSummary {
        self.recovered
    }

    /// Sleeps until a writer asks to connect, and admits it in place of the old one. Returns false
    /// if none has asked within `timeout`.
    ///
    /// # Errors
    /// If the storage or the NIC has failed, or the old writer has damaged the log. There is then
    /// no writer.
    pub fn admit(&mut self, timeout: Duration) -> Result<bool, Error> {
        let scheduler = Arc::clone(&self.domain.0.host.scheduler);
        let deadline = scheduler.now() + timeout;
        loop {
            self.domain.check_process()?;
            self.knocked.take();
            let knock = self.door.load_u64(0)?;
            if knock != std::mem::replace(&mut self.last_knock, knock) {
                return self.replace_writer(knock).map(|()| true);
            }
            if scheduler.now() >= deadline {
                return Ok(false);
            }
            scheduler.sleep(&self.knocked, deadline);
        }
    }

    fn replace_writer(&mut self, knock: u64) -> Result<(), Error> {
        // Closing waits for the write and the step under way, and no other happens afterwards.
        self.writer_region.take().map_or(Ok(()), Region::close)?;
        (self.checked, self.recovered) = recover(&self.name, &self.memory, self.checked)?;

        // No record may bear an epoch that a power cut could give out again.
        let epoch = self.recovered.epoch + 1;
        self.memory.store_u64(EPOCH_OFFSET, format::epoch_word(epoch))?;
        self.memory.persist(EPOCH_OFFSET..EPOCH_OFFSET + 8)?;
        self.recovered.epoch = epoch;

        let mut how = Registration::new(Access::all()).name("a log");
        // Keeping the order saves a flush only where visible means persistent.
        if self.platform() != Platform::Steered {
            how = how.relaxed_ordering();
        }
        let region = self.domain.register_persistent(&self.memory.part(TAIL_OFFSET..)?, how)?;
        let grant = Grant { knock, epoch, tail: self.checked, region: region.descriptor() };
        self.writer_region = Some(region);
        self.door.write(GRANT_OFFSET, &grant.encode())
    }
}

/// A writer or a process that was stopped may have moved the tail without making that persistent.
/// The records before the tail were persistent before it moved.
fn recover(
    name: &str,
    memory: &PersistentMemory,
    checked: Position,
) -> Result<(Position, LogSummary), Error> {
    let mut reader = LogReader::resume(name.into(), Source::Visible(memory.clone()), checked)?;
    let summary = reader.check()?;
    memory.persist(..HEADER_BYTES)?;
    Ok((reader.position, summary))
}

/// The magic number goes last, and a device that holds only words of the new header still counts as
/// blank. So a power cut leaves either a log or something that becomes one.
fn format_if_blank(memory: PersistentMemory) -> Result<PersistentMemory, Error> {
    let Ok(header) = format::new_header(memory.len() as u64) else { return Ok(memory) };
    let mut found = vec![0; HEADER_BYTES];
    memory.read(0, &mut found)?;
    let is_zero = |bytes: &[u8]| bytes.iter().fold(0, |bits, byte| bits | byte) == 0;
    let mut words = found.chunks(8).zip(header.chunks(8));
    if !is_zero(&found[..MAGIC_BYTES]) || !words.all(|(old, new)| is_zero(old) || old == new) {
        return Ok(memory);
    }
    for offset in (HEADER_BYTES..memory.len()).step_by(PIECE_BYTES) {
        found.resize(PIECE_BYTES.min(memory.len() - offset), 0);
        memory.read(offset, &mut found)?;
        if !is_zero(&found) {
            return Ok(memory);
        }
    }
    memory.write(MAGIC_BYTES, &header[MAGIC_BYTES..])?;
    memory.persist(..HEADER_BYTES)?;
    memory.store_u64(0, format::word_at(&header, 0))?;
    Ok(memory)
}
