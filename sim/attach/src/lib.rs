//! Ways to plug a simulated NIC in. Each gives a [`Bus`](huygens_bus::Bus), which the driver
//! cannot tell from a card's.
//!
//! - [`InProcess`]: in real time, cabled by shared memory to NICs in other processes.
//! - [`VirtualFabric`]: many NICs in one thread on a virtual clock, where a seed fixes the run.

#![forbid(unsafe_code)]

mod card;
mod hesitation;
mod in_process;
mod port;
mod served;
mod virtual_fabric;

pub use in_process::InProcess;
pub use served::ServedNic;
pub use virtual_fabric::VirtualFabric;
