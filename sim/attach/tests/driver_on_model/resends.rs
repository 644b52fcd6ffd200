//! Refusals by a target that is short of something, restricted packets, and repeated ones.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use huygens_cassini::csr::packet_tracking::{SIMULATED_RESPONSE, SimulatedResponse};
use huygens_cassini::csr::{Register, connection_tables as tables, telemetry};
use huygens_cassini::{
    Chip, DmaOpcode, EventType, Layout, NodeId, PACKET_PAYLOAD_BYTES, ReturnCode,
};
use huygens_driver::{DeviceOptions, PortalOptions};
use huygens_sim_attach::{Defects, Faults};
use huygens_sim_fabric::{Request, Sequence};

use crate::rig::{
    ADD_WORD, INITIATOR, Node, Pair, TARGET, TIME_OUT, assert_holds, load, only, outcomes, store,
};
use crate::taps::changing_loads;

/// Several packet timeouts.
const A_WHILE: Duration = Duration::from_millis(50);

fn set_limit<L: Layout>(node: &Node, register: Register<L>, limit: u64) {
    node.device.bus().bar.write(register.offset(), limit);
}

fn cut_off(pair: &Pair, from: Duration, until: Duration) {
    pair.fabric.set_faults_of(INITIATOR, &Faults::none().partition(&[], from..until));
}

/// The request gets out, and the link is down when its response comes.
fn lose_the_next_response(pair: &Pair) {
    cut_off(pair, Duration::from_nanos(500), Duration::from_micros(100));
}

/// Makes the initiator's operand 1 and the target's word 0.
fn counting_pair(chip: Chip) -> Pair {
    let pair = Pair::with_window(chip);
    store(&pair.initiator.memory, 0, &1_u64.to_le_bytes());
    store(&pair.target.memory, 0, &[0; 8]);
    pair
}

fn count(pair: &Pair) -> u8 {
    load(&pair.target.memory, 0, 1)[0]
}

#[test]
fn an_ordered_atomic_whose_response_is_lost_is_answered_from_its_stored_result() {
    for chip in Chip::ALL {
        let mut pair = counting_pair(chip);
        let add = pair.atomic(DmaOpcode::FETCHING_ATOMIC, ADD_WORD);
        lose_the_next_response(&pair);
        assert_eq!(pair.initiator.send(|ring| ring.push_dma_atomic(add)), []);
        assert_eq!(count(&pair), 1);
        pair.fabric.run_for(A_WHILE);
        assert_eq!(outcomes(&pair.initiator.take_events()), [(EventType::REPLY, ReturnCode::OK)]);
        assert_eq!((count(&pair), load(&pair.initiator.memory, 64, 8)), (1, vec![0; 8]));
        assert_eq!(pair.initiator.count(telemetry::RESENT_PACKETS), 1);
        assert_eq!(pair.target.count(telemetry::REPEATED_REQUESTS), 1);
    }
}

#[test]
fn a_repeated_get_is_not_matched_again_and_brings_what_the_first_read() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::default());
    pair.target.append(pair.entry().with_use_once(true));
    let (get, first) = (pair.get(2000), load(&pair.target.memory, 0, 2000));
    lose_the_next_response(&pair);
    assert_eq!(pair.initiator.send(|ring| ring.push_dma(get)), []);
    store(&pair.target.memory, 0, &[0; 2000]);
    pair.fabric.run_for(A_WHILE);
    assert_eq!(only(&pair.initiator.take_events()).return_code(), ReturnCode::OK);
    assert_eq!(load(&pair.initiator.memory, 0, 2000), first);
    assert_eq!(pair.target.count(telemetry::GETS), 1);
}

#[test]
fn a_restricted_atomic_is_never_resent_and_ends_cancelled() {
    for opcode in [DmaOpcode::ATOMIC, DmaOpcode::FETCHING_ATOMIC] {
        let mut pair = counting_pair(Chip::Cassini1);
        let add = pair.atomic(opcode, ADD_WORD).with_restricted(true);
        lose_the_next_response(&pair);
        assert_eq!(pair.initiator.send(|ring| ring.push_dma_atomic(add)), []);
        pair.fabric.run_for(TIME_OUT);
        assert_eq!(only(&pair.initiator.take_events()).return_code(), ReturnCode::CANCELED);
        assert_eq!((count(&pair), pair.take_requests().len()), (1, 1));
    }
}

