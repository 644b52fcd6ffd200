//! Remote memory access by UCX, which is loaded at run time.
//!
//! UCX reads only the fields of a parameter structure that its first word names. So each is declared
//! here as words, up to the last one that is set, and padded to more than its whole size.

#![expect(unsafe_code, reason = "UCX is a C library")]

use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::slice;

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;

use super::{Transport, Verb};
use crate::memory::Memory;

/// The release whose headers the bench follows.
pub(crate) const VERSION: (u32, u32) = (1, 22);

const FEATURE_RMA_AND_AMO64: usize = 2 | 8;
const THREAD_MODE_SINGLE: usize = 0;
const FIELDS_DATATYPE_AND_REPLY_BUFFER: usize = 8 | 32;
const CONTIGUOUS_8_BYTES: usize = 64;
const ATOMIC_ADD: c_int = 0;
const IN_PROGRESS: Status = 1;
const LAST_ERROR: isize = -100;

pub(crate) type Status = i8;
type Handle = *mut c_void;
/// Null when the operation is done, a status when it has failed, and else a request.
type Outcome = *mut c_void;

#[repr(C)]
struct Parameters([usize; 32]);

impl Parameters {
    fn starting_with(words: &[usize]) -> Self {
        let mut all = [0; 32];
        all[..words.len()].copy_from_slice(words);
        Self(all)
    }
}

type Version = unsafe extern "C" fn(*mut u32, *mut u32, *mut u32);
type Init = unsafe extern "C" fn(u32, u32, &Parameters, *const c_void, &mut Handle) -> Status;
type Create = unsafe extern "C" fn(Handle, &Parameters, &mut Handle) -> Status;
type Address = unsafe extern "C" fn(Handle, &mut *const u8, &mut usize) -> Status;
type PackKey = unsafe extern "C" fn(Handle, Handle, &mut *const u8, &mut usize) -> Status;
type UnpackKey = unsafe extern "C" fn(Handle, *const u8, &mut Handle) -> Status;
type Transfer = unsafe extern "C" fn(Handle, *mut u8, usize, u64, Handle, &Parameters) -> Outcome;
type Atomic = unsafe extern "C" fn(Handle, c_int, &u64, usize, u64, Handle, &Parameters) -> Outcome;

/// UCX's main library, of [`VERSION`]. It is never unloaded, so its symbols stay valid.
pub(crate) fn load(libucp: &Path) -> Result<ManuallyDrop<Library>> {
    let (mut version, mut release) = ((0, 0), 0);
    // SAFETY: the user vouches that this is UCX, in every version of which the symbol has this type.
    let library = unsafe {
        let library = ManuallyDrop::new(Library::new(libucp).context("cannot load UCX")?);
        let get_version = library.get::<Version>(b"ucp_get_version")?;
        get_version(&raw mut version.0, &raw mut version.1, &raw mut release);
        library
    };
    ensure!(version == VERSION, "this UCX is {version:?}; `just bench` installs {VERSION:?}");
    Ok(library)
}

/// A worker with one registered memory and one peer. Its objects last as long as the process.
pub(super) struct End {
    library: ManuallyDrop<Library>,
    put: Transfer,
    get: Transfer,
    atomic: Atomic,
    flush: unsafe extern "C" fn(Handle, &Parameters) -> Outcome,
    progress: unsafe extern "C" fn(Handle) -> u32,
    status_of: unsafe extern "C" fn(Outcome) -> Status,
    free: unsafe extern "C" fn(Outcome),
    worker: Handle,
    memory: Memory,
    contact: Vec<String>,
    plain: Parameters,
    fetching: Parameters,
    /// The endpoint to the peer, and the key and address of its memory.
    remote: Option<(Handle, Handle, u64)>,
    requests: Vec<Outcome>,
}

