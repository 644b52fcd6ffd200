//! The seam between the driver and a PCI function, real or simulated.
//!
//! A [`Bus`] is all that the driver knows of its device: registers, DMA mapping, interrupts,
//! time, storage and a place on a fabric. Each backend builds one, and nothing in it says which did.
//!
//! This is an inner part of Huygens, whose interface may change in any release.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64", target_endian = "little")))]
compile_error!("Huygens needs 64-bit little-endian Linux");

mod ats;
mod biased_lock;
mod clock;
pub mod cpu_cache;
pub mod descriptors;
mod dma;
mod error;
mod findings;
mod fork;
mod host;
mod label;
mod lock;
mod memory;
mod milestone;
mod peer;
mod persistence;
mod physical_fabric;
mod ranges;
mod real_time;
mod route;
mod sealed;
mod seam;
mod signal;
mod time;
mod trees;

pub use ats::{AddressSpace, SharedRange, TranslationServices};
pub use biased_lock::{BiasedGuard, BiasedLock};
pub use dma::{BusAddress, DmaAccess, DmaMapping, DmaSpace};
pub use error::BusError;
pub use findings::{Finding, FindingKind, Findings};
pub use fork::ForkGuard;
pub use host::Host;
pub use label::{Caller, Label};
pub use lock::{lock, try_lock};
pub use memory::{Memory, PAGE_BYTES, Words};
pub use milestone::{Milestone, Observer};
pub use persistence::{HostStorage, Job, Medium, Persistence, Platform, Stored, Worker};
pub use ranges::RangeAllocator;
pub use real_time::{BackgroundThread, EmptyPolls, RandomSource};
pub use route::Route;
pub use sealed::sealed_file;
pub use seam::{
    Bar, Bus, Chore, ConfigSpace, InterruptTarget, Interrupts, Iommu, IommuLimits, Network,
    Scheduler,
};
pub use signal::Signal;
pub use time::Timestamp;
pub use trees::{FabricManager, Tree};
pub use vm_memory::VolatileSlice;
