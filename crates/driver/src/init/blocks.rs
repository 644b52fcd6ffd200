//! The settings of each block. The values are those that HPE's driver programs; most come with
//! no public explanation. Buffer and credit reservations are zeroed here, for traffic classes to
//! claim.

use std::time::Duration;

use huygens_cassini::Chip;
use huygens_cassini::csr::packet_tracking::DestinationMasks;
use huygens_cassini::csr::{
    command_queues as queues, connection_tables as connections, event_engine as events,
    inbound_engine as inbound, list_engine as lists, management, network_interface as interface,
    outbound_engine as outbound, packet_tracking as tracking, shared,
    translation_unit as translation,
};
use huygens_cassini::translation::PAGE_SHIFT;

use super::LINE_RATE;
use crate::hardware::{DRIVER_CONTEXT, Hardware};
use crate::translation::{WAIT_MARKER, enable_context, pass_through};
use crate::{Device, Error};

/// The bits of an endpoint that pick its connection: the low three of the process id, and the top
/// one of the portal index. Channels and connections must be picked by the same bits.
const CONNECTION_BITS: u16 = 0x807;

pub(super) fn bus_timeouts(hardware: &Hardware) {
    let registers = &hardware.registers;
    registers.write_each(management::RING_TIMEOUTS, |ring| {
        ring.with_ring_timeout(0xff).with_rd_addr_invalid_decerr_disable(true)
    });
    for node in shared::BUS_NODES {
        registers.write(node, |node| node.with_csr_timeout(0xfd));
    }
    registers.clear(management::COPY_ENGINE);
}

pub(super) fn telemetry(hardware: &Hardware) -> Result<(), Error> {
    for switch in shared::COUNTING {
        hardware.registers.write(switch, |switch| switch.with_enable(true).with_init(true));
    }
    shared::COUNTING.into_iter().try_for_each(|switch| {
        hardware.wait_for_register(switch, Duration::from_secs(1), shared::Counting::init_done)
    })
}

pub(super) fn packet_tracking(hardware: &Hardware) {
    let (registers, chip) = (&hardware.registers, hardware.chip());
    // Erratum 2848.
    registers.modify(tracking::CLEAR_FIFO_LIMITS, |limits| limits.with_mst_dealloc_fifo_limit(7));
    registers.modify(tracking::RESPONSE_FIFO_LIMITS, |limits| {
        limits.with_smt_cdt_ack_limit(7).with_spt_cdt_ack_limit(7).with_sct_cdt_ack_limit(7)
    });
    let exponent = hardware.timeouts.packet_exponent;
    // A target must remember a connection for longer than its sender goes on resending.
    let outlasts_resends = |&exponent: &u8| chip.epoch(exponent) / 2 >= hardware.timeouts.peer;
    let connection_exponent = (35..63).find(outlasts_resends).unwrap_or(63);
    registers.modify(tracking::TIMING, |timing| {
        timing
            .with_spt_timeout_epoch_sel(exponent)
            .with_sct_idle_epoch_sel(15)
            .with_sct_close_epoch_sel(exponent)
            .with_tct_timeout_epoch_sel(connection_exponent)
    });

    registers.modify(queues::CHANNEL_HASH, |hash| {
        hash.with_dfa(0xffff_f000 | u32::from(CONNECTION_BITS))
    });
    let masks = DestinationMasks::new()
        .with_dscp0_dfa_mask(CONNECTION_BITS)
        .with_dscp1_dfa_mask(CONNECTION_BITS)
        .with_dscp2_dfa_mask(CONNECTION_BITS)
        .with_dscp3_dfa_mask(CONNECTION_BITS);
    registers.write_each(tracking::CONNECTION_MASK, |_| masks);
    if chip == Chip::Cassini2 {
        registers.write_each(lists::GET_FLOW_MASK.viewed_as(), |_| masks);
    }

    for limits in [
        chip.choose(
            connections::RESULTS_DEDICATED_1.info(),
            connections::RESULTS_DEDICATED_2.info(),
        ),
        chip.choose(connections::RESULTS_MAXIMUM_1.info(), connections::RESULTS_MAXIMUM_2.info()),
        connections::MESSAGES_DEDICATED.info(),
        connections::MESSAGES_MAXIMUM.info(),
        connections::CONNECTIONS_DEDICATED.info(),
        connections::CONNECTIONS_MAXIMUM.info(),
    ] {
        registers.fill(limits, &[0]);
    }
}

