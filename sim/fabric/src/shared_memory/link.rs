//! One end of a link: requests flow one way, and their responses the other.
//!
//! A store to a slot waits for its line to come from the other core, and holds up all later stores.
//! So of a *run* of small packets only the first is published at once. The rest are gathered and
//! published together, and their waits overlap.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use huygens_bus::{Memory, VolatileSlice, sealed_file};
use huygens_cassini::NodeId;

use super::bell::{BELL_BYTES, Bell};
use super::ring::{
    BURST_CELLS, Direction, Garbage, LINK_BYTES, Position, RequestLine, Rings, SLOTS, Watch,
};
use super::socket::{Connection, Message, map_sealed};
use crate::{Departure, Filling, Receiver, Reception, Request, Response};

/// The most packets taken from one link before the others get a turn.
const BATCH: u64 = 32;

#[derive(Clone, Copy, Debug, Default)]
struct Expected {
    is_burst: bool,
    /// The room that the target is given, which decides where a shorter reply lies too.
    reply_bytes: u16,
}

#[derive(Debug)]
pub(super) struct Link {
    pub(super) connection: Connection,
    /// Tells it from the earlier links to the same node.
    pub(super) serial: u64,
    /// The ring that this end reads.
    reads: Direction,
    /// The peer and the rings. At the accepting end they come with the peer's hello.
    established: Option<(NodeId, Rings)>,
    peer_bell: Option<Bell>,
    sent: Position,
    received: Position,
    /// By slot, at the end that sends requests: what each expects of its response.
    expected: Box<[Expected; SLOTS as usize]>,
    /// The run being gathered. It ends with the packet last sent or answered.
    requests: Vec<RequestLine>,
    responses: Vec<[u64; Response::WORDS]>,
    /// It is on the list of links that are polled.
    pub(super) is_hot: bool,
    /// It has carried a packet since the cable last looked for idle links.
    pub(super) was_used: bool,
    /// The peer has gone. What it wrote before that is still delivered.
    pub(super) is_closing: bool,
}

impl Link {
    /// The end that sends requests. It can do so at once, before the peer has accepted.
    pub(super) fn open(
        connection: Connection,
        own_node: NodeId,
        own_bell: BorrowedFd<'_>,
        peer: NodeId,
    ) -> io::Result<Self> {
        let file = sealed_file(LINK_BYTES)?;
        let rings = Rings(Memory::shared(&file, LINK_BYTES).map_err(io::Error::other)?.into());
        connection.send_hello(own_node, file.as_fd(), own_bell)?;
        Ok(Self {
            reads: Direction::Responses,
            established: Some((peer, rings)),
            ..Self::accepted(connection)
        })
    }

    /// The end that answers requests.
    pub(super) fn accepted(connection: Connection) -> Self {
        Self {
            connection,
            serial: 0,
            reads: Direction::Requests,
            established: None,
            peer_bell: None,
            sent: Position::default(),
            received: Position::default(),
            expected: Box::new([Expected::default(); SLOTS as usize]),
            requests: Vec::new(),
            responses: Vec::new(),
            is_hot: false,
            was_used: false,
            is_closing: false,
        }
    }

