//! A run between two processes, each on a core of its own.
//!
//! The bench executes itself twice. Each worker prints a line that says where it can be reached,
//! and reads the other's. The initiator then times batches of operations while the target polls. Its
//! count of batches goes to the target, which checks its memory by it.

use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, bail};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, alarm};
use serde::{Deserialize, Serialize};

use crate::child::{Child, TIME_LIMIT};
use crate::statistics::Sample;

const WARM_UP: Duration = Duration::from_millis(30);
const TIMED: Duration = Duration::from_millis(120);
const THIS_THREAD: Pid = Pid::from_raw(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    Initiator,
    Target,
}

/// The initiator's core and the target's: the first two that this process may use.
pub(crate) fn cores() -> Result<[usize; 2]> {
    let allowed = sched_getaffinity(THIS_THREAD).context("cannot read the allowed cores")?;
    let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    match (cores.next(), cores.next()) {
        (Some(first), Some(second)) => Ok([first, second]),
        _ => bail!("only one core is allowed; widen the CPU set to two or more"),
    }
}

/// Pins this thread, and the threads that it goes on to start, to the core of `role`.
pub(crate) fn pin(role: Role) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cores()?[role as usize])?;
    sched_setaffinity(THIS_THREAD, &only).context("cannot pin to a core")
}

/// Repeats `batch`, which gets its number and does `operations` operations. Returns how many
/// batches there were, and the seconds that an operation took in the median one.
pub(crate) fn time_batches(
    operations: u32,
    mut batch: impl FnMut(u64) -> Result<()>,
) -> Result<(u64, f64)> {
    let mut batches = 0;
    let mut repeat_for = |period| {
        let (begun, mut seconds) = (Instant::now(), Vec::new());
        while seconds.is_empty() || begun.elapsed() < period {
            let start = Instant::now();
            batch(batches)?;
            seconds.push(start.elapsed().as_secs_f64() / f64::from(operations));
            batches += 1;
        }
        anyhow::Ok(Sample::of(seconds))
    };
    // The first batch connects, which may take longer than the warming up.
    repeat_for(Duration::ZERO)?;
    repeat_for(WARM_UP)?;
    let seconds = repeat_for(TIMED)?.median();
    Ok((batches, seconds))
}

/// Runs both workers, and returns the seconds that an operation took in the median batch.
pub(crate) fn run(worker: impl Fn(Role) -> Result<Command>) -> Result<f64> {
    let mut initiator = Child::spawn("the initiator".into(), worker(Role::Initiator)?)?;
    let mut target = Child::spawn("the target".into(), worker(Role::Target)?)?;
    let (initiator_contact, target_contact) = (initiator.receive()?, target.receive()?);
    target.send(&initiator_contact)?;
    initiator.send(&target_contact)?;

    let (batches, seconds) = (initiator.receive()?, initiator.receive()?);
    target.send(&batches)?;
    target.finish()?;
    initiator.finish()?;
    seconds.parse().with_context(|| format!("the initiator printed {seconds:?}, not a number"))
}

/// One of the two processes.
pub(crate) struct Worker {
    pub(crate) role: Role,
    /// All the cores that the bench may use.
    allowed: CpuSet,
}

impl Worker {
    pub(crate) fn start(role: Role) -> Result<Self> {
        // The bench enforces the deadline and the alarm backs it up, so no timed loop reads a clock.
        alarm::set(2 * TIME_LIMIT.as_secs() as u32);
        let allowed = sched_getaffinity(THIS_THREAD)?;
        pin(role)?;
        Ok(Self { role, allowed })
    }

    /// Gives the other worker some words, and returns those that it gave.
    pub(crate) fn exchange(&self, words: &[String]) -> Result<Vec<String>> {
        println!("{}", words.join(" "));
        let line = read_line().with_context(|| format!("{:?} got no contact", self.role))?;
        Ok(line.split_whitespace().map(String::from).collect())
    }

    /// The initiator's part, which is [`time_batches`].
    pub(crate) fn time(&self, operations: u32, batch: impl FnMut(u64) -> Result<()>) -> Result<()> {
        assert_eq!(self.role, Role::Initiator);
        let (batches, seconds) = time_batches(operations, batch)?;
        println!("{batches}\n{seconds}");
        // The target may still need our endpoint, until the bench closes our input.
        read_line().map(drop)
    }

    /// The target's part. Returns how many batches the initiator did.
    pub(crate) fn serve(&self, mut poll: impl FnMut() -> Result<()>) -> Result<u64> {
        static BATCHES: OnceLock<Option<u64>> = OnceLock::new();
        // The reader must not have to wait for the core on which this thread spins.
        let own_core = sched_getaffinity(THIS_THREAD)?;
        sched_setaffinity(THIS_THREAD, &self.allowed)?;
        thread::spawn(|| BATCHES.set(read_line().ok().and_then(|line| line.trim().parse().ok())));
        sched_setaffinity(THIS_THREAD, &own_core)?;
        loop {
            match BATCHES.get() {
                Some(batches) => return batches.context("the initiator did not finish"),
                None => poll()?,
            }
        }
    }
}

fn read_line() -> Result<String> {
    let mut line = String::new();
    io::stdin().read_line(&mut line).context("cannot read from the bench")?;
    Ok(line)
}
