use std::fs;

use nix::sys::stat::Mode;
use serde_json::{Value, json};

use crate::fake_host::{CARD, FakeHost, of};
use crate::{assert_bad_input, huygens, succeeded};

const TOPOLOGY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/hwloc/version2.xml");

fn text(host: &FakeHost) -> String {
    succeeded(host.command(&["devices"]).output().unwrap())
}

fn listed(host: &FakeHost) -> Vec<Value> {
    serde_json::from_str(&succeeded(host.command(&["devices", "--json"]).output().unwrap()))
        .unwrap()
}

#[test]
fn a_card_is_shown_with_every_attribute() {
    let host = FakeHost::ready();
    host.function("0000:01:00.0", "0x8086", "0x0501");
    assert_eq!(
        text(&host),
        "0000:41:00.0  Cassini 1
    device       vfio:0000:41:00.0
    driver       vfio-pci
    IOMMU group  7
    PCIe link    8 GT/s x8, 7.9 GB/s (capable of 16 GT/s x16, 31.5 GB/s)
    NUMA node    1
    nearby CPUs  2-3,6
"
    );
    let card = &listed(&host)[0];
    let fields = ["device", "driver", "iommu_group", "numa_node", "nearby_cpus"];
    assert_eq!(
        json!(fields.map(|name| &card[name])),
        json!(["vfio:0000:41:00.0", "vfio-pci", 7, 1, [2, 3, 6]])
    );
    assert_eq!([&card["link"]["lanes"], &card["fastest_link"]["lanes"]], [8, 16]);
}

#[test]
fn virtual_functions_are_shown_and_not_offered() {
    let host = FakeHost::empty();
    host.function("0000:41:00.1", "0x17db", "0x0501");
    host.link(&of("0000:41:00.1", "physfn"), "../0000:41:00.0");
    host.function("0000:42:00.0", "0x17db", "0x0501");
    host.write(&of("0000:42:00.0", "resource"), "0x20000000 0x3fffffff 0x0");
    host.function("0000:43:00.0", "0x1590", "0x0372");
    let nics = listed(&host);
    assert_eq!(nics.len(), 3);
    assert!(nics.iter().all(|nic| nic["virtual_function"] == true && nic["device"].is_null()));
    assert!(text(&host).contains("Cassini 2, virtual function"));
}

#[test]
fn a_host_with_no_card_points_to_the_simulator() {
    let host = FakeHost::empty();
    assert!(text(&host).starts_with("No Cassini card on this host. The device `sim`"));
    assert!(listed(&host).is_empty());
    host.write("sys/bus/pci/devices", "not a folder");
    assert_eq!(host.command(&["devices"]).output().unwrap().status.code(), Some(1));
}

#[test]
fn odd_files_leave_their_attributes_unknown() {
    let host = FakeHost::ready();
    host.function("not an address", "0x17db", "0x0501");
    host.function("0000:01:00.0", "", "0x0501");
    host.link(&of(CARD, "iommu_group"), "seven");
    host.link(&of(CARD, "driver"), "a\n\u{1b}b");
    nix::unistd::mkfifo(&host.vacate(&of(CARD, "max_link_speed")), Mode::S_IRWXU).unwrap();
    for odd in [&b""[..], b"-1", b"Unknown", b"\xff\0", b"0-99999999999", b"NaN GT/s"] {
        for file in ["numa_node", "local_cpulist", "current_link_speed", "resource"] {
            host.write(&of(CARD, file), odd);
        }
        let [card] = &listed(&host)[..] else { panic!("one card is expected") };
        let fields = ["iommu_group", "link", "fastest_link", "numa_node", "nearby_cpus"];
        assert_eq!(json!(fields.map(|name| &card[name])), json!([null, null, null, null, []]));
    }
    assert!(text(&host).contains(r"a\n\u{1b}b"));
}

#[test]
fn a_topology_stands_in_for_the_kernel() {
    let shown = crate::text(&["devices", "--hwloc", TOPOLOGY]);
    assert!(shown.contains("vfio:0000:c1:00.0\n    driver       unknown"), "{shown}");
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("bad.xml");
    assert_bad_input(huygens(&["devices", "--hwloc"]).arg(&file), "bad.xml: No such file");
    fs::write(&file, "<topology>\n<object>\n</topology>").unwrap();
    assert_bad_input(huygens(&["devices", "--hwloc"]).arg(&file), "bad.xml: line 3");
}
