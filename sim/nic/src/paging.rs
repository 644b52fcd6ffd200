//! On-demand paging of page-table contexts: the ring of page requests, and the driver's answers.

use std::ops::Range;

use huygens_bus::BusAddress;
use huygens_cassini::csr::errors;
use huygens_cassini::csr::translation_unit::{self as unit, PageAnswer, PageRequestState};
use huygens_cassini::translation::{PAGE_REQUEST_SLOTS, PAGE_SHIFT, PageRequest};
use huygens_cassini::{ContextId, Layout, NicAddress, ReturnCode, TranslationMode};
use huygens_sim_host::Host;

use crate::Nic;
use crate::dma::{Direction, Fault};
use crate::registers::Location;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct WantedPage {
    context: ContextId,
    number: u64,
}

#[derive(Debug)]
struct Outstanding {
    page: WantedPage,
    index: usize,
    /// No packet has asked for the page since it was invalidated, so a refusal would be nobody's.
    is_abandoned: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Paging {
    outstanding: Vec<Outstanding>,
    /// Each fails the next packet that finds its page absent. The newest is first.
    refused: Vec<WantedPage>,
    next_slot: usize,
}

impl Paging {
    /// Keeps an old refusal from failing a packet for whatever is mapped at `addresses` next.
    pub(crate) fn invalidate(&mut self, context: ContextId, addresses: &Range<u64>) {
        let is_covered = |page: &WantedPage| {
            page.context == context && addresses.contains(&(page.number << PAGE_SHIFT))
        };
        self.refused.retain(|page| !is_covered(page));
        for request in &mut self.outstanding {
            request.is_abandoned |= is_covered(&request.page);
        }
    }
}

impl Nic {
    /// What becomes of an access whose walk found an entry absent.
    #[cold]
    pub(crate) fn fault_on_absent_page(
        &mut self,
        host: &mut impl Host,
        context: ContextId,
        address: NicAddress,
        direction: Direction,
    ) -> Fault {
        let entry = self.registers.get(unit::CONTEXTS.at(context));
        if !(entry.odp_en() && entry.odp_mode() && self.registers.get(unit::PAGING).odp_en()) {
            return self.translation_fault(ReturnCode::NO_TRANSLATION);
        }
        let page = WantedPage { context, number: address.0 >> PAGE_SHIFT };
        let paging = &mut self.blocks.paging;
        if let Some(place) = paging.refused.iter().position(|&refused| refused == page) {
            paging.refused.remove(place);
            return self.translation_fault(ReturnCode::PAGE_REQ_ERROR);
        }
        if let Some(request) = paging.outstanding.iter_mut().find(|request| request.page == page) {
            request.is_abandoned = false;
            return Fault::NotYet;
        }
        self.send_page_request(host, page, direction).err().unwrap_or(Fault::NotYet)
    }

    fn send_page_request(
        &mut self,
        host: &mut impl Host,
        page: WantedPage,
        direction: Direction,
    ) -> Result<(), Fault> {
        let is_free = |&index: &usize| !self.registers.get(unit::PAGE_REQUESTS.at(index)).valid();
        let index = (0..PAGE_REQUEST_SLOTS).find(is_free).ok_or(Fault::NotYet)?;
        let (setup, slot) = (self.registers.get(unit::PAGING), self.blocks.paging.next_slot);
        let ring = self.registers.get(unit::PAGE_REQUEST_RING).base_addr() << PAGE_SHIFT;
        let request = PageRequest::new()
            .with_addr(page.number)
            .with_index(index as u16)
            .with_acid(page.context);
        self.on_bus(setup.acid(), errors::TABLE_ACCESS_FAILED, || {
            host.write_words(BusAddress(ring).offset(8 * slot as u64), request.words())
        })?;
        let state = PageRequestState::new()
            .with_valid(true)
            .with_acid(page.context)
            .with_addr(page.number)
            .with_r(direction == Direction::Read)
            .with_w(direction == Direction::Write)
            .with_ta_mode(TranslationMode::NTA)
            .with_odp_mode(true);
        self.registers.set(unit::PAGE_REQUESTS.at(index), state);
        self.blocks.paging.outstanding.push(Outstanding { page, index, is_abandoned: false });
        self.blocks.paging.next_slot = (slot + 1) % PAGE_REQUEST_SLOTS;
        if setup.int_enable() {
            self.interrupt(setup.int_idx());
        }
        Ok(())
    }

    pub(crate) fn restart_page_request_ring(&mut self, _: Location, _: u64) {
        self.blocks.paging.next_slot = 0;
    }

    /// After a success the waiting packets walk the table again, and may ask again.
    pub(crate) fn take_page_answer(&mut self, _: Location, value: u64) {
        let answer = PageAnswer::from_words(&[value]);
        let (index, paging) = (usize::from(answer.prb_index()), &mut self.blocks.paging);
        let Some(place) = paging.outstanding.iter().position(|request| request.index == index)
        else {
            return self.raise(errors::UNEXPECTED_PAGE_ANSWER);
        };
        let request = paging.outstanding.swap_remove(place);
        if answer.status() && !request.is_abandoned {
            paging.refused.truncate(PAGE_REQUEST_SLOTS - 1);
            paging.refused.insert(0, request.page);
        }
        self.registers.set(unit::PAGE_REQUESTS.at(index), PageRequestState::new());
    }
}
