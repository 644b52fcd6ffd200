//! Operations that return when they are done. Each posts, and waits for its own completion; those
//! of other operations are kept for [`Endpoint::poll`].

#![expect(clippy::missing_errors_doc, reason = "`Endpoint::run` lists them for every method")]

use super::{Completion, Endpoint, OperationId};
use crate::{
    Algorithm, Atomic, AtomicValue, Digest, Error, ErrorKind, Operation, RemotePlace, RemoteRange,
    Slice,
};

impl Endpoint {
    /// Posts an operation, waiting for room if need be, and waits for it to complete.
    ///
    /// # Errors
    /// If the operation is not valid, or fails. After [`ErrorKind::TimedOut`] it may still be
    /// under way, and then has a completion like any posted one.
    pub fn run(&mut self, operation: Operation<'_>) -> Result<Completion, Error> {
        let operation = Operation { is_quiet: false, is_deferred: false, ..operation };
        let id = self.post_patiently(&operation)?;
        let mut completion = self.block_patiently(|endpoint| {
            while let Some(completion) = endpoint.take_from_nic()? {
                if completion.id == id {
                    return Ok(Some(completion));
                }
                endpoint.ready.push_back(completion);
            }
            Ok(None)
        })?;
        std::mem::replace(&mut completion.result, Ok(())).map(|()| completion)
    }

    pub(super) fn post_patiently(
        &mut self,
        operation: &Operation<'_>,
    ) -> Result<OperationId, Error> {
        self.block_patiently(|endpoint| {
            endpoint.collect()?;
            match endpoint.submit(operation) {
                Err(error) if error.kind() == ErrorKind::QueueFull => Ok(None),
                posted => posted.map(Some),
            }
        })
    }

    /// Copies `source` to `target`, and returns when the target's CPU can see it.
    pub fn put<'memory>(
        &mut self,
        source: impl Into<Slice<'memory>>,
        target: RemotePlace<'memory>,
    ) -> Result<(), Error> {
        self.run(Operation::put(source, target).until_visible()).map(drop)
    }

    /// Fills `sink` from `source`.
    pub fn get<'memory>(
        &mut self,
        sink: impl Into<Slice<'memory>>,
        source: RemotePlace<'memory>,
    ) -> Result<(), Error> {
        self.run(Operation::get(sink, source)).map(drop)
    }

    /// Copies at most [`Self::MAX_INJECT_BYTES`] from any memory to `target`, and returns when the
    /// target's CPU can see them.
    pub fn inject(&mut self, bytes: &[u8], target: RemotePlace<'_>) -> Result<(), Error> {
        self.run(Operation::inject(bytes, target).until_visible()).map(drop)
    }

    /// Applies `atomic` to the element at `target`, and returns when the target's CPU can see it.
    pub fn atomic<T: AtomicValue>(
        &mut self,
        atomic: Atomic<T>,
        target: RemotePlace<'_>,
    ) -> Result<(), Error> {
        self.run(Operation::atomic(atomic, target).until_visible()).map(drop)
    }

    /// Applies `atomic` to the element at `target`, and returns its old value.
    pub fn fetch_atomic<T: AtomicValue>(
        &mut self,
        atomic: Atomic<T>,
        target: RemotePlace<'_>,
    ) -> Result<T, Error> {
        let fetched = self.run(Operation::fetch_atomic(atomic, target))?.fetched();
        fetched
            .ok_or_else(|| Error::new(ErrorKind::Device, "a fetching atomic brought no value back"))
    }

    /// Stores 8 aligned bytes indivisibly, and returns when the target's CPU can see them.
    pub fn atomic_write(&mut self, value: u64, target: RemotePlace<'_>) -> Result<(), Error> {
        self.run(Operation::atomic_write(value, target).until_visible()).map(drop)
    }

    /// Returns when this endpoint's earlier successful writes to `range` are visible to the
    /// target's CPU. Those that failed say so in their own completions.
    pub fn flush<'region>(&mut self, range: impl Into<RemoteRange<'region>>) -> Result<(), Error> {
        self.run(Operation::flush(range)).map(drop)
    }

    /// Like [`Self::flush`], but returns when they are persistent.
    pub fn persist<'region>(
        &mut self,
        range: impl Into<RemoteRange<'region>>,
    ) -> Result<(), Error> {
        self.run(Operation::persist(range)).map(drop)
    }

    /// The digest of `range` as it is stored.
    pub fn digest<'region>(
        &mut self,
        range: impl Into<RemoteRange<'region>>,
        algorithm: Algorithm,
    ) -> Result<Digest, Error> {
        let digest = self.run(Operation::digest(range, algorithm))?.digest();
        digest.ok_or_else(|| Error::new(ErrorKind::Device, "the peer's agent sent no digest back"))
    }

    /// Fails with [`ErrorKind::Mismatch`] unless `range`, as it is stored, has this digest.
    pub fn verify<'region>(
        &mut self,
        range: impl Into<RemoteRange<'region>>,
        expected: Digest,
    ) -> Result<(), Error> {
        self.run(Operation::verify(range, expected)).map(drop)
    }
}
