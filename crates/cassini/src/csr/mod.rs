//! The control and status registers that the driver and the model use, a module per block.
//!
//! Each register is a typed constant, such as [`management::REVISION`], and an entry in a
//! catalog that tools can search by the vendor's name.

#[macro_use]
mod register;

mod block;
mod catalog;
pub mod command_queues;
pub mod connection_tables;
pub mod errors;
pub mod event_engine;
pub mod inbound_engine;
pub mod list_engine;
pub mod management;
pub mod message_state;
pub mod network_interface;
pub mod outbound_engine;
pub mod packet_tracking;
pub mod portal_lookup;
mod queue_registers;
pub mod ram;
pub mod shared;
pub mod telemetry;
pub mod translation_unit;

pub use block::Block;
pub use catalog::{CatalogIndex, all, find};
pub use queue_registers::QueueRegisters;
pub use register::{Register, RegisterInfo};
