//! `huygens replay`: does to the model what a report says was done to a card, and lists where the
//! two answered differently.

mod difference;
mod player;

use std::path::PathBuf;

use anyhow::ensure;
use difference::Difference;
use player::Player;
use serde_json::{Value, json};

use crate::csr::Definitions;
use crate::input::bad_input;
use crate::report::{self, Record};
use crate::{Common, output};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// A file that `selftest --report` wrote
    file: PathBuf,
    /// Name registers and their fields from HPE's csr_defs.json too
    #[arg(long, value_name = "FILE")]
    #[expect(clippy::doc_markdown, reason = "this is the text of --help")]
    defs: Option<PathBuf>,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> anyhow::Result<()> {
    let (path, definitions) = (&arguments.file, Definitions::load(arguments.defs.as_deref())?);
    let records = report::load(path)?;
    let alone = records.split(|(_, record)| *record == Record::Peer).next().unwrap_or_default();
    let player =
        Player::for_report(alone, &definitions).map_err(|why| bad_input!("{path:?}: {why}"))?;
    let (compared, differences) =
        player.play(alone).map_err(|(line, why)| bad_input!("{path:?}, line {line}: {why}"))?;

    let mut remarks = remarks_on(&records);
    if alone.len() < records.len() {
        remarks.push("the stages with a peer are left out: its packets are not recorded".into());
    }
    let summary = format!("{} of {compared} comparisons differed", differences.len());
    output::result(
        common,
        || {
            let differences: Value = differences.iter().map(Difference::to_json).collect();
            json!({ "comparisons": compared, "differences": differences, "remarks": remarks })
        },
        || differences.iter().flat_map(Difference::lines).chain(remarks.clone()).chain([summary]),
    )?;
    ensure!(differences.is_empty(), "the card differed from the model");
    Ok(())
}

/// What was tested, the stages that failed, and where the report ends if that is too soon.
fn remarks_on(records: &[(usize, Record)]) -> Vec<String> {
    let (mut place, mut remarks) = (Place::default(), Vec::new());
    for (_, record) in records {
        place.follow(record);
        match record {
            Record::Note(note) => remarks.push(format!("recorded with {note:?}")),
            Record::Outcome(status, detail) if status == "fail" => {
                remarks.push(format!("on the card, stage {} failed: {detail:?}", place.stage));
            }
            _ => {}
        }
    }
    if records.last().is_none_or(|(_, last)| *last != Record::End) {
        remarks.push(format!("the report stops early, in {place}: that is where the run ended"));
    }
    remarks
}

/// How far a run has come.
#[derive(Clone, Debug, Default)]
struct Place {
    stage: String,
    step: Option<String>,
}

impl Place {
    fn follow(&mut self, record: &Record) {
        match record {
            Record::Stage(stage) => *self = Self { stage: stage.clone(), step: None },
            Record::Step(step) => self.step = Some(step.clone()),
            _ => {}
        }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "stage {}", self.stage)?;
        self.step.iter().try_for_each(|step| write!(formatter, ", step {step}"))
    }
}
