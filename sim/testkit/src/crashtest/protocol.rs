//! Ways to commit a batch of records, of which one is right everywhere.

use std::fmt;

use huygens::log::Batch;
use huygens::{Endpoint, Error, Operation, Region};

/// How a writer commits records and moves the tail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// The log's own: write, flush to persistence, verify, atomic write, flush, in one chain.
    #[default]
    Pipelined,
    /// The write and the atomic write, and nothing else.
    NoFlush,
    /// Write, flush, atomic write, flush, in one chain whose flushes go only to visibility.
    VisibilityOnly,
    /// A small read as the flush after the write, and again after the atomic write: two round trips.
    ReadAfterWrite,
}

impl Protocol {
    /// Every one.
    pub const ALL: &[Self] =
        &[Self::Pipelined, Self::NoFlush, Self::VisibilityOnly, Self::ReadAfterWrite];

    /// What the command calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pipelined => "pipelined",
            Self::NoFlush => "no-flush",
            Self::VisibilityOnly => "visibility-only",
            Self::ReadAfterWrite => "read-after-write",
        }
    }

    /// `scratch` takes what a read brings back.
    pub(super) fn commit(
        self,
        batch: &Batch<'_>,
        endpoint: &mut Endpoint,
        scratch: &Region,
    ) -> Result<(), Error> {
        let (region, place) = (batch.region, batch.region.range(batch.range.clone()));
        let write = Operation::put(batch.records, region.at(batch.range.start));
        let publish = Operation::atomic_write(batch.tail, region.at(0));
        let read = |offset| Operation::get(scratch.slice(..8), region.at(offset));
        match self {
            Self::Pipelined => batch.commit(endpoint),
            Self::NoFlush => run_together(endpoint, [write, publish]),
            Self::VisibilityOnly => {
                let flush_tail = Operation::flush(region.range(..8));
                let steps = [write, Operation::flush(place), publish, flush_tail];
                endpoint.run(Operation::chain(region, &steps)).map(drop)
            }
            Self::ReadAfterWrite => {
                run_together(endpoint, [write, read(batch.range.end - 8)])?;
                run_together(endpoint, [publish, read(0)])
            }
        }
    }
}

/// Posts both before it waits for either.
fn run_together(endpoint: &mut Endpoint, operations: [Operation<'_>; 2]) -> Result<(), Error> {
    operations.into_iter().try_for_each(|operation| endpoint.post(operation.quiet()).map(drop))?;
    endpoint.wait_until_idle()?;
    endpoint.poll()?.map_or(Ok(()), |failed| failed.result)
}

impl fmt::Display for Protocol {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
