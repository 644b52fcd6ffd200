//! The archive: a folder laid out like `/usr/local`, which works wherever it is unpacked.

use std::collections::BTreeSet;
use std::env::consts::ARCH;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use xshell::{Shell, cmd};

use crate::places;

const DOCUMENTS: &str = "share/doc/huygens";
const LICENCE_PREFIXES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];
/// Where Debian, Red Hat and Arch keep the text of glibc's licence.
const GLIBC_LICENCES: [&str; 3] = [
    "/usr/share/common-licenses/LGPL-2.1",
    "/usr/share/licenses/glibc/COPYING.LIB",
    "/usr/share/licenses/spdx/LGPL-2.1-or-later.txt",
];
/// Debian's list of glibc's holders, and of its parts that have other licences.
const GLIBC_HOLDERS: &str = "/usr/share/doc/libc6/copyright";

/// Of the archive, and of the one folder in it.
fn name() -> String {
    format!("huygens-{}-{ARCH}-linux", env!("CARGO_PKG_VERSION"))
}

/// Gives the archive's path.
pub(crate) fn make() -> Result<PathBuf> {
    let (name, output) = (name(), places::target()?.join("dist"));
    let shell = places::shell_in(places::checkout())?;
    let root = output.join(&name);
    shell.remove_path(&root)?;

    let packages = add_programs(&shell, &root)?;
    shell.create_dir(root.join("include"))?;
    shell.copy_file("crates/provider/include/fi_ext_huygens.h", root.join("include"))?;
    cmd!(shell, "{root}/bin/huygens write-manuals {root}/share").run()?;
    let documents = shell.create_dir(root.join(DOCUMENTS))?;
    cmd!(shell, "cp --recursive README.md LICENSE-APACHE LICENSE-MIT NOTICE docs {documents}")
        .run()?;
    add_licences(&shell, &packages, &documents.join("dependencies"))?;
    add_glibc_licence(&shell, &documents.join("dependencies/glibc"))?;

    shell.change_dir(&output);
    let anonymous = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mode=go=u-w"];
    cmd!(shell, "tar --create --gzip {anonymous...} --file {name}.tar.gz {name}").run()?;
    Ok(output.join(format!("{name}.tar.gz")))
}

/// Gives the folders of the packages that went into them.
fn add_programs(shell: &Shell, root: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut packages = BTreeSet::new();
    let mut build = |task: &str, arguments: &[&str], files: &[(&str, &str)]| -> Result<()> {
        let options = ["--locked", "--release", "--message-format=json-render-diagnostics"];
        for line in cmd!(shell, "cargo {task} {options...} {arguments...}").read()?.lines() {
            let message: Value = serde_json::from_str(line)?;
            let manifest = message["manifest_path"].as_str().map(Path::new);
            packages.extend(manifest.and_then(Path::parent).map(Path::to_owned));
        }
        for (built, installed) in files {
            let installed = root.join(installed);
            shell.create_dir(installed.with_file_name(""))?;
            shell.copy_file(places::target()?.join("release").join(built), installed)?;
        }
        Ok(())
    };
    // Only the link differs, so the two commands share their dependencies with `cargo run`.
    let statically = ["-phuygens-cli", "--bin=huygens", "--", "-Ctarget-feature=+crt-static"];
    build("rustc", &statically, &[("huygens", "bin/huygens-static")])?;
    build("build", &["-phuygens-cli"], &[("huygens", "bin/huygens")])?;
    // In `lib` itself, `ldconfig` would make ours everybody's `libcxi.so.1`.
    let libraries = [
        ("libhuygens_fi.so", "lib/huygens/libhuygens-fi.so"),
        ("libhuygens_libcxi.so", "lib/huygens/libcxi.so.1"),
    ];
    build("build", &["-phuygens-provider", "-phuygens-libcxi"], &libraries)?;
    Ok(packages)
}

/// Most licences ask to go with a binary. A package that ships no text has its manifest instead.
fn add_licences(shell: &Shell, packages: &BTreeSet<PathBuf>, into: &Path) -> Result<()> {
    let is_licence = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        file.is_file() && LICENCE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    let is_ours = |package: &Path| package.ancestors().nth(2) == Some(places::checkout());
    for package in packages.iter().filter(|package| !is_ours(package)) {
        let folder = shell.create_dir(into.join(package.file_name().unwrap_or_default()))?;
        let mut files: Vec<_> = shell.read_dir(package)?.into_iter().filter(is_licence).collect();
        if files.is_empty() {
            files.push(package.join("Cargo.toml"));
        }
        files.iter().try_for_each(|file| shell.copy_file(file, &folder))?;
    }
    Ok(())
}

/// The static command holds the building machine's glibc, so the texts come from that machine.
fn add_glibc_licence(shell: &Shell, into: &Path) -> Result<()> {
    let version = cmd!(shell, "getconf GNU_LIBC_VERSION").read()?;
    let notice = format!(
        "bin/huygens-static contains the GNU C Library ({version}), which is copyright\n\
         the Free Software Foundation and others, and is under the\n\
         GNU Lesser General Public License, version 2.1 or later.\n\n\
         The library's source and licence are at https://www.gnu.org/software/libc/.\n\
         To link the command with another version of it, run `just dist` in the source\n\
         of Huygens on a machine that has that version.\n"
    );
    shell.write_file(into.join("NOTICE"), notice)?;
    if let Some(text) = GLIBC_LICENCES.iter().find(|text| shell.path_exists(text)) {
        shell.copy_file(text, into.join("COPYING.LIB"))?;
    } else {
        eprintln!("found no text of the LGPL 2.1; give one to anyone who gets the archive");
    }
    if shell.path_exists(GLIBC_HOLDERS) {
        shell.copy_file(GLIBC_HOLDERS, into)?;
    }
    Ok(())
}

/// The archive, unpacked outside the checkout under a path with a space in it.
pub(crate) struct Unpacked {
    pub(crate) root: PathBuf,
    /// Has a link to each command, and one named `prefix` to the root.
    pub(crate) links: PathBuf,
    _scratch: TempDir,
}

impl Unpacked {
    pub(crate) fn new() -> Result<Self> {
        let archive = places::target()?.join(format!("dist/{}.tar.gz", name()));
        ensure!(archive.is_file(), "there is no {}; `just dist` makes it", archive.display());
        let scratch = places::scratch()?;
        let shell = places::shell_in(&scratch.path().canonicalize()?)?;
        let (folder, links) = (shell.create_dir("my tools")?, shell.create_dir("links")?);
        cmd!(shell, "tar --extract --file {archive} --directory {folder}").run()?;
        let root = folder.join(name());
        symlink(&root, links.join("prefix")).context("cannot make a link")?;
        for command in ["huygens", "huygens-static"] {
            symlink(Path::new("prefix/bin").join(command), links.join(command))?;
        }
        Ok(Self { root, links, _scratch: scratch })
    }
}
