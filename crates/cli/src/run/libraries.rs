//! Finding the shared libraries that come with the command.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Context;

/// The provider's names: as it is installed, and as cargo makes it. libfabric loads either.
pub(super) const PROVIDER: &[&str] = &["libhuygens-fi.so", "libhuygens_fi.so"];
/// The stand-in for HPE's library. Its file has another name, so that the two are never confused.
pub(super) const LIBCXI: &str = "libhuygens_libcxi.so";

/// The folder that holds a library with one of these names: the command's own, or else `../lib`.
pub(super) fn folder_of(names: &[&str]) -> anyhow::Result<PathBuf> {
    let executable = env::current_exe().context("cannot tell where this program is")?;
    let beside = executable.parent().unwrap_or(Path::new("/"));
    let installed = beside.with_file_name("lib");
    let holds_it = |folder: &&Path| names.iter().any(|name| folder.join(name).is_file());
    [beside, &installed].into_iter().find(holds_it).map(Path::to_owned).with_context(|| {
        let (name, beside, installed) = (names[0], beside.display(), installed.display());
        format!("there is no {name} in {beside} or {installed}; `just build` makes it")
    })
}
