//! The seam over a device that works by itself, outside this process.
//!
//! A backend supplies registers, DMA mapping and [`Triggers`]. [`assemble`] adds what all such
//! backends share: interrupts as eventfds, real time, and a fabric that needs no help.
//!
//! This is an inner part of Huygens, whose interface may change in any release.

pub mod discovery;
pub mod kernel;
pub mod user;
mod vectors;

use std::sync::Arc;

use huygens_bus::{Bar, Bus, BusError, ConfigSpace, ForkGuard, Host, Iommu};
pub use vectors::Triggers;

/// Makes a bus of `function`, which is dropped with the last part of it.
///
/// # Errors
/// If the process is out of descriptors or threads.
pub fn assemble<Function: Bar + ConfigSpace + Iommu + Triggers + 'static>(
    function: Function,
    fork_guard: ForkGuard,
) -> Result<Bus, BusError> {
    let function = Arc::new(function);
    let Host { scheduler, network, findings, persistence, fork_guard } = Host::real(fork_guard)?;
    Ok(Bus {
        interrupts: Arc::new(vectors::Vectors::new(function.clone(), &fork_guard)?),
        bar: function.clone(),
        config: function.clone(),
        iommu: function,
        scheduler,
        network,
        findings,
        persistence,
        fork_guard,
    })
}
