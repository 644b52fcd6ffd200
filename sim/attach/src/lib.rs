//! Ways to plug a simulated NIC in. Each gives a [`Bus`](huygens_bus::Bus), which the driver
//! cannot tell from a card's.
//!
//! - [`InProcess`]: in real time, cabled by shared memory to NICs in other processes. It can be
//!   [`Strict`].
//! - [`VirtualFabric`]: many NICs in one thread on a virtual clock, where a seed fixes the run.
//!
//! [`QemuNic`] gives no bus: it is a PCI device in a guest, whose own kernel hands it to the driver.
//! A [`VfioUserServer`] gives no bus: it serves its NIC to a driver in another process.
//!
//! This is an inner part of Huygens, whose interface may change in any release.

#![forbid(unsafe_code)]

mod card;
mod faults;
mod files;
mod hesitation;
mod in_process;
mod port;
mod qemu;
mod reordering;
mod served;
mod standby;
mod temperament;
mod vfio_user;
mod virtual_fabric;

pub use faults::Faults;
pub use files::Files;
pub use huygens_sim_fabric::faults::FaultCounts;
pub use huygens_sim_host::{LockLimit, Loss, Stage, Storage};
pub use huygens_sim_nic::{Defect, Defects};
pub use in_process::InProcess;
pub use qemu::QemuNic;
pub use temperament::Strict;
pub use vfio_user::VfioUserServer;
pub use virtual_fabric::{Pause, Program, VirtualFabric, VirtualHost};
