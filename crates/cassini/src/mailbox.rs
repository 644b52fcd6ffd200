//! The mailbox of the board's microcontroller: two buffers inside the copy engine's descriptors.
//!
//! A message is a command, a count of the bytes that follow, a kind, and data.

use crate::NodeId;
use crate::bar::BarOffset;
use crate::csr::errors::{self, ErrorFlag};

/// Where software writes a request.
pub const REQUEST: BarOffset = BarOffset(0x5083_3e00);
/// Where the microcontroller writes its response.
pub const RESPONSE: BarOffset = BarOffset(0x5083_3f00);
/// The size of each buffer, in 64-bit words.
pub const WORDS: usize = 32;
/// Raised when the response is there. It is the low bit of the vendor's `uc_attention`.
pub const RESPONSE_READY: ErrorFlag =
    ErrorFlag { word: errors::BUS_MASTERING_OFF.word, bit: 62, name: None };
/// The line of [`MICROCONTROLLER_CALL`](crate::csr::network_interface::MICROCONTROLLER_CALL) that
/// announces a request.
pub const REQUEST_LINE: u8 = 1;

/// The command that only asks for a response.
pub const PING: u8 = 0;
/// The command that asks for a NIC's factory address. Its data is the NIC's index on the board,
/// and that of its response is the index and then the address.
pub const GET_MAC: u8 = 29;
/// In place of an index on the board: the NIC that asks.
pub const THIS_NIC: u8 = 0xff;

/// The kind of every request.
pub const KIND_REQUEST: u8 = 0;
/// The kind of a response to a command that was carried out.
pub const KIND_SUCCESS: u8 = 1;
/// The kind of a response to one that was not.
pub const KIND_ERROR: u8 = 2;

/// An Ethernet address, first byte first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MacAddress(pub [u8; 6]);

impl MacAddress {
    /// A locally administered address whose [`Self::node_id`] is `node`.
    pub const fn of_node(node: NodeId) -> Self {
        let [_, high, middle, low] = (node.index() as u32).to_be_bytes();
        Self([2, 0, 0, high, middle, low])
    }

    /// Its low 20 bits, which are a NIC's node id unless the site assigns another.
    pub const fn node_id(self) -> NodeId {
        let [.., high, middle, low] = self.0;
        NodeId::wrapping(u32::from_be_bytes([0, high, middle, low]) as usize)
    }
}
