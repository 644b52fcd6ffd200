//! Every way to move bytes, and what the initiator is told about it.

use std::collections::BTreeSet;

use huygens_cassini::bar::{LowLatencyLaunch, Window};
use huygens_cassini::command::{InlineMessageCommand, InlinePutCommand, UnmatchedDmaCommand};
use huygens_cassini::csr::telemetry;
use huygens_cassini::event::Event;
use huygens_cassini::{Chip, DmaOpcode, EventType, Layout, MatchId, ReturnCode, VirtualNetworkId};
use huygens_driver::{EventQueueOptions, PortalOptions};
use huygens_sim_fabric::switch::Header;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::rig::{
    ADD_WORD, INDEX, INITIATOR, MEMORY_BYTES, NETWORK, PROCESS, Pair, TARGET, assert_holds,
    destination, drain, long, only, outcomes, store,
};
use crate::taps::StoreLog;

const ACK: (EventType, ReturnCode) = (EventType::ACK, ReturnCode::OK);

#[test]
fn puts_and_gets_of_every_size_and_alignment_take_a_packet_for_each_2_kib() {
    let sizes = [(0, 1), (1, 1), (2047, 1), (2048, 1), (2049, 2), (3 * 4096 + 5, 7)];
    for (chip, is_restricted) in
        Chip::ALL.into_iter().flat_map(|chip| [(chip, false), (chip, true)])
    {
        let mut pair = Pair::with_window(chip);
        let counter =
            if is_restricted { telemetry::UNORDERED_REQUESTS } else { telemetry::ORDERED_REQUESTS };
        let mut packets_so_far = 0;
        for ((bytes, packets), (near, far)) in
            sizes.into_iter().flat_map(|size| [(0, 0), (4095, 1), (3, 8191)].map(|at| (size, at)))
        {
            for event_type in [EventType::ACK, EventType::REPLY] {
                let [mut here, mut there] = pair.memories();
                here.rotate_left(1237);
                store(&pair.initiator.memory, 0, &here);
                let command = if event_type == EventType::ACK {
                    there[far..][..bytes].copy_from_slice(&here[near..][..bytes]);
                    pair.put(bytes)
                } else {
                    here[near..][..bytes].copy_from_slice(&there[far..][..bytes]);
                    pair.get(bytes)
                };
                let event = pair.initiator.run(
                    command
                        .with_restricted(is_restricted)
                        .with_local_addr(command.local_addr().offset(near as u64))
                        .with_remote_offset(far as u64),
                );
                assert_eq!(
                    (event.event_type(), event.return_code(), event.mlength()),
                    (event_type, ReturnCode::OK, bytes as u32)
                );
                assert_holds(&pair.initiator.memory, &here);
                assert_holds(&pair.target.memory, &there);
                let requests = pair.take_requests();
                assert_eq!(requests.len(), packets, "{bytes} bytes");
                assert!(requests.iter().all(|request| request.restricted == is_restricted));
                packets_so_far += packets as u64;
                assert_eq!(pair.initiator.count(counter), packets_so_far);
                assert_eq!(pair.initiator.count(telemetry::RESPONSES), packets_so_far);
                assert_eq!(pair.target.count(telemetry::PACKETS_RECEIVED), packets_so_far);
            }
        }
    }
}

#[test]
fn unmatched_commands_move_data_and_report_as_their_flags_say() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let base = UnmatchedDmaCommand::from_words(pair.put(3000).words());
    let (put, get) =
        (base.with_opcode(DmaOpcode::NOMATCH_PUT), base.with_opcode(DmaOpcode::NOMATCH_GET));
    let [mut here, mut there] = pair.memories();
    there[..3000].copy_from_slice(&here[..3000]);
    here[..3000].copy_from_slice(&there[5000..8000]);
    assert_eq!(outcomes(&pair.initiator.send(|ring| ring.push_unmatched_dma(put))), [ACK]);
    let get = get.with_remote_offset(5000).with_event_success_disable(true);
    assert_eq!(pair.initiator.send(|ring| ring.push_unmatched_dma(get)), []);
    assert!(pair.take_requests().iter().all(|request| request.restricted));
    let beyond = put.with_remote_offset(MEMORY_BYTES as u64).with_event_success_disable(true);
    let events = pair.initiator.send(|ring| ring.push_unmatched_dma(beyond));
    assert_eq!(outcomes(&events), [(EventType::ACK, ReturnCode::NO_SPACE)]);
    assert_holds(&pair.initiator.memory, &here);
    assert_holds(&pair.target.memory, &there);
}