    /// Acts on what the peer has said on the socket. An error means that the link is over.
    pub(super) fn read_socket(&mut self, own_bell: BorrowedFd<'_>) -> io::Result<()> {
        for _ in 0..BATCH {
            match self.connection.receive()? {
                None => break,
                Some(Message::Wake) => {}
                Some(Message::Hello { node, rings, bell }) if self.established.is_none() => {
                    self.established = Some((node, Rings(map_sealed(&rings, LINK_BYTES)?.into())));
                    self.peer_bell = Some(Bell(map_sealed(&bell, BELL_BYTES)?.into()));
                    self.connection.send_welcome(own_bell)?;
                }
                Some(Message::Welcome { bell }) if self.reads == Direction::Responses => {
                    self.peer_bell = Some(Bell(map_sealed(&bell, BELL_BYTES)?.into()));
                }
                Some(_) => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
        Ok(())
    }

    /// A request that `continues_a_run` may be held back until [`Self::announce`].
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        request: &Request,
        continues_a_run: bool,
        fill: impl FnOnce(VolatileSlice<'_>) -> Filling,
    ) -> Departure {
        let (sent, received, is_burst) = (self.sent, self.received, request.packets > 1);
        let has_room = sent.packets - received.packets < SLOTS
            && sent.bursts - received.bursts + u64::from(is_burst) <= BURST_CELLS;
        let Some((_, rings)) = self.established.as_ref().filter(|_| has_room) else {
            return Departure::Blocked { progress: self.serial << 40 | received.packets };
        };
        let (mut gathered_payload, bytes) = ([0; 8], usize::from(request.payload_bytes));
        let is_gathered = continues_a_run && !is_burst && bytes <= gathered_payload.len();
        let room = if is_gathered {
            Ok((&mut gathered_payload[..bytes]).into())
        } else {
            rings.payload(Direction::Requests, sent, is_burst, bytes)
        };
        let header = match if let Ok(room) = room { fill(room) } else { Filling::Failed } {
            Filling::Done => rings.request_header(&sent, request),
            Filling::Failed => header_without_source(rings, &sent, request),
            Filling::Later => return Departure::Withheld,
        };
        if is_gathered {
            let payload = u64::from_le_bytes(gathered_payload);
            self.requests.push(std::array::from_fn(|word| *header.get(word).unwrap_or(&payload)));
        } else {
            rings.publish(Direction::Requests, sent.packets, header);
            if !self.requests.is_empty() {
                rings.publish_run(Direction::Requests, sent.packets, &mut self.requests);
            }
        }
        self.sent.note_sequence(request.sequence);
        let reply_bytes = request.reply_bytes() as u16;
        self.expected[(sent.packets % SLOTS) as usize] = Expected { is_burst, reply_bytes };
        self.sent.advance(is_burst);
        self.was_used = true;
        Departure::Sent
    }

    /// Delivers a batch of packets, and says whether there were any.
    #[inline(always)]
    pub(super) fn receive(&mut self, receiver: &mut impl Receiver) -> Result<bool, Garbage> {
        let start = self.received.packets;
        match self.reads {
            Direction::Requests => self.answer_requests(receiver)?,
            Direction::Responses => self.collect_responses(receiver)?,
        }
        self.was_used |= self.received.packets != start;
        Ok(self.received.packets != start)
    }

    /// This and the next are kept out of line, so that a poll that finds
    /// [nothing](Self::has_packet) stays short.
    #[inline(never)]
    fn answer_requests(&mut self, receiver: &mut impl Receiver) -> Result<(), Garbage> {
        let Some((peer, rings)) = &self.established else { return Ok(()) };
        let (next, run) = (&mut self.received, &mut self.responses);
        let start = next.packets;
        let end = rings.written_up_to(Direction::Requests, start..start + BATCH);
        while next.packets < end
            && let Some(words) = rings.peek_request(next)?
            && let request = Request::decode(words)
            && let Reception::Done(response) = answer(*peer, rings, *next, &request, receiver)?
        {
            let (response, is_burst) = (Response::encode(response.as_ref()), request.packets > 1);
            if next.packets > start && !is_burst {
                run.push(response);
            } else {
                rings.publish(Direction::Responses, next.packets, response);
                if !run.is_empty() {
                    rings.publish_run(Direction::Responses, next.packets, run);
                }
            }
            next.note_sequence(request.sequence);
            next.advance(is_burst);
        }
        if !run.is_empty() {
            rings.publish_run(Direction::Responses, next.packets, run);
        }
        if self.received.packets != start {
            self.notify_peer();
        }
        Ok(())
    }

    #[inline(never)]
    fn collect_responses(&mut self, receiver: &mut impl Receiver) -> Result<(), Garbage> {
        let Some((peer, rings)) = &self.established else { return Ok(()) };
        let start = self.received.packets;
        let awaited = start..self.sent.packets.min(start + BATCH);
        let end = rings.written_up_to(Direction::Responses, awaited);
        while self.received.packets < end {
            let expected = self.expected[(self.received.packets % SLOTS) as usize];
            let Some(is_burst) = collect(*peer, rings, self.received, expected, receiver)? else {
                break;
            };
            self.received.advance(is_burst);
        }
        Ok(())
    }

    /// Ends a run of requests.
    #[inline]
    pub(super) fn announce(&mut self) {
        if let Some((_, rings)) = self.established.as_ref().filter(|_| !self.requests.is_empty()) {
            rings.publish_run(Direction::Requests, self.sent.packets, &mut self.requests);
        }
        self.notify_peer();
    }

    /// Tells a peer that is not polling this link that there is something on it.
    #[inline]
    fn notify_peer(&self) {
        let Some((_, rings)) = &self.established else { return };
        let writes = match self.reads {
            Direction::Requests => Direction::Responses,
            Direction::Responses => Direction::Requests,
        };
        // Pairs with the fence in `park`: either we see it parked, or it sees our packets.
        fence(SeqCst);
        let bit = rings.parking_word(writes).load(Relaxed);
        if bit != 0 && self.peer_bell.as_ref().is_none_or(|bell| bell.ring(bit)) {
            self.connection.wake();
        }
    }

    /// Asks the peer to ring `bit` from now on. Returns false, and does not, if a packet waits.
    pub(super) fn park(&self, bit: u64) -> bool {
        self.set_parking_word(bit);
        fence(SeqCst);
        let is_empty = !self.has_packet();
        if !is_empty {
            self.unpark();
        }
        is_empty
    }

    pub(super) fn unpark(&self) {
        self.set_parking_word(0);
    }

    fn set_parking_word(&self, value: u64) {
        if let Some((_, rings)) = &self.established {
            rings.parking_word(self.reads).store(value, Relaxed);
        }
    }

    #[cfg(test)]
    pub(super) fn memory(&self) -> &Memory {
        self.established.as_ref().unwrap().1.0.memory()
    }

    /// Has `watch` look out for the next packet, unless the link needs attention without one.
    #[inline(always)]
    pub(super) fn aim(&self, watch: &mut Watch) {
        if let Some((_, rings)) = self.established.as_ref().filter(|_| !self.is_closing) {
            watch.aim(rings, self.reads, self.received.packets);
        }
    }

    /// Whether `receive` would find something, garbage included.
    #[inline(always)]
    pub(super) fn has_packet(&self) -> bool {
        let is_expected =
            self.reads == Direction::Requests || self.received.packets < self.sent.packets;
        let Some((_, rings)) = &self.established else { return false };
        is_expected && rings.peek::<1>(self.reads, self.received.packets) != Ok(None)
    }
}

#[cold]
fn header_without_source(
    rings: &Rings,
    position: &Position,
    request: &Request,
) -> [u64; Request::WORDS - 1] {
    rings.request_header(position, &request.without_source())
}

/// Offers `receiver` the request at `position`.
#[inline(always)]
fn answer(
    peer: NodeId,
    rings: &Rings,
    position: Position,
    request: &Request,
    receiver: &mut impl Receiver,
) -> Result<Reception<Option<Response>>, Garbage> {
    let is_burst = request.packets > 1;
    let payload =
        rings.payload(Direction::Requests, position, is_burst, request.payload_bytes.into())?;
    let reply = rings.payload(Direction::Responses, position, is_burst, request.reply_bytes())?;
    // A switch port passes only what carries the address it was assigned.
    Ok(if request.source == peer {
        receiver.request(request, payload, reply)
    } else {
        Reception::Done(None)
    })
}

/// Offers it the response at `position`, if there is one. If that is taken, says whether it was a burst.
#[inline(always)]
fn collect(
    peer: NodeId,
    rings: &Rings,
    position: Position,
    Expected { is_burst, reply_bytes }: Expected,
    receiver: &mut impl Receiver,
) -> Result<Option<bool>, Garbage> {
    let Some(header) = rings.peek(Direction::Responses, position.packets)? else { return Ok(None) };
    let Some(response) = Response::decode(header) else { return Ok(Some(is_burst)) };
    let room = rings.payload(Direction::Responses, position, is_burst, reply_bytes.into())?;
    let payload = room.subslice(0, response.payload_bytes.into()).map_err(|_| Garbage)?;
    Ok((receiver.response(peer, &response, payload) == Reception::Done(())).then_some(is_burst))
}
