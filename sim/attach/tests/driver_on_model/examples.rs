//! The worked sequences, run from the ring bytes that the vendor's accessors produced.

use huygens_cassini::command::Command;
use huygens_cassini::csr::telemetry;
use huygens_cassini::event::Event;
use huygens_cassini::{Chip, EventType, NicAddress, PortalIndex, PortalState, ReturnCode};
use huygens_driver::rings::CommandRing;
use huygens_driver::{EventQueueOptions, Mapping, PortalOptions, Translation};
use huygens_sim_attach::VirtualFabric;
use serde_json::Value;

use crate::rig::{
    INITIATOR, NETWORK, Node, PROCESS, Pushed, TARGET, assert_holds, contents, map_random, only,
    store,
};

const VALUE: u64 = 0x1122_3344_5566_7788;

/// Pushes a vector's ring bytes, its padding included.
fn replay(name: &str, ring: &mut CommandRing) -> Pushed {
    let vectors: Value =
        serde_json::from_str(include_str!("../../../../fixtures/vectors.json")).unwrap();
    let mut commands = vectors["commands"].as_array().unwrap().iter();
    let vector = commands.find(|vector| vector["name"] == name).unwrap();
    let bytes = hex::decode(vector["ring"][0]["hex"].as_str().unwrap()).unwrap();
    let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let mut rest = &words[..];
    while let Some(&first) = rest.first() {
        let (command, after) = rest.split_at(Command::size_of(first).bytes() / 8);
        ring.push_words(command)?;
        rest = after;
    }
    Ok(())
}

/// Maps 64 KiB at `address` of local context 1.
fn map_at(node: &Node, address: usize) -> Mapping {
    let window = Translation::PageTables { window: 0..16 << 20 };
    let context = node.group.create_context(&window).unwrap();
    let _below = map_random(&node.device, &context, address);
    let mapping = map_random(&node.device, &context, 0x10000);
    assert_eq!((context.local_id().get(), mapping.address()), (1, NicAddress(address as u64)));
    mapping
}

#[test]
fn the_worked_sequences_give_their_events_and_move_their_bytes() {
    for chip in Chip::ALL {
        let fabric = VirtualFabric::new(1);
        let [mut initiator, mut target] =
            [INITIATOR, TARGET].map(|id| Node::attach(&fabric, chip, id));
        let (local, window) = (map_at(&initiator, 0x10_0000), map_at(&target, 0x20_0000));
        let options = EventQueueOptions::with_blocks(8);
        let (queue, events) = initiator.group.create_event_queue(&options).unwrap();
        assert_eq!(queue.id().get(), 3);
        initiator.events = events;
        let create = || target.group.create_portal(Some(&target.queue), &PortalOptions::default());
        let [.., portal]: [_; 7] = std::array::from_fn(|_| create().unwrap());
        let _bindings = [17, 128]
            .map(|index| portal.bind(NETWORK, PROCESS, PortalIndex::wrapping(index)).unwrap());

        let state = target.configure(|ring| replay("example_enable_ptlte", ring));
        assert_eq!(
            (state.event_type(), state.return_code()),
            (EventType::STATE_CHANGE, ReturnCode::OK)
        );
        assert_eq!((state.ptlte_index().get(), state.ptlte_state()), (7, PortalState::ENABLED));
        let link = target.configure(|ring| replay("example_append_window", ring));
        assert_eq!((link.event_type(), link.return_code()), (EventType::LINK, ReturnCode::OK));
        assert_eq!((link.ptlte_index().get(), link.buffer_id().get()), (7, 1));

        let mut run = |name, event_type, user_pointer, bytes, memories: [&[u8]; 2]| {
            let Event::InitiatorShort(event) = only(&initiator.send(|ring| replay(name, ring)))
            else {
                panic!("{name} gave no short initiator event")
            };
            assert_eq!(
                (event.event_type(), event.return_code(), event.user_ptr(), event.mlength()),
                (event_type, ReturnCode::OK, user_pointer, bytes),
                "{name}"
            );
            assert_holds(&local, memories[0]);
            assert_holds(&window, memories[1]);
        };
        let (mut here, mut there) = (contents(&local), contents(&window));
        there[0x1000..0x2000].copy_from_slice(&here[..0x1000]);
        run("example_put", EventType::ACK, 0x11, 4096, [&here, &there]);
        store(&local, 0, &[0; 4096]);
        run("example_get", EventType::REPLY, 0x12, 4096, [&here, &there]);
        there[0x40..0x48].copy_from_slice(&VALUE.to_le_bytes());
        run("example_inline_put", EventType::ACK, 0x13, 8, [&here, &there]);
        here[..8].copy_from_slice(&VALUE.to_le_bytes());
        there[0x40..0x48].copy_from_slice(&(VALUE + 1).to_le_bytes());
        run("example_fetch_add", EventType::REPLY, 0x14, 8, [&here, &there]);
        assert_eq!(target.count(telemetry::HOST_FLUSHES), 0);
        there[0x40..0x48].copy_from_slice(&VALUE.to_le_bytes());
        run("example_atomic_write", EventType::ACK, 0x15, 8, [&here, &there]);
        assert_eq!(target.count(telemetry::HOST_FLUSHES), 1);
        run("example_flush", EventType::ACK, 0x16, 0, [&here, &there]);
        assert_eq!(target.count(telemetry::HOST_FLUSHES), 2);

        assert_eq!(target.take_events(), []);
        assert_eq!([initiator.take_flags(), target.take_flags()], [[], []]);
    }
}
