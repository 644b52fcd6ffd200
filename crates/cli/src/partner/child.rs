//! A second process that the first starts.
//!
//! The two share a socket, which is the second's standard input. Over it the second sends the
//! descriptor of its region, and its closing tells the second to finish. All else goes by RMA.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, bail, ensure};
use huygens::{Region, RegionDescriptor};

use super::{PATIENCE, second_device};
use crate::Common;

/// The first process's handle on the second. Dropping it ends the second.
#[derive(Debug)]
pub(crate) struct Child {
    child: process::Child,
    socket: UnixStream,
}

impl Child {
    /// Runs this program again with `arguments`, on a simulated NIC of its own.
    pub(crate) fn start(
        common: &Common,
        arguments: &[String],
        output: Stdio,
    ) -> anyhow::Result<Self> {
        let device = second_device(&common.device()?)?;
        let (socket, theirs) = UnixStream::pair().context("cannot make a socket pair")?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let child = Command::new(env::current_exe().context("cannot find this program")?)
            .args(arguments)
            .args(["--device", &device.to_string()])
            .args(common.verbose.then_some("--verbose"))
            .stdin(OwnedFd::from(theirs))
            .stdout(output)
            .spawn()
            .context("cannot start the second process")?;
        Ok(Self { child, socket })
    }

    pub(crate) fn process_id(&self) -> u32 {
        self.child.id()
    }

    /// Waits until it has registered its memory.
    pub(super) fn descriptor(&mut self) -> anyhow::Result<RegionDescriptor> {
        let mut line = String::new();
        BufReader::new(&self.socket)
            .read_line(&mut line)
            .context("the second process did not get ready")?;
        ensure!(!line.is_empty(), "the second process ended before it was ready");
        Ok(line.parse()?)
    }

    pub(super) fn check_running(&mut self) -> anyhow::Result<()> {
        match self.child.try_wait()? {
            None => Ok(()),
            Some(status) => bail!("the second process ended early, with {status}"),
        }
    }

    /// Tells it to finish, and checks that it does so well.
    pub(super) fn finish(mut self) -> anyhow::Result<()> {
        self.socket.shutdown(Shutdown::Write)?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(status) = self.child.try_wait()? {
                ensure!(status.success(), "the second process failed, with {status}");
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "the second process did not finish in {PATIENCE:?}");
            thread::sleep(Duration::from_micros(200));
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}

/// The second process's handle on the first.
#[derive(Debug)]
pub(crate) struct Parent(UnixStream);

impl Parent {
    pub(super) fn share(region: &Region) -> anyhow::Result<Self> {
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        socket.peer_addr().context("this command is only for `huygens` itself to run")?;
        socket.set_nonblocking(true)?;
        socket.write_all(format!("{}\n", region.descriptor()).as_bytes())?;
        Ok(Self(socket))
    }

    /// Whether the first process has said to finish, or has died.
    pub(super) fn is_done(&mut self) -> bool {
        !self.0.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}
