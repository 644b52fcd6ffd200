//! Finding the Cassinis of a host, and what is near each.

mod cpus;
mod hwloc;
mod nic;
mod sysfs;
mod tree;

use std::io;
use std::path::{Path, PathBuf};

pub use cpus::{Cpu, CpuSet};
pub use nic::{IommuGroup, Nic, NumaNode, PcieLink};
pub use tree::SystemTree;

pub use crate::kernel::PciAddress;

/// The kernel driver that lends a function to a process.
pub const VFIO_DRIVER: &str = "vfio-pci";

/// Why the NICs could not be listed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiscoveryError {
    /// The kernel's list of PCI functions is there, but cannot be read.
    #[error("cannot list {}: {cause}; mount sysfs, or give an hwloc topology", path.display())]
    Sysfs {
        /// The folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The topology cannot be read or understood.
    #[error("{}: {problem}; write a topology with `lstopo --whole-io --of xml`", path.display())]
    Hwloc {
        /// The file.
        path: PathBuf,
        /// What is wrong, and on which line.
        problem: String,
    },
}

/// The Cassini functions that sysfs lists, by address.
///
/// # Errors
/// If the list of PCI functions exists and cannot be read.
pub fn from_sysfs(tree: &SystemTree) -> Result<Vec<Nic>, DiscoveryError> {
    sysfs::nics(tree).map(by_address)
}

/// The Cassini functions in an XML topology of hwloc 1, 2 or 3, by address.
///
/// # Errors
/// If the file cannot be read, or is not such a topology.
pub fn from_hwloc(path: &Path) -> Result<Vec<Nic>, DiscoveryError> {
    let nics = hwloc::read(path).and_then(|text| hwloc::nics(&text));
    nics.map(by_address).map_err(|problem| DiscoveryError::Hwloc { path: path.into(), problem })
}

fn by_address(mut nics: Vec<Nic>) -> Vec<Nic> {
    nics.sort_by_key(Nic::pci_address);
    nics
}

/// The physical function nearest to `cpu`. If any is bound to vfio-pci, only those count. NICs
/// that are equally near are shared out by the CPU's number.
pub fn nearest(nics: &[Nic], cpu: Cpu) -> Option<&Nic> {
    let rank = |nic: &Nic| (nic.driver() != Some(VFIO_DRIVER), nic.distance_to(cpu));
    let offered = || nics.iter().filter(|nic| !nic.is_virtual_function());
    let best = offered().map(rank).min()?;
    let equals: Vec<_> = offered().filter(|nic| rank(nic) == best).collect();
    Some(equals[cpu.0 as usize % equals.len()])
}
