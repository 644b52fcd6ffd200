//! Which list entry takes a request, what becomes of the entry, and flow control.

use huygens_cassini::command::DmaCommand;
use huygens_cassini::csr::list_engine;
use huygens_cassini::event::{Event, TargetLongEvent};
use huygens_cassini::{
    BufferId, Chip, EventType, MatchId, NodeId, PortalList, PortalState, ProcessId, ReturnCode,
    StateChangeReason,
};
use huygens_driver::{Device, EventQueueOptions, PortalOptions};
use huygens_sim_attach::VirtualFabric;

use crate::rig::{INITIATOR, Node, Pair, TARGET, assert_holds, long, only, outcomes};

fn matching_pair() -> Pair {
    let mut options = PortalOptions::matching();
    options.has_long_events = true;
    Pair::new(Chip::Cassini1, options)
}

/// The target's last event for a request that must succeed.
fn arrival_of(pair: &mut Pair, command: DmaCommand) -> TargetLongEvent {
    let answer = pair.initiator.run(command);
    let arrival = long(*pair.target.take_events().last().unwrap());
    assert_eq!((answer.return_code(), arrival.return_code()), (ReturnCode::OK, ReturnCode::OK));
    assert_eq!(answer.mlength(), arrival.mlength());
    arrival
}

#[test]
fn a_use_once_entry_is_unlinked_before_its_one_message_is_reported() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::matching());
    pair.target.append(pair.entry().with_use_once(true));
    assert_eq!(pair.initiator.run(pair.put(5000)).return_code(), ReturnCode::OK);
    let [Event::TargetLong(unlink), Event::TargetShort(put)] = pair.target.take_events()[..] else {
        panic!("expected a long event and a short one")
    };
    assert_eq!((unlink.event_type(), unlink.buffer_id().get()), (EventType::UNLINK, 1));
    assert_eq!((put.event_type(), put.auto_unlinked(), put.length()), (EventType::PUT, true, 5000));
    assert_eq!(pair.initiator.run(pair.put(1)).return_code(), ReturnCode::ENTRY_NOT_FOUND);
}

