//! Portals.

use std::sync::{Arc, Mutex};

use huygens_bus::{BusError, Scheduler, lock};
use huygens_cassini::{BufferId, MulticastAddress, PortalIndex, PortalList, ProcessId};
use huygens_driver::{Error, PortalOptions};
use huygens_libcxi_abi as abi;
use huygens_objects::{EventQueue, Portal, PortalBinding, PortalControl};

use crate::arrivals::Graces;
use crate::endpoints::Endpoints;
use crate::error::making;
use crate::library::{Interface, Object};
use crate::queues::WatchedQueue;

#[derive(Debug)]
struct HostedPortal {
    entry: Arc<Object<abi::Portal>>,
    endpoints: Arc<Endpoints>,
    graces: Mutex<Graces>,
    scheduler: Arc<dyn Scheduler>,
}

pub(crate) fn create(
    interface: &Interface,
    endpoints: Arc<Endpoints>,
    scheduler: Arc<dyn Scheduler>,
    events: &EventQueue,
    options: PortalOptions,
) -> Result<Portal, Error> {
    let entry =
        interface.create_portal(&events.control::<WatchedQueue>()?.queue, flags_of(options));
    let entry = Arc::new(entry.map_err(making("portals"))?);
    let graces = Mutex::default();
    Ok(Portal::new(entry.id(), HostedPortal { entry, endpoints, graces, scheduler }))
}

fn flags_of(options: PortalOptions) -> abi::PortalOptions {
    let flags = [
        (options.is_matching, abi::PortalOptions::MATCHING),
        (options.checks_space, abi::PortalOptions::SPACE_CHECK),
        (options.has_flow_control, abi::PortalOptions::FLOW_CONTROL),
        (options.has_long_events, abi::PortalOptions::LONG_EVENTS),
        (options.has_match_events, abi::PortalOptions::MATCH_EVENTS),
        (options.falls_back_to_software, abi::PortalOptions::FALLS_BACK_TO_SOFTWARE),
        (options.packs_restricted, abi::PortalOptions::PACKS_RESTRICTED),
        (options.uses_ranks, abi::PortalOptions::LOGICAL),
    ];
    flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect()
}

impl PortalControl for HostedPortal {
    fn bind(&self, process: ProcessId, index: PortalIndex) -> Result<PortalBinding, Error> {
        self.entry.session().fork_guard.check()?;
        self.endpoints.bind(&self.entry, process, index).map(PortalBinding::new)
    }

    /// Only the fabric's manager makes trees, and we have no way to ask it.
    fn bind_tree(&self, _: MulticastAddress, _: PortalIndex) -> Result<PortalBinding, Error> {
        Err(Error::InvalidArgument("a NIC that HPE's driver keeps is in no tree of ours".into()))
    }

    /// If they cannot be cancelled, another grace begins.
    fn has_arrivals(&self, list: PortalList, buffer: BufferId) -> bool {
        let is_over = lock(&self.graces).is_over((list, buffer), self.scheduler.now());
        !is_over || self.cancel_arrivals(list, buffer).is_err()
    }

    fn cancel_arrivals(&self, list: PortalList, buffer: BufferId) -> Result<(), Error> {
        self.entry.session().fork_guard.check()?;
        let cancelled = self.entry.cancel_arrivals(list, buffer);
        Ok(cancelled.map_err(BusError::during("cancel a list entry's messages through libcxi"))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_asked_for_as_logical_addresses() {
        let mut options = PortalOptions::matching();
        options.uses_ranks = true;
        assert_eq!(flags_of(options), abi::PortalOptions::MATCHING | abi::PortalOptions::LOGICAL);
    }
}
