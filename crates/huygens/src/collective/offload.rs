//! Collectives in the switch. Rank 0 is the tree's root.
//!
//! A collective is cut into *pieces* of one packet, which take the tree's reductions in turn. On
//! each reduction, rounds follow one another: the root arms it, the leaves contribute, the switch
//! combines, and the root adds its own piece and sends the result, which arms the next round. A
//! switch that times out passes on what it has, so the root combines until it has every leaf.

use std::collections::VecDeque;
use std::sync::Arc;

use huygens_bus::Signal;
use huygens_cassini::ReturnCode;
use huygens_cassini::reduction::{
    DATA_BYTES, DATA_WORDS, Header, Opcode, Packet, REDUCTIONS_PER_TREE, ResultCode,
};

use super::failure::Failure;
use super::members::digest;
use super::tree_port::{Arrival, TreePort};
use super::{CollectiveId, Rank};
use crate::Error;

/// The low half of a packet's cookie is its *turn*. A target's event does not say which reduction
/// a packet is for, so the turn does, in its low bits. The rest count rounds, and outlast any
/// repeated packet as a sequence number would not.
const TURNS_PER_ROUND: u16 = REDUCTIONS_PER_TREE as u16;

#[derive(Debug)]
pub(super) struct Offload {
    port: TreePort,
    /// How many leaves there are, if this is the root.
    leaves: Option<u32>,
    lanes: Vec<Lane>,
    next_lane: usize,
    /// Those posted and not complete, oldest first.
    jobs: VecDeque<Job>,
}

#[derive(Debug)]
struct Job {
    id: CollectiveId,
    /// Each piece's result replaces its input.
    bytes: Vec<u8>,
    pieces_left: usize,
}

#[derive(Debug)]
struct Piece {
    job: CollectiveId,
    offset: usize,
    opcode: Opcode,
    /// A hash of what its collective is, since a switch compares only opcodes. It is the high half
    /// of the cookie, so each leaf compares its own with the root's.
    seal: u16,
    data: [u64; DATA_WORDS],
}

/// One of the tree's reductions.
#[derive(Debug, Default)]
struct Lane {
    /// That of the present round.
    turn: u16,
    is_armed: bool,
    awaits_answer: bool,
    pieces: VecDeque<Piece>,
    /// At a leaf: the piece whose result is to come. At the root: the result that is on its way.
    sent: Option<Piece>,
    /// At the root: what has come from the leaves.
    gathered: Option<Packet>,
}

impl Offload {
    pub(super) fn new(port: TreePort, reductions: usize, leaves: Option<u32>) -> Self {
        let lanes = (0..reductions as u16).map(|turn| Lane { turn, ..Lane::default() });
        Self { port, leaves, lanes: lanes.collect(), next_lane: 0, jobs: VecDeque::new() }
    }

    /// The most that one collective can carry.
    pub(super) fn capacity(&self) -> usize {
        self.lanes.len() * DATA_BYTES
    }

    pub(super) fn post(
        &mut self,
        id: CollectiveId,
        opcode: Opcode,
        signature: u64,
        bytes: Vec<u8>,
    ) {
        let seal = digest([id.0, signature].map(u64::to_le_bytes).as_flattened()) as u16;
        let pieces_left = bytes.len().div_ceil(DATA_BYTES).max(1);
        for offset in (0..pieces_left).map(|piece| piece * DATA_BYTES) {
            let mut padded = [0; DATA_BYTES];
            let length = DATA_BYTES.min(bytes.len() - offset);
            padded[..length].copy_from_slice(&bytes[offset..][..length]);
            let data = std::array::from_fn(|word| u64::from_le_bytes(padded.as_chunks().0[word]));
            self.lanes[self.next_lane].pieces.push_back(Piece {
                job: id,
                offset,
                opcode,
                seal,
                data,
            });
            self.next_lane = (self.next_lane + 1) % self.lanes.len();
        }
        self.jobs.push_back(Job { id, bytes, pieces_left });
    }

    /// Does all that can be done now, and gives a collective that is complete, with its result.
    pub(super) fn advance(&mut self) -> Result<Option<(CollectiveId, Vec<u8>)>, Failure> {
        while let Some(arrival) = self.port.take()? {
            match arrival {
                Arrival::Packet(packet) => self.receive(&packet)?,
                Arrival::Answer(lane, code) => self.note_answer(lane, code)?,
            }
        }
        for lane in 0..self.lanes.len() {
            match self.leaves {
                _ if self.lanes[lane].awaits_answer => {}
                Some(leaves) => self.lead(lane, leaves)?,
                None => self.contribute(lane),
            }
        }
        let complete = self.jobs.iter().position(|job| job.pieces_left == 0);
        Ok(complete.and_then(|job| self.jobs.remove(job)).map(|job| (job.id, job.bytes)))
    }

