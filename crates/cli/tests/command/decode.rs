//! `huygens decode`, on the bytes that HPE's accessors produce.

use serde_json::Value;

use crate::{assert_bad_input, huygens, json, run_with_input, succeeded, text};

const ENABLE_PORTAL: &str = "c7020700";

fn vectors() -> Value {
    serde_json::from_str(include_str!("../../../../fixtures/vectors.json")).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn decode(kind: &str, pieces: &Value) -> Vec<Value> {
    let hex: String = list(pieces).iter().map(|piece| piece["hex"].as_str().unwrap()).collect();
    list(&json(&["decode", kind, &hex])).to_vec()
}

fn assert_has(item: &Value, layout: &Value, fields: &Value) {
    assert_eq!(item["layout"], *layout);
    for (name, value) in fields.as_object().unwrap() {
        let value = value
            .as_u64()
            .unwrap_or_else(|| u64::from_str_radix(&value.as_str().unwrap()[2..], 16).unwrap());
        // The emitter forces this bit.
        if !(*layout == "c_nomatch_dma_cmd" && name == "restricted") {
            assert_eq!(item["fields"][name], value, "{name} in {item}");
        }
    }
}

#[test]
fn every_command_vector_decodes_to_its_inputs() {
    let vectors = vectors();
    for vector in
        list(&vectors["commands"]).iter().filter(|vector| !list(&vector["ring"]).is_empty())
    {
        let mut items = decode("command", &vector["ring"]).into_iter();
        for operation in list(&vector["ops"]).iter().filter(|operation| operation["result"] == "ok")
        {
            let (item, fields) = (items.next().unwrap(), &operation["fields"]);
            let layouts = vectors["schema"]["commands.ops.kind"]
                [operation["kind"].as_str().unwrap()]
            .as_str()
            .unwrap();
            if let Some((trigger, embedded)) = layouts.split_once(" + embedded ") {
                assert_has(&item, &trigger.into(), fields);
                assert_has(&items.next().unwrap(), &embedded.into(), &operation["embedded"]);
            } else if item["layout"] == "c_idc_hdr" {
                let payload = items.next().unwrap();
                assert_eq!(
                    (&payload["layout"], &payload["meaning"]),
                    (&"c_small_amo_payload".into(), &"SUM UINT32".into())
                );
                assert_eq!(payload["fields"]["op1_word1"], 0xdead_beef_u32);
            } else {
                assert_has(&item, &layouts.into(), fields);
                assert_eq!(item["payload"], operation["payload"]);
            }
        }
        assert_eq!(items.next(), None, "padding is skipped in {}", vector["name"]);
    }
}

#[test]
fn every_event_vector_decodes_to_its_fields() {
    for vector in list(&vectors()["events"]) {
        let (items, events) = (decode("events", &vector["memory"]), list(&vector["events"]));
        assert_eq!(items.len(), events.len(), "{}", vector["name"]);
        for (item, event) in items.iter().zip(events) {
            assert_has(item, &event["struct"], &event["fields"]);
            assert_eq!(
                item["fields"].as_object().unwrap().len(),
                event["fields"].as_object().unwrap().len()
            );
        }
    }
}

#[test]
fn text_names_what_it_is_and_standard_input_works() {
    let hex = format!("{ENABLE_PORTAL:0<128}");
    let output = text(&["decode", "command", &hex]);
    assert!(output.starts_with("byte 0: c_set_state_cmd, SETSTATE ENABLED\n"), "{output}");
    let as_a_tool_prints = format!("0xC7 0x02 0x07 0x00\r\n{}\n", &hex[8..]);
    assert_eq!(
        succeeded(run_with_input(
            &mut huygens(&["decode", "command", "-"]),
            as_a_tool_prints.as_bytes()
        )),
        output
    );
}

#[test]
fn what_is_not_a_ring_is_refused_with_its_place() {
    for (kind, hex, advice) in [
        ("command", String::new(), "no bytes"),
        ("command", "c7g2".into(), "'g'"),
        ("command", "c70".into(), "odd number"),
        ("command", ENABLE_PORTAL.into(), "4 bytes are not whole"),
        (
            "command",
            format!("{:0<64}{ENABLE_PORTAL:0<64}", ""),
            "at byte 32: the command takes 64 bytes",
        ),
        ("command", format!("{:0<64}", "f0"), "no RDMA opcode 15"),
        ("command", format!("{:0<64}", "10ff"), "inline length 255"),
        ("events", format!("{:0<28}2701", ""), "the event takes 64 bytes"),
        ("events", format!("{:0<28}0101", ""), "type PUT is 16 bytes"),
        ("events", format!("{:0<32}", "ff"), "no event starts here"),
    ] {
        assert_bad_input(&mut huygens(&["decode", kind, &hex]), advice);
    }
}
