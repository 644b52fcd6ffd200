//! One of every object that traffic needs, used at the driver's level so that each event is seen.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use huygens_bus::DmaAccess;
use huygens_cassini::atomic::AtomicFunction;
use huygens_cassini::command::{DmaAtomicCommand, DmaCommand, ListCommand, SetStateCommand};
use huygens_cassini::event::Event;
use huygens_cassini::{
    AtomicOperation, AtomicType, BufferId, Comparison, Destination, DmaOpcode, EventType, Layout,
    MatchId, PortalIndex, PortalState, ProcessId, ReturnCode, TargetOpcode, VirtualNetworkId,
};
use huygens_driver::rings::{CommandRing, EventRing, PushError};
use huygens_driver::{
    Device, EventQueue, EventQueueOptions, Mapping, Portal, PortalBinding, PortalOptions,
    ResourceGroup, Translation,
};

use super::helper::HelperAddress;
use crate::report::Recorder;

/// Two packets, and a short one.
pub(super) const AREA_BYTES: usize = 4096 + 64;
/// Well above the time that a lost packet takes to be cancelled.
const ANSWER_TIME: Duration = Duration::from_secs(10);
const RING_SLOTS: usize = 128;
const MATCHING: PortalIndex = PortalIndex::wrapping(1);
const NOT_MATCHING: PortalIndex = PortalIndex::wrapping(2);

/// Where things lie in a station's two buffers.
pub(super) mod layout {
    use super::AREA_BYTES;

    pub(in crate::selftest) const HELPERS: usize = 3;
    /// In the outbox, after an area of data: the operand of additions, and the words of a message.
    pub(super) const OPERAND: usize = AREA_BYTES;
    pub(super) const MESSAGE: usize = OPERAND + 8;
    pub(super) const OUTBOX_BYTES: usize = MESSAGE + 64;

    /// In the inbox: the sum of additions, a helper's order, and a word for each helper's answers.
    pub(in crate::selftest) const TOTAL: usize = 0;
    pub(in crate::selftest) const ORDER: usize = 64;
    pub(in crate::selftest) const ANSWERS: usize = 128;
    /// What gets and fetching atomics bring.
    pub(in crate::selftest) const FETCHED: usize = area(HELPERS + 1);
    pub(super) const INBOX_BYTES: usize = FETCHED + AREA_BYTES;

    /// The data from the station itself, which has slot 0, or from a helper.
    pub(in crate::selftest) const fn area(slot: usize) -> usize {
        256 + slot * AREA_BYTES
    }
}

/// The NIC answered a command with this code.
#[derive(Debug)]
pub(super) struct Refused(pub(super) ReturnCode);

impl fmt::Display for Refused {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "it ended with {}", self.0)
    }
}

impl std::error::Error for Refused {}

/// A command ring, and the event queue that answers it.
pub(super) struct Channel {
    commands: CommandRing,
    events: EventRing,
    queue: EventQueue,
    device: Device,
    recorder: Recorder,
}

impl Channel {
    pub(super) fn target(
        group: &ResourceGroup,
        events: (EventQueue, EventRing),
        recorder: &Recorder,
    ) -> anyhow::Result<Self> {
        let commands = group.create_target_queue(RING_SLOTS, Some(&events.0))?;
        Ok(Self::new(group, commands, events, recorder))
    }

    pub(super) fn triggered(
        group: &ResourceGroup,
        network: VirtualNetworkId,
        recorder: &Recorder,
    ) -> anyhow::Result<Self> {
        let events = group.create_event_queue(&EventQueueOptions::with_blocks(8))?;
        let profile = group.create_profile(network)?;
        let commands = group.create_triggered_queue(RING_SLOTS, &profile, Some(&events.0))?;
        Ok(Self::new(group, commands, events, recorder))
    }

    pub(super) fn event_queue(&self) -> &EventQueue {
        &self.queue
    }

    fn new(
        group: &ResourceGroup,
        commands: CommandRing,
        (queue, events): (EventQueue, EventRing),
        recorder: &Recorder,
    ) -> Self {
        recorder.event_queue(events.memory());
        Self { commands, events, queue, device: group.device().clone(), recorder: recorder.clone() }
    }

    /// Launches what `push` adds, and waits for `count` events.
    pub(super) fn exchange(
        &mut self,
        count: usize,
        push: impl FnOnce(&mut CommandRing) -> Result<(), PushError>,
    ) -> anyhow::Result<Vec<Event>> {
        push(&mut self.commands)?;
        self.commands.launch();
        let mut events = Vec::new();
        while events.len() < count {
            let event = self
                .device
                .bus()
                .scheduler
                .poll_for(ANSWER_TIME, || self.events.take().transpose());
            let event = event.context("a command got no event in time")??;
            self.recorder.event(self.events.memory(), &event);
            events.push(event);
        }
        self.events.acknowledge();
        Ok(events)
    }

