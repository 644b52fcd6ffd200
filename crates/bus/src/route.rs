//! How to reach a node, in terms that only backends understand.

use std::fmt;

/// Opaque bytes that travel in a node's address. An empty route means the local fabric.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Route {
    length: u8,
    bytes: [u8; Self::MAX_BYTES],
}

impl Route {
    /// The longest route.
    pub const MAX_BYTES: usize = 63;
    /// The route to a node of the local fabric.
    pub const LOCAL: Self = Self { length: 0, bytes: [0; Self::MAX_BYTES] };

    /// Returns `None` if `bytes` is longer than [`Self::MAX_BYTES`].
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut route = Self { length: bytes.len() as u8, ..Self::LOCAL };
        route.bytes.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(route)
    }

    /// The bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Route({:02x?})", self.as_bytes())
    }
}
