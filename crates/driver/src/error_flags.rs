//! Collects the error flags of every block, and stops the device after a fatal one.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use huygens_bus::{Bus, BusError, Chore, InterruptTarget, lock};
use huygens_cassini::Chip;
use huygens_cassini::csr::errors::{self, ErrorFlag};
use huygens_cassini::csr::{Block, management};

use crate::{Error, identity};

/// Flags that rise again as fast as they are cleared are left for the next interrupt.
const MAX_PASSES: usize = 4;

#[derive(Debug)]
pub(crate) struct ErrorMonitor {
    bus: Bus,
    chip: Chip,
    /// Cleared on the device, and not yet taken by the application.
    seen: Mutex<BTreeSet<ErrorFlag>>,
    fatal: OnceLock<Vec<ErrorFlag>>,
}

impl ErrorMonitor {
    pub(crate) fn new(bus: Bus, chip: Chip) -> Self {
        Self { bus, chip, seen: Mutex::default(), fatal: OnceLock::new() }
    }

    /// Discards what reset and initialisation raised, and unmasks every flag.
    pub(crate) fn start(self: &Arc<Self>) -> Result<(), BusError> {
        for block in Block::ALL {
            let chore = Arc::downgrade(self);
            self.bus.interrupts.route(block.error_vector(), InterruptTarget::Run(chore))?;
        }
        for word in errors::words(self.chip) {
            self.bus.bar.write_all(&[(word.clear, u64::MAX), (word.mask, 0)]);
        }
        Ok(())
    }

    pub(crate) fn check_healthy(&self) -> Result<(), Error> {
        self.fatal.get().map_or(Ok(()), |flags| Err(Error::DeviceFailed(flags.clone())))
    }

    pub(crate) fn peek(&self) -> Vec<ErrorFlag> {
        self.run();
        lock(&self.seen).iter().copied().collect()
    }

    pub(crate) fn take(&self) -> Vec<ErrorFlag> {
        self.run();
        std::mem::take(&mut *lock(&self.seen)).into_iter().collect()
    }

    /// Like [`Self::take`], but a fatal flag does not stop the device.
    pub(crate) fn take_without_stopping(&self) -> Vec<ErrorFlag> {
        let mut seen = lock(&self.seen);
        self.collect(&mut seen);
        std::mem::take(&mut *seen).into_iter().collect()
    }

    /// Moves the raised flags from the device to `seen`, and says whether there were any.
    fn collect(&self, seen: &mut BTreeSet<ErrorFlag>) -> bool {
        let mut found_any = false;
        for word in errors::words(self.chip) {
            let raised = self.bus.bar.read(word.flags);
            if raised != 0 {
                found_any = true;
                self.bus.bar.write(word.clear, raised);
                let bits = (0..64).filter(|bit| raised >> bit & 1 != 0);
                seen.extend(bits.map(|bit| ErrorFlag::at(self.chip, word.flags, bit)));
            }
        }
        found_any
    }
}

impl Chore for ErrorMonitor {
    fn run(&self) {
        if self.bus.bar.read(management::REVISION.offset()) == u64::MAX {
            return;
        }
        let mut seen = lock(&self.seen);
        for _ in 0..MAX_PASSES {
            if !self.collect(&mut seen) {
                break;
            }
        }
        let fatal: Vec<_> = seen.iter().copied().filter(|flag| flag.is_fatal()).collect();
        if !fatal.is_empty() && self.fatal.set(fatal).is_ok() {
            tracing::error!("stopping the device's DMA after error flags {seen:?}");
            identity::disable_mastering(&self.bus);
        }
    }
}
