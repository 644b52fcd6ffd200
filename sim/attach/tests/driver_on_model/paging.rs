//! Page tables that are filled when the NIC asks.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use huygens_bus::{DmaAccess, Memory, PAGE_BYTES};
use huygens_cassini::csr::management::{REVISION, Revision};
use huygens_cassini::csr::{errors, translation_unit as unit};
use huygens_cassini::translation::{PAGE_REQUEST_SLOTS, PAGE_SHIFT};
use huygens_cassini::{Chip, Layout, ReturnCode};
use huygens_driver::{Mapping, Translation};

use crate::rig::{
    INITIATOR, Node, Pair, SETTLE, TARGET, assert_holds, contents, load, map_random, only,
};
use crate::taps::{Ledger, StoreLog, changing_loads, changing_stores};

const HUGE_PAGE: usize = 2 << 20;

fn map_paged(node: &Node, bytes: usize) -> Mapping {
    map_random(&node.device, &node.group.create_context(&Translation::on_demand()).unwrap(), bytes)
}

/// Replaces the target's list entry with one that starts at `sink` and runs far beyond it.
fn expose(pair: &mut Pair, sink: &Mapping) {
    pair.unlink();
    pair.target.append(pair.entry_over(sink).with_length(1 << 30).with_event_comm_disable(true));
}

#[test]
fn memory_is_pinned_only_where_the_nic_has_touched_it() {
    let (mut pair, ledger) = Pair::wrapping(TARGET, Ledger::watching);
    let sink = map_paged(&pair.target, 3 * HUGE_PAGE);
    expose(&mut pair, &sink);
    let (before, _context) = (ledger.mapped(), sink.context().clone());
    let newly_pinned = || -> Vec<_> {
        let new = ledger.mapped().into_iter().filter(|(address, _)| !before.contains_key(address));
        new.map(|(_, memory)| (memory.as_ptr(), memory.len())).collect()
    };
    assert!(before.values().all(|memory| memory.as_ptr() != sink.memory().as_ptr()));

    let put = pair.put(100).with_remote_offset(HUGE_PAGE as u64 + 5000);
    assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::OK);
    assert_eq!(load(&sink, HUGE_PAGE + 5000, 100), load(&pair.initiator.memory, 0, 100));
    let middle = sink.memory().part(HUGE_PAGE, HUGE_PAGE).unwrap();
    assert_eq!(newly_pinned(), [(middle.as_ptr(), HUGE_PAGE)]);
    assert_eq!(pair.target.take_flags(), []);

    drop(sink);
    assert_eq!(newly_pinned(), []);
    assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::PAGE_REQ_ERROR);
}

#[test]
fn ragged_memory_is_paged_in_at_both_ends_of_a_transfer_whatever_the_hosts_do() {
    for (chip, hesitation) in [(Chip::Cassini1, 0), (Chip::Cassini2, 40)] {
        let mut pair = Pair::with_window(chip);
        let bytes = HUGE_PAGE + 9000;
        let [source, sink] = [&pair.initiator, &pair.target].map(|node| {
            let whole = map_paged(node, bytes + PAGE_BYTES);
            let part = whole.memory().part(4001, bytes).unwrap();
            whole.context().map(part, DmaAccess::ReadWrite).unwrap()
        });
        expose(&mut pair, &sink);
        for node in [INITIATOR, TARGET] {
            pair.fabric.set_hesitation(node, hesitation);
        }
        let put =
            pair.put(bytes).with_lac(source.context().local_id()).with_local_addr(source.address());
        assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::OK);
        assert_holds(&sink, &contents(&source));
    }
}

