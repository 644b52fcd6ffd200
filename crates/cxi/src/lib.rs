//! A Cassini that HPE's driver keeps, with its link and its retries.
//!
//! The installed `libcxi.so.1` is loaded at run time, and makes the queues, portals, counting
//! events and mappings. Our own rings then use them. The NIC is shared with other processes, and
//! no register is touched. This has run only on our stand-in for that library.
//!
//! This is an inner part of Huygens, whose interface may change in any release.

mod arrivals;
mod endpoints;
mod error;
mod library;
mod mapping;
mod nic;
mod portal;
mod queues;
mod service;
mod watcher;

pub use error::OpenError;
pub use nic::{Hosted, Settings};
pub use service::Grant;
