//! Contexts that the IOMMU translates, and the device's cache of its answers.

use std::time::Duration;

use huygens_bus::{BusError, DmaAccess, Memory, PAGE_BYTES};
use huygens_cassini::csr::translation_unit::CONTEXTS;
use huygens_cassini::csr::{errors, management, telemetry};
use huygens_cassini::{Chip, Layout, ReturnCode};
use huygens_driver::{AddressContext, Error, Mapping, PortalOptions, Translation};

use crate::rig::{Node, Pair, TARGET, assert_holds, contents, load, map_random, only, store};
use crate::taps::Ledger;

fn ats_context(node: &Node) -> AddressContext {
    node.group.create_context(&Translation::Ats).unwrap()
}

/// The target exposes `bytes` of an ATS context.
fn exposing(bytes: usize) -> (Pair, Mapping) {
    let mut pair = Pair::new(Chip::Cassini2, PortalOptions::default());
    let sink = map_random(&pair.target.device, &ats_context(&pair.target), bytes);
    pair.target.append(pair.entry_over(&sink).with_event_comm_disable(true));
    (pair, sink)
}

fn snapshot(memory: &Memory) -> Vec<u8> {
    let mut bytes = vec![0; memory.len()];
    memory.bytes(0, memory.len()).unwrap().copy_to(&mut bytes);
    bytes
}

/// Unmaps the target of a put that is landing, and whose pages the NIC has cached. Gives the
/// put's code, and whether the memory changed after the unmapping had returned.
fn unmap_under_traffic(hesitation: u32, invalidates: bool) -> (ReturnCode, bool) {
    const BYTES: usize = 3 << 20;
    let (mut pair, sink) = exposing(BYTES);
    let source = pair.initiator.map(BYTES);
    let put = pair.put(BYTES).with_local_addr(source.address());
    assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::OK);
    store(&sink, 0, &vec![0; BYTES]);
    if !invalidates {
        pair.fabric.omit_invalidations(TARGET);
    }
    pair.fabric.set_hesitation(TARGET, hesitation);
    pair.initiator.transmit.push_dma(put).unwrap();
    pair.initiator.transmit.launch();
    let has_begun = || (load(&sink, 0, 8) != [0; 8]).then_some(());
    pair.target.device.bus().scheduler.poll_for(Duration::from_secs(1), has_begun).unwrap();

    let (memory, _context) = (sink.memory().clone(), sink.context().clone());
    drop(sink);
    let when_unmapped = snapshot(&memory);
    assert_eq!(when_unmapped[BYTES - 8..], [0; 8], "the put has not ended");
    let code = only(&pair.initiator.take_events()).return_code();
    (code, snapshot(&memory) != when_unmapped)
}

#[test]
fn no_write_gets_through_once_the_invalidation_has_completed() {
    for hesitation in [0, 20, 50, 70] {
        assert_eq!(unmap_under_traffic(hesitation, true), (ReturnCode::PAGE_REQ_ERROR, false));
    }
}

#[test]
fn without_the_invalidation_the_write_gets_through() {
    for hesitation in [0, 50] {
        assert_eq!(unmap_under_traffic(hesitation, false), (ReturnCode::OK, true));
    }
}

#[test]
fn a_stale_translation_reaches_the_old_page_even_when_nobody_else_holds_it() {
    let (mut pair, sink) = exposing(PAGE_BYTES);
    assert_eq!(pair.initiator.run(pair.put(8)).return_code(), ReturnCode::OK);
    let (old, _context) = (contents(&sink), sink.context().clone());
    pair.fabric.omit_invalidations(TARGET);
    drop(sink);
    assert_eq!(pair.initiator.run(pair.get(PAGE_BYTES)).return_code(), ReturnCode::OK);
    assert_eq!(load(&pair.initiator.memory, 0, PAGE_BYTES), old);
}

