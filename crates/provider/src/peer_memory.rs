//! Regions of another device's memory, whose addresses no CPU can follow.

use std::sync::Arc;

use huygens::{Access, PeerMemory};

use crate::domain::Domain;
use crate::error::{Error, Result};
use crate::region::{Backing, MemoryRegion, Part, Wish};

impl MemoryRegion {
    /// The program and its peers know the first byte by `address`.
    pub(crate) fn register_peer(
        domain: &Arc<Domain>,
        memory: PeerMemory,
        address: usize,
        wish: &Wish,
    ) -> Result<Arc<Self>> {
        let how = wish.registration(domain, Access::NONE);
        let (region, revoker) = domain.nic.register_peer(memory.at_address(address as u64), how)?;
        Self::adopt(domain, region, address, wish, Backing::Peer(revoker))
    }

    pub(crate) fn revoke(&self) -> Result {
        match &self.backing {
            Backing::Peer(revoker) => Ok(revoker.revoke()?),
            _ => Err(Error::invalid("only a region from register_peer is revoked; close this one")),
        }
    }
}

impl Part<'_> {
    /// Call before the CPU or the cache is given its address.
    #[inline]
    pub(crate) fn check_is_the_hosts(&self) -> Result {
        if self.region.is_some_and(|region| matches!(region.backing, Backing::Peer(_))) {
            return Err(Error::invalid(
                "a buffer of peer memory must lie within its region, be used as that was registered, and not be injected",
            ));
        }
        Ok(())
    }
}
