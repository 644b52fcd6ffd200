//! A domain's place in one group: its collectives under way, and what it knows of the others.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use huygens_bus::Timestamp;

use super::failure::Failure;
use super::offload::Offload;
use super::run::Run;
use super::watch::Watch;
use super::wire::{Errand, Label, Wire};
use super::{CollectiveId, Members, Rank};
use crate::{Region, RemoteKey, Selector};

/// Picks one join of one group. It is the same on all its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupName(pub(super) u64);

#[derive(Debug)]
pub(super) struct Seat {
    name: GroupName,
    members: Members,
    rank: Rank,
    timeout: Duration,
    /// How many of the domain's collectives in flight are this group's.
    pub(super) reserved: usize,
    pub(super) offload: Option<Offload>,
    runs: BTreeMap<CollectiveId, Run>,
    /// Of all collectives under way. The first is the soonest.
    deadlines: BTreeMap<CollectiveId, Timestamp>,
    pub(super) ended: VecDeque<(CollectiveId, Ending)>,
    pub(super) failure: Option<Failure>,
    watch: Watch,
    beacon: Region,
}

/// How a collective has ended. Work areas go back to the group, which frees them under no lock.
#[derive(Debug)]
pub(super) enum Ending {
    Offloaded(Vec<u8>),
    Ran(Box<Run>),
    Failed(Failure, Option<Box<Region>>),
}

impl GroupName {
    /// A key that is neither a caller's nor a random one.
    pub(super) fn beacon_key(self) -> RemoteKey {
        RemoteKey(1 << 62 | self.0 >> 2)
    }

    /// Picks every message of the group's.
    pub(super) fn selector(self) -> Selector {
        Selector::tagged(self.tag(CollectiveId(0), 0)).ignoring((1 << 24) - 1)
    }

    /// Messages between two members stay in order, so the counts may wrap.
    fn tag(self, collective: CollectiveId, round: usize) -> u64 {
        (self.0 % (1 << 32)) << 24 | (collective.0 % (1 << 16)) << 8 | (round as u64 % (1 << 8))
    }
}

impl Seat {
    pub(super) fn new(
        name: GroupName,
        members: Members,
        rank: Rank,
        timeout: Duration,
        beacon: Region,
    ) -> Self {
        let (runs, deadlines, ended) = Default::default();
        let (reserved, offload, failure, watch) = (0, None, None, Watch::new());
        Self {
            name,
            members,
            rank,
            timeout,
            reserved,
            offload,
            runs,
            deadlines,
            ended,
            failure,
            watch,
            beacon,
        }
    }

