//! The stages that make objects, and give them work that never leaves the NIC.

use anyhow::{Context, bail, ensure};
use huygens_bus::{DmaAccess, PAGE_BYTES};
use huygens_cassini::csr::telemetry::{
    EVENTS, INVALIDATIONS, TARGET_COMMANDS, TRANSLATION_MISSES, TRANSMIT_COMMAND_FAILURES,
};
use huygens_cassini::event::Event;
use huygens_driver::{EventQueueOptions, PortalOptions, Translation};

use crate::selftest::rig::Rig;
use crate::selftest::station::{Channel, Station};
use crate::selftest::verdict::Verdict;

/// The first word of a command with a type and an opcode that do not go together.
const NO_COMMAND: u64 = 0xf1;

pub(super) fn queues(rig: &mut Rig<'_>) -> anyhow::Result<Verdict> {
    let mut round = |which| {
        let counters = [TARGET_COMMANDS, EVENTS, TRANSMIT_COMMAND_FAILURES];
        let outcome = rig.counting(&counters, |rig| {
            let mut station = Station::open(&rig.device()?, rig.network, &rig.recorder)?;
            match station.transmit.exchange(1, |ring| ring.push_words(&[NO_COMMAND]))?[..] {
                [Event::CommandFailure(failure)] => Ok(failure.return_code()),
                ref other => bail!("a bad command gave {other:?}, and no command failure"),
            }
        });
        outcome.context(which)
    };
    round("with new objects")?;
    let code = round("with objects that were destroyed and made again")?;
    Ok(Verdict::pass(format!(
        "portals were enabled and given entries, and a bad command got {code}, twice over"
    )))
}

/// Puts an event queue behind page tables, and then another at the same address in other memory.
pub(super) fn page_tables(rig: &mut Rig<'_>) -> anyhow::Result<Verdict> {
    let device = rig.device()?;
    let group = device.create_group()?;
    let (translated, direct) = (
        group.create_context(&Translation::page_tables())?,
        group.create_context(&Translation::PassThrough)?,
    );
    let take_event = |rig: &mut Rig<'_>| {
        let events =
            group.create_event_queue_in(&translated, &EventQueueOptions::with_blocks(8))?;
        let mut lists = Channel::target(&group, events, &rig.recorder)?;
        lists.open_portal(&group, PortalOptions::default()).map(drop)
    };
    rig.counting(&[TRANSLATION_MISSES, INVALIDATIONS], take_event)?;
    // It gets the bus address that the first queue had, and so whatever a stale translation sends.
    let trap = direct.map(device.allocate_memory(PAGE_BYTES)?, DmaAccess::ReadWrite)?;
    rig.recorder.inbox(trap.memory());
    let second = take_event(rig);
    let caught = Station::words_of(&trap, 0..PAGE_BYTES, &rig.recorder);
    ensure!(
        caught.iter().all(|&word| word == 0),
        "an event went through a translation that had been invalidated"
    );
    second?;
    Ok(Verdict::pass(
        "events arrived through page tables, and in the new page after an invalidation",
    ))
}
