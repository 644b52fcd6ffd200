//! An open device, and ownership of what the library makes on it.

use std::ffi::c_int;
use std::fmt::Debug;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use huygens_bus::{BusError, ForkGuard};
use huygens_libcxi_abi::{Device, DeviceInfo, Service};
use nix::errno::Errno;

use super::functions::Functions;
use crate::OpenError;

/// An open device.
#[derive(Debug)]
pub(crate) struct Session {
    pub(super) functions: Functions,
    pub(super) device: NonNull<Device>,
    pub(crate) fork_guard: ForkGuard,
    /// The NIC may still name addresses that have been given back.
    is_tainted: AtomicBool,
}

/// Something that the library has made, which is destroyed when dropped.
#[derive(Debug)]
pub(crate) struct Object<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    /// What must outlive it. That is leaked if it cannot be destroyed.
    needs: Option<Box<dyn Debug + Send + Sync>>,
    pub(super) session: Arc<Session>,
}

// SAFETY: the library may be called from any thread, and we only read what the pointer leads to.
unsafe impl Send for Session {}
// SAFETY: as for `Send`.
unsafe impl Sync for Session {}
// SAFETY: likewise. The only fields that change are those beside a doorbell, and atomically.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Object<T> {}

/// A result of the library's is a negative error number, or else a success.
pub(super) fn check(result: c_int) -> Result<(), Errno> {
    if result < 0 { Err(Errno::from_raw(result.saturating_neg())) } else { Ok(()) }
}

/// Gives `call` a place for a pointer, and takes what it leaves there.
fn receive<T>(call: impl FnOnce(*mut *mut T) -> c_int) -> Result<NonNull<T>, Errno> {
    let mut pointer = ptr::null_mut();
    check(call(&raw mut pointer))?;
    NonNull::new(pointer).ok_or(Errno::EPROTO)
}

impl Session {
    pub(crate) fn open(library: &Path, number: u32) -> Result<Arc<Self>, OpenError> {
        let fork_guard = ForkGuard::new()?;
        let functions = Functions::load(library)
            .map_err(|cause| OpenError::Library { path: library.into(), cause })?;
        // SAFETY: it needs only a place for its result.
        let device = match receive(|device| unsafe { (functions.open_device)(number, device) }) {
            Err(Errno::ENOENT | Errno::ENODEV) => return Err(OpenError::NoSuchDevice(number)),
            opened => opened.map_err(BusError::during("open the device through libcxi"))?,
        };
        Ok(Arc::new(Self { functions, device, fork_guard, is_tainted: AtomicBool::new(false) }))
    }

    pub(crate) fn info(&self) -> &DeviceInfo {
        // SAFETY: the device is open for as long as `self` is borrowed, and this never changes.
        unsafe { &self.device.as_ref().info }
    }

    pub(crate) fn taint(&self) {
        self.is_tainted.store(true, Relaxed);
    }

    pub(crate) fn is_tainted(&self) -> bool {
        self.is_tainted.load(Relaxed)
    }

    pub(crate) fn counter(&self, number: u32) -> Result<u64, Errno> {
        let (device, mut value) = (self.device.as_ptr(), 0);
        // SAFETY: the device is open, and the time of the sample is optional.
        check(unsafe {
            (self.functions.read_cntr)(device, number, &raw mut value, ptr::null_mut())
        })?;
        Ok(value)
    }

    pub(crate) fn service(&self, id: u32) -> Result<Service, Errno> {
        let mut service = Service::default();
        // SAFETY: the device is open, and `service` has the published layout.
        check(unsafe { (self.functions.get_svc)(self.device.as_ptr(), id, &raw mut service) })?;
        Ok(service)
    }

    pub(crate) fn services(&self) -> Result<Vec<Service>, Errno> {
        // SAFETY: the device is open. `count` descriptors follow the list's head, and they are
        // copied before the list is freed.
        unsafe {
            let list = receive(|list| (self.functions.get_svc_list)(self.device.as_ptr(), list))?;
            let list = list.as_ptr();
            let first = (&raw const (*list).descs).cast::<Service>();
            let services = std::slice::from_raw_parts(first, (*list).count as usize).to_vec();
            (self.functions.free_svc_list)(list);
            Ok(services)
        }
    }

    /// The start of a service's range of virtual networks, if it has one.
    pub(crate) fn first_of_network_range(&self, service: u32) -> Option<u16> {
        let (get, mut first, mut last) = (self.functions.svc_get_vni_range?, 0, 0);
        // SAFETY: the device is open, and both results have a place.
        let result = unsafe { get(self.device.as_ptr(), service, &raw mut first, &raw mut last) };
        check(result).ok().map(|()| first)
    }

    /// The inode of the network namespace that a service admits, if it names one.
    pub(crate) fn admitted_namespace(&self, service: u32) -> Option<u32> {
        let (get, mut inode) = (self.functions.svc_get_netns?, 0);
        // SAFETY: the device is open, and the result has a place.
        check(unsafe { get(self.device.as_ptr(), service, &raw mut inode) }).ok().map(|()| inode)
    }

    /// Owns what `create` makes.
    ///
    /// # Safety
    /// `destroy` must be the function that undoes `create`, and `needs` must hold all that the
    /// object refers to.
    pub(super) unsafe fn make<T>(
        self: &Arc<Self>,
        create: impl FnOnce(*mut *mut T) -> c_int,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
        needs: impl Debug + Send + Sync + 'static,
    ) -> Result<Object<T>, Errno> {
        let (pointer, session) = (receive(create)?, Arc::clone(self));
        Ok(Object { pointer, destroy, needs: Some(Box::new(needs)), session })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.fork_guard.is_inherited() {
            // SAFETY: every object holds the session, so none is left.
            unsafe { (self.functions.close_device)(self.device.as_ptr()) };
        }
    }
}

impl<T> Object<T> {
    pub(super) fn as_ptr(&self) -> *mut T {
        self.pointer.as_ptr()
    }

    pub(crate) fn session(&self) -> &Arc<Session> {
        &self.session
    }
}

impl<T: Copy> Object<T> {
    /// Its public part. For a queue, call it only before the doorbell is handed out.
    pub(super) fn read(&self) -> T {
        // SAFETY: the object is alive, and nobody is writing it.
        unsafe { self.pointer.read() }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        if self.session.fork_guard.is_inherited() {
            return;
        }
        // SAFETY: this is the only owner, and whatever refers to the object holds the owner.
        if let Err(cause) = check(unsafe { (self.destroy)(self.as_ptr()) }) {
            let kind = std::any::type_name::<T>();
            tracing::warn!("libcxi cannot destroy a {kind}, so what it uses is leaked: {cause}");
            std::mem::forget((self.needs.take(), Arc::clone(&self.session)));
        }
    }
}