    /// As [`Self::exchange`], where each event must be a success of one of these `types`.
    fn succeed(
        &mut self,
        count: usize,
        types: &[EventType],
        push: impl FnOnce(&mut CommandRing) -> Result<(), PushError>,
    ) -> anyhow::Result<()> {
        for event in self.exchange(count, push)? {
            ensure!(event.return_code() == ReturnCode::OK, Refused(event.return_code()));
            ensure!(types.contains(&event.event_type()), "expected {types:?}, and got {event:?}");
        }
        Ok(())
    }

    /// Creates a portal and enables it.
    pub(super) fn open_portal(
        &mut self,
        group: &ResourceGroup,
        options: PortalOptions,
    ) -> anyhow::Result<Portal> {
        let portal = group.create_portal(Some(&self.queue), &options)?;
        let enable = SetStateCommand::new()
            .with_ptlte_index(portal.id())
            .with_ptlte_state(PortalState::ENABLED);
        self.succeed(1, &[EventType::STATE_CHANGE], |ring| ring.push_set_state(enable))
            .context("enabling a portal")?;
        Ok(portal)
    }
}

pub(super) struct Station {
    /// The fields are dropped in order, and nothing may reach the buffers once they are gone.
    _bindings: Vec<PortalBinding>,
    pub(super) transmit: Channel,
    _lists: Channel,
    /// Only the host writes it.
    outbox: Mapping,
    /// Only the NIC writes it. Peers reach it through a matching portal and a non-matching one.
    inbox: Mapping,
    pub(super) address: HelperAddress,
}

impl Station {
    pub(super) fn open(
        device: &Device,
        network: VirtualNetworkId,
        recorder: &Recorder,
    ) -> anyhow::Result<Self> {
        let group = device.create_group()?;
        // Page tables have their own stage, and a fault in them must not fail the others.
        let context = group.create_context(&Translation::PassThrough)?;
        let outbox = context.map(device.allocate_memory(layout::OUTBOX_BYTES)?, DmaAccess::Read)?;
        let inbox =
            context.map(device.allocate_memory(layout::INBOX_BYTES)?, DmaAccess::ReadWrite)?;
        recorder.inbox(inbox.memory());
        outbox.memory().words()[layout::OPERAND / 8].store(1, Relaxed);
        let address =
            HelperAddress { node: device.node_id(), key: device.bus().scheduler.random() };

        let event_queue =
            || group.create_event_queue(&EventQueueOptions::with_blocks(RING_SLOTS / 4));
        let (events, profile) = (event_queue()?, group.create_profile(network)?);
        let commands = group.create_transmit_queue(RING_SLOTS, &profile, Some(&events.0))?;
        let transmit = Channel::new(&group, commands, events, recorder);
        let mut lists = Channel::target(&group, event_queue()?, recorder)?;
        let mut bindings = Vec::new();
        for (index, options) in
            [(MATCHING, PortalOptions::matching()), (NOT_MATCHING, PortalOptions::default())]
        {
            let portal = lists.open_portal(&group, options)?;
            let entry = (ListCommand::new().with_opcode(TargetOpcode::APPEND))
                .with_ptlte_index(portal.id())
                .with_buffer_id(BufferId::wrapping(1))
                .with_lac(context.local_id())
                .with_start(inbox.address())
                .with_length(layout::INBOX_BYTES as u64)
                .with_match_bits(address.key)
                .with_match_id(MatchId::ANY)
                .with_op_put(true)
                .with_op_get(true)
                .with_event_comm_disable(true);
            lists
                .succeed(1, &[EventType::LINK], |ring| ring.push_list(entry))
                .context("appending a list entry")?;
            bindings.push(portal.bind(network, ProcessId::ZERO, index)?);
        }
        Ok(Self { _bindings: bindings, transmit, _lists: lists, outbox, inbox, address })
    }

    /// A matched put from the outbox's data, or get to [`layout::FETCHED`], at `offset` of `peer`.
    pub(super) fn command(
        &self,
        opcode: DmaOpcode,
        peer: HelperAddress,
        offset: usize,
        bytes: usize,
    ) -> DmaCommand {
        let is_get = opcode == DmaOpcode::GET;
        let local = if is_get {
            self.inbox.address().offset(layout::FETCHED as u64)
        } else {
            self.outbox.address()
        };
        addressed(DmaCommand::new(), peer, MATCHING)
            .with_opcode(opcode)
            .with_match_bits(peer.key)
            .with_remote_offset(offset as u64)
            .with_lac(self.outbox.context().local_id())
            .with_local_addr(local)
            .with_request_len(bytes as u32)
            .with_flush(opcode == DmaOpcode::PUT)
            .with_initiator(MatchId::new(self.address.node, ProcessId::ZERO, Device::PROCESS_BITS))
            .with_eq(self.transmit.queue.id())
            .with_event_send_disable(true)
    }

