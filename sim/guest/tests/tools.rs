//! The command's tools for bringing up a card, on a real kernel's sysfs and vfio-pci.

#![expect(clippy::unwrap_used, reason = "a helper that cannot go on fails its test")]

use std::env;
use std::process::Command;

use huygens_sim_guest::{CARD_VARIABLE, SELFTEST_PEER_VARIABLE};
use serde_json::Value;

fn variable(name: &str) -> String {
    env::var(name).expect("this test runs only in the guest: `cargo run -p huygens-sim-guest`")
}

/// The exit status, and the JSON if there is any.
fn huygens(arguments: &[&str]) -> (i32, Value) {
    let output = Command::new("huygens").arg("--json").args(arguments).output().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap_or_default())
}

fn succeeding(arguments: &[&str]) -> Value {
    let (status, result) = huygens(arguments);
    assert_eq!(status, 0, "{result:#}");
    result
}

/// The guest is root, and has loaded its modules by hand.
fn obey(commands: &Value) {
    let lines = commands.as_array().unwrap().iter().map(|line| line.as_str().unwrap());
    let prelude = ["sudo() { \"$@\"; }", "modprobe() { :; }"];
    let script = prelude.into_iter().chain(lines).collect::<Vec<_>>().join("\n");
    assert!(Command::new("sh").args(["-ec", &script]).status().unwrap().success(), "{script}");
}

#[test]
#[ignore = "needs the guest"]
fn the_commands_that_doctor_prints_hand_the_card_back_and_bind_it() {
    let driver = || {
        let cards = succeeding(&["devices"]);
        let [card] = &cards.as_array().unwrap()[..] else { panic!("{cards:#}") };
        assert_eq!(card["pci_address"], variable(CARD_VARIABLE));
        assert!(card["iommu_group"].is_u64(), "{card:#}");
        card["driver"].clone()
    };
    assert_eq!(driver(), "vfio-pci");
    obey(&succeeding(&["doctor"])["cards"][0]["hand_back"]);
    assert_eq!(driver(), Value::Null);

    let (status, diagnosis) = huygens(&["doctor"]);
    let mut checks = diagnosis["checks"].as_array().unwrap().iter();
    let failed = checks.find(|check| check["status"] == "fail").unwrap();
    assert_eq!((status, &failed["name"]), (1, &"binding".into()));
    obey(&failed["fix"]);
    assert_eq!(driver(), "vfio-pci");
    succeeding(&["doctor"]);
}

#[test]
#[ignore = "needs the guest"]
fn a_register_reads_the_same_through_sysfs_and_through_vfio() {
    let through_vfio = succeeding(&["csr", "read", "c_mb_sts_rev"]);
    let card = variable(CARD_VARIABLE);
    assert_eq!(succeeding(&["csr", "--sysfs", &card, "read", "c_mb_sts_rev"]), through_vfio);
    assert_eq!(through_vfio["fields"]["vendor_id"], 0x17db);
}

#[test]
#[ignore = "needs the guest"]
fn every_stage_passes_with_a_node_on_the_host_and_the_report_plays() {
    assert_eq!(huygens(&["selftest"]).0, 2, "it writes to a card only when allowed to");
    let (peer, report) = (variable(SELFTEST_PEER_VARIABLE), "/tmp/report");
    let options = ["--allow-writes", "--timeout-scale", "5", "--peer", &peer, "--report", report];
    let result = succeeding(&[&["selftest"][..], &options].concat());
    let stages = result["stages"].as_array().unwrap();
    assert!(stages.iter().all(|stage| stage["status"] == "pass"), "{result:#}");

    // QEMU's proxy has capabilities of its own, so configuration space does differ.
    let (_, replay) = huygens(&["replay", report]);
    let differences = replay["differences"].as_array().unwrap();
    assert!(differences.iter().all(|difference| difference["stage"] == "record"), "{replay:#}");
    assert!(replay["comparisons"].as_u64().unwrap() > 1000, "{replay:#}");
}
