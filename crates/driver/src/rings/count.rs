//! Using a counting event: its doorbells, and the word to which the NIC copies it.

use std::sync::atomic::Ordering::Acquire;

use huygens_bus::Memory;
use huygens_cassini::bar::{BarOffset, CountingDoorbell};
use huygens_cassini::command::CountWriteBack;
use huygens_cassini::{CountingEventId, Layout};

use super::Doorbell;

/// Two counts inside the NIC, of successes and of failures. Clones refer to the same one.
#[derive(Clone, Debug)]
pub struct CountingEvent {
    id: CountingEventId,
    write_back: Memory,
    page: Doorbell,
}

impl CountingEvent {
    /// `write_back` starts with the aligned word to which the NIC copies it.
    pub fn new(id: CountingEventId, write_back: Memory, page: Doorbell) -> Self {
        Self { id, write_back, page }
    }

    /// How commands name it.
    pub fn id(&self) -> CountingEventId {
        self.id
    }

    /// Stores `value` to one of its doorbells.
    pub fn ring(&self, doorbell: CountingDoorbell, value: u64) {
        self.page.bar.write(BarOffset(self.page.offset.0 + doorbell as u32), value);
    }

    /// The copy, if the NIC has written one since the last call. It does on a GET command, a
    /// failure, a clear and a triggered event, and not on a success.
    pub fn take_write_back(&self) -> Option<CountWriteBack> {
        let copy = CountWriteBack::from_words(&[self.write_back.words().first()?.swap(0, Acquire)]);
        copy.ct_writeback().then_some(copy)
    }
}
