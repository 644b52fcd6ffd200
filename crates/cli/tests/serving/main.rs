//! `huygens sim serve`, and its clients: ours, one that we did not write, and broken ones.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod bad_clients;
mod independent_client;
mod lifecycle;
mod selftest;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use huygens::Domain;
use huygens_bus::Bus;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(30);

/// A socket's path, which is also the name of a private fabric.
struct Site {
    socket: PathBuf,
    _directory: TempDir,
}

impl Site {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        Self { socket: directory.path().join("Nic.sock"), _directory: directory }
    }

    fn device(&self) -> String {
        format!("vfio-user:{}", self.socket.display())
    }

    fn huygens(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_huygens"));
        command.args(arguments).env("HUYGENS_FABRIC", &self.socket);
        command.env("HUYGENS_DEVICE", self.device()).stdout(Stdio::piped());
        command
    }

    fn serve_command(&self) -> Command {
        self.huygens(&["sim", "serve", "--json", "--vfio-user", self.socket.to_str().unwrap()])
    }

    fn serve(&self) -> Server {
        self.serve_by(self.serve_command())
    }

    /// Returns once the server listens.
    fn serve_by(&self, mut command: Command) -> Server {
        let mut process = Process(command.spawn().unwrap());
        let mut line = String::new();
        BufReader::new(process.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let announced: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(announced["device"], self.device());
        Server { process, node: announced["node"].as_u64().unwrap() }
    }

    fn open(&self, device: &str) -> Result<Domain, huygens::Error> {
        Domain::builder().device(device).fabric(&self.socket).open()
    }

    fn bus(&self) -> Bus {
        huygens_vfio::user::open(&self.socket).unwrap()
    }
}

struct Server {
    process: Process,
    node: u64,
}

struct Process(Child);

impl Process {
    fn end_with(&mut self, signal: Signal) -> ExitStatus {
        kill(Pid::from_raw(self.0.id().cast_signed()), signal).unwrap();
        eventually("the process ends", || self.0.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}
