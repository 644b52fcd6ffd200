//! Huygens through its own API.

use std::ptr::NonNull;

use anyhow::{Context, Result};
use huygens::{Access, Atomic, Completion, Domain, Endpoint, Operation, Region, RemoteRegion};

use super::{Transport, Verb};
use crate::memory::{Memory, WORD_BYTES};

/// A region of `memory` that peers may read and write.
#[expect(unsafe_code, reason = "the region is of heap memory that the bench owns")]
pub(crate) fn register(domain: &Domain, memory: Memory) -> Result<Region> {
    let start = NonNull::new(memory.start()).context("the memory is at address 0")?;
    let access = Access::REMOTE_READ | Access::REMOTE_WRITE;
    // SAFETY: the memory is never freed, and the only references to it are to atomics.
    Ok(unsafe { domain.register_raw(start, memory.bytes(), access) }?)
}

/// Polls until an operation has succeeded. One that gets no answer fails in the end.
#[inline]
pub(crate) fn next_success(endpoint: &mut Endpoint) -> Result<Completion> {
    loop {
        match endpoint.poll()? {
            Some(Completion { result: Err(error), .. }) => return Err(error.into()),
            Some(completion) => return Ok(completion),
            None => {}
        }
    }
}

pub(super) struct End {
    endpoint: Endpoint,
    remote: Option<RemoteRegion>,
    region: Region,
    domain: Domain,
    memory: Memory,
}

impl End {
    pub(super) fn open(device: &str, memory: Memory) -> Result<Self> {
        let domain = Domain::builder().device(device).open()?;
        let (endpoint, region) = (domain.endpoint()?, register(&domain, memory)?);
        Ok(Self { endpoint, remote: None, region, domain, memory })
    }
}

impl Transport for End {
    fn contact(&self) -> Result<Vec<String>> {
        Ok(vec![self.region.descriptor().to_string()])
    }

    fn connect(&mut self, contact: &[String]) -> Result<()> {
        self.remote = Some(self.domain.connect(&contact.concat().parse()?)?);
        Ok(())
    }

    fn complete(&mut self, verb: Verb, count: u32) -> Result<()> {
        let place = self.remote.as_ref().expect("`connect` precedes every operation").at(0);
        let operation = match verb {
            Verb::Write => Operation::put(&self.region, place).until_visible(),
            Verb::Read => Operation::get(&self.region, place),
            Verb::FetchAdd => Operation::fetch_atomic(Atomic::Sum(1_u64), place),
        };
        let is_small_write = verb == Verb::Write && self.memory.bytes() == WORD_BYTES;
        for _ in 1..count {
            self.endpoint.post(if is_small_write { operation.deferred() } else { operation })?;
        }
        self.endpoint.post(operation)?;
        for _ in 0..count {
            let completion = next_success(&mut self.endpoint)?;
            if verb == Verb::FetchAdd {
                self.memory.set(0, completion.fetched().context("a fetch-add brought nothing")?);
            }
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<()> {
        Ok(self.domain.progress()?)
    }
}
