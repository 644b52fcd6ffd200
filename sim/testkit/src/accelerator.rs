//! A device with memory of its own, for testing programs that register such memory.
//!
//! It stands for no real GPU. It has the three things that an importer sees of one: addresses that
//! the CPU cannot follow, an export by descriptor and offset, and a notice before memory goes.

use std::fs::File;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use huygens::{Domain, PeerMemory, Region, Registration};
use huygens_bus::{RangeAllocator, lock, sealed_file};

/// No CPU can address this.
const FIRST_ADDRESS: u64 = 1 << 62;
/// Less than a page, so that buffers share pages.
const ALIGNMENT: u64 = 256;

/// A modelled accelerator. Clones refer to the same one.
///
/// ```
/// use huygens::{Access, ErrorKind};
/// use huygens_sim_testkit::{Accelerator, Cluster};
///
/// let domain = Cluster::new(1).add_node()?;
/// let buffer = Accelerator::new(1 << 20)?.allocate(4096)?;
/// let region = buffer.register(&domain, Access::REMOTE_WRITE)?;
/// let (remote, mut endpoint) = (domain.connect(&region.descriptor())?, domain.endpoint()?);
///
/// endpoint.inject(b"tensor", remote.at_address(buffer.address())?)?;
/// assert_eq!(buffer.download(0..6)?, b"tensor");
///
/// drop(buffer);
/// assert_eq!(endpoint.inject(b"late", remote.at(0)).unwrap_err().kind(), ErrorKind::UnknownKey);
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Accelerator(Arc<Device>);

#[derive(Debug)]
struct Device {
    /// The model never maps it.
    memory: File,
    free: Mutex<RangeAllocator>,
}

/// Memory of an [`Accelerator`]. Dropping it gives the notices, and then lets the next buffer
/// have the same bytes.
pub struct AcceleratorBuffer {
    device: Arc<Device>,
    offsets: Range<u64>,
    notices: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl Accelerator {
    /// An accelerator with this much memory, which is zero at first.
    ///
    /// # Errors
    /// If that is none, or the process is out of descriptors.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let size = NonZeroUsize::new(bytes).ok_or(io::ErrorKind::InvalidInput)?;
        let free = Mutex::new(RangeAllocator::new(std::iter::once(0..bytes as u64)));
        Ok(Self(Arc::new(Device { memory: sealed_file(size)?.into(), free })))
    }

    /// Takes the lowest free bytes, with whatever they hold.
    ///
    /// # Errors
    /// If it has no such run of bytes.
    pub fn allocate(&self, bytes: usize) -> io::Result<AcceleratorBuffer> {
        let offsets = lock(&self.0.free).allocate(bytes as u64, ALIGNMENT).ok_or_else(|| {
            let message = format!("the accelerator has no {bytes} free bytes; drop some buffers");
            io::Error::new(io::ErrorKind::OutOfMemory, message)
        })?;
        Ok(AcceleratorBuffer { device: Arc::clone(&self.0), offsets, notices: Mutex::default() })
    }
}

impl AcceleratorBuffer {
    /// The accelerator's own address for the first byte.
    pub fn address(&self) -> u64 {
        FIRST_ADDRESS + self.offsets.start
    }

    /// The descriptor and the offset by which another device can be given it.
    pub fn export(&self) -> (BorrowedFd<'_>, u64) {
        (self.device.memory.as_fd(), self.offsets.start)
    }

    /// Has `notice` called before the memory is taken back. When it returns, no other device may
    /// be using the memory.
    pub fn on_revoke(&self, notice: impl FnOnce() + Send + 'static) {
        lock(&self.notices).push(Box::new(notice));
    }

    /// Makes a region of all of it, which is revoked when the buffer is dropped.
    ///
    /// # Errors
    /// As [`Domain::register_peer`].
    #[track_caller]
    pub fn register(
        &self,
        domain: &Domain,
        how: impl Into<Registration>,
    ) -> Result<Region, huygens::Error> {
        let (file, offset) = self.export();
        let memory =
            PeerMemory::from_descriptor(file, offset, (self.offsets.end - offset) as usize)?;
        let (region, revoker) = domain.register_peer(memory.at_address(self.address()), how)?;
        // The memory is out of the NIC's reach even if that fails.
        self.on_revoke(move || drop(revoker.revoke()));
        Ok(region)
    }

    /// Has the accelerator copy `bytes` from the host to `offset`.
    ///
    /// # Errors
    /// If that reaches outside the buffer.
    pub fn upload(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.device.memory.write_all_at(bytes, self.locate(offset, bytes.len())?)
    }

    /// Has the accelerator copy these bytes to the host.
    ///
    /// # Errors
    /// If they reach outside the buffer.
    pub fn download(&self, range: Range<usize>) -> io::Result<Vec<u8>> {
        let start = self.locate(range.start, range.len())?;
        let mut bytes = vec![0; range.len()];
        self.device.memory.read_exact_at(&mut bytes, start).map(|()| bytes)
    }

    fn locate(&self, offset: usize, length: usize) -> io::Result<u64> {
        let size = self.offsets.end - self.offsets.start;
        if offset.checked_add(length).is_none_or(|end| end as u64 > size) {
            let message = format!("{length} bytes at {offset} are not within a buffer of {size}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(self.offsets.start + offset as u64)
    }
}

impl Drop for AcceleratorBuffer {
    fn drop(&mut self) {
        lock(&self.notices).drain(..).for_each(|notice| notice());
        lock(&self.device.free).release(self.offsets.clone());
    }
}

impl fmt::Debug for AcceleratorBuffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "AcceleratorBuffer({:#x?})", self.offsets)
    }
}
