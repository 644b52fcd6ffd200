//! The Cassini NIC as types: registers, commands, events and page-table entries.
//!
//! The driver and the model share these definitions, so they would also share a mistake in them.
//! Tests therefore hold every layout to HPE's published register file and to bytes that HPE's own
//! accessors produce. Types have descriptive names. Fields keep the vendor's, so that they can be
//! looked up in its headers.
//!
//! ```
//! use huygens_cassini::command::DmaCommand;
//! use huygens_cassini::{DmaOpcode, Layout};
//!
//! let put = DmaCommand::new().with_opcode(DmaOpcode::PUT).with_request_len(4096);
//! assert_eq!(put.words()[3], 4096);
//! ```
//!
//! This is an inner part of Huygens, whose interface may change in any release.

#![no_std]
#![forbid(unsafe_code)]

#[macro_use]
mod layout;
#[macro_use]
mod value;

mod address;
pub mod atomic;
pub mod bar;
mod chip;
mod codes;
pub mod command;
pub mod csr;
pub mod event;
mod ids;
pub mod mailbox;
pub mod pci;
pub mod reduction;
pub mod rendezvous;
pub mod translation;

pub use address::{Destination, FabricAddress, MatchId, MulticastAddress, NicAddress, ProcessBits};
pub use chip::Chip;
pub use codes::*;
pub use ids::*;
pub use layout::{Access, Field, Layout, LayoutInfo};

/// The most payload that one packet carries, in bytes.
pub const PACKET_PAYLOAD_BYTES: usize = 2048;
