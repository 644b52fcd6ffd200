//! The overflow, unexpected and request lists, and rendezvous.

use huygens_cassini::command::{DmaCommand, InlineMessageCommand, ListCommand};
use huygens_cassini::csr::list_engine;
use huygens_cassini::event::{Event, TargetLongEvent};
use huygens_cassini::{
    BufferId, Chip, DmaOpcode, EventType, Layout, MatchId, PortalList, PortalState, ReturnCode,
    StateChangeReason, TargetOpcode,
};
use huygens_driver::{Device, PortalOptions};

use crate::rig::{INITIATOR, NETWORK, PROCESS, Pair, TARGET, destination, load, long, only};

const OVERFLOW: BufferId = BufferId::wrapping(3);
const OVERFLOW_START: u64 = 16 << 10;

fn pair_with(adjust: impl FnOnce(&mut PortalOptions)) -> Pair {
    let mut options = PortalOptions::matching();
    options.has_long_events = true;
    adjust(&mut options);
    let mut pair = Pair::new(Chip::Cassini1, options);
    pair.target.append(catch_all(&pair, PortalList::OVERFLOW));
    pair
}

/// Over the second half of the target's memory.
fn catch_all(pair: &Pair, list: PortalList) -> ListCommand {
    (receive(pair, 0).with_ptl_list(list).with_buffer_id(OVERFLOW))
        .with_start(pair.target.memory.address().offset(OVERFLOW_START))
        .with_ignore_bits(u64::MAX)
        .with_use_once(false)
}

fn receive(pair: &Pair, bits: u64) -> ListCommand {
    let entry = pair.entry().with_length(OVERFLOW_START).with_event_unlink_disable(true);
    entry.with_manage_local(true).with_use_once(true).with_match_bits(bits)
}

fn list_events(pair: &mut Pair, command: ListCommand) -> Vec<TargetLongEvent> {
    pair.target.lists.push_list(command).unwrap();
    pair.target.lists.launch();
    pair.target.take_events().into_iter().map(long).collect()
}

/// Each message's header data is its place in `bits`.
fn send_early(pair: &mut Pair, bits: &[u64]) {
    for (number, &bits) in bits.iter().enumerate() {
        let put = pair.put(100).with_match_bits(bits).with_header_data(number as u64);
        assert_eq!(pair.initiator.run(put).ptl_list(), PortalList::OVERFLOW);
    }
    pair.target.take_events();
}

fn summary(events: &[TargetLongEvent]) -> Vec<(EventType, u64)> {
    events.iter().map(|event| (event.event_type(), event.header_data())).collect()
}

fn limit_entries(pair: &Pair, most: u16) {
    let portal = pair.target.register(list_engine::PORTALS.at(pair.portal.id()));
    let pool =
        list_engine::POOL_LIMITS.at(usize::from(portal.pe_num()) * list_engine::POOLS_PER_ENGINE);
    let limits = list_engine::PoolLimits::new().with_max_alloc(most);
    pair.target.device.bus().bar.write(pool.offset(), limits.words()[0]);
}

#[test]
fn an_append_meets_an_early_put_and_points_into_the_overflow_buffer() {
    let mut pair = pair_with(|_| {});
    let ack = pair.initiator.run(pair.put(256).with_match_bits(0x2a).with_header_data(0x99));
    assert_eq!((ack.return_code(), ack.ptl_list()), (ReturnCode::OK, PortalList::OVERFLOW));
    let put = long(only(&pair.target.take_events()));
    let start = pair.target.memory.address().offset(OVERFLOW_START);
    assert_eq!((put.event_type(), put.buffer_id(), put.start()), (EventType::PUT, OVERFLOW, start));
    assert_eq!(
        load(&pair.target.memory, OVERFLOW_START as usize, 256),
        load(&pair.initiator.memory, 0, 256)
    );

    let entry = receive(&pair, 0x2a);
    let [hit] = list_events(&mut pair, entry)[..] else { panic!("a spent entry gives no LINK") };
    assert_eq!(
        (
            hit.event_type(),
            hit.buffer_id(),
            hit.start(),
            hit.rlength(),
            hit.header_data(),
            hit.auto_unlinked()
        ),
        (EventType::PUT_OVERFLOW, entry.buffer_id(), start, 256, 0x99, true)
    );
    assert_eq!(summary(&list_events(&mut pair, entry)), [(EventType::LINK, 0)]);
}

