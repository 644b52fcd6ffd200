//! The link, as far as whether it is up. It needs no training, and has no speed.

use huygens_cassini::csr::network_interface::{LINK_STATUS_1, LINK_STATUS_2};
use huygens_cassini::csr::outbound_engine::SOURCE_NODE;
use huygens_cassini::{Chip, NodeId};

use crate::{Defect, Nic};

impl Nic {
    pub(crate) fn show_link_status(&mut self) {
        let is_down = self.defects.has(Defect::LinkDown);
        let has_errors = self.defects.has(Defect::SymbolErrors);
        macro_rules! show {
            ($register:expr) => {
                self.registers.update($register, |status| {
                    status
                        .with_align_status(!is_down)
                        .with_fault(is_down)
                        .with_local_fault(is_down)
                        .with_hi_ser(has_errors)
                })
            };
        }
        if self.chip == Chip::Cassini1 { show!(LINK_STATUS_1) } else { show!(LINK_STATUS_2) }
    }

    /// Whether a packet for `node` would be lost on its way out.
    #[inline]
    pub(crate) fn is_cut_off_from(&self, node: NodeId) -> bool {
        self.defects.has(Defect::LinkDown)
            || self.defects.has(Defect::LoopbackOnly)
                && node != self.registers.get(SOURCE_NODE).nid()
    }
}
