//! Address contexts, and the mapping of memory into them.

mod ats;
mod page_table;
mod paged_table;
mod pager;
mod waits;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use huygens_bus::{AddressSpace, DmaAccess, DmaMapping, Memory, SharedRange, lock};
use huygens_cassini::csr::command_queues::{GROUP_CONTEXTS, GroupContext};
use huygens_cassini::csr::translation_unit::{self as unit, AddressContext as ContextEntry};
use huygens_cassini::csr::{Register, management};
use huygens_cassini::{Chip, ContextId, LocalContextId, NicAddress, TranslationMode};
use page_table::PageTable;
use paged_table::PagedTable;
pub(crate) use pager::Pager;
pub(crate) use waits::WAIT_MARKER;

use crate::hardware::Hardware;
use crate::registers::Registers;
use crate::{Error, ResourceGroup};

const ALL_ADDRESSES: Range<u64> = 0..1 << 57;
const DEFAULT_WINDOW: Range<u64> = 32 << 30..64 << 30;

/// How an address context turns the addresses in commands into bus addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Translation {
    /// It does not. Only the IOMMU stands in the way, so the group can reach all memory that is
    /// mapped for the device, other groups' too.
    PassThrough,
    /// The NIC walks page tables of 4 KiB and 2 MiB pages that the driver keeps (NTA).
    PageTables {
        /// The addresses that mappings get. Its size must be a power of two from 16 MiB to 1 TiB,
        /// and its start a multiple of that. The root table takes 4 KiB for each GiB.
        window: Range<u64>,
    },
    /// Like [`Self::PageTables`], but memory is pinned and entered in the tables only when the NIC
    /// first asks for it, up to 2 MiB at a time. Cassini 1.0 cannot do this.
    OnDemand {
        /// As for [`Self::PageTables`].
        window: Range<u64>,
    },
    /// Commands carry this process's own addresses. The NIC asks the IOMMU for each page and
    /// caches the answer (ATS), so nothing is pinned. It needs a backend that has ATS, and a
    /// Cassini 2.
    Ats,
}

impl Translation {
    /// Page tables with a window of 32 GiB, which is the vendor's default size.
    pub fn page_tables() -> Self {
        Self::PageTables { window: DEFAULT_WINDOW }
    }

    /// On-demand paging, with the same window as [`Self::page_tables`].
    pub fn on_demand() -> Self {
        Self::OnDemand { window: DEFAULT_WINDOW }
    }
}

/// An address space in which a group's commands name memory. Clones refer to the same context.
#[derive(Clone, Debug)]
pub struct AddressContext(Arc<Context>);

#[derive(Debug)]
struct Context {
    id: ContextId,
    local_id: LocalContextId,
    entry: ContextEntry,
    translator: Translator,
    group: ResourceGroup,
}

/// What a context keeps for its kind of [`Translation`].
#[derive(Debug)]
enum Translator {
    PassThrough,
    PageTables(Mutex<PageTable>),
    OnDemand(Arc<PagedTable>, Arc<Pager>),
    Ats(AddressSpace),
}

/// What keeps a mapping's memory within the device's reach.
#[derive(Debug)]
enum Backing {
    /// `pages` are the addresses of its whole pages, in the context.
    Pinned {
        pages: Range<u64>,
        dma: DmaMapping,
    },
    Paged {
        pages: Range<u64>,
    },
    Shared(Option<SharedRange>),
}

/// How far the removal of a mapping has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reach {
    Live,
    /// The NIC has confirmed that it is done with the addresses.
    Forgotten,
    /// The memory is out of reach, but the NIC may still name the addresses.
    Unconfirmed,
}

#[derive(Debug)]
struct Hold {
    backing: Backing,
    reach: Reach,
}

/// Memory that commands can name, until this is dropped.
///
/// Dropping it removes its pages from the NIC, waits until no use of them is under way, and only
/// then unmaps and frees the memory. Unlink the list entries that expose it first.
#[derive(Debug)]
pub struct Mapping {
    address: NicAddress,
    /// Held while polling, so no chore may take it.
    hold: Mutex<Hold>,
    memory: Memory,
    access: DmaAccess,
    context: AddressContext,
}

