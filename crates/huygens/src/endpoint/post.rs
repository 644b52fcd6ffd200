//! Checking an operation and turning it into a command.
//!
//! Every operation is an unrestricted DMA command, since only those carry both a key and an
//! offset. Small data and operands therefore go through the endpoint's bounce buffer.

use std::sync::Arc;

use huygens_bus::{VolatileSlice, cpu_cache};
use huygens_cassini::command::{DmaAtomicCommand, DmaCommand};
use huygens_cassini::{DmaOpcode, Layout, NicAddress};
use huygens_objects::Mapping;

use super::completion::{FETCHED_OFFSET, Pending, Summary};
use super::{Endpoint, OperationId};
use crate::atomic::RawAtomic;
use crate::operation::{Verb, Work};
use crate::region::Span;
use crate::{Access, Error, ErrorKind, Level, Operation, RemoteRegion};

/// Enough to make a doorbell cheap, and few enough that the target is kept busy meanwhile.
const MOST_DEFERRED: u8 = 16;

/// The local side of an operation.
struct Local<'memory> {
    address: NicAddress,
    length: u64,
    region: Option<&'memory Arc<Mapping>>,
}

/// An operation that has been checked, and is ready for the ring.
#[derive(Debug)]
pub(super) struct Prepared {
    pub(super) command: DmaCommand,
    pub(super) atomic: Option<RawAtomic>,
    pub(super) pending: Pending,
    follows_reads: bool,
}

impl Prepared {
    /// The remote bytes that it moves.
    #[inline]
    pub(super) fn span(&self) -> Span {
        Span::new(self.pending.summary.offset, self.pending.summary.length)
    }
}

impl Endpoint {
    /// Starts an operation without waiting for it. Its completion carries the id returned.
    ///
    /// # Errors
    /// [`ErrorKind::QueueFull`] is back-pressure: take a completion, and post again. Any other
    /// error means that the operation is not valid. Either way nothing has been sent.
    #[inline]
    pub fn post(&mut self, operation: Operation<'_>) -> Result<OperationId, Error> {
        self.domain.check_process()?;
        if self.is_full() {
            self.make_room()?;
        }
        self.submit(&operation)
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.free_slots.len() <= self.ready.len() || self.is_fenced_off()
    }

    /// Quiet operations free their slots with no help from the caller.
    #[inline(never)]
    fn make_room(&mut self) -> Result<(), Error> {
        self.launch_deferred();
        self.domain.0.host.scheduler.poll();
        self.collect()?;
        if self.is_full() { Err(Error::QUEUE_FULL) } else { Ok(()) }
    }

    /// Posts if a slot is free, however many completions wait to be taken.
    #[inline(always)]
    pub(super) fn submit(&mut self, operation: &Operation<'_>) -> Result<OperationId, Error> {
        if self.layer.reporter.is_some() || operation.is_in_pieces() {
            return self.submit_through_layer(operation);
        }
        self.submit_plain(operation)
    }

    #[inline(never)]
    #[expect(clippy::match_same_arms, reason = "each is specialised")]
    pub(super) fn submit_plain(&mut self, operation: &Operation<'_>) -> Result<OperationId, Error> {
        let slot =
            *self.free_slots.last().filter(|_| !self.is_fenced_off()).ok_or(Error::QUEUE_FULL)?;
        if self.needs_agent(operation) {
            operation.refuse_counters()?;
            return self.submit_chain(operation);
        }
        if operation.has_counters() {
            return self.submit_counted(operation, slot);
        }
        // Each arm is compiled knowing its kind of work, which spares it most of the checks.
        match operation.work {
            Work::Put(_) => self.submit_command(operation, slot),
            Work::Get(_) => self.submit_command(operation, slot),
            Work::FetchAtomic(_) => self.submit_command(operation, slot),
            _ => self.submit_command(operation, slot),
        }
    }

    #[inline(always)]
    fn submit_command(
        &mut self,
        operation: &Operation<'_>,
        slot: u16,
    ) -> Result<OperationId, Error> {
        let mut prepared = self.prepare(operation, slot)?;
        if prepared.pending.summary.verb == Verb::Flush {
            self.route_behind_fetches(&mut prepared, operation.place.region);
        }
        let id = prepared.pending.id;
        let span = operation.span(prepared.pending.summary.length);
        self.enqueue(prepared)?;
        self.deferred += 1;
        if !operation.is_deferred || self.deferred == MOST_DEFERRED {
            self.launch_deferred();
        }
        self.posted += 1;
        self.unsynced.note(operation, span);
        Ok(id)
    }

