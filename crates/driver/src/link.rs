//! The state of the link. The driver does not train it: that needs firmware which is not public.

use huygens_bus::Bus;
use huygens_cassini::csr::RegisterInfo;
use huygens_cassini::csr::network_interface::{
    LINK_STATUS_1, LINK_STATUS_2, LinkStatus1, LinkStatus2,
};
use huygens_cassini::{Chip, Layout};

/// What the receiving side of the port reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// Its lanes are not aligned, so nothing arrives.
    Down,
    /// It is aligned, but has a fault or a high rate of symbol errors.
    Faulty,
    /// It is aligned, and has no fault.
    Up,
}

impl LinkState {
    /// Reads it from a NIC that is out of reset.
    pub fn read(bus: &Bus, chip: Chip) -> Self {
        Self::of(chip, bus.bar.read(Self::register(chip).offset))
    }

    /// The register whose first word tells it.
    pub fn register(chip: Chip) -> &'static RegisterInfo {
        chip.choose(LINK_STATUS_1.info(), LINK_STATUS_2.info())
    }

    /// What that word says.
    pub fn of(chip: Chip, word: u64) -> Self {
        let (first, second) = (LinkStatus1::from_words(&[word]), LinkStatus2::from_words(&[word]));
        match chip.choose(
            [first.align_status(), first.fault(), first.local_fault(), first.hi_ser()],
            [second.align_status(), second.fault(), second.local_fault(), second.hi_ser()],
        ) {
            [false, ..] => Self::Down,
            [true, false, false, false] => Self::Up,
            [true, ..] => Self::Faulty,
        }
    }
}
