//! The groups that an endpoint has joined, and their collectives.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use huygens::{CollectiveId, Group, Joining, Rank};

use super::attendant::Attendant;
use super::ledger::{Detail, Ledger, Pending};
use super::{Active, Endpoint, Request};
use crate::abi::{Code, EventEntry, EventKind, FabricAddress, Flags};
use crate::collective::{AddressSet, CollectiveCall, Roster};
use crate::counter::Tally;
use crate::error::{Error, Result};
use crate::ffi::Buffer;

/// Far above any address in a vector, and never used twice.
static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(1 << 62);

/// What `fid_mc` stands for. Dropping it leaves the group.
#[derive(Debug)]
pub(crate) struct Membership {
    pub(crate) address: FabricAddress,
    endpoint: Arc<Endpoint>,
}

#[derive(Debug, Default)]
pub(super) struct Groups {
    /// Started by the first join.
    pub(super) attendant: Option<Attendant>,
    joining: BTreeMap<FabricAddress, Join>,
    joined: BTreeMap<FabricAddress, Seat>,
    collectives_under_way: usize,
}

#[derive(Debug)]
struct Join {
    joining: Joining,
    addresses: Vec<FabricAddress>,
    event: EventEntry,
}

#[derive(Debug)]
struct Seat {
    group: Group,
    /// By rank.
    addresses: Vec<FabricAddress>,
    /// With where each one's output goes.
    under_way: BTreeMap<CollectiveId, (Pending, Buffer)>,
}

impl Membership {
    /// Of no group yet.
    pub(crate) fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { address: FabricAddress(NEXT_ADDRESS.fetch_add(1, Relaxed)), endpoint }
    }

    /// Starts to join. The endpoint's event queue gets `event` at the end.
    pub(crate) fn join(&self, set: &AddressSet, event: EventEntry) -> Result {
        self.endpoint.attempt(|active| {
            if active.ledger.bindings.events.is_none() {
                return Err(Error::new(Code::ENOEQ, "bind an event queue, to hear of the join"));
            }
            active.domain.check_is(&set.vector.domain)?;
            let Roster { addresses, members, options } = set.roster()?;
            let groups = &mut active.groups;
            let attendant = match &mut groups.attendant {
                Some(attendant) => attendant,
                none => none.insert(Attendant::start(&self.endpoint)?),
            };
            let joining = active.domain.nic.start_join(&members, options)?;
            groups.joining.insert(self.address, Join { joining, addresses, event });
            attendant.call();
            Ok(())
        })
    }

    pub(crate) fn switch_bytes(&self) -> Result<usize> {
        let active = self.endpoint.active.lock();
        let seat = active.as_ref().and_then(|active| active.groups.joined.get(&self.address));
        Ok(seat.ok_or_else(not_joined)?.group.switch_bytes())
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut active = self.endpoint.active.lock();
        let Some(Active { groups, ledger, .. }) = active.as_mut() else { return };
        groups.joining.remove(&self.address);
        let Some(seat) = groups.joined.remove(&self.address) else { return };
        groups.collectives_under_way -= seat.under_way.len();
        for (pending, _) in seat.under_way.into_values() {
            conclude(ledger, pending, Err(Error::new(Code::ECANCELED, "its group was closed")));
        }
    }
}

impl Endpoint {
    /// The request's peer is the group.
    pub(crate) fn collective(
        &self,
        collective: &CollectiveCall<'_>,
        root: FabricAddress,
        request: Request,
    ) -> Result {
        let call = self.transmit_call(request)?;
        if call.flags.intersects(Flags::FENCE | Flags::REMOTE_CQ_DATA | Flags::MATCH_COMPLETE) {
            let reason = "a collective cannot be fenced or matched, and carries no remote data";
            return Err(Error::new(Code::EBADFLAGS, reason));
        }
        self.attempt(|active| {
            active.start_deferred();
            let Active { groups, ledger, .. } = active;
            let pending = ledger.describe(&call, Flags::COLLECTIVE, Detail::Access)?;
            let seat = groups.joined.get_mut(&call.peer).ok_or_else(not_joined)?;
            let root = if collective.shape.has_root() { seat.rank_of(root)? } else { Rank(0) };
            let (collective, output) =
                collective.translate(seat.addresses.len(), seat.group.rank(), root)?;
            seat.under_way.insert(seat.group.post(&collective)?, (pending, output));
            groups.collectives_under_way += 1;
            groups.attendant.iter_mut().for_each(Attendant::call);
            Ok(())
        })
    }
}

impl Groups {
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.collectives_under_way > 0 || !self.joining.is_empty()
    }
}

impl Active {
    /// Delivers the joins and collectives that have ended.
    pub(super) fn tend_groups(&mut self) {
        let Self { groups, ledger, .. } = self;
        groups.joining.retain(|&address, Join { joining, addresses, event }| {
            let Some(outcome) = joining.poll().transpose() else { return true };
            let result = outcome.map_err(Error::from).map(|group| {
                let (addresses, under_way) = (std::mem::take(addresses), BTreeMap::new());
                groups.joined.insert(address, Seat { group, addresses, under_way });
            });
            if let Some(events) = &ledger.bindings.events {
                events.report(EventKind::JOIN_COMPLETE, *event, result);
            }
            false
        });
        for seat in groups.joined.values_mut() {
            while !seat.under_way.is_empty()
                && let Ok(Some(completion)) = seat.group.poll()
                && let Some((pending, output)) = seat.under_way.remove(&completion.id)
            {
                groups.collectives_under_way -= 1;
                let result =
                    completion.result.map(|elements| output.fill_from(elements.as_bytes()));
                conclude(ledger, pending, result.map_err(Error::from));
            }
        }
    }
}

impl Seat {
    fn rank_of(&self, root: FabricAddress) -> Result<Rank> {
        self.addresses.iter().position(|&it| it == root).map(Rank).ok_or_else(|| {
            Error::invalid(format_args!(
                "the root {:#x} is not in the group; give a member's address in the address vector",
                root.0
            ))
        })
    }
}

/// libfabric has no counter for collectives, so they count as sends.
fn conclude(ledger: &Ledger, mut pending: Pending, result: Result) {
    if let Some(counter) = ledger.bindings.counter(Flags::SEND) {
        counter.add(if result.is_ok() { Tally::Successes } else { Tally::Failures }, 1);
    }
    pending.result = result;
    ledger.conclude(pending);
}

fn not_joined() -> Error {
    Error::invalid("the endpoint is in no such group; use fi_mc_addr after FI_JOIN_COMPLETE")
}
