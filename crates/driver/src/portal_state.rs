//! Reading and changing a portal's state through its registers, which gives no event.

use huygens_bus::lock;
use huygens_cassini::csr::list_engine::{
    self as engine, ENTRIES_PER_ENGINE, HeaderPlace, POOLS_PER_ENGINE,
};
use huygens_cassini::{Layout, PortalList, PortalState};

use crate::portal::{STATE_WORD, walk_list};
use crate::{Error, Portal};

/// How a portal stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortalStatus {
    /// Its state.
    pub state: PortalState,
    /// How many requests it has refused for being disabled.
    pub drop_count: u32,
    /// How many list entries are kept for its pool.
    pub reserved_entries: u16,
    /// How many that pool holds.
    pub allocated_entries: u16,
    /// How many it may hold.
    pub most_entries: u16,
}

impl Portal {
    /// How it stands.
    ///
    /// # Errors
    /// If the device has gone or failed.
    pub fn status(&self) -> Result<PortalStatus, Error> {
        let (portal, registers) = (self.read_entry()?, &self.hardware().registers);
        let pool = usize::from(portal.pe_num()) * POOLS_PER_ENGINE + usize::from(portal.le_pool());
        let limits = registers.read(engine::POOL_LIMITS.at(pool));
        Ok(PortalStatus {
            state: portal.ptl_state(),
            drop_count: portal.drop_count(),
            reserved_entries: limits.num_reserved(),
            allocated_entries: registers.read(engine::POOL_USE.at(pool)).num_allocated(),
            most_entries: limits.max_alloc(),
        })
    }

    /// For each of its unexpected headers, oldest first: the remote offset if that is for a
    /// rendezvous get, and else the data's address. No header may be taken meanwhile.
    ///
    /// # Errors
    /// If the device has gone or failed.
    pub fn unexpected_places(&self) -> Result<Vec<u64>, Error> {
        let (portal, hardware) = (self.read_entry()?, self.hardware());
        let first = usize::from(portal.pe_num()) * ENTRIES_PER_ENGINE;
        let place = |index: usize| -> HeaderPlace {
            hardware.registers.read(engine::LIST_ENTRIES.at(first + index).viewed_as())
        };
        let headers = walk_list(hardware, &portal, PortalList::UNEXPECTED);
        Ok(headers.map(|index| place(index).get()).collect())
    }

    /// Makes it software-managed if it is disabled and has dropped exactly `drop_count` requests.
    /// Returns its state afterwards.
    ///
    /// Matching is stopped meanwhile, so that no drop is missed. The vendor's driver also waits for
    /// the requests that are already inside the engine, and this one does not.
    ///
    /// # Errors
    /// If the device has gone or failed.
    pub fn leave_to_software(&self, drop_count: u32) -> Result<PortalState, Error> {
        let (hardware, registers) = (self.hardware(), &self.hardware().registers);
        hardware.check_usable()?;
        let _handshake = lock(&hardware.handshake);
        let (entry, credits) = (engine::PORTALS.at(self.id()), registers.read(engine::CREDITS));
        registers.write(engine::CREDITS, |_| credits.with_rrq_cdts(0));
        let mut portal = registers.shadow_read(entry);
        if portal.ptl_state() == PortalState::DISABLED && portal.drop_count() == drop_count {
            portal = portal.with_ptl_state(PortalState::SOFTWARE_MANAGED).with_drop_count(0);
            hardware.bus.bar.write(entry.offset().word(STATE_WORD), portal.words()[STATE_WORD]);
        }
        registers.write(engine::CREDITS, |_| credits);
        registers.flush();
        Ok(portal.ptl_state())
    }

    fn read_entry(&self) -> Result<engine::Portal, Error> {
        self.hardware().check_usable()?;
        Ok(self.hardware().registers.shadow_read(engine::PORTALS.at(self.id())))
    }
}
