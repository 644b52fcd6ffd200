//! The container: the IOMMU domain, and the memory that is mapped in it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::sync::Mutex;

use huygens_bus::{BusAddress, BusError, DmaAccess, IommuLimits, Memory, lock};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};

use super::{info, ioctl};

#[derive(Debug)]
pub(super) struct Container {
    file: File,
    pub(super) limits: IommuLimits,
    /// Held across each system call, so that it always agrees with the kernel.
    mapped: Mutex<BTreeMap<BusAddress, Memory>>,
}

impl Container {
    /// `file` has its group and its IOMMU type, and no mappings.
    pub(super) fn new(file: File) -> Result<Self, BusError> {
        let limits = ioctl::iommu_info(&file)
            .and_then(|info| info::iommu_limits(&info).ok_or(Errno::EPROTO))
            .map_err(BusError::during("read the IOMMU's limits"))?;
        Ok(Self { file, limits, mapped: Mutex::default() })
    }

    #[expect(unsafe_code, reason = "lets the device reach memory")]
    pub(super) fn map(
        &self,
        address: BusAddress,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<(), BusError> {
        let page_bytes = self.limits.page_bytes;
        let mut mapped = lock(&self.mapped);
        // SAFETY: the handle stays in `mapped` until the kernel has removed the mapping.
        unsafe { ioctl::map(&self.file, address, memory, page_bytes, access) }
            .map_err(|cause| self.explain(cause, address, memory))?;
        mapped.insert(address, memory.clone());
        Ok(())
    }

    fn explain(&self, cause: Errno, address: BusAddress, memory: &Memory) -> BusError {
        let bytes = memory.covering_bytes(self.limits.page_bytes);
        match cause {
            Errno::ENOSPC => Some(BusError::MappingLimit { limit: self.limits.max_mappings }),
            Errno::ENOMEM => exceeded_lock_limit(bytes),
            Errno::EFAULT => {
                Some(BusError::Unpinnable { address: memory.address(), bytes: memory.len() })
            }
            _ => None,
        }
        .unwrap_or_else(|| refusal(address, bytes, cause))
    }

    pub(super) fn unmap(&self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        let mut mapped = lock(&self.mapped);
        let size = mapped.get(&address).map(|memory| memory.covering_bytes(self.limits.page_bytes));
        // The kernel would also take a range that holds several mappings, or none.
        if size != Some(bytes) {
            return Err(refusal(address, bytes, Errno::EINVAL));
        }
        match ioctl::unmap(&self.file, address, bytes) {
            Ok(removed) if removed == bytes => {
                mapped.remove(&address);
                Ok(())
            }
            Ok(removed) => {
                let cause = io::Error::other(format!("it removed {removed} bytes"));
                Err(refusal(address, bytes, cause))
            }
            Err(cause) => Err(refusal(address, bytes, cause)),
        }
    }

    /// Removes what is still mapped. Closing would not, while a child has the descriptor.
    pub(super) fn unmap_all(&self) {
        let remaining = lock(&self.mapped).clone();
        for (address, memory) in remaining {
            if let Err(error) = self.unmap(address, memory.covering_bytes(self.limits.page_bytes)) {
                tracing::warn!("leaking memory that the device may still reach: {error}");
                std::mem::forget(memory);
            }
        }
    }
}

fn refusal(address: BusAddress, bytes: u64, cause: impl Into<io::Error>) -> BusError {
    BusError::MappingRefused { address: address.0, bytes, cause: cause.into() }
}

/// The kernel gives one error number for this limit and for a real lack of memory.
fn exceeded_lock_limit(wanted: u64) -> Option<BusError> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes = status.lines().find_map(|line| {
        line.strip_prefix("VmLck:")?.split_whitespace().next()?.parse::<u64>().ok()
    });
    let locked = kibibytes.unwrap_or(0) * 1024;
    (locked.saturating_add(wanted) > limit).then_some(BusError::LockedMemoryLimit {
        wanted,
        locked,
        limit,
    })
}
