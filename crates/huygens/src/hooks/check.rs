//! The hook `check`: two mistakes that work on most hosts, most of the time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use huygens_bus::{Finding, FindingKind, Findings, Memory, lock};
use huygens_cassini::NodeId;

use super::{Call, Hook, Outcome, QueueId};
use crate::operation::Work;
use crate::region::Span;
use crate::{Level, Operation, OperationKind, RemoteRegion, Slice};

/// The most separate runs of unflushed bytes that are remembered for one endpoint.
const MAX_UNFLUSHED: usize = 1024;

type RegionIdentity = (u64, NodeId);

#[derive(Debug)]
pub(super) struct Check {
    state: Mutex<State>,
    findings: Findings,
}

#[derive(Debug, Default)]
struct State {
    queues: BTreeMap<QueueId, Queue>,
    /// Each mistake is reported once for a region: its kind, and the region's address or identity.
    reported: BTreeSet<(OperationKind, u64, Option<NodeId>)>,
}

#[derive(Debug, Default)]
struct Queue {
    /// By the number of their operation.
    sources: BTreeMap<u64, Vec<Source>>,
    unflushed: Vec<Write>,
}

/// The source of an operation in flight.
#[derive(Debug)]
struct Source {
    memory: Memory,
    span: Span,
    checksum: u32,
}

/// Remote bytes that have been written, and are not known to be visible.
#[derive(Clone, Copy, Debug)]
struct Write {
    region: RegionIdentity,
    span: Span,
    /// Whether it is data, which an atomic write might announce, and not itself an atomic.
    is_data: bool,
    /// The number of the operation in flight that flushes it.
    flushed_by: Option<u64>,
}

impl Check {
    pub(super) fn new(findings: Findings) -> Self {
        Self { state: Mutex::default(), findings }
    }

    fn report_dependency(
        &self,
        state: &mut State,
        call: &Call<'_>,
        to: &RemoteRegion,
        write: Span,
    ) {
        let (key, node) = to.identity();
        if state.reported.insert((call.kind, key, Some(node))) {
            let (kind, Span { start, end }) = (call.kind, write);
            let (context, number) = (call.context, call.number);
            let detail = format!(
                "the {kind} (operation {number} of its endpoint, context {context}) depends on the write to bytes {start}..{end}, which has not been flushed; flush that first, and for a read wait or fence too"
            );
            let kind = FindingKind::UnflushedWrite;
            self.findings.report(Finding::remote(kind, node, to.base, to.length, detail));
        }
    }
}

impl Hook for Check {
    fn posted(&self, call: &Call<'_>) {
        // One that waits for a counter reads and writes later, and nothing tells when.
        if call.operation.is_some_and(|operation| operation.after.is_some()) {
            return;
        }
        let pieces = call.operation.and_then(|whole| whole.pieces().ok()).unwrap_or_default();
        let sources = pieces.iter().filter_map(Operation::source).chain(call.source);
        let sources = sources.filter_map(Source::of).collect::<Vec<_>>();
        let state = &mut *lock(&self.state);
        let queue = state.queues.entry(call.queue).or_default();
        if !sources.is_empty() {
            queue.sources.insert(call.number, sources);
        }
        let Some(whole) = call.operation else { return };
        let mut dependency = None;
        for piece in &pieces {
            dependency = dependency.or(queue.note(piece, whole, call.number));
        }
        if queue.unflushed.len() > MAX_UNFLUSHED {
            queue.unflushed.drain(..MAX_UNFLUSHED / 2);
            self.findings.note_unchecked(&format!(
                "the hook check follows only the last {MAX_UNFLUSHED} or so unflushed writes of an endpoint"
            ));
        }
        if let Some(write) = dependency {
            self.report_dependency(state, call, whole.place.region, write);
        }
    }

    fn completed(&self, call: &Call<'_>, _: &Outcome<'_>) {
        let mut state = lock(&self.state);
        let Some(queue) = state.queues.get_mut(&call.queue) else { return };
        queue.unflushed.retain(|write| write.flushed_by != Some(call.number));
        let sources = queue.sources.remove(&call.number);
        // Unlocked, since dropping the last handle to memory may run its owner's code.
        drop(state);
        for Source { memory, span, checksum: before } in sources.into_iter().flatten() {
            if checksum(&memory, span) != Some(before)
                && lock(&self.state).reported.insert((call.kind, memory.address(), None))
            {
                let (kind, Span { start, end }) = (call.kind, span);
                let detail = format!(
                    "bytes {start}..{end} were changed while a {kind} from them was in flight; take its completion first, or inject them"
                );
                self.findings.report(Finding::new(FindingKind::SourceChanged, &memory, detail));
            }
        }
    }

