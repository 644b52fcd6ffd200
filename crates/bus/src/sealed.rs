//! Memory that can be shared with a process that is not trusted.

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::fstat;
use nix::unistd::ftruncate;

use crate::{BusError, Memory, PAGE_BYTES};

/// Zeroed memory that can be passed to a peer, and whose size can no longer change.
///
/// # Errors
/// If the process is out of descriptors, or no file can be that large.
pub fn sealed_file(bytes: NonZeroUsize) -> nix::Result<OwnedFd> {
    let file = memfd_create(c"huygens", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
    ftruncate(&file, bytes.get().try_into().map_err(|_| Errno::EFBIG)?)?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}

pub(crate) fn cannot_shrink(file: impl AsFd) -> bool {
    let seals = fcntl(file, FcntlArg::F_GET_SEALS).map(SealFlag::from_bits_truncate);
    seals.is_ok_and(|seals| seals.contains(SealFlag::F_SEAL_SHRINK))
}

impl Memory {
    /// Fresh zeroed memory in a [file](Self::file) of whole pages, whose size cannot change.
    ///
    /// # Errors
    /// If the process is out of descriptors, or the host of memory.
    pub fn shareable(bytes: usize) -> Result<Self, BusError> {
        let too_large = |cause: Errno| BusError::OutOfMemory { bytes, cause: cause.into() };
        // A file takes any size, so private memory is asked whether the host could give that much.
        drop(Self::zeroed(bytes)?);
        let size = bytes.max(1).checked_next_multiple_of(PAGE_BYTES).and_then(NonZeroUsize::new);
        let size = size.ok_or(Errno::EFBIG).map_err(too_large)?;
        let file =
            sealed_file(size).map_err(BusError::during("create a memfd (see `ulimit -n`)"))?;
        Self::owning_file(file, size)?.part(0, bytes).ok_or_else(|| too_large(Errno::EFBIG))
    }

    /// Maps part of a peer's file, unless the peer could make it too short and so kill us.
    ///
    /// # Errors
    /// If the file is not sealed against shrinking, is too short, or cannot be mapped.
    pub fn sealed(file: impl AsFd, offset: usize, bytes: usize) -> Result<Self, BusError> {
        let is_sealed = cannot_shrink(&file);
        let size = fstat(&file).ok().and_then(|status| usize::try_from(status.st_size).ok());
        let end = offset.checked_add(bytes).filter(|&end| is_sealed && Some(end) <= size);
        let whole = end.and_then(NonZeroUsize::new).map(|end| Self::shared(&file, end));
        whole.transpose()?.and_then(|whole| whole.part(offset, bytes)).ok_or_else(|| {
            let cause = io::Error::other("its file is too short, or may become so");
            BusError::System { action: "map a peer's memory", cause }
        })
    }
}
