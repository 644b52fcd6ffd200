//! Logical network interfaces: a resource group under a service.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use huygens_bus::{DmaAccess, lock};
use huygens_cassini::LocalProfileId;
use huygens_driver::{AddressContext, CommunicationProfile, ResourceGroup, Translation};
use huygens_libcxi_abi::{self as abi, Resource};

use crate::device::OpenDevice;
use crate::error::{Result, Status};
use crate::handle::{Given, Made, Object, Surrendered};
use crate::services::{Charge, Service};
use crate::system;

#[derive(Debug)]
pub(crate) struct Interface {
    pub(crate) group: ResourceGroup,
    pub(crate) service: Arc<Service>,
    pub(crate) profiles: Mutex<BTreeMap<LocalProfileId, Weak<CommunicationProfile>>>,
    /// Each is made when memory is first mapped in its way.
    contexts: Mutex<Vec<(ContextKind, AddressContext, Charge)>>,
}

impl Object for Interface {
    type Public = abi::NetworkInterface;
}

type ContextKind = (Translation, DmaAccess);

impl Interface {
    /// HPE's driver spreads mappings over contexts by the size of their pages, which a test cannot
    /// count on having. We do it by their access, so a client that ignores `lac` is found out.
    pub(crate) fn context(&self, kind: ContextKind) -> Result<AddressContext> {
        let mut contexts = lock(&self.contexts);
        if let Some((_, context, _)) = contexts.iter().find(|(known, ..)| *known == kind) {
            return Ok(context.clone());
        }
        let charge = self.service.charge(Resource::CONTEXTS)?;
        let context = self.group.create_context(&kind.0)?;
        contexts.push((kind, context.clone(), charge));
        Ok(context)
    }
}

pub(crate) extern "C" fn create(
    device: Given<'_, OpenDevice>,
    made: Made<'_, Interface>,
    service: u32,
) -> Status {
    made.make(|| {
        let (_, nic) = device.get()?;
        let service = Arc::clone(lock(&nic.services).get(service)?);
        service.check_admits(system::credentials())?;
        let group = nic.device.create_group()?;
        let public = abi::NetworkInterface { id: group.id().get().into() };
        let (profiles, contexts) = Default::default();
        Ok((public, Interface { group, service, profiles, contexts }, nic))
    })
}

pub(crate) extern "C" fn destroy(interface: Surrendered<Interface>) -> Status {
    interface.destroy()
}
