//! The register file as software sees it.

use huygens_bus::Bus;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::shared::{self, ShadowAction, shadow_action_for};
use huygens_cassini::csr::telemetry::{self, Counter};
use huygens_cassini::csr::{self, errors, event_engine, list_engine, management, translation_unit};
use huygens_cassini::{Chip, DmaOpcode, Layout, ReturnCode};
use huygens_driver::{Device, DeviceOptions};
use huygens_sim_attach::VirtualFabric;

use crate::rig::{ADD_WORD, Node, Pair, TARGET, read_register};

fn power_on(chip: Chip) -> Bus {
    VirtualFabric::new(1).attach(chip, TARGET).unwrap()
}

fn hold_reset(bus: &Bus, is_held: bool) {
    let lines = read_register(bus, management::RESET).with_warm_reset(is_held);
    bus.bar.write(management::RESET.offset(), lines.words()[0]);
}

/// Checks the first and last entry of each register that `is_meant`, apart from RAM.
fn assert_reset_values(bus: &Bus, chip: Chip, is_meant: impl Fn(&csr::RegisterInfo) -> bool) {
    let is_ram = |register| csr::ram::all(chip).any(|table| table.info() == register);
    let registers = csr::all().iter().filter(|register| register.exists_on(chip));
    for register in registers.filter(|&register| is_meant(register) && !is_ram(register)) {
        let mut expected = vec![0; register.layout.words];
        for field in register.layout.fields.iter().filter(|field| !field.is_view) {
            field.set(&mut expected, field.reset);
        }
        for entry in [0, register.entries - 1].map(|entry| register.entry_offset(entry)) {
            let words = (0..expected.len()).map(|word| bus.bar.read(entry.word(word)));
            assert_eq!(words.collect::<Vec<_>>(), expected, "{}", register.name);
        }
    }
}

#[test]
fn every_register_powers_on_with_its_reset_value() {
    for (chip, revision) in [(Chip::Cassini1, 0x17db_0501_0002), (Chip::Cassini2, 0x1590_0371_0001)]
    {
        let bus = power_on(chip);
        assert_eq!(bus.bar.read(BarOffset(0x5000_4008)), revision);
        assert_eq!(bus.bar.read(BarOffset(0x5000_4000)), 0x3ff);
        assert_reset_values(&bus, chip, |register| register != management::REVISION.info());
    }
}

#[test]
fn each_access_type_takes_a_store_in_its_own_way() {
    let bus = power_on(Chip::Cassini1);
    hold_reset(&bus, false);
    let after = |offset, value| {
        bus.bar.write(offset, value);
        bus.bar.read(offset)
    };
    let scratch = management::SCRATCH.at(7_usize).offset();
    assert_eq!([after(scratch, u64::MAX), after(scratch, 5)], [u64::MAX, 5], "read and write");
    assert_eq!(after(management::REVISION.offset(), 0), 0x17db_0501_0002, "read only");
    assert_eq!(after(list_engine::MIN_FREE_UNIT.offset(), u64::MAX), 0xf, "reserved bits");
    assert_eq!(after(shared::LIST_ENGINE_COUNTING.offset(), 0b011), 0b101, "write only");
    assert_eq!(after(event_engine::QUEUE_INIT.offset(), 9), 9, "readable trigger");
    let flags = errors::words(Chip::Cassini1).next().unwrap();
    assert_eq!([after(flags.flags, 1), after(flags.flags, 0)], [1, 1], "set by one");
    assert_eq!([after(flags.clear, 1), bus.bar.read(flags.flags)], [0, 0], "trigger");
    assert_eq!(after(BarOffset(scratch.0 + 4), 1), 0, "misaligned");
    assert_eq!(after(BarOffset(0x6000_0000), 1), 0, "a gap");
    assert_eq!(bus.bar.read(scratch), 5);
}

#[test]
fn a_shadow_action_moves_a_whole_entry_and_the_buffer_keeps_its_contents() {
    let node = Node::attach(&VirtualFabric::new(1), Chip::Cassini1, TARGET);
    let (bar, table) = (&node.device.bus().bar, translation_unit::CONTEXTS);
    let action = shadow_action_for(table.offset());
    let words = [1 << 12, 2 << 12, 3 << 15, 4 << 32];
    for (index, &word) in words.iter().enumerate() {
        bar.write(action.word(1 + index), word);
    }
    assert_eq!(node.register(table.at(500_usize)).words(), [0; 4]);
    for entry in [table.at(500_usize), table.at(502_usize)] {
        bar.write(action, 0x8000_0000 | u64::from(entry.offset().0 & 0x7f_ffff));
        assert_eq!(node.register(entry).words(), words);
    }
    for (entry, expected) in [(501_usize, [0; 4]), (500, words)] {
        bar.write(action, ShadowAction::reading(table.at(entry).offset()).words()[0]);
        assert_eq!([1, 2, 3, 4].map(|word| bar.read(action.word(word))), expected);
    }
}

