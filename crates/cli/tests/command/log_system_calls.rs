//! The order in which `log serve` writes and syncs. The page cache outlasts a kill, so only the
//! system calls themselves can show it. They are watched with `ptrace`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::{huygens, run_with_input, succeeded};

/// What a thread that has stopped on entering a system call is about to do, if that matters here.
fn describe_call(thread: Pid, folder: &Path) -> Option<String> {
    let call = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
    let (number, arguments) = call.split_once(' ')?;
    let arguments: Vec<_> =
        arguments.split_whitespace().flat_map(|it| u64::from_str_radix(&it[2..], 16)).collect();
    let file = fs::read_link(format!("/proc/{thread}/fd/{}", arguments.first()?)).ok();
    let is_ours = file.as_ref().is_some_and(|file| file.starts_with(folder));
    match number.parse().ok()? {
        libc::SYS_write if arguments[0] == 1 => Some("print".into()),
        libc::SYS_pwrite64 if is_ours => {
            Some(format!("write {} at {}", arguments[2], arguments[3]))
        }
        libc::SYS_fsync if file.as_deref() == Some(folder) => Some("sync the directory".into()),
        libc::SYS_fsync | libc::SYS_fdatasync if is_ours => Some("sync".into()),
        libc::SYS_renameat2 | libc::SYS_linkat => Some("name".into()),
        _ => None,
    }
}

/// Follows the calling thread's tracees until all have ended.
fn trace(folder: &Path) -> Vec<String> {
    let mut calls = Vec::new();
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD)) {
        let (thread, signal) = match status {
            WaitStatus::PtraceSyscall(thread) => {
                let info = ptrace::syscall_info(thread);
                if info.is_ok_and(|info| info.op == libc::PTRACE_SYSCALL_INFO_ENTRY) {
                    calls.extend(describe_call(thread, folder));
                }
                (thread, None)
            }
            WaitStatus::PtraceEvent(thread, ..) => (thread, None),
            WaitStatus::Stopped(thread, signal) => (thread, Some(signal)),
            _ => continue,
        };
        // It may have been killed meanwhile.
        let _ = ptrace::syscall(thread, signal);
    }
    calls.dedup_by(|call, before| call == "name" && before == "name");
    calls
}

/// What a server does with the log in `folder`, from its start until it has committed one line.
fn calls_of_one_append(folder: &Path) -> Vec<String> {
    let (started, server) = mpsc::channel();
    thread::scope(|scope| {
        let tracer = scope.spawn(move || {
            // The shell waits, so that the server is watched from its first call.
            let serve = huygens(&["log", "serve", "log", "--size", "64k"]);
            let mut shell = Command::new("sh");
            shell.args(["-c", "read go; exec \"$@\"", "sh"]).arg(serve.get_program());
            shell.args(serve.get_args()).current_dir(folder).env_remove("HUYGENS_DEVICE");
            shell.envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
            #[expect(clippy::zombie_processes, reason = "`trace` waits for it")]
            let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let id = Pid::from_raw(child.id().cast_signed());
            let options = Options::PTRACE_O_TRACESYSGOOD
                | Options::PTRACE_O_TRACECLONE
                | Options::PTRACE_O_TRACEEXEC
                | Options::PTRACE_O_EXITKILL;
            ptrace::seize(id, options)
                .inspect_err(|_| child.kill().unwrap())
                .expect("this test needs to trace its own child");
            writeln!(child.stdin.take().unwrap()).unwrap();
            started.send((id, child.stdout.take().unwrap())).unwrap();
            trace(folder)
        });
        let (id, output) = server.recv().unwrap();
        let address = BufReader::new(output).lines().next().unwrap().unwrap();
        let appended = run_with_input(&mut huygens(&["log", "append", &address]), b"12345678\n");
        kill(id, Signal::SIGKILL).unwrap();
        succeeded(appended);
        tracer.join().unwrap()
    })
}

#[test]
fn the_data_is_synced_before_the_tail_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().canonicalize().unwrap();
    let creation = ["write 4096 at 0", "sync", "name", "sync the directory"];
    let recovery = ["write 4096 at 0", "sync"];
    let admission = [&recovery[..], &["write 8 at 512", "sync"]].concat();
    let serving = |data| {
        let commit = [data, "sync", "write 8 at 4088", "sync"];
        [&recovery[..], &["print"], &admission, &commit].concat()
    };
    assert_eq!(
        calls_of_one_append(&folder),
        [&creation[..], &serving("write 24 at 4096")].concat()
    );
    // The server that named the file might have been killed before it synced the directory.
    let reopening = [&["sync the directory"][..], &serving("write 24 at 4120")].concat();
    assert_eq!(calls_of_one_append(&folder), reopening);
}
