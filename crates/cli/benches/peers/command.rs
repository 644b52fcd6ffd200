//! Runs of `huygens bench`.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::child::Child;
use crate::software::untuned;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_huygens");

/// The JSON object that a run printed.
pub(crate) struct Output(Value);

impl Output {
    /// `arguments` are separated by spaces.
    pub(crate) fn of(arguments: &str) -> Result<Self> {
        Self::through(untuned(PROGRAM), arguments)
    }

    /// `command` is [`PROGRAM`], or has it as its last argument.
    pub(crate) fn through(mut command: Command, arguments: &str) -> Result<Self> {
        command.args(["bench", "--json"]).args(arguments.split(' '));
        let name = format!("`huygens bench {arguments}`");
        let text = Child::spawn(name.clone(), command)?.finish()?;
        serde_json::from_str(&text).map(Self).with_context(|| format!("{name} printed {text:?}"))
    }

    pub(crate) fn number(&self, key: &str) -> Result<f64> {
        self.0[key].as_f64().with_context(|| format!("there is no number {key:?} in {}", self.0))
    }

    /// Fails unless the cache had `monitor`, since it takes another if that cannot be had.
    pub(crate) fn under(self, monitor: &str) -> Result<Self> {
        ensure!(self.0["monitor"] == monitor, "{monitor} did not run: {}", self.0);
        Ok(self)
    }
}
