//! Memory that the NIC can reach.

use std::ops::{Bound, RangeBounds};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use huygens_bus::{DmaAccess, VolatileSlice};
use huygens_cassini::NicAddress;
use huygens_objects::Mapping;

use crate::exposure::Exposure;
use crate::placement::Placement;
use crate::{Domain, Error, ErrorKind, LocatingKey, RegionDescriptor};

/// Memory that can be the local buffer of an operation and, with rights, the target of peers'.
///
/// The NIC may write it at any time, so it is never lent as a slice: copy in and out.
///
/// Dropping it makes it unreachable to peers at once, also for a write that has begun.
/// Operations that were posted with it as their local buffer keep the memory until they complete.
///
/// ```
/// use huygens::{Access, Domain, ErrorKind};
///
/// let domain = Domain::open()?;
/// let region = domain.allocate(4096, Access::REMOTE_READ)?;
/// region.store_u64(8, 42)?;
///
/// // A peer can read it, until it is closed.
/// let (remote, copy) = (domain.connect(&region.descriptor())?, domain.allocate(8, Access::NONE)?);
/// let mut endpoint = domain.endpoint()?;
/// endpoint.get(&copy, remote.at(8))?;
/// assert_eq!(copy.load_u64(0)?, 42);
///
/// region.close()?;
/// assert_eq!(endpoint.get(&copy, remote.at(8)).unwrap_err().kind(), ErrorKind::UnknownKey);
/// # Ok::<(), huygens::Error>(())
/// ```
#[derive(Debug)]
pub struct Region {
    pub(crate) exposure: Option<Arc<Exposure>>,
    pub(crate) placement: Placement,
    /// What the NIC and the region's own methods may do, whatever the mapping allows.
    local_access: DmaAccess,
    descriptor: RegionDescriptor,
    pub(crate) locating_key: Option<LocatingKey>,
    domain: Domain,
}

/// Part of a [`Region`], as the local buffer of an operation. `&Region` converts to all of it.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'region> {
    region: &'region Region,
    span: Span,
}

/// A range of bytes as a caller gave it, which may lie outside its region or end before it starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl Span {
    #[inline]
    pub(crate) fn new(start: u64, length: u64) -> Self {
        Self { start, end: start.saturating_add(length) }
    }

    #[inline]
    pub(crate) fn from_bounds(start: Bound<u64>, end: Bound<u64>, region_length: u64) -> Self {
        let start = match start {
            Bound::Included(start) => start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match end {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => end,
            Bound::Unbounded => region_length,
        };
        Self { start, end }
    }

    /// Zero if it ends before it starts.
    pub(crate) fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub(crate) fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// Its length, if it lies within a `which` region of `region_length` bytes.
    #[inline(always)]
    pub(crate) fn length_within(self, region_length: u64, which: &str) -> Result<u64, Error> {
        let Self { start, end } = self;
        if start <= end && end <= region_length {
            Ok(end - start)
        } else {
            Err(self.out_of_bounds(region_length, which))
        }
    }

    #[cold]
    fn out_of_bounds(self, region_length: u64, which: &str) -> Error {
        let Self { start, end } = self;
        let message = format_args!(
            "bytes {start}..{end} are not within the {which} region, which has {region_length}"
        );
        Error::new(ErrorKind::OutOfBounds, message)
    }
}

/// Not left to the last handle to the exposure, which a [`Revoker`](crate::Revoker) may hold.
impl Drop for Region {
    fn drop(&mut self) {
        match self.exposure.as_deref().map(Exposure::revoke) {
            Some(Err(error)) if self.domain.check_process().is_ok() => {
                tracing::warn!("cannot close a region: {error}");
            }
            _ => {}
        }
    }
}

impl Region {
    pub(crate) fn new(
        domain: &Domain,
        placement: Placement,
        descriptor: RegionDescriptor,
        exposure: Option<Exposure>,
        local_access: DmaAccess,
    ) -> Self {
        let exposure = exposure.map(Arc::new);
        let domain = domain.clone();
        Self { exposure, placement, local_access, descriptor, locating_key: None, domain }
    }

    pub(crate) fn domain(&self) -> &Domain {
        &self.domain
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.placement.memory.len()
    }

    /// Whether its size is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What a peer needs in order to reach it.
    pub fn descriptor(&self) -> RegionDescriptor {
        self.descriptor
    }

    /// What a peer needs besides a virtual address, if it was registered as
    /// [locatable](crate::Registration::locatable).
    pub fn locating_key(&self) -> Option<LocatingKey> {
        self.locating_key
    }