impl ResourceGroup {
    /// Creates an address context with nothing mapped.
    ///
    /// # Errors
    /// If the chip or the platform cannot translate like that, the window is not valid, or the
    /// group's 8 or the NIC's 1022 contexts are in use.
    pub fn create_context(&self, translation: &Translation) -> Result<AddressContext, Error> {
        let hardware = self.hardware();
        hardware.check_usable()?;
        let (entry, translator) = match translation {
            Translation::PassThrough => (pass_through(), Translator::PassThrough),
            Translation::PageTables { window } => {
                let table = PageTable::new(&hardware.dma, window.clone())?;
                (salted(hardware, table.context_entry()), Translator::PageTables(Mutex::new(table)))
            }
            Translation::OnDemand { window } => {
                let table = PageTable::new(&hardware.dma, window.clone())?;
                let entry = salted(hardware, table.context_entry().with_odp_en(true));
                let pager = Pager::of(self.device())?;
                (entry, Translator::OnDemand(Arc::new(PagedTable::new(table)), pager))
            }
            Translation::Ats => {
                let space = ats::bind(hardware)?;
                (salted(hardware, ats::context_entry(&space)), Translator::Ats(space))
            }
        };
        let (id, local_id) = hardware.pools.contexts.take_with(&self.0.local_contexts)?;
        if let Translator::OnDemand(table, pager) = &translator {
            pager.adopt(id, table);
        }
        let context = Context { id, local_id, entry, translator, group: self.clone() };
        enable_context(&hardware.registers, id, entry);
        hardware.registers.write(context.slot(), |slot| slot.with_ac(id));
        hardware.registers.flush();
        Ok(AddressContext(Arc::new(context)))
    }
}

/// The salts spread different contexts' pages over the NIC's cache.
fn salted(hardware: &Hardware, entry: ContextEntry) -> ContextEntry {
    let [index_salt, partition_salt, ..] = hardware.bus.scheduler.random().to_le_bytes();
    entry.with_idx_salt(index_salt).with_ptn_salt(partition_salt)
}

/// The entry of a context whose addresses go on the bus unchanged.
pub(crate) fn pass_through() -> ContextEntry {
    ContextEntry::new().with_ta_mode(TranslationMode::PASSTHROUGH).with_mem_size(u64::MAX)
}

pub(crate) fn enable_context(registers: &Registers, id: ContextId, entry: ContextEntry) {
    registers.shadow_write(unit::CONTEXTS.at(id), |_| entry.with_context_en(true));
    registers.write(management::BUS_CONTEXTS.at(id), |twin| match entry.ta_mode() {
        TranslationMode::ATS => {
            twin.with_ac_en(true).with_pasid(entry.ats_pasid()).with_pasid_en(entry.ats_pasid_en())
        }
        _ => twin.with_ac_en(true),
    });
}

impl AddressContext {
    /// How its group's commands name it.
    #[inline]
    pub fn local_id(&self) -> LocalContextId {
        self.0.local_id
    }

    pub(crate) fn id(&self) -> ContextId {
        self.0.id
    }

    pub(crate) fn group(&self) -> &ResourceGroup {
        &self.0.group
    }

    /// Whether commands name memory by this process's own addresses, as under [`Translation::Ats`].
    #[inline]
    pub fn shares_addresses(&self) -> bool {
        matches!(self.0.translator, Translator::Ats(_))
    }

    /// Whether memory is pinned from the moment that it is mapped.
    pub(crate) fn pins(&self) -> bool {
        matches!(self.0.translator, Translator::PassThrough | Translator::PageTables(_))
    }

    /// Maps the pages that cover `memory`, with huge pages wherever they fit.
    ///
    /// # Errors
    /// If the window, the IOMMU or the host has no room.
    pub fn map(&self, memory: Memory, access: DmaAccess) -> Result<Mapping, Error> {
        let hardware = self.0.group.hardware();
        hardware.check_usable()?;
        let (address, backing) = match &self.0.translator {
            Translator::PassThrough => {
                let dma = hardware.dma.map(memory.clone(), access)?;
                (dma.address().0, Backing::Pinned { pages: dma.pages(), dma })
            }
            Translator::PageTables(table) => {
                let dma = hardware.dma.map(memory.clone(), access)?;
                let pages = hardware.bus.scheduler.lock(table).insert(
                    &hardware.dma,
                    dma.pages(),
                    access,
                )?;
                (
                    pages.start + (dma.address().0 - dma.pages().start),
                    Backing::Pinned { pages, dma },
                )
            }
            Translator::OnDemand(table, _) => {
                let (address, pages) = table.reserve(&hardware.dma, memory.clone(), access)?;
                (address, Backing::Paged { pages })
            }
            Translator::Ats(space) => {
                ats::check_addresses_are_reusable(hardware)?;
                let range = space.share(memory.clone(), access)?;
                (memory.address(), Backing::Shared(Some(range)))
            }
        };
        let hold = Mutex::new(Hold { backing, reach: Reach::Live });
        Ok(Mapping { address: NicAddress(address), hold, memory, access, context: self.clone() })
    }
}