    fn fenced(&self, queue: QueueId) {
        if let Some(queue) = lock(&self.state).queues.get_mut(&queue) {
            queue.unflushed.retain(|write| write.flushed_by.is_none());
        }
    }

    fn closed(&self, queue: QueueId) {
        // Its sources are dropped after the lock is.
        let _closed = lock(&self.state).queues.remove(&queue);
    }
}

impl Queue {
    /// Notes a piece of the operation `whole`, and gives an unflushed write that it depends on.
    fn note(&mut self, piece: &Operation<'_>, whole: &Operation<'_>, number: u64) -> Option<Span> {
        let (region, span) = (piece.place.region.identity(), piece.span(piece.bytes()));
        let is_chained = whole.kind() == OperationKind::Chain;
        let depends = |write: &&Write| match piece.work {
            Work::Get(_) | Work::FetchAtomic(_) => {
                write.region == region && write.span.start < span.end && span.start < write.span.end
            }
            // It follows a flush on the same connection, so that need only have been posted.
            Work::AtomicWrite(_) if !is_chained => {
                write.region == region && write.is_data && write.flushed_by.is_none()
            }
            _ => false,
        };
        let dependency = self.unflushed.iter().find(depends).map(|write| write.span);
        let is_data = matches!(piece.work, Work::Put(_) | Work::Inject(_));
        match piece.work {
            Work::Flush(span) => self.flush(region, span, number),
            Work::Put(_) | Work::Inject(_) | Work::Atomic(_) | Work::AtomicWrite(_) => {
                self.write(Write { region, span, is_data, flushed_by: None });
                if is_chained || piece.level.max(whole.level) >= Level::Delivery {
                    self.flush(region, span, number);
                }
            }
            _ => {}
        }
        dependency
    }

    fn write(&mut self, new: Write) {
        let joins = |old: &&mut Write| {
            (old.region, old.is_data, old.flushed_by) == (new.region, new.is_data, None)
                && old.span.start <= new.span.end
                && new.span.start <= old.span.end
        };
        match self.unflushed.iter_mut().rev().find(joins) {
            _ if new.span.length() == 0 => {}
            Some(Write { span, .. }) => {
                *span =
                    Span { start: span.start.min(new.span.start), end: span.end.max(new.span.end) };
            }
            None => self.unflushed.push(new),
        }
    }

    /// Of a write that is only partly within `range`, the rest stays unflushed.
    fn flush(&mut self, region: RegionIdentity, range: Span, number: u64) {
        let mut rests = Vec::new();
        for write in self.unflushed.iter_mut().filter(|it| it.region == region) {
            let Span { start, end } = write.span;
            let within = Span { start: start.max(range.start), end: end.min(range.end) };
            if write.flushed_by.is_none() && within.length() > 0 {
                let outside = [Span { start, end: within.start }, Span { start: within.end, end }];
                let outside = outside.into_iter().filter(|span| span.length() > 0);
                rests.extend(outside.map(|span| Write { span, ..*write }));
                (write.span, write.flushed_by) = (within, Some(number));
            }
        }
        self.unflushed.extend(rests);
    }
}

impl Source {
    fn of(slice: Slice<'_>) -> Option<Self> {
        let (region, span) = slice.parts();
        let memory = &region.placement.memory;
        Some(Self { checksum: checksum(memory, span)?, memory: memory.clone(), span })
    }
}

/// Another device's memory has none.
fn checksum(memory: &Memory, span: Span) -> Option<u32> {
    let mut chunk = [0; 4096];
    let mut starts = (span.start..span.end).step_by(chunk.len());
    starts.try_fold(0, |crc, start| {
        let length = chunk.len().min((span.end - start) as usize);
        memory.bytes(start as usize, length).filter(|_| !memory.is_peer())?.copy_to(&mut chunk);
        Some(crc32c::crc32c_append(crc, &chunk[..length]))
    })
}
