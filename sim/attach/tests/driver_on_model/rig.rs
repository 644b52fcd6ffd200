//! Two NICs on one fabric, each with one of every object.

use std::time::Duration;

use huygens_bus::{Bus, DmaAccess};
use huygens_cassini::atomic::AtomicFunction;
use huygens_cassini::command::{
    DmaAtomicCommand, DmaCommand, InlineStateCommand, ListCommand, SetStateCommand,
};
use huygens_cassini::csr::Register;
use huygens_cassini::csr::errors::ErrorFlag;
use huygens_cassini::csr::telemetry::Counter;
use huygens_cassini::event::{Event, InitiatorShortEvent, TargetLongEvent};
use huygens_cassini::{
    AtomicOperation, AtomicType, BufferId, Chip, Comparison, Destination, DmaOpcode, EventType,
    Layout, MatchId, NodeId, PortalIndex, PortalState, ProcessId, ReturnCode, TargetOpcode,
    VirtualNetworkId,
};
use huygens_driver::rings::{CommandRing, EventRing, PushError};
use huygens_driver::{
    AddressContext, CommunicationProfile, Device, DeviceOptions, EventQueue, EventQueueOptions,
    InitStep, Mapping, Portal, PortalBinding, PortalOptions, ResourceGroup, Translation,
};
use huygens_sim_attach::VirtualFabric;
use huygens_sim_fabric::Request;
use huygens_sim_fabric::switch::Header;
use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

pub(crate) const INITIATOR: NodeId = NodeId::wrapping(0x456);
pub(crate) const TARGET: NodeId = NodeId::wrapping(0x123);
pub(crate) const NETWORK: VirtualNetworkId = VirtualNetworkId::wrapping(10);
pub(crate) const PROCESS: ProcessId = ProcessId::wrapping(5);
pub(crate) const INDEX: PortalIndex = PortalIndex::wrapping(17);
pub(crate) const BUFFER: BufferId = BufferId::wrapping(1);
pub(crate) const MEMORY_BYTES: usize = 32 << 10;
/// Long enough for any transfer here, and far shorter than the packet timeout.
pub(crate) const SETTLE: Duration = Duration::from_millis(1);
/// The default peer timeout.
pub(crate) const TIME_OUT: Duration = Duration::from_secs(10);
pub(crate) const ADD_WORD: AtomicFunction = AtomicFunction {
    operation: AtomicOperation::SUM,
    operand_type: AtomicType::UINT64,
    comparison: Comparison::EQ,
};

pub(crate) type Pushed = Result<(), PushError>;

/// One NIC. Its rings are raw, and all their events go to one queue.
pub(crate) struct Node {
    pub(crate) transmit: CommandRing,
    pub(crate) lists: CommandRing,
    pub(crate) events: EventRing,
    pub(crate) queue: EventQueue,
    /// Filled with random bytes.
    pub(crate) memory: Mapping,
    pub(crate) context: AddressContext,
    pub(crate) profile: CommunicationProfile,
    pub(crate) group: ResourceGroup,
    pub(crate) device: Device,
    pub(crate) fabric: VirtualFabric,
}

impl Node {
    pub(crate) fn attach(fabric: &VirtualFabric, chip: Chip, id: NodeId) -> Self {
        Self::open(fabric, fabric.attach(chip, id).unwrap(), &DeviceOptions::default())
    }

    pub(crate) fn open(fabric: &VirtualFabric, bus: Bus, options: &DeviceOptions) -> Self {
        let device = Device::open(bus, options).unwrap();
        let group = device.create_group().unwrap();
        let context = group.create_context(&Translation::page_tables()).unwrap();
        let profile = group.create_profile(NETWORK).unwrap();
        let (queue, events) =
            group.create_event_queue(&EventQueueOptions::with_blocks(1000)).unwrap();
        Self {
            transmit: group.create_transmit_queue(64, &profile, Some(&queue)).unwrap(),
            lists: group.create_target_queue(64, Some(&queue)).unwrap(),
            memory: map_random(&device, &context, MEMORY_BYTES),
            fabric: fabric.clone(),
            events,
            queue,
            context,
            profile,
            group,
            device,
        }
    }

    pub(crate) fn map(&self, bytes: usize) -> Mapping {
        map_random(&self.device, &self.context, bytes)
    }

    /// Lets the fabric settle, and takes every event.
    pub(crate) fn take_events(&mut self) -> Vec<Event> {
        self.fabric.run_for(SETTLE);
        drain(&mut self.events)
    }

    pub(crate) fn send(&mut self, push: impl FnOnce(&mut CommandRing) -> Pushed) -> Vec<Event> {
        push(&mut self.transmit).unwrap();
        self.transmit.launch();
        self.take_events()
    }

    /// Sends commands that must give exactly one event, and returns it.
    pub(crate) fn answer(
        &mut self,
        push: impl FnOnce(&mut CommandRing) -> Pushed,
    ) -> InitiatorShortEvent {
        only(&self.send(push)).initiator().unwrap()
    }

