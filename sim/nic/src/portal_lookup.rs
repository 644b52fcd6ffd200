//! The resource management unit: two ternary lookups, from a request's virtual network and
//! endpoint to its portal. Where several entries match, the lowest wins.

use huygens_cassini::csr::portal_lookup::{self as unit, EndpointKey, NetworkKey};
use huygens_cassini::csr::{Register, errors, telemetry};
use huygens_cassini::{Destination, Layout, PortalId, ReturnCode, VirtualNetworkId};
use rustc_hash::FxHashMap;

use crate::Nic;
use crate::registers::Location;

/// Entries with "don't care" bits could let a peer make the memo grow without this bound.
const MEMO_LIMIT: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct PortalLookup {
    valid_networks: ValidSet,
    valid_endpoints: ValidSet,
    /// The hardware searches all entries at once. The model remembers the answers instead.
    memo: FxHashMap<(VirtualNetworkId, u16, u8), PortalId>,
    /// The answer last given.
    recent: Option<((VirtualNetworkId, Destination), PortalId)>,
}

#[derive(Debug, Default)]
struct ValidSet(Vec<u64>);

impl ValidSet {
    fn set(&mut self, entry: usize, is_valid: bool) {
        self.0.resize(self.0.len().max(entry / 64 + 1), 0);
        let word = &mut self.0[entry / 64];
        *word = *word & !(1 << (entry % 64)) | u64::from(is_valid) << (entry % 64);
    }

    fn entries(&self) -> impl Iterator<Item = usize> {
        let words = self.0.iter().enumerate().filter(|&(_, &word)| word != 0);
        words.flat_map(|(index, word)| {
            (0..64).filter(move |bit| word >> bit & 1 != 0).map(move |bit| 64 * index + bit)
        })
    }
}

impl Nic {
    #[inline(always)]
    pub(crate) fn find_portal(
        &mut self,
        network: VirtualNetworkId,
        destination: Destination,
    ) -> Result<PortalId, ReturnCode> {
        let portal = match self.blocks.lookup.recent {
            Some((key, portal)) if key == (network, destination) => portal,
            _ => self.look_up_portal(network, destination)?,
        };
        self.count(telemetry::LOOKUPS);
        Ok(portal)
    }

    #[inline(never)]
    fn look_up_portal(
        &mut self,
        network: VirtualNetworkId,
        destination: Destination,
    ) -> Result<PortalId, ReturnCode> {
        let key = (network, destination.address.endpoint(), destination.index_extension);
        let found = match self.blocks.lookup.memo.get(&key) {
            _ if destination.address.as_multicast().is_some() => {
                self.search(network, destination)?
            }
            _ if !destination.address.node().is_unicast() => {
                self.raise(errors::INVALID_DESTINATION);
                return Err(ReturnCode::INVALID_DFA_FORMAT);
            }
            Some(&portal) => portal,
            None => {
                let portal = self.search(network, destination)?;
                if self.blocks.lookup.memo.len() < MEMO_LIMIT {
                    self.blocks.lookup.memo.insert(key, portal);
                }
                portal
            }
        };
        self.blocks.lookup.recent = Some(((network, destination), found));
        Ok(found)
    }

    #[cold]
    fn search(
        &mut self,
        network: VirtualNetworkId,
        destination: Destination,
    ) -> Result<PortalId, ReturnCode> {
        let lookup = &self.blocks.lookup;
        let key = NetworkKey::new().with_vni(network.get());
        let Some(network) =
            self.first_match(&lookup.valid_networks, unit::NETWORK_X, unit::NETWORK_Y, key)
        else {
            self.count(telemetry::UNKNOWN_NETWORKS);
            self.raise(errors::UNKNOWN_VIRTUAL_NETWORK);
            return Err(ReturnCode::VNI_NOT_FOUND);
        };
        let key = EndpointKey::of(network as u8, destination);
        let Some(entry) =
            self.first_match(&lookup.valid_endpoints, unit::ENDPOINT_X, unit::ENDPOINT_Y, key)
        else {
            self.count(telemetry::UNKNOWN_ENDPOINTS);
            self.raise(errors::UNKNOWN_ENDPOINT);
            return Err(ReturnCode::PTLTE_NOT_FOUND);
        };
        Ok(self.registers.get(unit::ENDPOINT_PORTALS.at(entry / 4)).portal(entry % 4))
    }

    fn first_match<Key: Layout>(
        &self,
        valid: &ValidSet,
        ones: Register<Key>,
        zeros: Register<Key>,
        key: Key,
    ) -> Option<usize> {
        let word =
            |table: Register<Key>, entry: usize| self.registers.get(table.at(entry)).words()[0];
        let key = key.words()[0];
        valid
            .entries()
            .find(|&entry| word(ones, entry) & !key == 0 && word(zeros, entry) & key == 0)
    }

    pub(crate) fn forget_lookups(&mut self, _: Location, _: u64) {
        self.blocks.lookup.memo.clear();
        self.blocks.lookup.recent = None;
    }

    pub(crate) fn validate_network(&mut self, at: Location, value: u64) {
        self.blocks.lookup.valid_networks.set(at.entry, true);
        self.forget_lookups(at, value);
    }

    pub(crate) fn validate_endpoint(&mut self, at: Location, value: u64) {
        self.blocks.lookup.valid_endpoints.set(at.entry, true);
        self.forget_lookups(at, value);
    }

    pub(crate) fn invalidate_network(&mut self, at: Location, value: u64) {
        if value & 1 != 0 {
            self.blocks.lookup.valid_networks.set(at.entry, false);
            self.forget_lookups(at, value);
        }
    }

    pub(crate) fn invalidate_endpoint(&mut self, at: Location, value: u64) {
        if value & 1 != 0 {
            self.blocks.lookup.valid_endpoints.set(at.entry, false);
            self.forget_lookups(at, value);
        }
    }
}
