//! Rules of the card that only HPE's software relies on.

use huygens_cassini::atomic::AtomicFunction;
use huygens_cassini::csr::{list_engine, telemetry};
use huygens_cassini::event::EventQueueStatus;
use huygens_cassini::{
    AtomicOperation, AtomicType, Chip, DmaOpcode, EventType, Layout, PortalList, PortalState,
    ReturnCode,
};
use huygens_driver::{EventQueueOptions, FillThresholds, PortalOptions, ProfileOptions};

use crate::rig::{ADD_WORD, MEMORY_BYTES, NETWORK, Pair, SETTLE, load, only, outcomes, store};

#[test]
fn a_request_that_breaks_its_entrys_bounds_has_matched_first() {
    let mut options = PortalOptions::matching();
    options.has_match_events = true;
    let mut pair = Pair::new(Chip::Cassini1, options);
    pair.target.append(pair.entry());
    let add = pair.atomic(DmaOpcode::ATOMIC, ADD_WORD).with_remote_offset(MEMORY_BYTES as u64);
    pair.initiator.answer(|ring| ring.push_dma_atomic(add));
    pair.initiator.run(pair.get(2).with_remote_offset(MEMORY_BYTES as u64 - 1));
    let matched = (EventType::MATCH, ReturnCode::OK);
    let [added, got] = [EventType::ATOMIC, EventType::GET].map(|it| (it, ReturnCode::NO_SPACE));
    assert_eq!(outcomes(&pair.target.take_events()), [matched, added, matched, got]);
}

#[test]
fn a_remapped_atomic_adds_if_its_operand_is_a_wide_integer() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let device = pair.target.device.clone();
    let mut result = |operation, operand_type| {
        store(&pair.initiator.memory, 0, &3_u64.to_le_bytes());
        store(&pair.target.memory, 0, &6_u64.to_le_bytes());
        let function = AtomicFunction { operation, operand_type, ..ADD_WORD };
        let command = pair.atomic(DmaOpcode::FETCHING_ATOMIC, function);
        pair.initiator.answer(|ring| ring.push_dma_atomic(command));
        assert_eq!(load(&pair.initiator.memory, 64, 1), [6]);
        load(&pair.target.memory, 0, 1)[0]
    };
    device.remap_to_fetch_add(Some(AtomicOperation::BXOR)).unwrap();
    assert_eq!(result(AtomicOperation::BXOR, AtomicType::UINT64), 9);
    assert_eq!(result(AtomicOperation::BXOR, AtomicType::INT32), 9);
    assert_eq!(result(AtomicOperation::BXOR, AtomicType::UINT16), 5);
    assert_eq!(result(AtomicOperation::SWAP, AtomicType::UINT64), 3);
    device.remap_to_fetch_add(None).unwrap();
    assert_eq!(result(AtomicOperation::BXOR, AtomicType::UINT64), 5);
    assert_eq!(device.counter(telemetry::HOST_FETCHING_ATOMICS).unwrap(), 2);
    assert!(device.remap_to_fetch_add(Some(AtomicOperation::CSWAP)).is_err());
}

#[test]
fn a_high_rate_put_is_acknowledged_whatever_its_target_makes_of_it() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let mut options = ProfileOptions::default();
    options.is_high_rate = true;
    let profile = pair.initiator.group.create_profile_with(NETWORK, &options).unwrap();
    pair.initiator.transmit =
        pair.initiator.group.create_transmit_queue(64, &profile, None).unwrap();
    let beyond = pair.put(3000).with_remote_offset(MEMORY_BYTES as u64);
    let commands = [
        beyond.with_restricted(true),
        beyond,
        beyond.with_restricted(true).with_opcode(DmaOpcode::GET),
    ];
    let codes = commands.map(|command| pair.initiator.run(command).return_code());
    assert_eq!(codes, [ReturnCode::OK, ReturnCode::NO_SPACE, ReturnCode::NO_SPACE]);
    assert_eq!(pair.initiator.count(telemetry::HIGH_RATE_ACKNOWLEDGEMENTS), 2);
    assert_eq!(pair.target.count(telemetry::RESTRICTED_PACKETS), 4);
}

