//! The client's memory and eventfds, as the NIC sees them.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};

use huygens_bus::{BusAddress, DmaAccess, IommuLimits, Memory, PAGE_BYTES, VolatileSlice};
use huygens_cassini::InterruptVector;
use huygens_sim_host::{DirectHost, DmaError, Host, IommuModel};
use huygens_vfio::user::protocol::{Command, DmaMap, DmaTransfer, MAX_MAPPINGS};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use zerocopy::IntoBytes;

use super::client::Client;

const PAGE: u64 = PAGE_BYTES as u64;

#[derive(Clone, Copy, Debug)]
struct Window {
    end: u64,
    rights: u32,
    /// Its file is mapped in this process. Any other window is reached by messages.
    is_direct: bool,
}

/// A DMA by message is finished before it returns. That keeps it in order with the direct ones
/// and with interrupts, and keeps an atomic's read and write together.
#[derive(Debug)]
pub(super) struct ClientHost {
    pub(super) client: Option<Client>,
    pub(super) triggers: BTreeMap<usize, OwnedFd>,
    /// By their first address.
    windows: BTreeMap<u64, Window>,
    direct: DirectHost,
}

impl ClientHost {
    pub(super) fn new(client: Option<Client>) -> Self {
        Self { client, triggers: BTreeMap::new(), windows: BTreeMap::new(), direct: empty_host() }
    }

    pub(super) fn map(&mut self, request: DmaMap, file: Option<&OwnedFd>) -> Result<(), Errno> {
        let DmaMap { offset, address, size, .. } = request;
        let rights = request.flags & (DmaMap::READABLE | DmaMap::WRITABLE);
        let is_valid = rights != 0 && size != 0 && (offset | address | size) % PAGE == 0;
        let end = address.checked_add(size).filter(|_| is_valid).ok_or(Errno::EINVAL)?;
        if self.windows.range(..end).next_back().is_some_and(|(_, below)| below.end > address) {
            return Err(Errno::EEXIST);
        }
        if self.windows.len() >= MAX_MAPPINGS {
            return Err(Errno::ENOSPC);
        }
        let memory =
            file.and_then(|file| Memory::sealed(file, offset as usize, size as usize).ok());
        let is_direct = memory.is_some_and(|memory| {
            self.direct.iommu.map(BusAddress(address), &memory, DmaAccess::ReadWrite).is_ok()
        });
        self.windows.insert(address, Window { end, rights, is_direct });
        Ok(())
    }

    pub(super) fn unmap(&mut self, address: u64, size: u64) -> Result<(), Errno> {
        let window = self.windows.get(&address).filter(|window| window.end - address == size);
        if window.ok_or(Errno::EINVAL)?.is_direct {
            self.direct.iommu.unmap(BusAddress(address), size).map_err(|_| Errno::EINVAL)?;
        }
        self.windows.remove(&address);
        Ok(())
    }

    pub(super) fn unmap_all(&mut self) {
        self.windows.clear();
        self.direct = empty_host();
    }

    fn window(&self, address: BusAddress, right: u32) -> Result<Window, DmaError> {
        let below = self.windows.range(..=address.0).next_back().map(|(_, &window)| window);
        below
            .filter(|window| address.0 < window.end && window.rights & right != 0)
            .ok_or(DmaError::Refused)
    }

    fn is_direct(&self, address: BusAddress, bytes: usize, right: u32) -> bool {
        self.window(address, right)
            .is_ok_and(|window| window.is_direct && bytes as u64 <= window.end - address.0)
    }

    /// Moves `data` in pieces that fit a window and a message. `right` is also the direction.
    fn transfer(
        &mut self,
        mut address: BusAddress,
        mut data: VolatileSlice<'_>,
        right: u32,
    ) -> Result<(), DmaError> {
        while !data.is_empty() {
            let window = self.window(address, right)?;
            let client = self.client.as_mut().ok_or(DmaError::Refused)?;
            let limit = client.max_transfer_bytes.filter(|_| !window.is_direct);
            let length = data.len().min((window.end - address.0) as usize);
            let length = limit.map_or(length, |limit| length.min(limit & !7));
            let (piece, rest) = data.split_at(length).map_err(|_| DmaError::Refused)?;
            match (window.is_direct, right) {
                (true, DmaMap::READABLE) => self.direct.read(address, piece)?,
                (true, _) => self.direct.write(address, piece)?,
                (false, DmaMap::READABLE) => read_by_message(client, address, piece)?,
                (false, _) => write_by_message(client, address, piece)?,
            }
            (address, data) = (address.offset(length as u64), rest);
        }
        Ok(())
    }
}

fn empty_host() -> DirectHost {
    let ranges = std::iter::once(0..u64::MAX).collect();
    let limits = IommuLimits { ranges, page_bytes: PAGE, max_mappings: MAX_MAPPINGS };
    DirectHost::new(IommuModel::new(limits))
}

fn read_by_message(
    client: &mut Client,
    address: BusAddress,
    into: VolatileSlice<'_>,
) -> Result<(), DmaError> {
    let request = DmaTransfer { address: address.0, count: into.len() as u64 };
    let reply = client.call(Command::DMA_READ, &[request.as_bytes()]).ok_or(DmaError::Refused)?;
    match reply.parse::<DmaTransfer>() {
        Ok((echo, data)) if echo == request && data.len() == into.len() => {
            into.copy_from(data);
            Ok(())
        }
        _ => Err(DmaError::Refused),
    }
}

fn write_by_message(
    client: &mut Client,
    address: BusAddress,
    from: VolatileSlice<'_>,
) -> Result<(), DmaError> {
    let request = DmaTransfer { address: address.0, count: from.len() as u64 };
    let mut data = vec![0; from.len()];
    from.copy_to(&mut data);
    client.call(Command::DMA_WRITE, &[request.as_bytes(), &data]).map(drop).ok_or(DmaError::Refused)
}

impl Host for ClientHost {
    fn read(&mut self, address: BusAddress, into: VolatileSlice<'_>) -> Result<(), DmaError> {
        self.transfer(address, into, DmaMap::READABLE)
    }

    fn write(&mut self, address: BusAddress, from: VolatileSlice<'_>) -> Result<(), DmaError> {
        self.transfer(address, from, DmaMap::WRITABLE)
    }

    fn read_words(&mut self, address: BusAddress, into: &mut [u64]) -> Result<(), DmaError> {
        if self.is_direct(address, size_of_val(into), DmaMap::READABLE) {
            return self.direct.read_words(address, into);
        }
        self.read(address, into.as_mut_bytes().into())
    }

    fn write_words(&mut self, address: BusAddress, from: &[u64]) -> Result<(), DmaError> {
        if self.is_direct(address, size_of_val(from), DmaMap::WRITABLE) {
            return self.direct.write_words(address, from);
        }
        self.write(address, from.to_vec().as_mut_bytes().into())
    }

    fn flush(&mut self) -> Result<(), DmaError> {
        self.direct.flush()
    }

    fn interrupt(&mut self, vector: InterruptVector) {
        let Some(eventfd) = self.triggers.get(&vector.index()) else { return };
        // The client chose the descriptor, and a write to one that is full could block.
        if poll(&mut [PollFd::new(eventfd.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1)
        {
            let _ = nix::unistd::write(eventfd, 1_u64.as_bytes());
        }
    }
}
