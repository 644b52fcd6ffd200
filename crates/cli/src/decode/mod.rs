//! `huygens decode`: names the fields of ring bytes.

mod hex_text;

use std::fmt::Display;
use std::io;

use huygens_cassini::command::{Command, InlinePayload};
use huygens_cassini::event::{self, Event, EventHeader};
use huygens_cassini::{
    EventSize, EventType, Field, Layout, LayoutInfo, PacketEventType, ReturnCode,
};
use serde_json::{Map, Value, json};

use crate::input::{self, BadInput, bad_input};
use crate::{Common, output};

/// The hex of the largest ring, with room for separators.
const MAX_INPUT_BYTES: u64 = 64 << 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// What the bytes are
    kind: Kind,
    /// The bytes in memory order, as hex, or - to read that from standard input
    #[arg(required = true)]
    hex: Vec<String>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Kind {
    /// Commands from a command ring
    #[value(alias = "commands")]
    Command,
    /// Events from an event queue
    #[value(alias = "event")]
    Events,
}

/// One structure that was found.
struct Item {
    offset: usize,
    layout: &'static str,
    fields: Vec<(&'static str, u64)>,
    /// What it is, in the names of its enumerated fields.
    meaning: String,
    payload: Option<Vec<u8>>,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    let text =
        if arguments.hex == ["-"] { read_standard_input()? } else { arguments.hex.join(" ") };
    let bytes = hex_text::bytes(&text)?;
    if bytes.is_empty() {
        return Err(bad_input!("there are no bytes to decode; give them as hex").into());
    }
    let (whole_words, rest) = bytes.as_chunks();
    if !rest.is_empty() {
        return Err(bad_input!(
            "{} bytes are not whole commands or events, which are multiples of 16",
            bytes.len()
        )
        .into());
    }
    let words: Vec<u64> = whole_words.iter().copied().map(u64::from_le_bytes).collect();
    let items = match arguments.kind {
        Kind::Command => commands(&words)?,
        Kind::Events => events(&words)?,
    };
    if items.is_empty() {
        output::note("there is only padding or empty space in these bytes");
    }
    output::result(
        common,
        || items.iter().map(Item::to_json).collect(),
        || items.iter().map(Item::to_text),
    )
}

fn read_standard_input() -> Result<String, BadInput> {
    let advice = "give the bytes as hex, as `xxd -p` prints them";
    input::text(io::stdin(), "standard input", MAX_INPUT_BYTES, advice)
}

fn commands(words: &[u64]) -> Result<Vec<Item>, BadInput> {
    let (mut items, mut position) = (Vec::new(), 0);
    while let Some(&first) = words.get(position) {
        let offset = 8 * position;
        let command = Command::parse(&words[position..])
            .map_err(|error| bad_input!("at byte {offset}: {error}"))?;
        describe_command(offset, &command, &mut items);
        position += Command::size_of(first).bytes() / 8;
    }
    Ok(items)
}

/// A command that is two structures end to end gives two items.
fn describe_command(offset: usize, command: &Command<'_>, items: &mut Vec<Item>) {
    let with_payload = |item, payload: &InlinePayload<'_>| Item {
        payload: Some(payload.bytes().collect()),
        ..item
    };
    items.push(match command {
        Command::Padding => return,
        Command::InlineState(it) => Item::new(offset, it, it.opcode()),
        Command::InlinePut(it, payload) => {
            with_payload(Item::new(offset, it, it.opcode()), payload)
        }
        Command::InlineMessage(it, payload) => {
            with_payload(Item::new(offset, it, it.opcode()), payload)
        }
        Command::SmallAtomic(it, _) => Item::new(offset, it, it.opcode()),
        Command::InlineAtomic(it) => Item::new(
            offset,
            it,
            format_args!("{} {} {}", it.opcode(), it.atomic_op(), it.atomic_type()),
        ),
        Command::UnmatchedDma(it) => Item::new(offset, it, it.opcode()),
        Command::Dma(it) => Item::new(offset, it, it.opcode()),
        Command::DmaAtomic(it) => Item::new(
            offset,
            it,
            format_args!("{} {} {}", it.opcode(), it.atomic_op(), it.atomic_type()),
        ),
        Command::Queue(it) => Item::new(offset, it, it.opcode()),
        Command::CountingEvent(it) | Command::TriggeredDma(it, _) => {
            Item::new(offset, it, it.opcode())
        }
        Command::List(it) => Item::new(offset, it, it.opcode()),
        Command::SetState(it) => {
            Item::new(offset, it, format_args!("{} {}", it.opcode(), it.ptlte_state()))
        }
    });
    match command {
        Command::SmallAtomic(header, it) => {
            items.push(Item::new(
                offset + size_of_val(header),
                it,
                format_args!("{} {}", it.amo_op(), it.amo_type()),
            ));
        }
        Command::TriggeredDma(trigger, dma) => {
            describe_command(offset + size_of_val(trigger), &Command::from(*dma), items);
        }
        _ => {}
    }
}

