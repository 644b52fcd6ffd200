//! Holds our definitions and our symbols to a description of HPE's. Each gives the differences.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::process::Command;

use huygens_cassini::csr::telemetry;
use huygens_libcxi_abi::{self as abi, Member, ServiceMember};
use serde_json::Value;

use crate::{library, output_of};

pub(crate) fn structures(vendor: &Value) -> Vec<String> {
    let mut differences = Vec::new();
    for ours in abi::STRUCTURES {
        let theirs = &vendor["structs"][ours.name];
        if theirs["size"] != ours.size || theirs["align"] != ours.align {
            differences.push(format!("{} has another size or alignment", ours.name));
        }
        let places: Vec<_> = ours.members.iter().flat_map(|it| places(ours.name, it)).collect();
        for (name, place) in &places {
            if place_of(&theirs["fields"][name]).as_ref() != Some(place) {
                differences.push(format!("{}.{name} is not at {place:?}", ours.name));
            }
        }
        // The members of a union that we leave out start inside one that we have.
        let spans =
            || ours.members.iter().map(|it| 8 * it.offset..8 * (it.offset + it.size.max(1)));
        for (name, field) in theirs["fields"].as_object().into_iter().flatten() {
            if !place_of(field).is_some_and(|(bit, _)| spans().any(|span| span.contains(&bit))) {
                differences.push(format!("{} lacks {name}", ours.name));
            }
        }
    }
    differences
}

/// The first bit and the width of each C field that one of ours stands for.
fn places(structure: &str, member: &Member) -> Vec<(String, (usize, usize))> {
    let first = 8 * member.offset;
    match (structure, member.name) {
        ("cxi_svc_desc", "flags") => (abi::ServiceFlags::NAMED.iter())
            .map(|&(name, bit)| (name.into(), (first + bit.ilog2() as usize, 1)))
            .collect(),
        ("cxi_svc_desc", "members") => (0..2)
            .flat_map(|index| {
                let start = first + 8 * index * size_of::<ServiceMember>();
                [
                    ("svc_member", offset_of!(ServiceMember, id)),
                    ("type", offset_of!(ServiceMember, kind)),
                ]
                .map(|(name, at)| (format!("members[{index}].{name}"), (start + 8 * at, 32)))
            })
            .collect(),
        (_, name) => vec![(name.into(), (first, 8 * member.size))],
    }
}

fn place_of(field: &Value) -> Option<(usize, usize)> {
    let number = |index: usize| Some(field[index].as_u64()? as usize);
    Some((number(0)?, number(1)? * number(3).unwrap_or(1)))
}

pub(crate) fn constants(vendor: &Value) -> Vec<String> {
    let narrow = [
        abi::ChipVersion::NAMED,
        abi::TrafficClass::NAMED,
        abi::TrafficType::NAMED,
        abi::ProfileChoice::NAMED,
        abi::MapFlags::NAMED,
        abi::CommandQueueFlags::NAMED,
        abi::WriteBackPolicy::NAMED,
        abi::MemberKind::NAMED,
        abi::Resource::NAMED,
        &[
            ("C_PID_ANY", abi::ANY_PROCESS),
            ("CXI_DEFAULT_SVC_ID", abi::DEFAULT_SERVICE),
            ("CXI_RSRC_TYPE_MAX", abi::RESOURCE_KINDS as u32),
            ("C_AMO_OP_SWAP", abi::DEFAULT_ATOMIC_REMAP.cast_unsigned()),
        ],
    ];
    let narrow = narrow.concat().into_iter().map(|(name, value)| (name, value.into()));
    let wide = [abi::EventQueueFlags::NAMED, abi::PortalOptions::NAMED].concat();
    let theirs = |name: &str| {
        let mut enumerations = vendor["enums"].as_object()?.values();
        let option = vendor["structs"]["cxi_pt_alloc_opts"]["fields"][name][0].as_u64();
        (enumerations.find_map(|enumeration| enumeration["values"][name].as_u64()))
            .or(vendor["constants"][name].as_u64())
            .or(option.map(|bit| 1 << bit))
    };
    let counters = [
        ("C_CNTR_LPE_PLEC_HITS", telemetry::PERSISTENT_CACHE_HITS),
        ("C_CNTR_IXE_RX_PTL_RESTRICTED_PKT", telemetry::RESTRICTED_PACKETS),
        ("C_CNTR_IXE_DMAWR_CPU_FTCH_AMO_REQS", telemetry::HOST_FETCHING_ATOMICS),
        ("C_CNTR_IXE_DMAWR_FLUSH_REQS", telemetry::HOST_FLUSHES),
        ("C_CNTR_HNI_HRP_ACK", telemetry::HIGH_RATE_ACKNOWLEDGEMENTS),
    ]
    .map(|(name, counter)| (name, counter.vendor_numbers().next().map_or(0, u64::from)));
    let wrong =
        narrow.chain(wide).chain(counters).filter(|&(name, value)| theirs(name) != Some(value));
    wrong.map(|(name, value)| format!("{name} is {:?}, not {value}", theirs(name))).collect()
}

pub(crate) fn symbols(vendor: &Value) -> Vec<String> {
    let listing = library().and_then(|library| {
        output_of(Command::new("readelf").args(["--wide", "--dyn-syms", "--dynamic"]).arg(library))
    });
    let listing = match listing {
        Ok(listing) => listing,
        Err(error) => return vec![error.to_string()],
    };
    let defined =
        listing.lines().filter(|line| line.contains(" GLOBAL ") && !line.contains(" UND "));
    let ours: BTreeSet<_> =
        defined.filter_map(|line| Some(line.rsplit(' ').next()?.to_owned())).collect();
    let functions = vendor["functions"].as_object().into_iter().flatten();
    let theirs: BTreeSet<_> = functions
        .filter_map(|(name, function)| Some(format!("{name}@@{}", function["version"].as_str()?)))
        .collect();
    let mut differences: Vec<_> = ours.symmetric_difference(&theirs).cloned().collect();
    let soname = format!("soname: [{}]", vendor["library"]["soname"].as_str().unwrap_or_default());
    differences.extend((!listing.contains(&soname)).then_some(soname));
    differences
}
