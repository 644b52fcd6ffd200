//! One collective in software, on its way through its plan.

use std::ops::Range;

use smallvec::SmallVec;

use super::failure::Failure;
use super::plan::{Plan, Transfer};
use super::{Collective, ElementType, Rank, Reduction};
use crate::{Error, Messenger, Region, Slice};

/// A send that is too large to inject may hold its place in the queue until the peer receives.
pub(super) const MAX_LENT_SENDS: usize = 2;

#[derive(Debug)]
pub(super) struct Run {
    pub(super) plan: Plan,
    pub(super) work: Region,
    pub(super) signature: u64,
    arithmetic: Option<(Reduction, ElementType)>,
    rank: Rank,
    round: usize,
    /// How many of the round's sends have been posted.
    sent: usize,
    receive: Receive,
    /// The peers of the sends that still need the work area.
    lent: SmallVec<[Rank; MAX_LENT_SENDS]>,
    /// The sends under way that do not.
    injected: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Receive {
    NotPosted,
    Posted,
    Done,
}

/// One message of a run, as it is to be posted.
#[derive(Clone, Copy, Debug)]
pub(super) enum Message<'data> {
    Receive(Slice<'data>),
    Lend(Slice<'data>),
    Inject(&'data [u8]),
}

impl Run {
    /// `work` has room for the plan.
    pub(super) fn new(
        collective: &Collective,
        mut input: Vec<u8>,
        rank: Rank,
        plan: Plan,
        work: Region,
    ) -> Result<Self, Error> {
        input.rotate_left(plan.input_rotation);
        work.write(0, &input)?;
        Ok(Self {
            plan,
            work,
            signature: collective.signature(),
            arithmetic: collective.reduction.map(|it| (it, collective.input.element)),
            rank,
            round: 0,
            sent: 0,
            receive: Receive::NotPosted,
            lent: SmallVec::new(),
            injected: 0,
        })
    }

    /// Goes as far as it can, and says whether that is the end. `post` is given a peer and a
    /// round's number, and says whether it has posted the message.
    pub(super) fn advance(
        &mut self,
        mut post: impl FnMut(Rank, usize, Message<'_>) -> Result<bool, Failure>,
    ) -> Result<bool, Failure> {
        while let Some(round) = self.plan.rounds.get(self.round) {
            if self.receive == Receive::NotPosted {
                self.receive = match &round.receive {
                    Some(Transfer { peer, bytes }) => {
                        let sink = Message::Receive(self.work.slice(bytes.clone()));
                        if !post(*peer, round.number, sink)? {
                            return Ok(false);
                        }
                        Receive::Posted
                    }
                    None => Receive::Done,
                };
            }
            for Transfer { peer, bytes } in &round.sends[self.sent..] {
                let mut small = [0; Messenger::MAX_INJECT_BYTES];
                if let Some(small) = small.get_mut(..bytes.len()) {
                    self.work.read(bytes.start, small)?;
                    if !post(*peer, round.number, Message::Inject(small))? {
                        return Ok(false);
                    }
                    self.injected += 1;
                } else {
                    let source = Message::Lend(self.work.slice(bytes.clone()));
                    if self.lent.len() == MAX_LENT_SENDS || !post(*peer, round.number, source)? {
                        return Ok(false);
                    }
                    self.lent.push(*peer);
                }
                self.sent += 1;
            }
            if self.receive != Receive::Done || !self.lent.is_empty() {
                return Ok(false);
            }
            if let Some((received, at)) = round.receive.as_ref().zip(round.merge_at) {
                self.merge(received, at)?;
            }
            (self.round, self.sent, self.receive) = (self.round + 1, 0, Receive::NotPosted);
        }
        Ok(self.injected == 0)
    }

    pub(super) fn note_received(&mut self) {
        self.receive = Receive::Done;
    }

    pub(super) fn note_sent(&mut self, peer: Rank, was_lent: bool) {
        if was_lent {
            self.lent.retain(|lent| *lent != peer);
        } else {
            self.injected -= 1;
        }
    }

    /// The members whose leaving would leave it waiting for ever.
    pub(super) fn awaited(&self) -> impl Iterator<Item = Rank> {
        let round = self.plan.rounds.get(self.round).filter(|_| self.receive == Receive::Posted);
        let source = round.and_then(|round| round.receive.as_ref()).map(|receive| receive.peer);
        source.into_iter().chain(self.lent.iter().copied())
    }

    /// What a complete run has left in its work area.
    pub(super) fn output(&self) -> Result<Vec<u8>, Error> {
        let mut output = self.read(self.plan.output.clone())?;
        output.rotate_right(self.plan.output_rotation);
        Ok(output)
    }

    /// The lower rank's operand is the left one, so that two peers compute the very same bits.
    fn merge(&self, received: &Transfer, at: usize) -> Result<(), Error> {
        let Some((reduction, element)) = self.arithmetic else { return Ok(()) };
        let own = self.read(at..at + received.bytes.len())?;
        let theirs = self.read(received.bytes.clone())?;
        let (mut left, right) =
            if self.rank < received.peer { (own, theirs) } else { (theirs, own) };
        element.combine(reduction, &mut left, &right);
        self.work.write(at, &left)
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; range.len()];
        self.work.read(range.start, &mut bytes).map(|()| bytes)
    }
}
