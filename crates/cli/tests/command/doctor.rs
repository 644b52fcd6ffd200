use serde_json::{Value, json};

use crate::assert_bad_input;
use crate::fake_host::{CARD, FakeHost, of};

/// The report, having checked that the status is 1 just if a check failed, and that each failure
/// has a fix.
fn report(host: &FakeHost, options: &[&str]) -> Value {
    let output = host.command(&["doctor", "--json"]).args(options).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let failed: Vec<_> = checks.iter().filter(|check| check["status"] == "fail").collect();
    assert!(failed.iter().all(|check| check["fix"][0].is_string()), "{report}");
    assert_eq!(output.status.code(), Some((!failed.is_empty()).into()), "{report}");
    report
}

/// One check's status, and its fix as a script.
fn check(host: &FakeHost, name: &str) -> (String, String) {
    let report = report(host, &[]);
    let check =
        report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
    let fix: Vec<_> = check["fix"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    (check["status"].as_str().unwrap().into(), fix.join("\n"))
}

#[track_caller]
fn assert_check(host: &FakeHost, name: &str, status: &str, in_fix: &str) {
    let found = check(host, name);
    assert!(found.0 == status && found.1.contains(in_fix), "{name}: {found:?}");
}

#[test]
fn with_no_card_nothing_fails() {
    let host = FakeHost::empty();
    host.limit_locked_memory("65536");
    for name in ["iommu", "group", "binding", "permissions"] {
        assert_check(&host, name, "skip", "");
    }
    assert_check(&host, "locked-memory", "warn", "prlimit");
    assert_check(&host, "huge-pages", "warn", "vm.nr_hugepages=512");
    assert_check(&host, "kdreg2", "warn", "modprobe kdreg2");
    assert!(crate::succeeded(host.command(&["doctor"]).output().unwrap()).contains("`sim`"));
}

#[test]
fn a_ready_host_passes_and_is_told_how_to_hand_the_card_back() {
    let host = FakeHost::ready();
    host.write("dev/kdreg2", "");
    host.write("proc/meminfo", "HugePages_Total:  8\nHugePages_Free:   4");
    for name in
        ["iommu", "group", "binding", "permissions", "locked-memory", "huge-pages", "kdreg2"]
    {
        assert_eq!(check(&host, name), ("pass".into(), String::new()), "{name}");
    }
    let text = crate::succeeded(host.command(&["doctor"]).output().unwrap());
    assert!(text.ends_with(
        "To hand it back:
        echo '' | sudo tee /sys/bus/pci/devices/0000:41:00.0/driver_override
        echo 0000:41:00.0 | sudo tee /sys/bus/pci/drivers/vfio-pci/unbind
        echo 0000:41:00.0 | sudo tee /sys/bus/pci/drivers_probe
"
    ));
}

#[test]
fn a_card_with_another_driver_gets_the_commands_that_bind_it() {
    let host = FakeHost::ready();
    host.link(&of(CARD, "driver"), "cxi_ss1");
    host.group_member(CARD, "cxi_ss1");
    host.write(&of(CARD, "sriov_numvfs"), "2");
    let script = "sudo modprobe vfio-pci
echo 0 | sudo tee /sys/bus/pci/devices/0000:41:00.0/sriov_numvfs
echo vfio-pci | sudo tee /sys/bus/pci/devices/0000:41:00.0/driver_override
echo 0000:41:00.0 | sudo tee /sys/bus/pci/devices/0000:41:00.0/driver/unbind
echo 0000:41:00.0 | sudo tee /sys/bus/pci/drivers_probe";
    assert_check(&host, "binding", "fail", script);
    assert_check(&host, "group", "pass", "");
    assert_check(&host, "permissions", "skip", "");
    host.vacate(&of(CARD, "driver"));
    assert!(!check(&host, "binding").1.contains("unbind"));
}

#[test]
fn a_missing_iommu_is_traced_to_its_cause() {
    let host = FakeHost::ready();
    host.write("proc/interrupts", " 9:  0  IO-APIC  9-fasteoi  acpi");
    assert_check(&host, "iommu", "warn", "intremap=on");
    host.write("proc/interrupts", " 9:  0  IR-IO-APIC  9-fasteoi  acpi");
    assert_check(&host, "iommu", "pass", "");
    host.write("sys/kernel/iommu_groups/7/name", "vfio-noiommu");
    assert_check(&host, "iommu", "fail", "--firmware-setup");
    host.vacate(&of(CARD, "iommu_group"));
    host.write("proc/cpuinfo", "vendor_id : GenuineIntel");
    assert_check(&host, "iommu", "fail", "intel_iommu=on");
    host.write("proc/cmdline", "quiet iommu=off");
    assert_check(&host, "iommu", "fail", r"s/\biommu=off\b//");
    host.write("usr/sbin/grubby", "");
    assert_check(&host, "iommu", "fail", "grubby --update-kernel=ALL --remove-args=iommu=off");
    assert_check(&host, "group", "skip", "");
}

#[test]
fn only_a_driver_that_does_dma_spoils_the_group_and_names_stay_text() {
    let host = FakeHost::ready();
    host.group_member("0000:40:01.1", "pcieport");
    host.group_member("0000:41:00.1", "pci-stub");
    host.write("sys/kernel/iommu_groups/7/devices/0000:41:00.2/vendor", "0x8086");
    assert_check(&host, "group", "pass", "");
    host.group_member("$(date) x", "nvme");
    let fix =
        "echo '$(date) x' | sudo tee '/sys/kernel/iommu_groups/7/devices/$(date) x/driver/unbind'";
    assert_eq!(check(&host, "group"), ("fail".into(), fix.into()));
}

#[test]
fn a_missing_device_node_fails() {
    let host = FakeHost::ready();
    host.vacate("dev/vfio/7");
    assert_check(&host, "permissions", "fail", "mknod -m 0600 /dev/vfio/7");
}

#[test]
fn a_low_limit_fails_unless_the_capability_lifts_it() {
    let host = FakeHost::ready();
    for (limit, status) in [("67108864", "pass"), ("many", "warn"), ("67108863", "fail")] {
        host.limit_locked_memory(limit);
        assert_check(&host, "locked-memory", status, "");
    }
    host.write("proc/self/status", "CapPrm:\t0\nCapEff:\t0000000000004000");
    host.write("proc/self/uid_map", "         0          0 4294967295");
    assert_check(&host, "locked-memory", "pass", "");
    host.write("proc/self/uid_map", "         0       1000          1");
    assert_check(&host, "locked-memory", "fail", "--memlock=unlimited");
}

#[test]
fn a_device_name_picks_one_card() {
    let host = FakeHost::ready();
    host.function("0000:c1:00.0", "0x1590", "0x0371");
    host.function("0000:c1:00.1", "0x1590", "0x0372");
    let cards = |options| {
        let report = report(&host, options);
        report["cards"]
            .as_array()
            .unwrap()
            .iter()
            .map(|card| card["pci_address"].clone())
            .collect::<Value>()
    };
    assert_eq!(cards(&[]), json!([CARD, "0000:c1:00.0"]));
    assert_eq!(cards(&["--device", "vfio:41:00.0"]), json!([CARD]));
    assert_bad_input(
        &mut host.command(&["doctor", "--device", "vfio:c1:00.1"]),
        "physical function",
    );
    assert_bad_input(&mut host.command(&["doctor", "--device", "vfio:x"]), "not a PCI address");
}
