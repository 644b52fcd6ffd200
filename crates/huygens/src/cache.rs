//! Memory that is registered on the fly, through the domain's cache.
//!
//! Only mappings are cached. A mapping by itself lets no peer in: that takes a region's key and
//! rights, which end with the region. So although an idle mapping outlives its memory, nothing can
//! make the NIC use it.

#![expect(unsafe_code, reason = "lends the NIC memory that the caller owns")]

use std::ops::Range;
use std::panic::Location;
use std::ptr::{self, NonNull};

use huygens_bus::{DmaAccess, Label, Memory, VolatileSlice, cpu_cache};
use huygens_mr_cache as mr_cache;
use huygens_objects::Mapping;

use crate::error::Lift;
use crate::placement::Placement;
use crate::{
    Access, CacheStatistics, Domain, Endpoint, Error, ErrorKind, Incoming, MonitorStatus, Region,
    Registration, RemotePlace, Selector,
};

/// Tells the cache which errors evicting can cure.
struct Refusal(Error);

impl mr_cache::Refusal for Refusal {
    fn is_shortage(&self) -> bool {
        self.0.limit().is_some()
    }
}

/// Bytes for which `caller` has given the promise of [`Domain::register_raw`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Promised {
    address: usize,
    bytes: usize,
    caller: &'static Location<'static>,
}

impl Promised {
    #[inline]
    pub(crate) fn len(self) -> usize {
        self.bytes
    }

    /// Copies as much of `source` as fits, for a receive that has yet to complete.
    #[inline]
    pub(crate) fn fill_from(self, source: VolatileSlice<'_>) {
        // SAFETY: the promise, which lasts until then.
        let sink = unsafe {
            VolatileSlice::new(ptr::with_exposed_provenance_mut(self.address), self.bytes)
        };
        cpu_cache::copy(source, sink);
    }
}

impl Incoming<'_> {
    /// Like [`Self::new`], into memory that is not a region. That is mapped through the cache, or
    /// if it is short, the message may land in the messenger's own memory and be copied before it
    /// completes. It cannot be [followed](Self::followed_by) by other parts.
    ///
    /// # Safety
    /// As for [`Domain::register_raw`], for each receive that is posted with it.
    #[inline]
    #[track_caller]
    pub unsafe fn cached(start: NonNull<u8>, bytes: usize, selector: Selector) -> Self {
        let (address, caller) = (start.as_ptr().expose_provenance(), Location::caller());
        Self::promised(Promised { address, bytes, caller }, selector)
    }
}

impl Domain {
    /// Like [`Self::register_raw`], but the mapping comes from the cache and stays there for next
    /// time. The key and the rights are the region's own, and end with it.
    ///
    /// With [`Access::NONE`] this is how to post an operation on any memory: the region may be
    /// dropped as soon as that is posted, and on a hit nothing is allocated.
    ///
    /// # Errors
    /// As [`Self::register_raw`].
    ///
    /// # Safety
    /// As for [`Self::register_raw`]. The range need not outlive its place in the cache.
    #[expect(clippy::missing_panics_doc, reason = "only if the cache breaks its promise")]
    #[track_caller]
    pub unsafe fn register_cached(
        &self,
        start: NonNull<u8>,
        bytes: usize,
        how: impl Into<Registration>,
    ) -> Result<Region, Error> {
        let how = &how.into();
        self.check_process()?;
        how.check()?;
        if bytes == 0 {
            // SAFETY: the caller's promise is the same.
            return unsafe { self.register_raw(start, bytes, how.clone()) };
        }
        let (address, caller) = (start.as_ptr().expose_provenance(), Location::caller());
        let access = match how.dma_access() {
            DmaAccess::Read => mr_cache::Access::Read,
            DmaAccess::ReadWrite => mr_cache::Access::ReadWrite,
        };
        let lease =
            self.lease(Promised { address, bytes, caller }, access, || how.label(caller))?;
        let memory = lease.registration.memory().part(lease.offset, bytes);
        let memory = memory.expect("a lease covers the bytes that were asked for");
        // A mere local buffer shows as a user of its cache entry.
        let listing = if how.access.is_empty() { None } else { self.list(&memory, 0, how, caller) };
        let placement = Placement { mapping: lease.registration, memory, _listing: listing };
        self.region_on(placement, address as u64, how)
    }

