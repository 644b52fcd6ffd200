//! The libfabric provider `huygens`: a thin layer over the [`huygens`] library.
//!
//! Building it needs no libfabric. It comes in three layers:
//!
//! | Modules | Job | `unsafe` |
//! |---|---|---|
//! | `abi` | libfabric's structures and constants | none |
//! | `ffi` | The functions that C calls. They read pointers, stop panics, and decide nothing | all of it |
//! | the rest | libfabric's objects, in terms of the library's | none |
//!
//! Locks are taken in this order: a waiter's sources, an endpoint, and then any one of an address
//! vector, a queue or a domain's books.

mod abi;
mod addresses;
mod collective;
mod completion_queue;
mod counter;
mod domain;
mod endpoint;
mod error;
mod event_queue;
mod ffi;
mod nic;
mod offer;
mod peer_memory;
mod persistent;
mod reader;
mod region;
mod settings;
mod waiter;