#[test]
fn an_entrys_flags_suppress_only_their_own_events() {
    let mut pair = matching_pair();
    let once = pair.entry().with_use_once(true);
    for (entry, expected) in [
        (once, &[EventType::LINK, EventType::UNLINK, EventType::GET][..]),
        (once.with_event_link_disable(true), &[EventType::UNLINK, EventType::GET]),
        (once.with_event_unlink_disable(true), &[EventType::LINK, EventType::GET]),
        (once.with_event_success_disable(true), &[EventType::LINK, EventType::UNLINK]),
        (once.with_event_comm_disable(true), &[EventType::LINK, EventType::UNLINK]),
    ] {
        pair.target.lists.push_list(entry).unwrap();
        pair.target.lists.launch();
        assert_eq!(pair.initiator.run(pair.get(8)).return_code(), ReturnCode::OK);
        let events = pair.target.take_events();
        assert_eq!(events.iter().map(Event::event_type).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_locally_managed_entry_packs_messages_until_less_than_min_free_is_left() {
    let mut pair = matching_pair();
    pair.target.append(pair.entry().with_manage_local(true).with_length(1000).with_min_free(400));
    let [here, mut there] = pair.memories();
    for (start, bytes, is_last) in [(0, 299, false), (299, 301, false), (600, 1, true)] {
        let put = pair.put(bytes).with_remote_offset(77);
        let arrival = arrival_of(&mut pair, put);
        assert_eq!(
            (arrival.start(), arrival.remote_offset(), arrival.auto_unlinked()),
            (pair.target.memory.address().offset(start as u64), 77, is_last)
        );
        there[start..][..bytes].copy_from_slice(&here[..bytes]);
    }
    assert_eq!(pair.initiator.run(pair.put(1)).return_code(), ReturnCode::ENTRY_NOT_FOUND);
    assert_holds(&pair.target.memory, &there);
}

#[test]
fn a_long_message_is_truncated_or_passes_over_an_entry_that_forbids_that() {
    let mut pair = matching_pair();
    let small = pair.entry().with_manage_local(true).with_use_once(true).with_length(3000);
    pair.target.append(small.with_no_truncate(true));
    for (buffer, command) in [(2, pair.put(9000)), (3, pair.get(9000))] {
        let start = 10_000 * (buffer - 1);
        let entry = small.with_start(small.start().offset(start as u64));
        pair.target.append(entry.with_buffer_id(BufferId::wrapping(buffer)));
        let [mut here, mut there] = pair.memories();
        let arrival = arrival_of(&mut pair, command);
        assert_eq!(
            (arrival.buffer_id().index(), arrival.mlength(), arrival.rlength()),
            (buffer, 3000, 9000)
        );
        if arrival.event_type() == EventType::PUT {
            there[start..][..3000].copy_from_slice(&here[..3000]);
        } else {
            here[..3000].copy_from_slice(&there[start..][..3000]);
        }
        assert_holds(&pair.initiator.memory, &here);
        assert_holds(&pair.target.memory, &there);
    }
}

#[test]
fn the_first_entry_appended_wins_whether_it_is_exact_or_ignores_bits() {
    let mut pair = matching_pair();
    let entries = [(0x11, 0), (0x10, 0x0f), (0x12, 0), (0x12, 0), (0, u64::MAX), (0x12, 0)];
    for (buffer, (bits, ignored)) in entries.into_iter().enumerate() {
        let entry = pair.entry().with_use_once(true).with_buffer_id(BufferId::wrapping(buffer));
        pair.target.append(entry.with_match_bits(bits).with_ignore_bits(ignored));
    }
    let put = pair.put(8);
    let takers = [0x12, 0x12, 0x12, 0x12, 0x12, 0x11]
        .map(|bits| arrival_of(&mut pair, put.with_match_bits(bits)).buffer_id().get());
    assert_eq!(takers, [1, 2, 3, 4, 5, 0]);
}

#[test]
fn bits_that_are_not_ignored_must_all_agree() {
    let mut pair = matching_pair();
    let (bits, ignored) = (0x0123_4567_89ab_cdef, 0xf000_0000_0000_00f0);
    pair.target.append(pair.entry().with_match_bits(bits).with_ignore_bits(ignored));
    for flipped in (0..64).map(|bit| 1 << bit) {
        let code = pair.initiator.run(pair.put(0).with_match_bits(bits ^ flipped)).return_code();
        assert_eq!(code == ReturnCode::OK, flipped & ignored != 0, "{flipped:#x}");
    }
}

#[test]
fn a_match_id_picks_senders_by_node_and_process_with_a_wildcard_for_each() {
    let id = |node, process| {
        MatchId::new(NodeId::wrapping(node), ProcessId::wrapping(process), Device::PROCESS_BITS)
    };
    let mut pair = matching_pair();
    for (buffer, accepted) in [id(7, 256), id(7, 511), id(0xf_ffff, 256)].into_iter().enumerate() {
        let entry = pair.entry().with_buffer_id(BufferId::wrapping(buffer));
        pair.target.append(entry.with_match_id(accepted));
    }
    let put = pair.put(8);
    let takers = [id(7, 256), id(7, 3), id(8, 256)]
        .map(|sender| arrival_of(&mut pair, put.with_initiator(sender)).buffer_id().get());
    assert_eq!(takers, [0, 1, 2]);
    let stranger = pair.initiator.run(put.with_initiator(id(8, 3)));
    assert_eq!(stranger.return_code(), ReturnCode::ENTRY_NOT_FOUND);
}

/// A portal with flow control, whose event queue lets arriving requests use `free` blocks.
fn flow_controlled_pair(chip: Chip, free: usize) -> Pair {
    let fabric = VirtualFabric::new(1);
    let [initiator, mut target] = [INITIATOR, TARGET].map(|id| Node::attach(&fabric, chip, id));
    let mut queue = EventQueueOptions::with_blocks(62);
    queue.withheld_blocks = 62 - free;
    (target.queue, target.events) = target.group.create_event_queue(&queue).unwrap();
    let mut portal = PortalOptions::matching();
    portal.has_flow_control = true;
    Pair::of(initiator, target, portal)
}

fn assert_disabled_itself(event: Event, reason: StateChangeReason) {
    let event = long(event);
    assert_eq!(
        (event.event_type(), event.ptlte_state(), event.sc_nic_auto(), event.sc_reason()),
        (EventType::STATE_CHANGE, PortalState::DISABLED, true, reason)
    );
}

#[test]
fn flow_control_disables_a_portal_until_software_names_the_right_drop_count() {
    for (chip, drops) in [(Chip::Cassini1, 2), (Chip::Cassini2, 3)] {
        let mut pair = flow_controlled_pair(chip, 10);
        let (put, before) = (pair.put(5000), pair.memories());
        assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::PT_DISABLED);
        assert_disabled_itself(only(&pair.target.take_events()), StateChangeReason::FC_NO_MATCH);
        pair.target.append(pair.entry());
        for _ in 0..2 {
            assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::PT_DISABLED);
        }
        let entry = pair.target.register(list_engine::PORTALS.at(pair.portal.id()));
        assert_eq!(entry.drop_count(), drops);
        for (count, code, state) in [
            (drops + 1, ReturnCode::NO_MATCH, PortalState::DISABLED),
            (drops, ReturnCode::OK, PortalState::ENABLED),
        ] {
            let change = pair.target.set_state(&pair.portal, PortalState::ENABLED, count);
            assert_eq!((change.return_code(), change.ptlte_state()), (code, state));
        }
        assert_holds(&pair.target.memory, &before[1]);
        assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::OK);
    }
}

#[test]
fn a_full_event_queue_disables_the_portal_and_the_state_change_still_fits() {
    let mut pair = flow_controlled_pair(Chip::Cassini1, 3);
    pair.target.append(pair.entry());
    let codes = [(); 4].map(|()| pair.initiator.run(pair.put(8)).return_code());
    assert_eq!(codes, [ReturnCode::OK, ReturnCode::OK, ReturnCode::OK, ReturnCode::PT_DISABLED]);
    let events = pair.target.take_events();
    assert_eq!(outcomes(&events[..3]), [(EventType::PUT, ReturnCode::OK); 3]);
    assert_disabled_itself(only(&events[3..]), StateChangeReason::FC_EQ_FULL);
    let change = pair.target.set_state(&pair.portal, PortalState::ENABLED, 0xff_ffff);
    assert_eq!(change.ptlte_state(), PortalState::ENABLED);
    let ack = pair.initiator.run(pair.put(8));
    assert_eq!((ack.return_code(), ack.ptl_list()), (ReturnCode::OK, PortalList::PRIORITY));
}
