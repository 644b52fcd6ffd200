//! The address translation unit: contexts, page-table walks, invalidation and waits.

use std::ops::Range;

use huygens_bus::BusAddress;
use huygens_cassini::csr::translation_unit::{
    self as unit, AddressContext, CommandRun, InboundWait,
};
use huygens_cassini::csr::{errors, telemetry};
use huygens_cassini::translation::{PAGE_SHIFT, PageTableEntry, WINDOW_BASE_SHIFT};
use huygens_cassini::{
    ContextId, Layout, NicAddress, ReturnCode, TranslationMode, TranslationOpcode,
};
use huygens_sim_host::{DmaError, Host};

use crate::dma::{Direction, Fault};
use crate::registers::Location;
use crate::translation_cache::{Page, TranslationCache};
use crate::{Defect, Nic};

#[derive(Debug, Default)]
pub(crate) struct TranslationUnit {
    pub(crate) cache: TranslationCache,
    /// The commands still to run, as indices that wrap at the table's size.
    commands: Range<usize>,
    inbound_wait: Option<InboundWait>,
}

/// A run of bus addresses that are translated alike.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) start: BusAddress,
    pub(crate) bytes: u64,
    /// The IOMMU gave the address by ATS, and does not check it again.
    pub(crate) is_translated: bool,
}

impl Nic {
    /// Only what needs no walk, no request and no fault is inlined.
    #[inline(always)]
    pub(crate) fn translate(
        &mut self,
        host: &mut impl Host,
        context: ContextId,
        address: NicAddress,
        direction: Direction,
    ) -> Result<Extent, Fault> {
        let entry = self.registers.get(unit::CONTEXTS.at(context));
        if let Some(offset) = offset_in_window(&entry, address).filter(|_| entry.context_en()) {
            if entry.ta_mode() == TranslationMode::PASSTHROUGH {
                let bytes = (entry.mem_size() << PAGE_SHIFT) - offset;
                return Ok(Extent { start: BusAddress(address.0), bytes, is_translated: false });
            }
            if entry.ta_mode() == TranslationMode::NTA
                && let Some(page) =
                    self.blocks.translation.cache.find(context, address, page_shifts(&entry).0)
                && page.allows(direction)
            {
                return Ok(page.extent_from(address));
            }
        }
        self.translate_slowly(host, context, address, direction)
    }

    #[inline(never)]
    fn translate_slowly(
        &mut self,
        host: &mut impl Host,
        context: ContextId,
        address: NicAddress,
        direction: Direction,
    ) -> Result<Extent, Fault> {
        let entry = self.registers.get(unit::CONTEXTS.at(context));
        if !entry.context_en() {
            return Err(self.translation_fault(ReturnCode::INVALID_AC));
        }
        let Some(offset) = offset_in_window(&entry, address) else {
            return Err(self.translation_fault(ReturnCode::ADDR_OUT_OF_RANGE));
        };
        match entry.ta_mode() {
            TranslationMode::NTA => {}
            TranslationMode::ATS => {
                return self.translate_by_ats(host, context, address, direction);
            }
            _ => return Err(self.translation_fault(ReturnCode::ATS_ERROR)),
        }
        let (base_shift, root_shift) = page_shifts(&entry);
        let cache = &self.blocks.translation.cache;
        let cached = cache.find(context, address, base_shift);
        let page = match cached.or_else(|| cache.find(context, address, root_shift)) {
            Some(page) => page,
            None => match self.walk(host, context, &entry, address, offset)? {
                Some(page) => page,
                None => return Err(self.fault_on_absent_page(host, context, address, direction)),
            },
        };
        if !page.allows(direction) {
            return Err(self.translation_fault(ReturnCode::PAGE_PERM_ERROR));
        }
        Ok(page.extent_from(address))
    }

