//! `huygens log` and `huygens crashtest`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Output};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::{assert_bad_input, huygens, json, run_with_input, succeeded, text};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/log-v1.log");

/// A `log serve`, which dropping kills with `SIGKILL`.
struct Server {
    child: Child,
    address: String,
}

impl Server {
    fn start(file: &str, size: &str) -> Self {
        Self::serving(&[file, "--size", size])
    }

    fn serving(arguments: &[&str]) -> Self {
        let mut child = huygens(&["log", "serve"]).args(arguments).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let Some(address) = line else { panic!("{:?}", child.wait_with_output()) };
        Self { child, address: address.unwrap() }
    }

    fn append(&self, input: &[u8]) -> Output {
        run_with_input(&mut huygens(&["log", "append", &self.address]), input)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn new_file() -> (TempDir, String) {
    let folder = tempdir().unwrap();
    let file: PathBuf = folder.path().join("a log");
    (folder, file.to_str().unwrap().into())
}

fn assert_failed(output: &Output, status: i32, advice: &str) {
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(advice), "{output:?}");
}

#[test]
fn any_lines_come_back_as_they_were_across_writers_and_servers() {
    let (_folder, file) = new_file();
    let server = Server::start(&file, "4MiB");
    let long = [&vec![b'x'; 2 << 20][..], b"\n"].concat();
    assert_eq!(succeeded(server.append(b"one\n\n\xff\0\r\n")), "1\n2\n3\n");
    assert_eq!(succeeded(server.append(b"")), "");
    assert_eq!(succeeded(server.append(&long)), "4\n");
    assert_failed(&huygens(&["log", "serve", &file]).output().unwrap(), 1, "already open");
    let stale = server.address.clone();
    drop(server);
    assert_failed(&huygens(&["log", "append", &stale]).output().unwrap(), 1, "latest address");

    let server = Server::start(&file, "8k");
    let appending = &mut huygens(&["log", "append", &server.address, "--json"]);
    let result: Value = succeeded(run_with_input(appending, b"\"last\"")).parse().unwrap();
    assert_eq!(result, json!({ "records": 1, "first": 5, "last": 5, "epoch": 4 }));
    let printed = huygens(&["log", "cat", &file]).output().unwrap().stdout;
    assert!(printed == [&b"one\n\n\xff\0\r\n"[..], &long, b"\"last\"\n"].concat());
    let records = json(&["log", "cat", &file]);
    assert_eq!(records[2], json!({ "number": 3, "epoch": 1, "hex": "ff000d" }));
    assert_eq!(records[4], json!({ "number": 5, "epoch": 4, "text": "\"last\"" }));
    assert_eq!(json(&["log", "check", &file])["records"], 5);
}

#[test]
fn a_full_log_keeps_the_lines_that_fitted() {
    let (_folder, file) = new_file();
    let server = Server::start(&file, "8k");
    let line = format!("{}\n", "x".repeat(1500));
    let output = server.append(line.repeat(3).as_bytes());
    assert_failed(&output, 1, "the log is full");
    assert_eq!(output.stdout, b"1\n2\n");
    assert_eq!(text(&["log", "cat", &file]), line.repeat(2));
    assert_eq!(fs::metadata(&file).unwrap().len(), 8192);
}

#[test]
fn every_line_is_appended_though_nobody_reads_the_numbers() {
    let (_folder, file) = new_file();
    let server = Server::start(&file, "8MiB");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let input = format!("{}\n", "x".repeat(999)).repeat(3000);
    let appending = &mut huygens(&["log", "append", &server.address]);
    succeeded(run_with_input(appending.stdout(writer), input.as_bytes()));
    assert_eq!(json(&["log", "check", &file])["records"], 3000);
}

#[test]
fn a_file_that_cannot_be_served_is_explained_and_left_as_it_was() {
    assert_eq!(text(&["log", "cat", SAMPLE]), "first\n\na second writer\nGrüße\n");
    let (sample, (folder, file)) = (fs::read(SAMPLE).unwrap(), new_file());
    let changed = |at: usize, byte| [&sample[..at], &[byte], &sample[at + 1..]].concat();
    for (bytes, status, advice) in [
        (b"a shopping list".to_vec(), 2, "is not a Huygens log"),
        (Vec::new(), 2, "is not a Huygens log"),
        (vec![0; 8192], 2, "is not a Huygens log"),
        (changed(8, 2), 2, "format 2"),
        (changed(4096 + 16, b'F'), 1, "record 1, at byte 4096, fails its checksum"),
        (changed(4090, 1), 1, "its tail points outside"),
        (sample[..5000].to_vec(), 1, "now has 5000"),
    ] {
        fs::write(&file, &bytes).unwrap();
        for action in ["serve", "cat", "check"] {
            assert_failed(&huygens(&["log", action, &file]).output().unwrap(), status, advice);
            assert!(fs::read(&file).unwrap() == bytes);
        }
    }
    fs::remove_file(&file).unwrap();
    assert_bad_input(&mut huygens(&["log", "check", &file]), "cannot open");
    assert_bad_input(&mut huygens(&["log", "serve", &file, "--size", "100"]), "from 8192 bytes");
    assert_bad_input(&mut huygens(&["log", "serve", "/dev/null"]), "not a DAX device");
    assert_bad_input(&mut huygens(&["log", "append", &file]), "not a log's address");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn killing_the_server_loses_no_acknowledged_record() {
    let rounds = if std::env::var_os("HUYGENS_SOAK").is_some() { 200 } else { 12 };
    let line = |round, index| format!("{round} {index} {}", "x".repeat(index * 37 % 3000));
    let (_folder, file) = new_file();
    let mut expected = Vec::new();
    for round in 0..rounds {
        let server = Server::start(&file, "256MiB");
        let mut appender = huygens(&["log", "append", &server.address]).spawn().unwrap();
        let mut input = appender.stdin.take().unwrap();
        let feeder = thread::spawn(move || {
            (0..usize::MAX).find(|&index| writeln!(input, "{}", line(round, index)).is_err())
        });
        let numbers = BufReader::new(appender.stdout.take().unwrap()).lines();
        let mut numbers = numbers.map(|number| number.unwrap().parse::<usize>().unwrap());
        let first = numbers.next().unwrap();
        // The writer is never idle, so this falls anywhere in a commit.
        thread::sleep(Duration::from_micros(round * 7919 % 5000));
        drop(server);
        // It gives up only after the peer timeout, which is waited for once.
        if round > 0 {
            thread::sleep(Duration::from_millis(50));
            appender.kill().unwrap();
        }
        let (last, output) =
            (numbers.fold(first, usize::max), appender.wait_with_output().unwrap());
        if round == 0 {
            assert_failed(&output, 1, "the log may lack");
        }
        feeder.join().unwrap();

        assert_eq!(first, expected.len() + 1);
        let records = json(&["log", "check", &file])["records"].as_u64().unwrap() as usize;
        assert!(records >= last, "{last} were acknowledged, and {records} are left");
        expected.extend((0..records + 1 - first).map(|index| line(round, index)));
    }
    assert!(text(&["log", "cat", &file]).lines().eq(&expected));
}

#[test]
fn crashtest_reports_what_it_did_and_how_to_repeat_a_failure() {
    let result = json(&["crashtest", "--seeds", "20"]);
    assert_eq!((&result["seeds"], &result["violations"]), (&20.into(), &0.into()));
    assert!(result["first_failing_seed"].is_null() && result["platform"] == "cached");
    assert!(
        ["records_acknowledged", "cuts_mid_chain"].iter().all(|it| result[it].as_u64() > Some(0))
    );

    let run = |seed: &str, seeds| {
        let arguments = ["crashtest", "--json", "--protocol", "visibility-only"];
        let output = huygens(&arguments).args(["--seed", seed, "--seeds", seeds]).output().unwrap();
        assert_failed(&output, 1, "in the CPU cache, never written back");
        let result: Value = serde_json::from_slice(&output.stdout).unwrap();
        result["first_failing_seed"].to_string()
    };
    let failure = run("5", "20");
    assert_eq!(run(&failure, "1"), failure);
    text(&["crashtest", "--protocol", "visibility-only", "--platform", "steered", "--seeds", "20"]);
    assert_bad_input(&mut huygens(&["crashtest", "--platform", "disk"]), "steered, cached, file");
    assert_bad_input(&mut huygens(&["crashtest", "--seeds", "0"]), "at least 1");
}

#[test]
fn a_power_cut_ends_the_server_and_keeps_what_it_acknowledged() {
    let (folder, _) = new_file();
    for platform in ["file", "cached"] {
        let (file, nic) = (folder.path().join(platform), folder.path().join("nic.toml"));
        let (file, device) = (file.to_str().unwrap(), format!("sim:{}", nic.display()));
        fs::write(&nic, format!("platform = '{platform}'")).unwrap();
        for (line, number) in [("one\n", "1\n"), ("two\n", "2\n")] {
            let mut server = Server::serving(&[file, "--size", "64k", "--device", &device]);
            assert_eq!(succeeded(server.append(line.as_bytes())), number);
            let cut = json(&["ctl", &server.child.id().to_string(), "power-cut"]);
            assert_eq!(cut["files"], json!([file]));
            assert_eq!(server.child.try_wait().unwrap().unwrap().signal(), Some(9));
        }
        assert_eq!(text(&["log", "cat", file]), "one\ntwo\n");
    }
}

#[test]
fn a_server_whose_nic_is_in_another_process_refuses_a_power_cut() {
    let (folder, file) = new_file();
    let socket = folder.path().join("nic.sock").to_str().unwrap().to_owned();
    let mut nic = huygens(&["sim", "serve", "--vfio-user", &socket]).spawn().unwrap();
    BufReader::new(nic.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let _nic = Server { child: nic, address: String::new() };
    let device = format!("vfio-user:{socket}");
    let server = Server::serving(&[&file, "--size", "64k", "--device", &device]);
    let refusal = huygens(&["ctl", &server.child.id().to_string(), "power-cut"]).output().unwrap();
    assert_failed(&refusal, 1, "not simulated in the process");
    assert_eq!(succeeded(server.append(b"one\n")), "1\n");
}
