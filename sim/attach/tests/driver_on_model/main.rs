//! The real driver against the model, on a virtual clock.

#![expect(clippy::unwrap_used, reason = "a helper that cannot go on fails its test")]

mod atomics;
mod ats;
mod bad_commands;
mod counting;
mod event_queues;
mod examples;
mod exhaustion;
mod factory_address;
mod failing_device;
mod initialisation;
mod matching;
mod noise;
mod paging;
mod refusals;
mod registers;
mod resends;
mod rig;
mod strict;
mod taps;
mod teardown;
mod timeouts;
mod transfers;
mod translation;
mod unexpected;
mod vendor_rules;
mod waiting;
