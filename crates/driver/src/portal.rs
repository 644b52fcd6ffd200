//! Portals: the entries of the portal table, at which requests meet list entries.

use std::sync::Arc;

use huygens_bus::lock;
use huygens_cassini::csr::command_queues::PORTAL_OWNER;
use huygens_cassini::csr::list_engine::{
    self as engine, ENGINES, ENTRIES_PER_ENGINE, FREE_WORDS_PER_ENGINE, ListLink,
};
use huygens_cassini::csr::message_state::Cancel;
use huygens_cassini::csr::telemetry;
use huygens_cassini::{
    BufferId, Destination, EventQueueId, MulticastAddress, PortalId, PortalIndex, PortalList,
    PortalState, ProcessId, VirtualNetworkId,
};

use crate::error::require;
use crate::hardware::{BRIEF, Hardware};
use crate::lookup::Route;
use crate::profile::check_network;
use crate::{Device, Error, EventQueue, ResourceGroup};

/// The word of a portal's entry that holds its state. The hardware owns the two before it.
pub(crate) const STATE_WORD: usize = 3;

/// How to make a portal.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[expect(clippy::struct_excessive_bools, reason = "they are independent bits of the hardware's")]
pub struct PortalOptions {
    /// Requests pick their list entry by match bits. Restricted requests are then refused.
    pub is_matching: bool,
    /// A request passes over a persistent entry that it does not fit in.
    pub checks_space: bool,
    /// The portal disables itself when it runs out of something, instead of refusing one request.
    pub has_flow_control: bool,
    /// Its events have their long form.
    pub has_long_events: bool,
    /// A request gives a MATCH event when it begins.
    pub has_match_events: bool,
    /// When list entries run out, the portal becomes software-managed.
    pub falls_back_to_software: bool,
    /// Its locally managed entries take restricted requests, as a tree's reduction packets are.
    pub packs_restricted: bool,
    /// Senders and entries name a rank in place of a node.
    pub uses_ranks: bool,
}

impl PortalOptions {
    /// A matching portal with no other option.
    pub fn matching() -> Self {
        Self { is_matching: true, ..Self::default() }
    }
}

impl Device {
    /// The portal index at which a rendezvous put's target gets the rest of it.
    pub const RENDEZVOUS_INDEX: PortalIndex = PortalIndex::wrapping(255);
    /// The transaction type in the match bits of those gets.
    pub const RENDEZVOUS_TRANSACTION_TYPE: u8 = 0xf;
}

/// A portal. It starts disabled: a target command enables it, and others fill its lists. Clones
/// refer to the same portal, and dropping the last frees the entries that are still linked.
#[derive(Clone, Debug)]
pub struct Portal(Arc<Entry>);

#[derive(Debug)]
struct Entry {
    id: PortalId,
    /// Its permit to go without a space check, if it needs one.
    cache_permit: Option<usize>,
    events: Option<EventQueue>,
    group: ResourceGroup,
}

/// Leads the requests for one endpoint to a portal, until it is dropped.
#[derive(Debug)]
pub struct PortalBinding {
    route: Route,
    portal: Portal,
}

impl ResourceGroup {
    /// Creates a portal whose events go to `events`.
    ///
    /// # Errors
    /// If `events` is another group's, or no portal is left.
    pub fn create_portal(
        &self,
        events: Option<&EventQueue>,
        options: &PortalOptions,
    ) -> Result<Portal, Error> {
        let hardware = self.hardware();
        hardware.check_usable()?;
        events.map_or(Ok(()), |events| self.check_owns(events.group(), "event queue"))?;
        hardware.release_quarantined();
        let id = hardware.pools.portals.take()?;
        // A non-matching portal with no space check keeps its entry in a cache of limited size.
        let needs_permit = !options.is_matching && !options.checks_space;
        let cache_permit =
            needs_permit.then(|| hardware.pools.unchecked_portals.take().ok()).flatten();
        let queue = events.map_or(EventQueueId::ZERO, EventQueue::id);
        hardware.registers.write(PORTAL_OWNER.at(id), |owner| owner.with_rgid(self.id()));
        hardware.registers.shadow_write(engine::PORTALS.at(id), |portal| {
            portal
                .with_eq_handle(queue)
                .with_eq_handle_no_rget(queue)
                .with_pe_num((id.index() % ENGINES) as u8)
                .with_ptl_state(PortalState::DISABLED)
                .with_is_matching(options.is_matching)
                .with_do_space_check(options.checks_space || needs_permit && cache_permit.is_none())
                .with_en_flowctrl(options.has_flow_control)
                .with_en_restricted_unicast_lm(options.packs_restricted)
                .with_use_logical(options.uses_ranks)
                .with_use_long_event(options.has_long_events)
                .with_en_event_match(options.has_match_events)
                .with_en_sw_hw_st_chng(options.falls_back_to_software)
        });
        hardware.registers.flush();
        Ok(Portal(Arc::new(Entry {
            id,
            cache_permit,
            events: events.cloned(),
            group: self.clone(),
        })))
    }
}

impl Portal {
    /// How target commands and events name it.
    pub fn id(&self) -> PortalId {
        self.0.id
    }

    pub(crate) fn hardware(&self) -> &Hardware {
        self.0.group.hardware()
    }