    /// The cache's mapping of a receive's buffer, and where in it that starts.
    #[inline]
    pub(crate) fn lease_sink(&self, sink: Promised) -> Result<mr_cache::Lease<Mapping>, Error> {
        self.lease(sink, mr_cache::Access::ReadWrite, || Registration::default().label(sink.caller))
    }

    #[inline]
    fn lease(
        &self,
        Promised { address, bytes, .. }: Promised,
        access: mr_cache::Access,
        label: impl Fn() -> Label,
    ) -> Result<mr_cache::Lease<Mapping>, Error> {
        let range = address.checked_add(bytes).map(|end| address..end).ok_or_else(|| {
            Error::invalid(format_args!("{bytes} bytes at {address:#x} run past the last address"))
        })?;
        // SAFETY: the NIC is only ever told of bytes for which some caller has given the promise.
        let map = |range, access| unsafe { self.map_range(range, access, label()) };
        self.0.cache.get(range, access, map).map_err(|Refusal(error)| error)
    }

    /// Drops the cache's mappings of a range. Call it after changing the range's pages in a way
    /// that the cache's monitor cannot see. Regions keep the mappings that they have.
    pub fn invalidate_cached(&self, start: NonNull<u8>, bytes: usize) {
        self.0.cache.invalidate(start.addr().get()..start.addr().get().saturating_add(bytes));
    }

    /// What its cache holds and has done. In a forked child all of it is zero.
    pub fn cache_statistics(&self) -> CacheStatistics {
        self.0.cache.statistics()
    }

    /// Which monitor its cache has, and why. This starts the monitor if nothing has yet.
    pub fn cache_monitor(&self) -> MonitorStatus {
        self.0.cache.monitor()
    }

    /// Runs `attempt`, which maps memory, and evicts idle mappings for as long as it meets a limit.
    pub(crate) fn with_room<T>(
        &self,
        mut attempt: impl FnMut() -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.0.cache.with_room(|| attempt().map_err(Refusal)).map_err(|Refusal(error)| error)
    }

    /// Gives memory a mapping of its own, evicting idle ones if that is what it takes.
    pub(crate) fn map_with_room(
        &self,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<Mapping, Error> {
        self.with_room(|| self.0.nic.map(memory.clone(), access).lift())
    }

    /// Whether revoking a mapping stops a queued command for good. Under ATS a command names the
    /// memory's own address, which any other registration of that page makes good again.
    fn can_lend(&self) -> bool {
        self.0.nic.keeps_revoked_addresses()
    }

    /// # Safety
    /// As for [`Memory::from_raw`].
    unsafe fn map_range(
        &self,
        range: Range<usize>,
        access: mr_cache::Access,
        label: Label,
    ) -> Result<Mapping, Refusal> {
        let start = NonNull::new(ptr::with_exposed_provenance_mut(range.start));
        let start = start.ok_or_else(|| Refusal(Error::invalid("page 0 cannot be registered")))?;
        // SAFETY: the caller's promise is the same.
        let memory = unsafe { Memory::from_raw(start, range.len()) };
        memory.set_label(label);
        let access = match access {
            mr_cache::Access::Read => DmaAccess::Read,
            mr_cache::Access::ReadWrite => DmaAccess::ReadWrite,
        };
        self.0.nic.map(memory, access).lift().map_err(Refusal)
    }
}

impl Endpoint {
    /// Like [`Self::put`], from memory that is not a region. It is registered through the cache,
    /// unless it is small enough to inject. Under [ATS](crate::Translation::Ats) it is copied.
    ///
    /// ```
    /// use huygens::{Access, Domain};
    ///
    /// let domain = Domain::open()?;
    /// let target = domain.allocate(1 << 20, Access::REMOTE_WRITE)?;
    /// let (remote, mut endpoint) = (domain.connect(&target.descriptor())?, domain.endpoint()?);
    ///
    /// let data = vec![1; 1 << 20];
    /// endpoint.put_bytes(&data, remote.at(0))?;
    /// endpoint.put_bytes(&data, remote.at(0))?;
    ///
    /// // The second is a hit, unless this host allows no monitor.
    /// let (statistics, monitor) = (domain.cache_statistics(), domain.cache_monitor());
    /// println!("{} hits and {} misses under {monitor}", statistics.hits, statistics.misses);
    /// assert_eq!(target.load_u64(0)?, u64::from_le_bytes([1; 8]));
    /// # Ok::<(), huygens::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Self::run`], and if the memory cannot be registered. Whatever the error, the NIC can no
    /// longer use `source` for this put.
    #[track_caller]
    pub fn put_bytes(&mut self, source: &[u8], target: RemotePlace<'_>) -> Result<(), Error> {
        if source.len() <= Self::MAX_INJECT_BYTES {
            return self.inject(source, target);
        }
        let how = Registration::new(Access::NONE).read_only();
        if !self.domain().can_lend() {
            let copy = self.domain().register(source, how)?;
            return self.put(&copy, target);
        }
        // SAFETY: the slice is borrowed until we return, and is only read.
        unsafe { self.lend(source.into(), how, |endpoint, region| endpoint.put(region, target)) }
    }

