//! Packets that never get an answer time out, and in the end the driver cancels them.

use std::time::Duration;

use huygens_cassini::csr::telemetry;
use huygens_cassini::event::{Event, InitiatorShortEvent};
use huygens_cassini::{
    Chip, DmaOpcode, EventType, NodeId, PACKET_PAYLOAD_BYTES, PacketSlot, ReturnCode,
};
use huygens_driver::{DeviceOptions, InitStep};
use huygens_sim_attach::{Faults, VirtualFabric};

use crate::rig::{
    ADD_WORD, INITIATOR, Node, Pair, TARGET, TIME_OUT, assert_holds, destination, only, outcomes,
};

const ABSENT: NodeId = NodeId::wrapping(0x777);

fn wait_for_timeouts(pair: &mut Pair) -> Vec<Event> {
    pair.fabric.run_for(TIME_OUT);
    pair.initiator.take_events()
}

/// Each kind of operation to `peer` fails once, and then the queue and its slots still work.
fn assert_every_kind_is_cancelled(mut pair: Pair, peer: NodeId) {
    let (peer, before) = (destination(peer).address, pair.memories());
    let commands = [pair.put(8), pair.get(8), pair.put(9000), pair.get(9000).with_restricted(true)];
    let fetch = pair.atomic(DmaOpcode::FETCHING_ATOMIC, ADD_WORD).with_dfa(peer).with_user_ptr(4);
    let early = pair.initiator.send(|ring| {
        for (pointer, command) in (0..).zip(commands) {
            ring.push_dma(command.with_dfa(peer).with_user_ptr(pointer))?;
        }
        ring.push_dma_atomic(fetch)
    });
    assert_eq!(early, []);
    let mut events: Vec<_> =
        wait_for_timeouts(&mut pair).iter().map(|event| event.initiator().unwrap()).collect();
    events.sort_by_key(InitiatorShortEvent::user_ptr);
    let (ack, reply) = (EventType::ACK, EventType::REPLY);
    let actual =
        events.iter().map(|event| (event.event_type(), event.return_code(), event.tgt_error()));
    let expected =
        [ack, reply, ack, reply, reply].map(|kind| (kind, ReturnCode::UNDELIVERABLE, false));
    assert_eq!(actual.collect::<Vec<_>>(), expected);
    assert_eq!(
        pair.initiator.count(telemetry::PACKET_TIMEOUTS),
        pair.initiator.count(telemetry::PACKETS_SENT)
    );
    assert_eq!(pair.initiator.take_flags(), []);
    assert_holds(&pair.initiator.memory, &before[0]);
    assert_holds(&pair.target.memory, &before[1]);
    assert_goes_on(&mut pair);
}

/// The initiator's own NIC answers, past a fence, though only to say that it has no portal.
fn assert_goes_on(pair: &mut Pair) {
    let put = pair.put(9000).with_dfa(destination(INITIATOR).address);
    let event = pair.initiator.answer(|ring| ring.push_fence().and(ring.push_dma(put)));
    assert_eq!(event.return_code(), ReturnCode::VNI_NOT_FOUND);
}

#[test]
fn operations_to_an_absent_peer_are_undeliverable() {
    for chip in Chip::ALL {
        assert_every_kind_is_cancelled(Pair::with_window(chip), ABSENT);
    }
}

#[test]
fn operations_to_a_peer_that_never_answers_are_undeliverable() {
    for chip in Chip::ALL {
        assert_every_kind_is_cancelled(
            Pair::skipping(chip, TARGET, InitStep::TrafficClass),
            TARGET,
        );
    }
}

#[test]
fn a_dead_peer_does_not_hold_up_a_live_one() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let (lost, put) = (pair.put(9000).with_dfa(destination(ABSENT).address), pair.put(9000));
    let event = pair.initiator.answer(|ring| ring.push_dma(lost).and(ring.push_dma(put)));
    assert_eq!(event.return_code(), ReturnCode::OK);
    assert_eq!(only(&wait_for_timeouts(&mut pair)).return_code(), ReturnCode::UNDELIVERABLE);
}

