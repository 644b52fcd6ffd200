//! The telemetry counters. Everything is counted in pool 0 and priority 0.

use huygens_cassini::Layout;
use huygens_cassini::csr::CatalogIndex;
use huygens_cassini::csr::shared::{COUNTING, Counting};
use huygens_cassini::csr::telemetry::{self, Counter};

use crate::Nic;
use crate::registers::Location;

impl Nic {
    #[inline(always)]
    pub(crate) fn count(&mut self, counter: Counter) {
        self.count_packets(counter, 1);
    }

    /// A burst counts as all its packets.
    #[inline(always)]
    pub(crate) fn count_packets(&mut self, counter: Counter, packets: u8) {
        self.registers.add(counter.register, counter.word, packets.into());
    }

    /// Counters run all the time inside the model, but show nothing until they are enabled.
    pub(crate) fn is_stopped_counter(&self, table: CatalogIndex) -> bool {
        let block = || table.info().block();
        telemetry::ALL.iter().any(|counter| counter.register == table)
            && COUNTING.iter().any(|&switch| {
                switch.info().block() == block() && !self.registers.get(switch).enable()
            })
    }

    pub(crate) fn control_counting(&mut self, at: Location, value: u64) {
        if !Counting::from_words(&[value]).init() {
            return;
        }
        let block = at.table.info().block();
        for counter in
            telemetry::ALL.iter().filter(|counter| counter.register.info().block() == block)
        {
            self.registers.clear(counter.register);
        }
        let switch = Counting::from_words(&[self.registers.word(at)]).with_init_done(true);
        self.registers.set_word(at, switch.words()[0]);
    }
}
