//! The warm reset, and the writing of all RAM that must follow it.

use std::time::Duration;

use huygens_cassini::Chip;
use huygens_cassini::csr::portal_lookup::EndpointKey;
use huygens_cassini::csr::{
    self, command_queues, event_engine, list_engine, management, outbound_engine, portal_lookup,
    translation_unit,
};

use crate::Error;
use crate::hardware::Hardware;

const BLOCK_START: Duration = Duration::from_secs(1);
/// No entry that is filled has more words.
const ZEROS: [u64; 8] = [0; 8];

pub(super) fn warm_reset(hardware: &Hardware) -> Result<(), Error> {
    let registers = &hardware.registers;
    registers.modify(management::RESET, |reset| reset.with_warm_reset(true));
    // The event engine starts scanning this table as soon as it leaves reset.
    registers.write_each(event_engine::COMBINING_OWNER, |zero| zero);
    registers.modify(management::RESET, |reset| reset.with_warm_reset(false));
    registers.flush();

    hardware.wait_for_register(translation_unit::INIT_DONE, BLOCK_START, |status| {
        status.tag_init_done() && status.anchor_init_done() && status.prb_init_done()
    })?;
    hardware.wait_for_register(command_queues::INIT_DONE, BLOCK_START, |status| {
        status.cq_init_done() && status.tou_init_done()
    })?;
    hardware.wait_for_register(list_engine::INIT_DONE, BLOCK_START, |status| {
        status.ptlte_init_done() && status.free_mask_init_done() == 0b1111
    })?;
    hardware.wait_for_register(
        outbound_engine::INIT_DONE,
        BLOCK_START,
        outbound_engine::InitDone::init_done,
    )?;
    hardware.wait_for_register(portal_lookup::INIT_DONE, BLOCK_START, |status| {
        status.init_done() && !status.warm_reset()
    })?;
    hardware.wait_for_register(event_engine::INIT_DONE, BLOCK_START, |status| {
        status.init_done() && !status.warm_reset()
    })
}

pub(super) fn fill_tables(hardware: &Hardware) {
    let registers = &hardware.registers;
    for table in csr::ram::zero_filled(hardware.chip()).map(csr::CatalogIndex::info) {
        registers.fill(table, &ZEROS[..table.layout.words]);
    }

    // An entry of a lookup list is written by giving it a key, which also makes it valid.
    let invalidate_all = || {
        for list in [
            portal_lookup::ETHERNET_INVALIDATE,
            portal_lookup::NETWORK_INVALIDATE,
            portal_lookup::ENDPOINT_INVALIDATE,
        ] {
            registers.write_each(list, |entry| entry.with_invalidate(true));
        }
    };
    invalidate_all();
    registers.write_each(portal_lookup::ETHERNET_X, |zero| zero);
    registers.fill(portal_lookup::ETHERNET_Y.info(), &[0x0fff_ffff_ffff_ffff; 4]);
    registers.write_each(portal_lookup::NETWORK_X, |zero| zero);
    registers.write_each(portal_lookup::NETWORK_Y, |key| key.with_vni(u16::MAX));
    registers.write_each(portal_lookup::ENDPOINT_X, |zero| zero);
    registers.write_each(portal_lookup::ENDPOINT_Y, EndpointKey::inverted);
    invalidate_all();

    if hardware.chip() == Chip::Cassini1 {
        // Erratum 3248.
        registers.read(command_queues::COUNTING_EVENT_WRITE_BACK);
    }
}
