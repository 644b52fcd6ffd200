//! The last stage of a NIC's write, where it meets the storage.

use huygens_bus::{BusAddress, BusError, DmaAccess, Memory, VolatileSlice};
use huygens_cassini::InterruptVector;

use super::{Loss, Storage};
use crate::{
    DirectHost, DmaError, Host, HostSystem, Invalidation, Posted, TranslatedPage, TranslationAgent,
    VirtualPage, WriteTarget,
};

/// A host that shows its [`Storage`] each data write as it becomes visible.
#[derive(Debug)]
pub struct Steering {
    host: DirectHost,
    storage: Storage,
}

impl Steering {
    /// The stage, in front of `host`.
    pub fn new(host: DirectHost, storage: Storage) -> Self {
        Self { host, storage }
    }

    /// Where in the process a write goes. The NIC splits its writes at the ends of pages.
    fn address_in_process(&mut self, target: WriteTarget) -> Option<u64> {
        if target.is_translated {
            return self.host.address_spaces.address_in_process(target.address);
        }
        let (memory, offset) = self.host.iommu.resolve(target.address, DmaAccess::ReadWrite)?;
        Some(memory.address() + offset as u64)
    }

    fn note_landing(&mut self, address: BusAddress, is_translated: bool, length: usize) {
        if length > 0
            && let Some(address) = self.address_in_process(WriteTarget { address, is_translated })
        {
            self.storage.note_landing(address, length);
        }
    }
}

impl Posted<Steering> {
    /// Fails the power of every stage, and says what the storage lost, earliest stage first.
    pub fn cut_power(&mut self) -> Vec<Loss> {
        let never_landed = self.interrupt_landing();
        let steering = &mut self.host;
        let posted = never_landed.iter().filter_map(|write| {
            let address = steering.address_in_process(write.target)?;
            steering.storage.note_lost_posting(address, write.bytes.len())
        });
        let mut losses: Vec<_> = posted.collect();
        losses.extend(steering.storage.cut_power());
        losses
    }

    /// Ends the process and leaves the power on, so that what was posted still lands.
    pub fn end_process(&mut self) {
        // Nothing behind this stage makes a write wait.
        let _ = self.flush();
        self.host.storage.end_process();
    }
}

impl Host for Steering {
    fn read(&mut self, address: BusAddress, into: VolatileSlice<'_>) -> Result<(), DmaError> {
        self.host.read(address, into)
    }

    fn write(&mut self, address: BusAddress, from: VolatileSlice<'_>) -> Result<(), DmaError> {
        self.host.write(address, from)?;
        self.note_landing(address, false, from.len());
        Ok(())
    }

    fn read_words(&mut self, address: BusAddress, into: &mut [u64]) -> Result<(), DmaError> {
        self.host.read_words(address, into)
    }

    fn write_words(&mut self, address: BusAddress, from: &[u64]) -> Result<(), DmaError> {
        self.host.write_words(address, from)
    }

    fn flush(&mut self) -> Result<(), DmaError> {
        self.host.flush()
    }

    fn interrupt(&mut self, vector: InterruptVector) {
        self.host.interrupt(vector);
    }

    fn translation_agent(&mut self) -> Option<&mut dyn TranslationAgent> {
        self.host.translation_agent()?;
        Some(self)
    }
}

impl TranslationAgent for Steering {
    fn translate(&mut self, page: VirtualPage) -> Result<Option<TranslatedPage>, DmaError> {
        self.host.address_spaces.translate(page)
    }

    fn request_page(&mut self, page: VirtualPage) -> Result<(), DmaError> {
        self.host.address_spaces.request_page(page)
    }

    fn read_translated(
        &mut self,
        address: BusAddress,
        into: VolatileSlice<'_>,
    ) -> Result<(), DmaError> {
        self.host.address_spaces.read_translated(address, into)
    }

    fn write_translated(
        &mut self,
        address: BusAddress,
        from: VolatileSlice<'_>,
    ) -> Result<(), DmaError> {
        self.host.address_spaces.write_translated(address, from)?;
        self.note_landing(address, true, from.len());
        Ok(())
    }

    fn take_invalidation(&mut self) -> Option<Invalidation> {
        self.host.address_spaces.take_invalidation()
    }

    fn complete_invalidation(&mut self, tag: u64) -> Result<(), DmaError> {
        self.host.address_spaces.complete_invalidation(tag)
    }
}

impl HostSystem for Steering {
    fn core(&mut self) -> &mut DirectHost {
        &mut self.host
    }

    fn map(
        &mut self,
        address: BusAddress,
        memory: &Memory,
        access: DmaAccess,
    ) -> Result<(), BusError> {
        self.host.map(address, memory, access)
    }

    fn unmap(&mut self, address: BusAddress, bytes: u64) -> Result<(), BusError> {
        self.host.unmap(address, bytes)
    }
}
