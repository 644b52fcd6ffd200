//! A host that is often not ready changes when things happen, and nothing else.

use huygens_cassini::command::InlinePutCommand;
use huygens_cassini::csr::telemetry;
use huygens_cassini::event::Event;
use huygens_cassini::{Chip, DmaOpcode, ReturnCode};
use huygens_driver::{DeviceOptions, PortalOptions};
use huygens_sim_attach::VirtualFabric;
use huygens_sim_fabric::switch::Crossing;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::rig::{ADD_WORD, INITIATOR, MEMORY_BYTES, Node, Pair, TARGET, destination, load, store};

/// Both hosts hesitate from power-on.
fn hesitant_pair(seed: u64, percent: u32, options: PortalOptions) -> Pair {
    let fabric = VirtualFabric::new(seed);
    let [initiator, target] = [INITIATOR, TARGET].map(|id| {
        let bus = fabric.attach(Chip::Cassini1, id).unwrap();
        fabric.set_hesitation(id, percent);
        Node::open(&fabric, bus, &DeviceOptions::default())
    });
    Pair::of(initiator, target, options)
}

#[derive(PartialEq)]
struct Run {
    memories: [Vec<u8>; 2],
    events: [Vec<Event>; 2],
    flushes: u64,
}

/// Random operations. The initiator reads the lower half of its memory and fetches to the upper.
fn run_operations(seed: u64, percent: u32) -> (Run, Vec<Crossing>) {
    const HALF: u64 = MEMORY_BYTES as u64 / 2;
    let mut pair = hesitant_pair(seed, percent, PortalOptions::default());
    pair.target.append(pair.entry());
    let (mut random, mut events) = (ChaCha8Rng::seed_from_u64(seed), [Vec::new(), Vec::new()]);
    for _ in 0..20 {
        for _ in 0..10 {
            let (bytes, offset) = (random.random_range(0..7000), 8 * random.random_range(0..3600));
            let local = pair.initiator.memory.address().offset(random.random_range(0..HALF - 7000));
            let (is_restricted, flush) = (random.random(), random.random());
            let put = pair.put(bytes).with_remote_offset(offset).with_local_addr(local);
            let put = put.with_restricted(is_restricted).with_flush(flush);
            let add = pair.atomic(DmaOpcode::FETCHING_ATOMIC, ADD_WORD).with_flush(flush);
            let add = add.with_remote_offset(offset).with_local_write_addr(local.offset(HALF));
            let inline = InlinePutCommand::new().with_dfa(destination(TARGET).address);
            let (state, ring) =
                (pair.inline_state().with_flush(flush), &mut pair.initiator.transmit);
            match random.random_range(0..5) {
                0 => ring.push_dma(put),
                1 => ring
                    .push_dma(put.with_opcode(DmaOpcode::GET).with_local_addr(local.offset(HALF))),
                2 => ring.push_dma_atomic(add),
                3 => ring.push_dma_atomic(add.with_opcode(DmaOpcode::ATOMIC)),
                _ => ring.push_inline_state(state).and_then(|()| {
                    ring.push_inline_put(inline.with_remote_offset(offset), &[bytes as u8; 40])
                }),
            }
            .unwrap();
        }
        pair.initiator.transmit.launch();
        events[0].extend(pair.initiator.take_events());
        events[1].extend(pair.target.take_events());
    }
    assert_eq!(events[0].len(), 200);
    let flushes = pair.target.count(telemetry::HOST_FLUSHES);
    (Run { memories: pair.memories(), events, flushes }, pair.fabric.take_trace())
}

#[test]
fn memory_and_events_do_not_depend_on_how_often_the_hosts_hesitate() {
    for seed in 0..6 {
        let (prompt, _) = run_operations(seed, 0);
        for percent in [20, 70] {
            let (hesitant, _) = run_operations(seed, percent);
            assert_eq!(hesitant.events, prompt.events, "seed {seed}");
            assert!(hesitant == prompt, "seed {seed}");
        }
    }
}

#[test]
fn one_seed_gives_one_packet_trace() {
    let trace = |seed| run_operations(seed, 50).1;
    assert!(trace(1) == trace(1));
    assert!(trace(1) != trace(2));
}

#[test]
fn an_atomic_that_waits_for_its_read_write_or_flush_is_applied_once() {
    let mut pair = hesitant_pair(1, 70, PortalOptions::default()).exposing_memory();
    store(&pair.initiator.memory, 0, &1_u64.to_le_bytes());
    store(&pair.target.memory, 0, &0_u64.to_le_bytes());
    let add = pair.atomic(DmaOpcode::FETCHING_ATOMIC, ADD_WORD).with_flush(true);
    for count in 0..300_u64 {
        let event =
            pair.initiator.answer(|ring| ring.push_dma_atomic(add.with_restricted(count % 2 == 0)));
        assert_eq!(event.return_code(), ReturnCode::OK);
        assert_eq!(load(&pair.initiator.memory, 64, 8), count.to_le_bytes());
    }
    assert_eq!(pair.target.count(telemetry::HOST_FLUSHES), 300);
}

#[test]
fn a_put_that_waits_is_matched_once() {
    let mut pair = hesitant_pair(1, 70, PortalOptions::matching());
    let entry = pair.entry().with_manage_local(true).with_event_comm_disable(true);
    pair.target.append(entry.with_length(50 * 100).with_min_free(1));
    for _ in 0..50 {
        assert_eq!(pair.initiator.run(pair.put(100)).mlength(), 100);
    }
    assert_eq!(load(&pair.target.memory, 0, 5000), load(&pair.initiator.memory, 0, 100).repeat(50));
    assert_eq!(pair.initiator.run(pair.put(100)).return_code(), ReturnCode::ENTRY_NOT_FOUND);
}
