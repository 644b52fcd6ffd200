//! The monitor that has glibc report its own system calls.
//!
//! glibc's `free` and `malloc_trim` call its wrappers directly, past any interposed symbol, so the
//! wrappers' code is patched. A change goes into the journal *before* its system call, so nobody
//! can map the address again and be too early to hear of it.

#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
mod calls;
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
mod patch;

#[cfg(not(all(target_arch = "x86_64", target_env = "gnu")))]
mod patch {
    pub(super) enum Patches {}

    impl Patches {
        pub(super) fn apply() -> Result<Self, String> {
            Err("it needs glibc on x86-64".into())
        }

        pub(super) fn are_intact(&self) -> bool {
            match *self {}
        }

        pub(super) fn intruder(&self) -> String {
            match *self {}
        }
    }
}

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use patch::Patches;

use super::Journal;
use crate::process::{PerProcess, stay_loaded};

/// A forked child has the patches too, and goes on with its copy of this.
static INSTALLED: OnceLock<Memhooks> = OnceLock::new();

pub(super) struct Memhooks {
    pub(super) journal: Journal,
    patches: Patches,
    was_overwritten: AtomicBool,
}

impl Memhooks {
    /// Patches glibc, if that has not been done. It is never undone.
    pub(super) fn of_process() -> Result<&'static Self, String> {
        static OUTCOME: PerProcess<Result<&Memhooks, String>> = PerProcess::new();
        let hooks =
            OUTCOME.get_or_init(|| INSTALLED.get().map_or_else(Self::install, Ok)).clone()?;
        hooks.failure().map_or(Ok(hooks), Err)
    }

    fn install() -> Result<&'static Self, String> {
        stay_loaded();
        let (journal, patches) = (Journal::new(), Patches::apply()?);
        Ok(INSTALLED.get_or_init(|| Self { journal, patches, was_overwritten: false.into() }))
    }

    /// Whether another library has patched the same functions after us, so that calls pass us by.
    #[inline]
    pub(super) fn is_bypassed(&self) -> bool {
        if !self.patches.are_intact() {
            self.note_overwritten();
            return true;
        }
        self.was_overwritten.load(Relaxed)
    }

    pub(super) fn failure(&self) -> Option<String> {
        self.is_bypassed().then(|| self.patches.intruder())
    }

    #[cold]
    fn note_overwritten(&self) {
        if !self.was_overwritten.swap(true, Relaxed) {
            let intruder = self.patches.intruder();
            tracing::warn!(
                "memhooks has stopped, so no memory is cached: {intruder}; set FI_MR_CACHE_MONITOR=userfaultfd"
            );
        }
    }
}
