//! The mounts and the network that a confined program sees. The host's stay as they are.

#![expect(unsafe_code, reason = "calls mount and capset")]

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::{env, mem, ptr};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Gid, Uid};

const OTHERS_MAY_SEARCH: u32 = 0o001;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

/// Gains the right to call [`enter`], by a user namespace in which the user stays who they are.
pub(super) fn enter_as(user: Uid, group: Gid) -> Result<()> {
    let advice = "cannot make a user namespace; allow unprivileged ones, or run as root";
    unshare(CloneFlags::CLONE_NEWUSER).context(advice)?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1")).context(advice)?;
    fs::write("/proc/self/setgroups", "deny")?;
    Ok(fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?)
}

pub(super) fn enter(shared_memory_bytes: u64) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET)
        .context("cannot make namespaces; in a container this takes CAP_SYS_ADMIN")?;
    mount(c"none", Path::new("/"), libc::MS_REC | libc::MS_SLAVE, c"")?;
    let options = CString::new(format!("size={shared_memory_bytes},mode=1777"))?;
    mount(c"tmpfs", Path::new("/dev/shm"), libc::MS_NOSUID | libc::MS_NODEV, &options)?;
    bring_loopback_up().context("cannot bring the loopback up")
}

/// Gives up what [`enter_as`] gained.
pub(super) fn drop_capabilities() -> Result<()> {
    let (mut header, none) = ([CAPABILITY_VERSION_3, 0], [0_u32; 6]);
    // SAFETY: they have the layouts of the header, and of the two sets that this version takes.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), none.as_ptr()) })?;
    Ok(())
}

/// Lets other users reach `paths`, as a container's volumes do. A folder above them that is closed
/// to others is covered with an empty one, so nothing else in it comes within reach.
pub(super) fn bring_within_reach(paths: &[PathBuf]) -> Result<()> {
    let is_closed = |it: &&Path| it.metadata().is_ok_and(|it| it.mode() & OTHERS_MAY_SEARCH == 0);
    let (mut covers, mut volumes) = (BTreeSet::new(), Vec::new());
    for path in paths.iter().collect::<BTreeSet<_>>() {
        if let Some(outermost) = path.ancestors().skip(1).filter(is_closed).last() {
            covers.insert(outermost);
            volumes.push((path, File::open(path)?));
        }
    }
    let working_folder = env::current_dir()?;
    for folder in covers {
        mount(c"tmpfs", folder, 0, c"mode=755")?;
    }
    for (path, original) in volumes {
        if original.metadata()?.is_dir() {
            fs::create_dir_all(path)?;
        } else {
            fs::create_dir_all(path.with_file_name(""))?;
            File::create_new(path)?;
        }
        let source = CString::new(format!("/proc/self/fd/{}", original.as_raw_fd()))?;
        mount(&source, path, libc::MS_BIND | libc::MS_REC, c"")?;
    }
    env::set_current_dir(working_folder).context("run this from inside the checkout")
}

/// A new file system's `source` is also its kind.
fn mount(source: &CStr, place: &Path, flags: libc::c_ulong, options: &CStr) -> Result<()> {
    let (source, target) = (source.as_ptr(), CString::new(place.as_os_str().as_bytes())?);
    // SAFETY: all four are terminated strings.
    let outcome =
        unsafe { libc::mount(source, target.as_ptr(), source, flags, options.as_ptr().cast()) };
    Errno::result(outcome).map(drop).with_context(|| format!("cannot mount {}", place.display()))
}

fn bring_loopback_up() -> Result<()> {
    // SAFETY: it is plain data, and a pointer that may be null.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..2]
        .copy_from_slice(&b"lo".map(|letter| libc::c_char::from_ne_bytes([letter])));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    let socket = UnixDatagram::unbound()?;
    // SAFETY: the call reads an `ifreq`.
    Errno::result(unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, ptr::from_ref(&request))
    })?;
    Ok(())
}
