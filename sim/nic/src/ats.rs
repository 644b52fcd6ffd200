//! PCIe address translation services: asking the IOMMU, and forgetting its answers when told to.

use std::collections::VecDeque;

use huygens_bus::{BusAddress, DmaAccess, PAGE_BYTES, VolatileSlice};
use huygens_cassini::csr::translation_unit::CONTEXTS;
use huygens_cassini::csr::{errors, management};
use huygens_cassini::translation::PAGE_SHIFT;
use huygens_cassini::{AddressSpaceId, ContextId, NicAddress, ReturnCode};
use huygens_sim_host::{DmaError, Host, TranslatedPage, TranslationAgent, VirtualPage};

use crate::Nic;
use crate::dma::{Direction, Fault};
use crate::registers::RegisterFile;
use crate::translation::Extent;
use crate::translation_cache::Page;

const PAGE: u64 = PAGE_BYTES as u64;

/// The tags of the invalidations that have been done, but not yet confirmed to the host.
#[derive(Debug, Default)]
pub(crate) struct OwedCompletions(VecDeque<u64>);

impl Nic {
    /// A cached translation that does not allow the access is asked for again, since a host may
    /// widen rights without an invalidation.
    #[inline(never)]
    pub(crate) fn translate_by_ats(
        &mut self,
        host: &mut impl Host,
        context: ContextId,
        address: NicAddress,
        direction: Direction,
    ) -> Result<Extent, Fault> {
        let cached = self.blocks.translation.cache.find(context, address, PAGE_SHIFT as u8);
        let page = match cached.filter(|page| page.allows(direction)) {
            Some(page) => page,
            None => self.fetch_translation(host, context, address)?,
        };
        if !page.allows(direction) {
            return Err(self.translation_fault(ReturnCode::PAGE_PERM_ERROR));
        }
        let within = address.0 % PAGE;
        Ok(Extent {
            start: page.bus_address.offset(within),
            bytes: PAGE - within,
            is_translated: true,
        })
    }

    fn fetch_translation(
        &mut self,
        host: &mut impl Host,
        context: ContextId,
        address: NicAddress,
    ) -> Result<Page, Fault> {
        let entry = self.registers.get(CONTEXTS.at(context));
        let space = address_space(&self.registers, context);
        let Some((agent, space)) = host.translation_agent().zip(space) else {
            return Err(self.translation_fault(ReturnCode::ATS_ERROR));
        };
        let wanted = VirtualPage { space, address: address.0 & !(PAGE - 1) };
        let may_request_page = entry.odp_en() && !entry.odp_mode();
        self.on_bus(context, errors::HOST_TRANSLATION_FAILED, || Ok(()))?;
        let answer = ask(agent, wanted, may_request_page).map_err(|fault| match fault {
            Fault::Failed(code) => self.translation_fault(code),
            Fault::NotYet => fault,
        })?;
        let page = Page {
            context,
            number: address.0 >> PAGE_SHIFT,
            shift: PAGE_SHIFT as u8,
            bus_address: answer.address,
            is_readable: true,
            is_writable: answer.access == DmaAccess::ReadWrite && !entry.ats_no_write(),
        };
        self.remember_translation(&entry, page);
        Ok(page)
    }

    /// Runs before anything else in a step. No translation is kept from one step to the next but
    /// in the cache, so a completion has nothing to wait for.
    #[inline(never)]
    pub(crate) fn serve_invalidations(&mut self, agent: &mut dyn TranslationAgent) -> bool {
        let mut worked = false;
        while let Some(invalidation) = agent.take_invalidation() {
            let is_affected =
                |context| address_space(&self.registers, context) == Some(invalidation.space);
            self.blocks.translation.cache.invalidate(is_affected, invalidation.addresses);
            self.owed_completions.0.push_back(invalidation.tag);
            worked = true;
        }
        while let Some(&tag) = self.owed_completions.0.front()
            && agent.complete_invalidation(tag) != Err(DmaError::NotYet)
        {
            self.owed_completions.0.pop_front();
            worked = true;
        }
        worked
    }
}

/// The PASID that a context's requests carry.
fn address_space(registers: &RegisterFile, context: ContextId) -> Option<AddressSpaceId> {
    let twin = registers.get(management::BUS_CONTEXTS.at(context));
    twin.pasid_en().then(|| AddressSpaceId::wrapping(twin.pasid() as usize))
}

fn ask(
    agent: &mut dyn TranslationAgent,
    page: VirtualPage,
    may_request_page: bool,
) -> Result<TranslatedPage, Fault> {
    let refused_as = |code| {
        move |error| if error == DmaError::NotYet { Fault::NotYet } else { Fault::Failed(code) }
    };
    match agent.translate(page).map_err(refused_as(ReturnCode::ATS_ERROR))? {
        Some(answer) => Ok(answer),
        None if may_request_page => {
            agent.request_page(page).map_err(refused_as(ReturnCode::PAGE_REQ_ERROR))?;
            ask(agent, page, false)
        }
        None => Err(Fault::Failed(ReturnCode::NO_TRANSLATION)),
    }
}

/// One access that the IOMMU lets through unchecked.
#[inline(never)]
pub(crate) fn access_translated(
    host: &mut impl Host,
    direction: Direction,
    address: BusAddress,
    data: VolatileSlice<'_>,
) -> Result<(), DmaError> {
    let agent = host.translation_agent().ok_or(DmaError::Refused)?;
    match direction {
        Direction::Read => agent.read_translated(address, data),
        Direction::Write => agent.write_translated(address, data),
    }
}
