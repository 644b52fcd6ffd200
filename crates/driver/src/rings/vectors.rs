//! Runs the rings through the vectors that HPE's own accessors produced.

use std::sync::{Arc, Mutex};

use huygens_bus::{Bar, Memory, lock};
use huygens_cassini::bar::BarOffset;
use huygens_cassini::command::{
    DmaAtomicCommand, InlineAtomicCommand, QueueCommand, SLOT_BYTES, TriggeredDma,
};
use huygens_cassini::{DmaOpcode, Layout, QueueOpcode};
use serde_json::Value;

use super::{CommandRing, Doorbell, EventRing, PushError, RingKind};

#[derive(Debug, Default)]
struct RecordingBar(Mutex<Vec<(BarOffset, u64)>>);

impl Bar for RecordingBar {
    fn read(&self, _: BarOffset) -> u64 {
        0
    }

    fn write(&self, offset: BarOffset, value: u64) {
        lock(&self.0).push((offset, value));
    }
}

fn vectors(kind: &str) -> Vec<Value> {
    let mut all: Value = serde_json::from_str(include_str!("vectors.json")).unwrap();
    serde_json::from_value(all[kind].take()).unwrap()
}

fn number(value: &Value) -> u64 {
    value
        .as_u64()
        .unwrap_or_else(|| u64::from_str_radix(&value.as_str().unwrap()[2..], 16).unwrap())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn bytes(hex: &Value) -> Vec<u8> {
    hex::decode(hex.as_str().unwrap_or_default()).unwrap()
}

/// `memory` as it would be with each piece placed at its offset.
fn with_pieces(mut memory: Vec<u8>, pieces: &Value) -> Vec<u8> {
    for piece in list(pieces) {
        let bytes = bytes(&piece["hex"]);
        memory[number(&piece["offset"]) as usize..][..bytes.len()].copy_from_slice(&bytes);
    }
    memory
}

fn contents(memory: &Memory) -> Vec<u8> {
    let mut bytes = vec![0; memory.len()];
    memory.bytes(0, memory.len()).unwrap().copy_to(&mut bytes);
    bytes
}

fn build<L: Layout>(fields: &Value) -> L {
    let mut layout = L::ZERO;
    for (name, value) in fields.as_object().unwrap() {
        L::INFO.field(name).unwrap().set(layout.words_mut(), number(value));
    }
    layout
}

fn push(ring: &mut CommandRing, operation: &Value) -> Result<(), PushError> {
    let (fields, embedded, payload) =
        (&operation["fields"], &operation["embedded"], bytes(&operation["payload"]));
    let atomic =
        if operation["fetching"] == true { DmaOpcode::FETCHING_ATOMIC } else { DmaOpcode::ATOMIC };
    let dma_atomic = |fields| build::<DmaAtomicCommand>(fields).with_opcode(atomic);
    match operation["kind"].as_str().unwrap() {
        "c_state" => ring.push_inline_state(build(fields)),
        "idc_put" => ring.push_inline_put(build(fields), &payload),
        "idc_msg" => ring.push_inline_message(build(fields), &payload),
        "idc_amo" => {
            ring.push_inline_atomic(build::<InlineAtomicCommand>(fields).with_opcode(atomic))
        }
        "dma" => ring.push_dma(build(fields)),
        "nomatch_dma" => ring.push_unmatched_dma(build(fields)),
        "dma_amo" => ring.push_dma_atomic(dma_atomic(fields)),
        "target" => ring.push_list(build(fields)),
        "set_state" => ring.push_set_state(build(fields)),
        "cq" if build::<QueueCommand>(fields).opcode() == QueueOpcode::FENCE => ring.push_fence(),
        "lcid" => ring.push_profile_change(build::<QueueCommand>(fields).lcid()),
        "ct" => ring.push_counting_event(build(fields)),
        "trig_dma" => ring.push_triggered(build(fields), TriggeredDma::Dma(build(embedded))),
        "trig_nomatch_dma" => {
            ring.push_triggered(build(fields), TriggeredDma::Unmatched(build(embedded)))
        }
        "trig_dma_amo" => {
            ring.push_triggered(build(fields), TriggeredDma::Atomic(dma_atomic(embedded)))
        }
        kind => panic!("no emitter for {kind}"),
    }
}

fn expected_stores(vector: &Value) -> Vec<(BarOffset, u64)> {
    let burst = &vector["low_latency_write"];
    let copied = bytes(&burst["hex"]);
    let copied = copied.chunks(8).enumerate().map(|(word, bytes)| {
        (
            BarOffset(number(&burst["offset"]) as u32).word(word),
            u64::from_le_bytes(bytes.try_into().unwrap()),
        )
    });
    copied.chain(vector["doorbell"].as_u64().map(|value| (BarOffset(0), value))).collect()
}

#[test]
fn the_command_ring_reproduces_every_vector() {
    let vectors = vectors("commands");
    assert_eq!(vectors.len(), 62);
    for vector in &vectors {
        let (name, operations) = (&vector["name"], list(&vector["ops"]));
        let kind = match operations[0]["kind"].as_str().unwrap() {
            "target" | "set_state" => RingKind::Target,
            "ct" | "trig_dma" | "trig_nomatch_dma" | "trig_dma_amo" => RingKind::Triggered,
            _ => RingKind::Transmit,
        };
        let memory = Memory::zeroed(number(&vector["ring_slots"]) as usize * SLOT_BYTES).unwrap();
        let bar = Arc::new(RecordingBar::default());
        let mut ring =
            CommandRing::new(memory.clone(), Doorbell::new(bar.clone(), BarOffset(0)), kind)
                .unwrap();
        ring.resume_at(number(&vector["wp32_before"]) as u32, number(&vector["rd_ptr"]) as u16);
        let expected = with_pieces(contents(&memory), &vector["ring"]);

        for operation in operations {
            let result = match push(&mut ring, operation) {
                Ok(()) => "ok",
                Err(PushError::Full) => "no_space",
                Err(PushError::TooLong { .. }) => "invalid",
            };
            assert_eq!(operation["result"], result, "{name}");
            assert_eq!(operation["wp32_after"], ring.write_position(), "{name}");
        }
        if vector["commit"] == "low_latency" {
            ring.launch_low_latency();
        } else {
            ring.launch();
        }

        assert_eq!(vector["wp32_after"], ring.write_position(), "{name}");
        assert_eq!(hex::encode(contents(&memory)), hex::encode(expected), "{name}");
        assert_eq!(*lock(&bar.0), expected_stores(vector), "{name}");
    }
}

#[test]
fn the_event_ring_reproduces_every_vector() {
    let vectors = vectors("events");
    assert_eq!(vectors.len(), 16);
    for vector in &vectors {
        let name = &vector["name"];
        let mut expected =
            with_pieces(vec![0; number(&vector["queue_bytes"]) as usize], &vector["memory"]);
        let (memory, bar) =
            (Memory::zeroed(expected.len()).unwrap(), Arc::new(RecordingBar::default()));
        memory.bytes(0, expected.len()).unwrap().copy_from(&expected);
        let mut ring =
            EventRing::new(memory.clone(), Doorbell::new(bar.clone(), BarOffset(0))).unwrap();
        ring.resume_at(number(&vector["rd_offset_before"]) as usize);

        for wanted in list(&vector["events"]) {
            let event = ring.take().unwrap().unwrap();
            assert_eq!(wanted["struct"], event.layout().name, "{name}");
            assert_eq!(wanted["type"], event.event_type().to_string(), "{name}");
            assert_eq!(wanted["return_code"], event.return_code().0, "{name}");
            for (field, value) in wanted["fields"].as_object().unwrap() {
                let found = event.layout().field(field).unwrap().get(event.words());
                assert_eq!(found, number(value), "{name}: {field}");
            }
        }
        assert_eq!(ring.take().unwrap(), None, "{name}");
        ring.acknowledge();

        assert_eq!(vector["rd_offset_after"], ring.read_offset(), "{name}");
        for range in list(&vector["zeroed"]) {
            expected[number(&range[0]) as usize..][..number(&range[1]) as usize].fill(0);
        }
        assert_eq!(contents(&memory), expected, "{name}");
        assert_eq!(*lock(&bar.0), [(BarOffset(0), number(&vector["sw_state"]))], "{name}");
    }
}
