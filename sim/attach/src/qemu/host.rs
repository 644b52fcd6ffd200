//! The guest as the NIC's host: its memory behind its IOMMU, and its CPUs' interrupts.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use huygens_bus::{BusAddress, DmaAccess, PAGE_BYTES, VolatileSlice};
use huygens_cassini::InterruptVector;
use huygens_sim_host::{DmaError, Host, store_bytes};
use huygens_sim_nic::Nic;

use super::qtest::Qtest;
use super::ram::GuestRam;
use super::{SLOT, vtd};

/// The IOMMU's two table registers, which Linux sets once, before any device is a bus master.
#[derive(Clone, Copy, Debug)]
struct Tables {
    root: u64,
    interrupts: u64,
}

#[derive(Debug)]
pub(super) struct GuestHost {
    pub(super) ram: GuestRam,
    qtest: Qtest,
    tables: Option<Tables>,
    raised: Vec<InterruptVector>,
    /// Why the tables could not be found during a DMA, which has no way to say so.
    failure: Option<io::Error>,
}

impl GuestHost {
    pub(super) fn new(qtest: Qtest) -> Self {
        Self { ram: GuestRam::default(), qtest, tables: None, raised: Vec::new(), failure: None }
    }

    pub(super) fn follow_machine_reset(&mut self) {
        self.tables = None;
        self.raised.clear();
    }

    /// Sends the interrupts that the last step raised, and reports what went wrong in it.
    pub(super) fn finish_step(&mut self, nic: &Nic) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        while let Some(vector) = self.raised.pop() {
            let table = self.tables()?.interrupts;
            let message = nic.msix_message(vector);
            if let Some(message) = message.and_then(|sent| vtd::remap(&self.ram, table, sent)) {
                self.qtest.write_u32(message.address, message.data)?;
            }
        }
        Ok(())
    }

    fn tables(&mut self) -> io::Result<Tables> {
        if let Some(tables) = self.tables {
            return Ok(tables);
        }
        Ok(*self.tables.insert(Tables {
            root: self.qtest.read_u64(vtd::ROOT_TABLE_REGISTER)?,
            interrupts: self.qtest.read_u64(vtd::INTERRUPT_TABLE_REGISTER)?,
        }))
    }

    fn translate(&mut self, address: BusAddress, access: DmaAccess) -> Result<u64, DmaError> {
        let tables = self.tables().map_err(|error| self.failure = Some(error)).ok();
        tables
            .and_then(|tables| vtd::translate(&self.ram, tables.root, SLOT, address, access))
            .ok_or(DmaError::Refused)
    }

    /// Calls `copy` with guest memory and the matching part of `data`, once for each page.
    fn for_each_page(
        &mut self,
        address: BusAddress,
        data: VolatileSlice<'_>,
        access: DmaAccess,
        copy: impl Fn(VolatileSlice<'_>, VolatileSlice<'_>),
    ) -> Result<(), DmaError> {
        let mut done = 0;
        while done < data.len() {
            let physical = self.translate(address.offset(done as u64), access)?;
            let length = (data.len() - done).min(PAGE_BYTES - physical as usize % PAGE_BYTES);
            let memory = self.ram.bytes(physical, length).ok_or(DmaError::Refused)?;
            copy(memory, data.subslice(done, length).map_err(|_| DmaError::Refused)?);
            done += length;
        }
        Ok(())
    }

    fn word(
        &mut self,
        first: BusAddress,
        index: usize,
        access: DmaAccess,
    ) -> Result<&AtomicU64, DmaError> {
        let physical = self.translate(first.offset(8 * index as u64), access)?;
        self.ram.word(physical).ok_or(DmaError::Refused)
    }
}

impl Host for GuestHost {
    fn read(&mut self, address: BusAddress, into: VolatileSlice<'_>) -> Result<(), DmaError> {
        self.for_each_page(address, into, DmaAccess::Read, |memory, into| {
            memory.copy_to_volatile_slice(into);
        })
    }

    fn write(&mut self, address: BusAddress, from: VolatileSlice<'_>) -> Result<(), DmaError> {
        // Pairs with the acquire load of whoever watches this memory.
        fence(Release);
        self.for_each_page(address, from, DmaAccess::ReadWrite, store_bytes)
    }

    fn read_words(&mut self, address: BusAddress, into: &mut [u64]) -> Result<(), DmaError> {
        for (index, value) in into.iter_mut().enumerate() {
            *value = self.word(address, index, DmaAccess::Read)?.load(Acquire);
        }
        Ok(())
    }

    fn write_words(&mut self, address: BusAddress, from: &[u64]) -> Result<(), DmaError> {
        for (index, &value) in from.iter().enumerate() {
            self.word(address, index, DmaAccess::ReadWrite)?.store(value, Release);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), DmaError> {
        fence(SeqCst);
        Ok(())
    }

    fn interrupt(&mut self, vector: InterruptVector) {
        self.raised.push(vector);
    }
}
