//! Creating and destroying counting events.

use std::sync::{Arc, Mutex};

use huygens_bus::{DmaAccess, DmaMapping, Memory, PAGE_BYTES, lock};
use huygens_cassini::CountingEventId;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::command_queues::{self as queues, CountingEventInit};

use crate::error::require;
use crate::hardware::{BRIEF, DRIVER_CONTEXT, Hardware};
use crate::rings::{CountingEvent, Doorbell};
use crate::{Device, Error, ResourceGroup};

/// A counting event in the NIC, for a caller that rings and reads it by other means. It is also
/// what a [`CountingEvent`] keeps alive.
#[derive(Debug)]
pub struct CountingEventEntry {
    id: CountingEventId,
    write_back: Mutex<Option<DmaMapping>>,
    group: ResourceGroup,
}

impl Device {
    /// How many triggered commands are waiting in the NIC.
    ///
    /// # Errors
    /// If the device has gone or failed.
    pub fn waiting_triggers(&self) -> Result<u16, Error> {
        self.hardware.check_usable()?;
        Ok(self.hardware.registers.read(queues::TRIGGERS_IN_USE.at(0_usize)).count())
    }
}

impl ResourceGroup {
    /// Creates a counting event at zero. Dropping it discards the commands that wait for it, and
    /// by then no other command or list entry may name it.
    ///
    /// # Errors
    /// If no counting event or memory is left.
    pub fn create_counting_event(&self) -> Result<CountingEvent, Error> {
        let (entry, hardware) = (self.create_counting_event_entry()?, self.hardware());
        let (id, write_back) = (entry.id, hardware.dma.allocate_unmapped(PAGE_BYTES)?);
        entry.set_write_back(write_back.clone())?;
        let page = Doorbell::new(Arc::clone(&hardware.bus.bar), BarOffset::counting_event(id));
        Ok(CountingEvent::new(id, write_back, page.keeping(Arc::new(entry))))
    }

    /// Like [`Self::create_counting_event`], with nowhere to be written back to yet.
    ///
    /// # Errors
    /// If no counting event is left.
    pub fn create_counting_event_entry(&self) -> Result<CountingEventEntry, Error> {
        let (hardware, registers) = (self.hardware(), &self.hardware().registers);
        hardware.check_usable()?;
        let id = hardware.pools.counting_events.take()?;
        let entry = CountingEventEntry { id, write_back: Mutex::new(None), group: self.clone() };
        // This causes a write-back, so it comes before there is a place for one.
        entry.shake_hands(hardware, CountingEventInit::new().with_init(true))?;
        registers.write(queues::COUNTING_EVENT_OWNER.at(id), |owner| owner.with_rgid(self.id()));
        registers.write(queues::COUNTING_EVENT_ENABLE.at(id), |enable| enable.with_ct_enable(true));
        registers.flush();
        Ok(entry)
    }
}

impl CountingEventEntry {
    /// How commands name it.
    pub fn id(&self) -> CountingEventId {
        self.id
    }

    /// From now on, the NIC copies it to the first word of `memory`, and to no earlier place.
    ///
    /// # Errors
    /// If that word is not aligned, or cannot be mapped.
    pub fn set_write_back(&self, memory: Memory) -> Result<(), Error> {
        let hardware = self.group.hardware();
        hardware.check_usable()?;
        require(!memory.words().is_empty(), || {
            format!("a counting event is written back to an aligned word, not to {memory:?}")
        })?;
        let word = hardware.dma.map(memory, DmaAccess::ReadWrite)?;
        let mut current = lock(&self.write_back);
        hardware.registers.write(queues::COUNTING_EVENT_WRITE_BACK.at(self.id), |place| {
            place.with_wb_mem_context(DRIVER_CONTEXT.get()).with_wb_mem_addr(word.address().0 >> 3)
        });
        hardware.registers.flush();
        *current = Some(word);
        Ok(())
    }

    fn shake_hands(&self, hardware: &Hardware, action: CountingEventInit) -> Result<(), Error> {
        let _handshake = lock(&hardware.handshake);
        hardware.registers.write(queues::COUNTING_EVENT_INIT, |_| action.with_ct_handle(self.id));
        hardware
            .wait_for_register(queues::COUNTING_EVENT_INIT, 10 * BRIEF, |init| !init.pending())?;
        hardware.registers.clear(queues::COUNTING_EVENT_INIT);
        Ok(())
    }

    fn destroy(&self, hardware: &Hardware) -> Result<(), Error> {
        let registers = &hardware.registers;
        registers.clear(queues::COUNTING_EVENT_WRITE_BACK.at(self.id));
        registers.clear(queues::COUNTING_EVENT_ENABLE.at(self.id));
        registers.clear(queues::COUNTING_EVENT_OWNER.at(self.id));
        registers.flush();
        self.shake_hands(hardware, CountingEventInit::new().with_cancel(true))
    }
}

impl Drop for CountingEventEntry {
    fn drop(&mut self) {
        let hardware = self.group.hardware();
        if hardware.tear_down("a counting event", || self.destroy(hardware)) {
            hardware.pools.counting_events.give_back(self.id);
        } else if let Ok(Some(word)) = self.write_back.get_mut() {
            word.retire_addresses();
        }
    }
}
