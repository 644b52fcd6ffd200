//! Finds out what the device is, and lets it use the bus.

use huygens_bus::{Bus, BusError};
use huygens_cassini::csr::management::{self, Revision};
use huygens_cassini::pci::{self, ConfigOffset, PciId};
use huygens_cassini::{Chip, Layout};

use crate::Error;

/// The `platform` of an FPGA prototype, which even the vendor's driver refuses.
const FPGA: u8 = 3;

/// What a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// Its generation.
    pub chip: Chip,
    /// Its stepping: on Cassini 1, 1 is 1.0 and 2 is 1.1.
    pub revision: u16,
}

impl Identity {
    /// The generation that the device's PCI ids give. No register is read.
    ///
    /// # Errors
    /// If it is not a Cassini, or does not answer.
    pub fn read_chip(bus: &Bus) -> Result<Chip, Error> {
        let read = |offset| bus.config.read_config(offset);
        let id = PciId { vendor: read(pci::VENDOR_ID)?, device: read(pci::DEVICE_ID)? };
        if id.vendor == u16::MAX {
            return Err(Error::DeviceGone);
        }
        Chip::from_pci_id(id).ok_or(Error::NotCassini(id))
    }

    /// Identifies the device, by reading only.
    ///
    /// # Errors
    /// If it is not a Cassini that this driver can run, or does not answer.
    pub fn read(bus: &Bus) -> Result<Self, Error> {
        let chip = Self::read_chip(bus)?;
        let word = bus.bar.read(management::REVISION.offset());
        let revision = Revision::from_words(&[word]);
        if word == u64::MAX {
            return Err(Error::DeviceGone);
        }
        let is_known =
            (1..=chip.choose(2, 1)).contains(&revision.rev()) && revision.platform() < FPGA;
        if !is_known
            || (PciId { vendor: revision.vendor_id(), device: revision.device_id() })
                != chip.pci_id()
        {
            return Err(Error::Unsupported(word));
        }
        Ok(Self { chip, revision: revision.rev() })
    }
}

/// Lets the device do DMA, interrupt, and issue PCIe atomics.
pub(crate) fn enable_mastering(bus: &Bus) -> Result<(), BusError> {
    let set =
        |offset, bits: u16| bus.config.write_config(offset, bus.config.read_config(offset)? | bits);
    set(pci::COMMAND, pci::COMMAND_MEMORY_SPACE | pci::COMMAND_BUS_MASTER)?;
    let express = pci::find_capability(pci::CAPABILITY_EXPRESS, |at| bus.config.read_config(at))?;
    express.map_or(Ok(()), |ConfigOffset(start)| {
        set(ConfigOffset(start + pci::EXPRESS_DEVICE_CONTROL_2), pci::ATOMIC_REQUESTER_ENABLE)
    })
}

/// Stops all DMA by the device.
pub(crate) fn disable_mastering(bus: &Bus) {
    let command = bus.config.read_config(pci::COMMAND);
    let stop =
        |command: u16| bus.config.write_config(pci::COMMAND, command & !pci::COMMAND_BUS_MASTER);
    if let Err(error) = command.and_then(stop) {
        tracing::warn!("cannot stop the device's DMA: {error}");
    }
}
