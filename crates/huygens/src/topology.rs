//! The cards of a host, and which is nearest.

use std::path::Path;

use huygens_vfio::discovery::{self, Cpu, DiscoveryError, Nic, SystemTree};

use crate::error::{Classify, Lift};
use crate::{Error, ErrorKind};

/// The Cassinis of a host. Listing them opens none, and needs no privilege.
///
/// ```no_run
/// use huygens::{Domain, Nic, Topology};
///
/// let name = Topology::discover()?.nearest().and_then(Nic::device_name);
/// let domain = Domain::builder().device(name.as_deref().unwrap_or("sim")).open()?;
/// # Ok::<(), huygens::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Topology(Vec<Nic>);

impl Topology {
    /// Asks the kernel. A host with no card has an empty topology.
    ///
    /// # Errors
    /// If sysfs cannot be read.
    pub fn discover() -> Result<Self, Error> {
        Self::discover_under("/")
    }

    /// Like [`Self::discover`], where sysfs is the folder `sys` in `root`.
    ///
    /// # Errors
    /// If sysfs cannot be read.
    pub fn discover_under(root: impl AsRef<Path>) -> Result<Self, Error> {
        discovery::from_sysfs(&SystemTree::at(root.as_ref())).map(Self).lift()
    }

    /// Reads a file from `lstopo --whole-io --of xml`. It tells no drivers and no IOMMU groups.
    ///
    /// # Errors
    /// If the file cannot be read or is no such topology. The message has the line.
    pub fn from_hwloc(file: impl AsRef<Path>) -> Result<Self, Error> {
        discovery::from_hwloc(file.as_ref()).map(Self).lift()
    }

    /// Every function, virtual ones too, by PCI address.
    pub fn nics(&self) -> &[Nic] {
        &self.0
    }

    /// The NIC [nearest to](Self::nearest_to) the CPU that runs the calling thread. Pin the thread
    /// first, or the answer may not last.
    pub fn nearest(&self) -> Option<&Nic> {
        self.nearest_to(Cpu::current().unwrap_or(Cpu(0)))
    }

    /// The physical function nearest to `cpu`, if there is one. If any is bound to vfio-pci, only
    /// those count. NICs that are equally near are shared out by the CPU's number.
    pub fn nearest_to(&self, cpu: Cpu) -> Option<&Nic> {
        discovery::nearest(&self.0, cpu)
    }
}

impl Classify for DiscoveryError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Hwloc { .. } => ErrorKind::InvalidInput,
            _ => ErrorKind::Device,
        }
    }
}
