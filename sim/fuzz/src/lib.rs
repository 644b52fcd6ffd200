//! Fuzz targets for all that Huygens parses. Each takes any bytes, and panics on a fault.
//!
//! Pure noise is refused at the first check, so most of them read their input as a script that
//! damages valid traffic. `just fuzz` runs them under libFuzzer. An input that is copied into
//! `kept/TARGET/` becomes an ordinary test.

#![forbid(unsafe_code)]
#![expect(clippy::unwrap_used, clippy::missing_panics_doc, reason = "a panic is the finding")]

mod agent;
mod descriptors;
mod events;
mod log;
mod model;
mod packets;
mod responses;
mod scene;
mod script;
mod vfio_user;

pub use agent::agent;
pub use descriptors::descriptors;
pub use events::events;
pub use log::log;
pub use model::model;
pub use packets::packets;
pub use responses::responses;
pub use vfio_user::vfio_user;

#[cfg(test)]
mod tests;
