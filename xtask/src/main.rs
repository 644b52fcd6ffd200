//! Makes the archive, and tries each way to install and run Huygens. `docs/install.md` lists them.

mod archive;
mod check_archive;
mod check_limits;
mod check_sources;
mod confine;
mod demo;
mod places;

use std::env;
use std::process::ExitCode;

use anyhow::{Result, bail};
use confine::Confinement;

const USAGE: &str = "\
name one of these tasks:
  dist                     make the archive, under target/dist
  check-archive            unpack it elsewhere, and use all that it holds
  check-limits             run each of its commands without privilege, and in a container
  check-sources            build from a git URL and from the packaged crates, and as a dependency
  unprivileged PROGRAM...  run a program as an ordinary user who may lock 8 MiB
  container PROGRAM...     the same, with no io_uring, userfaultfd or new namespaces
  container-cargo ARGS...  run cargo, with each program and test that it starts in a container";

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let Some((task, rest)) = arguments.split_first() else { bail!(USAGE) };
    match (task.to_str().unwrap_or_default(), rest) {
        ("dist", []) => archive::make().map(|archive| println!("{}", archive.display())),
        ("check-archive", []) => check_archive::run(),
        ("check-limits", []) => check_limits::run(),
        ("check-sources", []) => check_sources::run(),
        ("unprivileged", [program, rest @ ..]) => Confinement::Unprivileged.exec(program, rest),
        ("container", [program, rest @ ..]) => Confinement::Container.exec(program, rest),
        ("container-cargo", [_, ..]) => Confinement::Container.cargo(rest),
        _ => bail!(USAGE),
    }
}
