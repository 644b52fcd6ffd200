//! The one word that a NIC polls in place of all its idle rings.

use std::num::NonZeroUsize;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use huygens_bus::{PAGE_BYTES, Words};

pub(super) const BELL_BYTES: NonZeroUsize = NonZeroUsize::new(PAGE_BYTES).unwrap();

/// A page that a NIC shares with all its peers. It holds only hints: a peer that scribbles on it
/// can delay packets until the next sweep, and no more.
#[derive(Debug)]
pub(super) struct Bell(pub(super) Words);

impl Bell {
    /// The bit that stands for a link. Links share bits once there are more than 64.
    pub(super) fn bit_of(link: usize) -> u64 {
        1 << (link % 64)
    }

    /// For a peer: sets `bits`, and says whether the owner is asleep and must be woken.
    pub(super) fn ring(&self, bits: u64) -> bool {
        // With `set_asleep` and `take`: either we see it asleep, or it sees our bits.
        self.rung().fetch_or(bits, SeqCst);
        self.asleep().load(SeqCst) != 0 && self.asleep().swap(0, SeqCst) != 0
    }

    /// For the owner: the bits set since the last call.
    #[inline]
    pub(super) fn take(&self) -> u64 {
        if self.rung().load(SeqCst) == 0 { 0 } else { self.rung().swap(0, SeqCst) }
    }

    /// For the owner: says whether peers must wake it.
    pub(super) fn set_asleep(&self, is_asleep: bool) {
        self.asleep().store(is_asleep.into(), SeqCst);
    }

    #[inline]
    fn rung(&self) -> &AtomicU64 {
        &self.0[0]
    }

    fn asleep(&self) -> &AtomicU64 {
        &self.0[1]
    }
}
