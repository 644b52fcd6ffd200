//! The `huygens` command, as a user runs it.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod bench;
mod cables;
mod csr;
mod ctl;
mod decode;
mod demo;
mod devices;
mod doctor;
mod fake_host;
mod faults;
mod hooks;
mod hosted;
mod installation;
mod listening;
mod log;
mod log_system_calls;
mod replay;
mod run;
mod selftest;

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

fn huygens(arguments: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_huygens"));
    command.args(arguments).env_remove("HUYGENS_DEVICE");
    command.env("HUYGENS_FABRIC", format!("command-{}", std::process::id()));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn run_with_input(command: &mut Command, input: &[u8]) -> Output {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn text(arguments: &[&str]) -> String {
    succeeded(huygens(arguments).output().unwrap())
}

fn json(arguments: &[&str]) -> Value {
    serde_json::from_str(&text(&[arguments, &["--json"]].concat())).unwrap()
}

/// Checks for status 2, no result, and a message that has `advice` in it.
fn assert_bad_input(command: &mut Command, advice: &str) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    assert!(output.stdout.is_empty(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(advice), "{output:?}");
}

#[test]
fn a_bad_device_name_says_where_it_came_from() {
    assert_bad_input(&mut huygens(&["demo", "--device", "simm"]), "no device named \"simm\"");
    assert_bad_input(
        &mut huygens(&["demo", "--device", "vfio:ffffffff:ff:1f.7"]),
        "run it with --listen on another device",
    );
    assert_bad_input(&mut huygens(&["--device", "cxi:0", "csr", "dump"]), "HPE's driver's");
    assert_bad_input(&mut huygens(&["--device", "vfio:41:00", "csr", "dump"]), "not a PCI address");
    assert_bad_input(huygens(&["bench", "write-lat"]).env("HUYGENS_DEVICE", "x"), "HUYGENS_DEVICE");
    let overridden = huygens(&["csr", "read", "c_mb_sts_rev", "--device", "SIM"])
        .env("HUYGENS_DEVICE", "x")
        .output();
    succeeded(overridden.unwrap());
}

#[test]
fn a_reader_that_leaves_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = huygens(&["csr", "list"]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
