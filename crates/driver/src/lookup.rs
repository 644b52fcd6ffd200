//! The entries of the resource management unit, which lead requests to portals.

use std::collections::{BTreeMap, BTreeSet};

use huygens_bus::lock;
use huygens_cassini::csr::portal_lookup::{self as unit, EndpointKey};
use huygens_cassini::{Destination, Layout, PortalId, VirtualNetworkId};

use crate::Error;
use crate::error::require;
use crate::hardware::Hardware;

#[derive(Debug, Default)]
pub(crate) struct Lookup {
    /// Each virtual network's entry, and the keys of the endpoints that are bound in it.
    networks: BTreeMap<VirtualNetworkId, (usize, BTreeSet<u64>)>,
}

/// One endpoint's entry.
#[derive(Debug)]
pub(crate) struct Route {
    network: VirtualNetworkId,
    entry: usize,
    key: EndpointKey,
}

impl Hardware {
    /// Entries are programmed in the order invalidate, X, Y: storing Y makes one valid.
    pub(crate) fn add_route(
        &self,
        network: VirtualNetworkId,
        destination: Destination,
        portal: PortalId,
    ) -> Result<Route, Error> {
        let (registers, pools) = (&self.registers, &self.pools);
        let mut lookup = lock(&self.lookup);
        let known = lookup.networks.get(&network);
        let key_in = |network_entry: usize| EndpointKey::of(network_entry as u8, destination);
        require(
            known.is_none_or(|(entry, keys)| !keys.contains(&key_in(*entry).words()[0])),
            || {
                format!(
                    "that endpoint is already bound in virtual network {network}; choose another index"
                )
            },
        )?;
        let (entry, network_entry) = if let Some(&(network_entry, _)) = known {
            (pools.endpoint_entries.take()?, network_entry)
        } else {
            let (entry, network_entry) =
                pools.endpoint_entries.take_with(&pools.network_entries)?;
            registers.write(unit::NETWORK_INVALIDATE.at(network_entry), |entry| {
                entry.with_invalidate(true)
            });
            registers.write(unit::NETWORK_X.at(network_entry), |key| key.with_vni(network.get()));
            registers.write(unit::NETWORK_Y.at(network_entry), |key| key.with_vni(!network.get()));
            (entry, network_entry)
        };
        let key = key_in(network_entry);
        lookup
            .networks
            .entry(network)
            .or_insert((network_entry, BTreeSet::new()))
            .1
            .insert(key.words()[0]);
        registers.write(unit::ENDPOINT_INVALIDATE.at(entry), |entry| entry.with_invalidate(true));
        registers.modify(unit::ENDPOINT_PORTALS.at(entry / 4), |portals| {
            portals.with_portal(entry % 4, portal)
        });
        registers.write(unit::ENDPOINT_X.at(entry), |_| key);
        registers.write(unit::ENDPOINT_Y.at(entry), |_| key.inverted());
        registers.flush();
        Ok(Route { network, entry, key })
    }

    pub(crate) fn remove_route(&self, route: &Route) {
        let mut lookup = lock(&self.lookup);
        self.registers
            .write(unit::ENDPOINT_INVALIDATE.at(route.entry), |entry| entry.with_invalidate(true));
        self.pools.endpoint_entries.give_back(route.entry);
        if let Some((entry, keys)) = lookup.networks.get_mut(&route.network)
            && keys.remove(&route.key.words()[0])
            && keys.is_empty()
        {
            self.registers
                .write(unit::NETWORK_INVALIDATE.at(*entry), |entry| entry.with_invalidate(true));
            self.pools.network_entries.give_back(*entry);
            lookup.networks.remove(&route.network);
        }
        self.registers.flush();
    }
}
