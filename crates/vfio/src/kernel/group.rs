//! From a PCI address to an open IOMMU group, with the reason wherever that fails.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use huygens_bus::BusError;
use huygens_cassini::Chip;
use huygens_cassini::pci::PciId;
use vfio_bindings::bindings::vfio::VFIO_GROUP_FLAGS_VIABLE;

use super::{KernelError, PciAddress, ioctl};

const FUNCTIONS: &str = "/sys/bus/pci/devices";
const CONTAINER: &str = "/dev/vfio/vfio";

/// Opens the card's group, and a container of its own with the IOMMU chosen.
pub(super) fn claim(address: PciAddress) -> Result<(File, File), KernelError> {
    let number = group_number(Path::new(FUNCTIONS), address)?;
    let path = format!("/dev/vfio/{number}");
    let group = open(&path).map_err(|error| match error {
        KernelError::CannotOpen { path, cause } if cause.kind() == ErrorKind::ResourceBusy => {
            KernelError::Held { address, holder: holders(&path) }
        }
        other => other,
    })?;
    let flags = ioctl::group_flags(&group).map_err(BusError::during("read the group's status"))?;
    if flags & VFIO_GROUP_FLAGS_VIABLE == 0 {
        return Err(KernelError::GroupNotViable(number));
    }
    let container = open(CONTAINER)?;
    if ioctl::has_type1v2(&container) != Ok(true) {
        return Err(KernelError::NoType1);
    }
    ioctl::set_container(&group, &container)
        .map_err(BusError::during("put the IOMMU group in a container"))?;
    ioctl::choose_type1v2(&container)
        .map_err(BusError::during("set up the IOMMU, which needs interrupt remapping"))?;
    Ok((group, container))
}

fn open(path: &str) -> Result<File, KernelError> {
    let file = File::options().read(true).write(true).open(path);
    file.map_err(|cause| KernelError::CannotOpen { path: path.into(), cause })
}

/// The ids come from sysfs, because opening a function resets it, whatever it is.
fn group_number(functions: &Path, address: PciAddress) -> Result<u32, KernelError> {
    let function = functions.join(address.to_string());
    let id = |name| {
        let text = fs::read_to_string(function.join(name)).unwrap_or_default();
        u16::from_str_radix(text.trim().trim_start_matches("0x"), 16)
            .map_err(|_| KernelError::NoSuchFunction(address))
    };
    let id = PciId { vendor: id("vendor")?, device: id("device")? };
    Chip::from_pci_id(id).ok_or(KernelError::NotCassini { address, id })?;
    let linked_name = |link| {
        let target = fs::read_link(function.join(link)).ok()?;
        Some(target.file_name()?.to_string_lossy().into_owned())
    };
    let number = linked_name("iommu_group").and_then(|name| name.parse().ok());
    let number = number.ok_or(KernelError::NoIommu(address))?;
    match linked_name("driver").unwrap_or_else(|| "no driver".into()) {
        driver if driver == "vfio-pci" => Ok(number),
        driver => Err(KernelError::NotBound { address, driver }),
    }
}

/// Names the processes that have `file` open.
fn holders(file: &Path) -> String {
    let entries = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
    let describe = |process: fs::DirEntry| {
        let id: u32 = process.file_name().to_str()?.parse().ok()?;
        entries(&process.path().join("fd"))
            .find(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|open| open == file))?;
        let name = fs::read_to_string(process.path().join("comm")).unwrap_or_default();
        let this = if id == std::process::id() { "this " } else { "" };
        Some(format!("{this}process {id} ({})", name.trim()))
    };
    let holders: Vec<_> = entries(Path::new("/proc")).filter_map(describe).collect();
    if holders.is_empty() {
        return format!("a process that this user cannot see (`sudo fuser {}`)", file.display());
    }
    holders.join(" and ")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn each_missing_step_of_binding_is_named() {
        let functions = tempfile::tempdir().unwrap();
        let outcome = || group_number(functions.path(), "41:00.0".parse().unwrap());
        let expect = |text: &str| {
            let message = outcome().unwrap_err().to_string();
            assert!(message.contains(text), "{message}");
        };
        expect("no PCI function at 0000:41:00.0");
        let function = functions.path().join("0000:41:00.0");
        fs::create_dir(&function).unwrap();
        fs::write(function.join("vendor"), "0x1590\n").unwrap();
        fs::write(function.join("device"), "0x0372\n").unwrap();
        expect("is 1590:0372, not a Cassini");
        fs::write(function.join("device"), "0x0371\n").unwrap();
        expect("not behind an IOMMU");
        symlink("../iommu_groups/17", function.join("iommu_group")).unwrap();
        expect("bound to no driver");
        symlink("../drivers/cxi_ss1", function.join("driver")).unwrap();
        expect("bound to cxi_ss1");
        fs::remove_file(function.join("driver")).unwrap();
        symlink("../drivers/vfio-pci", function.join("driver")).unwrap();
        assert_eq!(outcome().unwrap(), 17);
    }
}
