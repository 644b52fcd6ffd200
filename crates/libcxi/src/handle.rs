//! The pointers that cross the C interface.
//!
//! Values of these types come only from C callers, whose contract is the one that HPE's library
//! has: a pointer is null or what its type says, and an object is not used after it is destroyed.

#![expect(unsafe_code, reason = "turns a C caller's pointers into references")]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use huygens_bus::Memory;
use nix::errno::Errno;
use nix::libc;

use crate::error::{Error, Result, Status};
use crate::nic::Nic;
use crate::system;

/// Something that the library makes for a caller.
pub(crate) trait Object {
    /// The structure that the caller sees.
    type Public: Copy;
}

/// What a caller's pointer to an object points to. Other objects hold clones of `object`, which is
/// how it is known to be busy.
#[repr(C)]
pub(crate) struct Handle<T: Object> {
    public: UnsafeCell<T::Public>,
    object: Arc<T>,
    nic: &'static Nic,
}

/// An object that a call uses.
#[repr(transparent)]
pub(crate) struct Given<'call, T: Object>(Option<&'call Handle<T>>);

/// An object that a call destroys.
#[repr(transparent)]
pub(crate) struct Surrendered<T: Object>(*mut Handle<T>);

/// Where a call stores a result.
#[repr(transparent)]
pub(crate) struct Out<'call, T>(Option<&'call mut MaybeUninit<T>>);

/// Where a call stores the object that it makes.
pub(crate) type Made<'call, T> = Out<'call, *mut Handle<T>>;

/// A list that the library has allocated, and that its caller gives back.
#[repr(transparent)]
pub(crate) struct List<Head>(*mut Head);

impl<'call, T: Object> Given<'call, T> {
    /// The object, once its NIC has seen every doorbell that was rung before the call.
    pub(crate) fn get(&self) -> Result<(&'call Arc<T>, &'static Nic)> {
        let handle = self.0.ok_or(Error::INVALID)?;
        handle.nic.enter()?;
        Ok((&handle.object, handle.nic))
    }

    /// The object, for an argument that may be null.
    pub(crate) fn optional(&self) -> Result<Option<&'call Arc<T>>> {
        self.0.map(|_| Ok(self.get()?.0)).transpose()
    }

    /// Changes what the caller sees.
    pub(crate) fn publish(&self, change: impl FnOnce(&mut T::Public)) {
        if let Some(handle) = self.0 {
            // SAFETY: a caller does not use an object's fields during a call that changes them.
            change(unsafe { &mut *handle.public.get() });
        }
    }
}

impl<T: Object> Surrendered<T> {
    /// Frees the object, unless another still refers to it.
    pub(crate) fn destroy(self) -> Status {
        Status::of(|| {
            // SAFETY: the pointer is null, or came from `Made::make` and has not been freed.
            let (object, _) = Given(unsafe { self.0.as_ref() }).get()?;
            Error::BUSY.unless(Arc::strong_count(object) == 1)?;
            // SAFETY: it is that box's, and the caller has given it up. The object is dropped
            // first, and in place, since it may be watching the public part until then.
            unsafe {
                ptr::drop_in_place(&raw mut (*self.0).object);
                drop(Box::from_raw(self.0.cast::<MaybeUninit<Handle<T>>>()));
            }
            Ok(())
        })
    }
}

impl<T> Out<'_, T> {
    /// Stores what `body` gives. It is not run if there is nowhere to store that.
    pub(crate) fn fill(self, body: impl FnOnce() -> Result<T>) -> Status {
        Status::of(|| {
            self.0.ok_or(Error::INVALID)?.write(body()?);
            Ok(())
        })
    }

    /// Stores a result that the caller need not ask for.
    pub(crate) fn offer(self, value: T) {
        if let Some(place) = self.0 {
            place.write(value);
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        self.0.is_none()
    }
}

impl<T: Object> Made<'_, T> {
    /// Hands the caller the object that `body` makes.
    pub(crate) fn make(
        self,
        body: impl FnOnce() -> Result<(T::Public, T, &'static Nic)>,
    ) -> Status {
        self.make_watched(body, |_, _| {})
    }

    /// Like [`Self::make`], and lets the object watch its public part for as long as it lives.
    pub(crate) fn make_watched(
        self,
        body: impl FnOnce() -> Result<(T::Public, T, &'static Nic)>,
        watch: impl FnOnce(&T, Memory),
    ) -> Status {
        self.fill(|| {
            let (public, object, nic) = body()?;
            let (public, object) = (UnsafeCell::new(public), Arc::new(object));
            let handle = Box::new(Handle { public, object: Arc::clone(&object), nic });
            let handle = NonNull::from(Box::leak(handle));
            // SAFETY: the public part starts the handle, is in a cell, and outlives the object.
            watch(&object, unsafe { Memory::from_raw(handle.cast(), size_of::<T::Public>()) });
            Ok(handle.as_ptr())
        })
    }
}

impl<Head> List<Head> {
    /// `head`, which ends in an array of no entries, followed by `entries`.
    pub(crate) fn new<Entry: Copy>(head: Head, entries: &[Entry]) -> Result<Self> {
        const { assert!(align_of::<Head>() >= align_of::<Entry>()) };
        // SAFETY: any size may be asked for.
        let start = unsafe { libc::malloc(size_of::<Head>() + size_of_val(entries)) };
        let start = NonNull::new(start.cast::<Head>()).ok_or(Error(Errno::ENOMEM))?;
        // SAFETY: the block is new, and has the room and the alignment for both.
        unsafe {
            start.write(head);
            ptr::copy_nonoverlapping(entries.as_ptr(), start.add(1).as_ptr().cast(), entries.len());
        }
        Ok(Self(start.as_ptr()))
    }

    pub(crate) fn free(self) {
        // SAFETY: the pointer is null, or came from `Self::new` and has not been freed.
        unsafe { libc::free(self.0.cast()) }
    }
}

/// Memory that a caller has named in a call. Never pass any other address.
pub(crate) fn callers_memory<T>(start: *mut T, bytes: usize) -> Result<Memory> {
    let start = NonNull::new(start).ok_or(Error::INVALID)?;
    Error::INVALID
        .unless(start.addr().get().checked_add(bytes).is_some_and(|end| end < 1 << 57))?;
    // SAFETY: the caller keeps it valid for as long as it lets the library or the NIC use it.
    Ok(unsafe { Memory::from_raw(start.cast(), bytes) })
}

/// The whole pages that cover memory which a caller has named.
pub(crate) fn callers_pages<T>(start: *mut T, bytes: usize) -> Result<Memory> {
    let (asked, page) = (callers_memory(start, bytes)?, system::page_bytes() as u64);
    let first_page = start.wrapping_byte_sub(asked.page_offset(page) as usize);
    callers_memory(first_page, asked.covering_bytes(page) as usize)
}
