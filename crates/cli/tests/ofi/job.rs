//! One `huygens run`, in a folder of its own and with a deadline.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::{TempDir, tempdir_in};

use crate::software::{self, Software};

const PATIENCE: Duration = Duration::from_secs(120);
/// How long a launcher gets to end its ranks.
const GRACE: Duration = Duration::from_secs(5);
const PACKET_BYTES: u64 = 2048;

/// A job that is being set up.
#[must_use]
pub(crate) struct Job {
    command: Command,
    folder: TempDir,
}

/// What a job left behind.
pub(crate) struct Outcome {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// The findings file.
    pub(crate) findings: Value,
    /// The counters of each NIC that was closed.
    pub(crate) nics: Vec<Value>,
}

impl Job {
    /// It inherits nothing of the environment but the search path.
    pub(crate) fn on(software: Software) -> Self {
        let folder = tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut command = Command::new(software::huygens());
        command.arg("run").current_dir(&folder).env_clear().env("HOME", folder.path());
        let path = env::var("PATH").unwrap_or_default();
        if software != Software::Libfabric1 {
            command.env("LD_LIBRARY_PATH", software.path("lib"));
        }
        let ours = Path::new(&software::huygens()).with_file_name("");
        let theirs = software.path("bin");
        command.env("PATH", format!("{}:{}:{path}", ours.display(), theirs.display()));
        command.env("HUYGENS_FINDINGS", "findings");
        command.env("FI_LOG_LEVEL", "warn").env("FI_LOG_PROV", "huygens");
        command.env("HUYGENS_TELEMETRY", folder.path().join("telemetry"));
        Self { command, folder }
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// On a simulator whose file has these lines, and with a fixed seed.
    pub(crate) fn simulating(mut self, lines: &str) -> Self {
        fs::write(self.folder.path().join("nic.toml"), lines).unwrap();
        self.command.args(["--device", "sim:nic.toml", "--seed", "1"]);
        self
    }

    /// With the limit on locked memory that most users have, whoever runs the test.
    pub(crate) fn strict(mut self) -> Self {
        self.command.args(["--device", "sim:strict"]).env("HUYGENS_MEMLOCK", "8192");
        self
    }

    /// Through our stand-in for HPE's library, which cargo builds beside this program.
    pub(crate) fn hosted(mut self) -> Self {
        self.command.args(["--device", "cxi:0"]);
        self.env(
            "HUYGENS_LIBCXI",
            env::current_exe().unwrap().with_file_name("libhuygens_libcxi.so"),
        )
    }

    pub(crate) fn run(mut self, command_line: &[&str]) -> Outcome {
        let path = |name| self.folder.path().join(name);
        let [stdout, stderr] = ["stdout", "stderr"].map(|it| File::create(path(it)).unwrap());
        self.command.arg("--").args(command_line).process_group(0);
        let job = self.command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap();
        let (status, was_in_time) = finish(job);
        let read = |name| String::from_utf8_lossy(&fs::read(path(name)).unwrap_or_default()).into();
        let (findings, telemetry): (String, String) = (read("findings"), read("telemetry"));
        let counters = |line| serde_json::from_str::<Value>(line).unwrap()["counters"].take();
        let outcome = Outcome {
            status,
            stdout: read("stdout"),
            stderr: read("stderr"),
            findings: serde_json::from_str(&findings).unwrap_or_default(),
            nics: telemetry.lines().map(counters).collect(),
        };
        assert!(was_in_time, "{command_line:?} was still running after {PATIENCE:?}: {outcome}");
        outcome
    }
}

/// Also says whether it ended by itself.
fn finish(mut job: Child) -> (ExitStatus, bool) {
    let id = Pid::from_raw(job.id().cast_signed());
    if let Some(status) = wait(&mut job, PATIENCE) {
        return (status, true);
    }
    kill(id, Signal::SIGTERM).unwrap();
    thread::sleep(GRACE);
    killpg(id, Signal::SIGKILL).unwrap();
    (job.wait().unwrap(), false)
}

fn wait(job: &mut Child, patience: Duration) -> Option<ExitStatus> {
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline && job.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(10));
    }
    job.try_wait().unwrap()
}

impl Outcome {
    #[track_caller]
    pub(crate) fn succeeded(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }

    /// A counter, by the vendor's name, summed over the job's NICs.
    pub(crate) fn total(&self, counter: &str) -> u64 {
        self.nics.iter().map(|nic| nic[counter].as_u64().unwrap()).sum()
    }

    /// The number in the client's line `N bytes`: what must have passed between its processes.
    #[track_caller]
    pub(crate) fn bytes_moved(&self) -> u64 {
        let bytes = self.stdout.lines().find_map(|line| line.strip_suffix(" bytes")?.parse().ok());
        bytes.filter(|&bytes| bytes > 0).unwrap_or_else(|| panic!("no count of bytes: {self}"))
    }

    /// Checks that the NICs have had answers to enough packets to carry `bytes`.
    #[track_caller]
    pub(crate) fn assert_nics_carried(&self, bytes: u64) {
        let packets = self.total("responses_received");
        assert!(packets >= bytes / PACKET_BYTES, "{packets} packets for {bytes} bytes: {self}");
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, stdout, stderr, .. } = self;
        write!(formatter, "{status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
