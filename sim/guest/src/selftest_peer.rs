//! The other node of the guest's self-test: `huygens selftest --listen` on the host.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// It is killed when dropped, in case the guest never told it to close.
pub(crate) struct SelftestPeer {
    pub(crate) address: String,
    process: Child,
}

impl SelftestPeer {
    pub(crate) fn start(huygens: &Path, fabric: &str) -> Result<Self> {
        let mut command = Command::new(huygens);
        command.args(["selftest", "--listen", "--device=sim", "--timeout-scale=5"]);
        command.env("HUYGENS_FABRIC", fabric).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut peer = Self { address: String::new(), process: command.spawn()? };
        let output = peer.process.stdout.take().context("it has no output")?;
        // Each of its stages has a deadline, so it prints the address or ends.
        BufReader::new(output).read_line(&mut peer.address)?;
        ensure!(peer.address.pop() == Some('\n'), "{command:?} gave no address");
        Ok(peer)
    }
}

impl Drop for SelftestPeer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
