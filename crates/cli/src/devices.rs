//! `huygens devices`: the cards of this host.

use std::fmt::Display;
use std::path::PathBuf;

use clap::Args;
use huygens::{Nic, PcieLink, Topology};
use serde_json::{Value, json};

use crate::{Common, output};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// Read an hwloc XML topology, in place of asking the kernel
    #[arg(long, value_name = "FILE")]
    hwloc: Option<PathBuf>,
    /// The folder that holds sys
    #[arg(long, hide = true, default_value = "/", conflicts_with = "hwloc")]
    root: PathBuf,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    let topology = match &arguments.hwloc {
        Some(file) => Topology::from_hwloc(file)?,
        None => Topology::discover_under(&arguments.root)?,
    };
    let nics = topology.nics();
    let from_kernel = arguments.hwloc.is_none();
    output::result(
        common,
        || nics.iter().map(as_json).collect(),
        || {
            let advice = topology.nearest().is_none().then(|| no_card(from_kernel));
            nics.iter().flat_map(|nic| as_text(nic, from_kernel)).chain(advice).collect::<Vec<_>>()
        },
    )
}

fn no_card(from_kernel: bool) -> String {
    let place = if from_kernel {
        "on this host"
    } else {
        "in this topology (lstopo lists every PCI device only with --whole-io)"
    };
    format!(
        "No Cassini card {place}. The device `sim`, the default, is a simulated one: try `huygens demo`."
    )
}

fn as_json(nic: &Nic) -> Value {
    let link = |link: PcieLink| {
        json!({
            "gigabytes_per_second": link.gigabytes_per_second,
            "gigatransfers_per_second": link.gigatransfers_per_second,
            "lanes": link.lanes,
        })
    };
    json!({
        "device": nic.device_name(),
        "pci_address": nic.pci_address().to_string(),
        "chip": nic.chip().to_string(),
        "virtual_function": nic.is_virtual_function(),
        "driver": nic.driver(),
        "iommu_group": nic.iommu_group().map(|group| group.0),
        "link": nic.link().map(link),
        "fastest_link": nic.fastest_link().map(link),
        "numa_node": nic.numa_node().map(|node| node.0),
        "nearby_cpus": nic.nearby_cpus().cpus().map(|cpu| cpu.0).collect::<Value>(),
    })
}

fn as_text(nic: &Nic, from_kernel: bool) -> Vec<String> {
    let title = format!("{}  {}", nic.pci_address(), nic.chip());
    let absent = if from_kernel { "none" } else { "unknown" };
    let link = nic.link().map(|link| match nic.fastest_link() {
        Some(fastest) if fastest.gigabytes_per_second > link.gigabytes_per_second => {
            format!("{link} (capable of {fastest})")
        }
        _ => link.to_string(),
    });
    let cpus = Some(nic.nearby_cpus()).filter(|set| set.cpus().len() > 0);
    vec![
        if nic.is_virtual_function() { format!("{title}, virtual function") } else { title },
        row("device", nic.device_name(), "none: only a physical function can be opened"),
        row("driver", nic.driver().map(str::escape_debug), absent),
        row("IOMMU group", nic.iommu_group(), absent),
        row("PCIe link", link, "unknown"),
        row("NUMA node", nic.numa_node(), "unknown"),
        row("nearby CPUs", cpus, "unknown"),
    ]
}

fn row(name: &str, value: Option<impl Display>, absent: &str) -> String {
    format!("    {name:<12} {}", value.map_or_else(|| absent.into(), |value| value.to_string()))
}
