//! Where the peers are, and how a program of the bench is started.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::child::Child;
use crate::pair::Role;
use crate::run::Run;

/// A libfabric provider, with its setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Provider {
    Shm,
    /// Without `process_vm_readv` and `process_vm_writev`. Neither setting is always the faster.
    ShmWithoutCma,
    Tcp,
    Huygens,
}

impl Provider {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Shm | Self::ShmWithoutCma => "shm",
            Self::Tcp => "tcp",
            Self::Huygens => "huygens",
        }
    }

    /// Makes the libfabric of `command` use it.
    pub(crate) fn select(self, command: &mut Command) -> Result<()> {
        command.env("FI_PROVIDER", self.name());
        match self {
            Self::Shm | Self::Tcp => command,
            Self::ShmWithoutCma => command.env("FI_SHM_DISABLE_CMA", "1"),
            // Cargo leaves the provider beside this program.
            Self::Huygens => command.env("FI_PROVIDER_PATH", this_program()?.with_file_name("")),
        };
        Ok(())
    }
}

/// An installation of libfabric and UCX.
pub(crate) struct Software(PathBuf);

impl Software {
    pub(crate) fn at(folder: Option<&Path>) -> Self {
        let installed = || Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("ofi/mpich");
        Self(folder.map_or_else(installed, in_tree))
    }

    pub(crate) fn libraries(&self) -> PathBuf {
        self.0.join("lib")
    }

    pub(crate) fn libfabric(&self) -> PathBuf {
        self.libraries().join("libfabric.so.1")
    }

    pub(crate) fn libucp(&self) -> PathBuf {
        self.libraries().join("libucp.so.0")
    }

    /// Asks another process, since loading UCX patches the one that does.
    pub(crate) fn versions(&self) -> Result<String> {
        for library in [self.libfabric(), self.libucp()] {
            ensure!(
                library.exists(),
                "there is no {}; `just bench` installs it",
                library.display()
            );
        }
        let command = self.worker(Run::Versions, Role::Initiator)?;
        Child::spawn("the check of the peers' versions".into(), command)?.finish()
    }

    /// This program, as one process of `run`.
    pub(crate) fn worker(&self, run: Run, role: Role) -> Result<Command> {
        let mut command = untuned(this_program()?);
        command.args(["--bench", "--worker", &serde_json::to_string(&(run, role))?]);
        command.arg("--peers").arg(&self.0);
        Ok(command)
    }
}

/// A command that inherits none of the settings of Huygens or its peers.
pub(crate) fn untuned(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if ["HUYGENS_", "FI_", "UCX_"].iter().any(|it| name.to_string_lossy().starts_with(it)) {
            command.env_remove(name);
        }
    }
    command
}

/// Takes a relative path from the root of the tree, where `just` runs. Cargo runs us elsewhere.
pub(crate) fn in_tree(path: &Path) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn this_program() -> Result<PathBuf> {
    env::current_exe().context("cannot find the bench's own path")
}
