//! Runs the guest from power-on to power-off.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, anyhow};
use huygens::Chip;
use huygens_sim_attach::QemuNic;
use huygens_sim_fabric::shared_memory::FabricId;

use crate::TIME_LIMIT;
use crate::packages::QEMU;

/// QEMU's teaching device, which stands for anything that is not a Cassini.
pub(crate) const OTHER_DEVICE: &str = "0000:00:05.0";

/// On a loaded host the kernel would find the timer too slow, and panic.
const KERNEL_ARGUMENTS: &str =
    "console=ttyS0 quiet panic=-1 intel_iommu=on cryptomgr.notests no_timer_check";

/// Gives the lines of the guest's console, which are also printed and given to `watch` as they come.
pub(crate) fn run(
    kernel: &Path,
    initramfs: &Path,
    fabric: &str,
    devices: &[String],
    watch: &mut (dyn FnMut(&str) + Send),
) -> Result<Vec<String>> {
    let mut command = Command::new(QEMU);
    command
        .args(["-accel", "tcg", "-cpu", "max", "-smp", "1", "-nodefaults", "-no-reboot"])
        .args(["-display", "none", "-nic", "none", "-serial", "stdio", "-device", "edu,addr=5"])
        .args(devices)
        .args(["-append", KERNEL_ARGUMENTS])
        .args([Path::new("-kernel"), kernel, Path::new("-initrd"), initramfs])
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    let fabric = FabricId::named(fabric.as_bytes());
    let (nic, mut qemu) = QemuNic::spawn(&mut command, Chip::Cassini1, fabric)?;
    let console = qemu.stdout.take().context("QEMU has no console")?;

    // The NIC stops when QEMU exits. If it stops sooner, QEMU would carry on without it.
    let (report, outcome) = mpsc::channel();
    thread::spawn(move || report.send(nic.serve()));
    let (outcome, lines) = thread::scope(|scope| {
        let console = scope.spawn(|| echo(console, watch));
        let outcome = outcome.recv_timeout(TIME_LIMIT);
        qemu.kill().and_then(|()| qemu.wait()).context("cannot stop QEMU")?;
        let lines = console.join().map_err(|_| anyhow!("cannot read the guest's console"))?;
        anyhow::Ok((outcome, lines))
    })?;
    outcome.with_context(|| format!("the guest did not power off within {TIME_LIMIT:?}"))??;
    Ok(lines)
}

fn echo(console: ChildStdout, watch: &mut dyn FnMut(&str)) -> Vec<String> {
    let lines = BufReader::new(console).split(b'\n').map_while(Result::ok);
    let lines = lines.map(|line| String::from_utf8_lossy(&line).trim_end().to_owned());
    lines.inspect(|line| println!("{line}")).inspect(|line| watch(line)).collect()
}