#[test]
fn inline_puts_of_every_length_land_under_the_last_state() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let [payloads, mut there] = pair.memories();
    for (is_restricted, limit) in [(true, 224), (false, 192)] {
        let state = pair.inline_state().with_restricted(is_restricted).with_user_ptr(limit as u64);
        assert_eq!(pair.initiator.send(|ring| ring.push_inline_state(state)), []);
        for length in 0..=limit {
            let (payload, offset) = (&payloads[limit + length..][..length], 4000 + length);
            let put = InlinePutCommand::new()
                .with_dfa(destination(TARGET).address)
                .with_remote_offset(offset as u64);
            let event = pair.initiator.answer(|ring| ring.push_inline_put(put, payload));
            assert_eq!(
                (event.return_code(), event.user_ptr(), event.mlength()),
                (ReturnCode::OK, limit as u64, length as u32)
            );
            there[offset..][..length].copy_from_slice(payload);
            assert_holds(&pair.target.memory, &there);
        }
    }
}

#[test]
fn an_inline_message_carries_its_match_bits_header_data_and_own_user_pointer() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::matching());
    pair.target.append(pair.entry().with_match_bits(0x2a));
    let state = pair.inline_state().with_user_ptr(1).with_initiator(MatchId(0x0100_0456));
    let message = InlineMessageCommand::new()
        .with_dfa(destination(TARGET).address)
        .with_match_bits(0x2a)
        .with_header_data(0x99)
        .with_user_ptr(2);
    let [payloads, mut there] = pair.memories();
    for length in [0, 1, 32, 33, 96, 97, 192] {
        let payload = &payloads[length..][..length];
        let ack = pair.initiator.answer(|ring| {
            ring.push_inline_state(state)?;
            ring.push_inline_message(message, payload)
        });
        assert_eq!((ack.return_code(), ack.user_ptr()), (ReturnCode::OK, 2));
        let Event::TargetShort(put) = only(&pair.target.take_events()) else { panic!("not short") };
        assert_eq!(
            (put.event_type(), put.match_bits(), put.header_data(), put.initiator(), put.length()),
            (EventType::PUT, 0x2a, 0x99, state.initiator(), length as u32)
        );
        there[..length].copy_from_slice(payload);
        assert_holds(&pair.target.memory, &there);
    }
}

#[test]
fn send_comes_before_ack_and_each_can_be_suppressed() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let (put, get) = (pair.put(5000), pair.get(5000));
    let mut run = |command| outcomes(&pair.initiator.send(|ring| ring.push_dma(command)));
    let send = (EventType::SEND, ReturnCode::OK);
    assert_eq!(run(put.with_event_send_disable(false)), [send, ACK]);
    assert_eq!(run(put.with_event_send_disable(false).with_event_success_disable(true)), [send]);
    assert_eq!(run(get.with_event_send_disable(false)), [(EventType::REPLY, ReturnCode::OK)]);
    let silent = put.with_event_success_disable(true);
    assert_eq!(run(silent), []);
    assert_eq!(run(silent.with_remote_offset(1 << 40)), [(EventType::ACK, ReturnCode::NO_SPACE)]);
}

#[test]
fn an_event_queue_can_force_either_long_form() {
    for (long_initiator, long_target) in [(false, false), (true, false), (false, true)] {
        let mut pair = Pair::with_window(Chip::Cassini1);
        let mut options = EventQueueOptions::with_blocks(8);
        options.long_initiator_events = long_initiator;
        options.long_target_events = long_target;
        for node in [&mut pair.initiator, &mut pair.target] {
            (node.queue, node.events) = node.group.create_event_queue(&options).unwrap();
        }
        let Pair { initiator, target, binding, .. } = pair;
        drop(binding);
        let mut pair = Pair::of(initiator, target, PortalOptions::default());
        pair.target.append(pair.entry());
        let put = pair.put(100).with_remote_offset(24).with_user_ptr(7);
        let ack = only(&pair.initiator.send(|ring| ring.push_dma(put)));
        assert_eq!(matches!(ack, Event::InitiatorLong(_)), long_initiator);
        let ack = ack.initiator().unwrap();
        assert_eq!((ack.return_code(), ack.user_ptr(), ack.mlength()), (ReturnCode::OK, 7, 100));
        let arrival = only(&pair.target.take_events());
        assert_eq!(matches!(arrival, Event::TargetLong(_)), long_target);
        if long_target {
            let arrival = long(arrival);
            assert_eq!(
                (arrival.start(), arrival.remote_offset(), arrival.rlength(), arrival.vni()),
                (pair.target.memory.address().offset(24), 24, 100, NETWORK)
            );
        }
    }
}

