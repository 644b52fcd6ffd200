//! A strict NIC that talks to itself, and pages to abuse.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;

use huygens::{Access, Domain, Error, Region, Registration};
use huygens_sim_attach::{InProcess, LockLimit, Strict};
use libtest_mimic::Trial;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, mprotect, munmap};

pub(crate) const PAGE: usize = 4096;
const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

pub(crate) fn trial(name: &str, can_run: bool, body: impl FnOnce() + Send + 'static) -> Trial {
    let passes_unless_it_panics = || {
        body();
        Ok(())
    };
    Trial::test(name, passes_unless_it_panics).with_ignored_flag(!can_run)
}

/// It has no limit on locked memory unless `adjust` gives it one.
pub(crate) fn nic(adjust: impl FnOnce(&mut Strict)) -> InProcess {
    let mut nic = InProcess::on_fabric(format!("strict-{}", std::process::id()).as_bytes());
    let strict = nic.strict.insert(Strict::default());
    strict.lock_limit = LockLimit::Bytes(u64::MAX);
    adjust(strict);
    nic
}

pub(crate) fn open_with(adjust: impl FnOnce(&mut Strict)) -> Domain {
    Domain::builder().open_on(nic(adjust).attach().unwrap()).unwrap()
}

pub(crate) fn open() -> Domain {
    open_with(|_| {})
}

/// What a peer receives when `source` is put to it.
pub(crate) fn send(domain: &Domain, source: &Region) -> Result<Vec<u8>, Error> {
    let inbox = domain.allocate(source.len(), Access::REMOTE_WRITE)?;
    domain.endpoint()?.put(source, domain.connect(&inbox.descriptor())?.at(0))?;
    let mut received = vec![0; source.len()];
    inbox.read(0, &mut received)?;
    Ok(received)
}

/// Anonymous memory.
pub(crate) struct Pages {
    start: NonNull<u8>,
    bytes: usize,
}

impl Pages {
    pub(crate) fn filled(bytes: usize, value: u8) -> Self {
        let length = NonZeroUsize::new(bytes).unwrap();
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap_anonymous(None, length, READ_WRITE, MapFlags::MAP_PRIVATE) };
        let pages = Self { start: start.unwrap().cast(), bytes };
        pages.fill(value);
        pages
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub(crate) fn fill(&self, value: u8) {
        // SAFETY: tests call this only while the pages are mapped.
        unsafe { self.start.write_bytes(value, self.bytes) };
    }

    pub(crate) fn contents(&self) -> Vec<u8> {
        // SAFETY: as for `fill`, and no operation is under way.
        unsafe { NonNull::slice_from_raw_parts(self.start, self.bytes).as_ref() }.to_vec()
    }

    #[track_caller]
    pub(crate) fn register(
        &self,
        domain: &Domain,
        how: impl Into<Registration>,
    ) -> Result<Region, Error> {
        // SAFETY: none, where a test then changes the pages. Strict mode has the kernel make every
        // access to them, and that is what is tested.
        unsafe { domain.register_raw(self.start, self.bytes, how) }
    }

    /// Maps other pages in their place.
    pub(crate) fn replace(&self, value: u8) {
        self.replace_part(0..self.bytes);
        self.fill(value);
    }

    pub(crate) fn replace_part(&self, bytes: Range<usize>) {
        assert!(bytes.end <= self.bytes);
        let at = self.start.addr().checked_add(bytes.start);
        let length = NonZeroUsize::new(bytes.len()).unwrap();
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED;
        // SAFETY: the range is ours, and nothing refers to it.
        unsafe { mmap_anonymous(at, length, READ_WRITE, flags) }.unwrap();
    }

    /// Gives the pages back to the kernel, as `malloc_trim` does.
    pub(crate) fn discard(&self) {
        // SAFETY: as for `replace`.
        unsafe { madvise(self.start.cast(), self.bytes, MmapAdvise::MADV_DONTNEED) }.unwrap();
    }

    /// Unmaps them, but keeps the library's next mapping from taking their place.
    pub(crate) fn take_away(&self) {
        self.replace(0);
        self.protect(ProtFlags::PROT_NONE);
    }

    pub(crate) fn protect(&self, protection: ProtFlags) {
        // SAFETY: as for `replace`.
        unsafe { mprotect(self.start.cast(), self.bytes, protection) }.unwrap();
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: as for `replace`.
        unsafe { munmap(self.start.cast(), self.bytes) }.unwrap();
    }
}
