//! The PCIe interface: every access to host memory passes its checks.

use huygens_bus::{PAGE_BYTES, VolatileSlice};
use huygens_cassini::csr::errors::{self, ErrorFlag};
use huygens_cassini::csr::management;
use huygens_cassini::{ContextId, NicAddress, ReturnCode};
use huygens_sim_host::{DmaError, Host};

use crate::Nic;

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

    /// Moves at most a page of data between `data` and an address in `context`. It spans at most
    /// two pages, and both are translated before either is touched.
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
        let first = self.translate(host, context, address, direction)?;
        let in_first_page = PAGE_BYTES - address.0 as usize % PAGE_BYTES;
        let mut pieces = [Some((first, data)), None];
        if data.len() > in_first_page
            && let Ok((head, tail)) = data.split_at(in_first_page)
        {
            let second =
                self.translate(host, context, address.offset(in_first_page as u64), direction)?;
            pieces = [Some((first, head)), Some((second, tail))];
        }
        self.on_bus(context, errors::DATA_ACCESS_FAILED, || {
            pieces.into_iter().flatten().try_for_each(|(address, piece)| match direction {
                Direction::Read => host.read(address, piece),
                Direction::Write => host.write(address, piece),
            })
        })
    }
}
