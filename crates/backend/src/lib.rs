//! Turns a device name into a [`Bus`]. This is the only crate that knows every backend.

#![forbid(unsafe_code)]

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use huygens_bus::{Bus, BusError};
use huygens_vfio::kernel::{self, KernelError, PciAddress};

/// The variable that names the device where the caller does not.
pub const DEVICE_VARIABLE: &str = "HUYGENS_DEVICE";
/// The variable that names the local fabric where the caller does not.
pub const FABRIC_VARIABLE: &str = "HUYGENS_FABRIC";

/// Prefixes that are set aside for backends that this version does not have.
const RESERVED_PREFIXES: [&str; 2] = ["sim:", "cxi:"];
const NAMES: &str = "sim, vfio:PCI-ADDRESS or vfio-user:SOCKET";
const VFIO_PREFIX: &str = "vfio:";
const VFIO_USER_PREFIX: &str = "vfio-user:";

/// A device that can be opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceName {
    /// `sim`: a simulated Cassini in this process, as fast as it can go.
    #[default]
    Simulator,
    /// `vfio:PCI-ADDRESS`: a card that is bound to `vfio-pci`.
    Vfio(PciAddress),
    /// `vfio-user:SOCKET`: the device that a server offers on this Unix socket.
    VfioUser(PathBuf),
}

/// Why a device could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The name means nothing.
    #[error("there is no device named {0:?}; use {NAMES}")]
    UnknownName(String),
    /// The name is that of a backend that this version does not have.
    #[error("this version of Huygens cannot open {0:?}; use {NAMES}")]
    NotAvailable(String),
    /// The name ends before its socket.
    #[error("{VFIO_USER_PREFIX} needs the path of a socket, as in {VFIO_USER_PREFIX}nic.sock")]
    MissingSocket,
    /// The name came from [`DEVICE_VARIABLE`], and is no good.
    #[error("{DEVICE_VARIABLE}: {0}")]
    Variable(Box<Self>),
    /// The simulator was left out of this build.
    #[error("this build has no simulator; rebuild it with the cargo feature \"sim\"")]
    SimulatorNotBuilt,
    /// The kernel would not hand the card over, or its address is no good.
    #[error(transparent)]
    Kernel(#[from] KernelError),
    /// The backend failed.
    #[error(transparent)]
    Bus(#[from] BusError),
}

impl OpenError {
    /// Whether the name is good, and it is the device or its host that must change.
    pub fn is_about_the_device(&self) -> bool {
        match self {
            Self::Kernel(KernelError::NotAnAddress(_) | KernelError::NoSuchFunction(_)) => false,
            Self::Kernel(error) => !matches!(error, KernelError::NotCassini { .. }),
            other => matches!(other, Self::Bus(_)),
        }
    }
}

impl FromStr for DeviceName {
    type Err = OpenError;

    fn from_str(name: &str) -> Result<Self, OpenError> {
        match name.trim().to_ascii_lowercase().as_str() {
            "sim" => Ok(Self::Simulator),
            VFIO_USER_PREFIX => Err(OpenError::MissingSocket),
            other if other.starts_with(VFIO_USER_PREFIX) => {
                Ok(Self::VfioUser(name.trim()[VFIO_USER_PREFIX.len()..].into()))
            }
            other if other.starts_with(VFIO_PREFIX) => {
                Ok(Self::Vfio(other[VFIO_PREFIX.len()..].parse()?))
            }
            other if RESERVED_PREFIXES.iter().any(|prefix| other.starts_with(prefix)) => {
                Err(OpenError::NotAvailable(name.into()))
            }
            _ => Err(OpenError::UnknownName(name.into())),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simulator => formatter.write_str("sim"),
            Self::Vfio(address) => write!(formatter, "{VFIO_PREFIX}{address}"),
            Self::VfioUser(socket) => write!(formatter, "{VFIO_USER_PREFIX}{}", socket.display()),
        }
    }
}

impl DeviceName {
    /// The device called `name`, or else the one in [`DEVICE_VARIABLE`], or else the simulator.
    ///
    /// # Errors
    /// If that name is not a device's.
    pub fn resolve(name: Option<&str>) -> Result<Self, OpenError> {
        match (name, variable(DEVICE_VARIABLE)) {
            (Some(name), _) => name.parse(),
            (None, Some(name)) => {
                name.to_string_lossy().parse().map_err(|error| OpenError::Variable(Box::new(error)))
            }
            (None, None) => Ok(Self::default()),
        }
    }

    /// Opens the device. A simulated one joins `fabric`, or else the one in [`FABRIC_VARIABLE`],
    /// or else the user's default fabric.
    ///
    /// # Errors
    /// If the backend is not built, or fails.
    pub fn open(&self, fabric: Option<&OsStr>) -> Result<Bus, OpenError> {
        let fabric = fabric.map(OsString::from).or_else(|| variable(FABRIC_VARIABLE));
        match self {
            Self::Simulator => open_simulator(&fabric.unwrap_or_default()),
            Self::Vfio(address) => Ok(kernel::open(*address)?),
            Self::VfioUser(socket) => Ok(huygens_vfio::user::open(socket)?),
        }
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

#[cfg(feature = "sim")]
fn open_simulator(fabric: &OsStr) -> Result<Bus, OpenError> {
    Ok(huygens_sim_attach::InProcess::on_fabric(fabric.as_encoded_bytes()).attach()?)
}

#[cfg(not(feature = "sim"))]
fn open_simulator(_: &OsStr) -> Result<Bus, OpenError> {
    Err(OpenError::SimulatorNotBuilt)
}
