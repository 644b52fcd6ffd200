//! The two generations of the chip.

use core::fmt;
use core::time::Duration;

use crate::pci::PciId;

/// A generation of the NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Chip {
    /// Cassini 1: 200 Gb/s.
    Cassini1,
    /// Cassini 2: 400 Gb/s.
    Cassini2,
}

// The library exports this type. What only the inner crates need is hidden, and so not promised.
impl Chip {
    /// Both generations.
    #[doc(hidden)]
    pub const ALL: [Self; 2] = [Self::Cassini1, Self::Cassini2];

    /// The ids of the physical function.
    #[doc(hidden)]
    pub const fn pci_id(self) -> PciId {
        match self {
            Self::Cassini1 => PciId { vendor: 0x17db, device: 0x0501 },
            Self::Cassini2 => PciId { vendor: 0x1590, device: 0x0371 },
        }
    }

    /// The generation whose physical function has these ids.
    #[doc(hidden)]
    pub fn from_pci_id(id: PciId) -> Option<Self> {
        Self::ALL.into_iter().find(|chip| chip.pci_id() == id)
    }

    /// Whether it has the register with this vendor's name, as the name's prefix tells.
    #[doc(hidden)]
    pub const fn has_register(self, name: &str) -> bool {
        match name.as_bytes() {
            [b'c', b'1', ..] => matches!(self, Self::Cassini1),
            [b'c', b'2', ..] | [b's', b's', b'2', ..] => matches!(self, Self::Cassini2),
            _ => true,
        }
    }

    /// Picks the value that belongs to this generation.
    #[inline]
    #[doc(hidden)]
    pub fn choose<T>(self, cassini1: T, cassini2: T) -> T {
        match self {
            Self::Cassini1 => cassini1,
            Self::Cassini2 => cassini2,
        }
    }

    /// The core clock's frequency.
    #[doc(hidden)]
    pub fn clock_hertz(self) -> u64 {
        self.choose(1_000_000_000, 1_100_000_000)
    }

    /// How long 2^`exponent` core clocks take. The timeout registers count in these.
    #[doc(hidden)]
    pub fn epoch(self, exponent: u8) -> Duration {
        let nanoseconds = (1_000_000_000_u128 << exponent.min(63)) / u128::from(self.clock_hertz());
        Duration::from_nanos(nanoseconds as u64)
    }
}

impl fmt::Display for Chip {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.choose("Cassini 1", "Cassini 2"))
    }
}
