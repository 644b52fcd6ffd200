//! One end of a link, with no socket: bytes come in and bytes go out.
//!
//! The end that dialled sends requests, and the other answers each in turn, as on shared memory.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use huygens_bus::VolatileSlice;
use huygens_cassini::NodeId;

use super::Breach;
use super::buffer::Buffer;
use super::frame::{self, Frames, MAX_FRAME_BYTES, MAX_PAYLOAD_BYTES};
use super::handshake::{Caller, Challenge, Handshake, Identity};
use crate::{Departure, Filling, Receiver, Reception, Request, Response};

/// The most bytes of requests, and of the responses owed to them, that a link has under way.
const WINDOW_BYTES: usize = 2 << 20;
/// With this many bytes of responses unwritten, no more requests are answered.
const MAX_OUTPUT_BYTES: usize = 512 << 10;
/// What one read takes, once the peer is known: more each time that there is as much to be had.
/// Before that, a stranger gets little room.
const LEAST_READ_BYTES: usize = 2 * MAX_FRAME_BYTES;
const MOST_READ_BYTES: usize = 16 * MAX_FRAME_BYTES;
const HANDSHAKE_READ_BYTES: usize = 256;

/// One end of a TCP cable's link. It trusts nothing that it reads.
#[derive(Debug)]
pub struct Session {
    stage: Stage,
    is_dialler: bool,
    input: Frames,
    read_bytes: usize,
    /// The handshake's messages. Frames wait behind them, and until the peer has proved itself.
    handshake_output: Buffer,
    output: Frames,
    /// At the dialler, oldest first.
    unanswered: VecDeque<Unanswered>,
    window_used: usize,
    answered: u64,
}

#[derive(Debug)]
enum Stage {
    Proving(Box<Handshake>),
    Open(Caller),
}

#[derive(Clone, Copy, Debug)]
struct Unanswered {
    reply_bytes: usize,
    window_bytes: usize,
}

/// Why [`Session::deliver`] stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// No whole frame is left.
    NeedsInput,
    /// The peer has yet to read the responses that it was sent.
    NeedsOutput,
    /// The receiver wants a packet again later.
    Later,
    /// The peer has closed for good.
    Farewell,
}

impl Session {
    /// The end that sends requests to `node`. It can take them at once.
    pub fn dialling(node: NodeId, challenge: Challenge) -> Self {
        Self::new(Handshake::Greeting { wanted: node, challenge }, Buffer::default())
    }

    /// The end that answers requests.
    pub fn answering(challenge: Challenge) -> Self {
        let mut output = Buffer::default();
        Self::new(Handshake::answering(challenge, &mut output), output)
    }

    fn new(handshake: Handshake, handshake_output: Buffer) -> Self {
        Self {
            is_dialler: matches!(handshake, Handshake::Greeting { .. }),
            stage: Stage::Proving(Box::new(handshake)),
            input: Frames::default(),
            read_bytes: LEAST_READ_BYTES,
            handshake_output,
            output: Frames::default(),
            unanswered: VecDeque::new(),
            window_used: 0,
            answered: 0,
        }
    }

    /// Reads once from `source`, and returns what that gave.
    ///
    /// # Errors
    /// Those of `source`.
    pub fn read_from(&mut self, mut source: impl Read) -> io::Result<usize> {
        let most = self.read_bytes();
        let length = source.read(self.input.buffer.room(most))?;
        self.input.buffer.commit(length);
        if length == self.read_bytes {
            self.read_bytes = MOST_READ_BYTES.min(2 * length);
        }
        Ok(length)
    }

    /// The most that [`Self::read_from`] takes.
    pub(super) fn read_bytes(&self) -> usize {
        if self.caller().is_some() { self.read_bytes } else { HANDSHAKE_READ_BYTES }
    }

