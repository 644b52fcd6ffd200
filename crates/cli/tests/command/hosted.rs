//! `--device cxi:0`, over our stand-in for HPE's library.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::{assert_bad_input, huygens, succeeded};

const LAUNCHERS: [&str; 3] = ["SLINGSHOT_DEVICES", "SLINGSHOT_SVC_IDS", "SLINGSHOT_VNIS"];

/// Cargo builds it beside this program.
fn drop_in() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libhuygens_libcxi.so")
}

fn demo() -> Command {
    let mut command = huygens(&["demo", "--device", "cxi:0", "--json"]);
    for name in LAUNCHERS {
        command.env_remove(name);
    }
    command.env("HUYGENS_LIBCXI", drop_in());
    command
}

fn assert_verifies(command: &mut Command) {
    let result: Value = serde_json::from_str(&succeeded(command.output().unwrap())).unwrap();
    assert_eq!(result["verified"], true, "{result}");
}

fn assert_fails(command: &mut Command, advice: &str) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(advice), "{output:?}");
}

#[test]
fn the_demo_runs_over_the_library_that_the_loader_finds() {
    let folder = tempfile::tempdir().unwrap();
    symlink(drop_in(), folder.path().join("libcxi.so.1")).unwrap();
    assert_verifies(demo().env_remove("HUYGENS_LIBCXI").env("LD_LIBRARY_PATH", folder.path()));
}

#[test]
fn the_launcher_chooses_the_service_and_the_virtual_network() {
    let launched = |values: [&str; 3]| {
        let mut command = demo();
        command.arg("Cargo.toml").envs(LAUNCHERS.into_iter().zip(values));
        command
    };
    assert_verifies(&mut launched(["cxi1,cxi0", "9,1", "10,77"]));
    assert_fails(&mut launched(["cxi1,cxi0", "1,9", "10"]), "service 9 refused");
    assert_fails(&mut launched(["cxi0", "1", "77,10"]), "refused virtual network 77");
    assert_bad_input(&mut launched(["cxi1", "1", "10"]), "gives this job cxi1, not cxi0");
}

#[test]
fn a_library_that_is_missing_or_another_one_is_named() {
    assert_fails(demo().env("HUYGENS_LIBCXI", "/no/libcxi.so"), "cannot load /no/libcxi.so");
    assert_fails(demo().env("HUYGENS_LIBCXI", "libc.so.6"), "cxil_open_device");
    assert_bad_input(&mut huygens(&["demo", "--device", "cxi:first"]), "or cxi:N");
}
