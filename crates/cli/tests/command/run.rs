//! `huygens run` with programs that need no libfabric. `tests/ofi` has those that do.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Output};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::installation::Installation;
use crate::{assert_bad_input, succeeded};

const NO_NIC: &str = "no process opened a NIC";
const OPEN_A_NIC: &str = "bin/huygens csr read c_mb_sts_rev";
const ONE_FINDING: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/findings/format1.json");

impl Installation {
    fn new() -> Self {
        Self::with("lib/huygens/libhuygens-fi.so")
    }

    fn shell(&self, script: &str) -> Command {
        self.run(&["--", "sh", "-c", script])
    }

    /// Returns once the script, which then waits for input, has started.
    fn start(&self, script: &str) -> Child {
        let mut child = self.shell(&format!("{script}; echo started; read never")).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        child
    }
}

fn complaints(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

#[test]
fn the_provider_is_found_beside_the_command_or_in_lib() {
    for (file, folder) in [
        ("bin/libhuygens_fi.so", "bin"),
        ("lib/huygens/libhuygens-fi.so", "lib/huygens"),
        ("lib/libhuygens-fi.so", "lib"),
    ] {
        let installation = Installation::with(file);
        let found = succeeded(installation.shell("echo $FI_PROVIDER_PATH").output().unwrap());
        assert_eq!(found.trim(), installation.path(folder).to_str().unwrap());
    }
}

/// Under `/usr`, the `libcxi.so.1` in `lib` is HPE's.
#[test]
fn a_missing_library_comes_with_the_commands_that_install_it() {
    let installation = Installation::with("lib/libcxi.so.1");
    for (arguments, package, file) in [
        (&["true"][..], "-p huygens-provider\n", "lib/huygens/libhuygens-fi.so"),
        (&["--cxi", "true"], "-p huygens-libcxi\n", "lib/huygens/libcxi.so.1"),
    ] {
        let output = installation.run(arguments).output().unwrap();
        let (advice, file) = (complaints(&output), installation.path(file));
        assert!(output.status.code() == Some(1) && advice.contains(package), "{output:?}");
        assert!(advice.ends_with(&format!("'{}'\n", file.display())), "{advice}");
    }
}

#[test]
fn a_path_that_libfabric_would_split_is_refused() {
    let installation = Installation::new();
    fs::create_dir(installation.path("a:b")).unwrap();
    for folder in ["bin", "lib"] {
        fs::rename(installation.path(folder), installation.path("a:b").join(folder)).unwrap();
    }
    let output = Command::new(installation.path("a:b/bin/huygens")).args(["run", "true"]).output();
    assert!(complaints(&output.unwrap()).contains("no colon"));
}

#[test]
fn each_job_has_its_own_fabric_whatever_the_caller_has_set() {
    let installation = Installation::new();
    fs::write(installation.path("nic.toml"), "loss = '1%'").unwrap();
    let [first, second] = [(); 2].map(|()| {
        let mut command = installation.run(&["--seed", "7", "--device", "sim:nic.toml", "env"]);
        command.env("FI_PROVIDER", "tcp").env("HUYGENS_FABRIC", "mine");
        succeeded(command.output().unwrap())
    });
    let value = |text: &str, name: &str| {
        text.lines().find_map(|line| line.strip_prefix(&format!("{name}="))).unwrap().to_owned()
    };
    assert_ne!(value(&first, "HUYGENS_FABRIC"), value(&second, "HUYGENS_FABRIC"));
    assert_eq!([value(&first, "FI_PROVIDER"), value(&first, "HUYGENS_SEED")], ["huygens", "7"]);
    let device = format!("sim:{}", installation.path("nic.toml").display());
    assert_eq!(value(&first, "HUYGENS_DEVICE"), device);
    assert!(!fs::exists(value(&first, "HUYGENS_FINDINGS")).unwrap());
}

/// The cable's own tests show that one seed always picks the same packets.
#[test]
fn the_seed_reaches_the_faults_of_each_nic_and_overrides_the_files() {
    let installation = Installation::new();
    fs::write(installation.path("nic.toml"), "loss = '1%'\nseed = 3").unwrap();
    let script = format!("{OPEN_A_NIC} --verbose; {OPEN_A_NIC} --verbose");
    for (option, seed) in [(&["--seed", "7"][..], "have seed 7\n"), (&[], "have seed 3\n")] {
        let arguments = [option, &["--device", "sim:nic.toml", "sh", "-ec", &script]].concat();
        let output = installation.run(&arguments).env_remove("HUYGENS_SEED").output().unwrap();
        assert_eq!(complaints(&output).matches(seed).count(), 2, "{output:?}");
    }
}

#[test]
fn arguments_and_the_exit_status_pass_through() {
    let installation = Installation::new();
    let output = installation.run(&["echo", "--json", "--seed", "a b"]).output().unwrap();
    assert_eq!(succeeded(output), "--json --seed a b\n");
    assert_eq!(installation.shell("exit 42").output().unwrap().status.code(), Some(42));
    for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGPIPE] {
        let status = installation.shell(&format!("kill -{} $$", signal as i32)).status().unwrap();
        assert_eq!(status.signal(), Some(signal as i32));
    }
}

