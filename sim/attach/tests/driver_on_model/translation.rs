//! Address contexts, page tables, and the cache that goes stale without an invalidation.

use std::sync::atomic::Ordering::Relaxed;

use huygens_bus::{DmaAccess, Memory, PAGE_BYTES};
use huygens_cassini::csr::translation_unit::{self as unit, TranslationCommand};
use huygens_cassini::csr::{errors, telemetry};
use huygens_cassini::{Chip, Layout, NicAddress, ReturnCode, TranslationOpcode};
use huygens_driver::{AddressContext, Mapping, PortalOptions, Translation};

use crate::rig::{Pair, TARGET, assert_holds, contents, load, map_random};
use crate::taps::{Ledger, StoreLog, changing_stores, is_within};

const HUGE_PAGE: usize = 2 << 20;
const WORKED_WINDOW: Translation =
    Translation::PageTables { window: 0x40_0000_0000..0x40_4000_0000 };

fn map_zeros(context: &AddressContext, bytes: usize) -> Mapping {
    context.map(Memory::zeroed(bytes).unwrap(), DmaAccess::ReadWrite).unwrap()
}

/// Puts to the last bytes of a mapping, replaces it with other memory at the same address while
/// the old memory stays on the bus, and puts again. Says whether each got the second put.
fn replace_mapping(bytes: usize, invalidates: bool) -> [bool; 2] {
    let (mut pair, ()) = Pair::wrapping(TARGET, |bus| {
        let tap = move |offset, value| {
            let is_invalidation = is_within(unit::COMMANDS.info(), offset)
                && TranslationCommand::from_words(&[value]).cmd()
                    == TranslationOpcode::INVALIDATE_PAGES;
            Some(if is_invalidation && !invalidates { 0 } else { value })
        };
        (changing_stores(bus, tap), ())
    });
    let elsewhere = pair.target.group.create_context(&Translation::PassThrough).unwrap();
    let first = map_zeros(&pair.target.context, bytes);
    let (address, memory) = (first.address(), first.memory().clone());
    pair.unlink();
    pair.target.append(pair.entry_over(&first));
    let put = pair.put(4).with_remote_offset(bytes as u64 - 8);
    assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::OK);
    drop(first);
    let old = elsewhere.map(memory, DmaAccess::ReadWrite).unwrap();
    let new = map_zeros(&pair.target.context, bytes);
    assert_eq!(new.address(), address);
    let put = put.with_remote_offset(bytes as u64 - 4);
    assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::OK);
    [old, new].map(|mapping| load(&mapping, bytes - 4, 4) == load(&pair.initiator.memory, 0, 4))
}

#[test]
fn a_put_reaches_the_old_page_exactly_when_the_invalidation_is_left_out() {
    for bytes in [PAGE_BYTES, 37 * PAGE_BYTES, HUGE_PAGE] {
        assert_eq!(replace_mapping(bytes, true), [false, true], "{bytes}");
        assert_eq!(replace_mapping(bytes, false), [true, false], "{bytes}");
    }
}

#[test]
fn every_page_of_a_dropped_mapping_is_absent_and_its_neighbours_stay() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::default());
    let [before, dropped, _after] =
        [3, 1, 3].map(|pages| pair.target.map(211 * pages * PAGE_BYTES / 3));
    let pages = |mapping: &Mapping| mapping.memory().len().div_ceil(PAGE_BYTES);
    let (gone, total) =
        (pages(&before)..pages(&before) + pages(&dropped), 2 * pages(&before) + pages(&dropped));
    let entry = pair.entry_over(&before).with_length(1 << 30).with_event_comm_disable(true);
    pair.target.append(entry);
    let mut absent_pages = || -> Vec<usize> {
        let is_absent = |&page: &usize| {
            let get = pair.get(1).with_remote_offset((page * PAGE_BYTES) as u64);
            pair.initiator.run(get).return_code() == ReturnCode::NO_TRANSLATION
        };
        (0..total).filter(is_absent).collect()
    };
    assert_eq!(absent_pages().len(), 0);
    drop(dropped);
    assert_eq!(absent_pages(), gone.collect::<Vec<_>>());
}

#[test]
fn a_large_mapping_uses_huge_pages_and_small_ones_for_its_tail() {
    let mut pair = Pair::new(Chip::Cassini2, PortalOptions::default());
    let bytes = 2 * HUGE_PAGE + 2 * PAGE_BYTES + 1;
    let (source, sink) = (pair.initiator.map(bytes), pair.target.map(bytes));
    pair.target.append(pair.entry_over(&sink));
    let put = pair.put(bytes).with_local_addr(source.address());
    assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::OK);
    assert_holds(&sink, &contents(&source));
    for node in [&pair.initiator, &pair.target] {
        assert_eq!(node.count(telemetry::TRANSLATION_MISSES), 2 + 3);
    }
}

