//! Commands and doorbells that a queue cannot run.

use std::sync::atomic::Ordering::Relaxed;

use huygens_cassini::bar::BarOffset;
use huygens_cassini::command::{InlinePutCommand, SetStateCommand};
use huygens_cassini::csr::{command_queues, errors, telemetry};
use huygens_cassini::event::{CommandFailureEvent, Event};
use huygens_cassini::{
    Chip, CommandQueueId, CountingEventId, LocalContextId, LocalProfileId, PortalState, ReturnCode,
    TransmitQueueId,
};
use huygens_driver::rings::{CommandRing, QueuePair};
use huygens_driver::{Error, EventQueueOptions, PortalOptions};

use crate::rig::{INITIATOR, Pair, Pushed, SETTLE, assert_holds, only};
use crate::taps::Ledger;

const FIRST_QUEUE: BarOffset =
    BarOffset::launch_page(CommandQueueId::Transmit(TransmitQueueId::ZERO));

type Push<'a> = &'a dyn Fn(&mut CommandRing) -> Pushed;

#[track_caller]
fn failure_in(events: &[Event]) -> CommandFailureEvent {
    let Event::CommandFailure(failure) = only(events) else { panic!("{events:?}") };
    failure
}

#[test]
fn a_bad_transmit_command_stops_its_queue_and_nothing_is_sent() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let stranger = pair.initiator.device.create_group().unwrap();
    let (foreign, _ring) = stranger.create_event_queue(&EventQueueOptions::with_blocks(1)).unwrap();
    let (put, entry, [_, there]) = (pair.put(8), pair.entry(), pair.memories());
    let (invalid, forbidden) = (ReturnCode::CMD_INVALID_ARG, ReturnCode::PERM_VIOLATION);
    let cases: [(Push<'_>, _); 8] = [
        (&|ring| ring.push_words(&[0xf1]), ReturnCode::OP_VIOLATION),
        (&|ring| ring.push_list(entry), ReturnCode::OP_VIOLATION),
        (&|ring| ring.push_words(&[0x11]), invalid),
        (&|ring| ring.push_inline_put(InlinePutCommand::new(), &[0; 193]), invalid),
        (&|ring| ring.push_dma(put.with_eq(foreign.id())), forbidden),
        (&|ring| ring.push_dma(put.with_ct(CountingEventId::wrapping(1))), forbidden),
        (&|ring| ring.push_dma(put.with_lac(LocalContextId::wrapping(7))), forbidden),
        (&|ring| ring.push_profile_change(LocalProfileId::wrapping(9)), forbidden),
    ];
    let node = &mut pair.initiator;
    for (push, code) in cases {
        node.transmit =
            node.group.create_transmit_queue(64, &node.profile, Some(&node.queue)).unwrap();
        let failure = failure_in(&node.send(|ring| push(ring).and(ring.push_dma(put))));
        assert_eq!(
            (failure.return_code(), failure.is_target(), failure.fail_loc()),
            (code, false, 4)
        );
        assert_eq!(node.transmit.failure(), Some(code));
        assert_eq!(node.send(|ring| ring.push_dma(put)), []);
    }
    assert_eq!(node.count(telemetry::TRANSMIT_COMMAND_FAILURES), 8);
    assert_eq!(pair.take_requests(), []);
    assert_holds(&pair.target.memory, &there);
}

#[test]
fn a_bad_target_command_stops_its_queue() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let stranger = pair.target.device.create_group().unwrap();
    let foreign = stranger.create_portal(None, &PortalOptions::default()).unwrap();
    let (put, entry) = (pair.put(8), pair.entry());
    let reset = SetStateCommand::new().with_ptlte_index(pair.portal.id());
    let enable = reset.with_ptlte_state(PortalState::ENABLED);
    let forbidden = ReturnCode::PERM_VIOLATION;
    let cases: [(Push<'_>, _); 5] = [
        (&|ring| ring.push_dma(put), ReturnCode::OP_VIOLATION),
        (&|ring| ring.push_set_state(reset), ReturnCode::CMD_INVALID_ARG),
        (&|ring| ring.push_set_state(enable.with_ptlte_index(foreign.id())), forbidden),
        (&|ring| ring.push_list(entry.with_ptlte_index(foreign.id())), forbidden),
        (&|ring| ring.push_list(entry.with_lac(LocalContextId::wrapping(7))), forbidden),
    ];
    let group = &pair.target.group;
    for (push, code) in cases {
        let (queue, events) = group.create_event_queue(&EventQueueOptions::with_blocks(8)).unwrap();
        let mut queues =
            QueuePair::new(group.create_target_queue(64, Some(&queue)).unwrap(), events);
        for _ in 0..2 {
            let outcome = queues.execute(group.device(), SETTLE, push);
            assert!(
                matches!(outcome, Err(Error::CommandFailed(got)) if got == code),
                "{outcome:?}"
            );
        }
    }
    assert_eq!(pair.target.count(telemetry::TARGET_COMMAND_FAILURES), 5);
    assert_eq!(pair.initiator.run(put).return_code(), ReturnCode::OK);
}

#[test]
fn a_misaligned_command_is_reported_with_its_place_and_first_byte() {
    let (Pair { initiator: mut node, .. }, ledger) = Pair::wrapping(INITIATOR, Ledger::watching);
    let address = node.register(command_queues::TRANSMIT_QUEUES).mem_q_base() << 12;
    // A 64-byte put in the second half of slot 5, where the driver would never place one.
    ledger.mapped()[&address].words()[5 * 8 + 4].store(0x15, Relaxed);
    node.device.bus().bar.write(FIRST_QUEUE, 7);
    let failure = failure_in(&node.take_events());
    assert_eq!(
        (failure.return_code(), failure.cq_id(), failure.fail_loc(), failure.fail_opcode()),
        (ReturnCode::CMD_ALIGN_ERROR, 0, 5, 1)
    );
}

#[test]
fn a_doorbell_outside_the_ring_raises_a_flag_and_changes_nothing() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    for (offset, value, flag) in [
        (FIRST_QUEUE, 3, errors::BAD_WRITE_POINTER),
        (FIRST_QUEUE, 64, errors::BAD_WRITE_POINTER),
        (FIRST_QUEUE, 1 << 32 | 5, errors::BAD_WRITE_POINTER),
        (FIRST_QUEUE.word(1), 5, errors::INVALID_LAUNCH_WRITE),
    ] {
        pair.initiator.device.bus().bar.write(offset, value);
        assert_eq!(pair.initiator.take_flags(), [flag]);
    }
    assert_eq!(pair.initiator.count(telemetry::TRANSMIT_COMMANDS), 0);
    assert_eq!(pair.initiator.run(pair.put(8)).return_code(), ReturnCode::OK);
}
