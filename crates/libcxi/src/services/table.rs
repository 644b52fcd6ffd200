//! The services of one NIC, and their rules.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use huygens_cassini::VirtualNetworkId;
use huygens_libcxi_abi::{
    self as abi, Limit, MemberKind, RESOURCE_KINDS, Resource, ServiceFlags, TrafficClass,
};
use nix::errno::Errno;

use crate::error::{Error, Result};

/// What HPE's default service keeps of the NIC's triggered commands.
const DEFAULT_TRIGGERS: u16 = 512;

#[derive(Debug)]
pub(crate) struct Services {
    /// Each interface under a service holds a clone, and so keeps it from changing.
    by_id: BTreeMap<u32, Arc<Service>>,
    capacity: [u16; RESOURCE_KINDS],
}

#[derive(Debug, Default)]
pub(crate) struct Service {
    pub(crate) description: abi::Service,
    pub(crate) network_range: Option<RangeInclusive<u16>>,
    pub(crate) has_exclusive_profiles: bool,
    in_use: [AtomicU16; RESOURCE_KINDS],
}

/// One object's share of its service's limit.
#[derive(Debug)]
pub(crate) struct Charge(Arc<Service>, Resource);

impl Services {
    pub(crate) fn new(device: &abi::DeviceInfo) -> Self {
        let capacity = [
            device.num_ptes,
            device.num_txqs,
            device.num_tgqs,
            device.num_eqs,
            device.num_cts,
            device.num_les,
            device.num_tles,
            device.num_acs,
        ];
        let mut limits = capacity.map(|max| Limit { max, res: 0 });
        limits[Resource::TRIGGERS.0 as usize] =
            Limit { max: DEFAULT_TRIGGERS, res: DEFAULT_TRIGGERS };
        let description = abi::Service {
            flags: ServiceFlags::RESTRICTED_NETWORKS
                | ServiceFlags::LIMITED
                | ServiceFlags::ENABLED,
            num_vld_vnis: 2,
            vnis: [1, 10, 0, 0],
            tcs: [1, 1, 1, 1, 0],
            limits,
            svc_id: abi::DEFAULT_SERVICE,
            ..abi::Service::default()
        };
        let default = Arc::new(Service { description, ..Service::default() });
        Self { by_id: BTreeMap::from([(abi::DEFAULT_SERVICE, default)]), capacity }
    }

    pub(crate) fn get(&self, id: u32) -> Result<&Arc<Service>> {
        self.by_id.get(&id).ok_or(Error::INVALID)
    }

    /// A service that nobody is using.
    pub(crate) fn idle(&mut self, id: u32) -> Result<&mut Service> {
        Arc::get_mut(self.by_id.get_mut(&id).ok_or(Error::INVALID)?).ok_or(Error::BUSY)
    }

    pub(crate) fn descriptions(&self) -> Vec<abi::Service> {
        self.by_id.values().map(|service| service.description).collect()
    }

    /// How much of each resource is not kept for any service.
    pub(crate) fn unreserved(&self) -> [u16; RESOURCE_KINDS] {
        std::array::from_fn(|kind| {
            let limited = self.by_id.values().filter(|service| service.has(ServiceFlags::LIMITED));
            let kept = limited.map(|service| service.description.limits[kind].res);
            kept.fold(self.capacity[kind], u16::saturating_sub)
        })
    }

    pub(crate) fn create(&mut self, mut description: abi::Service) -> Result<u32> {
        check_networks(&description)?;
        if description.flags.contains(ServiceFlags::LIMITED) {
            let limits = || description.limits.iter();
            let is_sound = |(limit, all): (&Limit, u16)| limit.res <= limit.max && limit.max <= all;
            Error::INVALID.unless(limits().zip(self.capacity).all(is_sound))?;
            let fits = limits().zip(self.unreserved()).all(|(limit, left)| limit.res <= left);
            Error::EXHAUSTED.unless(fits)?;
        }
        let mut ids = abi::DEFAULT_SERVICE..u16::MAX.into();
        let id = ids.find(|id| !self.by_id.contains_key(id)).ok_or(Error::EXHAUSTED)?;
        let lists_networks = description.flags.contains(ServiceFlags::RESTRICTED_NETWORKS);
        description.flags.set(ServiceFlags::ENABLED, lists_networks);
        description.svc_id = id;
        self.by_id.insert(id, Arc::new(Service { description, ..Service::default() }));
        Ok(id)
    }

    /// Its limits stay as they are.
    pub(crate) fn update(&mut self, new: abi::Service) -> Result {
        check_networks(&new)?;
        let old = &mut self.idle(new.svc_id)?.description;
        Error::INVALID.unless(!(old.flags ^ new.flags).contains(ServiceFlags::LIMITED))?;
        *old = abi::Service { limits: old.limits, ..new };
        Ok(())
    }

    pub(crate) fn destroy(&mut self, id: u32) -> Result {
        Error::INVALID.unless(id != abi::DEFAULT_SERVICE)?;
        self.idle(id)?;
        self.by_id.remove(&id);
        Ok(())
    }
}

