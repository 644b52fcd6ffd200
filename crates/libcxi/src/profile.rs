//! Communication profiles. The simulator has one traffic class, which stands for all of them.

use std::sync::Arc;

use huygens_bus::lock;
use huygens_driver::{CommunicationProfile, ProfileOptions};
use huygens_libcxi_abi::{self as abi, ProfileChoice, TrafficClass, TrafficType};

use crate::error::{Error, Status};
use crate::handle::{Given, Made, Object, Surrendered};
use crate::interface::Interface;

#[derive(Debug)]
pub(crate) struct Profile {
    entry: Arc<CommunicationProfile>,
    interface: Arc<Interface>,
}

impl Object for Profile {
    type Public = abi::CommunicationProfile;
}

pub(crate) extern "C" fn create(
    interface: Given<'_, Interface>,
    vni: u32,
    tc: TrafficClass,
    tc_type: TrafficType,
    choice: ProfileChoice,
    made: Made<'_, Profile>,
) -> Status {
    made.make(|| {
        let (interface, nic) = interface.get()?;
        interface.service.check_class(tc)?;
        Error::INVALID.unless(tc_type.0 <= TrafficType::COLLECTIVE_LEAF.0)?;
        let mut options = ProfileOptions::default();
        options.is_high_rate = tc_type == TrafficType::HIGH_RATE_PUT;
        match choice {
            ProfileChoice::TRIGGERED => options.local_ids.end = 1,
            ProfileChoice::NOT_TRIGGERED => options.local_ids.start = 1,
            other => Error::INVALID.unless(other == ProfileChoice::ANY)?,
        }
        let network = interface.service.network(vni)?;
        let entry = Arc::new(interface.group.create_profile_with(network, &options)?);
        lock(&interface.profiles).insert(entry.local_id(), Arc::downgrade(&entry));
        let lcid = entry.local_id().get().into();
        let public = abi::CommunicationProfile { vni, tc, tc_type, lcid };
        Ok((public, Profile { entry, interface: Arc::clone(interface) }, nic))
    })
}

pub(crate) extern "C" fn create_any(
    interface: Given<'_, Interface>,
    vni: u32,
    tc: TrafficClass,
    tc_type: TrafficType,
    made: Made<'_, Profile>,
) -> Status {
    create(interface, vni, tc, tc_type, ProfileChoice::ANY, made)
}

pub(crate) extern "C" fn modify(
    interface: Given<'_, Interface>,
    profile: Given<'_, Profile>,
    vni: u32,
) -> Status {
    Status::of(|| {
        let ((interface, _), (profile, _)) = (interface.get()?, profile.get()?);
        let service = &interface.service;
        Error::INVALID
            .unless(Arc::ptr_eq(interface, &profile.interface) && service.has_exclusive_profiles)?;
        Ok(profile.entry.set_network(service.network(vni)?)?)
    })
}

pub(crate) extern "C" fn destroy(profile: Surrendered<Profile>) -> Status {
    profile.destroy()
}
