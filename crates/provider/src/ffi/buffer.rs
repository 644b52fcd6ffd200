//! A program's memory, as safe code may use it.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use huygens::{Incoming, Region, Registration, Selector};
use smallvec::SmallVec;

use super::object::Handle;
use super::{array, required};
use crate::abi::IoVector;
use crate::error::{Error, Result};
use crate::offer::MAX_PARTS;
use crate::region::{MemoryRegion, Part};

/// What `fi_mr_desc` gives.
pub(super) type Descriptor = Option<Handle<MemoryRegion>>;

/// Bytes that a program has handed over for one operation or one region, and only for that.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    address: usize,
    length: usize,
}

impl Buffer {
    /// # Safety
    /// Unless `start` is null, the bytes must be the provider's until the operation that they are
    /// for has completed, or their region is closed: to read if they are a source, else to write.
    #[inline]
    pub(super) unsafe fn new(start: *mut u8, length: usize) -> Result<Self> {
        required((length == 0 || !start.is_null()).then_some(()), "a buffer")?;
        Ok(Self { address: start.expose_provenance(), length })
    }

    #[cfg(test)]
    pub(crate) fn leaked(bytes: &[u8]) -> Self {
        Self {
            address: bytes.to_vec().leak().as_mut_ptr().expose_provenance(),
            length: bytes.len(),
        }
    }

    #[inline]
    pub(crate) fn address(self) -> usize {
        self.address
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.length
    }

    #[inline]
    fn start(self) -> NonNull<u8> {
        NonNull::new(ptr::with_exposed_provenance_mut(self.address)).unwrap_or(NonNull::dangling())
    }

    /// Those of a source.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the promise of `new`.
        unsafe { std::slice::from_raw_parts(self.start().as_ptr(), self.length) }
    }

    /// Writes as much as fits to a sink.
    #[inline]
    pub(crate) fn fill_from(self, bytes: &[u8]) {
        // SAFETY: the promise of `new`.
        unsafe { super::copy_out(bytes, self.start().as_ptr(), self.length) };
    }

    /// A receive into a sink.
    #[inline]
    pub(crate) fn incoming(self, selector: Selector) -> Incoming<'static> {
        // SAFETY: the promise of `new`.
        unsafe { Incoming::cached(self.start(), self.length, selector) }
    }

    pub(crate) fn register(self, nic: &huygens::Domain, how: Registration) -> Result<Region> {
        // SAFETY: the promise of `new`.
        Ok(unsafe { nic.register_raw(self.start(), self.length, how) }?)
    }

    #[inline]
    pub(crate) fn register_cached(
        self,
        nic: &huygens::Domain,
        how: Registration,
    ) -> Result<Region> {
        // SAFETY: the promise of `new`.
        Ok(unsafe { nic.register_cached(self.start(), self.length, how) }?)
    }
}

/// # Safety
/// As for [`Buffer::new`], and the descriptor's region must stay open during `'call`.
#[inline]
pub(super) unsafe fn part<'call>(
    start: *mut u8,
    length: usize,
    descriptor: Descriptor,
) -> Result<Part<'call>> {
    // SAFETY: the caller's promises.
    unsafe {
        let region = descriptor.map(|region| &**region.borrow());
        Ok(Part { buffer: Buffer::new(start, length)?, region })
    }
}

/// Gives `post` what [`parts`] would, and is quicker for one.
///
/// # Safety
/// As for [`parts`].
#[inline(always)]
pub(super) unsafe fn with_parts(
    vectors: *const IoVector,
    descriptors: *const *mut c_void,
    count: usize,
    post: impl FnOnce(&[Part<'_>]) -> Result,
) -> Result {
    // SAFETY: the caller's promise. A descriptor is a handle or null, and so is a `Descriptor`.
    unsafe {
        if count == 1
            && let Some(vector) = vectors.as_ref()
        {
            let descriptor = descriptors.cast::<Descriptor>().as_ref().copied().flatten();
            post(&[part(vector.iov_base, vector.iov_len, descriptor)?])
        } else {
            post(&parts(vectors, descriptors, count)?)
        }
    }
}

/// # Safety
/// `vectors`, and `descriptors` unless it is null, must have `count` entries, fit for [`part`].
pub(super) unsafe fn parts<'call>(
    vectors: *const IoVector,
    descriptors: *const *mut c_void,
    count: usize,
) -> Result<SmallVec<[Part<'call>; MAX_PARTS]>> {
    if count > MAX_PARTS {
        let reason = format_args!("an operation has at most {MAX_PARTS} buffers, not {count}");
        return Err(Error::invalid(reason));
    }
    let mut parts = SmallVec::new();
    // SAFETY: the caller's promise. A descriptor is a handle or null, and so is a `Descriptor`.
    unsafe {
        let described = if descriptors.is_null() { 0 } else { count };
        let descriptors = array(descriptors.cast::<Descriptor>(), described, "desc")?;
        for (index, vector) in array(vectors, count, "the array of buffers")?.iter().enumerate() {
            parts.push(part(
                vector.iov_base,
                vector.iov_len,
                descriptors.get(index).copied().flatten(),
            )?);
        }
    }
    Ok(parts)
}
