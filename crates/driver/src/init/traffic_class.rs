//! The one traffic class: HPE's default best-effort class, moved to resource index 0.
//!
//! Its service codes and priorities must match the fabric's quality-of-service profile.

use huygens_cassini::Chip;
use huygens_cassini::csr::{
    command_queues as queues, connection_tables as connections, inbound_engine as inbound,
    list_engine as lists, network_interface as interface, outbound_engine as outbound,
    packet_tracking as tracking,
};

use super::LINE_RATE;
use crate::hardware::Hardware;
use crate::profile::{RESTRICTED_SERVICE, UNRESTRICTED_SERVICE};
use crate::registers::Registers;

/// Each kind of response has the service code after its request's.
const RESTRICTED_RESPONSE: u8 = RESTRICTED_SERVICE + 1;
const UNRESTRICTED_RESPONSE: u8 = UNRESTRICTED_SERVICE + 1;
/// Requests and responses each have a priority, a buffer class and an arbiter leaf, so numbered.
const REQUESTS: u8 = 0;
const RESPONSES: u8 = 1;
const ETHERNET_PRIORITY: u8 = 6;
/// Carries connection control, and so must never be paused.
const CONTROL_PRIORITY: u8 = 7;

/// A table that is named without an index means its entry 0, which is this class's.
pub(super) fn create_best_effort(hardware: &Hardware) {
    let (registers, chip) = (&hardware.registers, hardware.chip());
    command_flows(registers);
    inbound_flows(registers);
    outbound_buffers(registers, chip);
    arbiter(registers);
    service_maps(registers);
    target_limits(registers, chip);
    pausing(registers, chip);
}

fn command_flows(registers: &Registers) {
    registers.write(queues::CHANNEL_SETS, |set| set.with_ocu_base(0).with_ocu_count(5));
    registers.write(queues::CHANNEL_SET_FLOWS, |flows| flows.with_fq_count(8));
    registers.clear(queues::PREFETCH_CLASS);
    registers.write(queues::PREFETCH_THRESHOLD, |threshold| threshold.with_high_thresh(64));
    registers
        .write(queues::FLOW_RESERVATION, |flows| flows.with_num_reserved(32).with_max_alloc(256));
}

fn inbound_flows(registers: &Registers) {
    registers.write(inbound::RESPONSE_MAP, |map| {
        map.with_dscp_dscp_map0(RESTRICTED_RESPONSE)
            .with_dscp_tc_map1(RESPONSES)
            .with_dscp_dscp_map2(UNRESTRICTED_RESPONSE)
            .with_dscp_tc_map3(RESPONSES)
    });
    for service in RESTRICTED_SERVICE..=UNRESTRICTED_RESPONSE {
        registers.modify(inbound::WRITE_QUEUE_MAP.at(service), |map| {
            map.with_base(4 * service).with_hash_mask(3)
        });
    }
    registers.write(inbound::FLOW_MAP, |map| map.with_put_resp_mask(0xff).with_get_req_mask(0xff));
    registers.write(inbound::MESSAGE_FLOW_MAP, |map| map.with_num_fqs_mask(3));
    registers.clear(inbound::HIGH_RATE_PUT);
    registers.modify(lists::FLOW_MAP, |map| map.with_base0(0).with_hash_mask0(3));
}

fn outbound_buffers(registers: &Registers, chip: Chip) {
    registers.write(outbound::TRACKING_CREDITS.at(REQUESTS), |credits| {
        credits
            .with_spt_cdt_rsvd(chip.choose(192, 384))
            .with_smt_cdt_rsvd(4)
            .with_sct_cdt_rsvd(4)
            .with_srb_cdt_rsvd(chip.choose(476, 496))
    });
    // Responses are not tracked.
    registers.write(outbound::TRACKING_CREDITS.at(RESPONSES), |credits| {
        credits
            .with_ignore_spt(true)
            .with_ignore_smt(true)
            .with_ignore_sct(true)
            .with_ignore_srb(true)
    });
    for class in [REQUESTS, RESPONSES] {
        registers.write(outbound::BUFFER_CLASSES.at(class), |class| {
            class.with_bc_reserv_buf_cdt(13).with_bc_max_mtu(9)
        });
    }
    // Channels 0 to 47 serve commands, 48 to 63 rendezvous, 64 to 87 responses, the rest triggers.
    for channel in (0..8_u8).chain(48..52).chain([88]) {
        registers.write(outbound::CHANNELS.at(channel), |channel| {
            channel.with_bc_map(REQUESTS).with_tsc_map(REQUESTS).with_pcp_map(CONTROL_PRIORITY)
        });
    }
    for channel in 64..72_u8 {
        registers.write(outbound::CHANNELS.at(channel), |channel| {
            channel.with_bc_map(RESPONSES).with_tsc_map(RESPONSES).with_pcp_map(RESPONSES)
        });
    }
}

