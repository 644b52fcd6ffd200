//! The NICs that the targets work on, and samples of their valid traffic.

use std::sync::LazyLock;
use std::time::Duration;

use huygens::{
    Access, Algorithm, Atomic, Domain, Endpoint, Operation, OperationId, Region, RemoteRegion,
};
use huygens_bus::{Bus, DmaAccess};
use huygens_cassini::command::DmaCommand;
use huygens_cassini::{Chip, DmaOpcode, FabricAddress, NodeId, VirtualNetworkId, pci};
use huygens_driver::rings::{CommandRing, EventRing};
use huygens_driver::{
    CommunicationProfile, Device, DeviceOptions, EventQueue, EventQueueOptions, Mapping,
    ResourceGroup, Translation,
};
use huygens_sim_attach::VirtualFabric;
use huygens_sim_fabric::Request;
use huygens_sim_fabric::switch::Header;

pub(crate) const TARGET: NodeId = NodeId::wrapping(1);
pub(crate) const SENDER: NodeId = NodeId::wrapping(2);
pub(crate) const NETWORK: VirtualNetworkId = VirtualNetworkId::wrapping(1);
pub(crate) const REGION_BYTES: usize = 8192;
/// How much of an initiator's buffer its puts and gets use: three packets.
const TRANSFER_BYTES: usize = 5000;
const FILLER: u8 = 0xa5;
/// Short, so that what noise has lost is soon given up.
const PEER_TIMEOUT: Duration = Duration::from_millis(2);
/// How many kinds of operation [`Initiator::post`] has.
pub(crate) const OPERATIONS: usize = 8;

pub(crate) fn open(bus: Bus) -> Domain {
    Domain::builder().peer_timeout(PEER_TIMEOUT).open_on(bus).unwrap()
}

/// A domain with a region that is open to peers, and one that they may only read.
pub(crate) struct Target {
    pub(crate) open: Region,
    guarded: Region,
    pub(crate) domain: Domain,
    pub(crate) fabric: VirtualFabric,
}

impl Target {
    /// It is the first on its fabric, so its keys are always those in [`SAMPLES`].
    pub(crate) fn on(wrap: impl FnOnce(Bus) -> Bus) -> Self {
        let fabric = VirtualFabric::new(1);
        let domain = open(wrap(fabric.attach(Chip::Cassini1, TARGET).unwrap()));
        let [open, guarded] = [Access::VOLATILE, Access::REMOTE_READ | Access::REMOTE_VERIFY]
            .map(|access| domain.allocate(REGION_BYTES, access).unwrap());
        Self { open, guarded, domain, fabric }
    }

    pub(crate) fn new() -> Self {
        Self::on(|bus| bus)
    }

    /// A bounded number of steps, since noise can keep a NIC busy for ever.
    pub(crate) fn run(&self, steps: usize) {
        (0..steps).for_each(|_| self.domain.progress().unwrap());
    }

    pub(crate) fn assert_guarded_region_is_untouched(&self) {
        let mut bytes = [0; REGION_BYTES];
        self.guarded.read(0, &mut bytes).unwrap();
        assert!(bytes == [0; REGION_BYTES], "a region with no right to write was written");
    }
}

/// A domain that is connected to both regions of a [`Target`].
pub(crate) struct Initiator {
    pub(crate) endpoint: Endpoint,
    buffer: Region,
    remotes: [RemoteRegion; 2],
}

impl Initiator {
    pub(crate) fn new(target: &Target, wrap: impl FnOnce(Bus) -> Bus) -> Self {
        let domain = open(wrap(target.fabric.attach(Chip::Cassini1, SENDER).unwrap()));
        let buffer = domain.register(vec![FILLER; REGION_BYTES], Access::NONE).unwrap();
        // Claiming every right, so that it is the target that must refuse.
        let remotes = [&target.open, &target.guarded]
            .map(|region| domain.connect(&region.descriptor().with_access(Access::all())).unwrap());
        Self { endpoint: domain.endpoint_with_depth(16).unwrap(), buffer, remotes }
    }

