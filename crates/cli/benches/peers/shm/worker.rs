//! What initiator and target have in common: a core, an endpoint, and finding each other.

use std::io;
use std::os::unix::process::parent_id;
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, alarm};

use super::libfabric::{Contact, Endpoint, Libfabric};
use super::memory::Memory;
use super::{initiator, target};
use crate::child::TIME_LIMIT;
use crate::measure::Measure;

const THIS_THREAD: Pid = Pid::from_raw(0);

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Role {
    Initiator,
    Target,
}

impl Role {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Initiator => "initiator",
            Self::Target => "target",
        }
    }

    pub(super) fn endpoint_name(self, bench_pid: u32) -> String {
        format!("huygens-peers-{bench_pid}-{}", self.name())
    }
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

/// The whole life of a worker process.
pub(crate) fn work(role: Role, measure: Measure, libfabric: &Path) -> Result<()> {
    // The bench enforces the deadline and the alarm backs it up, so no timed loop reads a clock.
    alarm::set(2 * TIME_LIMIT.as_secs() as u32);
    pin_to(cores()?[role as usize])?;

    let memory = Memory::allocate(measure);
    let name = role.endpoint_name(parent_id());
    let mut endpoint = Endpoint::open(Libfabric::load(libfabric)?, &name, memory.words())?;
    if let Role::Target = role {
        target::prepare(measure, memory);
    }
    println!("{}", format_contact(&endpoint.contact()?));
    let line = read_line()?;
    endpoint.connect(&parse_contact(&line).with_context(|| format!("{line:?} is no address"))?)?;

    match role {
        Role::Initiator => println!("{}", initiator::run(measure, &endpoint, memory)?),
        Role::Target => target::serve(measure, &endpoint, memory)?,
    }
    // The other worker may still need this endpoint, until the bench closes our input.
    read_line().map(drop)
}

fn pin_to(core: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(core)?;
    sched_setaffinity(THIS_THREAD, &only).with_context(|| format!("cannot pin to core {core}"))
}

fn read_line() -> Result<String> {
    let mut line = String::new();
    io::stdin().read_line(&mut line).context("cannot read from the bench")?;
    Ok(line)
}

fn format_contact(Contact { address, base, key }: &Contact) -> String {
    format!("{address} {base} {key}")
}

fn parse_contact(line: &str) -> Option<Contact> {
    let mut fields = line.split_whitespace();
    Some(Contact {
        address: fields.next()?.to_owned(),
        base: fields.next()?.parse().ok()?,
        key: fields.next()?.parse().ok()?,
    })
}