impl End {
    pub(super) fn open(libucp: &Path, memory: Memory) -> Result<Self> {
        let library = load(libucp)?;
        let start = memory.start().expose_provenance();
        let [mut context, mut worker, mut mapping] = [null_mut(); 3];
        let (mut address, mut key) = ((null(), 0), (null(), 0));
        // SAFETY: the symbols have these types in this version. Each call is given objects that
        // earlier ones made, and `memory` is never freed and may be written while shared.
        unsafe {
            let features = Parameters::starting_with(&[1, FEATURE_RMA_AND_AMO64]);
            let init = library.get::<Init>(b"ucp_init_version")?;
            check(init(VERSION.0, VERSION.1, &features, null(), &mut context))?;
            let mode = Parameters::starting_with(&[1, THREAD_MODE_SINGLE]);
            check(library.get::<Create>(b"ucp_worker_create")?(context, &mode, &mut worker))?;
            let range = Parameters::starting_with(&[1 | 2, start, memory.bytes()]);
            check(library.get::<Create>(b"ucp_mem_map")?(context, &range, &mut mapping))?;
            let get_address = library.get::<Address>(b"ucp_worker_get_address")?;
            check(get_address(worker, &mut address.0, &mut address.1))?;
            let pack_key = library.get::<PackKey>(b"ucp_rkey_pack")?;
            check(pack_key(context, mapping, &mut key.0, &mut key.1))?;
            let in_hex = |(start, bytes)| hex::encode(slice::from_raw_parts(start, bytes));
            let fetching = [FIELDS_DATATYPE_AND_REPLY_BUFFER, 0, 0, CONTIGUOUS_8_BYTES, 0, start];
            Ok(Self {
                put: *library.get(b"ucp_put_nbx")?,
                get: *library.get(b"ucp_get_nbx")?,
                atomic: *library.get(b"ucp_atomic_op_nbx")?,
                flush: *library.get(b"ucp_ep_flush_nbx")?,
                progress: *library.get(b"ucp_worker_progress")?,
                status_of: *library.get(b"ucp_request_check_status")?,
                free: *library.get(b"ucp_request_free")?,
                library,
                worker,
                memory,
                contact: vec![in_hex(address), in_hex(key), start.to_string()],
                plain: Parameters::starting_with(&[]),
                fetching: Parameters::starting_with(&fetching),
                remote: None,
                requests: Vec::new(),
            })
        }
    }

    fn track(&mut self, outcome: Outcome) -> Result<()> {
        match outcome as isize {
            0 => {}
            status @ LAST_ERROR..0 => check(status as Status)?,
            _ => self.requests.push(outcome),
        }
        Ok(())
    }
}

impl Transport for End {
    fn contact(&self) -> Result<Vec<String>> {
        Ok(self.contact.clone())
    }

    fn connect(&mut self, contact: &[String]) -> Result<()> {
        let [address, packed_key, start] = contact else { bail!("{contact:?} is not UCX's") };
        let (address, packed_key) = (hex::decode(address)?, hex::decode(packed_key)?);
        let [mut endpoint, mut key] = [null_mut(); 2];
        // SAFETY: the symbols have these types, and the same UCX made the address and the key.
        unsafe {
            let peer = Parameters::starting_with(&[1, address.as_ptr().expose_provenance()]);
            let create = self.library.get::<Create>(b"ucp_ep_create")?;
            check(create(self.worker, &peer, &mut endpoint))?;
            let unpack = self.library.get::<UnpackKey>(b"ucp_ep_rkey_unpack")?;
            check(unpack(endpoint, packed_key.as_ptr(), &mut key))?;
        }
        self.remote = Some((endpoint, key, start.parse()?));
        Ok(())
    }

    /// A put completes when its buffer is free, so one flush follows them all.
    fn complete(&mut self, verb: Verb, count: u32) -> Result<()> {
        let (endpoint, key, remote) = self.remote.expect("`connect` precedes every operation");
        let (local, bytes) = (self.memory.start(), self.memory.bytes());
        // SAFETY: the objects and the memory last for ever, and a request is freed once, at its end.
        unsafe {
            for _ in 0..count {
                self.track(match verb {
                    Verb::Write => (self.put)(endpoint, local, bytes, remote, key, &self.plain),
                    Verb::Read => (self.get)(endpoint, local, bytes, remote, key, &self.plain),
                    Verb::FetchAdd => {
                        (self.atomic)(endpoint, ATOMIC_ADD, &1, 1, remote, key, &self.fetching)
                    }
                })?;
            }
            if verb == Verb::Write {
                self.track((self.flush)(endpoint, &self.plain))?;
            }
            for request in self.requests.drain(..) {
                while (self.status_of)(request) == IN_PROGRESS {
                    (self.progress)(self.worker);
                }
                check((self.status_of)(request))?;
                (self.free)(request);
            }
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<()> {
        // SAFETY: the worker lasts for ever.
        unsafe { (self.progress)(self.worker) };
        Ok(())
    }
}

pub(crate) fn check(status: Status) -> Result<()> {
    ensure!(status == 0, "a call to UCX failed with status {status}");
    Ok(())
}
