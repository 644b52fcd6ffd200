//! Objects as C holds them: libfabric's header, and behind it a share in the safe object.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use huygens_bus::lock;

use super::{Out, required, status};
use crate::abi::{Code, Context, Fid, ObjectClass, ObjectTable};
use crate::error::{Error, Result};

/// A type that C has handles to.
pub(super) trait Class: Sized + 'static {
    /// It must be `repr(C)`, and start with a [`Fid`].
    type Header;
    const CLASS: ObjectClass;
    const OPERATIONS: &'static ObjectTable;

    fn header(fid: Fid) -> Self::Header;

    /// Readies it to be freed. By default that is refused while another object uses it.
    fn close(this: &Arc<Self>) -> Result {
        let reason = "the object is in use; first close those that are bound to it or made from it";
        (Arc::strong_count(this) == 1).then_some(()).ok_or_else(|| Error::new(Code::EBUSY, reason))
    }
}

#[repr(C)]
pub(super) struct Object<T: Class> {
    pub(super) header: T::Header,
    inner: Arc<T>,
}

/// An open object. As an argument of a function that C calls, that is libfabric's contract.
#[repr(transparent)]
pub(super) struct Handle<T: Class>(NonNull<Object<T>>);

/// An open object of any class, and perhaps of another provider.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct AnyHandle(NonNull<Fid>);

/// Our objects, with their types, so that another provider's is never taken for one of ours.
static OPEN: Mutex<BTreeMap<usize, TypeId>> = Mutex::new(BTreeMap::new());

impl<T: Class> Handle<T> {
    /// Gives C a new object. `out` is checked first, so that `make` is never in vain.
    pub(super) fn open(
        out: Out<'_, Self>,
        context: Context,
        make: impl FnOnce() -> Result<Arc<T>>,
    ) -> Result<Self> {
        let out = required(out, "the place for the new object")?;
        let header = T::header(Fid { fclass: T::CLASS, context, ops: T::OPERATIONS });
        let object = NonNull::from(Box::leak(Box::new(Object { header, inner: make()? })));
        lock(&OPEN).insert(object.addr().get(), TypeId::of::<T>());
        Ok(*out.write(Self(object)))
    }

    pub(super) fn share(self) -> Arc<T> {
        Arc::clone(&self)
    }

    pub(super) fn as_ptr(self) -> *mut Object<T> {
        self.0.as_ptr()
    }

    /// # Safety
    /// The object must stay open during `'call`.
    #[inline]
    pub(super) unsafe fn borrow<'call>(self) -> &'call Arc<T> {
        // SAFETY: the caller's promise. C may write the header, so no reference covers that.
        unsafe { &(*self.as_ptr()).inner }
    }
}

impl<T: Class> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Class> Copy for Handle<T> {}

impl<T: Class> Deref for Handle<T> {
    type Target = Arc<T>;

    #[inline]
    fn deref(&self) -> &Arc<T> {
        // SAFETY: a handle lasts only for the call that it was an argument of.
        unsafe { self.borrow() }
    }
}

impl AnyHandle {
    pub(super) fn downcast<T: Class>(self) -> Option<Handle<T>> {
        let is_one = lock(&OPEN).get(&self.0.addr().get()) == Some(&TypeId::of::<T>());
        is_one.then(|| Handle(self.0.cast()))
    }
}

pub(super) extern "C" fn close<T: Class>(this: Handle<T>) -> c_int {
    status(|| {
        T::close(&this)?;
        lock(&OPEN).remove(&this.0.addr().get());
        // SAFETY: `open` made it from a box, and C uses no handle after closing it.
        drop(unsafe { Box::from_raw(this.as_ptr()) });
        Ok(())
    })
}
