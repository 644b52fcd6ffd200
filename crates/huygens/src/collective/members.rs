//! Who is in a group.

use std::collections::BTreeSet;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::{Collective, Rank};
use crate::{Address, Error};

/// The domains of a group, in the order of their ranks. Clones share the list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Members {
    addresses: Arc<[Address]>,
    pub(super) digest: u64,
}

impl Members {
    /// Defines a group. Nothing is sent, and each member then [joins](crate::Domain::join) it.
    ///
    /// # Errors
    /// If there is no member, more than [`Collective::MAX_MEMBERS`], or a domain twice.
    pub fn new(addresses: impl IntoIterator<Item = Address>) -> Result<Self, Error> {
        let addresses: Arc<[Address]> = addresses.into_iter().collect();
        let (count, most) = (addresses.len(), Collective::MAX_MEMBERS);
        if !(1..=most).contains(&count) {
            return Err(Error::invalid(format_args!(
                "a group has from 1 to {most} members, not {count}"
            )));
        }
        let (mut places, mut bytes) = (BTreeSet::new(), Vec::new());
        for address in addresses.iter() {
            if !places.insert((address.node, address.process)) || !address.can_exist() {
                return Err(Error::invalid(format_args!(
                    "{address} is listed twice, or cannot exist; list each member's own address once"
                )));
            }
            address.encode_into(&mut bytes);
        }
        Ok(Self { addresses, digest: digest(&bytes) })
    }

    /// Their addresses, by rank.
    pub fn addresses(&self) -> &[Address] {
        &self.addresses
    }

    /// The address of the member that has this rank.
    pub fn address(&self, rank: Rank) -> Option<&Address> {
        self.addresses.get(rank.0)
    }

    /// The rank of the member that has this address.
    pub fn rank_of(&self, address: &Address) -> Option<Rank> {
        self.addresses.iter().position(|member| member == address).map(Rank)
    }

    pub(super) fn count(&self) -> usize {
        self.addresses.len()
    }
}

/// The same on every host.
pub(super) fn digest(bytes: &[u8]) -> u64 {
    let digest = Sha256::digest(bytes);
    u64::from_le_bytes(std::array::from_fn(|byte| digest[byte]))
}