    /// If only fetching atomics are under way, a flush that follows them on their own connection
    /// needs no fence. It then orders no later write, which only a relaxed region relies on.
    fn route_behind_fetches(&self, flush: &mut Prepared, region: &RemoteRegion) {
        let fetches = self.fetching_atomics_in_flight;
        if fetches > 0 && fetches == self.in_flight() && !region.traits.is_relaxed {
            let reads = region.reads;
            flush.command =
                flush.command.with_dfa(reads.address).with_index_ext(reads.index_extension);
            flush.follows_reads = true;
        }
    }

    #[inline(always)]
    pub(super) fn launch_deferred(&mut self) {
        self.deferred = 0;
        self.queues.launch();
    }

    /// The NIC's fence does not wait for an agent's reply.
    #[inline(always)]
    fn is_fenced_off(&self) -> bool {
        self.must_fence && self.has_open_chains()
    }

    /// Checks an operation of the NIC's, and readies it for `slot`, which is free.
    #[inline(always)]
    pub(super) fn prepare(&self, operation: &Operation<'_>, slot: u16) -> Result<Prepared, Error> {
        let verb = operation.verb();
        let local = self.stage(&operation.work, slot)?;
        self.check_remote(operation, local.length)?;
        let id = OperationId::new(self.posted, slot);
        let atomic = match operation.work {
            Work::Atomic(atomic) | Work::AtomicWrite(atomic) | Work::FetchAtomic(atomic) => {
                Some(atomic)
            }
            _ => None,
        };
        let ends_when_sent = operation.level == Level::Inject
            && matches!(verb, Verb::Put | Verb::Atomic)
            && !operation.is_quiet;
        let (node, offset) = (operation.place.region.node(), operation.place.offset);
        let pending = Pending {
            id,
            context: operation.context,
            is_quiet: operation.is_quiet,
            ends_when_sent,
            summary: Summary { verb, node, offset, length: local.length },
            fetches: atomic
                .filter(|_| verb == Verb::FetchAtomic)
                .map(|it| it.function.operand_type),
            counters: None,
            _buffer: local.region.cloned(),
        };
        let command = self.command(operation, verb, &local);
        let command = command.with_event_send_disable(!ends_when_sent).with_user_ptr(id.0);
        Ok(Prepared { command, atomic, pending, follows_reads: false })
    }

    /// Sends what was prepared for the next free slot, which it then holds.
    pub(super) fn launch(&mut self, prepared: Prepared) -> Result<(), Error> {
        let outcome = self.enqueue(prepared);
        self.launch_deferred();
        outcome
    }

    #[inline(always)]
    fn enqueue(&mut self, prepared: Prepared) -> Result<(), Error> {
        let Prepared { command, atomic, pending, follows_reads } = prepared;
        // A flush covers only its own connection, and fetching atomics write on the other.
        let must_fence = self.must_fence
            || pending.summary.verb.flushes()
                && self.fetching_atomics_in_flight > 0
                && !follows_reads;
        let pushed = self.queues.enqueue(
            #[inline(always)]
            |ring| {
                if must_fence {
                    ring.push_fence()?;
                }
                match &atomic {
                    Some(atomic) => ring.push_dma_atomic(with_atomic(&command, atomic)),
                    None => ring.push_dma(command),
                }
            },
        );
        if pushed.is_err() {
            self.launch_deferred();
            return Err(Error::QUEUE_FULL);
        }
        self.must_fence = false;
        self.occupy(pending);
        Ok(())
    }

    /// Gives an operation that has been sent the next free slot.
    #[inline(always)]
    pub(super) fn occupy(&mut self, pending: Pending) {
        self.bytes_in_flight += pending.summary.length;
        self.fetching_atomics_in_flight += usize::from(pending.fetches.is_some());
        self.free_slots.pop();
        let slot = usize::from(pending.id.slot());
        if let vacant @ None = &mut self.slots[slot] {
            *vacant = Some(pending);
        }
    }

