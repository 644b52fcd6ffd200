//! Resource groups: the NIC lets a command name only objects of its own queue's group.

use std::sync::Arc;

use huygens_cassini::{LocalContextId, LocalProfileId, ResourceGroupId};

use crate::error::require;
use crate::hardware::Hardware;
use crate::pool::Pool;
use crate::{Device, Error};

/// The owner of a set of queues, portals, address contexts and communication profiles. Clones
/// refer to the same group.
#[derive(Clone, Debug)]
pub struct ResourceGroup(pub(crate) Arc<Group>);

#[derive(Debug)]
pub(crate) struct Group {
    id: ResourceGroupId,
    pub(crate) local_contexts: Pool<LocalContextId>,
    pub(crate) local_profiles: Pool<LocalProfileId>,
    device: Device,
}

impl Device {
    /// Creates a resource group.
    ///
    /// # Errors
    /// If all 255 are in use.
    pub fn create_group(&self) -> Result<ResourceGroup, Error> {
        self.hardware.check_usable()?;
        Ok(ResourceGroup(Arc::new(Group {
            id: self.hardware.pools.groups.take()?,
            local_contexts: Pool::new(
                "address contexts of a group",
                0..LocalContextId::COUNT,
                LocalContextId::wrapping,
            ),
            local_profiles: Pool::new(
                "profiles of a group",
                0..LocalProfileId::COUNT,
                LocalProfileId::wrapping,
            ),
            device: self.clone(),
        })))
    }
}

impl ResourceGroup {
    /// Its number.
    pub fn id(&self) -> ResourceGroupId {
        self.0.id
    }

    /// The NIC that it is on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    pub(crate) fn hardware(&self) -> &Arc<Hardware> {
        &self.0.device.hardware
    }

    /// Checks that `what`, whose group is `owner`, can be used with this group's objects.
    pub(crate) fn check_owns(&self, owner: Option<&Self>, what: &str) -> Result<(), Error> {
        require(owner.is_some_and(|owner| Arc::ptr_eq(&self.0, &owner.0)), || {
            format!("the {what} belongs to another resource group; create it from this one")
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let hardware = &self.device.hardware;
        if hardware.tear_down("a resource group", || Ok(())) {
            hardware.pools.groups.give_back(self.id);
        }
    }
}
