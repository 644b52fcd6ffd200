//! Why a card could not be opened.

use std::io;
use std::path::PathBuf;

use huygens_bus::BusError;
use huygens_cassini::pci::PciId;

use super::PciAddress;

/// A failure to get a card from the kernel.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KernelError {
    /// The text is not a PCI address.
    #[error("{0:?} is not a PCI address; write it as `lspci -D` does, such as 0000:41:00.0")]
    NotAnAddress(String),
    /// Nothing is there.
    #[error("there is no PCI function at {0}; `lspci -D` lists them")]
    NoSuchFunction(PciAddress),
    /// Something else is there.
    #[error("{address} is {id}, not a Cassini (17db:0501 or 1590:0371); check the address")]
    NotCassini {
        /// Where.
        address: PciAddress,
        /// What it is.
        id: PciId,
    },
    /// BAR 0 is not a physical function's.
    #[error("BAR 0 of {address} has {bytes} bytes, not 2 GiB; use the card's physical function")]
    NotPhysicalFunction {
        /// Where.
        address: PciAddress,
        /// The size of its BAR.
        bytes: u64,
    },
    /// The function has no IOMMU group.
    #[error("{0} is not behind an IOMMU; enable it in the firmware and with intel_iommu=on")]
    NoIommu(PciAddress),
    /// Another driver has the function, or none has.
    #[error(
        "{address} is bound to {driver}; bind it to vfio-pci with `driverctl set-override {address} vfio-pci`"
    )]
    NotBound {
        /// Where.
        address: PciAddress,
        /// The driver's name.
        driver: String,
    },
    /// Another function in the IOMMU group has a kernel driver.
    #[error("IOMMU group {0} is not viable; bind every function in it to vfio-pci")]
    GroupNotViable(u32),
    /// Someone has the card's group open.
    #[error(
        "{address} is held by {holder}; a card has one user at a time, so close it there first"
    )]
    Held {
        /// Where.
        address: PciAddress,
        /// Who, as far as `/proc` tells.
        holder: String,
    },
    /// A device file could not be opened.
    #[error(
        "cannot open {}: {cause}; load vfio-pci, and let this user read and write that file",
        path.display()
    )]
    CannotOpen {
        /// The file.
        path: PathBuf,
        /// The kernel's answer.
        cause: io::Error,
    },
    /// A BAR could not be mapped through sysfs.
    #[error(
        "cannot map {}: {cause}; it needs root, a kernel that is not locked down, and on some kernels iomem=relaxed",
        path.display()
    )]
    CannotObserve {
        /// The BAR's file.
        path: PathBuf,
        /// The kernel's answer.
        cause: String,
    },
    /// The kernel lacks the IOMMU interface.
    #[error("the kernel has no type 1 IOMMU for VFIO; run `modprobe vfio_iommu_type1`")]
    NoType1,
    /// A later step failed.
    #[error(transparent)]
    Bus(#[from] BusError),
}