    /// Gives `None` if an entry is absent.
    #[cold]
    fn walk(
        &mut self,
        host: &mut impl Host,
        context: ContextId,
        entry: &AddressContext,
        address: NicAddress,
        offset: u64,
    ) -> Result<Option<Page>, Fault> {
        let (base_shift, root_shift) = page_shifts(entry);
        let reader = if entry.nta_use_req_acid() {
            context
        } else {
            self.registers.get(unit::TABLE_WALK).acid()
        };
        let root = entry.nta_root_ptr() << PAGE_SHIFT;
        let upper = self.read_table_entry(host, reader, root, offset >> root_shift)?;
        let (leaf, shift) = if !upper.p() || upper.leaf() || base_shift == root_shift {
            (upper, root_shift)
        } else {
            let index = (offset & ((1 << root_shift) - 1)) >> base_shift;
            (self.read_table_entry(host, reader, upper.address(), index)?, base_shift)
        };
        if !leaf.p() {
            return Ok(None);
        }
        if !leaf.leaf() {
            return Err(self.translation_fault(ReturnCode::NO_TRANSLATION));
        }
        if !leaf.address().is_multiple_of(1 << shift) {
            self.raise(errors::MISALIGNED_PAGE);
            return Err(self.translation_fault(ReturnCode::NO_TRANSLATION));
        }
        let page = Page {
            context,
            number: address.0 >> shift,
            shift,
            bus_address: BusAddress(leaf.address()),
            is_readable: upper.r() && leaf.r(),
            is_writable: upper.w() && leaf.w(),
        };
        self.remember_translation(entry, page);
        Ok(Some(page))
    }

    pub(crate) fn remember_translation(&mut self, entry: &AddressContext, page: Page) {
        self.count(telemetry::TRANSLATION_MISSES);
        if !entry.do_not_cache() {
            self.blocks.translation.cache.insert(page);
        }
    }

    fn read_table_entry(
        &mut self,
        host: &mut impl Host,
        reader: ContextId,
        table: u64,
        index: u64,
    ) -> Result<PageTableEntry, Fault> {
        let mut entry = PageTableEntry::new();
        let address = BusAddress(table).offset(8 * index);
        self.on_bus(reader, errors::TABLE_ACCESS_FAILED, || {
            host.read_words(address, entry.words_mut())
        })?;
        Ok(entry)
    }

    #[cold]
    pub(crate) fn translation_fault(&mut self, code: ReturnCode) -> Fault {
        self.count(telemetry::TRANSLATION_FAILURES);
        self.raise(match code {
            ReturnCode::INVALID_AC => errors::INVALID_CONTEXT,
            ReturnCode::ADDR_OUT_OF_RANGE => errors::ADDRESS_OUT_OF_RANGE,
            ReturnCode::PAGE_PERM_ERROR => errors::PAGE_PERMISSION,
            ReturnCode::ATS_ERROR => errors::HOST_TRANSLATION_FAILED,
            ReturnCode::PAGE_REQ_ERROR => errors::PAGE_REQUEST_REFUSED,
            _ => errors::NO_TRANSLATION,
        });
        Fault::Failed(code)
    }

    /// A store while an earlier run is under way is ignored. Equal pointers mean the whole table.
    pub(crate) fn start_translation_commands(&mut self, _: Location, value: u64) {
        if self.blocks.translation.commands.is_empty() {
            let run = CommandRun::from_words(&[value]);
            let (first, end) = (usize::from(run.rd_ptr()), usize::from(run.wr_ptr()));
            let wrap = if end <= first { unit::COMMANDS.info().entries } else { 0 };
            self.blocks.translation.commands = first..end + wrap;
            self.show_translation_status();
        }
    }

    pub(crate) fn start_inbound_wait(&mut self, _: Location, value: u64) {
        self.blocks.translation.inbound_wait.get_or_insert(InboundWait::from_words(&[value]));
        self.show_translation_status();
    }

    /// Neither kind of wait has anything to wait for: the model keeps no translation from one
    /// step to the next, and a packet that must wait for the host starts over.
    #[inline]
    pub(crate) fn run_translation_commands(&mut self, host: &mut impl Host) -> bool {
        let unit = &self.blocks.translation;
        let is_idle = unit.commands.is_empty() && unit.inbound_wait.is_none();
        !is_idle && self.readiness().is_running && self.run_pending_commands(host)
    }

