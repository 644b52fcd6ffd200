//! The command, as a user would have it installed.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::{TempDir, tempdir_in};

/// The command in `bin`, and an empty file in place of a library, which nothing here loads.
pub(crate) struct Installation(TempDir);

impl Installation {
    pub(crate) fn with(library: &str) -> Self {
        let installation = Self(tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        for folder in ["bin", "lib/huygens"] {
            fs::create_dir_all(installation.path(folder)).unwrap();
        }
        let (built, installed) = (env!("CARGO_BIN_EXE_huygens"), installation.path("bin/huygens"));
        // Another user's file cannot be linked. A copy that this process wrote could not be run
        // while some other test's child had its descriptor.
        if fs::hard_link(built, &installed).is_err() {
            assert!(Command::new("cp").arg(built).arg(installed).status().unwrap().success());
        }
        fs::write(installation.path(library), "").unwrap();
        installation
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.path("bin/huygens"));
        command.arg("run").args(arguments).current_dir(&self.0).env_remove("HUYGENS_DEVICE");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}