#[test]
fn a_search_leaves_headers_and_a_search_and_delete_takes_them() {
    const PUT_OVERFLOW: EventType = EventType::PUT_OVERFLOW;
    const SEARCH: EventType = EventType::SEARCH;
    let mut pair = pair_with(|_| {});
    send_early(&mut pair, &[6, 7, 6, 7, 7]);
    let once =
        receive(&pair, 7).with_ptl_list(PortalList::UNEXPECTED).with_opcode(TargetOpcode::SEARCH);
    let (all, deleting) = (once.with_use_once(false), TargetOpcode::SEARCH_AND_DELETE);
    for (command, expected, last_code) in [
        (once, &[(SEARCH, 1)][..], ReturnCode::OK),
        (all, &[(SEARCH, 1), (SEARCH, 3), (SEARCH, 4), (SEARCH, 0)], ReturnCode::NO_MATCH),
        (once.with_opcode(deleting), &[(PUT_OVERFLOW, 1)], ReturnCode::OK),
        (
            all.with_opcode(deleting),
            &[(PUT_OVERFLOW, 3), (PUT_OVERFLOW, 4), (SEARCH, 0)],
            ReturnCode::NO_MATCH,
        ),
        (once, &[(SEARCH, 0)], ReturnCode::NO_MATCH),
    ] {
        let events = list_events(&mut pair, command);
        assert_eq!(summary(&events), expected);
        assert_eq!(events.last().unwrap().return_code(), last_code);
    }
}

#[test]
fn an_overflow_entry_can_keep_no_header_and_a_portal_can_announce_matches() {
    let mut pair = pair_with(|options| options.has_match_events = true);
    let overflow = catch_all(&pair, PortalList::OVERFLOW);
    list_events(&mut pair, overflow.with_opcode(TargetOpcode::UNLINK));
    pair.target.append(overflow.with_unexpected_hdr_disable(true));
    pair.initiator.run(pair.put(5000));
    let events: Vec<_> = pair.target.take_events().iter().map(Event::event_type).collect();
    assert_eq!(events, [EventType::MATCH, EventType::PUT]);
    pair.target.append(receive(&pair, 0));
}

#[test]
fn headers_use_up_list_entries_and_a_destroyed_portal_gives_them_back() {
    let mut pair = pair_with(|options| options.has_flow_control = true);
    limit_entries(&pair, 3);
    send_early(&mut pair, &[1, 1]);
    assert_eq!(pair.initiator.run(pair.put(8)).return_code(), ReturnCode::PT_DISABLED);
    assert_eq!(
        long(only(&pair.target.take_events())).sc_reason(),
        StateChangeReason::FC_UNEXPECTED_FAIL
    );
    let Pair { portal, binding, target, .. } = pair;
    drop((binding, portal));
    assert!(list_engine::POOL_USE.each().all(|pool| target.register(pool).num_allocated() == 0));
}

#[test]
fn a_portal_out_of_entries_falls_back_to_the_request_list_with_wire_headers() {
    let mut pair = pair_with(|options| options.falls_back_to_software = true);
    pair.target.append(catch_all(&pair, PortalList::REQUEST));
    limit_entries(&pair, 2);
    let put = pair.put(3000).with_match_bits(0x1122_3344_5566_7788).with_remote_offset(0xabcd);
    let ack = pair.initiator.run(put);
    assert_eq!((ack.ptl_list(), ack.mlength()), (PortalList::REQUEST, 3000));
    let [change, put] = pair.target.take_events()[..] else { panic!("expected two events") };
    assert_eq!(
        (long(change).ptlte_state(), long(change).sc_reason(), long(put).mlength()),
        (PortalState::SOFTWARE_MANAGED, StateChangeReason::SM_UNEXPECTED_FAIL, 63 + 3000)
    );
    let landed = load(&pair.target.memory, OVERFLOW_START as usize, 63 + 3000);
    assert_eq!((landed[0], landed[9], landed[20]), (0x45, 0x77, 0x81));
    assert_eq!(landed[22..29], [0, 0, 0, 0, 0, 0xab, 0xcd]);
    assert_eq!(landed[44..52], 0x1122_3344_5566_7788_u64.to_be_bytes());
    assert_eq!(landed[63..], load(&pair.initiator.memory, 0, 3000));

    let (state, message) =
        (pair.inline_state(), InlineMessageCommand::new().with_dfa(destination(TARGET).address));
    pair.initiator.answer(|ring| {
        ring.push_inline_state(state).and(ring.push_inline_message(message, b"abc"))
    });
    let small = load(&pair.target.memory, OVERFLOW_START as usize + landed.len(), 49 + 3);
    assert_eq!((small[20], &small[49..]), (0x97, &b"abc"[..]));
    let entry = receive(&pair, 0);
    assert_eq!(list_events(&mut pair, entry)[1].return_code(), ReturnCode::PTLTE_SW_MANAGED);
}

