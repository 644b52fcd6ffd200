//! How the NIC names the gets that it issues by itself, for the rest of a rendezvous put.

use crate::{BufferId, NodeId, PortalId, ProcessId};

layouts! {
    /// The match bits of such a get. Its `match_bits` are the top 16 of the put's.
    pub struct GetMatchBits[1] as "cxi_rdzv_match_bits" {
        word 0 { rendezvous_id: u8[8], transaction_type: u8[4], _: 36, match_bits: u16[16], }
    }

    /// The user pointer of its REPLY.
    pub struct GetUserPointer[1] as "cxi_rdzv_user_ptr" {
        word 0 {
            src_nid: NodeId[20],
            src_pid: ProcessId[9],
            ptlte_index: PortalId[11],
            rendezvous_id: u8[8],
            buffer_id: BufferId[16],
        }
    }
}

impl GetMatchBits {
    /// For the put that had these match bits and this id.
    pub fn of_put(match_bits: u64, id: u8, transaction_type: u8) -> Self {
        Self([match_bits >> 48 << 48])
            .with_rendezvous_id(id)
            .with_transaction_type(transaction_type)
    }
}
