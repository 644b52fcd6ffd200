//! What can go wrong in the driver.

use std::time::Duration;

use huygens_bus::BusError;
use huygens_cassini::ReturnCode;
use huygens_cassini::csr::errors::ErrorFlag;
use huygens_cassini::event::UnknownEvent;
use huygens_cassini::pci::PciId;

use crate::rings::PushError;

/// A failure of the device, of the host, or of the caller's request.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The host or the backend failed.
    #[error(transparent)]
    Bus(#[from] BusError),
    /// The function is something else.
    #[error("PCI function {0} is not a Cassini; expected 17db:0501 or 1590:0371")]
    NotCassini(PciId),
    /// The function is a Cassini that this driver cannot run.
    #[error("this Cassini is not supported: its revision register reads {0:#018x}")]
    Unsupported(u64),
    /// The board's microcontroller refused a request. These are the first bytes of its response.
    #[error("the board refused a request with {0:02x?}; power-cycle its host")]
    BoardRefused([u8; 16]),
    /// The device no longer answers.
    #[error("the device no longer answers; reset it, or power-cycle its host")]
    DeviceGone,
    /// Something else has reset the device, and all its objects are gone.
    #[error("the device was reset while it was open; close it and open it again")]
    DeviceWasReset,
    /// An event queue has overflowed, so some answers will never be seen.
    #[error("the NIC lost events for want of room in their queue; close it and make another")]
    EventsLost,
    /// The device reported an error after which it cannot be trusted.
    #[error("the device has failed with error flags {0:?}; close it and open it again")]
    DeviceFailed(Vec<ErrorFlag>),
    /// The device did not do something in time.
    #[error("waited {waited:?} for {awaited}; the device's error flags are {flags:?}")]
    Timeout {
        /// What did not happen.
        awaited: &'static str,
        /// How long it was given.
        waited: Duration,
        /// The flags raised since they were last taken.
        flags: Vec<ErrorFlag>,
    },
    /// All of some kind of object are in use.
    #[error("all {limit} {what} are in use; close some")]
    Exhausted {
        /// The kind of object.
        what: &'static str,
        /// How many there are.
        limit: usize,
    },
    /// Another driver keeps the NIC, and has none of something left for this user.
    #[error("the NIC has no {what} left for this process; {advice}")]
    ShareExhausted {
        /// What it lacks.
        what: String,
        /// What to change.
        advice: &'static str,
    },
    /// An address context has no free range that is large enough.
    #[error(
        "no {wanted} contiguous bytes are free in an address window of {window}; close some regions, or use pass-through translation"
    )]
    WindowFull {
        /// The size asked for.
        wanted: u64,
        /// The size of the window.
        window: u64,
    },
    /// The chip cannot translate addresses in the way that was asked for.
    #[error("{0}")]
    TranslationUnavailable(&'static str),
    /// An argument is out of range, or belongs to something else.
    #[error("{0}")]
    InvalidArgument(String),
    /// A command did not fit in its ring.
    #[error(transparent)]
    Push(#[from] PushError),
    /// A command queue has stopped for good.
    #[error("the NIC refused a command with {0}, and its queue has stopped")]
    CommandFailed(ReturnCode),
    /// An event queue held something that is not an event.
    #[error("the NIC wrote a corrupt event: {0}")]
    CorruptEvent(#[from] UnknownEvent),
}

/// Fails with the message unless `condition` holds.
pub(crate) fn require(condition: bool, message: impl FnOnce() -> String) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error::InvalidArgument(message())) }
}
