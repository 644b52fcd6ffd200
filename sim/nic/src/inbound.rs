//! The inbound engine: takes a request from the cable to host memory, and makes its response.

use huygens_bus::{VolatileSlice, cpu_cache};
use huygens_cassini::atomic::AtomicFunction;
use huygens_cassini::csr::{errors, inbound_engine, telemetry};
use huygens_cassini::{AtomicOperation, NicAddress, PortalList, ReturnCode};
use huygens_sim_fabric::{Reception, Request, RequestKind, Response};
use huygens_sim_host::Host;

use crate::dma::{Direction, Fault};
use crate::list_engine::Admission;
use crate::message_state::Arrival;
use crate::{Nic, atomics, wire_header};

/// A request with its payload, and the room for its reply.
#[derive(Clone, Copy)]
struct Packet<'cable> {
    request: &'cable Request,
    payload: VolatileSlice<'cable>,
    reply: VolatileSlice<'cable>,
}

impl Nic {
    #[inline(always)]
    pub(crate) fn serve_request(
        &mut self,
        host: &mut impl Host,
        request: &Request,
        payload: VolatileSlice<'_>,
        reply: VolatileSlice<'_>,
    ) -> Reception<Option<Response>> {
        if !self.readiness().can_answer || self.is_for_another_node(request) {
            return Reception::Done(None);
        }
        let (code, accepted_bytes, list) = match self.land(host, Packet { request, payload, reply })
        {
            Ok((bytes, list)) => (ReturnCode::OK, bytes as u16, list),
            Err(Fault::Failed(code)) => (code, 0, PortalList::PRIORITY),
            Err(Fault::NotYet) => return Reception::Later,
        };
        self.count_packets(telemetry::PACKETS_RECEIVED, request.packets);
        self.count_packets(telemetry::PACKETS_SENT, request.packets);
        if request.restricted {
            self.count(telemetry::RESTRICTED_PACKETS);
        }
        let payload_bytes = if request.kind.fetches() { accepted_bytes } else { 0 };
        Reception::Done(Some(Response {
            tag: request.tag,
            code,
            list,
            accepted_bytes,
            payload_bytes,
        }))
    }

    #[inline(always)]
    fn is_for_another_node(&mut self, request: &Request) -> bool {
        let check = self.registers.get(inbound_engine::NODE_CHECK);
        let is_wrong = check.dfa_chk_en() & 1 != 0
            && check.dfa_nid() != request.destination.address.node()
            && request.destination.address.as_multicast().is_none();
        if is_wrong {
            self.count(telemetry::WRONG_NODE_PACKETS);
            self.raise(errors::WRONG_NODE);
        }
        is_wrong
    }

    /// Returns how many of the packet's bytes were written or read, and on which list.
    #[inline(always)]
    fn land(
        &mut self,
        host: &mut impl Host,
        packet: Packet<'_>,
    ) -> Result<(usize, PortalList), Fault> {
        let request = packet.request;
        let remembered = self.message_continued_by(request);
        let mut arrival = match remembered {
            Some(index) => self.blocks.messages.arrivals[index].0,
            None if request.message_offset != 0 => {
                return Err(Fault::Failed(ReturnCode::NO_MATCHING_MST));
            }
            None if !self.blocks.messages.has_room_for(request) => {
                return Err(Fault::Failed(ReturnCode::NO_TARGET_MST));
            }
            None if !self.readiness().can_match => return Err(Fault::NotYet),
            None => Arrival {
                admission: self.begin_message(request).map_err(Fault::Failed)?,
                kind: request.kind,
                code: ReturnCode::OK,
                next_offset: 0,
                is_awaiting_flush: false,
                old_value: 0,
                is_stale: false,
            },
        };
        let outcome = self.move_data(host, &mut arrival, packet);
        if let Err(Fault::Failed(code)) = outcome {
            arrival.code = code;
        }
        let is_waiting = outcome == Err(Fault::NotYet);
        if !is_waiting {
            arrival.next_offset = arrival.next_offset.wrapping_add(request.covered_bytes() as u32);
            arrival.is_awaiting_flush = false;
        }
        arrival.is_stale = false;
        match (remembered, request.is_last() && !is_waiting) {
            (None, true) => self.conclude(&arrival.admission, request, arrival.code),
            (None, false) => self.remember_message(arrival, request),
            (Some(index), true) => self.end_message(index, arrival.code),
            (Some(index), false) => self.blocks.messages.arrivals[index].0 = arrival,
        }
        outcome.map(|bytes| (bytes, arrival.admission.list))
    }

