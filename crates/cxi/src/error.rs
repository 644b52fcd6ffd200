//! Why a NIC cannot be opened, and what the library's error numbers mean.

use std::io;
use std::path::PathBuf;

use huygens_bus::BusError;
use huygens_driver::Error;
use nix::errno::Errno;

/// Why `cxi:N` could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The library is not installed, or lacks a function.
    #[error(
        "cannot load {}: {cause}; install HPE's libcxi, or give its path in HUYGENS_LIBCXI",
        path.display()
    )]
    Library {
        /// What the loader was asked for.
        path: PathBuf,
        /// Its answer.
        cause: libloading::Error,
    },
    /// HPE's driver has no NIC of that number.
    #[error("HPE's driver has no cxi{0}; `cxi_stat` lists those that it has")]
    NoSuchDevice(u32),
    /// The launcher's variables cannot be used.
    #[error("{0}")]
    Grant(String),
    /// The NIC is set up in a way that our commands do not fit.
    #[error(
        "cxi{device} has {setting} {found}, and Huygens needs {needed}; ask the node's administrator"
    )]
    Configuration {
        /// Its number.
        device: u32,
        /// The vendor's name for what differs.
        setting: &'static str,
        /// What it is.
        found: u32,
        /// What it would have to be.
        needed: u32,
    },
    /// Nobody would resend the NIC's lost packets.
    #[error("cxi{0} has no retry handler; start the service cxi_rh@cxi{0}")]
    NoRetryHandler(u32),
    /// No service admits this process.
    #[error(
        "no enabled service of cxi{0} admits this process; start it with the launcher, or see `cxi_service list`"
    )]
    NoService(u32),
    /// The service does not allow something.
    #[error("service {service} refused {what}: {cause}; see `cxi_service list -v -s {service}`")]
    Service {
        /// Its id.
        service: u32,
        /// What was asked of it.
        what: String,
        /// The library's answer.
        cause: io::Error,
    },
    /// Something else failed.
    #[error(transparent)]
    Nic(#[from] Error),
}

impl From<BusError> for OpenError {
    fn from(error: BusError) -> Self {
        Self::Nic(error.into())
    }
}

/// For `map_err`: the library would not make one of `what`.
pub(crate) fn making(what: &'static str) -> impl FnOnce(Errno) -> Error {
    move |cause| {
        if cause == Errno::ENOSPC {
            let advice = "close some, or ask for a service with more";
            return Error::ShareExhausted { what: what.into(), advice };
        }
        let cause = io::Error::new(io::Error::from(cause).kind(), format!("{what}: {cause}"));
        BusError::System { action: "get an object from libcxi", cause }.into()
    }
}
