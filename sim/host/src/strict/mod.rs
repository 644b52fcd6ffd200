//! A host that pins pages as the kernel does, and tells when DMA goes through a stale mapping.
//!
//! Only memory that the program lends can go stale: the rest lives as long as its mapping. So only
//! that is really pinned, though all of it counts against the locked-memory limit.

mod locked_memory;
mod pins;
mod staleness;

use std::collections::BTreeMap;

use huygens_bus::{BusAddress, BusError, DmaAccess, Findings, Memory, PAGE_BYTES, VolatileSlice};
use huygens_cassini::InterruptVector;
pub use locked_memory::LockLimit;
use locked_memory::LockedMemory;
use nix::errno::Errno;
use pins::{PIECE_BYTES, Pin, PinError, Pins, Place};
use staleness::find_stale_page;

use crate::{DirectHost, DmaError, Host, HostSystem, IommuModel, TranslationAgent};

/// A host whose DMA goes to the pages that were there when the memory was mapped.
#[derive(Debug)]
pub struct StrictHost {
    core: DirectHost,
    locked_memory: LockedMemory,
    /// By the address of the first page.
    mappings: BTreeMap<u64, Mapping>,
    pins: Pins,
    /// The bytes of one copy.
    staging: Vec<u8>,
    findings: Findings,
}

#[derive(Debug)]
struct Mapping {
    charged_bytes: u64,
    pin: Option<Pin>,
    /// One finding says all there is to say of a mapping.
    is_reported: bool,
}

impl StrictHost {
    /// A host with nothing mapped.
    ///
    /// # Errors
    /// If the process is out of descriptors.
    pub fn new(iommu: IommuModel, limit: LockLimit, findings: Findings) -> Result<Self, BusError> {
        Ok(Self {
            core: DirectHost::new(iommu),
            locked_memory: LockedMemory::new(limit),
            mappings: BTreeMap::new(),
            pins: Pins::new()?,
            staging: vec![0; PIECE_BYTES],
            findings,
        })
    }

    /// Whether this process can pin a page, without which stale mappings go unseen.
    pub fn can_pin() -> bool {
        let (Ok(mut pins), Ok(page)) = (Pins::new(), Memory::zeroed(PAGE_BYTES)) else {
            return false;
        };
        pins.pin(&page).map(|pin| pins.unpin(pin)).is_ok()
    }

    /// Refuses what VFIO would, and does without a pin where only `io_uring` refuses.
    fn pin(&mut self, memory: &Memory, access: DmaAccess) -> Result<Option<Pin>, BusError> {
        if !is_lent(memory) {
            return Ok(None);
        }
        let reason = match self.pins.pin(memory) {
            Ok(pin) => return Ok(Some(pin)),
            Err(PinError::NoRing(cause)) => format!("io_uring is not available: {cause}"),
            Err(PinError::Refused(cause)) => match cause.raw_os_error().map(Errno::from_raw) {
                Some(Errno::EFAULT) if access == DmaAccess::ReadWrite => {
                    return Err(unpinnable(memory));
                }
                Some(Errno::EFAULT) => "io_uring pins only memory that can be written".into(),
                Some(Errno::ENOMEM) => "this user's pins have reached `ulimit -l`".into(),
                _ => format!("io_uring refused it: {cause}"),
            },
        };
        if !pins::is_accessible(memory, access) {
            return Err(unpinnable(memory));
        }
        self.findings.note_unchecked(&format!(
            "strict mode cannot pin some memory, and will not see its pages being replaced ({reason})"
        ));
        Ok(None)
    }

    fn admit(&mut self, memory: &Memory, access: DmaAccess) -> Result<Mapping, BusError> {
        let page_bytes = self.core.iommu.limits().page_bytes;
        let charged_bytes = if memory.is_peer() { 0 } else { memory.covering_bytes(page_bytes) };
        if let Err(over_limit) = self.locked_memory.charge(charged_bytes) {
            // The kernel charges for a page only once it has pinned it.
            let first_byte = memory.part(0, 1).filter(is_lent);
            let is_refused = first_byte.is_some_and(|byte| !pins::is_accessible(&byte, access));
            return Err(if is_refused { unpinnable(memory) } else { over_limit });
        }
        let pin =
            self.pin(memory, access).inspect_err(|_| self.locked_memory.refund(charged_bytes))?;
        Ok(Mapping { charged_bytes, pin, is_reported: false })
    }

