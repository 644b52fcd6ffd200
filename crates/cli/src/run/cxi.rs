//! What HPE's software looks for on a host: `libcxi.so.1`, and a NIC in `/sys/class`.
//!
//! sysfs takes no new files, so a tmpfs covers that folder, in a mount namespace of the job's own.

#![expect(unsafe_code, reason = "calls mount")]

use std::ffi::CStr;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io, ptr};

use anyhow::Context;
use huygens_libcxi_abi as abi;
use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, unshare};
use tempfile::{Builder, TempDir};

use super::libraries;

const CLASSES: &CStr = c"/sys/class";
const DEVICE: &str = "cxi/cxi0/device";
const INTERFACE: &str = "net/hsn0";
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// A launcher's choices among the services of a real NIC.
const LAUNCHER_VARIABLES: [&str; 3] = ["SLINGSHOT_VNIS", "SLINGSHOT_SVC_IDS", "SLINGSHOT_DEVICES"];

/// What is only printed. The files of both generations are there, as far as their names allow.
const DEVICE_FILES: &[(&str, &str)] = &[
    ("fru/part_number", "Huygens"),
    ("fru/serial_number", "simulated"),
    ("uc/qspi_blob_version", env!("CARGO_PKG_VERSION")),
    ("current_link_speed", "16.0 GT/s PCIe"),
    ("current_link_width", "16"),
    ("properties/current_esm_link_speed", "Absent"),
    // `cxi_stat` counts on these being shorter than their size, as files in sysfs are.
    ("aer_dev_correctable", "TOTAL_ERR_COR 0\n\0"),
    ("aer_dev_fatal", "TOTAL_ERR_FATAL 0\n\0"),
    ("aer_dev_nonfatal", "TOTAL_ERR_NONFATAL 0\n\0"),
    ("port/media", "simulated"),
    ("port/speed", "BS_200G"),
    ("port/link", "up"),
    ("port/link_layer_retry", "off"),
    ("port/loopback", "off"),
    ("port/pause", "none"),
    ("port/0/media/type", "simulated"),
    ("port/0/link/speed", "bs200G"),
    ("port/0/link/state", "up"),
    ("port/0/llr/state", "off"),
    ("port/0/link/config/loopback", "off"),
    ("port/0/link/config/pause_map", "none"),
];

/// The provider wants a link that is up, with an address that software has set.
const INTERFACE_FILES: &[(&str, &str)] = &[
    ("operstate", "up"),
    ("carrier", "1"),
    ("addr_assign_type", "3"),
    ("address", "02:00:00:00:00:00"),
];

/// A folder that has our library under HPE's name, until this is dropped.
#[derive(Debug)]
pub(super) struct StandIn(TempDir);

impl StandIn {
    /// Also moves this process, which must have one thread, to where it sees the NIC.
    pub(super) fn install() -> anyhow::Result<Self> {
        let library = libraries::LIBCXI.find()?;
        let folder = Builder::new().prefix("huygens-cxi-").tempdir();
        let folder = folder
            .and_then(|folder| symlink(library, folder.path().join(abi::SONAME)).map(|()| folder));
        let folder = folder.context("cannot make a folder; check TMPDIR")?;
        leave_the_hosts_mounts().context(
            "--cxi cannot make a mount namespace; allow unprivileged user namespaces or run as \
             root, and in a container let the seccomp profile allow unshare and mount",
        )?;
        show_nic().context("cannot cover /sys/class; the job needs the right to mount a tmpfs")?;
        Ok(Self(folder))
    }

    /// Makes the loader find it first, and libfabric use the provider that calls it.
    pub(super) fn select(&self, command: &mut Command) -> anyhow::Result<()> {
        let others = env::var_os(LIBRARY_PATH).filter(|path| !path.is_empty());
        let others = others.iter().flat_map(env::split_paths);
        let path = env::join_paths([self.0.path().to_owned()].into_iter().chain(others));
        command.env(LIBRARY_PATH, path.context("TMPDIR must have no colon in it")?);
        command.env("FI_PROVIDER", "cxi");
        for name in LAUNCHER_VARIABLES {
            command.env_remove(name);
        }
        Ok(())
    }
}

/// Without privilege that takes a user namespace, in which the user stays who they are.
fn leave_the_hosts_mounts() -> io::Result<()> {
    if unshare(CloneFlags::CLONE_NEWNS).is_err() {
        let own = fs::metadata("/proc/self")?;
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        fs::write("/proc/self/uid_map", format!("{0} {0} 1", own.uid()))?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("{0} {0} 1", own.gid()))?;
    }
    // The host's mounts still come through, and none of ours goes back.
    mount(c"none", c"/", libc::MS_REC | libc::MS_SLAVE)
}

fn mount(kind: &CStr, place: &CStr, flags: libc::c_ulong) -> io::Result<()> {
    // SAFETY: the strings are terminated, and there are no options.
    let outcome =
        unsafe { libc::mount(kind.as_ptr(), place.as_ptr(), kind.as_ptr(), flags, ptr::null()) };
    Ok(Errno::result(outcome).map(drop)?)
}

fn show_nic() -> anyhow::Result<()> {
    let (domain, bus, device, function) = abi::STAND_IN_PCI_ADDRESS;
    let address = format!("{domain:04x}:{bus:02x}:{device:02x}.{function}");
    let classes = Path::new(CLASSES.to_str()?);
    let (device, interface) = (classes.join(DEVICE), classes.join(INTERFACE));
    let mut links = devices_in(classes);
    links.retain(|(link, target)| {
        let is_in_the_way = *link == interface || link.starts_with(classes.join("cxi"));
        !is_in_the_way && !target.iter().any(|part| part == address.as_str())
    });
    links.push((interface.join("device"), address.clone().into()));

    mount(c"tmpfs", CLASSES, libc::MS_NOSUID | libc::MS_NODEV)?;
    for (link, target) in links {
        make_parent(&link).and_then(|()| symlink(target, &link))?;
    }
    let write = |path: PathBuf, line: &str| {
        make_parent(&path).and_then(|()| fs::write(&path, format!("{line}\n")))
    };
    DEVICE_FILES.iter().try_for_each(|(name, line)| write(device.join(name), line))?;
    INTERFACE_FILES.iter().try_for_each(|(name, line)| write(interface.join(name), line))?;
    write(device.join("uevent"), &format!("PCI_SLOT_NAME={address}"))?;
    write(device.join(abi::ATOMIC_REMAP_FILE), &abi::DEFAULT_ATOMIC_REMAP.to_string())?;
    Ok(write(interface.join("speed"), &abi::STAND_IN_LINK_SPEED.to_string())?)
}

/// The host's own devices, each of which is a link, and where it leads.
fn devices_in(classes: &Path) -> Vec<(PathBuf, PathBuf)> {
    let inside = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let entries = inside(classes.into()).flat_map(|class| inside(class.path()));
    entries.filter_map(|entry| Some((entry.path(), fs::read_link(entry.path()).ok()?))).collect()
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
