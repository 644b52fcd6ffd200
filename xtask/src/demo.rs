//! The first thing that a user runs.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::places;

/// Has `command` send its own file from an empty folder, and compares what arrives.
pub(crate) fn check(command: &Path) -> Result<()> {
    let folder = places::scratch()?;
    let shell = places::shell_in(folder.path())?;
    cmd!(shell, "{command} demo --out copy").run()?;
    ensure!(shell.read_binary_file("copy")? == fs::read(command)?, "the demo's copy differs");
    Ok(())
}
