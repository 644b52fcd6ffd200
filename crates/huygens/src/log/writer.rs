//! Appending to a peer's log.

use std::ops::Range;
use std::time::Duration;

use super::door::{DOOR_BYTES, GRANT_OFFSET, Grant, LogAddress};
use super::format::{self, HEADER_BYTES, Position, TAIL_OFFSET};
use crate::{
    Access, Algorithm, Digest, Domain, Endpoint, Error, ErrorKind, Operation, Region, RemoteRegion,
    Slice,
};

/// Where the records start in the writer's region, which starts with the tail word.
const RECORDS_OFFSET: u64 = (HEADER_BYTES - TAIL_OFFSET) as u64;
const FIRST_BUFFER_BYTES: usize = 8 << 10;
const ENDPOINT_DEPTH: usize = 8;
/// The door is read without a break for this long, and then at longer and longer intervals.
const EAGER_WAIT: Duration = Duration::from_micros(100);

/// The one writer of a peer's log, until another connects.
///
/// Records that are [pushed](Self::push) together are [committed](Self::commit) together: all of
/// them or none, in one round trip and two syncs.
#[derive(Debug)]
pub struct LogWriter {
    endpoint: Endpoint,
    remote: RemoteRegion,
    /// The source of the puts. It grows with the batches.
    buffer: Region,
    /// The stored form of the records that have been pushed.
    staged: Vec<u8>,
    committed: Position,
    pushed: Position,
    epoch: u64,
    /// How a commit failed, after which the tail is not known.
    failure: Option<ErrorKind>,
    domain: Domain,
}

/// One commit's work, for [`LogWriter::commit_by`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch<'writer> {
    /// The log.
    pub region: &'writer RemoteRegion,
    /// The records in their stored form.
    pub records: Slice<'writer>,
    /// Where in the region they go.
    pub range: Range<u64>,
    /// Their digest.
    pub digest: Digest,
    /// The word that commits them, once it is stored at the start of the region.
    pub tail: u64,
}

impl Batch<'_> {
    /// Writes, persists and verifies the records, and then moves and persists the tail, in one
    /// chain. This is what [`LogWriter::commit`] does.
    ///
    /// # Errors
    /// As [`Endpoint::run`].
    pub fn commit(&self, endpoint: &mut Endpoint) -> Result<(), Error> {
        let (region, place) = (self.region, self.region.range(self.range.clone()));
        let steps = [
            Operation::put(self.records, region.at(self.range.start)),
            Operation::persist(place),
            Operation::verify(place, self.digest),
            Operation::atomic_write(self.tail, region.at(0)),
            Operation::persist(region.range(..8)),
        ];
        endpoint.run(Operation::chain(region, &steps)).map(drop)
    }
}

impl LogWriter {
    /// The most [room](Self::room) that one commit can take.
    pub const MAX_COMMIT_BYTES: u64 = 1 << 30;

    /// Becomes the log's writer. The server first shuts the old one out.
    ///
    /// # Errors
    /// If the server is gone or does not admit it within the peer timeout, or another writer asks
    /// at the same moment and wins.
    pub fn connect(domain: &Domain, address: &LogAddress) -> Result<Self, Error> {
        let mut endpoint = domain.endpoint_with_depth(ENDPOINT_DEPTH)?;
        let buffer = domain.allocate(FIRST_BUFFER_BYTES, Access::NONE)?;
        let Grant { epoch, tail, region, .. } =
            knock(domain, &mut endpoint, &buffer, address).map_err(|error| {
                let message = format_args!(
                    "cannot become the log's writer; check that its server runs, and that this is its latest address: {error}"
                );
                Error::new(error.kind(), message)
            })?;
        Ok(Self {
            endpoint,
            remote: domain.connect(&region)?,
            buffer,
            staged: Vec::new(),
            committed: tail,
            pushed: tail,
            epoch,
            failure: None,
            domain: domain.clone(),
        })
    }

    /// The epoch that its records bear.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// How many records the log is known to hold, those of earlier writers included.
    pub fn committed(&self) -> u64 {
        self.committed.records
    }

    /// How much room is left after the records that have been pushed. Each record takes 16 bytes
    /// and its own, rounded up to a multiple of 8.
    pub fn room(&self) -> u64 {
        self.remote.length().saturating_sub(RECORDS_OFFSET + self.pushed.offset)
    }

    /// Pushes one record and commits it, with any pushed before. Gives its number.
    ///
    /// # Errors
    /// As [`Self::push`] and [`Self::commit`].
    pub fn append(&mut self, record: &[u8]) -> Result<u64, Error> {
        let number = self.push(record)?;
        self.commit().map(|_| number)
    }

