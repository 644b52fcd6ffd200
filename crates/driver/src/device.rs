//! An initialised NIC.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use huygens_bus::{Bus, Memory};
use huygens_cassini::csr::errors::ErrorFlag;
use huygens_cassini::csr::inbound_engine as inbound;
use huygens_cassini::csr::telemetry::{COUNT_MASK, Counter};
use huygens_cassini::{AtomicOperation, NodeId, ProcessBits};

use crate::hardware::Hardware;
use crate::retry::RetryHandler;
use crate::translation::Pager;
use crate::{BringUp, Error, Identity, InitStep};

/// How to initialise a NIC.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceOptions {
    /// How long a packet may go unanswered before it is resent. It is rounded down to a power of
    /// two of clocks. The default suits the fabric, and is at most an eighth of `peer_timeout`.
    pub packet_timeout: Option<Duration>,
    /// How long a peer may let nothing through before its packets are cancelled. The default is
    /// 10 s.
    pub peer_timeout: Duration,
    /// Steps to leave out, for finding out which of them a device needs.
    pub skipped_steps: Vec<InitStep>,
}

impl Default for DeviceOptions {
    fn default() -> Self {
        Self {
            packet_timeout: None,
            peer_timeout: Duration::from_secs(10),
            skipped_steps: Vec::new(),
        }
    }
}

/// A NIC that is ready for objects to be made on it. Clones refer to the same NIC, which is put
/// back in reset when the last of them and of its objects is dropped.
#[derive(Clone, Debug)]
pub struct Device {
    _retry: Arc<RetryHandler>,
    pub(crate) pager: Arc<Mutex<Option<Arc<Pager>>>>,
    pub(crate) hardware: Arc<Hardware>,
}

impl Device {
    /// How addresses are split between process and portal index on this driver's fabrics.
    pub const PROCESS_BITS: ProcessBits = ProcessBits::STANDARD;

    /// Resets and initialises the NIC, and checks that it can do DMA.
    ///
    /// # Errors
    /// If it is not a Cassini, or does not get through a step.
    pub fn open(bus: Bus, options: &DeviceOptions) -> Result<Self, Error> {
        let mut bring_up = BringUp::new(bus, options)?;
        InitStep::ALL.iter().try_for_each(|&step| bring_up.run(step))?;
        bring_up.wait_for_translations()?;
        bring_up.start()
    }

    pub(crate) fn new(retry: Arc<RetryHandler>, hardware: Arc<Hardware>) -> Self {
        Self { _retry: retry, pager: Arc::default(), hardware }
    }

    /// What it is.
    pub fn identity(&self) -> Identity {
        self.hardware.identity
    }

    /// Its address on the fabric.
    pub fn node_id(&self) -> NodeId {
        self.hardware.node_id()
    }

    /// The seam that it is behind.
    pub fn bus(&self) -> &Bus {
        &self.hardware.bus
    }

    /// Allocates zeroed, page-aligned memory of the kind that this device's backend maps best.
    ///
    /// # Errors
    /// If the host has no room.
    pub fn allocate_memory(&self, bytes: usize) -> Result<Memory, Error> {
        self.hardware.check_usable()?;
        Ok(self.hardware.dma.allocate_unmapped(bytes)?)
    }

    /// A telemetry counter, summed over its pools or priorities.
    ///
    /// # Errors
    /// In a forked child, or if the device has gone.
    pub fn counter(&self, counter: Counter) -> Result<u64, Error> {
        self.hardware.check_reachable()?;
        Ok(counter.offsets().map(|offset| self.bus().bar.read(offset) & COUNT_MASK).sum())
    }

    /// Has the NIC run one operation, or none, as a PCIe fetch-add whenever it arrives for a 32- or
    /// 64-bit integer. That is the only way to add atomically with the host's CPUs.
    ///
    /// # Errors
    /// If the operation takes two operands, or the device has gone or failed.
    pub fn remap_to_fetch_add(&self, operation: Option<AtomicOperation>) -> Result<(), Error> {
        self.hardware.check_usable()?;
        let enabled = operation.map_or(Ok(0), |operation| {
            inbound::offload_shift(operation).map(|shift| 0xf_u64 << shift).ok_or_else(|| {
                Error::InvalidArgument(format!("{operation} is not an atomic with one operand"))
            })
        })?;
        let registers = &self.hardware.registers;
        registers.clear(inbound::OFFLOAD_CODES);
        registers.write(inbound::ATOMIC_OFFLOAD.viewed_as(), |_| enabled);
        registers.flush();
        Ok(())
    }

    /// The error flags raised since the last call. Most only record a refused request.
    ///
    /// # Errors
    /// In a forked child, or if the device has gone.
    pub fn take_error_flags(&self) -> Result<Vec<ErrorFlag>, Error> {
        self.hardware.check_reachable()?;
        Ok(self.hardware.errors.take())
    }

    /// Stops the reuse of addresses and object numbers until the device is closed. Call it when
    /// a list entry may still be linked although its memory is about to be unmapped: requests
    /// that match it then fail, where they could otherwise reach the next mapping.
    pub fn stop_reuse(&self) {
        self.hardware.taint();
    }

    /// Checks that it is still there and sound, which costs two register reads.
    ///
    /// # Errors
    /// In a forked child, or if the device has gone, failed or been reset.
    pub fn check(&self) -> Result<(), Error> {
        self.hardware.check_usable()
    }

    /// The error for a caller that has waited in vain, with what the device has to say about it.
    pub fn explain_timeout(&self, awaited: &'static str, waited: Duration) -> Error {
        self.hardware.explain_timeout(awaited, waited)
    }
}
