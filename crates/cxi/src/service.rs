//! Choosing the service under which to use a NIC. It is chosen as HPE's libfabric provider does,
//! so that a job gets the same virtual network under both.

use std::os::unix::fs::MetadataExt;

use huygens_libcxi_abi::{MemberKind, Resource, Service, ServiceFlags, TrafficClass};
use nix::unistd::{getegid, geteuid};

use crate::OpenError;

const DEVICES: &str = "SLINGSHOT_DEVICES";
const SERVICES: &str = "SLINGSHOT_SVC_IDS";
const NETWORKS: &str = "SLINGSHOT_VNIS";
/// The NIC needs this many of a service's triggered operations for itself.
const SPARE_TRIGGERS: u16 = 8;

/// What a launcher has given the job on one NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub(crate) service: u32,
    pub(crate) network: u16,
}

impl Grant {
    /// Reads the launcher's three lists for NIC number `device`. `None` if it has set none.
    ///
    /// # Errors
    /// If only some are set, one is not valid, or the NIC is not among them.
    pub fn read(
        device: u32,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, OpenError> {
        let [devices, services, networks] = match [DEVICES, SERVICES, NETWORKS].map(variable) {
            [None, None, None] => return Ok(None),
            [Some(devices), Some(services), Some(networks)] => [devices, services, networks],
            _ => {
                let message = format!("set all of {DEVICES}, {SERVICES} and {NETWORKS}, or none");
                return Err(OpenError::Grant(message));
            }
        };
        let name = format!("cxi{device}");
        let index = devices.split(',').position(|it| it.trim() == name).ok_or_else(|| {
            OpenError::Grant(format!(
                "{DEVICES} gives this job {devices}, not {name}; use one of those"
            ))
        })?;
        let service = item(&services, index).ok_or_else(|| {
            let wanted = format!("a service id for each of {devices}");
            OpenError::Grant(format!("{SERVICES} is {services:?}; it must have {wanted}"))
        })?;
        // The first is the job step's own. A second one would be shared with other steps.
        let network = item(&networks, 0).filter(|&network| network != 0).ok_or_else(|| {
            let wanted = "a virtual network from 1 to 65535";
            OpenError::Grant(format!("{NETWORKS} is {networks:?}; it must start with {wanted}"))
        })?;
        Ok(Some(Self { service, network }))
    }
}

fn item<T: std::str::FromStr>(list: &str, index: usize) -> Option<T> {
    list.split(',').nth(index)?.trim().parse().ok()
}

/// What a service may admit a process by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Credentials {
    namespace: Option<u32>,
    user: u32,
    group: u32,
}

impl Credentials {
    pub(crate) fn of_process() -> Self {
        let namespace = std::fs::metadata("/proc/self/ns/net").ok();
        let namespace = namespace.and_then(|file| file.ino().try_into().ok());
        Self { namespace, user: geteuid().as_raw(), group: getegid().as_raw() }
    }

    /// The service that names the process most narrowly, and of equals the last.
    pub(crate) fn choose(
        self,
        services: Vec<Service>,
        admitted_namespace: impl Fn(u32) -> Option<u32>,
    ) -> Option<Service> {
        let closeness = |service: &Service| {
            let has = |kind, id| service.members.iter().any(|it| (it.kind, it.id) == (kind, id));
            let has_namespace = self.namespace.is_some_and(|own| {
                has(MemberKind::NETWORK_NAMESPACE, own)
                    || admitted_namespace(service.svc_id) == Some(own)
            });
            let is_open = !service.flags.contains(ServiceFlags::RESTRICTED_MEMBERS);
            let is_group = !is_open && has(MemberKind::GROUP, self.group);
            let is_user = !is_open && has(MemberKind::USER, self.user);
            [is_open, is_group, is_user, has_namespace].iter().rposition(|&admits| admits)
        };
        (services.into_iter())
            .filter(|it| it.flags.contains(ServiceFlags::ENABLED))
            .filter(|it| !it.flags.contains(ServiceFlags::SYSTEM))
            .filter_map(|service| Some((closeness(&service)?, service)))
            .max_by_key(|&(closeness, _)| closeness)
            .map(|(_, service)| service)
    }
}