    pub(super) fn restricted(command: DmaCommand, peer: HelperAddress) -> DmaCommand {
        addressed(command, peer, NOT_MATCHING).with_restricted(true)
    }

    pub(super) fn run(&mut self, command: DmaCommand) -> anyhow::Result<()> {
        self.transmit.succeed(1, &[EventType::ACK, EventType::REPLY], |ring| ring.push_dma(command))
    }

    /// Adds 1 to the total of `peer`, `count` times at once, and puts the outbox's data after that.
    pub(super) fn add_and_put(
        &mut self,
        peer: HelperAddress,
        count: usize,
        offset: usize,
    ) -> anyhow::Result<()> {
        let (operation, operand_type) = (AtomicOperation::SUM, AtomicType::UINT64);
        let add = self.command(DmaOpcode::FETCHING_ATOMIC, peer, layout::TOTAL, 8);
        let add = add.with_local_addr(self.outbox.address().offset(layout::OPERAND as u64));
        let add = DmaAtomicCommand::from_words(add.words())
            .with_function(AtomicFunction { operation, operand_type, comparison: Comparison::EQ })
            .with_write_lac(add.lac())
            .with_local_write_addr(self.inbox.address().offset(layout::FETCHED as u64));
        let put = self.command(DmaOpcode::PUT, peer, offset, AREA_BYTES);
        self.transmit.succeed(count + 1, &[EventType::ACK, EventType::REPLY], |ring| {
            (0..count).try_for_each(|_| ring.push_dma_atomic(add))?;
            ring.push_dma(put)
        })
    }

    /// Puts a few words at `offset` of `peer`, and returns when they are visible there.
    pub(super) fn tell(
        &mut self,
        peer: HelperAddress,
        offset: usize,
        words: &[u64],
    ) -> anyhow::Result<()> {
        self.store(layout::MESSAGE, words.iter().copied());
        let put = self.command(DmaOpcode::PUT, peer, offset, 8 * words.len());
        self.run(put.with_local_addr(self.outbox.address().offset(layout::MESSAGE as u64)))
    }

    /// Gives the outbox data that it has not had before.
    pub(super) fn fill_outbox(&self) {
        let first = self.transmit.device.bus().scheduler.random();
        self.store(0, (0..AREA_BYTES as u64 / 8).map(|index| first.wrapping_mul(2 * index + 1)));
    }

    /// Makes the data that a peer has put in slot 0 the outbox's.
    pub(super) fn turn_data_around(&self) {
        self.store(0, (0..AREA_BYTES).step_by(8).map(|offset| self.word(layout::area(0) + offset)));
    }

    /// Checks that `bytes` at `offset` of the inbox are the outbox's data.
    pub(super) fn check(&self, offset: usize, bytes: usize) -> anyhow::Result<()> {
        let found = Self::words_of(&self.inbox, offset..offset + bytes, &self.transmit.recorder);
        for (index, (found, sent)) in
            found.into_iter().zip(self.outbox.memory().words()).enumerate()
        {
            let sent = sent.load(Relaxed);
            if found != sent {
                bail!("at byte {}, {sent:#018x} was sent and {found:#018x} arrived", 8 * index);
            }
        }
        Ok(())
    }

    /// A word of the inbox.
    pub(super) fn word(&self, offset: usize) -> u64 {
        self.inbox.memory().words()[offset / 8].load(Acquire)
    }

    /// Reads part of a buffer that only the NIC writes, and records what it holds.
    pub(super) fn words_of(inbox: &Mapping, bytes: Range<usize>, recorder: &Recorder) -> Vec<u64> {
        let words = &inbox.memory().words()[bytes.start / 8..bytes.end / 8];
        let words: Vec<_> = words.iter().map(|word| word.load(Acquire)).collect();
        recorder.found(inbox.memory(), bytes.start, &words);
        words
    }

    /// Keeps the NIC going until `attempt` gives a value.
    pub(super) fn repeat_until<T>(
        &mut self,
        awaited: &str,
        mut attempt: impl FnMut(&mut Self) -> Option<T>,
    ) -> anyhow::Result<T> {
        let scheduler = self.transmit.device.bus().scheduler.clone();
        let value = scheduler.poll_for(crate::partner::PATIENCE, || attempt(self));
        value.with_context(|| format!("waited in vain for {awaited}"))
    }

    fn store(&self, offset: usize, values: impl Iterator<Item = u64>) {
        let words = &self.outbox.memory().words()[offset / 8..];
        words.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
    }
}

fn addressed(command: DmaCommand, peer: HelperAddress, index: PortalIndex) -> DmaCommand {
    let destination = Destination::unicast(peer.node, ProcessId::ZERO, index, Device::PROCESS_BITS);
    command.with_dfa(destination.address).with_index_ext(destination.index_extension)
}
