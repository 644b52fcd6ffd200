//! The measures of remote memory access. Each sample is one batch's seconds per operation, and the
//! data is checked after every batch, outside the timing.

use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, ensure};
use huygens::{
    Access, Atomic, Completion, Endpoint, Operation, Region, RegionDescriptor, RemoteRegion,
};

use super::sampling::Samples;
use super::{pin, two_cores};
use crate::Common;
use crate::partner::{Child, Listener, PATIENCE, Partner};

const LATENCY_BATCH: u32 = 256;
/// Batches of large operations are cut down to about this many bytes.
const BATCH_BYTES: usize = 64 << 20;

/// Two processes, each on its own core, and a buffer of the same size in each.
pub(super) struct Pair {
    endpoint: Endpoint,
    remote: RemoteRegion,
    buffer: Region,
    /// Where the target's bytes are brought for checking.
    echo: Region,
    /// What the target should hold, and room for what it does.
    pattern: Vec<u8>,
    found: Vec<u8>,
    partner: Partner,
}

impl Pair {
    /// The second is a child, unless there is a `listener`, which must have `role`.
    pub(super) fn start(
        common: &Common,
        size: usize,
        listener: Option<&RegionDescriptor>,
        role: &str,
    ) -> anyhow::Result<Self> {
        let cores = two_cores();
        let mut arguments = vec!["bench-target".into(), size.to_string()];
        arguments.extend(cores.map(|[_, second]| second.to_string()));
        let open = || {
            cores.map_or(Ok(()), |[first, _]| pin(first))?;
            common.open_domain()
        };
        let (mut partner, domain) = if let Some(address) = listener {
            let domain = open()?;
            (Partner::Listener(Listener::claim(&domain, address, role)?), domain)
        } else {
            (Partner::Child(Child::start(common, &arguments, Stdio::null())?), open()?)
        };
        Ok(Self {
            endpoint: domain.endpoint()?,
            remote: domain.connect(&partner.descriptor()?)?,
            buffer: domain.allocate(size, Access::NONE)?,
            echo: domain.allocate(size, Access::NONE)?,
            pattern: (0..size).map(|index| (index % 251) as u8).collect(),
            found: vec![0; size],
            partner,
        })
    }

    /// Writes that complete when visible, posted `window` at a time.
    pub(super) fn writes(mut self, window: u32, batch: u32) -> anyhow::Result<Samples> {
        let rounds = (self.limited(batch) / window).max(1);
        let samples = Samples::over_time(|| {
            self.change_pattern()?;
            let write = Operation::put(&self.buffer, self.remote.at(0)).until_visible();
            let seconds = time(&mut self.endpoint, write, window, rounds, |_| Ok(()))?;
            self.endpoint.get(&self.echo, self.remote.at(0))?;
            self.check_echo()?;
            Ok(seconds)
        })?;
        self.partner.finish().map(|()| samples)
    }

    /// Reads, posted `window` at a time.
    pub(super) fn reads(mut self, window: u32, batch: u32) -> anyhow::Result<Samples> {
        let rounds = (self.limited(batch) / window).max(1);
        let samples = Samples::over_time(|| {
            self.change_pattern()?;
            self.endpoint.put(&self.buffer, self.remote.at(0))?;
            let read = Operation::get(&self.echo, self.remote.at(0));
            let seconds = time(&mut self.endpoint, read, window, rounds, |_| Ok(()))?;
            self.check_echo()?;
            Ok(seconds)
        })?;
        self.partner.finish().map(|()| samples)
    }

    pub(super) fn fetch_adds(mut self) -> anyhow::Result<Samples> {
        let (add, mut expected) =
            (Operation::fetch_atomic(Atomic::Sum(1_u64), self.remote.at(0)), 0_u64);
        let samples = Samples::over_time(|| {
            time(&mut self.endpoint, add, 1, LATENCY_BATCH, |completion| {
                let fetched = completion.fetched();
                ensure!(fetched == Some(expected), "fetch-add {expected} brought back {fetched:?}");
                expected += 1;
                Ok(())
            })
        })?;
        self.partner.finish().map(|()| samples)
    }

    fn limited(&self, batch: u32) -> u32 {
        batch.min((BATCH_BYTES / self.pattern.len()).max(1) as u32)
    }

    /// Every byte differs from the last batch's, so stale data cannot pass the check.
    fn change_pattern(&mut self) -> anyhow::Result<()> {
        self.pattern.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
        Ok(self.buffer.write(0, &self.pattern)?)
    }

    fn check_echo(&mut self) -> anyhow::Result<()> {
        self.echo.read(0, &mut self.found)?;
        ensure!(self.found == self.pattern, "the data read back is not the data written");
        Ok(())
    }
}

/// Posts `operation` `window` times, sharing doorbells, and takes the completions, `rounds` times over.
fn time(
    endpoint: &mut Endpoint,
    operation: Operation<'_>,
    window: u32,
    rounds: u32,
    mut check: impl FnMut(&Completion) -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    let start = Instant::now();
    for _ in 0..rounds {
        for _ in 1..window {
            endpoint.post(operation.deferred())?;
        }
        endpoint.post(operation)?;
        for _ in 0..window {
            let completion = poll_for_completion(endpoint)?;
            if let Err(error) = completion.result {
                return Err(error.into());
            }
            check(&completion)?;
        }
    }
    Ok(start.elapsed().as_secs_f64() / f64::from(window * rounds))
}

/// Only polls, unless the answer is so late that something is wrong.
fn poll_for_completion(endpoint: &mut Endpoint) -> anyhow::Result<Completion> {
    for _ in 0..1 << 20 {
        if let Some(completion) = endpoint.poll()? {
            return Ok(completion);
        }
    }
    endpoint.wait(PATIENCE)?.context("an operation did not complete")
}
