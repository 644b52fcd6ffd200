//! The collectives in software: what one member sends, receives and combines, round by round.
//!
//! All of it happens in one work area. A round's messages carry its number, which is therefore
//! the same at both ends.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Collective, Rank};
use crate::OperationKind;

/// From this size of a share on, an allreduce goes round a ring, which moves the fewest bytes.
const RING_SHARE_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) work_bytes: usize,
    /// The input goes to the start of the work area, rotated left by this many bytes.
    pub(super) input_rotation: usize,
    pub(super) rounds: Vec<Round>,
    pub(super) output: Range<usize>,
    /// The output is rotated right by this many bytes.
    pub(super) output_rotation: usize,
}

#[derive(Debug, Default)]
pub(super) struct Round {
    pub(super) number: usize,
    pub(super) sends: SmallVec<[Transfer; 1]>,
    pub(super) receive: Option<Transfer>,
    /// Where what was received is combined into, after the sends.
    pub(super) merge_at: Option<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Transfer {
    pub(super) peer: Rank,
    pub(super) bytes: Range<usize>,
}

/// A member, with ranks counted from the root.
struct Planner {
    me: usize,
    members: usize,
    root: usize,
    /// The size of an element, and of the input.
    element: usize,
    input: usize,
    rounds: Vec<Round>,
}

impl Plan {
    /// `collective` has been checked.
    pub(super) fn new(collective: &Collective, rank: Rank, members: usize) -> Self {
        let (root, input) = (collective.root.0, collective.input.bytes.len());
        let (me, element) = ((rank.0 + members - root) % members, collective.input.element.bytes());
        let mut planner = Planner { me, members, root, element, input, rounds: Vec::new() };
        let (share, all) = (input / members, input * members);
        let at_root = |output| if me == 0 { output } else { 0..0 };
        let (mut input_rotation, mut output_rotation) = (0, 0);
        let (work_bytes, output) = match collective.kind {
            OperationKind::Broadcast => {
                planner.descend(|_, _| 0..input);
                (input, 0..input)
            }
            OperationKind::Scatter => {
                planner.descend(|first, count| first * share..(first + count) * share);
                input_rotation = root * share;
                (input, 0..share)
            }
            OperationKind::Reduce => {
                planner
                    .ascend(|first, _| if first == 0 { 0..input } else { input..2 * input }, true);
                (2 * input, at_root(0..input))
            }
            OperationKind::Gather => {
                planner.ascend(|first, count| first * input..(first + count) * input, false);
                output_rotation = if me == 0 { root * input } else { 0 };
                (planner.subtree(me) * input, at_root(0..all))
            }
            OperationKind::Allreduce if share >= RING_SHARE_BYTES => {
                planner.reduce_round_ring();
                planner.gather_round_ring();
                (input + share + element, 0..input)
            }
            OperationKind::Allreduce => {
                planner.double();
                (2 * input, 0..input)
            }
            OperationKind::ReduceScatter => {
                planner.reduce_round_ring();
                (input + share, planner.block(me))
            }
            OperationKind::AllToAll => {
                planner.exchange();
                (input_rotation, output_rotation) = ((me + 1) * share, me * share);
                (2 * input - share, input - share..2 * input - share)
            }
            // A barrier is an allgather of nothing.
            _ => {
                planner.disseminate();
                output_rotation = me * input;
                (all, 0..all)
            }
        };
        Self { work_bytes, input_rotation, rounds: planner.rounds, output, output_rotation }
    }
}

impl Planner {
    fn with(&self, peer: usize, bytes: Range<usize>) -> Transfer {
        Transfer { peer: Rank((peer + self.root) % self.members), bytes }
    }

    fn send(&mut self, number: usize, transfer: Transfer) {
        self.rounds.push(Round { number, sends: smallvec![transfer], ..Round::default() });
    }

    fn receive(&mut self, number: usize, transfer: Transfer, merge_at: Option<usize>) {
        self.rounds.push(Round { number, receive: Some(transfer), merge_at, ..Round::default() });
    }

    fn swap(&mut self, number: usize, [send, receive]: [Transfer; 2], merge_at: Option<usize>) {
        let (sends, receive) = (smallvec![send], Some(receive));
        self.rounds.push(Round { number, sends, receive, merge_at });
    }

