//! Failures, as libfabric's codes and the library's explanations.

use std::ffi::c_int;
use std::fmt;
use std::sync::Mutex;

use huygens::ErrorKind;

use crate::abi::{Code, Flags};
use crate::offer::MAX_ERROR_BYTES;

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

/// C gets the code. The explanation goes to libfabric's log, or into an error entry.
#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub(crate) code: Code,
    /// The NIC's return code, or 0.
    pub(crate) provider_code: c_int,
    /// Routine outcomes have none, and so cost no allocation.
    pub(crate) explanation: Option<Box<str>>,
}

/// What a queue's error entries point to, for a reader that brings no room of its own. It stays
/// where it is, because a reader that uses its entry again hands the pointer back as its room.
#[derive(Debug)]
pub(crate) struct LastExplanation(pub(crate) Mutex<[u8; MAX_ERROR_BYTES]>);

impl Default for LastExplanation {
    fn default() -> Self {
        Self(Mutex::new([0; MAX_ERROR_BYTES]))
    }
}

impl Error {
    pub(crate) const AGAIN: Self = Self::routine(Code::EAGAIN);

    pub(crate) const fn routine(code: Code) -> Self {
        Self { code, provider_code: 0, explanation: None }
    }

    #[cold]
    pub(crate) fn new(code: Code, explanation: impl fmt::Display) -> Self {
        Self { code, provider_code: 0, explanation: Some(explanation.to_string().into()) }
    }

    #[cold]
    pub(crate) fn invalid(explanation: impl fmt::Display) -> Self {
        Self::new(Code::EINVAL, explanation)
    }

    #[inline]
    pub(crate) fn is_again(&self) -> bool {
        self.code == Code::EAGAIN
    }
}

impl From<huygens::Error> for Error {
    #[cold]
    fn from(error: huygens::Error) -> Self {
        Self::from(&error)
    }
}

impl From<&huygens::Error> for Error {
    #[cold]
    fn from(error: &huygens::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::QueueFull => return Self::AGAIN,
            ErrorKind::UnknownKey => Code::EKEYREJECTED,
            ErrorKind::KeyInUse => Code::ENOKEY,
            ErrorKind::AccessDenied | ErrorKind::OutOfBounds => Code::EACCES,
            ErrorKind::Misaligned | ErrorKind::InvalidInput => Code::EINVAL,
            ErrorKind::Truncated => Code::ETRUNC,
            ErrorKind::Cancelled => Code::ECANCELED,
            ErrorKind::Mismatch => Code::ECRC,
            ErrorKind::Storage => Code::EREMOTEIO,
            ErrorKind::Unreachable => Code::EHOSTUNREACH,
            ErrorKind::Exhausted if error.limit().is_some() => Code::ENOMEM,
            ErrorKind::Exhausted => Code::ENOSPC,
            ErrorKind::TimedOut => Code::ETIMEDOUT,
            ErrorKind::Forked => Code::EOPBADSTATE,
            _ => Code::EIO,
        };
        let provider_code = error.return_code().map_or(0, |code| code.0.into());
        Self { provider_code, ..Self::new(code, error) }
    }
}

impl Flags {
    /// Refuses those that are not `known` to `what`.
    #[inline]
    pub(crate) fn only(self, known: Self, what: &str) -> Result<Self> {
        if known.contains(self) {
            return Ok(self);
        }
        Err(self.difference(known).refusal(what))
    }

    #[cold]
    fn refusal(self, what: &str) -> Error {
        Error::new(Code::EBADFLAGS, format_args!("{what} takes no flags {:#x}", self.bits()))
    }
}
