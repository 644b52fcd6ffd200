//! Commands whose payload the NIC reads or writes in host memory.

use crate::{
    AtomicOperation, AtomicType, CommandSize, CommandType, Comparison, CountingEventId, DmaOpcode,
    EventQueueId, FabricAddress, LocalContextId, MatchId, NicAddress,
};

layouts! {
    /// A restricted put or get with no user pointer.
    pub struct UnmatchedDmaCommand[4] as "c_nomatch_dma_cmd" {
        word 0 {
            cmd_type as "command.cmd_type": CommandType[2],
            cmd_size as "command.cmd_size": CommandSize[2],
            opcode as "command.opcode": DmaOpcode[4],
            index_ext: u8[5], _: 3,
            lac: LocalContextId[3],
            event_send_disable: bool[1],
            event_success_disable: bool[1],
            event_ct_send: bool[1],
            event_ct_reply: bool[1],
            event_ct_ack: bool[1],
            event_ct_bytes: bool[1],
            get_with_local_flag: bool[1],
            restricted: bool[1],
            reduction: bool[1],
            flush: bool[1],
            use_offset_for_get: bool[1], _: 2,
            dfa: FabricAddress[32],
        }
        word 1 { remote_offset: u64[56], _: 8, }
        word 2 { local_addr: NicAddress[57], _: 7, }
        word 3 { request_len: u32[32], ct: CountingEventId[11], _: 5, eq: EventQueueId[11], _: 5, }
    }

    /// A put, get or rendezvous put. Its first four words are an [`UnmatchedDmaCommand`].
    pub struct DmaCommand[8] as "c_full_dma_cmd" {
        word 0 {
            cmd_type as "command.cmd_type": CommandType[2],
            cmd_size as "command.cmd_size": CommandSize[2],
            opcode as "command.opcode": DmaOpcode[4],
            index_ext: u8[5], _: 3,
            lac: LocalContextId[3],
            event_send_disable: bool[1],
            event_success_disable: bool[1],
            event_ct_send: bool[1],
            event_ct_reply: bool[1],
            event_ct_ack: bool[1],
            event_ct_bytes: bool[1],
            get_with_local_flag: bool[1],
            restricted: bool[1],
            reduction: bool[1],
            flush: bool[1],
            use_offset_for_get: bool[1], _: 2,
            dfa: FabricAddress[32],
        }
        word 1 { remote_offset: u64[56], _: 8, }
        word 2 { local_addr: NicAddress[57], _: 7, }
        word 3 { request_len: u32[32], ct: CountingEventId[11], _: 5, eq: EventQueueId[11], _: 5, }
        word 4 { eager_length: u32[20], _: 4, rendezvous_id: u8[8], initiator: MatchId[32], }
        word 5 { match_bits: u64[64], }
        word 6 { header_data: u64[64], }
        word 7 { user_ptr: u64[64], }
    }

    /// An atomic whose first operand is in memory. It starts like a [`DmaCommand`].
    pub struct DmaAtomicCommand[12] as "c_dma_amo_cmd" {
        word 0 {
            cmd_type as "command.cmd_type": CommandType[2],
            cmd_size as "command.cmd_size": CommandSize[2],
            opcode as "command.opcode": DmaOpcode[4],
            index_ext: u8[5], _: 3,
            lac: LocalContextId[3],
            event_send_disable: bool[1],
            event_success_disable: bool[1],
            event_ct_send: bool[1],
            event_ct_reply: bool[1],
            event_ct_ack: bool[1],
            event_ct_bytes: bool[1],
            get_with_local_flag: bool[1],
            restricted: bool[1],
            reduction: bool[1],
            flush: bool[1],
            use_offset_for_get: bool[1], _: 2,
            dfa: FabricAddress[32],
        }
        word 1 { remote_offset: u64[56], _: 8, }
        word 2 { local_read_addr: NicAddress[57], _: 7, }
        word 3 { request_len: u32[32], ct: CountingEventId[11], _: 5, eq: EventQueueId[11], _: 5, }
        word 4 { _: 32, initiator: MatchId[32], }
        word 5 { match_bits: u64[64], }
        word 6 { header_data: u64[64], }
        word 7 { user_ptr: u64[64], }
        word 8 { local_write_addr: NicAddress[57], _: 7, }
        word 9 {
            atomic_op: AtomicOperation[4], _: 4,
            atomic_type: AtomicType[4], _: 4,
            cswap_op: Comparison[3], _: 13,
            write_lac: LocalContextId[3], _: 29,
        }
        word 10 { op2_word1: u64[64], }
        word 11 { op2_word2: u64[64], }
    }
}
