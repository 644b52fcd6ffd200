//! `huygens selftest`: brings a NIC up in stages, and says how far it gets and why.

mod adjusted;
mod helper;
mod overrides;
mod rig;
mod stages;
mod station;
mod verdict;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::ensure;
use helper::HelperAddress;
use overrides::Overrides;
use rig::Rig;
use serde_json::{Value, json};
use stages::Stage;
use verdict::{Status, Verdict};

use crate::csr::Definitions;
use crate::input::{BadInput, bad_input};
use crate::report::{Record, Recorder};
use crate::{Common, output};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Check only these stages. The initialisation that they need is still done
    #[arg(long, value_name = "STAGE,...", value_delimiter = ',', ignore_case = true)]
    only: Vec<Stage>,
    /// Go on after a step or a stage has failed
    #[arg(long)]
    keep_going: bool,
    /// Multiply every timeout by this, from 0.01 to 1000
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = scale)]
    timeout_scale: f64,
    /// Skip or change steps of the initialisation as this file says
    #[arg(long, value_name = "FILE")]
    overrides: Option<PathBuf>,
    /// Add the registers of HPE's csr_defs.json, for --overrides to name
    #[arg(long, value_name = "FILE")]
    #[expect(clippy::doc_markdown, reason = "this is the text of --help")]
    defs: Option<PathBuf>,
    /// Record every access to the NIC in this new file, for `huygens replay`
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Be the other node of a self-test: bring this NIC up, print an address, and wait for a --peer
    #[arg(long, conflicts_with = "only")]
    listen: bool,
    /// Use the --listen process that printed this address as the other node
    #[arg(long, value_name = "ADDRESS", conflicts_with = "listen")]
    peer: Option<HelperAddress>,
}

fn scale(text: &str) -> Result<f64, BadInput> {
    let scale = text.trim().parse().ok().filter(|scale| (0.01..=1000.0).contains(scale));
    scale.ok_or_else(|| bad_input!("give a number from 0.01 to 1000, such as 10 or 0.5"))
}

impl Arguments {
    fn checks(&self, stage: Stage) -> bool {
        if self.listen {
            stage <= Stage::Link
        } else {
            self.only.is_empty() || self.only.contains(&stage)
        }
    }

    /// Whether `stage` or a later one is checked.
    fn reaches(&self, stage: Stage) -> bool {
        Stage::all().any(|later| later >= stage && self.checks(later))
    }
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    let definitions = Definitions::load(arguments.defs.as_deref())?;
    let overrides =
        arguments.overrides.as_deref().map(Overrides::load).transpose()?.unwrap_or_default();
    let device = if arguments.reaches(Stage::Reset) {
        common.writable_device()?
    } else {
        common.device()?
    };
    let mut rig = Rig::open(&device, arguments, &overrides, &definitions)?;
    let show = |line: &str| {
        // The report is still made if nobody reads this.
        if common.json || arguments.listen || output::line(line).is_err() {
            output::note(line);
        }
    };
    let kind = if device.is_card() { "a card" } else { "a simulated NIC, not a card" };
    show(&format!("testing {:?}, which is {kind}", device.to_string()));
    let (mut verdicts, mut failed) = (Vec::new(), Vec::new());
    for stage in Stage::all().filter(|&stage| !arguments.listen || arguments.checks(stage)) {
        let start = Instant::now();
        rig.recorder.announce(&Record::Stage(stage.name()))?;
        let verdict = match failed.first() {
            _ if !arguments.reaches(stage) => Verdict::skip("not chosen"),
            Some(first) if !arguments.keep_going => {
                Verdict::skip(format!("{first} failed; --keep-going goes on"))
            }
            _ => rig.run(stage, arguments.checks(stage))?,
        };
        rig.recorder
            .announce(&Record::Outcome(verdict.status.to_string(), verdict.detail.clone()))?;
        if verdict.status == Status::Fail {
            failed.push(stage.name());
        }
        for line in verdict.lines(stage) {
            show(&line);
        }
        verdicts.push(verdict.to_json(stage, start.elapsed()));
    }
    let may_listen = arguments.listen && (failed.is_empty() || arguments.keep_going);
    let served = if may_listen { helper::listen(common, &mut rig) } else { Ok(()) };
    let recorder: Recorder = rig.close()?;
    recorder.announce(&Record::End)?;
    served?;
    let printed = if common.json && !may_listen {
        output::line(json!({
            "device": device.to_string(),
            "simulated": !device.is_card(),
            "passed": failed.is_empty(),
            "stages": Value::from(verdicts),
        }))
    } else {
        Ok(())
    };
    ensure!(failed.is_empty(), "the self-test failed in {}", failed.join(", "));
    printed
}