    /// Keeps a record for the next commit, and gives the number that it will have. It sends nothing.
    ///
    /// # Errors
    /// [`ErrorKind::Exhausted`] if the log has no room for it, and [`ErrorKind::InvalidInput`] if
    /// the commit would exceed 1 GiB. Those pushed before can still be committed.
    pub fn push(&mut self, record: &[u8]) -> Result<u64, Error> {
        self.check_usable()?;
        let next = self.pushed.after(record.len(), self.epoch);
        let (number, needed, room) = (next.records, next.offset - self.pushed.offset, self.room());
        if needed > room {
            let message = format_args!(
                "the log is full: record {number} does not fit in the {room} bytes that are left; start a larger log"
            );
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        if next.offset - self.committed.offset > Self::MAX_COMMIT_BYTES {
            return Err(Error::invalid("one commit holds at most 1 GiB; commit less at a time"));
        }
        format::encode_record(&mut self.staged, number, self.epoch, record);
        self.pushed = next;
        Ok(number)
    }

    /// Returns when the records that have been pushed will outlast a power cut. Gives their numbers.
    ///
    /// # Errors
    /// If the server or its storage has failed, or another writer has taken over. The records may
    /// be in the log all the same: connect again, and [`Self::committed`] tells.
    pub fn commit(&mut self) -> Result<Range<u64>, Error> {
        #[expect(clippy::redundant_closure_for_method_calls, reason = "the path fixes a lifetime")]
        self.commit_by(|batch, endpoint| batch.commit(endpoint))
    }

    /// Like [`Self::commit`], by a protocol of the caller's, whose word it takes. It is for trying
    /// protocols out under power cuts.
    ///
    /// # Errors
    /// If `protocol` fails.
    pub fn commit_by(
        &mut self,
        protocol: impl FnOnce(&Batch<'_>, &mut Endpoint) -> Result<(), Error>,
    ) -> Result<Range<u64>, Error> {
        self.check_usable()?;
        let numbers = self.committed.records + 1..self.pushed.records + 1;
        if numbers.is_empty() {
            return Ok(numbers);
        }
        if self.staged.len() > self.buffer.len() {
            self.buffer =
                self.domain.allocate(self.staged.len().next_power_of_two(), Access::NONE)?;
        }
        self.buffer.write(0, &self.staged)?;
        let batch = Batch {
            region: &self.remote,
            records: self.buffer.slice(..self.staged.len()),
            range: RECORDS_OFFSET + self.committed.offset..RECORDS_OFFSET + self.pushed.offset,
            digest: Algorithm::Crc32c.digest(&self.staged),
            tail: self.pushed.tail_word(),
        };
        if let Err(error) = protocol(&batch, &mut self.endpoint) {
            let (kind, first) = (*self.failure.insert(error.kind()), numbers.start);
            let hint = match kind {
                ErrorKind::UnknownKey => {
                    " (another writer has taken over, or the server has closed it)"
                }
                _ => "",
            };
            let message =
                format_args!("the log may lack the records from {first} on{hint}: {error}");
            return Err(Error::new(kind, message));
        }
        self.staged.clear();
        self.committed = self.pushed;
        Ok(numbers)
    }

    fn check_usable(&self) -> Result<(), Error> {
        let message = "a commit of this writer has failed; connect to the log again";
        self.failure.map_or(Ok(()), |kind| Err(Error::new(kind, message)))
    }
}

fn knock(
    domain: &Domain,
    endpoint: &mut Endpoint,
    buffer: &Region,
    address: &LogAddress,
) -> Result<Grant, Error> {
    let (door, scheduler) = (domain.connect(&address.0)?, &domain.0.host.scheduler);
    let knock = scheduler.random() | 1;
    // As a chain, so that the agent makes the store and wakes the server.
    drop(endpoint.run(Operation::chain(&door, &[Operation::atomic_write(knock, door.at(0))]))?);
    let (start, mut seen) = (scheduler.now(), [0; DOOR_BYTES]);
    loop {
        let waited = start.until(scheduler.now());
        endpoint.get(buffer.slice(..DOOR_BYTES), door.at(0))?;
        buffer.read(0, &mut seen)?;
        if let Some(grant) = Grant::decode(&seen[GRANT_OFFSET..]).filter(|it| it.knock == knock) {
            return Ok(grant);
        }
        if format::word_at(&seen, 0) != knock {
            return Err(Error::new(ErrorKind::KeyInUse, "another writer asked at the same moment"));
        }
        if waited >= domain.0.peer_timeout {
            let message = format_args!("it has not admitted this one within {waited:.1?}");
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        if waited >= EAGER_WAIT {
            // Nothing is under way, so this only sleeps.
            drop(endpoint.wait(waited / 4)?);
        }
    }
}