    /// Leads the requests for an endpoint of this NIC here.
    ///
    /// # Errors
    /// If the endpoint is out of range or already bound, or no lookup entry is left.
    pub fn bind(
        &self,
        network: VirtualNetworkId,
        process: ProcessId,
        index: PortalIndex,
    ) -> Result<PortalBinding, Error> {
        let device = self.0.group.device();
        device.hardware.check_usable()?;
        check_network(network)?;
        require(Device::PROCESS_BITS.can_address(process, index), || {
            format!("process {process}, index {index} is no endpoint; use 0 to 510 and 0 to 255")
        })?;
        let destination =
            Destination::unicast(device.node_id(), process, index, Device::PROCESS_BITS);
        Ok(PortalBinding {
            route: device.hardware.add_route(network, destination, self.id())?,
            portal: self.clone(),
        })
    }

    /// Leads the packets of a multicast tree here, if they are for `index`, which is below 32.
    ///
    /// # Errors
    /// If those are already bound, or no lookup entry is left.
    pub fn bind_tree(
        &self,
        network: VirtualNetworkId,
        tree: MulticastAddress,
        index: PortalIndex,
    ) -> Result<PortalBinding, Error> {
        let hardware = self.0.group.hardware();
        hardware.check_usable()?;
        check_network(network)?;
        let route = hardware.add_route(network, Destination::multicast(tree, index), self.id())?;
        Ok(PortalBinding { route, portal: self.clone() })
    }

    /// Whether a message that matched an entry may still be arriving. If not, its event has been
    /// written. It neither waits nor locks, so a chore may ask.
    pub fn has_arrivals(&self, list: PortalList, buffer: BufferId) -> bool {
        self.0.group.hardware().has_arrivals(self.id(), list, buffer)
    }

    /// Stops the messages that matched an entry before it was unlinked and are still arriving.
    /// Unlinking alone lets them go on landing. Once this returns, none of their data moves.
    ///
    /// # Errors
    /// If the device does not answer.
    pub fn cancel_arrivals(&self, list: PortalList, buffer: BufferId) -> Result<(), Error> {
        let hardware = self.0.group.hardware();
        hardware.check_usable()?;
        let cancel = Cancel::new().with_ptl_vld(true).with_ptl_list(list);
        hardware
            .cancel_messages(self.id(), cancel.with_buffer_vld(true).with_buffer_idx(buffer))?;
        hardware.wait_for_inbound()
    }
}

impl Entry {
    fn destroy(&self, hardware: &Hardware) -> Result<(), Error> {
        let (registers, bar, entry) =
            (&hardware.registers, &hardware.bus.bar, engine::PORTALS.at(self.id));
        registers.clear(PORTAL_OWNER.at(self.id));
        // Erratum 4383: the store is lost if it evicts an entry from the cache.
        let evictions = || {
            telemetry::PERSISTENT_CACHE_EVICTIONS.offsets().map(|offset| bar.read(offset)).next()
        };
        hardware.wait_for("a portal to reset", BRIEF, || {
            let before = evictions();
            bar.write(entry.offset().word(STATE_WORD), 0);
            evictions() == before
        })?;
        free_list_entries(hardware, &registers.shadow_read(entry));
        hardware.cancel_messages(self.id, Cancel::new())?;
        registers.shadow_write(entry, |zero| zero);
        registers.flush();
        Ok(())
    }
}

/// The hardware does not free the entries of a portal that is reset.
fn free_list_entries(hardware: &Hardware, portal: &engine::Portal) {
    let (registers, owner) = (&hardware.registers, usize::from(portal.pe_num()));
    for index in PortalList::ALL.iter().flat_map(|&list| walk_list(hardware, portal, list)) {
        let free_word =
            engine::FREE_MASK.at(owner * FREE_WORDS_PER_ENGINE + index % FREE_WORDS_PER_ENGINE);
        registers
            .write(free_word, |free| free.with_free_mask(1 << (index / FREE_WORDS_PER_ENGINE)));
        registers.write(engine::POOL_FREE.at(owner), |free| {
            free.with_free_en(true).with_le_pool(portal.le_pool())
        });
    }
}

/// The places of a list's entries within its engine. Each link is read before its entry is given.
pub(crate) fn walk_list(
    hardware: &Hardware,
    portal: &engine::Portal,
    list: PortalList,
) -> impl Iterator<Item = usize> {
    let (ends, first) = (portal.list(list), usize::from(portal.pe_num()) * ENTRIES_PER_ENGINE);
    let next = move |&index: &usize| {
        let link: ListLink =
            hardware.registers.read(engine::LIST_ENTRIES.at(first + index).viewed_as());
        link.vld().then(|| link.addr().into())
    };
    // The bound ends a list that a broken device makes circular.
    std::iter::successors(ends.list_vld().then(|| ends.head().into()), next)
        .take(ENTRIES_PER_ENGINE)
}

impl Drop for Entry {
    fn drop(&mut self) {
        let hardware = self.group.hardware();
        if hardware.tear_down("a portal", || self.destroy(hardware)) {
            if let Some(permit) = self.cache_permit {
                hardware.pools.unchecked_portals.give_back(permit);
            }
            let queue = self.events.as_ref().map_or(EventQueueId::ZERO, EventQueue::id);
            lock(&hardware.quarantine).portals.push((self.id, queue));
        }
    }
}

impl Drop for PortalBinding {
    fn drop(&mut self) {
        let hardware = self.portal.0.group.hardware();
        if !hardware.bus.fork_guard.is_inherited() {
            hardware.remove_route(&self.route);
        }
    }
}