#[test]
fn low_latency_launches_of_every_form_run_each_command_once_across_many_wraps() {
    let (mut pair, log) = Pair::wrapping(INITIATOR, |bus| {
        StoreLog::watching(bus, |offset| matches!(offset.window(), Window::Launch(..)))
    });
    let (state, put, add) =
        (pair.inline_state(), pair.put(8), pair.atomic(DmaOpcode::ATOMIC, ADD_WORD));
    let inline = InlinePutCommand::new().with_dfa(destination(TARGET).address);
    let (mut random, mut forms) = (ChaCha8Rng::seed_from_u64(1), BTreeSet::new());
    for batch in 0..500 {
        let pointers = 4 * batch..4 * batch + random.random_range(1..4);
        for pointer in pointers.clone() {
            let ring = &mut pair.initiator.transmit;
            match random.random_range(0..3) {
                0 => ring.push_dma(put.with_user_ptr(pointer)),
                1 => ring.push_dma_atomic(add.with_user_ptr(pointer)),
                _ => ring.push_inline_state(state.with_user_ptr(pointer)).and_then(|()| {
                    ring.push_inline_put(inline, &[1; 192][..random.random_range(0..=192)])
                }),
            }
            .unwrap();
        }
        pair.initiator.transmit.launch_low_latency();
        let events = pair.initiator.take_events();
        assert!(outcomes(&events).iter().all(|&outcome| outcome == ACK));
        assert!(events.iter().map(|event| event.initiator().unwrap().user_ptr()).eq(pointers));
        let within_page = log.take().into_iter().map(|(offset, _)| offset.0 % 0x1_0000);
        forms.extend(within_page.filter_map(LowLatencyLaunch::at).map(|form| form as u8));
    }
    assert_eq!(forms.len(), 3);
    assert_eq!(pair.initiator.take_flags(), []);
}

#[test]
fn a_profile_change_moves_later_commands_to_its_virtual_network() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let other = VirtualNetworkId::wrapping(77);
    let profile = pair.initiator.group.create_profile(other).unwrap();
    let _binding = pair.portal.bind(other, PROCESS, INDEX).unwrap();
    let (put, first) = (pair.put(8), pair.initiator.profile.local_id());
    let events = pair.initiator.send(|ring| {
        ring.push_dma(put)?;
        ring.push_profile_change(profile.local_id())?;
        ring.push_dma(put)?;
        ring.push_profile_change(first)?;
        ring.push_dma(put)
    });
    assert_eq!(outcomes(&events), [ACK; 3]);
    let networks: Vec<_> = pair.take_requests().iter().map(|request| request.network).collect();
    assert_eq!(networks, [NETWORK, other, NETWORK]);
}

#[test]
fn a_flush_is_made_once_for_a_message_and_for_each_restricted_packet() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let (put, mut flushes) = (pair.put(5000).with_flush(true), 0);
    for (command, expected) in [
        (put.with_flush(false), &[false, false, false][..]),
        (put, &[false, false, true]),
        (put.with_restricted(true), &[true, true, true]),
        (put.with_request_len(0).with_remote_offset(1 << 40), &[true]),
        (pair.get(8).with_flush(true), &[false]),
    ] {
        assert_eq!(pair.initiator.run(command).return_code(), ReturnCode::OK);
        let flags: Vec<_> = pair.take_requests().iter().map(|request| request.flush).collect();
        assert_eq!(flags, expected);
        flushes += expected.iter().filter(|&&flush| flush).count() as u64;
        assert_eq!(pair.target.count(telemetry::HOST_FLUSHES), flushes);
    }
}

#[test]
fn a_fence_holds_later_requests_until_earlier_ones_are_answered_even_with_a_failure() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let (first, second) = (pair.put(4096).with_remote_offset(1 << 40), pair.put(8));
    for (is_fenced, expected) in [(false, ">>><<<"), (true, ">><<><")] {
        let events = pair.initiator.send(|ring| {
            ring.push_dma(first)?;
            if is_fenced {
                ring.push_fence()?;
            }
            ring.push_dma(second)
        });
        assert_eq!(outcomes(&events), [(EventType::ACK, ReturnCode::NO_SPACE), ACK]);
        let direction = |header| if matches!(header, Header::Request(_)) { '>' } else { '<' };
        let trace = pair.fabric.take_trace().into_iter();
        assert_eq!(trace.map(|crossing| direction(crossing.header)).collect::<String>(), expected);
    }
}

#[test]
fn a_nic_reaches_itself_through_the_switch() {
    let mut pair = Pair::with_window(Chip::Cassini2);
    let source = pair.target.map(5000);
    let put = pair.put(5000).with_local_addr(source.address()).with_eq(pair.target.queue.id());
    assert_eq!(pair.target.run(put).return_code(), ReturnCode::OK);
    assert_holds(&source, &pair.memories()[1][..5000]);
    assert_eq!(pair.take_requests().len(), 3);
    assert_eq!(drain(&mut pair.initiator.events), []);
}
