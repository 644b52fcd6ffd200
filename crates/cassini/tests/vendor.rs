//! Holds our definitions to HPE's. The files are not ours to ship, so each test takes its file's
//! path from a variable, and is ignored without it.

use std::{env, fs};

use huygens_cassini::csr::{self, RegisterInfo};
use huygens_cassini::translation::{PageRequest, PageTableEntry};
use huygens_cassini::{Access, Field, Layout, LayoutInfo, bar, command, event, rendezvous};
use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};

fn main() {
    let trials = vec![
        trial("every_register_agrees_with_the_vendor", "CASSINI_CSR_DEFS", registers),
        trial("every_command_and_event_agrees_with_the_vendor", "CASSINI_LAYOUTS", layouts),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn trial(name: &str, variable: &'static str, differences: fn(&Value) -> Vec<String>) -> Trial {
    let path = env::var_os(variable).filter(|path| !path.is_empty());
    let is_ignored = path.is_none();
    Trial::test(name, move || {
        let path = path.ok_or(format!("set {variable} to the file's path"))?;
        let found = differences(&serde_json::from_slice(&fs::read(path)?)?);
        if found.is_empty() { Ok(()) } else { Err(found.join("\n").into()) }
    })
    .with_ignored_flag(is_ignored)
}

fn registers(vendor: &Value) -> Vec<String> {
    let mut differences = Vec::new();
    for ours in csr::all() {
        let theirs = &vendor[ours.name];
        let bytes_used = theirs.get("__struct_size").unwrap_or(&theirs["__size"]);
        let their_shape =
            json!([theirs["__offset"], theirs["__entries"], theirs["__size"], bytes_used]);
        let offset = ours.offset.0 - bar::REGISTER_BASE;
        let our_shape = json!([offset, ours.entries, ours.stride, ours.layout.words * 8]);
        if our_shape != their_shape {
            differences.push(format!("{}: {our_shape} is not {their_shape}", ours.name));
        }
        for field in ours.layout.fields {
            if !field_agrees(field, &theirs[field.name]) {
                differences.push(format!("{}: {field:?} is not {}", ours.name, theirs[field.name]));
            }
        }
        if !names_only_some_fields(ours) {
            let names = theirs.as_object().into_iter().flat_map(|fields| fields.keys());
            let missing =
                names.filter(|name| !name.starts_with("__") && ours.layout.field(name).is_none());
            differences.extend(missing.map(|name| format!("{} lacks {name}", ours.name)));
        }
    }
    differences
}

fn names_only_some_fields(register: &RegisterInfo) -> bool {
    ["_err_flg", "_cntrs", "_msc_shadow"].iter().any(|suffix| register.name.ends_with(suffix))
}

fn field_agrees(ours: &Field, theirs: &Value) -> bool {
    let rest_agrees = match theirs.as_array().map(Vec::as_slice) {
        Some([_, _]) => ours.is_view,
        Some([_, _, _counter_description]) => ours.access == Access::ReadOnly,
        Some([_, _, access, reset]) => {
            !ours.is_view && *reset == ours.reset && software_access(access) == Some(ours.access)
        }
        _ => false,
    };
    rest_agrees && theirs[0] == ours.lsb && theirs[1] == ours.width
}

fn software_access(code: &Value) -> Option<Access> {
    Some(match code.as_str()?.split(' ').next()? {
        "SRW" | "SRDW" => Access::ReadWrite,
        "SRO" => Access::ReadOnly,
        "SWO" => Access::WriteOnly,
        "SRW1" => Access::SetByOne,
        "SRW1C" => Access::ClearByOne,
        "SWS" | "SDWS" => Access::Trigger,
        "SRWS" => Access::ReadableTrigger,
        _ => return None,
    })
}

const LAYOUTS: &[LayoutInfo] = &[
    command::CommandHeader::INFO,
    command::InlineStateCommand::INFO,
    command::InlineHeader::INFO,
    command::InlinePutCommand::INFO,
    command::InlineMessageCommand::INFO,
    command::InlineAtomicCommand::INFO,
    command::SmallAtomicPayload::INFO,
    command::AtomicPayload::INFO,
    command::UnmatchedDmaCommand::INFO,
    command::DmaCommand::INFO,
    command::DmaAtomicCommand::INFO,
    command::QueueCommand::INFO,
    command::CountingEventCommand::INFO,
    command::ListCommand::INFO,
    command::SetStateCommand::INFO,
    command::CommandQueueStatus::INFO,
    event::InitiatorShortEvent::INFO,
    event::InitiatorLongEvent::INFO,
    event::TriggeredShortEvent::INFO,
    event::TriggeredLongEvent::INFO,
    event::CommandFailureEvent::INFO,
    event::TargetShortEvent::INFO,
    event::TargetLongEvent::INFO,
    event::PacketEvent::INFO,
    event::TimestampEvent::INFO,
    event::QueueSwitchEvent::INFO,
    event::EventQueueStatus::INFO,
    command::CountWriteBack::INFO,
    rendezvous::GetMatchBits::INFO,
    rendezvous::GetUserPointer::INFO,
    PageTableEntry::INFO,
    PageRequest::INFO,
];

fn layouts(vendor: &Value) -> Vec<String> {
    let group = |name: &str| vendor[name].as_object().into_iter().flatten();
    let is_wanted = |name: &str| {
        !["_eth_", "_enet", "c_state_chg_fields"].iter().any(|part| name.contains(part))
    };
    let mut differences: Vec<String> = group("commands")
        .chain(group("events"))
        .filter(|(name, _)| is_wanted(name) && LAYOUTS.iter().all(|ours| ours.name != *name))
        .map(|(name, _)| format!("{name} is not defined"))
        .collect();
    for ours in LAYOUTS {
        let groups = ["commands", "events", "queues", "addressing", "translation"];
        let theirs = groups.iter().find_map(|group| vendor[group].get(ours.name));
        let mut their_fields =
            theirs.and_then(|layout| layout["fields"].as_object()).cloned().unwrap_or_default();
        // Three numbers mark where trailing data starts.
        their_fields.retain(|_, field| field.get(2).is_none());
        let our_fields = ours.fields.iter();
        let our_fields =
            our_fields.map(|field| (field.name.into(), json!([field.lsb, field.width])));
        let their_words = theirs.and_then(|layout| Some(layout["size"].as_u64()?.div_ceil(8)));
        if their_fields != our_fields.collect() || their_words != Some(ours.words as u64) {
            differences.push(format!("{} differs", ours.name));
        }
    }
    differences
}
