//! The model is not lenient: a driver that leaves something out does not get away with it.

use huygens_cassini::csr::errors::{self, ErrorFlag};
use huygens_cassini::csr::shared::{ShadowAction, shadow_action_for};
use huygens_cassini::csr::{self, Block, inbound_engine, portal_lookup, telemetry};
use huygens_cassini::event::Event;
use huygens_cassini::{Chip, Layout, PortalIndex, ProcessId, ReturnCode, VirtualNetworkId};
use huygens_driver::{Device, DeviceOptions, Error, InitStep};
use huygens_sim_attach::VirtualFabric;

use crate::rig::{INITIATOR, Node, Pair, TARGET, TIME_OUT, assert_holds, only, skipping};
use crate::taps::changing_stores;

fn open_skipping(chip: Chip, step: InitStep) -> Result<Device, Error> {
    Device::open(VirtualFabric::new(1).attach(chip, TARGET).unwrap(), &skipping(step))
}

fn corruption_flags(chip: Chip) -> [ErrorFlag; 7] {
    [
        errors::QUEUE_TABLE_CORRUPT,
        chip.choose(errors::PACKET_TABLE_CORRUPT_1, errors::PACKET_TABLE_CORRUPT_2),
        errors::LOOKUP_TABLE_CORRUPT,
        errors::CONTEXT_TABLE_CORRUPT,
        errors::EVENT_TABLE_CORRUPT,
        errors::PORTAL_TABLE_CORRUPT,
        errors::MESSAGE_TABLE_CORRUPT,
    ]
}

/// Sends a put, and waits for as long as its timeout takes.
fn put_and_wait(pair: &mut Pair) -> Vec<Event> {
    let (put, [_, there]) = (pair.put(8), pair.memories());
    assert_eq!(pair.initiator.send(|ring| ring.push_dma(put)), []);
    pair.fabric.run_for(TIME_OUT);
    assert_holds(&pair.target.memory, &there);
    pair.initiator.take_events()
}

#[test]
fn each_chip_is_identified_and_comes_up_with_no_error_flag() {
    for (chip, revision) in [(Chip::Cassini1, 2), (Chip::Cassini2, 1)] {
        let node = Node::attach(&VirtualFabric::new(1), chip, TARGET);
        assert_eq!(
            (node.device.identity().chip, node.device.identity().revision),
            (chip, revision)
        );
        assert_eq!(node.take_flags(), []);
    }
}

#[test]
fn without_the_table_fill_every_block_with_ram_reports_corruption() {
    for chip in Chip::ALL {
        let outcome = open_skipping(chip, InitStep::TableFill);
        let Err(Error::DeviceFailed(flags)) = outcome else { panic!("{outcome:?}") };
        assert_eq!(flags, corruption_flags(chip));
    }
}

#[test]
fn one_unwritten_entry_of_any_table_fails_with_its_blocks_flag() {
    for chip in Chip::ALL {
        for table in csr::ram::all(chip).map(csr::CatalogIndex::info) {
            let last = table.entry_offset(table.entries - 1);
            let through_shadow = (shadow_action_for(last), ShadowAction::writing(last).words()[0]);
            let bus = VirtualFabric::new(1).attach(chip, TARGET).unwrap();
            let bus = changing_stores(bus, move |offset, value| {
                (offset != last && (offset, value) != through_shadow).then_some(value)
            });
            let outcome = Device::open(bus, &DeviceOptions::default()).map(drop);
            let Err(Error::DeviceFailed(flags)) = outcome else {
                panic!("{}: {outcome:?}", table.name)
            };
            let mut expected = corruption_flags(chip).to_vec();
            expected.retain(|flag| Block::containing(flag.word) == table.block());
            assert_eq!(flags, expected, "{}", table.name);
        }
    }
}

