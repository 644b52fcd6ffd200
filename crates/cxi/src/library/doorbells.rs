//! The doorbells and the command rings that the library maps into this process.
//!
//! Beside each queue's doorbell is a copy of the last value stored, which the vendor's inline code
//! keeps. We keep it too, so that a queue looks the same whoever drives it.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use huygens_bus::{Bar, Memory, PAGE_BYTES};
use huygens_cassini::Layout;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::command::{CommandQueueStatus, SLOT_BYTES};
use huygens_driver::Error;
use huygens_driver::rings::{CommandRing, Doorbell, RingKind};
use huygens_libcxi_abi::{CommandQueue, CountingEvent, EventQueue};

use super::object::Object;

/// Makes earlier stores to the NIC arrive. That takes a read from it, and the library's only one
/// that needs no privilege is of a queue's unfinished commands. So this holds an idle queue.
#[derive(Debug)]
pub(crate) struct Flusher(pub(crate) Object<CommandQueue>);

impl Flusher {
    pub(crate) fn flush(&self) {
        if !self.0.session.fork_guard.is_inherited()
            && let Err(cause) = self.0.unfinished()
        {
            tracing::warn!("cannot flush the doorbells: {cause}");
        }
    }
}

/// An object's share of BAR 0, from offset 0.
#[derive(Debug)]
struct Window<T> {
    object: Arc<Object<T>>,
    flusher: Arc<Flusher>,
}

/// An object with a doorbell.
trait Rung: std::fmt::Debug + Sized + 'static {
    /// How many bytes the library has mapped for it.
    const BYTES: usize;

    /// Makes the copy of a store, if there is one, and says where the mapping starts.
    ///
    /// # Safety
    /// `this` must be alive.
    unsafe fn note(this: *mut Self, offset: usize, value: u64) -> *mut u64;
}

impl Rung for CommandQueue {
    const BYTES: usize = PAGE_BYTES;

    unsafe fn note(this: *mut Self, offset: usize, slot: u64) -> *mut u64 {
        // SAFETY: the fields are aligned, and only ever stored atomically.
        unsafe {
            if offset == 0 {
                AtomicU64::from_ptr(&raw mut (*this).wp32).store(2 * slot, Relaxed);
                AtomicU64::from_ptr(&raw mut (*this).hw_wp32).store(2 * slot, Release);
            }
            (*this).wp_addr
        }
    }
}

impl Rung for EventQueue {
    const BYTES: usize = 8;

    unsafe fn note(this: *mut Self, _: usize, state: u64) -> *mut u64 {
        // SAFETY: the field is aligned, and only ever stored atomically.
        unsafe {
            AtomicU64::from_ptr(&raw mut (*this).sw_state).store(state, Release);
            (*this).sw_state_addr
        }
    }
}

impl Rung for CountingEvent {
    const BYTES: usize = PAGE_BYTES;

    unsafe fn note(this: *mut Self, _: usize, _: u64) -> *mut u64 {
        // SAFETY: the caller says that it is alive.
        unsafe { (*this).doorbell }
    }
}

impl<T: Rung> Bar for Window<T> {
    /// No doorbell can be read back.
    fn read(&self, _: BarOffset) -> u64 {
        u64::MAX
    }

    fn write(&self, BarOffset(offset): BarOffset, value: u64) {
        let offset = offset as usize;
        let is_inside = offset < T::BYTES && offset.is_multiple_of(8);
        if is_inside && !self.object.session.fork_guard.is_inherited() {
            store_fence();
            // SAFETY: the object is alive, and the word lies within what is mapped for it.
            unsafe {
                T::note(self.object.as_ptr(), offset, value).byte_add(offset).write_volatile(value);
            }
            store_fence();
        }
    }

    fn flush(&self) {
        self.flusher.flush();
    }
}

/// Keeps stores in order, and pushes out one to a write-combined page, as a launch page is.
#[inline]
fn store_fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a fence changes no register and no memory.
    unsafe {
        std::arch::asm!("sfence", options(nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes no register and no memory.
    unsafe {
        std::arch::asm!("dmb osh", options(nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
}

fn doorbell<T: Rung>(object: &Arc<Object<T>>, flusher: &Arc<Flusher>) -> Doorbell {
    let window = Window { object: Arc::clone(object), flusher: Arc::clone(flusher) };
    Doorbell::new(Arc::new(window), BarOffset(0))
}

impl Object<EventQueue> {
    pub(crate) fn doorbell(self: &Arc<Self>, flusher: &Arc<Flusher>) -> Doorbell {
        doorbell(self, flusher)
    }
}

impl Object<CountingEvent> {
    pub(crate) fn doorbell(self: &Arc<Self>, flusher: &Arc<Flusher>) -> Doorbell {
        doorbell(self, flusher)
    }
}

impl Object<CommandQueue> {
    /// The writer's side of a queue that has not been used, which keeps `owner` alive.
    pub(crate) fn ring(
        self: &Arc<Self>,
        kind: RingKind,
        flusher: &Arc<Flusher>,
        owner: Arc<dyn std::fmt::Debug + Send + Sync>,
    ) -> Result<CommandRing, Error> {
        let CommandQueue { cmds32, size, .. } = self.read();
        let start = NonNull::new(cmds32)
            .ok_or_else(|| Error::InvalidArgument("libcxi made a queue with no ring".into()))?;
        // SAFETY: the library has mapped that many slots, until the queue is destroyed. The ring
        // lends its memory to nobody, and its doorbell keeps the queue.
        let memory = unsafe { Memory::from_raw(start, size as usize * SLOT_BYTES) };
        CommandRing::new(memory, doorbell(self, flusher).keeping(owner), kind)
    }

    /// What the NIC last wrote back, and the slot up to which it has been told to read.
    pub(crate) fn progress(&self) -> (CommandQueueStatus, u64) {
        let this = self.as_ptr();
        // SAFETY: the queue is alive, and its page-aligned ring starts with the status. Both words
        // are only ever accessed atomically.
        let (status, launched) = unsafe {
            (
                AtomicU64::from_ptr((*this).cmds32.cast::<()>().cast()).load(Relaxed),
                AtomicU64::from_ptr(&raw mut (*this).hw_wp32).load(Relaxed),
            )
        };
        (CommandQueueStatus::from_words(&[status]), launched / 2)
    }
}
