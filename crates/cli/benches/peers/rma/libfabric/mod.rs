//! Remote memory access by any provider of a libfabric that is loaded at run time.

#![expect(unsafe_code, reason = "libfabric is a C library")]

mod abi;

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::unix::process::parent_id;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::{fs, process};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use libloading::Library;
use nix::libc::iovec;

use super::{Transport, Verb};
use crate::memory::{Memory, WORD_BYTES};
use crate::pair::Role;
use crate::software::Provider;

/// The newest interface version that [`abi`] describes.
const API_VERSION: u32 = (1 << 16) + 17;
const COMPLETIONS_PER_POLL: usize = 64;
const MAX_ADDRESS_BYTES: usize = 256;

/// The file under `/dev/shm` in which shm keeps an endpoint's queues.
fn endpoint_name(bench: u32, role: Role) -> String {
    format!("huygens-peers-{bench}-{role:?}")
}

/// Removes what this process's workers leave if they are killed.
pub(crate) fn remove_endpoint_files() {
    for role in [Role::Initiator, Role::Target] {
        // After a clean exit the file is already gone.
        let _ = fs::remove_file(Path::new("/dev/shm").join(endpoint_name(process::id(), role)));
    }
}

/// The entry points of a library that is never unloaded.
#[derive(Clone, Copy)]
pub(crate) struct Libfabric {
    version: u32,
    strerror: abi::FiStrerror,
    dupinfo: abi::FiDupinfo,
    getinfo: abi::FiGetinfo,
    fabric: abi::FiFabric,
}

impl Libfabric {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        Self::find_entry_points(path).context("cannot load libfabric")
    }

    fn find_entry_points(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the user vouches that `path` is libfabric, whose initialisers need nothing from
        // us and whose symbols have these types. The library stays loaded, so they stay valid.
        unsafe {
            let library = ManuallyDrop::new(Library::new(path)?);
            Ok(Self {
                version: library.get::<abi::FiVersion>(b"fi_version")?(),
                strerror: *library.get(b"fi_strerror")?,
                dupinfo: *library.get(b"fi_dupinfo")?,
                getinfo: *library.get(b"fi_getinfo")?,
                fabric: *library.get(b"fi_fabric")?,
            })
        }
    }

    pub(crate) fn version(self) -> String {
        format!("{}.{}", self.version >> 16, self.version & 0xffff)
    }

    /// Describes an endpoint of the provider that `FI_PROVIDER` selects. A worker asks once, so
    /// neither the hints nor the answer are freed.
    fn describe(self, provider: Provider, role: Role, verb: Verb) -> Result<*mut abi::Info> {
        // SAFETY: given null, `fi_dupinfo` allocates a zeroed description.
        let hints = unsafe { (self.dupinfo)(null()) };
        ensure!(!hints.is_null(), "libfabric is out of memory");
        let name = CString::new(endpoint_name(parent_id(), role))?;
        let (node, service, flags) = match provider {
            Provider::Shm | Provider::ShmWithoutCma => (null(), name.as_ptr(), abi::FI_SOURCE),
            Provider::Tcp => (c"127.0.0.1".as_ptr(), null(), abi::FI_SOURCE),
            Provider::Huygens => (null(), null(), 0),
        };
        let mut info = null_mut();
        // SAFETY: `hints` came with all of its attribute structures, and nothing else uses them.
        let status = unsafe {
            (*hints).caps = if verb == Verb::FetchAdd { abi::FI_ATOMIC } else { abi::FI_RMA };
            (*(*hints).ep_attr).kind = abi::FI_EP_RDM;
            if verb == Verb::Write {
                (*(*hints).tx_attr).op_flags = abi::FI_DELIVERY_COMPLETE;
            }
            // These let shm drop its locks and use its direct copies.
            (*(*hints).domain_attr).threading = abi::FI_THREAD_DOMAIN;
            (*(*hints).domain_attr).mr_mode =
                abi::FI_MR_VIRT_ADDR | abi::FI_MR_ALLOCATED | abi::FI_MR_PROV_KEY;
            (self.getinfo)(
                self.version.min(API_VERSION),
                node,
                service,
                flags,
                hints,
                &raw mut info,
            )
        };
        self.check("fi_getinfo", status).with_context(|| format!("there is no {provider:?}"))?;
        Ok(info)
    }

    fn check(self, call: &str, status: c_int) -> Result<()> {
        if status < 0 { Err(self.error(call, status)) } else { Ok(()) }
    }

    #[cold]
    fn error(self, call: &str, status: c_int) -> Error {
        // SAFETY: `fi_strerror` returns a terminated string for any code, and it is copied at once.
        let reason = unsafe { CStr::from_ptr((self.strerror)(status.abs())) }.to_string_lossy();
        anyhow!("{call} failed: {reason}")
    }
}

