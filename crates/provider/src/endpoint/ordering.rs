//! Keeping the orders that a program has asked for, and its fences.
//!
//! An endpoint has three lanes, each in order by itself: writes, reads, and its messenger's. The
//! NIC's fence orders the first two. What must wait for another lane in any other way gets
//! `FI_EAGAIN` until it need not.

use std::collections::BTreeMap;
use std::ops::Range;

use huygens::{Level, Operation, Peer};

use super::ledger::{Detail, Pending};
use super::request::Call;
use super::{Active, Target};
use crate::abi::{Code, FabricAddress, Flags, Order};
use crate::error::{Error, Result};

bitflags::bitflags! {
    /// Kinds of operation, as far as order goes.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Kinds: u8 {
        const PUT = 1;
        const GET = 1 << 1;
        const ATOMIC = 1 << 2;
        const FETCH = 1 << 3;
        const PUT_WITH_DATA = 1 << 4;
        const SEND = 1 << 5;
    }
}

const WRITE_LANE: Kinds = Kinds::PUT.union(Kinds::ATOMIC);
const READ_LANE: Kinds = Kinds::GET.union(Kinds::FETCH);
const MESSAGE_LANE: Kinds = Kinds::PUT_WITH_DATA.union(Kinds::SEND);
const WRITES: Kinds = WRITE_LANE.union(Kinds::FETCH).union(Kinds::PUT_WITH_DATA);
const RMA: Kinds = Kinds::PUT.union(Kinds::GET).union(Kinds::PUT_WITH_DATA);
const ATOMICS: Kinds = Kinds::ATOMIC.union(Kinds::FETCH);
const KIND_COUNT: usize = Kinds::all().bits().count_ones() as usize;

/// The kinds in other lanes that one of kind `later` must not pass.
fn must_follow(later: Kinds, order: Order) -> Kinds {
    let scopes = [
        (Kinds::all(), [Order::RAW, Order::WAR, Order::WAW]),
        (RMA, [Order::RMA_RAW, Order::RMA_WAR, Order::RMA_WAW]),
        (ATOMICS, [Order::ATOMIC_RAW, Order::ATOMIC_WAR, Order::ATOMIC_WAW]),
    ];
    let pairs = [(READ_LANE, WRITES), (WRITES, READ_LANE), (WRITES, WRITES)];
    let mut earlier = Kinds::empty();
    for (scope, rules) in scopes {
        for (rule, (second, first)) in rules.into_iter().zip(pairs) {
            if order.contains(rule) && (scope & second).contains(later) {
                earlier |= scope & first;
            }
        }
    }
    let lanes = [WRITE_LANE, READ_LANE, MESSAGE_LANE];
    earlier - lanes.into_iter().filter(|lane| lane.contains(later)).collect()
}

#[derive(Debug, Default)]
pub(super) struct Sequencer {
    /// [`must_follow`] for each kind.
    rules: [Kinds; KIND_COUNT],
    /// What has entered the lanes of writes and reads since they were last empty, and last fenced.
    since_idle: Kinds,
    since_fence: Kinds,
    /// Those lanes hold an `FI_FENCE`, which messages must not pass either.
    has_fence: bool,
    /// It has no rules and no fence, so only a new fence needs a thought.
    is_free: bool,
    pub(super) puts_with_data: usize,
    /// With `FI_RMA_PMEM`: for each peer and key, addresses that cover the writes not yet committed.
    /// It goes by peer, since an address may be used again, and a peer may have several.
    uncommitted: BTreeMap<(Peer, u64), Range<u64>>,
    /// The flushes that commit those, for each peer that a fence is waiting for.
    commits: BTreeMap<Peer, Commits>,
}

#[derive(Debug, Default)]
struct Commits {
    under_way: usize,
    failure: Option<Error>,
    /// Those that have failed and may yet succeed. The next fence tries them again.
    owed: Vec<Commit>,
}

/// The provider's own flush of `length` bytes at `start`, ahead of a fence.
#[derive(Clone, Copy, Debug)]
pub(super) struct Commit {
    peer: Peer,
    start: Target,
    length: u64,
}

