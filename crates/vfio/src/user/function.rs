//! The parts of the seam, as messages to a server.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use huygens_bus::{
    Bar, BusAddress, BusError, ConfigSpace, DmaAccess, Iommu, IommuLimits, Memory, PAGE_BYTES, lock,
};
use huygens_cassini::InterruptVector;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::pci::ConfigOffset;
use nix::errno::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::connection::{Connection, Failure};
use super::protocol::{
    Capabilities, Command, DmaMap, DmaUnmap, IrqInfo, IrqSet, RegionAccess, RegionInfo, ShortWrite,
    argsz,
};
use crate::Triggers;

const PAGE: u64 = PAGE_BYTES as u64;
/// The protocol sets no limit, so these are the addresses of a common IOMMU.
const ADDRESSES: std::ops::Range<u64> = 0..1 << 48;

#[derive(Debug)]
pub(super) struct Function {
    socket: PathBuf,
    connection: Connection,
    vector_count: usize,
    max_mappings: usize,
    stores_per_message: usize,
}

impl Function {
    pub(super) fn new(
        socket: &Path,
        connection: Connection,
        server: &Capabilities,
        vector_count: usize,
    ) -> Self {
        let fitting = (server.max_transfer_bytes() / size_of::<ShortWrite>()).max(1);
        Self {
            socket: socket.into(),
            connection,
            vector_count,
            max_mappings: server.max_mappings(),
            stores_per_message: if server.takes_multiple_writes() { fitting } else { 1 },
        }
    }

    fn load<Word: FromBytes>(&self, region: u32, offset: u64) -> Result<Word, Failure> {
        let access = RegionAccess { offset, region, count: size_of::<Word>() as u32 };
        self.connection.call(Command::REGION_READ, &[access.as_bytes()], None, |reply| {
            let (echo, data) = reply.parse::<RegionAccess>().ok()?;
            Word::read_from_bytes(data).ok().filter(|_| echo == access)
        })
    }

    fn order(
        &self,
        command: Command,
        request: &[u8],
        descriptor: Option<BorrowedFd<'_>>,
    ) -> Result<(), Failure> {
        self.connection.call(command, &[request], descriptor, |_| Some(()))
    }

    fn mapping_error(&self, failure: Failure, address: BusAddress, bytes: u64) -> BusError {
        match failure {
            Failure::Refused(Errno::ENOSPC) => BusError::MappingLimit { limit: self.max_mappings },
            Failure::Refused(cause) => {
                BusError::MappingRefused { address: address.0, bytes, cause: cause.into() }
            }
            other => other.at(&self.socket),
        }
    }
}

fn bar_store(&(offset, value): &(BarOffset, u64)) -> ShortWrite {
    let access = RegionAccess { offset: offset.0.into(), region: RegionInfo::BAR_0, count: 8 };
    ShortWrite { access, data: value.to_le_bytes() }
}

impl Bar for Function {
    fn read(&self, offset: BarOffset) -> u64 {
        self.load(RegionInfo::BAR_0, offset.0.into()).unwrap_or(u64::MAX)
    }

    fn write(&self, offset: BarOffset, value: u64) {
        self.connection.post(Command::REGION_WRITE, &[bar_store(&(offset, value)).as_bytes()]);
    }

    fn write_all(&self, stores: &[(BarOffset, u64)]) {
        for run in stores.chunks(self.stores_per_message) {
            if let [(offset, value)] = *run {
                self.write(offset, value);
            } else {
                let (count, run) =
                    (run.len() as u64, run.iter().map(bar_store).collect::<Vec<_>>());
                let parts = [count.as_bytes(), run.as_bytes()];
                self.connection.post(Command::REGION_WRITE_MULTI, &parts);
            }
        }
    }
}

/// Like a card that has been pulled, a server that has gone reads as all ones and ignores stores.
impl ConfigSpace for Function {
    fn read_config(&self, offset: ConfigOffset) -> Result<u16, BusError> {
        match self.load(RegionInfo::CONFIG, offset.0.into()) {
            Err(Failure::Lost) => Ok(u16::MAX),
            outcome => outcome.map_err(|failure| failure.at(&self.socket)),
        }
    }

    fn write_config(&self, offset: ConfigOffset, value: u16) -> Result<(), BusError> {
        let access = RegionAccess { offset: offset.0.into(), region: RegionInfo::CONFIG, count: 2 };
        let request = [access.as_bytes(), value.as_bytes()].concat();
        match self.order(Command::REGION_WRITE, &request, None) {
            Err(Failure::Lost) => Ok(()),
            outcome => outcome.map_err(|failure| failure.at(&self.socket)),
        }
    }
}

impl Iommu for Function {
    fn limits(&self) -> Result<IommuLimits, BusError> {
        let ranges = [ADDRESSES].into();
        Ok(IommuLimits { ranges, page_bytes: PAGE, max_mappings: self.max_mappings })
    }

    fn allocate(&self, bytes: usize) -> Result<Memory, BusError> {
        Memory::shareable(bytes)
    }

    fn map(&self, address: BusAddress, memory: &Memory, access: DmaAccess) -> Result<(), BusError> {
        self.connection.fork_guard.check()?;
        let (size, file) = (memory.covering_bytes(PAGE), memory.file());
        let writable = if access == DmaAccess::ReadWrite { DmaMap::WRITABLE } else { 0 };
        let request = DmaMap {
            argsz: argsz::<DmaMap>(),
            flags: DmaMap::READABLE | writable,
            offset: file.map_or(0, |(_, offset)| offset - offset % PAGE),
            address: address.0,
            size,
        };
        // The server may use it as soon as it has replied, with or without the descriptor.
        let outcome = if lock(&self.connection.lent).lend(address, memory, access) {
            self.order(Command::DMA_MAP, request.as_bytes(), file.map(|(file, _)| file))
                .inspect_err(|_| lock(&self.connection.lent).withdraw(address))
        } else {
            Err(Failure::Refused(Errno::EEXIST))
        };
        outcome.map_err(|failure| self.mapping_error(failure, address, size))
    }

    fn unmap(&self, address: BusAddress, size: u64) -> Result<(), BusError> {
        let request = DmaUnmap { argsz: argsz::<DmaUnmap>(), flags: 0, address: address.0, size };
        match self.order(Command::DMA_UNMAP, request.as_bytes(), None) {
            // A lost server can reach only files that it has mapped, and those are never reused.
            Ok(()) | Err(Failure::Lost) => {
                lock(&self.connection.lent).withdraw(address);
                Ok(())
            }
            Err(failure) => Err(self.mapping_error(failure, address, size)),
        }
    }
}

impl Triggers for Function {
    fn trigger_count(&self) -> usize {
        self.vector_count
    }

    fn set_trigger(
        &self,
        vector: InterruptVector,
        eventfd: Option<BorrowedFd<'_>>,
    ) -> Result<(), BusError> {
        let request = IrqSet {
            argsz: argsz::<IrqSet>(),
            flags: IrqSet::DATA_EVENTFD | IrqSet::ACTION_TRIGGER,
            index: IrqInfo::MSIX,
            start: vector.index() as u32,
            count: 1,
        };
        self.order(Command::DEVICE_SET_IRQS, request.as_bytes(), eventfd)
            .map_err(|failure| failure.at(&self.socket))
    }
}
