//! Each fault gives its own return code, and changes no memory.

use huygens_bus::DmaAccess;
use huygens_cassini::atomic::AtomicFunction;
use huygens_cassini::command::{DmaAtomicCommand, DmaCommand};
use huygens_cassini::csr::errors::{self, ErrorFlag};
use huygens_cassini::csr::{list_engine, telemetry, translation_unit};
use huygens_cassini::{
    AtomicType, Chip, DmaOpcode, EventType, FabricAddress, Layout, MulticastAddress, NicAddress,
    PortalList, PortalState, ReturnCode, TargetOpcode, VirtualNetworkId,
};
use huygens_driver::rings::CommandRing;
use huygens_driver::{InitStep, PortalOptions};
use huygens_sim_fabric::switch::Header;

use crate::rig::{
    ADD_WORD, MEMORY_BYTES, Pair, Pushed, SETTLE, TARGET, assert_holds, contents, destination,
    only, outcomes,
};

const END: u64 = MEMORY_BYTES as u64;

#[track_caller]
fn assert_target_refuses(
    pair: &mut Pair,
    push: impl FnOnce(&mut CommandRing) -> Pushed,
    code: ReturnCode,
    flags: &[ErrorFlag],
) {
    let [here, there] = pair.memories();
    let event = pair.initiator.answer(push);
    assert_eq!((event.return_code(), event.tgt_error()), (code, true));
    assert_eq!(pair.target.take_flags(), flags);
    assert_eq!(pair.initiator.take_flags(), []);
    assert_holds(&pair.initiator.memory, &here);
    assert_holds(&pair.target.memory, &there);
}

/// Tries a short put, a long one, a get and both atomics, each changed by `change`.
#[track_caller]
fn assert_target_refuses_all(
    pair: &mut Pair,
    change: impl Fn(DmaCommand) -> DmaCommand,
    code: ReturnCode,
    flags: &[ErrorFlag],
) {
    for command in [pair.put(8), pair.put(5000), pair.get(5000)] {
        assert_target_refuses(pair, |ring| ring.push_dma(change(command)), code, flags);
    }
    for opcode in [DmaOpcode::ATOMIC, DmaOpcode::FETCHING_ATOMIC] {
        let mut atomic = pair.atomic(opcode, ADD_WORD);
        let start = change(DmaCommand::from_words(atomic.words()));
        atomic.words_mut()[..start.words().len()].copy_from_slice(start.words());
        assert_target_refuses(pair, |ring| ring.push_dma_atomic(atomic), code, flags);
    }
}

fn unchanged(command: DmaCommand) -> DmaCommand {
    command
}

#[test]
fn an_unknown_virtual_network_or_endpoint_is_not_found() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let (code, flag) = (ReturnCode::PTLTE_NOT_FOUND, errors::UNKNOWN_ENDPOINT);
    assert_target_refuses_all(&mut pair, |command| command.with_index_ext(18), code, &[flag]);
    let other_process = destination(TARGET).address.with_endpoint(6);
    assert_target_refuses_all(&mut pair, |command| command.with_dfa(other_process), code, &[flag]);
    assert_eq!(pair.target.count(telemetry::UNKNOWN_ENDPOINTS), 10);

    let profile = pair.initiator.group.create_profile(VirtualNetworkId::wrapping(11)).unwrap();
    pair.initiator.send(|ring| ring.push_profile_change(profile.local_id()));
    let (code, flag) = (ReturnCode::VNI_NOT_FOUND, errors::UNKNOWN_VIRTUAL_NETWORK);
    assert_target_refuses_all(&mut pair, unchanged, code, &[flag]);
    assert_eq!(pair.target.count(telemetry::UNKNOWN_NETWORKS), 5);
}

