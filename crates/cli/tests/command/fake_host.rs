//! The sysfs, proc and dev trees of a host that does not exist.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::huygens;

pub(crate) const CARD: &str = "0000:41:00.0";

pub(crate) struct FakeHost(TempDir);

pub(crate) fn of(address: &str, file: &str) -> String {
    format!("sys/bus/pci/devices/{address}/{file}")
}

impl FakeHost {
    pub(crate) fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A host that is set up well, with a Cassini 1 at [`CARD`].
    pub(crate) fn ready() -> Self {
        let host = Self::empty();
        host.function(CARD, "0x17db", "0x0501");
        for (file, text) in [
            ("resource", "0x0000010000000000 0x000001007fffffff 0x000000000014220c"),
            ("current_link_speed", "8.0 GT/s PCIe"),
            ("current_link_width", "8"),
            ("max_link_speed", "16.0 GT/s PCIe"),
            ("max_link_width", "16"),
            ("numa_node", "1"),
            ("local_cpulist", "2-3,6"),
        ] {
            host.write(&of(CARD, file), text);
        }
        host.link(&of(CARD, "driver"), "../../../bus/pci/drivers/vfio-pci");
        host.link(&of(CARD, "iommu_group"), "../../../kernel/iommu_groups/7");
        host.group_member(CARD, "vfio-pci");
        host.write("dev/vfio/vfio", "");
        host.write("dev/vfio/7", "");
        host.limit_locked_memory("unlimited");
        host
    }

    /// Where `path` is, with its folder made and nothing there.
    pub(crate) fn vacate(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path).unwrap();
        }
        path
    }

    pub(crate) fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        fs::write(self.vacate(path), [text.as_ref(), b"\n"].concat()).unwrap();
    }

    pub(crate) fn link(&self, path: &str, target: &str) {
        symlink(target, self.vacate(path)).unwrap();
    }

    pub(crate) fn function(&self, address: &str, vendor: &str, device: &str) {
        self.write(&of(address, "vendor"), vendor);
        self.write(&of(address, "device"), device);
    }

    pub(crate) fn group_member(&self, name: &str, driver: &str) {
        let link = format!("sys/kernel/iommu_groups/7/devices/{name}/driver");
        self.link(&link, &format!("../drivers/{driver}"));
    }

    pub(crate) fn limit_locked_memory(&self, soft: &str) {
        let limits = format!(
            "Max open files  1024  4096  files\nMax locked memory  {soft}  unlimited  bytes"
        );
        self.write("proc/self/limits", limits);
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = huygens(arguments);
        command.arg("--root").arg(self.0.path());
        command
    }
}
