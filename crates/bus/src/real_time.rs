//! What every backend that runs in real time needs: chance, a thread, and polite polling.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rand::rngs::ChaCha20Rng;
use rand::{Rng, SeedableRng};

use crate::{BusError, ForkGuard, lock};

/// About 10 µs. With more pollers than cores, whoever has the answer needs the core.
const EMPTY_POLLS_BEFORE_YIELD: u32 = 512;

/// Numbers that peers cannot guess.
#[derive(Debug)]
pub struct RandomSource(Mutex<ChaCha20Rng>);

impl RandomSource {
    /// A source seeded by the kernel.
    ///
    /// # Errors
    /// If the kernel gives no random bytes.
    pub fn new() -> Result<Self, BusError> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(BusError::during("get random bytes"))?;
        Ok(Self(Mutex::new(ChaCha20Rng::from_seed(seed))))
    }

    /// The next number.
    pub fn draw(&self) -> u64 {
        lock(&self.0).next_u64()
    }
}

/// Counts polls that found nothing to do, and yields the core after a run of them.
#[derive(Debug, Default)]
pub struct EmptyPolls(AtomicU32);

impl EmptyPolls {
    /// Records one poll. Threads may lose each other's counts, which only delays a yield.
    #[inline]
    pub fn note(&self, worked: bool) {
        let run = if worked { 0 } else { self.0.load(Relaxed) + 1 };
        self.0.store(run % EMPTY_POLLS_BEFORE_YIELD, Relaxed);
        if run == EMPTY_POLLS_BEFORE_YIELD {
            thread::yield_now();
        }
    }
}

/// A backend's own thread. It blocks every signal but its own faults, so that the application's
/// handlers run on the application's threads.
#[derive(Debug)]
pub struct BackgroundThread {
    handle: Option<JoinHandle<()>>,
    fork_guard: ForkGuard,
}

impl BackgroundThread {
    /// Starts `body` on a thread called `name`.
    ///
    /// # Errors
    /// If the process is out of threads.
    pub fn spawn(
        name: &str,
        fork_guard: &ForkGuard,
        body: impl FnOnce() + Send + 'static,
    ) -> Result<Self, BusError> {
        let mut blocked = SigSet::all();
        // The kernel answers a fault that is blocked by killing the process, handler or not.
        for fault in [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGFPE, Signal::SIGILL] {
            blocked.remove(fault);
        }
        let old_mask = blocked.thread_swap_mask(SigmaskHow::SIG_SETMASK);
        let handle = thread::Builder::new().name(name.into()).spawn(body);
        let _ = old_mask.and_then(|mask| mask.thread_set_mask());
        let handle = handle.map_err(BusError::during("start a thread for the device"))?;
        Ok(Self { handle: Some(handle), fork_guard: fork_guard.clone() })
    }

    /// Calls `ask_to_stop`, and waits for the thread to end. In a forked child it does neither.
    pub fn stop(&mut self, ask_to_stop: impl FnOnce()) {
        let Some(handle) = self.handle.take() else { return };
        if self.fork_guard.is_inherited() {
            // The thread does not exist here. What it owns is never dropped, so neither are the
            // sockets and rings that the parent still uses.
            return std::mem::forget(handle);
        }
        ask_to_stop();
        // A chore may hold the last handle to the device, and then this is that very thread.
        if handle.thread().id() != thread::current().id() {
            let _ = handle.join();
        }
    }
}