#[test]
fn memory_that_starts_inside_a_page_is_reached_at_its_own_address() {
    for translation in [Translation::PassThrough, Translation::page_tables()] {
        let mut pair = Pair::new(Chip::Cassini1, PortalOptions::default());
        let context = pair.target.group.create_context(&translation).unwrap();
        let part = pair.target.memory.memory().part(4001, 9000).unwrap();
        let part = context.map(part, DmaAccess::ReadWrite).unwrap();
        pair.target.append(pair.entry_over(&part));
        let [here, mut there] = pair.memories();
        assert_eq!(pair.initiator.run(pair.put(9000)).return_code(), ReturnCode::OK);
        there[4001..][..9000].copy_from_slice(&here[..9000]);
        assert_holds(&pair.target.memory, &there);
    }
}

#[test]
fn pass_through_walks_no_table_and_only_the_iommu_stops_it() {
    let mut pair = Pair::new(Chip::Cassini1, PortalOptions::default());
    let [source, sink] = [&pair.initiator, &pair.target].map(|node| {
        map_random(
            &node.device,
            &node.group.create_context(&Translation::PassThrough).unwrap(),
            9000,
        )
    });
    pair.target.append(pair.entry_over(&sink));
    let put =
        pair.put(9000).with_lac(source.context().local_id()).with_local_addr(source.address());
    assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::OK);
    assert_holds(&sink, &contents(&source));
    assert_eq!(pair.initiator.count(telemetry::TRANSLATION_MISSES), 0);
    assert_eq!(pair.target.count(telemetry::TRANSLATION_MISSES), 0);

    let _context = sink.context().clone();
    drop(sink);
    assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::PCIE_UNSUCCESS_CMPL);
    assert_eq!(pair.target.take_flags(), [errors::DATA_ACCESS_FAILED]);
}

#[test]
fn a_pass_through_context_is_programmed_with_the_worked_words() {
    let pair = Pair::with_window(Chip::Cassini1);
    let _context = pair.target.group.create_context(&Translation::PassThrough).unwrap();
    for context in [2_usize, 1023] {
        let entry = pair.target.register(unit::CONTEXTS.at(context));
        assert_eq!(entry.words(), [0, 0x01ff_ffff_ffff_f000, 0, 0xe000_0000_0000_0000]);
    }
}

#[test]
fn page_tables_are_programmed_with_the_worked_words() {
    let (pair, ledger) = Pair::wrapping(TARGET, Ledger::watching);
    let context = pair.target.group.create_context(&WORKED_WINDOW).unwrap();
    let _below = map_zeros(&context, 0x1234_5000);
    let page = map_zeros(&context, PAGE_BYTES);
    assert_eq!(page.address(), NicAddress(0x40_1234_5000));

    let entry = pair.target.register(unit::CONTEXTS.at(2_usize)).with_idx_salt(0).with_ptn_salt(0);
    assert_eq!(entry.words()[1..], [0x4000_0000, 0x40_0000_0000, 0xa093_1000_0000_0000]);
    let mapped = ledger.mapped();
    let split = |entry: u64| (entry >> 57 << 57, entry << 7 >> 7);
    let (flags, table) = split(mapped[&entry.words()[0]].words()[145].load(Relaxed));
    assert_eq!(flags, 0x1600_0000_0000_0000);
    let (flags, leaf) = split(mapped[&table].words()[325].load(Relaxed));
    assert_eq!((flags, mapped[&leaf].as_ptr()), (0x1e00_0000_0000_0000, page.memory().as_ptr()));
}

#[test]
fn invalidations_are_programmed_with_the_worked_words() {
    let (pair, log) = Pair::wrapping(TARGET, |bus| {
        StoreLog::watching(bus, |offset| is_within(unit::COMMANDS.info(), offset))
    });
    let create = || pair.target.group.create_context(&WORKED_WINDOW).unwrap();
    let [.., context]: [_; 4] = std::array::from_fn(|_| create());
    let invalidations_by = |action: &mut dyn FnMut()| {
        log.take();
        action();
        let words = log.take().into_iter().map(|(_, word)| word);
        words.filter(|word| word >> 62 == 1).collect::<Vec<_>>()
    };
    for (below, bytes, word) in [
        (0x1234_5000, PAGE_BYTES, 0x4000_0040_1234_5005),
        (0x1220_0000, HUGE_PAGE, 0x4000_0040_122f_f805),
    ] {
        let _below = map_zeros(&context, below);
        assert_eq!(invalidations_by(&mut || drop(map_zeros(&context, bytes))), [word]);
    }
    let mut context = Some(context);
    // Cassini 1 needs it both before and after the context's bus requests are disabled.
    assert_eq!(invalidations_by(&mut || context = None), [0x40ff_ffff_ffff_f805; 2]);
}
