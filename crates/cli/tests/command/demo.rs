//! `huygens demo`.

use std::fs;
use std::io::{BufRead, BufReader, Read};

use tempfile::tempdir;

use crate::{assert_bad_input, huygens, json, run_with_input, succeeded, text};

const WINDOW: usize = 2 << 20;

/// No two windows hold the same.
fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

#[test]
fn files_of_every_shape_arrive_whole() {
    let folder = tempdir().unwrap();
    let (original, copy) = (folder.path().join("-a \"file\"\n"), folder.path().join("copy"));
    for length in [4 * WINDOW + 1, 3 * WINDOW, WINDOW - 1, 2049, 1, 0] {
        fs::write(&original, pattern(length)).unwrap();
        let result = json(&["demo", original.to_str().unwrap(), "--out", copy.to_str().unwrap()]);
        assert_eq!((&result["bytes"], &result["verified"]), (&length.into(), &true.into()));
        assert!(fs::read(&copy).unwrap() == pattern(length), "{length}");
    }
}

#[test]
fn with_no_file_it_sends_itself_and_times_each_step() {
    let output = text(&["demo"]);
    for step in "open start register put flush persist verify publish notice get compare".split(' ')
    {
        assert!(
            output.lines().any(|line| line.starts_with(step) && line.contains(" ms ")),
            "{output}"
        );
    }
    let own_size = fs::metadata(env!("CARGO_BIN_EXE_huygens")).unwrap().len();
    assert!(output.contains(&format!("verified {own_size} bytes")), "{output}");
}

#[test]
fn a_pipe_can_be_sent() {
    let output =
        succeeded(run_with_input(&mut huygens(&["demo", "/dev/stdin"]), &pattern(WINDOW + 5)));
    assert!(output.contains(&format!("verified {} bytes", WINDOW + 5)), "{output}");
}

#[test]
fn a_large_file_shows_progress_apart_from_the_result() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(80 << 20).unwrap();
    let output = huygens(&["demo", "--json", file.path().to_str().unwrap()]).output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("sent 40.00 MiB of 80.00 MiB"),
        "{output:?}"
    );
    assert_eq!(succeeded(output).lines().count(), 1);
}

#[test]
fn bad_paths_are_refused_and_nothing_is_lost() {
    let folder = tempdir().unwrap();
    let demo = |arguments: &[&str]| {
        let mut command = huygens(&[&["demo"], arguments].concat());
        command.current_dir(folder.path());
        command
    };
    fs::write(folder.path().join("precious"), "contents").unwrap();
    fs::hard_link(folder.path().join("precious"), folder.path().join("alias")).unwrap();
    assert_bad_input(&mut demo(&["missing", "--out", "precious"]), "cannot read \"missing\"");
    assert_bad_input(&mut demo(&[".", "--out", "precious"]), "is a directory");
    assert_bad_input(&mut demo(&["precious", "--out", "alias"]), "is the file being sent");
    assert_bad_input(&mut demo(&["precious", "--out", "missing/copy"]), "cannot write");
    // This file opens, and fails at the first read.
    let unreadable = demo(&["/proc/self/mem", "--out", "precious"]).output().unwrap();
    assert_eq!(unreadable.status.code(), Some(1), "{unreadable:?}");
    assert_eq!(fs::read_to_string(folder.path().join("precious")).unwrap(), "contents");
}

#[test]
fn a_copy_that_cannot_be_written_is_a_failure() {
    let output = huygens(&["demo", "--out", "/dev/full"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("cannot write the copy"),
        "{output:?}"
    );
    assert!(!String::from_utf8_lossy(&output.stdout).contains("verified"));
}

#[test]
fn the_second_process_does_not_outlive_a_killed_first() {
    // It waits for input that never comes.
    let mut sender = huygens(&["demo", "/dev/stdin"]).spawn().unwrap();
    let mut lines = BufReader::new(sender.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("register")));
    sender.kill().unwrap();
    // The second process shares this pipe, so it ends only when both have.
    let mut errors = String::new();
    sender.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
    assert!(errors.contains("the sender left"), "{errors}");
    sender.wait().unwrap();
}
