//! Where a function sits on PCI.

use std::fmt;
use std::str::FromStr;

use super::KernelError;

/// A PCI address, such as `0000:41:00.0`. The domain may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl PciAddress {
    /// The first address on the same bus.
    pub(crate) fn first_on_bus(self) -> Self {
        Self { device: 0, function: 0, ..self }
    }
}

#[doc(hidden)]
impl FromStr for PciAddress {
    type Err = KernelError;

    fn from_str(text: &str) -> Result<Self, KernelError> {
        let number = |digits: &str, below: u64| {
            let is_hex = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
            u64::from_str_radix(digits, 16).ok().filter(|&number| is_hex && number < below)
        };
        let parse = || {
            let (rest, function) = text.rsplit_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.rsplit_once(':').unwrap_or(("0", rest));
            Some(Self {
                domain: number(domain, 1 << 32)? as u32,
                bus: number(bus, 256)? as u8,
                device: number(device, 32)? as u8,
                function: number(function, 8)? as u8,
            })
        };
        parse().ok_or_else(|| KernelError::NotAnAddress(text.into()))
    }
}

/// As the kernel names it.
impl fmt::Display for PciAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(formatter, "{domain:04x}:{bus:02x}:{device:02x}.{function}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_normalised_and_anything_else_is_refused() {
        let normalised = |text: &str| text.parse().ok().as_ref().map(PciAddress::to_string);
        assert_eq!(normalised("C1:0.1").as_deref(), Some("0000:c1:00.1"));
        assert_eq!(normalised("10000:01:1f.7").as_deref(), Some("10000:01:1f.7"));
        for bad in ["", "41:00", "41:20.0", "41:00.8", "100:00.0", "+1:00.0", "../0:41:00.0"] {
            assert_eq!(normalised(bad), None, "{bad}");
        }
    }
}
