//! Turns a device name into a [`Bus`] or a [`Nic`]. This is the only crate that knows every backend.
//!
//! This is an inner part of Huygens, whose interface may change in any release.

#![forbid(unsafe_code)]

#[cfg(feature = "sim")]
mod cabling;
#[cfg(feature = "sim")]
mod faults;
#[cfg(feature = "sim")]
mod simulator;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use huygens_bus::{Bus, BusError, Findings};
use huygens_cassini::Chip;
use huygens_cxi::{Grant, Hosted};
use huygens_objects::{Driven, Nic, NicOptions};
use huygens_vfio::kernel::{self, KernelError, PciAddress};

/// The variable that names the device where the caller does not.
pub const DEVICE_VARIABLE: &str = "HUYGENS_DEVICE";
/// The variable that names the local fabric where the caller does not.
pub const FABRIC_VARIABLE: &str = "HUYGENS_FABRIC";
/// The variable that names the JSON file to which findings go.
pub const FINDINGS_VARIABLE: &str = "HUYGENS_FINDINGS";
/// The variable that replaces `ulimit -l` for each strict device.
const MEMLOCK_VARIABLE: &str = "HUYGENS_MEMLOCK";
/// The variable that fixes a simulated device's faults and other choices, in place of its file.
pub const SEED_VARIABLE: &str = "HUYGENS_SEED";
/// The variable that names the library for `cxi:N`, in place of the installed `libcxi.so.1`.
const LIBCXI_VARIABLE: &str = "HUYGENS_LIBCXI";

const NAMES: &str = "sim, sim:strict, sim:FILE.toml, vfio:PCI-ADDRESS, vfio-user:SOCKET or cxi:N";
const HOSTED_PREFIX: &str = "cxi:";
const SIMULATOR_PREFIX: &str = "sim:";
const VFIO_PREFIX: &str = "vfio:";
const VFIO_USER_PREFIX: &str = "vfio-user:";

/// A device that can be opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceName {
    /// `sim`: a simulated Cassini in this process, as fast as it can go.
    #[default]
    Simulator,
    /// `sim:strict`: the same, made to find bugs in the program that uses it.
    StrictSimulator,
    /// `sim:FILE.toml`: a simulated Cassini in this process, as that file describes it.
    DescribedSimulator(PathBuf),
    /// `vfio:PCI-ADDRESS`: a card that is bound to `vfio-pci`.
    Vfio(PciAddress),
    /// `vfio-user:SOCKET`: the device that a server offers on this Unix socket.
    VfioUser(PathBuf),
    /// `cxi:N`: a share of the NIC that HPE's driver calls `cxiN`.
    Hosted(u32),
}

