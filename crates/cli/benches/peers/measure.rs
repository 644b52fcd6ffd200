//! What is measured, and in which unit.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;

/// A measure, named as `huygens bench` names it. A write completes once it is delivered.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Measure {
    /// An 8-byte write, from post to completion
    WriteLat,
    /// An 8-byte read, from post to completion
    ReadLat,
    /// A 64-bit fetch-add, from post to completion
    AtomicLat,
    /// 8-byte writes, 64 in flight
    WriteRate,
    /// 1 MiB writes of one cache-hot buffer, 8 in flight
    WriteBw,
}

impl Measure {
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::WriteLat | Self::ReadLat | Self::AtomicLat => "us",
            Self::WriteRate => "M/s",
            Self::WriteBw => "GB/s",
        }
    }

    pub(crate) fn lower_is_better(self) -> bool {
        matches!(self, Self::WriteLat | Self::ReadLat | Self::AtomicLat)
    }

    pub(crate) fn payload_bytes(self) -> u32 {
        if self == Self::WriteBw { 1 << 20 } else { 8 }
    }

    pub(crate) fn in_flight(self) -> u32 {
        match self {
            Self::WriteLat | Self::ReadLat | Self::AtomicLat => 1,
            Self::WriteRate => 64,
            Self::WriteBw => 8,
        }
    }

    /// A multiple of [`Self::in_flight`], and enough that reading the clock costs next to nothing.
    pub(crate) fn operations_per_batch(self) -> u32 {
        match self {
            Self::WriteLat | Self::ReadLat | Self::AtomicLat => 256,
            Self::WriteRate => 4096,
            Self::WriteBw => 64,
        }
    }

    /// Converts the time that a batch took to this measure's unit.
    pub(crate) fn figure(self, batch_time: Duration) -> f64 {
        let seconds_each = batch_time.as_secs_f64() / f64::from(self.operations_per_batch());
        match self {
            Self::WriteLat | Self::ReadLat | Self::AtomicLat => seconds_each * 1e6,
            Self::WriteRate => 1e-6 / seconds_each,
            Self::WriteBw => f64::from(self.payload_bytes()) * 1e-9 / seconds_each,
        }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