pub(super) fn network_interface(hardware: &Hardware) {
    let registers = &hardware.registers;
    registers.write_each(interface::PACKET_BUFFERS, |zero| zero);
    registers.modify(interface::PAUSE_RECEIVE, |pause| pause.with_timer_bit(18));
    registers.modify(interface::PAUSE_TIMING, |timing| timing.with_pause_repeat_period(156));
}

pub(super) fn command_queues(hardware: &Hardware) {
    let registers = &hardware.registers;
    registers.clear(queues::TRIGGER_SHARED);
    registers.write_each(queues::TRIGGER_POOLS, |zero| zero);
    let all = queues::TRIGGER_ENTRIES as u16;
    registers.write(queues::TRIGGER_POOLS.at(0_usize), |pool| {
        pool.with_num_reserved(all).with_max_alloc(all)
    });
    registers.write_each(queues::FLOW_RESERVATION, |zero| zero);
    registers.write(queues::WRITE_BACK_POLICIES, |policies| {
        policies
            .with_policy_1_shift(4)
            .with_policy_1_empty(true)
            .with_policy_2_shift(8)
            .with_policy_2_empty(true)
            .with_policy_3_shift(8)
    });
    registers.write(queues::TARGET_THRESHOLDS, |limits| {
        limits.with_thresh_1(64).with_thresh_2(128).with_thresh_3(256)
    });
}

pub(super) fn outbound_engine(hardware: &Hardware) {
    let registers = &hardware.registers;
    registers
        .write(outbound::QUANTA_OUT, |quanta| quanta.with_quanta_val0(66).with_quanta_val1(282));
    registers.write(outbound::FRAME_SIZES_OUT, |sizes| sizes.with_mfs0(66).with_mfs1(282));
    registers.write(outbound::QUANTA_IN, |quanta| quanta.with_quanta_val0(66));
    registers.write(outbound::FRAME_SIZES_IN, |sizes| sizes.with_mfs0(66));
    registers.write(outbound::ARBITER, |arbiter| arbiter.with_fill_rate(9).with_mfs_out_sel(1));
    for ceiling in [outbound::HEAD_CEILING_OUT, outbound::HEAD_CEILING_IN] {
        registers.write(ceiling, |bucket| {
            bucket.with_enable(true).with_limit(71).with_fill_qty(LINE_RATE)
        });
    }
    registers.write_each(outbound::TRACKING_CREDITS, |zero| zero);
    registers.write_each(outbound::BUFFER_CLASSES, |zero| zero);
    registers.write_each(outbound::CHANNEL_LIMITS, |limits| {
        limits.with_occ_blimit(4).with_occ_climit(8)
    });
    registers.write_each(outbound::FINE_FLOW_COUNTING, |counting| counting.with_vni_mask(0xffff));
    registers.modify(outbound::PACKET_FORMAT, |format| {
        format.with_req_32b_enabled(false).with_rsp_32b_enabled(false)
    });
    // Only a fabric of nothing but Cassini 2 may have this on.
    registers.modify(outbound::COMMON, |common| common.with_ioi_enable(false));
    registers.modify(outbound::FINE_FLOW_CONTROL, |control| control.with_enable(true));
}

