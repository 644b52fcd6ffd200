//! Typed access to the control and status registers.

use std::sync::{Arc, Mutex};

use huygens_bus::{Bar, lock};
use huygens_cassini::Layout;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::shared::{ShadowAction, shadow_action_for};
use huygens_cassini::csr::{Register, RegisterInfo};

/// Stores are handed to the backend in runs of this many.
const STORES_PER_BURST: usize = 256;

#[derive(Debug)]
pub(crate) struct Registers {
    bar: Arc<dyn Bar>,
    /// Held across each sequence that uses a shadow buffer or changes part of a word. Nothing
    /// waits while holding it.
    sequence: Mutex<()>,
}

impl Registers {
    pub(crate) fn new(bar: Arc<dyn Bar>) -> Self {
        Self { bar, sequence: Mutex::new(()) }
    }

    /// Reads word by word, so a wide entry that the hardware is changing may come out torn.
    pub(crate) fn read<L: Layout>(&self, register: Register<L>) -> L {
        L::from_fn(|word| self.bar.read(register.offset().word(word)))
    }

    /// Writes the fields that `fill` sets, and zeros in the rest.
    pub(crate) fn write<L: Layout>(&self, register: Register<L>, fill: impl FnOnce(L) -> L) {
        for (word, &value) in fill(L::ZERO).words().iter().enumerate() {
            self.bar.write(register.offset().word(word), value);
        }
    }

    pub(crate) fn clear<L: Layout>(&self, register: Register<L>) {
        self.write(register, |zero| zero);
    }

    /// Changes the fields that `change` sets, and keeps the rest.
    pub(crate) fn modify<L: Layout>(&self, register: Register<L>, change: impl FnOnce(L) -> L) {
        let _sequence = lock(&self.sequence);
        self.write(register, |_| change(self.read(register)));
    }

    /// Writes the same one-word value to every entry of a table.
    pub(crate) fn write_each<L: Layout>(&self, table: Register<L>, fill: impl FnOnce(L) -> L) {
        self.fill(table.info(), fill(L::ZERO).words());
    }

    /// Writes a wide entry so that the hardware never sees half of it.
    pub(crate) fn shadow_write<L: Layout>(&self, register: Register<L>, fill: impl FnOnce(L) -> L) {
        self.write_through_shadow(
            fill(L::ZERO).words(),
            register.offset(),
            [register.offset()].into_iter(),
        );
    }

    /// Reads a wide entry as it is at one moment.
    pub(crate) fn shadow_read<L: Layout>(&self, register: Register<L>) -> L {
        let _sequence = lock(&self.sequence);
        let action = shadow_action_for(register.offset());
        self.bar.write(action, ShadowAction::reading(register.offset()).words()[0]);
        L::from_fn(|word| self.bar.read(action.word(1 + word)))
    }

    /// Writes `words` to every entry of a table, through the shadow buffer if there are several.
    pub(crate) fn fill(&self, table: &RegisterInfo, words: &[u64]) {
        let entries = (0..table.entries).map(|entry| table.entry_offset(entry));
        match *words {
            [word] => self.burst(entries.map(|entry| (entry, word))),
            _ => self.write_through_shadow(words, table.offset, entries),
        }
    }

    fn write_through_shadow(
        &self,
        words: &[u64],
        table: BarOffset,
        entries: impl Iterator<Item = BarOffset>,
    ) {
        let _sequence = lock(&self.sequence);
        let action = shadow_action_for(table);
        let buffer = words.iter().enumerate().map(|(word, &value)| (action.word(1 + word), value));
        self.burst(
            buffer.chain(entries.map(|entry| (action, ShadowAction::writing(entry).words()[0]))),
        );
    }

    fn burst(&self, stores: impl Iterator<Item = (BarOffset, u64)>) {
        let (mut run, mut length) = ([(BarOffset(0), 0); STORES_PER_BURST], 0);
        stores.for_each(|store| {
            run[length] = store;
            length = (length + 1) % STORES_PER_BURST;
            if length == 0 {
                self.bar.write_all(&run);
            }
        });
        self.bar.write_all(&run[..length]);
    }

    /// Returns once every earlier store has reached the device.
    pub(crate) fn flush(&self) {
        self.bar.flush();
    }
}
