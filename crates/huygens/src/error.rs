//! The library's one error type.

use std::fmt;

use huygens_backend::OpenError;
use huygens_bus::BusError;
use huygens_cassini::ReturnCode;
use huygens_driver::rings::PushError;

/// What kind of thing went wrong, for programs to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The endpoint or messenger has as many operations as it can hold. Take a completion and post again.
    QueueFull,
    /// The peer has no region with that key: it was closed, or the peer has restarted.
    UnknownKey,
    /// Another region of the domain has the key that was chosen.
    KeyInUse,
    /// The region does not allow the operation.
    AccessDenied,
    /// The operation reaches outside a region.
    OutOfBounds,
    /// An atomic's target is not aligned to its size.
    Misaligned,
    /// A message was longer than the buffer, which holds its start.
    Truncated,
    /// A receive was cancelled before it met its last message.
    Cancelled,
    /// The stored bytes do not have the digest that was expected.
    Mismatch,
    /// A disk or persistent memory failed, here or at the peer. What was to become persistent may
    /// or may not have.
    Storage,
    /// A file that should hold a log has been changed or cut short.
    Damaged,
    /// The peer did not answer, or cannot be reached from here. An operation that fails like this
    /// may have taken effect, or may yet.
    Unreachable,
    /// An argument or a setting is not valid.
    InvalidInput,
    /// The NIC or the host has run out of something. [`Error::limit`] may say of what.
    Exhausted,
    /// A blocking call gave up. Its operation is still under way, and will have a completion.
    TimedOut,
    /// The object was inherited through a `fork`.
    Forked,
    /// The NIC or the host failed in some other way.
    Device,
}

/// A limit on registered memory. Closing regions makes room under each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// The number of mappings that the IOMMU holds.
    Mappings,
    /// The memory that the process may lock: `ulimit -l`.
    LockedMemory,
    /// The addresses that the NIC and the IOMMU have for memory.
    Addresses,
}

/// A failure, with a message that says what to change.
///
/// A full queue is routine, so that error costs no allocation.
pub struct Error(Option<Box<Details>>);

struct Details {
    kind: ErrorKind,
    message: String,
    code: Option<ReturnCode>,
    limit: Option<Limit>,
}

impl Error {
    pub(crate) const QUEUE_FULL: Self = Self(None);

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self::at_limit(kind, None, message)
    }

    #[cold]
    fn at_limit(kind: ErrorKind, limit: Option<Limit>, message: impl fmt::Display) -> Self {
        Self(Some(Box::new(Details { kind, message: message.to_string(), code: None, limit })))
    }

    #[cold]
    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    #[cold]
    fn lifted(error: impl Classify) -> Self {
        Self::at_limit(error.kind(), error.limit(), error)
    }

    pub(crate) fn from_nic(kind: ErrorKind, code: ReturnCode, message: impl fmt::Display) -> Self {
        let message = format!("{message} (return code {code})");
        Self(Some(Box::new(Details { kind, message, code: Some(code), limit: None })))
    }

    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.as_ref().map_or(ErrorKind::QueueFull, |details| details.kind)
    }

    /// The NIC's own code, if it was the NIC that failed the operation.
    pub fn return_code(&self) -> Option<ReturnCode> {
        self.0.as_ref()?.code
    }

    /// The limit on registered memory that was reached, if that is what failed.
    pub fn limit(&self) -> Option<Limit> {
        self.0.as_ref()?.limit
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(
            self.0
                .as_ref()
                .map_or("the queue is full; take a completion, then post again", |details| {
                    &details.message
                }),
        )
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// Converts the errors of the layers below, without making them part of the public interface.
pub(crate) trait Lift<T> {
    fn lift(self) -> Result<T, Error>;
}

pub(crate) trait Classify: fmt::Display {
    fn kind(&self) -> ErrorKind;

    fn limit(&self) -> Option<Limit> {
        None
    }
}

impl<T, E: Classify> Lift<T> for Result<T, E> {
    #[inline]
    fn lift(self) -> Result<T, Error> {
        self.map_err(Error::lifted)
    }
}

impl Classify for BusError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Inherited => ErrorKind::Forked,
            Self::OutOfMemory { .. }
            | Self::OutOfBusAddresses { .. }
            | Self::LockedMemoryLimit { .. }
            | Self::SwitchFull { .. }
            | Self::MappingLimit { .. } => ErrorKind::Exhausted,
            Self::NoTranslationServices
            | Self::Unpinnable { .. }
            | Self::PeerMemory { .. }
            | Self::FindingsFile { .. }
            | Self::Listen { .. }
            | Self::NodeIdClash { .. }
            | Self::NodeIdInUse(_)
            | Self::NodeIdNotUnicast(_) => ErrorKind::InvalidInput,
            Self::OtherFabric(_) | Self::NoRoute { .. } => ErrorKind::Unreachable,
            _ => ErrorKind::Device,
        }
    }

    fn limit(&self) -> Option<Limit> {
        match self {
            Self::MappingLimit { .. } => Some(Limit::Mappings),
            Self::LockedMemoryLimit { .. } => Some(Limit::LockedMemory),
            Self::OutOfBusAddresses { .. } => Some(Limit::Addresses),
            _ => None,
        }
    }
}

impl Classify for huygens_driver::Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Bus(error) => error.kind(),
            Self::Exhausted { .. } | Self::ShareExhausted { .. } | Self::WindowFull { .. } => {
                ErrorKind::Exhausted
            }
            Self::InvalidArgument(_) | Self::TranslationUnavailable(_) => ErrorKind::InvalidInput,
            _ => ErrorKind::Device,
        }
    }

    fn limit(&self) -> Option<Limit> {
        match self {
            Self::Bus(error) => error.limit(),
            Self::WindowFull { .. } => Some(Limit::Addresses),
            _ => None,
        }
    }
}

impl Classify for PushError {
    /// The library rations its commands, so a ring refuses one only if the NIC has stopped.
    fn kind(&self) -> ErrorKind {
        ErrorKind::Device
    }
}

impl Classify for OpenError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Bus(error) => error.kind(),
            Self::Driver(error) => error.kind(),
            _ if self.is_about_the_device() => ErrorKind::Device,
            _ => ErrorKind::InvalidInput,
        }
    }

    fn limit(&self) -> Option<Limit> {
        match self {
            Self::Driver(error) => error.limit(),
            _ => None,
        }
    }
}