/// A put of 9000 bytes from offset 500, of which 2500 are eager.
fn rendezvous(pair: &Pair) -> DmaCommand {
    (pair.put(9000).with_opcode(DmaOpcode::RENDEZVOUS_PUT))
        .with_local_addr(pair.initiator.memory.address().offset(500))
        .with_initiator(MatchId::new(INITIATOR, PROCESS, Device::PROCESS_BITS))
        .with_match_bits(0xbeef_0000_0000_0001)
        .with_eager_length(2500)
        .with_rendezvous_id(0x5a)
        .with_use_offset_for_get(true)
        .with_remote_offset(500)
}

#[test]
fn the_target_gets_what_fits_of_a_rendezvous_whenever_a_priority_entry_matches() {
    for (is_early, room) in [(false, 9000), (true, 9000), (false, 4000), (true, 1000)] {
        let mut pair = pair_with(|_| {});
        let (entry, put) =
            (receive(&pair, rendezvous(&pair).match_bits()).with_length(room), rendezvous(&pair));
        let source = pair.entry_over(&pair.initiator.memory).with_match_bits(0xbeef_0000_0000_0f5a);
        let sender = &mut pair.initiator;
        let portal =
            sender.group.create_portal(Some(&sender.queue), &PortalOptions::matching()).unwrap();
        let _binding = portal.bind(NETWORK, PROCESS, Device::RENDEZVOUS_INDEX).unwrap();
        sender.set_state(&portal, PortalState::ENABLED, 0);
        sender.append(source.with_ptlte_index(portal.id()));
        let mut sent = Vec::new();
        if is_early {
            sent = sender.send(|ring| ring.push_dma(put));
            assert_eq!(long(only(&pair.target.take_events())).mlength(), 2500);
        }
        pair.target.lists.push_list(entry.with_event_link_disable(true)).unwrap();
        pair.target.lists.launch();
        sent.extend(sender.send(|ring| if is_early { Ok(()) } else { ring.push_dma(put) }));

        let (events, eager) = (pair.target.take_events(), room.min(2500));
        let of_type = |wanted| *events.iter().find(|it| it.event_type() == wanted).unwrap();
        let (notice, reply) =
            (long(of_type(EventType::RENDEZVOUS)), of_type(EventType::REPLY).initiator().unwrap());
        let header = long(of_type(if is_early { EventType::PUT_OVERFLOW } else { EventType::PUT }));
        assert_eq!(
            (header.rendezvous(), header.rlength(), header.mlength()),
            (true, 9000, eager as u32)
        );
        assert_eq!(
            (notice.get_issued(), notice.start(), notice.remote_offset(), notice.initiator().0),
            (true, entry.start().offset(eager), 500 + eager, 0x0045_6e05)
        );
        assert_eq!((reply.rendezvous(), reply.return_code()), (true, ReturnCode::OK));
        assert_eq!(
            reply.user_ptr(),
            1 << 48 | 0x5a << 40 | u64::from(pair.portal.id().get()) << 29 | 5 << 20 | 0x456
        );
        assert_eq!((events.len(), sent.len()), (3, 2), "and the sender has an ACK and a GET");
        let (first, room) = (if is_early { eager as usize } else { 0 }, room as usize);
        assert_eq!(
            load(&pair.target.memory, first, room - first),
            load(&pair.initiator.memory, 500 + first, room - first)
        );
    }
}

#[test]
fn with_its_gets_turned_off_the_nic_leaves_the_rest_to_software() {
    let mut pair = pair_with(|_| {});
    pair.target.device.bus().bar.write(list_engine::RENDEZVOUS_GET.offset(), 0);
    pair.target.append(receive(&pair, rendezvous(&pair).match_bits()));
    pair.initiator.run(rendezvous(&pair));
    let [notice, _put] = pair.target.take_events()[..] else { panic!("expected two events") };
    assert_eq!((notice.event_type(), long(notice).get_issued()), (EventType::RENDEZVOUS, false));
    assert_eq!(pair.take_requests().len(), 2, "only the eager packets");
}