fn check_networks(description: &abi::Service) -> Result {
    let listed = description.vnis.get(..description.num_vld_vnis.into());
    let is_sound = listed.is_some_and(|listed| !listed.contains(&0));
    Error::INVALID
        .unless(is_sound || !description.flags.contains(ServiceFlags::RESTRICTED_NETWORKS))
}

impl Service {
    pub(crate) fn has(&self, flag: ServiceFlags) -> bool {
        self.description.flags.contains(flag)
    }

    pub(crate) fn check_admits(&self, (user, group): (u32, u32)) -> Result {
        Error(Errno::EKEYREVOKED).unless(self.has(ServiceFlags::ENABLED))?;
        let is_member = self.description.members.iter().any(|member| {
            [(MemberKind::USER, user), (MemberKind::GROUP, group)]
                .contains(&(member.kind, member.id))
        });
        Error::FORBIDDEN.unless(is_member || !self.has(ServiceFlags::RESTRICTED_MEMBERS))
    }

    /// The virtual network of that number, if the service may use it.
    pub(crate) fn network(&self, number: u32) -> Result<VirtualNetworkId> {
        let number = u16::try_from(number).map_err(|_| Error::INVALID)?;
        let abi::Service { vnis, num_vld_vnis, .. } = self.description;
        Error::INVALID.unless(if self.has(ServiceFlags::RESTRICTED_NETWORKS) {
            vnis[..num_vld_vnis.into()].contains(&number)
        } else {
            number != 0 && self.network_range.as_ref().is_none_or(|range| range.contains(&number))
        })?;
        Ok(VirtualNetworkId::wrapping(number.into()))
    }

    pub(crate) fn check_class(&self, class: TrafficClass) -> Result {
        let is_listed = self.description.tcs.get(class.0 as usize).is_some_and(|&flag| flag != 0);
        Error::INVALID.unless(
            class.0 < TrafficClass::ETHERNET.0
                && (is_listed || !self.has(ServiceFlags::RESTRICTED_CLASSES)),
        )
    }

    pub(crate) fn set_network_range(&mut self, first: u16, last: u16) -> Result {
        let size = last.checked_sub(first).and_then(|span| span.checked_add(1));
        let is_aligned =
            size.is_some_and(|size| size.is_power_of_two() && first.is_multiple_of(size));
        Error::INVALID
            .unless(is_aligned && first != 0 && !self.has(ServiceFlags::RESTRICTED_NETWORKS))?;
        self.network_range = Some(first..=last);
        Ok(())
    }

    pub(crate) fn in_use(&self) -> [u16; RESOURCE_KINDS] {
        self.in_use.each_ref().map(|count| count.load(Relaxed))
    }

    pub(crate) fn charge(self: &Arc<Self>, resource: Resource) -> Result<Charge> {
        let (kind, charge) = (resource.0 as usize, Charge(Arc::clone(self), resource));
        let has_room = self.in_use[kind].fetch_add(1, Relaxed) < self.description.limits[kind].max;
        Error::EXHAUSTED.unless(has_room || !self.has(ServiceFlags::LIMITED)).map(|()| charge)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.in_use[self.1.0 as usize].fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn services() -> Services {
        Services::new(&abi::DeviceInfo { num_ptes: 8, num_tles: 600, ..Default::default() })
    }

    fn limited(resource: Resource, limit: Limit) -> abi::Service {
        let flags = ServiceFlags::LIMITED | ServiceFlags::RESTRICTED_NETWORKS;
        let mut service =
            abi::Service { flags, num_vld_vnis: 1, vnis: [7; 4], ..Default::default() };
        service.limits[resource.0 as usize] = limit;
        service
    }

    #[test]
    fn a_service_holds_no_more_than_its_limit_and_cannot_change_while_it_is_used() {
        let mut services = services();
        let id = services.create(limited(Resource::PORTALS, Limit { max: 1, res: 0 })).unwrap();
        let charge = services.get(id).unwrap().charge(Resource::PORTALS).unwrap();
        assert_eq!(
            services.get(id).unwrap().charge(Resource::PORTALS).err(),
            Some(Error::EXHAUSTED)
        );
        assert_eq!(services.destroy(id), Err(Error::BUSY));
        drop(charge);
        assert_eq!(services.get(id).unwrap().in_use(), [0; RESOURCE_KINDS]);
        assert_eq!(services.destroy(id), Ok(()));
        assert_eq!(services.destroy(abi::DEFAULT_SERVICE), Err(Error::INVALID));
    }

    #[test]
    fn reservations_must_fit_beside_those_of_other_services() {
        let reserving =
            |res| services().create(limited(Resource::TRIGGERS, Limit { max: 600, res }));
        assert_eq!(
            [88, 89, 601].map(reserving),
            [Ok(2), Err(Error::EXHAUSTED), Err(Error::INVALID)]
        );
    }

    #[test]
    fn a_range_of_networks_is_an_aligned_power_of_two() {
        let mut service = Service::default();
        for (first, last) in [(0, 3), (4, 6), (2, 5), (8, 7), (0, u16::MAX)] {
            assert_eq!(service.set_network_range(first, last), Err(Error::INVALID));
        }
        service.set_network_range(4, 7).unwrap();
        assert_eq!([3, 4, 7, 8].map(|it| service.network(it).is_ok()), [false, true, true, false]);
    }
}