    /// Takes on a collective: this `run`, or one that has been given to the switch.
    pub(super) fn start(&mut self, id: CollectiveId, run: Option<Run>, now: Timestamp) {
        self.deadlines.insert(id, now + self.timeout);
        self.runs.extend(run.map(|run| (id, run)));
        if let Some(failure) = self.failure.clone() {
            self.end_all(&failure);
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.deadlines.is_empty()
    }

    /// When it next has something to do that no event will tell of.
    pub(super) fn next_time(&self, now: Timestamp) -> Option<Timestamp> {
        let (_, &deadline) = self.deadlines.first_key_value()?;
        Some(self.watch.next_time(now).map_or(deadline, |next| next.min(deadline)))
    }

    pub(super) fn advance(&mut self, wire: &mut Wire, now: Timestamp) {
        if self.failure.is_none()
            && let Err(failure) = self.try_to_advance(wire, now)
        {
            self.fail(wire, failure);
        }
    }

    /// An operation of this seat's has ended with `outcome`: what a message or a beacon held.
    pub(super) fn hear(
        &mut self,
        wire: &mut Wire,
        Label { peer, errand, .. }: Label,
        outcome: Result<u64, crate::Error>,
        now: Timestamp,
    ) {
        let heard = match errand {
            _ if self.failure.is_some() => Ok(()),
            Errand::ReadBeacon => {
                self.watch.note_reading(peer, outcome.map_err(|it| it.kind()), now)
            }
            Errand::Receive(id) | Errand::Inject(id) | Errand::Lend(id) => {
                match (self.runs.get_mut(&id), errand, outcome) {
                    (None, ..) => Ok(()),
                    (Some(run), Errand::Receive(_), Ok(signature)) => {
                        run.note_received();
                        if signature == run.signature { Ok(()) } else { Err(Failure::Mismatch) }
                    }
                    (Some(run), _, Ok(_)) => {
                        run.note_sent(peer, matches!(errand, Errand::Lend(_)));
                        Ok(())
                    }
                    (.., Err(error)) => Err(Wire::blame(error, peer)),
                }
            }
        };
        if let Err(failure) = heard {
            self.fail(wire, failure);
        }
    }

    fn try_to_advance(&mut self, wire: &mut Wire, now: Timestamp) -> Result<(), Failure> {
        let Self { name: group, members, runs, watch, ended, .. } = self;
        let (group, before) = (*group, ended.len());
        while let Some((id, bytes)) = self.offload.as_mut().map_or(Ok(None), Offload::advance)? {
            self.deadlines.remove(&id);
            ended.push_back((id, Ending::Offloaded(bytes)));
        }
        let mut complete = smallvec::SmallVec::<[_; 4]>::new();
        for (&id, run) in runs.iter_mut() {
            let signature = run.signature;
            let is_complete = run.advance(|peer, round, message| {
                let label = Label { group, peer, errand: Errand::of(id, &message) };
                let (address, tag) = (&members.addresses()[peer.0], group.tag(id, round));
                let may_go =
                    matches!(label.errand, Errand::Receive(_)) || watch.has_joined(peer, now);
                Ok(may_go && wire.post_message(label, address, tag, signature, message)?)
            })?;
            complete.extend(is_complete.then_some(id));
        }
        for id in complete {
            self.deadlines.remove(&id);
            ended.extend(runs.remove(&id).map(|run| (id, Ending::Ran(Box::new(run)))));
        }
        if ended.len() > before {
            watch.note_progress();
        }
        let Some((_, &deadline)) = self.deadlines.first_key_value() else { return Ok(()) };
        Failure::from_word(self.beacon.load_u64(0)?).map_or(Ok(()), Err)?;
        if deadline <= now {
            return Err(Failure::TimedOut(self.timeout));
        }
        if watch.is_look_due(now) {
            wire.check_device()?;
        }
        let in_switch = self.offload.iter().flat_map(Offload::awaited);
        watch.look(now, || runs.values().flat_map(Run::awaited).chain(in_switch))?;
        Ok(watch.read_beacons(|peer| {
            let label = Label { group, peer, errand: Errand::ReadBeacon };
            wire.read_beacon(label, &members.addresses()[peer.0])
        })?)
    }

    /// Tells the members 1, 2, 4 and so on ranks further, who each do the same.
    pub(super) fn fail(&mut self, wire: &mut Wire, failure: Failure) {
        let (count, word) = (self.members.count(), failure.to_word());
        self.beacon.store_u64(0, word).ok();
        wire.abandon(self.name);
        for power in 0..count.next_power_of_two().ilog2() {
            let peer = Rank((self.rank.0 + (1 << power)) % count);
            if !matches!(failure, Failure::Gone(gone) if gone == peer) {
                wire.write_beacon(self.name, &self.members.addresses()[peer.0], word);
            }
        }
        self.end_all(&failure);
        self.failure = Some(failure);
    }

    fn end_all(&mut self, failure: &Failure) {
        while let Some((id, _)) = self.deadlines.pop_first() {
            let work = self.runs.remove(&id).map(|run| Box::new(run.work));
            self.ended.push_back((id, Ending::Failed(failure.clone(), work)));
        }
    }
}