    /// The members whose leaving would leave this one waiting for ever.
    pub(super) fn awaited(&self) -> impl Iterator<Item = Rank> {
        let ranks = match self.leaves {
            Some(leaves) if self.lanes.iter().any(|it| !it.pieces.is_empty()) => 1..leaves + 1,
            None if !self.jobs.is_empty() => 0..1,
            _ => 0..0,
        };
        ranks.map(|rank| Rank(rank as usize))
    }

    pub(super) fn arm(&mut self, signal: &Arc<Signal>) -> Result<bool, Error> {
        self.port.arm(signal)
    }

    fn receive(&mut self, packet: &Packet) -> Result<(), Failure> {
        let turn = packet.header.cookie() as u16;
        let Some(lane) = self.lanes.get_mut(usize::from(turn % TURNS_PER_ROUND)) else {
            return Ok(());
        };
        if self.leaves.is_some() {
            match &mut lane.gathered {
                _ if turn != lane.turn => {}
                Some(gathered) if seal_of(gathered) != seal_of(packet) => {
                    return Err(Failure::Mismatch);
                }
                Some(gathered) => gathered.absorb(packet),
                None => lane.gathered = Some(*packet),
            }
        } else if turn == lane.turn {
            lane.is_armed = true;
        } else if turn == lane.next_turn()
            && let Some(piece) = lane.sent.take()
        {
            lane.turn = turn;
            piece.check(packet)?;
            self.finish(&Piece { data: packet.data, ..piece });
        }
        Ok(())
    }

    fn note_answer(&mut self, lane: usize, code: ReturnCode) -> Result<(), Failure> {
        let Some(lane) = self.lanes.get_mut(lane) else { return Ok(()) };
        lane.awaits_answer = false;
        match self.leaves {
            // A leaf that has its result need not care what became of the answer.
            None if code != ReturnCode::OK && lane.sent.is_some() => Err(Failure::Gone(Rank(0))),
            Some(_) if code != ReturnCode::OK => Err(Failure::TreeBroken),
            Some(_) => {
                if let Some(result) = lane.sent.take() {
                    self.finish(&result);
                }
                Ok(())
            }
            None => Ok(()),
        }
    }

    fn contribute(&mut self, index: usize) {
        let lane = &mut self.lanes[index];
        if let Some(piece) = lane.pieces.front().filter(|_| lane.is_armed && lane.sent.is_none())
            && self.port.send(index, &piece.packet(lane.turn))
        {
            (lane.sent, lane.awaits_answer) = (lane.pieces.pop_front(), true);
        }
    }

    fn lead(&mut self, index: usize, leaves: u32) -> Result<(), Failure> {
        let lane = &mut self.lanes[index];
        let Some(piece) = lane.pieces.front() else { return Ok(()) };
        if !lane.is_armed {
            let header = header(lane.turn, 0).with_arm(true);
            lane.is_armed = self.port.send(index, &Packet { header, data: [0; DATA_WORDS] });
            lane.awaits_answer = lane.is_armed;
            return Ok(());
        }
        if lane.gathered.map_or(0, |gathered| gathered.header.contributions()) < leaves {
            return Ok(());
        }
        let mut result = piece.packet(lane.next_turn());
        if let Some(gathered) = &lane.gathered {
            piece.check(gathered)?;
            result.absorb(gathered);
        }
        piece.check(&result)?;
        let round = header(lane.turn, 0).sequence();
        result.header = result.header.with_arm(true).with_result_number(round);
        if self.port.send(index, &result) {
            (lane.turn, lane.gathered, lane.awaits_answer) = (lane.next_turn(), None, true);
            lane.sent = lane.pieces.pop_front().map(|piece| Piece { data: result.data, ..piece });
        }
        Ok(())
    }

    fn finish(&mut self, result: &Piece) {
        if let Some(job) = self.jobs.iter_mut().find(|job| job.id == result.job) {
            let (place, data) =
                (&mut job.bytes[result.offset..], result.data.map(u64::to_le_bytes));
            let length = place.len().min(DATA_BYTES);
            place[..length].copy_from_slice(&data.as_flattened()[..length]);
            job.pieces_left -= 1;
        }
    }
}

impl Lane {
    fn next_turn(&self) -> u16 {
        self.turn.wrapping_add(TURNS_PER_ROUND)
    }
}

impl Piece {
    fn packet(&self, turn: u16) -> Packet {
        let header = header(turn, self.seal).with_opcode(self.opcode.0).with_contributions(1);
        Packet { header, data: self.data }
    }

    /// Whether `packet` is made of the same collective as this is.
    fn check(&self, packet: &Packet) -> Result<(), Failure> {
        let is_sound = packet.header.result_code() == ResultCode::SUCCESS.0;
        if is_sound && seal_of(packet) == self.seal { Ok(()) } else { Err(Failure::Mismatch) }
    }
}

fn header(turn: u16, seal: u16) -> Header {
    let sequence = turn / TURNS_PER_ROUND % Header::SEQUENCES as u16;
    Header::new().with_cookie(u32::from(seal) << 16 | u32::from(turn)).with_sequence(sequence)
}

fn seal_of(packet: &Packet) -> u16 {
    (packet.header.cookie() >> 16) as u16
}
