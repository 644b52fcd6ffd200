//! Forked processes, for the tests that run one at a time.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use huygens::{Access, DomainBuilder, RegionDescriptor};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// A forked process, and a socket to it.
pub(crate) struct Child {
    pub(crate) id: Pid,
    pub(crate) socket: BufReader<UnixStream>,
}

impl Child {
    pub(crate) fn fork(body: impl FnOnce(&mut UnixStream)) -> Self {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        // SAFETY: the only other threads are the NICs', which hold no lock that the child needs.
        match unsafe { fork() }.unwrap() {
            ForkResult::Parent { child } => {
                ours.set_read_timeout(Some(PATIENCE)).unwrap();
                Self { id: child, socket: BufReader::new(ours) }
            }
            ForkResult::Child => {
                drop(ours);
                let outcome = catch_unwind(AssertUnwindSafe(|| body(&mut theirs)));
                // SAFETY: it only ends the process, without running the parent's exit handlers.
                unsafe { nix::libc::_exit(outcome.is_err().into()) }
            }
        }
    }

    /// A child that offers a region and then sleeps until its socket closes.
    pub(crate) fn target(
        settings: &DomainBuilder,
        bytes: usize,
        once_asked: impl FnOnce(&mut UnixStream),
    ) -> (Self, RegionDescriptor) {
        let mut child = Self::fork(|socket| {
            let region = settings.open().unwrap().allocate(bytes, Access::VOLATILE).unwrap();
            writeln!(socket, "{}", region.descriptor()).unwrap();
            if socket.read(&mut [0]).unwrap() == 1 {
                once_asked(socket);
            }
        });
        let descriptor = child.read_line().parse().unwrap();
        (child, descriptor)
    }

    pub(crate) fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.socket.read_line(&mut line).unwrap();
        line
    }

    pub(crate) fn assert_succeeds(self) {
        let mut status = WaitStatus::StillAlive;
        eventually("the child ends", || {
            status = waitpid(self.id, Some(WaitPidFlag::WNOHANG)).unwrap();
            status != WaitStatus::StillAlive
        });
        assert_eq!(status, WaitStatus::Exited(self.id, 0));
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(self.id, signal).unwrap();
        if signal != Signal::SIGCONT {
            waitpid(self.id, Some(WaitPidFlag::WUNTRACED)).unwrap();
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if waitpid(self.id, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive) {
            self.signal(Signal::SIGKILL);
        }
    }
}

pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        thread::sleep(Duration::from_millis(2));
    }
}