    #[cold]
    fn run_pending_commands(&mut self, host: &mut impl Host) -> bool {
        let mut worked = false;
        while let Some(index) = self.blocks.translation.commands.clone().next()
            && self.run_translation_command(host, index)
        {
            self.blocks.translation.commands.start += 1;
            worked = true;
        }
        if let Some(wait) = self.blocks.translation.inbound_wait
            && host.flush() != Err(DmaError::NotYet)
            && (!wait.rsp_en() || self.write_marker(host, wait.rsp_addr()))
        {
            self.blocks.translation.inbound_wait = None;
            let setup = self.registers.get(unit::WAIT_SETUP);
            if setup.ib_wait_int_enable() {
                self.interrupt(setup.ib_wait_int_idx());
            }
            worked = true;
        }
        self.show_translation_status();
        worked
    }

    /// Returns false if the command must be tried again.
    fn run_translation_command(&mut self, host: &mut impl Host, index: usize) -> bool {
        let command = self.registers.get(unit::COMMANDS.at(index % unit::COMMANDS.info().entries));
        match command.cmd() {
            TranslationOpcode::INVALIDATE_PAGES => {
                let (start, bytes) = command.invalidated_range();
                let is_ignored = self.defects.has(Defect::IgnoredInvalidation);
                let is_affected = |context| context == command.inval_acid() && !is_ignored;
                let addresses = start.0..start.0 + bytes;
                self.blocks.paging.invalidate(command.inval_acid(), &addresses);
                self.blocks.translation.cache.invalidate(is_affected, addresses);
                self.count(telemetry::INVALIDATIONS);
            }
            TranslationOpcode::COMPLETION_WAIT => {
                if command.comp_wait_rsp_en()
                    && !self.write_marker(host, command.comp_wait_rsp_addr())
                {
                    return false;
                }
                let setup = self.registers.get(unit::WAIT_SETUP);
                if setup.cmpl_wait_int_enable() && !self.defects.has(Defect::NoWaitInterrupt) {
                    self.interrupt(setup.cmpl_wait_int_idx());
                }
            }
            _ => {}
        }
        true
    }

    /// Returns false if the host is not ready.
    fn write_marker(&mut self, host: &mut impl Host, word_address: u64) -> bool {
        if self.defects.has(Defect::NoWaitMarker) {
            return true;
        }
        let context = self.registers.get(unit::WAIT_SETUP).writeback_acid();
        let marker = self.registers.get(unit::WAIT_MARKER);
        let write = || host.write_words(BusAddress(word_address << 3), marker.words());
        self.on_bus(context, errors::TABLE_ACCESS_FAILED, write) != Err(Fault::NotYet)
    }

    fn show_translation_status(&mut self) {
        let unit = &self.blocks.translation;
        let (is_idle, no_inbound_wait) = (unit.commands.is_empty(), unit.inbound_wait.is_none());
        self.registers.update(unit::COMMAND_STATUS, |status| {
            status
                .with_atucq_idle(is_idle)
                .with_atucq_running(!is_idle)
                .with_inbound_wait_idle(no_inbound_wait)
        });
    }
}

impl Page {
    /// The rest of the page, from `address` in it.
    #[inline(always)]
    fn extent_from(&self, address: NicAddress) -> Extent {
        let within = address.0 & ((1 << self.shift) - 1);
        let (start, bytes) = (self.bus_address.offset(within), (1 << self.shift) - within);
        Extent { start, bytes, is_translated: false }
    }
}

#[inline(always)]
fn offset_in_window(context: &AddressContext, address: NicAddress) -> Option<u64> {
    let offset = address.0.wrapping_sub(context.mem_base() << WINDOW_BASE_SHIFT);
    (offset >> PAGE_SHIFT < context.mem_size()).then_some(offset)
}

/// The sizes, as shifts, of a base page and of what one root entry covers.
#[inline]
fn page_shifts(context: &AddressContext) -> (u8, u8) {
    let base = PAGE_SHIFT as u8 + context.base_pg_size();
    let has_one_level = context.ptg_mode() == 0;
    (base, if has_one_level { base } else { base + context.pg_table_size() })
}