fn arbiter(registers: &Registers) {
    let assured = |rate| outbound::Assured::new().with_fill_qty(rate).with_limit(5);
    let ceiling = outbound::Ceiling::new().with_fill_qty(LINE_RATE).with_limit(5).with_enable(true);
    registers.write(outbound::BRANCHES, |branch| branch.with_pri(1));
    for bucket in [outbound::BRANCH_ASSURED_OUT, outbound::BRANCH_ASSURED_IN] {
        registers.write(bucket, |_| assured((LINE_RATE / 10).max(1)));
    }
    for bucket in [outbound::BRANCH_CEILING_OUT, outbound::BRANCH_CEILING_IN] {
        registers.write(bucket, |_| ceiling);
    }
    registers.write_each(outbound::PRIORITY_LEAVES, |zero| zero);
    for (leaf, rank) in [(REQUESTS, 2), (RESPONSES, 1)] {
        registers.write(outbound::LEAVES.at(leaf), |leaf| {
            leaf.with_parent(0).with_enable_in(true).with_pri(rank)
        });
        for bucket in [outbound::LEAF_ASSURED_OUT, outbound::LEAF_ASSURED_IN] {
            registers.write(bucket.at(leaf), |_| assured(1));
        }
        for bucket in [outbound::LEAF_CEILING_OUT, outbound::LEAF_CEILING_IN] {
            registers.write(bucket.at(leaf), |_| ceiling);
        }
        registers
            .write(outbound::PRIORITY_LEAVES.at(leaf), |leaves| leaves.with_tsc_mask(1 << leaf));
    }
}

fn service_maps(registers: &Registers) {
    registers.modify(tracking::CONTROL_CLASS_MAP, |map| map.with_req_tc0(CONTROL_PRIORITY));
    registers.modify(tracking::RESPONSE_SERVICE_MAP, |map| {
        map.with_rsp_dscp0(RESTRICTED_RESPONSE).with_rsp_dscp2(UNRESTRICTED_RESPONSE)
    });
    registers.modify(tracking::RESPONSE_CLASS_MAP, |map| {
        map.with_dscp1_tc(REQUESTS).with_dscp3_tc(REQUESTS)
    });
    for (service, priority) in [REQUESTS, RESPONSES, REQUESTS, RESPONSES].into_iter().enumerate() {
        registers.write(interface::SERVICE_PRIORITY.at(service), |entry| entry.with_pcp(priority));
    }
}

/// The class is sure of a few entries of each table, and may take all the rest.
fn target_limits(registers: &Registers, chip: Chip) {
    // Erratum 3176: restricted requests pick their flow by the whole endpoint.
    registers.modify(tracking::CONNECTION_MASK, |masks| masks.with_dscp0_dfa_mask(0xfff));
    if chip == Chip::Cassini2 {
        registers.modify(lists::GET_FLOW_MASK, |masks| masks.with_dscp0_dfa_mask(0xfff));
        registers.write(connections::RESULTS_DEDICATED_2, |limit| limit.with_ded_limit(4));
        registers.write(connections::RESULTS_MAXIMUM_2, |limit| limit.with_max_limit(8192));
        registers.write(connections::RESULT_TOTALS_2, |totals| {
            totals.with_total_limit(8192).with_shared_limit(8192 - 4)
        });
    } else {
        registers.write(connections::RESULTS_DEDICATED_1, |limit| limit.with_ded_limit(4));
        registers.write(connections::RESULTS_MAXIMUM_1, |limit| limit.with_max_limit(2048));
        registers.write(connections::RESULT_TOTALS_1, |totals| {
            totals.with_total_limit(2048).with_shared_limit(2048 - 4)
        });
    }
    registers.write(connections::MESSAGES_DEDICATED, |limit| limit.with_ded_limit(4));
    registers.write(connections::MESSAGES_MAXIMUM, |limit| limit.with_max_limit(2048));
    registers.write(connections::MESSAGE_TOTALS, |totals| {
        totals.with_total_limit(2048).with_shared_limit(2048 - 4)
    });
    registers.write(connections::CONNECTIONS_DEDICATED, |limit| limit.with_ded_limit(16));
    registers.write(connections::CONNECTIONS_MAXIMUM, |limit| limit.with_max_limit(8192));
    registers.write(connections::CONNECTION_TOTALS, |totals| {
        totals.with_total_limit(8192).with_shared_limit(8192 - 16)
    });
}

fn pausing(registers: &Registers, chip: Chip) {
    registers
        .write_each(interface::PACKET_BUFFERS, |buffer| buffer.with_static_rsvd(71).with_mtu(71));
    if chip == Chip::Cassini2 {
        registers.write_each(interface::PAUSE_LEVELS_2, |levels| {
            levels.with_high_water(464).with_low_water(400)
        });
    } else {
        registers.write_each(interface::PAUSE_LEVELS_1, |levels| levels.with_high_water(4));
    }
    registers.modify(interface::PAUSE_SEND, |pause| {
        pause
            .with_enable_pfc_pause(true)
            .with_enable_pause(false)
            .with_mac_cntl_opcode(0x0101)
            .with_enable_send_pause(0xff)
            .with_pev(0xff)
    });
    registers.modify(interface::PAUSE_RECEIVE, |pause| {
        pause
            .with_pfc_rec_enable(true)
            .with_pause_rec_enable(false)
            .with_enable_rec_pause(!(1 << CONTROL_PRIORITY))
    });
    registers.write(interface::GENERAL, |general| general.with_default_pcp(ETHERNET_PRIORITY));
}
