//! `huygens csr`: the control and status registers, by name.

mod definitions;
mod off_limits;
mod script;
mod value;

use std::path::PathBuf;

use definitions::{Definition, Definitions};
use huygens_bus::Bus;
use huygens_cassini::{Chip, csr};
use huygens_driver::{Device, DeviceOptions, Identity};
use script::Access;
use serde_json::Value;
use value::Contents;

use crate::input::{BadInput, bad_input};
use crate::{Common, output};

/// Parts of the names that a dump leaves out: reading these can disturb a card, and the last four
/// are only other views of registers that are dumped.
const NOT_DUMPED: &[&str] = &[
    "_dbg_",
    "_pct_cfg_srb_cell_data",
    "_pct_cfg_srb_link_list",
    "_pct_cfg_req_redo_ram",
    "_pct_cfg_sct_cam",
    "_cq_sts_ll_status",
    "flash",
    "_msix_",
    "c_me_entry",
    "c_ule_entry",
    "c_trig_cmd_ms",
    "c_dma_amo_payload",
];

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Add the registers of HPE's csr_defs.json
    #[arg(long, global = true, value_name = "FILE")]
    #[expect(clippy::doc_markdown, reason = "this is the text of --help")]
    defs: Option<PathBuf>,
    /// Reset and initialise the NIC first, in place of taking it as it is
    #[arg(long, global = true)]
    init: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the registers of both chips, with their offsets in BAR 0
    List,
    /// Read a register, and decode its fields
    Read {
        /// Its name, followed by an index in square brackets for an entry of a table
        name: String,
    },
    /// Write a register, and read it back. A simulated NIC lasts only as long as the command
    Write {
        /// Its name, followed by an index in square brackets for an entry of a table
        name: String,
        /// A number, or FIELD=NUMBER,... to change only those fields
        value: String,
    },
    /// Do a file's reads and writes in one open, since each open resets the NIC
    Run {
        /// One `read NAME` or `write NAME VALUE` on each line; # starts a comment
        file: PathBuf,
    },
    /// Read every register that is safe to read
    Dump,
}

/// An access that has been checked against the chip.
struct Step<'a> {
    register: &'a Definition,
    entry: usize,
    access: &'a Access,
}

/// An open NIC.
struct Session {
    bus: Bus,
    chip: Chip,
    /// Present if it has been initialised.
    driver: Option<Device>,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    let definitions = Definitions::load(arguments.defs.as_deref())?;
    let accesses = match &arguments.action {
        Action::List => return list(common, &definitions),
        Action::Dump => {
            return Session::open(common, arguments.init, &[])?.dump(common, &definitions);
        }
        Action::Read { name } => vec![Access::new(name, None)],
        Action::Write { name, value } => vec![Access::new(name, Some(value))],
        Action::Run { file } => script::load(file)?,
    };
    let session = Session::open(common, arguments.init, &accesses)?;
    let check = |access| session.check(&definitions, access).map_err(|why| access.locate(why));
    let steps: Vec<_> = accesses.iter().map(check).collect::<Result<_, _>>()?;
    let mut results = steps.iter().map(|step| session.perform(common, step));
    let json = match arguments.action {
        Action::Run { .. } => results.collect(),
        _ => results.next().transpose().map(Value::from),
    }?;
    if common.json { output::line(json) } else { Ok(()) }
}

fn list(common: &Common, Definitions(all): &Definitions) -> anyhow::Result<()> {
    let line = |register: &Definition| {
        let entries =
            if register.entries > 1 { format!("[{}]", register.entries) } else { String::new() };
        format!("{:#010x}  {}{entries}", register.offset, register.name)
    };
    output::result(
        common,
        || all.iter().map(Definition::to_json).collect(),
        || all.iter().map(line),
    )
}

impl Session {
    fn open(common: &Common, must_initialise: bool, accesses: &[Access]) -> anyhow::Result<Self> {
        let will_write = must_initialise || accesses.iter().any(|access| access.value.is_some());
        let device = if will_write { common.writable_device()? } else { common.device()? };
        let bus = device.open(None)?;
        let driver = must_initialise
            .then(|| Device::open(bus.clone(), &DeviceOptions::default()))
            .transpose()?;
        Ok(Self { chip: Identity::read(&bus)?.chip, bus, driver })
    }

