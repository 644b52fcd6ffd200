//! Checking an operation and turning it into a command.
//!
//! Every operation is an unrestricted DMA command, since only those carry both a key and an
//! offset. Small data and operands therefore go through the endpoint's bounce buffer.

use std::sync::Arc;

use huygens_bus::VolatileSlice;
use huygens_cassini::command::{DmaAtomicCommand, DmaCommand};
use huygens_cassini::{DmaOpcode, Layout, MatchId, NicAddress};
use huygens_driver::{Device, Mapping};

use super::completion::{FETCHED_OFFSET, Pending, Summary};
use super::{Endpoint, OperationId};
use crate::atomic::RawAtomic;
use crate::operation::{Verb, Work};
use crate::region::Span;
use crate::{Error, ErrorKind, Operation};

/// The local side of an operation.
struct Local<'memory> {
    address: NicAddress,
    length: u64,
    region: Option<&'memory Arc<Mapping>>,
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
        let is_full = |endpoint: &Self| endpoint.free_slots.len() <= endpoint.ready.len();
        if is_full(self) {
            // Quiet operations free their slots with no help from the caller.
            self.domain.0.bus.scheduler.poll();
            self.collect()?;
            if is_full(self) {
                return Err(Error::QUEUE_FULL);
            }
        }
        self.submit(&operation)
    }

    /// Posts if a slot is free, however many completions wait to be taken.
    #[inline]
    pub(super) fn submit(&mut self, operation: &Operation<'_>) -> Result<OperationId, Error> {
        let slot = *self.free_slots.last().ok_or(Error::QUEUE_FULL)?;
        let verb = operation.work.verb();
        let local = self.stage(&operation.work, slot)?;
        self.check_remote(operation, verb, local.length)?;
        let id = OperationId::new(self.posted, slot);
        let command = self.command(operation, verb, &local).with_user_ptr(id.0);
        let atomic = match &operation.work {
            Work::Atomic(atomic) | Work::FetchAtomic(atomic) => Some(atomic),
            _ => None,
        };
        // A flush covers only its own connection, and fetching atomics write on the other.
        let must_fence =
            self.must_fence || verb == Verb::Flush && self.fetching_atomics_in_flight > 0;
        let pushed = self.queues.submit(|ring| {
            if must_fence {
                ring.push_fence()?;
            }
            match atomic {
                Some(atomic) => ring.push_dma_atomic(with_atomic(&command, atomic)),
                None => ring.push_dma(command),
            }
        });
        pushed.map_err(|_| Error::QUEUE_FULL)?;

        let fetches =
            atomic.filter(|_| verb == Verb::FetchAtomic).map(|atomic| atomic.function.operand_type);
        let (node, offset) = (command.dfa().node(), operation.place.offset);
        self.slots[usize::from(slot)] = Some(Pending {
            id,
            context: operation.context,
            is_quiet: operation.is_quiet,
            summary: Summary { verb, node, offset, length: local.length },
            fetches,
            _buffer: local.region.cloned(),
        });
        self.free_slots.pop();
        self.posted += 1;
        self.bytes_in_flight += local.length;
        self.fetching_atomics_in_flight += usize::from(fetches.is_some());
        self.must_fence = false;
        Ok(id)
    }

    /// Checks the local side, and copies to the bounce buffer what belongs there.
    #[inline]
    fn stage<'memory>(&self, work: &Work<'memory>, slot: u16) -> Result<Local<'memory>, Error> {
        let bounce = |bytes: &[u8]| {
            let room = self.bounce_bytes(slot, 0, bytes.len()).ok_or_else(|| {
                let (length, limit) = (bytes.len(), Self::MAX_INJECT_BYTES);
                Error::invalid(format_args!(
                    "cannot inject {length} bytes, only {limit}; put them from a region"
                ))
            })?;
            room.copy_from(bytes);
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
            Work::Atomic(atomic) | Work::FetchAtomic(atomic) => {
                let function = atomic.function;
                if !function.is_supported() {
                    let (operation, operand_type) = (function.operation, function.operand_type);
                    return Err(Error::invalid(format_args!(
                        "the NIC cannot do that {operation} on {operand_type}; see `Atomic` for the types that it can"
                    )));
                }
                bounce(&atomic.first.to_le_bytes()[..atomic.bytes])
            }
            Work::Flush(_) => Ok(Local { address: NicAddress::default(), length: 0, region: None }),
        }
    }

    /// Refuses what the descriptor rules out. The NIC checks neither a flush's range nor its right.
    #[inline]
    fn check_remote(
        &self,
        operation: &Operation<'_>,
        verb: Verb,
        length: u64,
    ) -> Result<(), Error> {
        let region = operation.place.region;
        if region.connected_by != self.domain.0.address.incarnation {
            return Err(Error::invalid(
                "the remote region was connected by another domain; connect it from this endpoint's",
            ));
        }
        if !region.access.contains(verb.needs()) {
            let (name, needs, gives) =
                (verb.name(), verb.needs().describe(), region.access.describe());
            let message =
                format_args!("the {name} needs {needs}, but the remote region gives {gives}");
            return Err(Error::new(ErrorKind::AccessDenied, message));
        }
        if operation.until_visible && verb == Verb::FetchAtomic {
            return Err(Error::invalid(
                "the NIC cannot flush as part of a fetching atomic; post a flush after it",
            ));
        }
        let span = match operation.work {
            Work::Flush(span) => span,
            _ => Span::new(operation.place.offset, length),
        };
        span.length_within(region.length, "remote").map(drop)
    }

    #[inline]
    fn command(&self, operation: &Operation<'_>, verb: Verb, local: &Local<'_>) -> DmaCommand {
        let (region, own) = (operation.place.region, &self.domain.0.address);
        let (opcode, destination) = match verb {
            Verb::Put | Verb::Flush => (DmaOpcode::PUT, region.writes),
            Verb::Get => (DmaOpcode::GET, region.reads),
            Verb::Atomic => (DmaOpcode::ATOMIC, region.writes),
            Verb::FetchAtomic => (DmaOpcode::FETCHING_ATOMIC, region.reads),
        };
        DmaCommand::new()
            .with_opcode(opcode)
            .with_dfa(destination.address)
            .with_index_ext(destination.index_extension)
            .with_match_bits(region.match_bits)
            .with_remote_offset(operation.place.offset)
            .with_lac(self.bounce.context().local_id())
            .with_local_addr(local.address)
            .with_request_len(local.length as u32)
            .with_flush(operation.until_visible && verb != Verb::Get)
            .with_initiator(MatchId::new(own.node, own.process, Device::PROCESS_BITS))
            .with_eq(self.event_queue.id())
            .with_event_send_disable(true)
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

#[inline]
fn with_atomic(command: &DmaCommand, atomic: &RawAtomic) -> DmaAtomicCommand {
    DmaAtomicCommand::from_words(command.words())
        .with_function(atomic.function)
        .with_second_operand(atomic.second)
        .with_write_lac(command.lac())
        .with_local_write_addr(command.local_addr().offset(FETCHED_OFFSET as u64))
}