#[test]
fn only_a_portal_that_neither_matches_nor_checks_space_caches_its_entry() {
    let mut checking = PortalOptions::default();
    checking.checks_space = true;
    let portals = [PortalOptions::default(), checking, PortalOptions::matching()];
    let hits = portals.map(|options| {
        let mut pair = Pair::new(Chip::Cassini1, options).exposing_memory();
        for _ in 0..3 {
            pair.initiator.run(pair.put(8));
        }
        pair.target.count(telemetry::PERSISTENT_CACHE_HITS)
    });
    assert_eq!(hits, [2, 0, 0]);
}

#[test]
fn the_status_is_rewritten_as_a_queue_fills_to_each_threshold() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let mut options = EventQueueOptions::with_blocks(62);
    options.thresholds = Some(FillThresholds { highest: 90, spacing: 40, count: 2 });
    let (queue, ring) = pair.initiator.group.create_event_queue(&options).unwrap();
    let (mut reports, mut last_time) = (Vec::new(), 0);
    for _ in 0..62 {
        let put = pair.put(8).with_eq(queue.id());
        pair.initiator.send(|ring| ring.push_dma(put));
        let words = ring.memory().words();
        let status = EventQueueStatus::from_fn(|word| {
            words[word].load(std::sync::atomic::Ordering::Acquire)
        });
        if std::mem::replace(&mut last_time, status.timestamp_ns()) != status.timestamp_ns() {
            assert!(status.thld_sts() && !status.unackd_dropped_event());
            reports.push((status.thld_id(), status.event_slots_free()));
        }
    }
    assert_eq!(reports, [(1, 30), (0, 6)]);
}

#[test]
fn a_headers_entry_holds_its_address_or_the_offset_for_its_get() {
    const FAR_OFFSET: u64 = 0xfe_dcba_9876_5432;
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::matching());
    pair.target.append(pair.entry().with_ptl_list(PortalList::OVERFLOW).with_manage_local(true));
    let rendezvous = (pair.put(9000).with_opcode(DmaOpcode::RENDEZVOUS_PUT))
        .with_eager_length(100)
        .with_use_offset_for_get(true);
    for put in [rendezvous, pair.put(8)] {
        pair.initiator.run(put.with_remote_offset(FAR_OFFSET));
    }
    let second_address = pair.target.memory.address().0 + 100;
    assert_eq!(pair.portal.unexpected_places().unwrap(), [FAR_OFFSET, second_address]);
    assert_eq!(pair.portal.status().unwrap().allocated_entries, 3);
}

#[test]
fn a_disabled_portal_is_left_to_software_only_with_its_drop_count() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    assert_eq!(pair.portal.leave_to_software(0).unwrap(), PortalState::ENABLED);
    pair.target.set_state(&pair.portal, PortalState::DISABLED, 0);
    pair.initiator.run(pair.put(8));
    assert_eq!(pair.portal.leave_to_software(0).unwrap(), PortalState::DISABLED);
    assert_eq!(pair.portal.leave_to_software(1).unwrap(), PortalState::SOFTWARE_MANAGED);
    assert_eq!(pair.portal.status().unwrap().drop_count, 0);
}

#[test]
fn a_request_waits_while_the_matching_engines_have_no_credits() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let (bar, credits) = (pair.target.device.bus().bar.clone(), list_engine::CREDITS);
    let usual = pair.target.register(credits);
    bar.write(credits.offset(), usual.with_rrq_cdts(0).words()[0]);
    let put = pair.put(8);
    assert!(pair.initiator.send(|ring| ring.push_dma(put)).is_empty());
    bar.write(credits.offset(), usual.words()[0]);
    pair.fabric.run_for(SETTLE);
    assert_eq!(only(&pair.initiator.take_events()).return_code(), ReturnCode::OK);
}
