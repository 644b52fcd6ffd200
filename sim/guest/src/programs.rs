//! Builds the guest's programs. They are the host's own, and take its libraries with them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{CRATE_DIRECTORY, PROGRAMS};

pub(crate) fn target_directory() -> Result<PathBuf> {
    let answer = messages(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    let directory = answer.first().and_then(|metadata| metadata["target_directory"].as_str());
    Ok(directory.context("cargo did not name its target directory")?.into())
}

pub(crate) struct Programs {
    /// The `huygens` command.
    pub(crate) command: PathBuf,
    /// The paths of [`PROGRAMS`], in that order.
    pub(crate) tests: Vec<PathBuf>,
}

pub(crate) fn build() -> Result<Programs> {
    // With `--workspace` the features are those of `cargo test --workspace`, whose build this shares.
    let artifacts = messages(
        cargo()
            .args(["build", "--locked", "--workspace", "--message-format=json-render-diagnostics"])
            .arg("--bin=huygens")
            .args(PROGRAMS.map(|name| format!("--test={name}"))),
    )?;
    let path_of = |name: &&str| {
        let mut named = artifacts.iter().filter(|artifact| artifact["target"]["name"] == *name);
        let path = named.find_map(|artifact| artifact["executable"].as_str());
        path.map(PathBuf::from).with_context(|| format!("cargo did not build {name}"))
    };
    let tests = PROGRAMS.iter().map(path_of).collect::<Result<_>>()?;
    Ok(Programs { command: path_of(&"huygens")?, tests })
}

fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(CRATE_DIRECTORY).stderr(Stdio::inherit());
    cargo
}

fn messages(cargo: &mut Command) -> Result<Vec<Value>> {
    let output = cargo.output().context("cannot run cargo")?;
    ensure!(output.status.success(), "{cargo:?} failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    Ok(messages.collect::<Result<_, _>>()?)
}

/// A program without its debugging information, for which the guest's memory has no room.
pub(crate) fn stripped(program: &Path) -> Result<Vec<u8>> {
    let copy = program.with_extension(format!("stripped-{}", std::process::id()));
    let status =
        Command::new("strip").args(["--strip-debug", "-o"]).args([&copy, program]).status();
    ensure!(status.context("cannot run strip; install binutils")?.success(), "strip failed");
    let bytes = fs::read(&copy)?;
    fs::remove_file(&copy)?;
    Ok(bytes)
}

/// The shared libraries that a program needs, and their loader.
pub(crate) fn libraries_of(program: &Path) -> Result<Vec<PathBuf>> {
    let output = Command::new("ldd").arg(program).output().context("cannot run ldd")?;
    ensure!(output.status.success(), "ldd cannot read {}", program.display());
    let listing = String::from_utf8(output.stdout)?;
    Ok(listing.split_whitespace().filter(|word| word.starts_with('/')).map(Into::into).collect())
}
