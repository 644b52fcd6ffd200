//! PCI configuration space: the header, BAR 0, and the PCI Express and MSI-X capabilities.

use huygens_cassini::csr::management;
use huygens_cassini::pci::{self, ConfigOffset};
use huygens_cassini::{Chip, bar};

use crate::Nic;

const CLASS: u16 = 0x08;
const ETHERNET_CONTROLLER: u32 = 0x0200_0000;
const CACHE_LINE_SIZE: u16 = 0x0c;
const BAR_0: u16 = 0x10;
const BAR_IS_64_BIT_PREFETCHABLE: u32 = 0b1100;
const INTERRUPT_LINE: u16 = 0x3c;
/// Memory space, bus mastering, the two error enables, and legacy interrupts off.
const COMMAND_BITS: u32 = 0x0546;

const EXPRESS: u16 = 0x70;
const EXPRESS_VERSION_2_ENDPOINT: u32 = 2 << 16;
const CAN_RESET_FUNCTION: u32 = 1 << 28;
const DEVICE_CONTROL: u16 = EXPRESS + 0x08;
/// Relaxed ordering, no snoop, and reads of 512 bytes.
const DEVICE_CONTROL_AT_RESET: u32 = 0x2810;
const RESET_FUNCTION: u16 = 1 << 15;
const SIXTEEN_LANES: u32 = 16 << 4;

const MSIX: u16 = 0xb0;
const MSIX_CONTROL: u16 = MSIX + 2;
const MSIX_ENABLE: u16 = 1 << 15;
const MSIX_FUNCTION_MASK: u16 = 1 << 14;

const ENHANCED_ALLOCATION: u16 = 0xc0;
/// The capability's id, and one entry.
const ENHANCED_ALLOCATION_HEADER: u32 = 0x0001_0014;
/// Enabled, for BAR 0, prefetchable memory, with three more words.
const ENHANCED_ALLOCATION_ENTRY: u32 = 0x80ff_0103;
const BASE_IS_64_BIT: u32 = 1 << 1;

#[derive(Debug)]
pub(crate) struct ConfigSpace {
    bytes: [u8; Nic::CONFIG_BYTES],
    /// The bits that software can change.
    writable: [u8; Nic::CONFIG_BYTES],
    fixed_bar: Option<u32>,
    /// The function has left its bus.
    is_gone: bool,
}

impl ConfigSpace {
    /// As firmware leaves it: the BAR answers, and bus mastering is off.
    pub(crate) fn new(chip: Chip, fixed_bar: Option<u32>) -> Self {
        let zeros = [0; Nic::CONFIG_BYTES];
        let mut space = Self { bytes: zeros, writable: zeros, fixed_bar, is_gone: false };
        space.define_header(chip);
        space.define_express(chip);
        space.define_msix(fixed_bar.map_or(0, |_| ENHANCED_ALLOCATION));
        let offset_bits = (bar::SIZE - 1) as u32;
        if let Some(base) = fixed_bar {
            space.define(ENHANCED_ALLOCATION, ENHANCED_ALLOCATION_HEADER, 0);
            space.define(ENHANCED_ALLOCATION + 4, ENHANCED_ALLOCATION_ENTRY, 0);
            space.define(ENHANCED_ALLOCATION + 8, base | BASE_IS_64_BIT, 0);
            space.define(ENHANCED_ALLOCATION + 12, offset_bits & !0b11, 0);
        } else {
            space.define(BAR_0, BAR_IS_64_BIT_PREFETCHABLE, !offset_bits);
            space.define(BAR_0 + 4, 0, u32::MAX);
        }
        space
    }

    pub(crate) fn reset(&mut self, chip: Chip) {
        if !self.is_gone {
            *self = Self::new(chip, self.fixed_bar);
        }
    }

    /// From now on every read gives all ones, and no store can turn anything on.
    pub(crate) fn vanish(&mut self) {
        (self.bytes, self.writable) = ([0; Nic::CONFIG_BYTES], [0; Nic::CONFIG_BYTES]);
        self.is_gone = true;
    }

    fn define_header(&mut self, chip: Chip) {
        let id = chip.pci_id();
        self.define(pci::VENDOR_ID.0, u32::from(id.device) << 16 | u32::from(id.vendor), 0);
        let status = u32::from(pci::STATUS_CAPABILITIES) << 16;
        self.define(pci::COMMAND.0, status | u32::from(pci::COMMAND_MEMORY_SPACE), COMMAND_BITS);
        self.define(CLASS, ETHERNET_CONTROLLER | chip.choose(2, 1), 0);
        self.define(CACHE_LINE_SIZE, 0, 0xff);
        self.define(pci::FIRST_CAPABILITY.0, EXPRESS.into(), 0);
        self.define(INTERRUPT_LINE, 0, 0xff);
    }