/// Why a device could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The name means nothing.
    #[error("there is no device named {0:?}; use {NAMES}")]
    UnknownName(String),
    /// The NIC can make objects, but has no [`Bus`].
    #[error(
        "the registers of {HOSTED_PREFIX}{0} are HPE's driver's; use a simulated NIC, or vfio:PCI-ADDRESS"
    )]
    NoRegisters(u32),
    /// HPE's library or driver would not share the NIC.
    #[error(transparent)]
    Hosted(huygens_cxi::OpenError),
    /// The name ends before its socket.
    #[error("{VFIO_USER_PREFIX} needs the path of a socket, as in {VFIO_USER_PREFIX}nic.sock")]
    MissingSocket,
    /// The name came from [`DEVICE_VARIABLE`], and is no good.
    #[error("{DEVICE_VARIABLE}: {0}")]
    Variable(Box<Self>),
    /// `HUYGENS_MEMLOCK` is no good.
    #[error(
        "{MEMLOCK_VARIABLE}: {0:?} is not a limit; give kibibytes, as for `ulimit -l`, or unlimited"
    )]
    BadLockLimit(String),
    /// [`SEED_VARIABLE`] is no good.
    #[error("{SEED_VARIABLE}: {0}")]
    BadSeed(huygens_config::BadValue),
    /// [`FINDINGS_VARIABLE`] is no good.
    #[error("{FINDINGS_VARIABLE}: {0}")]
    BadFindingsFile(BusError),
    /// The simulator's file is no good, or a variable that overrides it.
    #[error(transparent)]
    Description(#[from] huygens_config::Error),
    /// The simulator was left out of this build.
    #[error("this build has no simulator; rebuild it with the cargo feature \"sim\"")]
    SimulatorNotBuilt,
    /// The kernel would not hand the card over, or its address is no good.
    #[error(transparent)]
    Kernel(#[from] KernelError),
    /// The NIC failed, or cannot do what was asked.
    #[error(transparent)]
    Driver(#[from] huygens_driver::Error),
    /// The backend failed.
    #[error(transparent)]
    Bus(#[from] BusError),
}

impl OpenError {
    /// Whether the name is good, and it is the device or its host that must change.
    pub fn is_about_the_device(&self) -> bool {
        match self {
            Self::Kernel(KernelError::NotAnAddress(_) | KernelError::NoSuchFunction(_))
            | Self::Bus(BusError::Listen { .. }) => false,
            Self::Kernel(error) => !matches!(error, KernelError::NotCassini { .. }),
            Self::Hosted(error) => !matches!(
                error,
                huygens_cxi::OpenError::NoSuchDevice(_) | huygens_cxi::OpenError::Grant(_)
            ),
            other => matches!(other, Self::Bus(_) | Self::Driver(_)),
        }
    }
}

impl FromStr for DeviceName {
    type Err = OpenError;

    fn from_str(name: &str) -> Result<Self, OpenError> {
        match name.trim().to_ascii_lowercase().as_str() {
            "sim" => Ok(Self::Simulator),
            "sim:strict" => Ok(Self::StrictSimulator),
            VFIO_USER_PREFIX => Err(OpenError::MissingSocket),
            other if other.starts_with(VFIO_USER_PREFIX) => {
                Ok(Self::VfioUser(name.trim()[VFIO_USER_PREFIX.len()..].into()))
            }
            other if other.starts_with(VFIO_PREFIX) => {
                Ok(Self::Vfio(other[VFIO_PREFIX.len()..].parse()?))
            }
            other if other.starts_with(SIMULATOR_PREFIX) && other.contains(['.', '/']) => {
                Ok(Self::DescribedSimulator(name.trim()[SIMULATOR_PREFIX.len()..].into()))
            }
            other => (other.strip_prefix(HOSTED_PREFIX).and_then(|number| number.parse().ok()))
                .map(Self::Hosted)
                .ok_or_else(|| OpenError::UnknownName(name.into())),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simulator => formatter.write_str("sim"),
            Self::StrictSimulator => formatter.write_str("sim:strict"),
            Self::DescribedSimulator(file) => {
                write!(formatter, "{SIMULATOR_PREFIX}{}", file.display())
            }
            Self::Vfio(address) => write!(formatter, "{VFIO_PREFIX}{address}"),
            Self::VfioUser(socket) => write!(formatter, "{VFIO_USER_PREFIX}{}", socket.display()),
            Self::Hosted(number) => write!(formatter, "{HOSTED_PREFIX}{number}"),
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

    /// Whether it is real hardware whose registers are ours, so that a wrong store could harm it.
    pub fn is_card(&self) -> bool {
        matches!(self, Self::Vfio(_))
    }

    /// Opens the device. A simulated one joins `fabric`, or else the one in [`FABRIC_VARIABLE`],
    /// or else the user's default fabric.
    ///
    /// # Errors
    /// If the backend is not built or fails, or a variable is not valid.
    pub fn open(&self, fabric: Option<&OsStr>) -> Result<Bus, OpenError> {
        self.open_simulating(Chip::Cassini1, fabric)
    }

    #[cfg_attr(not(feature = "sim"), expect(unused_variables, reason = "nothing is simulated"))]
    fn open_simulating(&self, chip: Chip, fabric: Option<&OsStr>) -> Result<Bus, OpenError> {
        let fabric = fabric.map(OsString::from).or_else(|| variable(FABRIC_VARIABLE));
        let bus = match self {
            Self::Vfio(address) => kernel::open(*address)?,
            Self::VfioUser(socket) => huygens_vfio::user::open(socket)?,
            Self::Hosted(number) => return Err(OpenError::NoRegisters(*number)),
            #[cfg(feature = "sim")]
            simulated => simulator::open(simulated, chip, &fabric.unwrap_or_default())?,
            #[cfg(not(feature = "sim"))]
            _ => return Err(OpenError::SimulatorNotBuilt),
        };
        record(&bus.findings)?;
        Ok(bus)
    }

    /// Opens the device as [`Self::open`] does, and gets it ready to make objects. One that is
    /// simulated in this process is a `chip`, unless its file names another.
    ///
    /// # Errors
    /// Also if it fails, or cannot do what `options` ask.
    pub fn open_nic(
        &self,
        chip: Chip,
        fabric: Option<&OsStr>,
        options: &NicOptions,
    ) -> Result<Arc<dyn Nic>, OpenError> {
        Ok(match self {
            Self::Hosted(number) => Arc::new(open_hosted(*number, options)?),
            _ => Arc::new(Driven::open(self.open_simulating(chip, fabric)?, options)?),
        })
    }
}

fn open_hosted(device: u32, options: &NicOptions) -> Result<Hosted, OpenError> {
    let text = |name: &str| variable(name).map(|value| value.to_string_lossy().into_owned());
    let library = variable(LIBCXI_VARIABLE).map(PathBuf::from);
    let opened = Grant::read(device, text)
        .and_then(|grant| Hosted::open(&huygens_cxi::Settings { device, library, grant }, options));
    let nic = opened.map_err(|error| match error {
        huygens_cxi::OpenError::Nic(error) => OpenError::Driver(error),
        other => OpenError::Hosted(other),
    })?;
    record(&nic.host().findings).map(|()| nic)
}

fn record(findings: &Findings) -> Result<(), OpenError> {
    let copy = |path: OsString| findings.copy_to_file(Path::new(&path));
    variable(FINDINGS_VARIABLE).map_or(Ok(()), copy).map_err(OpenError::BadFindingsFile)
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}
