//! Another device's memory, by descriptor and offset.

use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;

use nix::sys::stat::{SFlag, fstat};
use nix::unistd::{SysconfVar, sysconf};

use crate::sealed::cannot_shrink;
use crate::{BusError, Memory, PAGE_BYTES};

impl Memory {
    /// Part of what another device has exported as `file`. It is mapped, since VFIO takes only
    /// addresses.
    ///
    /// # Errors
    /// If the range is empty or reaches past the end, or `file` cannot be mapped.
    pub fn of_peer(file: BorrowedFd<'_>, offset: u64, bytes: usize) -> Result<Self, BusError> {
        let refuse = |problem: String| BusError::PeerMemory { offset, bytes, problem };
        let size = size_of_file(file).unwrap_or(i64::MAX.cast_unsigned());
        let outside = || refuse(format!("it has {size} bytes; ask for one or more of those"));
        offset
            .checked_add(bytes as u64)
            .filter(|&end| offset < end && end <= size)
            .ok_or_else(outside)?;

        let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten();
        let lead = offset % page.map_or(PAGE_BYTES as u64, i64::cast_unsigned);
        let length = NonZeroUsize::new(lead as usize + bytes).ok_or_else(outside)?;
        // A device's server takes a file only if it cannot shrink.
        let keep =
            |file: BorrowedFd<'_>| file.try_clone_to_owned().ok().filter(|_| cannot_shrink(file));
        let pages = Self::map_file(file, offset - lead, length, true, keep).map_err(|cause| {
            refuse(format!("{cause}; give a descriptor that can be mapped for reading and writing"))
        })?;
        pages.part(lead as usize, bytes).ok_or_else(outside)
    }
}

/// A device that tells no size checks the range itself when it is mapped.
fn size_of_file(file: BorrowedFd<'_>) -> Option<u64> {
    let status = fstat(file).ok()?;
    let is_regular = SFlag::from_bits_truncate(status.st_mode) & SFlag::S_IFMT == SFlag::S_IFREG;
    Some(status.st_size.cast_unsigned()).filter(|&size| is_regular || size > 0)
}