    fn define_express(&mut self, chip: Chip) {
        let header = u32::from(MSIX) << 8 | u32::from(pci::CAPABILITY_EXPRESS);
        self.define(EXPRESS, EXPRESS_VERSION_2_ENDPOINT | header, 0);
        self.define(EXPRESS + 0x04, CAN_RESET_FUNCTION, 0);
        self.define(DEVICE_CONTROL, DEVICE_CONTROL_AT_RESET, (!RESET_FUNCTION).into());
        let link = SIXTEEN_LANES | chip.choose(4, 5);
        self.define(EXPRESS + 0x0c, link, 0);
        self.define(EXPRESS + 0x10, link << 16, 0);
        let control_2 = EXPRESS + pci::EXPRESS_DEVICE_CONTROL_2;
        self.define(control_2, 0, pci::ATOMIC_REQUESTER_ENABLE.into());
    }

    fn define_msix(&mut self, next: u16) {
        let header = u32::from(next) << 8 | u32::from(pci::CAPABILITY_MSIX);
        let switches = u32::from(MSIX_ENABLE | MSIX_FUNCTION_MASK) << 16;
        self.define(MSIX, (Nic::VECTOR_COUNT as u32 - 1) << 16 | header, switches);
        self.define(MSIX + 4, management::MSIX_TABLE.index().info().offset.0, 0);
        self.define(MSIX + 8, management::MSIX_PENDING.index().info().offset.0, 0);
    }

    /// Ends the list of capabilities before MSI-X.
    pub(crate) fn unlist_msix(&mut self) {
        self.bytes[usize::from(EXPRESS) + 1] = 0;
    }

    fn define(&mut self, offset: u16, value: u32, writable: u32) {
        self.bytes[offset.into()..][..4].copy_from_slice(&value.to_le_bytes());
        self.writable[offset.into()..][..4].copy_from_slice(&writable.to_le_bytes());
    }

    #[inline]
    fn has_bit(&self, offset: u16, bit: u16) -> bool {
        let offset = usize::from(offset);
        u16::from_le_bytes([self.bytes[offset], self.bytes[offset + 1]]) & bit != 0
    }

    #[inline]
    pub(crate) fn decodes_memory(&self) -> bool {
        self.has_bit(pci::COMMAND.0, pci::COMMAND_MEMORY_SPACE)
    }

    #[inline]
    pub(crate) fn is_bus_master(&self) -> bool {
        self.has_bit(pci::COMMAND.0, pci::COMMAND_BUS_MASTER)
    }

    pub(crate) fn is_msix_enabled(&self) -> bool {
        self.has_bit(MSIX_CONTROL, MSIX_ENABLE)
    }

    pub(crate) fn masks_every_vector(&self) -> bool {
        self.has_bit(MSIX_CONTROL, MSIX_FUNCTION_MASK)
    }
}

impl Nic {
    /// The size of configuration space. There are no extended capabilities.
    pub const CONFIG_BYTES: usize = 256;

    /// Puts BAR 0 at `base` for good, by an Enhanced Allocation capability in place of the BAR
    /// register. It is for a host that cannot place 2 GiB. Configuration space is reset.
    pub fn fix_bar_at(&mut self, base: u32) {
        self.config = ConfigSpace::new(self.chip, Some(base));
    }

    /// Loads a word from configuration space.
    pub fn read_config(&self, offset: ConfigOffset) -> u16 {
        let mut word = [0; 2];
        self.read_config_bytes(offset, &mut word);
        u16::from_le_bytes(word)
    }

    /// Stores a word to configuration space.
    pub fn write_config(&mut self, offset: ConfigOffset, value: u16) {
        self.write_config_bytes(offset, &value.to_le_bytes());
    }

    /// Loads any run of bytes from configuration space. Those beyond its end are zero.
    pub fn read_config_bytes(&self, offset: ConfigOffset, into: &mut [u8]) {
        for (byte, at) in into.iter_mut().zip(usize::from(offset.0)..) {
            let held = self.config.bytes.get(at).copied().unwrap_or(0);
            *byte = if self.config.is_gone { u8::MAX } else { held };
        }
    }

    /// Stores any run of bytes to configuration space. One of the bits resets the function.
    pub fn write_config_bytes(&mut self, offset: ConfigOffset, from: &[u8]) {
        for (&byte, at) in from.iter().zip(usize::from(offset.0)..Self::CONFIG_BYTES) {
            if at == usize::from(DEVICE_CONTROL + 1) && u16::from(byte) << 8 & RESET_FUNCTION != 0 {
                return self.reset_function();
            }
            let (held, writable) = (&mut self.config.bytes[at], self.config.writable[at]);
            *held = *held & !writable | byte & writable;
        }
        self.release_pending_interrupts();
    }
}
