//! What comes from Debian: QEMU, the kernel and busybox.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use huygens_sim_attach::QemuNic;

use crate::CRATE_DIRECTORY;

pub(crate) const QEMU: &str = "qemu-system-x86_64";
const KERNEL_VARIABLE: &str = "HUYGENS_GUEST_KERNEL";
const DEFAULT_KERNEL: &str = "linux-image-6.12-amd64";
const FETCH_SECONDS: &str = "600";

/// A directory of extracted files.
pub(crate) struct Packages(PathBuf);

impl Packages {
    /// Gets whatever is missing, and keeps it under `cache`.
    pub(crate) fn fetch(cache: &Path) -> Result<Self> {
        if let Ok(banner) = qemu_banner() {
            check_version(&banner)?;
        }
        let kernel = env::var(KERNEL_VARIABLE).unwrap_or_else(|_| DEFAULT_KERNEL.into());
        let directory = cache.join(&kernel);
        let status = Command::new("timeout")
            .args(["--foreground", FETCH_SECONDS, "sh"])
            .arg(Path::new(CRATE_DIRECTORY).join("fetch.sh"))
            .args([Path::new(&kernel), &directory])
            .status()
            .context("cannot run fetch.sh")?;
        ensure!(
            status.success(),
            "cannot get QEMU, busybox-static and {kernel} ({status}); this needs Debian 12, \
             with root or sudo"
        );
        check_version(&qemu_banner()?)?;
        Ok(Self(directory))
    }

    pub(crate) fn kernel(&self) -> PathBuf {
        self.0.join("vmlinuz")
    }

    pub(crate) fn modules(&self) -> PathBuf {
        self.0.join("modules")
    }

    pub(crate) fn busybox(&self) -> PathBuf {
        self.0.join("busybox")
    }
}

fn qemu_banner() -> Result<String> {
    let output = Command::new(QEMU).arg("--version").output().context("cannot run QEMU")?;
    Ok(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default().into())
}

fn check_version(banner: &str) -> Result<()> {
    let wanted = QemuNic::QEMU_VERSION;
    ensure!(
        banner.contains(&format!("version {wanted}.")),
        "the guest test needs QEMU {wanted}, but {QEMU} is {banner:?}; its PCI proxy works \
         without KVM only in that version, so run this on Debian 12 or put QEMU {wanted} first \
         on PATH"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_version_of_qemu_is_named_with_the_one_that_is_needed() {
        check_version("QEMU emulator version 7.2.22 (Debian 1:7.2+dfsg-7)").unwrap();
        let message = check_version("QEMU emulator version 8.2.2").unwrap_err().to_string();
        assert!(message.contains("needs QEMU 7.2") && message.contains("8.2.2"), "{message}");
    }
}
