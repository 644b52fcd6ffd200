//! Ordered connections, at their target. Only the request whose turn it is gets any further. An
//! early one is refused, and a repeated one is answered from its stored result.

use std::collections::VecDeque;
use std::time::Duration;

use huygens_bus::{Timestamp, VolatileSlice};
use huygens_cassini::csr::connection_tables as tables;
use huygens_cassini::csr::{packet_tracking as block, telemetry};
use huygens_cassini::{Chip, NodeId, PACKET_PAYLOAD_BYTES, PortalList, ReturnCode};
use huygens_sim_fabric::{Reception, Request, Response, Sequence, WINDOW};
use huygens_sim_host::Host;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Nic;

type Key = (NodeId, u32);

#[derive(Debug)]
struct StoredResult {
    response: Response,
    data: SmallVec<[u8; 16]>,
}

#[derive(Debug)]
struct Connection {
    key: Key,
    expected: Sequence,
    /// Those of the requests just before the expected one, oldest first.
    results: VecDeque<StoredResult>,
    stored_bytes: usize,
    last_used: Timestamp,
}

#[derive(Debug, Default)]
pub(super) struct Connections {
    /// No packet closes one, so each stays until its place is needed.
    slots: Vec<Connection>,
    by_key: FxHashMap<Key, usize>,
    /// The one last looked up.
    recent: usize,
    /// Until then, a repeated request may be one of a connection that has lost its place.
    is_forgetful_until: Timestamp,
    next_sweep: Timestamp,
}

impl Connections {
    #[inline(always)]
    fn find(&mut self, key: Key) -> Option<usize> {
        if self.slots.get(self.recent).is_none_or(|connection| connection.key != key) {
            self.recent = *self.by_key.get(&key)?;
        }
        Some(self.recent)
    }
}

impl Connection {
    #[inline]
    fn forget_results(&mut self) {
        if !self.results.is_empty() {
            self.results.clear();
            self.stored_bytes = 0;
        }
    }

    #[inline(never)]
    fn store(&mut self, response: Response, reply: VolatileSlice<'_>) {
        if self.results.len() >= WINDOW as usize {
            self.stored_bytes -= self.results.pop_front().map_or(0, |oldest| oldest.data.len());
        }
        let mut data = SmallVec::from_elem(0, response.payload_bytes.into());
        reply.copy_to(&mut data);
        self.stored_bytes += data.len();
        self.results.push_back(StoredResult { response, data });
    }
}

impl Nic {
    #[inline(always)]
    pub(crate) fn receive_request(
        &mut self,
        host: &mut impl Host,
        request: &Request,
        payload: VolatileSlice<'_>,
        reply: VolatileSlice<'_>,
    ) -> Reception<Option<Response>> {
        let mut index = None;
        if !request.sequence.is_none() {
            match self.check_turn(request, reply) {
                Ok(found) => index = Some(found),
                Err(response) => return Reception::Done(self.answer_at_once(request, response)),
            }
        }
        let mut reception = self.serve_request(host, request, payload, reply);
        self.note_served(request, &reception);
        if let (Some(index), Reception::Done(Some(response))) = (index, &mut reception)
            && response.code != ReturnCode::NO_TARGET_MST
        {
            // The sender gave up on an earlier part of the message. A resend would not mend that.
            if response.code.is_nack() {
                response.code = ReturnCode::CONN_CLOSED;
            }
            let connection = &mut self.blocks.tracking.inbound.slots[index];
            connection.expected = request.sequence.next();
            if request.sequence.wants_result_stored() {
                connection.store(*response, reply);
            } else {
                connection.forget_results();
            }
        }
        reception
    }

    /// Gives the request's connection if it is to be run, and else its response.
    #[inline(always)]
    fn check_turn(
        &mut self,
        request: &Request,
        reply: VolatileSlice<'_>,
    ) -> Result<usize, Response> {
        let (sequence, key) = (request.sequence, (request.source, request.sequence.connection()));
        let index = match self.blocks.tracking.inbound.find(key) {
            Some(index) => index,
            None => self.accept_connection(key, sequence).map_err(|code| bare(request, code))?,
        };
        let connection = &mut self.blocks.tracking.inbound.slots[index];
        connection.last_used = self.blocks.tracking.now;
        match sequence.places_after(connection.expected) {
            places @ ..0 => return Err(self.repeat_result(index, places, request, reply)),
            _ if sequence.is_oldest() => {
                connection.expected = sequence;
                connection.forget_results();
            }
            1.. => return Err(bare(request, ReturnCode::SEQUENCE_ERROR)),
            0 if connection.stored_bytes > 0 => {
                if connection.stored_bytes + request.reply_bytes() > self.result_capacity() {
                    return Err(bare(request, ReturnCode::NO_TARGET_TRS));
                }
            }
            0 => {}
        }
        Ok(index)
    }

