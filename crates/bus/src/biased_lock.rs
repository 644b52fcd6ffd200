//! A lock that costs its usual holder no atomic instruction.
//!
//! Taking and leaving a mutex takes two, which on some processors is a tenth of a small operation.
//! So a thread that has been the only one to take this lock for a while gets a *bias*: from then on
//! it marks its own seat with plain stores. Any other thread takes the mutex, withdraws the bias,
//! has the kernel put a memory barrier in every running thread, and waits for the seat to empty.
//! That takes microseconds, so the lock suits what other threads visit rarely or else all the time.

#![expect(unsafe_code, reason = "a lock vouches for the access to its value")]

use std::cell::UnsafeCell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use nix::libc;

use crate::{lock, try_lock};

/// A seat stays its thread's for good, since one that has lost the bias may yet write to it.
const SEATS: usize = 8;
const NO_BIAS: usize = 0;
/// Enough to pay for withdrawing the bias, should that follow at once.
const TURNS_FOR_A_BIAS: u32 = 1024;
const YIELDS: u32 = 100;
/// Sleeping gives the holder a core, whatever its priority.
const NAP: Duration = Duration::from_micros(50);

/// Like a [`Mutex`], and never poisoned.
pub struct BiasedLock<T> {
    /// The favoured thread times [`SEATS`], plus its seat. It changes only under `queue`.
    bias: AtomicUsize,
    seats: [AtomicBool; SEATS],
    queue: Mutex<Queue>,
    value: UnsafeCell<T>,
}

#[derive(Default)]
struct Queue {
    /// Whose each seat is.
    threads: Vec<usize>,
    /// The seat that last had the bias, until it has been seen empty.
    leaving: Option<usize>,
    last_thread: usize,
    turns_in_a_row: u32,
}

/// Holds a [`BiasedLock`].
pub struct BiasedGuard<'lock, T> {
    value: &'lock UnsafeCell<T>,
    hold: Hold<'lock>,
}

enum Hold<'lock> {
    Seat(&'lock AtomicBool),
    Queue(#[expect(dead_code, reason = "it is only held")] MutexGuard<'lock, Queue>),
}

// SAFETY: one guard at a time reaches the value, and each sees all that the last one did.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    /// A lock that favours nobody yet.
    pub fn new(value: T) -> Self {
        prepare_barriers();
        Self {
            bias: NO_BIAS.into(),
            seats: Default::default(),
            queue: Mutex::default(),
            value: value.into(),
        }
    }

    /// Waits for the lock.
    #[inline(always)]
    pub fn lock(&self) -> BiasedGuard<'_, T> {
        let hold = self.take_seat().unwrap_or_else(|| self.wait_in_queue());
        BiasedGuard { value: &self.value, hold }
    }

    /// Like [`Self::lock`], but gives `None` in place of waiting.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<BiasedGuard<'_, T>> {
        let hold = self.take_seat().or_else(|| self.try_queue())?;
        Some(BiasedGuard { value: &self.value, hold })
    }

    #[inline(always)]
    fn take_seat(&self) -> Option<Hold<'_>> {
        let thread = current_thread();
        let bias = self.bias.load(Relaxed);
        let seat = &self.seats[bias % SEATS];
        if bias / SEATS != thread || seat.load(Relaxed) {
            return None;
        }
        seat.store(true, Relaxed);
        // Pairs with the barrier in `is_vacant`: either we see the bias gone, or it sees us seated.
        compiler_fence(SeqCst);
        if self.bias.load(Acquire) == bias {
            return Some(Hold::Seat(seat));
        }
        seat.store(false, Release);
        None
    }

    #[inline(never)]
    fn wait_in_queue(&self) -> Hold<'_> {
        let (mut queue, mut yields) = (lock(&self.queue), 0..YIELDS);
        while !self.is_vacant(&mut queue) {
            if yields.next().is_some() { thread::yield_now() } else { thread::sleep(NAP) }
        }
        self.enter(queue)
    }

    #[inline(never)]
    fn try_queue(&self) -> Option<Hold<'_>> {
        let mut queue = try_lock(&self.queue)?;
        self.is_vacant(&mut queue).then(|| self.enter(queue))
    }

    /// Withdraws any bias, and says whether its thread has left.
    #[inline]
    fn is_vacant(&self, queue: &mut Queue) -> bool {
        let bias = self.bias.load(Relaxed);
        if bias != NO_BIAS {
            self.bias.store(NO_BIAS, SeqCst);
            queue.leaving = Some(bias % SEATS);
            if bias / SEATS != current_thread() {
                barrier_in_every_thread();
            }
        }
        queue.leaving.take_if(|&mut seat| !self.seats[seat].load(Acquire));
        queue.leaving.is_none()
    }

    /// Keeps the queue, or else trades it for a seat if the caller has earned a bias.
    #[inline]
    fn enter<'lock>(&'lock self, mut queue: MutexGuard<'lock, Queue>) -> Hold<'lock> {
        let thread = current_thread();
        let is_same = std::mem::replace(&mut queue.last_thread, thread) == thread;
        queue.turns_in_a_row = if is_same { queue.turns_in_a_row.wrapping_add(1) } else { 0 };
        if queue.turns_in_a_row == TURNS_FOR_A_BIAS
            && let Some(seat) = queue.seat_for(thread)
        {
            queue.turns_in_a_row = 0;
            self.seats[seat].store(true, Relaxed);
            self.bias.store(thread * SEATS + seat, Relaxed);
            return Hold::Seat(&self.seats[seat]);
        }
        Hold::Queue(queue)
    }
}

