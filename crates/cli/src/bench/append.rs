//! An append to a second process's log, beside the same writes and syncs done in this one.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use huygens::log::{LogAddress, LogReader, LogWriter};
use nix::fcntl::{FallocateFlags, fallocate};
use serde_json::json;

use super::sampling::Samples;
use super::{pin, two_cores};
use crate::input::bad_input;
use crate::partner::second_device;
use crate::{Common, output};

pub(super) const DEFAULT_SIZE: usize = 4096;
const MAX_SIZE: usize = 1 << 20;
const APPENDS: usize = 300;
/// How many appends follow each other. The server has fallen asleep before the first.
const TURN: usize = 10;
/// Between turns, so that the server no longer polls while the local side is timed.
const REST: Duration = Duration::from_millis(1);
const WRITER: usize = 0;
const SERVER: usize = 1;
/// The local side writes where the log does: after a header, whose last word is the tail.
const HEADER_BYTES: u64 = 4096;
const RECORD_HEADER_BYTES: usize = 16;

/// A `log serve`, which dropping ends.
struct Server(process::Child);

impl Server {
    fn start(common: &Common, path: &Path, bytes: u64) -> anyhow::Result<(Self, LogAddress)> {
        let device = second_device(&common.device()?)?.to_string();
        let child = Command::new(std::env::current_exe().context("cannot find this program")?)
            .args(["log", "serve", "--device", &device, "--size", &bytes.to_string()])
            .arg(path)
            .stdout(Stdio::piped())
            .spawn();
        let mut server = Self(child.context("cannot start the second process")?);
        let line = server.0.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        Ok((server, line.context("the second process ended before it was ready")??.parse()?))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(super) fn run(common: &Common, size: usize) -> anyhow::Result<()> {
    ensure!(size <= MAX_SIZE, bad_input!("--size must be at most 1 MiB for append, not {size}"));
    let stored = vec![0x5a; RECORD_HEADER_BYTES + size.next_multiple_of(8)];
    let (record, bytes) = (&stored[..size], 2 * HEADER_BYTES + (APPENDS * stored.len()) as u64);
    let folder = tempfile::tempdir().context("cannot make a folder for the log; set TMPDIR")?;
    let path = folder.path().join("log");
    // As in the other measures, each process has a core. The local writes are made on the server's,
    // since a disk's interrupts favour one.
    let cores = two_cores();
    let move_to = |side: usize| cores.map_or(Ok(()), |cores| pin(cores[side]));
    move_to(SERVER)?;
    let (_server, address) = Server::start(common, &path, bytes)?;
    move_to(WRITER)?;
    let mut writer = LogWriter::connect(&common.open_domain()?, &address)?;
    let file = File::create_new(folder.path().join("local"))?;
    file.set_len(bytes)?;
    // The log does without this too, where the file system has none.
    let _ = fallocate(&file, FallocateFlags::empty(), 0, bytes.cast_signed());
    file.sync_all()?;

    // Each takes its turn, so that both meet the same disk.
    let (mut local, mut remote, mut tail) = (Vec::new(), Vec::new(), HEADER_BYTES);
    for _ in 0..APPENDS / TURN {
        move_to(SERVER)?;
        time_turn(&mut local, || {
            file.write_all_at(&stored, tail)?;
            file.sync_data()?;
            tail += stored.len() as u64;
            file.write_all_at(&tail.to_le_bytes(), HEADER_BYTES - 8)?;
            Ok(file.sync_data()?)
        })?;
        move_to(WRITER)?;
        time_turn(&mut remote, || Ok(writer.append(record).map(drop)?))?;
    }
    let intact =
        LogReader::open(&path)?.filter(|it| it.as_ref().is_ok_and(|it| it.bytes == record));
    ensure!(intact.count() == APPENDS, "the log does not hold what was appended");

    let every = |step, times: &[f64]| {
        let mut times = times.iter().copied().step_by(step);
        Samples::repeated(APPENDS / step, || times.next().context("a sample is missing"))
    };
    let all = every(1, &remote)?;
    let [low, median, high] = [10, 50, 90].map(|percent| all.percentile(percent));
    let (local, after_idle) =
        (every(1, &local)?.percentile(50), every(TURN, &remote)?.percentile(50));
    let ratio = median / local;
    output::result(
        common,
        || json!({ "name": "append", "size": size, "median": median, "unit": "us", "p10": low, "p90": high, "samples": APPENDS, "local_median": local, "ratio": ratio, "after_idle_median": after_idle }),
        || {
            [format!(
                "append, {size} bytes: {median:.1} us (median of {APPENDS}; 10% to 90%: {low:.1} to {high:.1}; \
                 to an idle server: {after_idle:.1}), which is {ratio:.2} times the {local:.1} us of the \
                 same writes and syncs done locally"
            )]
        },
    )
}

/// Adds the microseconds of each append of one turn to `times`.
fn time_turn(
    times: &mut Vec<f64>,
    mut append: impl FnMut() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    thread::sleep(REST);
    for _ in 0..TURN {
        let start = Instant::now();
        append()?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
    }
    Ok(())
}
