//! A host that pins pages as the kernel does, and tells when DMA goes through a stale mapping.
//!
//! Only memory that the program lends can go stale: the rest lives as long as its mapping. So only
//! that is really pinned, though all of it counts against the locked-memory limit.

mod locked_memory;
mod pins;

use std::collections::BTreeMap;
use std::io;

use huygens_bus::{
    BusAddress, BusError, DmaAccess, Finding, FindingKind, Findings, Memory, PAGE_BYTES,
    VolatileSlice,
};
use huygens_cassini::InterruptVector;
pub use locked_memory::LockLimit;
use locked_memory::LockedMemory;
use nix::errno::Errno;
use pins::{Pin, PinError, Pins, Place};

use crate::{DirectHost, DmaError, Host, HostSystem, IommuModel, TranslationAgent};

/// A program that writes its memory during a DMA makes the pin and the address differ for a
/// moment. Only a byte that differs this many times running, and never changes in the pin, counts.
const CONFIRMATIONS: usize = 64;

/// A host whose DMA goes to the pages that were there when the memory was mapped.
#[derive(Debug)]
pub struct StrictHost {
    core: DirectHost,
    locked_memory: LockedMemory,
    /// By the address of the first page.
    mappings: BTreeMap<u64, Mapping>,
    pins: Pins,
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
            pins: Pins::new().map_err(BusError::during("make a pipe"))?,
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
            let room = PAGE_BYTES - (address.0 % PAGE_BYTES as u64) as usize;
            let length = data.len().min(memory.len() - offset).min(room);
            let (head, tail) = data.split_at(length).map_err(|_| DmaError::Refused)?;
            if is_lent(memory) {
                let mut below = self.mappings.range_mut(..=address.0);
                let (_, mapping) = below.next_back().ok_or(DmaError::Refused)?;
                mapping.transfer(&mut self.pins, &self.findings, (memory, offset), head, access)?;
            } else if access == DmaAccess::Read {
                self.core.read(address, head)?;
            } else {
                self.core.write(address, head)?;
            }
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

impl Mapping {
    /// Moves bytes of one page, and then compares them with what the process has at their address.
    fn transfer(
        &mut self,
        pins: &mut Pins,
        findings: &Findings,
        (memory, offset): (&Memory, usize),
        data: VolatileSlice<'_>,
        access: DmaAccess,
    ) -> Result<(), DmaError> {
        let place = Place { memory, offset, pin: self.pin.as_ref() };
        let bytes = &mut [0; PAGE_BYTES][..data.len()];
        let (verb, moved) = if access == DmaAccess::Read {
            ("read", pins.read(place, bytes).map(|()| data.copy_from(bytes)))
        } else {
            data.copy_to(bytes);
            ("wrote", pins.write(place, bytes))
        };
        let evidence = match &moved {
            _ if self.is_reported => Ok(false),
            Ok(()) => differs_from_address(pins, place, bytes),
            Err(error) => Err(error.raw_os_error().map_or(Errno::EIO, Errno::from_raw).into()),
        };
        let symptom = match evidence {
            Ok(true) => Some("the process now has other bytes at that address"),
            Err(error) if error.raw_os_error() == Some(Errno::EFAULT as i32) => {
                Some("that address is no longer mapped")
            }
            Ok(false) | Err(_) => None,
        };
        if let Some(symptom) = symptom {
            self.is_reported = true;
            let detail = format!(
                "the NIC {verb} an old page at offset {offset}: {symptom}; close a region before its memory is freed, unmapped or replaced"
            );
            findings.report(Finding::new(FindingKind::StaleMapping, memory, detail));
        }
        moved.map_err(|_| DmaError::Refused)
    }
}

/// Whether the pin, which has just held `pinned`, and the address show different pages.
fn differs_from_address(pins: &mut Pins, place: Place<'_>, pinned: &[u8]) -> io::Result<bool> {
    if place.pin.is_none() {
        return Ok(false);
    }
    let (at_address, seen) = (Place { pin: None, ..place }, &mut [0; PAGE_BYTES][..pinned.len()]);
    pins.read(at_address, seen)?;
    if seen == pinned {
        return Ok(false);
    }
    let mut suspects: Vec<usize> = (0..pinned.len()).collect();
    for _ in 0..CONFIRMATIONS {
        suspects.retain(|&index| seen[index] != pinned[index]);
        pins.read(place, seen)?;
        suspects.retain(|&index| seen[index] == pinned[index]);
        if suspects.is_empty() {
            return Ok(false);
        }
        pins.read(at_address, seen)?;
    }
    Ok(true)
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
