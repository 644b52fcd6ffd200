//! Remote memory access on the HPE Slingshot NIC (Cassini), or on a simulated one.
//!
//! A [`Domain`] is an open NIC. A [`Region`] is memory that the NIC can reach. A peer that is
//! given the region's [`RegionDescriptor`] connects to it, and then puts, gets and does atomics
//! through an [`Endpoint`]. The target's program takes no part: it may sleep or compute.
//!
//! ```
#![doc = include_str!("../examples/first_put.rs")]
//! ```
//!
//! Each blocking method wraps a form that does not block: [`Endpoint::post`] an [`Operation`],
//! and take its [`Completion`] by [polling](Endpoint::poll), by [waiting](Endpoint::wait), or from
//! an event loop through a [descriptor](Endpoint::wait_descriptor).
//!
//! Memory need not be a region to be sent: [`Endpoint::put_bytes`] and [`Domain::register_cached`]
//! register it on the fly, through a cache that watches for it being freed.
//!
//! A write can be made to outlast a power cut, if its region is [`PersistentMemory`]. A
//! [chain](Operation::chain) writes, persists, verifies and publishes in one round trip.
//!
//! A [`Messenger`] sends and receives messages, which the NIC matches by tag and source. A
//! [`Counter`] counts operations in the NIC, and can set others off.
//!
//! A [`Group`] does collectives, in the switch where it can. [`Domain::support`] says what is native
//! and what the library fills in, and a [`Hook`] sees every operation.
//!
//! After a `fork`, the child's inherited objects return [`ErrorKind::Forked`], and dropping them
//! does nothing to the parent. The child can open a domain of its own.
//!
//! All that is documented here stays stable. What is hidden from these pages does not.

mod access;
mod address;
mod agent;
mod arrivals;
mod atomic;
mod builder;
mod cache;
mod collective;
mod control;
mod counter;
mod descriptor;
mod digest;
mod domain;
mod endpoint;
mod error;
mod exposure;
mod hooks;
mod keyed;
pub mod log;
mod messenger;
mod operation;
mod peer_memory;
mod persistent;
mod placement;
mod portal_commands;
mod region;
mod registration;
mod remote;
mod settings;
mod support;
mod topology;
mod vectored;

pub use access::Access;
pub use address::Address;
pub use arrivals::Arrivals;
pub use atomic::{Atomic, AtomicValue, Comparison, Complex};
pub use builder::{DomainBuilder, Translation};
pub use collective::{
    Collective, CollectiveCompletion, CollectiveId, ElementType, Elements, Group, JoinOptions,
    Joining, Members, Offloading, Rank, Reduction,
};
pub use counter::{Count, Counter};
pub use descriptor::{RegionDescriptor, RemoteKey};
pub use digest::{Algorithm, Digest, Hasher};
pub use domain::Domain;
pub use endpoint::{Completion, Endpoint, OperationId};
pub use error::{Error, ErrorKind, Limit};
pub use hooks::{BuiltinHook, Call, Hook, OperationStatistics, Outcome, QueueId};
pub use huygens_bus::Platform;
pub use huygens_bus::{Finding, FindingKind};
pub use huygens_cassini::{Chip, NodeId, ReturnCode};
pub use huygens_mr_cache::{
    MonitorChoice, MonitorStatus, Settings as CacheSettings, Statistics as CacheStatistics,
};
pub use huygens_vfio::discovery::{Cpu, CpuSet, IommuGroup, Nic, NumaNode, PciAddress, PcieLink};
pub use keyed::{LocatingKey, RemoteDomain};
pub use messenger::{
    Claim, Envelope, Incoming, MessageCompletion, MessageEvent, MessageId, Messenger,
    MessengerOptions, Outgoing, Peer, Port, Selector,
};
pub use operation::{Level, Operation};
pub use peer_memory::{PeerMemory, Revoker};
pub use persistent::PersistentMemory;
pub use region::{Region, Slice};
pub use registration::Registration;
pub use remote::{RemotePlace, RemoteRange, RemoteRegion};
pub use support::{OperationKind, Support};
pub use topology::Topology;
