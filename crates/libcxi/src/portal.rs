//! Portals, and the routes that lead to them.

use std::sync::Arc;

use huygens_cassini::{BufferId, MulticastAddress, PortalIndex, PortalList, PortalState};
use huygens_driver::{PortalBinding, PortalOptions};
use huygens_libcxi_abi::{self as abi, PortalOptions as Asked, Resource};
use nix::errno::Errno;

use crate::domain::Domain;
use crate::error::{Error, Result, Status};
use crate::event_queue::EventQueue;
use crate::handle::{Given, Made, Object, Surrendered, callers_memory};
use crate::interface::Interface;
use crate::services::Charge;

/// A multicast route's number has its tree in this many low bits, and its index in five more.
const TREE_BITS: u32 = 13;

#[derive(Debug)]
pub(crate) struct Portal {
    entry: huygens_driver::Portal,
    _owners: (Charge, Option<Arc<EventQueue>>),
    interface: Arc<Interface>,
}

#[derive(Debug)]
pub(crate) struct Route {
    _binding: PortalBinding,
    _owners: (Arc<Portal>, Arc<Domain>),
}

impl Object for Portal {
    type Public = abi::Portal;
}

impl Object for Route {
    type Public = ();
}

pub(crate) extern "C" fn create(
    interface: Given<'_, Interface>,
    events: Given<'_, EventQueue>,
    asked: Option<&Asked>,
    made: Made<'_, Portal>,
) -> Status {
    made.make(|| {
        let ((interface, nic), events) = (interface.get()?, events.optional()?);
        let options = translate(*asked.ok_or(Error::INVALID)?)?;
        let charge = interface.service.charge(Resource::PORTALS)?;
        let entry = interface.group.create_portal(events.map(|events| &events.queue), &options)?;
        let (public, interface) = (abi::Portal { ptn: entry.id().get().into() }, interface.clone());
        Ok((public, Portal { entry, _owners: (charge, events.cloned()), interface }, nic))
    })
}

fn translate(asked: Asked) -> Result<PortalOptions> {
    // Bits that have no name are padding.
    let mut rest = asked & Asked::all();
    let mut take = |flag| {
        rest.remove(flag);
        asked.contains(flag)
    };
    let mut options = PortalOptions::default();
    options.is_matching = take(Asked::MATCHING);
    options.checks_space = take(Asked::SPACE_CHECK);
    options.has_flow_control = take(Asked::FLOW_CONTROL);
    options.has_long_events = take(Asked::LONG_EVENTS);
    options.has_match_events = take(Asked::MATCH_EVENTS);
    options.falls_back_to_software = take(Asked::FALLS_BACK_TO_SOFTWARE);
    options.packs_restricted = take(Asked::PACKS_RESTRICTED);
    options.uses_ranks = take(Asked::LOGICAL);
    match Asked::NAMED.iter().find(|&(_, bit)| rest.bits() & bit != 0) {
        Some((name, _)) => Err(Error::unsupported(format_args!("the portal option {name}"))),
        None => Ok(options),
    }
}

pub(crate) extern "C" fn bind(
    portal: Given<'_, Portal>,
    domain: Given<'_, Domain>,
    number: u32,
    is_multicast: bool,
    made: Made<'_, Route>,
) -> Status {
    made.make(|| {
        let ((portal, nic), (domain, _)) = (portal.get()?, domain.get()?);
        Error::INVALID.unless(Arc::ptr_eq(&portal.interface, &domain.interface))?;
        let binding = if is_multicast {
            let tree =
                MulticastAddress::new().with_multicast_id((number % (1 << TREE_BITS)) as u16);
            let index = PortalIndex::wrapping((number >> TREE_BITS) as usize % 32);
            portal.entry.bind_tree(domain.network, tree, index)?
        } else {
            let index = u16::try_from(number).ok().and_then(PortalIndex::new);
            portal.entry.bind(domain.network, domain.process, index.ok_or(Error::INVALID)?)?
        };
        Ok(((), Route { _binding: binding, _owners: (portal.clone(), domain.clone()) }, nic))
    })
}

pub(crate) extern "C" fn unbind(route: Surrendered<Route>) -> Status {
    route.destroy()
}

pub(crate) extern "C" fn cancel_arrivals(
    portal: Given<'_, Portal>,
    buffer: u32,
    list: u32,
) -> Status {
    Status::of(|| {
        // The register has 16 bits for it, and libfabric passes a whole key.
        let buffer = BufferId::wrapping(buffer as usize);
        let list = PortalList::ALL.iter().find(|known| u32::from(known.0) == list);
        let &list = list.ok_or(Error::INVALID)?;
        Ok(portal.get()?.0.entry.cancel_arrivals(list, buffer)?)
    })
}

pub(crate) extern "C" fn status(
    portal: Given<'_, Portal>,
    out: Option<&mut abi::PortalStatus>,
) -> Status {
    Status::of(|| {
        let (portal, out) = (&portal.get()?.0.entry, out.ok_or(Error::INVALID)?);
        let mut places = Vec::new();
        if !out.ule_offsets.is_null() {
            places = portal.unexpected_places()?;
            let room = callers_memory(out.ule_offsets, 8 * usize::from(out.ule_count))?;
            room.bytes(0, room.len()).ok_or(Error::INVALID)?.copy_from(&places);
        }
        let status = portal.status()?;
        *out = abi::PortalStatus {
            drop_count: status.drop_count,
            state: status.state.0,
            les_reserved: status.reserved_entries,
            les_allocated: status.allocated_entries,
            les_max: status.most_entries,
            ule_offsets: out.ule_offsets,
            ule_count: places.len() as u16,
        };
        Ok(())
    })
}

pub(crate) extern "C" fn leave_to_software(portal: Given<'_, Portal>, drop_count: u32) -> Status {
    Status::of(|| match portal.get()?.0.entry.leave_to_software(drop_count)? {
        PortalState::SOFTWARE_MANAGED => Ok(()),
        PortalState::DISABLED => Err(Error(Errno::EAGAIN)),
        _ => Err(Error::INVALID),
    })
}

pub(crate) extern "C" fn destroy(portal: Surrendered<Portal>) -> Status {
    portal.destroy()
}
