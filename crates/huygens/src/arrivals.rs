//! Telling the kinds of peers' accesses apart, so that each can have a counter of its own.
//!
//! A list entry counts all that it takes, and picks only by match bits and by sender. A region has
//! no use for its senders' process ids, so requests carry their kind in that place.

use huygens_cassini::{MatchId, NodeId, ProcessId};
use huygens_driver::Device;

use crate::operation::Verb;
use crate::{Counter, Error, Region};

/// A kind of access that peers make to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arrivals {
    /// Puts, injects, a messenger's writes, and atomics that do not fetch.
    Writes = 1,
    /// Gets.
    Reads,
    /// Atomics that fetch.
    FetchingAtomics,
}

impl Arrivals {
    /// What a request of this kind from `node` names as its sender.
    #[inline]
    pub(crate) fn sent_from(self, node: NodeId) -> MatchId {
        MatchId::new(node, ProcessId::wrapping(self as usize), Device::PROCESS_BITS)
    }

    /// What a list entry needs in order to take this kind from any node, and no other kind.
    pub(crate) fn sent_from_anywhere(self) -> MatchId {
        self.sent_from(MatchId::ANY.node())
    }
}

impl Verb {
    /// What its request from `node` names as its sender.
    #[inline]
    pub(crate) fn sent_from(self, node: NodeId) -> MatchId {
        match self {
            Self::Put | Self::Atomic => Arrivals::Writes.sent_from(node),
            Self::Get => Arrivals::Reads.sent_from(node),
            Self::FetchAtomic => Arrivals::FetchingAtomics.sent_from(node),
            _ => MatchId::new(node, ProcessId::ZERO, Device::PROCESS_BITS),
        }
    }
}

impl Region {
    /// Has `counter` count each access of one kind from now on, once its data has moved. For that
    /// kind it takes the place of [the registration's](crate::Registration::counted_by). Peers can
    /// go on using the region meanwhile. Each call takes two of the domain's 16,384 list entries.
    ///
    /// # Errors
    /// If that kind has a counter already, the region gives peers no right, the counter is another
    /// domain's, or the NIC has no room.
    pub fn count(&self, arrivals: Arrivals, counter: &Counter) -> Result<(), Error> {
        let counter = counter.for_use_in(self.domain())?;
        let exposure = self.exposure.as_ref().ok_or_else(|| {
            Error::invalid(
                "no peer can reach the region, so there is nothing to count; give it rights",
            )
        })?;
        exposure.count(arrivals, counter)
    }
}
