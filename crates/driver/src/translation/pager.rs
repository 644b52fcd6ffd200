//! Answers the page requests that the NIC writes to its ring.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, Weak};

use huygens_bus::{Chore, DmaAccess, DmaMapping, InterruptTarget, lock};
use huygens_cassini::csr::translation_unit as unit;
use huygens_cassini::translation::{PAGE_REQUEST_SLOTS, PAGE_SHIFT, PageRequest};
use huygens_cassini::{Chip, ContextId, Layout};

use super::paged_table::PagedTable;
use crate::hardware::{BRIEF, DRIVER_CONTEXT, Hardware};
use crate::{Device, Error};

/// One for each device, from its first paged context on.
#[derive(Debug)]
pub(crate) struct Pager {
    ring: DmaMapping,
    /// Only the chore takes it.
    next_slot: Mutex<usize>,
    tables: Mutex<BTreeMap<ContextId, Weak<PagedTable>>>,
    hardware: Arc<Hardware>,
}

impl Pager {
    /// The pager of `device`, which is started if it has none.
    pub(super) fn of(device: &Device) -> Result<Arc<Self>, Error> {
        let mut held = lock(&device.pager);
        let pager = held.clone().map_or_else(|| Self::start(&device.hardware), Ok)?;
        Ok(Arc::clone(held.insert(pager)))
    }

    fn start(hardware: &Arc<Hardware>) -> Result<Arc<Self>, Error> {
        if hardware.chip() == Chip::Cassini1 && hardware.identity.revision == 1 {
            return Err(Error::TranslationUnavailable(
                "Cassini 1.0 has no on-demand paging; use page tables or pass-through",
            ));
        }
        let pager = Arc::new(Self {
            ring: hardware.dma.allocate(8 * PAGE_REQUEST_SLOTS, DmaAccess::ReadWrite)?,
            next_slot: Mutex::new(0),
            tables: Mutex::default(),
            hardware: Arc::clone(hardware),
        });
        let (vector, chore) = (hardware.pools.vectors.take()?, Arc::downgrade(&pager));
        let routed = hardware.bus.interrupts.route(vector, InterruptTarget::Run(chore));
        routed.inspect_err(|_| hardware.pools.vectors.give_back(vector))?;
        hardware.registers.write(unit::PAGE_REQUEST_RING, |ring| {
            ring.with_base_addr(pager.ring.address().0 >> PAGE_SHIFT)
        });
        hardware.registers.write(unit::PAGING, |paging| {
            let interrupting = paging.with_int_idx(vector).with_int_enable(true);
            interrupting.with_acid(DRIVER_CONTEXT).with_odp_en(true)
        });
        Ok(pager)
    }

    /// Answers the requests of `context` from `table`, for as long as that lives.
    pub(super) fn adopt(&self, context: ContextId, table: &Arc<PagedTable>) {
        lock(&self.tables).insert(context, Arc::downgrade(table));
    }

    fn serve_ring(&self) -> Result<(), Error> {
        let hardware = &self.hardware;
        let mut next_slot = lock(&self.next_slot);
        loop {
            let slot = &self.ring.memory().words()[*next_slot];
            let request = PageRequest::from_words(&[slot.load(Acquire)]);
            if request.acid() == ContextId::ZERO {
                return Ok(());
            }
            hardware
                .wait_for_register(unit::PAGE_ANSWER_ROOM, BRIEF, |room| room.odpq_space() > 0)?;
            slot.store(0, Release);
            *next_slot = (*next_slot + 1) % PAGE_REQUEST_SLOTS;
            let answer = |is_present: bool| {
                hardware.registers.write(unit::PAGE_ANSWER, |answer| {
                    answer.with_prb_index(request.index()).with_status(!is_present)
                });
            };
            let table = lock(&self.tables).get(&request.acid()).and_then(Weak::upgrade);
            match table {
                Some(table) => table.serve(&hardware.dma, request.addr() << PAGE_SHIFT, answer),
                None => answer(false),
            }
        }
    }
}

impl Chore for Pager {
    fn run(&self) {
        if let Err(error) = self.serve_ring() {
            tracing::error!("cannot answer a page request: {error}");
        }
    }
}

/// The NIC stops using the ring before that is unmapped.
impl Drop for Pager {
    fn drop(&mut self) {
        self.hardware.tear_down("the ring of page requests", || {
            self.hardware.registers.clear(unit::PAGING);
            self.hardware.registers.flush();
            Ok(())
        });
    }
}
