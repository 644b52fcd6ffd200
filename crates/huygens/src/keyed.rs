//! Reaching a peer's regions by their keys alone, as libfabric's callers do.

use huygens_cassini::command::MAX_REMOTE_OFFSET;

use crate::descriptor::Traits;
use crate::{Access, Address, Domain, Error, ErrorKind, RegionDescriptor, RemoteKey, RemoteRegion};

/// The most bits that a virtual address has.
const ADDRESS_BITS: u32 = 57;
const ADDRESS_MASK: u64 = (1 << ADDRESS_BITS) - 1;

/// A basic region's key and base in one word. With it, any virtual address in the region is enough
/// to [reach](RemoteDomain::locate) that address. It is a secret.
///
/// The NIC takes only offsets, so the initiator has to work the base out. The word has a *window*,
/// the smallest power of two above the region's size, and the base modulo that. The rest of the
/// base is mixed with the key's random bits, so that an address in another window gives another key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocatingKey(pub u64);

impl LocatingKey {
    /// A key for a region of `length` bytes: bit 63, the window's exponent in 6 bits, random bits,
    /// and zeros within the window.
    pub(crate) fn draw(random: u64, length: u64) -> RemoteKey {
        let window = u64::BITS - length.leading_zeros();
        let random = (random & ADDRESS_MASK) >> window << window;
        RemoteKey::unguessable(u64::from(window) << ADDRESS_BITS | random)
    }

    /// `key` must have been [drawn](Self::draw) for the region.
    pub(crate) fn of(key: RemoteKey, base: u64) -> Result<Self, Error> {
        if base > ADDRESS_MASK {
            return Err(Error::invalid(format_args!(
                "a locatable region must start below 2^{ADDRESS_BITS}, not at {base:#x}; give it another address, or a key"
            )));
        }
        Ok(Self(key.0 ^ base))
    }

    /// The key and the base, supposing that `address` is in the region.
    #[inline]
    fn split(self, address: u64) -> Option<(RemoteKey, u64)> {
        let window = self.0 >> ADDRESS_BITS & 63;
        let offset = address.wrapping_sub(self.0) & ((1 << window) - 1);
        let base = address.checked_sub(offset).filter(|&base| base <= ADDRESS_MASK)?;
        Some((RemoteKey(self.0 ^ base), base))
    }
}

/// A peer's domain, whose regions can be reached with no descriptor.
///
/// Nothing is then known of a region, so the caller *claims* its rights and the target checks them.
/// Claim [`REMOTE_PERSIST`](Access::REMOTE_PERSIST) only where it is needed: an endpoint remembers
/// each such region that it has written, for [`sync`](crate::Endpoint::sync).
///
/// ```
/// use huygens::{Access, Domain, Registration};
///
/// let domain = Domain::open()?;
/// let region = domain.allocate(4096, Registration::new(Access::REMOTE_WRITE).locatable())?;
/// let (key, pointer) = (region.locating_key().unwrap(), region.descriptor().base() + 8);
///
/// let peer = domain.connect_domain(&domain.address())?;
/// let remote = peer.locate(key, pointer, Access::VOLATILE)?;
/// domain.endpoint()?.atomic_write(42, remote.at_address(pointer)?)?;
/// assert_eq!(region.load_u64(8)?, 42);
/// # Ok::<(), huygens::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RemoteDomain {
    /// Its region with key 0, whose match bits are the incarnation.
    zero: RemoteRegion,
}

impl Domain {
    /// Makes all of a peer's regions usable from this domain. It sends nothing.
    ///
    /// # Errors
    /// If the address is impossible, or is on a fabric that this domain is not.
    pub fn connect_domain(&self, address: &Address) -> Result<RemoteDomain, Error> {
        let zero = self.connect(&RegionDescriptor::scalable(*address, RemoteKey(0)))?;
        Ok(RemoteDomain { zero })
    }
}

impl RemoteDomain {
    /// Its scalable region that has `key`.
    #[inline]
    pub fn scalable(&self, key: RemoteKey, claims: Access) -> RemoteRegion {
        self.region(key, 0, claims)
    }

    /// Its [locatable](crate::Registration::locatable) region that has `key`, and holds
    /// `virtual_address`. An operation at an address outside that region fails with
    /// [`OutOfBounds`](ErrorKind::OutOfBounds) or [`UnknownKey`](ErrorKind::UnknownKey).
    ///
    /// # Errors
    /// If no region with that key could hold the address.
    #[inline(always)]
    pub fn locate(
        &self,
        key: LocatingKey,
        virtual_address: u64,
        claims: Access,
    ) -> Result<RemoteRegion, Error> {
        let (key, base) = key.split(virtual_address).ok_or_else(|| outside(virtual_address))?;
        Ok(self.region(key, base, claims))
    }

    #[inline]
    fn region(&self, key: RemoteKey, base: u64, access: Access) -> RemoteRegion {
        let match_bits = self.zero.match_bits ^ key.0;
        let (length, traits) = (MAX_REMOTE_OFFSET, Traits::default());
        RemoteRegion { match_bits, base, length, access, traits, ..self.zero }
    }
}

#[cold]
fn outside(address: u64) -> Error {
    let message = format_args!(
        "address {address:#x} is not in the remote region; give one of its owner's virtual addresses"
    );
    Error::new(ErrorKind::OutOfBounds, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_near_a_region_give_its_key_and_then_they_give_its_base() {
        for base in [0, 1, 0x7f12_3456_789b, (1 << 47) - 1, ADDRESS_MASK] {
            for length in [0, 1, 4095, 4096, 1 << 35, MAX_REMOTE_OFFSET] {
                let key = LocatingKey::draw(0x9e37_79b9_7f4a_7c15, length);
                let locating = LocatingKey::of(key, base).unwrap();
                for offset in [0, length / 2, length] {
                    assert_eq!(locating.split(base + offset), Some((key, base)));
                }
                let window = (length + 1).next_power_of_two();
                for outside in [base.wrapping_sub(1), base + window, base + (1 << 62)] {
                    assert_ne!(locating.split(outside).map(|(key, _)| key), Some(key));
                }
            }
        }
        assert!(LocatingKey::of(RemoteKey(0), ADDRESS_MASK + 1).is_err());
    }
}
