//! Destroying objects: nothing leaks, any order works, and nothing lands afterwards.

use std::any::Any;
use std::time::Duration;

use huygens_bus::InterruptTarget;
use huygens_cassini::command::SetStateCommand;
use huygens_cassini::csr::{list_engine, message_state, telemetry};
use huygens_cassini::{
    BufferId, Chip, EventType, PortalIndex, PortalList, PortalState, ReturnCode, pci,
};
use huygens_driver::{DeviceOptions, EventQueueOptions, Mapping, PortalOptions, Translation};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use crate::rig::{
    BUFFER, INDEX, INITIATOR, NETWORK, Node, PROCESS, Pair, SETTLE, TARGET, assert_holds, contents,
    drain, load, map_random, only, outcomes,
};
use crate::taps::Ledger;

fn assert_no_list_entry_is_taken(node: &Node) {
    assert!(list_engine::POOL_USE.each().all(|pool| node.register(pool).num_allocated() == 0));
    assert!(list_engine::FREE_MASK.each().all(|word| node.register(word).free_mask() == u64::MAX));
}

#[test]
fn more_cycles_than_there_are_of_anything_leak_nothing() {
    let (pair, ledger) = Pair::wrapping(TARGET, Ledger::watching);
    let (entry, put) = (pair.entry().with_event_link_disable(true), pair.put(8));
    let Pair { mut initiator, target, binding, portal, .. } = pair;
    drop((binding, portal));
    let mapped = ledger.mapped().len();
    for cycle in 0..2600 {
        let group = target.device.create_group().unwrap();
        let context = group.create_context(&Translation::page_tables()).unwrap();
        let mapping = map_random(&target.device, &context, 8);
        let profile = group.create_profile(NETWORK).unwrap();
        let (queue, mut events) =
            group.create_event_queue(&EventQueueOptions::with_blocks(1)).unwrap();
        queue.set_interrupt(InterruptTarget::Ignore).unwrap();
        let _transmit = group.create_transmit_queue(64, &profile, Some(&queue)).unwrap();
        let mut lists = group.create_target_queue(64, Some(&queue)).unwrap();
        let portal = group.create_portal(Some(&queue), &PortalOptions::default()).unwrap();
        let _binding = portal.bind(NETWORK, PROCESS, INDEX).unwrap();
        let enable = SetStateCommand::new().with_ptlte_index(portal.id());
        lists.push_set_state(enable.with_ptlte_state(PortalState::ENABLED)).unwrap();
        let entry = entry.with_ptlte_index(portal.id()).with_start(mapping.address());
        for list in [PortalList::PRIORITY, PortalList::OVERFLOW, PortalList::REQUEST].repeat(3) {
            lists.push_list(entry.with_ptl_list(list)).unwrap();
        }
        lists.launch();
        assert_eq!(initiator.run(put).return_code(), ReturnCode::OK, "cycle {cycle}");
        assert_eq!(contents(&mapping), load(&initiator.memory, 0, 8));
        let expected = [EventType::STATE_CHANGE, EventType::PUT].map(|kind| (kind, ReturnCode::OK));
        assert_eq!(outcomes(&drain(&mut events)), expected);
    }
    assert_eq!(ledger.mapped().len(), mapped);
    assert_no_list_entry_is_taken(&target);
    assert_eq!(target.take_flags(), []);
}

fn parts_of(node: Node) -> [Box<dyn Any>; 9] {
    let Node { transmit, lists, events, queue, memory, context, profile, group, device, .. } = node;
    [
        Box::new(transmit),
        Box::new(lists),
        Box::new(events),
        Box::new(queue),
        Box::new(memory),
        Box::new(context),
        Box::new(profile),
        Box::new(group),
        Box::new(device),
    ]
}

#[test]
fn objects_can_be_dropped_in_any_order_while_packets_are_under_way() {
    for seed in 0..40 {
        let watched = if seed % 2 == 0 { INITIATOR } else { TARGET };
        let (mut pair, ledger) = Pair::wrapping(watched, Ledger::watching);
        for command in [pair.put(9000), pair.get(9000)] {
            pair.initiator.transmit.push_dma(command).unwrap();
        }
        pair.initiator.transmit.launch();
        let Pair { initiator, target, binding, portal, .. } = pair;
        // Without these, each device is closed by whichever of its objects goes last.
        let devices = (seed % 4 < 2).then(|| [initiator.device.clone(), target.device.clone()]);
        let mut parts: Vec<Box<dyn Any>> = vec![Box::new(binding), Box::new(portal)];
        parts.extend([initiator, target].into_iter().flat_map(parts_of));
        parts.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        drop(parts);
        for device in devices.into_iter().flatten() {
            assert_eq!(device.create_group().unwrap().id().get(), 1, "a teardown failed");
        }
        assert_eq!(ledger.mapped().len(), 0, "seed {seed}");
    }
}

#[test]
fn dropping_a_queue_discards_what_is_unsent_and_waits_for_the_rest() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let (put, node) = (pair.put(8), &mut pair.initiator);
    let mut ring = node.group.create_transmit_queue(64, &node.profile, None).unwrap();
    ring.push_dma(put).and(ring.push_fence()).and(ring.push_dma(put)).unwrap();
    ring.launch();
    drop(ring);
    assert_eq!(outcomes(&drain(&mut node.events)), [(EventType::ACK, ReturnCode::OK)]);
    assert_eq!(node.take_events(), []);
    assert_eq!(pair.take_requests().len(), 1);
}

#[test]
fn a_dropped_binding_leads_nowhere_at_once() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let put = pair.put(8);
    let other = pair.portal.bind(NETWORK, PROCESS, PortalIndex::ZERO).unwrap();
    assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::OK);
    drop(pair.binding);
    assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::PTLTE_NOT_FOUND);
    drop(other);
    assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::VNI_NOT_FOUND);
}

