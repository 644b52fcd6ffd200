//! Address vector sets: ordered lists of a vector's addresses, and what joining one reserves.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use huygens::{Algorithm, Digest, JoinOptions, Members, Offloading};
use huygens_bus::lock;

use crate::abi::{FabricAddress, Flags, Offload, Reservation, SetAttributes};
use crate::addresses::AddressVector;
use crate::error::{Error, Result};

/// `FI_BARRIER_SET` to `FI_GATHER_SET`. They only spare resources, and every group does all nine.
const KIND_HINTS: Flags = Flags::from_bits_retain(0x1ff << 40);

#[derive(Debug)]
pub(crate) struct AddressSet {
    members: Mutex<List>,
    options: Mutex<JoinOptions>,
    communication_key: Vec<u8>,
    pub(crate) vector: Arc<AddressVector>,
}

#[derive(Clone, Debug, Default)]
struct List {
    in_order: Vec<FabricAddress>,
    present: BTreeSet<FabricAddress>,
}

/// A set as it was when it was joined.
#[derive(Debug)]
pub(crate) struct Roster {
    /// By rank.
    pub(crate) addresses: Vec<FabricAddress>,
    pub(crate) members: Members,
    pub(crate) options: JoinOptions,
}

impl List {
    fn extend(&mut self, addresses: impl IntoIterator<Item = FabricAddress>) {
        self.in_order.extend(addresses.into_iter().filter(|&it| self.present.insert(it)));
    }

    fn retain(&mut self, stays: impl Fn(&FabricAddress) -> bool) {
        self.in_order.retain(&stays);
        self.present.retain(&stays);
    }
}

impl AddressSet {
    pub(crate) fn new(
        vector: Arc<AddressVector>,
        attributes: &SetAttributes,
        communication_key: &[u8],
    ) -> Result<Self> {
        let flags = attributes.flags.only(Flags::UNIVERSE | KIND_HINTS, "an address vector set")?;
        let SetAttributes { start_addr: first, end_addr: last, stride, .. } = *attributes;
        let mut members = List::default();
        if flags.contains(Flags::UNIVERSE) {
            members.extend(vector.indices());
        } else if [first, last] != [FabricAddress::NONE; 2] {
            if first > last || last == FabricAddress::NONE || stride == 0 && first != last {
                return Err(Error::invalid(
                    "give a set a start, an end that is no lower and a stride, or FI_ADDR_NOTAVAIL for both",
                ));
            }
            let is_member = |it: &FabricAddress| {
                (first..=last).contains(it) && (it.0 - first.0).is_multiple_of(stride)
            };
            members.extend(vector.indices().into_iter().filter(is_member));
        }
        let (members, communication_key) = (Mutex::new(members), communication_key.into());
        Ok(Self { members, options: Mutex::default(), communication_key, vector })
    }

    pub(crate) fn insert(&self, address: FabricAddress) -> Result {
        self.vector.name(address)?;
        let mut members = lock(&self.members);
        if members.present.contains(&address) {
            return Err(Error::invalid(format_args!("the set has {:#x} already", address.0)));
        }
        members.extend([address]);
        Ok(())
    }

    pub(crate) fn remove(&self, address: FabricAddress) -> Result {
        let mut members = lock(&self.members);
        if !members.present.contains(&address) {
            return Err(Error::invalid(format_args!("the set does not have {:#x}", address.0)));
        }
        members.retain(|&it| it != address);
        Ok(())
    }

    pub(crate) fn unite(&self, other: &Self) -> Result {
        self.combine(other, |own, other| own.extend(other.in_order))
    }

    pub(crate) fn intersect(&self, other: &Self) -> Result {
        self.combine(other, |own, other| own.retain(|it| other.present.contains(it)))
    }

    pub(crate) fn subtract(&self, other: &Self) -> Result {
        self.combine(other, |own, other| own.retain(|it| !other.present.contains(it)))
    }

    /// `other` is copied first, since it may be this very set.
    fn combine(&self, other: &Self, change: impl FnOnce(&mut List, List)) -> Result {
        if !Arc::ptr_eq(&self.vector, &other.vector) {
            return Err(Error::invalid("the two sets are of different address vectors"));
        }
        let other = lock(&other.members).clone();
        change(&mut lock(&self.members), other);
        Ok(())
    }

    pub(crate) fn reserve(&self, reservation: &Reservation) -> Result {
        let Reservation { in_flight, switch_bytes, offload, timeout_ms, .. } = *reservation;
        let mut options = JoinOptions::default().offloading(match offload {
            Offload::PREFERRED => Offloading::Preferred,
            Offload::REQUIRED => Offloading::Required,
            Offload::NEVER => Offloading::Never,
            Offload(other) => {
                return Err(Error::invalid(format_args!("there is no FI_HUYGENS_OFFLOAD {other}")));
            }
        });
        if in_flight > 0 {
            options = options.in_flight(in_flight);
        }
        if switch_bytes > 0 {
            options = options.switch_bytes(switch_bytes);
        }
        if timeout_ms > 0 {
            options = options.timeout(Duration::from_millis(timeout_ms));
        }
        *lock(&self.options) = options;
        Ok(())
    }

    /// The library's members are domains, so a tag tells apart the groups of different endpoints.
    pub(crate) fn roster(&self) -> Result<Roster> {
        let addresses = lock(&self.members).in_order.clone();
        let (mut domains, mut tag) = (Vec::new(), Algorithm::Crc32c.hasher());
        tag.update(&self.communication_key);
        for &address in &addresses {
            let name = self.vector.name(address)?;
            domains.push(name.parts()?.0);
            tag.update(&name.0);
        }
        let Digest::Crc32c(tag) = tag.finish() else { unreachable!("it is a hasher of CRC-32C") };
        let options = lock(&self.options).tag(tag.into());
        Ok(Roster { addresses, members: Members::new(domains)?, options })
    }
}
