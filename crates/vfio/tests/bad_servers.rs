//! Our vfio-user client against a server that the test plays.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

use std::os::unix::net::UnixListener;
use std::thread;
use std::time::Instant;

use huygens_bus::{Bus, BusAddress, BusError, DmaAccess, Memory};
use huygens_cassini::bar::{self, BarOffset};
use huygens_vfio::user::protocol::{
    Command, DeviceInfo, DmaTransfer, Header, IrqInfo, PATIENCE, RegionAccess, RegionInfo, Version,
};
use huygens_vfio::user::{Channel, Message};
use nix::errno::Errno;
use zerocopy::IntoBytes;

struct Server(Channel);

impl Server {
    /// Answers a client's opening as a function with a BAR of `size` bytes.
    fn opened(size: u64) -> (Self, Result<Bus, BusError>) {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("nic");
        let listener = UnixListener::bind(&socket).unwrap();
        let client = thread::spawn(move || huygens_vfio::user::open(&socket));
        let server = Self(Channel::new(listener.accept().unwrap().0.into()).unwrap());
        server.answer(Version::OURS.as_bytes());
        server.answer(DeviceInfo { argsz: 16, flags: 3, num_regions: 9, num_irqs: 5 }.as_bytes());
        let region = RegionInfo { argsz: 32, flags: 3, index: 0, cap_offset: 0, size, offset: 0 };
        server.answer(region.as_bytes());
        server.answer(IrqInfo { argsz: 16, flags: 1, index: 2, count: 64 }.as_bytes());
        if size == bar::SIZE {
            assert_eq!(server.answer(&[]).header.command, Command::DEVICE_RESET);
        }
        (server, client.join().unwrap())
    }

    fn next(&self) -> Message {
        self.0.receive(Instant::now() + PATIENCE).unwrap()
    }

    fn answer(&self, payload: &[u8]) -> Message {
        let request = self.next();
        self.0.reply(request.header, Ok(payload.to_vec())).unwrap();
        request
    }

    fn agree_to(&self, action: impl FnOnce() -> Result<(), BusError> + Send) {
        thread::scope(|scope| {
            scope.spawn(|| action().unwrap());
            self.answer(&[]);
        });
    }

    fn dma(
        &self,
        command: Command,
        address: u64,
        count: u64,
        data: &[u8],
    ) -> Result<Vec<u8>, Errno> {
        let transfer = DmaTransfer { address, count };
        self.0.send(Header::command(5, command), &[transfer.as_bytes(), data], None).unwrap();
        let reply = self.next();
        reply.error().map_or_else(|| Ok(reply.payload[16..].to_vec()), Err)
    }
}

#[test]
fn a_function_of_another_shape_is_refused_before_it_is_reset() {
    let error = Server::opened(4096).1.unwrap_err();
    assert!(error.to_string().contains("not a Cassini"), "{error}");
}

#[test]
fn dma_messages_reach_only_the_bytes_that_are_mapped_and_only_as_allowed() {
    let (server, bus) = Server::opened(bar::SIZE);
    let (iommu, page) = (bus.unwrap().iommu, Memory::zeroed(4096).unwrap());
    let lent = page.part(100, 20).unwrap();
    server.agree_to(|| iommu.map(BusAddress(0x1000), &lent, DmaAccess::ReadWrite));
    server.agree_to(|| iommu.map(BusAddress(0x2000), &lent, DmaAccess::Read));
    let read = |address, count| server.dma(Command::DMA_READ, address, count, &[]);
    let write = |address| server.dma(Command::DMA_WRITE, address, 20, &[7; 20]);

    write(0x1000 + 100).unwrap();
    assert_eq!(read(0x2000 + 100, 20), Ok(vec![7; 20]));
    for address in [0, 0x1000 + 99, 0x1000 + 101, 0x3000, u64::MAX] {
        assert_eq!((read(address, 20), write(address)), (Err(Errno::EFAULT), Err(Errno::EFAULT)));
    }
    assert_eq!(write(0x2000 + 100), Err(Errno::EFAULT), "read-only");
    assert_eq!(read(0x1000 + 100, u64::MAX), Err(Errno::EINVAL));
    assert_eq!(server.dma(Command::DMA_WRITE, 0x1000 + 100, 2, &[1]), Err(Errno::EINVAL));
    server.agree_to(|| iommu.unmap(BusAddress(0x1000), 4096));
    assert_eq!(write(0x1000 + 100), Err(Errno::EFAULT), "unmapped");
}

#[test]
fn dma_is_answered_while_a_register_read_waits() {
    let (server, bus) = Server::opened(bar::SIZE);
    let bus = bus.unwrap();
    server.agree_to(|| bus.iommu.map(BusAddress(0x1000), &Memory::zeroed(8)?, DmaAccess::Read));
    let reader = thread::spawn(move || bus.bar.read(BarOffset(8)));
    let request = server.next();
    assert_eq!(server.dma(Command::DMA_READ, 0x1000, 8, &[]), Ok(vec![0; 8]));
    server.0.reply(request.header, Ok([&request.payload, 42_u64.as_bytes()].concat())).unwrap();
    assert_eq!(reader.join().unwrap(), 42);
}

#[test]
fn stores_are_posted_singly_to_a_server_that_takes_no_batches() {
    let (server, bus) = Server::opened(bar::SIZE);
    bus.unwrap().bar.write_all(&[(BarOffset(8), 1), (BarOffset(16), 2)]);
    for offset in [8, 16] {
        let store = server.next();
        assert_eq!(store.header.command, Command::REGION_WRITE);
        assert_ne!(store.header.flags & Header::NO_REPLY, 0);
        assert_eq!(store.parse::<RegionAccess>().unwrap().0.offset, offset);
    }
}

#[test]
fn a_reply_that_fits_no_request_ends_the_connection() {
    for (id_step, data_bytes) in [(1, 8), (0, 7), (0, 9), (0, 2 << 20)] {
        let (server, bus) = Server::opened(bar::SIZE);
        let bus = bus.unwrap();
        thread::scope(|scope| {
            let reader = scope.spawn(|| [8, 16].map(|offset| bus.bar.read(BarOffset(offset))));
            let Message { header, payload, .. } = server.next();
            let header = Header { id: header.id + id_step, ..header };
            // The client hangs up on the largest before it has all been sent.
            let _ = server.0.reply(header, Ok([payload, vec![0; data_bytes]].concat()));
            assert_eq!(reader.join().unwrap(), [u64::MAX; 2]);
        });
        assert_eq!(server.0.receive(Instant::now() + PATIENCE).unwrap_err(), Errno::ECONNRESET);
    }
}
