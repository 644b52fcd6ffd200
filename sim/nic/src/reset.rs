//! The management block: identity, function reset and warm reset.

use huygens_cassini::Layout;
use huygens_cassini::csr::{
    Block, Register, command_queues, event_engine, list_engine, management, outbound_engine,
    portal_lookup, translation_unit,
};

use crate::registers::Location;
use crate::{Blocks, Defect, Nic};

impl Nic {
    /// A function-level reset: the NIC is as it was at power-on, and does no more DMA.
    pub fn reset_function(&mut self) {
        self.config.reset(self.chip);
        self.registers.reset(|_| true);
        self.readiness = None;
        self.interrupts.clear();
        self.reset_blocks();
        self.identify_itself();
    }

    /// A warm reset that software did not ask for.
    pub fn pulse_reset(&mut self) {
        self.registers.reset(Block::is_warm_reset);
        self.readiness = None;
        self.reset_blocks();
        self.finish_initialising();
    }

    /// Takes it off its bus for good, as a card that is pulled out.
    pub fn vanish(&mut self) {
        self.reset_function();
        self.config.vanish();
    }

    fn reset_blocks(&mut self) {
        self.blocks = Blocks { tracking: self.blocks.tracking.next_life(), ..Blocks::default() };
    }

    pub(crate) fn identify_itself(&mut self) {
        let id = self.chip.pci_id();
        let revision =
            if self.defects.has(Defect::UnknownRevision) { 9 } else { self.chip.choose(2, 1) };
        if self.defects.has(Defect::NoMsix) {
            self.config.unlist_msix();
        }
        self.registers.update(management::REVISION, |identity| {
            identity.with_vendor_id(id.vendor).with_device_id(id.device).with_rev(revision)
        });
    }

    pub(crate) fn is_in_reset(&self) -> bool {
        self.registers.get(event_engine::INIT_DONE).warm_reset()
    }

    /// What each of the ten lines resets is not public, so any of them resets everything. It
    /// does so on both edges, so that nothing stored during the reset outlasts it.
    pub(crate) fn follow_reset_lines(&mut self, _: Location, value: u64) {
        let is_held = management::Reset::from_words(&[value]).holds_warm_reset();
        if is_held != self.is_in_reset() {
            self.registers.reset(Block::is_warm_reset);
            self.reset_blocks();
        }
        if !is_held {
            self.finish_initialising();
        }
    }

    fn finish_initialising(&mut self) {
        let done: [(Register<u64>, u64); 6] = [
            (translation_unit::INIT_DONE.viewed_as(), 0b111),
            (command_queues::INIT_DONE.viewed_as(), 0b11),
            (list_engine::INIT_DONE.viewed_as(), 0b1_1111),
            (outbound_engine::INIT_DONE.viewed_as(), 1),
            (portal_lookup::INIT_DONE.viewed_as(), 1),
            (event_engine::INIT_DONE.viewed_as(), 1),
        ];
        for (register, value) in done {
            self.registers.set(register, value);
        }
        if self.defects.has(Defect::StuckInReset) {
            self.registers.clear(list_engine::INIT_DONE.index());
        }
        self.show_link_status();
    }
}
