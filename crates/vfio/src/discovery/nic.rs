//! What is known of one function.

use std::fmt;

use huygens_cassini::Chip;
use huygens_cassini::pci::PciId;

use super::{Cpu, CpuSet, PciAddress};

/// A virtual function of a Cassini 1 has the same ids as its physical function.
const CASSINI2_VIRTUAL_FUNCTION: PciId = PciId { vendor: 0x1590, device: 0x0372 };

/// A NUMA node, by the kernel's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NumaNode(pub u32);

/// A set of functions that the IOMMU cannot tell apart, by the kernel's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IommuGroup(pub u32);

/// The speed of a PCIe link.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PcieLink {
    /// What it carries each way, after line coding.
    pub gigabytes_per_second: f64,
    /// The rate of one lane. hwloc does not record it.
    pub gigatransfers_per_second: Option<f64>,
    /// Its width. hwloc does not record it.
    pub lanes: Option<u8>,
}

/// Lower is nearer. Only distances from one source can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Distance {
    Local,
    Remote(usize),
    Unknown,
}

/// One PCI function of a Cassini. What its source does not tell is `None`, or empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Nic {
    pub(super) pci_address: PciAddress,
    pub(super) chip: Chip,
    pub(super) is_virtual_function: bool,
    pub(super) driver: Option<String>,
    pub(super) iommu_group: Option<IommuGroup>,
    pub(super) link: Option<PcieLink>,
    pub(super) fastest_link: Option<PcieLink>,
    pub(super) numa_node: Option<NumaNode>,
    pub(super) nearby_cpus: CpuSet,
    pub(super) distances: Vec<(Distance, CpuSet)>,
}

impl Nic {
    /// A function of which only the ids are known, if they are a Cassini's.
    pub(super) fn identify(pci_address: PciAddress, id: PciId) -> Option<Self> {
        let is_virtual_function = id == CASSINI2_VIRTUAL_FUNCTION;
        Some(Self {
            pci_address,
            chip: if is_virtual_function { Chip::Cassini2 } else { Chip::from_pci_id(id)? },
            is_virtual_function,
            driver: None,
            iommu_group: None,
            link: None,
            fastest_link: None,
            numa_node: None,
            nearby_cpus: CpuSet::default(),
            distances: Vec::new(),
        })
    }

    /// The name to open it by, such as `vfio:0000:41:00.0`. A virtual function has none: it lacks
    /// the registers that the driver needs.
    pub fn device_name(&self) -> Option<String> {
        (!self.is_virtual_function).then(|| format!("vfio:{}", self.pci_address))
    }

    /// Where it sits on PCI.
    pub fn pci_address(&self) -> PciAddress {
        self.pci_address
    }

    /// Its generation.
    pub fn chip(&self) -> Chip {
        self.chip
    }

    /// Whether it is an SR-IOV virtual function.
    pub fn is_virtual_function(&self) -> bool {
        self.is_virtual_function
    }

    /// The kernel driver that it is bound to.
    pub fn driver(&self) -> Option<&str> {
        self.driver.as_deref()
    }

    /// Its IOMMU group.
    pub fn iommu_group(&self) -> Option<IommuGroup> {
        self.iommu_group
    }

    /// Its PCIe link, as trained.
    pub fn link(&self) -> Option<PcieLink> {
        self.link
    }

    /// The fastest PCIe link that it is capable of.
    pub fn fastest_link(&self) -> Option<PcieLink> {
        self.fastest_link
    }

    /// The NUMA node that it is attached to.
    pub fn numa_node(&self) -> Option<NumaNode> {
        self.numa_node
    }

    /// The CPUs nearest to it.
    pub fn nearby_cpus(&self) -> &CpuSet {
        &self.nearby_cpus
    }

    pub(super) fn distance_to(&self, cpu: Cpu) -> Distance {
        let around = self.distances.iter().filter(|(_, cpus)| cpus.contains(cpu));
        around.map(|(distance, _)| *distance).min().unwrap_or(Distance::Unknown)
    }
}

impl fmt::Display for PcieLink {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(rate), Some(lanes)) = (self.gigatransfers_per_second, self.lanes) {
            write!(formatter, "{rate} GT/s x{lanes}, ")?;
        }
        write!(formatter, "{:.1} GB/s", self.gigabytes_per_second)
    }
}

impl fmt::Display for NumaNode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Display for IommuGroup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
