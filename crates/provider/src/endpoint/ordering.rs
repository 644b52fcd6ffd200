//! Keeping the orders that a program has asked for, and its fences.
//!
//! An endpoint has three lanes, each in order by itself: writes, reads, and its messenger's. The
//! NIC's fence orders the first two. What must wait for another lane in any other way gets
//! `FI_EAGAIN` until it need not.

use std::collections::BTreeMap;
use std::ops::Range;

use huygens::{Level, Operation};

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
    pub(super) puts_with_data: usize,
    /// With `FI_RMA_PMEM`: for each peer and key, addresses that cover the writes not yet committed.
    uncommitted: BTreeMap<(FabricAddress, u64), Range<u64>>,
    /// The flushes that commit those, for each peer that a fence is waiting for.
    commits: BTreeMap<FabricAddress, Commits>,
}

#[derive(Debug, Default)]
struct Commits {
    under_way: usize,
    failure: Option<Error>,
}

impl Sequencer {
    pub(super) fn new(order: Order) -> Self {
        let rules =
            std::array::from_fn(|bit| must_follow(Kinds::from_bits_retain(1 << bit), order));
        Self { rules, ..Self::default() }
    }

    pub(super) fn note_commit_ended(&mut self, peer: FabricAddress, result: Result) {
        if let Some(commits) = self.commits.get_mut(&peer) {
            commits.under_way -= 1;
            commits.failure = commits.failure.take().or(result.err());
        }
    }
}

impl Active {
    /// Sees to it that an operation may be posted now, and gives it back if so. Otherwise it has
    /// ended already, since what it was fenced behind could not be committed.
    #[inline]
    pub(super) fn admit(
        &mut self,
        call: &Call,
        kind: Kinds,
        pending: Pending,
    ) -> Result<Option<Pending>> {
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
                self.ledger.conclude(Pending { result: Err(failure), ..pending });
                return Ok(None);
            }
        } else if earlier.intersects(sequencer.since_fence) {
            self.rma.fence();
            sequencer.since_fence = Kinds::empty();
        }
        self.sequencer.since_idle |= kind - MESSAGE_LANE;
        self.sequencer.since_fence |= kind - MESSAGE_LANE;
        Ok(Some(pending))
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
    fn commit_earlier_writes(&mut self, peer: FabricAddress) -> Result<Option<Error>> {
        if !self.capabilities.contains(Flags::RMA_PMEM) {
            let reason = "FI_FENCE with FI_COMMIT_COMPLETE needs the capability FI_RMA_PMEM";
            return Err(Error::new(Code::EOPNOTSUPP, reason));
        }
        while let Some((&(_, key), range)) =
            self.sequencer.uncommitted.range((peer, 0)..=(peer, u64::MAX)).next()
        {
            let (target, length) = (Target { address: range.start, key }, range.end - range.start);
            let posted = self.post_commit(peer, target, length);
            if posted.as_ref().is_err_and(Error::is_again) {
                return Err(Error::AGAIN);
            }
            self.sequencer.uncommitted.remove(&(peer, key));
            self.sequencer.commits.entry(peer).or_default().under_way += 1;
            if posted.is_err() {
                self.sequencer.note_commit_ended(peer, posted);
            }
        }
        if self.sequencer.commits.get(&peer).is_some_and(|commits| commits.under_way > 0) {
            return Err(Error::AGAIN);
        }
        Ok(self.sequencer.commits.remove(&peer).and_then(|commits| commits.failure))
    }

    fn post_commit(&mut self, peer: FabricAddress, target: Target, length: u64) -> Result {
        let region = self.remote_region(peer, target, Level::Commit)?;
        let persist = Operation::persist(region.at_address(target.address)?.range(length));
        let pending = Pending {
            context: crate::abi::Context::default(),
            flags: Flags::empty(),
            is_reported: false,
            steps: 1,
            result: Ok(()),
            detail: Detail::Commit(peer),
        };
        // A flush follows only writes, and fetching atomics are in the other lane.
        if self.sequencer.since_fence.contains(Kinds::FETCH) {
            self.rma.fence();
            self.sequencer.since_fence = Kinds::empty();
        }
        self.ledger.enter(pending, |number| self.rma.post(persist.with_context(number))).map(drop)
    }

    /// Remembers a write that has been posted, for a later fence to commit.
    #[inline]
    pub(super) fn note_write(&mut self, call: &Call, target: Target, length: usize) {
        if self.capabilities.contains(Flags::RMA_PMEM) && call.level() < Level::Commit && length > 0
        {
            let written = target.address..target.address.saturating_add(length as u64);
            let known = self.sequencer.uncommitted.entry((call.peer, target.key));
            let known = known.or_insert(written.clone());
            *known = known.start.min(written.start)..known.end.max(written.end);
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
