//! Telling the process that made an object from a child that inherited it.

use std::sync::atomic::Ordering::Relaxed;

use crate::{BusError, Memory, Words};

/// The marker of a process that has been [ended](ForkGuard::end_process).
const ENDED: u64 = 3;

/// Knows whether the calling process is the one that created it.
///
/// It costs one load: the kernel zeroes a marked page in every child. That needs no handler, so
/// it also sees a raw `clone`. Where the kernel cannot do it, the process id is compared instead.
#[derive(Clone, Debug)]
pub struct ForkGuard {
    marker: Words,
    creator: u32,
}

impl ForkGuard {
    /// A guard for the calling process.
    ///
    /// # Errors
    /// If the host will not give one page.
    pub fn new() -> Result<Self, BusError> {
        let marker = Memory::zeroed(8)?;
        let is_wiped_on_fork = marker.wipe_on_fork();
        // Without wiping, 2 sends every check to the system call.
        marker.words()[0].store(if is_wiped_on_fork { 1 } else { 2 }, Relaxed);
        Ok(Self { marker: marker.into(), creator: std::process::id() })
    }

    /// Whether this is a child of the creator. A child must not touch the device, take a lock
    /// that a vanished thread may hold, or undo anything that the parent still uses.
    #[inline(always)]
    pub fn is_inherited(&self) -> bool {
        let marker = self.marker[0].load(Relaxed);
        marker != 1 && (marker != 2 || std::process::id() != self.creator)
    }

    /// Lets only the creator pass.
    ///
    /// # Errors
    /// [`BusError::Inherited`] in a child, and [`BusError::ProcessEnded`].
    #[inline(always)]
    pub fn check(&self) -> Result<(), BusError> {
        if self.is_inherited() { Err(self.refusal()) } else { Ok(()) }
    }

    /// For a simulated process that is killed, or loses its power. From now on its objects behave
    /// as a child's do: they fail, and dropping them tidies nothing up.
    pub fn end_process(&self) {
        self.marker[0].store(ENDED, Relaxed);
    }

    #[cold]
    fn refusal(&self) -> BusError {
        let has_ended = self.marker[0].load(Relaxed) == ENDED;
        if has_ended { BusError::ProcessEnded } else { BusError::Inherited }
    }
}