/// The objects opened so far, which close in reverse order.
struct Objects {
    library: Libfabric,
    opened: Vec<*mut abi::Fid>,
}

impl Objects {
    /// # Safety
    ///
    /// When `open` succeeds, it must have stored a new libfabric object through its argument.
    unsafe fn open<T>(
        &mut self,
        call: &str,
        open: impl FnOnce(*mut *mut T) -> c_int,
    ) -> Result<*mut T> {
        let mut object = null_mut();
        self.library.check(call, open(&raw mut object))?;
        self.opened.push(object.cast());
        Ok(object)
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        for &object in self.opened.iter().rev() {
            // SAFETY: the object is open, and those that depend on it are closed.
            unsafe { ((*(*object).ops).close)(object) };
        }
    }
}

#[derive(Clone, Copy)]
struct Remote {
    peer: u64,
    start: u64,
    key: u64,
}

/// An endpoint with one completion queue, one registered region and one peer.
///
/// The pointers stay open as long as `objects`, and keep the endpoint on one thread.
pub(super) struct End {
    objects: Objects,
    ep: *mut abi::Ep,
    av: *mut abi::Av,
    cq: *mut abi::Cq,
    memory: Memory,
    descriptor: *mut c_void,
    /// What the peer calls the memory's first byte.
    start: u64,
    key: u64,
    remote: Option<Remote>,
}

impl End {
    pub(super) fn open(
        library: Libfabric,
        provider: Provider,
        role: Role,
        verb: Verb,
        memory: Memory,
    ) -> Result<Self> {
        let info = library.describe(provider, role, verb)?;
        let mut objects = Objects { library, opened: Vec::new() };
        let mut av_attr = abi::AvAttr::default();
        let mut cq_attr = abi::CqAttr::with_format(abi::FI_CQ_FORMAT_CONTEXT);
        let (start, bytes) = (memory.start().cast(), memory.bytes());
        let access = abi::FI_READ | abi::FI_WRITE | abi::FI_REMOTE_READ | abi::FI_REMOTE_WRITE;

        // SAFETY: each call opens the object it is named for, from `info` and from objects that
        // earlier calls opened. `memory` is never freed and may be written while shared.
        unsafe {
            let fabric = objects
                .open("fi_fabric", |out| (library.fabric)((*info).fabric_attr, out, null_mut()))?;
            let domain = objects.open("fi_domain", |out| {
                ((*(*fabric).ops).domain)(fabric, info, out, null_mut())
            })?;
            let ops = &*(*domain).ops;
            let av = objects.open("fi_av_open", |out| {
                (ops.av_open)(domain, &raw mut av_attr, out, null_mut())
            })?;
            let cq = objects.open("fi_cq_open", |out| {
                (ops.cq_open)(domain, &raw mut cq_attr, out, null_mut())
            })?;
            let mr = objects.open("fi_mr_reg", |out| {
                ((*(*domain).mr).reg)(domain, start, bytes, access, 0, 0, 0, out, null_mut())
            })?;
            let ep =
                objects.open("fi_endpoint", |out| (ops.endpoint)(domain, info, out, null_mut()))?;

            let abi::FidOps { bind, control, .. } = *(*ep).fid.ops;
            library.check("fi_ep_bind", bind(ep.cast(), av.cast(), 0))?;
            library
                .check("fi_ep_bind", bind(ep.cast(), cq.cast(), abi::FI_TRANSMIT | abi::FI_RECV))?;
            library.check("fi_enable", control(ep.cast(), abi::FI_ENABLE, null_mut()))?;
            let is_virtual = (*(*info).domain_attr).mr_mode & abi::FI_MR_VIRT_ADDR != 0;
            let start = if is_virtual { start as u64 } else { 0 };
            let (descriptor, key) = ((*mr).mem_desc, (*mr).key);
            Ok(Self { objects, ep, av, cq, memory, descriptor, start, key, remote: None })
        }
    }