#[test]
fn each_refusal_fails_one_packet_and_the_ring_wraps() {
    let (mut pair, answers) = Pair::wrapping(TARGET, |bus| {
        StoreLog::watching(bus, |offset| offset == unit::PAGE_ANSWER.offset())
    });
    let sink = map_paged(&pair.target, PAGE_BYTES);
    expose(&mut pair, &sink);
    let beyond = pair.put(8).with_remote_offset(PAGE_BYTES as u64);
    for _ in 0..PAGE_REQUEST_SLOTS + 3 {
        assert_eq!(pair.initiator.run(beyond).return_code(), ReturnCode::PAGE_REQ_ERROR);
        assert_eq!(answers.take(), [(unit::PAGE_ANSWER.offset(), 1 << 16)]);
    }
    assert_eq!(pair.target.take_flags(), [errors::PAGE_REQUEST_REFUSED]);
    let next = sink.context().map(Memory::zeroed(8).unwrap(), DmaAccess::ReadWrite).unwrap();
    assert_eq!(pair.initiator.run(beyond).return_code(), ReturnCode::OK);
    assert_holds(&next, &load(&pair.initiator.memory, 0, 8));
}

#[test]
fn a_packet_waits_for_the_answer_and_a_second_answer_is_flagged() {
    let is_muted = Arc::new(AtomicBool::new(true));
    let (mut pair, ()) = Pair::wrapping(TARGET, |bus| {
        let is_muted = Arc::clone(&is_muted);
        let tap = move |offset, value| {
            (offset != unit::PAGE_ANSWER.offset() || !is_muted.load(Relaxed)).then_some(value)
        };
        (changing_stores(bus, tap), ())
    });
    let sink = map_paged(&pair.target, PAGE_BYTES);
    expose(&mut pair, &sink);
    let beyond = pair.put(8).with_remote_offset(PAGE_BYTES as u64);
    assert_eq!(pair.initiator.send(|ring| ring.push_dma(beyond)).len(), 0);
    let request = pair.target.register(unit::PAGE_REQUESTS.at(0_usize));
    assert!(request.valid() && request.w() && !request.r());
    assert_eq!(request.addr(), (sink.address().0 >> PAGE_SHIFT) + 1);
    assert!(!pair.target.register(unit::PAGE_REQUESTS.at(1_usize)).valid());

    is_muted.store(false, Relaxed);
    let bar = Arc::clone(&pair.target.device.bus().bar);
    bar.write(unit::PAGE_ANSWER.offset(), 1 << 16);
    assert_eq!(only(&pair.initiator.take_events()).return_code(), ReturnCode::PAGE_REQ_ERROR);
    assert_eq!(pair.target.take_flags(), [errors::PAGE_REQUEST_REFUSED]);
    bar.write(unit::PAGE_ANSWER.offset(), 0);
    assert_eq!(pair.target.take_flags(), [errors::UNEXPECTED_PAGE_ANSWER]);
}

/// The chore runs inside the unmapping's waits, so it would deadlock on a lock that those hold.
#[test]
fn pages_are_served_while_another_mapping_is_being_removed() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let sink = map_paged(&pair.target, 4 * HUGE_PAGE);
    let other = sink.context().map(Memory::zeroed(8).unwrap(), DmaAccess::Read).unwrap();
    expose(&mut pair, &sink);
    pair.fabric.set_hesitation(TARGET, 100);
    for part in 0..4 {
        let put = pair.put(8).with_remote_offset(part * HUGE_PAGE as u64);
        assert_eq!(pair.initiator.send(|ring| ring.push_dma(put)).len(), 0);
    }
    pair.fabric.set_hesitation(TARGET, 0);
    let has_landed = |part| load(&sink, part * HUGE_PAGE, 8) == load(&pair.initiator.memory, 0, 8);
    drop(other);
    assert!(has_landed(0) && !has_landed(3), "requests came during both waits");
    pair.fabric.run_for(SETTLE);
    assert!(has_landed(3));
}

#[test]
fn it_is_refused_on_the_first_stepping() {
    let (pair, ()) = Pair::wrapping(TARGET, |bus| {
        let tap = |offset, value| {
            let first = Revision::from_words(&[value]).with_rev(1).words()[0];
            if offset == REVISION.offset() { first } else { value }
        };
        (changing_loads(bus, tap), ())
    });
    let error = pair.target.group.create_context(&Translation::on_demand()).unwrap_err();
    assert!(error.to_string().contains("Cassini 1.0 has no on-demand paging"), "{error}");
}