    /// Part of it, for an operation. Posting that fails if the range is not within the region.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_> {
        let widen = |bound: Bound<&usize>| bound.map(|&offset| offset as u64);
        let span = Span::from_bounds(
            widen(range.start_bound()),
            widen(range.end_bound()),
            self.descriptor.length,
        );
        Slice { region: self, span }
    }

    /// Copies from the region, starting at `offset`, until `into` is full.
    ///
    /// # Errors
    /// If that reaches outside the region, or the region is another device's memory.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        self.bytes(offset, into.len())?.copy_to(into);
        Ok(())
    }

    /// Copies `from` to the region at `offset`.
    ///
    /// # Errors
    /// As [`Self::read`], and if the region is read-only.
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<(), Error> {
        self.check_writable()?;
        self.bytes(offset, from.len())?.copy_from(from);
        Ok(())
    }

    /// Loads 8 bytes indivisibly. Seeing the value of a peer's atomic write also makes that
    /// endpoint's earlier successful writes to this domain visible, unless their ordering is
    /// [relaxed](crate::Registration::relaxed_ordering).
    ///
    /// # Errors
    /// As [`Self::read`], and if they are not aligned.
    #[inline]
    pub fn load_u64(&self, offset: usize) -> Result<u64, Error> {
        Ok(self.word(offset)?.load(Acquire))
    }

    /// Stores 8 bytes indivisibly, after this thread's earlier writes.
    ///
    /// # Errors
    /// As [`Self::write`], and if they are not aligned.
    #[inline]
    pub fn store_u64(&self, offset: usize, value: u64) -> Result<(), Error> {
        self.check_writable()?;
        self.word(offset)?.store(value, Release);
        Ok(())
    }

    /// Where it lies in this process, for code that accesses it in place at its own risk.
    /// Another device's memory gives a pointer to nothing.
    pub fn as_ptr(&self) -> NonNull<u8> {
        let memory = &self.placement.memory;
        if memory.is_peer() { NonNull::dangling() } else { memory.as_ptr() }
    }

    /// Like dropping it, but says whether the NIC confirmed that peers can no longer reach it.
    ///
    /// # Errors
    /// If the device has failed. The memory is unmapped all the same.
    pub fn close(self) -> Result<(), Error> {
        self.domain.check_process()?;
        self.exposure.as_deref().map_or(Ok(()), Exposure::revoke)
    }

    #[inline]
    fn check_writable(&self) -> Result<(), Error> {
        if self.local_access == DmaAccess::Read {
            let message = "the local region is read-only; write to one that was not registered so";
            return Err(Error::new(ErrorKind::AccessDenied, message));
        }
        Ok(())
    }

    #[inline]
    fn bytes(&self, offset: usize, length: usize) -> Result<VolatileSlice<'_>, Error> {
        self.domain.check_process()?;
        if self.placement.memory.is_peer() {
            let message = "the region is another device's memory; reach it by RMA or that device";
            return Err(Error::new(ErrorKind::AccessDenied, message));
        }
        Span::new(offset as u64, length as u64).length_within(self.descriptor.length, "local")?;
        let bytes = self.placement.memory.bytes(offset, length);
        bytes.ok_or_else(|| {
            Error::new(ErrorKind::OutOfBounds, "the range is not within the local region")
        })
    }

    #[inline]
    fn word(&self, offset: usize) -> Result<&AtomicU64, Error> {
        self.bytes(offset, 8)?;
        let word = self.placement.memory.words_at(offset, 1).and_then(<[_]>::first);
        word.ok_or_else(|| {
            Error::new(
                ErrorKind::Misaligned,
                format_args!("offset {offset} of the region is not at a multiple of 8 in memory"),
            )
        })
    }
}

impl<'region> From<&'region Region> for Slice<'region> {
    #[inline]
    fn from(region: &'region Region) -> Self {
        region.slice(..)
    }
}

impl<'region> Slice<'region> {
    pub(crate) fn parts(self) -> (&'region Region, Span) {
        (self.region, self.span)
    }

    /// Fails unless the NIC may write it.
    #[inline]
    pub(crate) fn check_writable(self) -> Result<(), Error> {
        self.region.check_writable()
    }

    /// Its mapping, address and length, for an endpoint of `domain`.
    #[inline(always)]
    pub(crate) fn resolve(
        self,
        domain: &Domain,
    ) -> Result<(&'region Arc<Mapping>, NicAddress, u64), Error> {
        let Self { region, span } = self;
        if !Arc::ptr_eq(&region.domain.0, &domain.0) {
            return Err(Error::invalid(
                "the local region belongs to another domain; use one of this endpoint's domain",
            ));
        }
        if region.placement.mapping.is_revoked() {
            let message = "the local region's memory has been revoked; register other memory";
            return Err(Error::new(ErrorKind::AccessDenied, message));
        }
        let length = span.length_within(region.descriptor.length, "local")?;
        Ok((&region.placement.mapping, region.placement.address().offset(span.start), length))
    }
}
