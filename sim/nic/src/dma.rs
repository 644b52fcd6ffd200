//! The PCIe interface: every access to host memory passes its checks.

use std::ops::Range;

use huygens_bus::{PAGE_BYTES, VolatileSlice};
use huygens_cassini::csr::errors::{self, ErrorFlag};
use huygens_cassini::csr::management;
use huygens_cassini::{ContextId, NicAddress, PACKET_PAYLOAD_BYTES, ReturnCode};
use huygens_sim_fabric::MAX_BURST_PACKETS;
use huygens_sim_host::{DmaError, Host};
use smallvec::SmallVec;

use crate::translation::Extent;
use crate::{Nic, ats};

/// The most pages that a burst touches, rounded up to a size that `SmallVec` offers.
const MAX_RUNS: usize =
    (MAX_BURST_PACKETS as usize * PACKET_PAYLOAD_BYTES / PAGE_BYTES + 1).next_power_of_two();

/// Why an access to host memory did not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Try all of it again in a later step.
    NotYet,
    Failed(ReturnCode),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Nic {
    /// Makes one access by bus address on behalf of `context`. A refusal raises `flag`.
    #[inline(always)]
    pub(crate) fn on_bus(
        &mut self,
        context: ContextId,
        flag: ErrorFlag,
        access: impl FnOnce() -> Result<(), DmaError>,
    ) -> Result<(), Fault> {
        self.check_bus(context)?;
        self.judge_access(access(), flag)
    }

    /// The half of [`Self::on_bus`] that comes before the access.
    #[inline(always)]
    pub(crate) fn check_bus(&mut self, context: ContextId) -> Result<(), Fault> {
        if !self.config.is_bus_master() {
            Err(self.bus_fault(errors::BUS_MASTERING_OFF))
        } else if !self.registers.get(management::BUS_CONTEXTS.at(context)).ac_en() {
            Err(self.bus_fault(errors::BUS_CONTEXT_DISABLED))
        } else {
            Ok(())
        }
    }

    /// The half that comes after it.
    #[inline(always)]
    pub(crate) fn judge_access(
        &mut self,
        outcome: Result<(), DmaError>,
        flag: ErrorFlag,
    ) -> Result<(), Fault> {
        match outcome {
            Ok(()) => Ok(()),
            Err(DmaError::NotYet) => Err(Fault::NotYet),
            Err(DmaError::Refused) => Err(self.bus_fault(flag)),
        }
    }

    #[cold]
    fn bus_fault(&mut self, flag: ErrorFlag) -> Fault {
        self.raise(flag);
        Fault::Failed(ReturnCode::PCIE_UNSUCCESS_CMPL)
    }

    /// Moves a packet's or a burst's data between `data` and an address in `context`.
    #[inline(always)]
    pub(crate) fn transfer(
        &mut self,
        host: &mut impl Host,
        context: ContextId,
        address: NicAddress,
        direction: Direction,
        data: VolatileSlice<'_>,
    ) -> Result<(), Fault> {
        if data.is_empty() {
            return Ok(());
        }
        let extent = self.translate(host, context, address, direction)?;
        if extent.bytes >= data.len() as u64 {
            self.check_bus(context)?;
            let outcome = direction.access(host, extent, data);
            return self.judge_access(outcome, errors::DATA_ACCESS_FAILED);
        }
        self.transfer_across_pages(host, context, address, direction, data)
    }

    /// Every page is translated before any is touched. Those that are neighbours on the bus are
    /// then moved in one access.
    #[inline(never)]
    fn transfer_across_pages(
        &mut self,
        host: &mut impl Host,
        context: ContextId,
        address: NicAddress,
        direction: Direction,
        data: VolatileSlice<'_>,
    ) -> Result<(), Fault> {
        let mut runs = SmallVec::<[(Extent, Range<usize>); MAX_RUNS]>::new();
        let mut done = 0;
        while done < data.len() {
            let extent = self.translate(host, context, address.offset(done as u64), direction)?;
            let end = data.len().min(done + extent.bytes as usize);
            match runs.last_mut() {
                Some((first, run)) if first.start.offset(run.len() as u64) == extent.start => {
                    run.end = end;
                }
                _ => runs.push((extent, done..end)),
            }
            done = end;
        }
        self.on_bus(context, errors::DATA_ACCESS_FAILED, || {
            runs.into_iter().try_for_each(|(extent, run)| {
                let piece = data.subslice(run.start, run.len()).map_err(|_| DmaError::Refused)?;
                direction.access(host, extent, piece)
            })
        })
    }
}

impl Direction {
    #[inline(always)]
    fn access(
        self,
        host: &mut impl Host,
        extent: Extent,
        data: VolatileSlice<'_>,
    ) -> Result<(), DmaError> {
        match self {
            _ if extent.is_translated => ats::access_translated(host, self, extent.start, data),
            Self::Read => host.read(extent.start, data),
            Self::Write => host.write(extent.start, data),
        }
    }
}