    #[cold]
    fn repeat_result(
        &mut self,
        index: usize,
        places: i32,
        request: &Request,
        reply: VolatileSlice<'_>,
    ) -> Response {
        self.count_packets(telemetry::REPEATED_REQUESTS, request.packets);
        let results = &self.blocks.tracking.inbound.slots[index].results;
        let place = results.len().checked_sub(places.unsigned_abs() as usize);
        let stored = place.map(|place| &results[place]).filter(|stored| {
            stored.response.tag == request.tag && stored.data.len() <= reply.len()
        });
        let Some(stored) = stored else { return bare(request, ReturnCode::NO_MATCHING_TRS) };
        reply.copy_from(&stored.data);
        stored.response
    }

    #[cold]
    fn answer_at_once(&mut self, request: &Request, response: Response) -> Option<Response> {
        self.readiness().can_answer.then(|| {
            self.count_packets(telemetry::PACKETS_RECEIVED, request.packets);
            self.count_packets(telemetry::PACKETS_SENT, request.packets);
            response
        })
    }

    /// How many fetched bytes one connection may have stored.
    fn result_capacity(&self) -> usize {
        let packets = match self.chip {
            Chip::Cassini1 => self.registers.get(tables::RESULTS_MAXIMUM_1).max_limit(),
            _ => self.registers.get(tables::RESULTS_MAXIMUM_2).max_limit(),
        };
        usize::from(packets) * PACKET_PAYLOAD_BYTES
    }

    fn connection_timeout(&self) -> Duration {
        self.chip.epoch(self.registers.get(block::TIMING).tct_timeout_epoch_sel())
    }

    /// When the table is full, the connection that has been idle longest loses its place, if it
    /// has been idle for so long that no copy of its requests can still be in the fabric.
    #[cold]
    fn accept_connection(&mut self, key: Key, first: Sequence) -> Result<usize, ReturnCode> {
        let limit = self.registers.get(tables::CONNECTIONS_MAXIMUM).max_limit().into();
        let packet_timeout = self.registers.get(block::TIMING).spt_timeout_epoch_sel();
        let (quiet, timeout) = (self.chip.epoch(packet_timeout), self.connection_timeout());
        let (now, connections) = (self.blocks.tracking.now, &mut self.blocks.tracking.inbound);
        if !first.is_oldest() {
            return Err(ReturnCode::NO_MATCHING_CONN);
        }
        if first.is_repeat() && now < connections.is_forgetful_until {
            return Err(ReturnCode::CONN_CLOSED);
        }
        let results = VecDeque::new();
        let fresh = Connection { key, expected: first, results, stored_bytes: 0, last_used: now };
        let mut index = connections.slots.len();
        if index < limit {
            connections.slots.push(fresh);
        } else {
            let idlest = connections.slots.iter_mut().enumerate().min_by_key(|it| it.1.last_used);
            let idlest = idlest.filter(|(_, old)| old.last_used + quiet <= now);
            let (place, old) = idlest.ok_or(ReturnCode::NO_TARGET_CONN)?;
            connections.is_forgetful_until = old.last_used + timeout;
            connections.by_key.remove(&old.key);
            (*old, index) = (fresh, place);
        }
        connections.by_key.insert(key, index);
        Ok(index)
    }

    /// Frees the results of connections that have been idle for a whole connection timeout.
    pub(super) fn age_results(&mut self, now: Timestamp) {
        let connections = &self.blocks.tracking.inbound;
        if now < connections.next_sweep || connections.slots.is_empty() {
            return;
        }
        let timeout = self.connection_timeout();
        let connections = &mut self.blocks.tracking.inbound;
        connections.next_sweep = now + timeout;
        for idle in connections.slots.iter_mut().filter(|it| it.last_used + timeout <= now) {
            (idle.results, idle.stored_bytes) = (VecDeque::new(), 0);
        }
    }
}

/// The response to a request that moved no data.
fn bare(request: &Request, code: ReturnCode) -> Response {
    let list = PortalList::PRIORITY;
    Response { tag: request.tag, code, list, accepted_bytes: 0, payload_bytes: 0 }
}
