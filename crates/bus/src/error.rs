//! What can go wrong at the seam.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use huygens_cassini::{AddressSpaceId, InterruptVector, NodeId};

/// A failure of the host, the IOMMU or the fabric.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BusError {
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being done.
        action: &'static str,
        /// The kernel's answer.
        cause: io::Error,
    },
    /// The host would not give the memory.
    #[error("cannot allocate {bytes} bytes: {cause}; ask for less")]
    OutOfMemory {
        /// The size asked for.
        bytes: usize,
        /// The kernel's answer.
        cause: io::Error,
    },
    /// No free range of bus addresses is large enough.
    #[error("no {bytes} contiguous bytes of bus address space are free; close some regions")]
    OutOfBusAddresses {
        /// The size asked for.
        bytes: u64,
    },
    /// The IOMMU holds as many mappings as it can.
    #[error("the IOMMU already holds its limit of {limit} mappings; use fewer, larger regions")]
    MappingLimit {
        /// The limit.
        limit: usize,
    },
    /// Pinning the memory would take the process over `RLIMIT_MEMLOCK`.
    #[error(
        "cannot pin {wanted} bytes: the locked-memory limit is {limit}, and {locked} are in use; raise `ulimit -l`, or close some regions"
    )]
    LockedMemoryLimit {
        /// The size asked for.
        wanted: u64,
        /// What the process has pinned or locked.
        locked: u64,
        /// The limit, in bytes.
        limit: u64,
    },
    /// The kernel would not pin the memory, and answered `EFAULT`.
    #[error(
        "cannot pin {bytes} bytes at {address:#x}: they are not all mapped, are read-only, or are a shared mapping of a disk file; register such memory read-only, or copy it"
    )]
    Unpinnable {
        /// Where the memory starts in this process.
        address: u64,
        /// Its size.
        bytes: usize,
    },
    /// The IOMMU refused a mapping or its removal.
    #[error("the IOMMU refused {bytes} bytes at bus address {address:#x}: {cause}")]
    MappingRefused {
        /// The first bus address.
        address: u64,
        /// The size.
        bytes: u64,
        /// The error number that the kernel gives for this.
        cause: io::Error,
    },
    /// Another device's memory cannot be used.
    #[error("cannot use {bytes} bytes at offset {offset} of the peer's memory: {problem}")]
    PeerMemory {
        /// Where they start in the descriptor.
        offset: u64,
        /// The size asked for.
        bytes: usize,
        /// What is wrong, and what to change.
        problem: String,
    },
    /// The file that findings are to go to cannot be used.
    #[error("cannot write findings to {}: {cause}", path.display())]
    FindingsFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: io::Error,
    },
    /// A socket on which a device is served, or is to be, cannot be used.
    #[error("socket {}: {problem}", path.display())]
    Socket {
        /// Its file.
        path: PathBuf,
        /// What is wrong, and what to change.
        problem: String,
    },
    /// The backend's IOMMU does not answer translation requests.
    #[error(
        "this backend has no ATS (VFIO gives a process no PASID); use page tables or pass-through"
    )]
    NoTranslationServices,
    /// The IOMMU has not given out this PASID.
    #[error("PASID {0} is not bound; bind an address space first")]
    NoSuchAddressSpace(AddressSpaceId),
    /// The device did not complete an ATS invalidation.
    #[error("the device did not complete an invalidation within {0:?}; reset it")]
    InvalidationTimeout(std::time::Duration),
    /// The caller is a child of the process that opened the device.
    #[error("this object belongs to the parent process; open a new device after a fork")]
    Inherited,
    /// The simulated process that opened the device is gone.
    #[error("this object's node was killed or lost its power; start the node again")]
    ProcessEnded,
    /// The function has no such interrupt.
    #[error("the device has no interrupt vector {0}")]
    NoSuchVector(InterruptVector),
    /// Another NIC has this address.
    #[error("node id {0} is already in use on this fabric; choose another, or another fabric")]
    NodeIdInUse(NodeId),
    /// The address is not one that a NIC can have.
    #[error("node id {0} is a multicast address; choose a lower one")]
    NodeIdNotUnicast(NodeId),
    /// The peer is on a fabric that this NIC is not cabled to.
    #[error("node {0} is on another fabric; give both processes the same HUYGENS_FABRIC")]
    OtherFabric(NodeId),
    /// The peer is on this fabric, but is cabled in a way that this NIC is not.
    #[error("there is no route to node {node}: {problem}")]
    NoRoute {
        /// The peer.
        node: NodeId,
        /// What differs, and what to change.
        problem: &'static str,
    },
    /// NICs on two hosts have one address.
    #[error(
        "node id {node} is in use on both {} and {}; open one of the two again, or give each NIC its own HUYGENS_NODE",
        hosts[0], hosts[1]
    )]
    NodeIdClash {
        /// The address.
        node: NodeId,
        /// The hosts.
        hosts: [IpAddr; 2],
    },
    /// A TCP cable cannot listen where it was told to.
    #[error("cannot listen on {address}: {problem}")]
    Listen {
        /// The host's address.
        address: IpAddr,
        /// What is wrong, and what to change.
        problem: String,
    },
    /// The switch cannot meet a reservation.
    #[error("the switch has {free} {what} left for this NIC, not {wanted}")]
    SwitchFull {
        /// What it lacks.
        what: &'static str,
        /// How many were asked for.
        wanted: usize,
        /// How many it has.
        free: usize,
    },
}

impl BusError {
    /// For `map_err`: names what a failed system call was meant to do.
    pub fn during<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action, cause: cause.into() }
    }
}
