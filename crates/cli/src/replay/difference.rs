//! One place where a card and the model disagree.

use huygens_cassini::Chip;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::event::Event;
use serde_json::{Value, json};

use super::Place;
use crate::csr::Definitions;

/// What was compared, and what each side had.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Disagreement {
    subject: String,
    card: String,
    model: String,
    /// The name of each field that differs, with the card's value and the model's.
    fields: Vec<(String, u64, u64)>,
}

#[derive(Debug)]
pub(super) struct Difference {
    pub(super) line: usize,
    pub(super) place: Place,
    pub(super) what: Disagreement,
}

impl Disagreement {
    pub(super) fn of_words(subject: String, card: u64, model: u64) -> Self {
        Self { subject, card: format!("{card:#x}"), model: format!("{model:#x}"), fields: vec![] }
    }

    pub(super) fn of_register(
        (definitions, chip): (&Definitions, Chip),
        offset: BarOffset,
        card: u64,
        model: u64,
    ) -> Self {
        let Some((register, entry, word)) = definitions.at(offset, chip) else {
            return Self::of_words(format!("{offset:?}, which is not modelled"), card, model);
        };
        let mut subject = register.label(entry, entry);
        if register.words > 1 {
            subject = format!("{subject} word {word}");
        }
        if !register.is_ours {
            subject += ", which is not modelled";
        }
        let fields = register.fields.iter().filter_map(|field| {
            let (card, model) = field.within(word, card).zip(field.within(word, model))?;
            (card != model).then(|| (field.name.clone(), card, model))
        });
        Self { fields: fields.collect(), ..Self::of_words(subject, card, model) }
    }

    /// Gives `None` if they differ only in their time.
    pub(super) fn of_events(card: Option<&Event>, model: Option<&Event>) -> Option<Self> {
        let mut fields = Vec::new();
        if let Some((card, model)) = card.zip(model)
            && card.layout() == model.layout()
        {
            let compared =
                card.layout().fields.iter().filter(|field| !field.name.starts_with("timestamp"));
            let values = compared.map(|field| {
                (field.name.into(), field.get(card.words()), field.get(model.words()))
            });
            fields.extend(values.filter(|(_, card, model)| card != model));
            fields.first()?;
        }
        let describe = |event: Option<&Event>| {
            event.map_or("none".into(), |event| {
                format!(
                    "{} {} in {} bytes",
                    event.event_type(),
                    event.return_code(),
                    8 * event.words().len()
                )
            })
        };
        Some(Self { subject: "event".into(), card: describe(card), model: describe(model), fields })
    }
}

impl Difference {
    pub(super) fn lines(&self) -> Vec<String> {
        let (Self { line, place, .. }, Disagreement { subject, card, model, fields }) =
            (self, &self.what);
        let heading = format!("line {line}, {place}: {subject}: card {card}, model {model}");
        let fields = fields
            .iter()
            .map(|(name, card, model)| format!("    {name:<28} card {card:#x}, model {model:#x}"));
        [heading].into_iter().chain(fields).collect()
    }

    pub(super) fn to_json(&self) -> Value {
        let Disagreement { subject, card, model, fields } = &self.what;
        let fields = fields
            .iter()
            .map(|(name, card, model)| (name.clone(), json!({ "card": card, "model": model })));
        json!({
            "line": self.line,
            "stage": self.place.stage,
            "step": self.place.step,
            "subject": subject,
            "card": card,
            "model": model,
            "fields": fields.collect::<Value>(),
        })
    }
}
