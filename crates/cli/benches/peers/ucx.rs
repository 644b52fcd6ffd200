//! The peer of our registration cache: UCX's, loaded at run time and measured as
//! `huygens bench mr-cache` measures ours.

#![expect(unsafe_code, reason = "UCX is a C library")]

use std::ffi::{c_char, c_int, c_void};
use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use huygens_bus::{Memory, PAGE_BYTES};
use libloading::Library;
use nix::libc::{PROT_READ, PROT_WRITE};

use crate::spread::Spread;

/// The release whose `ucs/memory/rcache.h` the structures below follow.
const VERSION: (u32, u32) = (1, 22);
const EVENT_VM_UNMAPPED: c_int = 1 << 17;
/// `sizeof(ucs_rcache_region_t)`, which starts with the region's first address.
const REGION_BYTES: usize = 88;
const HITS_PER_SAMPLE: u32 = 4096;

type Status = i8;
type GetVersion = unsafe extern "C" fn(*mut u32, *mut u32, *mut u32);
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

/// The median nanoseconds of a hit. `libucp` is UCX's main library, which brings in the cache's.
/// UCX patches the process, so give this one of its own.
pub(crate) fn hit_nanoseconds(libucp: &Path, entries: usize) -> Result<f64> {
    let (cache, get, put) = create_cache(libucp, entries)?;
    let memory = Memory::zeroed(entries * 2 * PAGE_BYTES)?;
    let is_served = |entry: usize| {
        let start = black_box(memory.as_ptr().addr().get() + entry * 2 * PAGE_BYTES);
        let (access, mut region) = (PROT_READ | PROT_WRITE, null());
        // SAFETY: the range is mapped, and a region that was got is valid until it is put.
        unsafe {
            get(cache, start, PAGE_BYTES, PAGE_BYTES, access, null_mut(), &raw mut region) == 0 && {
                let first_address = *region;
                put(cache, region);
                first_address == start
            }
        }
    };
    ensure!((0..entries).all(is_served), "UCX did not register a page");

    let (mut random, mut samples, begun) = (1_u64, Vec::new(), Instant::now());
    while samples.is_empty() || begun.elapsed() < Duration::from_millis(500) {
        let start = Instant::now();
        for _ in 0..HITS_PER_SAMPLE {
            random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            ensure!(is_served(((random >> 32) as usize * entries) >> 32), "UCX lost a page");
        }
        if start - begun > Duration::from_millis(100) {
            samples.push(start.elapsed().as_secs_f64() * 1e9 / f64::from(HITS_PER_SAMPLE));
        }
    }
    ensure!(REGISTRATIONS.load(Relaxed) == entries, "some of the timed requests missed");
    Ok(Spread::of(&samples).median)
}

/// A cache with room for more than `entries`. Having a limit makes it keep an LRU list, as ours does.
fn create_cache(libucp: &Path, entries: usize) -> Result<(*mut c_void, Get, Put)> {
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
    let (mut cache, mut version, mut release) = (null_mut(), (0, 0), 0);
    // SAFETY: the user vouches that this is UCX, whose symbols have these types in the version
    // that is checked for. The library stays loaded, so they stay valid.
    unsafe {
        let library = ManuallyDrop::new(Library::new(libucp).context(
            "cannot load UCX; install conda-forge's `ucx`, and give `--ucx PATH/libucp.so.0`",
        )?);
        library.get::<GetVersion>(b"ucp_get_version")?(
            &raw mut version.0,
            &raw mut version.1,
            &raw mut release,
        );
        ensure!(version == VERSION, "this UCX is {version:?}; give one of {VERSION:?} with --ucx");
        let create = library.get::<Create>(b"ucs_rcache_create")?;
        let status = create(&raw const parameters, c"peer".as_ptr(), null_mut(), &raw mut cache);
        ensure!(status == 0, "UCX could not make a cache: status {status}");
        Ok((cache, *library.get(b"ucs_rcache_get")?, *library.get(b"ucs_rcache_region_put")?))
    }
}
