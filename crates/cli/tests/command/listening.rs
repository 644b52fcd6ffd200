//! `demo` and `bench` with `--listen` and `--peer`.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::Child;

use crate::{assert_bad_input, huygens, json};

/// A process that was started with `--listen`, and the address that it printed.
pub(crate) struct Listener {
    child: Child,
    pub(crate) address: String,
}

impl Listener {
    pub(crate) fn start(arguments: &[&str]) -> Self {
        let mut child = huygens(arguments).args(["--listen", "--json"]).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let result: serde_json::Value = serde_json::from_str(&line).unwrap();
        Self { address: result["address"].as_str().unwrap().into(), child }
    }

    /// Its exit status, and what it wrote to standard error.
    pub(crate) fn end(mut self) -> (Option<i32>, String) {
        let mut errors = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
        (self.child.wait().unwrap().code(), errors)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn a_file_reaches_a_listener() {
    let (copy, program) = (tempfile::NamedTempFile::new().unwrap(), env!("CARGO_BIN_EXE_huygens"));
    let listener = Listener::start(&["demo", "--out", copy.path().to_str().unwrap()]);
    assert_eq!(json(&["demo", program, "--peer", &listener.address])["verified"], true);
    assert_eq!(listener.end().0, Some(0));
    assert!(fs::read(copy).unwrap() == fs::read(program).unwrap());
}

#[test]
fn a_listener_outlasts_a_peer_that_runs_something_else() {
    let listener = Listener::start(&["bench", "read-lat", "--size", "1k"]);
    let peer = ["--peer", &listener.address, "--json"];
    for wrong in [&["demo"][..], &["bench", "read-lat"], &["bench", "write-lat", "--size", "1k"]] {
        assert_bad_input(huygens(wrong).args(peer), "runs \"bench read-lat --size 1024\"");
    }
    let result = json(&["bench", "read-lat", "--size", "1024", peer[0], peer[1]]);
    assert!(result["median"].as_f64().unwrap() > 0.0, "{result}");
    assert_eq!(listener.end().0, Some(0));
}

#[test]
fn a_listener_has_one_peer() {
    let listener = Listener::start(&["demo"]);
    let mut first = huygens(&["demo", "/dev/stdin", "--peer", &listener.address]).spawn().unwrap();
    let mut lines = BufReader::new(first.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("register")));
    let second = huygens(&["demo", "--peer", &listener.address]).output().unwrap();
    assert!(String::from_utf8_lossy(&second.stderr).contains("another peer"), "{second:?}");
    assert!(first.wait().unwrap().success(), "closing its input ends its file");
    assert_eq!(listener.end().0, Some(0));
}

#[test]
fn a_listener_fails_with_its_peer() {
    let listener = Listener::start(&["demo"]);
    // This file opens, and fails at the first read.
    let peer = huygens(&["demo", "/proc/self/mem", "--peer", &listener.address]).output().unwrap();
    assert_eq!(peer.status.code(), Some(1), "{peer:?}");
    let (status, errors) = listener.end();
    assert!(status == Some(1) && errors.contains("the peer failed"), "{errors}");
}

#[test]
fn options_of_the_other_side_are_refused() {
    for (arguments, advice) in [
        (&["demo", "file", "--listen"][..], "cannot be used with"),
        (&["demo", "--peer", "host:80"], "huygens:"),
        (&["bench", "open-time", "--listen"], "runs in one process"),
    ] {
        assert_bad_input(&mut huygens(arguments), advice);
    }
}
