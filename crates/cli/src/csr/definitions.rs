//! Registers by name: ours, and those of a vendor's file.

use std::collections::BTreeMap;
use std::path::Path;

use huygens_cassini::bar::{self, BarOffset};
use huygens_cassini::csr::{self, RegisterInfo};
use huygens_cassini::{Chip, LayoutInfo};
use serde_json::{Map, Value, json};

use crate::input::{self, BadInput, bad_input};

/// HPE's file has about 1 MiB.
const MAX_FILE_BYTES: u64 = 64 << 20;
const FILE_ADVICE: &str = "give HPE's csr_defs.json, as UTF-8";
/// HPE's largest entry, a block of counters, has under 4 KiB.
const MAX_ENTRY_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Definition {
    pub(crate) name: String,
    pub(super) offset: u32,
    pub(super) entries: usize,
    stride: usize,
    pub(crate) words: usize,
    pub(crate) fields: Vec<FieldDefinition>,
    /// The driver or the model uses it. On the simulator the rest read as zero.
    pub(crate) is_ours: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct FieldDefinition {
    pub(crate) name: String,
    pub(super) lsb: usize,
    pub(super) width: usize,
}

/// Every known register, in order of offset.
#[derive(Debug)]
pub(crate) struct Definitions(pub(super) Vec<Definition>);

impl Definitions {
    /// Ours, and those of `file`, which has the last word on any that both have.
    pub(crate) fn load(file: Option<&Path>) -> Result<Self, BadInput> {
        let mut by_name: BTreeMap<_, _> =
            csr::all().iter().map(|info| (info.name.to_owned(), Definition::from(info))).collect();
        if let Some(path) = file {
            let text = input::file_text(path, MAX_FILE_BYTES, FILE_ADVICE)?;
            let theirs =
                parse_vendor_file(&text).map_err(|problem| bad_input!("{path:?}: {problem}"))?;
            by_name
                .extend(theirs.into_iter().map(|definition| (definition.name.clone(), definition)));
        }
        let mut all: Vec<_> = by_name.into_values().collect();
        all.sort_by_key(|definition| definition.offset);
        Ok(Self(all))
    }

    /// The register, entry and word at `offset` of `chip`. Of two that overlap, ours wins.
    #[cfg(feature = "sim")]
    pub(crate) fn at(&self, offset: BarOffset, chip: Chip) -> Option<(&Definition, usize, usize)> {
        let places =
            self.0.iter().filter(|register| register.exists_on(chip)).filter_map(|register| {
                let within = offset.0.checked_sub(register.offset)? as usize;
                let (entry, word) = (within / register.stride, within % register.stride / 8);
                (entry < register.entries && word < register.words)
                    .then_some((register, entry, word))
            });
        places.max_by_key(|(register, ..)| register.is_ours)
    }

    /// The register and entry that `NAME` or `NAME[INDEX]` means on `chip`.
    pub(super) fn find(&self, text: &str, chip: Chip) -> Result<(&Definition, usize), BadInput> {
        let text = text.trim().to_ascii_lowercase();
        let (name, index) =
            text.strip_suffix(']').and_then(|rest| rest.split_once('[')).unwrap_or((&text, "0"));
        let definition = self.0.iter().find(|definition| definition.name == name).ok_or_else(|| {
            let nearest = self.0.iter().min_by_key(|definition| strsim::levenshtein(&definition.name, name));
            let nearest = nearest.map_or("", |definition| &definition.name);
            bad_input!("no register is named {name:?}; the nearest is {nearest}, and --defs adds the vendor's full set")
        })?;
        if !definition.exists_on(chip) {
            return Err(bad_input!("{name} does not exist on this device, which is a {chip}"));
        }
        match input::number(index)?[..] {
            [entry] if entry < definition.entries as u64 => Ok((definition, entry as usize)),
            _ => Err(bad_input!("{name} has entries 0 to {}, not {index}", definition.entries - 1)),
        }
    }
}

impl From<&RegisterInfo> for Definition {
    fn from(info: &RegisterInfo) -> Self {
        let LayoutInfo { words, fields, .. } = info.layout;
        let fields = fields.iter().map(|field| FieldDefinition {
            name: field.name.into(),
            lsb: field.lsb.into(),
            width: field.width.into(),
        });
        let (name, offset, entries, stride) =
            (info.name.into(), info.offset.0, info.entries, info.stride);
        Self { name, offset, entries, stride, words, fields: fields.collect(), is_ours: true }
    }
}

#[cfg(feature = "sim")]
impl FieldDefinition {
    /// The part of this field that lies in `word` of its entry, if that word holds `value`.
    pub(crate) fn within(&self, word: usize, value: u64) -> Option<u64> {
        let (start, end) = (self.lsb.max(64 * word), (self.lsb + self.width).min(64 * (word + 1)));
        (start < end).then(|| value >> (start % 64) & u64::MAX >> (64 - (end - start)))
    }
}

impl Definition {
    /// Its name, with the entries from `first` to `last` if it is a table.
    pub(crate) fn label(&self, first: usize, last: usize) -> String {
        match (self.entries, first == last) {
            (1, _) => self.name.clone(),
            (_, true) => format!("{}[{first}]", self.name),
            (_, false) => format!("{}[{first} to {last}]", self.name),
        }
    }

    pub(super) fn exists_on(&self, chip: Chip) -> bool {
        chip.has_register(&self.name)
    }

    pub(super) fn entry_offset(&self, entry: usize) -> BarOffset {
        BarOffset(self.offset + (entry * self.stride) as u32)
    }

    pub(super) fn to_json(&self) -> Value {
        let fields: Map<_, _> = self
            .fields
            .iter()
            .map(|field| (field.name.clone(), json!([field.lsb, field.width])))
            .collect();
        json!({ "name": self.name, "offset": self.offset, "entries": self.entries, "stride": self.stride, "fields": fields })
    }

    fn from_vendor(name: &str, entry: &Value) -> Option<Self> {
        let number = |key| entry.get(key)?.as_u64();
        let (offset, stride, entries) =
            (number("__offset")?, number("__size")?, number("__entries")?);
        let bytes = number("__struct_size").unwrap_or(stride);
        let offset = offset.checked_add(bar::REGISTER_BASE.into())?;
        let end = stride.checked_mul(entries)?.checked_add(offset)?;
        let is_sound = is_identifier(name)
            && entries > 0
            && (1..=stride.min(MAX_ENTRY_BYTES)).contains(&bytes)
            && (offset | stride).is_multiple_of(8)
            && end <= bar::SIZE;
        let fields = entry.as_object()?.iter().filter(|(name, _)| !name.starts_with("__")).map(
            |(name, field)| {
                let (lsb, width) = (field.get(0)?.as_u64()?, field.get(1)?.as_u64()?);
                let fits = is_identifier(name)
                    && width > 0
                    && lsb.checked_add(width)? <= 8 * stride.min(MAX_ENTRY_BYTES);
                fits.then(|| FieldDefinition {
                    name: name.clone(),
                    lsb: lsb as usize,
                    width: width as usize,
                })
            },
        );
        Some(Self {
            name: name.to_ascii_lowercase(),
            offset: offset as u32,
            entries: entries as usize,
            stride: stride as usize,
            words: bytes.div_ceil(8) as usize,
            fields: fields.collect::<Option<_>>().filter(|_| is_sound)?,
            is_ours: csr::find(name).is_some(),
        })
    }
}

fn is_identifier(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn parse_vendor_file(text: &str) -> Result<Vec<Definition>, String> {
    let registers: Map<String, Value> =
        serde_json::from_str(text).map_err(|error| format!("{error}; {FILE_ADVICE}"))?;
    let definitions = registers.iter().map(|(name, entry)| {
        Definition::from_vendor(name, entry).ok_or_else(|| {
            format!("{name:?} is not a register as HPE's csr_defs.json gives them, with __offset, __size, __entries and fields that fit")
        })
    });
    definitions.collect()
}