    pub(crate) fn run(&mut self, command: DmaCommand) -> InitiatorShortEvent {
        self.answer(|ring| ring.push_dma(command))
    }

    /// Runs a target command that must give exactly one event, and returns it.
    pub(crate) fn configure(
        &mut self,
        push: impl FnOnce(&mut CommandRing) -> Pushed,
    ) -> TargetLongEvent {
        push(&mut self.lists).unwrap();
        self.lists.launch();
        long(only(&self.take_events()))
    }

    pub(crate) fn append(&mut self, entry: ListCommand) {
        let link = self.configure(|ring| ring.push_list(entry));
        assert_eq!((link.event_type(), link.return_code()), (EventType::LINK, ReturnCode::OK));
    }

    pub(crate) fn set_state(
        &mut self,
        portal: &Portal,
        state: PortalState,
        drop_count: u32,
    ) -> TargetLongEvent {
        let command = SetStateCommand::new().with_ptlte_index(portal.id()).with_ptlte_state(state);
        self.configure(|ring| ring.push_set_state(command.with_drop_count(drop_count)))
    }

    pub(crate) fn register<L: Layout>(&self, register: Register<L>) -> L {
        read_register(self.device.bus(), register)
    }

    pub(crate) fn count(&self, counter: Counter) -> u64 {
        self.device.counter(counter).unwrap()
    }

    pub(crate) fn take_flags(&self) -> Vec<ErrorFlag> {
        self.device.take_error_flags().unwrap()
    }
}

/// An initiator, and a target with an enabled portal at [`PROCESS`] and [`INDEX`].
pub(crate) struct Pair {
    pub(crate) initiator: Node,
    pub(crate) binding: PortalBinding,
    pub(crate) portal: Portal,
    pub(crate) target: Node,
    pub(crate) fabric: VirtualFabric,
}

impl Pair {
    /// The portal's lists are empty.
    pub(crate) fn new(chip: Chip, options: PortalOptions) -> Self {
        let fabric = VirtualFabric::new(1);
        let [initiator, target] = [INITIATOR, TARGET].map(|id| Node::attach(&fabric, chip, id));
        Self::of(initiator, target, options)
    }

    /// A non-matching portal exposes all of the target's memory, with no target events.
    pub(crate) fn with_window(chip: Chip) -> Self {
        Self::new(chip, PortalOptions::default()).exposing_memory()
    }

    /// Like [`Self::with_window`], with `node` opened on the bus that `wrap` makes of its own.
    pub(crate) fn wrapping<Tap>(node: NodeId, wrap: impl FnOnce(Bus) -> (Bus, Tap)) -> (Self, Tap) {
        let fabric = VirtualFabric::new(1);
        let (bus, tap) = wrap(fabric.attach(Chip::Cassini1, node).unwrap());
        (Self::around(Node::open(&fabric, bus, &DeviceOptions::default())), tap)
    }

    /// Like [`Self::with_window`], with a step left out of the initialisation of `node`.
    pub(crate) fn skipping(chip: Chip, node: NodeId, step: InitStep) -> Self {
        let fabric = VirtualFabric::new(1);
        Self::around(Node::open(&fabric, fabric.attach(chip, node).unwrap(), &skipping(step)))
    }

    /// Like [`Self::with_window`], with `node` as the initiator or target that its id says.
    pub(crate) fn around(node: Node) -> Self {
        let is_target = node.device.node_id() == TARGET;
        let peer = if is_target { INITIATOR } else { TARGET };
        let peer = Node::attach(&node.fabric, node.device.identity().chip, peer);
        let (initiator, target) = if is_target { (peer, node) } else { (node, peer) };
        Self::of(initiator, target, PortalOptions::default()).exposing_memory()
    }

    pub(crate) fn of(initiator: Node, mut target: Node, options: PortalOptions) -> Self {
        let portal = target.group.create_portal(Some(&target.queue), &options).unwrap();
        let binding = portal.bind(NETWORK, PROCESS, INDEX).unwrap();
        let enabled = target.set_state(&portal, PortalState::ENABLED, 0);
        assert_eq!(enabled.ptlte_state(), PortalState::ENABLED);
        target.fabric.start_trace();
        Self { fabric: target.fabric.clone(), initiator, binding, portal, target }
    }

    pub(crate) fn exposing_memory(mut self) -> Self {
        self.target.append(self.entry().with_event_comm_disable(true));
        self
    }

    /// A persistent entry over all of the target's memory, open to anyone for anything.
    pub(crate) fn entry(&self) -> ListCommand {
        self.entry_over(&self.target.memory)
    }

    pub(crate) fn entry_over(&self, mapping: &Mapping) -> ListCommand {
        ListCommand::new()
            .with_opcode(TargetOpcode::APPEND)
            .with_ptlte_index(self.portal.id())
            .with_buffer_id(BUFFER)
            .with_lac(mapping.context().local_id())
            .with_start(mapping.address())
            .with_length(mapping.memory().len() as u64)
            .with_match_id(MatchId::ANY)
            .with_op_put(true)
            .with_op_get(true)
    }

