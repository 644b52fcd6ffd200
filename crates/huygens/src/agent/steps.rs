//! Carrying out a chain's steps on a region, a bounded piece at a time.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use huygens_bus::{Memory, Platform, Signal};

use super::message::{Extent, Failure, Outcome, Reason, Request, Step};
use crate::persistent::StorageFailure;
use crate::{Access, Algorithm, Digest, Hasher, PersistentMemory};

/// How much is written back, or digested, before the region can be closed again.
const PIECE_BYTES: usize = 256 << 10;
/// A chain that touches no file and no more than this takes less time than waking a thread.
const BRIEF_BYTES: usize = 16 << 10;

/// A region as its agent knows it.
#[derive(Debug)]
pub(crate) struct Subject {
    pub(crate) memory: Memory,
    pub(crate) storage: Option<PersistentMemory>,
    pub(crate) access: Access,
    /// Raised after each store.
    pub(crate) watcher: Option<Arc<Signal>>,
}

/// How far a chain has come.
#[derive(Debug)]
pub(super) struct Progress {
    pub(super) request: Request,
    step: usize,
    /// How much of that step's range is behind it, once the step has begun.
    done: Option<usize>,
    hasher: Option<Hasher>,
    digest: Option<Digest>,
}

impl From<StorageFailure> for Reason {
    fn from(failure: StorageFailure) -> Self {
        Self::Storage(failure)
    }
}

impl Subject {
    /// Checks every step before any runs, so that a mistake in the last undoes nothing.
    pub(super) fn check(&self, request: &Request) -> Result<(), Failure> {
        let mut steps = (0..).zip(&request.steps);
        steps.try_for_each(|(step, &it)| {
            self.check_step(it).map_err(|reason| Failure { step, reason })
        })
    }

    fn check_step(&self, step: Step) -> Result<(), Reason> {
        if !self.access.contains(step.verb().needs()) {
            return Err(Reason::AccessDenied);
        }
        let range = self.range_of(step)?;
        match step {
            Step::Flush(_) => Ok(()),
            _ if self.memory.is_peer() => Err(Reason::NotForTheCpu),
            Step::Persist(_) => Ok(self.storage()?.check_healthy()?),
            Step::Store { .. } => {
                self.memory.words_at(range.start, 1).map(drop).ok_or(Reason::Misaligned)
            }
            Step::Digest(..) | Step::Verify(..) => Ok(()),
        }
    }

    pub(super) fn is_brief(&self, request: &Request) -> bool {
        let slow = request
            .steps
            .iter()
            .filter(|step| !matches!(step, Step::Flush(_) | Step::Store { .. }));
        let bytes: usize = slow.map(|&step| self.range_of(step).map_or(0, |it| it.len() + 1)).sum();
        bytes == 0 || bytes <= BRIEF_BYTES && self.platform() != Some(Platform::File)
    }

    fn platform(&self) -> Option<Platform> {
        self.storage.as_ref().map(PersistentMemory::platform)
    }

    fn storage(&self) -> Result<&PersistentMemory, Reason> {
        self.storage.as_ref().ok_or(Reason::AccessDenied)
    }

    fn range_of(&self, step: Step) -> Result<Range<usize>, Reason> {
        let (Extent { start, end }, length) = (step.extent(), self.memory.len() as u64);
        let is_open = end == Extent::TO_THE_END && !matches!(step, Step::Store { .. });
        let end = if is_open { length } else { end };
        (start <= end && end <= length)
            .then_some(start as usize..end as usize)
            .ok_or(Reason::OutOfBounds)
    }

    fn store(&self, offset: usize, value: u64) -> Result<(), Reason> {
        match &self.storage {
            Some(storage) => storage.store(offset, value)?,
            None => {
                self.memory.words_at(offset, 1).ok_or(Reason::Misaligned)?[0].store(value, Release);
            }
        }
        if let Some(watcher) = &self.watcher {
            watcher.raise();
        }
        Ok(())
    }

    fn read_stored(&self, offset: usize, into: &mut [u8]) -> Result<(), Reason> {
        match &self.storage {
            Some(storage) => storage.read_stored(offset, into)?,
            None => {
                self.memory.bytes(offset, into.len()).ok_or(Reason::OutOfBounds)?.copy_to(into);
            }
        }
        Ok(())
    }
}

impl Progress {
    pub(super) fn new(request: Request) -> Self {
        Self { request, step: 0, done: None, hasher: None, digest: None }
    }

    /// Takes one action that storage can tell from the next, and gives the outcome after the last.
    pub(super) fn advance(&mut self, subject: &Subject, buffer: &mut Vec<u8>) -> Option<Outcome> {
        if let Some(&step) = self.request.steps.get(self.step) {
            match self.act(subject, step, buffer) {
                Ok(Stride::Partial) => return None,
                Ok(Stride::Last) => (self.step, self.done) = (self.step + 1, None),
                Err(reason) => return Some(Err(self.failure(reason))),
            }
        }
        (self.step == self.request.steps.len()).then_some(Ok(self.digest))
    }

    pub(super) fn failure(&self, reason: Reason) -> Failure {
        Failure { step: self.step as u8, reason }
    }

    fn act(
        &mut self,
        subject: &Subject,
        step: Step,
        buffer: &mut Vec<u8>,
    ) -> Result<Stride, Reason> {
        let range = subject.range_of(step)?;
        let is_steered = subject.platform() == Some(Platform::Steered);
        match step {
            // The request came behind the writes, so they are visible.
            Step::Flush(_) => Ok(Stride::Last),
            Step::Persist(_) if is_steered => Ok(Stride::Last),
            Step::Store { value, .. } if self.done.is_none() => {
                subject.store(range.start, value)?;
                self.done = Some(0);
                // Only the NIC's writes may be steered, and a later flush can be the NIC's alone.
                Ok(if is_steered { Stride::Partial } else { Stride::Last })
            }
            Step::Persist(_) | Step::Store { .. } => self.persist(subject.storage()?, range),
            Step::Digest(_, algorithm) => self.digest(subject, range, algorithm, buffer),
            Step::Verify(_, expected) => {
                let stride = self.digest(subject, range, expected.algorithm(), buffer)?;
                match self.digest.filter(|&found| stride == Stride::Last && found != expected) {
                    Some(found) => Err(Reason::Mismatch(found)),
                    None => Ok(stride),
                }
            }
        }
    }

    fn persist(
        &mut self,
        storage: &PersistentMemory,
        range: Range<usize>,
    ) -> Result<Stride, Reason> {
        let piece = self.next_piece(&range);
        if piece.is_empty() {
            storage.sync()?;
            return Ok(Stride::Last);
        }
        storage.write_back(piece)?;
        Ok(Stride::Partial)
    }

    fn digest(
        &mut self,
        subject: &Subject,
        range: Range<usize>,
        algorithm: Algorithm,
        buffer: &mut Vec<u8>,
    ) -> Result<Stride, Reason> {
        let piece = self.next_piece(&range);
        buffer.resize(piece.len(), 0);
        subject.read_stored(piece.start, buffer)?;
        self.hasher.get_or_insert_with(|| algorithm.hasher()).update(buffer);
        if piece.end < range.end {
            return Ok(Stride::Partial);
        }
        self.digest = self.hasher.take().map(Hasher::finish);
        Ok(Stride::Last)
    }

    fn next_piece(&mut self, range: &Range<usize>) -> Range<usize> {
        let start = range.start + self.done.unwrap_or(0);
        let end = range.end.min(start + PIECE_BYTES);
        self.done = Some(end - range.start);
        start..end
    }
}

/// Whether an action ended its step.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stride {
    Partial,
    Last,
}
