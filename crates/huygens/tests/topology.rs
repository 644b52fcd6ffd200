//! Listing cards, and picking the nearest.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use huygens::{Chip, Cpu, Error, ErrorKind, NumaNode, Topology};

const VERSION_1: &str = include_str!("../../../fixtures/hwloc/version1.xml");
const VERSION_2: &str = include_str!("../../../fixtures/hwloc/version2.xml");

fn from_xml(bytes: impl AsRef<[u8]>) -> Result<Topology, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Topology::from_hwloc(&file)
}

/// The bus of the NIC nearest to each of the first four CPUs.
fn nearest_buses(topology: &Topology) -> [String; 4] {
    [0, 1, 2, 3].map(|cpu| {
        topology.nearest_to(Cpu(cpu)).unwrap().device_name().unwrap()["vfio:0000:".len()..][..2]
            .into()
    })
}

fn write(root: &Path, path: &str, text: &str) {
    let path = root.join("sys").join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn add_card(root: &Path, bus: &str, node: &str, cpus: &str) {
    for (file, text) in
        [("vendor", "0x17db"), ("device", "0x0501"), ("numa_node", node), ("local_cpulist", cpus)]
    {
        write(root, &format!("bus/pci/devices/0000:{bus}:00.0/{file}"), text);
    }
}

#[test]
fn both_versions_of_hwloc_give_the_same_nics() {
    for xml in [VERSION_1, VERSION_2] {
        let topology = from_xml(xml).unwrap();
        let [first, function, second] = topology.nics() else { panic!("{topology:?}") };
        assert_eq!([first.chip(), second.chip()], [Chip::Cassini1, Chip::Cassini2]);
        assert_eq!([first.numa_node(), second.numa_node()], [0, 2].map(NumaNode).map(Some));
        assert_eq!([first, second].map(|nic| nic.nearby_cpus().to_string()), ["0-1", "3"]);
        assert_eq!(first.link().unwrap().to_string(), "31.5 GB/s");
        assert!(function.device_name().is_none() && function.link().is_none());
        assert_eq!(nearest_buses(&topology), ["41", "41", "c1", "c1"]);
    }
}

#[test]
fn a_topology_survives_being_saved_again() {
    let expected = from_xml(VERSION_2).unwrap();
    let marked = format!("\u{feff}{}", VERSION_2.replace('\n', "\r\n"));
    for bytes in [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into_bytes(),
        format!("\n  {VERSION_2}").into_bytes(),
        VERSION_2.replace("31.507692", "31,507692").into_bytes(),
    ] {
        assert_eq!(from_xml(bytes).unwrap().nics(), expected.nics());
    }
}

#[test]
fn a_bad_topology_is_refused_with_its_line() {
    for (xml, message) in [
        (VERSION_2.replace("0000:41:00.0", "41"), "line 11: pci_busid"),
        (VERSION_2.replace("[1590:0371] [0", "[1590] [0"), "line 25: pci_type"),
        (
            VERSION_2.replace("0000:41:00.1", "0000:41:00.0"),
            "line 12: 0000:41:00.0 is listed twice",
        ),
        (VERSION_2.replace("0x0000000f", "all"), "line 4: cpuset"),
        (VERSION_2.replace("\"2.0\"", "\"4.0\""), "line 3: format version"),
        (VERSION_2.replace("</topology>\n", ""), "line 29: bad XML"),
        (format!("\n\n{}", VERSION_2.replace("<info name", "<info <")), "line 7: bad XML"),
        ("<html/>".into(), "line 1: <html> is not"),
        (String::new(), "line 1: bad XML"),
        ("<object>".repeat(200_000), "line 1: "),
    ] {
        let error = from_xml(xml).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(message),
            "{error}"
        );
    }
}

#[test]
fn the_nearest_nic_follows_numa_distance_and_then_binding() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    let discover = || Topology::discover_under(root).unwrap();
    assert!(discover().nearest().is_none());
    write(root, "devices/system/node/online", "0-1,4-5");
    for (cpu, node) in [0, 1, 4, 5].into_iter().enumerate() {
        write(root, &format!("devices/system/node/node{node}/cpulist"), &cpu.to_string());
    }
    write(root, "devices/system/node/node0/distance", "10 12 32 32");
    write(root, "devices/system/node/node5/distance", "32 32 12 10");
    add_card(root, "01", "-1", "0-3");
    add_card(root, "41", "0", "0");
    add_card(root, "c1", "5", "3");
    assert_eq!(nearest_buses(&discover()), ["41", "41", "c1", "c1"]);
    add_card(root, "42", "0", "0");
    assert_eq!(nearest_buses(&discover()), ["41", "42", "c1", "c1"]);
    symlink("vfio-pci", root.join("sys/bus/pci/devices/0000:c1:00.0/driver")).unwrap();
    assert_eq!(nearest_buses(&discover()), ["c1"; 4]);
}

#[test]
fn a_pinned_thread_gets_the_nic_of_its_cpu() {
    let Cpu(cpu) = Cpu::current().unwrap();
    let mut only = nix::sched::CpuSet::new();
    only.set(cpu as usize).unwrap();
    nix::sched::sched_setaffinity(nix::unistd::Pid::from_raw(0), &only).unwrap();
    let root = tempfile::tempdir().unwrap();
    add_card(root.path(), "41", "0", &(cpu ^ 1).to_string());
    add_card(root.path(), "c1", "1", &cpu.to_string());
    let topology = Topology::discover_under(&root).unwrap();
    assert_eq!(topology.nearest().unwrap().device_name().unwrap(), "vfio:0000:c1:00.0");
}
