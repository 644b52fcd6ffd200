//! What `fi_info` says of a NIC, which is found out without opening it.

use std::ffi::CString;
use std::fmt;

use huygens::Topology;
use huygens_backend::DeviceName;
use huygens_cassini::PACKET_PAYLOAD_BYTES;

use crate::abi::{LinkState, PciAttributes};

pub(crate) const NETWORK_TYPE: &std::ffi::CStr = c"HPC Ethernet";
pub(crate) const PACKET_BYTES: usize = PACKET_PAYLOAD_BYTES;
const GIGABIT: usize = 1_000_000_000;

/// Only a card under VFIO has ids and a speed to tell, and only a simulator's link is known.
#[derive(Clone, Debug, Default)]
pub(crate) struct Nic {
    pub(crate) name: CString,
    pub(crate) vendor_id: Option<CString>,
    pub(crate) device_id: Option<CString>,
    pub(crate) pci: Option<PciAttributes>,
    pub(crate) bits_per_second: usize,
    pub(crate) link: LinkState,
}

impl Nic {
    pub(crate) fn named(device: &DeviceName) -> Self {
        let name = device.to_string();
        let nic = Self { name: CString::new(&*name).unwrap_or_default(), ..Self::default() };
        match device {
            DeviceName::Vfio(_) => {}
            DeviceName::Simulator
            | DeviceName::StrictSimulator
            | DeviceName::DescribedSimulator(_) => return Self { link: LinkState::UP, ..nic },
            _ => return nic,
        }
        let topology = Topology::discover().ok();
        let mut cards = topology.iter().flat_map(Topology::nics);
        let Some(card) = cards.find(|it| it.device_name().as_ref() == Some(&name)) else {
            return nic;
        };
        let (id, text) = (card.chip().pci_id(), |id: u16| CString::new(format!("{id:#06x}")).ok());
        Self {
            vendor_id: text(id.vendor),
            device_id: text(id.device),
            pci: pci_attributes(&card.pci_address().to_string()),
            bits_per_second: card.chip().choose(200, 400) * GIGABIT,
            ..nic
        }
    }
}

/// libfabric has no room for a PCI domain of more than 16 bits.
fn pci_attributes(address: &str) -> Option<PciAttributes> {
    let mut numbers = address.split([':', '.']).map(|digits| u16::from_str_radix(digits, 16).ok());
    let mut next = || numbers.next().flatten();
    Some(PciAttributes {
        domain_id: next()?,
        bus_id: next()? as u8,
        device_id: next()? as u8,
        function_id: next()? as u8,
    })
}

/// As `fi_info -v` shows it.
impl fmt::Display for Nic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "    nic:\n        device_attr:")?;
        let texts = [
            ("name", Some(&*self.name)),
            ("device_id", self.device_id.as_deref()),
            ("vendor_id", self.vendor_id.as_deref()),
            ("driver", Some(crate::offer::NAME)),
        ];
        for (field, text) in texts.into_iter().filter_map(|(field, text)| Some((field, text?))) {
            writeln!(formatter, "            {field}: {}", text.to_string_lossy())?;
        }
        writeln!(formatter, "        bus_attr:")?;
        match self.pci {
            Some(PciAttributes { domain_id, bus_id, device_id, function_id }) => writeln!(
                formatter,
                "            bus_type: FI_BUS_PCI\n            pci: {domain_id:04x}:{bus_id:02x}:{device_id:02x}.{function_id}"
            )?,
            None => writeln!(formatter, "            bus_type: FI_BUS_UNKNOWN")?,
        }
        let state = if self.link == LinkState::UP { "UP" } else { "UNKNOWN" };
        writeln!(formatter, "        link_attr:\n            mtu: {PACKET_BYTES}")?;
        writeln!(formatter, "            speed: {}", self.bits_per_second)?;
        writeln!(formatter, "            state: FI_LINK_{state}")?;
        writeln!(formatter, "            network_type: {}", NETWORK_TYPE.to_string_lossy())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pci_address_is_taken_apart_unless_its_domain_is_too_wide() {
        let pci = pci_attributes("0001:c1:1f.7").unwrap();
        assert_eq!((pci.domain_id, pci.bus_id, pci.device_id, pci.function_id), (1, 0xc1, 0x1f, 7));
        assert!(pci_attributes("10000:01:00.0").is_none());
    }
}
