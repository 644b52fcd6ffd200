//! `huygens run`: runs a libfabric or MPI job on a private fabric.

mod cxi;
mod environment;
mod findings;
mod job;
mod libraries;

use std::ffi::OsString;
use std::path;
use std::process::{self, Command, ExitCode};

use anyhow::Context;
use findings::FindingsFile;
use huygens_backend::{
    DEVICE_VARIABLE, DeviceName, FABRIC_VARIABLE, FINDINGS_VARIABLE, SEED_VARIABLE,
};
use huygens_bus::RandomSource;

use crate::{Common, EXIT_FAILED, output};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Run a program that uses HPE's libcxi, such as libfabric's cxi provider, on the simulator
    #[arg(long)]
    cxi: bool,
    /// Fix the choices that a simulated NIC's faults and strict mode leave to chance
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// The program, such as mpiexec, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command_line: Vec<OsString>,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let (program, rest) = arguments.command_line.split_first().context("name a program")?;
    let stand_in = arguments.cxi.then(cxi::StandIn::install).transpose()?;
    let fabric = format!("run-{}-{:016x}", process::id(), RandomSource::new()?.draw());
    let device = wherever_the_job_goes(common.writable_device()?)?;
    if matches!(device, DeviceName::DescribedSimulator(_)) {
        // A mistake in the file is then reported once, and not as every rank's failure to start.
        device.open(Some(fabric.as_ref()))?;
    }
    let findings = FindingsFile::prepare()?;

    let mut command = Command::new(program);
    command.args(rest).env(DEVICE_VARIABLE, device.to_string()).env(FABRIC_VARIABLE, fabric);
    command.env(FINDINGS_VARIABLE, findings.path());
    command.envs(arguments.seed.map(|seed| (SEED_VARIABLE, seed.to_string())));
    if let Some(stand_in) = &stand_in {
        stand_in.select(&mut command)?;
    } else {
        environment::select_provider(&mut command, &libraries::PROVIDER.find()?)?;
    }
    environment::open_control_sockets(&mut command);

    let status = job::run(command)?;
    drop(stand_in);
    let is_clean = report(findings);
    Ok(if status.success() && !is_clean { EXIT_FAILED.into() } else { job::pass_on(status) })
}

/// The same device for a process that has changed its directory.
fn wherever_the_job_goes(device: DeviceName) -> anyhow::Result<DeviceName> {
    Ok(match device {
        DeviceName::DescribedSimulator(file) => {
            DeviceName::DescribedSimulator(path::absolute(file)?)
        }
        DeviceName::VfioUser(socket) => DeviceName::VfioUser(path::absolute(socket)?),
        other => other,
    })
}

/// Says what the job's NICs have left in the file, and whether that lets the job pass.
fn report(findings: FindingsFile) -> bool {
    match findings.added_by_job() {
        Ok(None) => output::note(
            "huygens: warning: no process opened a NIC, so Huygens carried nothing; the program \
             must use libfabric, an MPI that was built with it, or with --cxi libcxi.so.1",
        ),
        Ok(Some(0)) => {}
        Ok(Some(count)) => {
            let plural = if count == 1 { "" } else { "s" };
            output::note(format_args!("huygens: the job had {count} finding{plural}"));
            return false;
        }
        Err(error) => {
            output::note(format_args!("huygens: {error:#}"));
            return false;
        }
    }
    true
}
