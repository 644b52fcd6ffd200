//! A host that makes its NIC wait, at moments that a seed picks.

use huygens_bus::{BusAddress, VolatileSlice};
use huygens_cassini::InterruptVector;
use huygens_sim_fabric::Cable;
use huygens_sim_host::{
    DmaError, Host, Invalidation, TranslatedPage, TranslationAgent, VirtualPage,
};
use huygens_sim_nic::Nic;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

#[derive(Debug)]
pub(crate) struct Hesitation {
    percent: u32,
    random: ChaCha8Rng,
}

impl Hesitation {
    pub(crate) fn new(percent: u32, seed: u64) -> Self {
        Self { percent, random: ChaCha8Rng::seed_from_u64(seed) }
    }

    /// An access that may succeed at the next try counts as work, so the clock does not jump.
    pub(crate) fn step(
        &mut self,
        nic: &mut Nic,
        host: &mut impl Host,
        cable: &mut impl Cable,
    ) -> bool {
        let mut host = HesitantHost { host, hesitation: self, has_hesitated: false };
        let worked = nic.step(&mut host, cable);
        worked || host.has_hesitated && self.percent < 100
    }
}

struct HesitantHost<'step, H> {
    host: &'step mut H,
    hesitation: &'step mut Hesitation,
    has_hesitated: bool,
}

impl<H> HesitantHost<'_, H> {
    fn when_ready(&mut self) -> Result<&mut H, DmaError> {
        if self.hesitation.random.random_range(0..100) < self.hesitation.percent {
            self.has_hesitated = true;
            return Err(DmaError::NotYet);
        }
        Ok(self.host)
    }
}

impl<H: Host> Host for HesitantHost<'_, H> {
    fn read(&mut self, address: BusAddress, into: VolatileSlice<'_>) -> Result<(), DmaError> {
        self.when_ready()?.read(address, into)
    }

    fn write(&mut self, address: BusAddress, from: VolatileSlice<'_>) -> Result<(), DmaError> {
        self.when_ready()?.write(address, from)
    }

    fn read_words(&mut self, address: BusAddress, into: &mut [u64]) -> Result<(), DmaError> {
        self.when_ready()?.read_words(address, into)
    }

    fn write_words(&mut self, address: BusAddress, from: &[u64]) -> Result<(), DmaError> {
        self.when_ready()?.write_words(address, from)
    }

    fn flush(&mut self) -> Result<(), DmaError> {
        self.when_ready()?.flush()
    }

    fn relax_ordering(&mut self, is_relaxed: bool) {
        self.host.relax_ordering(is_relaxed);
    }

    fn interrupt(&mut self, vector: InterruptVector) {
        self.host.interrupt(vector);
    }

    fn translation_agent(&mut self) -> Option<&mut dyn TranslationAgent> {
        self.host.translation_agent()?;
        Some(self)
    }
}

impl<H: Host> HesitantHost<'_, H> {
    fn agent_when_ready(&mut self) -> Result<&mut dyn TranslationAgent, DmaError> {
        self.when_ready()?.translation_agent().ok_or(DmaError::Refused)
    }
}

impl<H: Host> TranslationAgent for HesitantHost<'_, H> {
    fn translate(&mut self, page: VirtualPage) -> Result<Option<TranslatedPage>, DmaError> {
        self.agent_when_ready()?.translate(page)
    }

    fn request_page(&mut self, page: VirtualPage) -> Result<(), DmaError> {
        self.agent_when_ready()?.request_page(page)
    }

    fn read_translated(
        &mut self,
        address: BusAddress,
        into: VolatileSlice<'_>,
    ) -> Result<(), DmaError> {
        self.agent_when_ready()?.read_translated(address, into)
    }

    fn write_translated(
        &mut self,
        address: BusAddress,
        from: VolatileSlice<'_>,
    ) -> Result<(), DmaError> {
        self.agent_when_ready()?.write_translated(address, from)
    }

    fn take_invalidation(&mut self) -> Option<Invalidation> {
        self.host.translation_agent()?.take_invalidation()
    }

    fn complete_invalidation(&mut self, tag: u64) -> Result<(), DmaError> {
        self.agent_when_ready()?.complete_invalidation(tag)
    }
}
