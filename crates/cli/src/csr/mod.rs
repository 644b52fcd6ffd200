//! `huygens csr`: the control and status registers, by name.

mod definitions;
mod value;

use std::path::PathBuf;

use definitions::{Definition, Definitions};
use huygens_bus::Bus;
use huygens_cassini::{Chip, csr};
use huygens_driver::{Device, DeviceOptions, Identity};
use serde_json::Value;
use value::Contents;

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
    /// Read every register that is safe to read
    Dump,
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
    let open = || Session::open(common, arguments.init);
    match &arguments.action {
        Action::List => list(common, &definitions),
        Action::Read { name } => open()?.access(common, &definitions, name, None),
        Action::Write { name, value } => open()?.access(common, &definitions, name, Some(value)),
        Action::Dump => open()?.dump(common, &definitions),
    }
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
    fn open(common: &Common, must_initialise: bool) -> anyhow::Result<Self> {
        let bus = common.device()?.open(None)?;
        let driver = must_initialise
            .then(|| Device::open(bus.clone(), &DeviceOptions::default()))
            .transpose()?;
        Ok(Self { chip: Identity::read(&bus)?.chip, bus, driver })
    }

    fn read(&self, register: &Definition, entry: usize) -> Contents {
        let offset = register.entry_offset(entry);
        Contents((0..register.words).map(|word| self.bus.bar.read(offset.word(word))).collect())
    }

    fn access(
        &self,
        common: &Common,
        definitions: &Definitions,
        name: &str,
        value: Option<&str>,
    ) -> anyhow::Result<()> {
        let (register, entry) = definitions.find(name, self.chip)?;
        let offset = register.entry_offset(entry);
        let written = value
            .map(|value| Contents::parse(value, register, || self.read(register, entry)))
            .transpose()?;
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
            output::note(
                "note: it does not read back as written; some of its bits are not plain storage",
            );
        }
        let heading =
            format!("{} at {offset:?} = {}", label(register, entry, entry), contents.to_hex());
        let text = || [heading].into_iter().chain(contents.field_lines(register, true));
        output::result(common, || contents.to_json(register, entry), text)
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

fn label(register: &Definition, first: usize, last: usize) -> String {
    match (register.entries, first == last) {
        (1, _) => register.name.clone(),
        (_, true) => format!("{}[{first}]", register.name),
        (_, false) => format!("{}[{first} to {last}]", register.name),
    }
}
