//! Things of which a process has one, and which a forked child must not take for its own.

#![expect(unsafe_code, reason = "maps a page, publishes a pointer, and calls the loader")]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::{io, process, thread};

use nix::libc;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, munmap};
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::pages::Pages;

/// A `static` value that each process makes for itself, and never drops.
///
/// A child leaves its parent's alone, since threads that it does not have may hold locks in it.
#[derive(Debug)]
pub struct PerProcess<T> {
    current: AtomicPtr<Instance<T>>,
    shares: PhantomData<OnceLock<T>>,
}

struct Instance<T> {
    birthmark: Birthmark,
    value: OnceLock<T>,
}

impl<T: 'static> PerProcess<T> {
    /// One with no value yet.
    #[expect(clippy::new_without_default, reason = "it is only of use in a `static`")]
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), shares: PhantomData }
    }

    /// The calling process's value, which the first call makes.
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &'static T {
        loop {
            let current = self.current.load(Acquire);
            // SAFETY: it is null, or was leaked below and is never freed.
            if let Some(instance) = unsafe { current.as_ref() }
                && !instance.birthmark.is_inherited()
            {
                return instance.value.get_or_init(make);
            }
            let fresh = Instance { birthmark: Birthmark::new(), value: OnceLock::new() };
            // Whoever loses this race leaks an empty instance, once.
            let _ = self.current.compare_exchange(
                current,
                Box::into_raw(Box::new(fresh)),
                AcqRel,
                Acquire,
            );
        }
    }
}

/// Tells the process that made it from a child, with one load from a page that the kernel wipes on
/// fork. Without such a page it compares process ids.
#[derive(Debug)]
pub(crate) struct Birthmark {
    page: Option<Scratch>,
    creator: u32,
}

impl Birthmark {
    pub(crate) fn new() -> Self {
        // SAFETY: the page is ours, and zeros are valid contents for it.
        let wipe = |page: &Scratch| unsafe { madvise(page.start, 1, MmapAdvise::MADV_WIPEONFORK) };
        let page = Scratch::new(1).ok().filter(|page| wipe(page).is_ok());
        let page = page.inspect(|page| page.flag().store(true, Relaxed));
        Self { page, creator: process::id() }
    }

    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        match &self.page {
            Some(page) => !page.flag().load(Relaxed),
            None => process::id() != self.creator,
        }
    }
}

/// Fresh pages, straight from the kernel.
#[derive(Debug)]
pub(crate) struct Scratch {
    start: NonNull<c_void>,
    length: NonZeroUsize,
}

// SAFETY: it hands out only an atomic and a raw pointer, and any thread may unmap the pages.
unsafe impl Send for Scratch {}
// SAFETY: as for `Send`.
unsafe impl Sync for Scratch {}

impl Scratch {
    pub(crate) fn new(bytes: usize) -> nix::Result<Self> {
        let length = NonZeroUsize::new(bytes).unwrap_or(NonZeroUsize::MIN);
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks an unused address, so nothing is replaced.
        unsafe { mmap_anonymous(None, length, protection, MapFlags::MAP_PRIVATE) }
            .map(|start| Self { start, length })
    }

    #[inline]
    pub(crate) fn start(&self) -> NonNull<c_void> {
        self.start
    }

    /// Asks for pages that need fewer TLB entries, which the kernel is free to refuse.
    pub(crate) fn prefer_huge_pages(&self) {
        // SAFETY: the pages are ours, and their contents stay as they are.
        let _ = unsafe { madvise(self.start, self.length.get(), MmapAdvise::MADV_HUGEPAGE) };
    }

    pub(crate) fn pages(&self) -> Pages {
        Pages::at(self.start.addr().get(), self.length.get())
    }

    #[inline]
    fn flag(&self) -> &AtomicBool {
        // SAFETY: the first byte stays mapped for the borrow, starts as zero, and has no other use.
        unsafe { self.start.cast().as_ref() }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and nothing refers to them any more.
        let _ = unsafe { munmap(self.start, self.length.get()) };
    }
}

/// Starts a thread that nobody joins, and that may run until the process ends.
///
/// It blocks every signal, so that the application's handlers stay on the application's threads.
/// If this code is in a shared library, `dlclose` will no longer unload that.
///
/// # Errors
/// If the host will not give a thread.
pub fn spawn_service(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    stay_loaded();
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = thread::Builder::new().name(name.into()).spawn(body);
    mask.thread_set_mask()?;
    spawned.map(drop)
}

/// Keeps `dlclose` from unmapping this code, as libfabric does with its providers.
pub(crate) fn stay_loaded() {
    if let Some(object) = object_at((stay_loaded as *const c_void).addr()) {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: the name is the loader's own, and nothing is loaded. The main program is not
        // found by its name, and is never unloaded anyway.
        unsafe { libc::dlopen(object.dli_fname, flags) };
    }
}

/// What the loader knows of the program or shared library that holds `address`.
pub(crate) fn object_at(address: usize) -> Option<libc::Dl_info> {
    let mut object = MaybeUninit::uninit();
    // SAFETY: the address is only compared, and the result is filled in on success.
    unsafe {
        (libc::dladdr(ptr::without_provenance(address), object.as_mut_ptr()) != 0)
            .then(|| object.assume_init())
    }
}