    pub(crate) fn unlink(&mut self) -> TargetLongEvent {
        let command = self.entry().with_opcode(TargetOpcode::UNLINK);
        self.target.configure(|ring| ring.push_list(command))
    }

    /// An unrestricted put from the start of the initiator's memory, with no SEND.
    pub(crate) fn put(&self, bytes: usize) -> DmaCommand {
        DmaCommand::new()
            .with_opcode(DmaOpcode::PUT)
            .with_dfa(destination(TARGET).address)
            .with_index_ext(destination(TARGET).index_extension)
            .with_lac(self.initiator.context.local_id())
            .with_local_addr(self.initiator.memory.address())
            .with_request_len(bytes as u32)
            .with_eq(self.initiator.queue.id())
            .with_event_send_disable(true)
    }

    pub(crate) fn get(&self, bytes: usize) -> DmaCommand {
        self.put(bytes).with_opcode(DmaOpcode::GET)
    }

    /// Its first operand is at the start of the initiator's memory, and it fetches to byte 64.
    pub(crate) fn atomic(&self, opcode: DmaOpcode, function: AtomicFunction) -> DmaAtomicCommand {
        DmaAtomicCommand::from_words(self.put(0).with_opcode(opcode).words())
            .with_function(function)
            .with_write_lac(self.initiator.context.local_id())
            .with_local_write_addr(self.initiator.memory.address().offset(64))
    }

    pub(crate) fn inline_state(&self) -> InlineStateCommand {
        InlineStateCommand::new()
            .with_index_ext(destination(TARGET).index_extension)
            .with_write_lac(self.initiator.context.local_id())
            .with_eq(self.initiator.queue.id())
            .with_event_send_disable(true)
    }

    /// The initiator's memory and the target's.
    pub(crate) fn memories(&self) -> [Vec<u8>; 2] {
        [contents(&self.initiator.memory), contents(&self.target.memory)]
    }

    /// The requests that have crossed the fabric since the last call.
    pub(crate) fn take_requests(&self) -> Vec<Request> {
        let headers = self.fabric.take_trace().into_iter().map(|crossing| crossing.header);
        headers
            .filter_map(|header| match header {
                Header::Request(request) => Some(request),
                Header::Response(_) => None,
            })
            .collect()
    }
}

pub(crate) fn skipping(step: InitStep) -> DeviceOptions {
    let mut options = DeviceOptions::default();
    options.skipped_steps.push(step);
    options
}

pub(crate) fn destination(node: NodeId) -> Destination {
    Destination::unicast(node, PROCESS, INDEX, Device::PROCESS_BITS)
}

pub(crate) fn map_random(device: &Device, context: &AddressContext, bytes: usize) -> Mapping {
    let mapping =
        context.map(device.allocate_memory(bytes).unwrap(), DmaAccess::ReadWrite).unwrap();
    let mut random = vec![0; bytes];
    ChaCha8Rng::seed_from_u64(device.bus().scheduler.random()).fill_bytes(&mut random);
    store(&mapping, 0, &random);
    mapping
}

pub(crate) fn contents(mapping: &Mapping) -> Vec<u8> {
    load(mapping, 0, mapping.memory().len())
}

pub(crate) fn load(mapping: &Mapping, offset: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    mapping.memory().bytes(offset, length).unwrap().copy_to(&mut bytes);
    bytes
}

pub(crate) fn store(mapping: &Mapping, offset: usize, bytes: &[u8]) {
    mapping.memory().bytes(offset, bytes.len()).unwrap().copy_from(bytes);
}

/// Compares whole buffers, and names the first difference in place of printing both.
#[track_caller]
pub(crate) fn assert_holds(mapping: &Mapping, expected: &[u8]) {
    let actual = contents(mapping);
    assert_eq!(actual.len(), expected.len());
    if actual != expected {
        let offset = actual.iter().zip(expected).position(|(actual, expected)| actual != expected);
        panic!("memory differs from byte {offset:?}");
    }
}

pub(crate) fn read_register<L: Layout>(bus: &Bus, register: Register<L>) -> L {
    L::from_fn(|word| bus.bar.read(register.offset().word(word)))
}

pub(crate) fn drain(ring: &mut EventRing) -> Vec<Event> {
    let events = std::iter::from_fn(|| ring.take().unwrap()).collect();
    ring.acknowledge();
    events
}

pub(crate) fn outcomes(events: &[Event]) -> Vec<(EventType, ReturnCode)> {
    events.iter().map(|event| (event.event_type(), event.return_code())).collect()
}

#[track_caller]
pub(crate) fn only(events: &[Event]) -> Event {
    assert_eq!(events.len(), 1, "{events:?}");
    events[0]
}

#[track_caller]
pub(crate) fn long(event: Event) -> TargetLongEvent {
    match event {
        Event::TargetLong(event) => event,
        other => panic!("not a long target event: {other:?}"),
    }
}
