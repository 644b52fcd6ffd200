//! What every backend that runs in real time needs: chance, a thread, and polite polling.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rand::rngs::ChaCha20Rng;
use rand::{Rng, SeedableRng};

use crate::{BusError, ForkGuard, lock};

/// With more pollers than cores, whoever has the answer needs the core.
const EMPTY_POLLS_PER_YIELD: u32 = 8;
/// Some tens of microseconds. With a core to itself, a poller makes no system call before then.
const EMPTY_POLLS_ON_OWN_CORE: u32 = 512;
/// One operation can take several runs, in most of which the other thread has nothing to do.
const EARLY_RUNS: u32 = 8;
/// A shorter yield found nobody waiting. A longer one met a thread that does not yield in return.
const ANOTHER_THREADS_TURN: Range<Duration> = Duration::from_micros(2)..Duration::from_micros(500);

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
pub struct EmptyPolls {
    run: AtomicU32,
    /// For how many more runs it yields early. A yield has lately let another thread take a turn,
    /// and that may well be the one with the answers.
    early_runs: AtomicU32,
}

impl EmptyPolls {
    /// Records one poll. Threads may lose each other's counts, which only delays a yield.
    #[inline]
    pub fn note(&self, worked: bool) {
        if self.count(worked) {
            self.yield_core();
        }
    }

    /// Says whether it is time to yield.
    #[inline]
    fn count(&self, worked: bool) -> bool {
        let run = if worked { 0 } else { self.run.load(Relaxed).wrapping_add(1) };
        self.run.store(run, Relaxed);
        run > 0
            && run.is_multiple_of(EMPTY_POLLS_PER_YIELD)
            && (run >= EMPTY_POLLS_ON_OWN_CORE || self.early_runs.load(Relaxed) > 0)
    }

    #[cold]
    fn yield_core(&self) {
        let start = Instant::now();
        thread::yield_now();
        self.note_yield(start.elapsed());
    }

    fn note_yield(&self, took: Duration) {
        let early_runs = if took < ANOTHER_THREADS_TURN.start {
            let is_first_of_run = self.run.load(Relaxed) == EMPTY_POLLS_PER_YIELD;
            self.early_runs.load(Relaxed).saturating_sub(is_first_of_run.into())
        } else if took < ANOTHER_THREADS_TURN.end {
            EARLY_RUNS
        } else {
            0
        };
        self.early_runs.store(early_runs, Relaxed);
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
        // This may be the last moment at which it is quick.
        crate::biased_lock::prepare_barriers();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poller_yields_early_only_while_another_thread_takes_turns_with_it() {
        let polls = EmptyPolls::default();
        let first_yield_of_a_run = |takes_microseconds| {
            assert!(!polls.count(true));
            let first = (1..=1000).find(|_| polls.count(false));
            polls.note_yield(Duration::from_micros(takes_microseconds));
            first
        };
        let (late, early) = (Some(512), Some(8));
        assert_eq!(
            [0, 20, 20, 3000, 20].map(first_yield_of_a_run),
            [late, late, early, early, late]
        );
        assert_eq!([0; 8].map(first_yield_of_a_run), [early; 8]);
        assert_eq!(first_yield_of_a_run(0), late);
        assert_eq!((1..=1000).find(|_| polls.count(false)), early, "and often from then on");
    }
}