#[test]
fn restricted_puts_and_gets_are_resent() {
    let mut pair = Pair::with_window(Chip::Cassini2);
    pair.fabric.set_faults(&Faults::none().loss(0.3).reordering(0.3).duplication(0.3));
    let [here, there] = pair.memories();
    let (half, bytes) = (here.len() / 2, here.len() as u64 / 2);
    let get = pair.get(half).with_remote_offset(bytes);
    for command in [pair.put(half), get.with_local_addr(get.local_addr().offset(bytes))] {
        let mut events = pair.initiator.send(|ring| ring.push_dma(command.with_restricted(true)));
        pair.fabric.run_for(TIME_OUT);
        events.extend(pair.initiator.take_events());
        assert_eq!(only(&events).return_code(), ReturnCode::OK);
    }
    let both = [&here[..half], &there[half..]].concat();
    assert_holds(&pair.initiator.memory, &both);
    assert_holds(&pair.target.memory, &both);
    assert!(pair.initiator.count(telemetry::RESENT_PACKETS) > 0);
}

#[test]
fn a_target_with_little_room_for_results_refuses_gets_and_they_all_end_well() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    set_limit(&pair.target, tables::RESULTS_MAXIMUM_1, 2);
    let [_, there] = pair.memories();
    assert_eq!(pair.initiator.run(pair.get(there.len())).return_code(), ReturnCode::OK);
    assert_holds(&pair.initiator.memory, &there);
    assert!(pair.initiator.count(telemetry::RESULT_NACKS) > 0);
    assert_eq!(pair.initiator.count(telemetry::PACKET_TIMEOUTS), 0);
}

#[test]
fn a_target_with_no_room_for_a_message_refuses_it_until_there_is() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let put = pair.put(2 * PACKET_PAYLOAD_BYTES);
    pair.initiator.run(put);
    // Messages from other nodes that never go on, until the table is full.
    let first = Request { sequence: Sequence::NONE, ..pair.take_requests()[0] };
    let from = |node: usize| Request { source: NodeId::wrapping(0x1000 + node), ..first };
    for node in 0..2048 {
        pair.fabric.inject(TARGET, &from(node), &[0; PACKET_PAYLOAD_BYTES]);
        pair.fabric.run_for(Duration::from_micros(2));
    }
    assert_eq!(pair.initiator.send(|ring| ring.push_dma(put)), []);
    pair.fabric.run_for(Duration::from_secs(1));
    let refusals = pair.initiator.count(telemetry::MESSAGE_NACKS);
    assert!((8..20).contains(&refusals), "the pauses double: {refusals}");

    let last = Request { message_offset: PACKET_PAYLOAD_BYTES as u32, ..from(0) };
    pair.fabric.inject(TARGET, &last, &[0; PACKET_PAYLOAD_BYTES]);
    pair.fabric.run_for(Duration::from_secs(1));
    assert_eq!(only(&pair.initiator.take_events()).return_code(), ReturnCode::OK);
}

#[test]
fn a_target_with_one_connection_serves_two_senders_and_never_adds_twice() {
    let mut pair = counting_pair(Chip::Cassini1);
    set_limit(&pair.target, tables::CONNECTIONS_MAXIMUM, 1);
    let add = pair.atomic(DmaOpcode::ATOMIC, ADD_WORD);
    let mut other = Node::attach(&pair.fabric, Chip::Cassini1, NodeId::wrapping(0x789));
    let look = pair.get(8).with_local_addr(other.memory.address()).with_eq(other.queue.id());

    cut_off(&pair, Duration::from_nanos(500), A_WHILE);
    assert_eq!(pair.initiator.send(|ring| ring.push_dma_atomic(add)), []);
    assert_eq!(other.send(|ring| ring.push_dma(look)), []);
    pair.fabric.run_for(Duration::from_secs(1));
    assert_eq!(only(&other.take_events()).return_code(), ReturnCode::OK);
    assert!(other.count(telemetry::CONNECTION_NACKS) > 0);
    // The target has forgotten whether it ran the addition, so it cannot run it now.
    assert_eq!(only(&pair.initiator.take_events()).return_code(), ReturnCode::CONN_CLOSED);
    assert_eq!(count(&pair), 1);

    assert_eq!(
        pair.initiator.answer(|ring| ring.push_dma_atomic(add)).return_code(),
        ReturnCode::OK
    );
    assert_eq!(count(&pair), 2);
}

