//! Our side: one run of `huygens bench`.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::child::Child;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_huygens");

/// Returns the run's median, which must be in `unit`.
pub(crate) fn run(measure: &str, unit: &str) -> Result<f64> {
    let mut command = Command::new(PROGRAM);
    command.args(["bench", measure, "--json"]);
    let name = format!("`huygens bench {measure} --json`");
    let output = Child::spawn(name.clone(), command)?.finish()?;
    parse_median(&output, unit).with_context(|| format!("{name} printed {output:?}"))
}

fn parse_median(output: &str, unit: &str) -> Result<f64> {
    let result: Value = serde_json::from_str(output).context("expected one JSON object")?;
    ensure!(result["unit"] == unit, "expected `unit` to be {unit:?}");
    (result["median"].as_f64())
        .filter(|&median| median > 0.0)
        .context("expected `median` to be a positive number")
}
