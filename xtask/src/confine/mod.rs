//! Runs a program with no more than an ordinary user has, or a job in a hosted CI container.
//!
//! Either way it is not root, may lock 8 MiB, has a `/dev/shm` of 64 MiB, and sees no network but
//! a loopback of its own. Each limit is tried before the program starts.

mod filter;
mod namespaces;

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, Gid, Uid, access, getegid, geteuid, setgid, setgroups, setuid};
use xshell::{Shell, cmd};

use crate::places;

const LOCKABLE_BYTES: u64 = 8 << 20;
const SHARED_MEMORY_BYTES: u64 = 64 << 20;
/// Whom root becomes, and that user's group.
const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Confinement {
    Unprivileged,
    /// A seccomp filter also denies `io_uring`, `userfaultfd`, and new namespaces.
    Container,
}

impl Confinement {
    /// The words to put before a program, to have it confined.
    pub(crate) fn launcher(self) -> Result<[PathBuf; 2]> {
        let task = if self == Self::Container { "container" } else { "unprivileged" };
        Ok([env::current_exe()?, task.into()])
    }

    /// Cargo itself stays free, since its files may be only the caller's to read.
    pub(crate) fn cargo(self, arguments: &[OsString]) -> Result<()> {
        let launcher = serde_json::to_string(&self.launcher()?)?;
        let runner = format!("target.'cfg(target_os = \"linux\")'.runner = {launcher}");
        let shell = Shell::new()?;
        let mut cargo = cmd!(shell, "cargo --config {runner} {arguments...}").env_remove("TMPDIR");
        // A hosted job has no vendor's definitions, and the confined user may not reach them.
        for name in ["CASSINI_CSR_DEFS", "CASSINI_LAYOUTS", "LIBCXI_ABI"] {
            cargo = cargo.env_remove(name);
        }
        Ok(cargo.run()?)
    }

    /// Confines this process, which must have one thread, and replaces it with the program.
    pub(crate) fn exec(self, program: &OsStr, arguments: &[OsString]) -> Result<()> {
        let (_, hard) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
        setrlimit(Resource::RLIMIT_MEMLOCK, LOCKABLE_BYTES, LOCKABLE_BYTES).with_context(|| {
            format!("cannot allow 8 MiB of locked memory; raise `ulimit -Hl` from {}", hard >> 10)
        })?;
        if geteuid().is_root() {
            namespaces::enter(SHARED_MEMORY_BYTES)?;
            become_nobody()?;
        } else {
            namespaces::enter_as(geteuid(), getegid())?;
            namespaces::enter(SHARED_MEMORY_BYTES)?;
            namespaces::drop_capabilities()?;
        }
        prove_limits()?;
        if self == Self::Container {
            filter::install()?;
            filter::prove()?;
        }

        let mut command = Command::new(program);
        // With a closed folder on PATH, a program that is absent would seem to be forbidden.
        let path = env::var_os("PATH").unwrap_or_default();
        let open = env::split_paths(&path).filter(|it| access(it, AccessFlags::X_OK).is_ok());
        command.args(arguments).env("PATH", env::join_paths(open)?);
        let error = command.env("HOME", "/tmp").env_remove("TMPDIR").exec();
        Err(error).with_context(|| format!("cannot run {}", program.display()))
    }
}

/// That user can read the project, and write in the folder that cargo gives to tests.
fn become_nobody() -> Result<()> {
    let (shell, target) = (Shell::new()?, places::target()?);
    chown(shell.create_dir(target.join("tmp"))?, Some(NOBODY), Some(NOBODY))?;
    let mut project = shell.read_dir(places::checkout())?;
    project.push(target);
    namespaces::bring_within_reach(&project)?;

    setgroups(&[])?;
    setgid(Gid::from_raw(NOBODY))?;
    setuid(Uid::from_raw(NOBODY)).context("cannot become an ordinary user")
}

fn prove_limits() -> Result<()> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let has_no_capability = status.contains("CapPrm:\t0000000000000000");
    ensure!(!geteuid().is_root() && has_no_capability, "some privilege is left");
    ensure!(getrlimit(Resource::RLIMIT_MEMLOCK)? == (LOCKABLE_BYTES, LOCKABLE_BYTES));
    let shared = statvfs("/dev/shm")?;
    ensure!(shared.blocks() * shared.fragment_size() == SHARED_MEMORY_BYTES);
    Ok(())
}
