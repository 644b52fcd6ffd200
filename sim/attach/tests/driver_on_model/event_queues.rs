//! Event queues: never overflowing through a pair, reporting a loss, and interrupting.

use std::sync::Arc;

use huygens_bus::{InterruptTarget, Signal};
use huygens_cassini::command::SetStateCommand;
use huygens_cassini::csr::{errors, telemetry};
use huygens_cassini::{Chip, EventType, PortalState, ReturnCode};
use huygens_driver::rings::{PushError, QueuePair};
use huygens_driver::{EventQueueOptions, PortalOptions, Translation};
use huygens_sim_attach::VirtualFabric;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::rig::{Node, Pair, SETTLE, TARGET, drain, outcomes};

/// The initiator's events go to a queue of one page.
fn pair_with_tiny_queue() -> Pair {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let node = &mut pair.initiator;
    (node.queue, node.events) =
        node.group.create_event_queue(&EventQueueOptions::with_blocks(1)).unwrap();
    assert_eq!(node.events.capacity(), 62);
    pair
}

#[test]
fn a_queue_pair_pushes_back_before_its_event_queue_overflows() {
    const OPERATIONS: u64 = 3000;
    for ring_slots in [64, 1024] {
        let pair = pair_with_tiny_queue();
        let (put, node) = (pair.put(8).with_event_send_disable(false), pair.initiator);
        let commands = node.group.create_transmit_queue(ring_slots, &node.profile, None).unwrap();
        let mut queues = QueuePair::new(commands, node.events);
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let (mut submitted, mut answered, mut most_outstanding) = (0, 0, 0);
        while answered < OPERATIONS {
            while submitted < OPERATIONS {
                match queues.submit(|ring| ring.push_dma(put.with_user_ptr(submitted))) {
                    Ok(()) => submitted += 1,
                    Err(PushError::Full) => break,
                    Err(error) => panic!("{error}"),
                }
                // Answers that come one by one take a block each.
                if random.random_ratio(9, 10) {
                    pair.fabric.run_for(SETTLE);
                }
            }
            most_outstanding = most_outstanding.max(queues.outstanding());
            pair.fabric.run_for(SETTLE);
            assert_eq!(node.device.counter(telemetry::EVENTS_DROPPED).unwrap(), 0);
            let taken = std::iter::from_fn(|| queues.take().unwrap());
            let events: Vec<_> = taken.take(random.random_range(1..80)).collect();
            assert!(!events.is_empty());
            for event in events.iter().filter(|event| event.event_type() == EventType::ACK) {
                let event = event.initiator().unwrap();
                assert_eq!((event.return_code(), event.user_ptr()), (ReturnCode::OK, answered));
                answered += 1;
            }
        }
        assert_eq!((most_outstanding, queues.outstanding()), (31, 0));
        assert!(!queues.events().take_loss());
    }
}

#[test]
fn a_raw_ring_overflows_its_event_queue_and_each_loss_is_reported() {
    let mut pair = pair_with_tiny_queue();
    let (put, node) = (pair.put(8), &mut pair.initiator);
    for round in 1..=3 {
        assert!(!node.events.take_loss());
        for pointer in 0..70 {
            node.transmit.push_dma(put.with_user_ptr(pointer)).unwrap();
            node.transmit.launch();
            node.fabric.run_for(SETTLE);
        }
        let events = drain(&mut node.events);
        assert!(events.iter().map(|event| event.initiator().unwrap().user_ptr()).eq(0..62));
        assert!(node.events.take_loss());
        assert_eq!(node.count(telemetry::EVENTS_DROPPED), 8 * round);
        assert_eq!(node.take_flags(), [errors::EVENT_QUEUE_OVERFLOW]);
        assert_eq!(node.run(put).return_code(), ReturnCode::OK);
    }
}

#[test]
fn an_event_raises_the_signal_once_and_only_while_the_ring_is_armed() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let (put, node) = (pair.put(8), &mut pair.initiator);
    let signal = Arc::new(Signal::new().unwrap());
    node.queue.set_interrupt(InterruptTarget::Raise(Arc::clone(&signal))).unwrap();
    let mut put_interrupts = || {
        node.transmit.push_dma(put).unwrap();
        node.transmit.launch();
        node.fabric.run_for(SETTLE);
        signal.take()
    };
    assert!(node.events.arm());
    assert_eq!([put_interrupts(), put_interrupts()], [true, false]);
    assert!(!node.events.arm(), "events are waiting");
    assert_eq!(drain(&mut node.events).len(), 2);
    node.events.disarm();
    assert!(!put_interrupts());
    assert_eq!(drain(&mut node.events).len(), 1);
    assert!(!put_interrupts(), "acknowledging does not arm");
    assert_eq!(drain(&mut node.events).len(), 1);
    assert!(node.events.arm());
    assert!(put_interrupts());
}

#[test]
fn a_queue_can_lie_behind_page_tables_but_not_in_memory_that_may_fault() {
    let mut node = Node::attach(&VirtualFabric::new(1), Chip::Cassini1, TARGET);
    let options = EventQueueOptions::with_blocks(8);
    let (queue, mut events) = node.group.create_event_queue_in(&node.context, &options).unwrap();
    let portal = node.group.create_portal(Some(&queue), &PortalOptions::default()).unwrap();
    let enable =
        SetStateCommand::new().with_ptlte_index(portal.id()).with_ptlte_state(PortalState::ENABLED);
    node.lists.push_set_state(enable).unwrap();
    node.lists.launch();
    node.fabric.run_for(SETTLE);
    assert_eq!(outcomes(&drain(&mut events)), [(EventType::STATE_CHANGE, ReturnCode::OK)]);
    assert_eq!(node.count(telemetry::TRANSLATION_MISSES), 1);

    let paged = node.group.create_context(&Translation::on_demand()).unwrap();
    let refused = node.group.create_event_queue_in(&paged, &options).unwrap_err();
    assert!(refused.to_string().contains("needs a context with page tables"), "{refused}");
}