    /// Returns false if the provider has no room now.
    fn post(&self, verb: Verb, more_follow: bool) -> Result<bool> {
        static ONE: u64 = 1;
        let Self { ep, descriptor, .. } = *self;
        let Remote { peer, start, key } = self.remote.expect("`connect` precedes every operation");
        let (local, bytes) = (self.memory.start().cast(), self.memory.bytes());
        // SAFETY: the endpoint is open, and the memory lasts for ever and may be written while shared.
        let status = unsafe {
            let transfer = |call: abi::Transfer| {
                call(ep, local, bytes, descriptor, peer, start, key, null_mut())
            };
            match verb {
                Verb::Write if more_follow && bytes == WORD_BYTES => {
                    let message = abi::RmaMessage {
                        local: &iovec { iov_base: local, iov_len: bytes },
                        descriptor: &descriptor,
                        local_count: 1,
                        peer,
                        remote: &[start, bytes as u64, key],
                        remote_count: 1,
                        context: null_mut(),
                        data: 0,
                    };
                    let flags = abi::FI_MORE | abi::FI_COMPLETION | abi::FI_DELIVERY_COMPLETE;
                    ((*(*ep).rma).writemsg)(ep, &message, flags)
                }
                Verb::Write => transfer((*(*ep).rma).write),
                Verb::Read => transfer((*(*ep).rma).read),
                Verb::FetchAdd => ((*(*ep).atomic).readwrite)(
                    ep,
                    &raw const ONE,
                    1,
                    null_mut(),
                    local,
                    descriptor,
                    peer,
                    start,
                    key,
                    abi::FI_UINT64,
                    abi::FI_SUM,
                    null_mut(),
                ),
            }
        };
        match -status {
            0 => Ok(true),
            abi::FI_EAGAIN => Ok(false),
            _ => Err(self.objects.library.error("posting", status as c_int)),
        }
    }

    /// Makes progress, and returns how many operations completed.
    fn read_completions(&self) -> Result<u32> {
        let mut entries = [MaybeUninit::<*mut c_void>::uninit(); COMPLETIONS_PER_POLL];
        // SAFETY: the queue is open, and `entries` has room for that many of its format.
        let status = unsafe {
            ((*(*self.cq).ops).read)(self.cq, entries.as_mut_ptr().cast(), entries.len())
        };
        match -status {
            ..=0 => Ok(status.unsigned_abs() as u32),
            abi::FI_EAGAIN => Ok(0),
            abi::FI_EAVAIL => Err(self.failed_completion()),
            _ => Err(self.objects.library.error("fi_cq_read", status as c_int)),
        }
    }

    #[cold]
    fn failed_completion(&self) -> Error {
        let mut entry = abi::CqErrEntry::default();
        // SAFETY: the queue is open, and `entry` is whole and offers no buffer for error data.
        unsafe { ((*(*self.cq).ops).readerr)(self.cq, &raw mut entry, 0) };
        self.objects.library.error("an operation", entry.err)
    }
}

impl Transport for End {
    fn contact(&self) -> Result<Vec<String>> {
        let mut name = [0; MAX_ADDRESS_BYTES];
        let mut bytes = name.len();
        // SAFETY: the endpoint is open, and `name` has room for `bytes`.
        let status =
            unsafe { ((*(*self.ep).cm).getname)(self.ep, name.as_mut_ptr(), &raw mut bytes) };
        self.objects.library.check("fi_getname", status)?;
        Ok(vec![hex::encode(&name[..bytes]), self.start.to_string(), self.key.to_string()])
    }

    fn connect(&mut self, contact: &[String]) -> Result<()> {
        let [address, start, key] = contact else { bail!("{contact:?} is not libfabric's") };
        let (address, mut peer) = (hex::decode(address)?, 0);
        // SAFETY: the address vector is open, and the same provider made the address.
        let inserted = unsafe {
            ((*(*self.av).ops).insert)(self.av, address.as_ptr(), 1, &raw mut peer, 0, null_mut())
        };
        self.objects.library.check("fi_av_insert", inserted)?;
        ensure!(inserted == 1, "fi_av_insert refused the address");
        self.remote = Some(Remote { peer, start: start.parse()?, key: key.parse()? });
        Ok(())
    }

    fn complete(&mut self, verb: Verb, count: u32) -> Result<()> {
        let mut completed = 0;
        for posted in 1..=count {
            while !self.post(verb, posted < count)? {
                completed += self.read_completions()?;
            }
        }
        while completed < count {
            completed += self.read_completions()?;
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<()> {
        self.read_completions().map(drop)
    }
}
