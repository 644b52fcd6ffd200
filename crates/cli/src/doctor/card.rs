//! The checks that need a card.

use std::io::ErrorKind;

use huygens_vfio::discovery::{IommuGroup, Nic, SystemTree, VFIO_DRIVER};

use super::commands;
use super::finding::Status::{Fail, Pass, Skip, Warn};
use super::finding::{Check, Finding};
use super::probes::Probes;

const NAMES: [&str; 4] = ["iommu", "group", "binding", "permissions"];
const CONTAINER: &str = "/dev/vfio/vfio";

pub(super) fn checks(tree: &SystemTree, probes: &Probes, cards: &[Nic]) -> Vec<Check> {
    if cards.is_empty() {
        return NAMES
            .map(|name| Check { name, card: None, finding: Skip.because("no card") })
            .into();
    }
    let checks_of = |card: &Nic| {
        let group = card.iommu_group().filter(|&group| is_translated(tree, group));
        let no_group = || Skip.because("needs an IOMMU");
        let findings = [
            iommu(tree, group),
            group.map_or_else(no_group, |group| viability(tree, card, group)),
            binding(tree, card),
            match group {
                None => no_group(),
                Some(_) if card.driver() != Some(VFIO_DRIVER) => {
                    Skip.because("needs the card bound")
                }
                Some(group) => permissions(tree, probes, group),
            },
        ];
        let card = Some(card.pci_address());
        NAMES.into_iter().zip(findings).map(move |(name, finding)| Check { name, card, finding })
    };
    cards.iter().flat_map(checks_of).collect()
}

/// VFIO's no-IOMMU mode makes up groups that nothing translates for.
fn is_translated(tree: &SystemTree, group: IommuGroup) -> bool {
    tree.text(&format!("/sys/kernel/iommu_groups/{group}/name")).as_deref() != Some("vfio-noiommu")
}

fn iommu(tree: &SystemTree, group: Option<IommuGroup>) -> Finding {
    let Some(group) = group else { return no_iommu(tree) };
    // On x86 the names of remapped interrupt controllers begin with "IR-".
    let interrupts = tree.text("/proc/interrupts").unwrap_or_default();
    let waived = tree.text("/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts");
    if interrupts.contains("IO-APIC")
        && !interrupts.contains("IR-")
        && waived.as_deref() != Some("Y")
    {
        return Warn
            .because("interrupts seem not to be remapped, which VFIO requires; enable that in the firmware")
            .fixed_by(commands::boot_with(tree, "intremap=on"));
    }
    Pass.because(format!("in IOMMU group {group}"))
}

fn no_iommu(tree: &SystemTree) -> Finding {
    let command_line = tree.text("/proc/cmdline").unwrap_or_default();
    let is_given = |parameter: &str| command_line.split_whitespace().any(|word| word == parameter);
    let switch_off =
        ["iommu=off", "intel_iommu=off", "amd_iommu=off"].into_iter().find(|off| is_given(off));
    let is_intel = tree.text("/proc/cpuinfo").is_some_and(|text| text.contains("GenuineIntel"));
    if let Some(off) = switch_off {
        let on = if is_intel { "intel_iommu=on" } else { "iommu=pt" };
        Fail.because(format!("the kernel was booted with {off}"))
            .fixed_by([commands::remove_boot_parameter(tree, off)])
            .fixed_by(commands::boot_with(tree, on))
    } else if is_intel && !is_given("intel_iommu=on") {
        Fail.because("no IOMMU translates for it; enable VT-d in the firmware and in the kernel")
            .fixed_by(commands::boot_with(tree, "intel_iommu=on"))
    } else {
        Fail.because("no IOMMU translates for it; enable VT-d, AMD-Vi or the SMMU in the firmware, or give the guest one")
            .fixed_by(["sudo systemctl reboot --firmware-setup"])
    }
}

/// VFIO takes a group whole, so no other member may have a driver that does DMA.
fn viability(tree: &SystemTree, card: &Nic, group: IommuGroup) -> Finding {
    let folder = format!("/sys/kernel/iommu_groups/{group}/devices");
    let members = match tree.names(&folder) {
        Ok(members) => members,
        Err(error) => return Warn.because(format!("cannot list {folder}: {error}")),
    };
    let address = card.pci_address().to_string();
    let (mut holders, mut fix) = (Vec::new(), Vec::new());
    for member in members.iter().filter(|&member| *member != address) {
        let link = format!("{folder}/{member}/driver");
        if let Some(driver) = tree.link_name(&link).filter(|driver| !leaves_dma_alone(driver)) {
            holders.push(format!("{} ({})", member.escape_debug(), driver.escape_debug()));
            fix.push(commands::write(member, &format!("{link}/unbind")));
        }
    }
    if holders.is_empty() {
        return Pass.because(format!("no driver holds another member of group {group}"));
    }
    let holders = holders.join(", ");
    Fail.because(format!(
        "group {group} also has {holders}; move the card, or unbind what the host can spare"
    ))
    .fixed_by(fix)
}

/// The kernel's drivers that set `driver_managed_dma`.
fn leaves_dma_alone(driver: &str) -> bool {
    matches!(driver, "pci-stub" | "pcieport") || driver.contains("vfio")
}

fn binding(tree: &SystemTree, card: &Nic) -> Finding {
    let driver = card.driver().unwrap_or("no driver");
    if driver == VFIO_DRIVER {
        return Pass.because("bound to vfio-pci");
    }
    Fail.because(format!(
        "bound to {}; binding to vfio-pci takes its link down",
        driver.escape_debug()
    ))
    .fixed_by(commands::bind(tree, card))
}

fn permissions(tree: &SystemTree, probes: &Probes, group: IommuGroup) -> Finding {
    let node = format!("/dev/vfio/{group}");
    let (mut problems, mut fix) = (Vec::new(), Vec::new());
    for (path, class, grant) in [
        (CONTAINER, "misc/vfio".into(), "chmod 0666"),
        (&node, format!("vfio/{group}"), r#"chown "$(id -u)""#),
    ] {
        let Err(error) = (probes.read_and_write)(&tree.locate(path)) else { continue };
        if error.kind() == ErrorKind::NotFound {
            problems.push(format!("{path} is missing (a container needs --device {path})"));
            fix.push(format!(
                "sudo mkdir -p /dev/vfio && sudo mknod -m 0600 {path} c $(tr : ' ' < /sys/class/{class}/dev)"
            ));
        } else {
            problems.push(format!("cannot read and write {path}: {error}"));
        }
        fix.push(format!("sudo {grant} {path}"));
    }
    if problems.is_empty() {
        return Pass.because(format!("may read and write {CONTAINER} and {node}"));
    }
    Fail.because(problems.join("; ")).fixed_by(fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_that_are_denied_are_granted() {
        let finding = permissions(&SystemTree::at("/"), &Probes::DENIED, IommuGroup(7));
        assert_eq!(finding.status, Fail);
        assert_eq!(
            finding.fix,
            ["sudo chmod 0666 /dev/vfio/vfio", r#"sudo chown "$(id -u)" /dev/vfio/7"#]
        );
    }
}