    fn read(&self, register: &Definition, entry: usize) -> Contents {
        let offset = register.entry_offset(entry);
        Contents((0..register.words).map(|word| self.bus.bar.read(offset.word(word))).collect())
    }

    /// Finds what is wrong with an access, without touching the NIC.
    fn check<'a>(
        &self,
        definitions: &'a Definitions,
        access: &'a Access,
    ) -> Result<Step<'a>, BadInput> {
        let (register, entry) = definitions.find(&access.name, self.chip)?;
        let step = Step { register, entry, access };
        step.contents_to_write(|| Contents(vec![0; register.words]))?;
        Ok(step)
    }

    /// Gives the result as JSON. Text is printed at once, since the next access may hang the host.
    fn perform(&self, common: &Common, step: &Step<'_>) -> anyhow::Result<Value> {
        let &Step { register, entry, access } = step;
        let offset = register.entry_offset(entry);
        let written = step
            .contents_to_write(|| self.read(register, entry))
            .map_err(|why| access.locate(why))?;
        for (word, &value) in written.iter().flat_map(|Contents(words)| words).enumerate() {
            self.bus.bar.write(offset.word(word), value);
        }
        let contents = self.read(register, entry);
        if !register.is_ours {
            output::note(format_args!(
                "note: the simulator does not model {}, so there it reads as zero",
                register.name
            ));
        } else if written.is_some_and(|written| written != contents) {
            output::note(format_args!(
                "note: {} does not read back as written; some of its bits are not plain storage",
                register.name
            ));
        }
        if !common.json {
            let heading =
                format!("{} at {offset:?} = {}", label(register, entry, entry), contents.to_hex());
            let mut lines = [heading].into_iter().chain(contents.field_lines(register, true));
            lines.try_for_each(output::line)?;
        }
        Ok(contents.to_json(register, entry))
    }

    fn dump(&self, common: &Common, Definitions(all): &Definitions) -> anyhow::Result<()> {
        // Until it has been written, reading RAM raises an uncorrectable error.
        let is_unwritten = |name: &str| {
            self.driver.is_none() && csr::ram::all(self.chip).any(|table| table.info().name == name)
        };
        let is_dumped = |register: &&Definition| {
            register.exists_on(self.chip)
                && !NOT_DUMPED.iter().any(|part| register.name.contains(part))
                && !is_unwritten(&register.name)
        };
        // Each is a register, its first and last entry of a run of equal ones, and their contents.
        let mut runs: Vec<(&Definition, usize, usize, Contents)> = Vec::new();
        for register in all.iter().filter(is_dumped) {
            for entry in 0..register.entries {
                let contents = self.read(register, entry);
                match runs.last_mut() {
                    Some((_, _, last, same)) if entry > 0 && *same == contents => *last = entry,
                    _ => runs.push((register, entry, entry, contents)),
                }
            }
        }
        let json = runs.iter().map(|(register, first, last, contents)| {
            let mut run = contents.to_json(register, *first);
            run["count"] = Value::from(last - first + 1);
            run
        });
        let text = runs.iter().flat_map(|(register, first, last, contents)| {
            let heading = format!("{} = {}", label(register, *first, *last), contents.to_hex());
            [heading].into_iter().chain(contents.field_lines(register, false))
        });
        output::result(common, || json.collect(), || text)
    }
}

impl Step<'_> {
    /// What a write makes of the `current` contents, if that may be stored.
    fn contents_to_write(
        &self,
        current: impl FnOnce() -> Contents,
    ) -> Result<Option<Contents>, BadInput> {
        let Some(value) = &self.access.value else { return Ok(None) };
        let contents = Contents::parse(value, self.register, current)?;
        let offset = self.register.entry_offset(self.entry);
        for (word, &value) in contents.0.iter().enumerate() {
            if let Some(reason) = off_limits::objection(offset.word(word), value) {
                return Err(bad_input!(
                    "{} {reason}; use HPE's tools for that",
                    self.register.name
                ));
            }
        }
        Ok(Some(contents))
    }
}

fn label(register: &Definition, first: usize, last: usize) -> String {
    match (register.entries, first == last) {
        (1, _) => register.name.clone(),
        (_, true) => format!("{}[{first}]", register.name),
        (_, false) => format!("{}[{first} to {last}]", register.name),
    }
}
