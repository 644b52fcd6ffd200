//! Boots Debian's kernel in QEMU with a simulated Cassini, and runs the tests of the kernel
//! backend there. `docs/vfio.md` tells how it works.

mod boot;
mod file_peer;
mod initramfs;
mod nvdimm;
mod packages;
mod peer_device;
mod programs;
mod selftest_peer;
mod verdict;

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use file_peer::FilePeer;
use huygens_sim_attach::QemuNic;
use huygens_sim_guest::{
    CARD_VARIABLE, HOST_INBOX_VARIABLE, OTHER_DEVICE_VARIABLE, PEER_BAR_VARIABLE,
    SELFTEST_PEER_VARIABLE, TRAVELLING_FILE,
};
use initramfs::Initramfs;
use packages::Packages;
use peer_device::PeerDevice;
use programs::Programs;
use selftest_peer::SelftestPeer;

const CRATE_DIRECTORY: &str = env!("CARGO_MANIFEST_DIR");
/// The test programs that the guest's `/init` runs.
const PROGRAMS: [&str; 4] = ["in_guest", "conformance", "strict", "tools"];
/// From power-on to power-off.
const TIME_LIMIT: Duration = Duration::from_secs(600);

fn main() -> Result<()> {
    let start = Instant::now();
    let directory = programs::target_directory()?.join("guest");
    fs::create_dir_all(&directory)?;
    let packages = Packages::fetch(&directory)?;
    let programs = programs::build()?;

    let fabric = format!("guest-{}", std::process::id());
    let peer = FilePeer::start(&fabric, fs::read(packages.busybox())?)?;
    let selftest_peer = SelftestPeer::start(&programs.command, &fabric)?;
    let image = directory.join(format!("{fabric}.cpio"));
    let addresses = [
        (HOST_INBOX_VARIABLE, peer.descriptor.to_string()),
        (SELFTEST_PEER_VARIABLE, selftest_peer.address.clone()),
    ];
    pack(&image, &packages, &programs, &addresses).context("cannot build the initramfs")?;
    let peer_device = PeerDevice::create(&directory.join(format!("{fabric}.bar")))?;
    let power_on = Instant::now();
    let console =
        boot::run(&packages.kernel(), &image, &fabric, &peer_device.qemu_arguments(), &mut |_| {});
    fs::remove_file(&image)?;

    let passed = verdict::count_passed(&console?)?;
    peer_device.check()?;
    let bytes = peer.finish()?;
    let records = nvdimm::run(&directory, &packages, &programs.command, &fabric)?;
    println!(
        "{passed} tests passed in the guest, the host received its {bytes} bytes intact, and a log \
         of {records} records outlasted a reboot ({:.0?} in the guest, {:.0?} in all)",
        power_on.elapsed(),
        start.elapsed()
    );
    Ok(())
}

fn pack(
    image: &Path,
    packages: &Packages,
    programs: &Programs,
    addresses: &[(&str, String)],
) -> Result<()> {
    let mut archive = base_image(packages, &programs.command, addresses)?;
    archive.add_directory("/tests");
    for (name, path) in PROGRAMS.iter().zip(&programs.tests) {
        archive.add_program(&format!("/tests/{name}"), path)?;
    }
    Ok(fs::write(image, archive.finish())?)
}

/// What every boot needs.
fn base_image(
    packages: &Packages,
    command: &Path,
    variables: &[(&str, String)],
) -> Result<Initramfs> {
    let mut environment = String::new();
    let devices = [
        ("HUYGENS_DEVICE", format!("vfio:{}", QemuNic::PCI_ADDRESS)),
        (CARD_VARIABLE, QemuNic::PCI_ADDRESS.into()),
        (OTHER_DEVICE_VARIABLE, boot::OTHER_DEVICE.into()),
        (PEER_BAR_VARIABLE, peer_device::GUEST_PATH.into()),
    ];
    for (name, value) in devices.iter().chain(variables) {
        writeln!(environment, "export {name}='{value}'")?;
    }
    let mut archive = Initramfs::default();
    archive.add_file("/init", include_bytes!("../init"));
    archive.add_file("/environment", environment.as_bytes());
    archive.add_file("/bar-pieces", QemuNic::BAR_PIECES.map(u32::to_le_bytes).as_flattened());
    archive.add_file(TRAVELLING_FILE, &fs::read(packages.busybox())?);
    archive.add_directory("/modules");
    for module in fs::read_dir(packages.modules())? {
        let module = module?;
        let name = format!("/modules/{}", module.file_name().display());
        archive.add_file(&name, &fs::read(module.path())?);
    }
    archive.add_directory("/bin");
    archive.add_program("/bin/huygens", command)?;
    Ok(archive)
}
