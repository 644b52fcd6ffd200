//! A stand-in for HPE's `libcxi.so.1`, so that programs written for the card run on the simulator.
//!
//! It makes objects through the driver's register sequences. The client then writes commands into
//! the rings and reads events out of them by itself, and [`doorbells`] carries its stores to the NIC.
//! It has no Rust interface: [`exports`] lists the C one, and `docs/libcxi.md` is its manual.

#![allow(rustdoc::private_intra_doc_links, reason = "every item is private")]

mod command_queue;
mod counting_event;
mod device;
mod domain;
mod doorbells;
mod error;
mod event_queue;
mod exports;
mod handle;
mod interface;
mod mapping;
mod nic;
mod once;
mod portal;
mod profile;
mod registers;
mod services;
mod system;
mod wait;
