//! UCX's registration cache, which is loaded at run time.

#![expect(unsafe_code, reason = "UCX is a C library")]

use std::ffi::{c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use huygens_bus::PAGE_BYTES;
use nix::libc::{PROT_READ, PROT_WRITE};

use crate::rma::ucx::{self, Status};

const EVENT_VM_UNMAPPED: c_int = 1 << 17;
/// `sizeof(ucs_rcache_region_t)`, which starts with the region's first address.
const REGION_BYTES: usize = 88;

type Create =
    unsafe extern "C" fn(*const Parameters, *const c_char, *mut c_void, *mut *mut c_void) -> Status;
type Get = unsafe extern "C" fn(
    *mut c_void,
    usize,
    usize,
    usize,
    c_int,
    *mut c_void,
    *mut *const usize,
) -> Status;
type Put = unsafe extern "C" fn(*mut c_void, *const usize);

#[repr(C)]
struct Operations {
    register: extern "C" fn(usize, usize, usize, usize, u16) -> Status,
    deregister: extern "C" fn(usize, usize, usize),
    merge: extern "C" fn(usize, usize, usize, usize),
    dump: extern "C" fn(usize, usize, usize, usize, usize),
}

#[repr(C)]
struct Parameters {
    region_bytes: usize,
    events: c_int,
    event_priority: c_int,
    operations: &'static Operations,
    context: *const c_void,
    flags: c_int,
    max_regions: usize,
    max_bytes: usize,
    max_unreleased: usize,
}

static REGISTRATIONS: AtomicUsize = AtomicUsize::new(0);
static OPERATIONS: Operations = {
    extern "C" fn register(_: usize, _: usize, _: usize, _: usize, _: u16) -> Status {
        REGISTRATIONS.fetch_add(1, Relaxed);
        0
    }
    extern "C" fn deregister(_: usize, _: usize, _: usize) {}
    extern "C" fn merge(_: usize, _: usize, _: usize, _: usize) {}
    extern "C" fn dump(_: usize, _: usize, _: usize, _: usize, _: usize) {}
    Operations { register, deregister, merge, dump }
};

/// How many requests have missed in this process.
pub(super) fn misses() -> usize {
    REGISTRATIONS.load(Relaxed)
}

/// It lasts as long as the process, which UCX patches.
pub(super) struct Cache {
    handle: *mut c_void,
    get: Get,
    put: Put,
}

impl Cache {
    /// Gets and puts the mapped page at `start`, and says whether the registration was of that page.
    pub(super) fn serves(&self, start: usize) -> bool {
        let Self { handle, get, put } = *self;
        let (access, mut region) = (PROT_READ | PROT_WRITE, null());
        // SAFETY: nothing touches the page, and a region that was got is valid until it is put.
        unsafe {
            get(handle, start, PAGE_BYTES, PAGE_BYTES, access, null_mut(), &raw mut region) == 0
                && {
                    let first_address = *region;
                    put(handle, region);
                    first_address == start
                }
        }
    }

    /// One with room for more than `entries`. Having a limit makes it keep an LRU list, as ours does.
    /// `libucp` is UCX's main library, which brings in the cache's.
    pub(super) fn new(libucp: &Path, entries: usize) -> Result<Self> {
        let parameters = Parameters {
            region_bytes: REGION_BYTES,
            events: EVENT_VM_UNMAPPED,
            event_priority: 1000,
            operations: &OPERATIONS,
            context: null(),
            flags: 0,
            max_regions: entries + 1,
            max_bytes: usize::MAX,
            max_unreleased: usize::MAX,
        };
        let (library, mut cache) = (ucx::load(libucp)?, null_mut());
        // SAFETY: the symbols have these types in the version that was loaded, and stay valid.
        unsafe {
            let create = library.get::<Create>(b"ucs_rcache_create")?;
            ucx::check(create(
                &raw const parameters,
                c"peer".as_ptr(),
                null_mut(),
                &raw mut cache,
            ))?;
            Ok(Self {
                handle: cache,
                get: *library.get(b"ucs_rcache_get")?,
                put: *library.get(b"ucs_rcache_region_put")?,
            })
        }
    }
}
