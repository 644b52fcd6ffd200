//! Making all of an endpoint's earlier writes persistent at once.

use huygens_cassini::NodeId;

use super::Endpoint;
use crate::agent::message::{Extent, Step};
use crate::region::Span;
use crate::{Access, Error, ErrorKind, Level, Operation, RemoteRegion};

/// What has happened since the last [`Endpoint::sync`].
#[derive(Debug, Default)]
pub(super) struct Unsynced {
    /// In the order of their identities, each with a span that covers its unsynced writes.
    regions: Vec<(RemoteRegion, Span)>,
    /// A node whose region was written, and cannot persist.
    volatile: Option<NodeId>,
    first_failure: Option<Error>,
    /// A write has waited for a counter, so a later flush may have passed it.
    pub(super) has_triggered_write: bool,
}

impl Unsynced {
    /// Notes a write or a flush that the NIC carries out alone.
    #[inline(always)]
    pub(super) fn note(&mut self, operation: &Operation<'_>, span: Span) {
        let region = operation.place.region;
        if operation.level == Level::Commit {
            self.note_persist(region, span);
        } else if operation.verb().writes() {
            self.note_write(region, span);
        }
    }

    pub(super) fn note_chain(
        &mut self,
        region: &RemoteRegion,
        writes: impl Iterator<Item = Span>,
        steps: &[Step],
    ) {
        let span_of = |Extent { start, end }| Span { start, end };
        let is_persisted_by = |steps: &[Step], span: Span| {
            steps.iter().any(|step| matches!(*step, Step::Persist(it) if span_of(it).covers(span)))
        };
        for write in writes.filter(|&write| !is_persisted_by(steps, write)) {
            self.note_write(region, write);
        }
        for (index, &step) in steps.iter().enumerate() {
            let span = span_of(step.extent());
            match step {
                Step::Store { .. } if !is_persisted_by(&steps[index..], span) => {
                    self.note_write(region, span);
                }
                Step::Persist(_) => self.note_persist(region, span),
                _ => {}
            }
        }
    }

    #[cold]
    pub(super) fn note_failure(&mut self, error: &Error) {
        self.first_failure.get_or_insert_with(|| {
            Error::new(error.kind(), format_args!("not all was synced, because {error}"))
        });
    }

    #[inline]
    fn note_write(&mut self, region: &RemoteRegion, span: Span) {
        if region.access.contains(Access::REMOTE_PERSIST) {
            self.note_unsynced(region, span);
        } else {
            self.volatile = Some(region.node());
        }
    }

    fn note_unsynced(&mut self, region: &RemoteRegion, span: Span) {
        match self.place_of(region) {
            Ok(place) => {
                let known = &mut self.regions[place].1;
                *known = Span { start: known.start.min(span.start), end: known.end.max(span.end) };
            }
            Err(place) => self.regions.insert(place, (*region, span)),
        }
    }

    /// If the flush fails, that is noted in its turn.
    fn note_persist(&mut self, region: &RemoteRegion, span: Span) {
        if !self.has_triggered_write
            && let Ok(place) = self.place_of(region)
            && span.covers(self.regions[place].1)
        {
            self.regions.remove(place);
        }
    }

    fn place_of(&self, region: &RemoteRegion) -> Result<usize, usize> {
        self.regions.binary_search_by_key(&region.identity(), |(region, _)| region.identity())
    }
}

impl Endpoint {
    /// Returns when every write that this endpoint has posted is persistent, in whichever region,
    /// as `fsync` does for a file. The regions are flushed side by side. Earlier operations'
    /// completions are kept for [`Self::poll`]. It first waits for writes that wait for a counter.
    ///
    /// # Errors
    /// If any write or flush has failed since the last call, or went to a region that does not
    /// give [`REMOTE_PERSIST`](Access::REMOTE_PERSIST). The rest are persistent all the same.
    pub fn sync(&mut self) -> Result<(), Error> {
        if self.unsynced.has_triggered_write {
            self.wait_until_idle()?;
            self.unsynced.has_triggered_write = false;
        }
        let first = self.posted;
        while let Some(&(region, span)) = self.unsynced.regions.last() {
            // Posting it takes the region off the list.
            self.post_patiently(&Operation::persist(region.range(span.start..span.end)).quiet())?;
        }
        self.wait_until_idle()?;
        self.ready.retain(|completion| completion.id.sequence() < first);
        let volatile = self.unsynced.volatile.take().map(|node| {
            let message = format_args!(
                "not all was synced, because a region on node {node} was written and does not give REMOTE_PERSIST; write such regions through another endpoint"
            );
            Error::new(ErrorKind::AccessDenied, message)
        });
        self.unsynced.first_failure.take().or(volatile).map_or(Ok(()), Err)
    }
}