/// No switch routes such a packet, and a NIC that checks its node id discards it.
#[test]
fn a_destination_that_is_not_unicast_has_an_invalid_format() {
    let mut pair = Pair::skipping(Chip::Cassini1, TARGET, InitStep::NodeId);
    pair.initiator.run(pair.put(8));
    let (mut request, [_, there]) = (pair.take_requests()[0], pair.memories());
    request.sequence = request.sequence.next();
    request.destination.address = FabricAddress::from_bits(MulticastAddress::new().into_bits() ^ 1);
    pair.fabric.inject(TARGET, &request, &[0; 8]);
    pair.fabric.run_for(SETTLE);
    let Header::Response(response) = pair.fabric.take_trace()[1].header else {
        panic!("no response")
    };
    assert_eq!(response.code, ReturnCode::INVALID_DFA_FORMAT);
    assert_eq!(pair.target.take_flags(), [errors::INVALID_DESTINATION]);
    assert_holds(&pair.target.memory, &there);
}

#[test]
fn a_disabled_portal_refuses_everything() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    pair.target.set_state(&pair.portal, PortalState::DISABLED, 0);
    let flags = [errors::PORTAL_DISABLED];
    assert_target_refuses_all(&mut pair, unchanged, ReturnCode::PT_DISABLED, &flags);
}

#[test]
fn a_wrong_key_finds_no_entry_and_a_restricted_request_cannot_match() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::matching()).exposing_memory();
    let (code, flags) = (ReturnCode::ENTRY_NOT_FOUND, [errors::ENTRY_NOT_FOUND]);
    assert_target_refuses_all(&mut pair, |command| command.with_match_bits(1), code, &flags);
    let empty = pair.put(0).with_match_bits(1);
    assert_target_refuses(&mut pair, |ring| ring.push_dma(empty), code, &flags);
    let code = ReturnCode::INVALID_ENDPOINT;
    assert_target_refuses_all(&mut pair, |command| command.with_restricted(true), code, &[]);
    assert_eq!(pair.initiator.run(pair.put(8)).return_code(), ReturnCode::OK);
}

#[test]
fn a_full_target_event_queue_finds_no_entry_and_loses_no_event() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::default());
    pair.target.append(pair.entry());
    let capacity = pair.target.events.capacity();
    for _ in 0..capacity {
        assert_eq!(pair.initiator.run(pair.put(0)).return_code(), ReturnCode::OK);
    }
    let flags = [errors::ENTRY_NOT_FOUND];
    assert_target_refuses_all(&mut pair, unchanged, ReturnCode::ENTRY_NOT_FOUND, &flags);
    assert_eq!(pair.target.take_events().len(), capacity);
    assert_eq!(pair.initiator.run(pair.put(8)).return_code(), ReturnCode::OK);
}

#[test]
fn each_operation_needs_its_rights() {
    let (code, flags) = (ReturnCode::OP_VIOLATION, [errors::OPERATION_VIOLATION]);
    for may_put in [false, true] {
        let mut pair = Pair::new(Chip::Cassini1, PortalOptions::default());
        pair.target.append(pair.entry().with_op_put(may_put).with_op_get(!may_put));
        let (put, get) = (pair.put(8), pair.get(8));
        let (allowed, forbidden) = if may_put { (put, get) } else { (get, put) };
        assert_target_refuses(&mut pair, |ring| ring.push_dma(forbidden), code, &flags);
        assert_eq!(only(&pair.target.take_events()).return_code(), code);
        let fetch = pair.atomic(DmaOpcode::FETCHING_ATOMIC, ADD_WORD);
        assert_target_refuses(&mut pair, |ring| ring.push_dma_atomic(fetch), code, &flags);
        let add = fetch.with_opcode(DmaOpcode::ATOMIC);
        let added = pair.initiator.answer(|ring| ring.push_dma_atomic(add));
        assert_eq!(added.return_code(), if may_put { ReturnCode::OK } else { code });
        assert_eq!(pair.initiator.run(allowed).return_code(), ReturnCode::OK);
    }
}

#[test]
fn one_byte_past_the_end_has_no_space_or_with_a_space_check_finds_no_entry() {
    for (checks_space, code, flags) in [
        (false, ReturnCode::NO_SPACE, &[][..]),
        (true, ReturnCode::ENTRY_NOT_FOUND, &[errors::ENTRY_NOT_FOUND]),
    ] {
        let mut options = PortalOptions::default();
        options.checks_space = checks_space;
        let mut pair = Pair::new(Chip::Cassini1, options);
        pair.target.append(pair.entry().with_length(END - 1));
        let at_end = |command: DmaCommand| {
            command.with_remote_offset(END - u64::from(command.request_len().max(8)))
        };
        assert_target_refuses_all(&mut pair, at_end, code, flags);
        let far = |command: DmaCommand| command.with_remote_offset((1 << 56) - 8);
        assert_target_refuses_all(&mut pair, far, code, flags);
        let fitting = pair.put(8).with_remote_offset(END - 9);
        assert_eq!(pair.initiator.run(fitting).return_code(), ReturnCode::OK);
    }
}

