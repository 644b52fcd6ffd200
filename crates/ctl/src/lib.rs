//! The socket through which `huygens ctl` talks to a running process: both of its ends, and what
//! they say.
//!
//! A connection carries one line of JSON, a [`Request`], and then one reply: `{"Ok": ...}` with the
//! type that the request names, or `{"Err": "why not"}`.
//!
//! This is an inner part of Huygens, whose interface may change in any release.

#![forbid(unsafe_code)]

mod messages;
mod socket;

pub use messages::{
    CacheEntry, DomainRegions, DomainStatistics, Event, LiveRegion, OperationCounts, PowerCut,
    Regions, Reply, Request, Statistics, TrimAction, TrimStatus, Usage,
};
pub use socket::{Error, Listener, ask, cut_power};