#[test]
fn signals_reach_the_program() {
    let installation = Installation::new();
    for signal in [Signal::SIGTERM, Signal::SIGUSR1] {
        let mut job = installation.start(&format!("trap 'exit 9' {}", signal as i32));
        let _input = job.stdin.take();
        kill(Pid::from_raw(job.id().cast_signed()), signal).unwrap();
        assert_eq!(job.wait().unwrap().code(), Some(9));
    }
    let mut job = installation.start("trap 'echo orphaned; exit' TERM");
    let _input = job.stdin.take();
    job.kill().unwrap();
    assert_eq!(job.wait_with_output().unwrap().stdout, b"orphaned\n");
}

#[test]
fn a_job_that_opens_no_nic_gets_a_warning() {
    let installation = Installation::new();
    for findings in ["", "kept.json", "kept.json"] {
        for (script, is_warned) in [("true", true), (OPEN_A_NIC, false)] {
            let mut command = installation.shell(script);
            let output = command.env("HUYGENS_FINDINGS", findings).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            assert_eq!(complaints(&output).contains(NO_NIC), is_warned, "{output:?}");
        }
    }
}

#[test]
fn only_the_jobs_own_findings_fail_it() {
    let installation = Installation::new();
    let run = |script: &str| {
        let mut command = installation.shell(script);
        command.env("HUYGENS_FINDINGS", "kept.json").env("SAMPLE", ONE_FINDING).output().unwrap()
    };
    let output = run("cd /; cat \"$SAMPLE\" > \"$HUYGENS_FINDINGS\"");
    assert!(output.status.code() == Some(1) && complaints(&output).contains("had 1 finding\n"));
    succeeded(run(OPEN_A_NIC));
    assert_eq!(fs::read(installation.path("kept.json")).unwrap(), fs::read(ONE_FINDING).unwrap());
    assert_eq!(run("echo > kept.json scribble").status.code(), Some(1));
}

#[test]
fn each_nic_leaves_its_counters_in_the_telemetry_file() {
    let installation = Installation::new();
    fs::write(installation.path("data"), vec![1; 1 << 20]).unwrap();
    let mut command = installation.run(&["bin/huygens", "demo", "data"]);
    succeeded(command.env("HUYGENS_TELEMETRY", "counters").output().unwrap());
    let lines = fs::read_to_string(installation.path("counters")).unwrap();
    let sent =
        |line| serde_json::from_str::<Value>(line).unwrap()["counters"]["pkts_sent_by_tc"].take();
    let sent: Vec<_> = lines.lines().map(|line| sent(line).as_u64().unwrap()).collect();
    assert!(sent.len() == 2 && sent.iter().all(|&packets| packets >= 1024), "{lines}");
}

#[test]
fn mistakes_are_refused_before_the_program_starts() {
    let installation = Installation::new();
    fs::write(installation.path("nic.toml"), "los = '1%'").unwrap();
    for (arguments, advice) in [
        (&[][..], "PROGRAM"),
        (&["./absent"], "cannot run \"./absent\""),
        (&["--seed", "x", "env"], "--seed"),
        (&["--device", "simm", "env"], "no device named"),
        (&["--device", "sim:nic.toml", "env"], "the nearest is loss"),
        (&["--device", "vfio:0000:41:00.0", "env"], "--allow-writes"),
    ] {
        assert_bad_input(&mut installation.run(arguments), advice);
    }
    let mut command = installation.run(&["env"]);
    assert_bad_input(command.env("HUYGENS_FINDINGS", "nic.toml"), "not a findings file");
}
