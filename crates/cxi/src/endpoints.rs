//! Process ids, which all users of a NIC in one virtual network compete for.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use huygens_bus::lock;
use huygens_cassini::{PortalIndex, ProcessId, VirtualNetworkId};
use huygens_driver::{Device, Error};
use huygens_libcxi_abi as abi;
use huygens_objects::SURE_PROCESS_IDS;
use nix::errno::Errno;

use crate::error::making;
use crate::library::{Interface, Object};

const BLOCKS: u16 = ProcessId::COUNT as u16 / SURE_PROCESS_IDS;

type Claim = Arc<Object<abi::Domain>>;

/// The process ids that are ours until the NIC is closed, and the endpoints bound in them.
#[derive(Debug)]
pub(crate) struct Endpoints {
    pub(crate) first: ProcessId,
    network: VirtualNetworkId,
    claims: Mutex<BTreeMap<ProcessId, Claim>>,
    /// The library would let an endpoint be bound twice. This is taken after `claims`.
    bound: Mutex<BTreeSet<(ProcessId, PortalIndex)>>,
    interface: Interface,
}

#[derive(Debug)]
pub(crate) struct Binding {
    route: Option<Object<abi::PortalBinding>>,
    endpoint: (ProcessId, PortalIndex),
    endpoints: Arc<Endpoints>,
}

/// The blocks that a user may take, each as far from those before it as can be. So the fewer the
/// users, the more ids each finds free beyond its block.
fn blocks() -> impl Iterator<Item = Vec<ProcessId>> {
    let block = |turn: u16| {
        let first = (turn.reverse_bits() >> (u16::BITS - BLOCKS.ilog2())) * SURE_PROCESS_IDS;
        let ids = (first..first + SURE_PROCESS_IDS).map(|id| ProcessId::wrapping(id.into()));
        ids.collect::<Vec<_>>()
    };
    let exists = |&id: &ProcessId| Device::PROCESS_BITS.can_address(id, PortalIndex::ZERO);
    (0..BLOCKS).map(block).filter(move |ids| ids.iter().all(exists))
}

impl Endpoints {
    /// Takes the first block of which no id is someone else's.
    pub(crate) fn claim(interface: Interface, network: VirtualNetworkId) -> Result<Self, Error> {
        for ids in blocks() {
            let claim = |&id| Ok((id, Arc::new(interface.claim(network, id)?)));
            match ids.iter().map(claim).collect() {
                Err(Errno::EEXIST) => {}
                claims => {
                    let claims = Mutex::new(claims.map_err(making("process ids"))?);
                    let (first, bound) = (ids[0], Mutex::default());
                    return Ok(Self { first, network, claims, bound, interface });
                }
            }
        }
        Err(Error::ShareExhausted {
            what: format!("process ids in virtual network {network}"),
            advice: "run fewer processes on this NIC, or use another",
        })
    }

    pub(crate) fn bind(
        self: &Arc<Self>,
        portal: &Arc<Object<abi::Portal>>,
        process: ProcessId,
        index: PortalIndex,
    ) -> Result<Binding, Error> {
        if !Device::PROCESS_BITS.can_address(process, index) {
            let message = format!("process {process}, index {index} is no endpoint");
            return Err(Error::InvalidArgument(message));
        }
        let (mut claims, endpoint) = (lock(&self.claims), (process, index));
        if lock(&self.bound).contains(&endpoint) {
            let message = "that endpoint is already bound; choose another index";
            return Err(Error::InvalidArgument(message.into()));
        }
        let claim = match claims.entry(process) {
            Entry::Occupied(claim) => claim.into_mut(),
            Entry::Vacant(place) => place.insert(Arc::new(self.claim_one(process)?)),
        };
        let route = Some(portal.bind(claim, index).map_err(making("portal bindings"))?);
        lock(&self.bound).insert(endpoint);
        Ok(Binding { route, endpoint, endpoints: Arc::clone(self) })
    }

    fn claim_one(&self, process: ProcessId) -> Result<Object<abi::Domain>, Error> {
        self.interface.claim(self.network, process).map_err(|cause| match cause {
            Errno::EEXIST => Error::ShareExhausted {
                what: format!("process id {process}"),
                advice: "another user of the NIC has it, so choose a lower port",
            },
            _ => making("process ids")(cause),
        })
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        if !self.endpoints.interface.session().fork_guard.is_inherited() {
            self.route = None;
            lock(&self.endpoints.bound).remove(&self.endpoint);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_spread_out_and_cover_every_id_but_the_wildcards_block() {
        let firsts: Vec<_> = blocks().map(|ids| ids[0].get()).collect();
        assert_eq!(firsts[..5], [0, 256, 128, 384, 64]);
        let mut ids: Vec<_> = blocks().flatten().map(ProcessId::get).collect();
        ids.sort_unstable();
        assert_eq!(ids, (0..508).collect::<Vec<_>>());
    }
}