#[test]
fn without_a_way_to_host_memory_opening_times_out_and_names_the_flag() {
    for (step, expected) in [
        (InitStep::BusMastering, &[errors::BUS_MASTERING_OFF][..]),
        (InitStep::TranslationUnit, &[errors::BUS_CONTEXT_DISABLED]),
        (InitStep::Reset, &[]),
    ] {
        let outcome = open_skipping(Chip::Cassini1, step).map(drop);
        let Err(Error::Timeout { flags, .. }) = outcome else { panic!("{step:?}: {outcome:?}") };
        assert_eq!(flags, expected);
    }
}

#[test]
fn without_the_traffic_class_nothing_is_sent() {
    for chip in Chip::ALL {
        let mut pair = Pair::skipping(chip, INITIATOR, InitStep::TrafficClass);
        assert_eq!(put_and_wait(&mut pair), []);
        assert_eq!(pair.fabric.take_trace(), []);
    }
}

#[test]
fn without_the_traffic_class_nothing_is_answered() {
    for chip in Chip::ALL {
        let mut pair = Pair::skipping(chip, TARGET, InitStep::TrafficClass);
        assert_eq!(only(&put_and_wait(&mut pair)).return_code(), ReturnCode::UNDELIVERABLE);
        let (crossings, requests) =
            (pair.fabric.take_trace(), pair.initiator.count(telemetry::PACKETS_SENT));
        assert!(requests > 0 && crossings.len() as u64 == requests);
    }
}

#[test]
fn without_its_node_id_a_nic_gets_nothing_through_the_switch() {
    let mut pair = Pair::skipping(Chip::Cassini1, INITIATOR, InitStep::NodeId);
    assert_eq!(only(&put_and_wait(&mut pair)).return_code(), ReturnCode::UNDELIVERABLE);
    assert_eq!(pair.fabric.take_trace(), []);
}

#[test]
fn with_the_wrong_node_id_a_nic_discards_what_arrives() {
    let (mut pair, ()) = Pair::wrapping(TARGET, |bus| {
        let check = inbound_engine::NODE_CHECK.offset();
        (
            changing_stores(bus, move |offset, value| {
                Some(value ^ u64::from(offset == check) << 12)
            }),
            (),
        )
    });
    assert_eq!(only(&put_and_wait(&mut pair)).return_code(), ReturnCode::UNDELIVERABLE);
    assert_eq!(pair.target.take_flags(), [errors::WRONG_NODE]);
    assert_eq!(
        pair.target.count(telemetry::WRONG_NODE_PACKETS),
        pair.initiator.count(telemetry::PACKETS_SENT)
    );
}

#[test]
fn counters_show_nothing_until_they_are_started() {
    let mut pair = Pair::skipping(Chip::Cassini1, TARGET, InitStep::Telemetry);
    assert_eq!(pair.initiator.run(pair.put(8)).return_code(), ReturnCode::OK);
    assert!(telemetry::ALL.iter().all(|&counter| pair.target.count(counter) == 0));
}

#[test]
fn an_endpoint_is_programmed_with_the_worked_words() {
    let pair = Pair::with_window(Chip::Cassini1);
    let (process, index) = (ProcessId::wrapping(3), PortalIndex::wrapping(40));
    let bind = |network| pair.portal.bind(VirtualNetworkId::wrapping(network), process, index);
    let _bindings = [bind(0x21).unwrap(), bind(0x1234).unwrap()];
    let (node, entry) = (&pair.target, 2_usize);
    assert_eq!(node.register(portal_lookup::NETWORK_X.at(entry)).vni(), 0x1234);
    assert_eq!(node.register(portal_lookup::NETWORK_Y.at(entry)).vni(), 0xedcb);
    assert_eq!(node.register(portal_lookup::ENDPOINT_X.at(entry)).words(), [0x0200_4068]);
    assert_eq!(node.register(portal_lookup::ENDPOINT_Y.at(entry)).words(), [0xfd13_bf97]);
    assert_eq!(node.register(portal_lookup::ENDPOINT_PORTALS).words(), [0x0001_0001_0001]);
}
