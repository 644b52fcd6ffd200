//! Faults that can be planted in a NIC, to show that a test would catch them in a card.

use huygens_bus::VolatileSlice;
use huygens_cassini::PACKET_PAYLOAD_BYTES;
use huygens_cassini::csr::telemetry;

use crate::Nic;

/// How often [`Defect::RepeatedAtomic`] strikes.
const ATOMICS_PER_REPEAT: u64 = 1000;

macro_rules! defects {
    ($($(#[$doc:meta])* $defect:ident = $name:literal,)*) => {
        /// One thing that is wrong with a NIC. It outlasts every reset.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Defect {
            $($(#[$doc])* $defect,)*
        }

        impl Defect {
            /// Each one, with its name in a configuration file.
            pub const NAMED: &[(&str, Self)] = &[$(($name, Self::$defect),)*];
        }
    };
}

defects! {
    /// Configuration space has no MSI-X capability.
    NoMsix = "no-msix",
    /// The chip tells a revision that was never made.
    UnknownRevision = "unknown-revision",
    /// The list engine never says that it has left reset.
    StuckInReset = "stuck-in-reset",
    /// A wait of the translation unit never writes its marker.
    NoWaitMarker = "no-wait-marker",
    /// A completion wait never raises its interrupt.
    NoWaitInterrupt = "no-wait-interrupt",
    /// The board's microcontroller never answers.
    SilentBoard = "silent-board",
    /// The doorbells of target queues do nothing.
    DeafTargetQueues = "deaf-target-queues",
    /// An invalidation is counted, and leaves the translation cache as it was.
    IgnoredInvalidation = "ignored-invalidation",
    /// The link is not trained, as on a card that has just been reset. Every packet is lost.
    LinkDown = "link-down",
    /// The link reports a high rate of symbol errors.
    SymbolErrors = "symbol-errors",
    /// Data that fills a packet leaves with one bit inverted.
    FlippedDataBit = "flipped-data-bit",
    /// Packets for any other node are lost.
    LoopbackOnly = "loopback-only",
    /// One fetching atomic in a thousand is applied twice.
    RepeatedAtomic = "repeated-atomic",
}

/// A set of defects. The default is a sound NIC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Defects(u32);

impl Defects {
    #[inline]
    pub(crate) fn has(self, defect: Defect) -> bool {
        self.0 >> defect as u32 & 1 != 0
    }
}

impl FromIterator<Defect> for Defects {
    fn from_iter<Each: IntoIterator<Item = Defect>>(defects: Each) -> Self {
        Self(defects.into_iter().fold(0, |set, defect| set | 1 << defect as u32))
    }
}

impl Nic {
    /// Gives it these defects in place of any that it had, and resets the function.
    pub fn plant(&mut self, defects: Defects) {
        self.defects = defects;
        self.reset_function();
    }

    #[inline(always)]
    pub(crate) fn damage(&self, payload: VolatileSlice<'_>) {
        if self.defects.has(Defect::FlippedDataBit) && payload.len() >= PACKET_PAYLOAD_BYTES {
            let mut first = [0_u8];
            payload.copy_to(&mut first);
            payload.copy_from(&[first[0] ^ 1]);
        }
    }

    #[inline]
    pub(crate) fn repeats_this_atomic(&mut self) -> bool {
        self.defects.has(Defect::RepeatedAtomic) && {
            let count: u64 = telemetry::FETCHING_ATOMICS.offsets().map(|at| self.read(at)).sum();
            count % ATOMICS_PER_REPEAT == ATOMICS_PER_REPEAT - 1
        }
    }
}
