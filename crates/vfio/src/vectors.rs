//! MSI-X vectors as eventfds.
//!
//! A vector that raises a signal is connected straight to that signal's eventfd. One that runs a
//! chore gets an eventfd of its own, on which a thread sleeps.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::{self, ThreadId};

use huygens_bus::{
    BackgroundThread, BusError, Chore, ForkGuard, InterruptTarget, Interrupts, Signal, lock,
};
use huygens_cassini::InterruptVector;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

/// Every other token is a vector's number.
const STOP_TOKEN: u64 = u64::MAX;

/// A function whose MSI-X vectors can be delivered to eventfds.
pub trait Triggers: Debug + Send + Sync {
    /// How many vectors it has.
    fn trigger_count(&self) -> usize;

    /// Delivers `vector`, which is below the count, to `eventfd` from now on, or nowhere.
    ///
    /// # Errors
    /// If the host refuses.
    fn set_trigger(
        &self,
        vector: InterruptVector,
        eventfd: Option<BorrowedFd<'_>>,
    ) -> Result<(), BusError>;
}

#[derive(Debug)]
pub(crate) struct Vectors {
    function: Arc<dyn Triggers>,
    chores: Arc<Chores>,
    thread: BackgroundThread,
    fork_guard: ForkGuard,
}

/// A vector's eventfd, and what to run when it is raised.
type Watched = (Signal, Weak<dyn Chore>);

#[derive(Debug)]
struct Chores {
    /// Not held while a chore runs, since that may route a vector.
    by_token: Mutex<BTreeMap<u64, Watched>>,
    /// Held for as long as the thread has a handle to a chore. It is taken before `by_token`.
    running: Mutex<()>,
    runner: OnceLock<ThreadId>,
    epoll: Epoll,
    stop: Signal,
}

impl Vectors {
    pub(crate) fn new(
        function: Arc<dyn Triggers>,
        fork_guard: &ForkGuard,
    ) -> Result<Self, BusError> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
            .map_err(BusError::during("create an epoll instance"))?;
        let (by_token, running, runner) = Default::default();
        let chores = Arc::new(Chores { by_token, running, runner, epoll, stop: Signal::new()? });
        chores.watch(&chores.stop, STOP_TOKEN)?;
        let runner = Arc::clone(&chores);
        let thread = BackgroundThread::spawn("huygens-chores", fork_guard, move || runner.run())?;
        Ok(Self { function, chores, thread, fork_guard: fork_guard.clone() })
    }
}

impl Chores {
    fn watch(&self, signal: &Signal, token: u64) -> Result<(), BusError> {
        let event = EpollEvent::new(EpollFlags::EPOLLIN, token);
        self.epoll.add(signal, event).map_err(BusError::during("watch an interrupt"))
    }

    fn run(&self) {
        self.runner.get_or_init(|| thread::current().id());
        let mut ready = [EpollEvent::empty()];
        loop {
            match self.epoll.wait(&mut ready, EpollTimeout::NONE) {
                Ok(1) if ready[0].data() == STOP_TOKEN => return,
                Ok(1) => {
                    let _running = lock(&self.running);
                    if let Some(chore) = self.take_due(ready[0].data()) {
                        chore.run();
                    }
                }
                Ok(_) | Err(Errno::EINTR) => {}
                Err(cause) => return tracing::error!("cannot wait for interrupts: {cause}"),
            }
        }
    }

    fn take_due(&self, token: u64) -> Option<Arc<dyn Chore>> {
        let by_token = lock(&self.by_token);
        let (signal, chore) = by_token.get(&token)?;
        signal.take().then(|| chore.upgrade())?
    }
}

impl Interrupts for Vectors {
    fn vector_count(&self) -> usize {
        self.function.trigger_count()
    }

