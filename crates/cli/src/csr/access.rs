//! One read or write of a register by name: as the user wrote it, checked, and carried out.

use huygens_bus::Bar;
use huygens_cassini::Chip;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::RegisterInfo;
use serde_json::Value;

use super::definitions::{Definition, Definitions};
use super::off_limits;
use super::value::Contents;
use crate::input::{BadInput, bad_input};

/// One read or write, as the user wrote it.
#[derive(Debug)]
pub(crate) struct Access {
    name: String,
    /// What to write, unless it is a read.
    value: Option<String>,
    /// Its file and line, unless it is from the command line.
    place: Option<String>,
}

/// An access that has been checked against the chip.
#[derive(Debug)]
pub(crate) struct CheckedAccess<'a> {
    register: &'a Definition,
    entry: usize,
    access: &'a Access,
}

/// What an entry of a register held.
#[derive(Debug)]
pub(crate) struct Reading {
    pub(super) register: Definition,
    entry: usize,
    pub(super) contents: Contents,
}

/// Some `bits` of one word, which replace those under `mask`.
#[derive(Debug)]
pub(crate) struct Patch {
    pub(crate) offset: BarOffset,
    pub(crate) mask: u64,
    pub(crate) bits: u64,
}

impl Access {
    pub(super) fn new(name: &str, value: Option<&str>) -> Self {
        Self { name: name.into(), value: value.map(String::from), place: None }
    }

    /// The `words` of `read NAME` or `write NAME VALUE`, which stand at `place`.
    pub(crate) fn parse(words: &[&str], place: &str) -> Option<Self> {
        let access = match *words {
            ["read", name] => Self::new(name, None),
            ["write", name, value] => Self::new(name, Some(value)),
            _ => return None,
        };
        Some(Self { place: Some(place.into()), ..access })
    }

    pub(super) fn is_write(&self) -> bool {
        self.value.is_some()
    }

    /// Says where the access with this `problem` stands.
    fn locate(&self, problem: BadInput) -> BadInput {
        match &self.place {
            Some(place) => bad_input!("{place}: {problem}"),
            None => problem,
        }
    }
}

impl Definitions {
    /// Finds what is wrong with an access, without touching the NIC.
    pub(crate) fn check<'a>(
        &'a self,
        access: &'a Access,
        chip: Chip,
    ) -> Result<CheckedAccess<'a>, BadInput> {
        let (register, entry) = self.find(&access.name, chip).map_err(|why| access.locate(why))?;
        let checked = CheckedAccess { register, entry, access };
        checked.contents_to_write(|| Contents(vec![0; register.words]))?;
        Ok(checked)
    }

    /// The bits that a write would set, for laying over what is read.
    pub(crate) fn patches(&self, access: &Access, chip: Chip) -> Result<Vec<Patch>, BadInput> {
        let (register, entry) = self.find(&access.name, chip).map_err(|why| access.locate(why))?;
        let over = |word| {
            let value = access.value.as_deref().unwrap_or_default();
            Contents::parse(value, register, || Contents(vec![word; register.words]))
                .map_err(|why| access.locate(why))
        };
        let words = over(0)?.0.into_iter().zip(over(u64::MAX)?.0).enumerate();
        let patch = |(word, (bits, over_ones)): (usize, (u64, u64))| Patch {
            offset: register.entry_offset(entry).word(word),
            mask: !(bits ^ over_ones),
            bits,
        };
        let patches: Vec<_> = words.map(patch).collect();
        match patches.iter().find_map(|it| off_limits::objection_to_value(it.offset, it.bits)) {
            Some(reason) => Err(access.locate(bad_input!("{} {reason}", register.name))),
            None => Ok(patches),
        }
    }
}

impl CheckedAccess<'_> {
    pub(crate) fn is_write(&self) -> bool {
        self.access.is_write()
    }

    pub(crate) fn read(&self, bar: &dyn Bar) -> Reading {
        let Self { register, entry, .. } = *self;
        Reading {
            register: register.clone(),
            entry,
            contents: Contents::read(bar, register, entry),
        }
    }

    /// Gives what it stored, if it is a write.
    pub(crate) fn write(&self, bar: &dyn Bar) -> Result<Option<Contents>, BadInput> {
        let contents = self.contents_to_write(|| Contents::read(bar, self.register, self.entry))?;
        let offset = self.register.entry_offset(self.entry);
        for (word, &value) in contents.iter().flat_map(|Contents(words)| words).enumerate() {
            bar.write(offset.word(word), value);
        }
        Ok(contents)
    }

    /// What a write makes of the `current` contents, if that may be stored.
    fn contents_to_write(
        &self,
        current: impl FnOnce() -> Contents,
    ) -> Result<Option<Contents>, BadInput> {
        let Self { register, entry, access } = *self;
        let Some(value) = &access.value else { return Ok(None) };
        let contents =
            Contents::parse(value, register, current).map_err(|why| access.locate(why))?;
        let offset = register.entry_offset(entry);
        for (word, &value) in contents.0.iter().enumerate() {
            if let Some(reason) = off_limits::objection(offset.word(word), value) {
                return Err(access
                    .locate(bad_input!("{} {reason}; use HPE's tools for that", register.name)));
            }
        }
        Ok(Some(contents))
    }
}

impl Reading {
    /// Reads the first entry of `register`.
    pub(crate) fn of(bar: &dyn Bar, register: &RegisterInfo) -> Self {
        let register = Definition::from(register);
        Self { contents: Contents::read(bar, &register, 0), register, entry: 0 }
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        let Self { register, entry, contents } = self;
        let (label, offset) = (register.label(*entry, *entry), register.entry_offset(*entry));
        let heading = format!("{label} at {offset:?} = {}", contents.to_hex());
        [heading].into_iter().chain(contents.field_lines(register, true))
    }

    pub(crate) fn to_json(&self) -> Value {
        self.contents.to_json(&self.register, self.entry)
    }
}