    /// Writes all that may be sent to `sink`.
    ///
    /// # Errors
    /// Those of `sink`. What it did not take is kept.
    pub fn write_to(&mut self, mut sink: impl Write) -> io::Result<()> {
        let frames = self.caller().map(|_| &mut self.output.buffer);
        for buffer in [&mut self.handshake_output].into_iter().chain(frames) {
            while !buffer.bytes().is_empty() {
                match sink.write(buffer.bytes())? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    length => buffer.consume(length),
                }
            }
        }
        Ok(())
    }

    /// Takes the handshake as far as the input allows, and says whether that completed it.
    ///
    /// # Errors
    /// If the peer is not one that `own` may talk to.
    pub fn shake_hands(&mut self, own: &Identity) -> Result<bool, Breach> {
        let Stage::Proving(handshake) = &mut self.stage else { return Ok(false) };
        let caller = handshake.advance(own, &mut self.input.buffer, &mut self.handshake_output)?;
        Ok(caller.map(|caller| self.stage = Stage::Open(caller)).is_some())
    }

    pub(super) fn caller(&self) -> Option<Caller> {
        match self.stage {
            Stage::Open(caller) => Some(caller),
            Stage::Proving(_) => None,
        }
    }

    /// As [`Cable::send`](crate::Cable::send), at the dialler.
    pub fn send(
        &mut self,
        request: &Request,
        fill: impl FnOnce(VolatileSlice<'_>) -> Filling,
    ) -> Departure {
        if self.window_used >= WINDOW_BYTES {
            return Departure::Blocked { progress: self.answered };
        }
        let bytes = usize::from(request.payload_bytes);
        let filling = match bytes {
            ..=MAX_PAYLOAD_BYTES => fill(self.output.payload_room(Request::WORDS, bytes).into()),
            _ => Filling::Failed,
        };
        let request = match filling {
            Filling::Done => *request,
            Filling::Failed => request.without_source(),
            Filling::Later => return Departure::Withheld,
        };
        let (bytes, reply_bytes) = (request.payload_bytes.into(), request.reply_bytes());
        self.output.seal(&request.encode(), bytes);
        let window_bytes =
            frame::size(Request::WORDS, bytes) + frame::size(Response::WORDS, reply_bytes);
        self.unanswered.push_back(Unanswered { reply_bytes, window_bytes });
        self.window_used += window_bytes;
        Departure::Sent
    }

    /// Offers `receiver` the frames that have been read, and says whether it took any.
    ///
    /// # Errors
    /// At the first that no correct peer would have sent.
    pub fn deliver(&mut self, receiver: &mut impl Receiver) -> Result<(bool, Pause), Breach> {
        let Some(Caller { node, .. }) = self.caller() else {
            return Ok((false, Pause::NeedsInput));
        };
        let before = self.answered;
        loop {
            let pause = if self.input.is_at_farewell() {
                Some(Pause::Farewell)
            } else if self.is_dialler {
                self.collect(node, receiver)?
            } else {
                self.answer(node, receiver)?
            };
            match pause {
                Some(pause) => return Ok((self.answered != before, pause)),
                None => self.answered += 1,
            }
        }
    }

    fn answer(
        &mut self,
        peer: NodeId,
        receiver: &mut impl Receiver,
    ) -> Result<Option<Pause>, Breach> {
        if self.output.buffer.bytes().len() >= MAX_OUTPUT_BYTES {
            return Ok(Some(Pause::NeedsOutput));
        }
        let Some((header, payload)) = self.input.first()? else {
            return Ok(Some(Pause::NeedsInput));
        };
        let request = Request::decode(header);
        let (bytes, room) = (payload.len(), request.reply_bytes());
        if bytes != usize::from(request.payload_bytes) || room > MAX_PAYLOAD_BYTES {
            return Err(Breach::FrameSize);
        }
        let reply = self.output.payload_room(Response::WORDS, room);
        // A switch port passes only what carries the address it was assigned.
        let reception = if request.source == peer {
            receiver.request(&request, payload.into(), reply.into())
        } else {
            Reception::Done(None)
        };
        let Reception::Done(response) = reception else { return Ok(Some(Pause::Later)) };
        let reply_bytes = response.map_or(0, |response| room.min(response.payload_bytes.into()));
        self.output.seal(&Response::encode(response.as_ref()), reply_bytes);
        self.input.pop(Request::WORDS, bytes);
        Ok(None)
    }

    fn collect(
        &mut self,
        peer: NodeId,
        receiver: &mut impl Receiver,
    ) -> Result<Option<Pause>, Breach> {
        let Some((header, payload)) = self.input.first()? else {
            return Ok(Some(Pause::NeedsInput));
        };
        let request = *self.unanswered.front().ok_or(Breach::Garbage)?;
        let (response, bytes) = (Response::decode(header), payload.len());
        let stated = response.map_or(0, |response| response.payload_bytes.into());
        if bytes != stated || bytes > request.reply_bytes {
            return Err(Breach::FrameSize);
        }
        if let Some(response) = response
            && receiver.response(peer, &response, payload.into()) == Reception::Later
        {
            return Ok(Some(Pause::Later));
        }
        self.unanswered.pop_front();
        self.window_used -= request.window_bytes;
        self.input.pop(Response::WORDS, bytes);
        Ok(None)
    }

    pub(super) fn has_output(&self) -> bool {
        !self.output.buffer.bytes().is_empty()
    }

    /// Drops the frames that have not been written, once they never can be.
    pub(super) fn discard_output(&mut self) {
        self.output.buffer = Buffer::default();
    }

    /// Tells the peer that this NIC is closing for good.
    pub(super) fn say_farewell(&mut self) {
        self.output.seal(&[], 0);
    }

    /// Gives back the memory that an idle link does not need.
    pub(super) fn release_memory(&mut self) {
        self.read_bytes = LEAST_READ_BYTES;
        self.input.buffer.release();
        self.handshake_output.release();
        self.output.buffer.release();
        self.unanswered.shrink_to_fit();
    }
}
