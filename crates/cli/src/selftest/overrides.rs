//! The file of `selftest --overrides`, which corrects our guesses without a rebuild.

use std::path::Path;
use std::time::Duration;

use huygens_cassini::{NodeId, VirtualNetworkId};
use huygens_driver::InitStep;

use crate::csr::{Access, script};
use crate::input::{self, BadInput, bad_input};

const FORMS: &str = "`skip STEP`, `before STEP ACTION`, `after STEP ACTION`, `assume NAME VALUE`, \
    `node NUMBER` or `network NUMBER`, where ACTION is `read NAME`, `write NAME VALUE` or `sleep MILLISECONDS`";
const LONGEST_SLEEP_MILLISECONDS: u64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Moment {
    Before(InitStep),
    After(InitStep),
}

/// `Register` is an access as written, or one that has been checked against the chip.
#[derive(Debug)]
pub(super) enum Action<Register> {
    Access(Register),
    Sleep(Duration),
}

#[derive(Debug, Default)]
pub(super) struct Overrides {
    pub(super) skipped: Vec<InitStep>,
    pub(super) actions: Vec<(Moment, Action<Access>)>,
    /// What the driver is to see in these registers, whatever they hold.
    pub(super) assumed: Vec<Access>,
    pub(super) node: Option<NodeId>,
    pub(super) network: Option<VirtualNetworkId>,
    /// Each line, for the report.
    pub(super) lines: Vec<String>,
}

impl Overrides {
    pub(super) fn load(path: &Path) -> Result<Self, BadInput> {
        let mut overrides = Self::default();
        script::for_each_line(path, |words, place| overrides.add(words, place))?;
        Ok(overrides)
    }

    fn add(&mut self, words: &[&str], place: &str) -> Result<(), BadInput> {
        let unknown = || bad_input!("expected {FORMS}");
        self.lines.push(words.join(" "));
        match *words {
            ["skip", name] => self.skipped.push(step(name)?),
            [when @ ("before" | "after"), name, ref action @ ..] => {
                let moment = if when == "before" { Moment::Before } else { Moment::After };
                let action = match *action {
                    ["sleep", time] => Action::Sleep(Duration::from_millis(within(
                        time,
                        0,
                        LONGEST_SLEEP_MILLISECONDS,
                    )?)),
                    _ => Action::Access(Access::parse(action, place).ok_or_else(unknown)?),
                };
                self.actions.push((moment(step(name)?), action));
            }
            ["assume", name, value] => {
                self.assumed.extend(Access::parse(&["write", name, value], place));
            }
            ["node", node] => {
                self.node =
                    Some(NodeId::wrapping(within(node, 0, NodeId::COUNT as u64 - 2)? as usize));
            }
            ["network", network] => {
                self.network =
                    Some(VirtualNetworkId::wrapping(within(network, 1, u16::MAX.into())? as usize));
            }
            _ => return Err(unknown()),
        }
        Ok(())
    }
}

fn step(name: &str) -> Result<InitStep, BadInput> {
    let found = InitStep::ALL.iter().find(|step| step.name() == name.replace('_', "-"));
    found.copied().ok_or_else(|| {
        let names: Vec<_> = InitStep::ALL.iter().map(|step| step.name()).collect();
        bad_input!("no step is named {name:?}; they are {}", names.join(", "))
    })
}

fn within(text: &str, least: u64, most: u64) -> Result<u64, BadInput> {
    match input::number(text)?[..] {
        [number] if (least..=most).contains(&number) => Ok(number),
        _ => Err(bad_input!("{text} is out of range; give {least} to {most}")),
    }
}
