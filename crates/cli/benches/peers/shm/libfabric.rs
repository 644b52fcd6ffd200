//! Safe calls into a libfabric that is loaded at run time.

#![expect(unsafe_code, reason = "libfabric is a C library")]

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Range;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Error, Result, anyhow, ensure};
use libloading::Library;

use super::abi;
use super::memory::WORD_BYTES;

/// The newest interface version that [`abi`] describes.
const API_VERSION: u32 = (1 << 16) + 17;
const COMPLETIONS_PER_POLL: usize = 64;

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
        Self::find_entry_points(path).map_err(|error| {
            anyhow!(
                "cannot load libfabric: {error}\nInstall it (`apt-get install libfabric1`, `dnf \
                 install libfabric`, or conda-forge's `libfabric` for 2.x), or name its shared \
                 library with `--libfabric PATH`"
            )
        })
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

    /// Describes an endpoint called `name`, on the provider that `FI_PROVIDER` selects. A worker
    /// asks once, so neither the hints nor the answer are freed.
    fn describe_endpoint(self, name: &CStr) -> Result<*mut abi::Info> {
        // SAFETY: given null, `fi_dupinfo` allocates a zeroed description.
        let hints = unsafe { (self.dupinfo)(null()) };
        ensure!(!hints.is_null(), "libfabric is out of memory");
        let version = self.version.min(API_VERSION);
        let mut info = null_mut();
        // SAFETY: `hints` came with all of its attribute structures, and nothing else uses them.
        let status = unsafe {
            (*hints).caps = abi::FI_RMA | abi::FI_ATOMIC;
            (*(*hints).ep_attr).kind = abi::FI_EP_RDM;
            (*(*hints).tx_attr).op_flags = abi::FI_DELIVERY_COMPLETE;
            // These two let shm drop its locks and use its direct copies.
            (*(*hints).domain_attr).threading = abi::FI_THREAD_DOMAIN;
            (*(*hints).domain_attr).mr_mode = abi::FI_MR_VIRT_ADDR;
            (self.getinfo)(version, null(), name.as_ptr(), abi::FI_SOURCE, hints, &raw mut info)
        };
        self.check("fi_getinfo", status).context("use a libfabric built with the shm provider")?;
        Ok(info)
    }

    fn check(self, call: &str, status: c_int) -> Result<()> {
        if status < 0 { Err(self.error(call, status)) } else { Ok(()) }
    }

    #[cold]
    fn error(self, call: &str, status: c_int) -> Error {
        // SAFETY: `fi_strerror` returns a terminated string for any code, and it is copied at once.
        let reason = unsafe { CStr::from_ptr((self.strerror)(status.abs())) }.to_string_lossy();
        anyhow!("{call} failed: {reason} (FI_LOG_LEVEL=warn shows libfabric's reasons)")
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

/// What another process needs to reach an endpoint's memory.
pub(super) struct Contact {
    pub(super) address: String,
    pub(super) base: u64,
    pub(super) key: u64,
}

#[derive(Clone, Copy)]
struct Remote {
    peer: u64,
    base: u64,
    key: u64,
}

#[derive(PartialEq, Eq)]
pub(super) enum Posted {
    Yes,
    TryAgain,
}

/// An endpoint with one completion queue, one registered region and one peer. An operation names
/// words by index, and acts on the same words of the local region and the peer's.
///
/// The pointers stay open as long as `objects`, and keep the endpoint on one thread.
pub(super) struct Endpoint {
    objects: Objects,
    ep: *mut abi::Ep,
    av: *mut abi::Av,
    cq: *mut abi::Cq,
    memory: &'static [AtomicU64],
    key: u64,
    remote: Option<Remote>,
}

impl Endpoint {
    /// The provider keeps the endpoint's queues in a file called `name` under `/dev/shm`.
    pub(super) fn open(
        library: Libfabric,
        name: &str,
        memory: &'static [AtomicU64],
    ) -> Result<Self> {
        let info = library.describe_endpoint(&CString::new(name)?)?;
        let mut objects = Objects { library, opened: Vec::new() };
        let mut av_attr = abi::AvAttr::default();
        let mut cq_attr = abi::CqAttr::with_format(abi::FI_CQ_FORMAT_CONTEXT);
        let (start, bytes) = (memory.as_ptr().cast(), size_of_val(memory));
        let access = abi::FI_REMOTE_READ | abi::FI_REMOTE_WRITE;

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
            Ok(Self { objects, ep, av, cq, memory, key: (*mr).key, remote: None })
        }
    }

    pub(super) fn contact(&self) -> Result<Contact> {
        let mut name = [0; abi::FI_NAME_MAX];
        let mut bytes = name.len();
        // SAFETY: the endpoint is open, and `name` has room for `bytes`.
        let status =
            unsafe { ((*(*self.ep).cm).getname)(self.ep, name.as_mut_ptr(), &raw mut bytes) };
        self.objects.library.check("fi_getname", status)?;
        let address = CStr::from_bytes_until_nul(&name)?.to_str()?.to_owned();
        Ok(Contact { address, base: self.memory.as_ptr() as u64, key: self.key })
    }

    pub(super) fn connect(&mut self, Contact { address, base, key }: &Contact) -> Result<()> {
        let terminated = CString::new(address.as_str())?;
        let mut peer = 0;
        // SAFETY: the address vector is open, and an shm address is a terminated string.
        let inserted = unsafe {
            ((*(*self.av).ops).insert)(
                self.av,
                terminated.as_ptr(),
                1,
                &raw mut peer,
                0,
                null_mut(),
            )
        };
        self.objects.library.check("fi_av_insert", inserted)?;
        ensure!(inserted == 1, "fi_av_insert refused {address}");
        self.remote = Some(Remote { peer, base: *base, key: *key });
        Ok(())
    }

    pub(super) fn write(&self, words: Range<usize>) -> Result<Posted> {
        self.transfer("fi_write", |ops| ops.write, words)
    }

    pub(super) fn read(&self, words: Range<usize>) -> Result<Posted> {
        self.transfer("fi_read", |ops| ops.read, words)
    }

    /// Adds one to the peer's word, and fetches its old value into ours.
    pub(super) fn fetch_increment(&self, word: usize) -> Result<Posted> {
        static ONE: u64 = 1;
        let result = self.memory[word].as_ptr().cast();
        let (Remote { peer, key, .. }, remote) = self.locate(word);
        // SAFETY: the endpoint is open, both words last for ever, and `result` may be written.
        let status = unsafe {
            ((*(*self.ep).atomic).readwrite)(
                self.ep,
                &raw const ONE,
                1,
                null_mut(),
                result,
                null_mut(),
                peer,
                remote,
                key,
                abi::FI_UINT64,
                abi::FI_SUM,
                null_mut(),
            )
        };
        self.posted("fi_fetch_atomic", status)
    }

    /// Makes progress, and returns how many operations completed.
    pub(super) fn poll(&self) -> Result<u32> {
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

    fn transfer(
        &self,
        call: &str,
        pick: impl Fn(&abi::RmaOps) -> abi::Transfer,
        words: Range<usize>,
    ) -> Result<Posted> {
        let (Remote { peer, key, .. }, remote) = self.locate(words.start);
        let local = &self.memory[words];
        let (start, bytes) = (local.as_ptr().cast_mut().cast(), size_of_val(local));
        // SAFETY: the endpoint is open, and `local` lasts for ever and may be written while shared.
        let status = unsafe {
            pick(&*(*self.ep).rma)(self.ep, start, bytes, null_mut(), peer, remote, key, null_mut())
        };
        self.posted(call, status)
    }

    /// The peer, and the address of `word` in it.
    fn locate(&self, word: usize) -> (Remote, u64) {
        let remote = self.remote.expect("`connect` precedes every operation");
        (remote, remote.base + (word * WORD_BYTES) as u64)
    }

    fn posted(&self, call: &str, status: isize) -> Result<Posted> {
        match -status {
            0 => Ok(Posted::Yes),
            abi::FI_EAGAIN => Ok(Posted::TryAgain),
            _ => Err(self.objects.library.error(call, status as c_int)),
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
