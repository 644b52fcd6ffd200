//! One end of a link: requests flow one way, and their responses the other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use huygens_bus::{Memory, VolatileSlice, sealed_file};
use huygens_cassini::NodeId;

use super::bell::{BELL_BYTES, Bell};
use super::ring::{BURST_CELLS, Direction, Garbage, LINK_BYTES, Position, Rings, SLOTS};
use super::socket::{Connection, Message, map_sealed};
use crate::{Departure, Filling, Receiver, Reception, Request, Response};

/// The most packets taken from one link before the others get a turn.
const BATCH: u64 = 32;
/// How many slots ahead a line is asked for, so that it has crossed between cores when needed.
const LOOKAHEAD: u64 = 3;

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

    #[inline(always)]
    pub(super) fn send(
        &mut self,
        request: &Request,
        fill: impl FnOnce(VolatileSlice<'_>) -> Filling,
    ) -> Departure {
        let (sent, received, is_burst) = (self.sent, self.received, request.packets > 1);
        let has_room = sent.packets - received.packets < SLOTS
            && sent.bursts - received.bursts + u64::from(is_burst) <= BURST_CELLS;
        let Some((_, rings)) = self.established.as_ref().filter(|_| has_room) else {
            return Departure::Blocked { progress: self.serial << 40 | received.packets };
        };
        let payload =
            rings.payload(Direction::Requests, sent, is_burst, request.payload_bytes.into());
        match if let Ok(payload) = payload { fill(payload) } else { Filling::Failed } {
            Filling::Done => rings.publish_request(&sent, request),
            Filling::Failed => publish_without_source(rings, &sent, request),
            Filling::Later => return Departure::Withheld,
        }
        rings.claim_ahead(Direction::Requests, sent.packets + LOOKAHEAD);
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
        let start = self.received.packets;
        while self.received.packets < start + BATCH
            && let Some(is_burst) = answer(*peer, rings, &mut self.received, receiver)?
        {
            rings.claim_ahead(Direction::Responses, self.received.packets + LOOKAHEAD);
            self.received.advance(is_burst);
        }
        if self.received.packets != start {
            self.notify_peer();
        }
        Ok(())
    }

    #[inline(never)]
    fn collect_responses(&mut self, receiver: &mut impl Receiver) -> Result<(), Garbage> {
        let Some((peer, rings)) = &self.established else { return Ok(()) };
        let end = self.sent.packets.min(self.received.packets + BATCH);
        while self.received.packets < end {
            if self.received.packets + LOOKAHEAD < self.sent.packets {
                rings.fetch_ahead(Direction::Responses, self.received.packets + LOOKAHEAD);
            }
            let expected = self.expected[(self.received.packets % SLOTS) as usize];
            let Some(is_burst) = collect(*peer, rings, self.received, expected, receiver)? else {
                break;
            };
            self.received.advance(is_burst);
        }
        Ok(())
    }

    /// Tells a peer that is not polling this link that there is something on it.
    #[inline]
    pub(super) fn notify_peer(&self) {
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
fn publish_without_source(rings: &Rings, position: &Position, request: &Request) {
    rings.publish_request(position, &request.without_source());
}

/// Answers the request at `position`, if there is one and it is taken. Says whether it was a burst.
#[inline(always)]
fn answer(
    peer: NodeId,
    rings: &Rings,
    next: &mut Position,
    receiver: &mut impl Receiver,
) -> Result<Option<bool>, Garbage> {
    let Some(request) = rings.peek_request(next)? else { return Ok(None) };
    // Its sender has others under way, and so is likely to have sent more.
    if !request.sequence.is_oldest() {
        rings.fetch_ahead(Direction::Requests, next.packets + LOOKAHEAD);
    }
    let (position, is_burst) = (*next, request.packets > 1);
    let payload =
        rings.payload(Direction::Requests, position, is_burst, request.payload_bytes.into())?;
    let reply = rings.payload(Direction::Responses, position, is_burst, request.reply_bytes())?;
    // A switch port passes only what carries the address it was assigned.
    let reception = if request.source == peer {
        receiver.request(&request, payload, reply)
    } else {
        Reception::Done(None)
    };
    let Reception::Done(response) = reception else { return Ok(None) };
    rings.publish(Direction::Responses, position.packets, Response::encode(response.as_ref()));
    next.note_sequence(request.sequence);
    Ok(Some(is_burst))
}

/// Like [`answer`], for the response at `position`.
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