impl Sequencer {
    pub(super) fn new(order: Order) -> Self {
        let rules =
            std::array::from_fn(|bit| must_follow(Kinds::from_bits_retain(1 << bit), order));
        Self { rules, ..Self::default() }
    }

    /// Whether an operation that is not fenced may be posted with no more thought.
    #[inline(always)]
    pub(super) fn admits_at_once(&mut self, kind: Kinds) -> bool {
        if self.is_free {
            self.since_fence |= kind - MESSAGE_LANE;
        }
        self.is_free
    }

    /// The same for a send, which no order binds.
    #[inline(always)]
    pub(super) fn admits_message_at_once(&self) -> bool {
        !self.has_fence
    }

    /// What the target has refused can never be committed, and must not fail every later fence.
    pub(super) fn note_commit_ended(&mut self, commit: Commit, result: Result) {
        let Some(commits) = self.commits.get_mut(&commit.peer) else { return };
        commits.under_way -= 1;
        let Err(error) = result else { return };
        if ![Code::EKEYREJECTED, Code::EACCES, Code::EINVAL].contains(&error.code) {
            commits.owed.push(commit);
        }
        commits.failure.get_or_insert(error);
    }

    fn note_uncommitted(&mut self, peer: Peer, start: Target, length: u64) {
        let written = start.address..start.address.saturating_add(length);
        let known = self.uncommitted.entry((peer, start.key)).or_insert(written.clone());
        *known = known.start.min(written.start)..known.end.max(written.end);
    }
}

impl Active {
    /// Sees to it that an operation may be posted now, and says so. Otherwise it has ended
    /// already, since what it was fenced behind could not be committed.
    #[inline(always)]
    pub(super) fn admit(&mut self, call: &Call, kind: Kinds, pending: &Pending) -> Result<bool> {
        self.has_accesses |= !MESSAGE_LANE.contains(kind);
        if !call.flags.contains(Flags::FENCE) && self.sequencer.admits_at_once(kind) {
            return Ok(true);
        }
        self.admit_in_order(call, kind, pending.clone())
    }

    #[inline(never)]
    fn admit_in_order(&mut self, call: &Call, kind: Kinds, mut pending: Pending) -> Result<bool> {
        let sequencer = &mut self.sequencer;
        if self.rma.in_flight() == 0 {
            (sequencer.since_idle, sequencer.since_fence) = Default::default();
            sequencer.has_fence = false;
        }
        let earlier = sequencer.rules[kind.bits().trailing_zeros() as usize];
        let is_message = MESSAGE_LANE.contains(kind);
        if is_message && (sequencer.has_fence || earlier.intersects(sequencer.since_idle))
            || earlier.contains(Kinds::PUT_WITH_DATA) && sequencer.puts_with_data > 0
        {
            return Err(Error::AGAIN);
        }
        if call.flags.contains(Flags::FENCE) {
            if let Some(failure) = self.fence(call, is_message)? {
                pending.result = Err(failure);
                self.ledger.conclude(pending);
                return Ok(false);
            }
        } else if earlier.intersects(sequencer.since_fence) {
            self.rma.fence();
            sequencer.since_fence = Kinds::empty();
        }
        self.sequencer.since_idle |= kind - MESSAGE_LANE;
        self.sequencer.since_fence |= kind - MESSAGE_LANE;
        self.sequencer.is_free =
            self.sequencer.rules.iter().all(Kinds::is_empty) && !self.sequencer.has_fence;
        Ok(true)
    }

    /// Gives the reason, if the earlier writes could not be committed.
    fn fence(&mut self, call: &Call, is_message: bool) -> Result<Option<Error>> {
        if self.ledger.is_sending_to(call.peer) || is_message && self.rma.in_flight() > 0 {
            return Err(Error::AGAIN);
        }
        if call.level() == Level::Commit
            && let Some(failure) = self.commit_earlier_writes(call.peer)?
        {
            return Ok(Some(failure));
        }
        if !is_message {
            self.rma.fence();
            (self.sequencer.since_fence, self.sequencer.has_fence) = (Kinds::empty(), true);
        }
        Ok(None)
    }

