//! Why a group has failed. Any failure ends all its collectives, on every member.

use std::time::Duration;

use super::{Members, Rank};
use crate::{Error, ErrorKind};

#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// That member has died, left, or been cut off.
    Gone(Rank),
    /// A result did not reach every member.
    TreeBroken,
    Mismatch,
    TimedOut(Duration),
    /// Another member's NIC or host has failed.
    Elsewhere,
    Local(ErrorKind, String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Local(error.kind(), error.to_string())
    }
}

impl Failure {
    /// How one member tells another. It is never zero.
    pub(super) fn to_word(&self) -> u64 {
        let (cause, detail) = match self {
            Self::Gone(rank) => (1, rank.0 as u64),
            Self::TreeBroken => (2, 0),
            Self::Mismatch => (3, 0),
            Self::TimedOut(timeout) => (4, timeout.as_micros() as u64),
            Self::Elsewhere | Self::Local(..) => (5, 0),
        };
        detail << 8 | cause
    }

    pub(super) fn from_word(word: u64) -> Option<Self> {
        let detail = word >> 8;
        Some(match word as u8 {
            0 => return None,
            1 => Self::Gone(Rank(detail as usize)),
            2 => Self::TreeBroken,
            3 => Self::Mismatch,
            4 => Self::TimedOut(Duration::from_micros(detail)),
            _ => Self::Elsewhere,
        })
    }

    pub(super) fn explain(&self, members: &Members) -> Error {
        let (kind, reason) = match self {
            Self::Gone(rank) => {
                let place = members.address(*rank).map(|it| format!(" ({it})")).unwrap_or_default();
                let reason = format!("rank {rank}{place} has died, left or been cut off");
                (ErrorKind::Unreachable, reason + "; join a group without it")
            }
            Self::TreeBroken => (
                ErrorKind::Unreachable,
                "a member has died or been cut off; join a group without it".into(),
            ),
            Self::Mismatch => (
                ErrorKind::InvalidInput,
                "its members posted different collectives; all must post the same, in the same order".into(),
            ),
            Self::TimedOut(timeout) => (
                ErrorKind::TimedOut,
                format!("a member took no part for {timeout:?}; check that all join and post alike, or raise the timeout"),
            ),
            Self::Elsewhere => (ErrorKind::Unreachable, "another member's device has failed".into()),
            Self::Local(kind, reason) => (*kind, reason.clone()),
        };
        Error::new(kind, format_args!("the group has failed: {reason}"))
    }
}
