//! The functions in a topology that hwloc wrote as XML.
//!
//! Every version nests `object` elements, and hangs PCI below the object that it is local to.
//! Version 1 has NUMA nodes as ancestors and later ones as children, but all give that object a
//! `cpuset` and a `nodeset`.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use huygens_cassini::pci::PciId;
use roxmltree::{Document, Node, ParsingOptions};

use super::cpus::parse_mask;
use super::nic::Distance;
use super::{CpuSet, Nic, NumaNode, PcieLink};

const LONGEST_FILE_MIB: usize = 64;

/// The file's text. Windows tools save it again as UTF-16, with a byte order mark.
pub(super) fn read(path: &Path) -> Result<String, String> {
    let limit = LONGEST_FILE_MIB << 20;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() > limit {
        return Err(format!("it is longer than {LONGEST_FILE_MIB} MiB"));
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    Ok(match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(&bytes).into(),
    })
}

pub(super) fn nics(text: &str) -> Result<Vec<Nic>, String> {
    let text = &without_leading_space(text);
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text, options).map_err(|error| {
        let line = match error {
            roxmltree::Error::UnexpectedEndOfStream | roxmltree::Error::UnclosedRootNode => {
                text.lines().count()
            }
            _ => error.pos().row as usize,
        };
        format!("line {line}: bad XML: {}", error.to_string().replace(char::is_control, " "))
    })?;
    let root = document.root_element();
    if !root.has_tag_name("topology") {
        return Err(at(root, format_args!("<{}> is not <topology>", root.tag_name().name())));
    }
    let version = root.attribute("version").unwrap_or("1");
    if !matches!(version.split('.').next(), Some("1" | "2" | "3")) {
        return Err(at(root, format_args!("format version {version:?} is not 1, 2 or 3")));
    }
    let mut nics = Vec::<Nic>::new();
    let mut addresses = BTreeSet::new();
    for object in root.descendants().filter(|&object| has_type(object, "PCIDev")) {
        if let Some(nic) = nic(object)? {
            if !addresses.insert(nic.pci_address) {
                return Err(at(object, format_args!("{} is listed twice", nic.pci_address)));
            }
            nics.push(nic);
        }
    }
    // hwloc does not mark virtual functions, but a card has only one physical one, its first.
    for nic in &mut nics {
        let first = nic.pci_address.first_on_bus();
        nic.is_virtual_function |= first != nic.pci_address && addresses.contains(&first);
    }
    Ok(nics)
}

/// A pasted file may have blank lines before its declaration, which XML forbids. They are moved
/// behind it, so that every other line keeps its number.
fn without_leading_space(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}');
    let (space, document) = text.split_at(text.len() - text.trim_ascii_start().len());
    match document.split_once("?>") {
        Some((declaration, rest)) if document.starts_with("<?xml") => {
            format!("{declaration}?>{space}{rest}")
        }
        _ => text.into(),
    }
}

fn at(object: Node, problem: impl Display) -> String {
    format!("line {}: {problem}", object.document().text_pos_at(object.range().start).row)
}

fn has_type(object: Node, name: &str) -> bool {
    object.attribute("type").is_some_and(|found| found.trim().eq_ignore_ascii_case(name))
}

/// An attribute, which may be absent but not malformed.
fn attribute<Value>(
    object: Node,
    name: &str,
    example: &str,
    parse: impl FnOnce(&str) -> Option<Value>,
) -> Result<Option<Value>, String> {
    let Some(text) = object.attribute(name) else { return Ok(None) };
    let malformed = || at(object, format_args!("{name} is {text:?}, not such as {example:?}"));
    parse(text.trim()).map(Some).ok_or_else(malformed)
}

fn nic(object: Node) -> Result<Option<Nic>, String> {
    let id = attribute(object, "pci_type", "0200 [17db:0501] [0000:0000] 02", pci_id)?;
    let address = attribute(object, "pci_busid", "0000:41:00.0", |text| text.parse().ok())?;
    let (Some(id), Some(address)) = (id, address) else {
        return Err(at(object, "a PCIDev needs pci_busid and pci_type"));
    };
    let Some(mut nic) = Nic::identify(address, id) else { return Ok(None) };
    // Old versions write the number in the user's locale.
    let speed = attribute(object, "pci_link_speed", "31.507692", |text| {
        text.replace(',', ".").parse().ok().filter(|speed: &f64| speed.is_finite())
    })?;
    nic.link = speed.filter(|&speed| speed > 0.0).map(|gigabytes_per_second| PcieLink {
        gigabytes_per_second,
        gigatransfers_per_second: None,
        lanes: None,
    });
    for ancestor in object.ancestors() {
        let Some(cpus) = attribute(ancestor, "cpuset", "0x0000ffff", parse_mask)? else { continue };
        if nic.distances.is_empty() {
            nic.numa_node = numa_node(ancestor)?;
            nic.nearby_cpus = CpuSet(cpus.clone());
        }
        // The smaller the part of the machine that holds both, the nearer they are.
        nic.distances.push((Distance::Remote(cpus.len()), CpuSet(cpus)));
    }
    Ok(Some(nic))
}

/// The ids in the first brackets of `CLASS [VENDOR:DEVICE] [SUBSYSTEM] REVISION`.
fn pci_id(pci_type: &str) -> Option<PciId> {
    let (vendor, device) = pci_type.split_once('[')?.1.split_once(']')?.0.split_once(':')?;
    let number = |digits| u16::from_str_radix(digits, 16).ok();
    Some(PciId { vendor: number(vendor)?, device: number(device)? })
}

/// The node of an object that does not span several. Nodes that are all attached to it directly
/// are kinds of memory in one place, and the first is the ordinary one.
fn numa_node(object: Node) -> Result<Option<NumaNode>, String> {
    let nodes = attribute(object, "nodeset", "0x00000001", parse_mask)?.unwrap_or_default();
    let attached = object
        .children()
        .filter(|&child| has_type(child, "NUMANode") || has_type(child, "MemCache"))
        .filter(|child| child.attribute("cpuset") == object.attribute("cpuset"));
    let is_one_place = nodes.len() == 1 || nodes.len() == attached.count();
    Ok(nodes.first().copied().filter(|_| is_one_place).map(NumaNode))
}
