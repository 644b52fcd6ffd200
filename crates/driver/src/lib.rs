//! A register-level driver for Cassini 1 and 2.
//!
//! It knows its device only as a [`Bus`](huygens_bus::Bus). Nothing here has run on a card.
//!
//! *Making* an object takes register sequences: open a [`Device`], create a [`ResourceGroup`], and
//! create the rest from that. Each object keeps alive those that it depends on and is destroyed
//! when dropped, so teardown is in order by construction. *Using* a queue takes only memory and a
//! doorbell, and is in [`rings`].
//!
//! This is an inner part of Huygens, whose interface may change in any release.

#![forbid(unsafe_code)]

mod arrivals;
mod bring_up;
mod command_queue;
mod counting_event;
mod device;
mod error;
mod error_flags;
mod event_queue;
mod group;
mod hardware;
mod identity;
mod init;
mod link;
mod lookup;
mod pool;
mod portal;
mod portal_state;
mod profile;
mod registers;
mod retry;
pub mod rings;
mod translation;

pub use bring_up::BringUp;
pub use command_queue::{CommandQueue, CommandQueueOptions, WriteBackPolicy};
pub use counting_event::CountingEventEntry;
pub use device::{Device, DeviceOptions};
pub use error::Error;
pub use event_queue::{EventQueue, EventQueueOptions, FillThresholds};
pub use group::ResourceGroup;
pub use identity::Identity;
pub use init::InitStep;
pub use link::LinkState;
pub use portal::{Portal, PortalBinding, PortalOptions};
pub use portal_state::PortalStatus;
pub use profile::{CommunicationProfile, ProfileOptions};
pub use translation::{AddressContext, Mapping, Translation};
