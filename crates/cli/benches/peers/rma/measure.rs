//! The measures of remote memory access.

use serde::{Deserialize, Serialize};

use crate::run::Unit;

/// What an operation does to the whole of the target's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    /// It completes once the target's CPU can see it.
    Write,
    Read,
    /// Adds one to the target's word, and fetches its old value into ours.
    FetchAdd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Measure {
    WriteLatency,
    ReadLatency,
    AtomicLatency,
    WriteRate,
    WriteBandwidth,
    ReadBandwidth,
}

impl Measure {
    pub(crate) const ALL: [Self; 6] = [
        Self::WriteLatency,
        Self::ReadLatency,
        Self::AtomicLatency,
        Self::WriteRate,
        Self::WriteBandwidth,
        Self::ReadBandwidth,
    ];

    /// Its name in `huygens bench`, and its title.
    pub(crate) fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::WriteLatency => ("write-lat", "8-byte write"),
            Self::ReadLatency => ("read-lat", "8-byte read"),
            Self::AtomicLatency => ("atomic-lat", "Fetch-add"),
            Self::WriteRate => ("write-rate", "8-byte writes, 64 in flight"),
            Self::WriteBandwidth => ("write-bw", "1 MiB writes"),
            Self::ReadBandwidth => ("read-bw", "1 MiB reads"),
        }
    }

    pub(crate) fn unit(self) -> Unit {
        match self {
            Self::WriteLatency | Self::ReadLatency | Self::AtomicLatency => Unit::Microseconds,
            Self::WriteRate => Unit::MillionsPerSecond,
            Self::WriteBandwidth | Self::ReadBandwidth => Unit::GigabytesPerSecond,
        }
    }

    pub(crate) fn verb(self) -> Verb {
        match self {
            Self::WriteLatency | Self::WriteRate | Self::WriteBandwidth => Verb::Write,
            Self::ReadLatency | Self::ReadBandwidth => Verb::Read,
            Self::AtomicLatency => Verb::FetchAdd,
        }
    }

    pub(crate) fn bytes(self) -> u32 {
        if self.unit() == Unit::GigabytesPerSecond { 1 << 20 } else { 8 }
    }

    /// How many operations are posted together, and how many such windows make a batch: enough that
    /// reading the clock costs next to nothing.
    pub(crate) fn window_and_windows(self) -> (u32, u32) {
        match self {
            Self::WriteLatency | Self::ReadLatency | Self::AtomicLatency => (1, 256),
            Self::WriteRate => (64, 64),
            Self::WriteBandwidth | Self::ReadBandwidth => (8, 2),
        }
    }

    /// Converts an operation's seconds to its unit.
    pub(crate) fn figure(self, seconds: f64) -> f64 {
        match self.unit() {
            Unit::MillionsPerSecond => 1e-6 / seconds,
            Unit::GigabytesPerSecond => f64::from(self.bytes()) * 1e-9 / seconds,
            Unit::Microseconds => seconds * 1e6,
        }
    }
}
