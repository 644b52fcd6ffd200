//! The headers of a put as they are on the wire, which a request-list entry gets in front of the
//! data. They are big-endian, and bit 0 is the top bit of the first byte.

use huygens_cassini::DmaOpcode;
use huygens_sim_fabric::{PutForm, Request};

const FABRIC_BYTES: usize = 20;
const UNRESTRICTED_BYTES: usize = 43;
const SMALL_MESSAGE_BYTES: usize = 29;
const PORTALS_PROTOCOL: u64 = 0x77;

/// A field's first bit, its width, and its value.
type Field = (usize, usize, u64);

pub(crate) fn length(request: &Request) -> usize {
    FABRIC_BYTES
        + if request.form == PutForm::Small { SMALL_MESSAGE_BYTES } else { UNRESTRICTED_BYTES }
}

/// Connections, sequence numbers and the checksum are left as zeros.
pub(crate) fn encode(request: &Request) -> Vec<u8> {
    let mut bytes = vec![0; length(request)];
    let packet_bytes =
        bytes.len() + request.covered_bytes().min(huygens_cassini::PACKET_PAYLOAD_BYTES);
    let (fabric, rest) = bytes.split_at_mut(FABRIC_BYTES);
    fill(
        fabric,
        &[
            (0, 4, 4),
            (4, 4, FABRIC_BYTES as u64 / 4),
            (16, 16, packet_bytes as u64),
            (32, 16, request.network.get().into()),
            (72, 8, PORTALS_PROTOCOL),
            (96, 20, request.source.get().into()),
            (128, 32, request.destination.address.into_bits().into()),
        ],
    );
    fill(
        rest,
        &[
            (0, 1, 1),
            (8, 1, request.flush.into()),
            (11, 5, request.destination.index_extension.into()),
        ],
    );
    let (length, initiator) = (request.requested_bytes().into(), request.initiator.0.into());
    if request.form == PutForm::Small {
        fill(
            rest,
            &[
                (1, 3, 1),
                (4, 4, DmaOpcode::SMALL_MESSAGE.0.into()),
                (16, 64, request.header_data),
                (116, 12, length),
                (128, 32, initiator),
                (160, 64, request.match_bits),
            ],
        );
        return bytes;
    }
    fill(
        rest,
        &[
            (16, 56, request.remote_offset),
            (128, 32, length),
            (160, 32, initiator),
            (192, 64, request.match_bits),
            (256, 64, request.header_data),
        ],
    );
    match request.form {
        PutForm::Rendezvous { id, offset_is_for_get, .. } => fill(
            rest,
            &[
                (4, 4, DmaOpcode::RENDEZVOUS_PUT.0.into()),
                (116, 8, id.into()),
                (125, 1, offset_is_for_get.into()),
                (320, 20, request.message_bytes.into()),
            ],
        ),
        _ => fill(rest, &[(4, 4, DmaOpcode::PUT.0.into())]),
    }
    bytes
}

fn fill(bytes: &mut [u8], fields: &[Field]) {
    for &(first, width, value) in fields {
        for bit in (first..first + width).filter(|bit| value >> (first + width - 1 - bit) & 1 != 0)
        {
            bytes[bit / 8] |= 0x80 >> (bit % 8);
        }
    }
}