#[test]
fn a_restricted_request_may_not_use_a_locally_managed_entry() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::default());
    pair.target.append(pair.entry().with_manage_local(true));
    let code = ReturnCode::RESTRICTED_UNICAST;
    assert_target_refuses_all(&mut pair, |command| command.with_restricted(true), code, &[]);
}

#[test]
fn a_get_or_atomic_that_matches_on_a_later_list_is_delayed() {
    for list in [PortalList::OVERFLOW, PortalList::REQUEST] {
        let mut pair = Pair::new(Chip::Cassini1, PortalOptions::matching());
        pair.target.append(pair.entry().with_ptl_list(list));
        if list == PortalList::REQUEST {
            pair.target.set_state(&pair.portal, PortalState::SOFTWARE_MANAGED, 0);
        }
        let (get, add) = (pair.get(8), pair.atomic(DmaOpcode::ATOMIC, ADD_WORD));
        assert_target_refuses(&mut pair, |ring| ring.push_dma(get), ReturnCode::DELAYED, &[]);
        assert_target_refuses(
            &mut pair,
            |ring| ring.push_dma_atomic(add),
            ReturnCode::DELAYED,
            &[],
        );
    }
}

#[test]
fn an_entry_whose_addresses_do_not_translate_says_why() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::matching());
    let absent = pair.target.memory.address().offset(1 << 30);
    for (key, start, code, flag) in [
        (1, absent, ReturnCode::NO_TRANSLATION, errors::NO_TRANSLATION),
        (2, NicAddress(0), ReturnCode::ADDR_OUT_OF_RANGE, errors::ADDRESS_OUT_OF_RANGE),
        (3, NicAddress(64 << 30), ReturnCode::ADDR_OUT_OF_RANGE, errors::ADDRESS_OUT_OF_RANGE),
    ] {
        let entry = pair.entry().with_event_comm_disable(true);
        pair.target.append(entry.with_start(start).with_match_bits(key));
        assert_target_refuses_all(&mut pair, |command| command.with_match_bits(key), code, &[flag]);
    }

    pair.target.append(pair.entry().with_length(2 * END));
    let straddling = pair.put(8).with_remote_offset(END - 4);
    let (code, flags) = (ReturnCode::NO_TRANSLATION, [errors::NO_TRANSLATION]);
    assert_target_refuses(&mut pair, |ring| ring.push_dma(straddling), code, &flags);
    assert_eq!(outcomes(&pair.target.take_events()), [(EventType::PUT, code)]);

    let context = translation_unit::CONTEXTS.at(1_usize);
    let disabled = pair.target.register(context).with_context_en(false);
    pair.target.device.bus().bar.write(context.offset().word(3), disabled.words()[3]);
    let flags = [errors::INVALID_CONTEXT];
    assert_target_refuses_all(&mut pair, unchanged, ReturnCode::INVALID_AC, &flags);
}

#[test]
fn a_read_only_page_can_only_be_read() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::default());
    let memory = pair.target.memory.memory().clone();
    let read_only = pair.target.context.map(memory, DmaAccess::Read).unwrap();
    pair.target.append(pair.entry_over(&read_only));
    let (put, add) = (pair.put(8), pair.atomic(DmaOpcode::FETCHING_ATOMIC, ADD_WORD));
    let (code, flags) = (ReturnCode::PAGE_PERM_ERROR, [errors::PAGE_PERMISSION]);
    assert_target_refuses(&mut pair, |ring| ring.push_dma(put), code, &flags);
    assert_target_refuses(&mut pair, |ring| ring.push_dma_atomic(add), code, &flags);
    assert_eq!(pair.initiator.run(pair.get(MEMORY_BYTES)).return_code(), ReturnCode::OK);
    assert_holds(&pair.initiator.memory, &contents(&read_only));
}

