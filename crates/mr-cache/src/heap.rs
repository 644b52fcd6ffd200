//! Keeping a long-running process small.
//!
//! glibc gives threads arenas of their own, and each keeps most of what was freed in it. With
//! another C library these functions do nothing.

use std::num::NonZeroUsize;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fmt, fs, io};

use crate::lock;
use crate::process::spawn_service;

/// The kernel's account of this process, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// What is in memory.
    pub resident: usize,
    /// What is pinned or locked there.
    pub pinned: usize,
}

impl Usage {
    /// The account as it stands.
    ///
    /// # Errors
    /// If `/proc` is not mounted.
    pub fn now() -> io::Result<Self> {
        let status = fs::read("/proc/self/status")?;
        let status = String::from_utf8_lossy(&status);
        let bytes = |field: &str| {
            let value = status.lines().find_map(|line| line.strip_prefix(field));
            value.and_then(|value| huygens_config::value::size(value).ok()).unwrap_or(0)
        };
        Ok(Self { resident: bytes("VmRSS:"), pinned: bytes("VmPin:") + bytes("VmLck:") })
    }
}

/// Limits the number of arenas to `wanted`, unless the user gave glibc a limit in
/// `MALLOC_ARENA_MAX` or `GLIBC_TUNABLES`. Returns the limit that was set, by either.
///
/// glibc heeds it only until it has worked out a limit of its own, at the ninth arena.
pub fn limit_arenas(wanted: Option<NonZeroUsize>) -> Option<NonZeroUsize> {
    let tunables = env::var("GLIBC_TUNABLES").unwrap_or_default();
    let tunable = tunables.split(':').find_map(|each| each.strip_prefix("glibc.malloc.arena_max="));
    let given = tunable.map(String::from).or_else(|| env::var("MALLOC_ARENA_MAX").ok());
    let given = given.and_then(|text| NonZeroUsize::new(huygens_config::value::size(&text).ok()?));
    given.or_else(|| wanted.filter(|&arenas| allocator::limit_arenas(arenas)))
}

/// Gives free memory back to the kernel, when called and at intervals.
#[derive(Debug)]
pub struct Trimmer {
    work: Arc<Work>,
    interval: Duration,
    /// Dropping it ends the thread.
    thread: Mutex<Option<Sender<()>>>,
}

struct Work {
    release_pins: Box<dyn Fn() + Send + Sync>,
    calls: AtomicU64,
}

impl Trimmer {
    /// One that is not enabled. Each trim first calls `release_pins`, because the kernel cannot
    /// have a page back while it is pinned.
    pub fn new(interval: Duration, release_pins: impl Fn() + Send + Sync + 'static) -> Self {
        let work =
            Arc::new(Work { release_pins: Box::new(release_pins), calls: AtomicU64::new(0) });
        Self { work, interval, thread: Mutex::new(None) }
    }

    /// Trims now.
    pub fn call(&self) {
        self.work.run();
    }

    /// Starts trimming at intervals, on a thread of its own.
    ///
    /// # Errors
    /// If the host will not give a thread.
    pub fn enable(&self) -> io::Result<()> {
        let mut thread = lock(&self.thread);
        if thread.is_none() {
            let (work, interval) = (Arc::clone(&self.work), self.interval);
            let (sender, receiver) = mpsc::channel();
            spawn_service("huygens-trim", move || {
                while receiver.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                    work.run();
                }
            })?;
            *thread = Some(sender);
        }
        Ok(())
    }

    /// Stops that. A trim that has begun goes on to its end.
    pub fn disable(&self) {
        lock(&self.thread).take();
    }

    /// Whether it trims at intervals.
    pub fn is_enabled(&self) -> bool {
        lock(&self.thread).is_some()
    }

    /// The time between those trims.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// How many trims have ended, of both kinds.
    pub fn calls(&self) -> u64 {
        self.work.calls.load(Relaxed)
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Work").field("calls", &self.calls).finish_non_exhaustive()
    }
}

impl Work {
    fn run(&self) {
        (self.release_pins)();
        allocator::trim();
        self.calls.fetch_add(1, Relaxed);
    }
}

#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "calls the C allocator")]
mod allocator {
    use std::num::NonZeroUsize;

    use nix::libc;

    pub(super) fn limit_arenas(arenas: NonZeroUsize) -> bool {
        let arenas = arenas.get().try_into().unwrap_or(libc::c_int::MAX);
        // SAFETY: it only stores a number, under the allocator's lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas) == 1 }
    }

    pub(super) fn trim() {
        // SAFETY: it only touches memory that is free, under the allocator's locks.
        unsafe { libc::malloc_trim(0) };
    }
}

#[cfg(not(target_env = "gnu"))]
mod allocator {
    pub(super) fn limit_arenas(_: std::num::NonZeroUsize) -> bool {
        false
    }

    pub(super) fn trim() {}
}
