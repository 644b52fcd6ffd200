//! Failures, as C callers get them: a negative error number.

use std::ffi::c_int;
use std::fmt::Display;
use std::io::{Write, stderr};
use std::panic::{AssertUnwindSafe, catch_unwind};

use huygens_bus::BusError;
use nix::errno::Errno;

/// Why a call failed. What a number cannot explain has been written to stderr.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Error(pub(crate) Errno);

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    pub(crate) const INVALID: Self = Self(Errno::EINVAL);
    pub(crate) const BUSY: Self = Self(Errno::EBUSY);
    pub(crate) const EXHAUSTED: Self = Self(Errno::ENOSPC);
    pub(crate) const FORBIDDEN: Self = Self(Errno::EPERM);

    pub(crate) fn explained(number: Errno, explanation: impl Display) -> Self {
        // A program whose stderr is closed still gets the number.
        let _ = writeln!(stderr(), "libcxi (Huygens): {explanation}");
        Self(number)
    }

    pub(crate) fn unsupported(what: impl Display) -> Self {
        Self::explained(Errno::EOPNOTSUPP, format_args!("{what} is not supported"))
    }

    /// Fails with this error unless `condition` holds.
    pub(crate) fn unless(self, condition: bool) -> Result {
        if condition { Ok(()) } else { Err(self) }
    }
}

impl From<BusError> for Error {
    fn from(error: BusError) -> Self {
        let number = match error {
            BusError::Inherited => Errno::ENODEV,
            BusError::Unpinnable { .. } => Errno::EFAULT,
            _ => Errno::ENOMEM,
        };
        Self::explained(number, error)
    }
}

impl From<huygens_driver::Error> for Error {
    fn from(error: huygens_driver::Error) -> Self {
        use huygens_driver::Error as Driver;
        match error {
            Driver::Bus(error) => error.into(),
            Driver::Exhausted { .. } | Driver::WindowFull { .. } => Self::EXHAUSTED,
            Driver::InvalidArgument(_) => Self::explained(Errno::EINVAL, error),
            Driver::TranslationUnavailable(_) => Self::explained(Errno::EOPNOTSUPP, error),
            Driver::Timeout { .. } => Self::explained(Errno::ETIMEDOUT, error),
            _ => Self::explained(Errno::EIO, error),
        }
    }
}

/// What most functions return: a number that is negative on failure.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Status(c_int);

impl Status {
    /// 0 if `body` succeeds.
    pub(crate) fn of(body: impl FnOnce() -> Result) -> Self {
        Self::of_number(|| body().map(|()| 0))
    }

    /// A panic, which has explained itself, must not end the caller's process.
    pub(crate) fn of_number(body: impl FnOnce() -> Result<c_int>) -> Self {
        catch_unwind(AssertUnwindSafe(body))
            .unwrap_or(Err(Error(Errno::EIO)))
            .map_or_else(Self::from, Self)
    }
}

impl From<Error> for Status {
    fn from(Error(number): Error) -> Self {
        Self(-(number as c_int))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_number() {
        assert_eq!(Status::of(|| panic!("on purpose")).0, -(Errno::EIO as c_int));
    }
}
