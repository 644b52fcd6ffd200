//! What the tests run: packages, our own programs as a user would install them, and the clients.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs};

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ofi/clients");
const EXTENSION_HEADERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../provider/include");
const DEBIAN_FILES: [&str; 3] =
    ["/usr/bin/fi_info", "/usr/bin/fi_pingpong", "/usr/include/rdma/fabric.h"];
/// `-rdynamic` lets a finding name a function.
const C_FLAGS: [&str; 7] = ["-std=gnu2x", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-rdynamic"];

/// The libfabric that a test runs on, and what comes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Software {
    /// Debian's 1.17, with its programs and headers.
    Libfabric1,
    /// conda-forge's 2.x, under Debian's programs and headers.
    Libfabric2,
    /// conda-forge's MPICH and mpi4py.
    Mpich,
    /// conda-forge's Open MPI.
    OpenMpi,
}

impl Software {
    pub(crate) const LIBFABRICS: [Self; 2] = [Self::Libfabric1, Self::Libfabric2];
    pub(crate) const MPIS: [Self; 2] = [Self::Mpich, Self::OpenMpi];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Libfabric1 => "libfabric1",
            Self::Libfabric2 => "libfabric2",
            Self::Mpich => "mpich",
            Self::OpenMpi => "openmpi",
        }
    }

    /// A file or folder of its installation.
    pub(crate) fn path(self, name: &str) -> PathBuf {
        let environments = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("ofi");
        match self {
            Self::Libfabric1 => Path::new("/usr").join(name),
            Self::Libfabric2 | Self::Mpich => environments.join("mpich").join(name),
            Self::OpenMpi => environments.join("openmpi").join(name),
        }
    }

    /// What is missing of it, if anything.
    pub(crate) fn lack(self) -> Option<String> {
        let mut files = match self {
            Self::Libfabric1 => Vec::new(),
            Self::Libfabric2 => vec![self.path("lib/libfabric.so.1")],
            Self::Mpich | Self::OpenMpi => vec![self.path("bin/mpiexec")],
        };
        if Self::LIBFABRICS.contains(&self) {
            files.extend(DEBIAN_FILES.map(PathBuf::from));
        }
        let missing = files.into_iter().find(|file| !file.exists())?;
        Some(format!("there is no {}; `just test-ofi` installs it", missing.display()))
    }

    /// The program made of `clients/NAME.c`, which is compiled when it is first wanted.
    pub(crate) fn client(self, name: &str) -> String {
        static COMPILED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
        let (mut compiler, kind, libraries) = if Self::MPIS.contains(&self) {
            (Command::new(self.path("bin/mpicc")), self.name(), &[][..])
        } else {
            (Command::new("cc"), "libfabric", &["-lfabric", "-pthread"][..])
        };
        let program = SCRATCH.join(format!("bin/{name}-on-{kind}"));
        let mut done = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
        if !done.contains(&program) {
            compiler.envs([("MPICH_CC", "cc"), ("OMPI_CC", "cc")]);
            compiler.args(C_FLAGS).args(["-I", EXTENSION_HEADERS, &source(&format!("{name}.c"))]);
            let output = compiler.arg("-o").arg(&program).args(libraries).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            done.insert(program.clone());
        }
        program.to_str().unwrap().into()
    }
}

/// The path of a file in `clients`.
pub(crate) fn source(name: &str) -> String {
    format!("{CLIENTS}/{name}")
}

/// The command, with the provider in `../lib`.
pub(crate) fn huygens() -> String {
    SCRATCH.join("bin/huygens").to_str().unwrap().into()
}

/// Cargo leaves a library that it has built for tests beside them, where `run` does not look.
static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| {
    let (folder, provider) =
        (scratch_folder(), env::current_exe().unwrap().with_file_name("libhuygens_fi.so"));
    remove_scratch_folder();
    for (built, installed) in [
        (Path::new(env!("CARGO_BIN_EXE_huygens")), folder.join("bin/huygens")),
        (&provider, folder.join("lib/libhuygens-fi.so")),
    ] {
        fs::create_dir_all(installed.parent().unwrap()).unwrap();
        fs::hard_link(built, installed).unwrap();
    }
    folder
});

fn scratch_folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("ofi-{}", process::id()))
}

pub(crate) fn remove_scratch_folder() {
    fs::remove_dir_all(scratch_folder()).ok();
}
