//! The pointers that cross the C interface.
//!
//! Values of these types come only from C callers, whose contract is the one that HPE's library
//! has: a pointer is null or what its type says, and an object is not used after it is destroyed.

#![expect(unsafe_code, reason = "turns a C caller's pointers into references")]

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};

use huygens_bus::{Memory, lock};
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
    /// Gone once its device has been closed.
    object: UnsafeCell<Option<Arc<T>>>,
    session: Session,
    number: u64,
}

/// The NIC, as one opening of the device has it.
#[derive(Clone, Debug)]
pub(crate) struct Session {
    nic: &'static Nic,
    /// The handles made through it that have not been destroyed, by number, which is by age.
    handles: Arc<Mutex<BTreeMap<u64, Belonging>>>,
}

/// A handle of any type, and what takes its object away.
#[derive(Debug)]
struct Belonging {
    address: usize,
    empty: unsafe fn(usize),
}

impl Session {
    pub(crate) fn nic(&self) -> &'static Nic {
        self.nic
    }

    pub(crate) fn new(nic: &'static Nic) -> Self {
        Self { nic, handles: Arc::default() }
    }
}

impl Deref for Session {
    type Target = Nic;

    fn deref(&self) -> &Nic {
        self.nic
    }
}

/// Drops the object while its public part is still there, since it may be watching that.
///
/// # Safety
/// `address` must be that of a `Handle<T>`, which no call is using.
unsafe fn empty<T: Object>(address: usize) {
    // SAFETY: the caller's promise.
    drop(unsafe { (*(*ptr::with_exposed_provenance::<Handle<T>>(address)).object.get()).take() });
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
    pub(crate) fn get(&self) -> Result<(&'call Arc<T>, Session)> {
        let handle = self.0.ok_or(Error::INVALID)?;
        handle.session.enter()?;
        // SAFETY: only destroying it or closing its device changes that, and not during a call.
        let object = unsafe { &*handle.object.get() }.as_ref().ok_or(Error(Errno::EBADF))?;
        Ok((object, handle.session.clone()))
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
            let (object, session) = self.given().get()?;
            Error::BUSY.unless(Arc::strong_count(object) == 1)?;
            // SAFETY: it is that box's, and the caller has given it up.
            unsafe {
                lock(&session.handles).remove(&(*self.0).number);
                empty::<T>(self.0.expose_provenance());
                drop(Box::from_raw(self.0));
            }
            Ok(())
        })
    }

    /// Destroys it, and first every later object of its session, newest first. Their handles stay,
    /// as with HPE's library, and answer `EBADF`.
    pub(crate) fn destroy_with_all_later(self) -> Status {
        Status::of(|| {
            let (_, session) = self.given().get()?;
            // SAFETY: it has just been found not to be null.
            let later = lock(&session.handles).split_off(&(unsafe { (*self.0).number } + 1));
            for Belonging { address, empty } in later.into_values().rev() {
                // SAFETY: it is a handle of that type, and a closed device's objects are not in use.
                unsafe { empty(address) };
            }
            Ok(())
        });
        self.destroy()
    }

    fn given(&self) -> Given<'_, T> {
        // SAFETY: the pointer is null, or came from `Made::make` and has not been freed.
        Given(unsafe { self.0.as_ref() })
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
    pub(crate) fn make(self, body: impl FnOnce() -> Result<(T::Public, T, Session)>) -> Status {
        self.make_watched(body, |_, _| {})
    }

    /// Like [`Self::make`], and lets the object watch its public part for as long as it lives.
    pub(crate) fn make_watched(
        self,
        body: impl FnOnce() -> Result<(T::Public, T, Session)>,
        watch: impl FnOnce(&T, Memory),
    ) -> Status {
        self.fill(|| {
            let (public, object, session) = body()?;
            let (public, object) = (UnsafeCell::new(public), Arc::new(object));
            let mut handles = lock(&session.handles);
            let number = handles.last_key_value().map_or(0, |(last, _)| last + 1);
            let (held, session) = (Some(Arc::clone(&object)).into(), session.clone());
            let handle = NonNull::from(Box::leak(Box::new(Handle {
                public,
                object: held,
                session,
                number,
            })));
            let address = handle.as_ptr().expose_provenance();
            handles.insert(number, Belonging { address, empty: empty::<T> });
            drop(handles);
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
