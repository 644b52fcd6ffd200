//! The `huygens` command.

mod bench;
#[cfg(feature = "sim")]
mod crashtest;
mod csr;
mod ctl;
mod decode;
mod demo;
mod devices;
mod doctor;
mod input;
mod log;
mod manuals;
mod output;
mod partner;
#[cfg(feature = "sim")]
mod replay;
mod report;
mod run;
mod selftest;
#[cfg(feature = "sim")]
mod sim;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use huygens::{Domain, ErrorKind};
use huygens_backend::{DeviceName, OpenError};
use input::BadInput;
use tracing_subscriber::filter::LevelFilter;

const EXIT_FAILED: u8 = 1;
const EXIT_BAD_INPUT: u8 = 2;

/// A userspace driver for the HPE Slingshot NIC (Cassini), and a simulated Cassini to run it on.
#[derive(Debug, Parser)]
#[command(
    name = "huygens",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 wrong usage or input."
)]
struct Arguments {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    command: Command,
}

/// The options that every command takes.
#[derive(Debug, Args)]
struct Common {
    /// The NIC to use, in place of the variable HUYGENS_DEVICE [default: sim]
    #[arg(long, global = true, value_name = "NAME")]
    #[expect(clippy::doc_markdown, reason = "this is the text of --help")]
    device: Option<String>,
    /// Let the command write to a real card, which resets and initialises it
    #[arg(long, global = true)]
    allow_writes: bool,
    /// Print the result as one JSON value
    #[arg(long, global = true)]
    json: bool,
    /// Log what the driver does, on standard error
    #[arg(long, short, global = true)]
    verbose: bool,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Send a file to a second process by RMA, persist and verify it there, and get it back
    Demo(demo::Arguments),
    /// Decode the bytes of a command ring or an event queue
    Decode(decode::Arguments),
    /// List, read and write the NIC's registers by name
    Csr(csr::Arguments),
    /// List the cards of this host, and what is near each
    Devices(devices::Arguments),
    /// Check that this host can lend a card to a process, and say how to fix it
    Doctor(doctor::Arguments),
    /// Bring a NIC up in stages, and say how far it gets
    Selftest(selftest::Arguments),
    /// Run a self-test's report against the model, and list where the card differed
    #[cfg(feature = "sim")]
    Replay(replay::Arguments),
    /// Hold, append to, read or check a durable log
    Log(log::Arguments),
    /// Cut the power under a log protocol on simulated nodes, and check what is left
    #[cfg(feature = "sim")]
    Crashtest(crashtest::Arguments),
    /// Measure between two processes, and check the data
    Bench(bench::Arguments),
    /// Run a libfabric or MPI job on a private fabric
    Run(run::Arguments),
    /// Ask a running process about its registrations, make it trim its heap, or cut its power
    Ctl(ctl::Arguments),
    /// Run a simulated NIC for other processes
    #[cfg(feature = "sim")]
    Sim(sim::Arguments),
    /// The second process of `demo`
    #[command(hide = true)]
    DemoTarget,
    /// The second process of `bench`
    #[command(hide = true)]
    BenchTarget(bench::TargetArguments),
    /// The man pages and completions for the archive
    #[command(hide = true)]
    WriteManuals(manuals::Arguments),
}

impl Common {
    fn device(&self) -> Result<DeviceName, OpenError> {
        DeviceName::resolve(self.device.as_deref())
    }

    /// The device, for a command that does more than read it.
    fn writable_device(&self) -> anyhow::Result<DeviceName> {
        let device = self.device()?;
        anyhow::ensure!(
            !device.is_card() || self.allow_writes,
            BadInput(format!(
                "this would write to the card {device}; add --allow-writes if it may"
            ))
        );
        Ok(device)
    }

    fn open_domain(&self) -> anyhow::Result<Domain> {
        let device = self.writable_device()?.to_string();
        Ok(Domain::builder().device(device).control_socket(true).open()?)
    }
}

fn main() -> ExitCode {
    let Arguments { common, command } = Arguments::parse();
    tracing_subscriber::fmt()
        .with_max_level(if common.verbose { LevelFilter::DEBUG } else { LevelFilter::WARN })
        .with_writer(io::stderr)
        .without_time()
        .init();
    let outcome = match command {
        Command::Demo(arguments) => demo::run(&common, &arguments),
        Command::Decode(arguments) => decode::run(&common, &arguments),
        Command::Csr(arguments) => csr::run(&common, &arguments),
        Command::Ctl(arguments) => ctl::run(&common, &arguments),
        Command::Devices(arguments) => devices::run(&common, &arguments),
        Command::Doctor(arguments) => doctor::run(&common, &arguments),
        Command::Selftest(arguments) => selftest::run(&common, &arguments),
        #[cfg(feature = "sim")]
        Command::Replay(arguments) => replay::run(&common, &arguments),
        Command::Log(arguments) => log::run(&common, &arguments),
        #[cfg(feature = "sim")]
        Command::Crashtest(arguments) => crashtest::run(&common, &arguments),
        Command::Bench(arguments) => bench::run(&common, &arguments),
        #[cfg(feature = "sim")]
        Command::Sim(arguments) => sim::run(&common, &arguments),
        Command::Run(arguments) => match run::run(&common, &arguments) {
            Ok(code) => return code,
            Err(error) => Err(error),
        },
        Command::DemoTarget => demo::run_target(&common),
        Command::BenchTarget(arguments) => bench::run_target(&common, &arguments),
        Command::WriteManuals(arguments) => manuals::run(Arguments::command(), &arguments),
    };
    match outcome {
        Err(error) if !error.is::<output::ReaderLeft>() => {
            // With standard error gone too, the status is all that is left to say it with.
            let _ = writeln!(io::stderr(), "huygens: {error:#}");
            ExitCode::from(if is_bad_input(&error) { EXIT_BAD_INPUT } else { EXIT_FAILED })
        }
        _ => ExitCode::SUCCESS,
    }
}

fn is_bad_input(error: &anyhow::Error) -> bool {
    error.is::<BadInput>()
        || error.downcast_ref().is_some_and(|error: &OpenError| !error.is_about_the_device())
        || error
            .downcast_ref::<huygens::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::InvalidInput)
}
