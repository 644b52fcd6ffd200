//! Commands that send nothing, and the status that the NIC keeps at the start of a ring.

use crate::{
    BufferId, CommandSize, CommandType, CountingEventId, CountingEventOpcode, EventQueueId,
    LocalContextId, LocalProfileId, MatchId, NicAddress, PortalId, PortalList, PortalState,
    QueueOpcode, ReturnCode, TargetOpcode,
};

layouts! {
    /// The first byte of every command.
    pub struct CommandHeader[1] as "c_cmd" {
        word 0 { cmd_type: CommandType[2], cmd_size: CommandSize[2], opcode: u8[4], _: 56, }
    }

    /// A fence, a no-op, or a change of the queue's communication profile.
    pub struct QueueCommand[8] as "c_cq_cmd" {
        word 0 {
            cmd_type as "command.cmd_type": CommandType[2],
            cmd_size as "command.cmd_size": CommandSize[2],
            opcode as "command.opcode": QueueOpcode[4], _: 24,
            lcid: LocalProfileId[4], _: 28,
        }
    }

    /// Acts on a counting event, at once or when triggered. A triggered DMA command follows it.
    pub struct CountingEventCommand[3] as "c_ct_cmd" {
        word 0 {
            cmd_type as "command.cmd_type": CommandType[2],
            cmd_size as "command.cmd_size": CommandSize[2],
            opcode as "command.opcode": CountingEventOpcode[4], _: 8,
            ct: CountingEventId[11], _: 5,
            trig_ct: CountingEventId[11], _: 5,
            eq: EventQueueId[11], _: 5,
        }
        word 1 {
            ct_success: u64[48],
            ct_failure: u8[7], _: 7,
            set_ct_success: bool[1],
            set_ct_failure: bool[1],
        }
        word 2 { threshold: u64[48], _: 16, }
    }

    /// The copy of a counting event in host memory. The NIC sets `ct_writeback` with each write.
    pub struct CountWriteBack[1] as "c_ct_writeback" {
        word 0 { ct_success: u64[48], ct_failure: u8[7], _: 8, ct_writeback: bool[1], }
    }

    /// Appends to, searches or unlinks from one of a portal's lists.
    pub struct ListCommand[8] as "c_target_cmd" {
        word 0 {
            cmd_type as "command.cmd_type": CommandType[2],
            cmd_size as "command.cmd_size": CommandSize[2],
            opcode as "command.opcode": TargetOpcode[4],
            ptl_list: PortalList[2], _: 6,
            ptlte_index: PortalId[11], _: 5,
            event_ct_bytes: bool[1],
            event_ct_overflow: bool[1],
            event_ct_comm: bool[1],
            event_unlink_disable: bool[1],
            event_success_disable: bool[1],
            event_comm_disable: bool[1],
            event_link_disable: bool[1],
            unrestricted_end_ro: bool[1],
            unrestricted_body_ro: bool[1],
            unexpected_hdr_disable: bool[1],
            use_once: bool[1],
            no_truncate: bool[1],
            manage_local: bool[1],
            op_get: bool[1],
            op_put: bool[1], _: 1,
            ct: CountingEventId[11], _: 5,
        }
        word 1 {
            buffer_id: BufferId[16],
            lac: LocalContextId[3], _: 5,
            restart_seq: bool[1], _: 39,
        }
        word 2 { start: NicAddress[57], _: 7, }
        word 3 { length: u64[56], _: 8, }
        word 4 { min_free: u32[24], _: 8, match_id: MatchId[32], }
        word 5 { match_bits: u64[64], }
        word 6 { ignore_bits: u64[64], }
    }

    /// Enables or disables a portal.
    pub struct SetStateCommand[8] as "c_set_state_cmd" {
        word 0 {
            cmd_type as "command.cmd_type": CommandType[2],
            cmd_size as "command.cmd_size": CommandSize[2],
            opcode as "command.opcode": TargetOpcode[4],
            ptlte_state: PortalState[3], _: 5,
            ptlte_index: PortalId[11], _: 37,
        }
        word 1 { current_addr: NicAddress[57], _: 7, }
        word 2 { drop_count: u32[24], _: 40, }
    }

    /// The first word of a ring: how far the NIC has read, and why it stopped if it did.
    pub struct CommandQueueStatus[1] as "c_cq_status" {
        word 0 {
            rd_ptr: u16[16],
            num_write_cmds_rejected: u16[16],
            fail_command: u8[8], _: 8,
            return_code: ReturnCode[6], _: 7,
            fail_loc_32: bool[1],
            fail_ll: bool[1],
            ll_disabled: bool[1],
        }
    }
}
