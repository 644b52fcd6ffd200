//! What a node is made of.

use std::time::Duration;

use huygens::{Chip, Domain, DomainBuilder, Platform};
use huygens_sim_attach::VirtualHost;

/// The hardware and the settings of a [`Node`](crate::Node).
///
/// The default is a Cassini 1 on the `cached` platform, with one virtual channel and relaxed
/// ordering allowed. A write that nothing pushes stays invisible for up to 4 µs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Machine {
    pub(crate) chip: Chip,
    pub(crate) settings: DomainBuilder,
    pub(crate) host: VirtualHost,
}

impl Default for Machine {
    fn default() -> Self {
        let host = VirtualHost::default();
        Self { chip: Chip::Cassini1, settings: Domain::builder(), host }
            .posting_delay(Duration::from_micros(4))
    }
}

impl Machine {
    /// The generation of its NIC.
    pub fn chip(self, chip: Chip) -> Self {
        Self { chip, ..self }
    }

    /// How its domain is opened. The device and the fabric are not used.
    pub fn settings(self, settings: DomainBuilder) -> Self {
        Self { settings, ..self }
    }

    /// What every path of its storage names. With [`Platform::Steered`] the NIC's writes are steered
    /// to persistence, and otherwise only to visibility.
    pub fn platform(mut self, platform: Platform) -> Self {
        self.host.platform = platform;
        self
    }

    /// The longest that a write of the NIC's stays invisible when nothing pushes it.
    pub fn posting_delay(mut self, delay: Duration) -> Self {
        self.host.posting.delay = delay;
        self
    }

    /// Whether reads have a virtual channel of their own, and so wait behind no write.
    pub fn two_channels(mut self, has_two: bool) -> Self {
        self.host.posting.has_two_channels = has_two;
        self
    }

    /// Whether writes to a region with relaxed ordering may really pass each other.
    pub fn relaxed_ordering(mut self, is_allowed: bool) -> Self {
        self.host.posting.ignores_relaxed_ordering = !is_allowed;
        self
    }

    /// The longest that a write-back, a store or a sync takes. The default is 500 ns.
    pub fn storage_step(mut self, longest: Duration) -> Self {
        self.host.storage_step = longest;
        self
    }
}