#[test]
fn commands_carry_the_processs_addresses_and_each_page_is_asked_for_once() {
    let bytes = 5 * PAGE_BYTES + 1;
    let (mut pair, sink) = exposing(bytes);
    let source = map_random(&pair.initiator.device, &ats_context(&pair.initiator), bytes);
    assert_eq!(source.address().0, source.memory().as_ptr().addr().get() as u64);
    let put =
        pair.put(bytes).with_lac(source.context().local_id()).with_local_addr(source.address());
    for _ in 0..2 {
        assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::OK);
        assert_holds(&sink, &contents(&source));
        for node in [&pair.initiator, &pair.target] {
            assert_eq!(node.count(telemetry::TRANSLATION_MISSES), 6);
        }
    }
}

#[test]
fn memory_that_is_shared_under_another_pasid_is_refused() {
    let (mut pair, sink) = exposing(PAGE_BYTES);
    assert_eq!(pair.initiator.run(pair.put(8)).return_code(), ReturnCode::OK);
    let (other, entry) = (ats_context(&pair.target), pair.entry_over(&sink));
    pair.unlink();
    pair.target.append(entry.with_lac(other.local_id()));
    assert_eq!(pair.initiator.run(pair.put(8)).return_code(), ReturnCode::PAGE_REQ_ERROR);
    assert_eq!(pair.target.take_flags(), [errors::PAGE_REQUEST_REFUSED]);
}

#[test]
fn a_pasid_that_is_not_bound_and_an_absent_page_without_paging_have_their_own_codes() {
    let (mut pair, _sink) = exposing(PAGE_BYTES);
    let (bar, entry) = (pair.target.device.bus().bar.clone(), CONTEXTS.at(2_usize));
    bar.write(entry.offset().word(3), pair.target.register(entry).with_odp_en(false).words()[3]);
    assert_eq!(pair.initiator.run(pair.put(8)).return_code(), ReturnCode::NO_TRANSLATION);
    let twin = management::BUS_CONTEXTS.at(2_usize);
    bar.write(twin.offset(), pair.target.register(twin).with_pasid(77).words()[0]);
    assert_eq!(pair.initiator.run(pair.put(8)).return_code(), ReturnCode::ATS_ERROR);
}

#[test]
fn mappings_that_share_a_page_keep_their_own_rights_and_lifetimes() {
    let mut pair = Pair::new(Chip::Cassini2, PortalOptions::default());
    let (context, page) = (ats_context(&pair.target), Memory::zeroed(PAGE_BYTES).unwrap());
    let readable = context.map(page.part(0, 64).unwrap(), DmaAccess::Read).unwrap();
    pair.target.append(pair.entry_over(&readable).with_length(128));
    let (first, second, get) = (pair.put(8), pair.put(8).with_remote_offset(64), pair.get(8));
    let mut run = |command| pair.initiator.run(command).return_code();
    assert_eq!(run(first), ReturnCode::PAGE_PERM_ERROR);
    let writable = context.map(page.part(64, 64).unwrap(), DmaAccess::ReadWrite).unwrap();
    assert_eq!([run(first), run(second)], [ReturnCode::PCIE_UNSUCCESS_CMPL, ReturnCode::OK]);
    drop(writable);
    assert_eq!([run(second), run(get)], [ReturnCode::PAGE_PERM_ERROR, ReturnCode::OK]);
}

#[test]
fn it_is_refused_with_the_reason() {
    let refusal = |pair: &Pair| pair.target.group.create_context(&Translation::Ats).unwrap_err();
    let error = refusal(&Pair::with_window(Chip::Cassini1));
    assert!(error.to_string().contains("ATS on Cassini 1"), "{error}");
    let error = refusal(&Pair::wrapping(TARGET, Ledger::watching).0);
    assert!(matches!(error, Error::Bus(BusError::NoTranslationServices)), "{error}");
}

#[test]
fn nothing_more_is_mapped_once_addresses_must_not_be_reused() {
    let (pair, sink) = exposing(PAGE_BYTES);
    pair.target.device.stop_reuse();
    let error = sink.context().map(sink.memory().clone(), DmaAccess::Read).unwrap_err();
    assert!(matches!(error, Error::TranslationUnavailable(_)), "{error}");
}
