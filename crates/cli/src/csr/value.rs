//! The contents of one register entry, of any width.

use huygens_bus::Bar;
use serde_json::{Map, Value, json};

use super::definitions::{Definition, FieldDefinition};
use crate::input::{self, BadInput, bad_input};
use crate::output;

/// Words, lowest first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Contents(pub(super) Vec<u64>);

impl Contents {
    pub(super) fn read(bar: &dyn Bar, register: &Definition, entry: usize) -> Self {
        let offset = register.entry_offset(entry);
        Self((0..register.words).map(|word| bar.read(offset.word(word))).collect())
    }

    /// What `text` makes of an entry: a whole number, or `FIELD=NUMBER,...` changing `current`.
    pub(super) fn parse(
        text: &str,
        register: &Definition,
        current: impl FnOnce() -> Self,
    ) -> Result<Self, BadInput> {
        let mut contents;
        if text.contains('=') {
            contents = current();
            for assignment in text.split(',') {
                let (name, value) = assignment.split_once('=').unwrap_or((assignment, ""));
                let field = register
                    .fields
                    .iter()
                    .find(|field| field.name.eq_ignore_ascii_case(name.trim()))
                    .ok_or_else(|| {
                        let names: Vec<_> =
                            register.fields.iter().map(|field| field.name.as_str()).collect();
                        bad_input!(
                            "{} has no field {name:?}; it has {}",
                            register.name,
                            names.join(", ")
                        )
                    })?;
                contents.assign(&field.name, field.lsb, field.width, value)?;
            }
        } else {
            contents = Self(vec![0; register.words]);
            contents.assign(&register.name, 0, 64 * register.words, text)?;
        }
        Ok(contents)
    }

    fn assign(&mut self, name: &str, lsb: usize, width: usize, text: &str) -> Result<(), BadInput> {
        let value = Self(input::number(text)?);
        if (width..64 * value.0.len()).any(|bit| value.bit(bit)) {
            return Err(bad_input!("{text:?} does not fit in the {width} bits of {name}"));
        }
        for bit in 0..width {
            if let Some(word) = self.0.get_mut((lsb + bit) / 64) {
                let shift = (lsb + bit) % 64;
                *word = *word & !(1 << shift) | u64::from(value.bit(bit)) << shift;
            }
        }
        Ok(())
    }

    fn bit(&self, bit: usize) -> bool {
        self.0.get(bit / 64).is_some_and(|word| word >> (bit % 64) & 1 != 0)
    }

    /// A field in pieces of 64 bits. Only a row of counters has more than one.
    fn field(&self, field: &FieldDefinition) -> Vec<u64> {
        let end = field.lsb + field.width;
        let piece = |start: usize| {
            (start..end.min(start + 64))
                .rev()
                .fold(0, |value, bit| value << 1 | u64::from(self.bit(bit)))
        };
        (field.lsb..end).step_by(64).map(piece).collect()
    }

    pub(super) fn to_hex(&self) -> String {
        let significant = self.0.iter().rposition(|&word| word != 0).unwrap_or(0);
        let words: Vec<_> =
            self.0[..=significant].iter().rev().map(|word| format!("{word:016x}")).collect();
        format!("0x{}", words.join("_"))
    }

    pub(super) fn to_json(&self, register: &Definition, entry: usize) -> Value {
        let fields = register.fields.iter().map(|field| {
            let pieces = self.field(field);
            (
                field.name.clone(),
                if let [value] = pieces[..] { value.into() } else { pieces.into() },
            )
        });
        json!({
            "name": register.name,
            "entry": entry,
            "offset": register.entry_offset(entry).0,
            "words": self.0,
            "fields": fields.collect::<Map<_, _>>(),
        })
    }

    pub(super) fn field_lines(&self, register: &Definition, shows_zeros: bool) -> Vec<String> {
        let mut lines = Vec::new();
        for field in &register.fields {
            let pieces = self.field(field);
            for (lane, &value) in
                pieces.iter().enumerate().filter(|&(_, &value)| shows_zeros || value != 0)
            {
                let name = if pieces.len() == 1 {
                    field.name.clone()
                } else {
                    format!("{}[{lane}]", field.name)
                };
                lines.push(output::field(&name, value));
            }
        }
        lines
    }
}
