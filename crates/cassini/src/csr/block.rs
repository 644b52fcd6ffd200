//! The hardware blocks, each with 8 MiB of the register space.

use core::fmt;

use crate::InterruptVector;
use crate::bar::BarOffset;

const BLOCK_BYTES: u32 = 8 << 20;

macro_rules! blocks {
    ($($(#[$doc:meta])* $name:ident $short:literal at $base:literal,)*) => {
        /// A hardware block. They are listed in the order of their error interrupts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Block {
            $($(#[$doc])* $name,)*
        }

        impl Block {
            /// Every block.
            pub const ALL: [Self; 15] = [$(Self::$name),*];

            /// Where its registers start.
            pub const fn base(self) -> BarOffset {
                BarOffset(match self {
                    $(Self::$name => $base,)*
                })
            }
        }

        /// Prints the vendor's abbreviation.
        impl fmt::Display for Block {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(match self {
                    $(Self::$name => $short,)*
                })
            }
        }
    };
}

blocks! {
    /// The PCIe core, with MSI-X.
    PcieCore "PI_IPD" at 0x5100_0000,
    /// Shapes the other blocks' PCIe requests.
    PcieInterface "PI" at 0x5080_0000,
    /// Identity, reset and flash.
    Management "MB" at 0x5000_0000,
    /// Fetches and checks commands.
    CommandQueues "CQ" at 0x4000_0000,
    /// Tracks packets and connections.
    PacketTracking "PCT" at 0x4080_0000,
    /// Buffers and pauses frames.
    NetworkInterface "HNI" at 0x4100_0000,
    /// Coding, MAC and link-level retry.
    Port "PML" at 0x4180_0000,
    /// Finds a request's portal.
    PortalLookup "RMU" at 0x4200_0000,
    /// Parses requests and writes their data.
    InboundEngine "IXE" at 0x4280_0000,
    /// Translates addresses.
    TranslationUnit "ATU" at 0x4800_0000,
    /// Writes events.
    EventEngine "EE" at 0x4880_0000,
    /// Shares PCIe among the other blocks.
    Arbiters "PARBS" at 0x4900_0000,
    /// Matches requests to list entries.
    ListEngine "LPE" at 0x4980_0000,
    /// Remembers what multi-packet messages matched.
    MessageState "MST" at 0x4a00_0000,
    /// Reads data and sends packets.
    OutboundEngine "OXE" at 0x4a80_0000,
}

impl Block {
    /// The block whose registers include `offset`.
    pub fn containing(offset: BarOffset) -> Option<Self> {
        Self::ALL.into_iter().find(|block| block.base().0 == offset.0 & !(BLOCK_BYTES - 1))
    }

    /// The vector of its first error line.
    pub const fn error_vector(self) -> InterruptVector {
        InterruptVector::wrapping(self as usize)
    }

    /// Whether a warm reset clears it. The blocks that face the host keep their state.
    pub const fn is_warm_reset(self) -> bool {
        !matches!(self, Self::PcieCore | Self::PcieInterface | Self::Management)
    }
}