/// A long put that has matched and partly landed, and whose sender's host stands still. Returns
/// its source and its sink.
fn start_stalled_put(pair: &mut Pair) -> [Mapping; 2] {
    const BYTES: usize = 256 << 10;
    let (source, sink) = (pair.initiator.map(BYTES), pair.target.map(BYTES));
    pair.target.append(pair.entry_over(&sink));
    pair.initiator.transmit.push_dma(pair.put(BYTES).with_local_addr(source.address())).unwrap();
    pair.initiator.transmit.launch();
    pair.fabric.set_hesitation(INITIATOR, 100);
    pair.fabric.run_for(SETTLE);
    assert_eq!(pair.target.register(message_state::MESSAGE_COUNT).cnt(), 1);
    assert_ne!(contents(&sink), contents(&source));
    [source, sink]
}

#[test]
fn an_unlinked_entry_goes_on_taking_a_matched_put_until_its_arrivals_are_cancelled() {
    for (list, buffer, code) in [
        (PortalList::PRIORITY, BUFFER, ReturnCode::MST_CANCELLED),
        (PortalList::PRIORITY, BufferId::wrapping(2), ReturnCode::OK),
        (PortalList::OVERFLOW, BUFFER, ReturnCode::OK),
    ] {
        let mut pair = Pair::new(Chip::Cassini1, PortalOptions::matching());
        let [source, sink] = start_stalled_put(&mut pair);
        assert_eq!(pair.unlink().return_code(), ReturnCode::OK);
        pair.portal.cancel_arrivals(list, buffer).unwrap();
        let expected = contents(if code == ReturnCode::OK { &source } else { &sink });
        pair.fabric.set_hesitation(INITIATOR, 0);
        assert_eq!(outcomes(&pair.initiator.take_events()), [(EventType::ACK, code)]);
        assert_eq!(outcomes(&pair.target.take_events()), [(EventType::PUT, code)]);
        assert_holds(&sink, &expected);
    }
}

#[test]
fn a_portal_destroyed_under_a_message_keeps_its_numbers_only_until_that_ends() {
    let Pair { initiator, mut target, binding, .. } = Pair::with_window(Chip::Cassini1);
    drop(binding);
    let (group, options) = (target.group.clone(), EventQueueOptions::with_blocks(8));
    (target.queue, target.events) = group.create_event_queue(&options).unwrap();
    let mut pair = Pair::of(initiator, target, PortalOptions::default());
    let [_source, sink] = start_stalled_put(&mut pair);
    let Pair { mut initiator, target, binding, portal, fabric } = pair;
    let (old_numbers, landed) = ((portal.id(), target.queue.id()), contents(&sink));
    drop((binding, portal, target.queue, target.events));

    let create = || {
        let (queue, events) = group.create_event_queue(&options).unwrap();
        let portal = group.create_portal(Some(&queue), &PortalOptions::default()).unwrap();
        ((portal.id(), queue.id()), events, portal)
    };
    let (numbers, mut events, _portal) = create();
    fabric.set_hesitation(INITIATOR, 0);
    assert_eq!(only(&initiator.take_events()).return_code(), ReturnCode::MST_CANCELLED);
    assert_holds(&sink, &landed);
    assert_eq!(drain(&mut events), [], "the old message's event reached a new queue");
    assert_ne!(numbers.0, old_numbers.0);
    assert_eq!(create().0, old_numbers);
}

fn is_first_message_in_use(node: &Node) -> bool {
    node.device.bus().bar.write(message_state::MESSAGE_PROBE.offset(), 0);
    node.register(message_state::MESSAGE_PROBE).mst_idx_st()
}

#[test]
fn a_message_whose_sender_died_is_closed_by_the_connection_timeout() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::default());
    let _mappings = start_stalled_put(&mut pair);
    pair.fabric.run_for(Duration::from_secs(30));
    assert_eq!(pair.target.take_events(), []);
    assert!(is_first_message_in_use(&pair.target));
    pair.fabric.run_for(Duration::from_secs(40));
    assert!(!is_first_message_in_use(&pair.target));
    assert_eq!(outcomes(&pair.target.take_events()), [(EventType::PUT, ReturnCode::CONN_CLOSED)]);
    assert_eq!(pair.target.register(message_state::MESSAGE_COUNT).cnt(), 0);
    pair.fabric.set_hesitation(INITIATOR, 0);
    assert_eq!(only(&pair.initiator.take_events()).return_code(), ReturnCode::NO_MATCHING_MST);
}

#[test]
fn a_restarted_sender_is_not_taken_for_the_message_that_it_left_unfinished() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::default());
    let [source, sink] = start_stalled_put(&mut pair);
    let bus = pair.initiator.device.bus().clone();
    bus.config.write_config(pci::COMMAND, 0).unwrap();
    drop((source, pair.initiator));
    bus.config.write_config(pci::COMMAND, pci::COMMAND_MEMORY_SPACE).unwrap();
    pair.fabric.set_hesitation(INITIATOR, 0);
    pair.initiator = Node::open(&pair.fabric, bus, &DeviceOptions::default());
    assert_eq!(pair.initiator.run(pair.put(9000)).return_code(), ReturnCode::OK);
    assert_eq!(contents(&sink)[..9000], pair.memories()[0][..9000]);
    let codes = [ReturnCode::CONN_CLOSED, ReturnCode::OK].map(|code| (EventType::PUT, code));
    assert_eq!(outcomes(&pair.target.take_events()), codes);
    assert_eq!(pair.target.count(telemetry::MATCHES), 2);
}
