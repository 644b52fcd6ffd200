//! `huygens sim`: a simulated NIC for other processes.

use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use huygens_backend::DeviceName;
use huygens_sim_attach::VfioUserServer;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use serde_json::json;

use crate::input::bad_input;
use crate::{Common, output};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Serve a NIC to one process at a time, until interrupted
    Serve {
        /// The Unix socket to listen on. A client opens it as the device vfio-user:SOCKET
        #[arg(long, value_name = "SOCKET")]
        vfio_user: PathBuf,
    },
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    let Action::Serve { vfio_user: socket } = &arguments.action;
    // HUYGENS_DEVICE is for the clients.
    let device = if common.device.is_some() { common.device()? } else { DeviceName::Simulator };
    let nic = device.simulated_nic()?.filter(|nic| nic.strict.is_none()).ok_or_else(|| {
        bad_input!("this serves only sim, or a sim:FILE.toml that is not strict; change --device")
    })?;
    ensure!(
        nic.tcp.is_none(),
        bad_input!("a served NIC has no TCP cable; set HUYGENS_CABLE=shm for this command")
    );
    // They are taken before the socket exists, so that no moment leaves it behind.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    let stop = signals
        .thread_block()
        .and_then(|()| SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC))
        .context("cannot take over SIGINT and SIGTERM")?;
    let server = VfioUserServer::bind_as(socket, &nic)?;
    let (device, node) = (format!("vfio-user:{}", socket.display()), server.node_id());
    output::result(
        common,
        || json!({ "device": device, "node": node.get() }),
        || [format!("serving node {node} as {device}")],
    )?;
    Ok(server.run(stop.as_fd())?)
}