impl Context {
    fn slot(&self) -> Register<GroupContext> {
        GROUP_CONTEXTS.at(self.group.id().index() * LocalContextId::COUNT + self.local_id.index())
    }

    fn unmap(&self, hardware: &Hardware, pages: &Range<u64>) -> Result<(), Error> {
        hardware.wait_for_inbound()?;
        let Translator::PageTables(table) = &self.translator else {
            return hardware.wait_for_translations();
        };
        hardware
            .bus
            .scheduler
            .lock(table)
            .remove(pages, || hardware.invalidate(self.id, pages.clone()))
    }

    fn destroy(&self, hardware: &Hardware) -> Result<(), Error> {
        let registers = &hardware.registers;
        registers.shadow_write(unit::CONTEXTS.at(self.id), |_| self.entry);
        if hardware.chip() == Chip::Cassini1 {
            // Erratum 3277: invalidate while the twin still lets requests through.
            hardware.invalidate(self.id, ALL_ADDRESSES)?;
        }
        registers.clear(management::BUS_CONTEXTS.at(self.id));
        hardware.wait_for_inbound()?;
        hardware.invalidate(self.id, ALL_ADDRESSES)?;
        registers.shadow_write(unit::CONTEXTS.at(self.id), |zero| zero);
        registers.clear(self.slot());
        Ok(())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let hardware = self.group.hardware();
        if hardware.tear_down("an address context", || self.destroy(hardware)) {
            hardware.pools.contexts.give_back(self.id);
            self.group.0.local_contexts.give_back(self.local_id);
        } else if let Translator::PageTables(table) = &mut self.translator
            && let Ok(table) = table.get_mut()
        {
            table.retire_addresses();
        } else if let Translator::OnDemand(table, _) = &self.translator
            && !hardware.bus.fork_guard.is_inherited()
        {
            table.retire_addresses();
        }
    }
}

impl Mapping {
    /// The address of the memory's first byte, in its context.
    #[inline]
    pub fn address(&self) -> NicAddress {
        self.address
    }

    /// The memory.
    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The context that it is in.
    #[inline]
    pub fn context(&self) -> &AddressContext {
        &self.context
    }

    /// What the device may do to the memory.
    #[inline]
    pub fn access(&self) -> DmaAccess {
        self.access
    }

    /// Takes the memory out of the device's reach now, as dropping would. The addresses stay taken
    /// until then, so commands that still name them fail and reach nothing else. Where the
    /// context [shares addresses](AddressContext::shares_addresses) they cannot be kept, and such a
    /// command reaches whatever is mapped there when it runs.
    pub fn revoke(&self) {
        let Some(mut hold) = self.hold().filter(|hold| hold.reach == Reach::Live) else { return };
        let (context, hardware) = (&self.context.0, self.context.0.group.hardware());
        let is_forgotten = match (&mut hold.backing, &context.translator) {
            (Backing::Pinned { pages, dma }, _) => {
                let is_forgotten =
                    hardware.tear_down("a mapping", || context.unmap(hardware, pages));
                if !is_forgotten {
                    dma.retire_addresses();
                }
                dma.unmap();
                is_forgotten
            }
            (Backing::Paged { pages }, Translator::OnDemand(table, _)) => {
                table.unmap(hardware, context.id, pages)
            }
            (Backing::Paged { .. }, _) => false,
            (Backing::Shared(range), _) => {
                let is_quiet = hardware.tear_down("a mapping", || hardware.wait_for_inbound());
                // This makes the IOMMU invalidate.
                *range = None;
                is_quiet
            }
        };
        hold.reach = if is_forgotten { Reach::Forgotten } else { Reach::Unconfirmed };
    }

    /// A forked child gets nothing.
    fn hold(&self) -> Option<MutexGuard<'_, Hold>> {
        let fork_guard = &self.context.0.group.hardware().bus.fork_guard;
        (!fork_guard.is_inherited()).then(|| lock(&self.hold))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.revoke();
        let Some(hold) = self.hold() else { return };
        match (&hold.backing, &self.context.0.translator) {
            _ if hold.reach != Reach::Forgotten => {}
            (Backing::Pinned { pages, .. }, Translator::PageTables(table)) => {
                self.context.0.group.hardware().bus.scheduler.lock(table).release(pages.clone());
            }
            (Backing::Paged { pages }, Translator::OnDemand(table, _)) => table.release(pages),
            _ => {}
        }
    }
}
