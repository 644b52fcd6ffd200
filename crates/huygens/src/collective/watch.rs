//! Telling a member that is slow from one that is gone.
//!
//! Each member exposes a word, its *beacon*, for as long as it is in the group. A member that has
//! waited a while reads the beacons of those that it waits for, which takes no help from their
//! programs. One whose group has failed writes the reason to its own and to a few others.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use huygens_bus::Timestamp;

use super::Rank;
use super::failure::Failure;
use crate::{Error, ErrorKind};

/// How long a member waits before it looks, and between looks. Each wait doubles the next.
const PATIENCE: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];
/// The same for a member that has not joined yet.
const JOINING_PATIENCE: [Duration; 2] = [Duration::from_micros(20), Duration::from_millis(20)];

#[derive(Debug)]
pub(super) struct Watch {
    looks: Backoff,
    /// Those whose beacons are to be read, and those too whose are being read.
    due: VecDeque<Rank>,
    asked: BTreeSet<Rank>,
    gone: BTreeSet<Rank>,
    /// Until all have joined: those that are known to have.
    joined: Option<BTreeSet<Rank>>,
    knocks: Backoff,
}

#[derive(Debug)]
struct Backoff {
    limits: [Duration; 2],
    wait: Duration,
    next: Option<Timestamp>,
}

impl Watch {
    pub(super) fn new() -> Self {
        Self {
            looks: Backoff::new(PATIENCE),
            due: VecDeque::new(),
            asked: BTreeSet::new(),
            gone: BTreeSet::new(),
            joined: Some(BTreeSet::new()),
            knocks: Backoff::new(JOINING_PATIENCE),
        }
    }

    /// Whether `peer` is there to be sent to. If that is not known, it is found out.
    pub(super) fn has_joined(&mut self, peer: Rank, now: Timestamp) -> bool {
        let has_joined = self.joined.as_ref().is_none_or(|joined| joined.contains(&peer));
        if !has_joined && self.knocks.next.is_none_or(|next| next <= now) {
            self.knocks.next = None;
            self.ask(peer);
        }
        has_joined
    }

    /// A collective has completed, and so all have joined.
    pub(super) fn note_progress(&mut self) {
        (self.looks, self.knocks.next, self.joined) = (Backoff::new(PATIENCE), None, None);
    }

    pub(super) fn is_look_due(&self, now: Timestamp) -> bool {
        self.looks.next.is_some_and(|next| next <= now)
    }

    /// Call while anything is under way. A member that has left may have sent all that it owed, so
    /// it is a failure only if it is still awaited a look later.
    pub(super) fn look<Awaited: IntoIterator<Item = Rank>>(
        &mut self,
        now: Timestamp,
        awaited: impl FnOnce() -> Awaited,
    ) -> Result<(), Failure> {
        if self.is_look_due(now) {
            self.looks.next = None;
            for peer in awaited() {
                if self.gone.contains(&peer) {
                    return Err(Failure::Gone(peer));
                }
                self.ask(peer);
            }
        }
        if self.looks.next.is_none() {
            self.looks.start(now);
        }
        Ok(())
    }

    /// Has beacons read for as long as `read` finds room.
    pub(super) fn read_beacons(
        &mut self,
        mut read: impl FnMut(Rank) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        while let Some(&peer) = self.due.front()
            && read(peer)?
        {
            self.due.pop_front();
        }
        Ok(())
    }

    pub(super) fn note_reading(
        &mut self,
        peer: Rank,
        reading: Result<u64, ErrorKind>,
        now: Timestamp,
    ) -> Result<(), Failure> {
        self.asked.remove(&peer);
        match (reading, &mut self.joined) {
            (Ok(word), joined) => {
                if joined.as_mut().is_some_and(|joined| joined.insert(peer)) {
                    self.knocks = Backoff::new(JOINING_PATIENCE);
                }
                return Failure::from_word(word).map_or(Ok(()), Err);
            }
            (Err(ErrorKind::UnknownKey), Some(joined)) if !joined.contains(&peer) => {
                self.knocks.start(now);
            }
            (Err(_), Some(joined)) if !joined.contains(&peer) => return Err(Failure::Gone(peer)),
            (Err(_), _) => {
                if self.gone.insert(peer) {
                    self.looks = Backoff::new(PATIENCE);
                    self.looks.start(now);
                }
            }
        }
        Ok(())
    }

    /// When it next has something to do, if that is after `now`.
    pub(super) fn next_time(&self, now: Timestamp) -> Option<Timestamp> {
        let knock = self.knocks.next.filter(|&knock| knock > now);
        self.looks.next.into_iter().chain(knock).min()
    }

    fn ask(&mut self, peer: Rank) {
        if self.asked.insert(peer) {
            self.due.push_back(peer);
        }
    }
}

impl Backoff {
    fn new(limits: [Duration; 2]) -> Self {
        Self { limits, wait: limits[0], next: None }
    }

    fn start(&mut self, now: Timestamp) {
        self.next = Some(now + self.wait);
        self.wait = (2 * self.wait).min(self.limits[1]);
    }
}
