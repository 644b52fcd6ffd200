//! libcxi, behind functions that are safe to call. All of this crate's `unsafe` is here.
//!
//! We trust the library as we would if it were linked: its functions have the published
//! signatures, may be called from any thread, and its objects stay put until they are destroyed.

#![expect(unsafe_code, reason = "calls a C library, and stores to the doorbells that it maps")]

mod calls;
mod doorbells;
mod functions;
mod object;

pub(crate) use calls::Interface;
pub(crate) use doorbells::Flusher;
pub(crate) use object::{Object, Session};