    /// Posts one of the [`OPERATIONS`] to the open region, or beyond those to the guarded one.
    pub(crate) fn post(&mut self, number: usize) -> Result<OperationId, huygens::Error> {
        let buffer = self.buffer.slice(..TRANSFER_BYTES);
        let remote = &self.remotes[number / OPERATIONS % 2];
        let (place, range) = (remote.at(8), remote.range(8..13));
        let steps = [
            Operation::inject(b"chain", place),
            Operation::flush(range),
            Operation::verify(range, Algorithm::Crc32c.digest(b"chain")),
            Operation::atomic_write(5, remote.at(0)),
        ];
        let operation = match number % OPERATIONS {
            0 => Operation::put(buffer, place),
            1 => Operation::get(buffer, place),
            2 => Operation::atomic(Atomic::Sum(1_u64), place),
            3 => Operation::fetch_atomic(Atomic::Sum(1_u32), place),
            4 => Operation::flush(range),
            5 => Operation::digest(remote, Algorithm::Sha256),
            6 => Operation::chain(remote, &steps[3..]),
            _ => Operation::chain(remote, &steps),
        };
        self.endpoint.post(operation)
    }

    pub(crate) fn assert_no_get_overran(&self) {
        let mut rest = [0; REGION_BYTES - TRANSFER_BYTES];
        self.buffer.read(TRANSFER_BYTES, &mut rest).unwrap();
        assert!(rest.iter().all(|&byte| byte == FILLER), "a get wrote beyond its slice");
    }
}

/// Every request of every operation, in the order sent, and then the agent's replies.
pub(crate) static SAMPLES: LazyLock<Vec<(Request, Vec<u8>)>> = LazyLock::new(|| {
    let target = Target::new();
    let mut initiator = Initiator::new(&target, |bus| bus);
    target.fabric.start_trace();
    for number in 0..2 * OPERATIONS {
        initiator.post(number).unwrap();
        let completion = initiator.endpoint.wait(Duration::from_secs(1)).unwrap().unwrap();
        assert!(completion.result.is_ok() || number >= OPERATIONS, "{completion:?}");
    }
    let mut trace = target.fabric.take_trace();
    trace.sort_by_key(|crossing| crossing.to != TARGET);
    let requests = trace.into_iter().filter_map(|crossing| match crossing.header {
        Header::Request(request) => Some((request, crossing.payload)),
        Header::Response(_) => None,
    });
    requests.collect()
});

/// A NIC whose rings take any command.
pub(crate) struct RawSender {
    pub(crate) transmit: CommandRing,
    pub(crate) events: EventRing,
    pub(crate) queue: EventQueue,
    pub(crate) memory: Mapping,
    pub(crate) profile: CommunicationProfile,
    pub(crate) group: ResourceGroup,
}

impl RawSender {
    pub(crate) fn new(target: &Target, chip: Chip) -> Self {
        let bus = target.fabric.attach(chip, SENDER).unwrap();
        let device = Device::open(bus, &DeviceOptions::default()).unwrap();
        let group = device.create_group().unwrap();
        let context = group.create_context(&Translation::page_tables()).unwrap();
        let profile = group.create_profile(NETWORK).unwrap();
        let (queue, events) =
            group.create_event_queue(&EventQueueOptions::with_blocks(62)).unwrap();
        let memory = device.allocate_memory(REGION_BYTES).unwrap();
        Self {
            transmit: group.create_transmit_queue(64, &profile, Some(&queue)).unwrap(),
            memory: context.map(memory, DmaAccess::ReadWrite).unwrap(),
            events,
            queue,
            profile,
            group,
        }
    }

    /// A put from its memory that gives a header like `request`'s, and goes to the target.
    pub(crate) fn put_like(&self, request: &Request) -> DmaCommand {
        DmaCommand::new()
            .with_opcode(DmaOpcode::PUT)
            .with_dfa(on_node(request.destination.address, TARGET))
            .with_index_ext(request.destination.index_extension)
            .with_lac(self.memory.context().local_id())
            .with_local_addr(self.memory.address())
            .with_request_len(request.message_bytes)
            .with_match_bits(request.match_bits)
            .with_header_data(request.header_data)
            .with_eq(self.queue.id())
    }

    pub(crate) fn discard_events(&mut self) {
        self.events.drain(drop);
    }

    pub(crate) fn bus(&self) -> &Bus {
        self.group.device().bus()
    }
}

/// The same endpoint on another NIC.
pub(crate) fn on_node(address: FabricAddress, node: NodeId) -> FabricAddress {
    FabricAddress::from_bits(node.get() << 12).with_endpoint(address.endpoint())
}

/// Stops a NIC whatever state noise has left it in, so that teardown has nothing to wait for.
pub(crate) fn unplug(bus: &Bus) {
    bus.config.write_config(pci::COMMAND, 0).unwrap();
}
