//! Initialisation a step at a time, for finding out how far a device gets.

use std::sync::Arc;
use std::time::Duration;

use huygens_bus::{Bus, InterruptTarget, Signal};
use huygens_cassini::csr::errors::ErrorFlag;
use huygens_cassini::csr::translation_unit::{self as unit, AddressContext as ContextEntry};
use huygens_cassini::mailbox::MacAddress;
use huygens_cassini::{ContextId, InterruptVector};

use crate::hardware::Hardware;
use crate::init::{self, board};
use crate::retry::RetryHandler;
use crate::{Device, DeviceOptions, Error, InitStep};

const INTERRUPT_TIME: Duration = Duration::from_secs(5);

/// A NIC that is being initialised. [`Device::open`] runs all of [`InitStep::ALL`] in order and
/// then [starts](Self::start) it. A tool can do its own checks in between, and go on after a
/// failure. The NIC is put back in reset when this and its device have been dropped.
#[derive(Debug)]
pub struct BringUp {
    device: Option<Device>,
    hardware: Arc<Hardware>,
    options: DeviceOptions,
}

#[expect(clippy::missing_errors_doc, reason = "each fails if the device does not do its part")]
impl BringUp {
    /// Identifies the NIC, and maps the driver's own pages.
    pub fn new(bus: Bus, options: &DeviceOptions) -> Result<Self, Error> {
        let hardware = Arc::new(Hardware::new(bus, options)?);
        Ok(Self { device: None, hardware, options: options.clone() })
    }

    /// Runs one step, unless the options skip it. Its last stores may still be on their way.
    pub fn run(&self, step: InitStep) -> Result<(), Error> {
        self.hardware.bus.fork_guard.check()?;
        init::run(&self.hardware, &self.options, step)
    }

    /// Writes `entry`, disabled, to an address context through the shadow buffer. Gives what a
    /// direct read and a shadow read then find, and clears it again. It needs
    /// [`InitStep::TableFill`], and must come before [`Self::start`].
    pub fn echo_through_shadow(&self, entry: ContextEntry) -> [ContextEntry; 2] {
        let (registers, place) = (&self.hardware.registers, unit::CONTEXTS.at(ContextId::ZERO));
        registers.shadow_write(place, |_| entry.with_context_en(false));
        // This leaves zeros in the buffer, so that a shadow read which does nothing is noticed.
        registers.shadow_read(unit::CONTEXTS.at(ContextId::wrapping(1)));
        let found = [registers.read(place), registers.shadow_read(place)];
        registers.shadow_write(place, |zero| zero);
        found
    }

    /// The least DMA that the NIC can do: it writes a marker at the end of a completion wait.
    /// It needs the steps up to [`InitStep::TranslationUnit`].
    pub fn wait_for_translations(&self) -> Result<(), Error> {
        self.hardware.wait_for_translations()
    }

    /// The same, at the end of an inbound wait.
    pub fn wait_for_inbound(&self) -> Result<(), Error> {
        self.hardware.wait_for_inbound()
    }

    /// Does a completion wait that also interrupts, and gives the vector once that has come.
    pub fn wait_with_interrupt(&self) -> Result<InterruptVector, Error> {
        let hardware = &self.hardware;
        let (signal, vector) = (Arc::new(Signal::new()?), hardware.pools.vectors.take()?);
        hardware.bus.interrupts.route(vector, InterruptTarget::Raise(Arc::clone(&signal)))?;
        let enable = |is_enabled| {
            hardware.registers.modify(unit::WAIT_SETUP, |setup| {
                setup.with_cmpl_wait_int_idx(vector).with_cmpl_wait_int_enable(is_enabled)
            });
        };
        enable(true);
        let outcome = hardware.wait_for_translations().and_then(|()| {
            hardware.wait_for("a completion wait's interrupt", INTERRUPT_TIME, || signal.take())
        });
        enable(false);
        hardware.bus.interrupts.route(vector, InterruptTarget::Ignore)?;
        // After a failure the interrupt may yet come, so its vector is not reused.
        outcome.map(|()| hardware.pools.vectors.give_back(vector)).map(|()| vector)
    }

    /// Pings the board's microcontroller, and asks it for the factory address. It must come
    /// before [`InitStep::ErrorFlags`].
    pub fn ask_board(&self) -> Result<MacAddress, Error> {
        board::ping(&self.hardware)?;
        board::factory_address(&self.hardware)
    }

    /// The error flags raised since the last call. They are cleared on the device. Before
    /// [`Self::start`] a fatal one does not stop it, since initialisation may raise some.
    pub fn take_error_flags(&self) -> Result<Vec<ErrorFlag>, Error> {
        self.hardware.check_reachable()?;
        let errors = &self.hardware.errors;
        Ok(if self.device.is_some() { errors.take() } else { errors.take_without_stopping() })
    }

    /// Starts the handler of lost packets, if that has not been done, and gives the device.
    pub fn start(&mut self) -> Result<Device, Error> {
        if let Some(device) = &self.device {
            return Ok(device.clone());
        }
        let device = Device::new(RetryHandler::start(&self.hardware)?, Arc::clone(&self.hardware));
        Ok(self.device.insert(device).clone())
    }
}
