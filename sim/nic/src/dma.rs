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
    #[inline]
    pub(crate) fn on_bus(
        &mut self,
        context: ContextId,
        flag: ErrorFlag,
        access: impl FnOnce() -> Result<(), DmaError>,
    ) -> Result<(), Fault> {
        let flag = if !self.config.is_bus_master() {
            errors::BUS_MASTERING_OFF
        } else if !self.registers.get(management::BUS_CONTEXTS.at(context)).ac_en() {
            errors::BUS_CONTEXT_DISABLED
        } else {
            match access() {
                Ok(()) => return Ok(()),
                Err(DmaError::NotYet) => return Err(Fault::NotYet),
                Err(DmaError::Refused) => flag,
            }
        };
        self.raise(flag);
        Err(Fault::Failed(ReturnCode::PCIE_UNSUCCESS_CMPL))
    }

    /// Moves a packet's or a burst's data between `data` and an address in `context`.
    #[inline]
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
            return self.on_bus(context, errors::DATA_ACCESS_FAILED, || {
                direction.access(host, extent, data)
            });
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
    #[inline]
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