    /// Reads memory into `data` if `access` is [`DmaAccess::Read`], and else writes it.
    fn transfer(
        &mut self,
        mut address: BusAddress,
        mut data: VolatileSlice<'_>,
        access: DmaAccess,
    ) -> Result<(), DmaError> {
        while !data.is_empty() {
            let (memory, offset) =
                self.core.iommu.resolve(address, access).ok_or(DmaError::Refused)?;
            let mut length = data.len().min(memory.len() - offset);
            if is_lent(memory) {
                let mut below = self.mappings.range_mut(..=address.0);
                let (_, mapping) = below.next_back().ok_or(DmaError::Refused)?;
                let place = Place { memory, offset, pin: mapping.pin.as_ref() };
                length = length.min(self.pins.reach(place));
                let bytes = &mut self.staging[..length];
                let (verb, moved) = if access == DmaAccess::Read {
                    ("read", self.pins.read(place, bytes).map(|()| data.copy_from(bytes)))
                } else {
                    data.copy_to(bytes);
                    ("wrote", self.pins.write(place, bytes))
                };
                if !mapping.is_reported
                    && let Some(stale) = find_stale_page(&mut self.pins, place, bytes, &moved)
                {
                    mapping.is_reported = true;
                    self.findings.report(stale.finding(memory, verb));
                }
                moved.map_err(|_| DmaError::Refused)?;
            } else {
                let head = data.subslice(0, length).map_err(|_| DmaError::Refused)?;
                match access {
                    DmaAccess::Read => self.core.read(address, head)?,
                    DmaAccess::ReadWrite => self.core.write(address, head)?,
                }
            }
            let tail = data.offset(length).map_err(|_| DmaError::Refused)?;
            (address, data) = (address.offset(length as u64), tail);
        }
        Ok(())
    }
}

fn unpinnable(memory: &Memory) -> BusError {
    BusError::Unpinnable { address: memory.address(), bytes: memory.len() }
}

/// Whether the program may unmap it at any time, so that only the kernel can touch it safely.
fn is_lent(memory: &Memory) -> bool {
    memory.is_borrowed() && !memory.is_peer()
}

/// Words are rings and tables, which the driver owns.
impl Host for StrictHost {
    fn read(&mut self, address: BusAddress, into: VolatileSlice<'_>) -> Result<(), DmaError> {
        self.transfer(address, into, DmaAccess::Read)
    }

    fn write(&mut self, address: BusAddress, from: VolatileSlice<'_>) -> Result<(), DmaError> {
        self.transfer(address, from, DmaAccess::ReadWrite)
    }

    fn read_words(&mut self, address: BusAddress, into: &mut [u64]) -> Result<(), DmaError> {
        self.core.read_words(address, into)
    }

    fn write_words(&mut self, address: BusAddress, from: &[u64]) -> Result<(), DmaError> {
        self.core.write_words(address, from)
    }

    fn flush(&mut self) -> Result<(), DmaError> {
        self.core.flush()
    }

    fn interrupt(&mut self, vector: InterruptVector) {
        self.core.interrupt(vector);
    }

    /// ATS follows the process's own page tables, so it pins nothing and cannot go stale.
    fn translation_agent(&mut self) -> Option<&mut dyn TranslationAgent> {
        self.core.translation_agent()
    }
}

impl HostSystem for StrictHost {
    fn core(&mut self) -> &mut DirectHost {
        &mut self.core
    }

    /// As in the kernel, the addresses are judged before the memory is.
    fn map(
        &mut self,
        address: BusAddress,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<(), BusError> {
        self.core.map(address, memory, access)?;
        match self.admit(memory, access) {
            Ok(mapping) => {
                self.mappings.insert(address.0, mapping);
                Ok(())
            }
            Err(error) => {
                let page_bytes = self.core.iommu.limits().page_bytes;
                self.core.unmap(address, memory.covering_bytes(page_bytes))?;
                Err(error)
            }
        }
    }

    fn unmap(&mut self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        self.core.unmap(address, bytes)?;
        if let Some(Mapping { charged_bytes, pin, .. }) = self.mappings.remove(&address.0) {
            self.locked_memory.refund(charged_bytes);
            if let Some(pin) = pin {
                self.pins.unpin(pin);
            }
        }
        Ok(())
    }
}
