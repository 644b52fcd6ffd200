//! Remote memory access between two processes. Every contender is a [`Transport`], and so is driven,
//! timed and checked by the same code.

pub(crate) mod libfabric;
pub(crate) mod library;
mod measure;
mod ring;
pub(crate) mod ucx;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub(crate) use self::measure::Measure;
use self::measure::Verb;
pub(crate) use self::ring::RingSetting;
use crate::memory::{Memory, pattern};
use crate::pair::{Role, Worker};
use crate::software::{Provider, Software};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Contender {
    /// Our own API, on the device `sim`.
    Huygens,
    /// The same on `sim:strict`.
    Strict,
    /// The same as `Huygens`, over the TCP cable.
    TcpCable,
    Libfabric(Provider),
    /// UCX's posix transport.
    Ucx,
    /// Two copies through shared memory, and nothing else.
    Ring(RingSetting),
}

/// One end of a connection between two processes' memories, which have the same size.
trait Transport {
    /// What the other end needs to reach this one.
    fn contact(&self) -> Result<Vec<String>>;

    fn connect(&mut self, contact: &[String]) -> Result<()>;

    /// Posts `count` operations, and then polls until all have completed. On shm that is a little
    /// faster than sliding a window. A small write says if more will follow, where the API can.
    fn complete(&mut self, verb: Verb, count: u32) -> Result<()>;

    /// Lets the other end's operations go on.
    fn poll(&mut self) -> Result<()>;
}

/// The whole life of one worker.
pub(crate) fn work(
    worker: &Worker,
    contender: Contender,
    measure: Measure,
    software: &Software,
) -> Result<()> {
    let (memory, verb) = (Memory::allocate(measure.bytes() as usize), measure.verb());
    if let (Role::Initiator, Verb::Write) | (Role::Target, Verb::Read) = (worker.role, verb) {
        memory.fill(pattern);
    }
    let part = Part { worker, measure, memory };
    match contender {
        Contender::Huygens | Contender::TcpCable => part.play(library::End::open("sim", memory)?),
        Contender::Strict => part.play(library::End::open("sim:strict", memory)?),
        Contender::Libfabric(provider) => {
            let library = libfabric::Libfabric::load(&software.libfabric())?;
            part.play(libfabric::End::open(library, provider, worker.role, verb, memory)?)
        }
        Contender::Ucx => part.play(ucx::End::open(&software.libucp(), memory)?),
        Contender::Ring(setting) => part.play(ring::End::open(worker.role, verb, setting, memory)?),
    }
}

struct Part<'a> {
    worker: &'a Worker,
    measure: Measure,
    memory: Memory,
}

impl Part<'_> {
    fn play(&self, mut transport: impl Transport) -> Result<()> {
        transport.connect(&self.worker.exchange(&transport.contact()?)?)?;
        match self.worker.role {
            Role::Initiator => self.initiate(&mut transport),
            Role::Target => self.serve(&mut transport).context("at the target"),
        }
    }

    fn initiate(&self, transport: &mut impl Transport) -> Result<()> {
        let (memory, verb) = (self.memory, self.measure.verb());
        let (window, windows) = self.measure.window_and_windows();
        let ends = [0, memory.last_word()];
        let mark_ends = |value| {
            for word in ends {
                memory.set(word, value);
            }
        };
        self.worker.time(window * windows, |batch| {
            if verb == Verb::Write {
                mark_ends(batch + 1);
            }
            for round in batch * u64::from(windows)..(batch + 1) * u64::from(windows) {
                if verb == Verb::Read {
                    mark_ends(0);
                }
                transport.complete(verb, window)?;
                match verb {
                    Verb::Write => {}
                    Verb::Read => {
                        ends.into_iter().try_for_each(|it| memory.check(it, pattern(it)))?;
                    }
                    Verb::FetchAdd => memory.check(0, round)?,
                }
            }
            Ok(())
        })?;
        if verb == Verb::Read { memory.check_all(pattern) } else { Ok(()) }
    }

    fn serve(&self, transport: &mut impl Transport) -> Result<()> {
        let batches = self.worker.serve(|| transport.poll())?;
        let (_, windows) = self.measure.window_and_windows();
        self.memory.check_all(|word| match self.measure.verb() {
            Verb::FetchAdd => batches * u64::from(windows),
            Verb::Write if word == 0 || word == self.memory.last_word() => batches,
            Verb::Write | Verb::Read => pattern(word),
        })
    }
}