#[test]
fn a_message_with_more_packets_than_slots_fails_once_and_gives_every_slot_back() {
    let (fabric, mut options) = (VirtualFabric::new(1), DeviceOptions::default());
    options.packet_timeout = Some(TIME_OUT / 2);
    let initiator =
        Node::open(&fabric, fabric.attach(Chip::Cassini1, INITIATOR).unwrap(), &options);
    let mut pair = Pair::around(initiator);
    fabric.set_faults_of(TARGET, &Faults::none().partition(&[], Duration::ZERO..Duration::MAX));
    // No connection's window limits it.
    let get = pair.get(3 * PacketSlot::COUNT * PACKET_PAYLOAD_BYTES).with_restricted(true);
    for round in 1..=2 {
        assert_eq!(pair.initiator.send(|ring| ring.push_dma(get)), []);
        let events = wait_for_timeouts(&mut pair);
        assert_eq!(outcomes(&events), [(EventType::REPLY, ReturnCode::UNDELIVERABLE)]);
        let first_tries = pair.initiator.count(telemetry::UNORDERED_REQUESTS);
        assert_eq!(first_tries, round * PacketSlot::COUNT as u64);
    }
    assert_eq!(pair.initiator.count(telemetry::EVENTS_DROPPED), 0);
    assert_goes_on(&mut pair);
}

#[test]
fn commands_behind_a_full_port_fail_too() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let source = pair.initiator.map(1 << 20);
    let (long, short) = (pair.put(1 << 20).with_local_addr(source.address()), pair.put(8));
    let sink = pair.target.map(1 << 20);
    pair.unlink();
    pair.target.append(pair.entry_over(&sink));
    pair.fabric.set_hesitation(TARGET, 100);
    assert_eq!(pair.initiator.send(|ring| ring.push_dma(long).and(ring.push_dma(short))), []);
    pair.fabric.run_for(TIME_OUT);
    let events = wait_for_timeouts(&mut pair);
    assert_eq!(outcomes(&events), [(EventType::ACK, ReturnCode::UNDELIVERABLE); 2]);
    pair.fabric.set_hesitation(TARGET, 0);
    pair.target.take_events();
    assert_eq!(pair.initiator.run(long).return_code(), ReturnCode::OK);
}

#[test]
fn a_late_response_is_dropped_even_though_its_slot_is_in_use_again() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let (get, [mut here, there]) = (pair.get(8), pair.memories());
    pair.fabric.set_hesitation(TARGET, 100);
    pair.initiator.send(|ring| ring.push_dma(get));
    assert_eq!(only(&wait_for_timeouts(&mut pair)).return_code(), ReturnCode::UNDELIVERABLE);
    let second = get.with_remote_offset(100).with_local_addr(get.local_addr().offset(200));
    pair.initiator.send(|ring| ring.push_dma(second));
    let requests = pair.take_requests();
    let (latest, copies_of_the_first) = requests.split_last().unwrap();
    assert_eq!(copies_of_the_first[0].tag.slot(), latest.tag.slot());

    pair.fabric.set_hesitation(TARGET, 0);
    assert_eq!(only(&pair.initiator.take_events()).return_code(), ReturnCode::OK);
    assert_eq!(pair.initiator.count(telemetry::LATE_RESPONSES), copies_of_the_first.len() as u64);
    here[200..208].copy_from_slice(&there[100..108]);
    assert_holds(&pair.initiator.memory, &here);
}

#[test]
fn the_packet_timeout_is_the_power_of_two_of_clocks_below_the_option() {
    for chip in Chip::ALL {
        let (fabric, mut options) = (VirtualFabric::new(1), DeviceOptions::default());
        options.packet_timeout = Some(Duration::from_millis(100));
        let mut pair =
            Pair::around(Node::open(&fabric, fabric.attach(chip, INITIATOR).unwrap(), &options));
        pair.initiator
            .transmit
            .push_dma(pair.put(8).with_dfa(destination(ABSENT).address))
            .unwrap();
        pair.initiator.transmit.launch();
        let timeout = chip.epoch(26);
        fabric.run_for(timeout * 99 / 100);
        assert_eq!(pair.initiator.count(telemetry::PACKET_TIMEOUTS), 0);
        fabric.run_for(timeout * 52 / 100);
        assert_eq!(pair.initiator.count(telemetry::PACKET_TIMEOUTS), 1);
    }
}
