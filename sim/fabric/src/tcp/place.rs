//! What a route says about a NIC that is on a TCP cable.

use std::net::{IpAddr, SocketAddr};

use huygens_bus::Route;

const FORMAT_VERSION: u8 = 1;

/// Where one life of a NIC listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    /// The route of its fabric.
    pub(super) fabric: [u8; 8],
    pub(super) address: SocketAddr,
    /// Microseconds by its host's clock. Of two holders of one node id there, the later is alive.
    pub(super) opened_at: u64,
    pub(super) user: u32,
    pub(super) has_secret: bool,
    /// It reaches its own user's NICs on its own host by shared memory.
    pub(super) shares_memory: bool,
}

impl Place {
    pub(super) fn route(&self) -> Route {
        let flags = u8::from(self.has_secret) | u8::from(self.shares_memory) << 1;
        let mut bytes = [&self.fabric[..], &[FORMAT_VERSION, flags]].concat();
        bytes.extend(self.opened_at.to_le_bytes());
        bytes.extend(self.user.to_le_bytes());
        bytes.extend(self.address.port().to_le_bytes());
        match self.address.ip() {
            IpAddr::V4(address) => bytes.extend(address.octets()),
            IpAddr::V6(address) => bytes.extend(address.octets()),
        }
        Route::new(&bytes).expect("a place takes at most 40 bytes")
    }

    pub(crate) fn from_route(route: &Route) -> Option<Self> {
        let (&fabric, rest) = route.as_bytes().split_first_chunk()?;
        let (&[FORMAT_VERSION, flags @ 0..4], rest) = rest.split_first_chunk()? else {
            return None;
        };
        let (&opened_at, rest) = rest.split_first_chunk()?;
        let (&user, rest) = rest.split_first_chunk()?;
        let (&port, host) = rest.split_first_chunk()?;
        let host = <[u8; 4]>::try_from(host)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(host).map(IpAddr::from));
        Some(Self {
            fabric,
            address: SocketAddr::new(host.ok()?, u16::from_le_bytes(port)),
            opened_at: u64::from_le_bytes(opened_at),
            user: u32::from_le_bytes(user),
            has_secret: flags & 1 != 0,
            shares_memory: flags & 2 != 0,
        })
    }

    /// Whether packets between the two go by shared memory.
    pub(super) fn is_beside(&self, other: &Self) -> bool {
        self.shares_memory
            && other.shares_memory
            && (self.user, self.address.ip()) == (other.user, other.address.ip())
    }

    /// Why a NIC here must not dial `other`, if it must not.
    pub(super) fn obstacle_to(&self, other: &Self) -> Option<&'static str> {
        match [self, other].map(|place| place.address.ip().is_loopback()) {
            [true, false] => Some(
                "it is on a network, and this NIC listens on loopback; set HUYGENS_LISTEN and a secret here too",
            ),
            [false, true] => Some(
                "it listens on loopback, and this NIC is on a network; set HUYGENS_LISTEN there too",
            ),
            _ if self.has_secret != other.has_secret => {
                Some("only one of the two has a secret; give both the same")
            }
            _ => None,
        }
    }
}
