//! What a piece of memory is called when something goes wrong with it.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;

/// Names registered memory, and the code that registered it, in a [finding](crate::Finding).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// What the program calls the memory. It may be empty.
    pub name: Cow<'static, str>,
    /// Who registered it.
    pub caller: Caller,
}

/// A place in a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A line of Rust.
    Source(&'static Location<'static>),
    /// A place that a binding for another language has put into words.
    Foreign(String),
}

impl fmt::Display for Caller {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(location) => location.fmt(formatter),
            Self::Foreign(text) => text.fmt(formatter),
        }
    }
}
