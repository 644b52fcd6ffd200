//! Whatever a client sends, the server refuses it or drops that client, and serves the next.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use huygens_bus::{Bus, BusAddress, BusError, DmaAccess, Iommu, IommuLimits, Memory};
use huygens_cassini::bar::{self, BarOffset};
use huygens_cassini::csr::management;
use huygens_cassini::pci::{self, ConfigOffset};
use huygens_vfio::user::Channel;
use huygens_vfio::user::protocol::{
    Command, DmaMap, DmaUnmap, Header, IrqInfo, IrqSet, MAX_PAYLOAD_BYTES, RegionAccess,
    RegionInfo, Version,
};
use nix::errno::Errno;
use zerocopy::IntoBytes;

use crate::{PATIENCE, Site};

pub(crate) struct RawClient(Channel);

impl RawClient {
    pub(crate) fn greeted(site: &Site) -> Self {
        let client = Self(Channel::connect(&site.socket).unwrap());
        client.call(Command::VERSION, Version::OURS.as_bytes(), None).unwrap();
        client
    }

    fn call(
        &self,
        command: Command,
        payload: &[u8],
        descriptor: Option<BorrowedFd<'_>>,
    ) -> Result<Vec<u8>, Errno> {
        let request = Header::command(0x1234, command);
        self.0.send(request, &[payload], descriptor).unwrap();
        let reply = self.0.receive(Instant::now() + PATIENCE).unwrap();
        assert!(reply.header.answers(request));
        reply.error().map_or(Ok(reply.payload), Err)
    }

    fn read(&self, region: u32, offset: u64, count: u32) -> Result<Vec<u8>, Errno> {
        let access = RegionAccess { offset, region, count };
        Ok(self.call(Command::REGION_READ, access.as_bytes(), None)?.split_off(16))
    }

    pub(crate) fn read_bar(&self, offset: BarOffset) -> u64 {
        u64::from_le_bytes(self.read(0, offset.0.into(), 8).unwrap().try_into().unwrap())
    }

    pub(crate) fn read_config(&self, offset: ConfigOffset) -> u16 {
        let bytes = self.read(RegionInfo::CONFIG, offset.0.into(), 2).unwrap();
        u16::from_le_bytes(bytes.try_into().unwrap())
    }

    pub(crate) fn map(
        &self,
        address: u64,
        size: u64,
        file: Option<BorrowedFd<'_>>,
    ) -> Result<Vec<u8>, Errno> {
        let request = DmaMap { argsz: 32, flags: 3, offset: 0, address, size };
        self.call(Command::DMA_MAP, request.as_bytes(), file)
    }
}

/// Other tests' children hold copies of the socket between their fork and their exec.
impl Drop for RawClient {
    fn drop(&mut self) {
        self.0.close();
    }
}

