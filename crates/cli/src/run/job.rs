//! Standing in for a child process: it gets our signals, and we end as it did.

#![expect(unsafe_code, reason = "a child's signals can only be set up between fork and exec")]

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::Context;
use nix::errno::Errno;
use nix::libc::SI_KERNEL;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use crate::EXIT_FAILED;
use crate::input::bad_input;

const FORWARDED: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGALRM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];
/// A shell's status for a program that a signal has ended, less the signal's number.
const EXIT_SIGNALLED: u8 = 128;

/// Runs `command` to its end. The caller must be the process's only thread.
pub(super) fn run(mut command: Command) -> anyhow::Result<ExitStatus> {
    // If our parent ignored it, the kernel would discard the child's status.
    restore_default(Signal::SIGCHLD)?;
    let awaited: SigSet = FORWARDED.into_iter().chain([Signal::SIGCHLD]).collect();
    let original_mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let signals = SignalFd::with_flags(&awaited, SfdFlags::SFD_CLOEXEC)?;
    let in_child = move || {
        // SIGKILL cannot be forwarded, and must not leave the job running.
        prctl::set_pdeathsig(Signal::SIGTERM)?;
        Ok(original_mask.thread_set_mask()?)
    };
    // SAFETY: it makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(in_child) };
    let mut child = command.spawn().map_err(|cause| cannot_start(&command, &cause))?;
    loop {
        if let Some(status) = child.try_wait().context("cannot wait for the program")? {
            return Ok(status);
        }
        let arrived = match signals.read_signal() {
            Ok(Some(arrived)) => arrived,
            Ok(None) | Err(Errno::EINTR) => continue,
            Err(cause) => return Err(cause).context("cannot wait for signals"),
        };
        let kind = Signal::try_from(arrived.ssi_signo.cast_signed())?;
        // A terminal's keys reach the child too, and mpiexec takes a second as an order to kill.
        let is_typed =
            arrived.ssi_code == SI_KERNEL && matches!(kind, Signal::SIGINT | Signal::SIGQUIT);
        if kind != Signal::SIGCHLD && !is_typed {
            // A child that has changed its user cannot be signalled, and is still waited for.
            kill(Pid::from_raw(child.id().cast_signed()), kind).ok();
        }
    }
}

fn cannot_start(command: &Command, cause: &io::Error) -> anyhow::Error {
    let program = command.get_program().to_string_lossy();
    bad_input!("cannot run {program:?}: {cause}; name a program on PATH, or give its path").into()
}

/// Our own exit code for a child's status. If a signal has ended the child, it ends us too.
pub(super) fn pass_on(status: ExitStatus) -> ExitCode {
    let Some(number) = status.signal() else {
        return status.code().map_or(EXIT_FAILED, |code| code.to_le_bytes()[0]).into();
    };
    if let Ok(kind) = Signal::try_from(number) {
        // Our core dump would overwrite the child's. Whatever fails here, the code still tells.
        prctl::set_dumpable(false).ok();
        restore_default(kind).ok();
        SigSet::from(kind).thread_unblock().ok();
        raise(kind).ok();
    }
    (EXIT_SIGNALLED | number.to_le_bytes()[0]).into()
}

fn restore_default(kind: Signal) -> nix::Result<()> {
    // SAFETY: it installs no handler, and the one that it replaces is not looked at.
    unsafe { signal(kind, SigHandler::SigDfl) }.map(drop)
}
