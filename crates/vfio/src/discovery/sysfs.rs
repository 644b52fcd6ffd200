//! The functions that the running kernel lists.

use std::io::ErrorKind;

use huygens_cassini::pci::PciId;

use super::cpus::parse_list;
use super::nic::Distance;
use super::{CpuSet, DiscoveryError, IommuGroup, Nic, NumaNode, PcieLink, SystemTree};

const FUNCTIONS: &str = "/sys/bus/pci/devices";
const NODES: &str = "/sys/devices/system/node";
/// A physical function's BAR 0 is four times this.
const VIRTUAL_FUNCTION_BAR_BYTES: u64 = 512 << 20;

pub(super) fn nics(tree: &SystemTree) -> Result<Vec<Nic>, DiscoveryError> {
    match tree.names(FUNCTIONS) {
        Ok(names) => Ok(names.iter().filter_map(|name| nic(tree, name)).collect()),
        // Some containers and virtual machines have no PCI at all.
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(cause) => Err(DiscoveryError::Sysfs { path: tree.locate(FUNCTIONS), cause }),
    }
}

fn nic(tree: &SystemTree, name: &str) -> Option<Nic> {
    let path = |file: &str| format!("{FUNCTIONS}/{name}/{file}");
    let id = |file| u16::try_from(hex(&tree.text(&path(file))?)?).ok();
    let link = |which| {
        link(
            &tree.text(&path(&format!("{which}_link_speed")))?,
            tree.value(&path(&format!("{which}_link_width")))?,
        )
    };
    let mut nic =
        Nic::identify(name.parse().ok()?, PciId { vendor: id("vendor")?, device: id("device")? })?;
    // A virtual function that was passed to a guest has no link to its physical function there.
    nic.is_virtual_function |= tree.link_name(&path("physfn")).is_some()
        || tree.text(&path("resource")).and_then(|text| first_bar_bytes(&text))
            == Some(VIRTUAL_FUNCTION_BAR_BYTES);
    nic.driver = tree.link_name(&path("driver"));
    nic.iommu_group =
        tree.link_name(&path("iommu_group")).and_then(|name| name.parse().ok()).map(IommuGroup);
    nic.link = link("current");
    nic.fastest_link = link("max");
    // The kernel writes -1 where the firmware does not say.
    nic.numa_node = tree.value(&path("numa_node")).map(NumaNode);
    nic.nearby_cpus = cpus(tree, &path("local_cpulist"));
    nic.distances = nic.numa_node.and_then(|node| distances(tree, node)).unwrap_or_default();
    // With no node, the kernel calls every CPU local, which must not beat a NIC that is.
    let nearby = nic.numa_node.map_or(Distance::Remote(usize::MAX), |_| Distance::Local);
    nic.distances.push((nearby, nic.nearby_cpus.clone()));
    Some(nic)
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

/// `resource` has a line for each BAR: first address, last address, flags.
fn first_bar_bytes(resources: &str) -> Option<u64> {
    let mut numbers = resources.split_whitespace().map(hex);
    let (first, last) = (numbers.next()??, numbers.next()??);
    last.checked_sub(first)?.checked_add(1)
}

/// `speed` is such as `16.0 GT/s PCIe`, `8 GT/s` or `Unknown`.
fn link(speed: &str, lanes: u8) -> Option<PcieLink> {
    let rate: f64 = speed.split_once("GT/s")?.0.trim().parse().ok()?;
    let coding = match rate {
        ..8.0 => 8.0 / 10.0,
        8.0..64.0 => 128.0 / 130.0,
        _ => 242.0 / 256.0,
    };
    (rate.is_finite() && rate > 0.0 && (1..=32).contains(&lanes)).then(|| PcieLink {
        gigabytes_per_second: rate * coding * f64::from(lanes) / 8.0,
        gigatransfers_per_second: Some(rate),
        lanes: Some(lanes),
    })
}

fn cpus(tree: &SystemTree, path: &str) -> CpuSet {
    CpuSet(tree.text(path).and_then(|text| parse_list(&text)).unwrap_or_default())
}

/// A node's `distance` has a number for each node that is online, in order.
fn distances(tree: &SystemTree, from: NumaNode) -> Option<Vec<(Distance, CpuSet)>> {
    let online = parse_list(&tree.text(&format!("{NODES}/online"))?)?;
    let row = tree.text(&format!("{NODES}/node{from}/distance"))?;
    let entry = |(node, distance): (u32, &str)| {
        let cpus = cpus(tree, &format!("{NODES}/node{node}/cpulist"));
        Some((Distance::Remote(distance.parse().ok()?), cpus))
    };
    online.into_iter().zip(row.split_whitespace()).map(entry).collect()
}
