//! Unmodified libfabric and MPI programs on the provider, each under `huygens run`, and in a
//! network namespace of its own that has only loopback.
//!
//! A test whose programs are not installed is ignored. `just test-ofi` installs them and ignores
//! nothing.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod clients;
mod job;
mod mpi;
mod network;
mod software;
mod tools;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use software::Software;

fn main() -> ExitCode {
    let arguments = Arguments::from_args();
    network::leave_the_hosts();
    let trials = [tools::trials, clients::trials, mpi::trials].into_iter().flat_map(|list| list());
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    software::remove_scratch_folder();
    conclusion.exit_code()
}

/// A test that needs `software`. Its thread, and so all that it starts, has a network of its own.
fn trial(
    name: impl Into<String>,
    software: Software,
    test: impl FnOnce() + Send + 'static,
) -> Trial {
    let lack = network::lack().or_else(|| software.lack());
    let is_ignored = lack.is_some();
    let run = move || {
        if let Some(lack) = lack {
            return Err(lack.into());
        }
        network::start_afresh();
        test();
        Ok(())
    };
    Trial::test(name, run).with_ignored_flag(is_ignored)
}

fn ignored_unless(can_run: bool, trial: Trial) -> Trial {
    if can_run { trial } else { trial.with_ignored_flag(true) }
}