    /// Flushes them to persistence, and gives `FI_EAGAIN` until that has ended.
    fn commit_earlier_writes(&mut self, address: FabricAddress) -> Result<Option<Error>> {
        if !self.capabilities.contains(Flags::RMA_PMEM) {
            let reason = "FI_FENCE with FI_COMMIT_COMPLETE needs the capability FI_RMA_PMEM";
            return Err(Error::new(Code::EOPNOTSUPP, reason));
        }
        let peer = self.addresses.destination(address)?.peer;
        while let Some((&(_, key), range)) =
            self.sequencer.uncommitted.range((peer, 0)..=(peer, u64::MAX)).next()
        {
            let (start, length) = (Target { address: range.start, key }, range.end - range.start);
            let commit = Commit { peer, start, length };
            let posted = self.post_commit(address, commit);
            if posted.as_ref().is_err_and(Error::is_again) {
                return Err(Error::AGAIN);
            }
            self.sequencer.uncommitted.remove(&(peer, key));
            self.sequencer.commits.entry(peer).or_default().under_way += 1;
            if posted.is_err() {
                self.sequencer.note_commit_ended(commit, posted);
            }
        }
        if self.sequencer.commits.get(&peer).is_some_and(|commits| commits.under_way > 0) {
            return Err(Error::AGAIN);
        }
        let Commits { failure, owed, .. } =
            self.sequencer.commits.remove(&peer).unwrap_or_default();
        for Commit { peer, start, length } in owed {
            self.sequencer.note_uncommitted(peer, start, length);
        }
        Ok(failure)
    }

    fn post_commit(&mut self, address: FabricAddress, commit: Commit) -> Result {
        let Commit { start, length, .. } = commit;
        let region = self.remote_region(address, start, Level::Commit)?;
        let persist = Operation::persist(region.at_address(start.address)?.range(length));
        let pending = Pending {
            context: crate::abi::Context::default(),
            flags: Flags::empty(),
            is_reported: false,
            steps: 1,
            result: Ok(()),
            detail: Detail::Commit(commit),
        };
        // A flush follows only writes, and fetching atomics are in the other lane.
        if self.sequencer.since_fence.contains(Kinds::FETCH) {
            self.rma.fence();
            self.sequencer.since_fence = Kinds::empty();
        }
        self.has_accesses = true;
        self.ledger.enter(pending, |number| self.rma.post(persist.with_context(number))).map(drop)
    }

    /// Remembers a write that has been posted, for a later fence to commit.
    #[inline(always)]
    pub(super) fn note_write(&mut self, call: &Call, target: Target, length: usize) {
        if self.capabilities.contains(Flags::RMA_PMEM) && call.level() < Level::Commit && length > 0
        {
            self.note_uncommitted(call.peer, target, length as u64);
        }
    }

    #[inline(never)]
    fn note_uncommitted(&mut self, address: FabricAddress, target: Target, length: u64) {
        if let Ok(destination) = self.addresses.destination(address) {
            self.sequencer.note_uncommitted(destination.peer, target, length);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_orders_that_the_nic_keeps_need_no_fence() {
        let order = Order::SAS | Order::RAR | Order::RMA_RAR | Order::ATOMIC_RAR;
        assert!(Kinds::all().iter().all(|kind| must_follow(kind, order).is_empty()));
    }

    #[test]
    fn an_order_binds_only_its_own_kinds_in_other_lanes() {
        let atomic = Order::ATOMIC_RAW | Order::ATOMIC_WAR | Order::ATOMIC_WAW;
        assert_eq!(must_follow(Kinds::FETCH, atomic), Kinds::ATOMIC);
        assert_eq!(must_follow(Kinds::ATOMIC, atomic), Kinds::FETCH);
        assert_eq!(must_follow(Kinds::GET, atomic), Kinds::empty());
        assert_eq!(must_follow(Kinds::GET, Order::RMA_RAW), Kinds::PUT | Kinds::PUT_WITH_DATA);
        assert_eq!(must_follow(Kinds::PUT, Order::RMA_RAW), Kinds::empty());
        assert_eq!(must_follow(Kinds::PUT_WITH_DATA, Order::RMA_WAW), Kinds::PUT);
        assert_eq!(must_follow(Kinds::PUT, Order::WAW), Kinds::FETCH | Kinds::PUT_WITH_DATA);
        assert_eq!(must_follow(Kinds::SEND, Order::all()), Kinds::empty());
    }
}
