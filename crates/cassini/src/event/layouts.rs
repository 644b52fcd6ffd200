//! The layout of each event, and of the status block at the start of an event queue.

use crate::{
    AtomicOperation, AtomicType, BufferId, CommandSize, CommandType, Comparison, CountingEventId,
    EventSize, EventType, FabricAddress, MatchId, NicAddress, PacketEventType, PacketSlot,
    PortalId, PortalList, PortalState, ReturnCode, StateChangeReason, VirtualNetworkId,
};

layouts! {
    /// The outcome of an operation, for the side that began it.
    pub struct InitiatorShortEvent[2] as "c_event_initiator_short" {
        word 0 { user_ptr: u64[64], }
        word 1 {
            mlength: u32[32],
            ptl_list: PortalList[2], _: 2,
            rendezvous: bool[1],
            retry: bool[1],
            tgt_error: bool[1], _: 9,
            event_size: EventSize[2],
            event_type: EventType[5], _: 1,
            return_code: ReturnCode[6], _: 2,
        }
    }

    /// An [`InitiatorShortEvent`] with a timestamp.
    pub struct InitiatorLongEvent[4] as "c_event_initiator_long" {
        word 0 { user_ptr: u64[64], }
        word 1 {
            mlength: u32[32],
            ptl_list: PortalList[2], _: 2,
            rendezvous: bool[1],
            retry: bool[1],
            tgt_error: bool[1], _: 9,
            event_size: EventSize[2],
            event_type: EventType[5], _: 9,
        }
        word 2 { timestamp_ns: u32[30], _: 34, }
        word 3 { timestamp_sec: u64[48], _: 8, return_code: ReturnCode[6], _: 2, }
    }

    /// A counting event reached a threshold.
    pub struct TriggeredShortEvent[2] as "c_event_trig_op_short" {
        word 0 { threshold: u64[48], _: 16, }
        word 1 {
            ct_handle: CountingEventId[11], _: 37,
            event_size: EventSize[2],
            event_type: EventType[5], _: 1,
            return_code: ReturnCode[6], _: 2,
        }
    }

    /// A [`TriggeredShortEvent`] with a timestamp.
    pub struct TriggeredLongEvent[4] as "c_event_trig_op_long" {
        word 0 { threshold: u64[48], _: 16, }
        word 1 {
            ct_handle: CountingEventId[11], _: 37,
            event_size: EventSize[2],
            event_type: EventType[5], _: 9,
        }
        word 2 { timestamp_ns: u32[30], _: 34, }
        word 3 { timestamp_sec: u64[48], _: 8, return_code: ReturnCode[6], _: 2, }
    }

    /// The NIC could not parse a command, or it named what its group does not own.
    pub struct CommandFailureEvent[2] as "c_event_cmd_fail" {
        word 0 {
            cq_id: u16[10],
            is_target: bool[1], _: 5,
            fail_loc: u16[16],
            fail_cmd_type as "fail_command.cmd_type": CommandType[2],
            fail_cmd_size as "fail_command.cmd_size": CommandSize[2],
            fail_opcode as "fail_command.opcode": u8[4], _: 24,
        }
        word 1 {
            _: 48,
            event_size: EventSize[2],
            event_type: EventType[5], _: 1,
            return_code: ReturnCode[6], _: 2,
        }
    }

    /// A request reached a list entry. Says nothing of where it landed.
    pub struct TargetShortEvent[4] as "c_event_target_short" {
        word 0 { header_data: u64[64], }
        word 1 {
            initiator: MatchId[32],
            ptlte_index: PortalId[11], _: 5,
            event_size: EventSize[2],
            event_type: EventType[5], _: 1,
            ptl_list: PortalList[2], _: 2,
            auto_unlinked: bool[1], _: 3,
        }
        word 2 { match_bits: u64[64], }
        word 3 {
            buffer_id: BufferId[16],
            vni: VirtualNetworkId[16],
            length: u32[20], _: 4,
            return_code: ReturnCode[6], _: 2,
        }
    }

    /// A request reached a list entry, or a portal or one of its lists changed.
    pub struct TargetLongEvent[8] as "c_event_target_long" {
        word 0 { header_data: u64[64], }
        word 1 {
            initiator as "initiator.initiator.process": MatchId[32],
            ptlte_index: PortalId[11], _: 5,
            event_size: EventSize[2],
            event_type: EventType[5], _: 1,
            ptl_list: PortalList[2],
            rendezvous: bool[1],
            get_issued: bool[1],
            auto_unlinked: bool[1], _: 3,
        }
        state_change 1 {
            ptlte_state as "initiator.state_change.ptlte_state": PortalState[3], _: 5,
            sc_reason as "initiator.state_change.sc_reason": StateChangeReason[4], _: 4,
            sc_nic_auto as "initiator.state_change.sc_nic_auto": bool[1], _: 47,
        }
        word 2 { match_bits: u64[64], }
        word 3 {
            buffer_id: BufferId[16],
            vni: VirtualNetworkId[16],
            timestamp_ns: u32[30],
            timestamp_sec_low: u8[2],
        }
        word 4 { mlength: u32[32], rlength: u32[32], }
        word 5 { remote_offset: u64[56], _: 8, }
        word 6 { start: NicAddress[57], _: 7, }
        word 7 {
            lpe_stat_1: u16[16],
            lpe_stat_2: u16[16],
            atomic_type: AtomicType[4],
            atomic_op: AtomicOperation[4],
            cswap_op: Comparison[3], _: 5,
            rendezvous_id: u8[8],
            return_code: ReturnCode[6], _: 2,
        }
    }

    /// A packet or connection needs software: it timed out or was refused.
    pub struct PacketEvent[2] as "c_event_pct" {
        word 0 { dfa: FabricAddress[32], seq_num: u16[12], _: 20, }
        word 1 {
            pct_event_type: PacketEventType[3], _: 13,
            spt_idx: PacketSlot[11], _: 5,
            sct_idx as "conn_idx.padded_sct_idx.sct_idx": u16[12], _: 4,
            event_size: EventSize[2],
            event_type: EventType[5], _: 1,
            return_code: ReturnCode[6], _: 2,
        }
        target 1 { _: 32, tct_idx as "conn_idx.tct_idx.tct_idx": u16[13], _: 19, }
    }

    /// The NIC's time, sent periodically to the queues that ask.
    pub struct TimestampEvent[2] as "c_event_timestamp" {
        word 0 { timestamp_ns: u32[30], _: 34, }
        word 1 {
            timestamp_sec: u64[48],
            event_size: EventSize[2],
            event_type: EventType[5], _: 1,
            return_code: ReturnCode[6], _: 2,
        }
    }

    /// The last event in a buffer before the queue moves to its other one. Padding has this shape
    /// too.
    pub struct QueueSwitchEvent[2] as "c_event_eq_switch" {
        word 1 {
            _: 48,
            event_size: EventSize[2],
            event_type: EventType[5], _: 1,
            return_code: ReturnCode[6], _: 2,
        }
    }

    /// The first 64 bytes of an event queue. Consistent when both timestamps agree.
    pub struct EventQueueStatus[8] as "c_eq_status" {
        word 0 { timestamp_ns_cpy: u32[30], _: 34, }
        word 1 {
            timestamp_sec_cpy: u64[48],
            thld_sts: bool[1], _: 3,
            thld_id: u8[2], _: 2,
            unackd_dropped_event: bool[1], _: 3,
            event_drop_seq_no: bool[1], _: 3,
        }
        word 2 { event_slots_free: u32[26], _: 6, event_slots_rsrvd: u32[26], _: 6, }
        word 3 { wr_ptr: u32[26], _: 6, using_buffer_b: bool[1], _: 31, }
        word 6 { _: 32, timestamp_ns: u32[30], _: 2, }
        word 7 { timestamp_sec: u64[48], _: 16, }
    }
}