#[test]
fn a_packet_that_was_given_up_on_cannot_land_after_a_later_one() {
    let mut pair = counting_pair(Chip::Cassini1);
    let add = pair.atomic(DmaOpcode::ATOMIC, ADD_WORD);
    pair.initiator.answer(|ring| ring.push_dma_atomic(add));
    let first = pair.take_requests()[0];
    cut_off(&pair, Duration::ZERO, TIME_OUT);
    pair.initiator.send(|ring| ring.push_dma_atomic(add));
    pair.fabric.run_for(TIME_OUT);
    assert_eq!(only(&pair.initiator.take_events()).return_code(), ReturnCode::UNDELIVERABLE);
    pair.initiator.answer(|ring| ring.push_dma_atomic(add));

    let given_up = Request { sequence: first.sequence.next().with_is_oldest(true), ..first };
    for straggler in [first, given_up] {
        pair.fabric.inject(TARGET, &straggler, &1_u64.to_le_bytes());
    }
    assert_eq!(pair.initiator.take_events(), []);
    assert_eq!((count(&pair), pair.target.count(telemetry::REPEATED_REQUESTS)), (2, 2));
}

#[test]
fn slots_and_sequence_numbers_go_round_many_times_under_loss() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    pair.fabric.set_faults(&Faults::none().loss(0.002).reordering(0.002));
    let (source, sink) = (pair.initiator.map(20 << 20), pair.target.map(20 << 20));
    pair.unlink();
    pair.target.append(pair.entry_over(&sink).with_event_comm_disable(true));
    let put = pair.put(20 << 20).with_local_addr(source.address());
    assert_eq!(pair.initiator.send(|ring| ring.push_dma(put)), []);
    pair.fabric.run_for(TIME_OUT);
    assert_eq!(only(&pair.initiator.take_events()).return_code(), ReturnCode::OK);
    assert_holds(&sink, &crate::rig::contents(&source));
    assert!(pair.initiator.count(telemetry::RESENT_PACKETS) > 2 * 2048);
}

#[test]
fn a_response_to_an_earlier_life_of_the_sender_ends_nothing() {
    for is_reset in [false, true] {
        let mut pair = counting_pair(Chip::Cassini1);
        let add = pair.atomic(DmaOpcode::FETCHING_ATOMIC, ADD_WORD);
        pair.fabric.set_hesitation(TARGET, 100);
        assert_eq!(pair.initiator.send(|ring| ring.push_dma_atomic(add)), []);
        let Pair { initiator, fabric, .. } = pair;
        let bus = if is_reset {
            fabric.plant(INITIATOR, Defects::default());
            initiator.device.bus().clone()
        } else {
            fabric.kill(INITIATOR);
            fabric.attach(Chip::Cassini1, INITIATOR).unwrap()
        };
        drop(initiator);
        let mut initiator = Node::open(&fabric, bus, &DeviceOptions::default());
        store(&initiator.memory, 0, &1_u64.to_le_bytes());
        assert_eq!(initiator.send(|ring| ring.push_dma_atomic(add)), []);
        fabric.set_hesitation(TARGET, 0);
        fabric.run_for(A_WHILE);
        assert_eq!(only(&initiator.take_events()).return_code(), ReturnCode::OK);
        assert_eq!(load(&initiator.memory, 64, 1), [1], "it fetched what the first one left");
    }
}

#[test]
fn a_cancellation_that_the_nic_is_slow_to_confirm_strands_no_other_packet() {
    let is_slow = Arc::new(AtomicBool::new(true));
    let (mut pair, ()) = Pair::wrapping(INITIATOR, |bus| {
        let is_slow = Arc::clone(&is_slow);
        let still_loaded = SimulatedResponse::new().with_loaded(true).words()[0];
        let load = move |offset, value| {
            let is_stuck = offset == SIMULATED_RESPONSE.offset() && is_slow.load(Relaxed);
            if is_stuck { still_loaded } else { value }
        };
        (changing_loads(bus, load), ())
    });
    cut_off(&pair, Duration::ZERO, Duration::MAX);
    let put = pair.put(8);
    assert_eq!(pair.initiator.send(|ring| (0..3).try_for_each(|_| ring.push_dma(put))), []);
    pair.fabric.run_for(TIME_OUT);
    is_slow.store(false, Relaxed);
    pair.fabric.run_for(A_WHILE);
    let failure = (EventType::ACK, ReturnCode::UNDELIVERABLE);
    assert_eq!(outcomes(&pair.initiator.take_events()), [failure; 3]);
}
