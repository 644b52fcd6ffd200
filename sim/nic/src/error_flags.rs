//! Every block's error flags, and the interrupts that they raise.

use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::errors::{self, ErrorFlag, ErrorWord};
use huygens_cassini::csr::{Block, CatalogIndex};

use crate::Nic;
use crate::registers::Location;

impl Nic {
    #[cold]
    pub(crate) fn raise(&mut self, flag: ErrorFlag) {
        let Some(at) = self.registers.locate(flag.word) else { return };
        let old = self.registers.word(at);
        if old >> flag.bit & 1 == 0 {
            self.registers.set_word(at, old | 1 << flag.bit);
            if let Some(word) = errors::words(self.chip).find(|word| word.flags == flag.word) {
                self.interrupt_if_unmasked(word, 1 << flag.bit);
            }
        }
    }

    /// Something read RAM that has not been written since reset.
    pub(crate) fn report_corrupt(&mut self, table: CatalogIndex) {
        self.raise(match table.info().block() {
            Some(Block::PortalLookup) => errors::LOOKUP_TABLE_CORRUPT,
            Some(Block::TranslationUnit) => errors::CONTEXT_TABLE_CORRUPT,
            Some(Block::ListEngine) => errors::PORTAL_TABLE_CORRUPT,
            Some(Block::EventEngine) => errors::EVENT_TABLE_CORRUPT,
            Some(Block::MessageState) => errors::MESSAGE_TABLE_CORRUPT,
            Some(Block::PacketTracking) => {
                self.chip.choose(errors::PACKET_TABLE_CORRUPT_1, errors::PACKET_TABLE_CORRUPT_2)
            }
            _ => errors::QUEUE_TABLE_CORRUPT,
        });
    }

    /// Software stored to a word of flags, to its clear register, or to its mask.
    pub(crate) fn control_error_flags(&mut self, at: Location, value: u64) {
        let offset = at.table.info().offset.word(at.word);
        let is_meant = |word: &ErrorWord| [word.flags, word.clear, word.mask].contains(&offset);
        let Some(word) = errors::words(self.chip).find(is_meant) else { return };
        let Some(flags) = self.registers.locate(word.flags) else { return };
        let raised = self.registers.word(flags);
        if offset == word.clear {
            self.registers.set_word(flags, raised & !value);
        } else {
            self.interrupt_if_unmasked(word, raised);
        }
    }

    fn interrupt_if_unmasked(&mut self, word: ErrorWord, raised: u64) {
        if raised & !self.word_at(word.mask) != 0
            && let Some(block) = Block::containing(word.flags)
        {
            self.interrupt(block.error_vector());
        }
    }

    fn word_at(&mut self, offset: BarOffset) -> u64 {
        self.registers.locate(offset).map_or(0, |at| self.registers.word(at))
    }
}
