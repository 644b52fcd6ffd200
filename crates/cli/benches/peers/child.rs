//! A child process that talks in lines, has a deadline, and does not outlive the bench.

#![expect(unsafe_code, reason = "the parent-death signal is set between fork and exec")]

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

/// How long a child may live. A run takes under a second.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Leads a process group, all of which is killed on drop.
pub(crate) struct Child {
    name: String,
    process: process::Child,
    lines: Receiver<String>,
    deadline: Instant,
}

impl Child {
    /// Call this on the main thread: the child gets SIGTERM when the thread that spawned it ends.
    pub(crate) fn spawn(name: String, mut command: Command) -> Result<Self> {
        let bench = process::id();
        let end_with_bench = move || {
            // Not SIGKILL: the shm provider removes its files on SIGTERM.
            set_pdeathsig(Signal::SIGTERM)?;
            if parent_id() == bench { Ok(()) } else { Err(io::Error::from(Errno::ESRCH)) }
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(end_with_bench) };
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().with_context(|| format!("cannot start {name}"))?;

        let output = BufReader::new(process.stdout.take().expect("stdout is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Self { name, process, lines, deadline: Instant::now() + TIME_LIMIT })
    }

    pub(crate) fn send(&mut self, line: &str) -> Result<()> {
        let input = self.process.stdin.as_mut().expect("stdin is open until `finish`");
        writeln!(input, "{line}").with_context(|| format!("{} stopped reading", self.name))
    }

    pub(crate) fn receive(&self) -> Result<String> {
        if let Some(line) = self.next_line()? {
            return Ok(line);
        }
        self.wait_for_success()?;
        bail!("{} exited without answering", self.name)
    }

    /// Closes the child's input, waits for it to succeed, and returns the rest of its output.
    pub(crate) fn finish(mut self) -> Result<String> {
        drop(self.process.stdin.take());
        let mut rest = Vec::new();
        while let Some(line) = self.next_line()? {
            rest.push(line);
        }
        self.wait_for_success()?;
        Ok(rest.join("\n"))
    }

    pub(crate) fn is_running(&self) -> Result<bool> {
        Ok(self.status()? == WaitStatus::StillAlive)
    }

    fn next_line(&self) -> Result<Option<String>> {
        let time_left = self.deadline.checked_duration_since(Instant::now());
        match time_left.map(|time_left| self.lines.recv_timeout(time_left)) {
            Some(Ok(line)) => Ok(Some(line)),
            Some(Err(RecvTimeoutError::Disconnected)) => Ok(None),
            Some(Err(RecvTimeoutError::Timeout)) | None => Err(self.overdue()),
        }
    }

    /// Leaves the child unreaped, so that its id cannot name another group before the drop.
    fn status(&self) -> Result<WaitStatus> {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        Ok(waitid(Id::Pid(self.pid()), flags)?)
    }

    fn wait_for_success(&self) -> Result<()> {
        while Instant::now() < self.deadline {
            match self.status()? {
                WaitStatus::Exited(_, 0) => return Ok(()),
                WaitStatus::Exited(_, code) => bail!("{} exited with status {code}", self.name),
                WaitStatus::Signaled(_, signal, _) => bail!("{} died of {signal}", self.name),
                _ => thread::sleep(Duration::from_millis(1)),
            }
        }
        Err(self.overdue())
    }

    fn overdue(&self) -> Error {
        anyhow!("{} did not finish in {TIME_LIMIT:?}; rerun with two idle cores", self.name)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // These fail only if there is nothing left to end.
        let _ = killpg(self.pid(), Signal::SIGKILL);
        let _ = self.process.wait();
    }
}
