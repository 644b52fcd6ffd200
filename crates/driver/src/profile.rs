//! Communication profiles: the virtual network and traffic class that a queue sends in.

use std::ops::Range;
use std::sync::Arc;

use huygens_cassini::csr::Register;
use huygens_cassini::csr::command_queues::{self as queues, GroupProfile};
use huygens_cassini::{LocalProfileId, ProfileId, VirtualNetworkId};

use crate::error::require;
use crate::{Error, ResourceGroup};

/// The best-effort class's service code (DSCP) for restricted requests.
pub(crate) const RESTRICTED_SERVICE: u8 = 0;
/// Its service code for unrestricted ones.
pub(crate) const UNRESTRICTED_SERVICE: u8 = 2;

/// How to make a profile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileOptions {
    /// The numbers that its group's queues may know it by. It gets the lowest that is free.
    pub local_ids: Range<usize>,
    /// A switch acknowledges its restricted puts, so a failure at their target goes unreported.
    pub is_high_rate: bool,
}

impl Default for ProfileOptions {
    fn default() -> Self {
        Self { local_ids: 0..LocalProfileId::COUNT, is_high_rate: false }
    }
}

/// A group's permission to send in one virtual network. Clones refer to the same profile.
#[derive(Clone, Debug)]
pub struct CommunicationProfile(Arc<Profile>);

#[derive(Debug)]
struct Profile {
    id: ProfileId,
    local_id: LocalProfileId,
    group: ResourceGroup,
}

impl ResourceGroup {
    /// Creates a profile for `network` in the best-effort traffic class.
    ///
    /// # Errors
    /// If `network` is 0, or the group's 16 or the NIC's 255 profiles are in use.
    pub fn create_profile(&self, network: VirtualNetworkId) -> Result<CommunicationProfile, Error> {
        self.create_profile_with(network, &ProfileOptions::default())
    }

    /// Like [`Self::create_profile`], with options.
    ///
    /// # Errors
    /// Also if none of the numbers asked for is free.
    pub fn create_profile_with(
        &self,
        network: VirtualNetworkId,
        options: &ProfileOptions,
    ) -> Result<CommunicationProfile, Error> {
        let hardware = self.hardware();
        hardware.check_usable()?;
        check_network(network)?;
        let locals = &self.0.local_profiles;
        let local_id = locals.take_within(options.local_ids.clone())?;
        let id = hardware.pools.profiles.take().inspect_err(|_| locals.give_back(local_id))?;
        let profile = Profile { id, local_id, group: self.clone() };
        let registers = &hardware.registers;
        registers.write(queues::PROFILES.at(id), |entry| {
            entry
                .with_vni(network)
                .with_dscp_unrsto(UNRESTRICTED_SERVICE)
                .with_dscp_rstuno(RESTRICTED_SERVICE)
                .with_hrp_vld(options.is_high_rate)
                .with_valid(true)
        });
        registers.clear(queues::PROFILE_FLOWS.at(id));
        registers.write(profile.slot(), |slot| slot.with_cid(id));
        registers.flush();
        Ok(CommunicationProfile(Arc::new(profile)))
    }
}

pub(crate) fn check_network(network: VirtualNetworkId) -> Result<(), Error> {
    require(network != VirtualNetworkId::ZERO, || {
        "virtual network 0 is invalid; use 1 to 65535".into()
    })
}

impl CommunicationProfile {
    /// How its group's queues name it.
    pub fn local_id(&self) -> LocalProfileId {
        self.0.local_id
    }

    /// Moves it to another virtual network, for the commands that the NIC has yet to read.
    ///
    /// # Errors
    /// If `network` is 0.
    pub fn set_network(&self, network: VirtualNetworkId) -> Result<(), Error> {
        let hardware = self.0.group.hardware();
        hardware.check_usable()?;
        check_network(network)?;
        hardware.registers.modify(queues::PROFILES.at(self.0.id), |entry| entry.with_vni(network));
        hardware.registers.flush();
        Ok(())
    }

    pub(crate) fn group(&self) -> &ResourceGroup {
        &self.0.group
    }
}

impl Profile {
    fn slot(&self) -> Register<GroupProfile> {
        queues::GROUP_PROFILES
            .at(self.group.id().index() * LocalProfileId::COUNT + self.local_id.index())
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        let hardware = self.group.hardware();
        let is_reusable = hardware.tear_down("a communication profile", || {
            hardware.registers.clear(self.slot());
            hardware.registers.clear(queues::PROFILES.at(self.id));
            Ok(())
        });
        if is_reusable {
            hardware.pools.profiles.give_back(self.id);
            self.group.0.local_profiles.give_back(self.local_id);
        }
    }
}