    fn route(&self, vector: InterruptVector, target: InterruptTarget) -> Result<(), BusError> {
        self.fork_guard.check()?;
        if vector.index() >= self.vector_count() {
            return Err(BusError::NoSuchVector(vector));
        }
        let token = vector.index() as u64;
        let mut by_token = lock(&self.chores.by_token);
        let replaced = match target {
            InterruptTarget::Ignore => {
                self.function.set_trigger(vector, None)?;
                by_token.remove(&token)
            }
            InterruptTarget::Raise(signal) => {
                self.function.set_trigger(vector, Some(signal.as_fd()))?;
                by_token.remove(&token)
            }
            InterruptTarget::Run(chore) => {
                let signal = Signal::new()?;
                self.chores.watch(&signal, token)?;
                if let Err(error) = self.function.set_trigger(vector, Some(signal.as_fd())) {
                    let _ = self.chores.epoll.delete(&signal);
                    return Err(error);
                }
                by_token.insert(token, (signal, chore))
            }
        };
        // Closing is not enough while another process has a copy of the descriptor.
        if let Some((signal, _)) = replaced {
            let _ = self.chores.epoll.delete(&signal);
        }
        Ok(())
    }

    fn wait_for_chore(&self) {
        let is_a_chore = self.chores.runner.get() == Some(&thread::current().id());
        if !is_a_chore && !self.fork_guard.is_inherited() {
            drop(lock(&self.chores.running));
        }
    }
}

impl Drop for Vectors {
    fn drop(&mut self) {
        self.thread.stop(|| self.chores.stop.raise());
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::time::Duration;

    use super::*;

    #[derive(Debug, Default)]
    struct OneVector(Mutex<Option<OwnedFd>>);

    impl OneVector {
        fn fire(&self) {
            if let Some(eventfd) = &*lock(&self.0) {
                nix::unistd::write(eventfd, &1_u64.to_ne_bytes()).unwrap();
            }
        }
    }

    impl Triggers for OneVector {
        fn trigger_count(&self) -> usize {
            1
        }

        fn set_trigger(
            &self,
            _: InterruptVector,
            eventfd: Option<BorrowedFd<'_>>,
        ) -> Result<(), BusError> {
            *lock(&self.0) = eventfd.map(|eventfd| eventfd.try_clone_to_owned().unwrap());
            Ok(())
        }
    }

    struct Announce(Signal);

    impl Chore for Announce {
        fn run(&self) {
            self.0.raise();
        }
    }

    /// Stays in its run until it is the last handle to itself, and is then slow to drop.
    struct Lingering {
        this: Weak<Self>,
        started: Arc<Signal>,
        _device: Arc<()>,
    }

    impl Chore for Lingering {
        fn run(&self) {
            self.started.raise();
            while self.this.strong_count() > 1 {
                thread::yield_now();
            }
        }
    }

    impl Drop for Lingering {
        fn drop(&mut self) {
            thread::sleep(Duration::from_millis(50));
        }
    }

    #[test]
    fn a_chore_that_outlives_its_owner_can_be_waited_for() {
        let function = Arc::new(OneVector::default());
        let vectors = Vectors::new(function.clone(), &ForkGuard::new().unwrap()).unwrap();
        let (started, device) = (Arc::new(Signal::new().unwrap()), Arc::new(()));
        let chore = Arc::new_cyclic(|this| Lingering {
            this: this.clone(),
            started: Arc::clone(&started),
            _device: Arc::clone(&device),
        });
        let target = InterruptTarget::Run(chore.this.clone());
        vectors.route(InterruptVector::wrapping(0), target).unwrap();
        function.fire();
        assert!(started.wait(Duration::from_secs(10)));
        drop(chore);
        vectors.wait_for_chore();
        assert_eq!(Arc::strong_count(&device), 1);
    }

    #[test]
    fn a_vector_does_what_it_was_last_routed_to_with_nobody_polling() {
        let function = Arc::new(OneVector::default());
        let vectors = Vectors::new(function.clone(), &ForkGuard::new().unwrap()).unwrap();
        let fire_at = |target| {
            vectors.route(InterruptVector::wrapping(0), target).unwrap();
            function.fire();
        };
        let chore = Arc::new(Announce(Signal::new().unwrap()));
        let weak = Arc::downgrade(&chore);
        fire_at(InterruptTarget::Run(weak));
        assert!(chore.0.wait(Duration::from_secs(10)) && chore.0.take());

        let signal = Arc::new(Signal::new().unwrap());
        fire_at(InterruptTarget::Raise(Arc::clone(&signal)));
        assert!(signal.take());
        fire_at(InterruptTarget::Ignore);
        assert!(!signal.take() && !chore.0.take());

        let beyond = vectors.route(InterruptVector::wrapping(1), InterruptTarget::Ignore);
        assert!(matches!(beyond, Err(BusError::NoSuchVector(_))));
    }
}