    /// Checks the local side, and copies to the bounce buffer what belongs there.
    #[inline(always)]
    fn stage<'memory>(&self, work: &Work<'memory>, slot: u16) -> Result<Local<'memory>, Error> {
        let bounce = |bytes: &[u8]| {
            let room = self.bounce_bytes(slot, 0, bytes.len()).ok_or_else(|| {
                let (length, limit) = (bytes.len(), Self::MAX_INJECT_BYTES);
                Error::invalid(format_args!(
                    "cannot inject {length} bytes, only {limit}; put them from a region"
                ))
            })?;
            match <[u8; 8]>::try_from(bytes) {
                Ok(mut eight) => cpu_cache::copy(eight.as_mut_slice().into(), room),
                Err(_) => room.copy_from(bytes),
            }
            let address =
                self.bounce.address().offset((usize::from(slot) * Self::MAX_INJECT_BYTES) as u64);
            Ok(Local { address, length: bytes.len() as u64, region: None })
        };
        match *work {
            Work::Put(slice) | Work::Get(slice) => {
                if matches!(work, Work::Get(_)) {
                    slice.check_writable()?;
                }
                let (region, address, length) = slice.resolve(&self.domain)?;
                if length > u32::MAX.into() {
                    return Err(Error::invalid(format_args!(
                        "one operation moves less than 4 GiB, not {length} bytes; split it"
                    )));
                }
                Ok(Local { address, length, region: Some(region) })
            }
            Work::Inject(bytes) => bounce(bytes),
            Work::Atomic(atomic) | Work::AtomicWrite(atomic) | Work::FetchAtomic(atomic) => {
                let function = atomic.function;
                if !function.is_supported() {
                    let (operation, operand_type) = (function.operation, function.operand_type);
                    return Err(Error::invalid(format_args!(
                        "the NIC cannot do that {operation} on {operand_type}; see `Atomic` for the types that it can"
                    )));
                }
                bounce(&atomic.first.to_le_bytes()[..atomic.bytes])
            }
            _ => Ok(Local { address: NicAddress::default(), length: 0, region: None }),
        }
    }

    #[inline(always)]
    pub(super) fn check_connected(&self, region: &RemoteRegion) -> Result<(), Error> {
        if region.connected_by != self.domain.0.address.incarnation {
            return Err(Error::invalid(
                "the remote region was connected by another domain; connect it from this endpoint's",
            ));
        }
        Ok(())
    }

    /// Refuses what the descriptor rules out. The NIC checks neither a flush's range nor its right.
    #[inline(always)]
    pub(super) fn check_remote(&self, operation: &Operation<'_>, length: u64) -> Result<(), Error> {
        let (region, verb) = (operation.place.region, operation.verb());
        self.check_connected(region)?;
        let mut needs = verb.needs();
        match (operation.level, verb) {
            (Level::Delivery | Level::Commit, Verb::FetchAtomic) => {
                return Err(Error::invalid(
                    "the NIC cannot flush as part of a fetching atomic; post a flush after it",
                ));
            }
            (Level::Commit, Verb::Get | Verb::Verify) => {
                return Err(Error::invalid(
                    "a read has nothing to commit; post a persistent flush",
                ));
            }
            (Level::Commit, _) => needs |= Access::REMOTE_PERSIST,
            _ => {}
        }
        if !region.access.contains(needs) {
            return Err(lack_of_rights(verb, needs, region.access));
        }
        operation.span(length).length_within(region.length, "remote").map(drop)
    }

    #[inline(always)]
    fn command(&self, operation: &Operation<'_>, verb: Verb, local: &Local<'_>) -> DmaCommand {
        let (region, own) = (operation.place.region, &self.domain.0.address);
        let (opcode, destination) = match verb {
            Verb::Get => (DmaOpcode::GET, region.reads),
            Verb::Atomic => (DmaOpcode::ATOMIC, region.writes),
            Verb::FetchAtomic => (DmaOpcode::FETCHING_ATOMIC, region.reads),
            _ => (DmaOpcode::PUT, region.writes),
        };
        DmaCommand::new()
            .with_opcode(opcode)
            .with_dfa(destination.address)
            .with_index_ext(destination.index_extension)
            .with_match_bits(region.match_bits)
            .with_remote_offset(operation.place.offset)
            .with_lac(local.region.map_or(&self.bounce, |mapping| mapping).context())
            .with_local_addr(local.address)
            .with_request_len(local.length as u32)
            .with_flush(verb.flushes() || operation.level >= Level::Delivery && verb != Verb::Get)
            .with_initiator(verb.sent_from(own.node))
            .with_eq(self.event_queue.id())
    }

    /// Part of a slot's share of the bounce buffer, or `None` if that reaches outside it.
    #[inline]
    pub(super) fn bounce_bytes(
        &self,
        slot: u16,
        offset: usize,
        length: usize,
    ) -> Option<VolatileSlice<'_>> {
        let start = usize::from(slot) * Self::MAX_INJECT_BYTES + offset;
        self.bounce
            .memory()
            .bytes(start, length)
            .filter(|_| offset + length <= Self::MAX_INJECT_BYTES)
    }
}

#[cold]
fn lack_of_rights(verb: Verb, needs: Access, gives: Access) -> Error {
    let (name, needs, gives) = (verb.name(), needs.describe(), gives.describe());
    let message = format_args!("the {name} needs {needs}, but the remote region gives {gives}");
    Error::new(ErrorKind::AccessDenied, message)
}

#[inline]
pub(super) fn with_atomic(command: &DmaCommand, atomic: &RawAtomic) -> DmaAtomicCommand {
    DmaAtomicCommand::from_words(command.words())
        .with_function(atomic.function)
        .with_second_operand(atomic.second)
        .with_write_lac(command.lac())
        .with_local_write_addr(command.local_addr().offset(FETCHED_OFFSET as u64))
}
