//! Interrupts. Each event queue signals a wait object, on all of which one thread sleeps.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex};

use huygens_bus::{BackgroundThread, BusError, ForkGuard, InterruptTarget, Signal, lock};
use huygens_libcxi_abi::WaitObject;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use crate::library::Object;

/// Every other token is a wait object's descriptor.
const STOP_TOKEN: u64 = u64::MAX;

type Wait = Arc<Object<WaitObject>>;

#[derive(Debug)]
pub(crate) struct Watcher {
    watched: Arc<Watched>,
    thread: BackgroundThread,
}

#[derive(Debug)]
struct Watched {
    /// Not held while a chore runs, since that may route an interrupt.
    by_token: Mutex<BTreeMap<u64, (Wait, InterruptTarget)>>,
    epoll: Epoll,
    stop: Signal,
}

impl Watcher {
    pub(crate) fn start(fork_guard: &ForkGuard) -> Result<Self, BusError> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
            .map_err(BusError::during("create an epoll instance"))?;
        let stop = Signal::new()?;
        (epoll.add(&stop, EpollEvent::new(EpollFlags::EPOLLIN, STOP_TOKEN)))
            .map_err(BusError::during("watch an eventfd"))?;
        let watched = Arc::new(Watched { by_token: Mutex::default(), epoll, stop });
        let theirs = Arc::clone(&watched);
        let thread = BackgroundThread::spawn("huygens-chores", fork_guard, move || theirs.run())?;
        Ok(Self { watched, thread })
    }

    /// Decides what `wait` does from now on. It is kept until that is nothing.
    pub(crate) fn route(&self, wait: &Wait, target: InterruptTarget) -> Result<(), BusError> {
        wait.session().fork_guard.check()?;
        let (epoll, descriptor) = (&self.watched.epoll, wait.as_fd());
        let token = descriptor.as_raw_fd().cast_unsigned().into();
        let mut by_token = lock(&self.watched.by_token);
        if matches!(target, InterruptTarget::Ignore) {
            let unwatch = |_| epoll.delete(descriptor).map_err(BusError::during("stop watching"));
            return by_token.remove(&token).map_or(Ok(()), unwatch);
        }
        if !by_token.contains_key(&token) {
            // Whoever sleeps on a signal arms the queue first, and needs no word of old events. A
            // chore does, since the NIC interrupts only once until the chore arms it again.
            if matches!(target, InterruptTarget::Raise(_)) {
                wait.clear();
            }
            // The descriptor is always readable. Once its NIC has gone it is always signalled too.
            let event = EpollEvent::new(EpollFlags::EPOLLPRI | EpollFlags::EPOLLET, token);
            epoll.add(descriptor, event).map_err(BusError::during("watch an interrupt"))?;
        }
        by_token.insert(token, (Arc::clone(wait), target));
        Ok(())
    }
}

impl Watched {
    fn run(&self) {
        let mut ready = [EpollEvent::empty()];
        loop {
            match self.epoll.wait(&mut ready, EpollTimeout::NONE) {
                Ok(1) if ready[0].data() == STOP_TOKEN => return,
                Ok(1) => match self.take_due(ready[0].data()) {
                    Some(InterruptTarget::Raise(signal)) => signal.raise(),
                    Some(InterruptTarget::Run(chore)) => {
                        if let Some(chore) = chore.upgrade() {
                            chore.run();
                        }
                    }
                    Some(InterruptTarget::Ignore) | None => {}
                },
                Ok(_) | Err(Errno::EINTR) => {}
                Err(cause) => return tracing::error!("cannot wait for interrupts: {cause}"),
            }
        }
    }

    fn take_due(&self, token: u64) -> Option<InterruptTarget> {
        let by_token = lock(&self.by_token);
        let (wait, target) = by_token.get(&token)?;
        wait.clear();
        Some(target.clone())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.thread.stop(|| self.watched.stop.raise());
    }
}
