//! What surrounds a simulated NIC: the far side of its PCIe link.
//!
//! This is an inner part of Huygens, whose interface may change in any release.

mod address_spaces;
mod agent;
mod bulk_copy;
mod direct;
mod iommu;
mod posted;
mod storage;
mod strict;
mod system;
mod timeline;

pub use address_spaces::AddressSpaces;
pub use agent::{Invalidation, TranslatedPage, TranslationAgent, VirtualPage};
pub use direct::{DirectHost, store_bytes};
use huygens_bus::{BusAddress, VolatileSlice};
use huygens_cassini::InterruptVector;
pub use iommu::IommuModel;
pub use posted::{Posted, PostedWrite, Posting, WriteTarget};
pub use storage::{Loss, Pace, RealStorage, Stage, Steering, Storage};
pub use strict::{LockLimit, StrictHost};
pub use system::HostSystem;
pub use timeline::Timeline;

/// Why a DMA did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DmaError {
    /// The host needs time. The NIC asks again in a later step.
    NotYet,
    /// Nothing that allows the access is mapped there.
    Refused,
}

/// The host as a NIC sees it.
///
/// A long access stands for the run of PCIe requests that would carry it, and may fail part of
/// the way through. Writes become visible in the order in which they are made.
#[expect(clippy::missing_errors_doc, reason = "`DmaError` lists them for every method")]
pub trait Host {
    /// Fills `into` from host memory.
    fn read(&mut self, address: BusAddress, into: VolatileSlice<'_>) -> Result<(), DmaError>;

    /// Copies `from` to host memory. An aligned write of 1, 2, 4 or 8 bytes is indivisible.
    fn write(&mut self, address: BusAddress, from: VolatileSlice<'_>) -> Result<(), DmaError>;

    /// Reads aligned words, each indivisibly.
    fn read_words(&mut self, address: BusAddress, into: &mut [u64]) -> Result<(), DmaError>;

    /// Writes aligned words, each indivisibly, lowest address first.
    fn write_words(&mut self, address: BusAddress, from: &[u64]) -> Result<(), DmaError>;

    /// A zero-length read: it succeeds once every earlier write is visible to the CPU.
    fn flush(&mut self) -> Result<(), DmaError>;

    /// Sets whether the writes that follow allow relaxed ordering. Those that do may become visible
    /// in any order, and after later events and interrupts.
    #[inline]
    fn relax_ordering(&mut self, _is_relaxed: bool) {}

    /// Sends an MSI-X message, which follows every earlier write.
    fn interrupt(&mut self, vector: InterruptVector);

    /// What answers ATS requests, if the host has ATS and has bound an address space.
    #[inline]
    fn translation_agent(&mut self) -> Option<&mut dyn TranslationAgent> {
        None
    }
}
