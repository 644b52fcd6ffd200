//! A host that makes its NIC wait, at moments that a seed picks.

use huygens_bus::{BusAddress, VolatileSlice};
use huygens_cassini::InterruptVector;
use huygens_sim_fabric::Cable;
use huygens_sim_host::{DmaError, Host};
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

    fn interrupt(&mut self, vector: InterruptVector) {
        self.host.interrupt(vector);
    }
}
