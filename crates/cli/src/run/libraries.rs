//! Finding the shared libraries that come with the command.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Context;

/// One of our shared libraries.
#[derive(Clone, Copy, Debug)]
pub(super) struct Library {
    package: &'static str,
    /// The names by which it is known in any folder. The first is the one that cargo gives it.
    own_names: &'static [&'static str],
    /// Its name in `lib/huygens`, where the archive has it.
    installed_name: &'static str,
}

/// libfabric loads it under either name.
pub(super) const PROVIDER: Library = Library {
    package: "huygens-provider",
    own_names: &["libhuygens_fi.so", "libhuygens-fi.so"],
    installed_name: "libhuygens-fi.so",
};

/// In any other folder than ours, a file with the installed name may well be HPE's.
pub(super) const LIBCXI: Library = Library {
    package: "huygens-libcxi",
    own_names: &["libhuygens_libcxi.so"],
    installed_name: huygens_libcxi_abi::SONAME,
};

impl Library {
    /// Looks beside the command, in `../lib/huygens` and in `../lib`, after following links to it.
    pub(super) fn find(self) -> anyhow::Result<PathBuf> {
        let executable = env::current_exe().context("cannot tell where this program is")?;
        let beside = executable.parent().unwrap_or(Path::new("/"));
        let shared = beside.with_file_name("lib");
        let ours = shared.join("huygens");
        let in_folder = |folder: &Path| -> Vec<_> {
            self.own_names.iter().map(|name| folder.join(name)).collect()
        };
        let installed = ours.join(self.installed_name);
        let places = [in_folder(beside), vec![installed.clone()], in_folder(&shared)];
        places.into_iter().flatten().find(|file| file.is_file()).with_context(|| {
            let (installed, package, built) =
                (installed.display(), self.package, self.own_names[0]);
            format!(
                "there is no {installed}, and `cargo install` installs no libraries. Use the \
                 archive that `just dist` makes, or in Huygens's sources run:\n    \
                 cargo build --release -p {package}\n    \
                 install -D target/release/{built} '{installed}'"
            )
        })
    }
}
