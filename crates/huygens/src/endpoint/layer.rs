//! The one layer between a caller and plain operations. It reports to hooks, and joins the pieces
//! of an operation into one completion. With no hook and no such operation, nothing comes here.

use std::collections::BTreeMap;

use super::chain::RING_SLOTS_PER_WRITE;
use super::{Completion, Endpoint, OperationId};
use crate::agent::message::MAX_WRITES;
use crate::hooks::Reporter;
use crate::operation::Work;
use crate::{Call, Error, Level, Operation};

#[derive(Debug)]
pub(super) struct Layer {
    pub(super) reporter: Option<Reporter>,
    /// The operations that the layer must see end, by their ids. Each one's pieces have the
    /// sequence numbers from its own on.
    open: BTreeMap<OperationId, Whole>,
}

#[derive(Debug)]
struct Whole {
    pieces: u64,
    pieces_left: u64,
    first_failure: Option<Error>,
    is_quiet: bool,
    call: Option<Call<'static>>,
}

impl Layer {
    pub(super) fn new(reporter: Option<Reporter>) -> Self {
        Self { reporter, open: BTreeMap::new() }
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// The completion for the caller, if this one makes any.
    fn filter(&mut self, mut completion: Completion) -> Option<Completion> {
        let sequence = completion.id.sequence();
        let found = self.open.range_mut(..=completion.id).next_back();
        let Some((&id, whole)) = found.filter(|(id, it)| sequence < id.sequence() + it.pieces)
        else {
            return Some(completion);
        };
        whole.pieces_left -= 1;
        if whole.pieces_left > 0 {
            whole.first_failure = whole.first_failure.take().or(completion.result.err());
            return None;
        }
        let whole = self.open.remove(&id)?;
        (completion.id, completion.result) =
            (id, whole.first_failure.map_or(completion.result, Err));
        if let Some((reporter, call)) = self.reporter.as_ref().zip(whole.call) {
            reporter.completed(&call, completion.result.as_ref().copied());
        }
        (completion.result.is_err() || !whole.is_quiet).then_some(completion)
    }
}

impl Endpoint {
    #[inline(never)]
    pub(super) fn submit_through_layer(
        &mut self,
        operation: &Operation<'_>,
    ) -> Result<OperationId, Error> {
        let call = self.layer.reporter.as_ref().map(|reporter| {
            let call = Call {
                peer: Some(operation.place.region.node()),
                bytes: operation.bytes(),
                context: operation.context,
                operation: Some(operation),
                ..reporter.call(operation.kind())
            };
            reporter.allow(&call).map(|()| call)
        });
        let (call, first) = (call.transpose()?, self.posted);
        let heard = Operation { is_quiet: false, ..*operation };
        let id = if heard.is_in_pieces() {
            self.submit_pieces(&heard)?
        } else {
            self.submit_plain(&heard)?
        };
        let call = self.layer.reporter.as_mut().zip(call).map(|(it, call)| it.posted(&call));
        let (pieces, is_quiet) = (self.posted - first, operation.is_quiet);
        let whole = Whole { pieces, pieces_left: pieces, first_failure: None, is_quiet, call };
        self.layer.open.insert(id, whole);
        Ok(id)
    }

    #[inline(never)]
    pub(super) fn take_through_layer(&mut self) -> Result<Option<Completion>, Error> {
        while let Some(completion) = self.take_plain()? {
            if let Some(completion) = self.layer.filter(completion) {
                return Ok(Some(completion));
            }
        }
        Ok(None)
    }

    /// Checks every piece before it sends any.
    fn submit_pieces(&mut self, whole: &Operation<'_>) -> Result<OperationId, Error> {
        let (mut pieces, region) = (whole.pieces()?, whole.place.region);
        let most = MAX_WRITES.min(self.slots.len());
        if !(1..=most).contains(&pieces.len()) {
            return Err(Error::invalid(format_args!(
                "the {} has {} pieces, and this endpoint takes from 1 to {most} at once; split it",
                whole.kind(),
                pieces.len()
            )));
        }
        whole.refuse_counters()?;
        for piece in &mut pieces {
            piece.refuse_counters()?;
            let is_plain = matches!(
                piece.work,
                Work::Put(_) | Work::Get(_) | Work::Inject(_) | Work::Atomic(_)
            );
            if !is_plain
                || piece.level == Level::Commit
                || piece.place.region.identity() != region.identity()
            {
                return Err(Error::invalid(
                    "a batch holds only puts, injects, gets and atomics that do not fetch, all on its own region and none until commit; post the rest apart",
                ));
            }
            piece.level = piece.level.max(whole.level).clamp(Level::Transmit, Level::Delivery);
            (piece.is_quiet, piece.context) = (false, whole.context);
            piece.is_deferred = whole.is_deferred;
        }
        if whole.level == Level::Commit {
            return self.commit_pieces(whole, pieces);
        }
        let mut slots = self.free_slots.iter().rev();
        for piece in &pieces {
            self.prepare(piece, *slots.next().ok_or(Error::QUEUE_FULL)?)?;
        }
        // One slot for a fence.
        if !self.queues.has_room(pieces.len(), pieces.len() * RING_SLOTS_PER_WRITE + 1) {
            return Err(Error::QUEUE_FULL);
        }
        let id = self.submit_plain(&pieces[0])?;
        pieces[1..].iter().try_for_each(|piece| self.submit_plain(piece).map(drop))?;
        Ok(id)
    }

    /// Makes a chain of the pieces and one flush to persistence.
    fn commit_pieces<'memory>(
        &mut self,
        whole: &Operation<'memory>,
        mut pieces: Vec<Operation<'memory>>,
    ) -> Result<OperationId, Error> {
        if pieces.iter().any(|piece| !piece.verb().writes()) {
            return Err(Error::invalid("a read has nothing to commit; post a persistent flush"));
        }
        let spans = pieces.iter().map(|piece| piece.span(piece.bytes()));
        let (start, end) =
            spans.fold((u64::MAX, 0), |(start, end), it| (start.min(it.start), end.max(it.end)));
        let region = whole.place.region;
        pieces.push(Operation::persist(region.range(start..end)));
        self.submit_plain(&Operation::chain(region, &pieces).with_context(whole.context))
    }
}