impl Queue {
    #[cold]
    fn seat_for(&mut self, thread: usize) -> Option<usize> {
        if !prepare_barriers() || thread > usize::MAX / SEATS {
            return None;
        }
        if !self.threads.contains(&thread) && self.threads.len() < SEATS {
            self.threads.push(thread);
        }
        self.threads.iter().position(|&known| known == thread)
    }
}

impl<T: Default> Default for BiasedLock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> fmt::Debug for BiasedLock<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("BiasedLock").finish_non_exhaustive()
    }
}

impl<T: fmt::Debug> fmt::Debug for BiasedGuard<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, formatter)
    }
}

impl<T> Deref for BiasedGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the lock's only guard.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for BiasedGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the lock's only guard.
        unsafe { &mut *self.value.get() }
    }
}

impl<T> Drop for BiasedGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Hold::Seat(seat) = self.hold {
            seat.store(false, Release);
        }
    }
}

/// Never 0, and no other living thread's.
#[inline]
fn current_thread() -> usize {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: by the ABI a thread's control block starts with its own address. Reading that spares
    // a call.
    unsafe {
        let block: usize;
        std::arch::asm!("mov {}, fs:0", out(reg) block, options(nostack, preserves_flags, pure, readonly));
        block
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::pthread_self() as usize
    }
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: it touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Says whether the kernel will put barriers in our threads. The first call takes some
/// milliseconds, unless the process has only one thread.
pub(crate) fn prepare_barriers() -> bool {
    static IS_REGISTERED: LazyLock<bool> =
        LazyLock::new(|| membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));
    *IS_REGISTERED
}

#[cold]
fn barrier_in_every_thread() {
    // Only a seccomp filter that came later can refuse. No processor holds a store back this long.
    if !membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
        thread::sleep(Duration::from_millis(20));
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    fn earn_bias<T>(lock: &BiasedLock<T>) {
        (0..=TURNS_FOR_A_BIAS).for_each(|_| drop(lock.lock()));
        assert_eq!(matches!(lock.lock().hold, Hold::Seat(_)), prepare_barriers());
    }

    #[test]
    fn a_favoured_holder_keeps_everyone_out_and_can_earn_the_bias_again() {
        let lock = BiasedLock::new(0);
        for round in 0..2 {
            earn_bias(&lock);
            let mut guard = lock.lock();
            thread::scope(|scope| {
                assert!(scope.spawn(|| lock.try_lock().is_none()).join().unwrap());
                assert!(lock.try_lock().is_none(), "not even itself");
                let visitor = scope.spawn(|| *lock.lock());
                thread::sleep(Duration::from_millis(20));
                *guard += 1;
                drop(guard);
                assert_eq!(visitor.join().unwrap(), round + 1);
            });
        }
    }

    #[test]
    fn no_update_is_lost_while_the_bias_moves_among_more_threads_than_seats() {
        const THREADS: u64 = SEATS as u64 + 2;
        const TURNS: u64 = 20 * TURNS_FOR_A_BIAS as u64;
        const BURSTS: u64 = 20;
        let lock = BiasedLock::new(0_u64);
        let burst = |_| {
            for _ in 0..TURNS {
                let mut count = lock.lock();
                *count = black_box(*count) + 1;
            }
            thread::sleep(NAP);
        };
        thread::scope(|scope| {
            (0..THREADS).for_each(|_| drop(scope.spawn(|| (0..BURSTS).for_each(burst))));
        });
        assert_eq!(*lock.lock(), THREADS * BURSTS * TURNS);
    }
}