    /// 1, 2, 4 and so on, below `limit`.
    fn distances(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
        (0..limit.next_power_of_two().ilog2()).map(|power| 1 << power)
    }

    /// How many members the binomial tree has from `member` down.
    fn subtree(&self, member: usize) -> usize {
        let span = if member == 0 { self.members } else { 1 << member.trailing_zeros() };
        span.min(self.members - member)
    }

    fn parent(&self) -> Option<usize> {
        self.me.checked_sub(1).map(|before| self.me & before)
    }

    /// Down the binomial tree. `place` is given a subtree's first member, counted from this one,
    /// and its size.
    fn descend(&mut self, place: impl Fn(usize, usize) -> Range<usize>) {
        let (me, own) = (self.me, self.subtree(self.me));
        if let Some(parent) = self.parent() {
            self.receive(0, self.with(parent, place(0, own)), None);
        }
        let to_child = |step| self.with(me + step, place(step, self.subtree(me + step)));
        let sends = Self::distances(own).rev().map(to_child).collect();
        self.rounds.push(Round { sends, ..Round::default() });
    }

    /// Up the binomial tree.
    fn ascend(&mut self, place: impl Fn(usize, usize) -> Range<usize>, merges: bool) {
        let (me, own) = (self.me, self.subtree(self.me));
        for step in Self::distances(own) {
            let from_child = self.with(me + step, place(step, self.subtree(me + step)));
            self.receive(0, from_child, merges.then_some(0));
        }
        if let Some(parent) = self.parent() {
            self.send(0, self.with(parent, place(0, own)));
        }
    }

    /// Recursive doubling. Those beyond a power of two hand their input to a partner within it.
    fn double(&mut self) {
        let (me, core) = (self.me, 1 << self.members.ilog2());
        let (own, spare) = (0..self.input, self.input..2 * self.input);
        if me >= core {
            self.send(0, self.with(me - core, own.clone()));
            return self.receive(0, self.with(me - core, own), None);
        }
        let partner = Some(me + core).filter(|&partner| partner < self.members);
        if let Some(partner) = partner {
            self.receive(0, self.with(partner, spare.clone()), Some(0));
        }
        for step in Self::distances(core) {
            self.swap(0, [&own, &spare].map(|it| self.with(me ^ step, it.clone())), Some(0));
        }
        if let Some(partner) = partner {
            self.send(0, self.with(partner, own));
        }
    }

    /// Bruck's allgather: each round doubles the run of inputs that starts with this member's.
    fn disseminate(&mut self) {
        let Self { me, members, input, .. } = *self;
        for step in Self::distances(members) {
            let bytes = step.min(members - step) * input;
            let send = self.with(me + members - step, 0..bytes);
            let receive = self.with(me + step, step * input..step * input + bytes);
            self.swap(step.ilog2() as usize, [send, receive], None);
        }
    }

    /// A member's share of the input, as even as whole elements allow.
    fn block(&self, member: usize) -> Range<usize> {
        let (member, count) = (member % self.members, self.input / self.element);
        let start = |member| count * member / self.members * self.element;
        start(member)..start(member + 1)
    }

    /// Leaves each member with its own share complete.
    fn reduce_round_ring(&mut self) {
        let Self { me, members, input, .. } = *self;
        for step in 1..members {
            let (out, into) =
                (self.block(me + members - step), self.block(me + members - step - 1));
            let receive = self.with(me + members - 1, input..input + into.len());
            self.swap(step, [self.with(me + 1, out), receive], Some(into.start));
        }
    }

    fn gather_round_ring(&mut self) {
        let Self { me, members, .. } = *self;
        for step in 1..members {
            let send = self.with(me + 1, self.block(me + members + 1 - step));
            let receive = self.with(me + members - 1, self.block(me + members - step));
            self.swap(members + step, [send, receive], None);
        }
    }

    /// Pairwise exchange. The input is rotated to end with this member's own share, and the output
    /// starts with it, so that one needs no copy.
    fn exchange(&mut self) {
        let Self { me, members, input, .. } = *self;
        let share = |place: usize| place * input / members..(place + 1) * input / members;
        for step in 1..members {
            let send = self.with(me + step, share(step - 1));
            let receive = self.with(me + members - step, share(2 * members - 1 - step));
            self.swap(step, [send, receive], None);
        }
    }
}
