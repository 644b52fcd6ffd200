//! Where things are.

use std::env;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{Builder, TempDir};
use xshell::Shell;

pub(crate) fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is in the workspace")
}

/// Cargo's target directory, which has this program in the folder of its profile.
pub(crate) fn target() -> Result<PathBuf> {
    let program = env::current_exe()?;
    Ok(program.ancestors().nth(2).context("run this from cargo's target directory")?.into())
}

/// A shell in `folder`, whose programs get simulated NICs on a fabric of their own.
pub(crate) fn shell_in(folder: &Path) -> Result<Shell> {
    let shell = Shell::new()?;
    shell.change_dir(folder);
    shell.set_var("HUYGENS_DEVICE", "sim");
    shell.set_var("HUYGENS_FABRIC", format!("xtask-{}", std::process::id()));
    Ok(shell)
}

/// A new folder outside the checkout, which any user can read. `TMPDIR` may be one user's own.
pub(crate) fn scratch() -> Result<TempDir> {
    let mut builder = Builder::new();
    builder.prefix("huygens-xtask-").permissions(Permissions::from_mode(0o755));
    builder.tempdir_in("/tmp").context("cannot make a folder in /tmp")
}
