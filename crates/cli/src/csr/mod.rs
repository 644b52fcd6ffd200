//! `huygens csr`: the control and status registers, by name.

mod access;
mod definitions;
mod off_limits;
pub(crate) mod script;
mod value;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use access::{Access, CheckedAccess, Patch, Reading};
use anyhow::ensure;
use definitions::Definition;
pub(crate) use definitions::Definitions;
use huygens::{PciAddress, Topology};
use huygens_bus::Bar;
use huygens_cassini::csr::management::{self, Reset};
use huygens_cassini::{Chip, Layout, csr};
use huygens_driver::{Device, DeviceOptions, Identity};
use huygens_vfio::kernel::ObservedBar;
use serde_json::Value;
use value::Contents;

use crate::input::bad_input;
use crate::{Common, output};

/// Parts of the names that a dump leaves out: the first is only in HPE's simulator, the last four
/// are other views of registers that are dumped, and reading the rest can disturb a card.
const NOT_DUMPED: &[&str] = &[
    "nicsim",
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
    /// Read this card through sysfs, while its driver keeps it. It needs root
    #[arg(long, global = true, value_name = "PCI-ADDRESS")]
    sysfs: Option<PciAddress>,
    /// The folder that holds sys
    #[arg(long, global = true, hide = true, default_value = "/")]
    root: PathBuf,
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

/// An open NIC.
struct Session {
    bar: Arc<dyn Bar>,
    chip: Chip,
    /// Until it has been written, reading RAM raises an uncorrectable error.
    is_ram_written: bool,
    is_simulated: bool,
    /// Present if we have initialised it.
    _driver: Option<Device>,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    let definitions = Definitions::load(arguments.defs.as_deref())?;
    let accesses = match &arguments.action {
        Action::List => return list(common, &definitions),
        Action::Dump => return Session::open(common, arguments, &[])?.dump(common, &definitions),
        Action::Read { name } => vec![Access::new(name, None)],
        Action::Write { name, value } => vec![Access::new(name, Some(value))],
        Action::Run { file } => script::load(file)?,
    };
    let session = Session::open(common, arguments, &accesses)?;
    let checked = accesses.iter().map(|access| definitions.check(access, session.chip));
    let checked: Vec<_> = checked.collect::<Result<_, _>>()?;
    let mut results = checked.iter().map(|access| session.perform(common, access));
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
    fn open(common: &Common, arguments: &Arguments, accesses: &[Access]) -> anyhow::Result<Self> {
        let will_write = arguments.init || accesses.iter().any(Access::is_write);
        if let Some(address) = arguments.sysfs {
            ensure!(
                !will_write,
                bad_input!("--sysfs only reads; to write, bind the card to vfio-pci")
            );
            return Self::observe(&arguments.root, address);
        }
        let device = if will_write { common.writable_device()? } else { common.device()? };
        let bus = device.open(None)?;
        let initialise = || Device::open(bus.clone(), &DeviceOptions::default());
        let driver = arguments.init.then(initialise).transpose()?;
        Ok(Self {
            chip: Identity::read_chip(&bus)?,
            bar: bus.bar,
            is_ram_written: driver.is_some(),
            is_simulated: !device.is_card(),
            _driver: driver,
        })
    }

    /// Reads a card without taking it from its driver.
    fn observe(root: &Path, address: PciAddress) -> anyhow::Result<Self> {
        let topology = Topology::discover_under(root)?;
        let nic = topology.nics().iter().find(|nic| nic.pci_address() == address);
        let nic = nic.ok_or_else(|| {
            bad_input!("no Cassini is at {address}; `huygens devices` lists them")
        })?;
        let bar = ObservedBar::open(root, address)?;
        ensure!(
            bar.read(management::REVISION.offset()) != u64::MAX,
            "{address} does not answer; it may be powered down, as it is when idle under vfio-pci"
        );
        let reset = Reset::from_words(&[bar.read(management::RESET.offset())]);
        let is_hpe_driver = nic.driver().is_some_and(|driver| driver.starts_with("cxi"));
        Ok(Self {
            bar: Arc::new(bar),
            chip: nic.chip(),
            is_ram_written: is_hpe_driver && !reset.holds_warm_reset(),
            is_simulated: false,
            _driver: None,
        })
    }

    /// Gives the result as JSON. Text is printed at once, since the next access may hang the host.
    fn perform(&self, common: &Common, access: &CheckedAccess<'_>) -> anyhow::Result<Value> {
        let written = access.write(&*self.bar)?;
        let reading = access.read(&*self.bar);
        let name = &reading.register.name;
        if self.is_simulated && !reading.register.is_ours {
            output::note(format_args!(
                "note: the simulator does not model {name}, so it reads as zero"
            ));
        } else if written.is_some_and(|written| written != reading.contents) {
            output::note(format_args!(
                "note: {name} does not read back as written; some of its bits are not plain storage"
            ));
        }
        if !common.json {
            reading.lines().try_for_each(output::line)?;
        }
        Ok(reading.to_json())
    }

    fn dump(&self, common: &Common, Definitions(all): &Definitions) -> anyhow::Result<()> {
        let is_unwritten = |name: &str| {
            !self.is_ram_written && csr::ram::all(self.chip).any(|table| table.info().name == name)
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
                let contents = Contents::read(&*self.bar, register, entry);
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
            let heading = format!("{} = {}", register.label(*first, *last), contents.to_hex());
            [heading].into_iter().chain(contents.field_lines(register, false))
        });
        output::result(common, || json.collect(), || text)
    }
}
