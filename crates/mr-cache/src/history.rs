//! What happened to which memory lately, for someone who chases a rare corruption.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::SystemTime;

/// The latest [`Self::CAPACITY`] events.
#[derive(Clone, Debug, Default)]
pub struct History(VecDeque<Event>);

/// One thing that happened to a range of memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// When it was noted. A cache notes an invalidation when it is next used.
    pub time: SystemTime,
    /// What happened.
    pub kind: EventKind,
    /// To which addresses.
    pub bytes: Range<usize>,
}

/// What can happen to a range of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// It was registered, and a cache kept that.
    Cached,
    /// It was registered outside any cache.
    Registered,
    /// Such a registration was closed. A cache does not see this happen.
    Closed,
    /// Its pages changed, so a cache dropped its registration.
    Invalidated,
    /// A cache dropped its registration to make room.
    Evicted,
}

impl EventKind {
    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cached => "cached",
            Self::Registered => "registered",
            Self::Closed => "closed",
            Self::Invalidated => "invalidated",
            Self::Evicted => "evicted",
        }
    }
}

impl History {
    /// How many events it keeps.
    pub const CAPACITY: usize = 4096;

    /// Adds an event that happens now, and forgets the oldest if need be.
    pub fn note(&mut self, kind: EventKind, bytes: Range<usize>) {
        if self.0.len() == Self::CAPACITY {
            self.0.pop_front();
        }
        self.0.push_back(Event { time: SystemTime::now(), kind, bytes });
    }

    /// The events, oldest first.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.0.iter()
    }
}
