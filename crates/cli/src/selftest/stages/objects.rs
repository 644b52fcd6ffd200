//! The stages that make objects, and give them work that never leaves the NIC.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use huygens_bus::{DmaAccess, PAGE_BYTES};
use huygens_cassini::CountingEventOpcode;
use huygens_cassini::bar::CountingDoorbell;
use huygens_cassini::command::CountingEventCommand;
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
            count_to_three(rig).context("a counting event")?;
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
        "portals were enabled and given entries, a counting event triggered, and a bad command got {code}, twice over"
    )))
}

/// Counts by doorbell and by command, up to the threshold of a triggered event.
fn count_to_three(rig: &mut Rig<'_>) -> anyhow::Result<()> {
    let device = rig.device()?;
    let group = device.create_group()?;
    let mut channel = Channel::triggered(&group, rig.network, &rig.recorder)?;
    let counter = group.create_counting_event()?;
    let command = CountingEventCommand::new().with_ct(counter.id()).with_trig_ct(counter.id());
    let alarm = command
        .with_opcode(CountingEventOpcode::TRIG_EVENT)
        .with_threshold(3)
        .with_eq(channel.event_queue().id());
    let add =
        command.with_opcode(CountingEventOpcode::INC).with_set_ct_success(true).with_ct_success(1);
    counter.ring(CountingDoorbell::AddSuccesses, 2);
    let events = channel.exchange(1, |ring| {
        ring.push_counting_event(alarm)?;
        ring.push_counting_event(add)
    })?;
    ensure!(
        matches!(events[..], [Event::TriggeredShort(event)] if event.threshold() == 3),
        "it gave {events:?}, and no triggered event"
    );
    let copy =
        device.bus().scheduler.poll_for(Duration::from_secs(1), || counter.take_write_back());
    let successes = copy.context("it was not written back")?.ct_success();
    ensure!(successes == 3, "it was written back as {successes}, not 3");
    Ok(())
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