/// The first of its virtual networks, if it lists them.
pub(crate) fn first_network(service: &Service) -> Option<u16> {
    let has_list = service.flags.contains(ServiceFlags::RESTRICTED_NETWORKS);
    (has_list && service.num_vld_vnis > 0).then_some(service.vnis[0])
}

/// Best effort, unless it allows only others.
pub(crate) fn traffic_class(service: &Service) -> TrafficClass {
    let is_allowed = |class: &TrafficClass| {
        !service.flags.contains(ServiceFlags::RESTRICTED_CLASSES)
            || service.tcs[class.0 as usize] != 0
    };
    let others =
        [TrafficClass::LOW_LATENCY, TrafficClass::DEDICATED_ACCESS, TrafficClass::BULK_DATA];
    let mut classes = [TrafficClass::BEST_EFFORT].into_iter().chain(others);
    classes.find(is_allowed).unwrap_or(TrafficClass::BEST_EFFORT)
}

/// How many triggered commands may wait. A service with no reservation has none to be sure of.
pub(crate) fn trigger_limit(service: &Service) -> usize {
    service.limits[Resource::TRIGGERS.0 as usize].res.saturating_sub(SPARE_TRIGGERS).into()
}

#[cfg(test)]
mod tests {
    use huygens_libcxi_abi::ServiceMember;

    use super::*;

    fn read(device: u32, values: [&str; 3]) -> Result<Option<Grant>, String> {
        let variable = |name: &str| {
            let index = [DEVICES, SERVICES, NETWORKS].iter().position(|&it| it == name)?;
            Some(values[index].to_owned()).filter(|value| !value.is_empty())
        };
        Grant::read(device, variable).map_err(|error| error.to_string())
    }

    #[test]
    fn a_nic_gets_the_service_in_its_place_and_the_first_network() {
        let granted = read(1, ["cxi10,cxi3, cxi1", "5,6,7", "4034,4035"]);
        assert_eq!(granted, Ok(Some(Grant { service: 7, network: 4034 })));
        assert_eq!(read(0, ["", "", ""]), Ok(None));
    }

    #[test]
    fn a_launchers_mistake_names_its_variable() {
        for (values, advice) in [
            (["cxi1", "", "9"], "set all of"),
            (["cxi0,cxi11", "5,6", "9"], "SLINGSHOT_DEVICES gives this job cxi0,cxi11, not cxi1"),
            (["cxi0,cxi1", "5", "9"], "SLINGSHOT_SVC_IDS is \"5\""),
            (["cxi1", "5", "0"], "SLINGSHOT_VNIS is \"0\""),
            (["cxi1", "5", "65536"], "SLINGSHOT_VNIS is \"65536\""),
        ] {
            let message = read(1, values).unwrap_err();
            assert!(message.contains(advice), "{message}");
        }
    }

    #[test]
    fn the_service_that_names_the_process_most_narrowly_wins() {
        let service = |svc_id, flags, kind, id| {
            let members = [ServiceMember::default(), ServiceMember { id, kind }];
            Service { flags, members, svc_id, ..Service::default() }
        };
        let closed = ServiceFlags::ENABLED | ServiceFlags::RESTRICTED_MEMBERS;
        let mut services = vec![
            service(1, closed, MemberKind::NONE, 0),
            service(2, closed, MemberKind::USER, 20),
            service(3, closed, MemberKind::GROUP, 30),
            service(5, ServiceFlags::ENABLED, MemberKind::NONE, 0),
            service(4, ServiceFlags::ENABLED, MemberKind::NONE, 0),
            service(6, closed, MemberKind::USER, 30),
            service(7, ServiceFlags::RESTRICTED_MEMBERS, MemberKind::USER, 20),
            service(8, closed | ServiceFlags::SYSTEM, MemberKind::USER, 20),
        ];
        let (process, mut chosen) =
            (Credentials { namespace: Some(9), user: 20, group: 30 }, vec![]);
        while let Some(best) = process.choose(services.clone(), |id| (id == 1).then_some(9)) {
            chosen.push(best.svc_id);
            services.retain(|&it| it != best);
        }
        assert_eq!(chosen, [1, 2, 3, 4, 5]);
    }
}
