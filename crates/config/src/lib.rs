//! Reads settings as people write them.
//!
//! A value means the same in a [`File`], in a [`variable`] and on a command line, since one
//! function in [`value`] reads it in all three. An error says where the value stands, and what
//! would be right there.
//!
//! This is an inner part of Huygens, whose interface may change in any release.

#![forbid(unsafe_code)]

mod file;
pub mod value;

use std::env;

pub use file::{File, Table};
pub use value::BadValue;

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct Error {
    place: String,
    problem: String,
}

/// The value of the environment variable `name`. An empty one counts as unset.
///
/// # Errors
/// If `read` refuses its text.
pub fn variable<T>(
    name: &str,
    read: impl FnOnce(&str) -> Result<T, BadValue>,
) -> Result<Option<T>, Error> {
    let text = env::var_os(name).unwrap_or_default();
    let text = text.to_string_lossy();
    let value = (!text.trim().is_empty()).then(|| read(&text)).transpose();
    value.map_err(|problem| Error { place: name.into(), problem: problem.to_string() })
}
