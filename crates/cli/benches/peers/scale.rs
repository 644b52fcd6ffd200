//! What an operation costs when there are many regions, peers or posted receives, and the operations
//! are spread over all of them.

use anyhow::{Context, Result, ensure};
use huygens::{
    Address, Domain, Incoming, MessageEvent, Messenger, MessengerOptions, Operation, Outgoing,
    Selector,
};
use serde::{Deserialize, Serialize};

use crate::memory::{Memory, WORD_BYTES, pattern};
use crate::pair::{Role, Worker};
use crate::rma::library::{next_success, register};

/// Short, so that the median one is not among those in which some idle NIC's thread wakes.
const BATCH: u32 = 8;
/// Each thing has a cache line of the memory, and uses its first word.
const WORDS_EACH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Things {
    /// An 8-byte write to one of the target's regions.
    Regions,
    /// An 8-byte write to the target from one of many NICs. The initiator's process holds them all,
    /// so with many, their standby threads and their state weigh on its core too.
    Peers,
    /// An 8-byte message to one of the target's receives, each with its own tag, and its echo.
    Receives,
}

/// The whole life of one worker.
pub(crate) fn work(worker: &Worker, things: Things, count: usize) -> Result<()> {
    let part = Part { worker, count, memory: Memory::allocate(count * WORDS_EACH * WORD_BYTES) };
    match (things, worker.role) {
        (Things::Regions, Role::Initiator) => part.write_from(1),
        (Things::Regions, Role::Target) => part.hold_regions(count),
        (Things::Peers, Role::Initiator) => part.write_from(count),
        (Things::Peers, Role::Target) => part.hold_regions(1),
        (Things::Receives, Role::Initiator) => part.send(),
        (Things::Receives, Role::Target) => part.echo(),
    }
}

struct Part<'a> {
    worker: &'a Worker,
    count: usize,
    memory: Memory,
}

impl Part<'_> {
    /// Which thing the operation with this number is for: as good as a random one. In a fixed cycle
    /// each message would match the oldest receive, and no list would ever be searched.
    fn thing_of(&self, operation: u64) -> usize {
        let mixed = pattern(operation as usize);
        let mixed = pattern((mixed ^ (mixed >> 32)) as usize >> 1);
        ((mixed >> 32) as usize * self.count) >> 32
    }

    /// Times `operate`, which gets a thing and the operation's number.
    fn time(&self, mut operate: impl FnMut(usize, u64) -> Result<()>) -> Result<()> {
        self.worker.time(BATCH, |batch| {
            (batch * u64::from(BATCH)..(batch + 1) * u64::from(BATCH))
                .try_for_each(|operation| operate(self.thing_of(operation), operation))
        })
    }

    fn write_from(&self, domains: usize) -> Result<()> {
        self.memory.fill(pattern);
        let descriptors = self.worker.exchange(&[])?;
        let mut nics = Vec::new();
        for _ in 0..domains {
            let domain = Domain::open()?;
            let connect = |text: &String| Ok(domain.connect(&text.parse()?)?);
            let remotes = descriptors.iter().map(connect).collect::<Result<Vec<_>>>()?;
            nics.push((domain.endpoint()?, register(&domain, self.memory)?, remotes));
        }
        self.time(|thing, _| {
            let (endpoint, source, remotes) = &mut nics[thing % domains];
            let start = thing * WORDS_EACH * WORD_BYTES;
            let place = match &remotes[..] {
                [only] => only.at(start as u64),
                all => all[thing].at(0),
            };
            let source = source.slice(start..start + WORD_BYTES);
            endpoint.post(Operation::put(source, place).until_visible())?;
            next_success(endpoint).map(drop)
        })
    }

    fn hold_regions(&self, regions: usize) -> Result<()> {
        let (domain, words) = (Domain::open()?, self.count * WORDS_EACH / regions);
        let regions = (0..regions)
            .map(|index| register(&domain, self.memory.part(index * words..(index + 1) * words)))
            .collect::<Result<Vec<_>>>()?;
        let descriptors: Vec<_> = regions.iter().map(|it| it.descriptor().to_string()).collect();
        self.worker.exchange(&descriptors)?;
        let operations = self.worker.serve(|| Ok(domain.progress()?))? * u64::from(BATCH);
        (0..operations)
            .map(|operation| self.thing_of(operation) * WORDS_EACH)
            .try_for_each(|word| self.memory.check(word, pattern(word)))
    }

    fn send(&self) -> Result<()> {
        let domain = Domain::open()?;
        let (messenger, inbox) = (domain.messenger()?, register(&domain, self.memory)?);
        let peer = messenger.connect(&self.exchange_addresses(&domain)?)?;
        self.time(|thing, operation| {
            messenger.post_receive(Incoming::new(inbox.slice(..WORD_BYTES), Selector::plain()))?;
            let bytes = operation.to_ne_bytes();
            messenger.post_send(Outgoing::inject(&bytes, peer).tagged(thing as u64).quiet())?;
            while received(&messenger)?.is_none() {}
            self.memory.check(0, operation)
        })
    }

    fn echo(&self) -> Result<()> {
        let domain = Domain::open()?;
        let messenger = domain.messenger_with(&MessengerOptions::default().depth(8192))?;
        let inbox = register(&domain, self.memory)?;
        let start_of = |thing: u64| thing as usize * WORDS_EACH * WORD_BYTES;
        let post = |thing: u64| {
            let sink = inbox.slice(start_of(thing)..start_of(thing) + WORD_BYTES);
            messenger.post_receive(Incoming::new(sink, Selector::tagged(thing)).with_context(thing))
        };
        (0..self.count as u64).try_for_each(|thing| post(thing).map(drop))?;
        let peer = messenger.connect(&self.exchange_addresses(&domain)?)?;
        let mut operation = 0;
        self.worker.serve(|| {
            let Some(thing) = received(&messenger)? else { return Ok(()) };
            ensure!(thing == self.thing_of(operation) as u64, "message {operation} went astray");
            let bytes = inbox.load_u64(start_of(thing))?.to_ne_bytes();
            messenger.post_send(Outgoing::inject(&bytes, peer).quiet())?;
            operation += 1;
            Ok(post(thing).map(drop)?)
        })?;
        Ok(())
    }

    fn exchange_addresses(&self, domain: &Domain) -> Result<Address> {
        let theirs = self.worker.exchange(&[hex::encode(domain.address().to_bytes())])?;
        Address::from_bytes(&hex::decode(theirs.concat())?).context("the contact is no address")
    }
}

/// Polls once, and returns the context of a receive that has met its message.
fn received(messenger: &Messenger) -> Result<Option<u64>> {
    let Some(completion) = messenger.poll()? else { return Ok(None) };
    completion.result?;
    Ok(matches!(completion.event, MessageEvent::Received { .. }).then_some(completion.context))
}