fn events(words: &[u64]) -> Result<Vec<Item>, BadInput> {
    const SMALLEST: usize = EventSize::BYTES_16.words();
    let (mut items, mut position) = (Vec::new(), 0);
    while position < words.len() {
        let (offset, rest) = (8 * position, &words[position..]);
        let length =
            rest.get(1).map_or(0, |&word| EventHeader::from_second_word(word).size.words());
        let Some(slot) = rest.get(..length.max(SMALLEST)) else {
            let (needed, given) = (8 * length.max(SMALLEST), 8 * rest.len());
            return Err(bad_input!(
                "at byte {offset}: the event takes {needed} bytes, but only {given} are there"
            ));
        };
        position += slot.len();
        if length == 0 && slot.iter().any(|&word| word != 0) {
            return Err(bad_input!(
                "at byte {offset}: no event starts here, as its size is 0; start at an event, after the queue's 64-byte status"
            ));
        } else if length == 0 {
            continue;
        }
        if event::return_code_in(slot[length - 1]) == ReturnCode::NO_EVENT {
            output::note(format_args!(
                "skipping the event at byte {offset}, which is not completely written"
            ));
        } else if let Some(event) =
            Event::parse(slot).map_err(|error| bad_input!("at byte {offset}: {error}"))?
        {
            let meaning = format!("{} {}", event.event_type(), event.return_code());
            items.push(Item::of(offset, &event.layout(), slot, meaning, |field| {
                applies(&event, field)
            }));
        }
    }
    Ok(items)
}

/// Of the members of a union, only the one that the event's type calls for is shown.
fn applies(event: &Event, field: &Field) -> bool {
    let uses_views = match event {
        Event::TargetLong(_) if field.name.starts_with("initiator.") => {
            event.event_type() == EventType::STATE_CHANGE
        }
        Event::Packet(packet) if field.name.starts_with("conn_idx.") => {
            packet.pct_event_type() == PacketEventType::TCT_TIMEOUT
        }
        _ => false,
    };
    field.is_view == uses_views
}

impl Item {
    fn new<L: Layout>(offset: usize, layout: &L, meaning: impl Display) -> Self {
        Self::of(offset, &L::INFO, layout.words(), meaning.to_string(), |_| true)
    }

    fn of(
        offset: usize,
        info: &LayoutInfo,
        words: &[u64],
        meaning: String,
        is_shown: impl Fn(&Field) -> bool,
    ) -> Self {
        let fields = info
            .fields
            .iter()
            .filter(|field| is_shown(field))
            .map(|field| (field.name, field.get(words)));
        Self { offset, layout: info.name, fields: fields.collect(), meaning, payload: None }
    }

    fn to_json(&self) -> Value {
        let fields: Map<_, _> =
            self.fields.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let mut item = json!({ "offset": self.offset, "layout": self.layout, "meaning": self.meaning, "fields": fields });
        if let Some(payload) = &self.payload {
            item["payload"] = hex::encode(payload).into();
        }
        item
    }

    /// Fields that are zero are left out.
    fn to_text(&self) -> String {
        let heading = format!("byte {}: {}, {}", self.offset, self.layout, self.meaning);
        let fields = self.fields.iter().filter(|(_, value)| *value != 0);
        let fields = fields.map(|&(name, value)| output::field(name, value));
        let payload = self
            .payload
            .iter()
            .map(|payload| format!("    {:<28} {}", "payload", hex::encode(payload)));
        [heading].into_iter().chain(fields).chain(payload).collect::<Vec<_>>().join("\n")
    }
}
