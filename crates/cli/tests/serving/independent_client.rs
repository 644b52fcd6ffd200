//! The client of the `vfio_user` crate, which shares no code with our server.

use std::fmt;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Mutex;

use huygens::{Access, Domain};
use huygens_bus::{
    Bar, BusAddress, BusError, ConfigSpace, DmaAccess, ForkGuard, Iommu, IommuLimits, Memory, lock,
};
use huygens_cassini::InterruptVector;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::pci::ConfigOffset;
use huygens_vfio::Triggers;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use vfio_user::Client;

use crate::{PATIENCE, Site};

// These are spelt out, so that a mistake in our own constants cannot hide.
const BAR_0: u32 = 0;
const CONFIG: u32 = 7;
const MSIX: u32 = 2;
const TRIGGER_EVENTFD: u32 = 0x24;
const REVISION: u64 = 0x5000_4008;
const SCRATCH: u64 = 0x5000_4020;

fn read<const BYTES: usize>(client: &mut Client, region: u32, offset: u64) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    client.region_read(region, offset, &mut bytes).unwrap();
    bytes
}

#[test]
fn it_identifies_and_resets_the_nic() {
    let site = Site::new();
    let (_server, mut client) = (site.serve(), Client::new(&site.socket).unwrap());
    assert_eq!(client.region(BAR_0).unwrap().size, 2 << 30);
    assert_eq!(client.get_irq_info(MSIX).unwrap().count, 512);
    assert_eq!(read(&mut client, CONFIG, 0), [0xdb, 0x17, 0x01, 0x05]);
    assert_eq!(read(&mut client, BAR_0, REVISION), [2, 0, 0x01, 0x05, 0xdb, 0x17, 0, 0]);

    client.region_write(BAR_0, SCRATCH, b"huygens!").unwrap();
    assert_eq!(&read(&mut client, BAR_0, SCRATCH), b"huygens!");
    client.reset().unwrap();
    assert_eq!(read(&mut client, BAR_0, SCRATCH), [0; 8]);
}

/// That client as a backend, so that our driver can tell it what to write.
struct Backend(Mutex<Client>);

impl fmt::Debug for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Backend")
    }
}

impl Bar for Backend {
    fn read(&self, offset: BarOffset) -> u64 {
        u64::from_le_bytes(read(&mut lock(&self.0), BAR_0, offset.0.into()))
    }

    fn write(&self, offset: BarOffset, value: u64) {
        self.write_all(&[(offset, value)]);
    }

    /// It waits for each write's reply, so neighbouring words go as one.
    fn write_all(&self, stores: &[(BarOffset, u64)]) {
        for run in stores.chunk_by(|first, second| first.0.word(1) == second.0) {
            let bytes: Vec<u8> = run.iter().flat_map(|(_, value)| value.to_le_bytes()).collect();
            lock(&self.0).region_write(BAR_0, run[0].0.0.into(), &bytes).unwrap();
        }
    }
}

impl ConfigSpace for Backend {
    fn read_config(&self, offset: ConfigOffset) -> Result<u16, BusError> {
        Ok(u16::from_le_bytes(read(&mut lock(&self.0), CONFIG, offset.0.into())))
    }

    fn write_config(&self, offset: ConfigOffset, value: u16) -> Result<(), BusError> {
        lock(&self.0).region_write(CONFIG, offset.0.into(), &value.to_le_bytes()).unwrap();
        Ok(())
    }
}

impl Iommu for Backend {
    fn limits(&self) -> Result<IommuLimits, BusError> {
        let ranges = std::iter::once(0..1 << 40).collect();
        Ok(IommuLimits { ranges, page_bytes: 4096, max_mappings: 65535 })
    }

    fn allocate(&self, bytes: usize) -> Result<Memory, BusError> {
        Memory::shareable(bytes)
    }

    fn map(&self, address: BusAddress, memory: &Memory, _: DmaAccess) -> Result<(), BusError> {
        let ((file, offset), size) = (memory.file().unwrap(), memory.covering_bytes(4096));
        lock(&self.0).dma_map(offset, address.0, size, file.as_raw_fd()).unwrap();
        Ok(())
    }

    fn unmap(&self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        lock(&self.0).dma_unmap(address.0, bytes).unwrap();
        Ok(())
    }
}

impl Triggers for Backend {
    fn trigger_count(&self) -> usize {
        lock(&self.0).get_irq_info(MSIX).unwrap().count as usize
    }

    fn set_trigger(
        &self,
        vector: InterruptVector,
        eventfd: Option<BorrowedFd<'_>>,
    ) -> Result<(), BusError> {
        let (start, eventfd) = (vector.index() as u32, eventfd.map(|eventfd| eventfd.as_raw_fd()));
        lock(&self.0).set_irqs(MSIX, TRIGGER_EVENTFD, start, 1, eventfd.as_slice()).unwrap();
        Ok(())
    }
}

#[test]
fn it_sees_the_nic_do_dma_and_interrupt() {
    let site = Site::new();
    let _server = site.serve();
    let backend = Backend(Mutex::new(Client::new(&site.socket).unwrap()));
    let bus = huygens_vfio::assemble(backend, ForkGuard::new().unwrap()).unwrap();
    let domain = Domain::builder().open_on(bus).unwrap();
    let [source, window] = [(); 2].map(|()| domain.allocate(10_000, Access::VOLATILE).unwrap());
    let bytes: Vec<u8> = (0..10_000_usize).map(|index| (index % 251 + 1) as u8).collect();
    source.write(0, &bytes).unwrap();
    let remote = domain.connect(&window.descriptor()).unwrap();

    let mut endpoint = domain.endpoint().unwrap();
    assert!(endpoint.prepare_to_sleep().unwrap());
    endpoint.post(huygens::Operation::put(&source, remote.at(0)).until_visible()).unwrap();
    let mut watched = [PollFd::new(endpoint.wait_descriptor().unwrap(), PollFlags::POLLIN)];
    assert_eq!(poll(&mut watched, PollTimeout::try_from(PATIENCE).unwrap()), Ok(1));
    endpoint.wait(PATIENCE).unwrap().unwrap().result.unwrap();
    let mut found = vec![0; bytes.len()];
    window.read(0, &mut found).unwrap();
    assert!(found == bytes);
}
