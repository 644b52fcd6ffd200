//! The peer's side: one run on libfabric's shm provider.
//!
//! The bench executes itself twice, as initiator and as target. Each worker prints a line saying
//! where it can be reached, reads the other's, does its part, and exits once its input closes.

mod abi;
mod initiator;
mod libfabric;
mod memory;
mod target;
mod worker;

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fmt, fs};

use anyhow::{Context, Result};

pub(crate) use self::libfabric::Libfabric;
pub(crate) use self::worker::{Role, cores, work};
use crate::child::Child;
use crate::measure::Measure;

const DISABLE_CMA: &str = "FI_SHM_DISABLE_CMA";

/// Whether shm may copy with `process_vm_readv` and `process_vm_writev`. Neither choice is the
/// faster one everywhere.
#[derive(Clone, Copy)]
pub(crate) enum Setting {
    Default,
    WithoutCma,
}

impl fmt::Display for Setting {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => write!(formatter, "default"),
            Self::WithoutCma => write!(formatter, "{DISABLE_CMA}=1"),
        }
    }
}

/// Returns the run's median, in the measure's unit.
pub(crate) fn run(measure: Measure, setting: Setting, libfabric: &Path) -> Result<f64> {
    // Declared before the workers, and so dropped once they are dead.
    let _files = [Role::Initiator, Role::Target].map(EndpointFile::of);
    let mut initiator = spawn(Role::Initiator, measure, setting, libfabric)?;
    let mut target = spawn(Role::Target, measure, setting, libfabric)?;

    let (initiator_contact, target_contact) = (initiator.receive()?, target.receive()?);
    target.send(&initiator_contact)?;
    initiator.send(&target_contact)?;

    let figure = initiator.receive()?;
    target.finish()?;
    initiator.finish()?;
    figure.parse().with_context(|| format!("the initiator printed {figure:?}, not a number"))
}

fn spawn(role: Role, measure: Measure, setting: Setting, libfabric: &Path) -> Result<Child> {
    let mut command = Command::new(env::current_exe().context("cannot find the bench's own path")?);
    command.args(["--bench", "--worker", role.name(), &measure.to_string()]);
    command.arg("--libfabric").arg(libfabric).env("FI_PROVIDER", "shm");
    match setting {
        Setting::Default => command.env_remove(DISABLE_CMA),
        Setting::WithoutCma => command.env(DISABLE_CMA, "1"),
    };
    Child::spawn(format!("the {}", role.name()), command)
}

/// Removes the file behind a worker's endpoint, which a killed worker leaves.
struct EndpointFile(PathBuf);

impl EndpointFile {
    fn of(role: Role) -> Self {
        Self(Path::new("/dev/shm").join(role.endpoint_name(process::id())))
    }
}

impl Drop for EndpointFile {
    fn drop(&mut self) {
        // After a clean exit the file is already gone.
        let _ = fs::remove_file(&self.0);
    }
}