    /// Like [`Self::get`], into memory that is not a region. It is registered through the cache.
    /// Under [ATS](crate::Translation::Ats) it is copied.
    ///
    /// # Errors
    /// As [`Self::put_bytes`].
    #[track_caller]
    pub fn get_bytes(&mut self, sink: &mut [u8], source: RemotePlace<'_>) -> Result<(), Error> {
        let how = Registration::new(Access::NONE);
        if !self.domain().can_lend() {
            let copy = self.domain().allocate(sink.len(), how)?;
            self.get(&copy, source)?;
            return copy.read(0, sink);
        }
        // SAFETY: the slice is ours alone until we return, and we do not touch it.
        unsafe { self.lend(sink.into(), how, |endpoint, region| endpoint.get(region, source)) }
    }

    /// Runs a blocking operation on `bytes`, and does not return or unwind while the NIC has them.
    ///
    /// # Safety
    /// As for [`Domain::register_raw`], until this returns. The domain must be one that can lend.
    #[track_caller]
    unsafe fn lend(
        &mut self,
        bytes: NonNull<[u8]>,
        how: Registration,
        operation: impl FnOnce(&mut Self, &Region) -> Result<(), Error>,
    ) -> Result<(), Error> {
        // SAFETY: the loan ends the NIC's use of the bytes, one way or the other.
        let region = unsafe { self.domain().register_cached(bytes.cast(), bytes.len(), how) }?;
        let mut loan = Loan { endpoint: self, region, is_over: false };
        let outcome = operation(loan.endpoint, &loan.region);
        loan.is_over = outcome.as_ref().map_or_else(is_final, |()| true);
        outcome
    }
}

/// Borrowed memory, as the local buffer of one operation.
struct Loan<'endpoint> {
    endpoint: &'endpoint mut Endpoint,
    region: Region,
    is_over: bool,
}

/// A NIC that has hung may yet carry the operation out, so its mapping is taken away. Whatever else
/// was using that mapping fails too.
impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if !self.is_over {
            self.endpoint.domain().invalidate_cached(self.region.as_ptr(), self.region.len());
            self.region.placement.mapping.revoke();
        }
    }
}

/// Whether an operation that failed like this has completed, or was never posted.
fn is_final(error: &Error) -> bool {
    use ErrorKind::{AccessDenied, InvalidInput, OutOfBounds};
    error.return_code().is_some()
        || matches!(error.kind(), AccessDenied | InvalidInput | OutOfBounds)
}
