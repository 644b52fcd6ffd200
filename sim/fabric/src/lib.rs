//! Packets, and the cables that carry them between simulated NICs.
//!
//! Most of Cassini's wire protocol is not public, so the packets are our own. They carry what the
//! public request headers do.
//!
//! This is an inner part of Huygens, whose interface may change in any release.

#![forbid(unsafe_code)]

mod cable;
mod cables;
pub mod faults;
mod packet;
mod sequence;
pub mod shared_memory;
pub mod switch;
pub mod tcp;
pub mod trees;

pub use cable::{Cable, Departure, Filling, Receiver, Reception};
pub use cables::Cables;
pub use packet::{
    MAX_BURST_PACKETS, MessageTag, PacketTag, PutForm, Request, RequestKind, Response,
};
pub use sequence::{Sequence, WINDOW};