    #[inline(never)]
    fn begin_message(&mut self, request: &Request) -> Result<Admission, ReturnCode> {
        let portal = self.find_portal(request.network, request.destination)?;
        if matches!(request.kind, RequestKind::Atomic | RequestKind::FetchingAtomic) {
            self.check_atomic(request)?;
        }
        self.admit(portal, request)
    }

    #[inline(always)]
    fn check_atomic(&mut self, request: &Request) -> Result<(), ReturnCode> {
        let function = request.function;
        if !function.is_supported() {
            self.raise(errors::ATOMIC_INVALID);
            return Err(ReturnCode::AMO_INVAL_OP_ERROR);
        }
        if function.operand_type.bytes() != Some(request.message_bytes as usize) {
            self.raise(errors::ATOMIC_BAD_LENGTH);
            return Err(ReturnCode::AMO_LENGTH_ERROR);
        }
        Ok(())
    }

    #[inline(always)]
    fn move_data(
        &mut self,
        host: &mut impl Host,
        arrival: &mut Arrival,
        packet: Packet<'_>,
    ) -> Result<usize, Fault> {
        check_continuity(arrival, packet).map_err(Fault::Failed)?;
        let (request, admission) = (packet.request, &arrival.admission);
        if admission.header_bytes > 0 && request.message_offset == 0 {
            self.write_headers(host, admission, request)?;
        }
        let address = admission
            .start
            .offset(u64::from(admission.header_bytes) + u64::from(request.message_offset));
        let bytes = request
            .covered_bytes()
            .min(admission.bytes.saturating_sub(request.message_offset) as usize);
        if !arrival.is_awaiting_flush {
            let (direction, data) = match request.kind {
                RequestKind::Get => (Direction::Read, packet.reply),
                _ => (Direction::Write, packet.payload),
            };
            if matches!(request.kind, RequestKind::Put | RequestKind::Get) {
                let data = data.subslice(0, bytes).unwrap_or(data);
                host.relax_ordering(admission.is_relaxed[usize::from(request.is_last())]);
                let moved = self.transfer(host, admission.context, address, direction, data);
                host.relax_ordering(false);
                moved?;
            } else {
                arrival.old_value = self.apply_atomic(host, arrival, address, packet)?;
            }
            if direction == Direction::Write && bytes > 0 {
                self.count_packets(telemetry::HOST_WRITES, request.packets);
            }
        }
        if request.flush {
            arrival.is_awaiting_flush = true;
            self.check_bus(admission.context)?;
            self.judge_access(host.flush(), errors::DATA_ACCESS_FAILED)?;
            self.count(telemetry::HOST_FLUSHES);
        }
        if request.kind == RequestKind::FetchingAtomic {
            cpu_cache::copy(arrival.old_value.to_le_bytes().as_mut_slice().into(), packet.reply);
        }
        Ok(bytes)
    }

    #[cold]
    fn write_headers(
        &mut self,
        host: &mut impl Host,
        admission: &Admission,
        request: &Request,
    ) -> Result<(), Fault> {
        let mut headers = wire_header::encode(request);
        headers.truncate(admission.header_bytes as usize);
        let data = headers.as_mut_slice().into();
        self.transfer(host, admission.context, admission.start, Direction::Write, data)
    }

