//! Faults from the simulator's file, between real processes.

use std::fs;
use std::process::Command;

use tempfile::{TempDir, tempdir};

use crate::{assert_bad_input, huygens, succeeded};

fn on_device(folder: &TempDir, description: &str, arguments: &[&str]) -> Command {
    let file = folder.path().join("nic.toml");
    fs::write(&file, description).unwrap();
    let mut command = huygens(arguments);
    command.env("HUYGENS_DEVICE", format!("sim:{}", file.display())).env_remove("HUYGENS_SEED");
    command.current_dir(folder);
    command
}

#[test]
fn a_file_arrives_whole_over_a_fabric_that_misbehaves() {
    let folder = tempdir().unwrap();
    let data: Vec<_> = (0..6_000_000_u32).map(|index| (index % 251) as u8).collect();
    fs::write(folder.path().join("original"), &data).unwrap();
    for description in [
        "loss = '5%'\nreordering = 0.05\nduplication = 0.05\nseed = 3",
        "strict = true\nloss = 0.02\ndelay = '200us'\nflap = '5ms every 23ms'",
        "partition = '0s to 500ms'",
    ] {
        let mut demo = on_device(&folder, description, &["demo", "original", "--out", "copy"]);
        succeeded(demo.output().unwrap());
        assert!(fs::read(folder.path().join("copy")).unwrap() == data, "{description}");
        fs::remove_file(folder.path().join("copy")).unwrap();
    }
}

#[test]
fn a_device_that_vanishes_is_a_failure_with_its_reason() {
    let output = on_device(&tempdir().unwrap(), "vanish_after = 0", &["demo"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("no longer answers"), "{output:?}");
}

#[test]
fn a_bad_share_or_seed_is_bad_input() {
    let folder = tempdir().unwrap();
    assert_bad_input(&mut on_device(&folder, "\nloss = 5", &["demo"]), "line 2: loss: \"5\"");
    let mut demo = on_device(&folder, "", &["demo"]);
    assert_bad_input(demo.env("HUYGENS_SEED", "lucky"), "HUYGENS_SEED: \"lucky\" is not a seed");
}

/// The partition heals well within the default timeout, so only a shorter one fails the run.
#[test]
fn the_peer_timeout_comes_from_its_variable_or_else_from_the_settings_file() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("original"), "a little").unwrap();
    for (in_file, in_variable) in [("50ms", ""), ("1h", "50 MS")] {
        fs::write(folder.path().join("settings"), format!("peer_timeout = '{in_file}'")).unwrap();
        let mut demo = on_device(&folder, "partition = '0s to 5s'", &["demo", "original"]);
        demo.env("HUYGENS_CONFIG", "settings").env("HUYGENS_PEER_TIMEOUT", in_variable);
        let output = demo.output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("peer_timeout"), "{output:?}");
    }
}
