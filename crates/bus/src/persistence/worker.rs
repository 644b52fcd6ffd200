//! A worker in real time: a thread, started when it is first needed.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::{Job, Worker};
use crate::{BackgroundThread, BusError, ForkGuard, lock};

#[derive(Debug)]
pub(super) struct ThreadWorker {
    shared: Arc<Shared>,
    thread: Mutex<Option<BackgroundThread>>,
    fork_guard: ForkGuard,
}

#[derive(Debug)]
struct Shared {
    job: Weak<dyn Job>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    due: Option<Instant>,
    /// One thread takes a whole run of steps, since a fence covers only its own write-backs.
    is_running: bool,
    /// The thread waits for a change. Telling it of one is a system call, even when it does not.
    is_waiting: bool,
    must_stop: bool,
}

impl ThreadWorker {
    pub(super) fn new(job: Weak<dyn Job>, fork_guard: ForkGuard) -> Self {
        let shared = Arc::new(Shared { job, state: Mutex::default(), changed: Condvar::new() });
        Self { shared, thread: Mutex::new(None), fork_guard }
    }
}

impl Shared {
    fn serve(&self) {
        let mut state = lock(&self.state);
        while !state.must_stop {
            let due = state.due.filter(|_| !state.is_running);
            let left = due.map(|due| due.saturating_duration_since(Instant::now()));
            state.is_waiting = left != Some(Duration::ZERO);
            state = match left {
                Some(Duration::ZERO) => {
                    state.due = None;
                    drop(self.run(state));
                    if let Some(job) = self.job.upgrade() {
                        job.linger();
                    }
                    lock(&self.state)
                }
                Some(left) => {
                    self.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }

    fn run(&self, mut state: MutexGuard<'_, State>) -> MutexGuard<'_, State> {
        state.is_running = true;
        drop(state);
        while self.job.upgrade().is_some_and(|job| job.step()) {}
        let mut state = lock(&self.state);
        state.is_running = false;
        state
    }
}

impl Worker for ThreadWorker {
    fn wake(&self, delay: Duration) -> Result<(), BusError> {
        let mut thread = lock(&self.thread);
        if thread.is_none() {
            let (shared, guard) = (Arc::clone(&self.shared), &self.fork_guard);
            *thread =
                Some(BackgroundThread::spawn("huygens-worker", guard, move || shared.serve())?);
        }
        let mut state = lock(&self.shared.state);
        state.due = state.due.into_iter().chain(Instant::now().checked_add(delay)).min();
        if state.is_waiting {
            drop(state);
            self.shared.changed.notify_one();
        }
        Ok(())
    }

    fn wake_for_brief_work(&self) -> Result<(), BusError> {
        let state = lock(&self.shared.state);
        if state.is_running {
            drop(state);
            return self.wake(Duration::ZERO);
        }
        if self.shared.run(state).due.is_some() {
            self.shared.changed.notify_one();
        }
        Ok(())
    }
}

impl Drop for ThreadWorker {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.get_mut().unwrap_or_else(PoisonError::into_inner) {
            thread.stop(|| {
                lock(&self.shared.state).must_stop = true;
                self.shared.changed.notify_one();
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread::{self, ThreadId};

    use super::*;

    impl Job for mpsc::Sender<ThreadId> {
        fn step(&self) -> bool {
            self.send(thread::current().id()).is_err()
        }
    }

    #[test]
    fn brief_work_stays_on_the_callers_thread_and_the_earliest_wake_up_counts() {
        let (sender, steps) = mpsc::channel();
        let job: Arc<dyn Job> = Arc::new(sender);
        let worker = ThreadWorker::new(Arc::downgrade(&job), ForkGuard::new().unwrap());
        worker.wake_for_brief_work().unwrap();
        assert_eq!(steps.try_recv(), Ok(thread::current().id()));

        let (start, soon) = (Instant::now(), Duration::from_millis(20));
        for delay in [Duration::from_secs(3600), soon, Duration::MAX] {
            worker.wake(delay).unwrap();
        }
        assert_ne!(steps.recv_timeout(Duration::from_secs(60)).unwrap(), thread::current().id());
        assert!(start.elapsed() >= soon);
    }
}