    /// A read and a write by this NIC: atomic among its own requests, and against nothing else.
    #[inline(never)]
    fn apply_atomic(
        &mut self,
        host: &mut impl Host,
        arrival: &Arrival,
        address: NicAddress,
        packet: Packet<'_>,
    ) -> Result<u128, Fault> {
        let (mut function, context) = (packet.request.function, arrival.admission.context);
        let is_offloaded = self.becomes_fetch_add(function);
        if is_offloaded {
            function.operation = AtomicOperation::SUM;
        }
        // Checked again here, since a peer can change a packet that was told to wait.
        self.check_atomic(packet.request).map_err(Fault::Failed)?;
        let bytes = packet.request.message_bytes as usize;
        if bytes > arrival.admission.bytes as usize {
            return Err(Fault::Failed(ReturnCode::NO_SPACE));
        }
        if address.0 as usize & (bytes - 1) != 0 {
            self.raise(errors::ATOMIC_MISALIGNED);
            return Err(Fault::Failed(ReturnCode::AMO_ALIGN_ERROR));
        }
        let operand = |offset| {
            let mut value = [0; 16];
            if let Ok(from) = packet.payload.subslice(offset, bytes) {
                cpu_cache::copy(from, value.as_mut_slice().into());
            }
            u128::from_le_bytes(value)
        };
        let (first, second) = (operand(0), operand(bytes));
        // Write permission is needed even if the value ends up unchanged.
        self.translate(host, context, address, Direction::Write)?;
        let mut target = [0; 16];
        self.transfer(host, context, address, Direction::Read, (&mut target[..bytes]).into())?;
        let old = u128::from_le_bytes(target);
        let mut new = atomics::evaluate(function, old, first, second);
        if self.repeats_this_atomic() {
            new = atomics::evaluate(function, new, first, second);
        }
        if new != old {
            self.transfer(
                host,
                context,
                address,
                Direction::Write,
                (&mut new.to_le_bytes()[..bytes]).into(),
            )?;
        }
        if is_offloaded && packet.request.kind.fetches() {
            self.count(telemetry::HOST_FETCHING_ATOMICS);
        }
        Ok(old)
    }

    /// Whether software has asked for a PCIe fetch-add in place of `function`.
    #[inline]
    fn becomes_fetch_add(&self, function: AtomicFunction) -> bool {
        let enabled: u64 = self.registers.get(inbound_engine::ATOMIC_OFFLOAD.viewed_as());
        enabled != 0
            && function.operand_type.is_word_integer()
            && function.operand_type.bytes() >= Some(4)
            && inbound_engine::offload_shift(function.operation).is_some_and(|shift| {
                let codes: u64 = self.registers.get(inbound_engine::OFFLOAD_CODES.viewed_as());
                enabled >> shift & 0xf != 0 && (codes >> shift).trailing_zeros() >= 4
            })
    }
}

/// Whether this is the packet that the message needs next.
#[inline(always)]
fn check_continuity(arrival: &Arrival, packet: Packet<'_>) -> Result<(), ReturnCode> {
    let request = packet.request;
    if arrival.code != ReturnCode::OK {
        Err(arrival.code)
    } else if request.source_error {
        Err(ReturnCode::SRC_ERROR)
    } else if request.message_offset != arrival.next_offset {
        Err(ReturnCode::SEQUENCE_ERROR)
    } else if request.kind != arrival.kind || packet.payload.len() != expected_payload(request) {
        Err(ReturnCode::ILLEGAL_OP)
    } else {
        Ok(())
    }
}

#[inline]
fn expected_payload(request: &Request) -> usize {
    match request.kind {
        RequestKind::Get => 0,
        RequestKind::Put => request.covered_bytes(),
        _ => request.covered_bytes() << usize::from(request.function.has_second_operand()),
    }
}
