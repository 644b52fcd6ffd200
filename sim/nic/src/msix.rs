//! MSI-X: the table, its masks and the pending bits.
//!
//! A host that keeps the table itself, as VFIO does for its users, leaves the capability disabled.
//! Every vector then reaches it by number.

use huygens_cassini::InterruptVector;
use huygens_cassini::csr::management::{MSIX_PENDING, MSIX_TABLE};
use huygens_sim_host::Host;

use crate::Nic;
use crate::registers::Location;

/// The write that stands for an interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MsixMessage {
    /// Where it goes.
    pub address: u64,
    /// What is written.
    pub data: u32,
}

impl Nic {
    /// What the table says to send for `vector`, or `None` while MSI-X is disabled.
    pub fn msix_message(&self, vector: InterruptVector) -> Option<MsixMessage> {
        let entry = self.registers.get(MSIX_TABLE.at(vector.index()));
        let message = MsixMessage { address: entry.msg_addr(), data: entry.msg_data() };
        self.config.is_msix_enabled().then_some(message)
    }

    pub(crate) fn send_interrupts(&mut self, host: &mut impl Host) {
        let mut raised = std::mem::take(&mut self.interrupts);
        for vector in raised.drain(..) {
            if self.is_masked(vector) {
                self.set_pending(vector, true);
            } else if self.config.is_bus_master() {
                host.interrupt(vector);
            }
        }
        self.interrupts = raised;
    }

    pub(crate) fn follow_vector_mask(&mut self, at: Location, _: u64) {
        self.release_if_pending(InterruptVector::wrapping(at.entry));
    }

    pub(crate) fn release_pending_interrupts(&mut self) {
        if !self.registers.is_clear(MSIX_PENDING.index()) {
            for vector in (0..Self::VECTOR_COUNT).map(InterruptVector::wrapping) {
                self.release_if_pending(vector);
            }
        }
    }

    fn release_if_pending(&mut self, vector: InterruptVector) {
        let word = self.registers.get(MSIX_PENDING.at(vector.index() / 64)).pending();
        if word >> (vector.index() % 64) & 1 != 0 && !self.is_masked(vector) {
            self.set_pending(vector, false);
            self.interrupt(vector);
        }
    }

    fn is_masked(&self, vector: InterruptVector) -> bool {
        self.config.is_msix_enabled()
            && (self.config.masks_every_vector()
                || self.registers.get(MSIX_TABLE.at(vector.index())).vector_ctl_mask())
    }

    fn set_pending(&mut self, vector: InterruptVector, is_pending: bool) {
        let bit = 1 << (vector.index() % 64);
        self.registers.update(MSIX_PENDING.at(vector.index() / 64), |word| {
            word.with_pending(if is_pending { word.pending() | bit } else { word.pending() & !bit })
        });
    }
}

#[cfg(test)]
mod tests {
    use huygens_cassini::Chip;
    use huygens_cassini::bar::BarOffset;
    use huygens_cassini::pci::{self, ConfigOffset};
    use huygens_sim_host::DirectHost;

    use super::*;

    #[test]
    fn a_masked_vector_stays_pending_until_it_is_unmasked() {
        let (mut nic, mut host) = (Nic::new(Chip::Cassini1), DirectHost::default());
        let vector = InterruptVector::wrapping(65);
        let (entry, pending) = (0x5101_0000 + 65 * 16, BarOffset(0x5102_0008));
        nic.write_config(pci::COMMAND, pci::COMMAND_MEMORY_SPACE | pci::COMMAND_BUS_MASTER);
        assert_eq!(nic.msix_message(vector), None);
        nic.write_config(ConfigOffset(0xb2), 0x8000);
        nic.write_bytes(BarOffset(entry), &0xfee0_0018_u32.to_le_bytes());
        nic.write_bytes(BarOffset(entry + 8), &7_u32.to_le_bytes());

        nic.interrupt(vector);
        nic.send_interrupts(&mut host);
        assert_eq!((host.interrupts.len(), nic.read(pending)), (0, 0b10));

        nic.write_bytes(BarOffset(entry + 12), &[0; 4]);
        nic.send_interrupts(&mut host);
        assert_eq!((host.interrupts, nic.read(pending)), (vec![vector], 0));
        assert_eq!(nic.msix_message(vector), Some(MsixMessage { address: 0xfee0_0018, data: 7 }));
    }
}