#[test]
fn invalid_commands_get_errors_and_the_connection_goes_on() {
    let site = Site::new();
    let (_server, client) = (site.serve(), RawClient(Channel::connect(&site.socket).unwrap()));
    let refusal = |command, payload: &[u8]| client.call(command, payload, None).unwrap_err();
    assert_eq!(refusal(Command::DEVICE_RESET, &[]), Errno::EINVAL, "before the version");
    assert_eq!(refusal(Command::VERSION, &[1, 0, 0, 0]), Errno::ENOTSUP);
    assert_eq!(refusal(Command::VERSION, b"\0\0\x01\0{oops\0"), Errno::EINVAL);
    let agreed = client.call(Command::VERSION, &[0, 0, 9, 0], None).unwrap();
    assert_eq!(agreed, b"\0\0\x01\0{\"capabilities\":{}}\0");

    assert_eq!(refusal(Command(99), &[]), Errno::ENOTSUP);
    for command in [2, 3, 4, 5, 7, 8, 9, 10, 15].map(Command) {
        for payload in [&[][..], &[0xff; 3], &[0xff; 64]] {
            let is_valid = command == Command::DEVICE_GET_INFO && payload.len() == 64;
            assert_eq!(client.call(command, payload, None).is_ok(), is_valid, "{command:?}");
        }
    }
    for (region, offset, count) in
        [(0, bar::SIZE - 4, 8), (0, u64::MAX, 8), (0, 0, u32::MAX), (7, 255, 2), (1, 0, 4)]
    {
        assert_eq!(client.read(region, offset, count), Err(Errno::EINVAL));
    }
    let flags = IrqSet::DATA_EVENTFD | IrqSet::ACTION_TRIGGER;
    let beyond = IrqSet { argsz: 20, flags, index: IrqInfo::MSIX, start: 512, count: 1 };
    assert_eq!(refusal(Command::DEVICE_SET_IRQS, beyond.as_bytes()), Errno::EINVAL);

    client.map(0x4000, 0x2000, None).unwrap();
    assert_eq!(client.map(0x5000, 0x2000, None), Err(Errno::EEXIST));
    assert_eq!(client.map(!0xfff, 0x2000, None), Err(Errno::EINVAL));
    let half = DmaUnmap { argsz: 24, flags: 0, address: 0x4000, size: 0x1000 };
    assert_eq!(refusal(Command::DMA_UNMAP, half.as_bytes()), Errno::EINVAL);
    assert_eq!(client.read_config(pci::VENDOR_ID), 0x17db);
}

#[test]
fn a_client_that_breaks_the_framing_is_dropped() {
    let site = Site::new();
    let _server = site.serve();
    let valid = Header { size: 16, ..Header::command(1, Command::DEVICE_RESET) };
    for header in [
        Header { size: 15, ..valid },
        Header { size: (16 + MAX_PAYLOAD_BYTES + 1) as u32, ..valid },
        Header { flags: 7, ..valid },
        Header { flags: Header::TYPE_REPLY, ..valid },
    ] {
        let client = RawClient::greeted(&site);
        nix::unistd::write(&client.0, header.as_bytes()).unwrap();
        let ending = client.0.receive(Instant::now() + PATIENCE).unwrap_err();
        assert_eq!(ending, Errno::ECONNRESET, "{header:?}");
    }
    assert_eq!(RawClient::greeted(&site).read_bar(management::REVISION.offset()) & 0xffff, 2);
}

/// Gives memory in files that their owner could shrink, which the server must not map.
#[derive(Debug)]
struct Unsealed(Arc<dyn Iommu>);

impl Iommu for Unsealed {
    fn limits(&self) -> Result<IommuLimits, BusError> {
        self.0.limits()
    }

    fn allocate(&self, bytes: usize) -> Result<Memory, BusError> {
        let file = tempfile::tempfile().unwrap();
        file.set_len(bytes.next_multiple_of(4096) as u64).unwrap();
        Memory::owning_file(file.into(), bytes.try_into().unwrap())
    }

    fn map(&self, address: BusAddress, memory: &Memory, access: DmaAccess) -> Result<(), BusError> {
        assert!(Memory::sealed(memory.file().unwrap().0, 0, 1).is_err());
        self.0.map(address, memory, access)
    }

    fn unmap(&self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        self.0.unmap(address, bytes)
    }
}

#[test]
fn files_that_could_shrink_are_reached_by_messages_rings_and_all() {
    let site = Site::new();
    let (server, bus) = (site.serve(), site.bus());
    let bus = Bus { iommu: Arc::new(Unsealed(bus.iommu)), ..bus };
    let domain = huygens::Domain::builder().open_on(bus).unwrap();
    let window = domain.allocate(4096, huygens::Access::VOLATILE).unwrap();
    let remote = domain.connect(&window.descriptor()).unwrap();
    domain.endpoint().unwrap().atomic_write(3, remote.at(8)).unwrap();
    assert_eq!(window.load_u64(8).unwrap(), 3);

    let maps = std::fs::read_to_string(format!("/proc/{}/maps", server.process.0.id())).unwrap();
    let is_shared_file = |line: &&str| line.contains(" rw-s ") && !line.contains("memfd:");
    assert_eq!(maps.lines().find(is_shared_file), None);
}