#[test]
fn a_warm_reset_clears_the_core_and_spares_the_blocks_that_face_the_host() {
    for chip in Chip::ALL {
        let mut pair = Pair::with_window(chip);
        pair.initiator.run(pair.put(8));
        let bus = pair.target.device.bus();
        bus.bar.write(management::SCRATCH.offset(), 7);
        hold_reset(bus, true);
        assert_reset_values(bus, chip, |register| register.block().unwrap().is_warm_reset());
        assert_eq!(bus.bar.read(management::SCRATCH.offset()), 7);
        hold_reset(bus, false);
        read_register(bus, list_engine::PORTALS);
        assert_eq!(pair.target.take_flags(), [errors::PORTAL_TABLE_CORRUPT]);
    }
}

#[test]
fn stores_made_during_a_reset_do_not_outlast_it() {
    let bus = power_on(Chip::Cassini1);
    bus.bar.write(list_engine::MIN_FREE_UNIT.offset(), 1);
    hold_reset(&bus, false);
    assert_eq!(read_register(&bus, list_engine::MIN_FREE_UNIT).min_free_shft(), 6);
}

#[test]
fn a_closed_device_is_left_in_reset_and_opens_again() {
    let fabric = VirtualFabric::new(1);
    let bus = fabric.attach(Chip::Cassini2, TARGET).unwrap();
    for _ in 0..2 {
        let mut pair = Pair::around(Node::open(&fabric, bus.clone(), &DeviceOptions::default()));
        assert_eq!(pair.initiator.run(pair.put(5000)).return_code(), ReturnCode::OK);
        assert_eq!(pair.target.count(telemetry::TRANSLATION_MISSES), 2);
        drop(pair);
        assert!(read_register(&bus, management::RESET).holds_warm_reset());
    }
}

#[test]
fn the_counters_follow_requests_through_both_nics() {
    let mut pair = Pair::with_window(Chip::Cassini2);
    let (put, get) = (pair.put(4096), pair.get(8).with_restricted(true));
    let add = pair.atomic(DmaOpcode::ATOMIC, ADD_WORD);
    pair.initiator.send(|ring| {
        ring.push_dma_atomic(add)?;
        ring.push_dma_atomic(
            add.with_opcode(DmaOpcode::FETCHING_ATOMIC).with_remote_offset(1 << 40),
        )?;
        ring.push_dma(put)?;
        ring.push_dma(get)
    });
    let assert_counts = |device: &Device, expected: &[(Counter, u64)]| {
        for &counter in telemetry::ALL {
            let count = expected.iter().find(|entry| entry.0 == counter).map_or(0, |entry| entry.1);
            assert_eq!(device.counter(counter).unwrap(), count, "{}", counter.name);
        }
    };
    assert_counts(
        &pair.initiator.device,
        &[
            (telemetry::TRANSMIT_COMMANDS, 4),
            (telemetry::ORDERED_REQUESTS, 4),
            (telemetry::UNORDERED_REQUESTS, 1),
            (telemetry::PACKETS_SENT, 5),
            (telemetry::PACKETS_RECEIVED, 5),
            (telemetry::RESPONSES, 5),
            (telemetry::EVENTS, 4),
            (telemetry::TRANSLATION_MISSES, 1),
        ],
    );
    assert_counts(
        &pair.target.device,
        &[
            (telemetry::TARGET_COMMANDS, 2),
            (telemetry::EVENTS, 2),
            (telemetry::PACKETS_RECEIVED, 5),
            (telemetry::PACKETS_SENT, 5),
            (telemetry::LOOKUPS, 4),
            (telemetry::PUTS, 1),
            (telemetry::GETS, 1),
            (telemetry::ATOMICS, 1),
            (telemetry::FETCHING_ATOMICS, 1),
            (telemetry::MATCHES, 3),
            (telemetry::MATCH_FAILURES, 1),
            (telemetry::HOST_WRITES, 3),
            (telemetry::RESTRICTED_PACKETS, 1),
            (telemetry::PERSISTENT_CACHE_HITS, 3),
            (telemetry::TRANSLATION_MISSES, 1),
        ],
    );
}
