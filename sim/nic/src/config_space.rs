//! PCI configuration space: the ids, the command register, and two capabilities.

use huygens_cassini::Chip;
use huygens_cassini::pci::{self, ConfigOffset};

use crate::Nic;

const EXPRESS: u16 = 0x70;
const MSIX: u16 = 0xb0;
const DEVICE_CONTROL_2: ConfigOffset = ConfigOffset(EXPRESS + pci::EXPRESS_DEVICE_CONTROL_2);

#[derive(Debug)]
pub(crate) struct ConfigSpace {
    chip: Chip,
    command: u16,
    device_control_2: u16,
}

impl ConfigSpace {
    /// As firmware leaves it: the BAR answers, and bus mastering is off.
    pub(crate) fn new(chip: Chip) -> Self {
        Self { chip, command: pci::COMMAND_MEMORY_SPACE, device_control_2: 0 }
    }

    #[inline]
    pub(crate) fn decodes_memory(&self) -> bool {
        self.command & pci::COMMAND_MEMORY_SPACE != 0
    }

    #[inline]
    pub(crate) fn is_bus_master(&self) -> bool {
        self.command & pci::COMMAND_BUS_MASTER != 0
    }
}

impl Nic {
    /// Loads a word from configuration space.
    pub fn read_config(&self, offset: ConfigOffset) -> u16 {
        let config = &self.config;
        match offset {
            pci::VENDOR_ID => config.chip.pci_id().vendor,
            pci::DEVICE_ID => config.chip.pci_id().device,
            pci::COMMAND => config.command,
            pci::STATUS => pci::STATUS_CAPABILITIES,
            pci::FIRST_CAPABILITY => EXPRESS,
            ConfigOffset(EXPRESS) => MSIX << 8 | u16::from(pci::CAPABILITY_EXPRESS),
            DEVICE_CONTROL_2 => config.device_control_2,
            ConfigOffset(MSIX) => pci::CAPABILITY_MSIX.into(),
            ConfigOffset(control) if control == MSIX + 2 => Self::VECTOR_COUNT as u16 - 1,
            _ => 0,
        }
    }

    /// Stores a word to configuration space.
    pub fn write_config(&mut self, offset: ConfigOffset, value: u16) {
        match offset {
            pci::COMMAND => {
                self.config.command = value & (pci::COMMAND_MEMORY_SPACE | pci::COMMAND_BUS_MASTER);
            }
            DEVICE_CONTROL_2 => self.config.device_control_2 = value & pci::ATOMIC_REQUESTER_ENABLE,
            _ => {}
        }
    }
}