#[test]
fn a_bad_local_buffer_fails_once_at_the_initiator_and_the_target_sees_a_source_error() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::default());
    pair.target.append(pair.entry());
    let (absent, before) = (pair.initiator.memory.address().offset(END), pair.memories());
    for (command, at_target) in [
        (pair.put(5000), (EventType::PUT, ReturnCode::SRC_ERROR)),
        (pair.put(5000).with_restricted(true), (EventType::PUT, ReturnCode::SRC_ERROR)),
        (pair.get(5000), (EventType::GET, ReturnCode::OK)),
    ] {
        let event = pair.initiator.run(command.with_local_addr(absent));
        assert_eq!((event.return_code(), event.tgt_error()), (ReturnCode::NO_TRANSLATION, false));
        assert_eq!(outcomes(&pair.target.take_events()), [at_target]);
        assert_eq!(pair.initiator.take_flags(), [errors::NO_TRANSLATION]);
    }
    assert_holds(&pair.initiator.memory, &before[0]);
    assert_holds(&pair.target.memory, &before[1]);
}

#[test]
fn an_atomic_must_be_aligned_supported_and_as_long_as_its_type() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let add = pair.atomic(DmaOpcode::FETCHING_ATOMIC, ADD_WORD);
    let wide = AtomicFunction { operand_type: AtomicType::UINT128, ..ADD_WORD };
    for (command, code, flag) in [
        (add.with_remote_offset(4), ReturnCode::AMO_ALIGN_ERROR, errors::ATOMIC_MISALIGNED),
        (add.with_function(wide), ReturnCode::AMO_INVAL_OP_ERROR, errors::ATOMIC_INVALID),
    ] {
        assert_target_refuses(&mut pair, |ring| ring.push_dma_atomic(command), code, &[flag]);
    }
    for length in [0, 4, 16, 5000] {
        let command = with_first_byte::<DmaAtomicCommand>(add.with_request_len(length), 0x59);
        let (code, flags) = (ReturnCode::AMO_LENGTH_ERROR, [errors::ATOMIC_BAD_LENGTH]);
        assert_target_refuses(&mut pair, |ring| ring.push_words(command.words()), code, &flags);
    }
}

fn with_first_byte<L: Layout>(mut command: L, byte: u8) -> L {
    command.words_mut()[0] = command.words()[0] & !0xff | u64::from(byte);
    command
}

#[test]
fn appends_fail_from_when_entries_run_out_until_one_restarts_the_sequence() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let engine = pair.target.register(list_engine::PORTALS.at(pair.portal.id())).pe_num();
    let pool = list_engine::POOL_LIMITS.at(usize::from(engine) * list_engine::POOLS_PER_ENGINE);
    let one_entry = list_engine::PoolLimits::new().with_max_alloc(1);
    pair.target.device.bus().bar.write(pool.offset(), one_entry.words()[0]);
    let entry = pair.entry().with_event_link_disable(true);
    for _ in 0..2 {
        let link = pair.target.configure(|ring| ring.push_list(entry));
        assert_eq!(
            (link.event_type(), link.return_code()),
            (EventType::LINK, ReturnCode::NO_SPACE)
        );
        pair.unlink();
    }
    pair.target.append(pair.entry().with_restart_seq(true));
}

#[test]
fn target_commands_that_find_nothing_to_do_say_so() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::matching());
    pair.target.set_state(&pair.portal, PortalState::SOFTWARE_MANAGED, 0);
    let (entry, unexpected) = (pair.entry(), pair.entry().with_ptl_list(PortalList::UNEXPECTED));
    for (command, event_type, code) in [
        (entry, EventType::LINK, ReturnCode::PTLTE_SW_MANAGED),
        (entry.with_opcode(TargetOpcode::UNLINK), EventType::UNLINK, ReturnCode::ENTRY_NOT_FOUND),
        (unexpected.with_opcode(TargetOpcode::SEARCH), EventType::SEARCH, ReturnCode::NO_MATCH),
    ] {
        let event = pair.target.configure(|ring| ring.push_list(command));
        assert_eq!((event.event_type(), event.return_code()), (event_type, code));
    }
}
