//! Creating and destroying counting events.

use std::sync::Arc;

use huygens_bus::{DmaAccess, DmaMapping, PAGE_BYTES, lock};
use huygens_cassini::CountingEventId;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::command_queues::{self as queues, CountingEventInit};

use crate::hardware::{BRIEF, DRIVER_CONTEXT, Hardware};
use crate::rings::{CountingEvent, Doorbell};
use crate::{Error, ResourceGroup};

/// What a [`CountingEvent`] keeps alive.
#[derive(Debug)]
struct Entry {
    id: CountingEventId,
    write_back: DmaMapping,
    group: ResourceGroup,
}

impl ResourceGroup {
    /// Creates a counting event at zero. Dropping it discards the commands that wait for it, and
    /// by then no other command or list entry may name it.
    ///
    /// # Errors
    /// If no counting event or memory is left.
    pub fn create_counting_event(&self) -> Result<CountingEvent, Error> {
        let (hardware, registers) = (self.hardware(), &self.hardware().registers);
        hardware.check_usable()?;
        let write_back = hardware.dma.allocate(PAGE_BYTES, DmaAccess::ReadWrite)?;
        let id = hardware.pools.counting_events.take()?;
        let entry = Arc::new(Entry { id, write_back, group: self.clone() });
        entry.shake_hands(hardware, CountingEventInit::new().with_init(true))?;
        registers.write(queues::COUNTING_EVENT_OWNER.at(id), |owner| owner.with_rgid(self.id()));
        registers.write(queues::COUNTING_EVENT_ENABLE.at(id), |enable| enable.with_ct_enable(true));
        // Last, since the reset above causes a write-back.
        registers.write(queues::COUNTING_EVENT_WRITE_BACK.at(id), |place| {
            place
                .with_wb_mem_context(DRIVER_CONTEXT.get())
                .with_wb_mem_addr(entry.write_back.address().0 >> 3)
        });
        registers.flush();
        let page = Doorbell::new(Arc::clone(&hardware.bus.bar), BarOffset::counting_event(id));
        Ok(CountingEvent::new(id, entry.write_back.memory().clone(), page.keeping(entry)))
    }
}

impl Entry {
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

impl Drop for Entry {
    fn drop(&mut self) {
        let hardware = self.group.hardware();
        if hardware.tear_down("a counting event", || self.destroy(hardware)) {
            hardware.pools.counting_events.give_back(self.id);
        } else {
            self.write_back.retire_addresses();
        }
    }
}