pub(super) fn inbound_engine(hardware: &Hardware) {
    let registers = &hardware.registers;
    if hardware.chip() == Chip::Cassini2 {
        registers.modify(inbound::DISPATCH_CREDITS, |credits| credits.with_atu_req_cdts(4));
        registers.modify(inbound::DISPATCH_ORDER, |order| {
            order.with_get_ro_body(true).with_get_ro_last(true)
        });
    } else if hardware.identity.revision == 1 {
        // Erratum 2973.
        registers.modify(tracking::REQUEST_FIFO_LIMITS, |limits| limits.with_ixe_req_clr2_limit(1));
        registers.modify(inbound::DISPATCH_CREDITS, |credits| credits.with_atu_req_cdts(3));
    }
    // HPE's driver turns SWAP into a PCIe fetch-add here. We keep it a swap.
    registers.clear(inbound::ATOMIC_OFFLOAD);
}

pub(super) fn list_engine(hardware: &Hardware) {
    let registers = &hardware.registers;
    registers.clear(lists::MIN_FREE_UNIT);
    if hardware.chip() == Chip::Cassini2 {
        registers.clear(lists::MATCH_SELECT);
    }
    registers
        .write(lists::INITIATOR_FORMAT, |format| format.with_pid_bits(Device::PROCESS_BITS.get()));
    // Rendezvous gets go to `Device::RENDEZVOUS_INDEX`.
    registers.write(lists::RENDEZVOUS_GET, |get| {
        get.with_get_en(true)
            .with_transaction_type(Device::RENDEZVOUS_TRANSACTION_TYPE)
            .with_get_index(0xe00)
            .with_get_index_ext(31)
    });
    let all = lists::ENTRIES_PER_ENGINE as u16;
    registers
        .write_each(lists::ENGINE_LIMITS, |engine| engine.with_num_shared(all).with_num_total(all));
    registers.write_each(lists::POOL_LIMITS, |pool| pool.with_max_alloc(all));
}

pub(super) fn translation_unit(hardware: &Hardware) {
    let registers = &hardware.registers;
    enable_context(registers, DRIVER_CONTEXT, pass_through());
    registers.write(translation::TABLE_WALK, |walk| walk.with_acid(DRIVER_CONTEXT));
    registers.write(outbound::DUMMY_PAGE, |page| {
        page.with_ac(DRIVER_CONTEXT).with_subaddr(hardware.dummy_page.address().0 >> PAGE_SHIFT)
    });
    registers.modify(translation::ATS_TUNING, |tuning| tuning.with_inval_process_interval(10));
    if hardware.chip() == Chip::Cassini1 {
        registers.modify(translation::PAGING_DECOUPLE, |decouple| {
            decouple.with_flush_req_delay(0x3ff).with_enable(false)
        });
    }
    registers.write(translation::WAIT_MARKER, |marker| marker.with_data(WAIT_MARKER));
    registers.write(translation::WAIT_SETUP, |setup| setup.with_writeback_acid(DRIVER_CONTEXT));
}

pub(super) fn event_engine(hardware: &Hardware) {
    let registers = &hardware.registers;
    // One timestamp a second for each of the 2048 queues.
    let divider = (hardware.chip().clock_hertz() / 2048) as u32;
    registers.write(events::TIMESTAMP_PERIOD, |period| period.with_clk_divider(divider));
    registers.write(events::LATENCY_MONITOR, |monitor| {
        monitor
            .with_granularity(50)
            .with_granularity_a(25)
            .with_granularity_b(5)
            .with_lt_limit(511)
            .with_lt_limit_a(511)
            .with_lt_limit_b(40)
            .with_thresh_a(128)
            .with_hysteresis_a(100)
            .with_thresh_b(196)
            .with_hysteresis_b(150)
    });
}

pub(super) fn node_id(hardware: &Hardware) {
    let (registers, node) = (&hardware.registers, hardware.node_id());
    registers.modify(tracking::PACKET_OPTIONS, |options| options.with_sfa_nid(node));
    registers.write(outbound::SOURCE_NODE, |source| source.with_nid(node));
    registers.modify(lists::RENDEZVOUS_GET, |get| get.with_dfa_nid(node));
    registers.write(inbound::NODE_CHECK, |check| check.with_dfa_nid(node).with_dfa_chk_en(0xff));
}
