//! Collectives, apart from the endpoint that does them: who takes part, and what is asked.

mod call;
mod set;

pub(crate) use call::{CollectiveCall, Shape};
pub(crate) use set::{AddressSet, Roster};
