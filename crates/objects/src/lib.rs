//! The seam between making a NIC's objects and using them.
//!
//! A [`Nic`] makes queues, portals, counting events and mappings. [`Driven`] does that with our
//! own register sequences, and `huygens-cxi` by asking HPE's driver. What comes back is the same:
//! [rings](huygens_driver::rings) over memory and a doorbell, and handles that hold their numbers
//! in plain fields. So posting and polling never cross this seam.
//!
//! This is an inner part of Huygens, whose interface may change in any release.

#![forbid(unsafe_code)]

mod driven;
mod handles;
mod nic;
mod triggers;

pub use driven::Driven;
pub use handles::{
    EventQueue, EventQueueControl, Mapping, MappingControl, Portal, PortalBinding, PortalControl,
};
pub use nic::{Nic, NicOptions, SURE_PROCESS_IDS};
pub use triggers::{TriggerBudget, TriggerPermit};
