//! Commands that carry their payload with them (IDC), and the state that they share.

use crate::{
    AtomicOperation, AtomicType, CommandSize, CommandType, Comparison, CountingEventId, DmaOpcode,
    EventQueueId, FabricAddress, LocalContextId, MatchId, NicAddress,
};

layouts! {
    /// Sets the flags, event queue and user pointer of the inline commands that follow.
    pub struct InlineStateCommand[4] as "c_cstate_cmd" {
        word 0 {
            cmd_type as "command.cmd_type": CommandType[2],
            cmd_size as "command.cmd_size": CommandSize[2],
            opcode as "command.opcode": DmaOpcode[4],
            length: u8[8],
            write_lac: LocalContextId[3],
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
            initiator: MatchId[32],
        }
        word 1 { index_ext: u8[5], _: 59, }
        word 2 { user_ptr: u64[64], }
        word 3 { _: 32, ct: CountingEventId[11], _: 5, eq: EventQueueId[11], _: 5, }
    }

    /// The start of an inline put or atomic.
    pub struct InlineHeader[2] as "c_idc_hdr" {
        word 0 {
            cmd_type as "command.cmd_type": CommandType[2],
            cmd_size as "command.cmd_size": CommandSize[2],
            opcode as "command.opcode": DmaOpcode[4],
            length: u8[8], _: 16,
            dfa: FabricAddress[32],
        }
        word 1 { remote_offset: u64[56], _: 8, }
    }

    /// A put to an offset. The payload follows; `length` counts both.
    pub struct InlinePutCommand[2] as "c_idc_put_cmd" {
        word 0 {
            cmd_type as "idc_header.command.cmd_type": CommandType[2],
            cmd_size as "idc_header.command.cmd_size": CommandSize[2],
            opcode as "idc_header.command.opcode": DmaOpcode[4],
            length as "idc_header.length": u8[8], _: 16,
            dfa as "idc_header.dfa": FabricAddress[32],
        }
        word 1 { remote_offset as "idc_header.remote_offset": u64[56], _: 8, }
    }

    /// A matched message. The payload follows; `length` counts both.
    pub struct InlineMessageCommand[4] as "c_idc_msg_hdr" {
        word 0 {
            cmd_type as "command.cmd_type": CommandType[2],
            cmd_size as "command.cmd_size": CommandSize[2],
            opcode as "command.opcode": DmaOpcode[4],
            length: u8[8], _: 16,
            dfa: FabricAddress[32],
        }
        word 1 { match_bits: u64[64], }
        word 2 { header_data: u64[64], }
        word 3 { user_ptr: u64[64], }
    }

    /// An atomic in its large form, which can fetch and has room for two wide operands.
    pub struct InlineAtomicCommand[8] as "c_idc_amo_cmd" {
        word 0 {
            cmd_type as "idc_header.command.cmd_type": CommandType[2],
            cmd_size as "idc_header.command.cmd_size": CommandSize[2],
            opcode as "idc_header.command.opcode": DmaOpcode[4],
            length as "idc_header.length": u8[8], _: 16,
            dfa as "idc_header.dfa": FabricAddress[32],
        }
        word 1 { remote_offset as "idc_header.remote_offset": u64[56], _: 8, }
        word 2 { local_addr: NicAddress[57], _: 7, }
        word 3 {
            atomic_op: AtomicOperation[4], _: 4,
            atomic_type: AtomicType[4], _: 4,
            cswap_op: Comparison[3], _: 45,
        }
        word 4 { op1_word1: u64[64], }
        word 5 { op1_word2: u64[64], }
        word 6 { op2_word1: u64[64], }
        word 7 { op2_word2: u64[64], }
    }

    /// Follows an [`InlineHeader`] to make an atomic in its small form.
    pub struct SmallAtomicPayload[2] as "c_small_amo_payload" {
        word 0 { amo_op: AtomicOperation[4], _: 4, amo_type: AtomicType[4], _: 52, }
        word 1 { op1_word1: u64[64], }
    }

    /// The operation and operands of an [`InlineAtomicCommand`], from its byte 24.
    pub struct AtomicPayload[5] as "c_amo_payload" {
        word 0 {
            amo_op: AtomicOperation[4], _: 4,
            amo_type: AtomicType[4], _: 4,
            cswap_op: Comparison[3], _: 45,
        }
        word 1 { op1_word1: u64[64], }
        word 2 { op1_word2: u64[64], }
        word 3 { op2_word1: u64[64], }
        word 4 { op2_word2: u64[64], }
    }
}
