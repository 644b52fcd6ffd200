//! Who has something to do, and when. Only they are stepped, so idle nodes cost nothing.

use std::collections::{BTreeMap, BTreeSet};

use huygens_bus::Timestamp;
use huygens_cassini::NodeId;

use super::program::ProgramId;

/// At any one moment the NICs go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Party {
    Nic(NodeId),
    Program(ProgramId),
}

#[derive(Debug, Default)]
pub(super) struct Agenda {
    by_time: BTreeSet<(Timestamp, Party)>,
    by_party: BTreeMap<Party, Timestamp>,
    /// The programs that go on as soon as anything happens on a node.
    watchers: BTreeSet<(NodeId, ProgramId)>,
}

impl Agenda {
    /// Gives `party` a turn at `time`, unless it has one sooner.
    pub(super) fn schedule(&mut self, party: Party, time: Timestamp) {
        if self.by_party.get(&party).is_none_or(|&booked| time < booked) {
            self.cancel(party);
            self.by_party.insert(party, time);
            self.by_time.insert((time, party));
        }
    }

    pub(super) fn cancel(&mut self, party: Party) {
        if let Some(time) = self.by_party.remove(&party) {
            self.by_time.remove(&(time, party));
        }
    }

    pub(super) fn next_time(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(time, _)| time)
    }

    pub(super) fn due(&self, now: Timestamp) -> Vec<Party> {
        self.by_time.iter().take_while(|&&(time, _)| time <= now).map(|&(_, party)| party).collect()
    }

    /// Says whether it is the turn of `party`, which uses that turn up.
    pub(super) fn take_turn(&mut self, party: Party, now: Timestamp) -> bool {
        let is_due = self.by_party.get(&party).is_some_and(|&time| time <= now);
        if is_due {
            self.cancel(party);
        }
        is_due
    }

    pub(super) fn watch(&mut self, node: NodeId, program: ProgramId) {
        self.watchers.insert((node, program));
    }

    pub(super) fn unwatch(&mut self, node: NodeId, program: ProgramId) {
        self.watchers.remove(&(node, program));
    }

    /// Something has happened on `node`.
    pub(super) fn wake_watchers(&mut self, node: NodeId, now: Timestamp) {
        let of_node = (node, ProgramId(0))..=(node, ProgramId(u64::MAX));
        while let Some(&(_, program)) = self.watchers.range(of_node.clone()).next() {
            self.unwatch(node, program);
            self.schedule(Party::Program(program), now);
        }
    }
}
