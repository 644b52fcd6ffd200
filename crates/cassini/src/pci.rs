//! The parts of PCI configuration space that the driver and the model use.

use core::fmt;

/// A vendor and a device id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciId {
    /// Who made it.
    pub vendor: u16,
    /// Which of their devices it is.
    pub device: u16,
}

impl fmt::Display for PciId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:04x}:{:04x}", self.vendor, self.device)
    }
}

/// The offset of a 16-bit register in configuration space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConfigOffset(pub u16);

/// The vendor id.
pub const VENDOR_ID: ConfigOffset = ConfigOffset(0x00);
/// The device id.
pub const DEVICE_ID: ConfigOffset = ConfigOffset(0x02);
/// The command register.
pub const COMMAND: ConfigOffset = ConfigOffset(0x04);
/// In [`COMMAND`]: the BAR answers.
pub const COMMAND_MEMORY_SPACE: u16 = 1 << 1;
/// In [`COMMAND`]: the device may do DMA and send interrupts.
pub const COMMAND_BUS_MASTER: u16 = 1 << 2;
/// In the status register: there is a capability list.
pub const STATUS_CAPABILITIES: u16 = 1 << 4;
/// Its low byte is the offset of the first capability. Each capability starts with its id in the
/// low byte and the offset of the next in the high byte.
pub const FIRST_CAPABILITY: ConfigOffset = ConfigOffset(0x34);
/// The id of the PCI Express capability.
pub const CAPABILITY_EXPRESS: u8 = 0x10;
/// The id of the MSI-X capability.
pub const CAPABILITY_MSIX: u8 = 0x11;
/// Where Device Control 2 lies within the PCI Express capability.
pub const EXPRESS_DEVICE_CONTROL_2: u16 = 0x28;
/// In Device Control 2: the device may issue PCIe atomic operations.
pub const ATOMIC_REQUESTER_ENABLE: u16 = 1 << 6;

/// More than fit in configuration space, so a looping list ends.
const MAX_CAPABILITIES: usize = 48;

/// Where the capability with this id starts, if the function lists it.
///
/// # Errors
/// If `read` fails.
pub fn find_capability<Error>(
    id: u8,
    read: impl Fn(ConfigOffset) -> Result<u16, Error>,
) -> Result<Option<ConfigOffset>, Error> {
    let [mut next, _] = read(FIRST_CAPABILITY)?.to_le_bytes();
    for _ in 0..MAX_CAPABILITIES {
        let offset @ ConfigOffset(1..) = ConfigOffset(u16::from(next & 0xfc)) else { break };
        let [found, following] = read(offset)?.to_le_bytes();
        if found == id {
            return Ok(Some(offset));
        }
        next = following;
    }
    Ok(None)
}
